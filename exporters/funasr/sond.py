"""SOND, which is told who may speak and says when each of them does, and its x-vector model."""

from collections.abc import Mapping
from itertools import combinations
from math import comb
from typing import Annotated

import numpy as np
from msgspec import Meta

from voxport.arrays import Array, Positive
from voxport.errors import InputError
from voxport.frontends.fbank import FbankConfig
from voxport.metadata.contract import Model
from voxport.pipelines.activity import runs
from voxport.pipelines.diarization.naming import check_profiles
from voxport.pipelines.diarization.parts import DiarizationKind, DiarizationOptions, Embedder
from voxport.pipelines.streaming import StreamingPipeline
from voxport.runtime.drivers import ChunkDriver, Driver
from voxport.runtime.runner import Runner
from voxport.signature import Form, Signature, Tensor
from voxport.spans import Turn
from voxport.tasks.embedding import FbankEmbedding
from voxport.tasks.enrolled import Enrolled

_CHUNK_FRAMES = 1600  # the length that SOND is trained on
# FunASR's own recipe: the chunks that cover a frame vote, a median smooths, and blips go.
_CHUNKS_OVER_A_FRAME = 4
_MEDIAN_FRAMES, _BLIP_FRAMES = 83, 10


class XVector(FbankEmbedding, frozen=True, kw_only=True):
    name = "xvector"
    has_npu_form = False


class Sond(Enrolled, frozen=True, kw_only=True):
    name = "sond"
    has_npu_form = False
    informative_keys = ("probe_profiles",)
    diarization = DiarizationKind("SOND", ("embedding", "profiles"), enrols_with=XVector.name)
    front_end: FbankConfig = FbankConfig()
    max_speakers: Annotated[int, Meta(gt=0, le=20)] = 16
    max_overlap: Annotated[int, Meta(gt=0, le=5)] = 4
    profile_dim: Positive = 256
    subsampling: Annotated[int, Meta(gt=0, le=100)] = 8  # frames in a step
    probe_profiles: Annotated[str, Meta(pattern=r"^[-+.e\d ]*$")] = ""  # what the gate enrols

    @property
    def frame_size(self) -> int:
        return self.subsampling * self.front_end.hop_samples

    @property
    def chunk_size(self) -> int:
        return _CHUNK_FRAMES * self.front_end.hop_samples

    def codes(self) -> list[int]:
        """Each class's speakers, as the bits of a number."""
        speakers, sizes = range(self.max_speakers), range(self.max_overlap + 1)
        groups = (group for size in sizes for group in combinations(speakers, size))
        return sorted(sum(1 << speaker for speaker in group) for group in groups)

    def signature(self, form: Form) -> Signature:
        profiles = Tensor("profiles", (1, self.max_speakers, self.profile_dim))
        classes = sum(comb(self.max_speakers, size) for size in range(self.max_overlap + 1))
        features = Tensor("x", (1, "T", self.front_end.width))
        return Signature((features, profiles), (Tensor("y", (1, "steps", classes)),))

    def given_profiles(self, runner: Runner, samples: Array, profiles: Array) -> Array:
        """[steps, classes] for one chunk."""
        samples = np.pad(samples, (0, max(self.front_end.window_samples - len(samples), 0)))
        table = np.pad(profiles, ((0, self.max_speakers - len(profiles)), (0, 0)))
        [y] = runner.run([self.front_end.stream().whole(samples)[None], table[None]])
        probabilities: Array = np.exp(y[0])
        return probabilities

    def probes(self) -> Array:
        values = np.array(self.probe_profiles.split(), np.float32)
        return np.resize(values, (len(values) // self.profile_dim, self.profile_dim))

    def run_windows(self, model: Model, windows: Array) -> Array:
        return np.concatenate(
            [self.given_profiles(model.runner, x, self.probes()) for x in windows]
        )

    def driver(self, model: Model) -> Driver:
        size = self.chunk_size
        return ChunkDriver(size, size, lambda chunk: model.run_windows(chunk[None]))

    def diarizer(
        self, model: Model, embedder: Embedder | None, options: DiarizationOptions
    ) -> StreamingPipeline[Turn]:
        profiles = {name: np.array(row, np.float32) for name, row in options.profiles.items()}
        return _VotingDiarizer(self, model.runner, profiles)


class _VotingDiarizer:
    def __init__(self, contract: Sond, runner: Runner, profiles: Mapping[str, Array]) -> None:
        if not 0 < len(profiles) <= contract.max_speakers:
            raise InputError(
                f"SOND takes 1 to {contract.max_speakers} profiles, not {len(profiles)}."
            )
        check_profiles(profiles, contract.profile_dim)
        self._contract, self._names, self.sample_rate = contract, [*profiles], contract.sample_rate
        self._codes, table = np.array(contract.codes()), np.stack([*profiles.values()])
        hop = contract.chunk_size // _CHUNKS_OVER_A_FRAME
        self._chunks = ChunkDriver(
            contract.chunk_size, hop, lambda x: contract.given_profiles(runner, x, table)
        )
        self._hop_frames, self._samples = hop // contract.front_end.hop_samples, 0
        self._labels: list[Array] = []

    def push(self, block: Array) -> list[Turn]:
        self._samples += len(block)
        self._labels += map(self._decoded, self._chunks.push(block))
        return []

    def finish(self) -> list[Turn]:
        self._labels += map(self._decoded, self._chunks.finish())
        if not self._labels:
            return []
        length = (len(self._labels) - 1) * self._hop_frames + len(self._labels[-1])
        # Above zero where most of the chunks find the speaker.
        balance = np.zeros((length, len(self._names)), np.int8)
        for index, labels in enumerate(self._labels):
            balance[index * self._hop_frames :][: len(labels)] += 2 * labels - 1
        hop, rate = self._contract.front_end.hop_samples, self.sample_rate
        return sorted(
            Turn(start * hop / rate, min(end * hop, self._samples) / rate, name)
            for name, votes in zip(self._names, balance.T, strict=True)
            for start, end in runs(_median(votes > 0)).tolist()
            if end - start > _BLIP_FRAMES and start * hop < self._samples
        )

    def _decoded(self, probabilities: Array) -> Array:
        """[frames, speakers]. A step that names someone who is not enrolled takes the nearest
        step that does not."""
        codes = self._codes[probabilities.argmax(axis=1)].repeat(self._contract.subsampling)
        valid = np.flatnonzero(codes < 2 ** len(self._names))
        if len(valid):
            nearest = np.searchsorted((valid[1:] + valid[:-1]) / 2, np.arange(len(codes)))
            codes = codes[valid[nearest]]
        bits: Array = (codes[:, None] >> np.arange(len(self._names)) & 1) * bool(len(valid))
        return bits.astype(np.int8)


def _median(active: Array) -> Array:
    reach = _MEDIAN_FRAMES // 2
    sums = np.cumsum(np.pad(active, (reach + 1, reach)))
    smooth: Array = sums[_MEDIAN_FRAMES:] - sums[:-_MEDIAN_FRAMES] > reach
    return smooth
