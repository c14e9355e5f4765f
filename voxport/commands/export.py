"""From a source to checked fp32 files."""

import re
from pathlib import Path

from msgspec.structs import replace

from voxport.arguments import PathLike, each
from voxport.build import folder
from voxport.build.exporting import export_model
from voxport.build.reference import Reference, for_export
from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.exporters.custom.reading import read_recipe
from voxport.exporters.recipe import Recipe
from voxport.exporters.recognition import recipe_named
from voxport.verify.verdict import Verdict


def export(
    model: str | None = None,
    *,
    recipe: PathLike | None = None,
    checkpoint: PathLike | None = None,
    name: str | None = None,
    author: str | None = None,
    licence: str | None = None,
    out_dir: PathLike = "build",
) -> list[Verdict]:
    """Export one model, or "all", to ONNX. A file is written only once it has passed its gate."""
    recipes = _recipes(model, recipe)
    if len(recipes) > 1 and any(x is not None for x in (checkpoint, name, author, licence)):
        raise InputError(
            "`checkpoint`, `name`, `author` and `licence` apply to one model. Name it in place of "
            "`all`."
        )
    references = [for_export(each_one, checkpoint) for each_one in recipes]
    credit = {key: text for key, text in (("author", author), ("licence", licence)) if text}
    for reference in references:
        credited = replace(reference.source.credit, **credit)
        reference.source = replace(reference.source, credit=credited)
    targets = {Path(out_dir, _folder_name(reference, name)): reference for reference in references}
    for target in targets:
        folder.require_ours(target)
    return each(targets, lambda target: export_model(targets[target], target))


def _recipes(model: str | None, recipe: PathLike | None) -> list[Recipe]:
    if recipe:
        own = read_recipe(Path(recipe))
        if model and model.lower() != own.name:
            raise InputError(f"{recipe} is the recipe of {own.name}, not of {model}.")
        return [own]
    if model is None:
        raise InputError("name a model from `voxport list`, or all, or pass `recipe`.")
    if model.lower() == "all":
        return [stock for stock in RECIPES.values() if not stock.by_name_only]
    return [recipe_named(model)]


def _folder_name(reference: Reference, name: str | None) -> str:
    stock = reference.recipe.name
    if name is None:
        return stock if reference.is_stock else f"{stock}-{reference.source.sha256[:8]}"
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
        raise InputError(f"`name` takes the name of a folder, not {name!r}.")
    may_take_it = name == stock and (reference.is_stock or not reference.recipe.source.sha256)
    if name.lower() in RECIPES and not may_take_it:
        raise InputError(f"the folder {name} is kept for the stock weights. Choose another `name`.")
    return name
