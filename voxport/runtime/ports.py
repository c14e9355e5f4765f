"""Which tensor of a VAD is which, whatever upstream named them and in whatever order."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from voxport.signature import Signature, Tensor

_CELL = re.compile(r"(?<![a-z])(c|cn|cx|cell)(?![a-z])|[a-z]C(?![a-z])|^C(?![a-z])")


class Ports(NamedTuple):
    """Places among the inputs and the outputs. The states pair up in order."""

    audio: int
    integers: list[int]
    states: list[int]
    probability: int
    new_states: list[int]


def is_integer(tensor: Tensor) -> bool:
    """Whether a tensor holds a count. An NPU's 8-bit and 16-bit tensors stand for floats."""
    return tensor.dtype in ("int32", "int64")


@lru_cache(maxsize=16)  # each recording asks again
def ports(signature: Signature) -> Ports | None:
    floats = [at for at, tensor in enumerate(signature.inputs) if not is_integer(tensor)]
    if not floats or len(floats) != len(signature.outputs):
        return None
    audio, *states = _sorted(signature.inputs, floats)
    probability, *new_states = _sorted(signature.outputs, range(len(floats)))
    integers = [at for at in range(len(signature.inputs)) if at not in floats]
    return Ports(audio, integers, states, probability, new_states)


def _sorted(tensors: Sequence[Tensor], places: Sequence[int]) -> list[int]:
    """States after the rest, and an LSTM's cell after its hidden state."""

    def rank(at: int) -> tuple[bool, bool]:
        shape = tensors[at].shape
        is_state = len(shape) > 3 or (len(shape) == 3 and shape[-1] != 1)
        return is_state, bool(_CELL.search(tensors[at].name))

    return sorted(places, key=rank)


class Shapes(NamedTuple):
    audio: tuple[int | str, ...]
    states: list[tuple[int | str, ...]]


def shapes_by_role(signature: Signature) -> Shapes | None:
    if (found := ports(signature)) is None:
        return None
    inputs = signature.inputs
    return Shapes(inputs[found.audio].shape, [inputs[at].shape for at in found.states])
