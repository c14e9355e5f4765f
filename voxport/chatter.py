"""Keeping other libraries' notices out of stdout and stderr."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path


@contextmanager
def silenced() -> Iterator[None]:
    """Discards what Python code and native code write meanwhile. Exceptions still get through."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    with ExitStack() as stack:
        void = stack.enter_context(Path(os.devnull).open("wb"))
        for descriptor in (1, 2):
            with suppress(OSError):  # it is closed
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(void.fileno(), descriptor)
        # Never closed, since a logger that is set up meanwhile goes on writing to them.
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
