"""Mel energies of windowed frames, which every front end shares."""

from collections.abc import Callable

import kaldi_native_fbank as knf
import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError

_FRAMES_PER_PASS = 100  # so that a pass stays in the CPU's cache
_MELS_PER_BAND = 16


def mel_filters(options: knf.FbankOptions) -> Array:
    """[bins, mels]"""
    mel, frame = options.mel_opts, options.frame_opts
    try:
        filters: Array = knf.MelBanks(mel, frame, 1.0).get_matrix().T
    except ValueError as error:
        raise InputError(
            f"{mel.num_bins} mels are too many for frames of {frame.frame_length_ms:g} ms at "
            f"{frame.samp_freq:g} Hz: some would be empty."
        ) from error
    return filters


class MelEnergies:
    def __init__(self, filters: Array, window: Array) -> None:
        """`filters` is [bins, mels]."""
        self._size, self._fft_size = len(window), 2 * (len(filters) - 1)
        self.mels = filters.shape[1]
        # As large as a pass: NumPy multiplies flat arrays four times as fast as it broadcasts.
        self._windows = np.zeros((_FRAMES_PER_PASS, self._fft_size), np.float32)
        self._windows[:, : self._size] = window
        # A row for each real part and each imaginary one, so that the product also adds them.
        doubled = filters.repeat(2, axis=0) * float(self._fft_size) ** 2
        self._bands = []
        # Neighbouring filters cover few of the bins, and the rest need no multiplying.
        for first in range(0, self.mels, _MELS_PER_BAND):
            mels = slice(first, first + _MELS_PER_BAND)
            used = np.flatnonzero(doubled[:, mels].any(axis=1))
            bins = slice(used[0], used[-1] + 1) if len(used) else slice(0)
            self._bands.append((bins, mels, np.ascontiguousarray(doubled[bins, mels], np.float32)))

    def __call__(self, count: int, fill: Callable[[slice, Array], object]) -> Array:
        """[count, mels]. `fill` writes some of the frames into the array it is given."""
        energies = np.empty((count, self.mels), np.float32)
        padded = np.zeros((min(count, _FRAMES_PER_PASS), self._fft_size), np.float32)
        for first in range(0, count, _FRAMES_PER_PASS):
            out = energies[rows := slice(first, first + _FRAMES_PER_PASS)]
            fill(rows, padded[: len(out), : self._size])
            padded[: len(out)] *= self._windows[: len(out)]
            # Scaled, NumPy's FFT stays in float32 and takes a third of the time.
            spectrum = np.fft.rfft(padded[: len(out)], norm="forward")
            parts = spectrum.astype(np.complex64, copy=False).view(np.float32)
            np.square(parts, out=parts)
            for bins, mels, filters in self._bands:
                np.matmul(parts[:, bins], filters, out=out[:, mels])
        return energies


def frames_of(samples: Array, count: int, size: int, hop: int) -> Array:
    """A view of contiguous float32 `samples`, as [count, size]."""
    return np.ndarray((count, size), np.float32, samples, strides=(4 * hop, 4))
