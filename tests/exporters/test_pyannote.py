import hashlib
import json
import shutil
import subprocess
import sys

import lightning
import numpy as np
import onnx
import pytest
import soundfile
import torch
from pyannote.audio.core.task import Problem, Resolution, Specifications
from pyannote.audio.models.segmentation import PyanNet

import voxport
from tests.support import (
    OFFICIAL,
    PYANNOTE,
    ROOT,
    V6,
    in_new_process,
    manifest_of,
    shared,
    snapshot,
)
from voxport.build.opening import open_model
from voxport.exporters.pyannote import SEGMENTATION
from voxport.graph import stored_weights
from voxport.metadata.contract import Model
from voxport.runtime.runner import OnnxRunner

pytestmark = pytest.mark.filterwarnings("ignore")


def save_checkpoint(path, duration=2.0, speakers=3, overlap=2, **hyperparameters):
    """A Lightning .ckpt of pyannote's own class, with weights large enough to vary its outputs."""
    torch.manual_seed(0)
    model = PyanNet(**{"lstm": {"hidden_size": 32}, **hyperparameters})
    problem = Problem.MONO_LABEL_CLASSIFICATION if overlap else Problem.MULTI_LABEL_CLASSIFICATION
    names = [f"speaker#{number}" for number in range(speakers)]
    model.specifications = Specifications(
        problem, Resolution.FRAME, duration, classes=names, powerset_max_classes=overlap
    )
    model.build()
    for name, tensor in model.state_dict().items():
        if "wav_norm1d" in name:
            tensor.fill_(-0.01 if "weight" in name else 0.05)  # the official sizes, another sign
        elif "norm1d" in name:
            tensor.normal_(0.5, 0.5)
        elif "sincnet" not in name and "weight" in name:
            tensor *= 1.5 if "lstm" in name else 8 if "classifier" in name else 3
    trainer = lightning.Trainer(logger=False, default_root_dir=path.parent, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(path)
    return path


@pytest.fixture
def export(cli, tmp_path):
    def run(checkpoint):
        cli("export", PYANNOTE, "--checkpoint", checkpoint, "--name", "mine", "--out-dir", tmp_path)
        return tmp_path / "mine"

    return run


def test_the_token_free_source_is_the_official_model(weights, recording):
    samples = soundfile.read(recording, dtype="float32")[0]
    ours, official = (
        SEGMENTATION.load_reference(path) for path in (weights(PYANNOTE), shared(OFFICIAL))
    )
    assert ours.contract == official.contract
    outputs = [Model(o, o.contract).outputs(samples, overlap=False) for o in (ours, official)]
    np.testing.assert_allclose(*outputs, atol=3e-5)


def test_our_file_matches_pyannotes_own_loader_in_float32(built, recording):
    window = soundfile.read(recording, dtype="float32")[0][None, None, 80_000:240_000]
    with torch.no_grad():
        theirs = PyanNet.from_pretrained(shared(OFFICIAL)).eval()(torch.tensor(window)).exp()
    np.testing.assert_allclose(
        open_model(built(PYANNOTE) / "model.onnx").outputs(window), theirs, atol=2e-4
    )


def test_the_official_checkpoint_keeps_its_credit(export):
    assert "Licence of the weights: MIT" in (export(shared(OFFICIAL)) / "README.md").read_text()


@pytest.mark.parametrize(
    ("settings", "metadata"),
    [
        ({"duration": 5.0, "speakers": 4}, {"window_size": "80000", "num_classes": "11"}),
        (
            {"speakers": 2, "overlap": 1, "sincnet": {"stride": 16}},
            {"receptive_field_shift": "432"},
        ),
        (
            {"duration": 2.505, "lstm": {"monolithic": False, "num_layers": 3}},
            {"window_size": "40080"},
        ),
        ({"lstm": {"bidirectional": False}, "linear": {"num_layers": 0}}, {"num_speakers": "3"}),
    ],
)
def test_other_shapes_of_pyannet(cli, export, recording, tmp_path, settings, metadata):
    folder = export(save_checkpoint(tmp_path / "model.ckpt", **settings))
    shown = json.loads(cli("show", folder / "model.onnx", "--json").out)
    assert shown["file"]["metadata"].items() >= metadata.items()
    assert "Author of the weights: unknown" in (folder / "README.md").read_text()
    assert "unknown" in (folder / "LICENSE").read_text()

    model = open_model(folder / "model.onnx")
    window = soundfile.read(recording, dtype="float32")[0][
        None, None, -model.contract.window_size :
    ]
    expected = model.outputs(window)
    assert expected.std(axis=1).max() > 0.02  # or a wiring mistake could go unseen
    npu = model.contract.rebuild(stored_weights(onnx.load(folder / "model.onnx")), "npu")
    np.testing.assert_allclose(
        np.exp(OnnxRunner(npu.SerializeToString()).run([window])[0]), expected, atol=2e-4
    )


def test_later_commands_find_the_checkpoint(cli, refusal, export, recording, tmp_path):
    checkpoint = save_checkpoint(tmp_path / "model.ckpt", lstm={"hidden_size": 24})
    folder = export(checkpoint)
    soundfile.write(other := tmp_path / "other.wav", soundfile.read(recording)[0][::-1], 16_000)
    cli("verify", folder, "--audio", other)
    alone = shutil.copy(folder / "model.onnx", tmp_path / "alone.onnx")
    assert "--checkpoint" in refusal("verify", alone)
    cli("verify", alone, "--checkpoint", checkpoint)
    checkpoint.unlink()
    assert "has moved or changed" in refusal("verify", folder, "--audio", other)

    out = cli("convert", "rknn", "--target-platform", "rk3566", "--in-model", alone).out
    assert "compared with alone.onnx" in out
    assert "x float16 [1,1,32000]" in cli("show", tmp_path / "alone.rk3566.rknn").out


def test_bad_checkpoints_are_refused(refusal, weights, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    good = save_checkpoint(tmp_path / "good.ckpt")
    content = torch.load(good, weights_only=False)
    details, state = content["pyannote.audio"], content["state_dict"]
    (tmp_path / "cut.bin").write_bytes(good.read_bytes()[:100_000])
    torch.save({**content, "extra": Touch()}, tmp_path / "code.bin")
    torch.save(Touch(), tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    torch.save(state, tmp_path / "bare.bin")
    for name, change in {
        "other.bin": {"pyannote.audio": {**details, "architecture": {"class": "SSeRiouSS"}}},
        "more.bin": {"state_dict": {**state, "adapter.weight": torch.ones(2)}},
        "sizes.bin": {"hyper_parameters": {}},
        "nan.bin": {"state_dict": {**state, "classifier.bias": state["classifier.bias"] * np.nan}},
    }.items():
        torch.save({**content, **change}, tmp_path / name)
    save_checkpoint(tmp_path / "multilabel.ckpt", overlap=None)
    before = snapshot(tmp_path)
    for name, cause in {
        "absent.bin": "does not exist",
        "cut.bin": "truncated",
        "code.bin": "unpickling it would run",
        "old.bin": "would run code",
        "bare.bin": "not a pyannote.audio checkpoint",
        "other.bin": "holds a SSeRiouSS model",
        "more.bin": "holds adapter.weight, for which",
        "sizes.bin": "lstm.weight_ih_l0 is [128, 60]",
        "nan.bin": "classifier.bias holds NaN",
        "multilabel.ckpt": "multilabel classification head",
        weights(V6): "not",
    }.items():
        assert cause in refusal(
            "export", PYANNOTE, "--checkpoint", tmp_path / name, "--out-dir", tmp_path / "b"
        )
    assert snapshot(tmp_path) == before


def test_a_hub_id_uses_the_token_and_carries_the_licence(server, tmp_path):
    commit = "a" * 40
    files = {
        "segmentation/pytorch_model.bin": save_checkpoint(tmp_path / "model.ckpt").read_bytes(),
        "README.md": b"---\nlicense: other\nlicense_name: rev-model-non-production\n---\n",
    }
    for name, body in files.items():
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        for revision in ("main", commit):
            server.files[f"/Someone/tuned/resolve/{revision}/{name}"] = 200, headers, body
    server.files["/Someone/gated/resolve/main/pytorch_model.bin"] = (
        401,
        {"X-Error-Code": "GatedRepo"},
        b"",
    )
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hub", "HF_TOKEN": "hf_secret"}
    command = ["export", PYANNOTE, "--out-dir", tmp_path / "build", "--checkpoint"]

    done = in_new_process(*command, "Someone/tuned/segmentation", **hub)
    assert done.returncode == 0, done.stderr
    assert server.requests[-1].headers["Authorization"] == "Bearer hf_secret"
    [folder] = (tmp_path / "build").iterdir()
    assert manifest_of(folder)["source"]["revision"] == commit
    card = (folder / "README.md").read_text()
    assert "weights: Someone" in card
    assert "weights: rev-model-non-production" in card
    assert not any(b"hf_secret" in content for content in snapshot(folder).values())

    elsewhere = {"HF_HOME": tmp_path / "other-hub", "VOXPORT_CACHE": tmp_path / "other-cache"}
    server.requests.clear()
    done = in_new_process("verify", folder / "model.onnx", **hub | elsewhere)
    assert done.returncode == 0, done.stderr
    wanted = f"/Someone/tuned/resolve/{commit}/segmentation/pytorch_model.bin"
    assert wanted in {request.path for request in server.requests}

    done = in_new_process(*command, "Someone/gated", **hub)
    assert (done.returncode, "Accept its terms" in done.stderr) == (2, True)


@pytest.mark.parametrize(("overlap", "loads"), [(1, True), (2, True), (3, False)])
def test_sherpa_contract_agrees_with_the_installed_sherpa_onnx(export, tmp_path, overlap, loads):
    path = export(save_checkpoint(tmp_path / "a.ckpt", overlap=overlap)) / "model.onnx"
    embedding = shared("test-models/wespeaker-resnet34/wespeaker-resnet34-256.onnx")
    script = "import sys, benchmarks.peer_scripts as peers; peers.sherpa_diarizer(*sys.argv[1:])"
    result = subprocess.run([sys.executable, "-c", script, path, embedding], cwd=ROOT, check=False)
    assert (result.returncode == 0, not voxport.show(path).sherpa_onnx_unmet) == (loads, loads)
