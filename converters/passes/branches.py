"""Graph utilities that the sensitivity passes share."""

from collections.abc import Callable, Sequence

import onnx

from voxport.arrays import Array
from voxport.converters.passes.layers import observe
from voxport.graph import Graph, attributes_of, rename, splice, subgraphs_of

type Feeds = Sequence[Sequence[Array]]
# An `ErrorOf` measures a graph against an exact one, and a `Meter` makes it from the exact one.
type ErrorOf = Callable[[onnx.ModelProto], float]
type Meter = Callable[[onnx.ModelProto], ErrorOf]


def without_branches(model: onnx.ModelProto, feed: Sequence[Array]) -> onnx.ModelProto:
    """The model with each `If` replaced by the branch that `feed` takes, to expose its tensors."""
    while branching := {i: n for i, n in enumerate(model.graph.node) if n.op_type == "If"}:
        [taken] = observe(model, (node.input[0] for node in branching.values()), [feed])
        branches = {i: _inlined(node, bool(taken[node.input[0]])) for i, node in branching.items()}
        model = splice(model, branches)
    return model


def _inlined(node: onnx.NodeProto, condition: bool) -> Graph:
    branch = onnx.GraphProto()
    branch.CopyFrom(attributes_of(node)["then_branch" if condition else "else_branch"])
    g = Graph(prefix=f"{node.output[0]}/")
    # Another `If` may use the same names inside.
    own = [name for inner in branch.node for name in inner.output if name]
    own += [tensor.name for tensor in branch.initializer]
    rename(branch, {name: f"{node.output[0]}/{name}" for name in own})
    g.nodes, g.constants = list(branch.node), {t.name: t for t in branch.initializer}
    for inner, outer in zip(branch.output, node.output, strict=True):
        g.nodes.append(onnx.helper.make_node("Identity", [inner.name], [outer]))
    return g


def varying(model: onnx.ModelProto) -> set[str]:
    """The tensors whose values depend on the inputs' values, and not only on their shapes."""
    names = {value.name for value in model.graph.input} - {t.name for t in model.graph.initializer}
    for node in model.graph.node:
        if subgraphs_of(node) or (node.op_type != "Shape" and not names.isdisjoint(node.input)):
            names.update(filter(None, node.output))
    return names


def label(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]
