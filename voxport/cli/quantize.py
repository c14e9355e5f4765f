from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport.cli import shared


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(help="fp32 ONNX files. Default: all that are built.")
    ] = None,
    audio: shared.Audio = None,
    channel: shared.Channel = None,
    max_flips: Annotated[float, shared.percent_option("How many decisions may change.")] = 1.0,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    out_dir: shared.OutDir = shared.BUILD,
    json: shared.Json = False,
) -> None:
    """Make int8 files, choosing the layers by measurement."""
    shared.report(partial(voxport.quantize, **shared.options(locals())), json, "Quantizing")
