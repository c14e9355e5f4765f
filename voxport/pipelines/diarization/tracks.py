"""What the segmentation says of who is who. A track is one speaker of one window."""

from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array

NOBODY = -1
_WINDOWS_PER_FRAME = 2


class Tracks:
    """How many seconds of each subsegment lie in each track, with nobody else talking."""

    def __init__(
        self, windows: Sequence[Array], owners: Sequence[Array], frame_seconds: float
    ) -> None:
        """For each window, its [frames, tracks] decisions and the subsegment of each frame."""
        self._shape = len(windows), windows[0].shape[1]
        links = []
        for window, (speaking, here) in enumerate(zip(windows, owners, strict=True)):
            frames, tracks = np.nonzero(embedded_alone(speaking, here))
            pairs = here[frames].astype(int) * self._shape[1] + tracks
            pairs, counts = np.unique(pairs, return_counts=True)
            subsegments, tracks = np.divmod(pairs, self._shape[1])
            links.append([window * self._shape[1] + tracks, subsegments, counts])
        self._track, self._subsegment, counts = np.concatenate(links, axis=1)
        self._seconds = counts * frame_seconds
        self._lengths = np.maximum(self._by_track(self._seconds), frame_seconds)
        self._shares = self._seconds / self._lengths.ravel()[self._track]

    def purity(self, labels: Array) -> Array:
        """For each cluster, the share of its tracks' speech that is its own."""
        own, count = labels[self._subsegment], labels.max() + 1
        pairs = np.unique(self._track * count + own, return_inverse=True)[1]
        shares = np.bincount(pairs, self._shares)[pairs]
        seconds = np.maximum(np.bincount(own, self._seconds, count), np.finfo(float).tiny)
        return np.bincount(own, self._seconds * shares, count) / seconds

    def seconds_apart(self, one: Array, other: Array) -> float:
        """For how long two sets of subsegments are different speakers of one window. Of two
        tracks, the shorter one counts."""
        first, second = (
            self._by_track(self._seconds * np.isin(self._subsegment, members))
            for members in (one, other)
        )
        longer = np.maximum(self._lengths[:, :, None], self._lengths[:, None])
        pairs = first[:, :, None] * second[:, None] / longer * (1 - np.eye(self._shape[1]))
        return float(pairs.sum()) / _WINDOWS_PER_FRAME

    def context(self, values: Array) -> Array:
        """For each subsegment, the mean of `values` over its tracks, times its seconds."""
        means = np.zeros((self._lengths.size, values.shape[1]))
        np.add.at(means, self._track, self._shares[:, None] * values[self._subsegment])
        sums = np.zeros(values.shape)
        np.add.at(sums, self._subsegment, self._seconds[:, None] * means[self._track])
        return sums / _WINDOWS_PER_FRAME

    def _by_track(self, seconds: Array) -> Array:
        windows, tracks = self._shape
        return np.bincount(self._track, seconds, windows * tracks).reshape(self._shape)


def embedded_alone(speaking: Array, owners: Array) -> Array:
    """[frames, tracks]: where a track talks alone, in a frame that some subsegment holds."""
    alone: Array = speaking & ((speaking.sum(axis=1) == 1) & (owners != NOBODY))[:, None]
    return alone
