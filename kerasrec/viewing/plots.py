"""Plots as inline SVG. They hold numbers and fixed words only."""

import math
from collections.abc import Sequence

import numpy as np

from kerasrec.features.sample import MOST_DOTS, Bars, Histogram, Plot
from kerasrec.viewing.wording import short

_WIDTH, _HEIGHT = 330, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 312, 18, 160
_MOST_BARS = 40
_ENDS_AND_MIDDLE = (0, "start"), (0.5, "middle"), (1, "end")


def drawn(plot: Plot) -> str | None:
    """None if it would show one point or one bar, which the table of splits says better."""
    if isinstance(plot, Histogram):
        return histogram(*plot[1:]) if np.ptp(plot.values) else None
    if isinstance(plot, Bars):
        return bars(*plot[1:]) if plot.least < plot.most else None
    return size_scatter(plot.sizes) if len(plot.sizes) > 1 else None


def histogram(values: np.ndarray, unit: str, limit: int | None = None) -> str:
    """Counts whole numbers in bins, and marks the `limit` past which they are cut."""
    # One huge value would squeeze all the others into the first bar, so the last takes the tail.
    end = int(min(values.max(), 2 * max(np.quantile(values, 0.99), 1))) + 1
    step = math.ceil(end / _MOST_BARS)
    counts = np.bincount(np.minimum(values, end - 1) // step)
    x_end, y_end = len(counts) * step, int(counts.max())
    marks = []
    for position, count in enumerate(counts.tolist()):
        first = position * step
        last = int(values.max()) if position == len(counts) - 1 else first + step - 1
        left, right = _x(first, x_end), _x(first + step, x_end)
        top = min(_y(count, y_end), _BOTTOM - bool(count))
        span = f"{first:,}" if first == last else f"{first:,} to {last:,}"
        marks.append(
            f'<rect x="{left + 0.4:.1f}" y="{top:.1f}" width="{right - left - 0.8:.1f}" '
            f'height="{_BOTTOM - top:.1f}"><title>{span} {unit}: {count:,}</title></rect>'
        )
    if limit and limit < x_end:
        x = _x(limit + 1, x_end)
        marks.append(f'<path class="limit" d="M{x:.1f} {_TOP - 4}V{_BOTTOM}"/>')
        marks.append(_text(max(x, 150), _TOP - 7, f"max_length {limit:,}", "end"))
    title = unit if values.max() < end else f"{unit} (the last bar: up to {values.max():,})"
    # A bar of one value has that value under its middle.
    return _plot(marks, x_end, title, y_end, "examples", 0.5 if step == 1 else 0)


def bars(counts: Sequence[int], least: float, most: float) -> str:
    """Draws counts of equal bins that run from `least` to `most`."""
    x_end, y_end, edges = len(counts), max(counts), np.linspace(least, most, len(counts) + 1)
    marks = []
    for position, count in enumerate(counts):
        left, top = _x(position, x_end), min(_y(count, y_end), _BOTTOM - bool(count))
        marks.append(
            f'<rect x="{left + 0.4:.1f}" y="{top:.1f}" width="{_x(1, x_end) - _LEFT - 0.8:.1f}" '
            f'height="{_BOTTOM - top:.1f}"><title>{edges[position]:.6g} to '
            f"{edges[position + 1]:.6g}: {count:,}</title></rect>"
        )
    for share, anchor in _ENDS_AND_MIDDLE:
        words = f"{least + share * (most - least):,.6g}"
        marks.append(_text(_x(share, 1), _BOTTOM + 15, words, anchor))
    return _plot(marks, None, "value", y_end, "examples")


def size_scatter(image_sizes: Sequence[Sequence[int]]) -> str:
    """A dot for each (height, width, count), larger the commoner it is."""
    heights, widths, counts = np.transpose(image_sizes)
    x_end, y_end = 1.1 * widths.max(), 1.1 * heights.max()
    marks = [
        f'<circle cx="{_x(width, x_end):.1f}" cy="{_y(height, y_end):.1f}" '
        f'r="{2 + 6 * math.sqrt((count - 1) / max(counts.max(), 20)):.1f}">'
        f"<title>{height:d} x {width:d}: {count:,}</title></circle>"
        for height, width, count in image_sizes
    ]
    return _plot(marks, x_end, "width", y_end, "height")


def curve(recalls: np.ndarray, precisions: np.ndarray) -> str:
    """Precision against recall, small enough that every class can have one."""
    left, top, side = 28, 6, 112
    xs, ys = (
        left + side * np.append(0, recalls),
        top + side * (1 - np.append(precisions[0], precisions)),
    )
    # Each precision holds for the recalls up to its own.
    steps = "".join(dict.fromkeys(f"V{y:.0f}H{x:.0f}" for x, y in zip(xs, ys, strict=True)))
    parts = [
        f'<path class="rule" fill="none" d="M{left} {top}h{side}v{side}h-{side}z"/>',
        f'<path class="curve" d="M{left} {ys[0]:.0f}{steps}"/>',
        _text(left - 4, top + 8, "1", "end"),
        _text(left - 4, top + side + 12, "0", "end"),
        _text(left + side, top + side + 12, "1", "end"),
        _text(left + side / 2, top + side + 13, "recall"),
        f'<g transform="rotate(-90)">{_text(-top - side / 2, left - 7, "precision")}</g>',
    ]
    return _svg(parts, "precision by recall", left + side + 4, top + side + 18)


def guesses_by_truth(truths: np.ndarray, guesses: np.ndarray) -> str:
    """A dot for each of an even sample of examples, and the line on which right guesses lie."""
    least = float(min(truths.min(), guesses.min()))
    span = float(max(truths.max(), guesses.max())) - least or 1
    some = slice(None, None, len(truths) // MOST_DOTS + 1)
    marks = [
        f'<circle cx="{_x(x - least, span):.0f}" cy="{_y(y - least, span):.1f}" r="2"/>'
        for x, y in zip(truths[some].tolist(), guesses[some].tolist(), strict=True)
    ]
    for share, anchor in _ENDS_AND_MIDDLE:
        words, y = short(least + share * span, 4), _y(share, 1)
        marks.append(f'<path class="rule" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        marks += (
            _text(_x(share, 1), _BOTTOM + 15, words, anchor),
            _text(_LEFT - 5, y + 4, words, "end"),
        )
    marks.append(f'<path class="limit" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"/>')
    return _plot(marks, None, "truth", None, "guess")


def _plot(
    marks: list[str],
    x_end: float | None,
    x_title: str,
    y_end: float | None,
    y_title: str,
    shift: float = 0,
) -> str:
    """For an axis with no end, the marks hold their own ticks."""
    x_ticks = (
        {n: _x(n + shift, x_end) for n in _ticks(x_end) if n + shift <= x_end} if x_end else {}
    )
    y_ticks = {n: _y(n, y_end) for n in _ticks(y_end)} if y_end else {}
    parts = [
        *(f'<path class="rule" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>' for y in y_ticks.values()),
        *(_text(_LEFT - 5, y + 4, f"{n:,}", "end") for n, y in y_ticks.items()),
        *(_text(x, _BOTTOM + 15, f"{n:,}") for n, x in x_ticks.items()),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_title),
        f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 10, y_title)}</g>',
        *marks,
    ]
    return _svg(parts, f"{y_title} by {x_title}", _WIDTH, _HEIGHT)


def _svg(parts: list[str], title: str, width: int, height: int) -> str:
    return (
        f'<svg role="img" aria-label="{title}" viewBox="0 0 {width} {height}" '
        f'width="{width}">{"".join(parts)}</svg>'
    )


def _ticks(end: float) -> range:
    power = 10 ** max(math.floor(math.log10(end / 5)), 0)
    step = next(power * factor for factor in (1, 2, 5, 10) if end / (power * factor) <= 5)
    return range(0, int(end) + 1, step)


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{words}</text>'


def _x(value: float, end: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * value / end


def _y(value: float, end: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * value / end
