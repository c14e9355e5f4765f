"""Verdicts as one HTML page that needs nothing else: no script, no font and no picture file."""

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np

from voxport.arrays import Array
from voxport.console import printable, without_blank_columns
from voxport.metadata.parity import percent
from voxport.verify import report
from voxport.verify.report_data import LEVELS, ReportData, Trace
from voxport.verify.verdict import Verdict

_WIDTH, _WAVE, _CURVES = 1000, 50, 90


def page(results: Sequence[tuple[Verdict, ReportData | None]]) -> str:
    verdicts = [verdict for verdict, _ in results]
    headline = report.headline(verdicts)
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    costs = [
        (str(v.file), v.precision, f"{e.size / 1000:,.0f} KB", f"{e.real_time_factor * 1000:.3g}")
        for v, e in results
        if e
    ]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">",
        f"<title>{_text(headline)}</title><style>{style}</style>",
        _tag("h1", headline, "pass" if all(v.passed for v in verdicts) else "fail"),
        _list(report.problems(verdicts)),
        _table(*without_blank_columns(report.COLUMNS, report.rows(verdicts))),
        *(_section(verdict, data) for verdict, data in results),
        _tag("h2", "Sizes and speeds") * bool(costs),
        _table(("file", "precision", "size", "ms per second of audio, as measured here"), costs),
    ]
    return "\n".join([*parts, "</html>\n"])


def _section(verdict: Verdict, data: ReportData | None) -> str:
    parts = [
        _tag("h2", str(verdict.file), "pass" if verdict.passed else "fail"),
        _list(report.remarks(verdict)),
        _table(report.FINDING_COLUMNS, report.finding_rows(verdict)),
    ]
    if data:
        is_cosine = any(parity.min_cosine is not None for parity in verdict.parity)
        quantity = "cosine with the reference" if is_cosine else "probability of speech"
        parts += [_figure(trace, data.rate, quantity) for trace in data.traces]
        parts += [_levels(data)]
        if data.metadata:
            table = _table(("key", "value"), data.metadata.items())
            parts += [f"<details><summary>Metadata</summary>{table}</details>"]
    return f"<section>{''.join(parts)}</section>"


def _figure(trace: Trace, rate: int, quantity: str) -> str:
    frames, seconds, top = trace.frames, len(trace.samples) / rate, _WAVE + 8
    edges = np.linspace(0, len(trace.samples), _WIDTH, endpoint=False, dtype=int)
    peaks = np.maximum.reduceat(np.abs(trace.samples), edges)
    peaks = peaks / (peaks.max() or 1) * _WAVE / 2
    across = np.arange(_WIDTH)
    outline = _points(np.r_[across, across[::-1]], _WAVE / 2 + np.r_[-peaks, peaks[::-1]])
    # Where windows overlap, a column shows their mean.
    columns = (frames.seconds / seconds * _WIDTH).astype(int)
    filled, members, counts = np.unique(columns, return_inverse=True, return_counts=True)
    shapes = [
        f'<rect class="flip" x="{x}" y="0" width="1.2" height="{top + _CURVES}"/>'
        for x in np.unique(columns[frames.flipped]).tolist()
    ]
    shapes.append(f'<polygon class="wave" points="{outline}"/>')
    for level in (0, 0.5, 1):
        y = top + (1 - level) * _CURVES
        shapes += [f'<path class="grid" d="M0 {y}H{_WIDTH}"/>', _label(-16, y + 4, str(level))]
    for kind, values in (("original", frames.wanted), ("export", frames.got)):
        heights = (1 - np.bincount(members, values) / counts).clip(0, 1) * _CURVES
        shapes.append(f'<polyline class="{kind}" points="{_points(filled, top + heights)}"/>')
    for share in np.linspace(0, 1, 7):
        time = f"{trace.start + share * seconds:.1f} s"
        shapes.append(_label(share * _WIDTH, top + _CURVES + 16, time))
    flips = f"{frames.flipped.sum():,} of {len(frames.flipped):,} decisions differ"
    legend = " ".join(
        _tag("span", *key)
        for key in (("reference", "original"), ("export", "export"), (flips, "flip"))
    )
    return (
        f"<figure><figcaption>{_text(trace.name)}: {quantity} {legend}</figcaption>"
        f'<svg role="img" aria-label="{flips}" viewBox="-32 0 {_WIDTH + 60} {top + _CURVES + 22}">'
        f"{''.join(shapes)}</svg></figure>"
    )


def _levels(data: ReportData) -> str:
    names = [f"{low} to {low + 10} dB" for low in LEVELS]
    names[0], names[-1] = f"under {LEVELS[1]} dB", f"over {LEVELS[-1]} dB"
    rows = [
        (name, f"{count:,.0f}", f"{errors / count:.1e}", percent(flips / count))
        for name, (count, errors, flips) in zip(names, data.levels.T.tolist(), strict=True)
        if count
    ]
    columns = ("level, of full scale", "frames", "mean error", "flips")
    return _tag("h3", "Error by signal level") + _table(columns, rows) if rows else ""


def _label(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="middle">{text}</text>'


def _points(xs: Array, ys: Array) -> str:
    return " ".join(f"{x},{y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))


def _text(text: str) -> str:
    return escape(printable(text))


def _tag(name: str, text: str, kind: str = "") -> str:
    return (
        f'<{name} class="{kind}">{_text(text)}</{name}>'
        if kind
        else f"<{name}>{_text(text)}</{name}>"
    )


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>" if items else ""


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    head = "".join(_tag("th", column) for column in columns)
    return f'<div class="table"><table><tr>{head}</tr>{body}</table></div>' if body else ""
