"""The usual ways to feed a model a recording. A driver serves one recording, block by block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.frontends.base import FeatureConfig, FrameStream
from voxport.runtime.buffers import Framer, OverlapAdd
from voxport.runtime.ports import is_integer, ports
from voxport.runtime.runner import Runner
from voxport.signature import Tensor

# Per call: enough to share the work, few enough to stay in the CPU's cache.
FRAMES_PER_CALL, WINDOWS_PER_CALL, SUBSEGMENTS_PER_CALL = 64, 4, 8
_FEATURES_PER_CALL = 400


class Driver(Protocol):
    def push(self, block: Array) -> Iterator[Array]:
        """The outputs that this block completes."""

    def finish(self) -> Iterator[Array]: ...


@dataclass(frozen=True)
class WindowDriver:
    """Runs a function on each chunk of whole windows. The last is padded with zeros."""

    framer: Framer
    run: Callable[[Array], Array]

    def push(self, block: Array) -> Iterator[Array]:
        return map(self.run, self.framer.push(block))

    def finish(self) -> Iterator[Array]:
        return map(self.run, self.framer.finish())


@dataclass(frozen=True)
class AveragedWindows:
    """For each frame, the weighted mean of `value` over the windows that hold it."""

    windows: Driver  # gives [windows, frames, classes]
    mean: OverlapAdd
    value: Callable[[Array], Array]  # of one window, as [frames, columns]

    def push(self, block: Array) -> Iterator[Array]:
        return self._means(self.windows.push(block))

    def finish(self) -> Iterator[Array]:
        yield from self._means(self.windows.finish())
        yield self.mean.finish()

    def _means(self, batches: Iterable[Array]) -> Iterator[Array]:
        return (self.mean.push(self.value(window)) for batch in batches for window in batch)


class Recurrent:
    """A VAD with its states, which start at zero. Its one integer input is the sample rate."""

    def __init__(self, runner: Runner, sample_rate: int, batch_size: int = 1) -> None:
        if (found := ports(runner.signature)) is None:
            raise InputError("a VAD must return a probability and each of its states.")
        self._run, self._ports = runner.run, found
        self._pairs = list(zip(found.states, found.new_states, strict=True))
        self._inputs = [_first_value(x, sample_rate, batch_size) for x in runner.signature.inputs]

    def __call__(self, x: Array) -> Array:
        inputs = self._inputs
        inputs[self._ports.audio] = x
        outputs = self._run(inputs)
        for place, new in self._pairs:
            inputs[place] = outputs[new]
        return outputs[self._ports.probability]


def _first_value(tensor: Tensor, sample_rate: int, batch_size: int) -> Array:
    dynamic_size = 1 if is_integer(tensor) else batch_size
    shape = [dynamic_size if isinstance(size, str) else size for size in tensor.shape]
    if is_integer(tensor):
        return np.full(shape, sample_rate, tensor.dtype)
    return np.zeros(shape, np.float32)


def frames_of_samples(step: Recurrent, hop: int, context: int, sequence: bool) -> Driver:
    """[frames, 1], for frames of `hop` new samples that follow `context` earlier ones."""
    # A sequence form's rounding depends on the chunk, so it waits for a whole one.
    framer = Framer(context + hop, hop, FRAMES_PER_CALL, lead_in=context, eager=not sequence)

    def run(chunk: Array) -> Array:
        frames = framer.cut(chunk)
        outputs = map(step, [frames] if sequence else frames[:, None])
        return np.concatenate([*outputs]).reshape(-1, 1)

    return WindowDriver(framer, run)


@dataclass
class FeatureDriver:
    """Runs a function on chunks of `least` to `most` new feature frames, with up to `left` and
    `right` frames of context. The function gets the frames, and which of them are the new ones."""

    features: FrameStream
    run: Callable[[Array, slice], Array]
    least: int
    most: int
    left: int = 0
    right: int = 0
    multiple: int = 1  # of the number of new frames, in every chunk but the last

    def __post_init__(self) -> None:
        self._held, self._before = np.zeros(0, np.float32), 0

    def push(self, block: Array) -> Iterator[Array]:
        return self._chunks(self.features.push(block), self.least, self.right, self.multiple)

    def finish(self) -> Iterator[Array]:
        return self._chunks(self.features.finish(), 1, 0, 1)

    def _chunks(self, frames: Array, least: int, awaited: int, multiple: int) -> Iterator[Array]:
        self._held = np.concatenate([self._held, frames]) if len(self._held) else frames
        while (ready := len(self._held) - self._before - awaited) >= least:
            new = slice(self._before, self._before + min(ready, self.most) // multiple * multiple)
            chunk, self._before = self._held[: new.stop + self.right], min(self.left, new.stop)
            self._held = self._held[new.stop - self._before :]
            yield self.run(chunk, new)


def fixed_size(runner: Runner, axis: int) -> int:
    """The size of the first input's axis, or 0 if it is dynamic. An NPU's file has one length."""
    size = runner.signature.inputs[0].shape[axis]
    return size if isinstance(size, int) else 0


def frames_of_features(runner: Runner, front_end: FeatureConfig) -> Driver:
    """[frames, 1] from a recurrent network that takes [1, frames, width]."""
    step, fixed = Recurrent(runner, front_end.sample_rate), fixed_size(runner, 1)

    def run(x: Array, new: slice) -> Array:
        filled = np.pad(x, ((0, fixed - len(x)), (0, 0)), "edge") if fixed else x
        return step(filled[None]).reshape(-1, 1)[new]

    return FeatureDriver(front_end.stream(), run, fixed or 1, fixed or _FEATURES_PER_CALL)


class ChunkDriver:
    """Runs a function on chunks of `size` samples, one every `hop`. The last one may be shorter."""

    def __init__(self, size: int, hop: int, run: Callable[[Array], Array]) -> None:
        self._framer, self._run, self._left = Framer(size, hop, 1), run, 0

    def push(self, block: Array) -> Iterator[Array]:
        self._left += len(block)
        for chunk in self._framer.push(block):
            self._left -= self._framer.hop
            yield self._run(chunk)

    def finish(self) -> Iterator[Array]:
        return (self._run(chunk[: self._left]) for chunk in self._framer.finish())
