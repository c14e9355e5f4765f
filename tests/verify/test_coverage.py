"""The gate covers what a file declares. Each wrong file stands beside a right one that passes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import voxport
from tests import wrong_files as w
from tests.support import V4, V6, with_metadata
from voxport.exporters.custom.contracts import CustomFrameClassifier
from voxport.exporters.custom.interface import Interface
from voxport.graph import Graph, attributes_of, graphs_in
from voxport.signature import Signature, Tensor
from voxport.verify.corpus import Clip
from voxport.verify.metrics import Tally
from voxport.verify.rare_labels import RareLabelCheck

MULTI_LABEL = CustomFrameClassifier(front_end=Interface(multi_label=True))


def test_verify_fails_a_file_that_mixes_the_rows_of_a_batch(built, tmp_path):
    def average_rows(g, probability, _):
        return g.op("Add", g.op("Mul", probability, 0.0), g.op("ReduceMean", probability, axes=[0]))

    w.assert_fails(built(V6) / "model.onnx", w.after(average_rows), "tst00.wav as [", tmp_path)


@pytest.mark.parametrize("model", [V4, V6])
def test_verify_checks_every_rate_of_upstreams_file(published, tmp_path, model):
    [verdict] = voxport.verify.verify(path := published(model, "upstream's ONNX"))
    assert (verdict.passed, verdict.parity[-1].corpus) == (True, "built-in, 8k"), verdict
    graph = onnx.load(path)
    branches = attributes_of(next(node for node in graph.graph.node if node.op_type == "If"))
    for inner in graphs_in(branches["else_branch"]):
        for node in inner.node:
            node.op_type = node.op_type.replace("Sigmoid", "HardSigmoid")
    onnx.save(graph, tmp_path / "wrong.onnx")
    assert "at 8000 Hz is off by" in voxport.verify.verify(tmp_path / "wrong.onnx")[0].problems[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16])
@pytest.mark.parametrize("is_used", [False, True])
def test_limits_ignore_a_narrow_tensor_that_is_no_weight(cli, built, tmp_path, dtype, is_used):
    def scale_and_add_tensor(g, probability, _):
        table = g.op("Cast", np.zeros((2, 2), dtype), to=onnx.TensorProto.FLOAT)
        offset = g.op("ReduceMax", table) if is_used else 0.0
        return g.op("Add", g.op("Mul", probability, 0.99), offset)

    source = built(V6) / "model.sequence.onnx"
    w.assert_fails(source, w.after(scale_and_add_tensor), "(limit 0.0002)", tmp_path)


def test_verify_names_the_limits_and_counts_positive_decisions(cli, built):
    command = "verify", built(V6) / "model.sequence.int8.onnx"
    parity = json.loads(cli(*command, "--json").out)["files"][0]["parity"]
    count = sum(row["positive_decisions"] for row in parity)
    assert 1000 < count < parity[0]["frames"]
    assert f"int8 limits; the reference makes {count:,} positive decisions" in cli(*command).out


@pytest.mark.parametrize(
    "command",
    [
        ["quantize"],
        ["board-kit"],
        ["convert", "ort", "--in-model"],
        ["convert", "openvino", "--in-model"],
        ["convert", "rknn", "--target-platform", "rk3588", "--in-model"],
    ],
    ids=lambda command: "-".join(command[:2]),
)
def test_derived_files_apply_the_metadata_rule(refusal, built, tmp_path, command):
    path = with_metadata(built(V6) / "model.onnx", tmp_path / "m.onnx", sample_rate="48000")
    assert "has sample_rate=48000 in its metadata" in refusal(*command, path, code=1)
    assert [*tmp_path.iterdir()] == [path]


def test_verify_pairs_tensors_by_name(cli, refusal, tmp_path):
    def save(name, inputs, minuend, subtrahend):
        g, shape = Graph(), (1, 4)
        signature = Signature(tuple(Tensor(n, shape) for n in inputs), (Tensor("y", shape),))
        onnx.save(g.finish(signature, [g.op("Sub", minuend, subtrahend)]), tmp_path / name)
        return tmp_path / name

    np.savez(tmp_path / "x.npz", mic=np.ones((1, 4)), far=np.zeros((1, 4)))
    reference = save("reference.onnx", ("mic", "far"), "mic", "far")
    options = "--against", reference, "--inputs", tmp_path / "x.npz"
    assert (
        "position" not in cli("verify", save("a.onnx", ("far", "mic"), "mic", "far"), *options).out
    )
    swapped = save("b.onnx", ("far", "mic"), "far", "mic")
    assert "is off by 200" in refusal("verify", swapped, *options, code=1)
    renamed = save("c.onnx", ("a", "b"), "a", "b")
    assert "inputs a, b were paired by position" in cli("verify", renamed, *options).out


def test_metadata_repair_recognises_an_8_khz_file(refusal, built, tmp_path):
    model = onnx.load(built(V6) / "model.8k.onnx")
    del model.metadata_props[:]
    onnx.save(model, path := tmp_path / "bare.onnx")
    assert "made for 8000 Hz" in refusal("metadata", "repair", path)
    assert voxport.verify.verify(path)[0].passed


def test_verify_reports_recorded_files_under_new_audio_and_limits(
    cli, converted, recording, tmp_path
):
    directory = Path(shutil.copytree(converted(V4), tmp_path / "copy"))
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["files"] = {"model.rk3588.rknn": (record := manifest["files"]["model.rk3588.rknn"])}
    record["parity"].append(record["parity"][0] | {"corpus": "audio", "flips": 0.001})
    (directory / "manifest.json").write_text(json.dumps(manifest))
    [verdict] = voxport.verify.verify(directory, audio=recording)
    assert [row.corpus for row in verdict.parity] == ["quick", "non-speech"]
    assert "not run on your recordings" in verdict.notes[0]
    options = "--max-flips", "0.05%", "--markdown", tmp_path / "report.md"
    assert "flipped 0.10% (limit 0.05%)" in cli("verify", directory, *options, code=1).errors[-1]
    assert "FAIL" in (tmp_path / "report.md").read_text()


def test_multi_label_flips_are_a_share_of_all_decisions():
    expected = np.full((257, 257), 0.501)
    comparison = MULTI_LABEL.compare(expected, expected - 0.002 * np.eye(257), True)
    parity = Tally.of(Clip("a", np.zeros(1)), comparison).parity("audio", MULTI_LABEL)
    assert parity.flips == pytest.approx(1 / 257)


@pytest.mark.parametrize(
    ("positive_count", "change", "passes"),
    [
        (0, lambda scores: scores * 1.2, True),
        (0, lambda scores: scores * 0, False),
        (0, lambda scores: scores * 0.5, False),
        (0, lambda scores: scores * 20, False),
        (3, lambda scores: scores * 0.9, True),
        (3, lambda scores: scores.clip(max=0.4), False),
        (90, lambda scores: scores.clip(max=0.4), False),
        (6000, lambda scores: scores * 0.6, False),
    ],
)
def test_rare_label_check_compares_logits(positive_count, change, passes):
    expected = np.random.default_rng(0).uniform(0, [1, 0.004, 1], (6000, 3))
    expected[:positive_count, 1] = 0.98
    actual = expected.copy()
    actual[:, 1] = change(expected[:, 1])
    check = RareLabelCheck()
    for rows in np.split(np.arange(6000), [10, 4000]):
        check.add(MULTI_LABEL.compare(expected[rows], actual[rows], True))
    failure = check.find_failure("int8")
    assert failure is None if passes else "label 1" in failure.text
    assert bool(check.get_notes()) == (positive_count == 0)


def test_quantize_inlines_local_functions(built, tmp_path):
    model = onnx.load(built(V6) / "model.sequence.onnx")
    for node in model.graph.node:
        if node.op_type in ("Gemm", "LSTM", "MatMul"):
            inputs = [name for name in dict.fromkeys(node.input) if name]
            model.functions.append(
                onnx.helper.make_function(
                    "local", node.name, inputs, node.output, [node], model.opset_import
                )
            )
            node.CopyFrom(onnx.helper.make_node(node.name, inputs, node.output, domain="local"))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    model.ir_version = 8
    onnx.save(model, tmp_path / "functions.onnx")
    [verdict] = voxport.quantize(tmp_path / "functions.onnx")
    assert verdict.file.stat().st_size < 0.5 * model.ByteSize()
    assert np.int8 in [
        numpy_helper.to_array(t).dtype for t in onnx.load(verdict.file).graph.initializer
    ]


def test_convert_openvino_writes_upstreams_file_or_names_the_cause(published, tmp_path):
    """Its own float32 rounding on quiet speech is near the limit, and varies with the CPU."""
    source, target = published(V6, "upstream's ONNX"), tmp_path / "vad.xml"
    try:
        outcome = (
            voxport.convert("openvino", in_model=source, out_model=target)[0].parity[-1].corpus
        )
    except voxport.GateError as error:
        outcome = str(error)
    assert outcome == "built-in, 8k" if target.exists() else "round it differently" in outcome
