"""Gathering a kit's files, and writing its folder."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from voxport.arrays import Array
from voxport.build import kit_readme
from voxport.build.folder import LICENCE, all_staged
from voxport.build.opening import describe_file, open_model
from voxport.build.reference import Reference
from voxport.build.references import References
from voxport.build.wheel import own_wheel
from voxport.converters import target_of
from voxport.converters.onnxruntime import ONNX
from voxport.errors import InputError
from voxport.exporters import RECIPES
from voxport.exporters.recognition import identify
from voxport.io.recording import Recording
from voxport.metadata.comparison import Comparison
from voxport.metadata.contract import Model
from voxport.metadata.manifest import as_json
from voxport.metadata.model_file import REFERENCE_KEY, SOURCE_KEY, ModelFile
from voxport.verify import corpus, kit
from voxport.verify.corpus import Clip, Corpus
from voxport.verify.gate import may_be_unstable
from voxport.verify.metadata_rule import require_matching_metadata
from voxport.verify.recordings import built_in_recording

log = logging.getLogger(__name__)
_INT8 = f".int8{ONNX.suffix}"
# Another CPU rounds differently, so the windows that come this near the fp32 limit here may
# cross it there. Measuring one takes nine runs of the reference, so a clip has only a few.
_NEAR_LIMIT, _NEAR_WINDOWS, _NEAR_SHARE = 0.25, 2, 0.02
type _Noise = dict[tuple[str, int], dict[int, float]]  # by corpus and clip, then by window


def contents(
    paths: Sequence[Path], audio: Sequence[Recording], references: References, *, has_recipe: bool
) -> dict[str, bytes]:
    """Each file of the kit by name. The index, which marks the folder as a kit, is first."""
    packages = dict.fromkeys(p for path in paths for p in target_of(path).kit_instructions(path))
    described = {path: describe_file(path) for path in paths}
    chips = _chips(described)
    baselines = {p: _baseline(p, file) for p, file in described.items() if target_of(p).on_npu}
    described |= {path: describe_file(path) for path in baselines.values() if path}
    # First, since a file that does not say what it is could not be run from the kit.
    contracts = {path: identify(path, file) for path, file in described.items()}
    names = _names(list(described))

    files: dict[str, bytes] = {}
    entries, archive, stock = [], kit.Archive(), References()
    for path, file in described.items():
        log.info("Packing %s", path)
        # A recipe's model may share a pipeline with built-in ones.
        is_built_in = has_recipe and len(paths) > 1 and file.metadata.get("model_type") in RECIPES
        name, reference = names[path], (stock if is_built_in else references).or_itself(path, file)
        if not target_of(path).on_npu:  # an NPU's file got its metadata from a checked source
            require_matching_metadata(path, file.metadata, reference.contract)
        (_, first), *others = target_of(path).read_contents(path).items()
        parts = {name: first} | {_beside(name, other): content for other, content in others}
        hashes = {part: hashlib.sha256(content).hexdigest() for part, content in parts.items()}
        stored = _stored_corpora(path, file, reference, audio, archive)
        baseline = names[other] if (other := baselines.get(path)) else ""
        entries.append(kit.Entry(name, hashes, stored, baseline, reference.notes()))
        files |= parts
        if (licence := path.with_name(LICENCE)).is_file():
            files[_beside(name, LICENCE)] = licence.read_bytes()

    wheel, files[wheel] = own_wheel()
    asked = {names[path]: contracts[path] for path in paths}
    text = kit_readme.readme(wheel, list(packages), chips, asked, has_recipe=has_recipe)
    files[kit_readme.NAME] = text.encode()
    files[kit_readme.SAMPLE] = built_in_recording().read_bytes()
    files[kit.ARRAYS] = archive.content()
    return {kit.INDEX: as_json(kit.Index(kit.FORMAT_VERSION, entries, list(files))), **files}


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """In place of the kit that is there. Anything else in the folder stays."""
    old: list[str] = []
    with suppress(InputError):  # there is none, or its index is damaged
        old = kit.read_index(folder).contents
    if old and (foreign := [n for n in files.keys() - {*old, kit.INDEX} if (folder / n).exists()]):
        raise InputError(f"{folder / min(foreign)} is not the kit's own. Move it away first.")
    with all_staged(folder, files) as ready:
        for name in {*old} - files.keys():
            (folder / name).unlink(missing_ok=True)
            with suppress(OSError):  # it is not empty
                (folder / name).parent.rmdir()
        for name, partial in ready.items():
            partial.replace(folder / name)


def _chips(files: Mapping[Path, ModelFile]) -> list[str]:
    """Those on which all the files run, if any file needs a certain chip."""
    wanted = {path: {*file.platforms} for path, file in files.items() if target_of(path).on_npu}
    chips = set.intersection(*wanted.values()) if wanted else set()
    if not chips and any(wanted.values()):
        named = ", ".join(sorted(set.union(*wanted.values())))
        raise InputError(f"these files are for different chips ({named}). Make a kit for each.")
    return sorted(chips)


def _baseline(path: Path, file: ModelFile) -> Path | None:
    """The int8 ONNX file beside an NPU's file that has the same weights and the nearest name."""

    def weights(file: ModelFile) -> list[str | None]:
        return [file.metadata.get(key) for key in (SOURCE_KEY, REFERENCE_KEY, "sample_rate")]

    words = path.name.split(".")
    for length in range(len(words) - 1, 0, -1):
        other = path.with_name(".".join(words[:length]) + _INT8)
        if other.is_file() and weights(describe_file(other)) == weights(file):
            return other
    log.warning(
        "%s has no int8 ONNX file beside it, so the kit cannot compare the NPU with the CPU. "
        "voxport quantize writes one.",
        path,
    )
    return None


def _names(paths: Sequence[Path]) -> dict[Path, str]:
    """Every model's file is called model.*, so files from several folders keep their folders."""
    homes: dict[Path, str] = {}
    for home in dict.fromkeys(path.parent.resolve() for path in paths):
        base = home.name.lstrip(".").replace(":", "-") or "model"
        choices = chain([base], (f"{base}-{number}" for number in count(2)))
        taken = {name.lower() for name in homes.values()}
        homes[home] = next(name for name in choices if name.lower() not in taken)
    names = {}
    for path in paths:
        folder = f"{homes[path.parent.resolve()]}/" if len(homes) > 1 else ""
        names[path] = name = folder + path.stem + path.suffix.lower()
        if "\\" in name or not name.isprintable():
            raise InputError(f"{str(path)!r} has a name that a kit cannot hold. Rename it.")
    return names


def _beside(name: str, other: str) -> str:
    return Path(name).with_name(other).as_posix()


def _stored_corpora(
    path: Path,
    file: ModelFile,
    reference: Reference,
    audio: Sequence[Recording],
    archive: kit.Archive,
) -> dict[str, list[kit.StoredClip]]:
    contract = reference.contract
    if SOURCE_KEY in file.metadata and reference.differs_in_weights(path, file):
        raise InputError(f"{path} holds other weights than {reference.name}.")
    own = corpus.recorded(audio, contract)
    noise: _Noise = {}
    if target_of(path).on_npu:
        whole = [corpus.built_in(contract), *own, corpus.non_speech(contract)]
        corpora = [each.end_to_end() for each in whole]
    else:
        model = open_model(path)
        corpora = reference.corpora(replace(model, contract=contract), own)
        if file.precision == "fp32" and may_be_unstable(contract):
            noise = _noise(path, model, reference, corpora)
    return {
        each.name: [
            archive.store(clip, reference.expected(clip), noise.get((each.name, at), {}))
            for at, clip in enumerate(each.clips)
        ]
        for each in corpora
    }


def _noise(path: Path, model: Model, reference: Reference, corpora: Sequence[Corpus]) -> _Noise:
    """What the gate's rule for unstable windows would ask of the reference, which a kit lacks."""
    gate, limit, found = reference.gate, model.contract.limits("fp32").max_error or 0, {}
    places = defaultdict[str, Iterator[int]](count)

    def watch(name: str, clip: Clip, frames: Comparison) -> None:
        errors: Array = frames.error.reshape(len(reference.expected(clip)), -1).max(axis=1)
        worst = np.argsort(-errors)[: _NEAR_WINDOWS + int(_NEAR_SHARE * len(errors))]
        found[name, next(places[name])] = {
            at: max(gate.noise_effects(model.contract, clip, at))
            for at in worst.tolist()
            if errors[at] > _NEAR_LIMIT * limit
        }

    replace(gate, watch=watch, step_reference=None).check(path, model, "fp32", corpora)
    return found
