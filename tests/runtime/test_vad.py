import json
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from pyannote.audio.pipelines import VoiceActivityDetection

import voxport
from tests.support import MODELS, PYANNOTE, V4, V6, imports_of, shared_clips, small_network
from voxport.build import models
from voxport.build.opening import open_model
from voxport.exporters.pyannote.reference import pyannet
from voxport.io import recording as recordings


@pytest.mark.parametrize("model", MODELS)
def test_the_segments_follow_the_recordings_labels(cli, built, recording, model):
    lines = cli("vad", recording, "--model", built(model) / "model.onnx").out.splitlines()
    times, found, labelled = np.arange(0, 30, 0.01), np.zeros(3000, bool), np.zeros(3000, bool)
    for line in lines:
        start, end = map(float, re.fullmatch(r"(\d+\.\d{3}) -- (\d+\.\d{3})", line).groups())
        found |= (start <= times) & (times < end)
    for start, length in np.loadtxt(recording.with_suffix(".rttm"), usecols=(3, 4)):
        labelled |= (start <= times) & (times < start + length)
    assert (found == labelled).mean() > 0.95


@pytest.mark.parametrize("model", MODELS)
def test_a_name_picks_the_sequence_form(built, recording, monkeypatch, model):
    by_file = voxport.vad(recording, model=built(model) / "model.onnx")
    models._opened.cache_clear()
    opened = []
    monkeypatch.setattr(
        models, "open_model", lambda path, *_: opened.append(path) or open_model(path)
    )
    assert voxport.vad(recording, model=model.upper(), build_dir=built(model).parent) == by_file
    assert opened == [built(model) / "model.sequence.onnx"]


def test_vad_needs_only_the_base_install(built, recording):
    loaded = imports_of("vad", recording, "--model", built(PYANNOTE))
    assert not loaded & {"torch", "pyannote", "onnxsim", "scipy", "onnx"}


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.WAV", 44_100, 2, "PCM_24"),
        ("说 话.flac", 48_000, 6, "PCM_16"),
        ("a.wav", 8_000, 1, "ULAW"),
        ("a.mp3", 22_050, 2, "MPEG_LAYER_III"),
    ],
)
def test_any_rate_and_channel_count(
    built, recording, speech, tmp_path, name, rate, channels, subtype
):
    samples = np.tile(soxr.resample(speech, 16_000, rate)[:, None], channels)
    soundfile.write(tmp_path / name, samples, rate, subtype)
    ours, clean = (voxport.vad(path, model=built(V6)) for path in (tmp_path / name, recording))
    np.testing.assert_allclose(ours, clean, atol=0.1)


@pytest.mark.parametrize("length", [0, 1, 511, 1260, 160_001])
@pytest.mark.parametrize("model", MODELS)
def test_every_time_lies_inside_the_recording(built, speech, tmp_path, model, length):
    soundfile.write(tmp_path / "a.wav", speech[180_000:][:length], 16_000)
    segments = voxport.vad(tmp_path / "a.wav", model=built(model))
    assert all(0 <= start < end <= length / 16_000 for start, end in segments)
    assert segments or length < 2000


@pytest.mark.parametrize("model", MODELS)
def test_silence_has_no_speech(built, tmp_path, model):
    soundfile.write(tmp_path / "a.wav", np.zeros(200_000), 16_000)
    assert voxport.vad(tmp_path / "a.wav", model=built(model)) == []


def test_bad_input(refusal, built, recording, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16_000, "FLOAT")
    (tmp_path / "text.wav").write_text("not audio")
    for name, cause in {
        "nan.wav": "NaN",
        "text.wav": "cannot decode",
        "no.wav": "not exist",
    }.items():
        assert cause in refusal("vad", tmp_path / name, "--model", built(V4))
    for model, cause in {
        "silero": "neither a file nor one of",
        tmp_path / "text.wav": "cannot load",
        small_network(tmp_path / "net.onnx"): "none of the models",
    }.items():
        assert cause in refusal("vad", recording, "--model", model, "--build-dir", tmp_path)
    monkeypatch.setattr(recordings, "MAX_HOURS", 0.001)
    assert "longer than" in refusal("vad", recording, "--model", built(V4))


def test_a_model_is_exported_on_first_use(built, recording, tmp_path):
    assert voxport.vad(recording, model=V6, build_dir=tmp_path) == voxport.vad(
        recording, model=built(V6)
    )
    assert (tmp_path / V6 / "manifest.json").is_file()


@pytest.mark.filterwarnings("ignore")
def test_pyannotes_own_pipeline_finds_the_same_segments(built, weights, recording):
    pipeline = VoiceActivityDetection(pyannet(weights(PYANNOTE)))
    pipeline.instantiate({"min_duration_on": 0, "min_duration_off": 0})
    for path in [recording, *shared_clips()[:3]]:
        samples = soundfile.read(path, dtype="float32")[0][:480_000]
        found = pipeline({"waveform": torch.tensor(samples)[None], "sample_rate": 16_000})
        theirs = [(s.start, min(s.end, 30)) for s in found.get_timeline()]
        np.testing.assert_allclose(voxport.vad(samples, model=built(PYANNOTE)), theirs, atol=0.034)


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize(
    ("model", "name"),
    [(V4, ""), (V6, "model.sequence.int8.onnx"), (PYANNOTE, "model.sequence.int8.onnx")],
)
def test_a_stream_gives_the_whole_files_segments(built, speech, model, name, rate):
    samples = soxr.resample(speech, 16_000, rate)
    options = {"model": built(model) / name, "sample_rate": rate, "pad": 0.05, "max_length": 3}
    stream, found, buffer = voxport.VadStream(**options), [], np.zeros(9000, np.float32)
    cuts = np.cumsum(np.random.default_rng(0).choice([0, 1, 160, 512, 9000], 2000))
    for chunk in np.split(samples, cuts):
        buffer[: len(chunk)] = chunk  # as a sound card's driver reuses its buffer
        found += stream.push(buffer[: len(chunk)])
    assert len(found) > 3
    assert found + stream.finish() == voxport.vad(samples, **options)
    with pytest.raises(voxport.InputError, match="finished"):
        stream.push(buffer)


def test_stdin_prints_a_segment_before_the_audio_ends(cli, built, recording):
    pcm = soundfile.read(recording, dtype="int16")[0].tobytes()
    command = [sys.executable, "-m", "voxport", "vad", "-", "--model", built(V6)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(pcm[: 8 * 32_000 + 1])
        process.stdin.flush()
        first = process.stdout.readline()
        process.stdin.write(pcm[8 * 32_000 + 1 :])
        process.stdin.close()
        printed = (first + process.stdout.read()).decode()
    assert printed == cli("vad", recording, "--model", built(V6)).out
    piped = subprocess.run(command, input=recording.read_bytes(), capture_output=True, check=False)
    assert (piped.returncode, piped.stdout) == (2, b"")
    assert b"raw 16-bit PCM" in piped.stderr


def test_every_format_holds_the_same_times(cli, built, speech, tmp_path):
    soundfile.write(path := tmp_path / "réunion 说 话.wav", speech, 16_000)
    text, as_json, rttm, audacity = (
        cli("vad", path, "--model", built(V6), "--format", name).out
        for name in ("text", "JSON", "rttm", "audacity")
    )
    times = [tuple(map(float, line.split(" -- "))) for line in text.splitlines()]
    assert [(s["start"], s["end"]) for s in json.loads(as_json)] == times != []
    assert [tuple(map(float, row.split("\t")[:2])) for row in audacity.splitlines()] == times
    fields = [line.split() for line in rttm.splitlines()]
    assert {(len(row), row[1]) for row in fields} == {(10, "réunion_说_话")}
    np.testing.assert_allclose([(float(r[3]), float(r[3]) + float(r[4])) for r in fields], times)


def test_segments_are_saved_at_the_recordings_own_rate(cli, built, speech, tmp_path):
    soundfile.write(path := tmp_path / "a$b$.wav", soxr.resample(speech, 16_000, 48_000), 48_000)
    options = ["--save-segments", tmp_path / "clips", "--plot", tmp_path / "a.svg", "--pad", 0.1]
    segments = json.loads(cli("vad", path, "--model", built(V6), *options, "--format=json").out)
    whole = soundfile.read(path, dtype="int16")[0]
    for segment, file in zip(segments, sorted((tmp_path / "clips").iterdir()), strict=True):
        samples, rate = soundfile.read(file, dtype="int16")
        assert rate == 48_000
        wanted = whole[round(segment["start"] * rate) : round(segment["end"] * rate)]
        np.testing.assert_array_equal(samples, wanted)
    assert "<!-- a$b$ -->" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    "option",
    [
        "--threshold=2",
        "--pad=-1",
        "--max-length=0",
        "--min-speech=nan",
        "--end-threshold=0.9",
        "--format=csv",
        "--plot=a.gif",
    ],
)
def test_a_bad_option_is_named(refusal, built, recording, option):
    assert option.split("=")[0] in refusal("vad", recording, "--model", built(V6), option)


def test_python_callers_read_their_own_names_of_options(built, recording):
    for options in ({"max_length": 0}, {"end_threshold": 0.9}, {"npu_core": "1"}, {"jobs": -1}):
        with pytest.raises(voxport.InputError, match=f"`{next(iter(options))}`") as error:
            voxport.vad(recording, model=built(V6), **options)
        assert "--" not in str(error.value)
