from functools import partial
from typing import Annotated

import typer

import voxport
from voxport.cli import shared


def command(
    model: Annotated[
        str | None,
        typer.Argument(
            help="A name from `voxport list`, or all.", autocompletion=shared.model_names
        ),
    ] = None,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    name: Annotated[str | None, typer.Option(help="The name of the model's folder.")] = None,
    author: Annotated[str | None, typer.Option(help="The weights' author, for the card.")] = None,
    licence: Annotated[str | None, typer.Option(help="The weights' licence, for the card.")] = None,
    out_dir: shared.OutDir = shared.BUILD,
    json: shared.Json = False,
) -> None:
    """Export a model to ONNX and check it on real speech."""
    shared.report(partial(voxport.export, **shared.options(locals())), json)
