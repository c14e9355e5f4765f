"""Diarization and speech detection errors, by pyannote.metrics."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct

from voxport.extras import installed
from voxport.spans import Segment, Turn

_EDGES_AT_ONCE = 64
_SPEAKER_TIMES = ("speaker_time", "missed", "false_alarm", "confusion")
_TIMES = (*_SPEAKER_TIMES, "speech_time", "speech_missed", "speech_false_alarm")


class Score(Struct, frozen=True, kw_only=True):
    """One recording's errors. Rates are shares from 0 up; the rest are seconds."""

    recording: str
    der: float
    speaker_time: float  # in the reference, where two at once count twice
    missed: float
    false_alarm: float
    confusion: float
    detection_error: float
    speech_time: float
    speech_missed: float
    speech_false_alarm: float


def score_one(
    name: str,
    reference: Sequence[Turn],
    hypothesis: Sequence[Segment | Turn],
    scored: Sequence[Segment] | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> Score:
    """pyannote.metrics takes the square of a recording's length, so it gets a region at a time.
    Only the pairing of the speakers depends on the whole."""
    installed("pyannote.metrics")
    from pyannote.metrics.detection import DetectionErrorRate
    from pyannote.metrics.identification import IdentificationErrorRate
    from scipy.optimize import linear_sum_assignment

    sides = _merged(reference), _merged(hypothesis)
    if scored is None:
        scored = [Segment(0, max((span.end for span in [*reference, *hypothesis]), default=0))]
    speakers = [sorted({turn.speaker for turn in side}) for side in sides]
    together, sums = np.zeros([*map(len, speakers)]), np.zeros(6)
    who, whether = IdentificationErrorRate(), DetectionErrorRate()
    for *pair, uem in _regions(sides, scored, collar):
        *pair, uem = who.uemify(*pair, uem, collar, skip_overlap, returns_uem=True)
        places = map(np.searchsorted, speakers, (side.labels() for side in pair), strict=True)
        together[np.ix_(*places)] += pair[0] * pair[1]
        turns, speech = (metric.compute_components(*pair, uem=uem) for metric in (who, whether))
        sums[:3] += [turns[part] for part in ("total", "missed detection", "false alarm")]
        sums[3:] += [speech[part] for part in ("total", "miss", "false alarm")]
    correct = together[linear_sum_assignment(together, maximize=True)].sum()
    confusion = max(round(sums[0] - sums[1] - correct, 6), 0)
    return _score(name, *sums[:3], confusion, *sums[3:])


def _annotation(turns: Iterable[Turn]) -> Any:
    from pyannote import core

    return core.Annotation.from_records(
        (core.Segment(start, end), track, speaker)
        for track, (start, end, speaker) in enumerate(turns)
        if core.Segment(start, end)
    )


def _merged(spans: Sequence[Segment | Turn]) -> list[Turn]:
    """pyannote.metrics would count a speaker twice where two of their turns overlap."""
    turns = [span if isinstance(span, Turn) else Turn(*span, "") for span in spans]
    merged = [
        Turn(segment.start, segment.end, speaker)
        for segment, _, speaker in _annotation(turns).support().itertracks(yield_label=True)
    ]
    once, listed = (sum(turn.end - turn.start for turn in each) for each in (merged, turns))
    return merged if once + 1e-6 < listed else turns


def _regions(
    sides: Sequence[Sequence[Turn]], scored: Sequence[Segment], collar: float
) -> Iterator[list[Any]]:
    """Each side's turns in or near a region, and then the parts of it that are to be scored."""
    from pyannote import core

    whole = core.Timeline([core.Segment(*part) for part in scored]).support()
    lists: list[Sequence[Any]] = [*sides, [Segment(part.start, part.end) for part in whole]]
    times = [np.reshape([span[:2] for span in spans], (-1, 2)) for spans in lists]
    cuts = np.unique(np.concatenate(times))[_EDGES_AT_ONCE::_EDGES_AT_ONCE].tolist()
    for start, end in pairwise([0, *cuts, np.inf]):
        nearby = []
        for spans, edges in zip(lists, times, strict=True):
            is_near = (edges[:, 1] > start - collar) & (edges[:, 0] < end + collar)
            nearby.append([spans[at] for at in np.flatnonzero(is_near).tolist()])
        *near, parts = nearby
        uem = core.Timeline([core.Segment(max(a, start), min(b, end)) for a, b in parts])
        yield [*map(_annotation, near), uem]


def total(scores: Iterable[Score]) -> Score:
    return _score("total", *map(sum, zip(*map(attrgetter(*_TIMES), scores), strict=True)))


def _score(name: str, *seconds: float) -> Score:
    times = dict(zip(_TIMES, map(float, seconds), strict=True))
    der = rate(times["missed"] + times["false_alarm"] + times["confusion"], times["speaker_time"])
    detection = rate(times["speech_missed"] + times["speech_false_alarm"], times["speech_time"])
    return Score(recording=name, der=der, detection_error=detection, **times)


def rate(errors: float, whole: float) -> float:
    """As in pyannote.metrics, any error counts as 100% where there is nothing to find."""
    return errors / whole if whole else float(errors > 0)
