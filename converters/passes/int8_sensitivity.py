"""Ranking the layers of any int8 graph by sensitivity: the error that each causes alone.

The graph is first made float again, with no rounding of activations. Each layer is then measured
against that twice: as the file has it, for what its inputs lose; and with fresh noise of half a
step on its weights, for what rounding them lost, since the weights themselves are gone.
"""

import logging
from collections.abc import Sequence
from math import hypot

import numpy as np
import onnx
from onnx import TensorProto

from voxport.arrays import Array
from voxport.converters.passes.branches import Meter, label, varying
from voxport.converters.passes.layers import observe
from voxport.graph import Graph, attributes_of, splice
from voxport.metadata.parity import Finding

log = logging.getLogger(__name__)
_FLOAT_FORMS = {
    "MatMulInteger": "MatMul",
    "ConvInteger": "Conv",
    "DynamicQuantizeLSTM": "LSTM",
    "DynamicQuantizeMatMul": "MatMul",
}
_FUSED = {"QLinearMatMul": "MatMul", "QLinearConv": "Conv"}
_SATURATION_RATIO = 2  # of a layer's error to its error with exact integer sums
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "LSTM", "GRU", "MatMul", *_FLOAT_FORMS}


def findings(model: onnx.ModelProto, feed: Sequence[Array], meter: Meter) -> list[Finding]:
    """Each quantized layer's error, the largest first."""
    graph = _Quantized(_unfused(model), feed)
    exact = {index: graph.as_float(index, noisy=False) for index in graph.sites}
    error_of, found = meter(splice(graph.model, exact)), []
    log.info("  measuring %d quantized tensors and layers, one at a time", len(exact))
    for index, (rounds_input, rounds_weights) in graph.sites.items():
        others = {other: nodes for other, nodes in exact.items() if other != index}
        errors = {}
        if rounds_input:
            errors["input"] = error_of(splice(graph.model, others))
        if rounds_weights:
            noisy = {index: graph.as_float(index, noisy=True)}
            errors["weights"] = error_of(splice(graph.model, others | noisy))
        layer = graph.layer_of(index)
        cause = f"mostly from rounding its {max(errors, key=errors.__getitem__)}"
        if cause.endswith("input") and (rounded := graph.build_unsaturated(index)):
            unsaturated_error = error_of(splice(graph.model, others | {index: rounded}))
            if errors["input"] > _SATURATION_RATIO * unsaturated_error:
                cause = "mostly from saturation of 16-bit sums on this CPU, which lacks VNNI"
        found.append(Finding(label(layer), graph.described(layer), cause, hypot(*errors.values())))
    return sorted(found, key=lambda finding: -finding.damage)


class _Quantized:
    def __init__(self, model: onnx.ModelProto, feed: Sequence[Array]) -> None:
        self.model, self._varying = model, varying(model)
        self._nodes = list(model.graph.node)
        self._producer = {name: node for node in self._nodes for name in node.output}
        self._users: dict[str, list[onnx.NodeProto]] = {}
        for node in self._nodes:
            for name in node.input:
                self._users.setdefault(name, []).append(node)
        kinds = {*_FLOAT_FORMS, "DequantizeLinear", "Cast"}
        operands = {name for node in self._nodes if node.op_type in kinds for name in node.input}
        self._values = next(observe(model, operands - self._varying - {""}, [feed]), {})
        # For each node that rounds: whether it rounds its input, and whether its weights.
        self.sites = {
            i: kind for i, node in enumerate(self._nodes) if any(kind := self._rounds(node))
        }

    def _rounds(self, node: onnx.NodeProto) -> tuple[bool, bool]:
        source = self._producer.get(node.input[0]) if node.input else None
        made_by = source.op_type if source else ""
        if node.op_type in ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul"):
            return True, True
        if node.op_type in _FLOAT_FORMS:
            return made_by == "DynamicQuantizeLinear", node.input[1] in self._values
        if node.op_type == "DequantizeLinear" and made_by == "QuantizeLinear":
            return True, False
        is_scaled = any(user.op_type == "Mul" for user in self._users.get(node.output[0], []))
        if node.op_type == "DequantizeLinear" or (node.op_type == "Cast" and is_scaled):
            stored = self._values.get(node.input[0], np.zeros(0))
            return False, stored.dtype in (np.int8, np.uint8) and stored.ndim > 1
        return False, False

    def as_float(self, index: int, *, noisy: bool) -> Graph:
        g, node = Graph(prefix=f"float.{index}."), self._nodes[index]
        random, settings = np.random.default_rng(index), attributes_of(node)

        def weights(place: int, zero: int | None, axis: int) -> Array:
            """An input's integers less their zero point, as floats."""
            values = self._values[node.input[place]].astype(np.float32)
            if zero is not None and zero < len(node.input) and node.input[zero]:
                values = values - _along(self._values[node.input[zero]], axis, values.ndim)
            return values + random.uniform(-0.5, 0.5, values.shape) * noisy

        if node.op_type == "DynamicQuantizeLSTM":
            # It stores [directions, inputs, outputs], the transpose of what LSTM takes.
            w, r = (self._lstm_weight(node, place, random if noisy else None) for place in (1, 2))
            inputs = [node.input[0], g.constant(w), g.constant(r), *node.input[3:8]]
            g.nodes.append(onnx.helper.make_node("LSTM", inputs, node.output, **settings))
            return g
        if node.op_type == "DynamicQuantizeMatMul":
            result = g.op("MatMul", node.input[0], weights(1, 3, -1) * self._values[node.input[2]])
            result = g.op("Add", result, node.input[4]) if node.input[4:] else result
        elif node.op_type in _FLOAT_FORMS:
            if self.sites[index][1]:
                second = g.constant(weights(1, 3, 0 if node.op_type == "ConvInteger" else -1))
            else:
                second = self._unrounded(g, node, 1)
            first = self._unrounded(g, node, 0)
            result = g.op(_FLOAT_FORMS[node.op_type], first, second, **settings)
        elif node.op_type == "Cast":
            result = g.op("Identity", weights(0, None, 0))
        elif self.sites[index][1]:
            values = weights(0, 2, axis := settings.get("axis", 1))
            scale = _along(self._values[node.input[1]], axis, values.ndim)
            result = g.op("Identity", values * scale)
        else:
            # A quantizer drops a ReLU whose work its range does, so the range stays.
            scale, *zero = (self._values[name] for name in node.input[1:])
            limits = np.iinfo(zero[0].dtype if zero else np.uint8)
            offset, step = float(zero[0].mean() if zero else 0), float(scale.max())
            low, high = (limits.min - offset) * step, (limits.max - offset) * step
            result = g.op("Clip", self._producer[node.input[0]].input[0], low, high)
        g.rename(result, node.output[0])
        return g

    def build_unsaturated(self, index: int) -> Graph | None:
        """An integer product in float, on the same rounded input."""
        node = self._nodes[index]
        if node.op_type not in ("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"):
            return None
        g = self.as_float(index, noisy=False)
        product = next(n for n in g.nodes if n.op_type == _FLOAT_FORMS[node.op_type])
        rounding, x = Graph(prefix=f"rounded.{index}."), product.input[0]
        if node.op_type == "DynamicQuantizeMatMul":
            quantized = rounding.ops("DynamicQuantizeLinear", 3, x)
            product.input[0] = rounding.op("DequantizeLinear", *quantized)
        else:
            product.input[0] = rounding.op("Round", x)  # it is in units of the input's step
        position = g.nodes.index(product)
        g.nodes[position:position] = rounding.nodes
        return g

    def _unrounded(self, g: Graph, node: onnx.NodeProto, place: int) -> str:
        """An integer operand in the same steps, but between them too."""
        source = self._producer.get(node.input[place])
        if source and source.op_type == "DynamicQuantizeLinear":
            return g.op("Div", source.input[0], source.output[1])
        names = filter(None, node.input[place::2])
        values, *zero = (g.op("Cast", name, to=TensorProto.FLOAT) for name in names)
        return g.op("Sub", values, *zero) if zero else values

    def _lstm_weight(
        self, node: onnx.NodeProto, place: int, random: np.random.Generator | None
    ) -> Array:
        values = self._values[node.input[place]].astype(np.float32)
        names = node.input[6 + 2 * place :][:2]
        scale, zero = (self._values[name].reshape(len(values), 1, -1) for name in names)
        noise = random.uniform(-0.5, 0.5, values.shape) if random else 0
        weight: Array = ((values - zero + noise) * scale).transpose(0, 2, 1)
        return weight

    def layer_of(self, index: int) -> onnx.NodeProto:
        """The node itself, or the layer that its tensor feeds."""
        node = self._nodes[index]
        for candidate in [node, *self._after(node, depth=2)]:
            if candidate.op_type in _LAYERS:
                return candidate
        return next(iter(self._users.get(node.output[0], [])), node)

    def described(self, layer: onnx.NodeProto) -> str:
        kind = _FLOAT_FORMS.get(layer.op_type, layer.op_type)
        if not self._varying.isdisjoint(layer.output):
            return kind
        later = self._after(layer, depth=len(self._nodes))
        is_sinc = any(n.op_type == "Sin" and n.output[0] not in self._varying for n in later)
        return f"{kind} that computes {'the sinc filters' if is_sinc else 'weights'}"

    def _after(self, node: onnx.NodeProto, depth: int) -> list[onnx.NodeProto]:
        reached: dict[int, onnx.NodeProto] = {}
        front = [node]
        for _ in range(depth):
            outputs = (name for each in front for name in each.output)
            users = (user for name in outputs for user in self._users.get(name, []))
            front = [*{id(user): user for user in users if id(user) not in reached}.values()]
            reached |= {id(user): user for user in front}
        return [*reached.values()]


def _along(values: Array, axis: int, rank: int) -> Array:
    if values.size <= 1:
        return values
    return np.moveaxis(values.reshape(-1, *[1] * (rank - 1)), 0, axis)


def _unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each integer-to-integer layer as a float one between its quantizers."""
    replacements = {}
    for index, node in enumerate(model.graph.node):
        if node.op_type in _FUSED:
            g, is_conv = Graph(prefix=f"{label(node)}."), node.op_type == "QLinearConv"
            x = g.op("DequantizeLinear", *node.input[:3])
            w = g.op("DequantizeLinear", *node.input[3:6], **({"axis": 0} if is_conv else {}))
            bias = []
            if node.input[8:]:
                step = g.op("Mul", node.input[1], node.input[4])
                bias = [g.op("Mul", g.op("Cast", node.input[8], to=TensorProto.FLOAT), step)]
            y = g.op(_FUSED[node.op_type], x, w, *bias, **attributes_of(node))
            g.rename(g.op("QuantizeLinear", y, *node.input[6:8]), node.output[0])
            replacements[index] = g
    return splice(model, replacements)
