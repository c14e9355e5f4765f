"""Running a recipe's file. It is code, so only a command that names it runs it."""

import runpy
import sys
import traceback
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from voxport.arrays import Array
from voxport.errors import InputError, VoxportError, first_line
from voxport.exporters.custom.declaration import Declaration
from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import LocalFile
from voxport.extras import export_tools, onnx_tools
from voxport.metadata.model_file import RECIPE_KEY
from voxport.metadata.model_files import hash_model_files
from voxport.storage import require_file


class ModelCallError(Exception):
    """A user's module failed. The cause holds the line to blame."""


@dataclass(frozen=True, kw_only=True)
class CustomRecipe(Recipe):
    needs_torch: bool
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def checkpoint_files(self, path: Path) -> list[Path]:
        return [path] if Path(self.source.path).is_dir() else super().checkpoint_files(path)

    def digest(self, weights: Path) -> str:
        return hash_model_files([weights])

    def tools(self) -> dict[str, str]:
        return export_tools(("onnxscript",)) if self.needs_torch else onnx_tools()

    def metadata(self) -> dict[str, str]:
        return {RECIPE_KEY: self.name}

    def fingerprint(self) -> str:
        """A user's program can read any file, so nothing that it made is taken for up to date."""
        return self.run_id


def run_recipe(path: Path) -> Declaration:
    require_file(path, "recipe")
    with _blamed_on(path := path.absolute()):
        found = runpy.run_path(str(path)).get("RECIPE")
    if not isinstance(found, Declaration):
        raise InputError(f"{path} must set RECIPE, with voxport.exporters.model_recipe.")
    return found


def read_recipe(path: Path) -> CustomRecipe:
    declared, path = run_recipe(path), path.absolute()
    with _blamed_on(path):
        weights = Path(declared.weights() if callable(declared.weights) else declared.weights)

    def load(file: Path) -> ReferenceModel:
        from voxport.exporters.custom import reference

        with _blamed_on(path):
            model = reference.load(declared, file)

        def run(inputs: Sequence[Array]) -> Sequence[Array]:
            with _blamed_on(path):
                return model.run(inputs)

        return replace(model, run=run)

    source = LocalFile(
        model=declared.name,
        path=str(weights.absolute()),
        sha256=hash_model_files([weights]) if weights.exists() else "",
        credit=declared.credit,
    )
    return CustomRecipe(
        contract=declared.contract,
        source=source,
        load=load,
        needs_torch=bool(declared.load),
        reference_name=f"the recipe's {'PyTorch module' if declared.load else 'ONNX file'}",
    )


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """Lets the recipe import its neighbours, and names the line where its code fails."""
    sys.path.insert(0, folder := str(path.parent))
    try:
        yield
    except VoxportError:
        raise
    except Exception as error:
        is_call = isinstance(error, ModelCallError)
        frames = traceback.extract_tb(
            (error.__cause__ if is_call and error.__cause__ else error).__traceback__
        )
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        cause = error if is_call else f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"{place}: {cause}.") from error
    finally:
        sys.path.remove(folder)
