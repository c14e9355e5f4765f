from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import voxport
from voxport import console
from voxport.cli import shared

if TYPE_CHECKING:
    from voxport.commands.bench import Timing

_COLUMNS = ("threads", "median", "spread", "speed-up", "real-time factor", "load", "peak memory")


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Files of one model; the first is the baseline. Default: all built."),
    ] = None,
    audio: shared.Audio = None,
    channel: shared.Channel = None,
    seconds: Annotated[float, typer.Option(help="The speech is repeated or cut to this.")] = 60,
    rounds: Annotated[int, typer.Option(help="Timed passes over it, for each file.")] = 7,
    threads: Annotated[
        int | None, typer.Option(min=0, max=1024, help="Default: 1, then every core.")
    ] = None,
    parity: Annotated[bool, typer.Option(help="Also compare with the reference.")] = True,
    checkpoint: shared.Checkpoint = None,
    recipe: shared.Recipe = None,
    against: shared.Against = None,
    npu_core: shared.NpuCore = "auto",
    out_dir: shared.OutDir = shared.BUILD,
    json: shared.Json = False,
) -> None:
    """Time files of the same model side by side on real speech."""
    timings = voxport.bench(**shared.options(locals()))
    if json:
        shared.print_json(timings)
        return
    from voxport.metadata.parity import PARITY_COLUMNS

    speeds: list[Sequence[str] | str] = []
    qualities: list[Sequence[str] | str] = []
    for file, last in {t.file: t for t in timings}.items():
        speeds += [str(file), *(_speed(t) for t in timings if t.file == file)]
        figures = last.parity.cells() if last.parity else [""] * len(PARITY_COLUMNS)
        qualities += [str(file), (f"{last.size / 1000:,.0f} KB", *figures)]
    console.table(_COLUMNS, speeds)
    console.line("")
    console.table(("size", *PARITY_COLUMNS), qualities)


def _speed(t: Timing) -> Sequence[str]:
    return (
        str(t.threads),
        f"{t.median_seconds * 1000:,.1f} ms",
        f"{t.spread:.1%}",
        f"{t.speedup:.2f}x",
        f"{t.real_time_factor:.5f}",
        f"{t.load_seconds * 1000:.0f} ms",
        "" if t.peak_memory_bytes is None else f"{t.peak_memory_bytes / 1e6:.0f} MB",
    )
