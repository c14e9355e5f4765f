"""Pictures of a recording."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.extras import installed
from voxport.runtime.buffers import Framer
from voxport.spans import Segment, Turn
from voxport.storage import prepare_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_COLUMNS = 2000
_PEAKS_PER_SECOND = 50


def check_target(path: Path, *, several: bool) -> None:
    installed("matplotlib")
    if several and path.suffix.lower() in _SUFFIXES:
        raise InputError("with several recordings, `plot` takes a folder for their pictures.")
    if not several and (path.suffix.lower() not in _SUFFIXES or path.is_dir()):
        raise InputError(f"`plot` takes a file that ends in {', '.join(_SUFFIXES)}, not {path}.")
    prepare_output(path if several else path.parent)


class Envelope:
    """The peaks of a waveform, in far less memory than its samples."""

    def __init__(self, rate: int) -> None:
        size = rate // _PEAKS_PER_SECOND
        self._framer, self._peaks = Framer(size, size, 1000), [np.zeros(0, np.float32)]

    def push(self, block: Array) -> None:
        self._peaks += map(self._peaks_of, self._framer.push(block))

    def columns(self) -> Array:
        peaks = np.concatenate([*self._peaks, *map(self._peaks_of, self._framer.finish())])
        edges = np.unique(np.linspace(0, len(peaks), _COLUMNS, endpoint=False, dtype=int))
        return np.maximum.reduceat(peaks, edges) if len(peaks) else peaks

    def _peaks_of(self, chunk: Array) -> Array:
        peaks: Array = np.abs(self._framer.cut(chunk)).max(axis=1)
        return peaks


def timeline(title: str, peaks: Array, extent: Segment, spans: Sequence[Segment | Turn]) -> Figure:
    """The waveform above one lane for each speaker."""
    from matplotlib.figure import Figure

    lanes: dict[str, list[tuple[float, float]]] = {}
    for span in spans:
        label = span.speaker if isinstance(span, Turn) else "speech"
        lanes.setdefault(label, []).append((span.start, span.end - span.start))
    lanes = dict(sorted(lanes.items()))
    heights = [1.5, min(0.3 * len(lanes) + 0.1, 30)]
    figure = Figure((12, sum(heights) + 1), layout="constrained")
    wave, rows = figure.subplots(2, sharex=True, height_ratios=heights)
    wave.fill_between(np.linspace(*extent, len(peaks)), -peaks, peaks, color="0.45", linewidth=0)
    wave.set_title(title, parse_math=False, loc="left")
    for place, bars in enumerate(lanes.values()):
        rows.broken_barh(bars, (place - 0.4, 0.8), color=f"C{place % 10}", linewidth=0)
    rows.set_yticks(range(len(lanes)), [*lanes], parse_math=False)
    rows.set(xlabel="seconds", ylim=(max(len(lanes), 1) - 0.5, -0.5))
    rows.set_xlim(extent.start, max(extent.end, extent.start + 0.01))
    return figure


class Thinned:
    """Evenly spaced rows of a matrix that arrives in blocks: enough of them to draw it."""

    def __init__(self, width: int) -> None:
        self.rows, self.count, self._step = np.zeros((0, width), np.float32), 0, 1

    def push(self, block: Array) -> Array:
        self.rows = np.concatenate([self.rows, block[-self.count % self._step :: self._step]])
        self.count += len(block)
        while len(self.rows) > 2 * _COLUMNS:
            self.rows, self._step = self.rows[::2], 2 * self._step
        return block


def spectrogram(title: str, features: Thinned) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure((12, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, parse_math=False, loc="left")
    axes.set(xlabel="frames", ylabel="features")
    if features.count:
        shown = features.rows.T
        extent = (0, features.count, 0, len(shown))
        figure.colorbar(axes.imshow(shown, aspect="auto", origin="lower", extent=extent))
    return figure


def rendered(figure: Figure, suffix: str) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may hold letters that the font lacks
        figure.savefig(content := io.BytesIO(), format=suffix[1:].lower())
    return content.getvalue()
