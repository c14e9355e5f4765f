import json

import onnx
from onnx import TensorProto, numpy_helper

from tests.support import V4
from voxport.build.opening import open_model
from voxport.build.reference import from_checkpoint
from voxport.exporters.silero import SILERO_V4, spectrum, v4
from voxport.exporters.silero.contracts import SileroV4
from voxport.graph import Graph, splice, stored_weights
from voxport.verify import corpus


def rebuilt(built):
    """model.onnx again, from its own weights, through whatever a test has patched."""
    return v4.graph(stored_weights(onnx.load(built(V4) / "model.onnx")), SileroV4(), "single")


def in_fp16(model):
    """Every weight and every float tensor rounded to fp16."""
    model = onnx.shape_inference.infer_shapes(model)
    floats = {
        v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            halved = numpy_helper.to_array(tensor).astype("float16").astype("float32")
            tensor.CopyFrom(numpy_helper.from_array(halved, tensor.name))
    replacements = {}
    for index, node in enumerate(model.graph.node):
        if (name := node.output[0]) in floats:
            g = replacements[index] = Graph(prefix=f"half{index}")
            node.output[0] = f"{name}.exact"
            g.nodes.append(node)
            half = g.op(
                "Cast", g.op("Cast", node.output[0], to=TensorProto.FLOAT16), to=TensorProto.FLOAT
            )
            g.rename(half, name)
    return splice(model, replacements)


def fp16_verdict(model, tmp_path):
    opened, reference = (
        open_model(in_fp16(model).SerializeToString()),
        from_checkpoint(SILERO_V4, None),
    )
    return reference.gate.check(tmp_path, opened, "fp16", [corpus.built_in(opened.contract)])


def test_the_gate_rejects_the_inexact_log1p(cli, built, monkeypatch, tmp_path):
    def inexact(g, magnitude):
        log1p = g.op("Log", g.op("Add", g.op("Div", magnitude, spectrum.SCALE), 1.0))
        return g.op("Add", log1p, 13.86294)

    onnx.save(rebuilt(built), tmp_path / "exact.onnx")
    cli("verify", tmp_path / "exact.onnx")
    monkeypatch.setattr(v4, "log_spectrum", inexact)
    onnx.save(rebuilt(built), tmp_path / "inexact.onnx")
    report = json.loads(cli("verify", tmp_path / "inexact.onnx", "--json", code=1).out)
    assert report["files"][0]["parity"][0]["flips"] > 0.2


def test_model_onnx_is_safe_in_fp16(built, tmp_path):
    verdict = fp16_verdict(onnx.load(built(V4) / "model.onnx"), tmp_path)
    assert verdict.passed, verdict
    assert verdict.parity[0].max_error > 1e-3  # the rounding did take place


def test_a_plain_magnitude_is_not_safe_in_fp16(built, monkeypatch, tmp_path):
    def plain(g, *parts):
        real, imaginary = (g.op("Div", part, spectrum.SCALE) for part in parts)
        power = g.op("Add", g.op("Mul", real, real), g.op("Mul", imaginary, imaginary))
        return g.op("Mul", g.op("Sqrt", power), spectrum.SCALE)

    monkeypatch.setattr(spectrum, "_hypot", plain)
    assert not fp16_verdict(rebuilt(built), tmp_path).passed


def test_the_pinned_file_as_a_checkpoint_is_the_stock_model(cli, copy_of, weights):
    assert (
        "up to date"
        in cli("export", V4, "--checkpoint", weights(V4), "--out-dir", copy_of(V4).parent).err
    )
