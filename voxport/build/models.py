"""From what `model` names to a model that is ready to run."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from voxport.arguments import PathLike
from voxport.build.exported import DEFAULT_BUILD, remembered
from voxport.build.opening import open_model
from voxport.converters import is_model_file
from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.extras import MissingExtraError
from voxport.metadata.contract import Model
from voxport.metadata.manifest import SEQUENCE, SINGLE, name_at_rate
from voxport.pipelines.segments import VadOptions
from voxport.pipelines.vad import VadPipeline
from voxport.storage import cache_dir, file_version, require_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelChoice:
    """A file and how to run it. It is small enough to send to a worker, which opens it once."""

    path: Path
    version: tuple[object, ...]
    threads: int = field(repr=False)  # not in a result's key, since it changes none
    npu_core: str
    recipe: Path | None = None  # that holds the model's front end

    def open(self) -> Model:
        return _opened(self)


@dataclass(frozen=True)
class VadPlan:
    """Makes a VAD pipeline for each recording."""

    model: ModelChoice
    options: VadOptions | None = None

    def __call__(self) -> VadPipeline:
        return self.model.open().vad_pipeline(self.options)


def plans_by_rate(plan: VadPlan, named: PathLike) -> dict[int, VadPlan]:
    """For recordings at the rates that the model's folder has a file for. A file that the user
    `named` serves every rate."""
    choice, plans = plan.model, {}
    for rate in choice.open().contract.other_rates if choice.path != Path(named).absolute() else ():
        if (path := choice.path.with_name(name_at_rate(rate))).is_file():
            plans[rate] = replace(
                plan, model=replace(choice, path=path, version=file_version(path))
            )
    return plans


@lru_cache(maxsize=4)
def _opened(choice: ModelChoice) -> Model:
    if choice.recipe:
        from voxport.exporters.custom.reading import run_recipe

        run_recipe(choice.recipe)
    return open_model(choice.path, choice.threads, choice.npu_core)


def choose(
    model: PathLike,
    build_dir: PathLike,
    threads: int,
    npu_core: str,
    *,
    sequence: bool = False,
    prefer: tuple[str, ...] = (),
    recipe: PathLike | None = None,
) -> ModelChoice:
    """`model` is a file, a model's folder, or the name of a folder in `build_dir`. In a folder,
    the files in `prefer` come first. With `sequence`, so does that form: the same results as
    model.onnx, several times sooner."""
    if threads < 0:
        raise InputError(f"`threads` takes 0 or more, not {threads}.")
    forms = (*prefer, SEQUENCE, SINGLE) if sequence else (*prefer, SINGLE)
    path = model_file(Path(model), Path(build_dir), forms)
    require_file(path, "model")
    if recipe is None:
        return ModelChoice(path.absolute(), file_version(path), threads, npu_core)
    require_file(code := Path(recipe).absolute(), "recipe")
    versions = (*file_version(path), *file_version(code))
    return ModelChoice(path.absolute(), versions, threads, npu_core, code)


def model_file(
    model: Path, build_dir: Path = DEFAULT_BUILD, forms: tuple[str, ...] = (SINGLE,)
) -> Path:
    for home in _homes(model, build_dir):
        for form in forms:
            if (home / form).is_file():
                return home / form
    if not model.exists() and not is_model_file(model):
        raise InputError(f"{model} is neither a file nor one of {', '.join(RECIPES)}.")
    return model


def _homes(model: Path, build_dir: Path) -> Iterator[Path]:
    """The folders that a name may mean, from the nearest to one that has to be exported first."""
    name = str(model).lower()
    yield from (model, build_dir / model, build_dir / name)
    if model.is_file():
        return
    elsewhere = remembered(build_dir)
    for home in (home for home in elsewhere if home.name.lower() == name):
        log.info("Using %s", home)
        yield home
    if name in RECIPES:
        yield _only_export(name, build_dir, elsewhere) or _export(name, build_dir)


def _only_export(name: str, build_dir: Path, elsewhere: list[Path]) -> Path | None:
    """The one export of a model without stock weights, whose folder is its name and a hash."""
    pattern = f"{name}-{'[0-9a-f]' * 8}"
    found = sorted(build_dir.glob(pattern)) or [home for home in elsewhere if home.match(pattern)]
    if RECIPES[name].source.sha256 or not found:
        return None
    if len(names := sorted({home.name for home in found})) > 1:
        raise InputError(f"there are several exports of {name}. Name one: {', '.join(names)}.")
    log.info("Using %s", found[0])
    return found[0]


def _export(name: str, build_dir: Path) -> Path:
    from voxport.build.exporting import export_model
    from voxport.build.reference import from_checkpoint
    from voxport.exporters.onnx_reference import torch_free

    # A working folder that holds no models of ours is left as it is.
    if build_dir == DEFAULT_BUILD and not any(build_dir.glob(f"*/{SINGLE}")):
        build_dir = cache_dir("models")
    log.info("%s is not exported yet", name)
    # Even where torch is installed, the first use is several times quicker without it.
    recipe = torch_free(RECIPES[name]) if RECIPES[name].without_torch else RECIPES[name]
    try:
        export_model(from_checkpoint(recipe, None), build_dir / name)
    except MissingExtraError as error:
        raise MissingExtraError(f"cannot export {name} here: {error}") from error
    return build_dir / name
