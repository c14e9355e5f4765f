"""Each task, for a model that its metadata alone describes."""

from math import comb
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.exporters.custom.interface import SHORTEST_SECONDS, Caller, Interface
from voxport.metadata.comparison import not_probabilities
from voxport.metadata.contract import Contract, Model
from voxport.pipelines.diarization.parts import Embedder
from voxport.runtime.drivers import Driver
from voxport.runtime.runner import Runner
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.classification import Classification
from voxport.tasks.embedding import LONGEST_SECONDS, Embedding
from voxport.tasks.segmentation import MAX_LOCAL_SPEAKERS, Segmentation
from voxport.tasks.vad import Vad

if TYPE_CHECKING:
    import onnx

_QUICK_SECONDS = 9


class Custom(Contract, frozen=True, kw_only=True):
    """What the tasks share. It adds no field, so it combines with any task's class."""

    output_name: ClassVar[str] = "scores"
    wanted: ClassVar[str]  # the shape of its output, for an error
    feeds: ClassVar[tuple[str, ...]] = ("frames", "windows", "whole")
    by_frame: ClassVar[bool] = True

    @property
    def interface(self) -> Interface:
        assert isinstance(self.front_end, Interface)
        return self.front_end

    @classmethod
    def rows_and_width(cls, shape: tuple[int, ...], feed: str) -> tuple[int, int] | None:
        """For an output without its batch axis and with its classes last, if the task takes it."""
        if cls.by_frame and len(shape) == 2:
            return shape[0], shape[1]
        is_vector = np.prod(shape) == (width := max(shape, default=1))
        return (1, width) if is_vector and (feed == "frames" or not cls.by_frame) else None

    @classmethod
    def of(cls, interface: Interface, speakers: int) -> Self:
        return cls(front_end=interface)

    def metadata(self) -> dict[str, str]:
        return {key: value for key, value in Contract.metadata(self).items() if value}

    def signature(self, form: Form) -> Signature:
        interface = (self.for_npu() if form == "npu" else self).interface
        shapes = [interface.input_for(interface.example()).shape]
        if interface.feed == "whole":
            shortest = interface.example(interface.shortest_samples)
            shapes.append(interface.input_for(shortest).shape)
        sizes = zip(*shapes, strict=True)
        shape = tuple(size[0] if size[0] == size[-1] else "T" for size in sizes)
        states = interface.state_tensors()
        names = [self.output_name, *(f"new_{state.name}" for state in states)]
        names = interface.output_names.split(",") if interface.output_names else names
        outputs = zip(names, [(), *(state.shape for state in states)], strict=True)
        return Signature(
            (Tensor(interface.input_name, shape), *states), tuple(Tensor(*o) for o in outputs)
        )

    def driver(self, model: Model) -> Driver:
        return self.interface.driver(model.runner)

    def run_windows(self, model: Model, windows: Array) -> Array:
        return np.concatenate([self.interface.run(model.runner, window) for window in windows])

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        if self.is_cut:
            return []
        # One decision for each recording would be too few to count flips on.
        counts = (1, 1, 1, 1, 1) if self.by_frame else (4, 60, 25, 4, 1)
        longest = self.interface.frame_samples
        lengths = [round(s * self.sample_rate) for s in (SHORTEST_SECONDS, 1, 2.013, 7.3)]
        return [(n, 1, min(t, longest)) for n, t in zip(counts, [*lengths, longest], strict=True)]

    def get_fixed_length(self, signature: Signature) -> int:
        return 0  # a recipe's interface states its own lengths

    def quick_length(self, part: int, parts: int) -> int:
        return max(_QUICK_SECONDS * self.sample_rate, self.interface.call_samples * self.is_cut)

    @property
    def is_cut(self) -> bool:
        return self.interface.feed != "whole"

    @property
    def has_unstable_frames(self) -> bool:
        return self.by_frame and self.interface.feed != "frames"

    def for_npu(self) -> Self:
        if self.is_cut:
            return self
        windows = replace(self.interface, feed="windows", frame_samples=self.interface.npu_samples)
        return replace(self, front_end=windows)

    def npu_source(self, model: onnx.ModelProto) -> tuple[onnx.ModelProto, Self]:
        from voxport.exporters.custom import npu

        graph, interface = npu.self_contained(model, self.interface)
        return graph, replace(self, front_end=interface)


class CustomVad(Custom, Vad, frozen=True, kw_only=True):
    name, output_name = "custom-vad", "prob"
    wanted = "[1,1], [1,frames], or [1,frames,1 or 2]"
    front_end: Interface = Interface()

    @classmethod
    def rows_and_width(cls, shape: tuple[int, ...], feed: str) -> tuple[int, int] | None:
        # Two values are non-speech and speech, far more often than two frames.
        sizes = [size for size in shape if size != 1]
        *rows, width = sizes if shape[-1:] == (2,) else [*sizes, 1]
        return (int(np.prod(rows)), width) if len(rows) < 2 else None

    @property
    def frame_size(self) -> float:
        return self.interface.output_step

    def driver(self, model: Model) -> Driver:
        return self.interface.driver(model.runner, slice(-1, None))

    def quick_length(self, part: int, parts: int) -> int:
        least = Vad.quick_length(self, part, parts)
        return min(least, Custom.quick_length(self, part, parts))


class CustomFrameClassifier(Custom, Classification, frozen=True, kw_only=True):
    name = "custom-frame-classifier"
    wanted = "[1,frames,classes]"
    front_end: Interface = Interface()

    @property
    def output_step(self) -> float:
        return self.interface.output_step

    @property
    def is_multi_label(self) -> bool:
        return self.interface.is_multi_label


class CustomClipClassifier(CustomFrameClassifier, frozen=True, kw_only=True):
    name, wanted, by_frame = "custom-clip-classifier", "[1,classes]", False


class CustomEmbedding(Custom, Embedding, frozen=True, kw_only=True):
    name, output_name, wanted = "custom-embedding", "embedding", "[1,size]"
    feeds, by_frame = ("windows", "whole"), False
    front_end: Interface = Interface()

    @classmethod
    def of(cls, interface: Interface, speakers: int) -> CustomEmbedding:
        if interface.output_width == 1 or interface.scores != "probabilities":
            raise InputError("an embedding is [1,size], and takes no scores option.")
        return cls(front_end=interface)

    @property
    def subsegment_size(self) -> int:
        return self.for_npu().interface.call_samples

    @property
    def subsegment_frames(self) -> int:
        return len(self.front_end.stream().whole(np.zeros(self.subsegment_size, np.float32)))

    def driver(self, model: Model) -> Driver:
        return Embedding.driver(self, model)

    def max_samples(self, runner: Runner) -> int:
        return min(self.interface.call_samples, LONGEST_SECONDS * self.sample_rate)

    def run_windows(self, model: Model, windows: Array) -> Array:
        if self.is_cut:  # a shorter part of a recording is repeated to fill the window
            windows = windows[:, np.arange(self.subsegment_size) % windows.shape[1]]
        return Custom.run_windows(self, model, windows)

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        longest = min(self.interface.frame_samples, LONGEST_SECONDS * self.sample_rate)
        shapes = [shape for shape in Embedding.test_shapes(self, signature) if shape[-1] < longest]
        return [] if self.is_cut else [*shapes, (1, 1, longest)]

    def quick_length(self, part: int, parts: int) -> int:
        return Embedding.quick_length(self, part, parts)

    def embedder(self, model: Model) -> Embedder:
        interface, frames = self.interface, self.subsegment_frames

        def embed(rows: Array) -> Array:
            steps = rows if interface.config else rows.ravel()
            least = frames if interface.config else self.subsegment_size
            # Repeated to the one length that windows have, or up to the shortest that was checked.
            length = least if self.is_cut else max(len(steps), least // 3)
            return Caller(model.runner, interface)(steps[np.arange(length) % len(steps)])

        return Embedder(interface, frames, lambda batch: np.concatenate([*map(embed, batch)]))


class CustomSegmentation(Custom, Segmentation, frozen=True, kw_only=True):
    name, wanted, feeds = "custom-segmentation", "[1,frames,classes]", ("windows",)
    front_end: Interface = Interface()

    @classmethod
    def of(cls, interface: Interface, speakers: int) -> CustomSegmentation:
        width, size = interface.output_width, interface.call_samples
        speakers = width if interface.is_multi_label else speakers
        sets = np.cumsum([comb(speakers, n) for n in range(speakers + 1)]).tolist()
        if speakers > MAX_LOCAL_SPEAKERS or not (interface.is_multi_label or width in sets[1:]):
            raise InputError(
                f"the model's output has {width} classes, and a powerset of {speakers} speakers "
                f"has one of {sets[1:]}. Set the recipe's speakers (at most {MAX_LOCAL_SPEAKERS}), "
                "or multi_label=True if each speaker has a probability."
            )
        at_once = speakers if interface.is_multi_label else sets.index(width)
        frames = round(size / interface.output_step)
        shift = size // frames
        return cls(
            front_end=interface,
            window_size=size,
            window_shift=interface.frame_samples,
            receptive_field_size=size - (frames - 1) * shift,
            receptive_field_shift=shift,
            num_speakers=speakers,
            powerset_max_classes=at_once,
            num_classes=sets[at_once],
        )

    def driver(self, model: Model) -> Driver:
        return Segmentation.driver(self, model)

    def quick_length(self, part: int, parts: int) -> int:
        return Segmentation.quick_length(self, part, parts)

    def run_windows(self, model: Model, windows: Array) -> Array:
        scores = np.stack([self.interface.run(model.runner, window) for window in windows])
        if not self.interface.is_multi_label:
            return scores
        # Independent speakers: the likeliest set holds those whose probability is over a half.
        each = scores[:, :, None]
        sets: Array = np.where(self.members(), each, 1 - each).prod(axis=-1)
        return sets

    def misfit(self, outputs: Array) -> str | None:
        return not_probabilities(outputs) or Segmentation.misfit(self, outputs)


TASKS: dict[str, type[Custom]] = {
    "voice activity": CustomVad,
    "segmentation": CustomSegmentation,
    "embedding": CustomEmbedding,
    "clip classification": CustomClipClassifier,
    "frame classification": CustomFrameClassifier,
}
