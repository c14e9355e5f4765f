"""Draws docs/parity.png: two int8 files of pyannote beside the PyTorch model, on one meeting."""

from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.files import PEERS
from voxport.build.opening import open_model
from voxport.build.reference import from_checkpoint
from voxport.exporters.pyannote import SEGMENTATION
from voxport.io.recording import Recording
from voxport.verify import corpus
from voxport.verify.recordings import built_in_recording


def main():
    path, sha256 = next(peers for r, _, peers in PEERS if r is SEGMENTATION)["hub's int8"]
    files = {
        "The published int8 file": replace(SEGMENTATION.source, path=path, sha256=sha256).locate(),
        "voxport's int8 file": Path("build", SEGMENTATION.name, "model.int8.onnx"),
    }
    reference = from_checkpoint(SEGMENTATION, None)
    [speech] = corpus.recorded([Recording(built_in_recording("tst00"))], reference.contract)
    [clip] = speech.end_to_end().clips
    figure, rows = plt.subplots(2, figsize=(9, 3.4), sharex=True, layout="constrained")
    for row, (name, file) in zip(rows, files.items(), strict=True):
        frames = reference.contract.compare(
            reference.expected(clip), clip.run(open_model(file)), False
        )
        row.vlines(frames.seconds[frames.flipped], 0, 1, "#f4a6a0", label="Another decision")
        row.plot(
            frames.seconds, frames.error, "#1f3b57", linewidth=0.9, label="Error in probability"
        )
        row.set(xlim=(0, 30), ylim=(0, 1))
        row.set_title(f"{name}: {frames.flipped.mean():.1%} of decisions differ", loc="left")
    rows[1].set_xlabel("Seconds")
    rows[1].legend(loc="upper right", ncols=2, frameon=False)
    figure.savefig("docs/parity.png", dpi=100)


if __name__ == "__main__":
    main()
