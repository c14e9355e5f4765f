"""The tensors and the metadata of FSMN-VAD's files."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from voxport.arrays import Positive, Weights
from voxport.errors import InputError
from voxport.exporters.funasr.endpointing import Endpointer
from voxport.frontends.fbank import FbankConfig
from voxport.metadata.contract import Model
from voxport.pipelines.segments import Segmenter, VadOptions
from voxport.runtime.drivers import Driver, frames_of_features
from voxport.signature import Form, Signature, Tensor
from voxport.tasks.vad import Vad

if TYPE_CHECKING:
    import onnx

type _Milliseconds = Annotated[int, Meta(ge=0, le=86_400_000)]
_NPU_FRAMES = 32


class FsmnVad(Vad, frozen=True, kw_only=True):
    """A VAD on stacked fbank frames. The times, in ms, are FunASR's endpoint settings."""

    name = "fsmn-vad"
    threshold = 0.75  # speech is likelier than silence by one half
    front_end: FbankConfig = FbankConfig(lfr_m=5)
    fsmn_layers: Annotated[int, Meta(gt=0, le=64)] = 4
    proj_dim: Positive = 128
    cache_frames: Positive = 19
    window_size_ms: Annotated[int, Meta(ge=1, le=10_000)] = 200
    sil_to_speech_time_thres: _Milliseconds = 150
    speech_to_sil_time_thres: _Milliseconds = 150
    lookback_time_start_point: _Milliseconds = 200
    lookahead_time_end_point: _Milliseconds = 100
    max_single_segment_time: _Milliseconds = 60_000

    def __post_init__(self) -> None:
        if self.window_size_ms < self.front_end.frame_shift:
            raise ValueError("window_size_ms is shorter than a frame")

    @property
    def frame_size(self) -> int:
        return self.front_end.hop_samples

    def signature(self, form: Form) -> Signature:
        frames, layers = _NPU_FRAMES if form == "npu" else "T", range(self.fsmn_layers)
        cache = (1, self.proj_dim, self.cache_frames, 1)
        speech = Tensor("speech", (1, frames, self.front_end.width))
        return Signature(
            (speech, *(Tensor(f"in_cache{i}", cache) for i in layers)),
            (Tensor("prob", (frames, 1)), *(Tensor(f"out_cache{i}", cache) for i in layers)),
        )

    def driver(self, model: Model) -> Driver:
        return frames_of_features(model.runner, self.front_end)

    def segmenter(self, options: VadOptions) -> Segmenter:
        if options.end_threshold is not None:
            raise InputError(f"`end_threshold` does not apply to {self.name}, which takes a vote.")
        threshold = self.threshold if options.threshold is None else options.threshold
        wait_ms = None if options.min_silence is None else options.min_silence * 1000
        activity, options = Endpointer(self, threshold, wait_ms), replace(options, min_silence=0)
        return Segmenter(activity, options, self.sample_rate, self.frame_size)

    def rebuild(self, weights: Weights, form: Form) -> onnx.ModelProto:
        from voxport.exporters.funasr import fsmn_graph

        return fsmn_graph.graph(weights, self, form)
