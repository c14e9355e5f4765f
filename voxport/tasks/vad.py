"""Voice activity detection: one probability of speech for each frame."""

from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxport.arrays import Array
from voxport.metadata.comparison import Comparison, by_threshold
from voxport.metadata.contract import Contract, Model, UserMetric
from voxport.pipelines.segments import Segmenter, VadOptions
from voxport.pipelines.vad import VadPipeline
from voxport.runtime.drivers import Driver, Recurrent, frames_of_samples
from voxport.runtime.ports import shapes_by_role
from voxport.signature import Signature

_QUICK_FRAMES = 800
_TEST_BATCHES = ((2, 128), (5, 96))  # streams, and frames in each
_SHORTEST_SECONDS = 0.25  # a VAD's frames flicker
DETECTION_ERROR = UserMetric("detection error", lambda model, _: model.vad_pipeline())


class Vad(Contract, frozen=True, kw_only=True):
    """The driver gives [frames, 1]."""

    task = "voice activity"
    threshold: ClassVar[float] = 0.5

    @property
    def frame_size(self) -> float:
        """The samples from one output to the next."""
        raise NotImplementedError

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        return by_threshold(expected, actual, self.threshold, self.frame_size / self.sample_rate)

    def quick_length(self, part: int, parts: int) -> int:
        return round(len(range(part, _QUICK_FRAMES, parts)) * self.frame_size)

    def user_metrics(self) -> list[UserMetric]:
        return [DETECTION_ERROR]

    def segmenter(self, options: VadOptions) -> Segmenter:
        activity, options = (
            options.thresholds(self.threshold),
            options.or_shortest(_SHORTEST_SECONDS),
        )
        return Segmenter(activity, options, self.sample_rate, self.frame_size)

    def vad_pipeline(self, model: Model, options: VadOptions) -> VadPipeline:
        return VadPipeline(self.driver(model), self.segmenter(options), self.sample_rate)


class RecurrentVad(Vad, frozen=True, kw_only=True):
    """A VAD on frames of the waveform, which carries states from one frame to the next."""

    @property
    def frame_size(self) -> int:
        raise NotImplementedError

    @property
    def context_size(self) -> int:
        """How many samples of the frame before precede each frame."""
        return 0

    def driver(self, model: Model) -> Driver:
        step = Recurrent(model.runner, self.sample_rate)
        return frames_of_samples(step, self.frame_size, self.context_size, model.sequence)

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        shapes = [(size, 1, count * self.frame_size) for size, count in _TEST_BATCHES]
        return [*shapes] if _takes_batches(signature) else []

    def run_windows(self, model: Model, windows: Array) -> Array:
        """Each row of `windows` is a stream with its own state. Returns [rows * frames, 1]."""
        if not _takes_batches(model.runner.signature):
            return np.concatenate([model.outputs(stream) for stream in windows])
        step = Recurrent(model.runner, self.sample_rate, len(windows))
        padded = np.pad(windows, ((0, 0), (self.context_size, 0)))
        frames = sliding_window_view(padded, self.context_size + self.frame_size, axis=1)
        batches = np.ascontiguousarray(frames[:, :: self.frame_size].swapaxes(0, 1))
        return np.stack([step(batch) for batch in batches], axis=1).reshape(-1, 1)


def _takes_batches(signature: Signature) -> bool:
    """Whether the frames and every state have a dynamic batch axis."""
    shapes = shapes_by_role(signature)
    if not (shapes and shapes.states and isinstance(shapes.audio[0], str)):
        return False
    return all(sum(isinstance(size, str) for size in shape) == 1 for shape in shapes.states)
