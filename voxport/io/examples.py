"""Real inputs for a model that voxport does not know, from a .npz file."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from voxport.arrays import Array
from voxport.errors import as_input_error
from voxport.signature import Tensor

MAX_BYTES = 4_000_000_000


def read_examples(path: Path, tensors: Sequence[Tensor]) -> list[Sequence[Array]]:
    """Under each input's name is one example, or several stacked along a first axis."""
    wanted = ", ".join(map(str, tensors))
    what = f"{path} must hold examples of {wanted}, stacked under each input's name"
    with as_input_error(what, OSError, KeyError, ValueError, TypeError, EOFError, BadZipFile):
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES / 1e9:g} GB, the limit")
        with np.load(path) as stored:
            columns = [_stacked(stored[t.name], t).astype(t.dtype) for t in tensors]
        if len({len(column) for column in columns}) > 1 or not len(columns[0]):
            raise ValueError("the inputs hold different numbers of examples, or none")
    return [[np.asarray(value) for value in example] for example in zip(*columns, strict=True)]


def _stacked(values: Array, tensor: Tensor) -> Array:
    if tensor.is_static:
        return values.reshape(-1, *map(int, tensor.shape))
    return values[None] if values.ndim == len(tensor.shape) else values
