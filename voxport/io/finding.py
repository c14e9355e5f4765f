"""From what a user names to recordings, each with a name of its own."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io.containers import SUFFIXES
from voxport.io.lists import Entry, kaldi_entries, nemo_entries
from voxport.io.recording import STDIN, Recording
from voxport.io.samples import require_channel
from voxport.storage import files_below

type One = str | os.PathLike[str] | Array | Recording
type Audio = One | Iterable[One]

_UNSAFE = re.compile(r"[\s/\\]|^\.|^$")
_LISTS = {".scp": kaldi_entries, ".jsonl": nemo_entries, ".json": nemo_entries}


def is_one(audio: Audio) -> bool:
    """Whether `audio` names one recording, rather than a corpus that may happen to hold one."""
    if isinstance(audio, str | os.PathLike):
        return not Path(audio).is_dir() and Path(audio).suffix.lower() not in _LISTS
    return isinstance(audio, np.ndarray | Recording)


def find(
    audio: Audio,
    channel: int | None = None,
    sample_rate: int = 16_000,
    is_output: Callable[[Path], bool] = lambda path: False,
) -> list[Recording]:
    """The recordings that `audio` names, in its order. None is opened yet, so a bad one stops no
    other. A file in a folder is no recording if it `is_output` of the command itself."""
    items = [audio] if isinstance(audio, str | os.PathLike | np.ndarray | Recording) else [*audio]
    given: dict[int | Entry, Recording | Entry] = {}
    for place, item in enumerate(items):
        if isinstance(item, Recording):
            own = item.channel if channel is None else channel
            given[place] = replace(item, name=plain_name(item.name), channel=own, transcript=None)
        elif isinstance(item, str | os.PathLike):
            for entry in _entries(Path(item), is_output):
                # A file that is named twice is taken once.
                given[entry._replace(path=Path(os.path.abspath(entry.path)))] = entry  # noqa: PTH100
        else:
            name = f"audio{place}" if len(items) > 1 else "audio"
            given[place] = Recording(item, name, sample_rate, channel)
    names = map(plain_name, _names([key for key in given if isinstance(key, Entry)]))
    found = [
        Recording(one.path, next(names), sample_rate, channel, one.offset, one.duration)
        if isinstance(one, Entry)
        else one
        for one in given.values()
    ]
    if len(found) > 1 and any(recording.is_live for recording in found):
        raise InputError("stdin is read on its own: leave out the other recordings.")
    seen: dict[str, Recording] = {}
    for recording in found:
        require_channel(recording.channel)
        if (other := seen.setdefault(recording.name.lower(), recording)) is not recording:
            raise InputError(f"{other} and {recording} would share the name {recording.name}.")
    return found


def find_existing(audio: Audio | None, channel: int | None) -> list[Recording]:
    """`find`, for a step that needs every recording and reads each more than once."""
    found = [] if audio is None else find(audio, channel)
    for recording in found:
        if recording.is_live:
            raise InputError("`audio` cannot read stdin. Name a file.")
        recording.key(exact=False)
    return found


def plain_name(name: str) -> str:
    """The name, made safe as one field of an RTTM line and as one part of a path."""
    if not name.isprintable():
        name = "".join(c if c.isprintable() else "_" for c in name)
    return _UNSAFE.sub("_", name)


def _entries(path: Path, is_output: Callable[[Path], bool]) -> Iterable[Entry]:
    if path == STDIN:
        return [Entry(path, "stdin")]
    if path.is_dir():
        found = [Entry(file) for file in files_below(path, SUFFIXES) if not is_output(file)]
    else:
        parser = _LISTS.get(path.suffix.lower())
        found = list(parser(path)) if parser else [Entry(path)]
    if not found:
        raise InputError(f"{path} holds no recordings.")
    return found


def _names(entries: list[Entry]) -> Iterator[str]:
    """A file's stem, with as much more as tells it from the others."""
    files = {entry.path for entry in entries if not entry.name}
    names = {file: file.stem for file in files}
    for depth in range(1, max((len(file.parts) for file in files), default=0) + 1):
        counts = Counter(plain_name(name).lower() for name in names.values())
        if len(counts) == len(names):
            break
        for file, name in names.items():
            if counts[plain_name(name).lower()] > 1:
                names[file] = "_".join(file.parts[-depth:])
    excerpts = Counter(entry.path for entry in entries if not entry.name)
    for entry in entries:
        if entry.name or excerpts[entry.path] == 1:
            yield entry.name or names[entry.path]
        else:
            yield f"{names[entry.path]}_{round(entry.offset * 1000):08d}"
