"""Writing metadata into a copy of an ONNX file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx

from voxport.arguments import PathLike
from voxport.build.opening import sherpa_unmet
from voxport.converters import target_of
from voxport.converters.onnxruntime import ONNX
from voxport.errors import InputError
from voxport.exporters.recognition import identify, recognise
from voxport.graph import rename, tensor_names
from voxport.metadata import onnx_file
from voxport.runtime.ports import is_integer, ports
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Signature
from voxport.storage import atomic_write, prepare_output


def set(
    file: PathLike,
    entries: Mapping[str, object] | Iterable[str],
    *,
    out_model: PathLike | None = None,
) -> Path:
    """Write a copy with these keys, given as a mapping or as `KEY=VALUE` texts, and return its
    path. An empty value removes its key."""
    changes = entries if isinstance(entries, Mapping) else dict(map(_entry, entries))
    model = _load(Path(file))
    described = onnx_file.describe(model)
    merged = described.metadata | {key: str(value) for key, value in changes.items()}
    metadata = {key: value for key, value in merged.items() if value or key not in changes}
    recognise(described.signature, metadata)  # refuses values that contradict one another
    return _save(onnx_file.with_metadata(model, metadata), Path(file), out_model, "edited")


def repair(file: PathLike, *, model: str | None = None, out_model: PathLike | None = None) -> Path:
    """Write a copy with the tensor names and the metadata that sherpa-onnx needs, and return its
    path. What the file computes stays as it is: `verify` tells whether that is right."""
    graph = _load(Path(file))
    described = onnx_file.describe(graph)
    contract = identify(Path(file), described, model)
    if wanted := contract.sherpa_signature(described.signature):
        _rename(graph, described.signature, wanted)
    own = {key: value for key, value in described.metadata.items() if key != "model_type"}
    onnx_file.with_metadata(graph, contract.metadata() | own)
    if reasons := sherpa_unmet(onnx_file.describe(graph)):
        raise InputError(f"{file} cannot be made to fit sherpa-onnx: {'; '.join(reasons)}.")
    OnnxRunner(graph.SerializeToString())
    return _save(graph, Path(file), out_model, "repaired")


def _entry(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals and text.encode(errors="replace").decode() == text):
        raise InputError(f"metadata is given as KEY=VALUE in UTF-8, not {text!r}.")
    return key.strip(), value


def _load(path: Path) -> onnx.ModelProto:
    if target_of(path) is not ONNX:
        raise InputError(f"{path} cannot be edited. Edit its ONNX file, and convert that again.")
    return onnx_file.load(path)


def _rename(model: onnx.ModelProto, signature: Signature, sherpa: Signature) -> None:
    """Gives the tensors sherpa-onnx's order and names, if there are as many as it wants."""
    found, wanted = ports(signature), [tensor.name for tensor in sherpa.tensors]
    if found is None or len(wanted) != len(signature.tensors):
        return
    rate_last = is_integer(sherpa.inputs[-1])
    others = found.states + found.integers if rate_last else found.integers + found.states
    old = [signature.inputs[at].name for at in (found.audio, *others)]
    old += [signature.outputs[at].name for at in (found.probability, *found.new_states)]
    for values in (model.graph.input, model.graph.output):
        values.sort(key=lambda value: old.index(value.name) if value.name in old else len(old))
    in_the_way = {name: f"{name}.inner" for name in tensor_names(model.graph) if name in wanted}
    rename(model.graph, in_the_way | dict(zip(old, wanted, strict=True)))


def _save(model: onnx.ModelProto, source: Path, out_model: PathLike | None, word: str) -> Path:
    target = Path(out_model) if out_model else source.with_suffix(f".{word}.onnx")
    content = model.SerializeToString()
    prepare_output(target.parent)
    if target.exists() and (not target.is_file() or target.read_bytes() != content):
        raise InputError(f"{target} exists already. Move it away, or choose another `out_model`.")
    atomic_write(target, content)
    return target
