"""Integer convolutions, with the ReLUs, norms and additions between them in integers too."""

from collections.abc import Collection
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto

from voxport.arrays import Array
from voxport.converters.int8.pre_activations import floors, pre_activations
from voxport.converters.int8.ranges import Peaks, Sum, above, codings, widened
from voxport.converters.int8.rounding import TOP, compensated, input_grams, safe_peaks
from voxport.converters.passes.branches import Feeds
from voxport.converters.passes.dataflow import lone_relus
from voxport.converters.passes.layers import Layer, steps_for
from voxport.graph import Graph, attributes_of, stored_weights

ONNXRUNTIME_DOMAIN = "com.microsoft"
_ROWS_AT_ONCE = 2048
_ONE = np.float32(1)
_MAX_BIAS = 2**30  # leaves as much of 32 bits for the products
# The integer form of each tensor so far, and of each run of pieces that are joined.
type _Integers = dict[str | tuple[str, ...], str]


class IntegerConvolutions:
    """Calibrates `layers` once, and then writes any choice of them in integers."""

    def __init__(self, model: onnx.ModelProto, layers: Collection[Layer], feeds: Feeds) -> None:
        self._nodes, self._stored = list(model.graph.node), stored_weights(model)
        self._weights = cache(self._rounded)
        self._relus = lone_relus(model)
        tensors = {name for one in layers for name in (one.node.input[0], self._result(one.index))}
        self._before = {x: one for x, one in pre_activations(model).items() if x in tensors}
        tensors.update(*(one.pieces for one in self._before.values()))
        sums = {}
        for index, node in enumerate(self._nodes):
            if node.op_type == "Add" and tensors.issuperset(node.input):
                sums[index] = Sum(
                    node.input[0], node.input[1], self._result(index), index in self._relus
                )
                tensors.add(self._result(index))
        peaks = Peaks(tensors, [*sums.values()])
        self._grams = input_grams(model, layers, feeds, peaks, _ROWS_AT_ONCE)
        found = peaks.ranges()
        self._sums = {
            index: one
            for index, one in sums.items()
            if len({(found[name].sides.shape, found[name].rank) for name in one[:3]}) == 1
        }
        self._codings = codings(found, self._sums.values())
        widths = {name: len(coding.steps) for name, coding in self._codings.items()}
        for name, floor in floors(model, self._before, widths).items():
            if all(name != one.result for one in self._sums.values()):
                self._codings[name] = above(floor, found[name])
        for x, layer in {one.node.input[0]: one for one in layers}.items():
            if x in self._before and all(x not in one[:3] for one in self._sums.values()):
                self._codings[x] = widened(self._codings[x], layer.weights[1])

    def graphs(self, chosen: Collection[Layer], dither: float) -> dict[int, Graph]:
        """For `assemble`. Each result is also there in float, which goes if nothing reads it."""
        layers, graphs = {layer.index: layer for layer in chosen}, dict[int, Graph]()
        integers: _Integers = {}
        for index, node in enumerate(self._nodes):
            g, result = Graph(prefix=f"q{index}"), self._result(index)
            if index in layers:
                x = self._in_integers(g, node.input[0], integers, dither)
                integers[result] = self._convolve(g, layers[index], x)
            elif index in self._sums and all(name in integers for name in node.input):
                first, second, last = (self._scale(name) for name in self._sums[index][:3])
                operands = integers[node.input[0]], *first, integers[node.input[1]], *second, *last
                integers[result] = g.op("QLinearAdd", *operands, domain=ONNXRUNTIME_DOMAIN)
            else:
                continue
            g.rename(self._dequantize(g, result, integers[result]), result)
            graphs[index] = g
            if index in self._relus:
                graphs[self._relus[index]] = Graph()  # unsigned integers do its work
        return graphs

    def _result(self, index: int) -> str:
        return self._nodes[self._relus.get(index, index)].output[0]

    def _scale(self, tensor: str) -> tuple[Array, Array]:
        """What onnxruntime is told of a tensor. The real steps are in the weights."""
        return np.asarray(_ONE), np.array(self._codings[tensor].zero, np.uint8)

    def _in_integers(self, g: Graph, x: str, integers: _Integers, dither: float) -> str:
        def joined(pieces: tuple[str, ...]) -> str:
            if len(pieces) == 1:
                return self._in_integers(g, pieces[0], integers, dither)
            if pieces not in integers:
                integers[pieces] = g.op("Concat", joined(pieces[:-1]), joined(pieces[-1:]), axis=1)
            return integers[pieces]

        if x not in integers and x in self._before:
            integers[x] = self._activate(g, x, joined(self._before[x].pieces))
        elif x not in integers:
            integers[x] = self._quantize(g, x, 0 if integers else dither)
        return integers[x]

    def _activate(self, g: Graph, result: str, x: str) -> str:
        """A pre-activation, as a depthwise convolution whose bias takes each piece's zero."""
        one, coding = self._before[result], self._codings[result]
        pieces = [self._codings[name] for name in one.pieces]
        gain = one.gain * np.concatenate([piece.steps for piece in pieces])
        bias = one.bias + one.gain * np.concatenate([piece.lowest for piece in pieces])
        steps = _weight_steps(abs(gain), bias)
        kernel = coding.along_channels(np.rint(gain / steps).astype(np.int8))[:, None]
        weight = kernel, steps / coding.steps, np.zeros((), np.int8)
        operands = x, np.asarray(_ONE), np.zeros((), np.uint8), *weight, *self._scale(result)
        return g.op(
            "QLinearConv", *operands, np.rint(bias / steps).astype("int32"), group=len(gain)
        )

    def _dequantize(self, g: Graph, name: str, x: str) -> str:
        coding = self._codings[name]
        x = g.op("DequantizeLinear", x, *self._scale(name))
        x = g.op("Mul", x, coding.along_channels(coding.steps))
        return g.op("Add", x, coding.along_channels(coding.offsets)) if coding.offsets.any() else x

    def _quantize(self, g: Graph, name: str, dither: float) -> str:
        x, coding = name, self._codings[name]
        if coding.offsets.any():
            x = g.op("Sub", x, coding.along_channels(coding.offsets))
        scaled = g.op("Mul", x, coding.along_channels(1 / coding.steps))
        if dither:
            scaled = g.op("Add", scaled, _dither(g, scaled, coding.rank, dither))
        return g.op("QuantizeLinear", scaled, *self._scale(name))

    def _convolve(self, g: Graph, layer: Layer, x: str) -> str:
        result = self._result(layer.index)
        integers, steps, bias = self._weights(layer)
        weight = integers, steps / self._codings[result].steps, np.zeros((), np.int8)
        operands = x, *self._scale(layer.node.input[0]), *weight, *self._scale(result), bias
        return g.op("QLinearConv", *operands, **attributes_of(layer.node))

    def _rounded(self, layer: Layer) -> tuple[Array, Array, Array]:
        """A convolution's weights, their steps, and its bias in those steps."""
        weight, inputs = layer.weights[1], self._codings[layer.node.input[0]].steps
        bias = self._stored.get("".join(layer.node.input[2:]), np.zeros(len(weight)))
        bias = bias - self._codings[self._result(layer.index)].offsets
        # onnxruntime multiplies tap by tap, so the neighbours that it adds are channels.
        order = np.arange(weight[0].size).reshape(len(inputs), -1).T.ravel()
        scales = np.tile(inputs, weight[0, 0].size).astype(float)
        matrix = (weight.reshape(len(weight), -1).T[order] * scales[:, None])[None]
        gram = self._grams[layer, 1][0][np.ix_(order, order)] / np.outer(scales, scales)
        steps = _weight_steps(safe_peaks(matrix)[0], bias)
        [rounded] = compensated(matrix / steps, gram, bound_pairs=True)
        integers = rounded[np.argsort(order)].T.reshape(weight.shape)
        return integers, steps, np.rint(bias / steps).astype(np.int32)


def _weight_steps(peaks: Array, bias: Array) -> Array:
    return steps_for(np.maximum(peaks, abs(bias) * TOP / _MAX_BIAS), TOP)


def _dither(g: Graph, x: str, rank: int, frequency: float) -> str:
    """A sawtooth of half a step along the last axis. Digital silence would otherwise round the
    same way at every position, and pooling would keep that error where it averages others out."""
    length = g.op("Cast", g.op("Gather", g.op("Shape", x), rank - 1), to=TensorProto.FLOAT)
    phase = g.op("Mul", g.op("Range", 0.0, length, 1.0), frequency)
    return g.op("Sub", phase, g.op("Round", phase))
