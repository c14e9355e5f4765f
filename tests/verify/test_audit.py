"""Files that voxport did not make."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, quantize_static

import voxport
from tests.support import OFFICIAL, PYANNOTE, V4, V6, shared, small_network
from voxport.graph import Graph, rename
from voxport.signature import Signature, Tensor


@pytest.fixture(params=["default", "official"])
def source(request):
    return {"checkpoint": shared(OFFICIAL)} if request.param == "official" else {}


@pytest.mark.parametrize("model", [V4, V6])
def test_upstreams_silero_passes(cli, published, model):
    cli("verify", published(model, "upstream's ONNX"), "--consumer", "sherpa-onnx")


def test_the_hubs_fp32_is_faithful_but_not_for_sherpa_onnx(published, source):
    file = published(PYANNOTE, "hub's fp32")
    [verdict] = voxport.verify.verify(file, **source)
    assert verdict.passed
    assert "missing metadata: sample_rate" in verdict.notes[0]
    [verdict] = voxport.verify.verify(file, consumer="sherpa-onnx", **source)
    assert ["missing metadata" in problem for problem in verdict.problems] == [True]


def test_the_hubs_int8_fails(published, source):
    [verdict] = voxport.verify.verify(
        published(PYANNOTE, "hub's int8"), audio=shared("audio/tst00.wav"), **source
    )
    assert len(verdict.problems) == 2
    assert verdict.parity[1].flips > 0.05


def test_default_quantization_is_blamed_on_the_sinc_filters(plainly_quantized, source):
    [verdict] = voxport.verify.verify(plainly_quantized, explain=True, **source)
    assert not verdict.passed
    assert "sinc filters" in verdict.findings[0].operator
    assert {"LSTM", "Conv", "MatMul"} <= {finding.operator for finding in verdict.findings}


def test_the_inexact_silero_fails_and_sherpa_onnx_would_refuse_it(cli, inexact_silero):
    done = cli("verify", inexact_silero, "--json", code=1)
    [verdict] = json.loads(done.out)["files"]
    assert verdict["parity"][0]["flips"] > 0.2
    assert (
        "sherpa-onnx would refuse it: its tensors are x, h, c, prob, next_h" in verdict["notes"][0]
    )


def test_tensors_are_found_under_other_names_and_in_another_order(cli, built, tmp_path):
    model = onnx.load(built(V4) / "model.onnx")
    del model.metadata_props[:]
    rename(
        model.graph, {"x": "chunk", "c": "cell_in", "h": "hidden_in", "new_c": "cn", "new_h": "hn"}
    )
    model.graph.input.reverse()
    model.graph.output.sort(key=lambda value: ["hn", "prob", "cn"].index(value.name))
    onnx.save(model, tmp_path / "a.onnx")
    cli("verify", tmp_path / "a.onnx")
    cli("verify", voxport.metadata.repair(tmp_path / "a.onnx"), "--consumer", "sherpa-onnx")


def test_another_network_is_refused_with_the_known_ones(refusal, tmp_path):
    error = refusal("verify", small_network(tmp_path / "net.onnx"))
    assert all(name in error for name in (V4, V6, PYANNOTE))


def test_fp16_breaks_sileros_own_front_end_in_two_places_but_not_ours(cli, built, published):
    done = cli(
        "verify",
        published(V4, "upstream's ONNX"),
        "--explain",
        "--simulate",
        "fp16",
        "--json",
        code=1,
    )
    found = {
        (f["operator"], f["cause"].split(":")[0])
        for f in json.loads(done.out)["files"][0]["findings"]
    }
    assert {("Mul by 2^20", "overflows"), ("Pow that squares", "underflows")} <= found
    [ours] = voxport.verify.verify(built(V4) / "model.onnx", simulate="fp16")
    assert ours.passed
    assert ours.parity[0].max_error > 2e-4


def test_our_own_int8_files_are_explained(cli, built):
    out = cli("verify", built(V4) / "model.sequence.int8.onnx", "--explain").out
    assert "LSTM" in out.partition("explained:")[2]


def test_fp16_on_any_graph(cli, refusal, tmp_path):
    g = Graph()
    y = g.op("Sqrt", g.op("Exp", g.op("Relu", "x")))
    onnx.save(
        g.finish(Signature((Tensor("x", ("n",)),), (Tensor("y", ("n",)),)), [y]),
        tmp_path / "a.onnx",
    )
    command = ["verify", tmp_path / "a.onnx", "--simulate", "fp16", "--inputs", tmp_path / "x.npz"]
    np.savez(tmp_path / "x.npz", x=[0.5, 2])
    assert "overflows" not in cli(*command).out
    np.savez(tmp_path / "x.npz", x=[[0.5, 2], [1, 12]])
    [line] = [line for line in cli(*command, code=1).out.splitlines() if "overflows" in line]
    assert "Exp" in line
    assert "to 1.6e+05" in line
    np.savez(tmp_path / "x.npz", other=[1])
    assert "must hold examples of x" in refusal(*command)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_static_quantization_of_any_graph_is_blamed_on_the_right_layer(tmp_path, form):
    model = onnx.load(small_network(tmp_path / "net.onnx"))
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    weight[0, 0] *= 300  # an outlier, on a channel that the inputs below leave silent
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(weight, model.graph.initializer[0].name)
    )
    onnx.save(model, tmp_path / "net.onnx")
    images = np.random.default_rng(0).standard_normal((3, 1, 8, 16, 16), np.float32)
    images[:, :, 0] = 0
    np.savez(tmp_path / "x.npz", image=images)
    feeds = iter([{"image": image} for image in images])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    quantize_static(tmp_path / "net.onnx", tmp_path / "q.onnx", reader, form)
    [verdict] = voxport.verify.verify(tmp_path / "q.onnx", explain=True, inputs=tmp_path / "x.npz")
    assert not verdict.passed
    assert verdict.findings[0].node.startswith("Conv0")
    assert verdict.findings[0].damage > 10 * verdict.findings[1].damage


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link.bin"])
def test_weights_outside_the_files_folder_are_refused(
    cli, refusal, built, recording, tmp_path, location
):
    (inside := tmp_path / "inside").mkdir()
    path, options = inside / "a.onnx", {"save_as_external_data": True, "location": "weights.bin"}
    onnx.save(onnx.load(built(V4) / "model.onnx"), path, **options)
    cli("vad", recording, "--model", path)
    (inside / "weights.bin").rename(tmp_path / "weights.bin")
    (inside / "link.bin").symlink_to(tmp_path / "weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location.format(tmp_path) if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    assert "outside its folder" in refusal("verify", path)
    assert "outside its folder" in refusal("metadata", "set", path, "a=b")
    assert "cannot load" in refusal("vad", recording, "--model", path)
