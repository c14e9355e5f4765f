"""A contract says what a model's files promise: their tensors, their metadata and their meaning.

Each task subclasses `Contract` in `voxport/tasks/`, and each model subclasses its task's class.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from voxport.arrays import Array, Weights
from voxport.errors import InputError
from voxport.frontends.base import FrontEnd
from voxport.metadata.comparison import Comparison, not_probabilities
from voxport.metadata.parity import MAX_FLIPS, REDUCED_PRECISION, Limits, Precision
from voxport.pipelines.diarization.parts import DiarizationKind, DiarizationOptions, Embedder
from voxport.pipelines.segments import VadOptions
from voxport.pipelines.streaming import StreamingPipeline
from voxport.pipelines.vad import VadPipeline
from voxport.runtime.drivers import Driver
from voxport.runtime.runner import Runner
from voxport.signature import Form, Signature
from voxport.spans import Segment, Turn

if TYPE_CHECKING:
    import onnx


class UserMetric(NamedTuple):
    """An error rate against the user's labels."""

    name: Literal["DER", "detection error"]
    pipeline: Callable[[Model, Model], StreamingPipeline[Segment | Turn]]  # model, partner
    partner_task: str = ""  # of the other model in the pipeline, if there is one


class Contract(Struct, frozen=True, kw_only=True):
    """The fields are the file's metadata. Their defaults are those of the stock model."""

    front_end: FrontEnd = FrontEnd()

    # What a model declares.

    name: ClassVar[str]  # its `model_type`
    forms: ClassVar[tuple[Form, ...]] = ("single",)  # that `export` writes
    # At which the stock weights hold a further network, which `export` writes in the single form.
    other_rates: ClassVar[tuple[int, ...]] = ()
    has_npu_form: ClassVar[bool] = True
    informative_keys: ClassVar[tuple[str, ...]] = ("version",)  # on which no output depends
    # Whether rounding can send two runs' states apart for good, as it does in a cache of the best.
    state_can_diverge: ClassVar[bool] = False
    sherpa_forms: ClassVar[tuple[Form, ...]] = ()  # that sherpa-onnx loads
    sherpa_keys: ClassVar[tuple[str, ...]] = ()  # without which it ends the process
    sherpa_defaults: ClassVar[Mapping[str, str]] = {}  # what it takes other keys for, if absent

    def signature(self, form: Form) -> Signature:
        raise NotImplementedError

    def driver(self, model: Model) -> Driver:
        """Feeds the model one recording."""
        raise NotImplementedError

    def run_windows(self, model: Model, windows: Array) -> Array:
        """The outputs for [N, samples], where a model takes whole windows."""
        raise NotImplementedError

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto | None:
        """A hand-written graph, from the weights that model.onnx stores. A traced one has none."""
        return None

    def for_npu(self) -> Self:
        """The contract by which an NPU's file and its reference get audio, at one fixed length."""
        return self

    def npu_source(self, model: onnx.ModelProto) -> tuple[onnx.ModelProto, Self]:
        """The graph to make the NPU form from, and the contract that its file then follows."""
        return model, self

    def sherpa_signature(self, found: Signature) -> Signature | None:
        """The tensors that sherpa-onnx wants of such a file, if it goes by their names."""
        return None

    def list_sherpa_obstacles(self) -> list[str]:
        """The settings of this model that sherpa-onnx does not support."""
        return []

    @classmethod
    def recognises(cls, signature: Signature, metadata: Mapping[str, str]) -> bool:
        """Whether someone else's file, which has no `model_type`, is of the stock model."""
        return False

    # What a task declares, for the gate.

    task: ClassVar[str]
    compares_cosines: ClassVar[bool] = False
    calibration_scenes: ClassVar[int] = 36
    # Lengths of further windows that fixed ranges must hold, where short ones reach other values.
    short_calibration_seconds: ClassVar[tuple[float, ...]] = ()
    int8_aim: ClassVar[float] = MAX_FLIPS  # the most mean error that `quantize` plans for

    def limits(self, precision: Precision) -> Limits:
        return Limits(max_error=2e-4) if precision == "fp32" else REDUCED_PRECISION

    def misfit(self, outputs: Array) -> str | None:
        """What the driver's outputs are, if they are not what the contract says."""
        return not_probabilities(outputs)

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        raise NotImplementedError

    def outputs(self, model: Model, samples: Array, overlap: bool) -> Array:
        """For a whole recording. Where windows overlap, `overlap` can ask for them end to end."""
        driver = self.driver(model)
        outputs = [*driver.push(samples), *driver.finish()]
        return np.concatenate(outputs) if outputs else np.zeros((0, 1), np.float32)

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        """For a file with dynamic axes: lengths (T,) of recordings, or batches (N, 1, T)."""
        return []

    def get_fixed_length(self, signature: Signature) -> int:
        """The one length in samples that a file takes, if the driver's differs from it; else 0."""
        return 0

    def quick_length(self, part: int, parts: int) -> int:
        """The samples in one of the `parts` clips that are short enough for a slow simulator."""
        return 4 * self.sample_rate

    @property
    def window_samples(self) -> int:
        """The size of a window, if the outputs are [windows, ...] and each is run on its own."""
        return 0

    @property
    def has_unstable_frames(self) -> bool:
        """Whether the rule for unstable windows applies to each frame of a long call instead."""
        return False

    def window_of(self, samples: Array, index: int, overlap: bool) -> Array:
        """The samples that one of those windows holds."""
        raise NotImplementedError

    def user_metrics(self) -> list[UserMetric]:
        return []

    # What a task declares, for the commands that use a model.

    diarization: ClassVar[DiarizationKind | None] = None

    def vad_pipeline(self, model: Model, options: VadOptions) -> VadPipeline:
        raise InputError(f"{self.name} does not detect speech.")

    def embedder(self, model: Model) -> Embedder:
        raise InputError(f"`embedding` takes an embedding model, not {self.name}.")

    def speaker_driver(self, model: Model, latency: str | None) -> Driver:
        raise InputError(f"this needs an end-to-end diarization model, not {self.name}.")

    def diarizer(
        self, model: Model, embedder: Embedder | None, options: DiarizationOptions
    ) -> StreamingPipeline[Turn]:
        raise NotImplementedError

    # What all contracts share.

    @property
    def sample_rate(self) -> int:
        return self.front_end.sample_rate

    def at_rate(self, rate: int) -> Self:
        """The contract of the network for one of `other_rates`."""
        return replace(self, front_end=replace(self.front_end, sample_rate=rate))

    @property
    def is_at_other_rate(self) -> bool:
        """Whether it is the contract of such a network, and not one with only a wrong rate."""
        return self.sample_rate in self.other_rates and self == self.at_rate(self.sample_rate)

    def metadata(self) -> dict[str, str]:
        own = msgspec.to_builtins(self)
        flat = {"model_type": self.name, **own.pop("front_end"), **own}
        return {key: str(value) for key, value in flat.items()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, object]) -> Self:
        stock = msgspec.to_builtins(msgspec.structs.fields(cls)[0].default)
        try:
            return msgspec.convert(
                {**metadata, "front_end": stock | dict(metadata)}, cls, strict=False
            )
        except msgspec.ValidationError as error:
            raise InputError(f"the model's metadata is not valid: {error}.") from error


@dataclass(frozen=True)
class Model:
    """A runner with its contract. The reference and each exported file are driven alike."""

    runner: Runner
    contract: Contract
    sequence: bool = False  # whether the file has the sequence form
    # A reference's own way from [N, samples] to outputs, through upstream's front end.
    windows: Callable[[Array], Array] | None = None

    def run_windows(self, windows: Array) -> Array:
        return self.windows(windows) if self.windows else self.contract.run_windows(self, windows)

    def outputs(self, samples: Array, *, overlap: bool = True) -> Array:
        """For a whole recording [T] that is not empty, or for ready-made windows [N, 1, T]."""
        if samples.ndim == 3:
            return self.run_windows(samples[:, 0])
        return self.contract.outputs(self, samples, overlap)

    def vad_pipeline(self, options: VadOptions | None = None) -> VadPipeline:
        return self.contract.vad_pipeline(self, options or VadOptions())

    def embedder(self) -> Embedder:
        return self.contract.embedder(self)

    def diarizer(
        self, embedder: Embedder | None = None, options: DiarizationOptions | None = None
    ) -> StreamingPipeline[Turn]:
        return self.contract.diarizer(self, embedder, options or DiarizationOptions())
