"""An ONNX file as the reference."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import V6, imports_of, scale_weight, shared, small_network

WESPEAKER_FILE = "wespeaker-resnet34-256.onnx"


@pytest.fixture
def v5(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(shared("test-models/silero-vad-v5/silero_vad.onnx"), "v5.onnx")


def test_it_needs_no_torch_and_fails_a_wrong_file(cli, refusal, copy_of, recording):
    folder = copy_of(V6)
    against = "--against", folder / "model.sequence.onnx"
    assert "torch" not in imports_of(
        "verify", folder / "model.int8.onnx", *against, "--audio", recording
    )
    scale_weight(folder / "model.onnx", "head.weight", 1.01)
    assert "is off by" in refusal("verify", folder / "model.onnx", *against, code=1)


def test_other_weights_are_told_apart(cli, refusal, v5, built):
    assert "compared with v5.onnx" in cli("verify", v5, "--against", v5).out
    assert "other weights than v5.onnx" in refusal(
        "verify", built(V6) / "model.onnx", "--against", v5
    )
    assert "--against" in refusal("verify", v5)


def test_bench_takes_the_first_such_file_as_the_reference(cli, v5, built):
    copy = shutil.copyfile(v5, "copy.onnx")
    quickly = "--seconds", 2, "--rounds", 1, "--threads", 1, "--json"
    first, second = json.loads(cli("bench", v5, copy, *quickly).out)
    assert (first["parity"], second["parity"]["max_error"]) == (None, 0)
    [other] = json.loads(cli("bench", built(V6) / "model.onnx", "--against", v5, *quickly).out)
    assert other["parity"]["flips"] > 0.01


def test_files_of_two_models_are_refused(refusal, v5):
    other = shared(f"test-models/wespeaker-resnet34/{WESPEAKER_FILE}")
    assert "is wespeaker-resnet34" in refusal("verify", v5, "--against", other)


def test_an_unknown_model_is_compared_on_real_inputs(cli, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_network(Path("a.onnx"))
    small_network(Path("b.onnx"), last="Tanh")
    np.savez("real.npz", image=np.random.default_rng(0).normal(size=(3, 1, 8, 16, 16)))
    assert "recipe" in refusal("verify", "b.onnx", "--against", "a.onnx")
    cli("verify", "a.onnx", "--against", "a.onnx", "--inputs", "real.npz")
    assert "is off by" in refusal(
        "verify", "b.onnx", "--against", "a.onnx", "--inputs", "real.npz", code=1
    )


@pytest.mark.slow
def test_a_file_with_other_weights_goes_through_every_command(cli, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = Path(
        shutil.copyfile(shared(f"test-models/wespeaker-resnet34/{WESPEAKER_FILE}"), "w.onnx")
    )
    assert "compared with w.onnx" in cli("quantize", file).out
    cli("convert", "rknn", "--target-platform", "rk3588", "--in-model", file)
    cli("board-kit", "w.rk3588.rknn")
    quickly = "--seconds", 3, "--rounds", 1, "--threads", 1, "--json"
    _, int8 = json.loads(cli("bench", file, "w.int8.onnx", *quickly).out)
    assert 0.99 < int8["parity"]["min_cosine"] < 1
    assert "torch" not in imports_of("verify", "w.int8.onnx")
    written = {"w.onnx", "w.int8.onnx", "w.rk3588.rknn", "w.rk3588.kit"}
    assert {path.name for path in tmp_path.iterdir()} == written

    Path("moved").mkdir()
    file.rename("moved/w.onnx")
    assert "as --against" in refusal("board-kit", "w.rk3588.rknn")
    cli("board-kit", "w.rk3588.rknn", "--against", "moved/w.onnx")
