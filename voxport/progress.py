"""Progress bars on stderr. Only the command line turns them on, and only for a terminal."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TextIO

from voxport.console import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 1.0  # shorter work shows no bar, and so never imports rich

_terminal: TextIO | None = None
_bars: Progress | None = None


@contextmanager
def enabled() -> Iterator[None]:
    global _terminal
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    # A copy of stderr, on which the bars keep moving while a library is silenced.
    copy = os.dup(sys.stderr.fileno())
    with os.fdopen(copy, "w", encoding=sys.stderr.encoding, errors="backslashreplace") as _terminal:
        try:
            yield
        finally:
            _terminal = None
            _stop()  # an error can leave a task open in a generator


def is_shown() -> bool:
    return _terminal is not None


def note(text: str) -> None:
    """A line on stderr, above any bars."""
    if _bars:
        _bars.console.out(text, highlight=False)
    elif sys.stderr:
        print(text, file=sys.stderr, flush=True)


class Stdout(io.StringIO):
    """For whole lines of results. If stdout is the terminal too, they go above the bars."""

    def __init__(self) -> None:
        super().__init__()
        # A transcript may hold any letter, and a pipe on Windows would take only its code page's.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)

    def write(self, text: str) -> int:
        if _bars and sys.stdout.isatty():
            note(text.removesuffix("\n"))
        else:
            sys.stdout.write(text)
        return len(text)

    def flush(self) -> None:
        sys.stdout.flush()


@contextmanager
def task(
    text: str, total: float | None = None, unit: str = ""
) -> Iterator[Callable[[float], None]]:
    """Shows a bar at once, and gives the function that moves it on. Tasks may be nested."""
    global _bars
    if _terminal is None:
        yield lambda amount: None
        return
    bars = _bars = _bars or _start(_terminal)
    done = 0.0

    def count() -> str:
        return f"{done:,.0f}/{total:,.0f} {unit}" if total else f"{done:,.0f} {unit}" * bool(unit)

    number = bars.add_task(printable(text), total=total, count=count())

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        bars.update(number, completed=done, count=count())

    try:
        yield advance
    finally:
        if len(bars.tasks) == 1:
            _stop()
        bars.remove_task(number)


@contextmanager
def tracked[Item](
    items: Iterable[Item],
    text: str,
    total: float | None,
    unit: str,
    amount: Callable[[Item], float] = lambda item: 1,
    *,
    eager: bool = False,
) -> Iterator[Iterator[Item]]:
    """The same items, with a bar once they turn out to be slow. An `eager` bar does not wait if
    others are already shown."""
    with ExitStack() as stack:

        def counted() -> Iterator[Item]:
            due, pending = time.monotonic() + _PATIENCE_SECONDS, 0.0
            advance = stack.enter_context(task(text, total, unit)) if eager and _bars else None
            for item in items:
                yield item
                pending += amount(item)
                if advance is None and time.monotonic() > due:
                    advance = stack.enter_context(task(text, total, unit))
                if advance:
                    advance(pending)
                    pending = 0

        yield counted() if _terminal else iter(items)


def _start(terminal: TextIO) -> Progress:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    name = Column(no_wrap=True, overflow="ellipsis", max_width=36)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=name),
        progress.BarColumn(bar_width=16),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        console=Console(file=terminal),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.start()
    return bars


def _stop() -> None:
    global _bars
    if _bars:
        _bars.stop()
    _bars = None
