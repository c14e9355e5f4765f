"""Lists of recordings: Kaldi's wav.scp and NeMo's manifests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from voxport.errors import InputError
from voxport.io.text import lines

type _Seconds = Annotated[float, Meta(ge=0, le=1e7)]


class Entry(NamedTuple):
    path: Path
    name: str | None = None
    offset: float = 0.0
    duration: float | None = None


class _NemoLine(Struct):
    audio_filepath: str
    offset: _Seconds | None = None
    duration: _Seconds | None = None
    uniq_id: str | None = None


def kaldi_entries(path: Path) -> Iterator[Entry]:
    for place, line in lines(path, "list"):
        name, *rest = line.split(None, 1)
        if line.endswith("|") or (rest and rest[0].startswith("|")):
            raise InputError(f"{place} is a shell pipe, which voxport never runs. List the file.")
        if not rest:
            raise InputError(f"{place} must hold an id and then a path, not {line[:80]!r}.")
        quoted = len(rest[0]) > 2 and rest[0][0] == rest[0][-1] and rest[0][0] in "\"'"
        yield Entry(_located(rest[0][1:-1] if quoted else rest[0], path), name)


def nemo_entries(path: Path) -> Iterator[Entry]:
    for place, line in lines(path, "manifest"):
        try:
            found = msgspec.json.decode(line, type=_NemoLine, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{place} is not a line of a NeMo manifest: {error}.") from error
        # As in NeMo, a duration of 0 or null means the rest of the file.
        file = _located(found.audio_filepath, path)
        yield Entry(file, found.uniq_id, found.offset or 0.0, found.duration or None)


def _located(text: str, listing: Path) -> Path:
    """A relative path starts from the working folder, as in Kaldi, or else from the list's."""
    file = Path(text)
    try:
        return file if file.is_file() else (listing.parent / file).absolute()
    except OSError as error:
        raise InputError(f"{listing} names {text[:80]!r}: {error.strerror}.") from error
