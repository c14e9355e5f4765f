"""The int8 file of each recipe in examples/ beside its fp32 file, once both are in build/."""

from pathlib import Path

import voxport
from benchmarks import shared
from voxport.metadata import manifest


def rows(given):
    for name in ("firered-vad", "wespeaker-onnx", "wav2vec2"):
        if not (listed := manifest.read(folder := Path("build", name))):
            continue
        files = [folder / "model.onnx", folder / "model.int8.onnx"]
        exact, small = voxport.bench(
            files, audio=given.audio, seconds=10, rounds=5, threads=1, parity=False
        )
        parity = listed.files[small.file.name].parity[0]
        fidelity = (
            f"cosine {parity.min_cosine:.4f}" if parity.min_cosine else f"{parity.flips:.2%} flips"
        )
        sizes = (f"{timing.size / 1e6:.3g} MB" for timing in (exact, small))
        yield [f"`{name}`", *sizes, f"{small.speedup:.2f}x", fidelity]


if __name__ == "__main__":
    shared.table(
        "Examples", ["Recipe", "fp32", "int8", "Speed-up", "Parity"], rows(shared.options(__doc__))
    )
