"""Finding the speech in recordings."""

from typing import Any, TextIO

from voxport.arguments import PathLike
from voxport.batch.detection import DetectionRequest
from voxport.build.models import VadPlan, choose, plans_by_rate
from voxport.exporters import DEFAULT_VAD
from voxport.io.channels import Channel
from voxport.io.finding import Audio
from voxport.pipelines.segments import VadOptions
from voxport.pipelines.streaming import Stream
from voxport.spans import Segment


def vad(
    audio: Audio,
    *,
    model: PathLike = DEFAULT_VAD,
    recipe: PathLike | None = None,
    threshold: float | None = None,
    end_threshold: float | None = None,
    min_speech: float | None = None,
    min_silence: float | None = None,
    pad: float = 0.0,
    max_length: float | None = None,
    channel: Channel = None,
    sample_rate: int = 16_000,
    format: str = "text",
    output: TextIO | None = None,
    out_dir: PathLike | None = None,
    plot: PathLike | None = None,
    save_segments: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int = 1,
    npu_core: str = "auto",
    build_dir: PathLike = "build",
) -> list[Segment] | Any:
    """The segments of one file or array. For a folder, a list file or several recordings, a dict
    of them by name. They are also written in `format`, to `out_dir` or else to `output`. If
    `channel` is "each", they are turns whose speakers are the channels."""
    options = VadOptions(threshold, end_threshold, min_speech, min_silence, pad, max_length)
    request = DetectionRequest(
        audio, channel, sample_rate, format, output, out_dir, plot, save_segments
    )
    choice = choose(
        model, build_dir, threads, npu_core, sequence=not request.is_live, recipe=recipe
    )
    plan = VadPlan(choice, options)
    return request.run(plan, jobs, scheduler, plans_by_rate(plan, model))


class VadStream(Stream[Segment]):
    """Takes a recording in chunks of any size, and gives the segments that `vad` gives for all of
    it. The `options` are `vad`'s options from `threshold` to `max_length`."""

    def __init__(
        self,
        model: PathLike = DEFAULT_VAD,
        *,
        recipe: PathLike | None = None,
        sample_rate: int = 16_000,
        channel: int | None = None,
        threads: int = 1,
        npu_core: str = "auto",
        build_dir: PathLike = "build",
        **options: Any,
    ) -> None:
        plan = VadPlan(
            choose(model, build_dir, threads, npu_core, recipe=recipe), VadOptions(**options)
        )
        plan = plans_by_rate(plan, model).get(sample_rate, plan)
        super().__init__(plan(), sample_rate, channel)
