"""manifest.json: where a folder's files came from, and what was checked about each."""

import json
import math
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from voxport.errors import InputError
from voxport.metadata.parity import Parity, Precision
from voxport.storage import require_file

_MAX_BYTES = 10_000_000
NAME = "manifest.json"
FORMAT_VERSION = 1
SINGLE, SEQUENCE = "model.onnx", "model.sequence.onnx"
UNKNOWN = "unknown"
# A bare name, since listed files are read and removed: nothing may point outside the folder.
type FileName = Annotated[str, Meta(pattern=r"^[^/\\]+\.\w+$")]


def name_at_rate(rate: int) -> str:
    return f"model.{rate / 1000:g}k.onnx"


class Credit(Struct, frozen=True):
    author: str = UNKNOWN
    licence: str = UNKNOWN
    copyright: str = ""


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The weights. A pinned source has `url`, and a checkpoint from the hub has `hub_id`."""

    sha256: str
    credit: Credit
    url: str = ""
    path: str = ""  # of a local checkpoint; only release 0.2.0 and earlier wrote it
    hub_id: str = ""
    revision: str = ""
    note: str = ""


class Compilation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an NPU's compiler made of a graph. Counts leave out input and output operators."""

    platform: str
    toolkit_version: str
    npu_operators: dict[str, int]
    cpu_operators: dict[str, int]
    file_bytes: int
    weight_bytes: int
    internal_bytes: int
    int8_weight_share: float
    # The compiler's own estimate for one call. It gives one for only some of the operators.
    estimated_cycles: int = 0
    estimated_operators: int = 0

    def __str__(self) -> str:
        on_cpu = ", ".join(f"{count} {kind}" for kind, count in self.cpu_operators.items())
        int8 = f" ({self.int8_weight_share:.0%} int8)" if self.int8_weight_share else ""
        cycles = (
            f"the compiler's estimate is {self.estimated_cycles:,} cycles a call, which counts "
            f"only {self.estimated_operators} of the operators; "
        ) * bool(self.estimated_cycles)
        return (
            f"{self.file_bytes / 1e6:.2f} MB from toolkit {self.toolkit_version}; "
            f"{sum(self.npu_operators.values())} operators on the NPU, "
            f"and on the CPU {on_cpu or 'none'}; {self.weight_bytes / 1e6:.2f} MB of weights{int8} "
            f"and {self.internal_bytes / 1e6:.2f} MB of internal memory; {cycles}"
            "run in the simulator only"
        )


class Companion(Struct, frozen=True):
    """A further file that was written with a model's, such as its weights."""

    sha256: str
    size: int


class FileRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    sha256: str
    size: int
    precision: Precision
    fingerprint: str  # of everything that went into the file: when it differs, the file is rebuilt
    parity: list[Parity]
    made_from: str = ""  # the file of this folder that it was derived from
    reference: str = ""  # that an export was checked against
    layers: dict[str, str] = {}
    compilation: Compilation | None = None
    companions: dict[FileName, Companion] = {}


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str
    source: Source
    tools: dict[str, str]
    files: dict[FileName, FileRecord]


class _Versioned(Struct):
    format_version: int


def format_version(text: str) -> int:
    """It is read alone, since the other fields of a newer format may differ."""
    return msgspec.json.decode(text, type=_Versioned).format_version


def read(folder: Path) -> Manifest | None:
    """None also where the file is another program's: web apps and NeMo use the same name."""
    path = folder / NAME
    if not path.is_file():
        return None
    require_file(path, "manifest", _MAX_BYTES)
    content = path.read_bytes()
    if b"format_version" not in content.replace(b"\0", b""):  # ours in UTF-16 is an error below
        return None
    try:
        text = content.decode("utf-8-sig")
        if (version := format_version(text)) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this voxport reads up to "
                f"{FORMAT_VERSION}. Upgrade voxport."
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a voxport manifest: {error}. Restore it, or move it away."
        ) from error


def as_json(value: object) -> bytes:
    """A file name that is not UTF-8 comes out with escapes, as os.fsdecode gives it."""
    text = json.dumps(
        _finite(msgspec.to_builtins(value, enc_hook=str)), indent=2, ensure_ascii=False
    )
    return f"{text}\n".encode(errors="backslashreplace")


def _finite(value: object) -> object:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_finite, value)]
    return None if isinstance(value, float) and not math.isfinite(value) else value
