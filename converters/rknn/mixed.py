"""Which layers of an RKNN file compute in int8, chosen by each one's sensitivity."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import onnx

from voxport.converters.passes.branches import ErrorOf, Feeds
from voxport.converters.passes.layers import Layer, find_layers, observe
from voxport.graph import Graph, splice

MIN_INT8_SHARE = 0.5
# A little over the minimum, since the compiler pads some weights; then most of the way.
_SHARES = (0.55, 0.8)
# These follow a layer in its type, and the compiler fuses them into it.
_FOLLOWERS = {"Abs", "Clip", "LeakyRelu", "Relu", "Reshape", "Squeeze"}
type _Ranges = dict[str, tuple[float, float]]  # each tensor's lowest and highest value


def plans(graph: onnx.ModelProto, calibration: Feeds, error_of: ErrorOf) -> list[list[str] | None]:
    """The tensors to keep in int8, from the safest choice to None, which is all of them."""
    layers = find_layers(graph)
    ranges = _ranges(graph, layers, calibration)
    layers.sort(key=lambda layer: error_of(_emulated(graph, layer, ranges)) ** 2 / layer.size)
    reached = np.cumsum([layer.size for layer in layers])
    counts = {int(np.searchsorted(reached, share * reached[-1])) + 1 for share in _SHARES if layers}
    outputs = [_outputs(graph, layer) for layer in layers]
    return [*(list(chain(*outputs[:count])) for count in sorted(counts)), None]


def _activations(layer: Layer) -> list[str]:
    return [name for name in (layer.node.input[0], *layer.node.output) if name]


def _ranges(graph: onnx.ModelProto, layers: Sequence[Layer], calibration: Feeds) -> _Ranges:
    ranges: _Ranges = {}
    for seen in observe(graph, (name for one in layers for name in _activations(one)), calibration):
        for name, values in seen.items():
            low, high = ranges.get(name, (0, 1e-12))
            ranges[name] = min(low, float(values.min())), max(high, float(values.max()))
    return ranges


def _emulated(graph: onnx.ModelProto, layer: Layer, ranges: _Ranges) -> onnx.ModelProto:
    """The graph with one layer's input, weights and outputs rounded as the NPU would."""
    g = Graph(prefix="emulated")

    def to_8_bits(tensor: str, like: str) -> str:
        step = (ranges[like][1] - ranges[like][0]) / 255
        return g.op("Mul", g.op("Round", g.op("Div", tensor, step)), step)

    node = onnx.NodeProto()
    node.CopyFrom(layer.node)
    node.input[0] = to_8_bits(node.input[0], node.input[0])
    for place, weight in layer.weights.items():
        steps = layer.steps(weight, 127)
        node.input[place] = g.constant(np.rint(weight / steps) * steps)
    node.output[:] = [name and f"{name}.exact" for name in node.output]
    g.nodes.append(node)
    for name in filter(None, layer.node.output):
        g.rename(to_8_bits(f"{name}.exact", name), name)
    return splice(graph, {layer.index: g})


def _outputs(graph: onnx.ModelProto, layer: Layer) -> list[str]:
    names = [name for name in layer.node.output if name]
    for node in graph.graph.node[layer.index + 1 :]:
        if node.op_type in _FOLLOWERS and node.input[0] in names:
            names += node.output
    return names
