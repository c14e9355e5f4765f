"""Speaker segmentation: which of a window's few speakers talk in each of its frames."""

from functools import cache, partial
from itertools import combinations, permutations
from math import comb
from typing import Annotated

import numpy as np
from msgspec import Meta

from voxport.arrays import Array, Positive
from voxport.metadata.comparison import Comparison, by_class, not_distributions
from voxport.metadata.contract import Contract, Model, UserMetric
from voxport.metadata.parity import MAX_FLIPS
from voxport.pipelines.diarization.parts import (
    SPEAKER_COUNTS,
    DiarizationKind,
    DiarizationOptions,
    Embedder,
    LocalSegmentation,
)
from voxport.pipelines.diarization.pipeline import Diarizer
from voxport.pipelines.segments import Segmenter, VadOptions
from voxport.pipelines.streaming import StreamingPipeline
from voxport.pipelines.vad import VadPipeline
from voxport.runtime.buffers import Framer, OverlapAdd
from voxport.runtime.drivers import WINDOWS_PER_CALL, AveragedWindows, Driver, WindowDriver
from voxport.runtime.runner import batched
from voxport.signature import Signature
from voxport.spans import Turn
from voxport.tasks.embedding import Embedding
from voxport.tasks.vad import DETECTION_ERROR

MAX_LOCAL_SPEAKERS = 7
type _Speakers = Annotated[int, Meta(gt=0, le=MAX_LOCAL_SPEAKERS)]
_QUICK_WINDOWS, _REFERENCE_BATCH = 10, 16


class Segmentation(Contract, frozen=True, kw_only=True):
    """The file gives log-probabilities of sets of speakers, the powerset. The driver gives
    probabilities as [windows, frames, classes]."""

    task = "speaker segmentation"
    diarization = DiarizationKind(
        "segmentation",
        ("embedding", "profiles", "threshold", *SPEAKER_COUNTS),
        clusters=True,
        shares_work=True,
    )
    # On conversations it flips about twice what its error on the calibration speech predicts.
    int8_aim = MAX_FLIPS / 5
    version: int = 1
    window_size: Positive = 160_000
    window_shift: Positive = 16_000
    receptive_field_size: Positive = 991
    receptive_field_shift: Positive = 270
    num_speakers: _Speakers = 3
    powerset_max_classes: _Speakers = 2
    num_classes: Positive = 7

    def __post_init__(self) -> None:
        sets = sum(comb(self.num_speakers, size) for size in range(self.powerset_max_classes + 1))
        if sets != self.num_classes:
            raise ValueError(f"num_classes is {self.num_classes}, but the powerset has {sets}")
        if max(self.window_shift, self.receptive_field_size) > self.window_size:
            raise ValueError(f"window_size is {self.window_size}, less than its shift or a frame")

    @property
    def frames(self) -> int:
        return (self.window_size - self.receptive_field_size) // self.receptive_field_shift + 1

    @property
    def first_centre(self) -> float:
        """The sample on which a window's first frame is centred."""
        return self.receptive_field_size / 2

    def hop(self, overlap: bool) -> int:
        """Without overlap, as many shifts as fit in a window."""
        return self.window_shift * (1 if overlap else self.window_size // self.window_shift)

    def powerset(self) -> list[frozenset[int]]:
        """The speakers of each class, in pyannote's order."""
        return [
            frozenset(speakers)
            for size in range(self.powerset_max_classes + 1)
            for speakers in combinations(range(self.num_speakers), size)
        ]

    def members(self) -> Array:
        """[classes, speakers]: who talks in each class."""
        return np.array([[k in s for k in range(self.num_speakers)] for s in self.powerset()])

    def run_windows(self, model: Model, windows: Array) -> Array:
        probabilities: Array = np.exp(batched(model.runner, windows[:, None]))
        return probabilities

    def run_for_diarization(self, model: Model, windows: Array) -> Array:
        return self.run_windows(model, windows)

    def driver(self, model: Model) -> Driver:
        if model.windows:  # the reference, which is several times faster on a batch
            batches = Framer(self.window_size, self.window_shift, _REFERENCE_BATCH)
            return WindowDriver(batches, lambda chunk: model.run_windows(batches.cut(chunk)))
        count = WINDOWS_PER_CALL if model.sequence else 1
        framer = Framer(self.window_size, self.window_shift, count)
        return WindowDriver(framer, lambda chunk: self.run_windows(model, chunk[None]))

    def outputs(self, model: Model, samples: Array, overlap: bool) -> Array:
        if overlap:
            return super().outputs(model, samples, overlap)
        framer = Framer(self.window_size, self.hop(overlap), len(samples))
        [chunk] = framer.whole(samples)
        if model.sequence:
            return model.outputs(chunk)[:: framer.hop // self.window_shift]
        return np.concatenate([self.run_windows(model, x[None]) for x in framer.cut(chunk)])

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        orders = _class_orders(self)
        actual = np.stack([_align(*pair, orders) for pair in zip(expected, actual, strict=True)])
        windows, frames = np.indices(expected.shape[:2])
        centres = windows * self.hop(overlap) + frames * self.receptive_field_shift
        wanted, got = (values.reshape(-1, self.num_classes) for values in (expected, actual))
        return by_class(wanted, got, (centres.ravel() + self.first_centre) / self.sample_rate)

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        if isinstance(signature.inputs[0].shape[0], int):
            return []
        window, rate = self.window_size, self.sample_rate
        return [(3, 1, window // 2 + rate), (2, 1, rate + 1), (1, 1, window * 3 // 2 + 7)]

    def quick_length(self, part: int, parts: int) -> int:
        return self.window_size + (len(range(part, _QUICK_WINDOWS, parts)) - 1) * self.window_shift

    @property
    def window_samples(self) -> int:
        return self.window_size

    def window_of(self, samples: Array, index: int, overlap: bool) -> Array:
        window = samples[index * self.hop(overlap) :][: self.window_size]
        return np.pad(window, (0, self.window_size - len(window)))

    def misfit(self, outputs: Array) -> str | None:
        return not_distributions(outputs)

    def user_metrics(self) -> list[UserMetric]:
        der = UserMetric(
            "DER", lambda model, other: model.diarizer(other.embedder()), Embedding.task
        )
        return [DETECTION_ERROR, der]

    def vad_pipeline(self, model: Model, options: VadOptions) -> VadPipeline:
        step, rate = self.receptive_field_shift, self.sample_rate
        mean = OverlapAdd(self.frames, self.window_shift / step, 1)
        # A frame's score is the share of its windows that hear any speaker.
        votes = AveragedWindows(self.driver(model), mean, lambda w: w.argmax(axis=1)[:, None] > 0)
        segmenter = Segmenter(options.thresholds(0.5), options, rate, step, self.first_centre)
        return VadPipeline(votes, segmenter, rate)

    def diarizer(
        self, model: Model, embedder: Embedder | None, options: DiarizationOptions
    ) -> StreamingPipeline[Turn]:
        assert embedder
        sizes = self.sample_rate, self.window_size, self.frames, self.receptive_field_shift
        run = partial(self.run_for_diarization, model)
        local = LocalSegmentation(*sizes, self.first_centre, self.members(), run)
        return Diarizer(local, embedder, options)


@cache
def _class_orders(contract: Segmentation) -> Array:
    """[permutations, classes]: where each class goes when the speakers are renumbered."""
    place = {speakers: index for index, speakers in enumerate(contract.powerset())}
    return np.array(
        [
            [place[frozenset(order[speaker] for speaker in speakers)] for speakers in place]
            for order in permutations(range(contract.num_speakers))
        ]
    )


def _align(expected: Array, actual: Array, orders: Array) -> Array:
    """One window's `actual`, with its speakers in the order that agrees on the most frames."""
    classes = np.arange(expected.shape[1])
    agreement = np.zeros((len(classes), len(classes)))
    np.add.at(agreement, (expected.argmax(axis=1), actual.argmax(axis=1)), 1)
    # Ties go to the closest probabilities. This term never adds up to a whole frame.
    agreement += expected.T.astype(float) @ actual / (2 * len(expected))
    return actual[:, orders[agreement[classes, orders].sum(axis=1).argmax()]]
