"""The 8-bit steps of the tensors around integer convolutions, from the values that they take.

onnxruntime has one step for a whole tensor, and a few large channels would leave the rest with a
few bits. Each channel therefore has a step of its own, which the weights on both sides absorb.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array
from voxport.converters.passes.dataflow import connected
from voxport.converters.passes.layers import steps_for

_LEVELS = 255
# A channel's peak is this power mean of its peaks in all windows, which an odd one moves little.
_POWER = 6
# Rounding errors average out over many channels and clipping does not, so room grows with them.
_AT_CHANNELS, _GROWTH = 32, 0.25
_OUTSIDE_SUMS = 1.6  # more again for a ReLU's result whose error no residual path carries on
_PAST_EXTREMES = 0.3  # of their distance, for a tensor whose channels have offsets
_MAX_WIDENING = 3
_CANCELLED = 1.5  # times the other operand, which can be larger than in calibration
_FLOOR = 0.7  # of the median step, for a channel that calibration seldom woke


class Sum(NamedTuple):
    """The tensors of a residual addition."""

    first: str
    second: str
    result: str
    has_relu: bool


class Range(NamedTuple):
    sides: Array  # [2, channels]: how far it goes below zero, and above
    rank: int
    extremes: Array  # [2, channels]: the lowest and the highest value that was seen


class Coding(NamedTuple):
    """A value is `(integer - zero) * steps[channel] + offsets[channel]`."""

    steps: Array
    zero: int
    rank: int
    offsets: Array = np.zeros((), np.float32)

    @property
    def lowest(self) -> Array:
        """What the integer 0 stands for."""
        return np.asarray(self.offsets - self.zero * self.steps)

    def along_channels(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * (self.rank - 2))


class Peaks:
    """Watches tensors of [batch, channels, ...] during calibration."""

    def __init__(self, tensors: Iterable[str], sums: Sequence[Sum]) -> None:
        self.tensors, self._sums = sorted(tensors), sums
        self._totals: dict[str, tuple[Array, int, int]] = {}
        self._farthest: dict[str, Array] = {}

    def add(self, seen: Mapping[str, Array]) -> None:
        needed = {name: seen[name] for name in self.tensors}
        for first, second, _, has_relu in self._sums:
            for one, other in ((first, second), (second, first)):
                if has_relu and seen[one].shape == seen[other].shape:
                    # How far below zero the sum would be makes no difference, so one operand
                    # need only cancel the other.
                    needed[one] = np.maximum(seen[one], -_CANCELLED * seen[other].clip(0))
        for name, x in needed.items():
            rows = x.reshape(*x.shape[:2], -1)
            peaks = np.stack([-rows.min(axis=2), rows.max(axis=2)]).astype(float)
            self._farthest[name] = np.maximum(peaks.max(axis=1), self._farthest.get(name, -np.inf))
            total, count, _ = self._totals.get(name, (0, 0, 0))
            self._totals[name] = (
                total + (peaks.clip(0) ** _POWER).sum(axis=1),
                count + len(x),
                x.ndim,
            )

    def ranges(self) -> dict[str, Range]:
        return {
            name: Range((total / count) ** (1 / _POWER), rank, self._farthest[name] * [[-1], [1]])
            for name, (total, count, rank) in self._totals.items()
        }


def codings(found: Mapping[str, Range], sums: Iterable[Sum]) -> dict[str, Coding]:
    """The tensors of a sum get the same steps, so that adding them rounds nothing."""
    coded: dict[str, Coding] = {}
    for names in set(connected([*([name] for name in found), *(one[:3] for one in sums)]).values()):
        span = np.max([found[name].sides.sum(axis=0) for name in names], axis=0)
        zeros = {name: _zero(found[name].sides, span) for name in names}
        least = [found[n].sides / [[max(zero, 1)], [_LEVELS - zero]] for n, zero in zeros.items()]
        steps = np.max(least, axis=(0, 1))
        steps = np.maximum(steps, _FLOOR * np.median(steps[steps > 0]) if steps.any() else 1)
        steps = steps * (_OUTSIDE_SUMS if len(names) == 1 and not any(zeros.values()) else 1)
        steps = (steps * max(len(steps) / _AT_CHANNELS, 1) ** _GROWTH).astype("float32")
        coded |= {name: Coding(steps, zeros[name], found[name].rank) for name in names}
    return coded


def above(floor: Array, found: Range) -> Coding:
    """For a tensor that only pre-activations read. Their biases absorb an offset for each channel,
    so no steps are spent between zero and its values, nor below the `floor` that they all cut."""
    low, high = found.extremes
    room = _PAST_EXTREMES * (high - low)
    # Where a ReLU made the tensor, the lowest integer does that ReLU's work.
    low = np.maximum(np.maximum(low - room, floor), 0 if low.min() >= 0 else -np.inf)
    steps = (high + room - low) / _LEVELS
    steps = np.where(steps > 0, steps, np.median(steps[steps > 0]) if steps.max() > 0 else 1)
    return Coding(steps.astype("float32"), 0, found.rank, low.astype("float32"))


def widened(coding: Coding, weight: Array) -> Coding:
    """For the input of one convolution. A channel whose weights would get only small integers
    takes larger steps, which costs it less than it gains them (as in SmoothQuant)."""
    sizes = abs(weight).reshape(*weight.shape[:2], -1).max(axis=2) * coding.steps
    filled = (sizes / steps_for(sizes.max(axis=1, keepdims=True), 1)).max(axis=0)
    return coding._replace(steps=coding.steps / np.maximum(filled, 1 / _MAX_WIDENING))


def _zero(sides: Array, span: Array) -> int:
    """The one zero of all channels, set mostly by those that fill the most of their `span`."""
    if not sides[0].any():
        return 0
    below, above = np.linalg.norm(sides[:, span > 0] / span[span > 0], 4, axis=1)
    return int(np.clip(round(_LEVELS * below / (below + above)), 1, _LEVELS - 1))
