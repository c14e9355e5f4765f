"""Fitting any ONNX graph into what the toolkit and the chips take, or saying why it cannot be."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx.numpy_helper import to_array

from voxport.arrays import Array
from voxport.converters.passes.simplify import simplify
from voxport.converters.passes.static import with_shapes
from voxport.errors import InputError, as_input_error
from voxport.graph import Graph, attributes_of, remove_default_layout, splice
from voxport.metadata import onnx_file

_MAX_OPSET = 19
_CONTROL_FLOW = ("If", "Loop", "Scan")


def make_static(
    model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], name: str
) -> onnx.ModelProto:
    """A simplified copy, with `shapes` in place of its inputs' dynamic axes."""
    file = onnx_file.describe(model)
    if (file.opset or 0) > _MAX_OPSET:
        raise InputError(
            f"{name} uses opset {file.opset}, and rknn-toolkit2 takes at most {_MAX_OPSET}. "
            "Export it again at a lower opset."
        )
    custom = (node for node in model.graph.node if node.domain not in ("", "ai.onnx"))
    if foreign := {f"{node.domain}.{node.op_type}" for node in custom}:
        raise InputError(f"{name} has unsupported operators: {', '.join(sorted(foreign))}.")
    static = with_shapes(model, shapes, name)
    # The checker, shape inference and onnxruntime each have their own errors.
    with as_input_error(f"{name} is not valid at these input shapes", Exception):
        static = simplify(static)
    remove_default_layout(static.graph.node)
    # Only now: a branch on a shape folds away once the shapes are fixed.
    dynamic = [t for t in onnx_file.describe(static).signature.inputs if not t.is_static]
    for node in static.graph.node:
        if node.op_type in _CONTROL_FLOW:
            hint = " One that only tests a shape goes away with `input_shape`." if dynamic else ""
            raise InputError(
                f"{name} has control flow, which RKNN cannot compile: the {node.op_type} node "
                f"{node.name or node.output[0]!r}. Export it without branches or loops.{hint}"
            )
    if dynamic:
        options = (f"`input_shape` {t.name}={','.join(map(str, t.shape))}" for t in dynamic)
        raise InputError(
            f"{name} has dynamic axes, and RKNN needs fixed sizes. Put a number for each in: "
            f"{' '.join(options)}"
        )
    return static


def narrowed(model: onnx.ModelProto, max_width: int) -> onnx.ModelProto:
    """Each unpadded 2-D convolution or pooling wider than `max_width`, done in strips, and each
    strided 1-D convolution that is as wide, done on the phases of its input."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*inferred.input, *inferred.value_info)
    } | {tensor.name: list(tensor.dims) for tensor in inferred.initializer}
    replacements = {}
    for index, node in enumerate(model.graph.node):
        if node.op_type not in ("Conv", "MaxPool") or len(node.output) > 1:
            continue
        shape, settings = shapes.get(node.input[0], []), attributes_of(node)
        padded = any(settings.get("pads", ())) or settings.get("ceil_mode")
        auto_padded = b"SAME" in settings.get("auto_pad", b"")
        if len(shape) == 3 and shape[2] > max_width and not auto_padded:
            kernel = next((t for t in inferred.initializer if t.name in node.input[1:2]), None)
            is_plain = settings.get("group", 1) == settings.get("dilations", [1])[0] == 1
            if kernel and is_plain and settings.get("strides", [1])[0] > 1:
                replacements[index] = _polyphase(node, shape, to_array(kernel), f"phases{index}")
        if len(shape) != 4 or shape[3] <= max_width or padded or auto_padded:
            continue
        sizes = settings.get("kernel_shape") or shapes[node.input[1]]
        reach = (sizes[-1] - 1) * settings.get("dilations", [1])[-1] + 1
        stride = settings.get("strides", [1])[-1]
        if reach > max_width:
            continue
        step = ((max_width - reach) // stride + 1) * stride
        g = replacements[index] = Graph(prefix=f"strip{index}")
        strips = [
            g.op("Slice", node.input[0], [start], [start + step - stride + reach], [3])
            for start in range(0, shape[3] - reach + 1, step)
        ]
        results = [g.op(node.op_type, strip, *node.input[1:], **settings) for strip in strips]
        g.rename(g.op("Concat", *results, axis=3), node.output[0])
    return splice(model, replacements)


def _polyphase(node: onnx.NodeProto, shape: Sequence[int], kernel: Array, prefix: str) -> Graph:
    """The samples within one stride become channels, so the convolution has a stride of 1."""
    g, settings, (batch, channels, width) = Graph(prefix=prefix), attributes_of(node), shape
    [stride], size = settings["strides"], kernel.shape[2]
    left, right = settings.get("pads", (0, 0))
    taps = -(-size // stride)
    steps = (left + width + right - size) // stride + taps
    padded = g.op("Pad", node.input[0], [0, 0, left, 0, 0, right + stride])
    x = g.op("Reshape", g.op("Slice", padded, [0], [steps * stride], [2]), [-1, steps, stride])
    x = g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 1]), [batch, channels * stride, steps])
    kernel = np.pad(kernel, ((0, 0), (0, 0), (0, taps * stride - size)))
    kernel = (
        kernel.reshape(-1, channels, taps, stride).swapaxes(2, 3).reshape(len(kernel), -1, taps)
    )
    g.rename(g.op("Conv", x, kernel, *node.input[2:], kernel_shape=[taps]), node.output[0])
    return g
