"""The .rknn container, read without Rockchip's toolkit, and the metadata string inside it."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from voxport.errors import InputError
from voxport.metadata.model_file import PRECISION_KEY, PRODUCER_KEY, ModelFile
from voxport.signature import Signature, Tensor
from voxport.storage import MAX_MODEL_BYTES, require_file

MAX_STRING_BYTES = 1023  # the runtime copies it into a char[1024]
_MAGIC = b"RKNN"
_HEADER_BYTES = 64


class _Type(Struct):
    qnt_type: str = ""


class _Tensor(Struct):
    url: str
    size: tuple[int, ...]
    dtype: _Type


class _Trailer(Struct):
    input_num: int
    norm_tensor: list[_Tensor]
    target_platform: list[str]
    version: str


def custom_string(metadata: Mapping[str, str]) -> str:
    """`key=value;key=value`. sherpa-onnx ends the process on anything else."""
    for key, value in metadata.items():
        for character in ";=\0":
            if character in key + value:
                raise InputError(
                    f"the metadata entry {key!r}: {value[:60]!r} holds {character!r}, which an "
                    "RKNN custom_string cannot carry. Change or remove it in the ONNX file."
                )
    text = ";".join(f"{key}={value}" for key, value in metadata.items())
    if (size := len(text.encode())) > MAX_STRING_BYTES:
        raise InputError(
            f"the metadata takes {size:,} bytes, and an RKNN custom_string holds "
            f"{MAX_STRING_BYTES:,}. Shorten it in the ONNX file."
        )
    return text


def read(path: Path) -> ModelFile:
    require_file(path, "model", MAX_MODEL_BYTES)
    try:
        return describe(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not a whole RKNN file: {error}.") from error


def describe(content: bytes) -> ModelFile:
    """The layout: a header that gives the body's size, the body, then JSON after its size."""
    if not content.startswith(_MAGIC):
        raise ValueError("it does not start with RKNN")
    body_end = _HEADER_BYTES + int.from_bytes(content[16:24], "little")
    json_size = int.from_bytes(content[body_end : body_end + 8], "little")
    try:
        trailer = msgspec.json.decode(content[body_end + 8 :][:json_size], type=_Trailer)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError("its list of tensors is missing or cut short") from error
    tensors = tuple(
        Tensor(item.url, item.size, item.dtype.qnt_type or _find_dtype(content, item.url))
        for item in trailer.norm_tensor
    )
    metadata = _metadata(content)
    quantized = metadata.get(PRECISION_KEY) == "int8" or any(t.dtype == "int8" for t in tensors)
    return ModelFile(
        format="rknn",
        size=len(content),
        precision="int8" if quantized else "fp16",
        signature=Signature(tensors[: trailer.input_num], tensors[trailer.input_num :]),
        metadata=metadata,
        platforms=trailer.target_platform,
        toolkit_version=trailer.version,
    )


def _find_dtype(content: bytes, name: str) -> str:
    """The trailer gives only quantized types. JSON inside the body has the others."""
    for dtype in ("int64", "int32", "bool"):
        if f'{json.dumps(name)}: {{"dtype": "{dtype}"'.encode() in content:
            return dtype
    return "float16"


def _metadata(content: bytes) -> dict[str, str]:
    """The body's schema is not published, but the string sits in it once: after its length,
    before a zero, and with a key that we or sherpa-onnx's scripts always write."""
    for key in (PRODUCER_KEY, "model_type"):
        inside = content.rfind(f"{key}=".encode())
        end = content.find(b"\0", inside)
        for start in range(inside, max(end - MAX_STRING_BYTES, 4) - 1, -1):
            if int.from_bytes(content[start - 4 : start], "little") == end - start:
                fields = content[start:end].decode(errors="replace").split(";")
                return {name: value for name, _, value in (f.partition("=") for f in fields)}
    return {}
