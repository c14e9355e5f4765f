"""The tensors of a user's model, and the calls that take a recording through it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from voxport.arrays import Array, Positive
from voxport.errors import InputError, as_input_error
from voxport.exporters.custom.front_end import CustomFrontEnd
from voxport.runtime.buffers import Framer, OverlapAdd
from voxport.runtime.drivers import (
    FRAMES_PER_CALL,
    AveragedWindows,
    ChunkDriver,
    Driver,
    FeatureDriver,
    WindowDriver,
)
from voxport.runtime.runner import Runner
from voxport.signature import Tensor

type Scores = Literal["probabilities", "logits", "log-probabilities"]
type ExtraInputs = dict[str, int | float | Literal["length"]]
SHORTEST_SECONDS = 0.5  # a shorter whole recording is padded, or a network could give nothing
_STATE = r"[^:,]+:\d{1,6}(x\d{1,6})*"
type _Samples = Annotated[int, Meta(ge=0, le=10_000_000)]


class Interface(CustomFrontEnd, frozen=True, kw_only=True):
    """All that it takes to run a user's model. The fields are written to its metadata."""

    feed: Literal["frames", "windows", "whole"] = "frames"
    frame_samples: Annotated[int, Meta(gt=0, le=60_000_000)] = 512  # new in each call, at most
    context_samples: _Samples = 0  # earlier ones that a call gets again
    npu_samples: _Samples = 0  # the window that an NPU's file takes in place of a whole recording
    input_name: str = "x"
    states: Annotated[str, Meta(pattern=rf"^(none|{_STATE}(,{_STATE})*)$")] = "none"
    extra_inputs: str = ""  # JSON
    output_names: str = ""  # the scores and then the new states; if empty, in the file's order
    scores: Scores = "probabilities"
    multi_label: bool = False
    class_axis: Literal[-1, 1] = -1
    output_width: Positive = 1
    output_shift: Annotated[float, Meta(ge=0)] = 0  # samples between frames; 0 is one for a call

    @property
    def call_samples(self) -> int:
        return self.context_samples + self.frame_samples

    @property
    def shortest_samples(self) -> int:
        return round(SHORTEST_SECONDS * self.sample_rate)

    @property
    def output_step(self) -> float:
        return self.output_shift or self.frame_samples

    @property
    def is_multi_label(self) -> bool:
        return self.multi_label or self.output_width == 1

    def state_tensors(self) -> list[Tensor]:
        pairs = [state.split(":") for state in self.states.split(",") if state != "none"]
        return [Tensor(name, tuple(map(int, shape.split("x")))) for name, shape in pairs]

    def example(self, samples: int = 0) -> Array:
        """The steps of one call, of noise."""
        count = samples or self.call_samples
        if self.feed == "frames" and self.config:  # the last frames reach past their own samples
            return self.steps_of(noise(count + self.sample_rate))[: count // self.step_samples]
        return self.steps_of(noise(count))

    def extra_input(self, tensor: Tensor, x: Array) -> Array:
        if (value := _extra_inputs(self.extra_inputs).get(tensor.name)) is None:
            raise InputError(
                f"the recipe gives nothing to the model's input {tensor}. Name it in the recipe's "
                "states or extra_inputs."
            )
        length = x.shape[-1 if self.channels_first else 1]
        sizes = enumerate(tensor.shape)
        shape = [n if isinstance(n, int) else length if axis else 1 for axis, n in sizes]
        return np.full(shape, length if value == "length" else value, _dtype(tensor))

    def run(self, runner: Runner, samples: Array) -> Array:
        """[frames, width], for one window or one whole recording."""
        missing = self.shortest_samples - len(samples)
        padded = np.pad(samples, (0, missing)) if self.feed == "whole" and missing > 0 else samples
        return Caller(runner, self)(self.steps_of(padded))

    def driver(self, runner: Runner, pick: slice = slice(None)) -> Driver:
        """Gives the columns `pick` of one row for every `output_step` samples."""
        if self.feed == "frames":
            return self._frames(Caller(runner, self), pick)
        size = self.call_samples
        count = max(round(size / self.output_shift), 1) if self.output_shift else 1

        def run(samples: Array) -> Array:
            rows = self.run(runner, samples)[:, pick]
            # Unpadded convolutions lose a frame or two, which would add up over a recording.
            return rows[np.arange(count).clip(max=len(rows) - 1)] if len(samples) == size else rows

        if self.feed == "whole":
            return ChunkDriver(size, size, run)
        # A window's one output stands for the samples at its centre.
        margin = 0 if self.output_shift else self.context_samples // 2
        framer = Framer(size, self.frame_samples, 1, lead_in=margin, lead_out=margin)
        if not self.output_shift:
            return WindowDriver(framer, lambda chunk: _joined(run, framer.cut(chunk)))
        windows = WindowDriver(framer, lambda chunk: run(chunk)[None])
        columns = len(range(self.output_width)[pick])
        mean = OverlapAdd(count, self.frame_samples / self.output_shift, columns)
        return AveragedWindows(windows, mean, lambda window: window)

    def _frames(self, call: Caller, pick: slice) -> Driver:
        size, left = (n // self.step_samples for n in (self.frame_samples, self.context_samples))
        count = round(self.frame_samples / self.output_step)

        def run(steps: Array) -> Array:
            return call(steps)[-count:, pick]

        def run_padded(steps: Array, new: slice) -> Array:
            full = np.pad(steps, ((left - new.start, size - new.stop + new.start), (0, 0)), "edge")
            return run(full)[: -(-count * (new.stop - new.start) // size)]

        if self.config:
            return FeatureDriver(self.stream(), run_padded, size, size, left)
        framer = Framer(left + size, size, FRAMES_PER_CALL, lead_in=left, eager=True)
        return WindowDriver(framer, lambda chunk: _joined(run, framer.cut(chunk)))

    def as_probabilities(self, rows: Array) -> Array:
        if self.scores == "logits" and self.is_multi_label:
            rows = -np.logaddexp(0, -rows)
        elif self.scores == "logits":
            rows = rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)
        return rows if self.scores == "probabilities" else np.exp(rows)


class Caller:
    """Calls a model for one recording, and carries its states, which start at zero."""

    def __init__(self, runner: Runner, interface: Interface) -> None:
        self._run, self._interface, signature = runner.run, interface, runner.signature
        states, outputs = interface.state_tensors(), interface.output_names.split(",")
        names = [interface.input_name, *(state.name for state in states)]
        self._audio, *self._states = _places(signature.inputs, names)
        self._scores, *self._new = _places(signature.outputs, (outputs * len(names))[: len(names)])
        self._extra = dict(enumerate(signature.inputs))
        self._inputs: list[Array] = [np.zeros(0)] * len(signature.inputs)
        for place, state in zip(self._states, states, strict=True):
            self._inputs[place] = np.zeros([*map(int, state.shape)], _dtype(self._extra.pop(place)))
        del self._extra[self._audio]

    def inputs_for(self, steps: Array) -> list[Array]:
        x = self._inputs[self._audio] = self._interface.input_for(steps)
        for place, tensor in self._extra.items():
            self._inputs[place] = self._interface.extra_input(tensor, x)
        return self._inputs

    def outputs_for(self, steps: Array) -> list[Array]:
        """The scores and the new states, as the model gives them."""
        outputs = self._run(self.inputs_for(steps))
        for place, new in zip(self._states, self._new, strict=True):
            self._inputs[place] = outputs[new]
        return [outputs[place] for place in (self._scores, *self._new)]

    def __call__(self, steps: Array) -> Array:
        """[frames, width]"""
        scores, width = np.atleast_2d(self.outputs_for(steps)[0]), self._interface.output_width
        if scores.size % width or not scores.size:
            raise InputError(f"the model gives {list(scores.shape)}, not rows of {width} values.")
        rows = np.moveaxis(scores, self._interface.class_axis, -1).reshape(-1, width)
        return self._interface.as_probabilities(rows)


def _places(tensors: Sequence[Tensor], names: Sequence[str]) -> Sequence[int]:
    """By name or, in a file that someone else exported under other names, in order."""
    found = [tensor.name for tensor in tensors]
    if len(found) < len(names):
        raise InputError(
            f"the model has only {', '.join(map(str, tensors))}, where the recipe and its states "
            f"need {len(names)} tensors."
        )
    return [*map(found.index, names)] if {*names} <= {*found} else range(len(names))


def _dtype(tensor: Tensor) -> str:
    """An NPU's 8-bit and 16-bit tensors stand for floats."""
    return tensor.dtype if tensor.dtype in ("bool", "int32", "int64") else "float32"


def _joined(run: Callable[[Array], Array], calls: Array) -> Array:
    return np.concatenate([*map(run, calls)])


def noise(count: int) -> Array:
    return np.random.default_rng(0).normal(0, 0.05, count).astype(np.float32)


@cache
def _extra_inputs(text: str) -> ExtraInputs:
    with as_input_error("extra_inputs takes numbers, or 'length'", msgspec.DecodeError):
        return msgspec.json.decode(text or "{}", type=ExtraInputs)
