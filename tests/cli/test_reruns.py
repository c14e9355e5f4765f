"""A rerun serves only today's results, and touches only our own files."""

import os
import shutil

import pytest
import soundfile

import voxport
from tests.support import V6


@pytest.fixture
def vad(cli, built, tmp_path, monkeypatch):
    model = built(V6)
    monkeypatch.chdir(tmp_path)
    return lambda *words, **options: cli("vad", *words, "--model", model, **options)


def names(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.mark.parametrize("how", ["named in the list", "moved into place"])
def test_another_file_of_the_same_size_and_date_gets_a_new_result(vad, speech, tmp_path, how):
    for name, samples in (("a.wav", speech), ("b.wav", speech[::-1])):
        soundfile.write(name, samples, 16_000)
        os.utime(name, (1e9, 1e9))
    (tmp_path / "wav.scp").write_text("call a.wav")
    vad("wav.scp", "--out-dir", "out")
    wanted = vad("b.wav").out
    assert wanted != (tmp_path / "out/call.txt").read_text()
    if how == "moved into place":
        (tmp_path / "b.wav").replace("a.wav")
    else:
        (tmp_path / "wav.scp").write_text("call b.wav")
    vad("wav.scp", "--out-dir", "out")
    assert (tmp_path / "out/call.txt").read_text() == wanted


@pytest.mark.parametrize("more", [[], ["--out-dir", "out"]])
def test_clips_of_another_padding_go(vad, recording, tmp_path, more):
    vad(shutil.copy(recording, "other.wav"), "--save-segments", "clips", *more)
    others = names(tmp_path / "clips")
    vad(recording, "--save-segments", "clips", *more)
    edited = min((tmp_path / "clips").glob("sample_*"))
    content = bytearray(edited.read_bytes())
    content[100] ^= 1
    edited.write_bytes(content)
    os.utime(edited, (edited.stat().st_mtime + 1,) * 2)
    shutil.copy(recording, mine := tmp_path / "clips/sample_00000001_00000002.wav")
    vad(recording, "--save-segments", "clips", "--pad", 0.1, *more)
    vad(recording, "--save-segments", "fresh", "--pad", 0.1)
    wanted = [*others, edited.name, mine.name, *names(tmp_path / "fresh")]
    assert names(tmp_path / "clips") == sorted(wanted)
    assert "not a clip as voxport" in vad(recording, "--save-segments", "clips", code=2).err
    assert edited.read_bytes() == content


@pytest.mark.parametrize("clips", ["corpus", "corpus/clips"])
def test_clips_inside_the_corpus_are_no_recordings(vad, recording, tmp_path, clips):
    (tmp_path / clips).mkdir(parents=True)
    shutil.copy(recording, tmp_path / clips / "mine_00000001_00000002.wav")
    first = vad("corpus", "--save-segments", clips).out
    saved = names(tmp_path / clips)
    assert vad("corpus", "--save-segments", clips).out == first
    assert names(tmp_path / clips) == saved
    assert len(saved) > 1
    assert len(vad("corpus").out) > len(first)


def test_the_clips_of_one_array_outlast_the_next(built, speech, tmp_path):
    arrays = (speech, speech[50_000:])
    counts = [len(voxport.vad(x, model=built(V6), save_segments=tmp_path)) for x in arrays]
    assert len(names(tmp_path)) == sum(counts) > 0


def test_a_renamed_result_leaves_nothing_under_its_old_name(vad, recording, tmp_path):
    options = ["--out-dir", "out", "--save-segments", "clips", "--plot", "plots"]
    for folder in ("a", "b"):
        (tmp_path / "corpus" / folder).mkdir(parents=True)
        shutil.copy(recording, tmp_path / "corpus" / folder / "x.wav")
        vad("corpus", *options)
        vad(recording, "--out-dir", "out")
    assert names(tmp_path / "out") == ["a_x.wav.txt", "b_x.wav.txt", "sample.txt"]
    assert names(tmp_path / "plots") == ["a_x.wav.png", "b_x.wav.png"]
    assert {name[:3] for name in names(tmp_path / "clips")} == {"a_x", "b_x"}


def test_a_result_goes_when_its_recording_is_replaced_but_not_when_it_is_moved(
    vad, recording, tmp_path
):
    vad(shutil.copy(recording, "a.wav"), "--out-dir", "out")
    (tmp_path / "a.wav").unlink()
    vad("a.wav", "--out-dir", "out", code=2)
    assert names(tmp_path / "out") == ["a.txt"]
    (tmp_path / "a.wav").write_text("not audio")
    vad("a.wav", "--out-dir", "out", code=2)
    assert names(tmp_path / "out") == []
