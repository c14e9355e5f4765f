"""OpenVINO's IR: a graph in an .xml file, and its weights in a .bin file of the same stem."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from voxport.converters.openvino.library import core, openvino, reporting
from voxport.errors import InputError, as_input_error
from voxport.metadata.model_file import ModelFile
from voxport.metadata.parity import Precision
from voxport.signature import Signature, Tensor
from voxport.storage import MAX_MODEL_BYTES, require_file

FORMAT = "openvino"
_SECTION = "voxport"  # of the model's rt_info


class Content(NamedTuple):
    xml: bytes
    weights: bytes


class Loaded(NamedTuple):
    model: Any  # an openvino.Model
    file: ModelFile


def weights_path(path: Path) -> Path:
    return path.with_suffix(".bin")


def serialize(model: Any, metadata: Mapping[str, str], precision: Precision) -> Content:
    # As JSON, since a key of the user's need not be a valid name in XML.
    model.set_rt_info(msgspec.json.encode(metadata).decode(), [_SECTION, "metadata"])
    model.set_rt_info(precision, [_SECTION, "precision"])
    # The graph names its weights, so that its own hash stands for both files.
    digest = hashlib.sha256(_saved(model).weights).hexdigest()
    model.set_rt_info(digest, [_SECTION, "weights_sha256"])
    return _saved(model)


def _saved(model: Any) -> Content:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        openvino().save_model(model, path, compress_to_fp16=False)
        return Content(path.read_bytes(), weights_path(path).read_bytes())


def read(path: Path) -> Loaded:
    openvino()
    require_file(path, "model", MAX_MODEL_BYTES)
    require_file(weights_path(path), "model's weights file", MAX_MODEL_BYTES)
    return load(Content(path.read_bytes(), weights_path(path).read_bytes()), path)


def load(content: Content, path: Path) -> Loaded:
    weights = openvino().Tensor(np.frombuffer(content.weights or b"\0", np.uint8).copy())
    with reporting(f"read {path} with {weights_path(path).name}"):
        model = core().read_model(content.xml, weights)

    def stated(key: str) -> str:
        place = [_SECTION, key]
        return str(model.get_rt_info(place).astype(str)) if model.has_rt_info(place) else ""

    if stated("weights_sha256") not in ("", hashlib.sha256(content.weights).hexdigest()):
        raise InputError(
            f"{weights_path(path)} does not hold the weights that {path.name} was written with. "
            "Copy the two files together, or convert the model again."
        )
    with as_input_error(f"the metadata of {path} is not valid", msgspec.MsgspecError):
        metadata = msgspec.json.decode(stated("metadata") or "{}", type=dict[str, str])
        precision = msgspec.convert(stated("precision") or _stored_precision(model), Precision)
    file = ModelFile(
        format=FORMAT,
        size=sum(map(len, content)),
        precision=precision,
        signature=Signature((*map(_tensor, model.inputs),), (*map(_tensor, model.outputs),)),
        metadata=metadata,
    )
    return Loaded(model, file)


def _stored_precision(model: Any) -> Precision:
    """Of someone else's file, which states none."""
    constants = (op for op in model.get_ops() if op.get_type_name() == "Constant")
    types = {op.get_element_type().get_type_name() for op in constants if len(op.shape) > 1}
    return "int8" if types & {"i8", "u8"} else "fp16" if "f16" in types else "fp32"


def _tensor(port: Any) -> Tensor:
    axes = port.partial_shape if port.partial_shape.rank.is_static else ()
    shape = tuple(axis.get_length() if axis.is_static else "?" for axis in axes)
    name = port.any_name if port.names else port.node.friendly_name
    return Tensor(name, shape, np.dtype(port.element_type.to_dtype()).name)
