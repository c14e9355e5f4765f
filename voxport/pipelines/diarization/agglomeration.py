"""Agglomerative clustering of embeddings, corrected for how much speech each group holds.

An embedding is its speaker's direction plus noise that fades with more speech. So a group of `d`
seconds keeps about sqrt(d / (d + 2)) of its cosine with anything, and dividing that out lets one
threshold serve a single subsegment and an hour of speech alike.
"""

from typing import NamedTuple

import numpy as np

from voxport.arrays import Array

# With this much speech a group is half signal. A smaller one cannot show that it is a new speaker.
RELIABLE_SECONDS = 2.0
# Subsegments are first grouped this many at a time, so that the work grows linearly.
_BLOCK = 500


class Groups(NamedTuple):
    """Each group's sum of unit embeddings, weighted by their seconds, and those seconds."""

    sums: Array
    seconds: Array

    def totals(self, labels: Array) -> Groups:
        sums = np.zeros((labels.max() + 1, self.sums.shape[1]), self.sums.dtype)
        np.add.at(sums, labels, self.sums)
        return Groups(sums, np.bincount(labels, self.seconds).astype(self.seconds.dtype))

    def select(self, rows: Array | slice) -> Groups:
        return Groups(self.sums[rows], self.seconds[rows])

    def corrected(self) -> Array:
        """Vectors whose dot product estimates the cosine between two groups' speakers."""
        return unit_length(self.sums) * np.sqrt(1 + RELIABLE_SECONDS / self.seconds)[..., None]


def unit_length(vectors: Array) -> Array:
    unit: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)
    return unit


def renumbered(labels: Array) -> Array:
    return np.unique(labels, return_inverse=True)[1]


def agglomerate(groups: Groups, distance: float) -> Array:
    """Labels from joining the two closest groups until none are within `distance`."""
    labels = np.arange(count := len(groups.sums))
    for first in range(0, count, _BLOCK):
        block = slice(first, first + _BLOCK)
        labels[block] = first + _join_closest(groups.select(block), distance)
    labels = renumbered(labels)
    return _join_closest(groups.totals(labels), distance)[labels] if count > _BLOCK else labels


def _join_closest(groups: Groups, distance: float) -> Array:
    sums, seconds, count = groups.sums.copy(), groups.seconds.copy(), len(groups.sums)
    vectors, labels, gone = groups.corrected(), np.arange(count), np.zeros(count, bool)
    # For each group, an upper bound on its best match, made exact only when it comes to the top.
    bounds = np.full(count, np.inf)
    while bounds[group := bounds.argmax()] >= 1 - distance:
        similarity = vectors @ vectors[group]
        similarity[gone] = similarity[group] = -np.inf
        other = similarity.argmax()
        bounds[group] = similarity[other]
        if bounds[group] >= max(bounds.max(), 1 - distance):
            sums[group] += sums[other]
            seconds[group] += seconds[other]
            vectors[group] = Groups(sums[group], seconds[group]).corrected()
            labels[labels == other], gone[other] = group, True
            bounds[group], bounds[other] = np.inf, -np.inf
    return renumbered(labels)


def merged_down(groups: Groups, most: int) -> Array:
    """Labels from joining the two groups that are least worth keeping apart, until `most` are left.
    Unlike the distance alone, Ward's measure ranks two long, similar speakers above a scrap."""
    labels = np.arange(len(groups.sums))
    while len(seconds := groups.seconds) > most:
        vectors, rows = groups.corrected(), np.argsort(seconds)[:_BLOCK]
        small = seconds[rows, None]
        costs = (1 - vectors[rows] @ vectors.T) * small * seconds / (small + seconds)
        costs[np.arange(len(rows)), rows] = np.inf
        row, host = np.unravel_index(costs.argmin(), costs.shape)
        step = np.arange(len(seconds))
        step[rows[row]] = host
        groups, labels = groups.totals(step := renumbered(step)), step[labels]
    return labels
