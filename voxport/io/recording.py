"""A recording, wherever it comes from, as blocks of mono float32."""

import logging
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain, count, islice, takewhile
from pathlib import Path

import numpy as np

from voxport import progress
from voxport.arrays import Array
from voxport.errors import InputError
from voxport.io import samples
from voxport.io.channels import EACH, Channel
from voxport.io.containers import Sound
from voxport.storage import file_version, fingerprint, require_file, sha256_of

log = logging.getLogger(__name__)
MAX_HOURS = 24
STDIN = Path("-")
_BLOCK_SAMPLES = 1 << 17


@dataclass(frozen=True, eq=False)
class Recording:
    """A file or an array, or `duration` seconds of it from `offset` on."""

    source: Path | Array
    name: str = "audio"
    sample_rate: int = 16_000  # of an array or of stdin; a file states its own
    channel: Channel = None  # from 0. Without it, the channels in use are averaged
    offset: float = 0.0
    duration: float | None = None
    transcript: Path | None = None  # set by `diarize`, from its option
    _warned: set[str] = field(default_factory=set, init=False, repr=False)

    def __post_init__(self) -> None:
        source: object = self.source
        if not isinstance(source, Path | np.ndarray):
            if not isinstance(source, str | os.PathLike):
                raise InputError(f"audio is a path or a NumPy array, not {type(source).__name__}.")
            object.__setattr__(self, "source", Path(source))
        if not (0 <= self.offset < np.inf and 0 <= (self.duration or 0) < np.inf):
            raise InputError(f"the offset and the duration of {self} must be 0 seconds or more.")

    def __str__(self) -> str:
        if self.is_live:
            return "stdin"
        return str(self.source) if isinstance(self.source, Path) else f"the array {self.name!r}"

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, Path) and self.source == STDIN

    def key(self, *, exact: bool) -> str:
        """A key that changes with the audio. A file is read if `exact`; else its date serves."""
        content: object
        if self.is_live:
            content = uuid.uuid4()
        elif isinstance(self.source, Path):
            require_file(self.source, "recording")
            content = sha256_of(self.source) if exact else file_version(self.source)
        else:
            array = self.source
            content = fingerprint(array.tobytes(), array.shape, array.dtype, self.sample_rate)
        if self.transcript:
            content = content, self.transcript.exists() and file_version(self.transcript)
        return fingerprint(content, self.channel, self.offset, self.duration)

    def identity(self) -> str:
        """Tells which recording a result is of, whatever its name and even after an edit."""
        if not isinstance(self.source, Path) or self.is_live:
            return self.key(exact=True)
        return fingerprint(os.path.realpath(self.source), self.channel, self.offset, self.duration)

    @contextmanager
    def opened(self) -> Iterator[tuple[int, Iterator[Array]]]:
        """The recording's own sample rate, and its blocks at that rate. If `channel` is each,
        they are [samples, channels]."""
        with self._sound() as sound:
            samples.require_rate(sound.rate, self)
            self._require_length(min(self.duration or np.inf, sound.seconds or 0))
            if self.is_live or not progress.is_shown():
                yield sound.rate, self._excerpt(sound)
                return
            seconds = self.duration or max((sound.seconds or 0) - self.offset, 0) or None
            with progress.tracked(
                self._excerpt(sound), self.name, seconds, "s", lambda block: len(block) / sound.rate
            ) as blocks:
                yield sound.rate, blocks

    def blocks(self, rate: int) -> Iterator[Array]:
        with self.opened() as (own_rate, blocks):
            resampler = samples.Resampler(own_rate, rate)
            yield from map(resampler.push, blocks)
            yield resampler.finish()

    def read(self, rate: int) -> Array:
        return np.concatenate([*self.blocks(rate)])

    def _sound(self) -> AbstractContextManager[Sound]:
        if self.is_live:
            return nullcontext(Sound(self.sample_rate, _stdin_blocks()))
        if isinstance(self.source, Path):
            require_file(self.source, "recording")
            from voxport.io.decoding import decoded  # FFmpeg takes a while to load

            return decoded(self.source, self.offset, self._report_loss)
        array = self.source
        samples.require_scale(array, self)
        if array.ndim == 2 and 0 < len(array) < array.shape[1]:
            array = array.T
        blocks = (array[at : at + _BLOCK_SAMPLES] for at in range(0, len(array), _BLOCK_SAMPLES))
        return nullcontext(Sound(self.sample_rate, map(samples.as_floats, blocks)))

    def _excerpt(self, sound: Sound) -> Iterator[Array]:
        start = round(self.offset * sound.rate)
        end = start + round(self.duration * sound.rate) if self.duration else sys.maxsize
        self._require_length((sound.first - start) / sound.rate)
        blocks = self._selected(sound.blocks)
        if start < sound.first:
            blocks = _after_silence(blocks, sound.first - start)
        position, level = min(start, sound.first), samples.Level()
        for block in blocks:
            if len(wanted := block[max(start - position, 0) : end - position]):
                level.add(wanted)
                yield wanted
            position += len(block)
            if position >= end:
                break
            if not self.is_live:
                self._require_length((position - start) / sound.rate)
        if start and position < end and (position <= start or position == sound.first):
            raise InputError(f"{self} ends before its offset, {self.offset:g} s.")
        if warning := level.warning():
            self._warn_once("scale", warning)

    def _report_loss(self, seconds: float) -> None:
        if self.offset <= seconds < self.offset + (self.duration or np.inf):
            self._warn_once("loss", f"has lost or damaged audio, first at {seconds:.1f} s")

    def _warn_once(self, kind: str, text: str) -> None:
        """Some commands read a recording more than once."""
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s %s.", self, text)

    def _selected(self, blocks: Iterator[Array]) -> Iterator[Array]:
        if self.channel == EACH:
            yield from (samples.each_channel(block, self) for block in blocks)
            return
        if (first := next(blocks, None)) is None:
            return
        used = None
        if self.channel is None and first.shape[1] > 1:
            samples.mono(first, None, self)  # refuses what is not worth reading twice
            with self._sound() as again:
                starts = count(again.first / again.rate, len(first) / again.rate)
                end = self.offset + (self.duration or MAX_HOURS * 3600)
                ahead = zip(takewhile(lambda at: at < end, starts), again.blocks, strict=False)
                used = samples.channels_in_use(block for _, block in ahead)
        for block in chain([first], blocks):
            yield samples.mono(block[:, used] if used else block, self.channel, self)

    def _require_length(self, seconds: float) -> None:
        if seconds > MAX_HOURS * 3600:
            raise InputError(f"{self} is longer than {MAX_HOURS} hours. Split it first.")


def _after_silence(blocks: Iterator[Array], count: int) -> Iterator[Array]:
    head = [*islice(blocks, 1)]
    channels = head[0].shape[1:] if head else ()
    for at in range(0, count, _BLOCK_SAMPLES):
        yield np.zeros((min(_BLOCK_SAMPLES, count - at), *channels), np.float32)
    yield from chain(head, blocks)


def _stdin_blocks() -> Iterator[Array]:
    """16-bit little-endian mono, as soon as any of it arrives."""
    if sys.stdin is None:
        raise InputError("stdin is closed. Pipe raw 16-bit PCM into it, or name a file.")
    stream = sys.stdin.buffer
    pending = stream.read(4)
    if pending in (b"RIFF", b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04"):
        raise InputError("stdin takes raw 16-bit PCM, and this is an audio file. Name the file.")
    while True:
        count = len(pending) // 2
        yield samples.as_floats(np.frombuffer(pending, "<i2", count))
        if not (arrived := stream.read1(2 * _BLOCK_SAMPLES)):  # type: ignore[union-attr]
            return
        pending = pending[2 * count :] + arrived
