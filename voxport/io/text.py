"""Text files as people save them."""

from collections.abc import Iterator
from pathlib import Path

from voxport.errors import InputError
from voxport.storage import require_file

MAX_BYTES = 1_000_000_000


def read_text(path: Path, what: str, max_bytes: int = MAX_BYTES) -> str:
    require_file(path, what, max_bytes)
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds NUL bytes. Save it again as UTF-8.")
    return text


def lines(path: Path, what: str, max_bytes: int = MAX_BYTES) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, after its place for an error message."""
    for number, raw in enumerate(read_text(path, what, max_bytes).split("\n"), 1):
        # Files joined with `cat` have a BOM in the middle.
        line = raw.lstrip("\ufeff").strip()
        if line and not line.startswith(("#", ";;")):
            yield f"{path}, line {number}", line
