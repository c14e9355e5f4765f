"""Reading ONNX files, and the metadata in them."""

from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from voxport.errors import InputError, as_input_error
from voxport.metadata.external_data import inline_data
from voxport.metadata.model_file import ModelFile
from voxport.metadata.precision import infer_precision
from voxport.signature import Signature, Tensor
from voxport.storage import MAX_MODEL_BYTES, require_file


def load(path: Path) -> onnx.ModelProto:
    """With any external data moved into the graph."""
    model = read_graph(path)
    with as_input_error(f"{path} has invalid references to external data", ValueError):
        inline_data(model, path)
    return model


def read_graph(path: Path) -> onnx.ModelProto:
    """Without its external data."""
    require_file(path, "model", MAX_MODEL_BYTES)
    broken = f"{path} is not a whole ONNX file"
    if path.suffix.lower() != ".onnx":
        broken = f"this takes only ONNX files, and {path} is not an ONNX file"
    with as_input_error(broken, DecodeError, ValueError):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{broken}: it holds no graph.")
    return model


def with_metadata(model: onnx.ModelProto, metadata: Mapping[str, str]) -> onnx.ModelProto:
    helper.set_model_props(model, dict(metadata))
    return model


def describe(model: onnx.ModelProto) -> ModelFile:
    constants = {tensor.name for tensor in model.graph.initializer}
    standard = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return ModelFile(
        format="onnx",
        size=model.ByteSize(),
        precision=infer_precision(model),
        signature=Signature(
            tuple(_tensor(value) for value in model.graph.input if value.name not in constants),
            tuple(_tensor(value) for value in model.graph.output),
        ),
        metadata={entry.key: entry.value for entry in model.metadata_props},
        opset=max(standard, default=None),
        ir_version=model.ir_version,
    )


def _tensor(value: onnx.ValueInfoProto) -> Tensor:
    kind = value.type.tensor_type
    shape = tuple(d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in kind.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type).name if kind.elem_type else "other"
    return Tensor(value.name, shape, dtype)
