"""End-to-end diarization: the probability that each speaker talks, in order of arrival."""

from typing import Annotated

from msgspec import Meta

from voxport.arrays import Array
from voxport.frontends.base import FeatureConfig
from voxport.metadata.comparison import Comparison, by_threshold
from voxport.metadata.contract import Contract, Model, UserMetric
from voxport.metadata.parity import REDUCED_PRECISION, Limits, Precision
from voxport.pipelines.diarization.end_to_end import EndToEndDiarizer
from voxport.pipelines.diarization.parts import DiarizationOptions, Embedder
from voxport.pipelines.streaming import StreamingPipeline
from voxport.runtime.drivers import Driver
from voxport.signature import Signature
from voxport.spans import Turn
from voxport.tasks.enrolled import ODD_SECONDS


class EndToEnd(Contract, frozen=True, kw_only=True):
    """The driver gives [steps, speakers]."""

    task = "end-to-end diarization"
    calibration_scenes = 9
    front_end: FeatureConfig
    num_speakers: Annotated[int, Meta(gt=0, le=64)] = 4
    subsampling: Annotated[int, Meta(gt=0, le=32)] = 8  # frames in a step

    def limits(self, precision: Precision) -> Limits:
        return Limits(max_error=1e-3) if precision == "fp32" else REDUCED_PRECISION

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        step = self.subsampling * self.front_end.hop_samples / self.sample_rate
        return by_threshold(expected, actual, 0.5, step)

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        lengths = () if self.state_can_diverge else ODD_SECONDS
        return [(round(seconds * self.sample_rate),) for seconds in lengths]

    def user_metrics(self) -> list[UserMetric]:
        return [UserMetric("DER", lambda model, _: model.diarizer())]

    def speaker_driver(self, model: Model, latency: str | None) -> Driver:
        return self.driver(model)

    def diarizer(
        self, model: Model, embedder: Embedder | None, options: DiarizationOptions
    ) -> StreamingPipeline[Turn]:
        driver, sizes = (
            self.speaker_driver(model, options.latency),
            (self.subsampling, self.num_speakers),
        )
        return EndToEndDiarizer(driver, self.front_end, *sizes, options.postprocessing)
