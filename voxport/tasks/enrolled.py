"""Diarization of enrolled speakers: which of the given profiles talk at each step."""

import numpy as np

from voxport.arrays import Array
from voxport.metadata.comparison import Comparison, by_class, not_distributions
from voxport.metadata.contract import Contract
from voxport.signature import Signature

ODD_SECONDS = (0.1, 1.01, 4, 6.4, 7.77)  # odd and even frame counts


class Enrolled(Contract, frozen=True, kw_only=True):
    """The driver gives [steps, classes]: probabilities of sets of speakers, nobody first."""

    task = "diarization of enrolled speakers"
    calibration_scenes = 9

    @property
    def frame_size(self) -> int:
        """The samples from one step to the next."""
        raise NotImplementedError

    def misfit(self, outputs: Array) -> str | None:
        return not_distributions(outputs)

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        return by_class(
            expected, actual, np.arange(len(expected)) * self.frame_size / self.sample_rate
        )

    def test_shapes(self, signature: Signature) -> list[tuple[int, ...]]:
        return [(1, 1, round(seconds * self.sample_rate)) for seconds in ODD_SECONDS]
