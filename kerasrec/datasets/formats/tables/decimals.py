"""Numbers as people write them: with a decimal point or comma, and with thousands set apart."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, label_lists

_OTHER_MARK = {".": ",", ",": "."}
_PLAIN = re.compile(r"[-+]?(?:\d+|\d*([.,])\d+|\d+[.,])(?:[eE][-+]?\d+)?", re.ASCII)
# A negative number as accountants write it. "(1,2)" is a list.
_IN_ACCOUNTS = re.compile(r"\((\d[\d,]*\.\d+|\d+)\)|(\d[\d.,]*)-", re.ASCII)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", re.ASCII)


def is_number(cell: Any) -> bool:
    if not isinstance(cell, str) or len(cell) > 63:
        return False
    return bool(_PLAIN.fullmatch(text := _tidied(cell)) or _GROUPED.fullmatch(text))


def _tidied(cell: str) -> str:
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    text = cells.without_currency(text)[0].strip()
    negative = text.endswith((")", "-")) and _IN_ACCOUNTS.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


class Reader:
    """Turns cells into floats. What is no number is left as it is, for the feature to report.

    Args:
        every_cell: Streams all the values. It is called only for cells such as `1,200` and `$5`.
        separator: The table's, or "" if its file has typed numbers.
    """

    def __init__(self, every_cell: Callable[[], Iterable[Any]], separator: str) -> None:
        self._every_cell, self._separator = every_cell, separator

    def __call__(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return [*map(self, cell)] if isinstance(cell, tuple) else cell
        if _PLAIN.fullmatch(cell) and not _EITHER.fullmatch(cell):
            return float(cell.replace(",", "."))
        text, currency = _tidied(cell), cells.without_currency(cell)[1]
        if currency and currency != self._usual_currency:
            message = f"{brief(cell)} has another unit than most values. Convert it."
            raise Unusable("bad value", message)
        if either := _EITHER.fullmatch(text):
            return self._either(text, either[1])
        if _PLAIN.fullmatch(text):
            return float(text.replace(",", "."))
        if grouped := _GROUPED.fullmatch(text):
            return float(text.replace(grouped[1], "").replace(",", "."))
        return label_lists.items_of(text) if label_lists.is_list(text) else cell

    def _either(self, text: str, mark: str) -> float:
        small, large = float(text.replace(mark, ".")), float(text.replace(mark, ""))
        is_decimal = (mark == "." and not self._separator) or self._marks_decimals[mark]
        if is_decimal is None:
            raise Unusable(
                "ambiguous number",
                f"{brief(text)} could be {small:g} or {large:g}, and the other values do not tell. "
                f"Edit the file, and write it as {text}0 for the first or as "
                f"{text}{_OTHER_MARK[mark]}00 for the second. Where all the values are written "
                "alike, one such cell settles the rest.",
            )
        return small if is_decimal else large

    @functools.cached_property
    def _usual_currency(self) -> str:
        signs = Counter(cells.without_currency(c)[1] for c in self._every_cell() if is_number(c))
        return max(signs, key=signs.__getitem__, default="")

    @functools.cached_property
    def _marks_decimals(self) -> dict[str, bool | None]:
        """For each mark, whether it stands before decimals. None if the values do not show it."""
        seen: Counter[str] = Counter()
        for text in (_tidied(cell) for cell in self._every_cell() if isinstance(cell, str)):
            if found := _EITHER.fullmatch(text):
                seen[f"either{found[1]}"] += 1
                seen[f"round{found[1]}"] += text.endswith("00")
            elif found := _PLAIN.fullmatch(text):
                seen[f"decimal{found[1]}" if found[1] else "whole"] += 1
            elif found := _GROUPED.fullmatch(text):
                seen[f"thousands{found[1]}"] += 1
        return {mark: self._judged(mark, seen) for mark in _OTHER_MARK}

    def _judged(self, mark: str, seen: Counter[str]) -> bool | None:
        own, count = seen[f"decimal{mark}"], seen[f"either{mark}"]
        other, grouped = seen[f"decimal{_OTHER_MARK[mark]}"], seen[f"thousands{mark}"]
        if own:
            return True if own > 10 * (other + grouped) else None
        if grouped or other > count:
            return False
        if mark == "," and self._separator == ";":
            # Semicolons are used where the comma is the decimal mark.
            return True if count > max(seen["round,"], 2) and not (seen["whole"] or other) else None
        # A point is a decimal point, unless the values look like prices such as 950 and 1.200.
        is_odd = other or self._separator == ";" or seen["round."] == count > 2
        return True if mark == "." and not (is_odd or (seen["whole"] and count > 2)) else None
