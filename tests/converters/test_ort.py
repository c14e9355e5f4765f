import json
import logging
import shutil

import onnxruntime
import pytest

import voxport
from tests.support import V6, files_of, manifest_of, scale_weight


@pytest.fixture(scope="module")
def silero(cli, built, tmp_path_factory):
    """Its folder after the bare `convert`."""
    folder = shutil.copytree(built(V6), tmp_path_factory.mktemp("ort") / V6)
    handlers = [*logging.root.handlers]
    cli("convert", "ort", "--out-dir", folder.parent)
    assert logging.root.handlers == handlers
    return folder


def test_each_onnx_file_converts_at_its_own_precision(silero):
    records = manifest_of(silero)["files"]
    for name in files_of(V6):
        path = (silero / name).with_suffix(".ort")
        shown, record = voxport.show(path), records[path.name]
        assert (shown.model, shown.runtimes) == (V6, ["onnxruntime", "voxport"])
        assert shown.file.precision == record["precision"] == records[name]["precision"]
        assert [*record["companions"]] == [f"{path.stem}.required_operators.config"]


def test_the_operator_list_is_one_for_a_minimal_build_on_any_cpu(silero):
    from onnxruntime.tools.reduced_build_config_parser import parse_config

    path = silero / "model.required_operators.config"
    operators, _ = parse_config(str(path))
    assert "LSTM" in set().union(*operators["ai.onnx"].values())
    assert operators.keys() <= {"ai.onnx", "com.microsoft"}
    assert "/" not in path.read_text()


def test_every_command_takes_it(cli, silero, recording, tmp_path):
    path = shutil.copy(silero / "model.sequence.ort", tmp_path / "VAD.ORT")
    assert (
        cli("vad", recording, "--model", path).out == cli("vad", recording, "--model", silero).out
    )
    [verdict] = voxport.verify.verify(path)
    assert (verdict.passed, verdict.recorded, verdict.precision) == (True, False, "fp32")
    assert "VAD.ORT" in cli("bench", path, "--seconds", 1, "--rounds", 1, "--threads", 1).out


def test_explain_still_gives_its_verdict(silero):
    [verdict] = voxport.verify.verify(silero / "model.sequence.int8.ort", explain=True)
    assert verdict.passed
    assert "only the layers of an ONNX file can be ranked" in verdict.notes


@pytest.mark.parametrize(("name", "precision"), [("sequence", "fp32"), ("sequence.int8", "int8")])
def test_someone_elses_file_is_verified(silero, tmp_path, name, precision):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "theirs.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(silero / f"model.{name}.onnx", options)
    [verdict] = voxport.verify.verify(path)
    assert (verdict.passed, verdict.precision) == (True, precision)


def test_a_new_export_keeps_or_removes_what_was_made_from_its_int8_file(cli, silero, tmp_path):
    folder = shutil.copytree(silero, tmp_path / V6)
    listed = manifest_of(folder)
    listed["files"]["model.sequence.onnx"] |= {"sha256": "of an older export", "fingerprint": ""}
    (folder / "manifest.json").write_text(json.dumps(listed))
    cli("export", V6, "--out-dir", tmp_path)
    assert [path.name for path in folder.glob("model.sequence*")] == ["model.sequence.onnx"]
    assert "model.int8.ort" in manifest_of(folder)["files"]


def test_bad_requests(refusal, silero, tmp_path):
    whole, path = (silero / "model.ort").read_bytes(), tmp_path / "bad.ort"
    for content, cause in (
        (b"", "is not an ORT file"),
        ((silero / "model.onnx").read_bytes(), "is not an ORT file"),
        (whole[: len(whole) // 2], "onnxruntime cannot load"),
    ):
        path.write_bytes(content)
        assert cause in refusal("verify", path)
    assert "--precision does not apply" in refusal("convert", "ort", "--precision", "int8")
    scale_weight(
        wrong := shutil.copy(silero / "model.sequence.onnx", tmp_path), "head.weight", 1.01
    )
    assert "is off by up to" in refusal("convert", "ort", "--in-model", wrong, code=1)
    assert not [*tmp_path.glob("*.config")]
