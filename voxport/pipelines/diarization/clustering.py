"""From subsegments to speakers. The embeddings propose clusters, and the segmentation, which
compares voices within a window, says which of them are people and which hide two."""

from dataclasses import dataclass, replace

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.pipelines.diarization.agglomeration import (
    RELIABLE_SECONDS,
    Groups,
    agglomerate,
    merged_down,
    renumbered,
    unit_length,
)
from voxport.pipelines.diarization.tracks import Tracks

DISTANCE = 0.33
MAX_SPEAKERS = 1000
# A cluster is taken to be this much longer, so that a single window cannot split a small one.
_PRIOR_SECONDS = 5.0
# How many times more a subsegment's tracks say about its speaker than it does itself.
_CONTEXT_WEIGHT = 5.0
_NEAR_TIE = 0.03
_POWER_STEPS, _TWO_MEANS_STEPS = 20, 4


@dataclass(frozen=True)
class ClusteringOptions:
    """What the user knows of the speakers, and the limits that benchmarks/clustering.py varies."""

    fewest: int = 1
    most: int = MAX_SPEAKERS
    distance: float = DISTANCE
    min_purity: float = 0.65  # of a cluster's tracks, for it to be a speaker
    min_apart: float = 0.12  # the share of a half's speech that must be told from the other half

    @staticmethod
    def from_options(
        number: int | None, fewest: int | None, most: int | None, distance: float | None
    ) -> ClusteringOptions:
        for name, count in {"num": number, "min": fewest, "max": most}.items():
            if count is not None and not 1 <= count <= MAX_SPEAKERS:
                raise InputError(f"`{name}_speakers` takes 1 to {MAX_SPEAKERS}, not {count}.")
        if number and (fewest or most):
            raise InputError("`num_speakers` leaves no room for `min_speakers` or `max_speakers`.")
        if fewest and most and fewest > most:
            raise InputError("`min_speakers` cannot be above `max_speakers`.")
        if distance is not None and not 0 <= distance <= 2:
            raise InputError(f"`threshold` is a cosine distance from 0 to 2, not {distance:g}.")
        fewest, most = number or fewest or 1, number or most or MAX_SPEAKERS
        return ClusteringOptions(fewest, most, DISTANCE if distance is None else distance)


def cluster(speech: Groups, tracks: Tracks, options: ClusteringOptions) -> Array:
    """Each subsegment's speaker."""
    labels = _speakers(speech, tracks, options)
    if labels.max() + 1 < options.fewest:
        # The count says that someone was missed, so less evidence will do, though not none: a
        # count often includes people who barely speak, and no real speaker is split for them.
        lenient = replace(
            options, distance=options.distance * 3 / 4, min_apart=options.min_apart / 2
        )
        labels = max(labels, _speakers(speech, tracks, lenient), key=lambda found: found.max())
    labels = merged_down(speech.totals(labels), options.most)[labels]
    scores = unit_length(speech.sums) @ unit_length(speech.totals(labels).sums).T
    scores = scores * speech.seconds[:, None] + _CONTEXT_WEIGHT * tracks.context(scores)
    return renumbered(scores.argmax(axis=1))


def similarities(speech: Groups, labels: Array) -> Array:
    """[subsegments, speakers]: cosines. A subsegment is left out of its own speaker's mean, or it
    would cling to a small one. A near tie goes to its label, which its tracks helped to choose."""
    units, sums = unit_length(speech.sums), speech.totals(labels).sums
    cosines: Array = units @ unit_length(sums).T
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    rest = unit_length(sums[labels[rows]] - speech.sums[rows])
    cosines[rows, labels[rows]] = (units[rows] * rest).sum(axis=1)
    cosines[np.arange(len(labels)), labels] += _NEAR_TIE
    return cosines


def _speakers(speech: Groups, tracks: Tracks, options: ClusteringOptions) -> Array:
    clusters = speech.totals(agglomerate(speech, options.distance))
    reliable = clusters.seconds >= min(RELIABLE_SECONDS, clusters.seconds.max())
    labels = _nearest(speech, clusters.sums[reliable])
    labels = _split(speech, tracks, _without_impure(speech, tracks, labels, options), options)
    return _nearest(speech, speech.totals(labels).sums)


def _nearest(speech: Groups, sums: Array) -> Array:
    return renumbered((speech.sums @ unit_length(sums).T).argmax(axis=1))


def _without_impure(
    speech: Groups, tracks: Tracks, labels: Array, options: ClusteringOptions
) -> Array:
    """Laughter, murmurs and a raised voice form clusters too, but they lie inside other speakers'
    tracks. A person gets tracks of their own, however little they say."""
    while labels.max():
        sums, seconds = speech.totals(labels)
        purity = np.where(seconds < RELIABLE_SECONDS, 0, tracks.purity(labels))
        purity[_is_major(seconds)] = 1
        if purity.min() >= options.min_purity:
            break
        labels = _nearest(speech, np.delete(sums, purity.argmin(), axis=0))
    return labels


def _is_major(seconds: Array) -> Array:
    """Such a cluster stays even if the segmentation never tells it apart: it has a fifth of the
    speech or, as in a crowd, half a minute and a third of what the largest has."""
    least = min(seconds.sum() / 5, max(30, seconds.max() / 3))
    major: Array = seconds > max(least, RELIABLE_SECONDS)
    return major


def _split(speech: Groups, tracks: Tracks, labels: Array, options: ClusteringOptions) -> Array:
    """Two voices on one telephone line can be closer than one voice is to itself in a meeting. A
    cluster is halved where the segmentation keeps taking its halves for two speakers."""
    for label in range(labels.max() + 1):
        members = np.flatnonzero(labels == label)
        side = _halves(speech.select(members))
        one, other = members[side], members[~side]
        smaller = min(speech.seconds[one].sum(), speech.seconds[other].sum())
        needed = options.min_apart * (smaller + _PRIOR_SECONDS)
        if smaller >= RELIABLE_SECONDS and tracks.seconds_apart(one, other) > needed:
            labels[one] = labels.max() + 1
    return labels


def _halves(speech: Groups) -> Array:
    """Which of two means each subsegment goes to, starting from the principal direction."""
    units = unit_length(speech.sums)
    spread = (units - units.mean(axis=0)) * np.sqrt(speech.seconds[:, None])
    direction = spread[np.square(spread).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        direction = unit_length(spread @ direction @ spread)
    side: Array = spread @ direction > 0
    for _ in range(_TWO_MEANS_STEPS):
        one, other = (unit_length(speech.sums[rows].sum(axis=0)) for rows in (side, ~side))
        side = units @ (one - other) > 0
    return side
