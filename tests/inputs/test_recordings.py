import json

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import voxport
from tests.support import V6, encode
from voxport import InputError, Recording
from voxport.io import containers
from voxport.io.finding import find, plain_name


@pytest.mark.parametrize(
    ("name", "codec", "video"),
    [
        ("a.m4a", "aac", False),
        ("a.opus", "libopus", False),
        ("a.mp3", "mp3", False),
        ("a.MP4", "aac", True),
        ("a.mkv", "flac", True),
    ],
)
def test_compressed_audio_and_video_keep_their_timing(speech, tmp_path, name, codec, video):
    path = encode(tmp_path / name, speech, codec=codec, video=video)
    for offset, duration in ((0, 30), (21.5, 3)):
        read = Recording(path, offset=offset, duration=duration).read(16_000)
        assert np.corrcoef(read, speech[int(offset * 16_000) :][: len(read)])[0, 1] > 0.95
        assert len(read) == duration * 16_000


def test_times_follow_a_videos_picture(speech, tmp_path):
    read = Recording(encode(tmp_path / "a.mkv", speech, codec="flac", video=True, delay=2)).read(
        16_000
    )
    np.testing.assert_allclose(read, np.pad(speech, (32_000, 0)), atol=1e-6)


@pytest.mark.parametrize(
    ("container", "subtype", "error"),
    [
        ("WAV", "PCM_U8", 1e-2),
        ("WAV", "PCM_24", 1e-6),
        ("WAV", "FLOAT", 1e-7),
        ("WAV", "DOUBLE", 1e-7),
        ("WAV", "ULAW", 2e-2),
        ("WAVEX", "PCM_16", 1e-7),
        ("RF64", "PCM_16", 1e-7),
        ("AIFF", "PCM_16", 1e-7),
    ],
)
def test_every_kind_of_wav(speech, tmp_path, container, subtype, error):
    soundfile.write(tmp_path / "a.WAV", speech, 16_000, subtype, format=container)
    np.testing.assert_allclose(Recording(tmp_path / "a.WAV").read(16_000), speech, atol=error)


@pytest.mark.parametrize("length", [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"])
def test_a_wav_that_was_written_to_a_pipe(speech, tmp_path, length):
    soundfile.write(path := tmp_path / "a.wav", speech, 16_000)
    content = path.read_bytes()
    path.write_bytes(content[:4] + length + content[8:40] + length + content[44:])
    np.testing.assert_array_equal(Recording(path).read(16_000), speech)


def test_two_mp3_files_joined(speech, tmp_path):
    content = encode(tmp_path / "a.mp3", speech, codec="mp3").read_bytes()
    (tmp_path / "b.mp3").write_bytes(content * 2)
    assert len(Recording(tmp_path / "b.mp3").read(16_000)) == pytest.approx(960_000, rel=0.01)


@pytest.mark.parametrize("channels", [2, 16])
def test_a_channel_is_chosen(cli, refusal, built, recording, speech, tmp_path, channels):
    samples = np.zeros((len(speech), channels), np.float32)
    samples[:, 1] = speech
    soundfile.write(tmp_path / "a.wav", samples, 16_000)
    command = ["vad", tmp_path / "a.wav", "--model", built(V6), "--channel"]
    assert cli(*command, 0).out == ""
    assert cli(*command, 1).out == cli("vad", recording, "--model", built(V6)).out
    assert f"it has {channels}" in refusal(*command, channels)


@pytest.mark.parametrize("subtype", ["PCM_16", "ALAW"])
def test_a_silent_or_inverted_channel_changes_nothing(speech, tmp_path, subtype):
    def read(*channels):
        soundfile.write(tmp_path / "a.wav", np.stack(channels, axis=1), 16_000, subtype)
        return Recording(tmp_path / "a.wav").read(16_000)

    for channels in ((0 * speech, speech), (speech, 0 * speech), (speech, -speech)):
        np.testing.assert_array_equal(read(*channels), read(speech))
    late = np.r_[np.zeros(400_000), speech[400_000:]]
    np.testing.assert_allclose(read(speech, late), (read(speech) + read(late)) / 2, atol=1e-7)


def test_arrays(built, recording, speech):
    expected, integers = voxport.vad(recording, model=built(V6)), (speech * 2**15).astype(np.int16)
    for array in (speech.astype(float), integers, np.c_[speech, speech], speech[None]):
        assert voxport.vad(array, model=built(V6)) == expected
    assert voxport.vad([speech, speech[:0]], model=built(V6)) == {"audio0": expected, "audio1": []}
    for array, cause in ((integers.astype(float), "Scale"), (speech[None, None], "must be")):
        with pytest.raises(InputError, match=cause):
            voxport.vad(array, model=built(V6))


def test_files_and_arrays_keep_their_order(recording, speech):
    found = find([recording, speech, "b.wav", Recording(speech, "c"), recording])
    assert [one.name for one in found] == ["sample", "audio1", "b", "c"]


def test_a_recording_takes_a_path_as_text_and_refuses_nonsense(recording, speech):
    excerpt = Recording(str(recording), offset=1, duration=2)
    np.testing.assert_array_equal(excerpt.read(16_000), speech[16_000:48_000])
    for times in ({"offset": -1}, {"duration": -1}, {"offset": np.nan}, {"duration": np.inf}):
        with pytest.raises(InputError, match="0 seconds or more"):
            Recording(speech, **times)
    with pytest.raises(InputError, match="not list"):
        Recording([0.0])


def test_what_is_not_audio_is_refused(speech, tmp_path):
    soundfile.write(tmp_path / "real.wav", speech, 16_000)
    (tmp_path / "playlist.wav").write_text("ffconcat version 1.0\nfile real.wav\n")
    (tmp_path / "empty.mp3").touch()
    encode(tmp_path / "mute.mp4", None, video=True)
    causes = {"playlist.wav": "cannot decode", "empty.mp3": "cannot decode", "mute.mp4": "no audio"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Recording(tmp_path / name).read(16_000)
    with pytest.raises(InputError, match="ends before its offset"):
        Recording(tmp_path / "real.wav", offset=40).read(16_000)


def test_a_kaldi_list_as_people_save_it(speech, tmp_path):
    soundfile.write(path := tmp_path / "会 议.wav", speech, 16_000)
    text = f"\ufeff# calls\r\n\r\none\t{path}  \r\n../two 会 议.wav\r\n"
    (tmp_path / "WAV.SCP").write_text(text, "utf-8", newline="")
    assert [(r.name, r.source) for r in find(tmp_path / "WAV.SCP")] == [
        ("one", path),
        ("_._two", path),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a touch {} |", "shell pipe"),
        ("a | touch {}", "shell pipe"),
        ("a", "line 1"),
        ("a 1.wav\na 2.wav", "share the name"),
    ],
)
def test_a_bad_kaldi_list_is_refused(refusal, built, tmp_path, line, cause):
    (tmp_path / "wav.scp").write_text(line.format(tmp_path / "ran"))
    assert cause in refusal("vad", tmp_path / "wav.scp", "--model", built(V6))
    assert not (tmp_path / "ran").exists()


def test_a_nemo_manifest_gives_times_in_the_whole_file(built, recording, speech, tmp_path):
    entries = [{"offset": 0, "duration": None}, {"offset": 10.5, "duration": 5, "text": "-"}]
    lines = [json.dumps({"audio_filepath": str(recording), **entry}) for entry in entries]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    found = voxport.vad(tmp_path / "a.jsonl", model=built(V6))
    assert found["sample_00000000"] == voxport.vad(recording, model=built(V6))
    excerpt = voxport.vad(speech[168_000:248_000], model=built(V6))
    np.testing.assert_allclose(found["sample_00010500"], np.add(excerpt, 10.5))


def test_files_that_share_a_stem_get_names_of_their_own(tmp_path):
    for name in (
        "a/x.wav",
        "b/x.wav",
        "b/y.wav",
        "b/y.mp3",
        "b/z.flac",
        "b/._z.flac",
        ".c/z.wav",
        "b/z.txt",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    names = [recording.name for recording in find([tmp_path, tmp_path / "b" / "z.flac"])]
    assert names == ["a_x.wav", "b_x.wav", "y.mp3", "y.wav", "z"]


@given(st.text())
def test_any_name_is_one_field_and_one_part_of_a_path(name):
    assert plain_name(name).split() == plain_name(name).split("/") == [plain_name(name)]
    assert not plain_name(name).startswith(".")


def test_a_folder_gives_every_format_and_follows_links(speech, tmp_path):
    for folder in ("corpus/real", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    files = {"corpus/real/a.ts": "aac", "corpus/b.MPG": "mp2", "elsewhere/c.ac3": "ac3"}
    for name, codec in files.items():
        encode(tmp_path / name, speech[:96_000], 48_000, codec)
    for link, target in (("linked", "elsewhere"), ("alias", "corpus/real"), ("real/up", "corpus")):
        (tmp_path / "corpus" / link).symlink_to(tmp_path / target)
    (tmp_path / "corpus/self").symlink_to("self")
    found = voxport.features(tmp_path / "corpus")
    assert {name: round(len(rows) / 100) for name, rows in found.items()} == dict.fromkeys("abc", 2)


@pytest.mark.parametrize("container", containers.CONTAINERS)
def test_a_folder_is_searched_for_the_suffixes_that_ffmpeg_writes(container):
    has_muxer = container not in ("aac", "ape", "nistsphere")
    usual = av.format.ContainerFormat(container, "w" if has_muxer else "r").extensions
    assert {f".{suffix}" for suffix in usual - {"apl", "mac"}} <= {*containers.SUFFIXES}
