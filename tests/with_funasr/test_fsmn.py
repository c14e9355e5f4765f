import json
import shutil

import numpy as np
import pytest
from funasr import AutoModel

import voxport
from tests import wrong_files as w
from tests.support import (
    SHARED,
    imports_of,
    run_in_oldest_onnxruntime,
    shared,
    shared_clips,
)
from tests.terminal import assert_exports_without_chatter
from voxport.io.finding import find


@pytest.fixture(scope="module")
def funasr_segments(fsmn_checkpoint):
    folder = str(fsmn_checkpoint)
    model = AutoModel(model=folder, disable_update=True, disable_pbar=True, device="cpu")
    return lambda samples, **options: np.divide(
        model.generate(samples, **options)[0]["value"], 1000
    )


@pytest.fixture(scope="module")
def recordings(speech):
    """Every shared one, and all of them joined, which crosses FunASR's one-minute chunks."""
    found = find(shared("audio") if SHARED.is_dir() else shared_clips())
    clips = [speech, *(recording.read(16_000) for recording in found)]
    return [*clips, np.concatenate(clips), np.tile(clips[-1], 7)]


def test_the_segments_are_funasrs_to_one_frame(fsmn, funasr_segments, recordings):
    for samples in recordings:
        np.testing.assert_allclose(
            voxport.vad(samples, model=fsmn), funasr_segments(samples), atol=0.0101
        )


def test_a_stream_gives_the_same_and_closes_segments_early(fsmn, recordings):
    samples, stream = recordings[-2], voxport.VadStream(fsmn, pad=0.2, max_length=8)
    cuts = np.cumsum(np.random.default_rng(0).choice([0, 1, 160, 999, 30_000], 2000))
    found = [segment for chunk in np.split(samples, cuts) for segment in stream.push(chunk)]
    assert len(found) > 20
    assert found + stream.finish() == voxport.vad(samples, model=fsmn, pad=0.2, max_length=8)


@pytest.mark.parametrize("length", [0, 1, 399, 400, 1260, 16_001])
def test_short_recordings(fsmn, speech, length):
    segments = voxport.vad(speech[180_000:][:length], model=fsmn)
    assert all(0 <= start < end <= length / 16_000 for start, end in segments)
    assert bool(segments) == (length > 16_000)


def test_the_file_alone_runs_without_torch(cli, fsmn, recording, tmp_path):
    file = shutil.copy(fsmn / "model.int8.onnx", tmp_path)
    assert not imports_of("vad", recording, "--model", file) & {"torch", "funasr", "onnx"}
    assert cli("vad", recording, "--model", file).out.endswith("-- 29.980\n")


def test_the_files_pass_on_other_speech(cli, fsmn):
    cli(
        "verify", fsmn, "--audio", shared("audio/speech.wav"), "--audio", shared("audio/short.opus")
    )


def test_the_files_pass_in_the_oldest_onnxruntime(fsmn):
    done = run_in_oldest_onnxruntime("verify", fsmn, "--json")
    assert [file["passed"] for file in json.loads(done.stdout)["files"]] == [True, True]


WRONG = {
    "the CMVN slightly off": (
        "model.onnx",
        w.weights("cmvn.shift", lambda x, _: x * 1.001),
        "is off by",
    ),
    "a cache not carried": ("model.int8.onnx", w.not_carried(4), "flips"),
    "caches swapped": ("model.int8.onnx", w.swap_states, "flips"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_file_fails(fsmn, tmp_path, name):
    file, fault, cause = WRONG[name]
    w.assert_fails(fsmn / file, fault, cause, tmp_path)


def test_another_cmvn_is_another_checkpoint(cli, refusal, fsmn_checkpoint, tmp_path):
    folder = shutil.copytree(fsmn_checkpoint, tmp_path / "m", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "am.mvn").write_text((folder / "am.mvn").read_text().replace("-8.311879", "-8.3"))
    assert (
        "fsmn-vad-" in cli("export", "fsmn-vad", "--checkpoint", folder, "--out-dir", tmp_path).out
    )
    (folder / "am.mvn").unlink()
    assert "no am.mvn" in refusal(
        "export", "fsmn-vad", "--checkpoint", folder, "--out-dir", tmp_path
    )


def test_an_export_prints_none_of_funasrs_notices(fsmn_checkpoint, tmp_path):
    assert_exports_without_chatter("fsmn-vad", fsmn_checkpoint, tmp_path)


def test_it_converts_for_an_rk3588(fsmn, tmp_path):
    target = {"in_model": fsmn / "model.onnx", "out_model": tmp_path / "a.rknn"}
    [verdict] = voxport.convert(target_platform="rk3588", thorough=True, **target)
    assert verdict.parity[0].frames > 20_000
