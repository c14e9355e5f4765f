"""Diarization as a cascade: a VAD, embeddings at several lengths, and spectral clustering."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.diarization import spectral
from voxport.pipelines.diarization.clustering import MAX_SPEAKERS, ClusteringOptions
from voxport.pipelines.diarization.parts import SPEAKER_COUNTS, DiarizationKind, Embedder
from voxport.pipelines.segments import VadOptions
from voxport.pipelines.vad import VadPipeline
from voxport.runtime.buffers import AudioBuffer
from voxport.runtime.drivers import SUBSEGMENTS_PER_CALL
from voxport.spans import Segment, Turn, numbered_turns

log = logging.getLogger(__name__)
CASCADE = DiarizationKind("cascade", ("embedding", *SPEAKER_COUNTS), clusters=True)
# Window lengths in seconds, each overlapping by half: NeMo's for general use. The last is the one
# that is labelled, and the longer ones steady it.
SCALES = (1.9, 1.2, 0.5)
_SHORTEST_SECONDS = 0.1
_LONGEST_SEGMENT_SECONDS = 120  # only so that the audio held stays small


class Cascade:
    """A pipeline that labels one speaker at a time, and so finds no overlap."""

    def __init__(
        self,
        make_vad: Callable[[VadOptions], VadPipeline],
        embedder: Embedder,
        options: ClusteringOptions,
    ) -> None:
        self._vad = make_vad(VadOptions(max_length=_LONGEST_SEGMENT_SECONDS))
        self._embedder, self._options, self.sample_rate = embedder, options, self._vad.sample_rate
        embedder.require_rate(self.sample_rate)
        self._buffer = AudioBuffer(self.sample_rate)
        self.embeddings: list[list[Array]] = [[] for _ in SCALES]
        self.windows: list[list[Segment]] = [[] for _ in SCALES]

    def push(self, block: Array) -> list[Turn]:
        self._buffer.push(block)
        self._embed(self._vad.push(block))
        self._buffer.forget_before(self._vad.undecided_from)
        return []

    def finish(self) -> list[Turn]:
        self._embed(self._vad.finish())
        if not self.windows[-1]:
            return []
        spans: dict[int, list[tuple[float, float]]] = {}
        starts, ends = np.array(self.windows[-1]).T
        # Where two windows overlap, each takes its half.
        overlapping, middles = ends[:-1] >= starts[1:], (ends[:-1] + starts[1:]) / 2
        starts[1:][overlapping] = ends[:-1][overlapping] = middles[overlapping]
        labels = self.labels().tolist()
        for start, end, label in zip(starts.tolist(), ends.tolist(), labels, strict=True):
            own = spans.setdefault(label, [])
            own.append((own.pop()[0] if own and own[-1][1] == start else start, end))
        return numbered_turns(spans)

    def labels(self) -> Array:
        centres = [np.mean(windows, axis=1) for windows in self.windows]
        nearest = [np.searchsorted((c[1:] + c[:-1]) / 2, centres[-1]) for c in centres]
        fewest, most = self._options.fewest, self._options.most
        cap = max(spectral.MOST_SPEAKERS, fewest) if most == MAX_SPEAKERS else most
        embeddings = [np.concatenate(batches) for batches in self.embeddings]
        labels, estimated = spectral.cluster(embeddings, nearest, fewest, cap)
        if estimated > cap != most:
            log.warning(
                "About %d people speak, and the cascade labels at most %d unless it is given a "
                "higher maximum of speakers.",
                estimated,
                cap,
            )
        return labels

    def _embed(self, segments: Iterable[Segment]) -> None:
        per_second = self.sample_rate / self._embedder.front_end.hop_samples
        for segment in (s for s in segments if s.end - s.start >= _SHORTEST_SECONDS):
            features = self._embedder.front_end.stream().whole(self._buffer.excerpt(segment))
            frame_seconds = (segment.end - segment.start) / len(features)
            for index, seconds in enumerate(SCALES):
                size = min(round(seconds * per_second), len(features))
                count = -(-2 * (len(features) - size) // size) + 1
                firsts = np.linspace(0, len(features) - size, count).round().astype(int)
                for batch in np.array_split(firsts, -(-count // SUBSEGMENTS_PER_CALL)):
                    subsegments = features[batch[:, None] + np.arange(size)]
                    self.embeddings[index].append(self._embedder.embed(subsegments))
                edges = segment.start + np.c_[firsts, firsts + size] * frame_seconds
                self.windows[index] += map(Segment._make, np.minimum(edges, segment.end).tolist())
