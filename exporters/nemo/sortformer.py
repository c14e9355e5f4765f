"""The tensors and the metadata of Sortformer's files, and how they are fed."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from voxport.arrays import Array, Positive
from voxport.errors import InputError
from voxport.exporters.nemo.speaker_cache import SpeakerCache
from voxport.frontends.mel import MelConfig, standardised
from voxport.metadata.contract import Model
from voxport.pipelines.diarization.parts import DiarizationKind
from voxport.runtime.drivers import Driver, FeatureDriver
from voxport.runtime.runner import Runner
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.end_to_end import EndToEnd

type _Steps = Annotated[int, Meta(ge=0, le=2000)]
type _Factor = Annotated[float, Meta(ge=0, le=100)]
# Attention's memory grows with the square of the length.
MAX_OFFLINE_SECONDS = 300
# NVIDIA's published settings, in steps: chunk, right context, FIFO, and cache update period.
LATENCIES = {
    "ultra-low": (3, 1, 188, 144),
    "low": (6, 7, 188, 144),
    "high": (124, 1, 124, 124),
    "very-high": (340, 40, 40, 300),
}


class Sortformer(EndToEnd, frozen=True, kw_only=True):
    name = "sortformer"
    has_npu_form = False
    diarization = DiarizationKind("offline Sortformer", ("postprocessing",))
    front_end: MelConfig = MelConfig(feature_normalize_type="per_feature")
    peak_guard: Annotated[float, Meta(gt=0)] = 1e-3  # added to the maximum that divides the samples

    def signature(self, form: Form) -> Signature:
        return Signature(
            (Tensor("features", (1, "T", self.front_end.feat_dim)),),
            (Tensor("preds", (1, "steps", self.num_speakers)),),
        )

    def driver(self, model: Model) -> Driver:
        return _Offline(model.runner, self)


class StreamingSortformer(EndToEnd, frozen=True, kw_only=True):
    """Lengths are in steps. The names from `spkcache_update_period` on are NeMo's own."""

    name = "sortformer-streaming"
    has_npu_form = False
    state_can_diverge = True
    diarization = DiarizationKind(
        "streaming Sortformer", ("postprocessing", "latency"), streams=True
    )
    front_end: MelConfig = MelConfig(feat_dim=128)
    embedding_dim: Positive = 512
    chunk_len: Annotated[int, Meta(gt=0, le=2000)] = 188
    left_context: _Steps = 1
    right_context: _Steps = 1
    fifo_len: _Steps = 0
    spkcache_len: _Steps = 188
    spkcache_update_period: Annotated[int, Meta(gt=0)] = 188
    spkcache_sil_frames_per_spk: _Steps = 3
    pred_score_threshold: Annotated[float, Meta(gt=0)] = 0.25
    scores_boost_latest: _Factor = 0.05
    sil_threshold: _Factor = 0.2
    strong_boost_rate: _Factor = 0.75
    weak_boost_rate: _Factor = 1.5
    min_pos_scores_rate: _Factor = 0.5

    def signature(self, form: Form) -> Signature:
        inputs: list[Tensor] = []
        for name in ("chunk", "spkcache", "fifo"):
            width = self.front_end.feat_dim if name == "chunk" else self.embedding_dim
            inputs.append(Tensor(name, (1, f"{name}_time", width)))
            inputs.append(Tensor(f"{name}_lengths", (1,), "int64"))
        outputs = (
            Tensor("spkcache_fifo_chunk_preds", (1, "all_steps", self.num_speakers)),
            Tensor("chunk_pre_encode_embs", (1, "steps", self.embedding_dim)),
            Tensor("chunk_pre_encode_lengths", (1,), "int64"),
        )
        return Signature(tuple(inputs), outputs)

    def speaker_driver(self, model: Model, latency: str | None) -> Driver:
        if latency is None:
            return self.driver(model)
        if latency.lower() not in LATENCIES:
            raise InputError(f"`latency` takes {', '.join(LATENCIES)}, not {latency!r}.")
        chunk, right, fifo, period = LATENCIES[latency.lower()]
        sizes = {"chunk_len": chunk, "right_context": right, "fifo_len": fifo}
        return replace(self, **sizes, spkcache_update_period=period, spkcache_len=188).driver(model)

    def driver(self, model: Model) -> Driver:
        held, factor = SpeakerCache(self), self.subsampling

        def run(frames: Array, new: slice) -> Array:
            parts = (frames, held.cache, held.fifo)
            feed = [x for part in parts for x in (part[None], np.array([len(part)], np.int64))]
            [probabilities], [steps], _ = model.runner.run(feed)
            earlier, latest = np.split(probabilities, [len(held.cache) + len(held.fifo)])
            own = slice(new.start // factor, -(-new.stop // factor))
            chunk_probabilities: Array = latest[own]
            held.add(steps[own], chunk_probabilities, earlier)
            return chunk_probabilities

        sizes = self.chunk_len, self.chunk_len, self.left_context, self.right_context
        return FeatureDriver(self.front_end.stream(), run, *(size * factor for size in sizes))


class _Offline:
    def __init__(self, runner: Runner, contract: Sortformer) -> None:
        self._runner, self._contract, self._samples = runner, contract, 0
        self._blocks: list[Array] = []

    def push(self, block: Array) -> Iterator[Array]:
        self._samples += len(block)
        if self._samples > MAX_OFFLINE_SECONDS * self._contract.sample_rate:
            raise InputError(
                f"the offline Sortformer takes up to {MAX_OFFLINE_SECONDS // 60} minutes. For a "
                "longer recording, use sortformer-streaming."
            )
        self._blocks.append(block)
        return iter(())

    def finish(self) -> Iterator[Array]:
        contract = self._contract
        if self._samples < contract.front_end.hop_samples:
            return
        samples = np.concatenate(self._blocks)
        # NeMo divides by the signed maximum. Only a recording that is all below zero nears zero.
        peak = samples.max() + np.float32(contract.peak_guard) or np.float32(contract.peak_guard)
        features = contract.front_end.stream().whole(1 / peak * samples)
        features = standardised(features) if contract.front_end.feature_normalize_type else features
        yield self._runner.run([features[None]])[0][0]
