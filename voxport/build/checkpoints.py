"""Where local checkpoints are. Only the cache knows, since a model's folder may be published."""

import os
from pathlib import Path

from voxport.metadata.manifest import Source
from voxport.storage import atomic_write, cache_dir, fingerprint


def remember(sha256: str, path: Path) -> None:
    content = os.fsencode(path.resolve())
    atomic_write(_notes(sha256) / fingerprint(content), content)


def places_of(source: Source) -> list[Path]:
    """Where these weights have been seen. Any of the files may since have gone or changed."""
    seen = [os.fsdecode(note.read_bytes()) for note in sorted(_notes(source.sha256).glob("[!.]*"))]
    return [Path(path) for path in (source.path, *seen) if path]


def _notes(sha256: str) -> Path:
    return cache_dir("checkpoints") / fingerprint(sha256)
