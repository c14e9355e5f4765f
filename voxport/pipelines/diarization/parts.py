"""What the diarization pipelines need from the models, and from the user."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.frontends.base import StreamingFrontEnd
from voxport.pipelines.diarization.clustering import ClusteringOptions
from voxport.pipelines.diarization.end_to_end import PostProcessing


@dataclass(frozen=True)
class Embedder:
    front_end: StreamingFrontEnd
    subsegment_frames: int
    embed: Callable[[Array], Array]  # [N, frames, mels] -> [N, size]

    def output_size(self) -> int:
        """Found by running the model, since a file need not declare it."""
        samples = np.zeros(self.front_end.samples_for(self.subsegment_frames), np.float32)
        return len(self.embed(self.front_end.stream().whole(samples)[None])[0])

    def require_rate(self, sample_rate: int) -> None:
        if sample_rate != self.front_end.sample_rate:
            raise InputError("`model` and `embedding` run at different sample rates.")


@dataclass(frozen=True)
class LocalSegmentation:
    """A model that tells the speakers of one window apart. Sizes are in samples."""

    sample_rate: int
    window_size: int
    frames: int
    frame_shift: int
    first_centre: float
    members: Array  # [classes, speakers]: who talks in each class
    run: Callable[[Array], Array]  # [N, samples] -> probabilities [N, frames, classes]


class DiarizationKind(NamedTuple):
    """A diarization pipeline's name, the options that it takes, and what it does."""

    name: str
    options: tuple[str, ...]
    clusters: bool = False  # whether it runs an embedding model on the recording
    streams: bool = False  # whether it gives turns before the recording ends
    shares_work: bool = False  # whether it runs its models on several threads itself
    enrols_with: str = ""  # the embedding model that its profiles must come from


@dataclass(frozen=True)
class DiarizationOptions:
    clustering: ClusteringOptions = field(default_factory=ClusteringOptions)
    profiles: dict[str, list[float]] = field(default_factory=dict)
    latency: str | None = None
    postprocessing: PostProcessing = field(default_factory=PostProcessing)
    threads: int = field(default=1, repr=False)  # not in a result's key, since it changes none


SPEAKER_COUNTS = ("num_speakers", "min_speakers", "max_speakers")
