"""Pipelines, which find speech or speakers in a recording that arrives block by block."""

from collections.abc import Sequence
from typing import Protocol

from voxport.arrays import Array
from voxport.io.samples import Resampler, StreamInput
from voxport.spans import Segment, Turn, moved


class StreamingPipeline[Result](Protocol):
    sample_rate: int

    def push(self, block: Array) -> Sequence[Result]:
        """The segments or turns that this block closes."""

    def finish(self) -> Sequence[Result]: ...


class AtRate[Span: Segment | Turn]:
    """A pipeline for a recording at another rate than its own."""

    def __init__(self, pipeline: StreamingPipeline[Span], rate: int) -> None:
        self._pipeline: StreamingPipeline[Span] = pipeline
        self._resampler, self._rate = Resampler(rate, pipeline.sample_rate), rate
        self._samples = 0

    @property
    def seconds(self) -> float:
        return self._samples / self._rate

    def push(self, block: Array) -> list[Span]:
        self._samples += len(block)
        return list(self._pipeline.push(self._resampler.push(block)))

    def finish(self) -> list[Span]:
        spans = [*self._pipeline.push(self._resampler.finish()), *self._pipeline.finish()]
        # Resampling can round the length up.
        end = self.seconds
        return [moved(span, span.start, min(span.end, end)) for span in spans if span.start < end]


def whole[Span: Segment | Turn](pipeline: StreamingPipeline[Span], samples: Array) -> list[Span]:
    return [*pipeline.push(samples), *pipeline.finish()]


class Stream[Span: Segment | Turn]:
    """A pipeline for the chunks that a user's program delivers."""

    def __init__(
        self, pipeline: StreamingPipeline[Span], sample_rate: int, channel: int | None
    ) -> None:
        self._chunks = StreamInput(sample_rate, channel)
        self._pipeline = AtRate(pipeline, sample_rate)

    def push(self, chunk: Array) -> list[Span]:
        """The spans closed by a chunk: [samples] or [samples, channels], of floats or integers."""
        return self._pipeline.push(self._chunks.take(chunk))

    def finish(self) -> list[Span]:
        """The spans that are still open at the end of the recording."""
        self._chunks.close()
        return self._pipeline.finish()
