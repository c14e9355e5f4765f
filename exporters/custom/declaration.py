"""The functions that a recipe calls. They read nothing, so a recipe imports without weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.errors import InputError, as_input_error
from voxport.exporters.custom.contracts import TASKS, Custom
from voxport.exporters.custom.front_end import CONFIGS, FUNCTIONS, Features, Normalization
from voxport.exporters.custom.interface import SHORTEST_SECONDS, Interface, Scores
from voxport.metadata.manifest import UNKNOWN, Credit


@dataclass(frozen=True)
class Frames:
    """A stream of calls, each with `size` new steps after `context` earlier ones. A step is a frame
    of one of voxport's front ends, or else a sample. The `states` start at zero."""

    size: int
    context: int = 0
    states: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def settings(self, rate: int, step: int) -> dict[str, object]:
        shapes = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in self.states.items())
        sizes = {"frame_samples": self.size * step, "context_samples": self.context * step}
        return {"feed": "frames", **sizes, "states": ",".join(shapes) or "none"}


@dataclass(frozen=True)
class Windows:
    """Separate calls on windows of `seconds`, one every `hop` seconds or else end to end."""

    seconds: float
    hop: float | None = None

    def settings(self, rate: int, step: int) -> dict[str, object]:
        size, hop = round(self.seconds * rate), round((self.hop or self.seconds) * rate)
        if not 0 < hop <= size:
            raise InputError("a window's hop must be over 0, and no longer than the window.")
        return {"feed": "windows", "frame_samples": hop, "context_samples": size - hop}


@dataclass(frozen=True)
class Whole:
    """One call for a recording of any length. One over `max_seconds` is cut into such chunks, and
    an NPU's file takes windows of `npu_seconds`."""

    max_seconds: float = 30
    npu_seconds: float = 1.5

    def settings(self, rate: int, step: int) -> dict[str, object]:
        if self.max_seconds < max(2 * SHORTEST_SECONDS, self.npu_seconds) or self.npu_seconds <= 0:
            raise InputError("max_seconds must be at least 1, and npu_seconds from 0 to that.")
        longest, npu = round(self.max_seconds * rate), round(self.npu_seconds * rate)
        return {"feed": "whole", "frame_samples": longest, "npu_samples": npu}


@dataclass(frozen=True)
class FrontEndChoice:
    features: Features
    options: Mapping[str, object]
    cmvn: PathLike | None

    def settings(self, rate: int) -> dict[str, object]:
        kind = CONFIGS[self.features]
        unused = ("sample_rate", *(("preemph", "log_guard") if self.features == "mfcc" else ()))
        known = [name for name in kind.__struct_fields__ if name not in unused]
        if unknown := self.options.keys() - known:
            raise InputError(f"{self.features} has no {min(unknown)}. It takes {', '.join(known)}.")
        with as_input_error(f"the {self.features} options are not valid", msgspec.ValidationError):
            config = msgspec.convert({**self.options, "sample_rate": rate}, kind, strict=False)
        return {"features": self.features, "feature_options": _json(config)}


def fbank(*, cmvn: PathLike | None = None, **options: object) -> FrontEndChoice:
    """Kaldi's log mel filterbank. The `options` are the fields of `FbankConfig`."""
    return FrontEndChoice("fbank", options, cmvn)


def mel(*, cmvn: PathLike | None = None, **options: object) -> FrontEndChoice:
    """NeMo's log mel spectrogram. The `options` are the fields of `MelConfig`."""
    return FrontEndChoice("mel", options, cmvn)


def mfcc(*, cmvn: PathLike | None = None, **options: object) -> FrontEndChoice:
    """torchaudio's MFCCs, as NeMo sets them: without pre-emphasis, and with a fixed guard in the
    logarithm. The `options` are the other fields of `MelConfig`."""
    return FrontEndChoice("mfcc", options, cmvn)


@dataclass(frozen=True)
class Declaration:
    name: str
    contract: type[Custom]
    weights: PathLike | Callable[[], PathLike]
    load: Callable[[Path], Any] | None
    interface: Interface  # without what only the model or the CMVN file can tell
    cmvn: Path | None
    speakers: int
    credit: Credit


def model_recipe(
    name: str,
    *,
    task: str,
    weights: PathLike | Callable[[], PathLike],
    feed: Frames | Windows | Whole,
    load: Callable[[Path], Any] | None = None,
    front_end: FrontEndChoice | Callable[[Array], Array] | None = None,
    sample_rate: int = 16_000,
    normalize: Normalization = "none",
    channels_first: bool = False,
    extra_inputs: Mapping[str, float | Literal["length"]] | None = None,
    outputs: Sequence[str] = (),
    scores: Scores = "probabilities",
    multi_label: bool = False,
    class_axis: int = -1,
    speakers: int = 3,
    author: str = UNKNOWN,
    licence: str = UNKNOWN,
) -> Declaration:
    """Describes a model: an ONNX file, or `weights` that `load` turns into a PyTorch module."""
    from voxport.exporters import RECIPES

    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name) or name in {*RECIPES, "all"}:
        raise InputError(
            f"a recipe needs a name of its own in lower case, like my-vad, not {name!r}."
        )
    if (contract := TASKS.get(task.lower())) is None:
        raise InputError(f"a recipe's task is one of {', '.join(TASKS)}, not {task!r}.")
    if load and (extra_inputs or outputs):
        raise InputError("extra_inputs and outputs are for an ONNX file. Wrap a module instead.")
    settings: dict[str, object] = {
        "sample_rate": sample_rate,
        "normalize": normalize,
        "channels_first": channels_first,
        "extra_inputs": _json(extra_inputs) if extra_inputs else "",
        "output_names": outputs if isinstance(outputs, str) else ",".join(outputs),
        "scores": scores,
        "multi_label": multi_label,
        "class_axis": class_axis,
    }
    cmvn = None
    if isinstance(front_end, FrontEndChoice):
        settings |= front_end.settings(sample_rate)
        cmvn = Path(front_end.cmvn).absolute() if front_end.cmvn else None
    elif callable(front_end):
        FUNCTIONS[name] = front_end
        settings |= {"features": "function", "feature_options": name}
    elif front_end is not None:
        raise InputError(
            f"front_end takes fbank(), mel(), mfcc() or a function, not {front_end!r}."
        )
    if not isinstance(feed, Frames | Windows | Whole):
        raise InputError(f"feed takes Frames(...), Windows(...) or Whole(), not {feed!r}.")
    with as_input_error("the recipe is not valid", msgspec.ValidationError):
        step = msgspec.convert(settings, Interface).step_samples
        interface = msgspec.convert(settings | feed.settings(sample_rate, step), Interface)
    if interface.feed not in contract.feeds:
        raise InputError(f"{task} takes {' or '.join(map(str.title, contract.feeds))} as its feed.")
    credit = Credit(author, licence)
    return Declaration(name, contract, weights, load, interface, cmvn, speakers, credit)


def vad_recipe(
    name: str,
    *,
    frame_size: int,
    context_size: int = 0,
    states: Mapping[str, Sequence[int]] | None = None,
    **options: Any,
) -> Declaration:
    """`model_recipe` for a VAD that takes `Frames`."""
    feed = Frames(frame_size, context_size, states or {})
    return model_recipe(name, task="voice activity", feed=feed, **options)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
