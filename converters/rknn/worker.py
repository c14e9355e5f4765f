"""The toolchain worker that compiles one graph and then serves as its simulator.

It runs in the toolkit's Python 3.12. Its working directory holds job.json and graph.onnx.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _done(code: object, step: str) -> None:
    if code not in (0, None):
        raise RuntimeError(f"{step} returned {code}")


def _build(job: dict[str, Any]) -> Any:
    from rknn.api import RKNN

    rknn = RKNN(verbose=True)
    _done(rknn.config(**job["config"]), "config")
    _done(rknn.load_onnx("graph.onnx"), "load_onnx")
    if job["int8_tensors"] is None:
        _done(rknn.build(do_quantization=job["quantize"], dataset=job["dataset"]), "build")
        return rknn
    _done(rknn.hybrid_quantization_step1(job["dataset"]), "calibration")
    rknn.release()
    settings = Path("graph.quantization.cfg")
    _widen_the_rest(settings, job["int8_tensors"], job["wide_type"])
    rknn = RKNN(verbose=True)
    _done(rknn.hybrid_quantization_step2("graph.model", "graph.data", str(settings)), "build")
    return rknn


def _widen_the_rest(settings: Path, int8_tensors: list[str], wide_type: str) -> None:
    """An operator computes in the type that its outputs are given here."""
    import onnx
    from ruamel.yaml import YAML

    nodes = onnx.load("graph.model", format="protobuf").graph.node
    computed = {name for node in nodes for name in node.output}
    text = settings.read_text()
    # The toolkit names the tensors that it derives from one of ours by adding a suffix.
    stays = re.compile(f"({'|'.join(map(re.escape, int8_tensors))})([-_#].*)?")
    wide = {
        name: wide_type
        for name, details in YAML(typ="safe").load(text)["quantize_parameters"].items()
        if details["dtype"] == "int8" and str(name) in computed and not stays.fullmatch(str(name))
    }
    # Only the first line changes: the toolkit refuses scales that were written out anew.
    settings.write_text(f"custom_quantize_layers: {json.dumps(wide)}\n" + text.partition("\n")[2])


def create_handler() -> Callable[[list[Any]], Any]:
    rknn = _build(json.loads(Path("job.json").read_text()))
    _done(rknn.export_rknn("model.rknn"), "export_rknn")
    _done(rknn.init_runtime(), "init_runtime")
    return lambda inputs: rknn.inference(inputs, data_format=["nchw"] * len(inputs))
