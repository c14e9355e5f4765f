"""RKNN files for Rockchip NPUs, made by rknn-toolkit2 in an environment of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from voxport.converters.rknn import container, librknnrt, platforms
from voxport.converters.rknn.runner import RknnRunner
from voxport.converters.target import ConvertOptions, Target, Variant, missing_keys
from voxport.errors import InputError
from voxport.metadata.contract import Contract
from voxport.metadata.manifest import FileRecord
from voxport.metadata.model_file import ModelFile
from voxport.metadata.parity import Failure
from voxport.runtime.runner import FileRunner

if TYPE_CHECKING:
    import onnx


class RknnTarget(Target):
    name, suffix, runtime = "rknn", ".rknn", "Rockchip's simulator, not on a board"
    on_npu = True
    sherpa_note = ', with provider="rknn" in a build with -DSHERPA_ONNX_ENABLE_RKNN=ON'

    def describe(self, path: Path) -> ModelFile:
        return container.read(path)

    def open(self, path: Path, threads: int, npu_core: str) -> FileRunner:
        return RknnRunner(path, npu_core.lower())

    def variants(self, options: ConvertOptions) -> Sequence[Variant]:
        from voxport.converters.rknn import build

        return build.variants(options)

    def prepare(
        self, graph: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], name: str
    ) -> onnx.ModelProto:
        from voxport.converters.rknn import limits

        return limits.make_static(graph, shapes, name)

    def builds(self, contract: type[Contract]) -> list[str]:
        chips = platforms.PLATFORMS.values() if contract.has_npu_form else ()
        return [chip.name for chip in chips if chip.fp16]

    def summary(self, file: ModelFile) -> str:
        return f"RKNN for {', '.join(file.platforms)}, from toolkit {file.toolkit_version}"

    def loaders(self, path: Path, file: ModelFile) -> tuple[list[str], str | None]:
        return ["librknnrt"], platforms.explain_unsupported_runtime(file.platforms)

    def sherpa_unmet(self, file: ModelFile, contract: Contract) -> list[str]:
        if "npu" not in contract.sherpa_forms:
            return ["its RKNN loader takes only Silero VAD v4"]
        wrong = (tensor for tensor in file.signature.tensors if tensor.dtype != "float16")
        reasons = [f"{tensor.name} is {tensor.dtype}, not float16" for tensor in wrong]
        return reasons + missing_keys(file, contract.metadata())

    def recorded_failures(self, record: FileRecord) -> list[Failure]:
        build = record.compilation
        if build and (missing := platforms.missing_operators(build.platform, build.cpu_operators)):
            cause = f"needs CPU operators that {build.platform} lacks: {', '.join(missing)}"
            return [Failure("file", cause)]
        return []

    def kit_instructions(self, path: Path) -> list[str]:
        if reason := platforms.explain_unsupported_runtime(container.read(path).platforms):
            raise InputError(f"a kit cannot check {path}: {reason}.")
        return []

    def status(self) -> dict[str, str]:
        from voxport.converters.rknn import environment

        return {
            "toolkit": f"rknn-toolkit2: {environment.get_status(environment.DEFAULT_VERSION)}",
            "board": librknnrt.get_status(),
        }


RKNN = RknnTarget()
