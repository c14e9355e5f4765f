"""From frame scores to segments of speech, as the frames arrive."""

from dataclasses import dataclass, fields, replace

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.pipelines.activity import Activity, Thresholds

_SHORTEST_MAX_SECONDS = 0.25


@dataclass(frozen=True)
class VadOptions:
    """How scores become segments. Times are in seconds, and None leaves a choice to the model."""

    threshold: float | None = None
    end_threshold: float | None = None
    min_speech: float | None = None
    min_silence: float | None = None
    pad: float = 0.0
    max_length: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, top = getattr(self, field.name), 1 if "threshold" in field.name else 86_400
            low = _SHORTEST_MAX_SECONDS if field.name == "max_length" else 0
            if value is not None and not low <= value <= top:
                raise InputError(f"`{field.name}` takes {low:g} to {top:,}, not {value:g}.")

    def or_shortest(self, seconds: float) -> VadOptions:
        """With `seconds` as the shortest speech and silence, where the user gave none."""
        return replace(
            self,
            min_speech=seconds if self.min_speech is None else self.min_speech,
            min_silence=seconds if self.min_silence is None else self.min_silence,
        )

    def thresholds(self, default: float) -> Thresholds:
        on = default if self.threshold is None else self.threshold
        if self.end_threshold is not None and self.end_threshold > on:
            raise InputError("`end_threshold` cannot be above `threshold`.")
        return Thresholds(on, on if self.end_threshold is None else self.end_threshold)


class Segmenter:
    """Drops short speech, bridges short silence, pads, and cuts what is too long, in that order.
    Frame `i` starts at sample `origin + i * step`, and all that it returns is in samples."""

    def __init__(
        self, activity: Activity, options: VadOptions, rate: int, step: float, origin: float = 0
    ) -> None:
        self._activity, self._origin = activity, origin
        self._min_speech, self._pad = (options.min_speech or 0) * rate, options.pad * rate
        # Segments whose padding would overlap become one.
        self._gap = max((options.min_silence or 0) * rate, 2 * self._pad)
        self._max_length = (options.max_length or np.inf) * rate
        self._step, self._now = step, origin
        self._scores = np.zeros(0)  # of the frames just before `_now`, where a cut may fall
        self._open: tuple[float, float] | None = None  # its start is padded, its end not yet

    @property
    def undecided_from(self) -> float:
        """No segment that is still to come starts before this."""
        return self._open[0] if self._open else self._horizon - self._pad

    @property
    def _horizon(self) -> float:
        return self._origin + self._activity.horizon * self._step

    def push(self, scores: Array, samples: int) -> list[tuple[float, float]]:
        """The segments that these frames close. The recording so far has `samples` samples."""
        if not len(scores):
            return []
        self._now += len(scores) * self._step
        if self._max_length < np.inf:
            self._scores = np.concatenate([self._scores, scores])

        closed = self._take(self._activity.push(scores), samples)
        if self._open and self._horizon - self._open[1] >= self._gap:
            closed += self._close(samples)
        # With a quarter more known, the cut is where it would be in the finished segment.
        while self._open and self._open[1] - self._open[0] >= 1.25 * self._max_length:
            closed.append(self._cut(*self._open))
            self._open = (closed[-1][1], self._open[1])
        self._scores = self._scores[-int((self._now - self.undecided_from) // self._step) - 1 :]
        return closed

    def finish(self, samples: int) -> list[tuple[float, float]]:
        return self._take(self._activity.finish(), samples) + self._close(samples)

    def _take(self, spans: list[list[int]], samples: int) -> list[tuple[float, float]]:
        closed = []
        for span in spans:
            start, end = (min(self._origin + frame * self._step, samples) for frame in span)
            if end <= start or end - start < self._min_speech:
                continue
            if self._open and start - self._open[1] >= self._gap:
                closed += self._close(samples)
            self._open = (self._open[0] if self._open else max(start - self._pad, 0), end)
        return closed

    def _close(self, samples: int) -> list[tuple[float, float]]:
        if not self._open:
            return []
        start, end, closed = self._open[0], min(self._open[1] + self._pad, samples), []
        self._open = None
        while end - start > self._max_length:
            closed.append(self._cut(start, end))
            start = closed[-1][1]
        return [*closed, (start, end)]

    def _cut(self, start: float, end: float) -> tuple[float, float]:
        """A first part, up to the last least likely frame that leaves neither side very short."""
        length = self._max_length
        back: Array = np.arange(
            max(np.ceil((self._now - min(start + length, end - length / 4)) / self._step), 1),
            (self._now - start - length / 2) // self._step + 1,
            dtype=int,
        )
        back = back[back <= len(self._scores)]
        if not len(back):  # before the first frame or after the last
            return start, start + length * 0.75
        return start, self._now - int(back[self._scores[-back].argmin()]) * self._step
