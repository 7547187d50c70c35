"""Plots as inline SVG. They hold numbers and fixed words only."""

import math
from collections.abc import Sequence

import numpy as np

_WIDTH, _HEIGHT = 330, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 312, 18, 160
_MOST_BARS = 40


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
    for share, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        words = f"{least + share * (most - least):,.6g}"
        marks.append(_text(_x(share, 1), _BOTTOM + 15, words, anchor))
    return _plot(marks, None, "value", y_end, "examples")


def size_scatter(image_sizes: Sequence[Sequence[int]]) -> str:
    """A dot for each (height, width, count), larger the commoner it is."""
    heights, widths, counts = np.transpose(image_sizes)
    x_end, y_end = 1.1 * widths.max(), 1.1 * heights.max()
    marks = [
        f'<circle cx="{_x(width, x_end):.1f}" cy="{_y(height, y_end):.1f}" '
        f'r="{2 + 6 * math.sqrt(count / counts.max()):.1f}">'
        f"<title>{height:d} x {width:d}: {count:,}</title></circle>"
        for height, width, count in image_sizes
    ]
    return _plot(marks, x_end, "width", y_end, "height")


def _plot(
    marks: list[str],
    x_end: float | None,
    x_title: str,
    y_end: float,
    y_title: str,
    shift: float = 0,
) -> str:
    """With no `x_end`, the marks hold their own ticks."""
    x_ticks = (
        {n: _x(n + shift, x_end) for n in _ticks(x_end) if n + shift <= x_end} if x_end else {}
    )
    parts = [
        *(f'<path class="grid" d="M{_LEFT} {_y(n, y_end):.1f}H{_RIGHT}"/>' for n in _ticks(y_end)),
        *(_text(_LEFT - 5, _y(n, y_end) + 4, f"{n:,}", "end") for n in _ticks(y_end)),
        *(_text(x, _BOTTOM + 15, f"{n:,}") for n, x in x_ticks.items()),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_title),
        f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 10, y_title)}</g>',
        *marks,
    ]
    return (
        f'<svg role="img" aria-label="{y_title} by {x_title}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}">{"".join(parts)}</svg>'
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
