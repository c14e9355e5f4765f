"""Recordings whose channels are taken one by one, each as its own speaker."""

from typing import Final, Literal

import numpy as np

from voxport.arrays import Array

EACH: Final = "each"
type Channel = int | Literal["each"] | None
_PREFIX = "channel_"
_COPY_CORRELATION = 0.995  # a lossy codec leaves two copies slightly different


def channel_name(number: int) -> str:
    return f"{_PREFIX}{number}"


def channel_number(name: str) -> int | None:
    return int(name.removeprefix(_PREFIX)) if name.startswith(_PREFIX) else None


class Copies:
    """Notices channels that hold the same sound, at any level or polarity."""

    def __init__(self) -> None:
        self._products = np.zeros((1, 1))

    def push(self, block: Array) -> None:
        """Takes [samples, channels]."""
        centred = block.T - block.T.mean(axis=1, keepdims=True)
        self._products = self._products + centred @ centred.T

    def first_pair(self) -> list[int]:
        levels = np.sqrt(self._products.diagonal())
        alike = np.abs(self._products) > _COPY_CORRELATION * np.outer(levels, levels)
        return next(iter(np.argwhere(np.triu(alike, 1)).tolist()), [])
