"""ResNet34 with its batch norms folded."""

import onnx

from voxport.arrays import Weights
from voxport.exporters import convolutions
from voxport.exporters.wespeaker.contract import WeSpeaker
from voxport.graph import Graph
from voxport.signature import Form

_BLOCKS = [f"layer{n}.{i}" for n, count in enumerate((3, 4, 6, 3), 1) for i in range(count)]


def prepare(state: Weights) -> Weights:
    weights = convolutions.folded(state, "conv1", "bn1")
    for block in _BLOCKS:
        weights |= convolutions.residual_weights(state, block)
    return weights | {name: state[name] for name in ("seg_1.weight", "seg_1.bias")}


def graph(weights: Weights, contract: WeSpeaker, form: Form) -> onnx.ModelProto:
    g = Graph(weights)
    x = g.op("Relu", convolutions.conv(g, convolutions.as_image(g, "x"), "conv1"))
    for block in _BLOCKS:
        x = convolutions.residual(g, x, block, (2, 2))
    embedding = g.op("Gemm", convolutions.statistics(g, x), *g.layer("seg_1"), transB=1)
    return g.finish(contract.signature(form), [embedding])
