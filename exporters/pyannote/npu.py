"""PyanNet for an NPU: the same function on one window, inside the hardware's limits."""

from functools import partial, reduce
from math import isqrt

import numpy as np

from voxport.arrays import Array
from voxport.exporters.pyannote import layers
from voxport.exporters.pyannote.layers import POOL
from voxport.graph import Graph
from voxport.tasks.segmentation import Segmentation

_GATES = 4


def log_probabilities(g: Graph, contract: Segmentation) -> str:
    frames = contract.frames
    x = layers.convolutions(g, _pooled_sinc(g, contract))
    x = g.op("Transpose", g.op("Reshape", x, [1, -1, frames]), perm=[2, 0, 1])
    return layers.head(g, _recurrent(g, x, frames))


def _pooled_sinc(g: Graph, contract: Segmentation) -> str:
    """The samples between two pooled outputs become channels, so a kernel of 251 with a stride of
    10 turns into three of 10 with a stride of 1: one for each position in the pool."""
    stride, samples = layers.sinc_stride(contract), contract.window_size
    filters = g.weights["sinc.weight"][:, 0, 0]
    phases = POOL * stride
    pooled = ((samples - filters.shape[1]) // stride + 1) // POOL
    taps = -(-(filters.shape[1] + phases - stride) // phases)

    # One row of every sample is too wide for the NPU's registers, even to pass through.
    rows = next(n for n in range(isqrt(samples), 0, -1) if samples % n == 0)
    x = layers.normalize(g, g.op("Reshape", "x", [1, 1, rows, -1]))
    missing = (pooled + taps - 1) * phases - samples
    x = g.op("Reshape", x, [1, 1, samples])
    x = g.op("Pad", x, [0, 0, 0, 0, 0, missing]) if missing > 0 else x
    x = g.op("Slice", x, [0], [missing], [2]) if missing < 0 else x
    x = g.op("Transpose", g.op("Reshape", x, [1, 1, -1, phases]), perm=[0, 3, 1, 2])

    outputs = []
    for delay in range(0, phases, stride):
        delayed = np.pad(filters, ((0, 0), (delay, taps * phases - filters.shape[1] - delay)))
        kernel = delayed.reshape(len(filters), 1, taps, phases).transpose(0, 3, 1, 2)
        outputs.append(g.op("Conv", x, kernel))
    # |z + bias| - bias, without adding the bias: in fp16 that would round a quiet z away.
    # The lowest z is found through -z, since the compiler leaves Min to the CPU.
    below = reduce(partial(g.op, "Max"), [g.op("Mul", z, -1.0) for z in outputs])
    below = g.op("Add", below, -2 * g.weights["sinc.bias"].reshape(1, -1, 1, 1))
    return reduce(partial(g.op, "Max"), [*outputs, below])


def _recurrent(g: Graph, x: str, frames: int) -> str:
    """The compiler unrolls an LSTM, and the steps' commands make up most of the file. So both
    directions run as one forward LSTM of twice the size, whose second half reads time backwards."""

    def backwards(values: str) -> str:
        return g.op("Slice", values, [-1], [-frames - 1], [0], [-1])

    for index, name in enumerate(layers.numbered(g, "lstm")):
        w, r, b = (g.weights[f"{name}.{part}"] for part in ("input", "recurrent", "bias"))
        directions, _, hidden = r.shape
        if directions == 2:
            x = g.op("Concat", x, backwards(x), axis=2)
            w, r = _side_by_side(w), _side_by_side(r)
            b = b.reshape(2, -1, hidden).transpose(1, 0, 2).reshape(1, -1)
            if index:
                # The layer below left its second half reversed: each direction finds it in the
                # other's copy of the input.
                w = w.reshape(1, -1, 4, hidden)[:, :, [0, 3, 2, 1]].reshape(w.shape)
        x = g.op("LSTM", x, w, r, b, hidden_size=directions * hidden)
        x = g.op("Reshape", x, [frames, 1, -1])
    if directions == 1:
        return x
    forward, backward = g.ops("Split", 2, x, axis=2)
    return g.op("Concat", forward, backwards(backward), axis=2)


def _side_by_side(weight: Array) -> Array:
    """Two directions' [2, gates * hidden, inputs] as one, block-diagonal within each gate."""
    inputs = weight.shape[2]
    merged: Array = np.einsum("dghi,de->gdhei", weight.reshape(2, _GATES, -1, inputs), np.eye(2))
    return merged.reshape(1, -1, 2 * inputs)
