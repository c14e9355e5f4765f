"""Which model a name or a file is."""

from collections.abc import Mapping
from pathlib import Path

from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.exporters.custom.contracts import TASKS
from voxport.exporters.recipe import Recipe
from voxport.metadata.contract import Contract
from voxport.metadata.model_file import ModelFile
from voxport.runtime.ports import shapes_by_role
from voxport.runtime.runner import FileRunner
from voxport.signature import Signature

_CONTRACTS: dict[str, type[Contract]] = {name: recipe.contract for name, recipe in RECIPES.items()}
_CONTRACTS |= {contract.name: contract for contract in TASKS.values()}


def recipe_named(name: str) -> Recipe:
    if name.lower() not in RECIPES:
        raise InputError(f"unknown model {name!r}. Choose from {', '.join(RECIPES)}.")
    return RECIPES[name.lower()]


def recognise(signature: Signature, metadata: Mapping[str, str]) -> Contract | None:
    """The contract that a file follows: by its metadata or, failing that, by its tensors."""
    if kind := _CONTRACTS.get(metadata.get("model_type", "")):
        return kind.from_metadata(metadata)
    kind = next((k for k in _CONTRACTS.values() if k.recognises(signature, metadata)), None)
    return _select_sample_rate(kind(), signature) if kind else None


def _select_sample_rate(stock: Contract, signature: Signature) -> Contract:
    """A file without metadata shows its rate by the length of its frames."""
    shapes = shapes_by_role(signature)
    for contract in map(stock.at_rate, stock.other_rates):
        if shapes and shapes.audio[-1] == contract.signature("single").inputs[0].shape[-1]:
            return contract
    return stock


def identify(path: Path | str, file: FileRunner | ModelFile, model: str | None = None) -> Contract:
    """As `recognise`, where `model` settles doubt and a file of anything else is refused."""
    named = recipe_named(model).contract() if model else None
    if (contract := recognise(file.signature, file.metadata) or named) is None:
        raise InputError(
            f"{path} is none of the models that voxport knows: {', '.join(RECIPES)}. For any "
            "other model, describe it in a recipe and run `voxport export --recipe`."
        )
    if named and contract.name != named.name:
        raise InputError(f"{path} is a {contract.name} file, which is not what `model` names.")
    return contract
