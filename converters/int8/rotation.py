"""Evening out the inputs of a matrix product, so that 8 bits lose less of them.

A few channels of a transformer are far larger than the rest, and one step for all leaves the rest
with a few bits. Each channel is scaled (the SmoothQuant method), blocks of channels are mixed by a
Hadamard matrix (as in QuaRot), and the weights undo both. Each row then gets a step of its own.
"""

from dataclasses import dataclass
from math import gcd

import numpy as np

from voxport.arrays import Array
from voxport.graph import Graph

_BLOCK = 64  # mixing costs this many float products for each input
_FLOOR = 1e-3  # of the mean power, for a channel that calibration barely saw
_AXES_AS_INPUT = 18  # the opset


@dataclass(frozen=True)
class Rotation:
    scales: Array  # [inputs]
    mixing: Array  # [block, block], orthogonal and symmetric

    @staticmethod
    def of(input_power: Array, weight_power: Array) -> Rotation:
        """Both errors grow with the norm of the inputs times that of the weights, which is least
        when each channel is as large in one as in the other."""
        x, w = (power / (power.mean() or 1) + _FLOOR for power in (input_power, weight_power))
        mixing: Array = np.eye(1)
        while len(mixing) < gcd(len(x), _BLOCK):
            mixing = np.block([[mixing, mixing], [mixing, -mixing]]) / 2**0.5
        return Rotation(((w / x) ** 0.25).astype(np.float32), mixing.astype(np.float32))

    def weight(self, weight: Array) -> Array:
        """For [inputs, outputs]."""
        return self._mixed(weight / self.scales[:, None])

    def gram(self, gram: Array) -> Array:
        mixed = self._mixed(self._mixed(gram * np.outer(self.scales, self.scales)).T)
        # Inverting it would amplify what rounding made asymmetric.
        symmetric: Array = (mixed + mixed.T) / 2
        return symmetric

    def inputs(self, g: Graph, x: str, opset: int) -> tuple[str, str]:
        """The rotated rows, each over its peak; and those peaks."""
        blocks = g.op("Reshape", g.op("Mul", x, self.scales), [-1, len(self.mixing)])
        rows = g.op("Reshape", g.op("MatMul", blocks, self.mixing), g.op("Shape", x))
        sizes = g.op("Abs", rows)
        if opset >= _AXES_AS_INPUT:
            peaks = g.op("ReduceMax", sizes, [-1])
        else:
            peaks = g.op("ReduceMax", sizes, axes=[-1])
        peaks = g.op("Add", peaks, 1e-20)
        return g.op("Div", rows, peaks), peaks

    def _mixed(self, rows: Array) -> Array:
        mixed: Array = self.mixing @ rows.reshape(-1, len(self.mixing), rows.shape[1])
        return mixed.reshape(rows.shape)
