"""Matrices as a Kaldi archive, with the index that points into it."""

import io
import shutil
import struct
from collections.abc import Iterable
from pathlib import Path

from voxport.io.npy import read_shape
from voxport.storage import writing


def write_ark(path: Path, matrices: Iterable[tuple[str, bytes | Path]]) -> dict[str, int]:
    """Writes the archive from .npy files, which it removes, and returns the byte at which each
    matrix starts. Kaldi's own writer would need each matrix whole in memory."""
    offsets = {}
    with writing(path, f"the archive to {path.parent}") as archive:
        for name, matrix in matrices:
            with matrix.open("rb") if isinstance(matrix, Path) else io.BytesIO(matrix) as source:
                rows, columns = read_shape(source)
                archive.write(f"{name} ".encode())
                offsets[name] = archive.tell()
                # In Kaldi, a matrix without rows has no columns either.
                archive.write(struct.pack("<5sbibi", b"\0BFM ", 4, rows, 4, rows and columns))
                shutil.copyfileobj(source, archive)
            if isinstance(matrix, Path):
                matrix.unlink()
    return offsets
