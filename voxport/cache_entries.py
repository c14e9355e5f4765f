"""Cached files with checksums, so that a damaged one is filled again and never used."""

import hashlib
from contextlib import suppress
from pathlib import Path

from voxport.storage import atomic_write


def write_entry(path: Path, content: bytes) -> None:
    atomic_write(path, content)
    atomic_write(_get_checksum_path(path), hashlib.sha256(content).digest())


def read_entry(path: Path) -> bytes | None:
    """None if the entry is missing or does not match its checksum."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if hashlib.sha256(content).digest() == _get_checksum_path(path).read_bytes():
            return content
    return None


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")
