from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport.cli import shared


def command(
    format: Annotated[str, typer.Argument(help="rknn, openvino or ort.")],
    target_platform: Annotated[
        list[str] | None, typer.Option(help="A chip such as rk3588, or all. Repeat it for more.")
    ] = None,
    in_model: Annotated[
        Path | None, typer.Option(help="Any ONNX file. Default: every model that is built.")
    ] = None,
    out_model: Annotated[
        Path | None, typer.Option(help="Default: beside the ONNX file, and named after it.")
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(help="rknn: fp16 (default) or int8. openvino: fp32 (default), bf16 or int8."),
    ] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Simulate the whole built-in corpus.")
    ] = False,
    audio: shared.Audio = None,
    channel: shared.Channel = None,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,1,160000", help="Fixes an input's dynamic axes."),
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(help="A .npz of real inputs, for a model voxport does not know.")
    ] = None,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="Write an unknown model's file without --inputs.")
    ] = False,
    toolkit_version: Annotated[
        str | None, typer.Option(help="Of rknn-toolkit2. Default: 2.5.0.")
    ] = None,
    toolkit_python: Annotated[
        Path | None, typer.Option(help="The Python of an environment that has the toolkit.")
    ] = None,
    out_dir: shared.OutDir = shared.BUILD,
    json: shared.Json = False,
) -> None:
    """Convert to RKNN, OpenVINO or ORT format, and check the result."""
    shared.report(partial(voxport.convert, **shared.options(locals())), json, "Converting")
