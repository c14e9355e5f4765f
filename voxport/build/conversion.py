"""Choosing the graph that a target compiles, and what its result is checked against."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from voxport.arrays import Array
from voxport.build.opening import open_model
from voxport.build.reference import FileReference, UnknownWeightsError
from voxport.build.references import References
from voxport.converters.passes.static import cut_down
from voxport.converters.target import Target
from voxport.errors import InputError, first_line
from voxport.exporters.recognition import identify, recognise
from voxport.graph import remove_annotations, stored_weights
from voxport.io.examples import read_examples
from voxport.io.recording import Recording
from voxport.metadata import onnx_file
from voxport.metadata.contract import Contract
from voxport.metadata.model_file import FORM_KEY, PRODUCER_KEY, is_sequence
from voxport.metadata.parity import Precision
from voxport.signature import Signature
from voxport.verify import corpus
from voxport.verify.conversion_checks import ConversionSource, SpeechSource, TensorSource
from voxport.verify.metadata_rule import require_matching_metadata

_UNCHECKED = "unchecked: it ran only on random inputs, which say little about real ones"
_RANDOM_FEEDS = 4
_MAX_INPUT_VALUES = 100_000_000


def prepare(
    path: Path,
    target: Target,
    *,
    shapes: Sequence[str],
    inputs: Path | None,
    audio: Sequence[Recording],
    thorough: bool,
    unchecked: bool,
    precision: Precision,
    references: References,
) -> ConversionSource:
    model = onnx_file.load(path)
    file = onnx_file.describe(model)
    remove_annotations(model)
    metadata, contract = dict(file.metadata), recognise(file.signature, file.metadata)
    ours = contract is not None and metadata.get(PRODUCER_KEY) == "voxport"
    sequence = is_sequence(file.signature, metadata)
    if ours and target.on_npu and (file.precision != "fp32" or sequence):
        raise InputError(f"{path} has no NPU form. Convert the model.onnx that it came with.")
    sizes = _parse_shapes(shapes, [tensor.name for tensor in file.signature.inputs])
    graph = model
    if contract and ours and target.on_npu:
        graph, on_npu = _npu_form(model, contract, path)
        kept = {key: text for key, text in metadata.items() if key not in contract.metadata()}
        metadata = metadata if on_npu == contract else on_npu.metadata() | kept
        contract, metadata[FORM_KEY] = on_npu, "npu"
    elif contract and target.on_npu and contract.has_npu_form and not sizes:
        sizes = _npu_sizes(file.signature, contract)
    graph = target.prepare(graph, sizes, str(path))
    metadata.setdefault(PRODUCER_KEY, "unknown")

    shape = onnx_file.describe(graph).signature.inputs[0].shape
    if contract is None or (target.on_npu and shape != contract.signature("npu").inputs[0].shape):
        if audio:
            raise InputError(
                f"voxport does not know how {path} takes audio. Use `inputs` FILE.npz."
            )
        if inputs is None and precision == "int8":
            raise InputError(
                f"int8 needs real inputs of {path} to calibrate on: `inputs` FILE.npz."
            )
        if inputs is None and not unchecked:
            raise InputError(
                f"voxport does not know how {path} takes audio, so it cannot check the result. "
                "Export it from a recipe, pass real inputs as `inputs` FILE.npz, or pass "
                "`unchecked` to write the file anyway."
            )
        note = f"compared with {path.name} on {inputs.name}" if inputs else _UNCHECKED
        metadata |= {} if inputs else {"parity": "unchecked"}
        return TensorSource(graph, metadata, _feeds(graph, inputs), bool(inputs), notes=[note])
    if inputs:
        raise InputError(f"{path} is checked on speech. Use `audio` in place of `inputs`.")

    speech, own = corpus.built_in(contract), corpus.recorded(audio, contract)
    if target.on_npu:  # its simulator is slow
        speech = speech.end_to_end() if thorough else corpus.quick(contract)
    try:
        reference = references.or_itself(path, file)
        if not reference.is_stock:
            reference.require_source()
    except UnknownWeightsError:  # the ONNX file stands in for weights that cannot be found
        reference = FileReference(path, identify(path, file))
    require_matching_metadata(path, file.metadata, reference.contract)
    if not target.on_npu:  # its axes stay dynamic, so other batch sizes and lengths count too
        speech = reference.corpora(open_model(path, contract=contract), [])[0]
    gate = reference.for_npu().gate if target.on_npu else reference.build_gate_for(path, file)
    notes = reference.notes()
    metadata |= reference.marks()
    return SpeechSource(graph, metadata, contract, speech, own, gate, sequence, notes=notes)


def _npu_sizes(signature: Signature, contract: Contract) -> dict[str, list[int]]:
    """For someone else's file of a known model: our NPU form's sizes for its dynamic inputs."""
    pairs = zip(signature.inputs, contract.signature("npu").inputs, strict=False)
    return {
        theirs.name: [*map(int, ours.shape)]
        for theirs, ours in pairs
        if not theirs.is_static and len(theirs.shape) == len(ours.shape)
    }


def _npu_form(
    model: onnx.ModelProto, contract: Contract, path: Path
) -> tuple[onnx.ModelProto, Contract]:
    """Written anew from the file's weights or, if it was traced, the same at fixed sizes."""
    if not contract.has_npu_form:
        raise InputError(f"{contract.name} has no NPU form.")
    try:
        model, contract = contract.for_npu().npu_source(model)
        rebuilt = contract.rebuild(stored_weights(model), "npu")
        return rebuilt or cut_down(model, contract.signature("npu")), contract
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path} was altered after voxport wrote it ({first_line(error)}). Export it again."
        ) from error


def _parse_shapes(texts: Sequence[str], inputs: Sequence[str]) -> dict[str, list[int]]:
    """`x=1,1,160000`. Without names, the shapes go to the inputs in order."""
    shapes = {}
    for place, text in enumerate(texts):
        found = re.fullmatch(r"(?:(.+)[=:])?[\s\[(]*(\d{1,9}(?:\s*[,x]\s*\d{1,9})*)[\s\])]*", text)
        if not found or not (found[1] or place < len(inputs)):
            raise InputError(
                f"`input_shape` takes a name and sizes, like x=1,1,160000, not {text!r}."
            )
        sizes = [int(size) for size in re.findall(r"\d+", found[2])]
        if not 0 < np.prod(sizes, dtype=float) <= _MAX_INPUT_VALUES:
            raise InputError(f"`input_shape` {text} must hold 1 to {_MAX_INPUT_VALUES:,} values.")
        shapes[(found[1] or inputs[place]).strip()] = sizes
    return shapes


def _feeds(graph: onnx.ModelProto, inputs: Path | None) -> list[Sequence[Array]]:
    tensors = onnx_file.describe(graph).signature.inputs
    if inputs:
        return read_examples(inputs, tensors)
    random, columns = np.random.default_rng(0), []
    for tensor in tensors:
        if not tensor.is_static:
            raise InputError(
                f"the input {tensor} has no fixed size to make random values in. Use `inputs` "
                "FILE.npz."
            )
        values = random.standard_normal((_RANDOM_FEEDS, *map(int, tensor.shape)))
        # 0 and 1 are valid for most lengths, masks and indices.
        columns.append((values if "float" in tensor.dtype else values > 0).astype(tensor.dtype))
    return list(zip(*columns, strict=True))
