import json

import numpy as np
import pytest
import soundfile

import voxport
from tests.support import V6


@pytest.fixture
def sides(speech):
    """Channel 1 speaks first, and the two overlap."""
    both = np.zeros((16 * 16_000, 2), np.float32)
    both[96_000:240_000, 0], both[:128_000, 1] = speech[336_000:], speech[104_000:232_000]
    return both


@pytest.fixture
def call(sides, tmp_path):
    soundfile.write(tmp_path / "call.wav", sides, 16_000, "FLOAT")
    return tmp_path / "call.wav"


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050])
def test_each_channel_gives_what_it_gives_alone(built, sides, rate):
    options = {"model": built(V6), "sample_rate": rate}
    turns = voxport.diarize(sides, channel="each", **options)
    assert turns == voxport.vad(sides, channel="each", **options) == sorted(turns)
    for channel in (0, 1):
        own = [turn[:2] for turn in turns if turn.speaker == f"channel_{channel}"]
        assert own == voxport.vad(sides, channel=channel, **options) != []


def test_the_formats_carry_the_channel(cli, built, call):
    command = ["diarize", call, "--channel", "Each", "--model", built(V6), "--format"]
    lines = map(str.split, cli(*command, "rttm").out.splitlines())
    assert {(line[2], line[7]) for line in lines} == {("1", "channel_0"), ("2", "channel_1")}
    rows = json.loads(cli(*command, "json").out)
    assert {(r["channel"], r["speaker"]) for r in rows} == {(0, "channel_0"), (1, "channel_1")}
    for format in ("text", "audacity", "srt", "vtt"):
        out = cli(*command, format).out
        assert 0 < out.index("channel_1") < out.index("channel_0")


def test_clips_plots_and_reruns(cli, built, call, sides, tmp_path):
    out, clips = tmp_path / "out", tmp_path / "clips"
    options = {"model": built(V6), "out_dir": out, "save_segments": clips, "plot": out / "a.svg"}
    turns = voxport.vad(call, channel="each", **options)
    assert len([*clips.iterdir()]) == len(turns)
    for (start, end, speaker), path in zip(turns, sorted(clips.iterdir()), strict=True):
        assert path.name.endswith(f"_{speaker}.wav")
        wanted = sides[round(start * 16_000) : round(end * 16_000), int(speaker[-1])]
        np.testing.assert_allclose(soundfile.read(path)[0], wanted, atol=2**-15)
    assert "channel_1" in (out / "a.svg").read_text()
    written = (out / "call.txt").stat().st_mtime_ns
    assert voxport.vad(call, channel="each", **options) == turns
    assert (out / "call.txt").stat().st_mtime_ns == written
    assert len(voxport.vad(call, **options)) == len([*clips.iterdir()])
    assert not any(clips.glob("*channel*"))


def test_an_excerpt_keeps_the_files_times(built, call):
    excerpt = voxport.Recording(call, offset=9, duration=4)
    turns = voxport.diarize(excerpt, channel="each", model=built(V6))
    assert {turn.speaker for turn in turns} == {"channel_0"}
    assert 9 <= turns[0].start < turns[-1].end <= 13


def test_mono_and_copied_channels_are_not_two_speakers(cli, built, call, sides, tmp_path):
    one = sides[:, 1]
    for name, samples in {
        "mono": one,
        "copy": np.c_[one, -one / 2],
        "dead": sides * [0, 1],
    }.items():
        soundfile.write(tmp_path / f"{name}.flac", samples, 16_000)
    options = [tmp_path, "--channel", "each", "--model", built(V6), "--format", "text"]
    done = cli("diarize", *options, code=2)
    assert "copy.flac has the same sound on channels 0 and 1" in done.errors[0]
    assert "mono.flac has only one channel" in done.errors[1]
    found = {(line.split()[0], line[-1]) for line in done.out.splitlines()}
    assert found == {("call", "0"), ("call", "1"), ("dead", "1")}
    done = cli("vad", *options)
    assert done.err.count("the same sound") == 1
    assert "\nmono " in done.out


def test_what_makes_no_sense_with_each_is_refused(refusal, call, sides):
    for option in (["--num-speakers", 2], ["--profiles", call], ["--pipeline", "cascade"]):
        assert f"{option[0]} does not" in refusal("diarize", call, "--channel", "each", *option)
    assert "stdin has one channel" in refusal("vad", "-", "--channel", "each")
    with pytest.raises(voxport.InputError, match="takes a number"):
        voxport.features(sides, channel="each")
    with pytest.raises(voxport.InputError, match="takes a number"):
        voxport.FeatureStream(channel="each")
