"""The gate's rule for a label whose decisions are too rare for the limit on flips to notice."""

import numpy as np

from voxport.arrays import Array
from voxport.metadata.comparison import Comparison
from voxport.metadata.parity import Failure, Precision

_TRACKED_FRAMES = 32
# A file whose scores are halved can never fire. That shifts a small score's logit by 0.69.
_MAX_LOGIT_SHIFT, _MAX_FP32_LOGIT_SHIFT = 0.5, 0.05
# Beyond these, a sigmoid's absolute error and fp16's spacing near 1 dominate the logit.
_MIN_SCORE, _MAX_SCORE = 1e-5, 1 - 2e-3


class RareLabelCheck:
    """Tracks each label's highest and lowest reference scores, with the file's on those frames."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._positive_counts: Array = np.zeros(0, int)
        self._extremes: Array | None = None  # [reference and file, frames, labels], ascending

    def add(self, comparison: Comparison) -> None:
        scores = np.stack([comparison.expected_scores, comparison.actual_scores])
        if not scores.size:
            return
        positive_counts = (scores[0] > 0.5).sum(axis=0)
        self._frame_count += scores.shape[1]
        if self._extremes is not None:
            positive_counts += self._positive_counts
            scores = np.concatenate([self._extremes, scores], axis=1)
        order = np.argsort(scores[:1], axis=1)
        if order.shape[1] > 2 * _TRACKED_FRAMES:
            order = np.delete(order, slice(_TRACKED_FRAMES, -_TRACKED_FRAMES), axis=1)
        self._positive_counts = positive_counts
        self._extremes = np.take_along_axis(scores, order, axis=1)

    def find_failure(self, precision: Precision) -> Failure | None:
        if self._extremes is None:
            return None
        limit = _MAX_FP32_LOGIT_SHIFT if precision == "fp32" else _MAX_LOGIT_SHIFT
        for label, positive_count in enumerate(self._positive_counts.tolist()):
            rare_count = min(positive_count, self._frame_count - positive_count)
            # The frames of the rarer decision or, where there are none, those nearest to it.
            count = min(rare_count or _TRACKED_FRAMES, _TRACKED_FRAMES)
            frames = slice(-count, None) if rare_count == positive_count else slice(count)
            expected, actual = self._extremes[:, frames, label]
            shift = float(np.mean(_compute_logits(actual) - _compute_logits(expected)))
            keeps_decisions = rare_count and np.mean((expected > 0.5) == (actual > 0.5)) >= 0.5
            if abs(shift) > limit and not keeps_decisions:
                return Failure(
                    "error",
                    f"shifts the logits of label {label} by {shift:+.2f} (limit {limit:g}), a "
                    f"label that is positive in {positive_count:,} of {self._frame_count:,} frames",
                    "rare labels",
                )
        return None

    def get_notes(self) -> list[str]:
        if not (untriggered_count := int((self._positive_counts == 0).sum())):
            return []
        label_count = len(self._positive_counts)
        labels = f" for {untriggered_count} of {label_count} labels" * (label_count > 1)
        return [
            f"the reference makes no positive decision{labels} on this audio, so only negative "
            "examples were compared; pass positive ones with --audio"
        ]


def _compute_logits(scores: Array) -> Array:
    clipped = scores.astype(float).clip(_MIN_SCORE, _MAX_SCORE)
    logits: Array = np.log(clipped / (1 - clipped))
    return logits
