"""What happens to audio before a user's model gets it."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import msgspec
import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError, as_input_error
from voxport.frontends.base import FrameStream, StreamingFrontEnd
from voxport.frontends.fbank import FbankConfig
from voxport.frontends.mel import MelConfig, standardised
from voxport.frontends.mfcc import MfccStream

type Features = Literal["waveform", "fbank", "mel", "mfcc", "function"]
type Normalization = Literal["none", "mean", "mean-variance"]
CONFIGS: dict[str, type[FbankConfig | MelConfig]] = {
    "fbank": FbankConfig,
    "mel": MelConfig,
    "mfcc": MelConfig,
}
# By their recipe's name. A file cannot hold a function, so it names the recipe that does.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {}
_VARIANCE_GUARD = 1e-7
_ROWS_PER_SECOND = 100


class CustomFrontEnd(StreamingFrontEnd, frozen=True, kw_only=True):
    """Audio becomes steps: the frames of one of our front ends, or else the samples themselves.
    The steps of one call then become the model's input."""

    features: Features = "waveform"
    feature_options: str = ""  # JSON; for a function, the name of its recipe
    cmvn: str = ""  # JSON: what to add, and then what to multiply by
    normalize: Normalization = "none"  # over the time of one call
    channels_first: bool = False

    @property
    def config(self) -> FbankConfig | MelConfig | None:
        return _config(self.features, self.feature_options) if self.features in CONFIGS else None

    @property
    def step_samples(self) -> int:
        return self.config.hop_samples * getattr(self.config, "lfr_n", 1) if self.config else 1

    @property
    def hop_samples(self) -> int:
        return self.step_samples if self.config else self.sample_rate // _ROWS_PER_SECOND

    @property
    def first_centre(self) -> float:
        return self.config.first_centre if self.config else self.hop_samples / 2

    def stream(self) -> FrameStream:
        """Without one of our front ends, the frames are the waveform cut into rows of 10 ms."""
        if self.features == "mfcc" and isinstance(self.config, MelConfig):
            return MfccStream(self.config)
        return self.config.stream() if self.config else _Rows(self.hop_samples)

    def steps_of(self, samples: Array) -> Array:
        return self.stream().whole(samples) if self.config else samples

    def shift_and_scale(self) -> Array:
        return _cmvn(self.cmvn)

    def input_for(self, steps: Array) -> Array:
        """A batch of one."""
        x = self._function(steps) if self.features == "function" else steps
        if self.cmvn:
            shift, scale = self.shift_and_scale()
            x = (x + shift) * scale
        if isinstance(self.config, MelConfig) and self.config.feature_normalize_type:
            x = standardised(x)
        if self.normalize != "none":
            x = x - x.mean(axis=0, dtype=float)
        if self.normalize == "mean-variance":
            x = x / np.sqrt(np.square(x).mean(axis=0) + _VARIANCE_GUARD)
        if self.channels_first:
            x = x[None] if x.ndim == 1 else np.moveaxis(x, 0, -1)
        return np.ascontiguousarray(x[None], np.float32)

    def _function(self, samples: Array) -> Array:
        if (function := FUNCTIONS.get(self.feature_options)) is None:
            raise InputError(
                f"the front end of {self.feature_options} is a function in its recipe. Pass that "
                "file as `recipe`."
            )
        with as_input_error(f"the front end of {self.feature_options} failed", Exception):
            return np.asarray(function(samples.copy()), np.float32)


@cache
def _config(features: str, options: str) -> FbankConfig | MelConfig:
    with as_input_error(f"the {features} options are not valid", msgspec.DecodeError):
        return msgspec.json.decode(options, type=CONFIGS[features])


@cache
def _cmvn(text: str) -> Array:
    with as_input_error("the CMVN in the metadata is not valid", ValueError):
        return np.array(msgspec.json.decode(text, type=tuple[list[float], list[float]]), np.float32)


class _Rows(FrameStream):
    def __init__(self, width: int) -> None:
        self._width, self._rest = width, np.zeros(0, np.float32)

    def push(self, block: Array) -> Array:
        samples = np.concatenate([self._rest, block])
        whole, self._rest = np.split(samples, [len(samples) - len(samples) % self._width])
        return whole.reshape(-1, self._width)

    def finish(self) -> Array:
        return np.zeros((0, self._width), np.float32)
