"""Choosing each layer's encoding by measuring what it does to the model's decisions."""

from collections.abc import Callable, Iterator
from functools import cache
from math import sqrt

import onnx

from voxport.converters.int8.convolution_search import choices, products, wide_convolutions
from voxport.converters.int8.convolutions import IntegerConvolutions
from voxport.converters.int8.encodings import ARITHMETIC, Encoding, assemble, encode, encodings_for
from voxport.converters.int8.rounding import input_grams
from voxport.converters.passes.branches import Feeds
from voxport.converters.passes.layers import Group, Layer, find_layers, grouped, weight_count
from voxport.graph import Graph

# An encoding that only saves bytes may spend this much of what one that saves time may.
_SIZE_ONLY_ALLOWANCE = 0.2
_HOPELESS = 2  # times the budget, for all of a deep network at once
_FINER: Encoding = "finer int8 arithmetic"
_SAFEST: Encoding = "int16 weights"


def candidates(
    model: onnx.ModelProto,
    calibration: Feeds,
    extremes: Callable[[], Feeds],
    error_of: Callable[[onnx.ModelProto], float],
    budget: float,
) -> Iterator[tuple[onnx.ModelProto, dict[str, str]]]:
    """Quantized models with their layers' encodings: the best first, then ever safer ones.

    `error_of` gives the share of decisions that a model is expected to flip. Independent errors add
    in squares, so a layer's allowance is the budget times the root of its share of the weights.
    `extremes` gives more inputs, which the fixed ranges of integer convolutions must hold too.
    """
    layers = find_layers(model)
    total = weight_count(layers)
    groups = grouped(layers, lambda layer: tuple(encodings_for(layer)))
    remaining = {group: encodings_for(group[0]) for group in groups}
    if work := products(model, wide_convolutions(model, layers), calibration):
        convolutions = IntegerConvolutions(model, work, [*calibration, *extremes()])
        # The whole budget goes to speed, so a layer that gains none keeps 16 bits.
        plan = {one: ARITHMETIC[0] if _is_fast(one) else _SAFEST for one in layers}
        grams = input_grams(model, [*filter(_is_fast, layers)], calibration)
        others = {layer.index: encode(layer, plan[layer], grams) for layer in layers}
        for chosen, graphs in choices(model, convolutions, work, error_of, budget):
            names: dict[str, str] = {
                one.name: ARITHMETIC[0] if one in chosen else plan[one] for one in layers
            }
            yield assemble(model, others | graphs), names
    grams = input_grams(model, layers, calibration)

    @cache
    def encoded(group: Group, encoding: Encoding) -> dict[int, Graph]:
        return {layer.index: encode(layer, encoding, grams) for layer in group}

    @cache
    def alone(group: Group, encoding: Encoding) -> float:
        """The error, over the root of the group's share of the weights."""
        share = weight_count(group) / total
        return error_of(assemble(model, encoded(group, encoding))) / sqrt(share)

    def allowance(encoding: Encoding) -> float:
        return budget * (1 if encoding in ARITHMETIC else _SIZE_ONLY_ALLOWANCE)

    def boldest() -> tuple[onnx.ModelProto, dict[str, str]]:
        plan = {group: options[0] for group, options in remaining.items()}
        graphs = {k: v for group in plan for k, v in encoded(group, plan[group]).items()}
        return assemble(model, graphs), {layer.name: plan[g] for g in plan for layer in g}

    # Measuring a deep network takes long, and is not needed if all of it fits the budget at once.
    if len(groups) < len({layer.stored_as for layer in layers}):
        whole = boldest()
        if (at_once := error_of(whole[0])) <= budget / 2:
            yield whole
        del whole  # a large model's copy
        for options in remaining.values():
            if at_once > _HOPELESS * budget and _FINER in options:
                options.pop(0)
    for group, options in remaining.items():
        # A product's next step is float arithmetic, so only the gate sends it there.
        last = _FINER if group[0].is_main_product and _FINER in options else options[-1]
        while options[0] != last and alone(group, options[0]) > allowance(options[0]):
            options.pop(0)
    if not any(len(options) > 1 for options in remaining.values()) and layers:
        # No layer fits its own allowance, but one alone may still fit the whole budget.
        remaining[min(remaining, key=lambda g: alone(g, "int8 weights"))].insert(0, "int8 weights")

    spares = []
    if len(groups) == len(layers):
        fast = (group for group, options in remaining.items() if options[0] in ARITHMETIC)
        spares = sorted(fast, key=lambda group: alone(group, remaining[group][0]))[:-1]
    while narrow := [group for group, options in remaining.items() if len(options) > 1]:
        yield boldest()
        # Any layer can tip one window that is near a tie, so first each gives way by itself.
        while spares:
            first = remaining[spare := spares.pop(0)].pop(0)
            yield boldest()
            remaining[spare].insert(0, first)
        remaining[max(narrow, key=lambda group: alone(group, remaining[group][0]))].pop(0)


def _is_fast(layer: Layer) -> bool:
    return encodings_for(layer)[0] in ARITHMETIC
