"""The transcribed networks against upstream's own outputs, and the checkpoints that they load."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

import voxport
from tests.support import ROOT, V4, V6, manifest_of, read_silero_state, shared, snapshot
from voxport.build.opening import open_model
from voxport.exporters import RECIPES
from voxport.exporters.silero import networks
from voxport.graph import stored_weights
from voxport.metadata.contract import Model
from voxport.verify.corpus import as_pcm16

V5_DIRECTORY = "test-models/silero-vad-v5"
RECORDED_OUTPUTS = np.load(ROOT / "tests/fixtures/silero_outputs.npz")
FP32_LIMIT = 2e-4
NETWORKS = [("v4", 16_000), ("v4", 8000), ("v5", 16_000), ("v6", 16_000), ("v6", 8000)]


@pytest.fixture
def load_reference(weights):
    def load(version, sample_rate):
        if version == "v5":
            reference = RECIPES[V6].load(shared(f"{V5_DIRECTORY}/silero_vad.jit"))
        else:
            name = f"silero-vad-{version}"
            reference = RECIPES[name].load(weights(name)).at_rate(sample_rate)
        return Model(reference, reference.contract)

    return load


@pytest.mark.parametrize(("version", "sample_rate"), NETWORKS)
def test_reference_matches_recorded_torchscript_outputs(
    load_reference, speech, version, sample_rate
):
    expected = RECORDED_OUTPUTS[f"{version}_{sample_rate}"]
    actual = load_reference(version, sample_rate).outputs(speech[:: 16_000 // sample_rate])
    np.testing.assert_allclose(actual[:, 0], expected, atol=2e-5, rtol=0)
    assert expected.min() < 0.1 < 0.9 < expected.max()


@pytest.mark.parametrize(("version", "sample_rate"), NETWORKS)
def test_reference_matches_upstream_onnx_on_all_shared_audio(
    load_reference, published, version, sample_rate
):
    reference = load_reference(version, sample_rate)
    if version == "v5":
        path = shared(f"{V5_DIRECTORY}/silero_vad.onnx")
    else:
        path = published(f"silero-vad-{version}", "upstream's ONNX")
    upstream = open_model(path, contract=reference.contract)
    recordings = [path for path in sorted(shared("audio").iterdir()) if path.suffix != ".rttm"]
    assert len(recordings) >= 11
    for recording in recordings:
        samples = as_pcm16(voxport.Recording(recording).read(sample_rate))
        error = np.abs(reference.outputs(samples) - upstream.outputs(samples)).max()
        assert error < FP32_LIMIT, recording.name


@pytest.mark.parametrize(("version", "model"), [("v4", V4), ("v6", V6)])
@pytest.mark.parametrize(("name", "sample_rate"), [("model.onnx", 16_000), ("model.8k.onnx", 8000)])
def test_exported_file_matches_recorded_torchscript_outputs(
    built, speech, version, model, name, sample_rate
):
    """The recorded outputs come through upstream's own framing and state handling."""
    actual = open_model(built(model) / name).outputs(speech[:: 16_000 // sample_rate])
    expected = RECORDED_OUTPUTS[f"{version}_{sample_rate}"]
    np.testing.assert_allclose(actual[:, 0], expected, atol=FP32_LIMIT, rtol=0)


def test_networks_import_nothing_of_voxport():
    origins = {getattr(value, "__module__", "") for value in vars(networks).values()}
    assert {name for name in origins if name.startswith("voxport")} == {networks.__name__}


def strip_wrapper(state):
    return {key.removeprefix("_model."): x for key, x in state.items() if key.startswith("_model.")}


@pytest.mark.parametrize(
    ("model", "file_name", "save"),
    [
        (V4, "tuned.pt", torch.save),
        (V4, "tuned.safetensors", lambda state, path: save_file(strip_wrapper(state), path)),
        (V6, "last.ckpt", lambda state, path: torch.save({"state_dict": state, "epoch": 3}, path)),
    ],
)
def test_export_takes_fine_tuned_weights(cli, built, weights, tmp_path, model, file_name, save):
    save(read_silero_state(weights(model), head_bias_offset=0.5), tmp_path / file_name)
    cli("export", model, "--checkpoint", tmp_path / file_name, "--out-dir", tmp_path / "build")
    [directory] = (tmp_path / "build").iterdir()
    assert directory.name == f"{model}-{manifest_of(directory)['source']['sha256'][:8]}"
    tuned, stock = (stored_weights(onnx.load(d / "model.onnx")) for d in (directory, built(model)))
    assert tuned["head.bias"] == pytest.approx(stock["head.bias"] + 0.5)
    assert "other weights" in cli("verify", directory, "--checkpoint", weights(model), code=2).out


def test_load_takes_upstreams_safetensors_file(weights, load_reference, speech, tmp_path):
    source = RECIPES[V6].source
    with zipfile.ZipFile(source.wheel.locate(V6)) as wheel:
        path = wheel.extract("silero_vad/data/silero_vad_16k.safetensors", tmp_path)
    reference = RECIPES[V6].load(tmp_path / path)
    expected = load_reference("v6", 16_000).outputs(speech)
    np.testing.assert_array_equal(Model(reference, reference.contract).outputs(speech), expected)


def test_export_takes_upstreams_v5_torchscript_file(cli, tmp_path):
    checkpoint = shared(f"{V5_DIRECTORY}/silero_vad.jit")
    assert "pass" in cli("export", V6, "--checkpoint", checkpoint, "--out-dir", tmp_path).out


def test_export_rejects_bad_checkpoints(refusal, weights, tmp_path):
    class CreateFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    state = read_silero_state(weights(V4))
    (tmp_path / "cut.jit").write_bytes(weights(V4).read_bytes()[:700_000])
    with zipfile.ZipFile(tmp_path / "code.jit", "w") as archive:
        archive.writestr("m/constants.pkl", b"")
        archive.writestr("m/data.pkl", pickle.dumps(CreateFile(), 2))
    torch.save(state | {"hook": CreateFile()}, tmp_path / "code.pt")
    torch.save(state | torch.nn.Linear(2, 2).state_dict(prefix="adapter."), tmp_path / "more.pt")
    save_file(state, tmp_path / "cut.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "cut.safetensors").read_bytes()[:-9])
    before = snapshot(tmp_path)
    for checkpoint, cause in [
        (tmp_path / "absent.jit", "does not exist"),
        (tmp_path / "cut.jit", "is truncated"),
        (tmp_path / "cut.safetensors", "is truncated"),
        (tmp_path / "code.jit", "is not a silero-vad-v4 checkpoint"),
        (tmp_path / "code.pt", "unpickling it would run"),
        (tmp_path / "more.pt", "holds adapter.weight and 1 more"),
        (weights(V6), "is not a silero-vad-v4 checkpoint"),
    ]:
        options = "--checkpoint", checkpoint, "--out-dir", tmp_path / "build"
        assert cause in refusal("export", V4, *options)
    assert snapshot(tmp_path) == before
