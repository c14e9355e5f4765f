"""Files as other people make them."""

import warnings

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

from tests.support import OFFICIAL, V4, shared
from voxport.converters.passes.branches import without_branches
from voxport.graph import Graph, rename, splice


@pytest.fixture(scope="session")
def plainly_quantized(tmp_path_factory):
    """The official PyanNet, traced and put through quantize_dynamic's defaults."""
    import torch

    from voxport.exporters.pyannote.reference import pyannet
    from voxport.exporters.tracing import EAGER_SCRIPT

    folder = tmp_path_factory.mktemp("plain")
    with warnings.catch_warnings(action="ignore"), EAGER_SCRIPT.apply():
        torch.onnx.export(
            pyannet(shared(OFFICIAL)),
            torch.zeros(1, 1, 160_000),
            folder / "plain.onnx",
            dynamo=False,
            opset_version=13,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "N", 2: "T"}, "y": {0: "N", 1: "frames"}},
        )
    quantize_dynamic(folder / "plain.onnx", folder / "plain.int8.onnx")
    return folder / "plain.int8.onnx"


@pytest.fixture(scope="session")
def inexact_silero(published, tmp_path_factory):
    """Upstream's v4 with log1p(s) + 13.86294, no `sr`, and next_h and next_c."""
    state = np.zeros((2, 1, 64), np.float32)
    feed = [np.zeros((1, 512), np.float32), np.array(16_000), state, state]
    model = without_branches(onnx.load(published(V4, "upstream's ONNX")), feed)
    nodes = list(model.graph.node)
    maker = {name: node for node in nodes for name in node.output}
    [(index, log)] = [(index, node) for index, node in enumerate(nodes) if node.op_type == "Log"]
    [scaled] = [
        maker[n] for n in maker[log.input[0]].input if n in maker and maker[n].op_type == "Mul"
    ]
    g = Graph(prefix="inexact")
    g.rename(g.op("Add", g.op("Log", g.op("Add", scaled.input[0], 1.0)), 13.86294), log.output[0])
    model = splice(model, {index: g})
    model.graph.initializer.append(onnx.numpy_helper.from_array(feed[1], "sr"))
    del model.graph.input[1]
    rename(model.graph, {"input": "x", "output": "prob", "hn": "next_h", "cn": "next_c"})
    onnx.save(model, path := tmp_path_factory.mktemp("inexact") / "inexact.onnx")
    return path
