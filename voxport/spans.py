"""What users get back: segments of speech, speakers' turns, and a transcript's cues."""

from collections.abc import Container, Mapping
from itertools import count
from typing import NamedTuple, cast


class Segment(NamedTuple):
    """Seconds from the start of the recording."""

    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.start:.3f} -- {self.end:.3f}"


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str

    def __str__(self) -> str:
        return f"{Segment(self.start, self.end)} {self.speaker}"


class Word(NamedTuple):
    start: float
    end: float
    word: str


class Cue(NamedTuple):
    """A part of a transcript, with its speaker. `words` is empty if the transcript times none."""

    start: float
    end: float
    speaker: str
    text: str
    words: tuple[Word, ...] = ()

    def __str__(self) -> str:
        return f"{Turn(*self[:3])} {self.text}"


def speaker_name(number: int) -> str:
    return f"speaker_{number:02d}"


def numbered_turns(
    speakers: Mapping[int, list[tuple[float, float]]],
    names: Mapping[int, str] | None = None,
    reserved: Container[str] = (),
) -> list[Turn]:
    """Each speaker's spans as turns. Those without a name are numbered in order of arrival."""
    numbered = (name for name in map(speaker_name, count()) if name not in reserved)
    turns: list[Turn] = []
    for spans, label in sorted((spans, label) for label, spans in speakers.items() if spans):
        name = (names or {}).get(label) or next(numbered)
        turns += (Turn(start, end, name) for start, end in spans)
    return sorted(turns)


def moved[Span: Segment | Turn](span: Span, start: float, end: float) -> Span:
    return cast(Span, span._replace(start=start, end=end))
