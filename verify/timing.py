"""Timing several models on the same speech, in turns, so that a busy machine slows them alike."""

import time
from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array
from voxport.metadata.contract import Model

_WARM_UP_SECONDS = 20
# onnxruntime's threads spin for a while after a run, and would slow whichever file comes next.
_SETTLE_SECONDS = 0.05
_TIMED_SECONDS, _TIMED_ROUNDS = 20, 3


def time_in_turns(models: Sequence[Model], samples: Array, rounds: int) -> Array:
    """[models, rounds]: the seconds that each pass over `samples` took."""
    for model in models:
        model.outputs(samples[: _WARM_UP_SECONDS * model.contract.sample_rate])
    seconds = np.zeros((len(models), rounds))
    for turn in range(rounds):
        for place in np.roll(np.arange(len(models)), turn).tolist():
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            models[place].outputs(samples)
            seconds[place, turn] = time.perf_counter() - start
    return seconds


def real_time_factor(model: Model, speech: Array) -> float:
    """The seconds that a second of audio takes, front end included."""
    samples = np.resize(speech, _TIMED_SECONDS * model.contract.sample_rate)
    return float(np.median(time_in_turns([model], samples, _TIMED_ROUNDS))) / _TIMED_SECONDS
