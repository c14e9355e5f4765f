"""Storing the weights that a traced graph computes from constants, so that they can be found."""

import hashlib

import onnx
from onnx import helper, numpy_helper

from voxport.converters.passes.dataflow import pruned
from voxport.converters.passes.layers import WEIGHT_INPUTS, observe
from voxport.graph import subgraphs_of

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_IR_WITH_TRUE_CONSTANTS = 4  # before it, every stored tensor had to be an input too


def fold_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with each layer's weights stored, not held in a Constant node, transposed, sliced
    or normalised on the way. It is the same object if they all are."""
    stored = {tensor.name for tensor in model.graph.initializer}
    constant = {"", *stored}
    for node in model.graph.node:
        is_pure = not subgraphs_of(node) and not node.op_type.startswith(_RANDOM)
        if is_pure and constant.issuperset(node.input):
            constant.update(node.output)
    layers = (n for n in model.graph.node if n.op_type != "Mul")
    read = {n.input[place] for n in layers for place in WEIGHT_INPUTS.get(n.op_type, ())}
    computed = (read & constant) - stored
    inputs = [value for value in model.graph.input if value.name not in stored]
    if not computed and len(inputs) == len(model.graph.input):
        return model

    result, first = onnx.ModelProto(), dict[object, str]()
    result.CopyFrom(model)
    result.ir_version = max(model.ir_version, _IR_WITH_TRUE_CONSTANTS)
    del result.graph.input[:], result.graph.output[:]
    result.graph.output.extend(map(helper.make_empty_tensor_value_info, computed))
    values = next(observe(pruned(result), computed, [[]]), {})
    result.graph.input.extend(inputs)
    del result.graph.output[:]
    result.graph.output.extend(model.graph.output)
    # An unrolled loop transposes one weight at every step, and it must stay one weight.
    names = {}
    for name, value in values.items():
        key = value.shape, hashlib.sha256(value.tobytes()).digest()
        names[name] = first.setdefault(key, f"{name}.weight")
        if names[name] == f"{name}.weight":
            result.graph.initializer.append(numpy_helper.from_array(value, names[name]))
    for node in result.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return pruned(result)
