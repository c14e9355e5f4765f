"""NVIDIA's published MarbleNets, and the pairs of front end and head that none of them has."""

import functools
import json

import numpy as np
import pytest
import torch
from nemo.collections.asr import models

import voxport
from benchmarks import nemo_models
from tests.support import (
    run_in_oldest_onnxruntime,
    shared,
    shared_clips,
    with_metadata,
)
from tests.terminal import assert_exports_without_chatter
from tests.with_nemo.archives import edited
from voxport.build.opening import open_model
from voxport.exporters import RECIPES

PUBLISHED = ["vad_marblenet", "vad_multilingual_marblenet", "vad_telephony_marblenet"]
WINDOW, HOP = 10_080, 1280
MARBLENET = RECIPES["marblenet"]


def archive_of(name):
    return shared(f"test-models/marblenet/{name}.nemo")


@pytest.fixture(scope="module")
def real(cli, tmp_path_factory):
    """NeMo's own restored model, and the folder of our export."""
    home = tmp_path_factory.mktemp("marblenet")

    @functools.cache
    def get(name):
        path = archive_of(name)
        cli("export", "marblenet", "--checkpoint", path, "--name", name, "--out-dir", home)
        return models.EncDecClassificationModel.restore_from(str(path)).eval(), home / name

    return get


@torch.no_grad()
def nemo_scores(model, batch):
    lengths = torch.full((len(batch),), batch.shape[1])
    logits = model(input_signal=torch.tensor(batch), input_signal_length=lengths)
    return logits.softmax(-1)[..., 1].reshape(-1, 1).numpy()


def nemo_window_scores(model, samples):
    padded = np.pad(samples, ((WINDOW - HOP) // 2, WINDOW))
    windows = np.stack([padded[start:][:WINDOW] for start in range(0, len(samples), HOP)])
    batches = np.array_split(windows, len(windows) // 64 + 1)
    return np.concatenate([nemo_scores(model, batch) for batch in batches])


def streamed(model, samples):
    driver, chunks = model.contract.driver(model), np.array_split(samples, 97)
    return np.concatenate([*(out for c in chunks for out in driver.push(c)), *driver.finish()])


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_file_and_the_reference_give_nemos_scores(real, speech, name):
    original, folder = real(name)
    model, whole = open_model(folder / "model.onnx"), MARBLENET.load(archive_of(name)).whole
    meetings = np.concatenate([voxport.Recording(path).read(16_000) for path in shared_clips()[:4]])
    for samples in (speech[-1:], speech[-1281:], np.zeros(20_000, np.float32), meetings):
        wanted = nemo_window_scores(original, samples)
        np.testing.assert_allclose(exact := whole(samples), wanted, atol=2e-4)
        np.testing.assert_allclose(streamed(model, samples), exact, atol=2e-4)
    assert wanted.min() < 0.1 < 0.9 < wanted.max()


@pytest.mark.parametrize("name", PUBLISHED)
def test_in_int8_and_on_an_rk3588(cli, real, tmp_path, name):
    original, folder = real(name)
    cli("quantize", folder)
    samples = voxport.Recording(recording := shared("audio/dev00.wav")).read(16_000)
    ours = open_model(folder / "model.int8.onnx").outputs(samples)
    wanted = nemo_window_scores(original, samples)
    assert np.abs(ours - wanted).mean() < 0.02
    assert ((ours > 0.5) != (wanted > 0.5)).mean() <= 0.01
    command = ["vad", recording, "--model", folder / "model.int8.onnx", "--format", "json"]
    segments = json.loads(run_in_oldest_onnxruntime(*command).stdout)
    seconds = sum(segment["end"] - segment["start"] for segment in segments)
    assert seconds == pytest.approx((wanted > 0.5).sum() * HOP / 16_000, abs=1.5)
    files = {"in_model": folder / "model.onnx", "out_model": tmp_path / "a.rknn"}
    if name == "vad_telephony_marblenet":
        # Rounding only its input to fp16 moves this model by 0.06 at the start of the tone.
        with pytest.raises(voxport.GateError, match="worst in a full-scale tone"):
            voxport.convert(target_platform="rk3588", **files)
        assert not files["out_model"].exists()
        return
    [verdict] = voxport.convert(target_platform="rk3588", **files)
    assert not any("Conv" in name for name in verdict.compilation.cpu_operators)


@pytest.mark.parametrize("name", ["by-frame", "by-window"])
def test_a_file_without_feature_type_keeps_its_meaning(trained, speech, tmp_path, name):
    """Release 0.2.0 wrote such files: mels by frame, and MFCCs by window."""
    new = trained(name)[1] / "model.onnx"
    old = with_metadata(new, tmp_path / "old.onnx", feature_type=None)
    samples = speech[100_000:150_000]
    np.testing.assert_array_equal(*(open_model(path).outputs(samples) for path in (old, new)))


def calibrated(model, speech):
    """With batch norms that match speech, an untrained model's scores follow its input."""
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)):
        norm.train().momentum = 1
    nemo_scores(model, speech[: 32 * WINDOW].reshape(-1, WINDOW))
    return model.eval()


def exported(model, tmp_path):
    model.save_to(str(path := tmp_path / "a.nemo"))
    [verdict] = voxport.export("marblenet", checkpoint=path, out_dir=tmp_path)
    return open_model(verdict.file), MARBLENET.load(path).whole


@pytest.mark.parametrize("window", ["hann", "hamming"])
def test_mfccs_by_frame(speech, tmp_path, window):
    original = calibrated(nemo_models.marblenet(True, True, window=window), speech)
    model, whole = exported(original, tmp_path)
    for length in (257, 320, 1000, 47_001, 480_000):
        wanted = nemo_scores(original, speech[None, -length:])[: -(-length // 320)]
        for ours in (whole(speech[-length:]), streamed(model, speech[-length:])):
            np.testing.assert_allclose(ours, wanted, atol=2e-4)
    assert wanted.std() > 0.02
    for length in (1, 161, 256):  # too short for NeMo to mirror
        samples = speech[-length:]
        np.testing.assert_allclose(streamed(model, samples), whole(samples), atol=2e-4)


def test_a_windows_score_takes_in_the_preprocessors_padding(speech, tmp_path):
    original = calibrated(nemo_models.marblenet(False, False, pad_to=50), speech)
    wanted = nemo_window_scores(original, speech[100_000:200_000])
    ours = exported(original, tmp_path)[0].outputs(speech[100_000:200_000])
    np.testing.assert_allclose(ours, wanted, atol=2e-4)
    assert wanted.std() > 0.005


@pytest.mark.parametrize(
    ("section", "settings", "cause"),
    [
        (None, {"labels": ["speech", "background"]}, "background, then speech"),
        (None, {"crop_or_pad_augment": {"audio_length": 64}}, "sets crop_or_pad_augment"),
        ("preprocessor", {"normalize": "per_feature"}, "(per_feature normalisation)"),
        ("decoder", {"cls": "os.getcwd"}, "names more code"),
    ],
)
def test_what_voxport_lacks_is_refused(refusal, trained, tmp_path, section, settings, cause):
    source = trained("by-frame")[1].with_suffix(".nemo")
    path = edited(source, tmp_path / "a.nemo", lambda c: c.get(section, c).update(settings))
    assert cause in refusal("export", "marblenet", "--checkpoint", path, "--out-dir", tmp_path)


def test_normalised_windows_are_refused(refusal, tmp_path):
    model = nemo_models.marblenet(False, False, normalize="per_feature")
    model.save_to(str(path := tmp_path / "a.nemo"))
    error = refusal("export", "marblenet", "--checkpoint", path, "--out-dir", tmp_path)
    assert "has per_feature normalisation" in error


def test_an_export_prints_none_of_nemos_notices(tmp_path):
    assert_exports_without_chatter("marblenet", archive_of("vad_multilingual_marblenet"), tmp_path)
