"""How far a file moves the error rates from its reference's, on recordings that have labels."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from voxport.errors import InputError
from voxport.io.finding import plain_name
from voxport.io.labels import read_rttm
from voxport.io.recording import Recording
from voxport.metadata.contract import Model, UserMetric
from voxport.pipelines.streaming import StreamingPipeline
from voxport.spans import Segment, Turn, moved
from voxport.verify import scoring
from voxport.verify.verdict import Accuracy


class LabelledRecordings:
    """Those of the recordings that have an RTTM file of the same name beside them."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._turns = {r: turns for r in recordings if (turns := _labels_of(r)) is not None}
        self._reference_rates: dict[Hashable, float] = {}

    def __bool__(self) -> bool:
        return bool(self._turns)

    def compare(
        self, metric: UserMetric, model: Model, reference: Model, partner: Model, key: Hashable
    ) -> Accuracy:
        """Files that share a reference and a partner share a `key`."""

        def rate(subject: Model) -> float:
            total = self._score(lambda: metric.pipeline(subject, partner))
            return total.der if metric.name == "DER" else total.detection_error

        if (key := (key, metric.name)) not in self._reference_rates:
            self._reference_rates[key] = rate(reference)
        return Accuracy(metric.name, len(self._turns), self._reference_rates[key], rate(model))

    def _score(self, make: Callable[[], StreamingPipeline[Segment | Turn]]) -> scoring.Score:
        scores = []
        for recording, turns in self._turns.items():
            pipeline, at, length = make(), recording.offset, 0
            spans: list[Segment | Turn] = []
            for block in recording.blocks(pipeline.sample_rate):
                spans += pipeline.push(block)
                length += len(block)
            found = [moved(s, s.start + at, s.end + at) for s in [*spans, *pipeline.finish()]]
            extent = Segment(at, at + length / pipeline.sample_rate)
            scores.append(scoring.score_one(recording.name, turns, found, [extent]))
        return scoring.total(scores)


def _labels_of(recording: Recording) -> list[Turn] | None:
    if not isinstance(source := recording.source, Path):
        return None
    for path in map(source.with_suffix, (".rttm", ".RTTM")):
        if path.is_file():
            found = read_rttm(path)
            if len(found) > 1 and plain_name(source.stem) not in found:
                raise InputError(f"{path} labels several recordings, and none is {source.stem}.")
            return found.get(plain_name(source.stem)) or next(iter(found.values()), [])
    return None
