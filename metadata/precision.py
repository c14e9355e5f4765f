"""The precision that an ONNX graph computes in, which selects the gate's limits."""

import re
from collections import Counter
from collections.abc import Mapping
from math import prod

import onnx
from onnx import TensorProto

from voxport.graph import find_live_nodes, graphs_in
from voxport.metadata.parity import Precision

_INTEGER_OPERATOR = re.compile(r"QLinear|QGemm|QAttention|DynamicQuantize|.*Integer|MatMulNBits")
_INTEGER_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.INT4)
_MIN_WEIGHT_SHARE = 0.01  # below it, a narrow tensor is a mask or a table and not a weight


def infer_precision(model: onnx.ModelProto) -> Precision:
    """Only nodes and weights that an output depends on count."""
    nodes = find_live_nodes(model.graph)
    called = {(node.domain, node.op_type) for node in nodes}
    nodes += [n for f in model.functions if (f.domain, f.name) in called for n in f.node]
    if any(_INTEGER_OPERATOR.match(n.op_type) or n.op_type == "QuantizeLinear" for n in nodes):
        return "int8"
    used_names = {name for node in nodes for name in node.input}
    tensors = [t for g in graphs_in(model.graph) for t in g.initializer if t.name in used_names]
    tensors += [item.t for node in nodes for item in node.attribute if item.HasField("t")]
    element_counts = Counter[int]()
    for tensor in (tensor for tensor in tensors if len(tensor.dims) > 1):
        element_counts[tensor.data_type] += prod(tensor.dims)
    return classify_weights(element_counts)


def classify_weights(element_counts: Mapping[int, int]) -> Precision:
    """`element_counts` has the number of weights of each ONNX element type."""
    threshold = _MIN_WEIGHT_SHARE * sum(element_counts.values())
    if sum(element_counts.get(data_type, 0) for data_type in _INTEGER_TYPES) > threshold:
        return "int8"
    return "fp16" if element_counts.get(TensorProto.FLOAT16, 0) > threshold else "fp32"
