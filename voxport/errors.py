"""The errors that voxport raises on purpose. Each message names the cause and the way out.

A message names an option by its Python name in backticks. The command line shows it as a flag.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class VoxportError(Exception):
    """A step could not finish."""

    exit_code = 1
    finished: Any = ()  # the results of the other items that the same call worked on


class GateError(VoxportError):
    """A file does not do what its reference does."""


class InputError(VoxportError):
    """Bad usage or bad input."""

    exit_code = 2


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__


@contextmanager
def as_input_error(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Reports a library's errors of these `kinds` as bad input: `what`, and then their cause."""
    try:
        yield
    except kinds as error:
        raise InputError(f"{what}: {first_line(error)}.") from error
