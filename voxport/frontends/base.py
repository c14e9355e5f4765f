"""A front end's settings, which a model carries in its metadata, and the stream that they make."""

from abc import ABC, abstractmethod
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from voxport.arrays import Array, Positive

type Rate = Annotated[int, Meta(ge=4000, le=96_000)]
type Mels = Annotated[int, Meta(ge=4, le=512)]


class FrontEnd(Struct, frozen=True, kw_only=True):
    """The plain front end, which passes the waveform on as it is."""

    sample_rate: Positive = 16_000


class FrameStream(ABC):
    """The features of one recording that arrives in blocks."""

    @abstractmethod
    def push(self, block: Array) -> Array:
        """[frames, width]: all that this block completes."""

    @abstractmethod
    def finish(self) -> Array: ...

    def whole(self, samples: Array) -> Array:
        most, rest = self.push(samples), self.finish()
        return np.concatenate([most, rest]) if len(rest) else most


class StreamingFrontEnd(FrontEnd, frozen=True, kw_only=True):
    """A front end that makes frames."""

    @property
    def hop_samples(self) -> int:
        raise NotImplementedError

    @property
    def first_centre(self) -> float:
        """The sample on which the first frame is centred."""
        return 0

    def samples_for(self, frames: int) -> int:
        return frames * self.hop_samples

    def stream(self) -> FrameStream:
        raise NotImplementedError


class FeatureConfig(StreamingFrontEnd, frozen=True, kw_only=True):
    sample_rate: Rate = 16_000
    feat_dim: Mels = 80
