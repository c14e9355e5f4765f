"""From frame-by-frame comparisons to the figures of a corpus, and those against their limits."""

from dataclasses import dataclass
from math import exp, lgamma, log

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.metadata.comparison import USUAL_THRESHOLDS, Comparison
from voxport.metadata.contract import Contract
from voxport.metadata.parity import Failure, Limits, Parity, percent
from voxport.verify.corpus import Clip

_BURST_SECONDS = 0.1  # neighbouring frames flip together, so they are no separate evidence
_CHANCE = 1e-3


@dataclass(frozen=True)
class Tally:
    """The counts of one clip, or of several that are added up."""

    frames: int
    error_sum: float
    worst: tuple[float, str, float]  # the error, the clip and the time
    stable_error: float  # the largest outside unstable windows
    flips: Array  # for each threshold
    clear_flips: Array
    speech_lost: int
    speech_gained: int
    frame_seconds: float
    positives: int
    unstable_windows: int = 0

    @staticmethod
    def of(clip: Clip, frames: Comparison) -> Tally:
        worst, step = (0.0, clip.name, clip.start), 0.0
        if len(frames.error):
            at = frames.error.argmax()
            worst = float(frames.error[at]), clip.name, clip.start + float(frames.seconds[at])
            step = float(np.ptp(frames.seconds[:2]))
        return Tally(
            len(frames.error),
            float(frames.error.sum(dtype=float)),
            worst,
            worst[0],
            frames.flips.sum(axis=0),
            frames.clear_flips.sum(axis=0),
            int((frames.was_speech & ~frames.is_speech).sum()),
            int((~frames.was_speech & frames.is_speech).sum()),
            step,
            int(frames.positives.sum()),
        )

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.frames + other.frames,
            self.error_sum + other.error_sum,
            max(self.worst, other.worst),
            max(self.stable_error, other.stable_error),
            self.flips + other.flips,
            self.clear_flips + other.clear_flips,
            self.speech_lost + other.speech_lost,
            self.speech_gained + other.speech_gained,
            max(self.frame_seconds, other.frame_seconds),
            self.positives + other.positives,
            self.unstable_windows + other.unstable_windows,
        )

    def parity(self, corpus: str, contract: Contract) -> Parity:
        if not (total := self.frames):
            raise InputError("the recordings are too short to give a single frame.")
        return Parity(
            corpus=corpus,
            frames=total,
            max_error=self.worst[0],
            mean_error=self.error_sum / total,
            flips=float(self.flips[0]) / total,
            clear_flips=float(self.clear_flips[0]) / total,
            speech_lost=self.speech_lost / total,
            speech_gained=self.speech_gained / total,
            worst_file=self.worst[1],
            worst_time=round(self.worst[2], 3),
            min_cosine=1 - self.worst[0] if contract.compares_cosines else None,
            flips_at_any_threshold=float(self.flips.max()) / total if len(self.flips) > 1 else None,
            positive_decisions=None if contract.compares_cosines else self.positives,
            unstable_windows=self.unstable_windows,
        )

    def failure(self, limits: Limits, contract: Contract, *, as_sample: bool) -> Failure | None:
        """`as_sample` lets pass what a file well inside the limits could show by chance."""
        where = f"worst in {self.worst[1]} at {self.worst[2]:.1f} s"
        if limits.max_error is not None and self.stable_error > limits.max_error:
            if contract.compares_cosines:
                cosine = f"has a cosine of {1 - self.worst[0]:.5f} with the reference"
                return Failure("error", f"{cosine} (limit {1 - limits.max_error:g}), {where}")
            error = f"is off by up to {self.stable_error:.2g} (limit {limits.max_error:g})"
            return Failure("error", f"{error} and {self._flips(self.flips[:1])}, {where}")
        for counts, limit, kind in (
            (self.flips, limits.flips, ""),
            (self.clear_flips, limits.clear_flips, " that were clear"),
        ):
            if limit is not None and counts.max() > self._allowed(limit, as_sample):
                own = counts[:1] if counts[0] > self._allowed(limit, as_sample) else counts
                return Failure(
                    "flips", f"{self._flips(own, kind)} (limit {limit * 100:g}%), {where}"
                )
        if (limit := limits.mean_error) is not None and self.error_sum > self._allowed(
            limit, as_sample
        ):
            mean = f"has a mean error of {self.error_sum / self.frames:.2g}"
            return Failure("error", f"{mean} (limit {limit:g}), {where}")
        return None

    def _flips(self, counts: Array, kind: str = "") -> str:
        at = f" at the threshold {USUAL_THRESHOLDS[counts.argmax() - 1]}" * bool(counts.argmax())
        return f"flips {percent(counts.max() / self.frames)} of frame decisions{kind}{at}"

    def _allowed(self, limit: float, as_sample: bool) -> float:
        """For a small sample, the count that a file at half of the limit passes only once in a
        thousand times. From a few minutes of audio on, the limit itself is the larger."""
        allowed = limit * self.frames
        burst = max(_BURST_SECONDS / (self.frame_seconds or _BURST_SECONDS), 1)
        if not (as_sample and 0 < (mean := allowed / 2 / burst) < 100):
            return allowed
        bursts, tail = 0, 1 - exp(-mean)
        while tail > _CHANCE:
            bursts += 1
            tail -= exp(bursts * log(mean) - mean - lgamma(bursts + 1))  # Poisson's
        return max(allowed, bursts * burst)
