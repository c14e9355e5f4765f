"""PyanNet's weights, and the layers that all of its graphs share."""

from fnmatch import fnmatch

import numpy as np

from voxport.arrays import Array, Weights
from voxport.exporters import lstm
from voxport.graph import Graph
from voxport.tasks.segmentation import Segmentation

POOL = 3
NORM_EPSILON = 1e-5
_LEAK = 0.01  # the default slope in both PyTorch and ONNX
# onnxruntime pools in its blocked layout only when the channels fill its vectors.
_CHANNEL_BLOCK = 16


def prepare(state: Weights) -> dict[str, Array]:
    """pyannote's tensors, with its finished `sinc_filters`, rearranged for the graphs."""
    # The waveform norm's gain and bias move into the filters. Only their magnitude is used, so
    # each takes the sign that makes its bias positive.
    filters = state["sinc_filters"][:, :, None].astype(float)
    bias = state["sincnet.wav_norm1d.bias"] * filters.sum(axis=(1, 2, 3))
    gain = state["sincnet.wav_norm1d.weight"] * np.where(bias < 0, -1, 1)
    weights = {"sinc.weight": gain[:, None, None, None] * filters, "sinc.bias": np.abs(bias)}
    for part in ("weight", "bias"):
        for index in range(3):
            weights[f"norm.{index}.{part}"] = _widen(state[f"sincnet.norm1d.{index}.{part}"], 0)
    for index in (1, 2):
        kernel = _widen(_widen(state[f"sincnet.conv1d.{index}.weight"], 0), 1)
        weights[f"conv.{index}.weight"] = kernel[:, :, None]
        # The next norm cancels any bias. This one makes silence give 0, whose mean is exact.
        shift = weights[f"norm.{index - 1}.bias"].astype(float)
        weights[f"conv.{index}.bias"] = -kernel.sum(axis=2) @ np.maximum(shift, _LEAK * shift)

    # "lstm.weight_ih_l2" in one stacked module, or "lstm.2.weight_ih_l0" in a list of them.
    forward = [key for key in state if ".weight_ih_" in key and not key.endswith("_reverse")]
    for index, key in enumerate(forward):
        prefix, suffix = key.split(".weight_ih")
        suffixes = [suffix, f"{suffix}_reverse"] if f"{key}_reverse" in state else [suffix]
        weights.update(lstm.to_onnx(state, f"lstm.{index}", prefix, suffixes))
    weights["lstm.0.input"] = _widen(weights["lstm.0.input"], 2)

    hidden = [key.removesuffix(".bias") for key in state if fnmatch(key, "linear.*.bias")]
    for index, name in enumerate([*hidden, "classifier"]):
        weights[f"linear.{index}.weight"] = state[f"{name}.weight"].T
        weights[f"linear.{index}.bias"] = state[f"{name}.bias"]
    return weights


def _widen(values: Array, axis: int) -> Array:
    """Add channels of zeros, up to a whole number of blocks."""
    pads = [(0, 0)] * values.ndim
    pads[axis] = (0, -values.shape[axis] % _CHANNEL_BLOCK)
    return np.pad(values, pads)


def sinc_stride(contract: Segmentation) -> int:
    return contract.receptive_field_shift // POOL**3


def numbered(g: Graph, kind: str) -> list[str]:
    count = sum(name.startswith(f"{kind}.") and name.endswith(".bias") for name in g.weights)
    return [f"{kind}.{index}" for index in range(count)]


def normalize(g: Graph, waveform: str) -> str:
    return g.op("InstanceNormalization", waveform, [1.0], [0.0], epsilon=NORM_EPSILON)


def pool(g: Graph, x: str) -> str:
    return g.op("MaxPool", x, kernel_shape=[1, POOL], strides=[1, POOL])


def convolutions(g: Graph, x: str) -> str:
    """From the pooled sinc outputs to the LSTM's features, as [N, channels, 1, time].

    `x` comes less `sinc.bias`. The norm would cancel that anyway, but in quiet audio it dwarfs the
    signal, and the rounding of the norm's mean would show in the result.

    Two-dimensional convolutions take onnxruntime's direct kernels; one-dimensional ones do not.
    """
    for index in range(3):
        if index:
            x = pool(g, g.op("Conv", x, *g.layer(f"conv.{index}")))
        x = g.op("InstanceNormalization", x, *g.layer(f"norm.{index}"), epsilon=NORM_EPSILON)
        x = g.op("LeakyRelu", x)
    return x


def head(g: Graph, x: str) -> str:
    """[frames, N, features] -> log-probabilities [N, frames, classes]."""
    for index, name in enumerate(numbered(g, "linear")):
        weight, bias = g.layer(name)
        x = g.op("Add", g.op("MatMul", g.op("LeakyRelu", x) if index else x, weight), bias)
    return g.op("LogSoftmax", g.op("Transpose", x, perm=[1, 0, 2]), axis=2)
