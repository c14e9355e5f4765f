"""Segmentation, embeddings, clustering and reconstruction, over one recording."""

from functools import partial
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array
from voxport.pipelines.activity import runs
from voxport.pipelines.diarization import reconstruction
from voxport.pipelines.diarization.agglomeration import Groups, unit_length
from voxport.pipelines.diarization.clustering import ClusteringOptions, cluster, similarities
from voxport.pipelines.diarization.naming import known_names
from voxport.pipelines.diarization.parts import DiarizationOptions, Embedder, LocalSegmentation
from voxport.pipelines.diarization.subsegments import subsegments
from voxport.pipelines.diarization.tracks import NOBODY, Tracks
from voxport.runtime.buffers import Framer, OverlapAdd
from voxport.runtime.drivers import SUBSEGMENTS_PER_CALL
from voxport.spans import Turn, numbered_turns
from voxport.threads import OrderedPool

_WINDOWS_PER_CHUNK = 8  # their LSTMs run as one batch


class _Embedded(NamedTuple):
    frames: Array  # of the segmentation, in the whole recording
    seconds: float
    embedding: Array


class Diarizer:
    """A pipeline that keeps each window's decisions and each subsegment's embedding, but no audio.

    Windows overlap by half. Every other one lies end to end with the next, and only those are cut
    into subsegments, so each second of speech is embedded once. Each chunk of windows is analysed
    on its own, so the result does not depend on how many threads share the chunks.
    """

    def __init__(
        self, local: LocalSegmentation, embedder: Embedder, options: DiarizationOptions
    ) -> None:
        embedder.require_rate(local.sample_rate)
        self._local, self._embedder, self._options = local, embedder, options
        self.sample_rate, talking = local.sample_rate, local.members.sum(axis=1)
        # For each class, whether it has at least 1, 2, ... speakers.
        self._at_least = talking[:, None] > np.arange(talking.max())
        self._framer = Framer(local.window_size, local.window_size // 2, _WINDOWS_PER_CHUNK)
        self._hop = self._framer.hop / local.frame_shift
        self._probabilities = OverlapAdd(local.frames, self._hop, talking.max())
        self._pool: OrderedPool[tuple[Array, list[_Embedded]]] = OrderedPool(options.threads)

        self._samples, self._started, self._last_window = 0, 0, np.zeros(0, np.float32)
        self._windows: list[Array] = []
        self._counts: list[Array] = []
        self._embedded: list[_Embedded] = []

    def push(self, block: Array) -> list[Turn]:
        self._samples += len(block)
        for chunk in self._framer.push(block):
            self._start(chunk)
        return []

    def finish(self) -> list[Turn]:
        for chunk in self._framer.finish():
            self._start(chunk)
        for result in self._pool.finish():
            self._keep(*result)
        if self._windows and len(self._windows) % 2 == 0:
            last = {len(self._windows) - 1: (self._last_window, self._windows[-1])}
            self._embedded += self._embed(last, self._framer.size - self._framer.hop)
        self._count(self._probabilities.finish())
        return self.turns(self._options.clustering)

    def turns(self, options: ClusteringOptions) -> list[Turn]:
        """Once the recording is finished, it can be clustered again without running a model."""
        counts = np.concatenate(self._counts)
        if not counts.any():
            return []
        chosen, names = self._speakers_by_frame(counts, options)
        step, origin, spans = self._local.frame_shift, self._local.first_centre, {}
        for label in np.unique(chosen[chosen >= 0]).tolist():
            edges = np.minimum(runs((chosen == label).any(axis=1)) * step + origin, self._samples)
            spans[label] = [(a, b) for a, b in (edges / self.sample_rate).tolist() if a < b]
        return numbered_turns(spans, names, reserved=self._options.profiles)

    def _start(self, chunk: Array) -> None:
        windows, first = self._framer.cut(chunk), self._started
        self._started += len(windows)
        real = [x[: self._samples - at * self._framer.hop] for at, x in enumerate(windows, first)]
        self._last_window = real[-1]
        for result in self._pool.submit(partial(self._analyse, windows, real, first)):
            self._keep(*result)

    def _analyse(
        self, windows: Array, real: list[Array], first: int
    ) -> tuple[Array, list[_Embedded]]:
        """The work of any thread. `real` is the windows without the zeros after the recording."""
        probabilities = self._local.run(windows)
        pairs = zip(real, self._local.members[probabilities.argmax(axis=2)], strict=True)
        even = {index: pair for index, pair in enumerate(pairs, first) if index % 2 == 0}
        return probabilities, self._embed(even, start=0)

    def _embed(self, windows: dict[int, tuple[Array, Array]], start: int) -> list[_Embedded]:
        """The subsegments of each window's samples and decisions, from its sample `start` on."""
        found = [
            own._replace(frames=own.frames + self._probabilities.start_of(index))
            for index, (samples, speaking) in windows.items()
            for own in subsegments(samples, speaking, start, self._local, self._embedder)
        ]
        embeddings: list[Array] = []
        for first in range(0, len(found), SUBSEGMENTS_PER_CALL):
            batch = found[first : first + SUBSEGMENTS_PER_CALL]
            embeddings += [*self._embedder.embed(np.stack([own.features for own in batch]))]
        pairs = zip(found, embeddings, strict=True)
        return [_Embedded(own.frames, own.seconds, embedding) for own, embedding in pairs]

    def _keep(self, probabilities: Array, embedded: list[_Embedded]) -> None:
        self._embedded += embedded
        for window in probabilities:
            self._windows.append(self._local.members[window.argmax(axis=1)])
            self._count(self._probabilities.push(window @ self._at_least))

    def _count(self, probabilities: Array) -> None:
        """The median number of speakers, which misses and invents the least speech."""
        self._counts.append((probabilities > 0.5).sum(axis=1, dtype=np.int8))

    def _speakers_by_frame(
        self, counts: Array, options: ClusteringOptions
    ) -> tuple[Array, dict[int, str]]:
        """The labels of each frame's speakers, and the names of those who are known."""
        everywhere = np.full(len(counts), NOBODY, np.int32)
        for index, own in enumerate(self._embedded):
            everywhere[own.frames] = index
        starts = map(self._probabilities.start_of, range(len(self._windows)))
        owners = [everywhere[start : start + self._local.frames] for start in starts]
        per_second = self.sample_rate / self._local.frame_shift
        labels, similarity, names = np.zeros(0, int), np.zeros((0, 1)), {}
        if self._embedded:
            seconds = np.array([own.seconds for own in self._embedded], np.float32)
            units = unit_length(np.stack([own.embedding for own in self._embedded]))
            speech = Groups(units * seconds[:, None], seconds)
            labels = cluster(speech, Tracks(self._windows, owners, 1 / per_second), options)
            similarity = similarities(speech, labels)
            names = known_names(speech.totals(labels), self._options.profiles)
        chosen = reconstruction.speakers_by_frame(
            self._windows, counts, owners, similarity, self._hop, per_second
        )
        times = np.array([own.frames.mean() for own in self._embedded])
        reconstruction.fill_unassigned(chosen, counts, times, labels, options.most)
        return chosen, names
