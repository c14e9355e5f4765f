"""senko as a toolchain worker, and as a whole program: `senko_worker.py WAV`."""

import sys
import tempfile

import senko
import soundfile
import torch


def create_handler():
    """On one thread, with Silero for speech. It reads only 16-bit files. Its raw segments are
    scored, since the merged ones bridge pauses for display."""
    diarizer = senko.Diarizer(device="cpu", warmup=False)
    diarizer.logical_cores = 1
    torch.set_num_threads(1)

    def diarize(inputs):
        with tempfile.NamedTemporaryFile(suffix=".wav") as file:
            soundfile.write(file.name, inputs[0], 16_000)
            turns = (diarizer.diarize(file.name) or {"raw_segments": []})["raw_segments"]
        return [[turn[key] for turn in turns] for key in ("start", "end", "speaker")]

    return diarize


if __name__ == "__main__":
    columns = create_handler()([soundfile.read(sys.argv[1], dtype="float32")[0]])
    print(*zip(*columns, strict=True), sep="\n")
