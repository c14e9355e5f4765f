"""Layers that both Silero versions use. Their convolutions span at most 8 steps."""

from collections.abc import Sequence

import numpy as np

from voxport.arrays import Array, Weights
from voxport.graph import Graph


def tap_steps(steps: int, taps: int, stride: int) -> Array:
    """[outputs, steps, taps]: 1 where a zero-padded convolution's tap reads that input step."""
    centres = np.arange(0, steps, stride)[:, None, None]
    reads = centres + np.arange(taps) - taps // 2 == np.arange(steps)[:, None]
    return np.asarray(reads, np.float32)


def as_matrix(kernel: Array, steps: int, stride: int = 1) -> Array:
    """A [out, in, taps] convolution as one matrix over inputs flattened to [steps * in]."""
    matrix: Array = np.einsum("tsk,oik->sito", tap_steps(steps, kernel.shape[2], stride), kernel)
    return matrix.reshape(steps * kernel.shape[1], -1)


def as_kernel(matrix: Array, steps: int) -> Array:
    """A [steps * in, out] matrix as a 2-D convolution with one output step."""
    return matrix.reshape(1, steps, -1, matrix.shape[1]).transpose(3, 2, 0, 1)


def layer(name: str, weight: Array, bias: Array) -> dict[str, Array]:
    return {f"{name}.weight": weight, f"{name}.bias": bias}


def head(state: Weights, name: str) -> dict[str, Array]:
    return layer("head", state[f"{name}.weight"][..., 0].T, state[f"{name}.bias"])


def decoder(
    g: Graph, x: str, states: Sequence[tuple[str, str]], *, one_frame: bool
) -> tuple[str, list[str], list[str]]:
    """The LSTM layers and the head: the probabilities [rows, 1], and each layer's h and c. The
    rows of `x` are one frame of each stream, or else the frames of one stream."""
    new_h, new_c = [], []
    hidden = g.weights["lstm.0.recurrent"].shape[2]
    for index, (h, c) in enumerate(states):
        if index == 0 or not one_frame:
            x = g.op("Reshape", x, [1, -1, hidden] if one_frame else [-1, 1, hidden])
        weights = [g.weight(f"lstm.{index}.{part}") for part in ("input", "recurrent", "bias")]
        every_h, h, c = g.ops("LSTM", 3, x, *weights, "", h, c, hidden_size=hidden)
        x = h if one_frame else every_h
        new_h.append(h)
        new_c.append(c)
    x = g.op("Reshape", g.op("Relu", x), [-1, hidden])
    return g.op("Sigmoid", g.op("Gemm", x, *g.layer("head"))), new_h, new_c
