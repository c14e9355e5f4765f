"""The speakers that a user enrols: stored embeddings, or recordings of each alone."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from voxport.arguments import Paths, as_paths
from voxport.arrays import Array
from voxport.errors import InputError, as_input_error
from voxport.io.decoding import SUFFIXES
from voxport.io.finding import find, plain_name
from voxport.io.recording import Recording
from voxport.storage import files_below, require_file

_MAX_BYTES = 10_000_000
_STORED = (".npy", ".npz")


def read_profiles(
    given: Paths | Mapping[str, Array], enrol: Callable[[Recording], Array]
) -> dict[str, Array]:
    """Each speaker's embedding by name, which is a file's stem or a key."""
    found: list[tuple[str, Array]] = []
    if isinstance(given, Mapping):
        found += given.items()
    else:
        for path in as_paths(given):
            stored, recordings = _sources(path)
            found += (profile for file in stored for profile in _stored(file))
            found += ((recording.name, enrol(recording)) for recording in recordings)
    profiles = {plain_name(name): np.asarray(row, np.float32).squeeze() for name, row in found}
    if len(profiles) < len(found):
        raise InputError("two of the `profiles` have the same name.")
    return profiles


def _sources(path: Path) -> tuple[list[Path], list[Recording]]:
    """The files of embeddings and the recordings that a path names. Where a folder holds both for
    one name, the recording counts, since it suits any model."""
    if not path.is_dir():
        return ([path], []) if path.suffix.lower() in _STORED else ([], find(path))
    stored = files_below(path, _STORED)
    recordings = find(path) if not stored or files_below(path, SUFFIXES) else []
    names = {recording.name for recording in recordings}
    return [file for file in stored if plain_name(file.stem) not in names], recordings


def _stored(path: Path) -> Iterator[tuple[str, Array]]:
    require_file(path, "profile", _MAX_BYTES)
    kinds = ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile
    with as_input_error(f"{path} holds no arrays of numbers", *kinds):
        if not isinstance(stored := np.load(path), np.ndarray):
            yield from ((name, stored[name].astype(float)) for name in stored)
        elif len(rows := np.atleast_2d(stored).astype(float)) == 1:
            yield path.stem, rows
        else:
            yield from ((f"{path.stem}_{number}", row) for number, row in enumerate(rows, 1))
