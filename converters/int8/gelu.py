"""Fusing GELU, whose five passes over memory cost as much as half of the integer products."""

import numpy as np
import onnx
from onnx import numpy_helper

from voxport.converters.passes.dataflow import lone_readers
from voxport.graph import Graph

# PyTorch's exporter writes x * (0.5 * (erf(x / sqrt 2) + 1)), an order that onnxruntime misses.
_STEPS = (("Div", 2**0.5), ("Erf", None), ("Add", 1.0), ("Mul", 0.5), ("Mul", None))


def fused_gelus(model: onnx.ModelProto, domain: str) -> dict[int, Graph]:
    """For `splice`: the nodes that take the place of each GELU's five."""
    nodes, readers = model.graph.node, lone_readers(model)
    scalars = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer if not t.dims}

    def matches(node: onnx.NodeProto, kind: str, value: float | None) -> bool:
        found = (np.isclose(scalars.get(name, np.nan), value or 0) for name in node.input)
        return node.op_type == kind and (value is None or any(found))

    fused: dict[int, Graph] = {}
    for start, node in enumerate(nodes):
        chain = [start]
        for step in _STEPS[:-1]:
            if not matches(nodes[chain[-1]], *step) or chain[-1] not in readers:
                break
            chain.append(readers[chain[-1]])
        else:
            last, g = nodes[chain[-1]], Graph(prefix=f"gelu{start}")
            if matches(last, *_STEPS[-1]) and node.input[0] in last.input:
                g.rename(g.op("Gelu", node.input[0], domain=domain), last.output[0])
                fused |= {index: Graph() for index in chain} | {chain[-1]: g}
    return fused
