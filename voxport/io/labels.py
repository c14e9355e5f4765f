"""RTTM and UEM files."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from voxport.errors import InputError
from voxport.io.text import lines
from voxport.spans import Segment, Turn
from voxport.storage import files_below

_MAX_SECONDS = 1e7
_OTHER_TYPES = """A/P CB EDIT FILLER IP LEXEME NO_RT_METADATA NON-LEX NON-SPEECH NOSCORE SEGMENT
    SPKR-INFO SU""".split()  # noqa: SIM905


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Turns by recording, from a file or from every .rttm file in a folder."""
    if not path.is_dir():
        return _turns(path)
    # An empty file stands for a recording in which nobody speaks.
    return _joined({file: _turns(file) or {file.stem: []} for file in files_of(path, ".rttm")})


def read_uem(path: Path) -> dict[str, list[Segment]]:
    """The regions to score, by recording."""
    return _joined({file: _regions(file) for file in files_of(path, ".uem")})


def _turns(file: Path) -> dict[str, list[Turn]]:
    turns = defaultdict(list)
    for place, line in lines(file, "RTTM file"):
        kind, *fields = line.split()
        if kind.upper() in _OTHER_TYPES:
            continue
        if kind.upper() != "SPEAKER" or not 7 <= len(fields) <= 9:
            raise InputError(
                f"{place} is not an RTTM line such as `SPEAKER call 1 6.69 0.43 <NA> <NA> ann "
                "<NA> <NA>`. Names cannot hold spaces."
            )
        start, length = _seconds(fields[2], place), _seconds(fields[3], place)
        turns[fields[0]].append(Turn(start, start + length, fields[6]))
    return dict(turns)


def _regions(file: Path) -> dict[str, list[Segment]]:
    regions = defaultdict(list)
    for place, line in lines(file, "UEM file"):
        fields = line.split()
        if len(fields) != 4:
            raise InputError(f"{place} is not a UEM line such as `call 1 0.0 30.0`.")
        start, end = _seconds(fields[2], place), _seconds(fields[3], place)
        if end < start:
            raise InputError(f"{place} ends before it starts.")
        regions[fields[0]].append(Segment(start, end))
    return dict(regions)


def _joined[Labels](by_file: Mapping[Path, Mapping[str, Labels]]) -> dict[str, Labels]:
    """Two labellings of one recording must never add up to one with twice the speakers."""
    owners: dict[str, Path] = {}
    for file, names in by_file.items():
        for name in names:
            if not (other := owners.setdefault(name, file)).samefile(file):
                raise InputError(
                    f"{other} and {file} both label {name!r}. Name a file or a folder that holds "
                    "only one of them."
                )
    return {name: by_file[file][name] for name, file in owners.items()}


def files_of(path: Path, suffix: str) -> list[Path]:
    files = files_below(path, [suffix]) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no {suffix} files.")
    return files


def _seconds(field: str, place: str) -> float:
    with suppress(ValueError):
        if 0 <= float(field) <= _MAX_SECONDS:
            return float(field)
    raise InputError(f"{place} has {field[:40]!r} in place of seconds such as 6.69.")
