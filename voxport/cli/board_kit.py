from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import console
from voxport.cli import shared


def command(
    file: Annotated[list[Path], typer.Argument(help="Model files, of any target.")],
    out_dir: Annotated[
        Path | None, typer.Option(help="Default: NAME.kit beside one file, or else pipeline.kit.")
    ] = None,
    audio: shared.Audio = None,
    channel: shared.Channel = None,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    against: shared.Against = None,
) -> None:
    """Pack model files, to check and run them on another machine."""
    console.line(str(voxport.board_kit(**locals())))
