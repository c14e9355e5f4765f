"""The front end in a FunASR config.yaml."""

from collections.abc import Mapping
from typing import Any

import msgspec

from voxport.errors import InputError
from voxport.frontends.fbank import FbankConfig
from voxport.io.configuration import section

_OUR_NAMES = {"fs": "sample_rate", "n_mels": "feat_dim", "window": "window_type"}
_FRONT_ENDS = ("wavfrontend", "wavfrontendonline")


def front_end_of(config: Mapping[str, Any], origin: object) -> FbankConfig:
    """The fbank that a configuration describes. FunASR's dither is ignored."""
    if str(config.get("frontend")).lower().replace("_", "") not in _FRONT_ENDS:
        raise InputError(f"{origin} has the frontend {config.get('frontend')}, not WavFrontend.")
    given = section(config, "frontend_conf", origin)
    settings = {_OUR_NAMES.get(key, key): value for key, value in given.items()}
    # The misspelling is FunASR's.
    settings["normalize_samples"] = int(not given.get("upsacle_samples", True))
    return checked_fbank(settings, origin)


def checked_fbank(settings: Mapping[str, Any], origin: object) -> FbankConfig:
    try:
        return msgspec.convert(settings, FbankConfig, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the front end of {origin} is not valid: {error}.") from error
