"""Finding the reference of a file."""

import logging
from contextlib import suppress
from pathlib import Path

from voxport.arguments import PathLike
from voxport.build.folder import require_built
from voxport.build.opening import describe_file, open_model
from voxport.build.reference import FileReference, Reference, UnknownWeightsError, from_checkpoint
from voxport.converters import target_of
from voxport.converters.onnxruntime import ONNX
from voxport.errors import InputError, VoxportError
from voxport.exporters import RECIPES
from voxport.exporters.custom.reading import read_recipe
from voxport.exporters.recipe import Recipe
from voxport.exporters.recognition import identify, recipe_named, recognise
from voxport.metadata import manifest
from voxport.metadata.contract import Contract, Model
from voxport.metadata.manifest import Manifest
from voxport.metadata.model_file import FORM_KEY, RECIPE_KEY, REFERENCE_KEY, SOURCE_KEY, ModelFile
from voxport.metadata.model_files import hash_model_files, list_model_files
from voxport.storage import file_version

log = logging.getLogger(__name__)


class References:
    """Finds the reference of each file. Files with the same weights share one."""

    def __init__(
        self,
        checkpoint: PathLike | None = None,
        model: str | None = None,
        recipe: PathLike | None = None,
        against: PathLike | None = None,
    ) -> None:
        if checkpoint and against:
            raise InputError("`checkpoint` and `against` each name the reference. Choose one.")
        self._checkpoint, self._against = checkpoint, Path(against) if against else None
        self._custom = read_recipe(Path(recipe)) if recipe else None
        self._model = recipe_named(model).name if model and not recipe else None
        self._known: dict[tuple[str, str], Reference] = {}

    def key(self) -> object:
        """Changes with what the user names as the reference."""
        path = Path(self._checkpoint or "")
        files = list_model_files(path) if self._checkpoint and path.exists() else []
        versions = [*map(file_version, files)]
        return self._checkpoint, versions, self._custom and self._custom.fingerprint()

    def folders(self, out_dir: Path) -> dict[Path, Manifest]:
        """The built folders that the command is about."""
        found = require_built(out_dir)
        if name := self._custom.name if self._custom else self._model:
            if not (own := {home: it for home, it in found.items() if it.model == name}):
                raise InputError(f"{out_dir} holds no export of {name}. Export it first.")
            return own
        stock = {home: listed for home, listed in found.items() if listed.model in RECIPES}
        for home in found.keys() - stock.keys() if stock else ():
            log.warning("Leaving out %s, which needs its `recipe`", home)
        return stock or found

    def of(self, path: Path, file: ModelFile) -> Reference:
        found = self._find(path, file)
        found = self._known.setdefault((found.recipe.name, found.source.sha256), found)
        claimed = recognise(file.signature, file.metadata)
        if claimed and claimed.is_at_other_rate:
            found = found.at_rate(claimed.sample_rate)
        return found.for_npu() if file.metadata.get(FORM_KEY) == "npu" else found

    def or_itself(self, path: Path, file: ModelFile) -> Reference:
        """As `of`, except that someone else's file is its own reference if its weights are not
        the stock ones, or if those cannot be loaded here."""
        is_named = self._checkpoint or self._against or self._custom
        if is_named or file.metadata.keys() & {SOURCE_KEY, REFERENCE_KEY} or file.format != "onnx":
            return self.of(path, file)
        contract = identify(path, file)
        with suppress(VoxportError):
            if not (stock := self.of(path, file)).differs_in_weights(path, file):
                return stock
        return FileReference(path, contract)

    def open(self, path: Path, threads: int = 1, npu_core: str = "auto") -> Model:
        """A file that does not describe itself is run as the recipe says."""
        file = describe_file(path) if self._custom else None
        is_bare = file is not None and "model_type" not in file.metadata
        contract = self.of(path, file).contract if file and is_bare else None
        return open_model(path, threads, npu_core, contract)

    def _find(self, path: Path, file: ModelFile) -> Reference:
        if self._against or (REFERENCE_KEY in file.metadata and not self._checkpoint):
            against = self._against or _beside(path, file.metadata[REFERENCE_KEY])
            return FileReference(against, self._contract_of(against, path, file))
        name, recipe = file.metadata.get(RECIPE_KEY), self._custom
        if recipe is None and name:
            raise UnknownWeightsError(
                f"{path} comes from the recipe {name!r}. Pass its file as `recipe`."
            )
        if recipe is None:
            stock = recipe_named(identify(path, file, self._model).name)
            return self._with_weights(path, file, stock)
        if name != recipe.name and (name or file.metadata.get("model_type") in RECIPES):
            raise InputError(f"{path} is not a file of the recipe {recipe.name}.")
        return self._with_weights(path, file, recipe)

    def _contract_of(self, against: Path, path: Path, file: ModelFile) -> Contract:
        """The contract by which to run `against`, the reference of the file at `path`."""
        if target_of(against) is not ONNX:
            raise InputError(f"`against` takes an ONNX file, not {against}.")
        described = describe_file(against)
        is_bare = "model_type" not in described.metadata
        if is_bare and self._custom:
            return from_checkpoint(self._custom, None).contract
        tested = recognise(file.signature, file.metadata)
        is_known = self._model or recognise(described.signature, described.metadata)
        # A recipe's metadata says more than the tensors of a bare file do.
        if tested and (not is_known or (is_bare and RECIPE_KEY in file.metadata)):
            return tested
        contract = identify(against, described, self._model)
        if tested and tested.name != contract.name:
            raise InputError(f"{path} is a {tested.name} file, and {against} is {contract.name}.")
        return contract

    def _with_weights(self, path: Path, file: ModelFile, recipe: Recipe) -> Reference:
        sha256 = file.metadata.get(SOURCE_KEY, recipe.source.sha256)
        if self._checkpoint or sha256 == recipe.source.sha256:
            return from_checkpoint(recipe, self._checkpoint)
        listed = manifest.read(path.parent)
        if listed is None or listed.source.sha256 != sha256:
            raise UnknownWeightsError(
                f"{path} was exported from other weights than the stock ones, and no manifest "
                f"beside it describes them. Pass them (sha256 {sha256}) as `checkpoint`."
            )
        return Reference(recipe, listed.source)


def _beside(path: Path, sha256: str) -> Path:
    """The ONNX file that `path` was made from. Files that share its name are hashed first."""
    files = (file for file in path.parent.iterdir() if file.suffix.lower() == ONNX.suffix)
    for file in sorted(files, key=lambda file: not path.name.startswith(f"{file.stem}.")):
        with suppress(InputError):  # an unrelated file may be damaged
            if hash_model_files([file]) == sha256:
                return file
    raise UnknownWeightsError(
        f"{path} was made from an ONNX file that is not beside it. Pass that file (sha256 "
        f"{sha256}) as `against`."
    )
