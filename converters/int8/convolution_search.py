"""Choosing the convolutions that compute in integers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx

from voxport.converters.int8.convolutions import IntegerConvolutions
from voxport.converters.int8.encodings import assemble
from voxport.converters.int8.pre_activations import pre_activations
from voxport.converters.passes.branches import ErrorOf, Feeds
from voxport.converters.passes.dataflow import connected
from voxport.converters.passes.layers import Group, Layer, observe, weight_count
from voxport.graph import Graph, attributes_of

# Below these, going to integers and back takes the time that the products save.
_MIN_WEIGHTS, _MIN_CHANNELS, _MIN_POSITIONS = 250_000, 16, 16
_MOST = 2 / 3  # of the weights, and of the products
_OPSET = 11  # the first with Range
# In cycles a position: irrational, to spread evenly, and high, where speech has the least.
_DITHERS = ((3 - 5**0.5) / 2, 2**0.5 - 1, 6**0.5 - 2, 20**0.5 - 4)
_NEXT_ERROR = 0.8  # of the last choice's; a smaller gain is not worth another check
_LONG_CHAIN = 3  # convolutions
_MIN_WORK, _STEP = 1 / 3, 1 / 16  # of the products: in the last choice, and between two choices


def wide_convolutions(model: onnx.ModelProto, layers: Sequence[Layer]) -> list[Layer]:
    """Those where integer arithmetic can pay, if the network is large and made mostly of them."""
    stored = {tensor.name for tensor in model.graph.initializer}
    wide = [
        layer
        for layer in layers
        if layer.node.op_type == "Conv"
        and layer.opset >= _OPSET
        and stored.issuperset(filter(None, layer.node.input[2:]))
        and attributes_of(layer.node).get("group", 1) == 1
        and min(layer.weights[1].shape[:2]) >= _MIN_CHANNELS
    ]
    return wide if weight_count(wide) > max(_MIN_WEIGHTS, _MOST * weight_count(layers)) else []


def products(model: onnx.ModelProto, layers: Sequence[Layer], feeds: Feeds) -> dict[Layer, int]:
    """The multiplications of each of `layers` that is worth computing in integers."""
    if not layers:
        return {}
    seen = next(observe(model, (layer.node.output[0] for layer in layers), feeds))
    positions = {layer: seen[layer.node.output[0]][0, 0].size for layer in layers}
    work = {layer: n * layer.size for layer, n in positions.items() if n >= _MIN_POSITIONS}
    # Each trip to integers and back costs time and precision, so only long chains gain enough.
    chained = {layer: work[layer] for layer in _in_long_chains(model, work)}
    return chained if sum(chained.values()) > _MOST * sum(work.values()) else {}


def _in_long_chains(model: onnx.ModelProto, layers: Collection[Layer]) -> list[Layer]:
    """Those that are joined to others only by what can be computed in integers."""
    links: list[Sequence[str]] = [
        (*node.input, *node.output) for node in model.graph.node if node.op_type in ("Relu", "Add")
    ]
    links += [(result, *one.pieces) for result, one in pre_activations(model).items()]
    # A result that goes straight back to float would lose precision for little gain.
    read = {name for link in links for name in link} | {layer.node.input[0] for layer in layers}
    layers = [layer for layer in layers if layer.node.output[0] in read]
    chain_of = connected(links + [(layer.node.input[0], layer.node.output[0]) for layer in layers])
    lengths = Counter(chain_of[layer.node.output[0]] for layer in layers)
    return [layer for layer in layers if lengths[chain_of[layer.node.output[0]]] >= _LONG_CHAIN]


def choices(
    model: onnx.ModelProto,
    convolutions: IntegerConvolutions,
    work: Mapping[Layer, int],
    error_of: ErrorOf,
    budget: float,
) -> Iterator[tuple[Group, dict[int, Graph]]]:
    """Convolutions with their nodes, from the fastest choice to the safest."""
    for chosen in _ever_fewer(work):
        error = error_of(assemble(model, convolutions.graphs(chosen, _DITHERS[0])))
        if error < budget:
            budget = _NEXT_ERROR * error
            # One window can be far more sensitive than the rest, and another dither rounds it anew.
            for dither in _DITHERS:
                yield chosen, convolutions.graphs(chosen, dither)


def _ever_fewer(work: Mapping[Layer, int]) -> list[Group]:
    """Later layers amplify what an early one rounds off, so the first ones give way."""
    before = np.cumsum([0, *work.values()]) / sum(work.values())
    starts = np.unique(np.searchsorted(before, np.arange(0, 1 - _MIN_WORK, _STEP)))
    return [(*work,)[start:] for start in starts if start < len(work)]
