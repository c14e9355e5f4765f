"""ORT files: the format that onnxruntime's minimal builds for phones and browsers load."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from voxport.converters.ort import container
from voxport.converters.target import ConvertOptions, Target, Variant
from voxport.metadata.manifest import FileRecord
from voxport.metadata.model_file import ModelFile
from voxport.runtime.runner import FileRunner


class OrtTarget(Target):
    name, suffix, runtime = container.FORMAT, ".ort", "onnxruntime"

    def describe(self, path: Path) -> ModelFile:
        return container.describe(path)

    def open(self, path: Path, threads: int, npu_core: str) -> FileRunner:
        return container.runner(path, threads)

    def outputs(self, path: Path) -> list[Path]:
        return [path, container.operators_path(path)]

    def sources(self, exported: Mapping[str, FileRecord]) -> list[str]:
        return [*exported]

    def variants(self, options: ConvertOptions) -> Sequence[Variant]:
        from voxport.converters.ort.build import OrtVariant

        options.refuse_others(self.name)
        return [OrtVariant()]

    def summary(self, file: ModelFile) -> str:
        return "ORT, onnxruntime's format for minimal builds"


ORT = OrtTarget()
