"""PyanNet's state, recovered from the ONNX file that the hub serves without a token."""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from voxport.arrays import Array, Weights
from voxport.exporters.pyannote.stock import read_state

_BANK = "sincnet.conv1d.0.filterbank"
_MIN_HZ = 50  # SincNet adds this to both the low edge and the width


def recover(path: Path, untrained: Weights) -> dict[str, Array]:
    """PyanNet's state. `untrained` gives the buffers that training leaves alone."""
    state = read_state(path)
    window, phase = untrained[f"{_BANK}.window_"], untrained[f"{_BANK}.n_"]
    filters = state.pop("sinc_filters")
    low, width = _band_edges(filters[:, 0, : len(window)] / window, phase[0].astype(float))
    return state | {
        f"{_BANK}.window_": window,
        f"{_BANK}.n_": phase,
        f"{_BANK}.low_hz_": (low[:, None] - _MIN_HZ).astype(np.float32),
        f"{_BANK}.band_hz_": (width[:, None] - _MIN_HZ).astype(np.float32),
    }


def _band_edges(halves: Array, phase: Array) -> tuple[Array, Array]:
    """The file holds finished filters, and PyanNet their bands. Without its window, a cosine and
    sine pair is a tone at the band's centre, fading as a sinc of the band's width."""
    cosines, sines = np.split(halves.astype(float), 2)

    def misfit(band: Array, pair: Array) -> Array:
        centre, width = band
        difference = np.exp(1j * centre * phase) * np.sinc(width * phase / (2 * np.pi)) - pair
        return np.concatenate([difference.real, difference.imag])

    bands = []
    for pair in cosines + 1j * sines:
        # The tap beside the middle gives a first guess; sinc(x) is 1 - x**2 / 6 there.
        guess = np.angle(pair[-1]) / phase[-1], -2 * np.sqrt(6 * (1 - abs(pair[-1]))) / phase[-1]
        fit = least_squares(misfit, guess, args=(pair,), xtol=1e-14, ftol=1e-14, gtol=1e-14)
        bands.append(fit.x)
    centre, width = np.array(bands).T
    return centre - width / 2, width
