"""LSTM weights in PyTorch's layout and in ONNX's."""

from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array, Weights

_TORCH_TO_ONNX = [0, 3, 1, 2]  # input, forget, cell, output -> input, output, forget, cell


def _reorder(gates: Array, order: Sequence[int]) -> Array:
    return np.concatenate([np.split(gates, 4)[index] for index in order])


def to_onnx(state: Weights, name: str, prefix: str, suffixes: Sequence[str]) -> dict[str, Array]:
    """One layer's W, R and B from `{prefix}.weight_ih{suffix}` and so on, a suffix a direction."""

    def stacked(part: str) -> Array:
        return np.stack([_reorder(state[f"{prefix}.{part}{s}"], _TORCH_TO_ONNX) for s in suffixes])

    return {
        f"{name}.input": stacked("weight_ih"),
        f"{name}.recurrent": stacked("weight_hh"),
        f"{name}.bias": np.concatenate([stacked("bias_ih"), stacked("bias_hh")], axis=1),
    }


def to_torch(
    w: Array, r: Array, b: Array, prefix: str, suffixes: Sequence[str]
) -> dict[str, Array]:
    parts = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    return {
        f"{prefix}.{part}{suffix}": _reorder(values[direction], np.argsort(_TORCH_TO_ONNX).tolist())
        for part, values in zip(parts, (w, r, *np.split(b, 2, axis=1)), strict=True)
        for direction, suffix in enumerate(suffixes)
    }
