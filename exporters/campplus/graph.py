"""CAM++ in 2-D convolutions throughout, which keeps it in onnxruntime's blocked layout."""

from collections.abc import Callable
from functools import partial

import onnx

from voxport.arrays import Array, Weights
from voxport.exporters import convolutions
from voxport.exporters.campplus.contract import CamPlus
from voxport.exporters.convolutions import conv, folded
from voxport.graph import Graph
from voxport.signature import Form

_HEAD_BLOCKS = [f"head.layer{layer}.{block}" for layer in (1, 2) for block in (0, 1)]
_DENSE_BLOCKS = {1: (12, 1), 2: (24, 2), 3: (16, 2)}  # layers, dilation
_SEGMENT = 100  # steps that share one mask
_TDNN, _DENSE = "xvector.tdnn.linear", "xvector.dense.linear"


def _layers(block: int) -> list[str]:
    return [f"xvector.block{block}.tdnnd{n + 1}" for n in range(_DENSE_BLOCKS[block][0])]


def prepare(state: Weights) -> Weights:
    def scaling(name: str) -> dict[str, Array]:
        scale, shift = convolutions.norm_as_affine(state, f"{name}.batchnorm")
        return {f"{name}.weight": scale[:, None, None, None], f"{name}.bias": shift}

    weights = folded(state, "head.conv1", "head.bn1") | folded(state, "head.conv2", "head.bn2")
    for name in _HEAD_BLOCKS:
        weights |= convolutions.residual_weights(state, name)
    weights |= folded(state, _TDNN, "xvector.tdnn.nonlinear.batchnorm")
    # The reference flattens the bands into channels. A kernel as tall as the bands does the same.
    kernel, channels = weights[f"{_TDNN}.weight"], len(weights["head.conv2.weight"])
    weights[f"{_TDNN}.weight"] = kernel.reshape(len(kernel), channels, -1, kernel.shape[3])
    for block in _DENSE_BLOCKS:
        for layer in _layers(block):
            weights |= scaling(f"{layer}.nonlinear1")
            weights |= folded(state, f"{layer}.linear1", f"{layer}.nonlinear2.batchnorm")
            for part in ("linear_local", "linear1", "linear2"):
                weights |= folded(state, f"{layer}.cam_layer.{part}")
        last_norm = "xvector.out_nonlinear.batchnorm" if block == len(_DENSE_BLOCKS) else None
        weights |= scaling(f"xvector.transit{block}.nonlinear")
        weights |= folded(state, f"xvector.transit{block}.linear", last_norm)
    weights |= folded(state, _DENSE, "xvector.dense.nonlinear.batchnorm")
    weights[f"{_DENSE}.weight"] = weights[f"{_DENSE}.weight"][:, :, 0, 0]
    return weights


def graph(weights: Weights, contract: CamPlus, form: Form) -> onnx.ModelProto:
    g = Graph(weights)
    x = g.op("Relu", conv(g, convolutions.as_image(g, "x"), "head.conv1"))
    for name in _HEAD_BLOCKS:
        x = convolutions.residual(g, x, name, (2, 1))
    x = g.op("Relu", conv(g, x, "head.conv2", (2, 1)))
    x = g.op("Relu", g.op("Conv", x, *g.layer(_TDNN), strides=[1, 2], pads=[0, 2, 0, 2]))
    masker = partial(_one_mask, g) if form == "npu" else _segment_masks(g, x)
    for block, (_, dilation) in _DENSE_BLOCKS.items():
        for layer in _layers(block):
            activated = _activated(g, x, f"{layer}.nonlinear1")
            hidden = g.op("Relu", conv(g, activated, f"{layer}.linear1"))
            local = conv(g, hidden, f"{layer}.cam_layer.linear_local", dilation=dilation)
            x = g.op("Concat", x, g.op("Mul", local, masker(hidden, layer)), axis=1)
        transit = f"xvector.transit{block}"
        x = conv(g, _activated(g, x, f"{transit}.nonlinear"), f"{transit}.linear")
    statistics = convolutions.statistics(g, g.op("Relu", x))
    embedding = g.op("Gemm", statistics, *g.layer(_DENSE), transB=1)
    return g.finish(contract.signature(form), [embedding])


def _activated(g: Graph, x: str, name: str) -> str:
    """A batch norm as a depthwise convolution, into which the ReLU fuses."""
    return g.op("Relu", g.op("Conv", x, *g.layer(name), group=len(g.weights[f"{name}.bias"])))


def _mask(g: Graph, context: str, layer: str) -> str:
    hidden = g.op("Relu", conv(g, context, f"{layer}.cam_layer.linear1"))
    return g.op("Sigmoid", conv(g, hidden, f"{layer}.cam_layer.linear2"))


def _segment_masks(g: Graph, x: str) -> Callable[[str, str], str]:
    """The reference computes a mask at every step, though it is the same all through a segment."""
    steps = g.op("Gather", g.op("Shape", x), 3)
    segment_of_step = g.op("Div", g.op("Range", 0, steps, 1), _SEGMENT)

    def mask(hidden: str, layer: str) -> str:
        size = [1, _SEGMENT]
        # Padding that the mean leaves out does what `ceil_mode` would. With that mode, OpenVINO
        # takes no input that is shorter than the kernel.
        pads = [0, 0, 0, _SEGMENT - 1]
        means = g.op("AveragePool", hidden, kernel_shape=size, strides=size, pads=pads)
        context = g.op("Add", means, g.op("GlobalAveragePool", hidden))
        # With the channels last, each step copies a row rather than single numbers.
        rows = g.op("Transpose", _mask(g, context, layer), perm=[0, 2, 3, 1])
        return g.op("Transpose", g.op("Gather", rows, segment_of_step, axis=2), perm=[0, 3, 1, 2])

    return mask


def _one_mask(g: Graph, hidden: str, layer: str) -> str:
    """An NPU's subsegment is shorter than a segment, so the segment's mean is the whole mean."""
    return _mask(g, g.op("Mul", g.op("GlobalAveragePool", hidden), 2.0), layer)
