"""Segments and turns as text, written as they come."""

import json
import re
from collections.abc import Iterable
from typing import TextIO

from voxport.io.channels import channel_number
from voxport.spans import Cue, Segment, Turn

SUFFIXES = {
    "text": ".txt", "json": ".json", "rttm": ".rttm", "audacity": ".txt",
    "srt": ".srt", "vtt": ".vtt",
}  # fmt: skip
FOR_ONE_RECORDING = {"audacity": "Audacity's labels", "srt": "Subtitles", "vtt": "Subtitles"}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class Writer:
    """One line or one subtitle for each span. With `named`, a text line starts with its
    recording's name. With `by_channel`, each speaker is a channel."""

    def __init__(
        self, out: TextIO, format: str, *, named: bool = False, by_channel: bool = False
    ) -> None:
        self._out, self._format, self._named, self._lines = out, format, named, 0
        self._by_channel, self._header = by_channel, "WEBVTT\n\n" if format == "vtt" else ""

    def write(self, name: str, spans: Iterable[Segment | Turn | Cue]) -> None:
        if self._header:
            self._out.write(self._header)
            self._header = ""
        for span in spans:
            self._out.write(f"{self._line(name, span)}\n")
            self._lines += 1
        self._out.flush()

    def close(self) -> None:
        if self._format == "json":
            self._out.write("]\n" if self._lines else "[]\n")

    def _line(self, name: str, span: Segment | Turn | Cue) -> str:
        start, end = _rounded_down(span.start), _rounded_down(span.end)
        label = "speech" if isinstance(span, Segment) else span.speaker
        text = span.text if isinstance(span, Cue) else ""
        channel = channel_number(label) if self._by_channel else None
        if self._format in ("srt", "vtt"):
            from voxport.io.subtitles import cue_block

            return cue_block(self._format, self._lines + 1, start, end, label, text)
        if self._format == "rttm":  # which counts channels from 1
            times = f"{start:.3f} {end - start:.3f}"
            return f"SPEAKER {name} {(channel or 0) + 1} {times} <NA> <NA> {label} <NA> <NA>"
        if self._format == "json":
            fields = {"recording": name, **span._asdict(), "start": start, "end": end}
            if isinstance(span, Cue):
                fields["words"] = [word._asdict() for word in span.words]
            if channel is not None:
                fields["channel"] = channel
            # The comma leads, so that each line is whole as soon as its span is known.
            return f"{',' if self._lines else '['} {json.dumps(fields, ensure_ascii=False)}"
        if self._format == "audacity":
            return f"{start:.3f}\t{end:.3f}\t{label}{text and ': '}{_CONTROLS.sub(' ', text)}"
        line = _CONTROLS.sub(" ", str(span._replace(start=start, end=end)))
        return f"{name} {line}" if self._named else line


def _rounded_down(seconds: float) -> float:
    """Seconds rounded down to whole milliseconds, so that none passes the recording's end."""
    return int(seconds * 1000 + 1e-6) / 1000
