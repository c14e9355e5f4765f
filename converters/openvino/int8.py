"""int8 as OpenVINO runs it: each layer's input has a fixed range, measured on real inputs."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import hypot

import numpy as np
import onnx
from onnx import TensorProto

from voxport.arrays import Array
from voxport.converters.int8.encodings import Encoding, encode
from voxport.converters.int8.rounding import Grams, compensated, input_grams
from voxport.converters.openvino.plan import MIN_SHARE, Plan
from voxport.converters.passes.branches import Feeds
from voxport.converters.passes.fold import fold_weights
from voxport.converters.passes.layers import (
    Group,
    Layer,
    find_layers,
    grouped,
    observe,
    steps_for,
    weight_count,
)
from voxport.graph import Graph, splice
from voxport.metadata.parity import MAX_FLIPS
from voxport.verify.conversion_checks import ConversionSource

_ARITHMETIC: Encoding = "int8 arithmetic"
_STORED: list[Encoding] = ["int8 weights", "int16 weights"]
# Without VNNI, x86 adds two products in 16 bits. Weights of 7 bits cannot overflow that.
_TOP = 63
_TIGHTENING = 0.6  # of the expected error, from one plan to the next


def plans(source: ConversionSource) -> Iterator[Plan]:
    """From the fastest to the safest. The layers that do most harm for their size give way."""
    if not (layers := find_layers(model := fold_weights(source.graph))):
        return
    feeds, error_of = source.varied_calibration(weight_count(layers))
    grams = input_grams(model, layers, feeds)
    ranges = _ranges(model, [one for one in layers if _is_linear(one) and (one, 1) in grams], feeds)
    groups = grouped(layers, ranges.__contains__)
    remaining = {group: [_ARITHMETIC] * (group[0] in ranges) + _STORED for group in groups}

    @cache
    def encoded(group: Group, encoding: Encoding) -> dict[int, Graph]:
        if encoding == _ARITHMETIC:
            return {one.index: _integer_layer(one, ranges[one], grams[one, 1]) for one in group}
        return {one.index: _stored_layer(one, encoding, grams) for one in group}

    @cache
    def alone(group: Group, encoding: Encoding) -> float:
        return 0 if encoding == _STORED[-1] else error_of(splice(model, encoded(group, encoding)))

    def share(encoding: Encoding) -> float:
        chosen = (one for group in groups if remaining[group][0] == encoding for one in group)
        return weight_count(chosen) / weight_count(layers)

    def boldest() -> Plan:
        graphs = {k: v for g in groups for k, v in encoded(g, remaining[g][0]).items()}
        return Plan(
            splice(model, graphs), f"{share(_ARITHMETIC):.0%} of its weights compute in int8"
        )

    # Measuring each group takes long, and is not needed if all of them pass at once.
    yield boldest()
    budget = None
    while share(_STORED[-1]) <= 1 - MIN_SHARE:
        errors = {group: alone(group, remaining[group][0]) for group in groups}
        if not (expected := hypot(*errors.values())):
            return
        budget = budget or min(MAX_FLIPS, _TIGHTENING * expected)
        if expected <= budget:
            yield boldest()
            budget = _TIGHTENING * expected
        remaining[max(groups, key=lambda g: errors[g] ** 2 / weight_count(g))].pop(0)


def _is_linear(layer: Layer) -> bool:
    """A lone product, such as the one after a pooling, is too little work to gain from int8."""
    return layer.node.op_type == "Conv" or layer.is_main_product


def _ranges(model: onnx.ModelProto, layers: Sequence[Layer], feeds: Feeds) -> dict[Layer, Array]:
    """[2, channels]: the lowest and the highest value of each channel of each layer's input."""
    ranges: dict[Layer, Array] = {}
    for seen in observe(model, (layer.node.input[0] for layer in layers), feeds):
        for layer in layers:
            x = seen[layer.node.input[0]]
            channels = 1 if layer.node.op_type == "Conv" else x.ndim - 1
            others = tuple(axis for axis in range(x.ndim) if axis != channels)
            low, high = ranges.get(layer, (0, 0))
            ranges[layer] = np.stack(
                [np.minimum(low, x.min(axis=others)), np.maximum(high, x.max(axis=others))]
            )
    return ranges


def _stored_layer(layer: Layer, encoding: Encoding, grams: Grams) -> Graph:
    """Only the weights are narrow. OpenVINO leaves a plain Cast and Mul for its integer kernels,
    and then refuses an LSTM for having no constant weights. By way of int32, it folds them."""
    g = encode(layer, encoding, grams)
    wider = Graph(prefix=f"wider{layer.index}")
    for node in g.nodes:
        if node.op_type == "Cast" and node.input[0] in g.constants:
            node.input[0] = wider.op("Cast", node.input[0], to=TensorProto.INT32)
    g.nodes[:0] = wider.nodes
    return g


def _integer_layer(layer: Layer, ranges: Array, gram: Array) -> Graph:
    """The pattern that OpenVINO turns into an integer kernel, in ONNX's standard operators."""
    g, node = Graph(prefix=f"q{layer.index}"), onnx.NodeProto()
    node.CopyFrom(layer.node)
    weight = layer.weights[1] if layer.outputs_first else layer.weights[1].T
    by_channel = weight.reshape(*weight.shape[:2], -1)  # [outputs, inputs, taps]

    # The input has one step for all channels, so the weights take over half of their imbalance.
    peaks = np.abs(ranges).max(axis=0), np.abs(by_channel).max(axis=(0, 2))
    of_input, of_weight = (np.maximum(peak, peak.max() / 100 or 1) for peak in peaks)
    gain = np.sqrt(of_weight / of_input)
    low, high = (ranges[0] * gain).min(), (ranges[1] * gain).max()
    step = np.float32((high - low) / 255 or 1)
    zero = np.array(round(-low / step), np.uint8)
    x = g.op("Mul", node.input[0], gain.reshape(-1, *[1] * (weight.ndim - 2)))
    x = g.op("QuantizeLinear", x, np.array(step), zero)
    node.input[0] = g.op("DequantizeLinear", x, np.array(step), zero)

    gain = np.repeat(gain, by_channel.shape[2])
    matrix = weight.reshape(len(weight), -1) / gain
    steps = steps_for(np.abs(matrix).max(axis=1, keepdims=True), _TOP)
    [integers] = compensated((matrix / steps).T[None], gram * np.outer(gain, gain))
    integers, steps = integers.clip(-_TOP - 1, _TOP + 1), steps.T
    if layer.outputs_first:
        integers, steps = (
            integers.T.reshape(weight.shape),
            steps.reshape(-1, *[1] * (weight.ndim - 1)),
        )
    node.input[1] = g.op("Mul", g.op("Cast", integers, to=TensorProto.FLOAT), steps)
    g.nodes.append(node)
    return g
