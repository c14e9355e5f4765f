"""From an ONNX file to a target's files, each checked before it is written."""

import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from voxport.arguments import PathLike, each
from voxport.build import folder, keys
from voxport.build.references import References
from voxport.converters import DEFAULT_TARGET, TARGETS
from voxport.converters.target import ConvertOptions
from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.extras import export_tools
from voxport.io.finding import Audio, find_existing
from voxport.metadata.model_files import hash_model_files
from voxport.storage import file_version, prepare_output, require_file
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)


def convert(
    format: str = DEFAULT_TARGET,
    *,
    target_platform: str | Iterable[str] | None = None,
    in_model: PathLike | None = None,
    out_model: PathLike | None = None,
    precision: str | None = None,
    thorough: bool = False,
    audio: Audio | None = None,
    channel: int | None = None,
    checkpoint: PathLike | None = None,
    recipe: PathLike | None = None,
    input_shape: str | Iterable[str] | None = None,
    inputs: PathLike | None = None,
    unchecked: bool = False,
    toolkit_version: str | None = None,
    toolkit_python: PathLike | None = None,
    out_dir: PathLike = "build",
) -> list[Verdict]:
    """Convert `in_model`, or every model in `out_dir`, for each platform."""
    if (target := TARGETS.get(format.lower())) is None:
        raise InputError(f"unknown format {format!r}. Choose from {', '.join([*TARGETS][1:])}.")
    export_tools()
    from voxport.build import conversion

    names = [name for text in _as_list(target_platform) for name in text.split(",")]
    python = Path(toolkit_python) if toolkit_python else None
    variants = target.variants(ConvertOptions(precision, names, toolkit_version, python))
    if in_model is None and (out_model or input_shape or inputs or checkpoint):
        raise InputError("`out_model`, `input_shape`, `inputs` and `checkpoint` need `in_model`.")
    references = References(checkpoint, recipe=recipe)
    homes = {} if in_model else references.folders(Path(out_dir))
    unfit = {name for name, stock in RECIPES.items() if not target.builds(stock.contract)}
    homes = {home: listed for home, listed in homes.items() if listed.model not in unfit} or homes
    models = [Path(in_model)] if in_model else []
    for home, listed in homes.items():
        models += [home / name for name in target.sources(folder.onnx_files(listed))]
    jobs = {m.with_name(m.stem + v.ending): (m, v) for m in models for v in variants}
    if out_model is not None:
        if len(jobs) > 1:
            raise InputError("`out_model` names one file, so it takes one `target_platform`.")
        if Path(out_model).suffix != target.suffix or Path(out_model).is_dir():
            raise InputError(
                f"`out_model` takes a file name that ends in {target.suffix}, not {out_model}."
            )
        jobs = {Path(out_model): (models[0], variants[0])}
    for path, (model, _) in jobs.items():
        require_file(model, "model")
        prepare_output(path.parent)
        folder.require_no_stranger(path)

    own = find_existing(audio, channel)
    # Hashed before they are read: if an export replaces one meanwhile, its file is not listed.
    hashes = {model: hash_model_files([model]) for model in models}
    prepare = partial(
        conversion.prepare,
        shapes=_as_list(input_shape),
        inputs=Path(inputs) if inputs else None,
        audio=own,
        thorough=thorough,
        unchecked=unchecked,
        precision=variants[0].precision,
        references=references,
    )
    sources = {model: prepare(model, target) for model in models}

    def one(path: Path) -> list[Verdict]:
        model, variant = jobs[path]
        source, sha256 = sources[model], hashes[model]
        settings = variant.key, thorough, source.notes, inputs and file_version(Path(inputs))
        key = keys.build_key(
            own, references.key(), sha256, source.graph.SerializeToString(), settings
        )
        if variant.key and (current := folder.up_to_date(path, key)):
            log.info("%s is up to date", path)
            return [current]
        log.info("Converting %s to %s", model, path.name)
        content, verdict = variant.build(source, path)
        if not verdict.passed:
            raise verdict.error()
        verdict.notes += source.notes
        files = {path: content} if isinstance(content, bytes) else content
        companions = {file.name: data for file, data in files.items() if file != path}
        checked = folder.CheckedFile(
            files[path], verdict, key if variant.key else "", companions=companions
        )
        folder.put_derived(path, checked, model, sha256)
        return [verdict]

    return each(jobs, one)


def _as_list(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())
