"""Sortformer for one recording at a time. Without a batch there is no padding, and so no masks."""

from math import log, sqrt

import numpy as np
import onnx
from onnx import TensorProto

from voxport.arrays import Weights
from voxport.exporters.convolutions import folded
from voxport.exporters.nemo.sortformer import Sortformer, StreamingSortformer
from voxport.graph import Graph
from voxport.signature import Form

_OPSET = 17  # the first with LayerNormalization
_SUBSAMPLING = "encoder.pre_encode.conv"


def _numbered(weights: Weights, prefix: str) -> list[str]:
    numbers = {
        int(key[len(prefix) + 1 :].partition(".")[0])
        for key in weights
        if key.startswith(f"{prefix}.")
    }
    return [f"{prefix}.{number}" for number in sorted(numbers)]


def prepare(state: Weights) -> Weights:
    """Linear layers as [inputs, outputs], with every constant factor folded into one of them."""
    weights = dict(state)

    def linear(name: str, *parts: str, scale: float = 1) -> None:
        matrices = [state[f"{part}.weight"] for part in parts or [name]]
        joined = np.concatenate([matrix.reshape(matrix.shape[:2]) for matrix in matrices]).T
        weights[f"{name}.weight"] = np.ascontiguousarray(joined * np.float32(scale))
        if f"{name}.bias" in state:
            weights[f"{name}.bias"] = state[f"{name}.bias"] * np.float32(scale)

    linear("encoder.pre_encode.out")
    for layer in _numbered(state, "encoder.layers"):
        for half in ("feed_forward1", "feed_forward2"):
            linear(f"{layer}.{half}.linear1")
            linear(f"{layer}.{half}.linear2", scale=0.5)
        attention = f"{layer}.self_attn"
        scale = 1 / sqrt(state[f"{attention}.pos_bias_u"].shape[1])
        for part in ("q", "k", "v", "pos", "out"):
            linear(f"{attention}.linear_{part}", scale=scale if part == "q" else 1)
        for part in ("pos_bias_u", "pos_bias_v"):
            weights[f"{attention}.{part}"] = state[f"{attention}.{part}"][:, None] * np.float32(
                scale
            )
        linear(f"{layer}.conv.pointwise_conv1")
        linear(f"{layer}.conv.pointwise_conv2")
        weights |= folded(state, f"{layer}.conv.depthwise_conv", f"{layer}.conv.batch_norm")
    for layer in _numbered(state, "transformer_encoder.layers"):
        scale = sqrt(state["heads"] / len(state[f"{layer}.layer_norm_1.bias"]))
        for part in ("query_net", "key_net", "value_net", "out_projection"):
            linear(f"{layer}.first_sub_layer.{part}", scale=scale if part == "query_net" else 1)
        linear(f"{layer}.second_sub_layer.dense_in")
        linear(f"{layer}.second_sub_layer.dense_out")
    for name in ("encoder_proj", "first_hidden_to_hidden", "single_hidden_to_spks"):
        if f"sortformer_modules.{name}.weight" in state:
            linear(f"sortformer_modules.{name}")
    return weights


def graph(
    weights: Weights, contract: Sortformer | StreamingSortformer, form: Form
) -> onnx.ModelProto:
    g = Graph(weights)
    if isinstance(contract, Sortformer):
        outputs = [g.op("Unsqueeze", _probabilities(g, _subsampled(g, "features")), [0])]
        return g.finish(contract.signature(form), outputs, _OPSET)

    def filled(name: str) -> str:
        """A consumer may pad an input, and say how much of it counts."""
        return g.op("Slice", name, [0], f"{name}_lengths", [1])

    def padded(rows: str, wanted: str) -> str:
        missing = g.op("Sub", wanted, g.op("Shape", rows, end=1))
        return g.op(
            "Unsqueeze", g.op("Pad", rows, g.op("Concat", [0, 0], missing, [0], axis=0)), [0]
        )

    steps = _subsampled(g, filled("chunk"))
    held = [g.op("Squeeze", filled(name), [0]) for name in ("spkcache", "fifo")]
    probabilities = _probabilities(g, g.op("Concat", *held, steps, axis=0))
    frames, cache, fifo = (
        g.op("Shape", name, start=1, end=2) for name in ("chunk", "spkcache", "fifo")
    )
    all_steps = g.op("Div", g.op("Add", frames, contract.subsampling - 1), contract.subsampling)
    everything = g.op("Add", g.op("Add", cache, fifo), all_steps)
    outputs = [
        padded(probabilities, everything),
        padded(steps, all_steps),
        g.op("Shape", steps, end=1),
    ]
    return g.finish(contract.signature(form), outputs, _OPSET)


def _linear(g: Graph, x: str, name: str) -> str:
    y = g.op("MatMul", x, g.weight(f"{name}.weight"))
    return g.op("Add", y, g.weight(f"{name}.bias")) if f"{name}.bias" in g.weights else y


def _norm(g: Graph, x: str, name: str) -> str:
    return g.op("LayerNormalization", x, *g.layer(name))


def _swish(g: Graph, x: str) -> str:
    return g.op("Mul", x, g.op("Sigmoid", x))


def _subsampled(g: Graph, features: str) -> str:
    """[1, frames, mels] -> [steps, width]"""
    x = g.op("Unsqueeze", features, [1])
    for name in _numbered(g.weights, _SUBSAMPLING):
        outputs, inputs, size, _ = g.weights[f"{name}.weight"].shape
        is_depthwise = inputs == 1 and name != f"{_SUBSAMPLING}.0"
        options = {"strides": [2, 2], "pads": [1] * 4} if size > 1 else {}
        x = g.op("Conv", x, *g.layer(name), group=outputs if is_depthwise else 1, **options)
        x = x if is_depthwise else g.op("Relu", x)
    rows = g.op("Flatten", g.op("Transpose", x, perm=[0, 2, 1, 3]), axis=2)
    return _linear(g, rows, "encoder.pre_encode.out")


def _probabilities(g: Graph, steps: str) -> str:
    x = g.op("Mul", steps, g.weights["xscale"])
    positions = _Positions(g, steps, len(g.weights["encoder.pre_encode.out.bias"]))
    for layer in _numbered(g.weights, "encoder.layers"):
        x = _conformer(g, x, layer, positions)
    if "sortformer_modules.encoder_proj.weight" in g.weights:
        x = _linear(g, x, "sortformer_modules.encoder_proj")
    for layer in _numbered(g.weights, "transformer_encoder.layers"):
        x = _transformer(g, x, layer)
    for name in ("first_hidden_to_hidden", "single_hidden_to_spks"):
        x = _linear(g, g.op("Relu", x), f"sortformer_modules.{name}")
    return g.op("Sigmoid", x)


class _Positions:
    """Sinusoids of every distance between two of the T steps, from T - 1 down to -T."""

    def __init__(self, g: Graph, steps: str, width: int) -> None:
        self._g, count = g, g.op("Shape", steps, end=1)
        scalar = g.op("Squeeze", count)
        distances = g.op("Range", g.op("Sub", scalar, 1), g.op("Sub", -1, scalar), -1)
        rates = np.exp(np.arange(0, width, 2, dtype=np.float32) * np.float32(-log(10_000) / width))
        angles = g.op(
            "Mul",
            g.op("Reshape", g.op("Cast", distances, to=TensorProto.FLOAT), [-1, 1, 1]),
            rates[:, None],
        )
        self.table = g.op(
            "Flatten", g.op("Concat", g.op("Sin", angles), g.op("Cos", angles), axis=2)
        )
        self._count, self._first = count, g.op("Sub", count, 1)
        self._rows = g.op("Concat", [0], count, [-1], axis=0)

    def by_pair(self, scores: str) -> str:
        """[heads, T, distances] -> [heads, T, T]. In rows one shorter, each shifts by one."""
        g = self._g
        flat = g.op("Slice", g.op("Flatten", scores), self._first, [-1], [1])
        return g.op("Slice", g.op("Reshape", flat, self._rows), [0], self._count, [2])


def _heads(g: Graph, x: str, count: int, perm: tuple[int, ...] = (1, 0, 2)) -> str:
    return g.op("Transpose", g.op("Reshape", x, [0, count, -1]), perm=perm)


def _attended(g: Graph, scores: str, values: str) -> str:
    mixed = g.op("MatMul", g.op("Softmax", scores, axis=2), values)
    return g.op("Flatten", g.op("Transpose", mixed, perm=[1, 0, 2]))


def _conformer(g: Graph, x: str, layer: str, positions: _Positions) -> str:
    def feed_forward(x: str, number: int) -> str:
        name = f"{layer}.feed_forward{number}"
        hidden = _linear(g, _norm(g, x, f"{layer}.norm_feed_forward{number}"), f"{name}.linear1")
        return g.op("Add", x, _linear(g, _swish(g, hidden), f"{name}.linear2"))

    x, name = feed_forward(x, 1), f"{layer}.self_attn"
    normed, heads = _norm(g, x, f"{layer}.norm_self_att"), len(g.weights[f"{name}.pos_bias_u"])
    queries, values = (_heads(g, _linear(g, normed, f"{name}.linear_{p}"), heads) for p in "qv")
    keys = _heads(g, _linear(g, normed, f"{name}.linear_k"), heads, (1, 2, 0))
    places = _heads(g, _linear(g, positions.table, f"{name}.linear_pos"), heads, (1, 2, 0))
    by_content = g.op("MatMul", g.op("Add", queries, g.weight(f"{name}.pos_bias_u")), keys)
    by_distance = g.op("MatMul", g.op("Add", queries, g.weight(f"{name}.pos_bias_v")), places)
    scores = g.op("Add", by_content, positions.by_pair(by_distance))
    x = g.op("Add", x, _linear(g, _attended(g, scores, values), f"{name}.linear_out"))

    name = f"{layer}.conv"
    both = _linear(g, _norm(g, x, f"{layer}.norm_conv"), f"{name}.pointwise_conv1")
    signal, gate = g.ops("Split", 2, both, axis=1)
    width, _, _, taps = g.weights[f"{name}.depthwise_conv.weight"].shape
    gated = g.op("Reshape", g.op("Mul", signal, g.op("Sigmoid", gate)), [1, 1, -1, width])
    image = g.op("Transpose", gated, perm=[0, 3, 1, 2])
    image = g.op(
        "Conv", image, *g.layer(f"{name}.depthwise_conv"), group=width, pads=[0, taps // 2] * 2
    )
    rows = g.op("Reshape", g.op("Transpose", image, perm=[0, 2, 3, 1]), [-1, width])
    x = g.op("Add", x, _linear(g, _swish(g, rows), f"{name}.pointwise_conv2"))
    return _norm(g, feed_forward(x, 2), f"{layer}.norm_out")


def _transformer(g: Graph, x: str, layer: str) -> str:
    name, heads = f"{layer}.first_sub_layer", int(g.weights["heads"])
    queries, values = (
        _heads(g, _linear(g, x, f"{name}.{p}_net"), heads) for p in ("query", "value")
    )
    keys = _heads(g, _linear(g, x, f"{name}.key_net"), heads, (1, 2, 0))
    mixed = _linear(
        g, _attended(g, g.op("MatMul", queries, keys), values), f"{name}.out_projection"
    )
    x = _norm(g, g.op("Add", x, mixed), f"{layer}.layer_norm_1")
    hidden = g.op("Relu", _linear(g, x, f"{layer}.second_sub_layer.dense_in"))
    x = g.op("Add", x, _linear(g, hidden, f"{layer}.second_sub_layer.dense_out"))
    return _norm(g, x, f"{layer}.layer_norm_2")
