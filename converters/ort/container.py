"""Reading ORT files."""

from collections import Counter
from pathlib import Path
from typing import cast, get_args

from voxport.errors import InputError
from voxport.metadata.model_file import PRECISION_KEY, ModelFile
from voxport.metadata.parity import Precision
from voxport.runtime.runner import OnnxRunner
from voxport.storage import MAX_MODEL_BYTES, require_file

FORMAT = "ort"
_IDENTIFIER, _IDENTIFIER_AT = b"ORTM", 4


def operators_path(path: Path) -> Path:
    """The list for a minimal build, under the name that onnxruntime's own converter gives it."""
    return path.with_suffix(".required_operators.config")


def runner(path: Path, threads: int = 1) -> OnnxRunner:
    require_file(path, "model", MAX_MODEL_BYTES)
    with path.open("rb") as file:
        if not file.read(_IDENTIFIER_AT + len(_IDENTIFIER)).endswith(_IDENTIFIER):
            raise InputError(f"{path} is not an ORT file. `voxport convert ort` writes one.")
    return OnnxRunner(path, threads)


def describe(path: Path) -> ModelFile:
    opened = runner(path)
    stated = cast(Precision, opened.metadata.get(PRECISION_KEY))
    return ModelFile(
        format=FORMAT,
        size=path.stat().st_size,
        precision=stated if stated in get_args(Precision.__value__) else _stored_precision(path),
        signature=opened.signature,
        metadata=dict(opened.metadata),
    )


def _stored_precision(path: Path) -> Precision:
    """Of someone else's file, which states none."""
    from voxport.converters.ort.tools import format_tools
    from voxport.metadata.precision import classify_weights

    session = format_tools().ort_model_processor.fbs.InferenceSession.InferenceSession
    graph = session.GetRootAs(path.read_bytes()).Model().Graph()
    tensors = map(graph.Initializers, range(graph.InitializersLength()))
    element_counts = Counter[int]()
    for tensor in (tensor for tensor in tensors if tensor.DimsLength() > 1):
        element_counts[tensor.DataType()] += int(tensor.DimsAsNumpy().prod())
    return classify_weights(element_counts)
