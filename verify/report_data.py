"""What a report shows of one file beyond its verdict, gathered while the gate runs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array
from voxport.metadata.comparison import Comparison
from voxport.verify.corpus import NON_SPEECH, Clip

LEVELS = list(range(-90, 0, 10))  # dB of full scale; the ends take in what lies beyond them
_LEVEL_SECONDS = 0.032
_SHOWN_SECONDS = 30


class Trace(NamedTuple):
    """Up to half a minute of one clip, around its largest error."""

    name: str
    start: float
    samples: Array
    frames: Comparison  # in order of time, in seconds from `start`


@dataclass
class ReportData:
    rate: int
    size: int
    metadata: dict[str, str]
    real_time_factor: float = 0.0
    # By level: frames, the sum of their errors, and flips.
    levels: Array = field(default_factory=lambda: np.zeros((3, len(LEVELS))))
    _shown: dict[str, tuple[float, Trace]] = field(default_factory=dict)

    @property
    def traces(self) -> list[Trace]:
        """The first clip, and the worst of each corpus."""
        return [*{(t.name, t.start): t for _, t in self._shown.values()}.values()]

    def add(self, corpus: str, clip: Clip, frames: Comparison) -> None:
        if corpus == NON_SPEECH or clip.samples.ndim > 1 or not len(frames.error):
            return
        size = round(_LEVEL_SECONDS * self.rate)
        blocks = np.pad(clip.samples, (0, -len(clip.samples) % size)).reshape(-1, size)
        decibels = 10 * np.log10(np.maximum(np.square(blocks).mean(axis=1), 1e-20))
        at = np.minimum((frames.seconds * self.rate / size).astype(int), len(blocks) - 1)
        bins = np.digitize(decibels[at], LEVELS[1:])
        for row, weights in zip(self.levels, (None, frames.error, frames.flipped), strict=True):
            row += np.bincount(bins, weights, len(LEVELS))
        worst = float(frames.error.max())
        for key in ("", corpus):
            if key not in self._shown or (key and worst > self._shown[key][0]):
                self._shown[key] = worst, self._trace(clip, frames)

    def _trace(self, clip: Clip, frames: Comparison) -> Trace:
        spare = max(len(clip.samples) / self.rate - _SHOWN_SECONDS, 0)
        start = float(np.clip(frames.seconds[frames.error.argmax()] - _SHOWN_SECONDS / 2, 0, spare))
        samples = clip.samples[round(start * self.rate) :][: _SHOWN_SECONDS * self.rate]
        moved = frames._replace(seconds=frames.seconds - start)
        inside = np.flatnonzero((moved.seconds >= 0) & (moved.seconds < len(samples) / self.rate))
        order = inside[np.argsort(moved.seconds[inside], kind="stable")]
        return Trace(clip.name, clip.start + start, samples, Comparison(*(c[order] for c in moved)))
