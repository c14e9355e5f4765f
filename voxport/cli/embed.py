from pathlib import Path
from typing import Annotated

import voxport
from voxport import console
from voxport.cli import shared


def command(
    audio: shared.Recordings,
    model: Annotated[str, shared.model_option("A speaker embedding model.")] = "campplus",
    recipe: shared.Recipe = None,
    channel: shared.Channel = None,
    sample_rate: shared.SampleRate = 16_000,
    out_dir: shared.ResultsDir = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    threads: shared.AutoThreads = None,
    npu_core: shared.NpuCore = "auto",
    build_dir: shared.OutDir = shared.BUILD,
) -> None:
    """Write a speaker embedding for each recording. Default: into the folder `embeddings`."""
    out_dir = out_dir or Path("embeddings")
    for name in voxport.embed(**locals()):  # `audio` is a list, so the result is a dict
        console.line(str(out_dir / f"{name}.npy"))
