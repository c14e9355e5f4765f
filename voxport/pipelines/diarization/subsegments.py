"""Cutting the speech of one window into short pieces of one speaker, to be embedded."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.diarization.parts import Embedder, LocalSegmentation

# A pause this long is where the segmentation most often misses a change of speaker.
_PAUSE_SECONDS = 0.5
_SHORTEST_SECONDS = 0.3


class Subsegment(NamedTuple):
    features: Array  # repeated up to a whole subsegment, so that subsegments run in batches
    frames: Array  # of the segmentation, in its window
    seconds: float


def subsegments(
    samples: Array, speaking: Array, start: int, segmentation: LocalSegmentation, embedder: Embedder
) -> Iterator[Subsegment]:
    """Where one speaker talks alone in a window, from sample `start` on, by its [frames, speakers]
    decisions. The speech is cut short because the segmentation can take two speakers for one."""
    alone = speaking & (speaking.sum(axis=1, keepdims=True) == 1)
    if not alone.any():
        return
    front_end = embedder.front_end
    features, hop = front_end.stream().whole(samples[start:]), front_end.hop_samples
    centres = start + np.arange(len(features)) * hop + front_end.first_centre
    per_second = front_end.sample_rate / hop
    frames = np.rint((centres - segmentation.first_centre) / segmentation.frame_shift)
    frames = frames.astype(int).clip(0, len(speaking) - 1)
    length = embedder.subsegment_frames
    for talking in alone[frames].T:
        rows = np.flatnonzero(talking)
        pauses = np.flatnonzero(np.diff(rows) > _PAUSE_SECONDS * per_second)
        for utterance in np.split(rows, pauses + 1):
            if len(utterance) < _SHORTEST_SECONDS * per_second:
                continue
            for part in np.array_split(utterance, -(-len(utterance) // length)):
                repeated = features[np.resize(part, length)]
                yield Subsegment(repeated, np.unique(frames[part]), len(part) / per_second)
