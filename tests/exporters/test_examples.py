"""The recipes in examples/, on the published files that they describe."""

import shutil
from pathlib import Path

import kaldi_native_fbank as knf
import kaldi_native_io
import numpy as np
import onnxruntime
import pytest

import voxport
from tests.support import PYANNOTE, ROOT, imports_of, manifest_of, shared
from voxport.build.opening import open_model
from voxport.io.recording import Recording

FIRERED = "fireredvad_stream_vad_with_cache.onnx"
WESPEAKER = "wespeaker-resnet34-256.onnx"


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def beside_its_files(name, folder):
        for file in shared(f"test-models/{folder}").iterdir():
            (tmp_path / file.name).symlink_to(file)
        return "--recipe", Path(shutil.copy(ROOT / "examples" / name, tmp_path))

    return beside_its_files


def as_firered_runs_it(speech):
    """Upstream's steps: kaldi-native-fbank's defaults on 16-bit samples, and the CMVN."""
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(16_000, (speech * 32_768).tolist())
    features = np.array([fbank.get_frame(at) for at in range(fbank.num_frames_ready)])
    statistics = kaldi_native_io.DoubleMatrix.read("cmvn.ark").numpy().copy()
    mean, square = statistics[:, :-1] / statistics[0, -1]
    feat = ((features - mean) / np.sqrt(square - mean**2)).astype(np.float32)
    feed = {"feat": feat[None], "caches_in": np.zeros((8, 1, 128, 19), np.float32)}
    return onnxruntime.InferenceSession(FIRERED).run(None, feed)[0][0]


def test_firered_goes_to_int8_and_rk3588_and_finds_speech(cli, example, speech, recording):
    recipe = example("firered_vad.py", "fireredvad")
    assert "torch" not in imports_of("export", *recipe) | imports_of("quantize", *recipe)
    cli("convert", "rknn", "--target-platform", "rk3588", *recipe)
    cli("board-kit", "build/firered-vad/model.rk3588.rknn", *recipe)
    assert "pass" in cli("verify", FIRERED, *recipe).out
    got = open_model(Path("build/firered-vad/model.onnx")).outputs(speech)
    np.testing.assert_allclose(got, as_firered_runs_it(speech), atol=1e-3)
    files = manifest_of(Path("build/firered-vad"))["files"]
    assert files["model.int8.onnx"]["size"] < files["model.onnx"]["size"] / 2

    recipe[1].unlink()
    segments = voxport.vad(recording, model="build/firered-vad/model.int8.onnx")
    assert segments[0].start == pytest.approx(6.7, abs=0.2)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "128, 19",
            "128, 20",
            "caches_in takes [8,1,128,19], and the recipe gives it [8,1,128,20]",
        ),
        ('"caches_in"', '"cache"', "has no input cache. It has feat float32 [1,time,80]"),
        (', states={"caches_in": (8, 1, 128, 19)}', "", "nothing to the model's input caches_in"),
        (
            'cmvn=HERE / "cmvn.ark"',
            "feat_dim=40",
            "feat takes [1,time,80], and the recipe gives it [1,32,40]",
        ),
        ('"cmvn.ark"', '"am.mvn"', "am.mvn"),
    ],
)
def test_a_mistake_about_an_onnx_file_is_named(refusal, example, old, new, cause):
    _, path = recipe = example("firered_vad.py", "fireredvad")
    path.write_text(path.read_text().replace(old, new))
    assert cause in refusal("export", *recipe)


def test_wespeaker_serves_as_the_embedding(cli, example, built):
    recipe = example("wespeaker.py", "wespeaker-resnet34")
    cli("export", *recipe)
    recipe[1].unlink()
    readers = sorted(shared("voices").glob("*/"))[:2]
    voices = [Recording(sorted(reader.iterdir())[0]).read(16_000) for reader in readers]
    samples, change = np.concatenate(voices), len(voices[0]) / 16_000
    turns = voxport.diarize(samples, model=built(PYANNOTE), embedding="wespeaker-onnx")
    sides = {(turn.speaker, (turn.start + turn.end) / 2 > change) for turn in turns}
    assert sides == {("speaker_00", False), ("speaker_01", True)}
    # The built-in model's contract runs the same file with pyannote's front end.
    assert turns == voxport.diarize(samples, model=built(PYANNOTE), embedding=WESPEAKER)
