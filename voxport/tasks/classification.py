"""Classification by clip or by frame, which covers keyword spotting and CTC."""

import numpy as np

from voxport.arrays import Array
from voxport.metadata.comparison import Comparison, by_class, by_threshold, not_probabilities
from voxport.metadata.contract import Contract

_SUM_TOLERANCE = 0.01


class Classification(Contract, frozen=True, kw_only=True):
    """The driver gives probabilities as [clips or frames, classes]."""

    task = "classification"

    @property
    def output_step(self) -> float:
        """The samples from one output to the next."""
        raise NotImplementedError

    @property
    def is_multi_label(self) -> bool:
        """Whether each class is a decision of its own. Otherwise the likeliest one is chosen."""
        return False

    def compare(self, expected: Array, actual: Array, overlap: bool) -> Comparison:
        step, none = self.output_step / self.sample_rate, np.zeros(len(expected), bool)
        if self.is_multi_label:
            frames = by_threshold(expected, actual, 0.5, step, np.mean)
        else:
            frames = by_class(expected, actual, np.arange(len(expected)) * step)._replace(
                positives=~none, expected_scores=expected, actual_scores=actual
            )
        # No class stands for speech, so the picture shows the reference's likeliest.
        best = np.arange(len(expected)), expected.argmax(axis=1)
        return frames._replace(
            was_speech=none, is_speech=none, wanted=expected[best], got=actual[best]
        )

    def misfit(self, outputs: Array) -> str | None:
        sums = outputs.sum(axis=1)
        wrong = sums[np.abs(sums - 1) > _SUM_TOLERANCE]
        if self.is_multi_label or not len(wrong):
            return not_probabilities(outputs)
        return not_probabilities(outputs) or f"class probabilities that sum to {wrong[0]:.3g}"
