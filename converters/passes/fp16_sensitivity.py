"""A graph with its tensors rounded to fp16, and the operators whose values do not fit in it."""

from collections.abc import Collection
from dataclasses import dataclass
from math import log2

import numpy as np
import onnx
from onnx import TensorProto

from voxport.arrays import Array
from voxport.converters.passes.branches import ErrorOf, Feeds, label, varying
from voxport.converters.passes.layers import observe
from voxport.graph import Graph, splice
from voxport.metadata.parity import Finding

_LARGEST, _SMALLEST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).tiny)
# Nearly every tensor has a few values next to zero, and most layers do not mind.
_MIN_UNDERFLOW_SHARE, _MIN_ERROR = 0.01, 1e-3
_WORSENING = 1.5  # of the share that does not fit, for an operator to count as a cause of its own


@dataclass
class _Range:
    smallest: float = np.inf  # of the magnitudes, leaving out zeros and infinities
    largest: float = 0.0
    over: int = 0
    under: int = 0
    count: int = 0

    def add(self, values: Array) -> None:
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if len(sizes):
            self.smallest = min(self.smallest, sizes.min())
            self.largest = max(self.largest, sizes.max())
            self.over += int((sizes > _LARGEST).sum())
            self.under += int((sizes < _SMALLEST_NORMAL).sum())
            self.count += len(sizes)

    def share(self, kind: str) -> float:
        return (self.over if kind == "overflows" else self.under) / (self.count or 1)


class Simulation:
    """A graph in fp16. Operators still compute in fp32 inside, as an NPU's accumulators do. A
    constant is rounded only where it is used, since converters fold it first."""

    def __init__(self, model: onnx.ModelProto, feeds: Feeds) -> None:
        self._model, self._varying = model, varying(model)
        self._nodes = {
            index: node
            for index, node in enumerate(model.graph.node)
            if not self._varying.isdisjoint(node.output)
        }
        names = {name for node in self._nodes.values() for name in (*node.input, *node.output)}
        [first] = observe(model, names - {""}, feeds[:1])
        self._first = {n: v for n, v in first.items() if getattr(v, "dtype", None) == np.float32}
        self._ranges = {name: _Range() for name in self._first if name in self._varying}
        for seen in observe(model, self._ranges, feeds):
            for name, values in seen.items():
                self._ranges[name].add(values)

    def rounded(self, only: Collection[int] | None = None) -> onnx.ModelProto:
        chosen = self._nodes if only is None else only
        return splice(self._model, {index: self._rounded(index) for index in chosen})

    def _rounded(self, index: int) -> Graph:
        g, node = Graph(prefix=f"fp16.{index}."), onnx.NodeProto()
        node.CopyFrom(self._nodes[index])

        def through_fp16(name: str) -> str:
            return g.op("Cast", g.op("Cast", name, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)

        sources = {value.name for value in self._model.graph.input}
        for place, name in enumerate(node.input):
            if name in self._first and (name in sources or name not in self._varying):
                node.input[place] = through_fp16(name)
        outputs = list(node.output)
        node.output[:] = [f"{name}.fp32" if name in self._first else name for name in outputs]
        g.nodes.append(node)
        for name in filter(self._first.__contains__, outputs):
            g.rename(through_fp16(f"{name}.fp32"), name)
        return g

    def findings(self, error_of: ErrorOf) -> list[Finding]:
        """The operators whose values do not fit, in order. An inherited fault is its origin's."""
        chains: dict[tuple[str, int], list[int]] = {}
        origins: dict[tuple[str, str], list[int]] = {}
        for index, node in self._nodes.items():
            for kind, name in self._range_faults(node):
                sources = [n for n in node.input if n in self._ranges]
                inherited = max((self._ranges[n].share(kind) for n in sources), default=0)
                firsts = [first for source in sources for first in origins.get((kind, source), [])]
                share = self._ranges[name].share(kind)
                is_new = not inherited or share > inherited * _WORSENING
                origins[kind, name] = [index] if is_new else [*dict.fromkeys(firsts)]
                for first in origins[kind, name]:
                    chains.setdefault((kind, first), []).append(index)
        found = []
        for (kind, first), chain in chains.items():
            if (error := error_of(self.rounded(chain))) >= _MIN_ERROR or kind == "overflows":
                node = self._nodes[first]
                cause = self._cause(kind, node)
                found.append(Finding(label(node), self._described(node), cause, error))
        return found

    def _range_faults(self, node: onnx.NodeProto) -> list[tuple[str, str]]:
        faults = []
        for name in filter(self._ranges.__contains__, node.output):
            seen = self._ranges[name]
            if seen.over or (self._huge_constants(node) and node.op_type in ("Mul", "Div", "Add")):
                faults.append(("overflows", name))
            if seen.share("underflows") > _MIN_UNDERFLOW_SHARE:
                faults.append(("underflows", name))
        return faults

    def _huge_constants(self, node: onnx.NodeProto) -> bool:
        return any(np.abs(value).max(initial=0) > _LARGEST for value in self._constants(node))

    def _constants(self, node: onnx.NodeProto) -> list[Array]:
        return [self._first[n] for n in node.input if n in self._first and n not in self._varying]

    def _described(self, node: onnx.NodeProto) -> str:
        scalars = [value.item() for value in self._constants(node) if value.size == 1]
        is_self_product = node.op_type == "Mul" and len(set(node.input)) == 1
        if is_self_product or (node.op_type == "Pow" and scalars == [2]):
            return f"{node.op_type} that squares"
        if node.op_type in ("Mul", "Div") and scalars:
            is_power = scalars[0] >= 256 and log2(scalars[0]).is_integer()
            factor = f"2^{log2(scalars[0]):.0f}" if is_power else f"{scalars[0]:g}"
            return f"{node.op_type} by {factor}"
        return node.op_type

    def _cause(self, kind: str, node: onnx.NodeProto) -> str:
        seen = self._ranges[next(name for found, name in self._range_faults(node) if found == kind)]
        if kind == "underflows":
            share = f"{seen.share(kind):.1%} are under {_SMALLEST_NORMAL:.2g}"
        else:
            share = f"{seen.share(kind):.1%} are over {_LARGEST:g}"
            share += ", as is its constant" * self._huge_constants(node)
        return f"{kind}: its values run from {seen.smallest:.2g} to {seen.largest:.2g}, and {share}"
