"""Our files beside the best published ones, as the Markdown tables of docs/speed.md."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

import voxport
from benchmarks import shared
from voxport.exporters.pyannote import SEGMENTATION
from voxport.exporters.recipe import Recipe
from voxport.exporters.silero import SILERO_V4, SILERO_V6
from voxport.metadata.parity import percent

OURS = ("model.onnx", "model.int8.onnx", "model.sequence.onnx", "model.sequence.int8.onnx")
EMBEDDINGS = ("campplus", "wespeaker-resnet34")
# For each model: the seconds of speech and the rounds to time, and its peers in its own source.
PEERS = [
    (
        SILERO_V4,
        (60, 9),
        {
            "upstream's ONNX": (
                "files/silero_vad.onnx",
                "a35ebf52fd3ce5f1469b2a36158dba761bc47b973ea3382b3186ca15b1f5af28",
            )
        },
    ),
    (
        SILERO_V6,
        (60, 9),
        {
            "upstream's ONNX": (
                "silero_vad/data/silero_vad.onnx",
                "f6f4407b41e05e277e7f5cfd9b9ae957b1dfe763c6076a934734c0b448e09b31",
            ),
            "upstream's sequence ONNX": (
                "silero_vad/data/silero_vad_16k_sequence.onnx",
                "b8918bcf4e9e13870dd43a6eda22ab4faaa0afcb22b9c7cd6bc85900d30cffca",
            ),
        },
    ),
    (
        SEGMENTATION,
        (120, 3),
        {
            "hub's fp32": (SEGMENTATION.source.path, SEGMENTATION.source.sha256),
            "hub's int8": (
                "onnx/model_quantized.onnx",
                "93a3eb106923c9b76a7d8af07ac337dd24c2d0dcd20f1b6c55f21133e944d658",
            ),
        },
    ),
]


def compare(
    recipe: Recipe,
    effort: tuple[int, int],
    peers: dict[str, tuple[str, str]],
    options: argparse.Namespace,
) -> None:
    seconds, rounds = effort
    names = {
        replace(recipe.source, path=path, sha256=sha256).locate(): name
        for name, (path, sha256) in peers.items()
    }
    names |= {Path("build", recipe.name, name): f"`{name}`" for name in OURS}
    timings = voxport.bench(names, audio=options.audio, seconds=seconds, rounds=rounds)
    single = [timing for timing in timings if timing.threads == 1]
    threaded = timings[-len(single) :]

    header = ["File", "ms per second of audio", "Spread", *(f"Against {name}" for name in peers)]
    header += [f"ms at {threaded[0].threads} threads", "Size", "Max error", "Flips"]
    rows = []
    for one, many in zip(single, threaded, strict=True):
        assert one.parity
        cells = [names[one.file], f"{one.real_time_factor * 1000:.3g}", f"{one.spread:.0%}"]
        cells += [f"{p.median_seconds / one.median_seconds:.2f}x" for p in single[: len(peers)]]
        cells += [f"{many.real_time_factor * 1000:.3g}", f"{one.size / 1000:,.0f} KB"]
        cells += [f"{one.parity.max_error:.1e}", percent(one.parity.flips)]
        rows.append(cells)
    shared.table(recipe.name, header, rows)


def compare_embedding(model: str, options: argparse.Namespace) -> None:
    """No file of these is published in int8, so ours is measured against our fp32 one."""
    try:
        folder = shared.exported(model, options).folder
    except voxport.VoxportError as error:
        logging.warning("%s is left out: %s", model, error)
        return
    files = [folder / name for name in OURS[:2]]
    timings = voxport.bench(files, audio=options.audio, seconds=30, rounds=5)
    single, rows = [timing for timing in timings if timing.threads == 1], []
    for one in single:
        assert one.parity
        cells = [f"`{one.file.name}`", f"{one.real_time_factor * 1000:.3g}", f"{one.spread:.0%}"]
        cells += [f"{single[0].median_seconds / one.median_seconds:.2f}x"]
        rows.append([*cells, f"{one.size / 1000:,.0f} KB", f"{one.parity.min_cosine:.4f}"])
    header = ["File", "ms per second of audio", "Spread", "Against fp32", "Size", "Min cosine"]
    shared.table(model, header, rows)


if __name__ == "__main__":
    arguments = shared.options(__doc__)
    for model, its_effort, its_peers in PEERS:
        if arguments.model in (None, model.name):
            compare(model, its_effort, its_peers, arguments)
    for embedding in EMBEDDINGS:
        if arguments.model in (None, embedding):
            compare_embedding(embedding, arguments)
