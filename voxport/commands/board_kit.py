"""Packing model files with what another machine needs to install, check and run them."""

from collections.abc import Iterable
from pathlib import Path

from voxport.arguments import PathLike, as_paths
from voxport.build import kits
from voxport.build.references import References
from voxport.errors import InputError
from voxport.io.finding import Audio, find_existing
from voxport.metadata import manifest
from voxport.storage import MAX_MODEL_BYTES, prepare_output, require_file
from voxport.verify import kit

_OF_SEVERAL = Path("pipeline.kit")


def board_kit(
    file: PathLike | Iterable[PathLike],
    *,
    out_dir: PathLike | None = None,
    audio: Audio | None = None,
    channel: int | None = None,
    checkpoint: PathLike | None = None,
    recipe: PathLike | None = None,
    against: PathLike | None = None,
) -> Path:
    """Write a kit of one file or several, and return its folder. By default, that is `NAME.kit/`
    beside a single file, and `pipeline.kit/` in the working folder for several."""
    if not (paths := as_paths(file)):
        raise InputError("a kit needs at least one model file.")
    for path in paths:
        require_file(path, "model", MAX_MODEL_BYTES)
    paths = list({path.parent.resolve() / path.name: path for path in paths}.values())
    if len(paths) > 1 and (checkpoint or against) and len({p.parent.resolve() for p in paths}) > 1:
        raise InputError("`checkpoint` and `against` name one reference, so they take one model.")
    target = Path(out_dir or (_OF_SEVERAL if len(paths) > 1 else paths[0].with_suffix(".kit")))
    for home in (path.parent for path in paths):
        if home.resolve().is_relative_to(target.resolve()):
            raise InputError(f"{target} holds the files to pack. Choose another `out_dir`.")
        if audio is not None and manifest.read(home) and home.resolve() in target.resolve().parents:
            raise InputError(
                f"this kit would hold your recordings, and {home} is a folder to publish. "
                "Name another place for it with `out_dir`."
            )
    prepare_output(target)
    if target.exists() and any(target.iterdir()) and not (target / kit.INDEX).exists():
        raise InputError(f"{target} holds other files than a kit's. Choose another `out_dir`.")
    references = References(checkpoint, recipe=recipe, against=against)
    own = find_existing(audio, channel)
    kits.write(target, kits.contents(paths, own, references, has_recipe=bool(recipe)))
    return target
