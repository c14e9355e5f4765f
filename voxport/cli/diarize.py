from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import progress
from voxport.cli import shared


def command(
    audio: shared.Recordings,
    model: Annotated[
        str | None,
        shared.model_option("The model picks the pipeline. Default: pyannote-segmentation-3.0."),
    ] = None,
    pipeline: Annotated[
        str, typer.Option(help="auto, or cascade: --model is then a VAD, by default silero-vad-v6.")
    ] = "auto",
    embedding: Annotated[
        str | None, shared.model_option("The speaker embedding model. Default: campplus.")
    ] = None,
    recipe: shared.Recipe = None,
    profiles: Annotated[
        list[Path] | None,
        typer.Option(
            help="Name known people, by their recordings or embeddings, or a folder. Repeat it."
        ),
    ] = None,
    num_speakers: Annotated[int | None, typer.Option(help="How many speakers, if known.")] = None,
    min_speakers: Annotated[int | None, typer.Option(help="At least this many.")] = None,
    max_speakers: Annotated[int | None, typer.Option(help="At most this many.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="Cosine distance within a speaker; lower finds more. Default: 0.4."),
    ] = None,
    latency: Annotated[
        str | None,
        typer.Option(help="For a streaming Sortformer: ultra-low, low, high or very-high."),
    ] = None,
    postprocessing: Annotated[
        Path | None, typer.Option(help="For a Sortformer: one of NeMo's post-processing files.")
    ] = None,
    transcript: Annotated[
        Path | None,
        typer.Option(help="SRT, VTT or Whisper's JSON to give speakers to, or a folder of them."),
    ] = None,
    channel: shared.ChannelOrEach = None,
    sample_rate: shared.SampleRate = 16_000,
    format: Annotated[
        str | None,
        typer.Option(
            help="text, json, rttm, audacity, srt or vtt. Default: rttm, or text with --transcript."
        ),
    ] = None,
    out_dir: shared.ResultsDir = None,
    plot: shared.Plot = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    threads: shared.AutoThreads = None,
    npu_core: shared.NpuCore = "auto",
    build_dir: shared.OutDir = shared.BUILD,
) -> None:
    """Print who speaks when."""
    options = {**locals(), "audio": shared.one_or_all(audio)}
    voxport.diarize(**options, output=progress.Stdout())
