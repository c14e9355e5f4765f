"""What a model declares about itself."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from voxport.arrays import Array, Weights
from voxport.errors import InputError
from voxport.exporters.sources import Pinned, only_match
from voxport.extras import export_tools
from voxport.metadata.contract import Contract
from voxport.metadata.manifest import Credit
from voxport.metadata.model_files import hash_model_files
from voxport.signature import Form, Signature

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class ReferenceModel:
    """Upstream's own model, untouched. It is a runner for the contract's single form."""

    contract: Contract
    run: Callable[[Sequence[Array]], Sequence[Array]]
    export: Callable[[Form], onnx.ModelProto]
    # From a recording to its outputs, where upstream's own front end and cache take part too.
    whole: Callable[[Array], Array] | None = None
    windows: Callable[[Array], Array] | None = None  # the same, for [N, samples]
    parameters: Weights = field(default_factory=dict)  # to tell a file with other weights
    at_rate: Callable[[int], ReferenceModel] | None = None  # for a contract's `other_rates`
    # Where no model can be run: its outputs on `corpus.brief`, by each clip's name.
    stored_outputs: Mapping[str, Array] | None = None
    simplify: bool = True  # which needs the `export` extra
    # For a reference that is itself an ONNX file.
    file_signature: Signature | None = None
    sequence: bool = False

    @cached_property
    def signature(self) -> Signature:
        return self.file_signature or self.contract.signature("single")


class TorchFree(NamedTuple):
    """How the base install exports a model's stock weights, and what it checks them against."""

    load: Callable[[Path], ReferenceModel]
    reference_name: str


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`load` imports torch only when it is called, so that running a file does without."""

    contract: type[Contract]
    source: Pinned
    load: Callable[[Path], ReferenceModel]
    description: str = ""  # for `list`, where the task's name says too little
    # For a checkpoint that is a folder: the names that its weights, then each other file, may have.
    folder: tuple[tuple[str, ...], ...] = ()
    hub_file: str = ""  # the checkpoint's name in a Hugging Face repository; `*` is any stem
    known_checkpoints: Mapping[str, Credit] = field(default_factory=dict)  # by sha256
    packages: tuple[str, ...] = ()  # that the reference needs, beyond the `export` extra
    by_name_only: bool = False  # left out of `export all`
    # Faster files that `diarize` prefers to model.onnx, since they were measured to cost no DER.
    for_diarization: tuple[str, ...] = ()
    real_weights_tested: bool = True
    without_torch: TorchFree | None = None
    reference_name: str = "upstream's PyTorch model"

    @property
    def name(self) -> str:
        return self.source.model

    def checkpoint_files(self, path: Path) -> list[Path]:
        """The weights, from their own path or their folder's, and then what goes with them."""
        home = path if path.is_dir() else path.parent
        files = [] if path.is_dir() else [path]
        if not files and "*" in self.hub_file:
            present = [file.name for file in home.iterdir() if file.is_file()]
            return [home / only_match(present, self.hub_file, home.as_posix())]
        for names in (self.folder or ((self.hub_file or self.source.file_name,),))[len(files) :]:
            files.append(next((home / name for name in names if (home / name).is_file()), home))
            if files[-1] == home:
                raise InputError(f"{home} holds no {' or '.join(names)}, which {self.name} needs.")
        return files

    def digest(self, weights: Path) -> str:
        return hash_model_files(self.checkpoint_files(weights))

    def load_reference(self, path: Path) -> ReferenceModel:
        # Some upstream packages print notices as they load, on the stream that holds our results.
        with redirect_stdout(io.StringIO()):
            return self.load(path)

    def tools(self) -> dict[str, str]:
        """The version of each library that shapes its files. Fails when an extra is missing."""
        return export_tools(self.packages)

    def metadata(self) -> dict[str, str]:
        """What its files carry besides the contract and the source."""
        return {}

    def fingerprint(self) -> str:
        """Of the recipe's own code, where that is not voxport's."""
        return ""
