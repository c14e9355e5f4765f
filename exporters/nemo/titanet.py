"""The tensors and the metadata of TitaNet's files, which are those that sherpa-onnx expects."""

import numpy as np

from voxport.arrays import Array, Positive
from voxport.frontends.mel import MelConfig, standardised
from voxport.runtime.runner import Runner, batched
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.embedding import Embedding


class TitaNet(Embedding, frozen=True, kw_only=True):
    name = "titanet"
    sherpa_forms = ("single",)
    sherpa_keys = (
        "framework", "output_dim", "feat_dim", "sample_rate", "window_size_ms", "window_stride_ms",
        "language",
    )  # fmt: skip
    front_end: MelConfig = MelConfig(feature_normalize_type="per_feature")
    framework: str = "nemo"
    language: str = "English"
    output_dim: Positive = 192
    num_classes: Positive = 7205

    def signature(self, form: Form) -> Signature:
        batch, frames = (1, self.subsegment_frames) if form == "npu" else ("N", "T")
        features = Tensor("audio_signal", (batch, self.front_end.feat_dim, frames))
        embedding = Tensor("embs", (batch, self.output_dim))
        if form == "npu":
            return Signature((features,), (embedding,))
        return Signature(
            (features, Tensor("length", (batch,), "int64")),
            (Tensor("logits", (batch, self.num_classes)), embedding),
        )

    def run_features(self, runner: Runner, features: Array) -> Array:
        features = standardised(features) if self.front_end.feature_normalize_type else features
        x = np.ascontiguousarray(features.transpose(0, 2, 1))
        if len(runner.signature.inputs) == 1:
            return batched(runner, x)
        return runner.run([x, np.full(len(x), x.shape[2], np.int64)])[1]
