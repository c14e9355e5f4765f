"""Files of one model side by side: speed, load time, memory, size and parity."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from voxport.arguments import PathLike, Paths, as_paths
from voxport.arrays import Array
from voxport.build import folder, footprint
from voxport.build.opening import describe_file, open_model
from voxport.build.reference import FileReference
from voxport.build.references import References
from voxport.converters import target_of
from voxport.errors import InputError, VoxportError
from voxport.io.finding import Audio, find_existing
from voxport.metadata.contract import Contract, Model
from voxport.metadata.parity import Parity
from voxport.threads import usable_cores
from voxport.verify import corpus
from voxport.verify.timing import time_in_turns

log = logging.getLogger(__name__)
_MAX_SECONDS = 3600


class Timing(Struct, frozen=True, kw_only=True):
    file: Path
    threads: int
    audio_seconds: float
    median_seconds: float  # of one pass over the audio
    spread: float  # the interquartile range of the passes, as a share of their median
    real_time_factor: float
    speedup: float  # over the first file at its sample rate
    load_seconds: float
    peak_memory_bytes: int | None
    size: int
    parity: Parity | None


def bench(
    files: Paths = None,
    *,
    audio: Audio | None = None,
    channel: int | None = None,
    seconds: float = 60,
    rounds: int = 7,
    threads: int | None = None,
    parity: bool = True,
    checkpoint: PathLike | None = None,
    recipe: PathLike | None = None,
    against: PathLike | None = None,
    npu_core: str = "auto",
    out_dir: PathLike = "build",
) -> list[Timing]:
    """Time `files`, or each folder of `out_dir` in turn, on `audio` repeated or cut to `seconds`.
    Without `threads`, it runs at one thread and at all of them."""
    if not 1 <= seconds <= _MAX_SECONDS or rounds < 1:
        raise InputError(f"`seconds` takes 1 to {_MAX_SECONDS}, and `rounds` at least 1.")
    own, references = (
        find_existing(audio, channel),
        References(checkpoint, recipe=recipe, against=against),
    )
    paths = as_paths(files)
    groups = [[path for path in paths if not path.is_dir()]]
    for directory in [path for path in paths if path.is_dir()] if paths else [Path(out_dir)]:
        for home, listed in (references.folders if parity else folder.require_built)(
            directory
        ).items():
            groups.append(
                [home / name for name in listed.files if not target_of(Path(name)).on_npu]
            )
    cores = usable_cores()
    timings = []
    for opened in (part for paths in groups for part in _by_rate(paths, references, npu_core)):
        group, models = [path for path, _ in opened], [model for _, model in opened]
        contract = models[0].contract
        speech = corpus.recorded(own, contract)[0] if own else corpus.built_in(contract)
        samples = _first(speech, round(seconds * contract.sample_rate))
        figures = _parity(group, models, speech, references) if parity else [None] * len(group)
        for count in sorted({1, cores}) if threads is None else [threads or cores]:
            log.info("Timing %d files at `threads` %d", len(group), count)
            timings += _time(
                group, [m.contract for m in models], figures, samples, count, rounds, npu_core
            )
    return timings


def _first(speech: corpus.Corpus, length: int) -> Array:
    """So many samples, repeated if there are fewer. Later clips are not read."""
    parts, missing = [], length
    for clip in speech.clips:
        parts.append(clip.samples[:missing])
        if not (missing := missing - len(parts[-1])):
            break
    return np.resize(np.concatenate(parts), length)


def _by_rate(
    paths: Sequence[Path], references: References, npu_core: str
) -> list[list[tuple[Path, Model]]]:
    """The opened files of one model. Only those that take the same samples are timed together."""
    opened = [(path, references.open(path, 1, _core(path, npu_core))) for path in paths]
    parts: dict[int, list[tuple[Path, Model]]] = {}
    for path, model in opened:
        if model.contract.name != opened[0][1].contract.name:
            raise InputError(f"{path} and {paths[0]} are different models. Bench them apart.")
        parts.setdefault(model.contract.sample_rate, []).append((path, model))
    return [*parts.values()]


def _core(path: Path, npu_core: str) -> str:
    return npu_core if target_of(path).on_npu else "auto"


def _parity(
    paths: Sequence[Path], models: Sequence[Model], speech: corpus.Corpus, references: References
) -> list[Parity | None]:
    """The first file without a known reference stands for the others, and has no figures."""
    figures: list[Parity | None] = []
    stand_in = None
    for path, model in zip(paths, models, strict=True):
        try:
            reference = references.or_itself(path, describe_file(path))
            if isinstance(reference, FileReference) and reference.path == path:
                reference = stand_in = stand_in or reference
                if reference.path == path:
                    log.info("%s is the reference, so it has no figures of parity", path)
                    figures.append(None)
                    continue
            figures.append(reference.gate.measure(model, speech))
        except VoxportError as error:
            raise type(error)(
                f"{path}: {error} (With `parity` off, the files are only timed.)"
            ) from error
    return figures


def _time(
    paths: Sequence[Path],
    contracts: Sequence[Contract],
    figures: Sequence[Parity | None],
    samples: Array,
    threads: int,
    rounds: int,
    npu_core: str,
) -> list[Timing]:
    models, loads = [], []
    for path, contract in zip(paths, contracts, strict=True):
        start = time.perf_counter()
        models.append(open_model(path, threads, _core(path, npu_core), contract))
        loads.append(time.perf_counter() - start)
    low, median, high = np.percentile(
        time_in_turns(models, samples, rounds), [25, 50, 75], axis=1
    ).tolist()
    duration = len(samples) / models[0].contract.sample_rate
    return [
        Timing(
            file=path,
            threads=threads,
            audio_seconds=duration,
            median_seconds=median[i],
            spread=(high[i] - low[i]) / median[i],
            real_time_factor=median[i] / duration,
            speedup=median[0] / median[i],
            load_seconds=loads[i],
            peak_memory_bytes=footprint.peak_bytes(path, threads),
            size=sum(file.stat().st_size for file in target_of(path).files(path)),
            parity=figures[i],
        )
        for i, path in enumerate(paths)
    ]
