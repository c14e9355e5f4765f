"""Two sets of outputs, compared frame by frame by the decisions that a user would act on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voxport.arrays import Array

USUAL_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
_CLEAR_OF_THRESHOLD = 0.05
_CLEAR_OF_RUNNER_UP = 0.1
_ROUNDING = 2e-3  # two of fp16's steps at 1


class Comparison(NamedTuple):
    """One row a frame. Flips have a column for the model's own decisions and then, if those come
    from a threshold, one for each of the usual thresholds."""

    error: Array  # the largest difference of any probability
    flips: Array
    clear_flips: Array
    was_speech: Array
    is_speech: Array
    seconds: Array
    wanted: Array  # the probability of speech, for a picture
    got: Array
    positives: Array  # the reference's positive decisions
    # [frames, labels] for the rule on rare labels. With no columns, that rule does not apply.
    expected_scores: Array
    actual_scores: Array

    @property
    def flipped(self) -> Array:
        return self.flips[:, 0] > 0


def by_threshold(
    expected: Array,
    actual: Array,
    threshold: float,
    step: float,
    reduce_labels: Callable[..., Array] = np.any,
) -> Comparison:
    """[frames, labels], one every `step` seconds. By default a frame flips if any of its decisions
    does. With `np.mean`, flips are a share of all decisions."""
    thresholds = np.array([threshold, *USUAL_THRESHOLDS])
    wanted, got = expected[..., None] - thresholds, actual[..., None] - thresholds
    flips = (wanted > 0) != (got > 0)
    return Comparison(
        np.abs(expected - actual).max(axis=1),
        reduce_labels(flips, axis=1),
        reduce_labels(flips & (np.abs(wanted) > _CLEAR_OF_THRESHOLD), axis=1),
        (expected > threshold).max(axis=1),
        (actual > threshold).max(axis=1),
        np.arange(len(expected)) * step,
        expected.max(axis=1),
        actual.max(axis=1),
        (expected > threshold).sum(axis=1),
        expected,
        actual,
    )


def by_class(expected: Array, actual: Array, seconds: Array) -> Comparison:
    """[frames, classes], of which the first is that nobody speaks."""
    wanted, got = expected.argmax(axis=1), actual.argmax(axis=1)
    runner_up, best = np.partition(expected, -2, axis=1)[:, -2:].T
    return Comparison(
        np.abs(expected - actual).max(axis=1),
        (wanted != got)[:, None],
        ((wanted != got) & (best - runner_up > _CLEAR_OF_RUNNER_UP))[:, None],
        wanted > 0,
        got > 0,
        seconds,
        1 - expected[:, 0],
        1 - actual[:, 0],
        wanted > 0,
        expected[:, :0],
        actual[:, :0],
    )


def not_probabilities(outputs: Array) -> str | None:
    low, high = outputs.min(initial=1), outputs.max(initial=0)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        return f"values from {low:.3g} to {high:.3g}, which are not probabilities"
    return None


def not_distributions(outputs: Array) -> str | None:
    """For the exponentials of what a file gives as log-probabilities."""
    sums = outputs.sum(axis=-1).ravel()
    if len(sums) and abs((worst := sums[np.abs(sums - 1).argmax()]) - 1) > 5 * _ROUNDING:
        return f"values that are not log-probabilities: their exponentials sum to {worst:.3g}"
    return None
