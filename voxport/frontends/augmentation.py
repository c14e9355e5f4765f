"""SpecAugment, for training data."""

from collections.abc import Callable, Iterator

import numpy as np

from voxport.arrays import Array

_WARP_FRAMES = 5
_MASKS = 2
_MAX_BANDS_SHARE, _MAX_FRAMES, _MAX_FRAMES_SHARE = 0.25, 40, 0.2
_BLOCK_FRAMES = 2048


def spec_augment(
    read: Callable[[int, int], Array],
    count: int,
    mean: float,
    mels: int,
    random: np.random.Generator,
) -> Iterator[Array]:
    """A time warp, then two masks in frequency and two in time, which hold the overall `mean`.
    `read` gives a range of the `count` frames, and the result comes in blocks."""
    before_warp = after_warp = [0, count - 1]
    if count > 2 * _WARP_FRAMES + 2:
        centre = int(random.integers(_WARP_FRAMES + 1, count - _WARP_FRAMES - 1))
        moved = centre + int(random.integers(-_WARP_FRAMES, _WARP_FRAMES + 1))
        before_warp, after_warp = [0, centre, count - 1], [0, moved, count - 1]

    def masks(size: int, widest: int) -> list[tuple[int, int]]:
        widths = random.integers(widest + 1, size=_MASKS)
        return [(start := int(random.integers(size - w + 1)), start + w) for w in widths]

    bands = masks(mels, int(mels * _MAX_BANDS_SHARE))
    times = masks(count, min(_MAX_FRAMES, int(count * _MAX_FRAMES_SHARE)))
    for first in range(0, count, _BLOCK_FRAMES):
        rows = np.arange(first, min(first + _BLOCK_FRAMES, count))
        places = np.interp(rows, after_warp, before_warp)
        before, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
        after, low = np.minimum(before + 1, count - 1), before[0]
        frames = read(low, after[-1] + 1)
        warped = frames[before - low] * (1 - share) + frames[after - low] * share
        for start, end in bands:  # in a stack of frames, each one loses the same bands
            warped.reshape(len(rows), -1, mels)[:, :, start:end] = mean
        for start, end in times:
            warped[(start <= rows) & (rows < end)] = mean
        yield warped
