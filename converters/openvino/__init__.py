"""IR files, which OpenVINO runs on a CPU in fp32, bf16 or int8."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from voxport.converters.openvino import ir, library
from voxport.converters.openvino.runner import OpenVinoRunner
from voxport.converters.target import ConvertOptions, Target, Variant
from voxport.extras import version_of
from voxport.metadata.manifest import FileRecord
from voxport.metadata.model_file import ModelFile
from voxport.runtime.runner import FileRunner


class OpenVinoTarget(Target):
    name, suffix, runtime = ir.FORMAT, ".xml", "OpenVINO"

    def describe(self, path: Path) -> ModelFile:
        return ir.read(path).file

    def open(self, path: Path, threads: int, npu_core: str) -> FileRunner:
        return OpenVinoRunner(ir.read(path), path, threads)

    def files(self, path: Path) -> list[Path]:
        return [path, ir.weights_path(path)]

    def sources(self, exported: Mapping[str, FileRecord]) -> list[str]:
        return [name for name, record in exported.items() if record.precision == "fp32"]

    def variants(self, options: ConvertOptions) -> Sequence[Variant]:
        from voxport.converters.openvino import build

        options.refuse_others(self.name, "precision")
        return [build.variant(options.precision)]

    def summary(self, file: ModelFile) -> str:
        return "OpenVINO IR"

    def status(self) -> dict[str, str]:
        if not version_of("openvino"):
            return {}
        return {"bf16": f"this CPU {'has' if library.has_bf16() else 'lacks'} it, for OpenVINO"}


OPENVINO = OpenVinoTarget()
