"""Layers that the embedding models share. They work on [batch, channels, bands, time]."""

from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array, Weights
from voxport.graph import Graph

_NORM_EPSILON = 1e-5


def norm_as_affine(state: Weights, norm: str) -> tuple[Array, Array]:
    """A batch norm's scale and shift."""
    deviation = np.sqrt(state[f"{norm}.running_var"].astype(float) + _NORM_EPSILON)
    scale = state.get(f"{norm}.weight", 1) / deviation
    return scale, state.get(f"{norm}.bias", 0) - scale * state[f"{norm}.running_mean"]


def folded(state: Weights, conv: str, norm: str | None = None) -> dict[str, Array]:
    """A convolution in two dimensions, with the batch norm that follows it."""
    weight = state[f"{conv}.weight"].astype(float)
    weight = weight[:, :, None] if weight.ndim == 3 else weight
    bias = state.get(f"{conv}.bias")
    if norm:
        scale, shift = norm_as_affine(state, norm)
        weight = weight * scale[:, None, None, None]
        bias = shift if bias is None else shift + scale * bias
    return {f"{conv}.weight": weight} | ({} if bias is None else {f"{conv}.bias": bias})


def residual_weights(state: Weights, block: str) -> dict[str, Array]:
    weights = folded(state, f"{block}.conv1", f"{block}.bn1")
    weights |= folded(state, f"{block}.conv2", f"{block}.bn2")
    if f"{block}.shortcut.0.weight" in state:
        weights |= folded(state, f"{block}.shortcut.0", f"{block}.shortcut.1")
    return weights


def as_image(g: Graph, features: str) -> str:
    """[batch, time, bands] -> [batch, 1, bands, time]"""
    return g.op("Unsqueeze", g.op("Transpose", features, perm=[0, 2, 1]), [1])


def conv(g: Graph, x: str, name: str, strides: Sequence[int] = (1, 1), dilation: int = 1) -> str:
    """A convolution, padded to keep its input's size."""
    bands, taps = g.weights[f"{name}.weight"].shape[2:]
    stored = [g.weight(key) for key in (f"{name}.weight", f"{name}.bias") if key in g.weights]
    pads = [bands // 2, taps // 2 * dilation] * 2
    return g.op("Conv", x, *stored, strides=strides, dilations=[1, dilation], pads=pads)


def residual(g: Graph, x: str, block: str, strides: Sequence[int]) -> str:
    """A residual block. Only one with a shortcut convolution takes the `strides`."""
    shrinks = f"{block}.shortcut.0.weight" in g.weights
    y = g.op("Relu", conv(g, x, f"{block}.conv1", strides if shrinks else (1, 1)))
    shortcut = conv(g, x, f"{block}.shortcut.0", strides) if shrinks else x
    return g.op("Relu", g.op("Add", conv(g, y, f"{block}.conv2"), shortcut))


def statistics(g: Graph, x: str) -> str:
    """[batch, 2 * channels * bands]: the means over time, then the unbiased deviations."""
    mean = g.op("ReduceMean", x, axes=[3])
    centred = g.op("Sub", x, mean)
    steps = g.op("Cast", g.op("Gather", g.op("Shape", x), 3), to=1)
    # A single step has no deviation, where PyTorch gives NaN.
    correction = g.op("Div", steps, g.op("Max", g.op("Sub", steps, 1.0), 1.0))
    variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes=[3])
    deviation = g.op("Sqrt", g.op("Mul", variance, correction))
    return g.op("Flatten", g.op("Concat", mean, deviation, axis=1))
