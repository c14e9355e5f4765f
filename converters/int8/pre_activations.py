"""The batch norm and ReLU before a convolution. In a DenseNet, each of them reads the results of
all earlier layers, joined along the channels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from voxport.arrays import Array
from voxport.converters.passes.dataflow import lone_relus, read_by
from voxport.graph import attributes_of, stored_weights


class PreActivation(NamedTuple):
    """`relu(gain * x + bias)` for each channel of x, which is the `pieces` joined."""

    pieces: tuple[str, ...]
    gain: Array
    bias: Array
    nodes: frozenset[int]  # the norm and the joins, by index


def pre_activations(model: onnx.ModelProto) -> dict[str, PreActivation]:
    """By their results."""
    nodes, stored = model.graph.node, stored_weights(model)
    joins: dict[str, tuple[tuple[str, ...], frozenset[int]]] = {}

    def joined(name: str) -> tuple[tuple[str, ...], frozenset[int]]:
        return joins.get(name, ((name,), frozenset()))

    for index, node in enumerate(nodes):
        if node.op_type == "Concat" and attributes_of(node)["axis"] == 1:
            parts, their_joins = zip(*map(joined, node.input), strict=True)
            joins[node.output[0]] = sum(parts, ()), frozenset([index]).union(*their_joins)
    found = {}
    for index, relu in lone_relus(model).items():
        if affine := _affine(nodes[index], stored):
            pieces, earlier = joined(nodes[index].input[0])
            found[nodes[relu].output[0]] = PreActivation(pieces, *affine, earlier | {index})
    return found


def floors(
    model: onnx.ModelProto, found: Mapping[str, PreActivation], widths: Mapping[str, int]
) -> dict[str, Array]:
    """For each piece that nothing else reads, the value of each channel below which every ReLU
    gives zero. `widths` is the pieces' numbers of channels."""
    lowest: dict[str, Array] = {}
    for one in found.values():
        with np.errstate(all="ignore"):
            kinks = np.where(one.gain > 0, -one.bias / one.gain, -np.inf)
        ends = np.cumsum([widths[name] for name in one.pieces])
        for name, own in zip(one.pieces, np.split(kinks, ends[:-1]), strict=True):
            lowest[name] = np.minimum(own, lowest.get(name, np.inf))
    inside = frozenset[int]().union(*(one.nodes for one in found.values()))
    needed = {value.name for value in model.graph.output}
    for index, node in reversed([*enumerate(model.graph.node)]):
        if index not in inside or (not needed.isdisjoint(node.output) and node.op_type == "Concat"):
            needed |= read_by(node)
    return {name: floor for name, floor in lowest.items() if name not in needed}


def _affine(node: onnx.NodeProto, stored: Mapping[str, Array]) -> tuple[Array, Array] | None:
    """The gain and bias of a batch norm, or of a depthwise convolution that stands for one."""
    names = [*filter(None, node.input[1:])]
    if node.op_type not in ("BatchNormalization", "Conv") or not stored.keys() >= {*names}:
        return None
    settings, (gain, *rest) = attributes_of(node), (stored[name].ravel() for name in names)
    if node.op_type == "BatchNormalization":
        bias, mean, variance = rest
        gain = gain / np.sqrt(variance + settings.get("epsilon", 1e-5))
        return gain, bias - gain * mean
    keeps_size = not any(settings.get("pads", ())) and max(settings.get("strides", [1])) == 1
    if keeps_size and settings.get("group", 1) == len(gain):
        return gain, rest[0] if rest else np.zeros(len(gain))
    return None
