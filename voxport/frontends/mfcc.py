"""The MFCCs of NeMo's older MarbleNets, as torchaudio computes them."""

from functools import cache

import numpy as np

from voxport.arrays import Array
from voxport.frontends import mel
from voxport.frontends.base import FrameStream
from voxport.frontends.mel import MelConfig, fft_size
from voxport.frontends.spectrum import MelEnergies, frames_of

_MFCC_GUARD = 1e-6


def tables(settings: MelConfig) -> tuple[Array, Array]:
    """The window, and the filters as [bins, mels]. Unless the checkpoint has its own, they are
    torchaudio's: a periodic window, and triangles between HTK's mels."""
    if settings.tables:
        return mel.tables(settings)
    size, mels = settings.window_samples, settings.feat_dim
    ends = np.log1p(
        np.array([settings.low_freq, settings.high_freq or settings.sample_rate / 2]) / 700
    )
    corners = 700 * np.expm1(np.linspace(ends[0], ends[1], mels + 2))
    hertz = np.fft.rfftfreq(fft_size(settings), 1 / settings.sample_rate)
    filters = np.stack(
        [np.interp(hertz, corners[m : m + 3], [0, 1, 0]) for m in range(mels)], axis=1
    )
    return np.hanning(size + 1)[:-1].astype(np.float32), filters


@cache
def _transforms(settings: MelConfig) -> tuple[MelEnergies, Array]:
    """The second is an orthonormal DCT."""
    (window, filters), mels = tables(settings), settings.feat_dim
    # torchaudio rounds the angles to float32. Exact ones move a trained model's output by 1e-4.
    steps = np.arange(mels, dtype=np.float32)
    dct = np.cos(np.outer(np.float32(np.pi / mels) * (steps + np.float32(0.5)), steps))
    dct[:, 0] /= np.sqrt(2)
    dct *= np.sqrt(2 / mels)
    return MelEnergies(filters, window), dct


def _coefficients(frames: Array, settings: MelConfig) -> Array:
    energies, dct = _transforms(settings)
    mels = energies(len(frames), lambda rows, out: np.copyto(out, frames[rows]))
    coefficients: Array = np.log(mels + np.float32(_MFCC_GUARD)) @ dct
    return coefficients


def mfcc(windows: Array, settings: MelConfig) -> Array:
    """[N, samples] -> [N, coefficients, frames], with each window mirrored at its ends."""
    size = settings.window_samples
    mirrored = np.pad(windows, ((0, 0), (size // 2,) * 2), "reflect")
    view = np.lib.stride_tricks.sliding_window_view(mirrored, size, axis=1)
    features = _coefficients(view[:, :: settings.hop_samples].reshape(-1, size), settings)
    features = features.reshape(len(windows), -1, settings.feat_dim)
    return np.ascontiguousarray(features.transpose(0, 2, 1))


def shortest_recording(settings: MelConfig) -> int:
    """In samples. PyTorch cannot mirror a shorter one, so zeros fill it to this length."""
    return fft_size(settings) // 2 + 1


class MfccStream(FrameStream):
    """A recording mirrored at its ends, with a frame for each stride that it begins."""

    def __init__(self, settings: MelConfig) -> None:
        self._settings, self._size = settings, settings.window_samples
        self._pending = self._last = np.zeros(0, np.float32)
        self._heard = self._made = 0

    def push(self, block: Array) -> Array:
        half, least = self._size // 2, shortest_recording(self._settings)
        self._pending = np.concatenate([self._pending, block], dtype=np.float32)
        self._last = np.concatenate([self._last, block[-least:]], dtype=np.float32)[-least:]
        before, self._heard = self._heard, self._heard + len(block)
        if self._heard < least:
            return self._take(0)
        if before < least:
            self._pending = np.pad(self._pending, (half, 0), "reflect")
        return self._take((len(self._pending) - self._size) // self._settings.hop_samples + 1)

    def finish(self) -> Array:
        if not self._heard:
            return self._take(0)
        wanted = -(-self._heard // self._settings.hop_samples) - self._made
        missing = max(shortest_recording(self._settings) - self._heard, 0)
        first = self.push(np.zeros(missing, np.float32))
        self._pending = np.concatenate([self._pending, self._last[-2::-1]])
        return np.concatenate([first, self._take(wanted - len(first))])

    def _take(self, count: int) -> Array:
        count, hop = max(count, 0), self._settings.hop_samples
        frames = frames_of(self._pending, count, self._size, hop) if count else np.zeros(0)
        self._pending, self._made = self._pending[count * hop :], self._made + count
        return _coefficients(frames, self._settings)
