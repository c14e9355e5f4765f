"""Rounding weights so that their errors cancel on the inputs that a layer really sees."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import onnx

from voxport.arrays import Array
from voxport.converters.int8.ranges import Peaks
from voxport.converters.passes.branches import Feeds
from voxport.converters.passes.layers import Layer, observe
from voxport.graph import attributes_of

TOP = 127
_BLOCK = 64
_MAX_PATCHES = 512  # from each feed
_DAMPING = 0.03  # keeps the rounding from leaning on directions that calibration barely saw

# For a layer's weight, by the input that it feeds: its inputs' [directions, K, K] products.
type Grams = dict[tuple[Layer, int], Array]


def input_grams(
    model: onnx.ModelProto,
    layers: Collection[Layer],
    feeds: Feeds,
    peaks: Peaks | None = None,
    rows_at_once: int = 64,
) -> Grams:
    """Layers that read the same tensors get one array, as do layers that share their weights.
    `peaks` watches the same pass over the feeds."""
    readers: dict[tuple[Hashable, int], list[_Source]] = {}
    for layer in layers:
        for place in layer.weights:
            if source := _source(layer, place):
                readers.setdefault((layer.stored_as, place), []).append(source)
    sums: dict[tuple[_Source, ...], Array] = {
        (*key,): np.zeros((), np.float32) for key in readers.values()
    }
    waiting: dict[tuple[_Source, ...], list[Array]] = {key: [] for key in sums}

    def add(key: tuple[_Source, ...]) -> None:
        rows = np.concatenate(waiting[key], axis=1)
        product = rows.swapaxes(1, 2) @ rows
        sums[key], waiting[key] = np.add(product, sums[key], out=product), []

    tensors = [source.tensor for key in sums for source in key]
    for seen in observe(model, tensors + (peaks.tensors if peaks else []), feeds):
        if peaks:
            peaks.add(seen)
        for key in sums:
            for source in key:
                rows = source.rows(seen[source.tensor])
                # Every feed counts the same, or loud speech would drown out the quiet.
                waiting[key].append(rows / (np.linalg.norm(rows) or 1))
                # Adding up a large product costs more than computing it from a few rows.
                if len(waiting[key]) * rows.shape[1] >= min(rows.shape[2], rows_at_once):
                    add(key)
    for key in filter(waiting.get, sums):
        add(key)
    return {
        (layer, place): sums[tuple(sources)]
        for layer in layers
        for place in layer.weights
        if (sources := readers.get((layer.stored_as, place)))
    }


class _Source(NamedTuple):
    tensor: str
    is_recurrent: bool = False
    convolution: Layer | None = None

    def rows(self, x: Array) -> Array:
        """[directions, rows, K]: what the weight is multiplied by."""
        if self.convolution:
            return _patches(self.convolution, x)[None]
        # The recurrent weight reads the layer's own output, [time, directions, batch, K].
        x = x.swapaxes(0, 1) if self.is_recurrent else x[None]
        return x.reshape(len(x), -1, x.shape[-1])


def _source(layer: Layer, place: int) -> _Source | None:
    node, settings = layer.node, attributes_of(layer.node)
    if place == 2:
        return _Source(node.output[0], is_recurrent=True) if node.output[0] else None
    if (
        node.op_type in ("Mul", "ConvTranspose")
        or settings.get("transA")
        or settings.get("group", 1) > 1
    ):
        return None
    return _Source(node.input[0], convolution=layer if node.op_type == "Conv" else None)


def _patches(layer: Layer, x: Array) -> Array:
    """[positions, K]: a sample of what a convolution's kernel sees."""
    settings, kernel = attributes_of(layer.node), layer.weights[1].shape[2:]
    dilations = settings.get("dilations", [1] * len(kernel))
    pads = np.reshape(settings.get("pads", [0, 0] * len(kernel)), (2, -1)).T.tolist()
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    padded = np.pad(x, [(0, 0), (0, 0), *pads])
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    taps = (*[slice(None)] * x.ndim, *(slice(None, None, step) for step in dilations))
    views = np.moveaxis(views[taps], 1, x.ndim - 1)
    places = views.shape[: x.ndim - 1]
    chosen = np.random.default_rng(0).permutation(int(np.prod(places)))[:_MAX_PATCHES]
    return views[np.unravel_index(chosen, places)].reshape(len(chosen), -1)


def compensated(exact: Array, grams: Array | None, *, bound_pairs: bool = False) -> Array:
    """[directions, K, outputs], in units of one step, as int8.

    Inputs are rounded from the most active down, and each one's error is passed on to those not
    yet rounded, as far as they are correlated with it (the GPTQ method). `bound_pairs` keeps the
    weights of inputs 2k and 2k + 1 from adding up to more than 128.
    """
    count = exact.shape[1]
    grams = np.eye(count) if grams is None else grams.astype(float)
    result = np.zeros((len(exact), count + count % 2, exact.shape[2]), np.float32)
    every_gram = np.broadcast_to(grams, (len(exact), count, count))
    for values, gram, integers in zip(exact, every_gram, result, strict=True):
        order = np.argsort(-gram.diagonal(), kind="stable")
        damping = _DAMPING * gram.diagonal().mean() or 1
        damped = gram[np.ix_(order, order)] + np.eye(count) * damping
        spread = np.linalg.cholesky(np.linalg.inv(damped)).T
        spread = (spread / spread.diagonal()[:, None]).astype(np.float32)
        rest = values[order].astype(np.float32)
        # Errors reach the inputs past a block in one product, rather than one at a time.
        for first in range(0, count, _BLOCK):
            block, end = rest[first : first + _BLOCK], first + _BLOCK
            for rank, (row, value) in enumerate(zip(order[first:end], block, strict=True), first):
                value -= spread[first:rank, rank] @ rest[first:rank]
                partner = integers[row ^ 1] * bound_pairs
                low, high = np.maximum(-TOP, -128 - partner), np.minimum(TOP, 128 - partner)
                integers[row] = np.clip(np.rint(value), low, high)
                value -= integers[row]  # its row now holds its error
            rest[end:] -= spread[first:end, end:].T @ block
    return result[:, :count].astype(np.int8)


def safe_peaks(weight: Array) -> Array:
    """[directions, inputs, outputs] -> the value that maps to 127, for each output.

    Without VNNI, x86 adds the products of inputs 2k and 2k + 1 in 16 bits, which saturates when
    their two weights add up to more than 128. Bounding those sums, rather than halving every
    weight as `reduce_range` does, keeps nearly all 8 bits.
    """
    pairs = np.add.reduceat(weight, np.arange(0, weight.shape[1], 2), axis=1)
    peaks: Array = np.maximum(np.abs(weight).max(axis=1), np.abs(pairs).max(axis=1))
    return peaks
