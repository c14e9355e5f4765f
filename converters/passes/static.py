"""Fixing the sizes of a graph's dynamic axes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from voxport.errors import InputError
from voxport.signature import Signature


def cut_down(model: onnx.ModelProto, signature: Signature) -> onnx.ModelProto:
    """A copy with only these tensors, at their sizes. An input that is left out is a length, and
    becomes that of the first input's last axis."""
    shapes = {tensor.name: [*map(int, tensor.shape)] for tensor in signature.inputs}
    result = with_shapes(model, shapes, "the graph")
    graph, wanted = result.graph, {tensor.name for tensor in signature.tensors}
    length = np.array(signature.inputs[0].shape[-1:], np.int64)
    for value in [value for value in graph.input if value.name not in wanted]:
        graph.initializer.append(onnx.numpy_helper.from_array(length, value.name))
        graph.input.remove(value)
    for value in [value for value in graph.output if value.name not in wanted]:
        graph.output.remove(value)
    del graph.value_info[:]
    return result


def with_shapes(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], name: str
) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(model)
    inputs = {value.name: value.type.tensor_type.shape.dim for value in result.graph.input}
    for tensor, sizes in shapes.items():
        if tensor not in inputs:
            raise InputError(f"{name} has no input {tensor!r}. Its inputs are {', '.join(inputs)}.")
        declared = [max(dim.dim_value, 0) for dim in inputs[tensor]]
        fits = all(fixed in (0, size) for fixed, size in zip(declared, sizes, strict=False))
        if len(declared) != len(sizes) or not fits:
            shown = ",".join(str(size or "N") for size in declared)
            raise InputError(f"`input_shape` {list(sizes)} does not fit {tensor} [{shown}].")
        for dim, size in zip(inputs[tensor], sizes, strict=True):
            dim.dim_value = size
    return result
