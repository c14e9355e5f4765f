"""Writing ONNX graphs operator by operator, and reading their weights back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from voxport.arrays import Array, Weights
from voxport.signature import Signature, Tensor

OPSET = 13

# A tensor of the graph by name, or a constant.
type Operand = str | Array | float | Sequence[int] | Sequence[float]


class Graph:
    """Collects nodes and constants. A tensor is handled by its name."""

    def __init__(self, weights: Weights | None = None, prefix: str = "") -> None:
        self.weights = weights or {}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._prefix = prefix

    def constant(self, value: Operand, name: str | None = None) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = name or f"{self._prefix}const{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def weight(self, name: str) -> str:
        """One of `weights`, stored under its own name so that `stored_weights` finds it."""
        return self.constant(self.weights[name], name)

    def layer(self, name: str) -> tuple[str, str]:
        return self.weight(f"{name}.weight"), self.weight(f"{name}.bias")

    def ops(self, kind: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        """Add an operator with `count` outputs."""
        name = f"{self._prefix}{kind}{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        operands = [self.constant(operand) for operand in inputs]
        self.nodes.append(helper.make_node(kind, operands, outputs, name, **attributes))
        return outputs

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def rename(self, tensor: str, name: str) -> None:
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = [name if old == tensor else old for old in names]

    def finish(
        self, signature: Signature, results: Sequence[str], opset: int = OPSET
    ) -> onnx.ModelProto:
        """The model whose outputs are the tensors in `results`."""
        for output, result in zip(signature.outputs, results, strict=True):
            self.rename(result, output.name)
        graph = helper.make_graph(
            self.nodes,
            "voxport",
            [_value_info(tensor) for tensor in signature.inputs],
            [_value_info(tensor) for tensor in signature.outputs],
            list(self.constants.values()),
        )
        # The lowest IR version that the opset allows: older runtimes refuse a newer one.
        return helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="voxport"
        )


def _value_info(tensor: Tensor) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, element, tensor.shape)


def stored_weights(model: onnx.ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def all_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every stored tensor, those in branches and in Constant nodes too."""
    graphs = [*graphs_in(model.graph)]
    held = (item for graph in graphs for node in graph.node for item in node.attribute)
    return [t for graph in graphs for t in graph.initializer] + [
        a.t for a in held if a.HasField("t")
    ]


def float_tensors(model: onnx.ModelProto) -> list[Array]:
    return [numpy_helper.to_array(t) for t in all_tensors(model) if t.data_type == t.FLOAT]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def subgraphs_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph itself, and every branch and loop body inside it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs_of(node):
            yield from graphs_in(inner)


def find_live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that an output depends on, those in branches too."""
    needed_names, live_nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if not needed_names.isdisjoint(node.output):
            nodes = [node, *(n for inner in subgraphs_of(node) for n in find_live_nodes(inner))]
            needed_names.update(name for each in nodes for name in each.input if name)
            live_nodes += nodes
    return live_nodes


def remove_annotations(model: onnx.ModelProto) -> None:
    """Remove exporters' notes on nodes and tensors, which hold source lines and local paths."""
    parts: list[Any] = [part for f in model.functions for part in (f, *f.node, *f.value_info)]
    for graph in graphs_in(model.graph):
        parts += (graph, *graph.node, *graph.initializer)
        parts += (*graph.input, *graph.output, *graph.value_info)
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


def remove_default_layout(nodes: Iterable[onnx.NodeProto]) -> None:
    """Remove `layout=0` from recurrent nodes. It is the default, but rknn-toolkit2 and
    onnxruntime's integer LSTM reject the attribute."""
    for node in nodes:
        if node.op_type in ("GRU", "LSTM", "RNN") and attributes_of(node).get("layout") == 0:
            node.attribute.remove(next(item for item in node.attribute if item.name == "layout"))


def tensor_names(graph: onnx.GraphProto) -> set[str]:
    nodes = (node for each in graphs_in(graph) for node in each.node)
    return {name for node in nodes for name in (*node.input, *node.output)}


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in graphs_in(graph):
        for node in each.node:
            for used in (node.input, node.output):
                used[:] = [names.get(name, name) for name in used]
        for values in (each.input, each.output, each.value_info, each.initializer):
            for value in values:
                value.name = names.get(value.name, value.name)


def splice(model: onnx.ModelProto, replacements: dict[int, Graph]) -> onnx.ModelProto:
    """A copy of `model` in which the node at each index gives way to a graph's nodes."""
    nodes = [
        new
        for index, node in enumerate(model.graph.node)
        for new in (replacements[index].nodes if index in replacements else [node])
    ]
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for graph in replacements.values():
        constants.update(graph.constants)
    used = {name for node in nodes for name in node.input}
    used.update(*(tensor_names(inner) for node in nodes for inner in subgraphs_of(node)))
    used.update(value.name for value in [*model.graph.input, *model.graph.output])
    result = onnx.ModelProto()
    result.CopyFrom(model)
    del result.graph.node[:], result.graph.initializer[:], result.graph.value_info[:]
    result.graph.node.extend(nodes)
    result.graph.initializer.extend(item for name, item in constants.items() if name in used)
    return result
