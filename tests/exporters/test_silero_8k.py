"""The files for telephone speech, in each command."""

import json

import pytest
import soundfile
import torch

import voxport
from tests.support import (
    FILES_8K,
    V4,
    V6,
    files_of,
    imports_of,
    manifest_of,
    read_silero_state,
    scale_weight,
    shared,
)
from voxport.io.recording import Recording


@pytest.fixture(scope="module")
def calls():
    return sorted(shared("conversations").glob("call-*.flac"))


@pytest.fixture
def call(recording, tmp_path):
    soundfile.write(tmp_path / "call.wav", Recording(recording).read(8000), 8000)
    return tmp_path / "call.wav"


@pytest.mark.parametrize("model", [V4, V6])
def test_it_passes_on_real_calls_and_is_the_more_accurate(built, calls, model):
    verdicts = voxport.verify.verify([built(model) / name for name in FILES_8K], audio=calls)
    assert all(verdict.passed for verdict in verdicts)
    assert verdicts[1].parity[1].flips < 0.0025
    [wide] = voxport.verify.verify(built(model) / "model.sequence.onnx", audio=calls)
    assert verdicts[0].accuracy[0].file < wide.accuracy[0].file


def test_vad_chooses_by_each_recordings_rate(built, call, recording):
    def by_file(path, name):
        return voxport.vad(path, model=built(V6) / name)

    narrow = by_file(call, "model.8k.onnx")
    assert narrow != by_file(call, "model.onnx")
    found = voxport.vad([call, recording], model=built(V6))
    assert found == {"call": narrow, recording.stem: by_file(recording, "model.onnx")}
    stream = voxport.VadStream(built(V6), sample_rate=8000)
    assert stream.push(soundfile.read(call, dtype="int16")[0]) + stream.finish() == narrow


def test_vad_resamples_for_a_folder_without_it(copy_of, call):
    (folder := copy_of(V6)).joinpath("model.8k.onnx").unlink()
    assert voxport.vad(call, model=folder) == voxport.vad(call, model=folder / "model.onnx")


def test_first_use_builds_it_without_torch(built, call, tmp_path):
    assert "torch" not in imports_of("vad", call, "--build-dir", tmp_path)
    assert "ONNX" in manifest_of(tmp_path / V6)["files"]["model.8k.onnx"]["reference"]
    assert voxport.vad(call, model=tmp_path / V6) == voxport.vad(call, model=built(V6))


def test_the_gate_fails_a_wrong_one(cli, refusal, copy_of, published):
    file, upstream = copy_of(V6) / "model.8k.onnx", published(V6, "upstream's ONNX")
    cli("verify", file, "--against", upstream)
    assert "takes 16000 Hz" in refusal("verify", file, "--against", file.with_name("model.onnx"))
    scale_weight(file, "head.weight", 1.01)
    assert "is off by" in refusal("verify", file, code=1)


def test_a_folder_is_timed_and_checked_with_it(cli, built):
    timings = voxport.bench(built(V6), seconds=1, rounds=1, threads=1)
    assert sorted(timing.file.name for timing in timings) == sorted(files_of(V6))
    assert [t.file.name for t in timings if t.speedup == 1] == ["model.onnx", "model.8k.onnx"]
    assert all(timing.parity.flips < 0.01 for timing in timings)
    cli("verify", built(V6) / "model.8k.onnx", "--consumer", "sherpa-onnx")
    shown = json.loads(cli("show", built(V6) / "model.8k.onnx", "--json").out)
    assert "8000 Hz" in shown["sherpa_onnx_unmet"][0]


def test_a_checkpoint_of_ones_own_is_no_reference_for_it(refusal, built, weights, tmp_path):
    torch.save(read_silero_state(weights(V6), 0.5), checkpoint := tmp_path / "tuned.pt")
    error = refusal("verify", built(V6) / "model.8k.onnx", "--checkpoint", checkpoint)
    assert "only from the stock weights" in error
