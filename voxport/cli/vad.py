from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import progress
from voxport.cli import shared


def command(
    audio: shared.Recordings,
    model: Annotated[
        str, shared.model_option("An .onnx or .rknn file, or a model's name.")
    ] = "silero-vad-v6",
    recipe: shared.Recipe = None,
    threshold: Annotated[
        float | None, typer.Option(help="Speech starts above this probability. Default: 0.5.")
    ] = None,
    end_threshold: Annotated[
        float | None, typer.Option(help="Speech ends at this probability. Default: --threshold.")
    ] = None,
    min_speech: Annotated[
        float | None, typer.Option(help="Drop speech under these seconds. Default: the model's.")
    ] = None,
    min_silence: Annotated[
        float | None, typer.Option(help="Bridge silence under these seconds. Default: the model's.")
    ] = None,
    pad: Annotated[float, typer.Option(help="Seconds to add at both ends of a segment.")] = 0.0,
    max_length: Annotated[
        float | None, typer.Option(help="Cut longer segments, where speech is least likely.")
    ] = None,
    channel: shared.ChannelOrEach = None,
    sample_rate: shared.SampleRate = 16_000,
    format: shared.Format = "text",
    out_dir: shared.ResultsDir = None,
    plot: shared.Plot = None,
    save_segments: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each segment there as a WAV file.")
    ] = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    threads: shared.Threads = 1,
    npu_core: shared.NpuCore = "auto",
    build_dir: shared.OutDir = shared.BUILD,
) -> None:
    """Print where recordings hold speech, in seconds."""
    options = {**locals(), "audio": shared.one_or_all(audio)}
    voxport.vad(**options, output=progress.Stdout())
