"""bf16 where the gate allows it. Later layers amplify what an early one rounds off, so any that
stay in fp32 are the first few."""

import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx

from voxport.arrays import Array
from voxport.converters.int8.rounding import Grams, input_grams
from voxport.converters.openvino.plan import MIN_SHARE, Plan
from voxport.converters.passes.fold import fold_weights
from voxport.converters.passes.layers import Layer, find_layers, weight_count
from voxport.graph import Graph, splice
from voxport.verify.conversion_checks import ConversionSource

_ONE_BY_ONE = 6  # layers; from there on, each plan keeps twice as many
_SWEEPS, _DAMPING = 3, 0.01


def plans(source: ConversionSource) -> Iterator[Plan]:
    """From the fastest to the safest."""
    layers, kept = find_layers(model := fold_weights(source.graph)), 0
    grams = input_grams(model, layers, source.calibration())
    rounded = {layer.index: _rounded_layer(layer, grams) for layer in layers}
    yield Plan(splice(model, rounded))
    while kept < len(layers) and weight_count(layers[kept:]) >= MIN_SHARE * weight_count(layers):
        before = model.graph.node[: layers[kept].index]
        if tensors := {name for node in before for name in node.output}:
            graph = splice(model, {one.index: rounded[one.index] for one in layers[kept:]})
            yield Plan(graph, f"it computes in fp32 up to the layer {layers[kept].name}", tensors)
        kept += 1 if kept < _ONE_BY_ONE else kept


def _rounded_layer(layer: Layer, grams: Grams) -> Graph:
    g, node = Graph(prefix=f"b{layer.index}"), onnx.NodeProto()
    node.CopyFrom(layer.node)
    for place, weight in layer.weights.items():
        if (layer, place) in grams:
            matrix = (len(weight), weight[0].size) if node.op_type == "Conv" else weight.shape[-2:]
            order = (0, 2, 1) if layer.outputs_first else (0, 1, 2)
            exact = weight.reshape(-1, *matrix).transpose(order)
            rounded = _compensated(exact, grams[layer, place])
            node.input[place] = g.constant(rounded.transpose(order).reshape(weight.shape))
    g.nodes.append(node)
    return g


def _compensated(exact: Array, grams: Array) -> Array:
    """[directions, K, outputs] as values that bf16 holds. Each input's weights in turn are rounded
    so as to cancel the errors of the others, on the inputs that the layer really sees. Rounded to
    the nearest instead, the weights cause most of a recurrent network's error."""
    result, count = np.array(exact, order="C"), exact.shape[1]
    every_gram = np.broadcast_to(grams, (len(exact), count, count))
    for wanted, values, gram in zip(exact, result, every_gram, strict=True):
        damped = gram + np.eye(count) * (_DAMPING * gram.diagonal().mean() or 1)
        pull = (damped / damped.diagonal()[:, None]).astype(np.float32)
        errors = np.zeros_like(values)
        for row in np.tile(np.argsort(-gram.diagonal(), kind="stable"), _SWEEPS):
            values[row] = _nearest(values[row] - pull[row] @ errors)
            errors[row] = values[row] - wanted[row]
    return result


def _nearest(values: Array) -> Array:
    """bf16 is the upper half of an fp32 value."""
    return ((values.view(np.uint32) + 0x8000) & 0xFFFF0000).astype(np.uint32).view(np.float32)


def keep_in_fp32(model: Any, tensors: Collection[str]) -> None:
    """Marks all that leads to these tensors. The marks are saved, so any caller's OpenVINO
    follows them."""
    marked: set[str] = set()
    for op in reversed(model.get_ordered_ops()):
        if op.name in marked or any(n in tensors for port in op.outputs() for n in port.names):
            marked.update(value.node.name for value in op.input_values())
            if op.get_output_element_type(0).is_real() and op.get_type_name() != "Constant":
                with warnings.catch_warnings():  # Python has no other way to it before 2027
                    warnings.simplefilter("ignore", DeprecationWarning)
                    op.get_rt_info()["precise_0"] = ""
