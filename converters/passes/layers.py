"""The layers of a graph: its operators that hold a sizeable weight."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from voxport.arrays import Array
from voxport.graph import attributes_of, splice, stored_weights
from voxport.runtime.runner import OnnxRunner

_MIN_WEIGHTS = 1024  # below this, the scales would take back what is saved
_MOST = 2 / 3  # of the weights
_MAX_SINGLE_LAYERS, _GROUPS = 24, 8
RECURRENT, _CONVOLUTIONS = ("LSTM", "GRU", "RNN"), ("Conv", "ConvTranspose")
WEIGHT_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*_CONVOLUTIONS, "Gemm", "MatMul", "Mul"), (1,)),
    **dict.fromkeys(RECURRENT, (1, 2)),
}


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    index: int  # among the graph's nodes
    node: onnx.NodeProto
    weights: dict[int, Array]  # by the node's input that each one feeds
    opset: int
    # A matrix product in a network made of them, where integer arithmetic pays.
    is_main_product: bool = False

    @property
    def size(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @property
    def stored_as(self) -> Hashable:
        """The same for layers that share their weights."""
        return self.node.op_type, self.outputs_first, *(self.node.input[at] for at in self.weights)

    @property
    def outputs_first(self) -> bool:
        """Whether a weight matrix is stored as [outputs, inputs]."""
        is_transposed = bool(attributes_of(self.node).get("transB"))
        return is_transposed or self.node.op_type in (*RECURRENT, "Conv")

    def steps(self, weight: Array, top: int) -> Array:
        """For each output channel, the step that makes its largest weight the integer `top`."""
        matrix_axis = -1 if self.outputs_first else -2
        axes = tuple(range(1, weight.ndim)) if self.node.op_type in _CONVOLUTIONS else matrix_axis
        return steps_for(np.abs(weight).max(axis=axes, keepdims=True), top)


type Group = tuple[Layer, ...]


def steps_for(peaks: Array, top: int) -> Array:
    return np.where(peaks > 0, peaks / top, 1).astype(np.float32)


def find_layers(model: onnx.ModelProto) -> list[Layer]:
    stored = {
        name: array
        for name, array in stored_weights(model).items()
        if array.dtype == "float32" and array.ndim > 1
    }
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    layers = []
    for index, node in enumerate(model.graph.node):
        places = WEIGHT_INPUTS.get(node.op_type, ())
        if places and all(node.input[place] in stored for place in places):
            name = node.input[1].removesuffix(".weight").removesuffix(".input")
            weights = {place: stored[node.input[place]] for place in places}
            layers.append(Layer(name, index, node, weights, opset))
    layers = [layer for layer in layers if layer.size >= _MIN_WEIGHTS]
    has_norms = any(node.op_type == "LayerNormalization" for node in model.graph.node)
    if has_norms or weight_count(filter(_is_product, layers)) > _MOST * weight_count(layers):
        return [replace(layer, is_main_product=_is_product(layer)) for layer in layers]
    return layers


def weight_count(layers: Iterable[Layer]) -> int:
    return sum({layer.stored_as: layer.size for layer in layers}.values())


def _is_product(layer: Layer) -> bool:
    """Whether it is rows times one matrix, with at most a bias added."""
    settings = attributes_of(layer.node)
    is_plain = (
        not settings.get("transA") and settings.get("alpha", 1) == settings.get("beta", 1) == 1
    )
    return layer.node.op_type in ("MatMul", "Gemm") and layer.weights[1].ndim == 2 and is_plain


def grouped(layers: Sequence[Layer], kind: Callable[[Layer], Hashable]) -> list[Group]:
    """Each measurement is a pass over the speech, so a deep network's layers go in a few groups of
    neighbours of one `kind`. Layers that share their weights stay together."""
    sharing: dict[Hashable, Group] = {}
    for layer in layers:
        sharing[layer.stored_as] = (*sharing.get(layer.stored_as, ()), layer)
    if len(units := [*sharing.values()]) <= _MAX_SINGLE_LAYERS:
        return units
    size, groups = -(-len(units) // _GROUPS), []
    for one in dict.fromkeys(kind(unit[0]) for unit in units):
        members = [unit for unit in units if kind(unit[0]) == one]
        groups += [sum(members[at : at + size], ()) for at in range(0, len(members), size)]
    return groups


def observe(
    model: onnx.ModelProto, tensors: Iterable[str], feeds: Iterable[Sequence[Array]]
) -> Iterator[dict[str, Array]]:
    """The values that `tensors` take inside the model, for each feed."""
    if not (names := sorted(set(tensors))):
        return
    opened = splice(model, {})
    del opened.graph.output[:]
    opened.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    runner = OnnxRunner(opened.SerializeToString())
    for feed in feeds:
        yield dict(zip(names, runner.run(feed), strict=True))
