"""Where a recording holds speech."""

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.segments import Segmenter
from voxport.runtime.drivers import Driver
from voxport.spans import Segment


class VadPipeline:
    """A VAD over one recording in blocks of any size. The `driver` gives [frames, 1] scores."""

    def __init__(self, driver: Driver, segmenter: Segmenter, sample_rate: int) -> None:
        self._driver, self._segmenter, self.sample_rate = driver, segmenter, sample_rate
        self._samples = 0

    @property
    def undecided_from(self) -> float:
        """No segment that is still to come starts before this many seconds."""
        return self._segmenter.undecided_from / self.sample_rate

    def push(self, block: Array) -> list[Segment]:
        self._samples += len(block)
        return self._in_seconds(self._closed_by([*self._driver.push(block)]))

    def finish(self) -> list[Segment]:
        closed = self._closed_by([*self._driver.finish()])
        return self._in_seconds(closed + self._segmenter.finish(self._samples))

    def _closed_by(self, scores: list[Array]) -> list[tuple[float, float]]:
        return self._segmenter.push(np.concatenate(scores)[:, 0], self._samples) if scores else []

    def _in_seconds(self, spans: list[tuple[float, float]]) -> list[Segment]:
        return [Segment(start / self.sample_rate, end / self.sample_rate) for start, end in spans]
