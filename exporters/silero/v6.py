"""Silero VAD v6, with no control flow and its short convolutions as matrix products."""

import numpy as np
import onnx

from voxport.arrays import Array, Weights
from voxport.exporters import lstm
from voxport.exporters.silero import layers, spectrum
from voxport.exporters.silero.contracts import SileroV6
from voxport.graph import Graph
from voxport.signature import Form, Tensor

TAPS = 3
# Input steps and stride: of the convolutions that slide, then of those with one output step.
_SLIDING = ((4, 1), (4, 2))
_DENSE = ((2, 2), (1, 1))


def prepare(state: Weights) -> dict[str, Array]:
    """Upstream's tensors, rearranged for the graphs below.

    The encoder's biases reach 23 while quiet speech is 1e-3, so sums of both lose the speech's
    digits. Each layer therefore computes only its change from what it gives in silence, where its
    ReLU has the input `rest`: max(product + min(rest, 0), -max(rest, 0)).
    """
    weights = {
        **spectrum.half_basis(state["stft.forward_basis_buffer"]),
        **lstm.to_onnx(state, "lstm.0", "decoder.rnn", [""]),
        **layers.head(state, "decoder.decoder.2"),
    }
    silence = np.zeros(_SLIDING[0][0] * weights["stft.cosines"].shape[1])
    for place, (steps, stride) in enumerate(_SLIDING + _DENSE):
        conv = f"encoder.{place}.reparam_conv"
        kernel, bias = state[f"{conv}.weight"], state[f"{conv}.bias"]
        matrix = layers.as_matrix(kernel, steps, stride)
        rest = (silence @ matrix).reshape(-1, len(bias)) + bias
        if place < len(_SLIDING):
            matrix = kernel.transpose(1, 2, 0).reshape(kernel.shape[1], -1)
        weights.update(layers.layer(f"conv.{place}", matrix, np.minimum(rest, 0)))
        weights[f"conv.{place}.floor"] = -np.maximum(rest, 0)
        silence = np.maximum(rest, 0).ravel()
    # The LSTM takes the encoder's output for silence in its bias.
    inputs = weights["lstm.0.input"] @ silence
    weights["lstm.0.bias"] = weights["lstm.0.bias"] + np.hstack([inputs, np.zeros_like(inputs)])
    return weights


def graph(weights: Weights, contract: SileroV6, form: Form) -> onnx.ModelProto:
    g = Graph(weights)
    signature = contract.signature(form)
    audio = signature.inputs[0]
    features = _encoder_on_npu(g, audio.name) if form == "npu" else _encoder(g, audio, form)
    h, c = g.ops("Split", 2, "state") if form == "single" else ("h", "c")
    prob, new_h, new_c = layers.decoder(g, features, [(h, c)], one_frame=form != "sequence")
    states = [g.op("Concat", *new_h, *new_c, axis=0)] if form == "single" else new_h + new_c
    return g.finish(signature, [prob, *states])


def _framing(g: Graph) -> tuple[tuple[int, int], int]:
    """The STFT's padding and hop. At either sample rate, the hop is half a window."""
    hop = len(g.weights["stft.cosines"])
    return (0, hop // 2), hop


def _encoder(g: Graph, audio: Tensor, form: Form) -> str:
    stft = spectrum.scaled_magnitude_by_step if form == "sequence" else spectrum.scaled_magnitude
    x = g.op("Mul", stft(g, audio, *_framing(g)), 1 / spectrum.SCALE)
    if form == "sequence":
        by_step = g.op("Reshape", x, [_SLIDING[0][0], -1, len(g.weights["conv.0.weight"])])
        x = g.op("Transpose", by_step, perm=[1, 0, 2])
    for place, (steps, stride) in enumerate(_SLIDING):
        weight, bias = g.layer(f"conv.{place}")
        # Every tap on every step in one product; a second one adds up those that belong together.
        products = g.op("MatMul", x, weight)
        products = g.op("Reshape", products, [-1, steps * TAPS, g.weights[bias].shape[1]])
        belongs = layers.tap_steps(steps, TAPS, stride).reshape(-1, steps * TAPS)
        x = g.op("Add", g.op("MatMul", belongs, products), bias)
        x = g.op("Max", x, g.weight(f"conv.{place}.floor"))
    x = g.op("Reshape", x, [-1, g.weights[bias].size])
    for place in range(len(_SLIDING), len(_SLIDING + _DENSE)):
        x = g.op("Max", g.op("Gemm", x, *g.layer(f"conv.{place}")), g.weight(f"conv.{place}.floor"))
    return x


def _encoder_on_npu(g: Graph, audio: str) -> str:
    x = g.op("Mul", spectrum.scaled_magnitude_on_npu(g, audio, *_framing(g)), 1 / spectrum.SCALE)
    for place, (steps, stride) in enumerate(_SLIDING + _DENSE):
        matrix, bias, floor = (g.weights[f"conv.{place}.{p}"] for p in ("weight", "bias", "floor"))
        if place < len(_SLIDING):
            kernel = matrix.reshape(len(matrix), 1, TAPS, -1).transpose(3, 0, 1, 2)
            x = g.op("Conv", x, kernel, pads=[0, 1, 0, 1], strides=[1, stride])
        else:
            x = g.op("Conv", x, layers.as_kernel(matrix, steps))
        x = g.op("Max", g.op("Add", x, bias.T[None, :, None]), floor.T[None, :, None])
    return x
