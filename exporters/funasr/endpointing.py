"""FunASR's rules for where FSMN-VAD's segments start and end."""

from collections import deque
from typing import TYPE_CHECKING

from voxport.arrays import Array

if TYPE_CHECKING:
    from voxport.exporters.funasr.fsmn import FsmnVad


class Endpointer:
    """FunASR's rules for a whole file. A vote over the last frames says whether there is speech;
    a span starts some way before it, and ends some way after it once the silence is long enough.

    FunASR works a minute at a time, and waits less for silence after each minute that ends inside
    a span. So does this, unless `silence_ms` fixes the wait.
    """

    _MINUTE_MS, _WAITS_MS = 60_000, (2000, 200, 100)

    def __init__(self, contract: FsmnVad, threshold: float, silence_ms: float | None) -> None:
        self._contract, self._threshold, self._fixed = contract, threshold, silence_ms
        self._votes = deque([False] * self._frames(contract.window_size_ms))
        self._lead = len(self._votes) + self._frames(contract.lookback_time_start_point)
        self._now = self._quiet = self._last_end = self._yes_votes = self._long_minutes = 0
        self._start: int | None = None
        self._in_speech = self._closed = False

    def _frames(self, milliseconds: float) -> int:
        return int(milliseconds / self._contract.front_end.frame_shift)

    @property
    def horizon(self) -> int:
        return max(self._last_end, self._now - self._lead) if self._start is None else self._start

    def push(self, scores: Array) -> list[list[int]]:
        fbank, minute = self._contract.front_end, self._frames(self._MINUTE_MS)
        # The frames that a minute's own samples cannot complete belong to the next one.
        lag = (fbank.window_samples - 1) // fbank.hop_samples + fbank.lfr_m // 2
        speech, spans = (scores >= self._threshold).tolist(), []
        while speech:
            left = minute - (self._now + lag) % minute
            spans += self._advance(speech[:left])
            if len(speech) >= left:
                self._end_minute()
            speech = speech[left:]
        return spans if self._start is None else [*spans, [self._start, self._now - self._quiet]]

    def finish(self) -> list[list[int]]:
        return [] if self._start is None else [[self._start, self._now]]

    def _end_minute(self) -> None:
        if self._closed:
            self._long_minutes = 0
        if self._start is not None or self._long_minutes:
            self._long_minutes = min(self._long_minutes + 1, len(self._WAITS_MS) - 1)
        self._closed = False

    def _advance(self, speech: list[bool]) -> list[list[int]]:
        c, votes, spans = self._contract, self._votes, []
        rise, fall = map(self._frames, (c.sil_to_speech_time_thres, c.speech_to_sil_time_thres))
        wait_ms = self._WAITS_MS[self._long_minutes] if self._fixed is None else self._fixed
        wait = max(wait_ms - c.speech_to_sil_time_thres, 0) / c.front_end.frame_shift
        back = max(int(wait) - self._frames(c.lookahead_time_end_point) - 1, 0)
        longest = self._frames(c.max_single_segment_time)
        for now, vote in enumerate(speech, self._now):
            self._yes_votes += vote - votes.popleft()
            votes.append(vote)
            was_speech = self._in_speech
            self._in_speech = self._yes_votes > fall if was_speech else self._yes_votes >= rise
            self._quiet = 0 if was_speech or self._in_speech else self._quiet + 1
            if self._start is None:
                if self._in_speech:
                    self._start = max(self._last_end, now - self._lead)
            elif (silent := self._quiet and self._quiet >= wait) or now - self._start >= longest:
                self._last_end = now + 1 - (back if silent else 0)
                spans.append([self._start, self._last_end])
                self._start, self._in_speech, self._yes_votes, self._closed = None, False, 0, True
                votes = self._votes = deque([False] * len(votes))
        self._now += len(speech)
        return spans
