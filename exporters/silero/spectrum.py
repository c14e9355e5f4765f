"""The STFT magnitude that both Silero versions start from."""

import numpy as np

from voxport.arrays import Array
from voxport.graph import Graph
from voxport.signature import Tensor

# The spectrum is computed at this multiple of its size, which lifts quiet bins clear of fp16's
# subnormals. The loudest possible bin, 128, still fits.
SCALE = 256.0
_SMALLEST_NORMAL_FP16 = 2.0**-14
_NPU_PHASES = 64


def half_basis(basis: Array) -> dict[str, Array]:
    """Taps 1 to window / 2 of upstream's [2 * bins, 1, window] basis, as [taps, bins].

    Tap 0 is zero, and the rest mirror around the middle one: cosines evenly and sines oddly.
    """
    cosines, sines = np.split(SCALE * basis[:, 0, 1 : basis.shape[2] // 2 + 1].T, 2, axis=1)
    cosines[-1] /= 2  # the middle tap is its own mirror image, so it is counted twice
    return {"stft.cosines": cosines, "stft.sines": sines}


def scaled_magnitude(g: Graph, x: Tensor, pads: tuple[int, int], hop: int) -> str:
    """[streams, samples] -> SCALE * |STFT| as [streams, steps, bins], with reflected padding.

    It moves whole runs of samples, which is fast for one stream and for hundreds.
    """
    half, count = len(g.weights["stft.cosines"]), (int(x.shape[1]) + sum(pads)) // hop
    padded = g.op("Pad", x.name, [0, pads[0], 0, pads[1]], mode="reflect")
    blocks = g.op("Reshape", padded, [0, count, hop])
    order = np.lib.stride_tricks.sliding_window_view(np.arange(count), 2 * half // hop)
    if hop == half:  # each block is half a window already
        first = g.op("Slice", x.name, [1], [len(order) * hop + 1], [1])
        early = g.op("Reshape", first, [0, len(order), half])
        late = g.op("Slice", blocks, [1, -1], [count, -hop - 1], [1, 2], [1, -1])
    else:
        windows = g.op("Reshape", g.op("Gather", blocks, order, axis=1), [0, len(order), 2 * half])
        early = g.op("Slice", windows, [1], [half + 1], [2])
        late = g.op("Slice", windows, [-1], [half - 1], [2], [-1])
    return _folded(g, early, late, "MatMul")


def scaled_magnitude_by_step(g: Graph, x: Tensor, pads: tuple[int, int], hop: int) -> str:
    """The same for the many frames of a sequence form, as [steps * frames, bins]."""
    half = len(g.weights["stft.cosines"])
    padded = np.pad(np.arange(int(x.shape[1]), dtype=np.int32), pads, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * half)[::hop]
    mirrored = windows[:, 1 : half + 1], windows[:, : half - 1 : -1]
    # With the frames innermost, picking a tap copies a row rather than a single number.
    rows = g.op("Transpose", x.name, perm=[1, 0])
    early, late = (g.op("Reshape", g.op("Gather", rows, taps.T), [half, -1]) for taps in mirrored)
    return _folded(g, early, late, "Gemm", transA=1)


def _folded(g: Graph, early: str, late: str, product: str, **attributes: int) -> str:
    """The magnitude, from each window's first half and its second half reversed."""
    real, imaginary = (
        g.op(product, g.op(kind, early, late), g.weight(basis), **attributes)
        for kind, basis in (("Add", "stft.cosines"), ("Sub", "stft.sines"))
    )
    return _hypot(g, real, imaginary)


def scaled_magnitude_on_npu(g: Graph, x: str, pads: tuple[int, int], hop: int) -> str:
    """[1, samples] -> SCALE * |STFT| as [1, bins, 1, steps].

    The NPU allows a kernel of 31 and a stride of 7, so 64 samples become the channels of one
    position: the kernel shrinks to 4 and the stride to hop / 64.
    """
    row = g.op("Reshape", x, [1, 1, 1, -1])  # only width is reflected on the NPU
    padded = g.op("Pad", row, [0, 0, 0, pads[0], 0, 0, 0, pads[1]], mode="reflect")
    blocks = g.op("Reshape", padded, [1, 1, -1, _NPU_PHASES])
    phases = g.op("Transpose", blocks, perm=[0, 3, 1, 2])
    parts = []
    for name, mirror in (("stft.cosines", 1), ("stft.sines", -1)):
        half = g.weights[name].T
        middle = half.shape[1]
        taps = np.zeros((len(half), 2 * middle), np.float32)
        taps[:, 1 : middle + 1] = half
        taps[:, middle:] += mirror * half[:, ::-1]
        kernel = taps.reshape(len(half), 1, -1, _NPU_PHASES).transpose(0, 3, 1, 2)
        strides = [1, hop // _NPU_PHASES]
        parts.append(g.op("Conv", phases, g.constant(kernel, name), strides=strides))
    return _hypot(g, *parts)


def _hypot(g: Graph, real: str, imaginary: str) -> str:
    # The squares span more than fp16's range, so each bin is divided by its own rough size first.
    size = g.op("Add", g.op("Abs", real), g.op("Abs", imaginary))
    size = g.op("Add", size, _SMALLEST_NORMAL_FP16)
    u, v = g.op("Div", real, size), g.op("Div", imaginary, size)
    return g.op("Mul", size, g.op("Sqrt", g.op("Add", g.op("Mul", u, u), g.op("Mul", v, v))))
