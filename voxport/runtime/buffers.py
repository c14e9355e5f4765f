"""Buffers that regroup blocks of audio into windows, and windows back into frames."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from voxport.arrays import Array
from voxport.spans import Segment, Turn


class Framer:
    """Gives chunks that each hold up to `count` whole windows of `size`, one every `hop`.

    `lead_in` zeros precede the recording, and `lead_out` zeros follow it. Unless `eager`, it waits
    for all `count` windows, so the chunks do not depend on how the recording was cut into blocks.
    """

    def __init__(
        self,
        size: int,
        hop: int,
        count: int,
        *,
        lead_in: int = 0,
        lead_out: int = 0,
        eager: bool = False,
    ) -> None:
        self.size, self.hop, self._count, self._lead_out = size, hop, count, lead_out
        self._needed = size if eager else size + (count - 1) * hop
        self._pending = np.zeros(lead_in, np.float32)
        self._covered = lead_in  # how much of `_pending` needs no further window

    def push(self, block: Array) -> Iterator[Array]:
        self._pending = np.concatenate([self._pending, block]) if len(self._pending) else block
        while len(self._pending) >= self._needed:
            count = min(self._count, (len(self._pending) - self.size) // self.hop + 1)
            chunk = self._pending[: self.size + (count - 1) * self.hop]
            self._pending, self._covered = self._pending[count * self.hop :], self.size - self.hop
            yield chunk

    def finish(self) -> Iterator[Array]:
        """Zeros follow the recording as far as the first window that reaches its end."""
        yield from self.push(np.zeros(self._lead_out, np.float32))
        if len(self._pending) > self._covered:
            short = self.size - len(self._pending)
            yield np.pad(self._pending, (0, max(short, short % self.hop)))

    def whole(self, samples: Array) -> Iterator[Array]:
        yield from self.push(samples)
        yield from self.finish()

    def cut(self, chunk: Array) -> Array:
        """[windows, size]"""
        windows = np.lib.stride_tricks.sliding_window_view(chunk, self.size)
        return np.ascontiguousarray(windows[:: self.hop])


class OverlapAdd:
    """The Hamming-weighted mean of windows that start every `hop` frames, which may be a fraction.
    Each start is rounded on its own, so that no error builds up over a long recording."""

    def __init__(self, frames: int, hop: float, columns: int) -> None:
        self._weights, self._hop = np.hamming(frames)[:, None], hop
        self._sums = np.zeros((frames + int(hop) + 1, columns + 1))
        self._windows = 0

    def start_of(self, window: int) -> int:
        return round(window * self._hop)

    def push(self, window: Array) -> Array:
        """Adds a [frames, columns] window, and gives the frames that no later one reaches."""
        self._sums[: len(window), :-1] += self._weights * window
        self._sums[: len(window), -1:] += self._weights
        self._windows += 1
        return self._take(self.start_of(self._windows) - self.start_of(self._windows - 1))

    def finish(self) -> Array:
        return self._take(int(np.count_nonzero(self._sums[:, -1])))

    def _take(self, count: int) -> Array:
        done, rest = self._sums[:count], self._sums[count:]
        self._sums = np.concatenate([rest, np.zeros_like(done)])
        return done[:, :-1] / np.maximum(done[:, -1:], np.finfo(float).tiny)


class AudioBuffer:
    """The part of a recording that may still be wanted."""

    def __init__(self, rate: int) -> None:
        self.rate, self._first = rate, 0
        self._blocks: deque[Array] = deque()

    def push(self, block: Array) -> None:
        self._blocks.append(block)

    def forget_before(self, seconds: float) -> None:
        while self._blocks and self._first + len(self._blocks[0]) < seconds * self.rate:
            self._first += len(self._blocks.popleft())

    def excerpt(self, span: Segment | Turn) -> Array:
        start, end = (round(time * self.rate) - self._first for time in span[:2])
        parts = [np.zeros(0, np.float32)]
        for block in self._blocks:
            parts.append(block[max(start, 0) : max(end, 0)])
            start, end = start - len(block), end - len(block)
        return np.concatenate(parts)
