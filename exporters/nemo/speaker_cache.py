"""What the streaming model remembers: the latest steps, and each speaker's best earlier ones."""

from typing import TYPE_CHECKING

import numpy as np

from voxport.arrays import Array

if TYPE_CHECKING:
    from voxport.exporters.nemo.sortformer import StreamingSortformer

_LOG_2 = np.float32(np.log(2))


class SpeakerCache:
    """Steps pass through the FIFO into the speaker cache, which is compressed when it overflows."""

    def __init__(self, contract: StreamingSortformer) -> None:
        self._contract = contract
        self.cache = self.fifo = np.zeros((0, contract.embedding_dim), np.float32)
        # From the first compression on, a cached step keeps the probabilities that it entered with.
        self._cached: Array | None = None
        self._silence, self._silent_steps = np.zeros(contract.embedding_dim, np.float32), 0

    def add(self, steps: Array, own: Array, earlier: Array) -> None:
        """`own` are the probabilities of the new `steps`, and `earlier` of all that is held."""
        c, cached = self._contract, earlier[: len(self.cache)]
        fifo, waiting = (
            np.concatenate([self.fifo, steps]),
            np.concatenate([earlier[len(cached) :], own]),
        )
        leaving = (
            max(c.spkcache_update_period, len(fifo) - c.fifo_len) if len(fifo) > c.fifo_len else 0
        )
        moved, self.fifo = fifo[:leaving], fifo[leaving:]
        if not leaving:
            return
        if len(quiet := moved[waiting[:leaving].sum(axis=1) < c.sil_threshold]):
            total = self._silence * np.float32(self._silent_steps) + quiet.sum(axis=0)
            self._silent_steps += len(quiet)
            self._silence = total / np.float32(self._silent_steps)
        self.cache = np.concatenate([self.cache, moved])
        probabilities = np.concatenate(
            [cached if self._cached is None else self._cached, waiting[:leaving]]
        )
        if len(self.cache) > c.spkcache_len:
            chosen = kept_steps(probabilities, c)
            # The index -1 picks the row that stands for silence.
            self.cache = np.vstack([self.cache, self._silence])[chosen]
            self._cached = np.pad(probabilities, ((0, 1), (0, 0)))[chosen]
        elif self._cached is not None:
            self._cached = probabilities


def kept_steps(probabilities: Array, c: StreamingSortformer) -> Array:
    """The steps that stay, speaker by speaker in order of arrival, and -1 for a step of silence."""
    count, speakers = probabilities.shape
    share = c.spkcache_len // speakers - c.spkcache_sil_frames_per_spk
    talks, silent = (
        np.log(np.maximum(p, np.float32(c.pred_score_threshold)))
        for p in (probabilities, 1 - probabilities)
    )
    # Above zero where a speaker is more likely than not to be talking alone.
    scores = talks - silent + silent.sum(axis=1, keepdims=True) + _LOG_2
    scores[probabilities <= 0.5] = -np.inf
    has_enough_alone = (scores > 0).sum(axis=0) >= int(share * c.min_pos_scores_rate)
    scores[(scores <= 0) & has_enough_alone] = -np.inf
    scores[c.spkcache_len :] += np.float32(c.scores_boost_latest)
    # Each speaker's best steps get a lead, so that no talker crowds out the rest.
    for rate, lead in ((c.strong_boost_rate, 2 * _LOG_2), (c.weak_boost_rate, _LOG_2)):
        best = np.argsort(-scores, axis=0, kind="stable")[: int(share * rate)]
        scores[best, np.arange(speakers)] += lead
    gaps = np.full((c.spkcache_sil_frames_per_spk, speakers), np.inf, np.float32)
    by_speaker = np.concatenate([scores, gaps]).T.ravel()
    top = np.argsort(-by_speaker, kind="stable")[: c.spkcache_len]
    steps = np.sort(top[by_speaker[top] > -np.inf]) % (count + len(gaps))
    return np.pad(
        np.where(steps < count, steps, -1), (0, len(top) - len(steps)), constant_values=-1
    )
