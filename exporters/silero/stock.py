"""The stock v6 without torch. Upstream's ONNX file, from the same wheel, is the reference."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from voxport.exporters.onnx_reference import upstream_onnx
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.silero import SILERO_V6, v6
from voxport.exporters.silero.contracts import SileroV6
from voxport.exporters.torch_archive import read_arrays

_ONNX = replace(
    SILERO_V6.source,
    path="silero_vad/data/silero_vad.onnx",
    sha256="f6f4407b41e05e277e7f5cfd9b9ae957b1dfe763c6076a934734c0b448e09b31",
)


def load(path: Path) -> ReferenceModel:
    arrays = read_arrays(path)

    def network(prefix: str, rate: int) -> ReferenceModel:
        state = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        contract = SileroV6().at_rate(rate)
        return upstream_onnx(_ONNX.locate(), contract, partial(contract.rebuild, v6.prepare(state)))

    return replace(network("_model.", 16_000), at_rate=partial(network, "_model_8k."))
