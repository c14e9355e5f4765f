"""Silero VAD v4 with less work: steps that the strides discard are never computed."""

from collections.abc import Callable

import numpy as np
import onnx

from voxport.arrays import Array, Weights
from voxport.exporters import lstm
from voxport.exporters.silero import layers, spectrum
from voxport.exporters.silero.contracts import SileroV4
from voxport.graph import Graph
from voxport.signature import Form, Tensor

PADS, HOP, TAPS = (96, 96), 64, 5
_BATCH_NORM_EPSILON = 1e-5
# The places in the encoder of the blocks after the first. Each halves the steps, down to one.
_BLOCKS = (3, 7, 11)
_DENSE = [f"dense.{index}" for index in range(1 + 3 * len(_BLOCKS))]


def prepare(state: Weights, frame_size: int) -> dict[str, Array]:
    """Upstream's tensors, rearranged for the graphs below."""
    first, steps = "first_layer.0", frame_size // HOP
    smoothing = state["adaptive_normalization.filter_"][0, 0]
    reflected = np.pad(np.eye(steps), ((len(smoothing) // 2,) * 2, (0, 0)), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(reflected, len(smoothing), axis=0)
    _, _, taps = layers.tap_steps(steps, TAPS, 2).nonzero()
    depthwise = state[f"{first}.dw_conv.0.weight"][:, 0].T[taps]
    pointwise = np.hstack([state[f"{first}.pw_conv.0.weight"], state[f"{first}.proj.weight"]])
    pointwise_bias = state[f"{first}.pw_conv.0.bias"] + state[f"{first}.proj.bias"]
    weights = {
        **spectrum.half_basis(state["feature_extractor.forward_basis_buffer"]),
        # Smoothing the steps' means and averaging them is one weighted sum.
        "level.weight": (windows @ smoothing).mean(axis=0, keepdims=True),
        **layers.layer("depthwise", depthwise, state[f"{first}.dw_conv.0.bias"]),
        **layers.layer("pointwise", pointwise[..., 0].T, pointwise_bias),
        **lstm.to_onnx(state, "lstm.0", "decoder.rnn", ["_l0"]),
        **lstm.to_onnx(state, "lstm.1", "decoder.rnn", ["_l1"]),
        **layers.head(state, "decoder.decoder.1"),
    }
    dense = [_normalized_pointwise(state, 0, steps // 2)]
    steps //= 2
    for place in _BLOCKS:
        stride = min(steps, 2)
        dense += _block(state, f"encoder.{place}.0", steps, stride)
        steps //= stride
        dense.append(_normalized_pointwise(state, place + 1, steps))
    for name, (matrix, bias) in zip(_DENSE, dense, strict=True):
        weights.update(layers.layer(name, matrix, bias))
    return weights


def _normalized_pointwise(state: Weights, place: int, steps: int) -> tuple[Array, Array]:
    conv, norm = f"encoder.{place}", f"encoder.{place + 1}"
    gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
    bias = (state[f"{conv}.bias"] - state[f"{norm}.running_mean"]) * gain + state[f"{norm}.bias"]
    kernel = state[f"{conv}.weight"] * gain[:, None, None]
    return layers.as_matrix(kernel, steps), np.tile(bias, steps)


def _block(state: Weights, name: str, steps: int, stride: int) -> list[tuple[Array, Array]]:
    """Two dense layers. The block's input is never negative, so it can ride through the first
    one's ReLU beside the depthwise result, and the residual needs no operator of its own."""
    depthwise = state[f"{name}.dw_conv.0.weight"]
    identity = np.eye(len(depthwise))[..., None]
    passed_on = np.pad(identity, ((0, 0), (0, 0), (TAPS // 2,) * 2))
    spread = np.concatenate([identity * depthwise, passed_on])
    spread_bias = np.pad(state[f"{name}.dw_conv.0.bias"], (0, len(depthwise)))
    mix = np.hstack([state[f"{name}.pw_conv.0.weight"], state.get(f"{name}.proj.weight", identity)])
    mix_bias = state[f"{name}.pw_conv.0.bias"] + state.get(f"{name}.proj.bias", 0)
    kept = steps // stride
    return [
        (layers.as_matrix(spread, steps, stride), np.tile(spread_bias, kept)),
        (layers.as_matrix(mix, kept), np.tile(mix_bias, kept)),
    ]


def log_spectrum(g: Graph, magnitude: str) -> str:
    """log1p(2**20 * s) less a constant, from SCALE * s.

    2**20 * s overflows fp16 from s = 0.0625, so the scale moves out of the log. The constant that
    this leaves cancels when the level is subtracted.
    """
    return g.op("Log", g.op("Add", magnitude, spectrum.SCALE * 2.0**-20))


def graph(weights: Weights, contract: SileroV4, form: Form) -> onnx.ModelProto:
    g, signature = Graph(weights), contract.signature(form)
    encoder = {"single": _one_frame, "sequence": _many_frames, "npu": _on_npu}[form]
    features = encoder(g, signature.inputs[0])
    states = zip(g.ops("Split", 2, "h"), g.ops("Split", 2, "c"), strict=True)
    prob, new_h, new_c = layers.decoder(g, features, list(states), one_frame=form != "sequence")
    results = [prob, g.op("Concat", *new_h, axis=0), g.op("Concat", *new_c, axis=0)]
    return g.finish(signature, results)


def _steps(g: Graph) -> int:
    return int(g.weights["level.weight"].shape[1])


def _channels(g: Graph, magnitude: str, level_of: Callable[[str], str]) -> list[str]:
    """The two halves of the first block's input: the spectrum, and its log less its level."""
    logs = log_spectrum(g, magnitude)
    return [g.op("Mul", magnitude, 1 / spectrum.SCALE), g.op("Sub", logs, level_of(logs))]


def _one_frame(g: Graph, audio: Tensor) -> str:
    """At this size an operator's overhead is most of its cost, so there are as few as can be."""

    def level_of(logs: str) -> str:
        return g.op("ReduceMean", g.op("MatMul", g.weight("level.weight"), logs), axes=[2])

    magnitude = spectrum.scaled_magnitude(g, audio, PADS, HOP)
    x = g.op("Concat", *_channels(g, magnitude, level_of), axis=2)
    # A grouped Conv would run one tiny product a channel; this works on whole rows.
    outputs, read, _ = layers.tap_steps(_steps(g), TAPS, 2).nonzero()
    taps, bias = g.layer("depthwise")
    products = g.op("Mul", g.op("Gather", x, read, axis=1), taps)
    sums = g.op("MatMul", np.eye(_steps(g) // 2)[:, outputs], products)
    depthwise = g.op("Relu", g.op("Add", sums, bias))
    both = g.op("Concat", depthwise, g.op("Gather", x, np.arange(0, _steps(g), 2), axis=1), axis=2)
    both = g.op("Reshape", both, [-1, len(g.weights["pointwise.weight"])])
    x = g.op("Relu", g.op("Gemm", both, *g.layer("pointwise")))
    return _dense(g, g.op("Reshape", x, [-1, len(g.weights[f"{_DENSE[0]}.weight"])]))


def _many_frames(g: Graph, audio: Tensor) -> str:
    """The frames lie side by side as the columns of one image, whose rows are the steps."""
    bins = g.weights["stft.cosines"].shape[1]

    def level_of(logs: str) -> str:
        smoothed = g.op("MatMul", g.weight("level.weight"), g.op("Reshape", logs, [_steps(g), -1]))
        return g.op("ReduceMean", g.op("Reshape", smoothed, [-1, bins]), axes=[1])

    magnitude = spectrum.scaled_magnitude_by_step(g, audio, PADS, HOP)
    channels = _channels(g, g.op("Reshape", magnitude, [1, _steps(g), -1, bins]), level_of)
    # onnxruntime's direct kernels want a multiple of 4 channels. These extra ones weigh nothing.
    spare = -2 * bins % 4
    image = g.op("Concat", *channels, g.op("Slice", channels[0], [0], [spare], [3]), axis=3)
    x = _first_block(g, g.op("Transpose", image, perm=[0, 3, 1, 2]), steps_axis=2, spare=spare)
    features = len(g.weights[f"{_DENSE[0]}.weight"])
    by_step = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1, 3]), [features, -1])
    return _dense(g, g.op("Transpose", by_step, perm=[1, 0]))


def _dense(g: Graph, x: str) -> str:
    for name in _DENSE:
        x = g.op("Relu", g.op("Gemm", x, *g.layer(name)))
    return x


def _on_npu(g: Graph, audio: Tensor) -> str:
    bins = g.weights["stft.cosines"].shape[1]

    def level_of(logs: str) -> str:
        return g.op("Conv", logs, np.tile(g.weights["level.weight"] / bins, (1, bins, 1, 1)))

    magnitude = spectrum.scaled_magnitude_on_npu(g, audio.name, PADS, HOP)
    x = _first_block(g, g.op("Concat", *_channels(g, magnitude, level_of), axis=1), steps_axis=3)
    for index, name in enumerate(_DENSE):
        kernel = layers.as_kernel(g.weights[f"{name}.weight"], 1 if index else _steps(g) // 2)
        x = g.op("Relu", g.op("Conv", x, kernel, g.weight(f"{name}.bias")))
    return x


def _first_block(g: Graph, x: str, steps_axis: int, spare: int = 0) -> str:
    """The first block as 2-D convolutions. The last `spare` channels of `x` are ignored."""

    def along_steps(value: int, otherwise: int) -> list[int]:
        return [value if axis == steps_axis else otherwise for axis in (2, 3)]

    _, _, taps = layers.tap_steps(_steps(g), TAPS, 2).nonzero()
    rows = g.weights["depthwise.weight"][np.unique(taps, return_index=True)[1]]
    kernel = np.pad(rows.T, ((0, spare), (0, 0))).reshape(-1, 1, *along_steps(TAPS, 1))
    bias, strides = np.pad(g.weights["depthwise.bias"], (0, spare)), along_steps(2, 1)
    pads = 2 * along_steps(TAPS // 2, 0)
    kernel_name = g.constant(kernel, "depthwise.weight")
    depthwise = g.op("Conv", x, kernel_name, bias, group=len(kernel), pads=pads, strides=strides)
    halves = zip(("pointwise", "residual"), np.split(g.weights["pointwise.weight"], 2), strict=True)
    mix, residual = (
        g.constant(layers.as_kernel(np.pad(half, ((0, spare), (0, 0))), 1), f"{name}.weight")
        for name, half in halves
    )
    mixed = g.op("Conv", g.op("Relu", depthwise), mix, g.weight("pointwise.bias"))
    return g.op("Relu", g.op("Add", mixed, g.op("Conv", x, residual, strides=strides)))
