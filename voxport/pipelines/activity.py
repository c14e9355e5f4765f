"""From frame scores to spans of speech."""

from typing import Protocol

import numpy as np

from voxport.arrays import Array


def runs(active: Array) -> Array:
    """[n, 2]: the first frame of each run of True, and the frame after its last."""
    return np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2)


class Activity(Protocol):
    @property
    def horizon(self) -> int:
        """No span that is still open or still to come starts before this frame."""

    def push(self, scores: Array) -> list[list[int]]:
        """Spans in frames. The last may still be open, and then comes again with a later end."""

    def finish(self) -> list[list[int]]: ...


class Thresholds:
    """Speech starts above `on`, and ends at `off` or below."""

    def __init__(self, on: float, off: float) -> None:
        self._on, self._off, self._now, self.horizon = on, off, 0, 0

    def push(self, scores: Array) -> list[list[int]]:
        active, speaking = scores > self._on, self.horizon < self._now
        if self._off != self._on:
            # A frame between the thresholds takes the state of the last one outside them.
            decides = np.where(active | (scores <= self._off), np.arange(len(scores)), -1)
            active = np.append(active, speaking)[np.maximum.accumulate(decides)]
        spans: list[list[int]] = (runs(active) + self._now).tolist()
        if active[0] and speaking:
            spans[0][0] = self.horizon
        self._now += len(scores)
        self.horizon = spans[-1][0] if active[-1] else self._now
        return spans

    def finish(self) -> list[list[int]]:
        return []
