"""Options and output that several commands have in common."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from voxport import progress
from voxport.errors import VoxportError

if TYPE_CHECKING:
    from voxport.verify.verdict import Verdict

BUILD = Path("build")


def model_names() -> list[str]:
    """The models' names, for the shell's completion."""
    from voxport.exporters import RECIPES

    return [*RECIPES]


def model_option(help: str) -> Any:
    return typer.Option(metavar="FILE|MODEL", help=help, autocompletion=model_names)


def _channel_or_each(text: str) -> int | str:
    if not (text.isdecimal() or text.lower() == "each"):
        raise typer.BadParameter(f"it takes a number from 0, or each, not {text!r}.")
    return int(text) if text.isdecimal() else "each"


Against = Annotated[
    Path | None, typer.Option(help="An ONNX file to compare with, in place of the PyTorch model.")
]
Audio = Annotated[
    list[Path] | None,
    typer.Option(help="Your own recordings: a file, a folder or a list. Repeat it for more."),
]
AutoThreads = Annotated[
    int | None,
    typer.Option(
        min=0, max=1024, help="CPU threads. Default: up to 4 for one recording, else one each."
    ),
]
Channel = Annotated[
    int | None, typer.Option(min=0, help="The one channel to use, from 0. Default: their mean.")
]
ChannelOrEach = Annotated[
    str | None,
    typer.Option(
        parser=_channel_or_each,
        metavar="N|each",
        help="The one channel to use, from 0, or each as its own speaker. Default: their mean.",
    ),
]
Checkpoint = Annotated[
    str | None,
    typer.Option(metavar="PATH|HUB_ID", help="Other weights than the model's pinned source."),
]
Format = Annotated[str, typer.Option(help="text, json, rttm, audacity, srt or vtt.")]
Jobs = Annotated[
    int | None,
    typer.Option(help="Recordings at a time; 0 means one for each core. Default: as many as help."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NpuCore = Annotated[
    str, typer.Option(help="For a .rknn file on a chip with several cores: auto, 0, 1, 2 or all.")
]
OutDir = Annotated[Path, typer.Option(help="The folder that holds one folder for each model.")]
Plot = Annotated[
    Path | None,
    typer.Option(help="A .png, .svg or .pdf to draw; for several recordings, a folder."),
]
Recipe = Annotated[
    Path | None, typer.Option(help="A Python file that describes your own model. It is run.")
]
Recordings = Annotated[
    list[Path],
    typer.Argument(help="Audio or video files, folders, wav.scp or .jsonl lists, or - for stdin."),
]
ResultsDir = Annotated[
    Path | None, typer.Option(help="Write a file for each recording here. A rerun skips those.")
]
SampleRate = Annotated[int, typer.Option(help="The rate of raw 16-bit mono PCM on stdin.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
Threads = Annotated[int, typer.Option(min=0, max=1024, help="CPU threads; 0 uses every core.")]


def percent_option(help: str) -> Any:
    """0.3 and 0.3% mean the same."""
    return typer.Option(
        parser=lambda text: float(str(text).removesuffix("%")), metavar="PERCENT", help=help
    )


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments, as its function takes them."""
    return {name: value for name, value in given.items() if name != "json"}


def one_or_all(paths: list[Path]) -> Path | list[Path]:
    return paths[0] if len(paths) == 1 else paths


def print_json(value: object) -> None:
    from voxport.metadata.manifest import as_json

    print(as_json(value).decode(), end="")


def report(step: Callable[[], Sequence[Verdict]], json: bool, doing: str = "") -> None:
    """Print a step's verdicts, including those it reached before an error."""
    try:
        with progress.task(doing) if doing else nullcontext():
            verdicts = step()
    except VoxportError as error:
        print_verdicts(error.finished, json, complete=False)
        raise
    print_verdicts(verdicts, json)


def print_verdicts(verdicts: Sequence[Verdict], json: bool, *, complete: bool = True) -> None:
    from voxport.verify import report

    if json:
        print_json(report.as_data(verdicts) | ({} if complete else {"passed": False}))
    else:
        report.print_verdicts(verdicts)
