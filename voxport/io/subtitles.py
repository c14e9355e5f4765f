"""SRT and WebVTT.

pysubs2 reads and writes the times. It never sees the text, which it would take for SubStation's
markup: it turns `\\n` into a line break, drops braces, tags and a last line that is a number, and
joins WebVTT's notes and cue identifiers to the cue before them.
"""

import html
import re
from collections.abc import Iterator
from itertools import pairwise

from pysubs2.formats.subrip import SubripFormat
from pysubs2.formats.webvtt import WebVTTFormat

from voxport.errors import InputError
from voxport.spans import Cue, Word

# An editor may have turned the arrow's hyphens into a dash.
_TIMING = re.compile(r"\s*(-?\d+:[\d:.,]+)\s*[-\u2013\u2014]+ ?>\s*(\S*)")
_NUMBER = re.compile(r"[\d\s]*")  # of a cue, or a blank line in its place
_NOT_A_CUE = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
# Only WebVTT's own tags are markup. Whisper does not escape other text, such as <unk>.
_TAG = re.compile(r"</?(?:[cibu]|ruby|rt)(?:\.[^\s<>]*)?>|</?(?:v|lang)(?:[.\s][^<>]*)?>")
_WORD_TIME = re.compile(r"<((?:\d{1,4}:)?\d\d:\d\d\.\d{3})>")
_ENTITY = re.compile(r"&#?\w{1,32};")


def read_cues(text: str, origin: object) -> Iterator[Cue]:
    lines = text.replace("\ufeff", "").split("\n")
    is_vtt = text.lstrip().startswith("WEBVTT")
    times = {}
    for number, line in enumerate(lines):
        if found := _TIMING.match(line):
            start, end = map(_seconds, found.groups())
            if start is not None and end is not None and start <= end:
                times[number] = start, end
            elif "-->" in line and (is_vtt or _NUMBER.fullmatch(lines[number - 1])):
                raise InputError(
                    f"{origin}, line {number + 1} must hold a start and a later end, such as "
                    f"00:00:06,690 --> 00:00:07,120, not {line[:80]!r}."
                )
    if not times and not is_vtt and text.strip():
        raise InputError(f"{origin} is not SRT, WebVTT or Whisper's JSON: it has no timed cue.")
    for first, following in pairwise([*times, len(lines)]):
        body = [line.rstrip() for line in lines[first + 1 : following]]
        if following < len(lines):
            _drop_identifier(body, is_vtt)
        if is_vtt:
            blocks = (block.strip("\n") for block in "\n".join(body).split("\n\n"))
            kept = (b for at, b in enumerate(blocks) if not (at and _NOT_A_CUE.match(b)))
            yield _vtt_cue(*times[first], "\n".join(filter(None, kept)))
        else:
            yield Cue(*times[first], "", "\n".join(filter(None, body)))


def _seconds(stamp: str) -> float | None:
    for format in (SubripFormat, WebVTTFormat):
        if found := format.TIMESTAMP.fullmatch(stamp):
            return format.timestamp_to_ms(found.groups()) / 1000
    return None


def _drop_identifier(body: list[str], is_vtt: bool) -> None:
    """Removes the next cue's number or name from the lines that follow a cue's times."""
    last = max((at for at, line in enumerate(body) if line), default=None)
    if last is None:
        return
    touches_next, stands_alone = last == len(body) - 1, last > 0 and not body[last - 1]
    is_number = body[last].strip().isdigit() and not is_vtt
    if (touches_next and stands_alone) or (is_number and (touches_next or stands_alone)):
        del body[last]


def _vtt_cue(start: float, end: float, markup: str) -> Cue:
    parts = _WORD_TIME.split(_TAG.sub("", markup))
    texts = [_ENTITY.sub(lambda entity: html.unescape(entity[0]), part) for part in parts[::2]]
    edges = [start, *(min(max(_seconds(stamp) or 0, start), end) for stamp in parts[1::2]), end]
    timed = zip(pairwise(sorted(edges)), texts, strict=True)
    words = tuple(Word(*times, text.strip()) for times, text in timed if text.strip())
    return Cue(start, end, "", "".join(texts), words if len(texts) > 1 else ())


def cue_block(format: str, number: int, start: float, end: float, speaker: str, text: str) -> str:
    """One cue, with the blank line that ends it. Without text, it shows the speaker's name."""
    clock = WebVTTFormat if format == "vtt" else SubripFormat
    times = " --> ".join(clock.ms_to_timestamp(round(time * 1000)) for time in (start, end))
    # A blank line would end the cue, and SRT has no escape for a line that starts like a new one.
    lines = filter(str.strip, text.splitlines())
    text = "".join(
        (" " if _TIMING.match(line) and "-->" in line else "\n") + line for line in lines
    )[1:]
    if format == "vtt":
        name, text = (html.escape(part, quote=False) for part in (speaker, text))
        return f"{times}\n<v {name}>{text or name}\n"
    return f"{number}\n{times}\n{speaker}{': ' if text else ''}{text}\n"
