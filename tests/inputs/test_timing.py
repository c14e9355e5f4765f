"""A time is the container's time, whatever was lost before it."""

import json
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate

import voxport
from tests.support import V6, encode, shared
from voxport import InputError, Recording


def found_at(samples, speech, second):
    """Where in `samples` the two seconds of `speech` from `second` are."""
    excerpt = speech[second * 16_000 :][:32_000]
    return correlate(samples, excerpt, "valid").argmax() / 16_000


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.mkv", "aac"), ("a.webm", "libopus"), ("a.ogg", "libopus")],
)
@pytest.mark.parametrize("lost", [0.2, 2.2])
def test_later_speech_keeps_its_time_after_lost_packets(
    speech, tmp_path, warnings, name, codec, lost
):
    path = encode(tmp_path / name, speech, codec=codec, lost=(10, 10 + lost))
    assert found_at(Recording(path).read(16_000), speech, 25) == pytest.approx(25, abs=0.002)
    [warning] = warnings()
    assert "lost or damaged audio, first at 10." in warning or "first at 9." in warning


@pytest.mark.parametrize(
    ("name", "codec"), [("a.opus", "libopus"), ("a.webm", "libopus"), ("a.flac", "flac")]
)
def test_zeros_in_the_middle_shift_nothing(cli, built, tmp_path, name, codec):
    samples = soundfile.read(shared("audio/speech.wav"), dtype="float32")[0]
    content = bytearray((path := encode(tmp_path / name, samples, codec=codec)).read_bytes())
    clean = cli("vad", path, "--model", built(V6), "--format=json")
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    path.write_bytes(content)
    done = cli("vad", path, "--model", built(V6), "--format=json")
    assert (clean.err, len(done.err.splitlines())) == ("", 1)
    last = [json.loads(run.out)[-1]["start"] for run in (clean, done)]
    assert last == pytest.approx([54.5] * 2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.aac", "aac"), ("a.flac", "flac"), ("a.mka", "libopus")]
)
def test_a_file_that_was_cut_off_is_read_as_far_as_it_plays(
    speech, tmp_path, warnings, name, codec
):
    content = (path := encode(tmp_path / name, speech, codec=codec)).read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4 + 7])
    samples = (recording := Recording(path)).read(16_000)
    assert 20 < len(samples) / 16_000 < 26
    assert found_at(samples, speech, 15) == pytest.approx(15, abs=0.07)
    recording.read(8000)
    assert len(warnings()) == 1


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.ts", "mp2"), ("a.aac", "aac")])
def test_joined_files_of_other_rates_are_read_whole(speech, tmp_path, name, codec):
    parts = [
        encode(tmp_path / name, soxr.resample(part, 16_000, rate), rate, codec).read_bytes()
        for part, rate in zip(np.split(speech, 2), (44_100, 16_000), strict=True)
    ]
    (tmp_path / name).write_bytes(b"".join(parts))
    samples = Recording(tmp_path / name).read(16_000)
    assert found_at(samples, speech, 11) == pytest.approx(11, abs=0.05)
    assert found_at(samples, speech, 25) == pytest.approx(25, abs=0.25)  # the encoders' padding


@pytest.mark.parametrize("channels", [(1, 2), (2, 1)])
def test_a_change_of_channels_keeps_the_level(speech, tmp_path, channels):
    parts = []
    for count in channels:
        soundfile.write(tmp_path / "a.mp3", np.tile(speech[:, None], count), 16_000)
        parts.append((tmp_path / "a.mp3").read_bytes())
    (tmp_path / "a.mp3").write_bytes(b"".join(parts))
    first, second = np.array_split(Recording(tmp_path / "a.mp3").read(16_000), 2)
    assert [first.std(), second.std()] == pytest.approx([speech.std()] * 2, rel=0.05)


def test_amr_with_silence_frames(tmp_path):
    random = np.random.default_rng(0)
    talk = b"".join(b"\x3c" + random.bytes(31) for _ in range(50))
    pause = (b"\x44" + bytes(5) + b"\x7c" * 7) * 25  # comfort noise, then frames without data
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + talk + pause + talk)
    samples = Recording(tmp_path / "a.amr").read(8000)
    assert len(samples) == 6 * 8000
    assert samples[5 * 8000 :].std() > 10 * samples[3 * 8000 : 5 * 8000].std()  # once it has faded


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wav", "adpcm_ima_wav"), ("a.wav", "adpcm_ms"), ("a.w64", "adpcm_ms"),
        ("a.wav", "pcm_mulaw"), ("a.aiff", "adpcm_ima_qt"), ("a.caf", "alac"), ("a.aac", "aac"),
        ("a.avi", "mp3"), ("a.ts", "aac"), ("a.mpg", "mp2"), ("a.wv", "wavpack"),
        ("a.webm", "libopus"), ("a.flac", "flac"),
    ],
)  # fmt: skip
def test_an_offset_reads_the_same_audio_as_the_whole_file(speech, tmp_path, warnings, name, codec):
    whole = Recording(path := encode(tmp_path / name, speech, codec=codec)).read(16_000)
    excerpt = Recording(path, offset=12, duration=5).read(16_000)
    assert len(excerpt) == 80_000
    assert found_at(excerpt, whole, 13) == pytest.approx(1, abs=0.03)
    assert not warnings()


def test_an_hour_without_packets_takes_little_memory(speech, tmp_path):
    with av.open(str(tmp_path / "a.mka"), "w") as file:
        track = file.add_stream("pcm_f32le", rate=16_000, layout="mono")
        for second in (0, 3600):
            frame = av.AudioFrame.from_ndarray(speech[None, :16_000], "flt", "mono")
            frame.rate, frame.pts, frame.time_base = 16_000, second * 16_000, Fraction(1, 16_000)
            file.mux(track.encode(frame))
    tracemalloc.start()
    sizes = [len(block) for block in Recording(tmp_path / "a.mka").blocks(16_000)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(sizes), max(sizes) < 200_000, peak < 10e6) == (3601 * 16_000, True, True)


def test_the_channel_limit_is_the_manuals(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full((800, 64), 0.25), 16_000)
    assert Recording(tmp_path / "a.wav").read(16_000).tolist() == [0.25] * 800
    soundfile.write(tmp_path / "a.wav", np.zeros((800, 65)), 16_000)
    with pytest.raises(InputError, match="65 channels; the limit is 64"):
        Recording(tmp_path / "a.wav").read(16_000)


def test_a_wrong_scale_is_named(built, speech, tmp_path, warnings):
    narrow, model = (speech * 2**15).astype(np.int32), built(V6)
    for samples, bits in ((narrow, 16), (narrow * 255, 24)):
        with pytest.raises(InputError, match=f"{bits}-bit samples"):
            voxport.vad(samples, model=model)
    assert voxport.vad(narrow << 16, model=model) == voxport.vad(speech, model=model)
    assert voxport.vad(0 * narrow, model=model) == warnings() == []
    soundfile.write(tmp_path / "a.wav", narrow, 16_000, "PCM_32")
    voxport.vad([tmp_path / "a.wav", speech / 2**15], model=model)
    voxport.VadStream(model).push(narrow)
    assert ["its scale is wrong" in warning for warning in warnings()] == [True] * 3
