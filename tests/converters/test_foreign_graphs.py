"""`quantize` on graphs that voxport did not write."""

import textwrap
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.support import (
    imports_of,
    manifest_of,
    run_in_oldest_onnxruntime,
    snapshot,
)
from voxport.converters.int8.pre_activations import floors, pre_activations
from voxport.graph import Graph, stored_weights
from voxport.signature import Signature, Tensor

FOLDER = Path("build/mine")
RECIPE = ("--recipe", "mine.py")
TRACED = """
import torch
from torch import nn
from torch.nn.functional import gelu
from torch.nn.utils.parametrizations import weight_norm
from voxport.exporters import *

class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run, self.m = forward, nn.ModuleDict(layers)

    def forward(self, x):
        return self.run(self.m, x)

def load(path):
    torch.manual_seed(0)
    return {}

RECIPE = model_recipe(
    "mine", task="frame classification", weights=__file__, load=load, scores="logits",
    front_end=fbank(feat_dim=32, frame_shift=25), normalize="mean-variance", feed=Whole(5),
)
"""
FROM_ONNX = """
from voxport.exporters import *

RECIPE = model_recipe(
    "mine", task="clip classification", weights="mine.onnx", scores="logits",
    front_end=fbank(feat_dim=64), normalize="mean-variance", feed=Windows(0.2),
)
"""
NETWORKS = {
    "GRU": """Net(
        lambda m, x: m.b(m.a(x)[0]),
        a=nn.GRU(32, 64, batch_first=True, bidirectional=True), b=nn.Linear(128, 2),
    )""",
    "RNN": """Net(
        lambda m, x: m.b(m.a(x)[0]), a=nn.RNN(32, 128, batch_first=True), b=nn.Linear(128, 2)
    )""",
    "convolutions": """Net(
        lambda m, x: m.c(m.b(m.a(x.transpose(1, 2)).relu()).transpose(1, 2)),
        a=weight_norm(nn.Conv1d(32, 128, 5, padding=2)),
        b=nn.ConvTranspose1d(128, 64, 3, padding=1), c=nn.Linear(64, 2),
    )""",
    "transformer": """Net(
        lambda m, x: m.c(m.b(m.a(x))),
        a=nn.Linear(32, 64), c=nn.Linear(64, 2),
        b=nn.TransformerEncoderLayer(64, 2, 256, 0, gelu, batch_first=True, norm_first=True),
    )""",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exported(cli):
    """Exports a graph from one frame, [1, 64], through `body` to two classes."""

    def export(body, width=64, opset=13):
        g, random = Graph(), np.random.default_rng(0)
        x = g.op("Gather", "x", np.array(9), axis=1)
        x = body(g, x, lambda *shape: random.normal(0, shape[0] ** -0.5, shape).astype("float32"))
        y = g.op("Add", g.op("MatMul", x, random.normal(0, width**-0.5, (width, 2))), [1.5, 0.0])
        signature = Signature((Tensor("x", (1, "T", 64)),), (Tensor("y", (1, 2)),))
        onnx.save(g.finish(signature, [y], opset), "mine.onnx")
        Path("mine.py").write_text(FROM_ONNX)
        cli("export", *RECIPE)

    return export


def int8_record():
    files = manifest_of(FOLDER)["files"]
    return files["model.int8.onnx"] | {
        "share": files["model.int8.onnx"]["size"] / files["model.onnx"]["size"]
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_a_traced_network_shrinks(cli, name):
    Path("mine.py").write_text(TRACED.format(textwrap.dedent(NETWORKS[name])))
    cli("export", *RECIPE)
    printed = cli("quantize", *RECIPE)
    record, is_faster = int8_record(), name == "transformer"
    assert record["share"] < 0.55
    assert ("int8 arithmetic" in record["layers"].values()) == is_faster
    assert ("smaller but no faster" in printed.out + printed.err) != is_faster


def test_computed_and_shared_weights_are_stored_once_without_torch(exported):
    def unrolled(g, x, weight):
        held = numpy_helper.from_array(weight(64, 128))
        g.nodes.append(helper.make_node("Constant", [], ["held"], value=held))
        for _ in range(4):
            half = g.op("Slice", g.op("Transpose", g.op("Identity", "held")), [0], [64])
            x = g.op("Tanh", g.op("Gemm", x, half, weight(64), transB=1))
        return x

    exported(unrolled)
    assert {"torch", "onnxsim"}.isdisjoint(imports_of("quantize", *RECIPE))
    graph = onnx.load(FOLDER / "model.int8.onnx")
    assert [w.dtype for w in stored_weights(graph).values() if w.size > 1000] == ["int8"]
    kinds = [node.op_type for node in graph.graph.node]
    assert kinds.count("DynamicQuantizeMatMul") == 4
    assert "Constant" not in kinds


def with_outliers(g, x, weight):
    """As in a trained transformer, a few channels are far larger than the others."""
    gains = np.where(np.arange(256) % 100, 1, 300).astype("float32")
    x = g.op("Mul", g.op("MatMul", x, weight(64, 256)), gains)
    x = g.op("MatMul", x, weight(256, 256) / gains[:, None])
    erf = g.op("Erf", g.op("Div", x, 2**0.5))
    return g.op("Mul", x, g.op("Mul", 0.5, g.op("Add", erf, 1.0)))


@pytest.mark.parametrize("opset", [13, 18])
def test_outliers_get_finer_arithmetic_that_cannot_saturate(cli, exported, opset):
    exported(with_outliers, 256, opset)
    cli("quantize", *RECIPE)
    assert "finer int8 arithmetic" in int8_record()["layers"].values()
    graph = onnx.load(FOLDER / "model.int8.onnx")
    assert "Gelu" in [node.op_type for node in graph.graph.node]
    for node in graph.graph.node:
        if node.op_type == "DynamicQuantizeMatMul":
            weight = stored_weights(graph)[node.input[1]].astype(int)
            assert 255 * np.abs(weight[0::2] + weight[1::2]).max() < 2**15


def test_finer_arithmetic_passes_on_the_oldest_onnxruntime(cli, exported):
    exported(with_outliers, 256, 18)
    cli("quantize", *RECIPE)
    done = run_in_oldest_onnxruntime("verify", *RECIPE)
    assert done.returncode == 0, done.stderr


def residual_network(g, x, weight):
    """Wide convolutions with outlier channels."""
    gains = np.where(np.arange(160) % 50, 1, 300).astype("float32")[:, None, None]

    def conv(x, kernel, *bias):
        return g.op("Conv", x, kernel, *bias, pads=[1, 1])

    x = g.op("Relu", conv(g.op("Reshape", x, [1, 4, 16]), weight(12, 160).reshape(160, 4, 3)))
    for _ in range(2):
        first, second = (weight(480, 160).reshape(160, 160, 3) for _ in range(2))
        y = conv(g.op("Relu", conv(x, first * gains)), second / gains[:, 0], weight(160))
        x = g.op("Relu", g.op("Add", x, y))
    return g.op("ReduceMean", x, axes=[2], keepdims=0)


def test_residual_convolutions_stay_in_integers_and_cannot_saturate(cli, exported):
    exported(residual_network, 160)
    cli("quantize", *RECIPE)
    assert [*int8_record()["layers"].values()].count("int8 arithmetic") == 4
    graph = onnx.load(FOLDER / "model.int8.onnx")
    kinds = [node.op_type for node in graph.graph.node]
    counts = {"QuantizeLinear": 1, "QLinearConv": 4, "QLinearAdd": 2, "DequantizeLinear": 1}
    assert {kind: kinds.count(kind) for kind in counts} == counts
    for node in graph.graph.node:
        if node.op_type == "QLinearConv":
            weight = stored_weights(graph)[node.input[3]].astype(int)
            assert 255 * np.abs(weight[:, 0::2] + weight[:, 1::2]).max() < 2**15
    done = run_in_oldest_onnxruntime("verify", *RECIPE)
    assert done.returncode == 0, done.stderr


def dense_network(g, x, weight):
    """Each layer reads all earlier ones through a batch norm, and their means are far from zero."""
    x = g.op("Conv", g.op("Reshape", x, [1, 4, 16]), weight(4, 256).reshape(256, 4, 1))
    x = g.op("Add", x, np.full((256, 1), 300.0))
    for width in range(256, 768, 128):
        signs = np.where(np.arange(width) % 9, 1.0, -1.0)
        norm = signs, weight(width), np.full(width, 300.0), np.ones(width)
        y = g.op("Relu", g.op("BatchNormalization", x, *norm))
        y = g.op("Conv", y, weight(width, 128).reshape(128, width, 1), 300 + weight(128))
        x = g.op("Concat", x, y, axis=1)
    norm = np.ones(768), np.zeros(768), np.full(768, 300.0), np.ones(768)
    y = g.op("Relu", g.op("BatchNormalization", x, *norm))
    y = g.op("Relu", g.op("Conv", y, weight(768, 128).reshape(128, 768, 1)))
    return g.op("ReduceMean", y, axes=[2], keepdims=0)


def test_dense_layers_stay_in_integers(cli, exported):
    exported(dense_network, 128)
    cli("quantize", *RECIPE)
    kinds = [node.op_type for node in onnx.load(FOLDER / "model.int8.onnx").graph.node]
    counts = {"QuantizeLinear": 1, "QLinearConv": 10, "BatchNormalization": 0}
    assert {kind: kinds.count(kind) for kind in counts} == counts
    done = run_in_oldest_onnxruntime("verify", *RECIPE)
    assert done.returncode == 0, done.stderr


def test_only_what_nothing_but_relus_read_is_cut_off():
    g, ones = Graph(), np.ones(2)
    first, second = g.op("Neg", "x"), g.op("Abs", "x")
    both = g.op("Concat", first, second, axis=1)
    a = g.op("Relu", g.op("BatchNormalization", first, ones, [1.0, 4.0], 0 * ones, ones))
    b = g.op("Relu", g.op("Conv", both, np.reshape([1.0, 1, 1, -1], (4, 1, 1)), [2.0] * 4, group=4))

    def found(*results):
        outputs = [Tensor(f"y{index}", ()) for index in range(len(results))]
        graph = deepcopy(g).finish(Signature((Tensor("x", (1, 2, 3)),), (*outputs,)), results)
        widths = dict.fromkeys([first, second, "y2"], 2)
        return [f.round(3).tolist() for f in floors(graph, pre_activations(graph), widths).values()]

    assert found(a, b) == [[-2, -4], [-2, -np.inf]]
    assert found(a, b, second) == [[-2, -4]]
    assert found(a, b, both) == []


def mostly_a_table(g, x, weight):
    row = g.op("Gather", weight(2000, 64), g.op("ArgMax", x, axis=1, keepdims=0))
    y = g.op("Conv", g.op("Reshape", x, [1, 64, 1]), weight(64, 64, 1))
    return g.op("Add", g.op("Flatten", y), row)


def chaotic(g, x, weight):
    return g.op("Sin", g.op("MatMul", x, 1e4 * weight(64, 64)))


@pytest.mark.parametrize(
    ("body", "cause", "code"),
    [
        (mostly_a_table, "no useful saving: the best file that passes the gate has 9", 1),
        (chaotic, "no useful saving: even at its safest it flips", 1),
        (lambda g, x, weight: x, "has no layer", 2),
    ],
)
def test_nothing_is_written_without_a_useful_saving(refusal, exported, body, cause, code):
    exported(body)
    before = snapshot(FOLDER)
    assert cause in refusal("quantize", *RECIPE, code=code)
    assert snapshot(FOLDER) == before
