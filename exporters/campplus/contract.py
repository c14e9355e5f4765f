"""The metadata of CAM++'s files."""

from typing import TYPE_CHECKING

from voxport.arrays import Positive, Weights
from voxport.frontends.fbank import FbankConfig
from voxport.signature import Form
from voxport.tasks.embedding import FbankEmbedding

if TYPE_CHECKING:
    import onnx


class CamPlus(FbankEmbedding, frozen=True, kw_only=True):
    name = "campplus"
    sherpa_forms = ("single",)
    # A few windows have over ten times the mean error, and the gate holds each of them to 0.01.
    int8_aim = 8e-4
    short_calibration_seconds = (0.25, 0.5)  # its masks come from each window's mean
    front_end: FbankConfig = FbankConfig(normalize_samples=1, window_type="povey")
    output_dim: Positive = 192
    framework: str = "3d-speaker"
    language: str = "Chinese-English"

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.campplus import graph

        return graph.graph(weights, self, form)
