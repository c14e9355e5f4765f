"""The files that an ONNX model's weights are stored in."""

from collections.abc import Iterator
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import Message
from onnx import TensorProto

from voxport.errors import InputError
from voxport.storage import MAX_MODEL_BYTES


def find_data_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    """Check that they exist and fit the size limit, without reading them."""
    files = sorted({_locate(tensor, path) for tensor in _find_external_tensors(model)})
    if sum(file.stat().st_size for file in (path, *files)) > MAX_MODEL_BYTES:
        raise _build_size_error(path)
    return files


def inline_data(model: onnx.ModelProto, path: Path) -> None:
    """onnx's own loader refuses links, of which the Hugging Face cache consists."""
    remaining_bytes = MAX_MODEL_BYTES  # many tensors can name the same bytes
    for tensor in _find_external_tensors(model) if find_data_files(model, path) else ():
        fields = {entry.key: entry.value for entry in tensor.external_data}
        file, offset = _locate(tensor, path), int(fields.get("offset", 0))
        available_bytes = file.stat().st_size - offset
        length = int(fields.get("length", available_bytes))
        if offset < 0 or not 0 <= length <= available_bytes:
            raise InputError(f"{file} is truncated: it lacks {tensor.name} of {path.name}.")
        if (remaining_bytes := remaining_bytes - length) < 0:
            raise _build_size_error(path)
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _find_external_tensors(message: Message) -> Iterator[TensorProto]:
    """At any depth: in initializers, attributes, branches and local functions."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in value if field.is_repeated else [value]:
                    yield from _find_external_tensors(child)


def _locate(tensor: TensorProto, path: Path) -> Path:
    location = PurePath(next((e.value for e in tensor.external_data if e.key == "location"), ""))
    file = path.parent / location
    # As in onnxruntime, a link may also lead to the directory that a linked graph really lies in.
    roots = path.parent.resolve(), path.resolve().parent
    if not (file.is_file() and any(map(file.resolve().is_relative_to, roots))):
        raise InputError(
            f"{path} keeps its weights in a file that is missing or outside its folder: {location}."
        )
    return file


def _build_size_error(path: Path) -> InputError:
    return InputError(
        f"the model {path} with its external data is over {MAX_MODEL_BYTES / 1e6:,g} MB, the limit."
    )
