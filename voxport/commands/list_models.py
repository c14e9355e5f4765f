"""The models that voxport knows, and which of their files exist."""

from pathlib import Path

from msgspec import Struct

from voxport.arguments import PathLike
from voxport.build import folder
from voxport.converters import TARGETS
from voxport.exporters import RECIPES


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    task: str
    source: str
    licence: str
    tested_on: str
    targets: list[str]
    built: list[Path]


def list_models(*, out_dir: PathLike = "build") -> list[Listed]:
    folders = folder.built(Path(out_dir))
    return [
        Listed(
            name=recipe.name,
            task=recipe.description or recipe.contract.task,
            source=recipe.source.url,
            licence=recipe.source.credit.licence,
            tested_on="real weights" if recipe.real_weights_tested else "architecture only",
            targets=[name for t in TARGETS.values() for name in t.builds(recipe.contract)],
            built=[
                home / name
                for home, listed in folders.items()
                for name in listed.files
                if listed.model == recipe.name and (home / name).is_file()
            ],
        )
        for recipe in RECIPES.values()
    ]
