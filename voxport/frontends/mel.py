"""NeMo's log mel spectrogram."""

import base64
import zlib
from functools import cache
from typing import Annotated, Literal

import kaldi_native_fbank as knf
import numpy as np
from msgspec import Meta

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.frontends.base import FeatureConfig, FrameStream
from voxport.frontends.spectrum import MelEnergies, frames_of, mel_filters

_DEVIATION_GUARD = 1e-5


class MelConfig(FeatureConfig, frozen=True, kw_only=True):
    """Its frames are centred on multiples of the stride."""

    window_type: Literal["hann"] = "hann"
    window_size_ms: Annotated[int, Meta(ge=2, le=1000)] = 25
    window_stride_ms: Annotated[int, Meta(ge=1, le=1000)] = 10
    preemph: Annotated[float, Meta(ge=0, le=1)] = 0.97
    low_freq: Annotated[float, Meta(ge=0)] = 0
    high_freq: Annotated[float, Meta(ge=0)] = 0  # 0: half of the rate
    log_guard: Annotated[float, Meta(gt=0, le=1)] = 2.0**-24
    feature_normalize_type: Literal["per_feature", ""] = ""
    # The window and then the filters, packed, if a checkpoint's differ from the formula's.
    tables: str = ""

    def __post_init__(self) -> None:
        if 2 * self.hop_samples > self.window_samples:
            raise ValueError("the window is shorter than two strides")
        if not self.low_freq < (self.high_freq or self.sample_rate / 2) <= self.sample_rate / 2:
            raise ValueError("the mels' frequencies do not fit the sample rate")

    @property
    def window_samples(self) -> int:
        return self.sample_rate * self.window_size_ms // 1000

    @property
    def hop_samples(self) -> int:
        return self.sample_rate * self.window_stride_ms // 1000

    def stream(self) -> FrameStream:
        return MelStream(self)


def fft_size(settings: MelConfig) -> int:
    return 1 << (settings.window_samples - 1).bit_length()


def tables(settings: MelConfig) -> tuple[Array, Array]:
    """The window, and the filters as [bins, mels]."""
    size, bins = settings.window_samples, fft_size(settings) // 2 + 1
    if settings.tables:
        try:
            packed = base64.b64decode(settings.tables)
            length = 4 * (size + bins * settings.feat_dim)
            values = np.frombuffer(zlib.decompressobj().decompress(packed, length), "<f4")
            return values[:size], values[size:].reshape(bins, settings.feat_dim)
        except (ValueError, zlib.error) as error:
            raise InputError("the mel tables in the model's metadata are damaged.") from error
    options = knf.FbankOptions()
    frame, mel = options.frame_opts, options.mel_opts
    frame.samp_freq, frame.frame_length_ms = settings.sample_rate, settings.window_size_ms
    mel.num_bins, mel.is_librosa = settings.feat_dim, True
    mel.low_freq, mel.high_freq = settings.low_freq, settings.high_freq
    return np.hanning(size).astype(np.float32), mel_filters(options)


def packed(window: Array, filters: Array) -> str:
    values = np.concatenate([window, filters.ravel()]).astype("<f4")
    return base64.b64encode(zlib.compress(values.tobytes())).decode()


@cache
def _energies_of(settings: MelConfig) -> MelEnergies:
    window, filters = tables(settings)
    return MelEnergies(filters, window)


class MelStream(FrameStream):
    """Frames before any normalisation."""

    def __init__(self, settings: MelConfig) -> None:
        self._settings, self._energies = settings, _energies_of(settings)
        self._size = settings.window_samples
        self._pending = np.zeros(self._size // 2, np.float32)
        self._previous, self._heard, self._made = np.float32(0), 0, 0

    def push(self, block: Array) -> Array:
        if len(block):
            before = np.r_[self._previous, block[:-1]].astype(np.float32)
            emphasised = block - np.float32(self._settings.preemph) * before
            self._pending = np.concatenate([self._pending, emphasised])
            self._previous, self._heard = block[-1], self._heard + len(block)
        return self._take((len(self._pending) - self._size) // self._settings.hop_samples + 1)

    def finish(self) -> Array:
        self._pending = np.pad(self._pending, (0, self._size))
        return self._take(self._heard // self._settings.hop_samples - self._made)

    def _take(self, count: int) -> Array:
        count, hop = max(count, 0), self._settings.hop_samples
        frames = frames_of(self._pending, count, self._size, hop) if count else self._pending
        energies = self._energies(count, lambda rows, out: np.copyto(out, frames[rows]))
        self._pending, self._made = self._pending[count * hop :], self._made + count
        features: Array = np.log(energies + np.float32(self._settings.log_guard))
        return features


def log_mels(windows: Array, settings: MelConfig) -> Array:
    """[N, samples] -> [N, mels, frames], each window on its own. As in NeMo, a frame of zeros
    follows those that count."""
    size, hop = settings.window_samples, settings.hop_samples
    emphasised = np.pad(windows, ((0, 0), (size // 2, size)))
    emphasised[:, size // 2 + 1 : -size] -= np.float32(settings.preemph) * windows[:, :-1]
    view = np.lib.stride_tricks.sliding_window_view(emphasised, size, axis=1)
    frames = view[:, ::hop][:, : windows.shape[1] // hop].reshape(-1, size)
    energies = _energies_of(settings)(len(frames), lambda rows, out: np.copyto(out, frames[rows]))
    features = np.log(energies + np.float32(settings.log_guard))
    features = features.reshape(len(windows), -1, settings.feat_dim)
    features = standardised(features) if settings.feature_normalize_type else features
    return np.ascontiguousarray(np.pad(features.transpose(0, 2, 1), ((0, 0), (0, 0), (0, 1))))


def standardised(features: Array) -> Array:
    """NeMo's `per_feature`, over the time of [..., frames, mels]."""
    centred = features - features.mean(axis=-2, keepdims=True, dtype=float).astype(np.float32)
    variance = np.square(centred).sum(axis=-2, keepdims=True, dtype=float) / max(
        features.shape[-2] - 1, 1
    )
    result: Array = centred / (np.sqrt(variance) + _DEVIATION_GUARD).astype(np.float32)
    return result
