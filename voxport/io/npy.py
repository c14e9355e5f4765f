"""A float32 matrix as a .npy file, written block by block."""

from collections.abc import Iterable
from typing import IO

import numpy as np

from voxport.arrays import Array


def write_rows(file: IO[bytes], blocks: Iterable[Array], width: int) -> int:
    """Returns the number of rows. NumPy pads a header so that it can be rewritten with more."""

    def write_header(rows: int) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)

    write_header(rows := 0)
    for block in blocks:
        file.write(np.ascontiguousarray(block, "<f4").data)
        rows += len(block)
    write_header(rows)
    return rows


def read_shape(file: IO[bytes]) -> tuple[int, ...]:
    """Leaves the file at its first value."""
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)[0]
