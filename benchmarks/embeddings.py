"""The equal error rate of `embed` over every pair of recordings, for fp32 and int8 files.

Each folder below ../shared/voices holds the recordings of one speaker.
"""

import sys
from pathlib import Path

import numpy as np

import voxport
from benchmarks import shared
from voxport.exporters import DEFAULT_EMBEDDING
from voxport.io.finding import find

VOICES = Path(__file__).parents[2] / "shared" / "voices"
FILES = ("model.onnx", "model.int8.onnx")


def equal_error_rate(same, different):
    """The mean of the shares of misses and of false accepts, where the two are closest."""
    thresholds = np.unique(np.r_[same, different, np.inf])
    misses = np.searchsorted(np.sort(same), thresholds) / len(same)
    accepts = 1 - np.searchsorted(np.sort(different), thresholds) / len(different)
    return (misses + accepts)[np.abs(misses - accepts).argmin()] / 2


def cosines(model, recordings, seconds):
    """Of the pairs of one speaker, and of two. Each recording is cut to its middle `seconds`."""
    clips = [recording.read(shared.RATE) for recording in recordings]
    if size := seconds and seconds * shared.RATE:
        clips = [clip[max(len(clip) - size, 0) // 2 :][:size] for clip in clips]
    vectors = np.stack([*voxport.embed(clips, model=model).values()])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    speakers = np.array([recording.source.parent.name for recording in recordings])
    first, second = np.triu_indices(len(vectors), 1)
    scores, is_same = (vectors @ vectors.T)[first, second], speakers[first] == speakers[second]
    return scores[is_same], scores[~is_same]


def rows(folder, recordings):
    for seconds in (None, 1):
        for name in FILES:
            same, different = cosines(folder / name, recordings, seconds)
            yield [
                f"`{name}`",
                f"{seconds} s" if seconds else "whole",
                f"{equal_error_rate(same, different):.2%}",
                f"{same.min():.2f} of {len(same):,}",
                f"{different.max():.2f} of {len(different):,}",
            ]


if __name__ == "__main__":
    given = shared.options(__doc__)
    if not VOICES.is_dir():
        print(f"No equal error rate: {VOICES} does not exist.")
        sys.exit()
    shared.exported(DEFAULT_EMBEDDING, given)
    columns = ["File", "Recordings", "EER", "Lowest cosine, one speaker", "Highest, two speakers"]
    shared.table("Embeddings", columns, rows(Path("build", DEFAULT_EMBEDDING), find(VOICES)))
