"""From each window's own speakers and the clustered subsegments to turns, with overlap."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.activity import runs
from voxport.pipelines.diarization.tracks import NOBODY, embedded_alone
from voxport.runtime.buffers import OverlapAdd

# A subsegment's weight in the vote fades along its speaker's track, this fast and down to this.
_REACH_SECONDS, _LEAST_WEIGHT = 1.0, 0.05
# Speech is labelled in steps about this long, so that no sliver of a word goes to someone else.
_STEP_SECONDS = 0.4


def votes(speaking: Array, owners: Array, similarity: Array, nearness: Array, step: float) -> Array:
    """[frames, speakers]: in one window, each track votes for the speaker that its nearby
    subsegments are closest to. `owners` holds the subsegment of each frame."""
    result = np.zeros((len(speaking), similarity.shape[1]), np.float32)
    for track, solo in zip(speaking.T, embedded_alone(speaking, owners).T, strict=True):
        if solo.any():
            cosines = similarity[owners[solo]]
            for start, end in runs(track).tolist():
                count = max(round((end - start) / step), 1)
                for first, last in pairwise(np.linspace(start, end, count + 1).astype(int)):
                    weights = nearness[(first + last) // 2, solo]
                    result[first:last, (weights @ cosines).argmax()] += 1
    return result


def speakers_by_frame(
    windows: Sequence[Array],
    counts: Array,
    owners: Sequence[Array],
    similarity: Array,
    hop: float,
    frames_per_second: float,
) -> Array:
    """[frames, most at once]: as many speakers as each frame's count, those with the most votes
    first. A place that no vote fills is left to `fill_unassigned`."""
    size = len(windows[0])
    apart = np.abs(np.arange(size)[:, None] - np.arange(size)) / frames_per_second
    nearness = (np.exp(-apart / _REACH_SECONDS) + _LEAST_WEIGHT).astype(np.float32)
    tally, width = OverlapAdd(size, hop, similarity.shape[1]), int(counts.max())

    def ranked(shares: Array) -> Array:
        shares = np.pad(shares, ((0, 0), (0, max(width - shares.shape[1], 0))))
        best = np.argsort(-shares, axis=1, kind="stable")[:, :width]
        return np.where(np.take_along_axis(shares, best, 1) > 0, best, NOBODY).astype(np.int16)

    parts, step = [], _STEP_SECONDS * frames_per_second
    for speaking, here in zip(windows, owners, strict=True):
        parts.append(ranked(tally.push(votes(speaking, here, similarity, nearness, step))))
    chosen = np.concatenate([*parts, ranked(tally.finish())])
    chosen[np.arange(width) >= counts[:, None]] = NOBODY
    return chosen


def fill_unassigned(chosen: Array, counts: Array, times: Array, labels: Array, most: int) -> None:
    """A speaker who never talks alone nearby is taken for the nearest one who is not talking
    already or, if there is none, for a new one. `labels` are of subsegments at frames `times`."""
    known = int(labels.max(initial=NOBODY)) + 1
    for place in range(min(chosen.shape[1], most)):
        for start, end in runs((chosen[:, place] == NOBODY) & (counts > place)).tolist():
            talking, which = np.unique(chosen[start:end, :place], axis=0, return_inverse=True)
            distances = np.abs(times - (start + end) / 2)
            for index, others in enumerate(talking):
                free = np.flatnonzero(~np.isin(labels, others))
                new = max(known, others.max(initial=NOBODY) + 1)
                speaker = labels[free[distances[free].argmin()]] if len(free) else new
                chosen[start:end, place][which.ravel() == index] = speaker
