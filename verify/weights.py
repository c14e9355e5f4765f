"""Whether a file holds a reference's weights at all, however its exporter has arranged them."""

from typing import TYPE_CHECKING

import numpy as np

from voxport.arrays import Array, Weights

if TYPE_CHECKING:
    import onnx

_SAMPLES = 32


def samples_of(parameters: Weights) -> Array:
    """[tensors, samples]: a few distinct values of each trained tensor."""
    distinct = (np.unique(tensor.astype(np.float32)) for tensor in parameters.values())
    rows = [
        v[np.linspace(0, len(v) - 1, _SAMPLES, dtype=int)] for v in distinct if len(v) >= _SAMPLES
    ]
    return np.array(rows, np.float32).reshape(-1, _SAMPLES)


def are_absent(samples: Array, model: onnx.ModelProto) -> bool:
    """An exporter folds or quantizes many tensors, but it leaves some as they are."""
    from voxport.graph import all_tensors, float_tensors

    floats = [tensor.ravel() for tensor in float_tensors(model)]
    if not (len(samples) and floats) or any(t.data_type == t.FLOAT16 for t in all_tensors(model)):
        return False  # nothing can be told
    return not (np.isin(samples, np.concatenate(floats)).mean(axis=1) > 0.9).any()
