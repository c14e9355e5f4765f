"""ONNX files, which `export` and `quantize` write and onnxruntime runs."""

from pathlib import Path

from voxport.converters.target import Target, missing_keys
from voxport.metadata.contract import Contract
from voxport.metadata.model_file import ModelFile
from voxport.metadata.model_files import list_model_files
from voxport.runtime.runner import FileRunner, OnnxRunner


class OnnxTarget(Target):
    name, suffix, runtime = "onnx", ".onnx", "onnxruntime"

    def describe(self, path: Path) -> ModelFile:
        from voxport.metadata import onnx_file

        return onnx_file.describe(onnx_file.load(path))

    def open(self, path: Path, threads: int, npu_core: str) -> FileRunner:
        return OnnxRunner(path, threads)

    def files(self, path: Path) -> list[Path]:
        return list_model_files(path)

    def outputs(self, path: Path) -> list[Path]:
        return [path]

    def read_contents(self, path: Path) -> dict[str, bytes]:
        """External data is moved into the file, since it may lie in a subdirectory."""
        from voxport.metadata import onnx_file

        is_single_file = len(self.files(path)) == 1
        content = path.read_bytes() if is_single_file else onnx_file.load(path).SerializeToString()
        return {path.name: content}

    def builds(self, contract: type[Contract]) -> list[str]:
        return ["onnx", "int8"]

    def summary(self, file: ModelFile) -> str:
        return f"ONNX, opset {file.opset}, IR version {file.ir_version}"

    def sherpa_unmet(self, file: ModelFile, contract: Contract) -> list[str]:
        if any(tensor.dtype == "float16" for tensor in file.signature.tensors):
            return ["its tensors are float16, not float32"]
        both = file.signature, contract.sherpa_signature(file.signature) or file.signature
        found, wanted = (", ".join(tensor.name for tensor in each.tensors) for each in both)
        if found != wanted:
            return [f"its tensors are {found}, not {wanted}"]
        return missing_keys(file, contract.sherpa_keys)


ONNX = OnnxTarget()
