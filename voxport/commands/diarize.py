"""Finding who speaks when."""

import logging
from collections.abc import Mapping
from typing import Any, TextIO

import numpy as np

from voxport.arguments import PathLike, Paths
from voxport.arrays import Array
from voxport.batch.detection import DetectionRequest
from voxport.batch.workers import threads_for
from voxport.build.diarizers import plan
from voxport.build.models import VadPlan, choose, plans_by_rate
from voxport.errors import InputError
from voxport.exporters import DEFAULT_STREAMING, DEFAULT_VAD
from voxport.io.channels import EACH, Channel
from voxport.io.finding import Audio, One, find, is_one
from voxport.pipelines.streaming import Stream
from voxport.spans import Turn

log = logging.getLogger(__name__)


def diarize(
    audio: Audio,
    *,
    model: PathLike | None = None,
    pipeline: str = "auto",
    embedding: PathLike | None = None,
    recipe: PathLike | None = None,
    profiles: Paths | Mapping[str, Array] = None,
    num_speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    threshold: float | None = None,
    latency: str | None = None,
    postprocessing: PathLike | None = None,
    transcript: PathLike | None = None,
    channel: Channel = None,
    sample_rate: int = 16_000,
    format: str | None = None,
    output: TextIO | None = None,
    out_dir: PathLike | None = None,
    plot: PathLike | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    npu_core: str = "auto",
    build_dir: PathLike = "build",
) -> list[Turn] | Any:
    """The turns of one file or array, or with `transcript` its cues. For a folder, a list file or
    several recordings, a dict of them by name. They are also written in `format`, to `out_dir` or
    else to `output`."""
    format = format or ("text" if transcript else "rttm")
    request = DetectionRequest(
        audio, channel, sample_rate, format, output, out_dir, plot, transcript=transcript
    )
    options: dict[str, Any] = {
        "embedding": embedding, "profiles": profiles, "num_speakers": num_speakers,
        "min_speakers": min_speakers, "max_speakers": max_speakers, "threshold": threshold,
        "latency": latency, "postprocessing": postprocessing,
    }  # fmt: skip
    if channel == EACH:
        options["pipeline"] = None if pipeline.lower() == "auto" else pipeline
        if unused := [name for name, value in options.items() if value is not None]:
            raise InputError(f"`{unused[0]}` does not apply when each `channel` is one speaker.")
        model = model or DEFAULT_VAD
        # As in `vad`, one thread is the default: a detector's calls are too small to share.
        threads = 1 if threads is None else threads
        vad = VadPlan(choose(model, build_dir, threads, npu_core, sequence=True, recipe=recipe))
        by_rate = plans_by_rate(vad, model)
        return request.run(vad, jobs, scheduler, by_rate, needs_separate_channels=True)

    threads = threads_for(threads, request.recordings)
    chosen = plan(model, build_dir, threads, npu_core, pipeline=pipeline, recipe=recipe, **options)
    if request.is_live:
        chosen.warn_if_not_streaming()
    found = request.run(chosen, jobs, scheduler)
    wanted = chosen.options.clustering.fewest
    hint = " A lower `threshold` finds more." if "threshold" in chosen.kind.options else ""
    for own_name, count in request.speaker_counts.items():
        name = own_name if isinstance(found, dict) else "the recording"
        if 0 < count < wanted:
            log.warning(
                "Only %d of %d speakers can be told apart in %s.%s", count, wanted, name, hint
            )
    return found


def speaker_probabilities(
    audio: One,
    *,
    model: PathLike = DEFAULT_STREAMING,
    latency: str | None = None,
    channel: int | None = None,
    sample_rate: int = 16_000,
    threads: int = 1,
    build_dir: PathLike = "build",
) -> Array:
    """An end-to-end model's [steps, speakers] for one recording."""
    if not is_one(audio):
        raise InputError("speaker_probabilities takes one recording.")
    [recording] = find(audio, channel, sample_rate)
    opened = plan(model, build_dir, threads, latency=latency).model.open()
    driver = opened.contract.speaker_driver(opened, latency)
    blocks = recording.blocks(opened.contract.sample_rate)
    steps = [*(step for block in blocks for step in driver.push(block)), *driver.finish()]
    return np.concatenate(steps) if steps else np.zeros((0, 0), np.float32)


class DiarizationStream(Stream[Turn]):
    """Takes a recording in chunks of any size. A streaming model gives each turn as it ends;
    any other model gives them all at `finish`. The `options` are `diarize`'s from `pipeline` to
    `postprocessing`."""

    def __init__(
        self,
        model: PathLike = DEFAULT_STREAMING,
        *,
        sample_rate: int = 16_000,
        channel: int | None = None,
        threads: int = 1,
        npu_core: str = "auto",
        build_dir: PathLike = "build",
        **options: Any,
    ) -> None:
        chosen = plan(model, build_dir, threads, npu_core, **options)
        super().__init__(chosen(), sample_rate, channel)
        chosen.warn_if_not_streaming()
