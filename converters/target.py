"""A target is a file format with its compiler, its runner and its options."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from voxport.errors import InputError
from voxport.metadata.contract import Contract
from voxport.metadata.manifest import SINGLE, FileRecord
from voxport.metadata.model_file import ModelFile
from voxport.metadata.parity import Failure, Precision
from voxport.runtime.runner import FileRunner

if TYPE_CHECKING:
    import onnx

    from voxport.verify.conversion_checks import ConversionSource
    from voxport.verify.verdict import Verdict

# The bytes of one file, or those of each of `Target.outputs`.
type Content = bytes | Mapping[Path, bytes]


class ConvertOptions(NamedTuple):
    """The options of `convert`. None and empty leave the choice to the target."""

    precision: str | None
    platforms: Sequence[str]
    toolkit_version: str | None
    toolkit_python: Path | None

    def refuse_others(self, target: str, *taken: str) -> None:
        """An option that a target has no use for is an error, not ignored."""
        for field, value in self._asdict().items():
            if value and field not in taken:
                option = "target_platform" if field == "platforms" else field
                raise InputError(f"`{option}` does not apply to {target} files.")


class Variant(Protocol):
    """One of the files that a conversion makes of a model, such as the one for a chip."""

    @property
    def ending(self) -> str:
        """What follows the model's stem in the file's name."""

    @property
    def precision(self) -> Precision: ...

    @property
    def key(self) -> object:
        """A key of the settings. With None, the file is never taken for up to date."""

    def build(self, source: ConversionSource, file: Path) -> tuple[Content, Verdict]:
        """The file's content, and the verdict of `source.check` on it."""


class Target(ABC):
    name: str
    suffix: str
    runtime: str  # that its files are checked in
    # Whether its files take a model's NPU form, run only on a board, and have cores to choose from.
    on_npu = False
    sherpa_note = ""  # what sherpa-onnx needs, beyond the file, to load it

    @abstractmethod
    def describe(self, path: Path) -> ModelFile: ...

    @abstractmethod
    def open(self, path: Path, threads: int, npu_core: str) -> FileRunner: ...

    def files(self, path: Path) -> list[Path]:
        """Every file that holds a part of the model at `path`, with `path` first."""
        return [path]

    def read_contents(self, path: Path) -> dict[str, bytes]:
        """A copy of the model for one directory, by file name, with `path` first."""
        return {file.name: file.read_bytes() for file in self.files(path)}

    def outputs(self, path: Path) -> list[Path]:
        """All that `convert` writes for `path`: its `files`, and any that only describe it."""
        return self.files(path)

    def sources(self, exported: Mapping[str, FileRecord]) -> list[str]:
        """Which of a folder's ONNX files `convert` takes, where the user names none."""
        return [SINGLE]

    def variants(self, options: ConvertOptions) -> Sequence[Variant]:
        raise InputError(f"`convert` does not write {self.name} files.")

    def prepare(
        self, graph: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], name: str
    ) -> onnx.ModelProto:
        """The graph as the compiler wants it. One that it cannot take is refused here."""
        if shapes:
            raise InputError(f"`input_shape` does not apply to {self.name} files.")
        return graph

    def builds(self, contract: type[Contract]) -> list[str]:
        """What `list` shows that a model can be built for."""
        return [self.name]

    def summary(self, file: ModelFile) -> str:
        return self.name

    def loaders(self, path: Path, file: ModelFile) -> tuple[list[str], str | None]:
        """The runtimes that load the file, and the reason if voxport's runner does not."""
        try:
            self.open(path, 1, "auto")
        except InputError as error:
            return [], str(error).rstrip(".")
        return [self.runtime], None

    def sherpa_unmet(self, file: ModelFile, contract: Contract) -> list[str]:
        """Each reason why sherpa-onnx, which knows the model, would not run this file of it."""
        return [f"it has no loader for {self.name} files"]

    def recorded_failures(self, record: FileRecord) -> list[Failure]:
        """What a manifest shows to be wrong with a file that cannot be run here."""
        return []

    def kit_instructions(self, path: Path) -> list[str]:
        """What pip must install beside voxport to run the file: by default, the target's extra."""
        from voxport.extras import requirements

        return sorted(str(wanted).partition(";")[0] for wanted in requirements(self.name))

    def status(self) -> dict[str, str]:
        """The state of the target's tools, for `doctor`."""
        return {}


def missing_keys(file: ModelFile, keys: Iterable[str]) -> list[str]:
    missing = [key for key in keys if key not in file.metadata]
    return [f"missing metadata: {', '.join(missing)}"] if missing else []
