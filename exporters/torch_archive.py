"""The tensors of a PyTorch or TorchScript archive, read without torch and without running it."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from voxport.arrays import Array
from voxport.errors import as_input_error

_DTYPES = {
    "BFloat16Storage": "<u2",
    "BoolStorage": "?",
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
}
_MAX_UNPACKED_BYTES = 1 << 28


class _Record(dict[str, Any]):
    """What any class or call in a pickle becomes. It only keeps what it is given."""

    name = ""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.update(state if isinstance(state, dict) else {})


# The unpickler in C allocates whatever a file's memo indices ask for.
class _InertUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> type[_Record]:
        return type("Record", (_Record,), {"name": name})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def is_torchscript(path: Path) -> bool:
    """An archive of `torch.save` has no constants.pkl."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
    return False


def read_arrays(path: Path) -> dict[str, Array]:
    what = f"{path} is not a whole PyTorch file"
    # A damaged pickle can raise anything.
    with as_input_error(what, Exception), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MB")
        root = archive.namelist()[0].split("/")[0]
        top = _InertUnpickler(archive.open(f"{root}/data.pkl")).load()
        return dict(_arrays(top, "", archive, root))


def _arrays(
    parent: dict[str, Any], prefix: str, archive: zipfile.ZipFile, root: str
) -> Iterator[tuple[str, Array]]:
    for name, value in parent.items():
        if isinstance(value, _Record) and value.name == "_rebuild_tensor_v2":
            (_, kind, key, _, count), offset, shape, strides = value.arguments[:4]
            if not count:
                continue
            flat = np.frombuffer(bytearray(archive.read(f"{root}/data/{key}")), _DTYPES[kind.name])
            if kind.name == "BFloat16Storage":  # the upper half of a float32
                flat = (flat.astype("<u4") << 16).view("<f4")
            # Unlike as_strided, this constructor refuses a view that leaves its buffer.
            steps = [stride * flat.itemsize for stride in strides]
            yield prefix + name, np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps)
        elif isinstance(value, _Record):
            yield from _arrays(value, f"{prefix}{name}.", archive, root)
