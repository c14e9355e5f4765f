"""Which nodes read which tensors."""

from collections.abc import Iterable, Sequence

import onnx

from voxport.graph import Graph, splice, subgraphs_of, tensor_names


def pruned(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the nodes whose results nothing reads, which onnxruntime would still run."""
    needed, dead = {value.name for value in model.graph.output}, {}
    for index, node in reversed([*enumerate(model.graph.node)]):
        if needed.isdisjoint(node.output):
            dead[index] = Graph()
        else:
            needed |= read_by(node)
    return splice(model, dead) if dead else model


def lone_readers(model: onnx.ModelProto) -> dict[int, int]:
    """For each node whose first output only one other node reads, that node. Both are indices."""
    nodes, readers = model.graph.node, {value.name: [-1, -1] for value in model.graph.output}
    for index, node in enumerate(nodes):
        for name in read_by(node):
            readers.setdefault(name, []).append(index)
    found = ((index, readers.get(node.output[0], [])) for index, node in enumerate(nodes))
    return {index: its[0] for index, its in found if len(its) == 1}


def lone_relus(model: onnx.ModelProto) -> dict[int, int]:
    nodes = model.graph.node
    return {index: at for index, at in lone_readers(model).items() if nodes[at].op_type == "Relu"}


def connected(links: Iterable[Sequence[str]]) -> dict[str, frozenset[str]]:
    """For each tensor, all those that a path of links joins it to."""
    found: dict[str, frozenset[str]] = {}
    for names in links:
        joined = frozenset(names).union(*(found.get(name, ()) for name in names))
        found |= dict.fromkeys(joined, joined)
    return found


def read_by(node: onnx.NodeProto) -> set[str]:
    return set(node.input).union(*map(tensor_names, subgraphs_of(node))) - {""}
