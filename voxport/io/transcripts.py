"""Transcripts: reading one, and finding each recording's in a folder."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from voxport.errors import InputError, as_input_error
from voxport.io.finding import plain_name
from voxport.io.recording import Recording
from voxport.io.subtitles import read_cues
from voxport.io.text import read_text
from voxport.spans import Cue, Word
from voxport.storage import files_below

_MAX_BYTES = 100_000_000
_SUFFIXES = (".json", ".vtt", ".srt")  # Whisper writes all three, and only the first times words
type _Time = Annotated[float, Meta(ge=0, le=1e9)]


class _Word(Struct):
    word: str = ""
    text: str = ""  # whisper-timestamped's name for it
    start: float | None = None  # WhisperX leaves out the times of a word that it cannot align
    end: float | None = None


class _Segment(Struct):
    start: _Time
    end: _Time
    text: str
    words: list[_Word] | None = None


class _Milliseconds(Struct):
    start: _Time = field(name="from")
    end: _Time = field(name="to")


class _CppSegment(Struct):
    offsets: _Milliseconds
    text: str


class _Whisper(Struct):
    segments: list[_Segment] | None = None
    transcription: list[_CppSegment] | None = None  # whisper.cpp's


def read_transcript(path: Path) -> list[Cue]:
    """The cues that hold text, in the order of their starts. The content tells the format."""
    text = read_text(path, "transcript", _MAX_BYTES)
    is_json = text.lstrip().startswith(("{", "["))
    cues = _whisper_cues(text, path) if is_json else read_cues(text, path)
    spoken = (cue._replace(text=cue.text.strip()) for cue in cues if cue.text.strip())
    return sorted(spoken, key=lambda cue: cue.start)


def _whisper_cues(text: str, path: Path) -> Iterator[Cue]:
    kinds = ValueError, RecursionError, OverflowError, msgspec.ValidationError
    with as_input_error(f"{path} is not Whisper's JSON", *kinds):
        # Python's own parser, because Whisper writes NaN among its scores.
        data = json.loads(text, parse_constant=lambda _: None)
        found = msgspec.convert({"segments": data} if isinstance(data, list) else data, _Whisper)
        msgspec.json.encode(found)  # refuses half of a surrogate pair, which no output could hold
    if found.segments is None and found.transcription is None:
        raise InputError(f'{path} is not Whisper\'s JSON: it has no "segments".')
    for s in found.transcription or ():
        yield _cue(_Segment(s.offsets.start / 1000, s.offsets.end / 1000, s.text))
    yield from map(_cue, found.segments or ())


def _cue(segment: _Segment) -> Cue:
    """A word without times is placed where the one before it ends."""
    timed = [w for w in segment.words or () if w.start is not None and 0 <= w.start <= 1e9]
    words, end = [], (timed[0].start or 0.0) if timed else 0.0
    for word in (segment.words or ()) if timed else ():
        start = end if word.start is None else min(max(word.start, 0), 1e9)
        end = min(max(word.end or start, start), 1e9)
        if text := (word.word or word.text).strip():
            words.append(Word(start, end, text))
    return Cue(segment.start, max(segment.start, segment.end), "", segment.text, tuple(words))


def with_transcripts(
    recordings: Sequence[Recording], given: Path, skip: Callable[[Path], bool]
) -> list[Recording]:
    """Each recording with its transcript, or with the folder itself if that holds none for it."""
    given = given.absolute()
    files = {r.source for r in recordings if isinstance(r.source, Path)}
    if not os.path.isdir(given):  # noqa: PTH112
        read_transcript(given)
        # Several excerpts of one file share its transcript.
        if len(files) + sum(not isinstance(r.source, Path) for r in recordings) > 1:
            raise InputError("with several recordings, `transcript` takes a folder.")
        return [replace(recording, transcript=given) for recording in recordings]

    by_name = defaultdict(list)
    for path in files_below(given, _SUFFIXES):
        if not skip(path):
            by_name[_key(path.stem)].append(path)
    if not by_name:
        raise InputError(f"{given} holds no transcripts: {', '.join(_SUFFIXES)}.")
    stems = Counter(_key(file.stem) for file in files)

    def transcript(recording: Recording) -> Path:
        file = recording.source if isinstance(recording.source, Path) else Path(recording.name)
        homes = file.absolute().parent.parts[::-1]

        def rank(path: Path) -> tuple[int, int]:
            shared = len([*takewhile(bool, map(eq, homes, path.parent.parts[::-1], strict=False))])
            return -shared, _SUFFIXES.index(path.suffix.lower())

        # whisper.cpp appends its suffix to the recording's own.
        namesakes = [*by_name[_key(file.stem)], *by_name[_key(file.name)]]
        if stems[_key(file.stem)] > 1:  # then only the name of its folder tells whose it is
            namesakes = [path for path in namesakes if rank(path)[0]]
        own = _key(recording.name) not in (_key(file.stem), _key(file.name))
        found = sorted({*((own and by_name[_key(recording.name)]) or namesakes)}, key=rank)
        if len(found) > 1 and rank(found[0]) == rank(found[1]):
            raise InputError(f"{found[0]} and {found[1]} could both be the text of {recording}.")
        return found[0] if found else given

    return [replace(recording, transcript=transcript(recording)) for recording in recordings]


def cues_of(recording: Recording, transcript: Path) -> list[Cue]:
    """For an excerpt of a file, only the cues whose middle lies in it."""
    if transcript.is_dir():
        raise InputError(f"{transcript} holds no transcript of {recording}.")
    start, end = recording.offset, recording.offset + (recording.duration or float("inf"))
    return [cue for cue in read_transcript(transcript) if start <= (cue.start + cue.end) / 2 < end]


def _key(name: str) -> str:
    return plain_name(name).lower()
