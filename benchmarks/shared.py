"""What the benchmarks have in common: options, speech, timing and tables."""

import argparse
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import voxport
from voxport.arrays import Array
from voxport.exporters import RECIPES
from voxport.io.finding import find
from voxport.io.recording import Recording
from voxport.verify.recordings import built_in_recording

RATE = 16_000
VOXPORT = [sys.executable, "-m", "voxport"]


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--audio", action="append", help="default: the built-in recording")
    parser.add_argument("--conversations", type=Path, help="long recordings with RTTM files")
    parser.add_argument("--checkpoints", type=Path, help="a folder of <model>/<source file>")
    parser.add_argument("--model", help="default: every model")
    logging.basicConfig(format="%(message)s")
    return parser.parse_args()


def recordings(given: argparse.Namespace) -> list[Recording]:
    return find(given.audio or built_in_recording())


def speech(given: argparse.Namespace, seconds: int) -> Array:
    """The recordings one after another, repeated or cut to this length."""
    return np.resize(np.concatenate([r.read(RATE) for r in recordings(given)]), seconds * RATE)


class Exported(NamedTuple):
    weights: Path
    folder: Path  # named by a hash too, if the weights are not the stock ones


def exported(model: str, given: argparse.Namespace) -> Exported:
    """Builds a model that `make export-all` leaves out."""
    source = RECIPES[model].source
    copies = sorted(given.checkpoints.glob(f"{model}/*")) if given.checkpoints else []
    named = [path for path in copies if path.name == source.file_name]
    path = (named or copies)[0] if copies else source.locate()
    folder = voxport.export(model, checkpoint=path)[0].file.parent
    voxport.quantize(folder)
    return Exported(path, folder)


def in_turns(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. They take turns, so that a busy machine slows them alike."""
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}


def run(command: Sequence[object]) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def peak_megabytes(command: Sequence[object]) -> float:
    """Through a small parent, because a child starts with its parent's peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(run([sys.executable, "-c", parent, *command]).split()[-1]) * 1024 / 1e6


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
