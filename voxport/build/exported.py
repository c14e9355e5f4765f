"""Where models were exported to, so that a name finds one from any working folder."""

import os
from contextlib import suppress
from pathlib import Path

from voxport.metadata import manifest
from voxport.storage import atomic_write, cache_dir, fingerprint

DEFAULT_BUILD = Path("build")


def remember(folder: Path) -> None:
    home = folder.resolve()
    atomic_write(cache_dir("exported") / fingerprint(home), os.fsencode(home))


def remembered(build_dir: Path = DEFAULT_BUILD) -> list[Path]:
    """The folders that still hold a model, the latest export first. A `build_dir` that the user
    chose is the only place to look, so there are none for it."""
    dated = []
    for note in cache_dir("exported").glob("[!.]*") if build_dir == DEFAULT_BUILD else ():
        with suppress(FileNotFoundError, PermissionError):
            if ((home := Path(os.fsdecode(note.read_bytes()))) / manifest.NAME).is_file():
                dated.append((note.stat().st_mtime_ns, home))
    return [home for _, home in sorted(dated, reverse=True)]
