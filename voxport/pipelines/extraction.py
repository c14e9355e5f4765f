"""The features of one recording, with every step that the options ask for."""

import logging
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from voxport.arguments import PathLike
from voxport.arrays import Array
from voxport.errors import InputError
from voxport.frontends.augmentation import spec_augment
from voxport.frontends.fbank import FbankConfig, FbankStream, fbank_of
from voxport.io.cmvn import read_cmvn
from voxport.io.configuration import read_yaml, section
from voxport.io.frontend_config import checked_fbank, front_end_of
from voxport.io.recording import Recording
from voxport.pipelines.streaming import StreamingPipeline
from voxport.spans import Segment

log = logging.getLogger(__name__)
# The power of the deviation to divide by. With norm_vars, FunASR divides by its square root.
_NORMS = {"mean": 0.0, "mean-variance": 1.0, "funasr": 0.5}
_OPTIONS = {"target_rate": "sample_rate", "mels": "feat_dim", "window": "window_type"}
_DEFAULTS = FbankConfig()
_SMALLEST_DEVIATION = 1e-5
_HELD_BYTES, _BLOCK_FRAMES = 1 << 24, 2048


def settings_from(
    config: PathLike | None,
    cmvn: PathLike | None,
    utterance_norm: str | None,
    options: Mapping[str, Any],
    *,
    raw: bool = False,
) -> tuple[FbankConfig, Array | None, str | None]:
    """The fbank, the CMVN and the utterance norm. `options` override the configuration, and `raw`
    ignores the configuration's normalisation."""
    if cmvn and utterance_norm:
        raise InputError("`cmvn` and `utterance_norm` exclude each other. Choose one.")
    if utterance_norm and utterance_norm not in _NORMS:
        raise InputError(f"`utterance_norm` takes {', '.join(_NORMS)}, not {utterance_norm!r}.")
    base = _DEFAULTS
    if config:
        path = Path(config, "config.yaml") if Path(config).is_dir() else Path(config)
        found = read_yaml(path)
        base = front_end_of(found, path)
        if not (cmvn or utterance_norm or raw):
            cmvn, utterance_norm = _normalisation(found, path)
    given = {_OPTIONS.get(key, key): value for key, value in options.items() if value is not None}
    if unknown := given.keys() - {*FbankConfig.__struct_fields__}:
        raise InputError(f"there is no option {min(unknown)!r}.")
    try:
        fbank = checked_fbank(msgspec.to_builtins(base) | given, "the options") if given else base
    except InputError as error:  # it names a field as `$.feat_dim`, and the user gave `mels`
        names = {ours: option for option, ours in _OPTIONS.items()}
        text = re.sub(r"- at `\$\.(\w+)`", lambda m: f"for `{names.get(m[1], m[1])}`", str(error))
        raise InputError(text) from error
    fbank_of(fbank)  # settings that cannot work are one error, not one for each recording
    return fbank, read_cmvn(Path(cmvn), fbank.width) if cmvn else None, utterance_norm


def _normalisation(config: Mapping[str, Any], path: Path) -> tuple[Path | None, str | None]:
    """The CMVN file and the utterance norm. As in FunASR, a model's folder supplies am.mvn."""
    named = section(config, "frontend_conf", path).get("cmvn_file") or config.get("cmvn_file")
    places = [*([path.parent / str(named)] if named else []), path.with_name("am.mvn")]
    cmvn = next(filter(os.path.isfile, places), places[0] if named else None)
    kind, details = config.get("normalize"), section(config, "normalize_conf", path)
    if cmvn:
        log.info("Normalising by %s", cmvn)
    if not kind:
        return cmvn, None
    if str(kind).lower().replace("_", "") != "utterancemvn" or not details.get("norm_means", True):
        raise InputError(f"{path} normalises by {kind}. Pass `cmvn` or `utterance_norm` instead.")
    return cmvn, "funasr" if details.get("norm_vars") else "mean"


@dataclass(frozen=True)
class Extraction:
    """The steps from a recording to features. Its repr and the CMVN's bytes key the results."""

    fbank: FbankConfig
    cmvn: Array | None = field(repr=False)
    utterance_norm: str | None
    peak_normalize: bool
    vad: Callable[[], StreamingPipeline[Segment]] | None
    seed: int | None  # of SpecAugment

    def __call__(self, recording: Recording, scratch: Path | None = None) -> Iterator[Array]:
        """The features in blocks. Where a step needs all of them first, they wait in a temporary
        file in the folder `scratch`, or without one in memory."""
        blocks = self._frames(recording)
        if self.vad:
            blocks = self._of_speech(blocks, recording, self.vad())
        if self.utterance_norm or self.seed is not None:
            blocks = self._second_pass(blocks, recording.name, scratch)
        return filter(len, blocks)

    def _frames(self, recording: Recording) -> Iterator[Array]:
        rate, peak = self.fbank.sample_rate, 0.0
        if self.peak_normalize:
            peak = max(np.abs(block).max(initial=0) for block in recording.blocks(rate))
        stream = FbankStream(self.fbank, self.cmvn)
        for block in recording.blocks(rate):
            yield stream.push(block / peak if peak else block)
        yield stream.finish()

    def _of_speech(
        self, blocks: Iterable[Array], recording: Recording, vad: StreamingPipeline[Segment]
    ) -> Iterator[Array]:
        fbank, first = self.fbank, 0
        found = [s for block in recording.blocks(vad.sample_rate) for s in vad.push(block)]
        edges = np.ravel([*found, *vad.finish()])
        for block in blocks:
            rows, first = first + np.arange(len(block)), first + len(block)
            centres = rows * fbank.lfr_n * fbank.hop_samples + fbank.first_centre
            yield block[np.searchsorted(edges, centres / fbank.sample_rate, side="right") % 2 == 1]

    def _second_pass(
        self, blocks: Iterable[Array], name: str, scratch: Path | None
    ) -> Iterator[Array]:
        width, folder = self.fbank.width, str(scratch) if scratch else None
        with tempfile.SpooledTemporaryFile(_HELD_BYTES if scratch else 0, dir=folder) as file:
            sums = np.zeros((3, width))
            for block in blocks:
                file.write(block.tobytes())
                sums += moments(block)
            if not (count := int(sums[0, 0])):
                return
            mean, square = sums[1:] / count
            shift, divisor = np.zeros(width, np.float32), np.ones(width, np.float32)
            if self.utterance_norm:
                deviation = np.sqrt(np.maximum(square - mean**2, _SMALLEST_DEVIATION**2))
                shift[:], divisor[:] = mean, deviation ** _NORMS[self.utterance_norm]

            def read(first: int, end: int) -> Array:
                file.seek(4 * width * int(first))
                values = np.frombuffer(file.read(4 * width * int(end - first)), np.float32)
                return (values.reshape(-1, width) - shift) / divisor

            if self.seed is None:
                yield from (read(at, at + _BLOCK_FRAMES) for at in range(0, count, _BLOCK_FRAMES))
                return
            # By its name, so that a recording's masks do not depend on the rest of the corpus.
            random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
            fill = float(np.mean((mean - shift) / divisor))
            yield from spec_augment(read, count, fill, self.fbank.feat_dim, random)


def moments(features: Array) -> Array:
    """[3, width]: the number of frames, their sums, and the sums of their squares."""
    squares = np.einsum("ij,ij->j", features, features, dtype=float)
    return np.stack([np.full_like(squares, len(features)), features.sum(0, float), squares])
