"""A user's graph, with what an NPU's file cannot be given from outside moved into it."""

import onnx
from msgspec.structs import replace

from voxport.errors import InputError
from voxport.exporters.custom.interface import Interface
from voxport.graph import Graph, rename
from voxport.metadata import onnx_file


def self_contained(
    model: onnx.ModelProto, interface: Interface
) -> tuple[onnx.ModelProto, Interface]:
    """Extra inputs become constants. The CMVN becomes two operators, since 1 KB is all the
    metadata that an NPU's file holds."""
    result, g, name = onnx.ModelProto(), Graph(prefix="cmvn/"), interface.input_name
    result.CopyFrom(model)
    graph, inputs = result.graph, {value.name: value for value in model.graph.input}
    kept = [name, *(state.name for state in interface.state_tensors())]
    x = interface.input_for(interface.example())
    for tensor in onnx_file.describe(model).signature.inputs:
        if tensor.name not in kept:
            g.constant(interface.extra_input(tensor, x), tensor.name)
    if interface.cmvn:
        if interface.normalize != "none":
            raise InputError("an NPU's file cannot have both a CMVN and a normalize option.")
        vectors = interface.shift_and_scale()
        shift, scale = vectors[..., None] if interface.channels_first else vectors
        rename(graph, {name: g.op("Mul", g.op("Add", name, shift), scale)})
    nodes = [*g.nodes, *graph.node]
    del graph.input[:], graph.node[:]
    graph.input.extend(inputs[each] for each in kept)
    graph.node.extend(nodes)
    graph.initializer.extend(g.constants.values())
    return result, replace(interface, cmvn="", extra_inputs="")
