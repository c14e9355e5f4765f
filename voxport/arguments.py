"""What the commands' functions accept, and how they work through several files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from voxport.errors import InputError, VoxportError

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Iterable[PathLike] | None


def as_paths(paths: Paths) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths or ()]


def each[Item, Result](items: Iterable[Item], work: Callable[[Item], list[Result]]) -> list[Result]:
    """The results of all items. One that fails does not stop the rest, but bad input does."""
    results: list[Result] = []
    failures: list[VoxportError] = []
    for item in items:
        try:
            results += work(item)
        except VoxportError as error:
            failures.append(error)
            if isinstance(error, InputError):
                break
    if failures:
        combined = type(failures[-1])("\n".join(map(str, failures)))
        combined.finished = results
        raise combined from failures[-1]
    return results
