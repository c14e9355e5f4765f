"""PyanNet for onnxruntime: one batch of windows, or every window of a chunk of audio."""

from math import gcd

import numpy as np
import onnx

from voxport.arrays import Weights
from voxport.exporters.pyannote import layers, npu
from voxport.exporters.pyannote.layers import POOL
from voxport.graph import Graph
from voxport.signature import Form
from voxport.tasks.segmentation import Segmentation


def graph(weights: Weights, contract: Segmentation, form: Form) -> onnx.ModelProto:
    g = Graph(weights)
    if form == "npu":
        y = npu.log_probabilities(g, contract)
    else:
        y = _after_sinc(g, (_shared_sinc if form == "sequence" else _sinc)(g, contract))
    return g.finish(contract.signature(form), [y])


def _sinc(g: Graph, contract: Segmentation) -> str:
    x = g.op("Unsqueeze", layers.normalize(g, "x"), [2])
    x = g.op("Conv", x, *g.layer("sinc"), strides=[1, layers.sinc_stride(contract)])
    # A slope of -1 is abs, in the form that onnxruntime fuses into the convolution.
    x = layers.pool(g, g.op("LeakyRelu", x, alpha=-1.0))
    return g.op("Sub", x, g.weights["sinc.bias"][:, None, None])


def _after_sinc(g: Graph, x: str) -> str:
    x = g.op("Transpose", g.op("Squeeze", layers.convolutions(g, x), [2]), perm=[2, 0, 1])
    for name in layers.numbered(g, "lstm"):
        directions, _, hidden = g.weights[f"{name}.recurrent"].shape
        weights = [g.weight(f"{name}.{part}") for part in ("input", "recurrent", "bias")]
        direction = "bidirectional" if directions == 2 else "forward"
        x = g.op("LSTM", x, *weights, hidden_size=hidden, direction=direction)
        x = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, directions * hidden])
    return layers.head(g, x)


def _shared_sinc(g: Graph, contract: Segmentation) -> str:
    """The pooled sinc outputs of every window, [windows, filters, 1, time], from one filter pass.

    A window's norm is affine, so its filter outputs are u = (z - offset) / deviation for the
    shared z, where the offset is the window's mean times the filter's sum. And |u + bias| - bias
    is max(u, -u - 2 bias), which needs only each pool's extremes of z.
    """
    stride = layers.sinc_stride(contract)
    filters, bias = g.weights["sinc.weight"], g.weights["sinc.bias"]
    pooled = ((contract.window_size - filters.shape[3]) // stride + 1) // POOL

    # Without its mean, a recording with a DC offset loses no digits to cancellation below.
    x = g.op("Sub", "x", g.op("ReduceMean", "x"))
    samples = g.op("Gather", g.op("Shape", x), 2)
    last_start = g.op("Sub", samples, contract.window_size - 1)
    starts = g.op("Unsqueeze", g.op("Range", 0, last_start, contract.window_shift), [1])
    mean, deviation = _window_statistics(g, x, samples, starts, contract)
    sums = filters.sum(axis=(1, 2, 3), dtype=np.float64)

    z = g.op("Conv", g.op("Unsqueeze", x, [2]), g.weight("sinc.weight"), strides=[1, stride])
    positions = g.op("Add", g.op("Div", starts, stride), POOL * np.arange(pooled))

    def largest(values: str) -> str:
        # Windows start at every phase of the pooling, so it is done at every position.
        peaks = g.op("MaxPool", values, kernel_shape=[1, POOL])
        rows = g.op("Reshape", g.op("Transpose", peaks, perm=[0, 2, 3, 1]), [-1, len(filters)])
        return g.op("Gather", rows, positions)

    # -z as a depthwise convolution stays in onnxruntime's blocked layout, where Neg would leave it.
    negated = g.op("Conv", z, -np.ones((len(filters), 1, 1, 1)), group=len(filters))
    # Both sides are left `offset` too high, which the next norm cancels.
    gap = g.op("Sub", g.op("Mul", mean, 2 * sums), g.op("Mul", deviation, 2 * bias))
    above, below = largest(z), g.op("Add", largest(negated), gap)
    x = g.op("Div", g.op("Max", above, below), deviation)
    return g.op("Unsqueeze", g.op("Transpose", x, perm=[0, 2, 1]), [2])


def _window_statistics(
    g: Graph, x: str, samples: str, starts: str, contract: Segmentation
) -> tuple[str, str]:
    """Each window's mean and deviation as [windows, 1, 1], from those of the blocks in it."""
    block = gcd(contract.window_size, contract.window_shift)
    whole = g.op("Unsqueeze", g.op("Sub", samples, g.op("Mod", samples, block)), [0])
    blocks = g.op("Reshape", g.op("Slice", x, [0], whole, [2]), [-1, block])
    members = g.op("Add", g.op("Div", starts, block), np.arange(contract.window_size // block))

    def moments(values: str) -> tuple[str, str]:
        mean = g.op("ReduceMean", values, axes=[1])
        centred = g.op("Sub", values, mean)
        return mean, g.op("ReduceMean", g.op("Mul", centred, centred), axes=[1])

    block_means, block_variances = moments(blocks)
    mean, between = moments(g.op("Gather", block_means, members))
    within = g.op("ReduceMean", g.op("Gather", block_variances, members), axes=[1])
    return mean, g.op("Sqrt", g.op("Add", g.op("Add", between, within), layers.NORM_EPSILON))
