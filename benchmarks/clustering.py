"""The limits of the clustering, cross-validated: each is chosen without the recordings that it is
then scored on."""

from functools import cache
from itertools import product

import numpy as np

from benchmarks import shared
from benchmarks.labelled import labelled
from voxport.build.diarizers import plan
from voxport.pipelines.diarization.clustering import ClusteringOptions
from voxport.pipelines.streaming import whole

DEFAULT = ClusteringOptions()
GRID = [
    ClusteringOptions(distance=distance, min_purity=purity, min_apart=apart)
    for distance, purity, apart in product(
        (0.23, 0.28, 0.33, 0.38, 0.43), (0.45, 0.55, 0.65, 0.75), (0.08, 0.12, 0.16)
    )
]


def results(recording, make_diarizer):
    """[settings, 4]: seconds of error, of confusion and of speech, and if the count is right."""
    whole(diarizer := make_diarizer(), recording.samples)

    @cache
    def row(turns):
        s, count = recording.score(turns), len({turn.speaker for turn in turns})
        return s.der * s.speaker_time, s.confusion, s.speaker_time, count == recording.speakers

    return np.array([row(tuple(diarizer.turns(options))) for options in GRID])


def held_out(table, folds):
    """Where several settings are best on the other folds, their mean counts."""
    total = np.zeros(4)
    for fold in np.unique(folds):
        errors = table[folds != fold, :, 0].sum(axis=0)
        total += table[folds == fold].sum(axis=0)[np.isclose(errors, errors.min())].mean(axis=0)
    return total


def rows(recordings):
    make_diarizer = plan(None, "build", 1, embedding="build/campplus")
    table = np.array([results(recording, make_diarizer) for recording in recordings])
    corpora = np.array([recording.name.split("-")[0] for recording in recordings])
    totals = table.sum(axis=0)
    for name, (errors, confusion, speech, right) in {
        "The defaults": totals[GRID.index(DEFAULT)],
        "Each recording held out": held_out(table, np.arange(len(table))),
        "Each corpus held out": held_out(table, corpora),
        f"The median of the {len(GRID)} settings": totals[totals[:, 0].argsort()[len(GRID) // 2]],
    }.items():
        yield [name, f"{errors / speech:.1%}", f"{confusion / speech:.1%}", f"{right:.3g}"]


if __name__ == "__main__":
    given = shared.options(__doc__)
    shared.exported("campplus", given)
    if given.conversations:
        columns = ["", "DER", "Confusion", "Right count"]
        shared.table("Cross-validation", columns, rows(labelled(given.conversations)))
