import html
import io
import json

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import voxport
from tests.support import V6
from voxport.io.formats import Writer
from voxport.io.transcripts import read_transcript
from voxport.pipelines.attribution import attributed
from voxport.spans import Cue, Turn, Word

AWKWARD = [
    r"C:\new\Names\h {braces} {\p1} {\an8}",
    "<unk> a < b > c <i>d</i> R&D &amp; x --> y",
    "from 00:00:01,000 to 00:00:02,000",
    "two\nlines, the last a number\n42",
    "NOTE 你好\n10:30 -> lunch",
    "7",
]


def written(cues, format):
    writer = Writer(out := io.StringIO(), format)
    writer.write("call", cues)
    writer.close()
    return out.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("transcripts") / "call.txt"

    def cues(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_transcript(path)

    return cues


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        str.rstrip,
        lambda text: text.replace("0 --> 0", "0 -> 0"),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \r\r\n"),
    ],
)
@pytest.mark.parametrize(("format", "prefix"), [("srt", "ann: "), ("vtt", "")])
def test_text_stays_text(read, format, prefix, saved):
    cues = [Cue(i, i + 0.5, "ann", text) for i, text in enumerate(AWKWARD)]
    found = read(saved(written(cues, format)))
    assert found == [cue._replace(speaker="", text=prefix + cue.text) for cue in cues]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_neither_a_name_nor_a_text_can_add_a_cue_or_a_tag(format, tmp_path):
    text = "a\n\n2\n00:00:05,000 --> 00:00:06,000\n</v><b>&"
    (path := tmp_path / f"a.{format}").write_text(written([Cue(1, 2, "R&D-->", text)] * 2, format))
    with av.open(str(path)) as file:
        packets = [packet for packet in file.demux() if packet.size]
    assert {packet.pts * packet.time_base for packet in packets} == {1}
    if format == "vtt":
        tag, _, rest = bytes(packets[0]).decode().partition(">")
        assert (tag, "<" in rest) == ("<v R&amp;D--&gt;", False)
        assert html.unescape(rest).split() == text.split()


def test_webvtt_as_meeting_programs_and_video_sites_write_it(read):
    assert read(
        "WEBVTT - title\nKind: captions\n\nSTYLE\n::cue { color: red }\n\n"
        "3f2a/1-0\n59:59.000 --> 01:00:01.000 align:start\n<v.loud Ann Lee>a &lt; <unk></v>\n12\n\n"
        "NOTE checked\nby Bob\n\n"
        "3f2a/2-0\n01:00:01.000 --> 01:00:03.000\n \none<01:00:02.000><c> two</c>\n"
    ) == [
        Cue(3599, 3601, "", "a < <unk>\n12"),
        Cue(3601, 3603, "", "one two", (Word(3601, 3602, "one"), Word(3602, 3603, "two"))),
    ]


def test_the_layouts_of_whispers_json(read):
    plain = {"id": 0, "start": 1.0, "end": 3, "text": " Pay 20 now.", "avg_logprob": float("nan")}
    words = [
        {"word": " Pay", "start": 1.0, "end": 1.5, "probability": 0.9},
        {"word": "20"},  # WhisperX cannot align a number
        {"word": "now.", "start": 2.5, "end": 3.0, "score": 0.9},
    ]
    cpp = {"transcription": [{"offsets": {"from": 1000, "to": 3000}, "text": plain["text"]}]}
    for layout in ({"text": "", "segments": [plain]}, [plain | {"words": None}], cpp):
        assert read(layout) == [Cue(1, 3, "", "Pay 20 now.")]
    cues = read({"segments": [plain | {"words": words}]})
    parts = attributed(cues, [Turn(0, 1.6, "ann"), Turn(2.4, 4, "bob")])
    assert [part[:4] for part in parts] == [(1, 1.5, "ann", "Pay 20"), (2.5, 3, "bob", "now.")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Hello there.", "no timed cue"),
        ("1\n00:00:02,000 --> 00:00:01,000\na", "line 2"),
        ("1\n00:00:01 --> 00:00:02\na", "line 2"),
        ("WEBVTT\n\nfirst\n00:02.000 --> 00:01.000\na", "line 4"),
        ('{"segments": [', "not Whisper's JSON"),
        ({"text": "a"}, "segments"),
        ([{"start": 0, "text": "a"}], "end"),
        ([{"start": 0, "end": 1, "text": "\ud800"}], "surrogate"),
        ("WEBVTT".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_transcript_is_one_clear_error(read, content, cause):
    with pytest.raises(voxport.InputError, match=cause):
        read(content)


LINES = [
    "",
    "1",
    "WEBVTT",
    "NOTE",
    "a<00:01.500>b",
    "00:01.000 --> 00:02.000",
    "0:1 -->",
    "<v",
    "[",
]


@given(st.lists(st.sampled_from(LINES) | st.text(max_size=4), max_size=12))
def test_any_text_is_read_or_refused(read, lines):
    try:
        cues = read("\n".join(lines))
    except voxport.InputError:
        return
    assert all(cue.text and cue.start <= cue.end for cue in attributed(cues, [Turn(0, 1, "a")]))


TIMES = st.lists(st.integers(0, 60), max_size=10, unique=True).map(sorted)


@given(TIMES, TIMES, TIMES, st.sampled_from(["", " ", ", "]))
def test_each_word_goes_to_who_talks_longest_or_nearest(edges, ann, bob, separator):
    turns = [
        Turn(*span, name)
        for name, own in (("ann", ann), ("bob", bob))
        for span in zip(own[::2], own[1::2], strict=False)
    ]
    words = tuple(Word(a, b, f"w{a}") for a, b in zip(edges, edges[1:], strict=False))
    cue = Cue(0, 60, "", separator.join(word.word for word in words), words)
    parts = attributed([cue], turns)
    assert "".join(part.text for part in parts).replace(" ", "") == cue.text.replace(" ", "")
    assert tuple(word for part in parts for word in part.words) == words

    def closeness(word, name):
        own = [min(word.end, t.end) - max(word.start, t.start) for t in turns if t.speaker == name]
        return sum(max(o, 0) for o in own) or max(own, default=-np.inf)

    for part in parts:
        assert (part.speaker == "unknown") == (not turns)
        for word in part.words:
            assert closeness(word, part.speaker) == max(closeness(word, n) for n in ("ann", "bob"))


def test_a_short_interjection_does_not_split_a_sentence():
    words = tuple(Word(at, at + 1, word) for at, word in enumerate("abc"))
    [cue] = attributed([Cue(0, 3, "", "a b c", words)], [Turn(0, 3, "bob"), Turn(1, 2, "ann")])
    assert cue.speaker == "bob"


def subtitles(*texts):
    """One cue for each side of `calls`."""
    return "".join(f"{n}\n00:00:0{4 * n + 1},000 --> 00:00:0{4 * n + 3},000\n{text}\n\n"
                   for n, text in enumerate(texts))  # fmt: skip


@pytest.fixture
def calls(speech, tmp_path):
    """Two recordings of one name, in which channel 0 talks for 4 s and then channel 1."""
    both = np.zeros((128_000, 2), np.float32)
    both[:64_000, 0], both[64_000:, 1] = speech[176_000:240_000], speech[352_000:416_000]
    for day in ("mon", "tue"):
        (home := tmp_path / "calls" / day).mkdir(parents=True)
        soundfile.write(home / "call.wav", both, 16_000)
        (home / "Call.SRT").write_text(subtitles(f"{day} hello", "bye"))
    return tmp_path / "calls"


def test_a_corpus_finds_its_transcripts_and_notices_their_changes(cli, built, calls):
    options = {"channel": "each", "model": built(V6), "transcript": calls, "out_dir": calls}
    command = ["diarize", calls, *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]
    cli(*command, "--format", "vtt", "--jobs", 2)
    assert "<v channel_0>tue hello\n" in (calls / "tue_call.wav.vtt").read_text()
    (calls / "tue/Call.SRT").write_text(subtitles("new", "words"))
    assert "Skipping 1 of 2" in cli(*command, "--format", "vtt").err
    assert voxport.diarize(calls, format="vtt", **options)["tue_call.wav"] == [
        Cue(1, 3, "channel_0", "new"),
        Cue(5, 7, "channel_1", "words"),
    ]
    (calls / "tue/Call.SRT").unlink()
    [error] = cli(*command, "--format", "vtt", code=2).errors
    assert "holds no transcript of" in error
    assert [path.name for path in calls.glob("*.vtt")] == ["mon_call.wav.vtt"]


def test_one_recording_with_its_transcript(cli, refusal, built, calls):
    audio, text = calls / "mon/call.wav", calls / "mon/Call.SRT"
    options = ["--channel", "each", "--model", built(V6), "--transcript", text]
    done = cli("diarize", audio, *options)
    assert done.out == "1.000 -- 3.000 channel_0 mon hello\n5.000 -- 7.000 channel_1 bye\n"
    excerpt = voxport.Recording(audio, offset=4)
    found = voxport.diarize(excerpt, channel="each", model=built(V6), transcript=text)
    assert found == [Cue(5, 7, "channel_1", "bye")]
    assert "takes a folder" in refusal("diarize", calls, *options)
    assert "add --out-dir" in refusal("diarize", calls, "--format", "srt")
    text.write_text("1\n00:10:00,000 --> 00:10:01,000\nlate")
    assert "goes on after" in cli("diarize", audio, *options).err
