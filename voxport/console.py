"""Results on stdout. Names and metadata come from outside, so they are printed as plain text.

On a terminal, long text is folded to fit. In a pipe, each row stays on one line.
"""

import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

_GAP = "  "
_LONGEST_FIGURE = 10  # only a longer word, which is a name, is ever split


def printable(text: str) -> str:
    """Control characters are spelled out, so that none of them drives the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def line(text: str) -> None:
    print(printable(text))


def paragraph(text: str, label: str = "") -> None:
    """Text that is folded beside its label."""
    # A command is left whole, so that it can be copied.
    prose, run, command = printable(text).partition(" Run: ")
    parts = _folded(prose + run + command, _width() - len(label))
    if run and len(parts) > 1:
        parts = [*_folded(prose, _width() - len(label)), f"Run: {command}"]
    print(label + f"\n{' ' * len(label)}".join(parts))


def without_blank_columns(
    columns: Sequence[str], rows: Sequence[Sequence[str]]
) -> tuple[Sequence[str], list[Sequence[str]]]:
    used = [at for at in range(len(columns)) if any(row[at] for row in rows)]
    return [columns[at] for at in used], [[row[at] for at in used] for row in rows]


def table(columns: Sequence[str], rows: Iterable[Sequence[str] | str]) -> None:
    """A string in place of a row spans the table, and the rows are then indented beneath it."""
    from rich.cells import set_cell_size

    rows = [*rows]
    cells = [[*map(printable, row)] for row in rows if not isinstance(row, str)]
    indent = _GAP * (len(cells) < len(rows))
    columns, body = without_blank_columns(columns, cells)
    widths, remaining = _widths(columns, body, _width() - len(indent)), iter(body)

    def show(row: Sequence[str]) -> None:
        for parts in zip_longest(*map(_folded, row, widths, strict=True), fillvalue=""):
            print((indent + _GAP.join(map(set_cell_size, parts, widths, strict=True))).rstrip())

    show(columns)
    for row in rows:
        if isinstance(row, str):
            paragraph(row.removeprefix(_GAP), _GAP * row.startswith(_GAP))
        else:
            show(next(remaining))


def _widths(columns: Sequence[str], body: Sequence[Sequence[str]], room: int) -> list[int]:
    """Headers are folded first, and then the widest cells."""
    from rich.cells import cell_len

    room -= len(_GAP) * (len(columns) - 1)
    by_column = [*zip(columns, *body, strict=True)]
    widths = [max(map(cell_len, texts)) for texts in by_column]
    if sum(widths) > room:
        widths = [max(map(cell_len, [*head.split(), *cells])) for head, *cells in by_column]
    words = [max(map(cell_len, " ".join(texts).split())) for texts in by_column]
    while sum(widths) > room and (
        loose := [at for at, word in enumerate(words) if widths[at] > min(word, _LONGEST_FIGURE)]
    ):
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else sys.maxsize


def _folded(text: str, width: int) -> list[str]:
    if text.isascii() and len(text) <= width:
        return [text]
    from rich.console import Console
    from rich.text import Text

    return [part.plain.rstrip() for part in Text(text).wrap(Console(), max(width, 2))]
