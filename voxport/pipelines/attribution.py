"""From a recording's turns to the speaker of each cue or word of its transcript."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from voxport.arrays import Array
from voxport.spans import Cue, Turn

NOBODY = "unknown"  # the speaker of every cue, if no speech was found
_TIE_SECONDS = 1e-4


def attributed(cues: Sequence[Cue], turns: Sequence[Turn]) -> list[Cue]:
    """The cues with their speakers. One with timed words is split where the speaker changes."""
    places = [_word_places(cue) for cue in cues]
    times = [
        (part.start, part.end, cue.start, cue.end)
        for cue, found in zip(cues, places, strict=True)
        for part in (cue.words if found else [cue])
    ]
    speakers = iter(_speakers(np.reshape(times, (-1, 4)), turns))
    parts: list[Cue] = []
    for cue, found in zip(cues, places, strict=True):
        if found:
            parts += _split(cue, found, [*islice(speakers, len(found))])
        else:
            parts.append(cue._replace(speaker=next(speakers)))
    return sorted(parts, key=lambda cue: cue.start)


def _word_places(cue: Cue) -> list[int]:
    """Where the text can be cut before each word. It is cut, not joined anew from the words, so
    that its spacing and punctuation stay. Words that are not in the text give no places."""
    places, end = [], 0
    for word in cue.words:
        if (start := cue.text.find(word.word, end)) < 0:
            return []
        # An opening quotation mark goes with the word after it.
        space = max(cue.text.rfind(" ", end, start), cue.text.rfind("\n", end, start))
        places.append(start if space < 0 else space)
        end = start + len(word.word)
    return places


def _split(cue: Cue, places: list[int], speakers: list[str]) -> Iterator[Cue]:
    cuts, first = [0, *places[1:], len(cue.text)], 0
    for speaker, run in groupby(speakers):
        last = first + len([*run])
        words, text = cue.words[first:last], cue.text[cuts[first] : cuts[last]].strip()
        start = words[0].start if first else min(cue.start, words[0].start)
        end = words[-1].end if last < len(places) else max(cue.end, words[-1].end)
        yield Cue(start, max(start, end), speaker, text, words)
        first = last


def _speakers(times: Array, turns: Sequence[Turn]) -> list[str]:
    """Who talks longest in each span, or else nearest to it. A row of `times` holds the span's
    start and end, and then its cue's: where two talk at once, the cue's main speaker wins."""
    by_speaker = defaultdict(list)
    for start, end, speaker in sorted(turns):
        by_speaker[speaker].append((start, end))
    starts, ends, cue_starts, cue_ends = times.T
    best, chosen = np.full(len(times), -np.inf), np.full(len(times), NOBODY, object)
    for speaker, own in by_speaker.items():
        edges = np.maximum.accumulate(np.ravel(own))
        talked = np.cumsum(np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2))
        by_then = np.interp(times, edges, talked)
        overlap, in_cue = (by_then[:, 1::2] - by_then[:, ::2]).T
        after = np.searchsorted(edges[1::2], starts)
        ahead = np.append(edges[::2], np.inf)[after] - ends
        behind = starts - np.append(-np.inf, edges[1::2])[after]
        score = overlap - np.minimum(ahead, behind).clip(0)
        score += _TIE_SECONDS * in_cue / np.maximum(cue_ends - cue_starts, _TIE_SECONDS)
        chosen[score > best], best = speaker, np.maximum(score, best)
    return [*chosen]
