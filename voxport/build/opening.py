"""From a file of any target to a model that is ready to run."""

from pathlib import Path

from voxport.converters import TARGETS, target_of
from voxport.errors import InputError
from voxport.exporters.recognition import identify, recognise
from voxport.metadata.contract import Contract, Model
from voxport.metadata.model_file import ModelFile, is_sequence
from voxport.runtime.ports import ports
from voxport.runtime.runner import FileRunner, OnnxRunner
from voxport.storage import MAX_MODEL_BYTES, require_file


def open_model(
    source: Path | bytes, threads: int = 1, npu_core: str = "auto", contract: Contract | None = None
) -> Model:
    """A file of any target, or the bytes of an ONNX file. By default, by its own contract."""
    if isinstance(source, bytes):
        runner: FileRunner = OnnxRunner(source, threads)
    else:
        require_file(source, "model", MAX_MODEL_BYTES)
        if npu_core != "auto" and not target_of(source).on_npu:
            raise InputError("`npu_core` applies only to a file for an NPU.")
        runner = target_of(source).open(source, threads, npu_core)
    contract = contract or identify(source if isinstance(source, Path) else "this", runner)
    return Model(runner, contract, is_sequence(runner.signature, runner.metadata))


def describe_file(path: Path) -> ModelFile:
    return target_of(path).describe(path)


def selects_sample_rate(path: Path, file: ModelFile) -> bool:
    """Whether an ONNX graph takes frames of any length and reads its integer input, the rate."""
    from voxport.graph import find_live_nodes
    from voxport.metadata import onnx_file

    roles, inputs = ports(file.signature), file.signature.inputs
    if not (file.format == "onnx" and roles and isinstance(inputs[roles.audio].shape[-1], str)):
        return False
    nodes = find_live_nodes(onnx_file.read_graph(path).graph)
    return any(inputs[index].name in node.input for index in roles.integers for node in nodes)


def sherpa_unmet(file: ModelFile) -> list[str]:
    """Each reason why sherpa-onnx would not run the file. Its loaders end the process on them."""
    contract = recognise(file.signature, file.metadata)
    if not (contract and contract.sherpa_forms):
        return ["not a model that voxport knows sherpa-onnx's contract for"]
    if is_sequence(file.signature, file.metadata):
        return ["a sequence form; sherpa-onnx takes model.onnx or model.int8.onnx"]
    if contract.is_at_other_rate:
        return [f"made for {contract.sample_rate} Hz, at which sherpa-onnx does not run this model"]
    return contract.list_sherpa_obstacles() or TARGETS[file.format].sherpa_unmet(file, contract)


def sherpa_misreads(file: ModelFile, contract: Contract) -> list[str]:
    """Each key that the file lacks, and for which sherpa-onnx would silently take a wrong value."""
    return [
        f"without {key}={right} in the metadata, it takes {value or 'nothing'}"
        for key, value in contract.sherpa_defaults.items()
        if key not in file.metadata and (right := contract.metadata()[key]) != value
    ]
