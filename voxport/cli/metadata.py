from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import console

app = typer.Typer(help="Write metadata into a copy of an ONNX file.", no_args_is_help=True)
_File = Annotated[Path, typer.Argument(help="An ONNX file. It is left as it is.")]


@app.command()
def set(
    file: _File,
    entries: Annotated[list[str], typer.Argument(help="KEY=VALUE; KEY= removes the key.")],
    out_model: Annotated[Path | None, typer.Option(help="Default: NAME.edited.onnx.")] = None,
) -> None:
    """Set or remove keys."""
    console.line(str(voxport.metadata.set(file, entries, out_model=out_model)))


@app.command()
def repair(
    file: _File,
    model: Annotated[str | None, typer.Option(help="Which model the file is.")] = None,
    out_model: Annotated[Path | None, typer.Option(help="Default: NAME.repaired.onnx.")] = None,
) -> None:
    """Give a file the tensor names and the keys that sherpa-onnx needs."""
    console.line(str(voxport.metadata.repair(file, model=model, out_model=out_model)))
