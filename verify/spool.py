"""Arrays kept on disk, so that a check's memory does not grow with the user's audio."""

import tempfile
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from voxport.arrays import Array
from voxport.errors import VoxportError
from voxport.storage import cache_dir


class Spool:
    """A file that has no name, so nothing of it outlives the process."""

    def __init__(self) -> None:
        # The system's folder for temporary files is often in memory itself.
        self._file = tempfile.TemporaryFile(dir=cache_dir(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, array: Array) -> Callable[[], Array]:
        """Returns a function that reads the array back."""
        self._file.seek(start := self.size)
        try:
            array.tofile(self._file)
        except OSError as error:
            raise VoxportError(
                f"cannot write a temporary file in {cache_dir()}: {error}."
            ) from error
        self.size += array.nbytes
        return partial(self.read, start, array.shape, array.dtype)

    def read(self, start: int, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        self._file.seek(start)
        return np.fromfile(self._file, dtype, int(np.prod(shape))).reshape(shape)
