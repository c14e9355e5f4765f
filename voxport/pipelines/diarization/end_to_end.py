"""From each speaker's probabilities to turns, by NeMo's post-processing, as they arrive."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.frontends.base import FeatureConfig
from voxport.runtime.drivers import Driver
from voxport.spans import Turn, speaker_name

type _Times = tuple[np.float32, np.float32]
# NeMo's files also carry settings of its VAD, which it ignores here too.
_VAD_SETTINGS = """window_length_in_sec shift_length_in_sec smoothing overlap
    filter_speech_first""".split()  # noqa: SIM905
type _Probability = Annotated[float, Meta(ge=0, le=1)]
type _Seconds = Annotated[float, Meta(ge=0, le=3600)]
type _Pad = Annotated[float, Meta(ge=-60, le=60)]


class PostProcessing(Struct, frozen=True, forbid_unknown_fields=True):
    onset: _Probability = 0.5
    offset: _Probability = 0.5
    pad_onset: _Pad = 0
    pad_offset: _Pad = 0
    min_duration_on: _Seconds = 0
    min_duration_off: _Seconds = 0

    @staticmethod
    def read(path: Path) -> PostProcessing:
        from voxport.io.configuration import read_yaml

        if isinstance(given := read_yaml(path).get("parameters"), dict):
            given = {key: value for key, value in given.items() if key not in _VAD_SETTINGS}
        try:
            return msgspec.convert(given, PostProcessing, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"the `parameters` in {path} are not valid: {error}.") from error


class _Track:
    """One speaker: threshold, pad, join what overlaps, drop what is short, and fill short gaps.
    Times are float32, as in NeMo, so that a length right at a limit falls on the same side."""

    def __init__(self, settings: PostProcessing, frame_seconds: float) -> None:
        self._settings, self._frame_seconds, self._now = settings, frame_seconds, 0
        self._since: int | None = None
        self._padded: _Times | None = None
        self._kept: _Times | None = None
        self._closed: list[_Times] = []

    def push(self, probabilities: Iterable[float], repeats: int) -> list[_Times]:
        onset = float(np.float32(self._settings.onset))
        offset = float(np.float32(self._settings.offset))
        for probability in probabilities:
            # With an offset above the onset, the state can turn at every one of a step's frames.
            for now in range(self._now, self._now + repeats):
                if self._since is None and probability > onset:
                    self._since = now
                elif self._since is not None and probability < offset:
                    self._end(self._since, now)
                else:
                    break
            self._now += repeats
        return self._settle(self._start(self._now if self._since is None else self._since))

    def finish(self) -> list[_Times]:
        if self._since is not None:
            self._end(self._since, self._now - 1)
        return self._settle(np.float32(np.inf))

    def _start(self, frame: int) -> np.float32:
        return np.float32(max(frame * self._frame_seconds - self._settings.pad_onset, 0))

    def _end(self, since: int, frame: int) -> None:
        start = self._start(since)
        end = np.float32(frame * self._frame_seconds + self._settings.pad_offset)
        self._since = None
        if end > start:
            self._release(start)
            self._padded = (self._padded[0] if self._padded else start, end)

    def _release(self, horizon: np.float32) -> None:
        """Nothing that is still to come starts before `horizon`."""
        if self._padded and self._padded[1] < horizon:
            (start, end), self._padded = self._padded, None
            if end - start >= np.float32(self._settings.min_duration_on):
                self._close(start)
                self._kept = (self._kept[0] if self._kept else start, end)

    def _close(self, horizon: np.float32) -> None:
        if self._kept and horizon - self._kept[1] >= np.float32(self._settings.min_duration_off):
            self._closed.append(self._kept)
            self._kept = None

    def _settle(self, horizon: np.float32) -> list[_Times]:
        self._release(horizon)
        self._close(self._padded[0] if self._padded else horizon)
        closed, self._closed = self._closed, []
        return closed


class EndToEndDiarizer:
    """A pipeline that gives each turn as soon as it is over. The `driver` gives [steps, speakers]
    probabilities, and a step is `repeats` of the front end's frames."""

    def __init__(
        self,
        driver: Driver,
        front_end: FeatureConfig,
        repeats: int,
        speakers: int,
        settings: PostProcessing,
    ) -> None:
        self._driver, self._repeats = driver, repeats
        self.sample_rate, self._samples = front_end.sample_rate, 0
        frame_seconds = front_end.hop_samples / front_end.sample_rate
        self._tracks = [_Track(settings, frame_seconds) for _ in range(speakers)]

    def push(self, block: Array) -> list[Turn]:
        self._samples += len(block)
        return self._turns(self._driver.push(block))

    def finish(self) -> list[Turn]:
        return self._turns(self._driver.finish()) + self._named(t.finish() for t in self._tracks)

    def _turns(self, outputs: Iterable[Array]) -> list[Turn]:
        turns = []
        for steps in outputs:
            columns = zip(self._tracks, steps.T.tolist(), strict=True)
            turns += self._named(track.push(column, self._repeats) for track, column in columns)
        return turns

    def _named(self, spans: Iterable[list[_Times]]) -> list[Turn]:
        seconds = self._samples / self.sample_rate
        turns = (
            Turn(round(float(start), 2), min(round(float(end), 2), seconds), speaker_name(number))
            for number, own in enumerate(spans)
            for start, end in own
        )
        return sorted(turn for turn in turns if turn.start < turn.end)
