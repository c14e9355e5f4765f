"""Recordings with speaker labels, and the errors of a diarization on them."""

from typing import NamedTuple

import numpy as np

from benchmarks.shared import RATE
from voxport.arrays import Array
from voxport.io.finding import find
from voxport.io.labels import read_rttm
from voxport.spans import Segment, Turn
from voxport.verify import scoring

COLLAR = 0.5


class Labelled(NamedTuple):
    name: str
    samples: Array
    truth: list[Turn]

    @property
    def speakers(self) -> int:
        return len({turn.speaker for turn in self.truth})

    def score(self, found, collar=COLLAR) -> scoring.Score:
        whole = [Segment(0, len(self.samples) / RATE)]
        return scoring.score_one(self.name, self.truth, [*map(Turn._make, found)], whole, collar)


def labelled(audio) -> list[Labelled]:
    """Each recording that has an RTTM file beside it."""
    files = {r: r.source.with_suffix(".rttm") for r in find(audio)}
    return [
        Labelled(r.name, r.read(RATE), *read_rttm(f).values())
        for r, f in files.items()
        if f.exists()
    ]


def joined(clips) -> Labelled:
    starts = np.cumsum([0, *(len(clip.samples) / RATE for clip in clips)])
    turns = [
        Turn(turn.start + start, turn.end + start, turn.speaker)
        for clip, start in zip(clips, starts, strict=False)
        for turn in clip.truth
    ]
    return Labelled("joined", np.concatenate([clip.samples for clip in clips]), turns)
