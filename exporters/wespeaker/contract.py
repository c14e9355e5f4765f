"""The metadata of WeSpeaker's files."""

from typing import TYPE_CHECKING

from voxport.arrays import Weights
from voxport.signature import Form
from voxport.tasks.embedding import FbankEmbedding

if TYPE_CHECKING:
    import onnx


class WeSpeaker(FbankEmbedding, frozen=True, kw_only=True):
    name = "wespeaker-resnet34"
    sherpa_forms = ("single",)
    framework: str = "wespeaker"
    language: str = "English"

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.wespeaker import graph

        return graph.graph(weights, self, form)
