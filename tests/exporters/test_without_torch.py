"""The stock models on first use, which builds them without torch."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import CAMPPLUS, PYANNOTE, V6, imports_of, manifest_of
from voxport.errors import InputError
from voxport.exporters.campplus import graph
from voxport.exporters.torch_archive import read_arrays


@pytest.fixture
def models(campplus_checkpoint, tmp_path, monkeypatch):
    (tmp_path / CAMPPLUS).mkdir()
    (tmp_path / CAMPPLUS / "campplus_cn_en_common.pt").symlink_to(campplus_checkpoint)
    monkeypatch.setenv("VOXPORT_MODELS", str(tmp_path))
    return tmp_path / "build"


def test_first_use_loads_no_torch_and_the_files_pass_against_pytorch(cli, models, recording):
    heavy = {"torch", "onnxsim", "scipy", "pyannote", "funasr"}
    for command in ("vad", "diarize"):
        assert not heavy & imports_of(command, recording, "--build-dir", models)
    assert not heavy & imports_of("embed", recording, "--build-dir", models, "--out-dir", models)
    names = {V6: "upstream's ONNX", PYANNOTE: "the hub's ONNX", CAMPPLUS: "stored outputs"}
    for model, reference in names.items():
        assert reference in manifest_of(models / model)["files"]["model.onnx"]["reference"]
    checked = cli("verify", models / V6, models / PYANNOTE / "model.onnx", "--json").out
    assert not any(verdict["failures"] for verdict in json.loads(checked)["files"])
    cli("quantize", models / V6 / "model.onnx")


def test_the_stored_outputs_refuse_a_wrong_graph(refusal, models, recording, built, monkeypatch):
    monkeypatch.setattr(graph, "_SEGMENT", 90)
    options = "--model", built(PYANNOTE), "--build-dir", models
    assert "has a cosine of" in refusal("diarize", recording, *options, code=1)
    assert not (models / CAMPPLUS / "model.onnx").exists()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64])
def test_arrays_are_read_as_torch_reads_them(tmp_path, dtype):
    whole = torch.arange(24).reshape(4, 6).to(dtype)
    state = torch.nn.Linear(2, 2).state_dict()
    state.update(view=whole.T[1:, ::2], scalar=whole[1, 1])
    torch.save(state, tmp_path / "a.pt")
    found = read_arrays(tmp_path / "a.pt")
    assert found.keys() == state.keys()
    for key, tensor in state.items():
        np.testing.assert_array_equal(found[key], tensor.double())


def test_nothing_in_an_archive_is_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"x": Touches()}))
    assert read_arrays(tmp_path / "a.pt") == {}
    assert not (tmp_path / "ran").exists()
    (tmp_path / "a.pt").write_bytes(b"PK")
    with pytest.raises(InputError, match="not a whole PyTorch file"):
        read_arrays(tmp_path / "a.pt")
