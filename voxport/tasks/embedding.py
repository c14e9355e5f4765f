"""Speaker embedding: one vector for a voice, compared by its cosine."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal

import numpy as np

from voxport.arrays import Array, Positive
from voxport.frontends.base import StreamingFrontEnd
from voxport.frontends.fbank import FbankConfig
from voxport.metadata.comparison import Comparison
from voxport.metadata.contract import Contract, Model, UserMetric
from voxport.metadata.parity import Limits, Precision
from voxport.pipelines.diarization.parts import Embedder
from voxport.runtime.buffers import Framer
from voxport.runtime.drivers import SUBSEGMENTS_PER_CALL, Driver, WindowDriver
from voxport.runtime.ports import shapes_by_role
from voxport.runtime.runner import Runner, batched
from voxport.signature import Form, Signature, Tensor

LONGEST_SECONDS = 60
_QUICK_SUBSEGMENTS = 3
# Odd and even frame counts, and both sides of the 2 s over which some models pool.
_TEST_SECONDS = (
    0.2,
    0.51,
    1,
    2.005,
    2.015,
    2.025,
    3.3,
    4.015,
    4.035,
    7.77,
    10,
    23,
    LONGEST_SECONDS,
)


class Embedding(Contract, frozen=True, kw_only=True):
    """The driver gives [subsegments, size]."""

    task = "speaker embedding"
    compares_cosines = True
    calibration_scenes = 9  # a second of speech takes several times as long
    informative_keys = ("language",)
    front_end: StreamingFrontEnd

    @property
    def subsegment_frames(self) -> int:
        """What diarization embeds at once, and so the one length of an NPU's file: 1.5 s."""
        return 150

    @property
    def subsegment_size(self) -> int:
        return self.front_end.samples_for(self.subsegment_frames)

    def max_samples(self, runner: Runner) -> int:
        """The most that one call gets of a long recording. An NPU's file has one length."""
        if frame_count := self._get_fixed_frame_count(runner.signature):
            return self.front_end.samples_for(frame_count)
        return LONGEST_SECONDS * self.sample_rate

    def get_fixed_length(self, signature: Signature) -> int:
        frame_count = self._get_fixed_frame_count(signature)
        is_other = frame_count not in (0, self.subsegment_frames)
        return self.front_end.samples_for(frame_count) if is_other else 0

    def _get_fixed_frame_count(self, signature: Signature) -> int:
        """The size of a file's time axis, or 0 if it is dynamic."""
        declared = self.signature("single").inputs[0].shape
        sizes = dict(zip(declared, signature.inputs[0].shape, strict=False))
        return size if isinstance(size := sizes.get("T"), int) else 0

    def run_features(self, runner: Runner, features: Array) -> Array:
        """[N, frames, mels], not yet normalised -> [N, size]"""
        raise NotImplementedError

    def embedder(self, model: Model) -> Embedder:
        frame_count = self._get_fixed_frame_count(model.runner.signature)

        def embed(features: Array) -> Array:
            if frame_count:  # as in an NPU's file
                features = features[:, np.arange(frame_count) % features.shape[1]]
            return self.run_features(model.runner, features)

        return Embedder(self.front_end, self.subsegment_frames, embed)

    def run_windows(self, model: Model, windows: Array) -> Array:
        features = [self.front_end.stream().whole(window) for window in windows]
        return self.embedder(model).embed(np.stack(features))

    def driver(self, model: Model) -> Driver:
        framer = Framer(self.subsegment_size, self.subsegment_size, SUBSEGMENTS_PER_CALL)
        return WindowDriver(framer, lambda chunk: model.run_windows(framer.cut(chunk)))

    def limits(self, precision: Precision) -> Limits:
        """The error is 1 less the cosine."""
        return Limits(max_error=1e-4 if precision == "fp32" else 0.01)

    def misfit(self, outputs: Array) -> str | None:
        return None

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        expected, actual = expected.astype(float), actual.astype(float)
        lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
        cosines = (expected * actual).sum(axis=1) / np.maximum(lengths, np.finfo(float).tiny)
        none = np.zeros(len(cosines), bool)
        seconds = np.arange(len(cosines)) * self.subsegment_size / self.sample_rate
        error, flips = np.maximum(1 - cosines, 0), none[:, None]
        no_scores = expected[:, :0]
        return Comparison(
            error, flips, flips, none, none, seconds, ~none, cosines, none, no_scores, no_scores
        )

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        return [(2 if s < 5 else 1, 1, round(s * self.sample_rate)) for s in _TEST_SECONDS]

    def quick_length(self, part: int, parts: int) -> int:
        return _QUICK_SUBSEGMENTS * self.subsegment_size

    def user_metrics(self) -> list[UserMetric]:
        partner = "speaker segmentation"
        return [UserMetric("DER", lambda model, other: other.diarizer(model.embedder()), partner)]


class FbankEmbedding(Embedding, frozen=True, kw_only=True):
    """A network on [N, frames, mels] of Kaldi's fbank, as sherpa-onnx feeds it."""

    sherpa_keys = (
        "framework", "output_dim", "sample_rate", "normalize_samples", "language",
    )  # fmt: skip
    sherpa_defaults = MappingProxyType({"feature_normalize_type": "none"})
    front_end: FbankConfig = FbankConfig()
    output_dim: Positive = 256
    feature_normalize_type: Literal["global-mean", "none"] = "global-mean"

    def signature(self, form: Form) -> Signature:
        batch, frames = (1, self.subsegment_frames) if form == "npu" else ("N", "T")
        return Signature(
            (Tensor("x", (batch, frames, self.front_end.feat_dim)),),
            (Tensor("embedding", (batch, self.output_dim)),),
        )

    def run_features(self, runner: Runner, features: Array) -> Array:
        if self.feature_normalize_type == "global-mean":
            features = features - features.mean(axis=1, keepdims=True)
        return batched(runner, features)

    @classmethod
    def recognises(cls, signature: Signature, metadata: Mapping[str, str]) -> bool:
        if not (cls.sherpa_forms and (shapes := shapes_by_role(signature))):
            return False
        stock, framework = cls(), cls().metadata()["framework"]
        sizes = (*shapes.audio[2:], *signature.outputs[0].shape[1:])
        fits = sizes == (stock.front_end.feat_dim, stock.output_dim)
        return fits and metadata.get("framework", framework) == framework
