"""The ways to quantize a layer, from the fastest to the most accurate."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper

from voxport.arrays import Array
from voxport.converters.int8.convolutions import ONNXRUNTIME_DOMAIN
from voxport.converters.int8.gelu import fused_gelus
from voxport.converters.int8.rotation import Rotation
from voxport.converters.int8.rounding import TOP, Grams, compensated, safe_peaks
from voxport.converters.passes.dataflow import pruned
from voxport.converters.passes.layers import Layer, steps_for
from voxport.graph import Graph, attributes_of, remove_default_layout, splice

# Integer arithmetic; or only the weights are stored small, and widened once when the file loads.
type Encoding = Literal["int8 arithmetic", "finer int8 arithmetic", "int8 weights", "int16 weights"]
ARITHMETIC: list[Encoding] = ["int8 arithmetic", "finer int8 arithmetic"]

_RESIDUAL_GAIN = 4.0
_MIN_ROTATED = 256  # inputs and outputs; a smaller product would be slower than in float
_MIN_SHARED_BYTES = 1024


def encodings_for(layer: Layer) -> list[Encoding]:
    stored: list[Encoding] = ["int8 weights", "int16 weights"]
    if layer.node.op_type == "LSTM":
        return ARITHMETIC + stored
    if not layer.is_main_product:
        return stored
    if min(layer.weights[1].shape) < _MIN_ROTATED:
        return ARITHMETIC[:1] + stored
    # int8 weights would give up the speed of finer arithmetic and keep most of its error.
    return ARITHMETIC + stored[1:]


def encode(layer: Layer, encoding: Encoding, grams: Grams) -> Graph:
    """The nodes that take the layer's place."""
    g, node = Graph(prefix=f"q{layer.index}"), onnx.NodeProto()
    node.CopyFrom(layer.node)
    finer = encoding == "finer int8 arithmetic"
    if encoding in ARITHMETIC and layer.is_main_product:
        _integer_product(g, layer, grams, finer)
        return g
    if encoding in ARITHMETIC:
        _integer_lstm(g, node, layer, grams, finer)
    else:
        _narrow_weights(g, node, layer, grams, np.int8 if encoding == "int8 weights" else np.int16)
    g.nodes.append(node)
    return g


def assemble(model: onnx.ModelProto, graphs: dict[int, Graph]) -> onnx.ModelProto:
    used = any(node.domain == ONNXRUNTIME_DOMAIN for g in graphs.values() for node in g.nodes)
    result = splice(model, graphs | (fused_gelus(model, ONNXRUNTIME_DOMAIN) if used else {}))
    result = pruned(result)
    if used and all(entry.domain != ONNXRUNTIME_DOMAIN for entry in result.opset_import):
        result.opset_import.append(helper.make_opsetid(ONNXRUNTIME_DOMAIN, 1))
    _store_once(result.graph, graphs.values())
    return result


def _store_once(graph: onnx.GraphProto, encoded: Iterable[Graph]) -> None:
    """Merge equal constants: shared weights, and the rotation of a shared input, which onnxruntime
    then also computes once."""
    first, names = dict[object, str](), {}
    for name, tensor in (item for g in encoded for item in g.constants.items()):
        if len(content := tensor.raw_data) > _MIN_SHARED_BYTES:
            names[name] = first.setdefault((*tensor.dims, sha256(content).digest()), name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for index, tensor in reversed([*enumerate(graph.initializer)]):
        if names.get(tensor.name, tensor.name) != tensor.name:
            del graph.initializer[index]


def _narrow_weights(
    g: Graph, node: onnx.NodeProto, layer: Layer, grams: Grams, dtype: type[np.int8 | np.int16]
) -> None:
    for place, weight in layer.weights.items():
        steps = layer.steps(weight, np.iinfo(dtype).max)
        integers = np.rint(weight / steps).astype(dtype)
        if dtype is np.int8 and (layer, place) in grams:
            matrix = (len(weight), weight[0].size) if node.op_type == "Conv" else weight.shape[-2:]
            exact = (weight / steps).reshape(-1, *matrix)
            order = (0, 2, 1) if layer.outputs_first else (0, 1, 2)
            rounded = compensated(exact.transpose(order), grams[layer, place])
            integers = rounded.transpose(order).reshape(weight.shape)
        # onnxruntime folds Cast and Mul as it loads; it would run DequantizeLinear on every call.
        node.input[place] = g.op("Mul", g.op("Cast", integers, to=TensorProto.FLOAT), steps)


def _integer_product(g: Graph, layer: Layer, grams: Grams, finer: bool) -> None:
    x, _, *bias = filter(None, layer.node.input)
    weight, gram = _matrix(layer), grams[layer, 1][0]
    if finer:
        # One rotation serves all that read this input, as queries, keys and values do.
        readers = [
            one for (one, _), its in grams.items() if its is grams[layer, 1] and one.is_main_product
        ]
        power = np.sum([np.square(_matrix(one)).sum(axis=1) for one in readers], axis=0)
        rotation = Rotation.of(gram.diagonal(), power)
        weight, gram = rotation.weight(weight), rotation.gram(gram)
        x, peaks = rotation.inputs(g, x, layer.opset)
    [steps] = steps_for(safe_peaks(weight[None]), TOP)
    [integers] = compensated(weight[None] / steps, gram, bound_pairs=True)
    y = g.op("DynamicQuantizeMatMul", x, integers, steps, domain=ONNXRUNTIME_DOMAIN)
    y = g.op("Mul", y, peaks) if finer else y
    g.rename(g.op("Add", y, *bias) if bias else y, layer.node.output[0])


def _matrix(layer: Layer) -> Array:
    """A product's weight as [inputs, outputs]."""
    return layer.weights[1].T if layer.outputs_first else layer.weights[1]


def _integer_lstm(g: Graph, node: onnx.NodeProto, layer: Layer, grams: Grams, finer: bool) -> None:
    remove_default_layout([node])
    node.op_type, node.domain = "DynamicQuantizeLSTM", ONNXRUNTIME_DOMAIN
    node.input.extend([""] * (8 - len(node.input)))
    # One for each channel of both weights: onnxruntime 1.17 reads as many for R as W has.
    zero_points = g.constant(np.zeros(layer.weights[1].shape[:2], np.int8))
    for place, stored in layer.weights.items():
        weight = stored.transpose(0, 2, 1)
        peaks = safe_peaks(weight)
        # onnxruntime reworks the recurrent weight's steps at every frame, so one for all is faster.
        steps = steps_for(peaks if place == 1 or finer else peaks.max(axis=1), TOP)
        exact = weight / steps.reshape(len(steps), 1, -1)
        integers = compensated(exact, grams.get((layer, place)), bound_pairs=True)
        node.input[place] = g.constant(integers)
        node.input.extend([g.constant(steps), zero_points])

    if finer or layer.weights[1].shape[2] < attributes_of(node)["hidden_size"]:
        # The input goes in twice, the second time as what rounding loses. A narrow one is cheap.
        x, w = node.input[:2]
        lost = g.op("Sub", x, g.op("DequantizeLinear", *g.ops("DynamicQuantizeLinear", 3, x)))
        node.input[0] = g.op("Concat", x, g.op("Mul", lost, _RESIDUAL_GAIN), axis=2)
        smaller = g.op("Round", g.op("Div", g.op("Cast", w, to=TensorProto.FLOAT), _RESIDUAL_GAIN))
        node.input[1] = g.op("Concat", w, g.op("Cast", smaller, to=TensorProto.INT8), axis=1)
