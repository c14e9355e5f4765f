"""A NeMo preprocessor, and its settings as our runtime takes them."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor, AudioToMFCCPreprocessor

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.exporters.nemo.archive import Archive
from voxport.frontends import mel, mfcc
from voxport.frontends.mel import MelConfig

_ASSUMED = {
    "log": True,
    "log_zero_guard_type": "add",
    "mag_power": 2.0,
    "frame_splicing": 1,
    "exact_pad": False,
}
_MFCC_ASSUMED = {"dct_type": 2, "norm": "ortho", "log": True}
_FORMULA_TOLERANCE = 1e-5


def settings_of(archive: Archive, preprocessor: Any) -> dict[str, Any]:
    """As metadata. The checkpoint's own window and filters go along if they are not the usual."""
    if isinstance(preprocessor, AudioToMFCCPreprocessor):
        return _mfcc_settings(archive, preprocessor)
    if not isinstance(preprocessor, AudioToMelSpectrogramPreprocessor):
        raise InputError(f"{archive.path} has no mel spectrogram for a front end.")
    own, given = preprocessor.featurizer, archive.config["preprocessor"]
    for name, value in _ASSUMED.items():
        if getattr(own, name) != value:
            raise InputError(
                f"{archive.path} sets {name} to {getattr(own, name)}; voxport takes {value}."
            )
    if own.normalize == "all_features" or not isinstance(own.normalize, str | None):
        raise InputError(
            f"{archive.path} normalises by {own.normalize}; voxport takes per_feature."
        )
    settings = timing(archive, own.sample_rate, own.win_length, own.hop_length, own.n_fft) | {
        "feat_dim": own.nfilt,
        "preemph": own.preemph or 0,
        "low_freq": given.get("lowfreq") or 0,
        "high_freq": given.get("highfreq") or 0,
        "log_guard": own.log_zero_guard_value_fn(own.fb),
        "feature_normalize_type": "per_feature" if own.normalize == "per_feature" else "",
    }
    window = np.ones(own.win_length) if own.window is None else own.window.numpy()
    return _with_tables(archive, settings, mel.tables, window, own.fb[0].numpy().T)


def _mfcc_settings(archive: Archive, preprocessor: Any) -> dict[str, Any]:
    own, given = preprocessor.featurizer.MelSpectrogram, archive.config["preprocessor"]
    for name, value in (_MFCC_ASSUMED | {"n_mfcc": own.n_mels}).items():
        if (found := given.get(name, getattr(preprocessor.featurizer, name, value))) != value:
            raise InputError(f"{archive.path} sets {name} to {found}; voxport takes {value}.")
    settings = timing(archive, own.sample_rate, own.win_length, own.hop_length, own.n_fft) | {
        "feat_dim": own.n_mels,
        "low_freq": own.f_min,
        "high_freq": own.f_max or 0,
    }
    stored = own.spectrogram.window.numpy(), own.mel_scale.fb.numpy()
    return _with_tables(archive, settings, mfcc.tables, *stored)


def _with_tables(
    archive: Archive,
    settings: dict[str, Any],
    formula: Callable[[MelConfig], tuple[Array, Array]],
    *stored: Array,
) -> dict[str, Any]:
    try:
        usual = formula(msgspec.convert(settings, MelConfig))
    except msgspec.ValidationError as error:
        raise InputError(f"the front end of {archive.path} is not valid: {error}.") from error
    if any(
        np.abs(a - b).max() > _FORMULA_TOLERANCE * a.max()
        for a, b in zip(usual, stored, strict=True)
    ):
        settings["tables"] = mel.packed(*stored)
    return settings


def timing(archive: Archive, rate: int, window: int, hop: int, fft_size: int) -> dict[str, Any]:
    if (
        window * 1000 % rate
        or hop * 1000 % rate
        or not window <= fft_size < 2 * window
        or fft_size.bit_count() > 1
    ):
        raise InputError(
            f"{archive.path} must have frames of whole ms, and the smallest FFT that holds one."
        )
    return {
        "sample_rate": rate,
        "window_size_ms": window * 1000 // rate,
        "window_stride_ms": hop * 1000 // rate,
    }
