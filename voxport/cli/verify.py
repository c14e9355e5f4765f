from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import progress
from voxport.cli import shared
from voxport.errors import GateError, InputError


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Files, build folders or board kits. Default: all that is built."),
    ] = None,
    audio: shared.Audio = None,
    channel: shared.Channel = None,
    model: Annotated[str | None, typer.Option(help="Which model the files are.")] = None,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    against: shared.Against = None,
    consumer: Annotated[
        str | None, typer.Option(help="sherpa-onnx: also fail a file that it would refuse.")
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(help="Your own limit on the largest error of any frame.")
    ] = None,
    max_flips: Annotated[
        float | None, shared.percent_option("Your own limit on the decisions that change.")
    ] = None,
    max_der_increase: Annotated[
        float | None, shared.percent_option("Your own limit on the rise of the error rates.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Rank an int8 file's layers by their sensitivity.")
    ] = False,
    simulate: Annotated[
        str | None, typer.Option(help="fp16: check the file as if rounded, and name what breaks.")
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(help="A .npz of real inputs, for a model voxport does not know.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report as one page.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a summary for CI.")] = None,
    threads: shared.Threads = 1,
    npu_core: shared.NpuCore = "auto",
    out_dir: shared.OutDir = shared.BUILD,
    json: shared.Json = False,
) -> None:
    """Compare files with their references on real speech."""
    with progress.task("Verifying"):
        verdicts = voxport.verify.verify(**shared.options(locals()))
    shared.print_verdicts(verdicts, json)

    from voxport.verify.report import problems

    if found := problems(verdicts):
        is_wrong = any(not (verdict.passed or verdict.has_other_weights) for verdict in verdicts)
        raise (GateError if is_wrong else InputError)("\n".join(found))
