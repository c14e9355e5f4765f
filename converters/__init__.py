"""The registry of targets. Each is one folder, and nothing here knows a model by name."""

from pathlib import Path

from voxport.converters.onnxruntime import ONNX
from voxport.converters.openvino import OPENVINO
from voxport.converters.ort import ORT
from voxport.converters.rknn import RKNN
from voxport.converters.target import Target

TARGETS = {target.name: target for target in (ONNX, ORT, OPENVINO, RKNN)}
DEFAULT_TARGET = RKNN.name


def target_of(path: Path) -> Target:
    """By the file's suffix. Any other file is taken for ONNX."""
    return next((t for t in TARGETS.values() if t.suffix == path.suffix.lower()), ONNX)


def is_model_file(path: Path) -> bool:
    return path.suffix.lower() == target_of(path).suffix
