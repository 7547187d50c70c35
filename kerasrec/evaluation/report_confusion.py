"""A confusion matrix in a form that can be read, whether it has 2 classes or thousands."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from kerasrec.viewing import page
from kerasrec.viewing.wording import share, short

_MOST_PAIRS = 15
_LARGEST_MAP = 600
_RIGHT, _WRONG = (59, 125, 216), (216, 72, 59)


class Cell(NamedTuple):
    """`shade` is a CSS colour, and `title` says in full the count that `text` shortens."""

    text: str
    shade: str
    title: str


class Confusion(NamedTuple):
    """The table of the classes that are confused most, which may be all of them.

    Attributes:
        hidden: How many classes the table leaves out. If any, `picture` shows the whole matrix.
        pairs: The commonest confusions, each as its classes, count and share of the truth.
    """

    names: list[str]
    rows: list[list[Cell]]
    hidden: int
    picture: str
    pairs: list[list[str]]


def confusion_of(counts: np.ndarray, names: Sequence[str], most_classes: int) -> Confusion:
    totals = counts.sum(axis=1)
    rows, columns = np.nonzero(counts)
    rows, columns = rows[rows != columns], columns[rows != columns]
    # Of confusions that are equally common, that of the smaller class matters more.
    order = np.lexsort((totals[rows], -counts[rows, columns]))[: most_classes**2]
    commonest = list(zip(rows[order].tolist(), columns[order].tolist(), strict=True))
    shown = list(range(len(names)))
    if len(names) > most_classes:
        ranked = [n for pair in commonest for n in pair] + np.flatnonzero(totals).tolist()
        shown = sorted([*dict.fromkeys(ranked)][:most_classes])

    def cell(row: int, column: int) -> Cell:
        count, total = int(counts[row, column]), int(totals[row])
        red, green, blue = _RIGHT if row == column else _WRONG
        shade = f"rgb({red} {green} {blue} / {0.7 * _depth(count / (total or 1)):.2f})"
        return Cell(short(count, 2), shade, f"{count:,}, {share(count, total)} of the row")

    return Confusion(
        [names[n] for n in shown],
        [[cell(row, column) for column in shown] for row in shown],
        len(names) - len(shown),
        _heat_map(counts, rows, columns) if len(shown) < len(names) else "",
        [
            [f"{names[n]} → {names[m]}", f"{counts[n, m]:,}", share(counts[n, m], totals[n])]
            for n, m in commonest[:_MOST_PAIRS]
        ],
    )


def _depth(part: float | np.ndarray) -> np.ndarray:
    """How deep a colour a share gets. A few mistakes must show beside many right answers."""
    return np.where(part > 0, 0.12 + 0.88 * np.sqrt(part), 0)


def _heat_map(counts: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> str:
    """A pixel for each cell, or for the deepest of a block. The cells given are the wrong ones."""
    block = -(-len(counts) // _LARGEST_MAP)
    totals, every = np.maximum(counts.sum(axis=1), 1), np.arange(len(counts))
    side = -(-len(counts) // block)
    pixels = np.zeros((side, side, 4), np.uint8)
    for colour, down, across in ((_WRONG, rows, columns), (_RIGHT, every, every)):
        depths = np.zeros((side, side))
        np.maximum.at(depths, (down // block, across // block), counts[down, across] / totals[down])
        pixels[depths > 0, :3] = colour
        pixels[depths > 0, 3] = 60 + 195 * np.sqrt(depths[depths > 0])
    return page.data_url(Image.fromarray(pixels), "png")
