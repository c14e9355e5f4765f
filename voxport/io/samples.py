"""Samples in the form that models take: mono float32, at their rate."""

import logging
from collections.abc import Iterable

import numpy as np
import soxr

from voxport.arrays import Array
from voxport.errors import InputError

log = logging.getLogger(__name__)
_RATES = (1000, 768_000)
_MAX_CHANNELS = 128
# Floats may pass full scale, but samples this large are integers that were never scaled.
_MAX_PEAK = 100
SILENT_PEAK = 3e-4  # above dither, and above what A-law makes of zero
_PCM16_STEP = 2.0**-15
_CHECKED_SECONDS = 5  # of a stream, before its scale is checked


def require_rate(rate: int, owner: object) -> None:
    if not _RATES[0] <= rate <= _RATES[1]:
        raise InputError(f"{owner} has a rate of {rate} Hz, outside {_RATES[0]} to {_RATES[1]}.")


def as_floats(samples: Array) -> Array:
    """The samples as float32 [samples, channels], with full scale at 1."""
    kind, size = samples.dtype.kind, samples.dtype.itemsize
    if samples.ndim not in (1, 2) or not (kind == "f" or (kind == "i" and size in (2, 4))):
        raise InputError(
            "audio must be an array of floats, int16 or int32, as [samples] or "
            f"[samples, channels], not {samples.dtype} {list(samples.shape)}."
        )
    floats = samples.astype(np.float32, copy=False)
    if kind == "i":
        floats *= 2.0 ** (1 - 8 * size)
    return floats[:, None] if floats.ndim == 1 else floats


def require_scale(samples: Array, owner: object) -> None:
    """int32 has its full scale at 2**31, so narrower samples in it would pass for silence."""
    if samples.dtype.kind != "i" or samples.dtype.itemsize != 4:
        return
    peak = max(int(samples.max(initial=0)), -int(samples.min(initial=0)))
    # Quiet audio that was widened properly has zeros in its low bits.
    if peak <= 2**23 and (samples & 0xFF).any():
        bits = 16 if peak <= 2**15 else 24
        raise InputError(
            f"{owner} is int32, whose full scale is 2**31, but its samples reach only {peak:,}. "
            f"If they are {bits}-bit samples, divide them by 2**{bits - 1}."
        )


class Level:
    """Notices audio that was scaled down once too often, in which no model would find speech."""

    def __init__(self) -> None:
        self._peak = 0.0

    def add(self, samples: Array) -> None:
        if self._peak < _PCM16_STEP:
            self._peak = max(self._peak, float(np.abs(samples).max(initial=0)))

    def warning(self) -> str | None:
        if not 0 < self._peak < _PCM16_STEP:
            return None
        return (
            f"reaches only {self._peak:.2g} of full scale. If it is not silent, its scale is "
            "wrong: full scale is 1 for floats and 2**31 for int32"
        )


def channels_in_use(blocks: Iterable[Array]) -> list[int] | None:
    """The channels to average, or None for all. A dead input would only lower the level, and an
    inverted copy would cancel the sound. This reads only until every channel has had sound."""
    active = None
    for block in blocks:
        peaks = np.array([np.abs(column).max(initial=0) for column in block.T])
        loud = ~(peaks <= SILENT_PEAK)  # so that NaN is kept, and refused later
        active = loud if active is None else active | loud
        if active.all():
            cancels = len(peaks) == 2 and np.abs(block[:, 0] + block[:, 1]).max() < peaks[0] / 10
            return [0] if cancels else None
    return None if active is None else np.flatnonzero(active).tolist() or None


def require_channel(channel: object) -> None:
    if channel is not None and not isinstance(channel, int | np.integer):
        raise InputError(
            f"`channel` takes a number here, not {channel!r}. Only vad and diarize take each."
        )


def each_channel(block: Array, owner: object) -> Array:
    """The checked samples as [samples, channels], with each channel contiguous."""
    return np.stack([mono(block, channel, owner) for channel in range(block.shape[1] or 1)]).T


def mono(block: Array, channel: int | None, owner: object) -> Array:
    channels = block.shape[1]
    if not 0 < channels <= _MAX_CHANNELS:
        raise InputError(f"{owner} has {channels} channels; the limit is {_MAX_CHANNELS}.")
    if channel is not None and not 0 <= channel < channels:
        raise InputError(
            f"{owner} has no channel {channel}: it has {channels}, and they are counted from 0."
        )
    if channel is None and channels > 1:
        # Column by column: several times faster than a mean along the short axis.
        samples: Array = sum(block.T[1:], block[:, 0]) / np.float32(channels)
    else:
        samples = np.ascontiguousarray(block[:, channel or 0])
    peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise InputError(f"{owner} holds samples that are NaN or infinite.")
    if peak > _MAX_PEAK:
        raise InputError(f"{owner} holds samples up to {peak:g}. Scale them to between -1 and 1.")
    return samples


class Resampler:
    def __init__(self, rate: int, wanted: int) -> None:
        self._stream = None if rate == wanted else soxr.ResampleStream(rate, wanted, 1)

    def push(self, block: Array, last: bool = False) -> Array:
        return self._stream.resample_chunk(block, last) if self._stream else block

    def finish(self) -> Array:
        return self.push(np.zeros(0, np.float32), last=True)


class StreamInput:
    """The chunks that a user's program delivers to a stream."""

    def __init__(self, rate: int, channel: int | None) -> None:
        require_rate(rate, "the stream")
        require_channel(channel)
        self._channel, self._closed = channel, False
        self._level, self._unchecked_samples = Level(), _CHECKED_SECONDS * rate

    def take(self, chunk: Array) -> Array:
        self._require_open()
        # A copy, since the program may fill its buffer again.
        samples = mono(as_floats(np.array(chunk)), self._channel, "the chunk")
        if self._unchecked_samples > 0:
            self._level.add(samples)
            self._unchecked_samples -= len(samples)
            if self._unchecked_samples <= 0:
                self._check_scale()
        return samples

    def close(self) -> None:
        self._require_open()
        self._closed = True
        if self._unchecked_samples > 0:
            self._check_scale()

    def _check_scale(self) -> None:
        if warning := self._level.warning():
            log.warning("The stream %s.", warning)

    def _require_open(self) -> None:
        if self._closed:
            raise InputError("this stream has finished. Make a new one for the next recording.")
