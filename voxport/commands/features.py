"""Kaldi features for a recording or a corpus."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.batch.corpus_run import CorpusRun, Outcome
from voxport.batch.result_cache import ResultCache
from voxport.errors import InputError
from voxport.frontends.fbank import FbankStream
from voxport.io import plots
from voxport.io.cmvn import cmvn_text
from voxport.io.finding import Audio, find, is_one
from voxport.io.npy import write_rows
from voxport.io.recording import Recording
from voxport.io.samples import Resampler, StreamInput
from voxport.pipelines.extraction import Extraction, moments, settings_from
from voxport.storage import (
    atomic_write,
    fingerprint,
    partial_in,
    require_replaceable,
    staged,
    writing,
)
from voxport.threads import single_threaded_numpy

_ARK, _SCP = "feats.ark", "feats.scp"


@dataclass(frozen=True)
class _FeaturesJob:
    extract: Extraction
    keep: str  # "features", "npy", "ark" or "sums"
    plot: Path | None
    plot_is_folder: bool
    # The start of the names of this run's partial files. Without it, results travel in memory.
    partial: Path | None = field(repr=False)

    def __call__(self, recording: Recording) -> Outcome:
        width, folder = self.extract.fbank.width, self.partial and self.partial.parent
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        with single_threaded_numpy():
            blocks = self.extract(recording, folder)
            if not self.plot:
                return self._kept(blocks, recording, width)
            shown = plots.Thinned(width)
            outcome = self._kept(map(shown.push, blocks), recording, width)
        path = self.plot / f"{recording.name}.png" if self.plot_is_folder else self.plot
        picture = plots.rendered(plots.spectrogram(recording.name, shown), path.suffix)
        return outcome._replace(pictures={path: picture})

    def _kept(self, blocks: Iterator[Array], recording: Recording, width: int) -> Outcome:
        if self.keep == "sums":
            return Outcome(sum(map(moments, blocks), np.zeros((3, width))))
        if self.keep == "features":
            head = [*islice(blocks, 2)]
            if len(head) == 1:
                return Outcome(head[0])
            grown = bytearray()  # in place, where joining a list would hold everything twice
            for block in chain(head, blocks):
                grown += block.data
            return Outcome(np.frombuffer(grown, np.float32).reshape(-1, width))
        content: bytes | Path
        if self.partial:
            content = self.partial.with_suffix(f".{fingerprint(recording.name)}.partial")
            what = f"the features of {recording} to {content.parent}"
            with writing(content, what, sync=self.keep == "npy") as file:
                rows = write_rows(file, blocks, width)
        else:
            rows = write_rows(memory := io.BytesIO(), blocks, width)
            content = memory.getvalue()
        return Outcome(rows, content) if self.keep == "npy" else Outcome(content)


def features(
    audio: Audio,
    *,
    config: PathLike | None = None,
    target_rate: int | None = None,
    mels: int | None = None,
    frame_length: float | None = None,
    frame_shift: float | None = None,
    window: str | None = None,
    snip_edges: bool | None = None,
    lfr_m: int | None = None,
    lfr_n: int | None = None,
    peak_normalize: bool = False,
    cmvn: PathLike | None = None,
    utterance_norm: str | None = None,
    vad: PathLike | None = None,
    spec_augment: bool = False,
    seed: int = 0,
    compute_cmvn: PathLike | None = None,
    channel: int | None = None,
    sample_rate: int = 16_000,
    format: str = "npy",
    out_dir: PathLike | None = None,
    plot: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int = 1,
    build_dir: PathLike = "build",
) -> Array | Any:
    """[frames, width] for one file or array; for a corpus, a dict of them by name. With `out_dir`
    or `compute_cmvn` they are not kept, and the result is the list of files that were written."""
    if format.lower() not in ("npy", "ark"):
        raise InputError(f"`format` takes npy or ark, not {format!r}.")
    if compute_cmvn and (cmvn or utterance_norm or spec_augment or out_dir):
        raise InputError(
            "`compute_cmvn` measures plain features: leave out `cmvn`, `utterance_norm`, "
            "`spec_augment` and `out_dir`."
        )
    if seed < 0:
        raise InputError(f"`seed` takes 0 or more, not {seed}.")
    options = {
        "target_rate": target_rate, "mels": mels, "frame_length": frame_length,
        "frame_shift": frame_shift, "window": window and window.lower(), "snip_edges": snip_edges,
        "lfr_m": lfr_m, "lfr_n": lfr_n,
    }  # fmt: skip
    settings = settings_from(config, cmvn, utterance_norm, options, raw=bool(compute_cmvn))
    recordings, one = find(audio, channel, sample_rate), is_one(audio)
    if (peak_normalize or vad) and any(recording.is_live for recording in recordings):
        raise InputError("stdin can be read only once: leave out `peak_normalize` and `vad`.")
    if plot:
        plots.check_target(Path(plot), several=not one)
    vad_plan = None
    if vad:
        from voxport.build.models import VadPlan, choose

        vad_plan = VadPlan(choose(vad, build_dir, threads, "auto", sequence=True))
    extract = Extraction(*settings, peak_normalize, vad_plan, seed if spec_augment else None)
    keep = "sums" if compute_cmvn else format.lower() if out_dir else "features"
    # A cluster's workers need not see `out_dir`.
    partial = partial_in(Path(out_dir).absolute()) if out_dir and not scheduler else None
    job = _FeaturesJob(extract, keep, Path(plot).absolute() if plot else None, not one, partial)
    key = (job, None if extract.cmvn is None else fingerprint(extract.cmvn.tobytes()))
    cached_in = Path(out_dir) if out_dir and keep == "npy" else None
    batch = CorpusRun(cached_in, ".npy", key, jobs, scheduler)

    if keep == "features" and one and not (plot or scheduler):
        return job(recordings[0]).value  # a corpus's bookkeeping would show on a short clip
    result: Any
    with _cleared(partial), closing(batch.run(job, recordings)) as results:
        if compute_cmvn:
            result = _write_cmvn(Path(compute_cmvn), batch, results)
        elif cached_in:
            result = [cached_in / f"{name}.npy" for name, _ in results]
        elif out_dir:
            result = _write_archive(Path(out_dir), results)
        else:
            result = dict(results)
    batch.raise_failures(result)
    return result[recordings[0].name] if one and isinstance(result, dict) else result


@contextmanager
def _cleared(partial: Path | None) -> Iterator[None]:
    """Removes what failed or interrupted recordings left, and the folder if it is new and empty."""
    is_new = partial is not None and not partial.parent.exists()
    try:
        yield
    finally:
        if partial:
            for path in partial.parent.glob(f"{partial.stem}.*.partial"):
                path.unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    partial.parent.rmdir()


def _write_cmvn(path: Path, batch: CorpusRun, sums: Iterable[tuple[str, Array]]) -> list[Path]:
    require_replaceable(path, (".mvn",))
    totals = sum((values for _, values in sums), np.zeros((3, 1)))
    batch.raise_failures([])  # statistics of part of a corpus would pass for those of all of it
    if not totals[0, 0]:
        raise InputError("the recordings give no frames to measure.")
    mean, square = totals[1:] / totals[0]
    scale = 1 / np.sqrt(np.maximum(square - mean**2, 1e-10))
    atomic_write(path, cmvn_text(np.stack([-mean, scale])).encode())
    return [path]


def _write_archive(folder: Path, matrices: Iterator[tuple[str, bytes | Path]]) -> list[Path]:
    from voxport.io.ark import write_ark

    cache = ResultCache(folder)
    for name in (_ARK, _SCP):
        cache.require_ours(name)
    with staged(folder / _ARK, b"") as partial:
        if not (offsets := write_ark(partial, matrices)):
            return []  # every recording failed, so an earlier archive stays
        (folder / _SCP).unlink(missing_ok=True)
        cache.put(_ARK, partial)
    lines = (f"{name} {(folder / _ARK).absolute()}:{offset}\n" for name, offset in offsets.items())
    cache.put(_SCP, "".join(lines).encode(errors="surrogateescape"))
    return [folder / _ARK, folder / _SCP]


def padded(matrices: Mapping[str, Array] | Sequence[Array]) -> tuple[Array, Array]:
    """[recordings, most frames, width] with zeros after each one's end, and their lengths."""
    rows = [*matrices.values()] if isinstance(matrices, Mapping) else matrices
    lengths = np.array([len(row) for row in rows], np.int64)
    width = rows[0].shape[1] if rows else 0
    batch = np.zeros((len(rows), lengths.max(initial=0), width), np.float32)
    for target, row in zip(batch, rows, strict=True):
        target[: len(row)] = row
    return batch, lengths


class FeatureStream:
    """Takes a recording in chunks of any size, and gives the frames that `features` gives for all
    of it. The `options` are those of `features` from `target_rate` to `lfr_n`."""

    def __init__(
        self,
        config: PathLike | None = None,
        *,
        cmvn: PathLike | None = None,
        sample_rate: int = 16_000,
        channel: int | None = None,
        **options: Any,
    ) -> None:
        fbank, statistics, by_utterance = settings_from(config, cmvn, None, options)
        if by_utterance:
            raise InputError(
                f"{config} normalises by utterance, which a stream cannot. Pass `cmvn`."
            )
        self._features = FbankStream(fbank, statistics)
        self._chunks = StreamInput(sample_rate, channel)
        self._resampler = Resampler(sample_rate, fbank.sample_rate)

    def push(self, chunk: Array) -> Array:
        return self._features.push(self._resampler.push(self._chunks.take(chunk)))

    def finish(self) -> Array:
        self._chunks.close()
        frames = self._features.push(self._resampler.finish())
        return np.concatenate([frames, self._features.finish()])
