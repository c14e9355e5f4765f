"""With the real rknn-toolkit2 and its simulator."""

import json
import platform
import re
import shutil

import numpy as np
import onnx
import pytest

from tests.support import (
    MODELS,
    PYANNOTE,
    V4,
    V6,
    manifest_of,
    small_network,
    snapshot,
    with_metadata,
)
from voxport.build.opening import open_model
from voxport.converters.rknn import container, environment
from voxport.converters.rknn.limits import make_static, narrowed
from voxport.graph import Graph, attributes_of, stored_weights
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Signature, Tensor

CONVERT = ("convert", "rknn", "--target-platform", "rk3588")
FILE = "model.rk3588.rknn"


def npu_graph(built, model):
    path = built(model) / "model.onnx"
    graph = open_model(path).contract.rebuild(stored_weights(onnx.load(path)), "npu")
    return make_static(graph, {}, model)


def test_silero_is_lean_and_faithful(converted):
    record = manifest_of(converted(V4))["files"][FILE]
    compilation, [parity, _] = record["compilation"], record["parity"]
    on_cpu = sum(compilation["cpu_operators"].values())
    assert on_cpu <= 2
    assert sum(compilation["npu_operators"].values()) + on_cpu <= 68
    assert record["size"] <= 1_085_000
    assert (parity["frames"], parity["clear_flips"]) == (800, 0)
    assert parity["max_error"] > 1e-4  # the simulator did compute in fp16


def test_pyannet_runs_its_convolutions_and_lstms_on_the_npu(converted):
    record = manifest_of(converted(PYANNOTE))["files"][FILE]
    compilation, [parity, _] = record["compilation"], record["parity"]
    assert compilation["npu_operators"]["exLSTM"] == 4
    assert not [kind for kind in compilation["cpu_operators"] if "Conv" in kind or "LSTM" in kind]
    assert compilation["internal_bytes"] < 27e6
    # The compiler has an estimate for each convolution, and none for an LSTM.
    convolutions = sum(n for kind, n in compilation["npu_operators"].items() if "Conv" in kind)
    assert compilation["estimated_operators"] == convolutions
    assert 1e6 < compilation["estimated_cycles"] < 2e6
    assert parity["frames"] == 5890
    assert parity["flips"] <= 0.005


@pytest.mark.parametrize("model", MODELS)
def test_npu_graphs_stay_inside_rockchips_limits(built, model):
    graph = onnx.shape_inference.infer_shapes(npu_graph(built, model))
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.graph.value_info
    }
    weights = stored_weights(graph)
    for node in graph.graph.node:
        if node.op_type == "Conv":
            assert max(weights[node.input[1]].shape[2:]) <= 31
            assert max(attributes_of(node).get("strides", [1])) <= 7
        if node.op_type in ("Conv", "MaxPool", "LSTM"):
            assert max(shapes[node.input[0]]) <= 8192
        if node.op_type == "LSTM":
            assert shapes[node.input[0]][1] == 1


def test_strips_for_a_narrow_chip_change_nothing(built):
    graph = npu_graph(built, PYANNOTE)
    strips = narrowed(graph, 1024)
    x = np.random.default_rng(0).normal(size=(1, 1, 160_000)).astype(np.float32)
    assert len(strips.graph.node) > len(graph.graph.node)
    np.testing.assert_allclose(
        *(OnnxRunner(g.SerializeToString()).run([x])[0] for g in (graph, strips)), atol=1e-4
    )


def test_show_reads_the_file_without_the_toolkit(cli, converted):
    shown = json.loads(cli("show", converted(V4) / FILE, "--json").out)
    assert shown["file"]["platforms"] == ["rk3588"]
    assert [tensor["name"] for tensor in shown["file"]["signature"]["inputs"]] == ["x", "h", "c"]
    assert shown["file"]["metadata"].items() >= {"model_type": V4, "c_shape": "2,1,64"}.items()
    assert "sherpa-onnx" in shown["runtimes"]
    assert 'provider="rknn"' in cli("show", converted(V4) / FILE).out
    assert "takes only Silero VAD v4" in cli("show", converted(PYANNOTE) / FILE).out


def test_verify_checks_the_hash_and_shows_the_recorded_figures(cli, refusal, converted, tmp_path):
    folder = shutil.copytree(converted(V4), tmp_path / "copy")
    assert "pass (recorded)" in cli("verify", folder / FILE).out
    assert "up to date" in cli(*CONVERT, "--out-dir", folder).err
    (folder / FILE).write_bytes(b"other")
    assert "does not match its hash" in refusal("verify", folder / FILE, code=1)
    assert "board-kit" in refusal("verify", shutil.copy(converted(V4) / FILE, tmp_path))


def test_our_file_converts_alone_with_toolkit_2_3_2(cli, built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(built(V4) / "model.onnx", "vad.onnx")
    out = cli(*CONVERT, "--in-model", "vad.onnx", "--toolkit-version", "2.3.2").out
    assert "toolkit 2.3.2" in out
    assert "compared with" not in out  # the reference was the PyTorch original
    assert {path.name for path in tmp_path.iterdir()} == {"vad.onnx", "vad.rk3588.rknn"}


def test_model_onnx_holds_the_gate_when_the_toolkit_gets_it_as_it_is(cli, built, tmp_path):
    anonymous = with_metadata(built(V4) / "model.onnx", tmp_path / "vad.onnx", exported_by=None)
    # Its weights are the stock ones, so the reference is upstream's model and not the file.
    assert "compared with" not in cli(*CONVERT, "--in-model", anonymous).out


def test_any_onnx_for_all_platforms(cli, tmp_path):
    model = small_network(tmp_path / "net.onnx", shape=("n", 8, 16, "width"))
    python = environment.ensure_installed("2.5.0")
    cli(
        "convert",
        "rknn",
        "--target-platform",
        "ALL",
        "--in-model",
        model,
        "--input-shape",
        "image=1,8,16,24",
        "--toolkit-python",
        python,
        "--unchecked",
    )
    files = [container.read(path) for path in sorted(tmp_path.glob("*.rknn"))]
    chips = ["rk2118", "rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1126b"]
    assert [path.suffixes[0][1:] for path in sorted(tmp_path.glob("*.rknn"))] == chips
    assert [file.platforms for file in files] == [[chip] for chip in chips]
    assert {file.signature.outputs[0].shape for file in files} == {(1, 32, 12, 20)}


@pytest.mark.parametrize("chip", ["rk3588", "rv1106"])
def test_int8_for_a_model_that_holds_it(cli, refusal, tmp_path, chip):
    model, target = small_network(tmp_path / "net.onnx"), tmp_path / "out" / "net.rknn"
    command = [
        "convert",
        "rknn",
        "--target-platform",
        chip,
        "--precision",
        "int8",
        "--in-model",
        model,
        "--out-model",
        target,
    ]
    assert "--inputs" in refusal(*command)
    np.savez(tmp_path / "real.npz", image=np.random.default_rng(0).normal(size=(8, 8, 16, 16)))
    assert "(100% int8)" in cli(*command, "--inputs", tmp_path / "real.npz").out
    assert container.read(target).precision == "int8"


def test_int8_that_fails_the_gate_writes_nothing(refusal, copy_of):
    folder = copy_of(V6)
    before = snapshot(folder)
    error = refusal(*CONVERT, "--precision", "int8", "--out-dir", folder, code=1)
    assert "of its weights in int8 flips" in error
    assert snapshot(folder) == before


def test_a_register_overflow_fails_the_build(refusal, weights, tmp_path):
    plain = ["--in-model", weights(PYANNOTE), "--input-shape", "1,1,160000"]
    error = refusal(*CONVERT, *plain, "--out-model", tmp_path / "plain.rknn", code=1)
    assert "overflowed hardware registers" in error
    assert not snapshot(tmp_path)


def test_a_file_that_overflows_fp16_fails_the_gate(refusal, tmp_path):
    model = onnx.load(small_network(tmp_path / "net.onnx"))
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 1000, tensor.name)
        )
    onnx.save(model, tmp_path / "net.onnx")
    assert "limit 1%" in refusal(
        *CONVERT, "--in-model", tmp_path / "net.onnx", "--unchecked", code=1
    )


def test_agreement_on_random_inputs_is_no_verdict(cli, refusal, tmp_path):
    g = Graph()
    y = g.op("Log", g.op("Add", g.op("Mul", "x", "x"), 1e-10))
    onnx.save(
        g.finish(Signature((Tensor("x", (1, 512)),), (Tensor("y", (1, 512)),)), [y]),
        model := tmp_path / "a.onnx",
    )
    assert "--unchecked" in refusal(*CONVERT, "--in-model", model)
    np.savez(tmp_path / "quiet.npz", x=np.zeros((1, 512)))
    assert "is off by" in refusal(
        *CONVERT, "--in-model", model, "--inputs", tmp_path / "quiet.npz", code=1
    )
    assert not list(tmp_path.glob("*.rknn"))
    out = cli(*CONVERT, "--in-model", model, "--unchecked").out
    assert "unchecked: it ran only on random inputs" in out
    assert not re.search(r"\b(pass|proven|checked)\b", out)
    assert "parity=unchecked" in cli("show", tmp_path / "a.rk3588.rknn").out


def test_what_the_toolkit_cannot_take_is_named(refusal, published, tmp_path):
    new = onnx.load(small_network(tmp_path / "new.onnx"))
    new.opset_import[0].version = 21
    onnx.save(new, tmp_path / "new.onnx")
    dynamic = small_network(tmp_path / "dynamic.onnx", shape=("n", 8, 16, 16))
    for arguments, code, cause in [
        ([published(V4, "upstream's ONNX")], 2, "the If node 'If_"),
        ([tmp_path / "new.onnx"], 2, "opset 21"),
        ([small_network(tmp_path / "tan.onnx", "Tan")], 1, "unsupported operators for rk3588: Tan"),
        ([dynamic], 2, "--input-shape image=n,8,16,16"),
        ([dynamic, "--input-shape", "x=1,8,16,16"], 2, "no input 'x'"),
        ([dynamic, "--input-shape", "1,3,16,16"], 2, "does not fit"),
        ([dynamic, "--input-shape", "big"], 2, "like x=1,1,160000"),
    ]:
        out = ["--out-model", tmp_path / "out.rknn", "--unchecked"]
        assert cause in refusal(*CONVERT, *out, "--in-model", *arguments, code=code)
    assert not (tmp_path / "out.rknn").exists()


@pytest.mark.parametrize(("value", "cause"), [("a;b", "';'"), ("a=b", "'='"), ("é" * 450, "1,023")])
def test_metadata_that_rknn_cannot_carry_is_refused(refusal, built, tmp_path, value, cause):
    model = with_metadata(built(V4) / "model.onnx", tmp_path / "m.onnx", comment=value)
    assert cause in refusal(*CONVERT, "--in-model", model)
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--target-platform", "rk9999"], "unknown platform 'rk9999'"),
        (["--target-platform", "rv1106"], "runs only quantized models"),
        (["--target-platform", "rk2118", "--precision", "int8"], "no int8 arithmetic"),
        (["--toolkit-version", "2.2.0"], "2.3.2 or a later"),
        (["--toolkit-version", "2.5.0 --pre"], "2.3.2 or a later"),
        (["--toolkit-python", "no-such-python"], "not a program"),
        (["--out-model", "a.rknn"], "need --in-model"),
        (["--in-model", "m.onnx", "--out-model", "m.onnx"], "ends in .rknn"),
        (["--in-model", "m.onnx", "--out-model", "a.rknn", "--target-platform", "all"], "one file"),
        ([], "voxport export all"),
    ],
)
def test_bad_usage(refusal, tmp_path, options, cause):
    assert cause in refusal(*CONVERT, *options, "--out-dir", tmp_path)


def test_an_unsupported_host_is_told_at_once(refusal, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "only on Linux" in refusal(*CONVERT)
