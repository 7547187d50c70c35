"""Users' text made safe for a line or a page, and counts in words."""

import html

from kerasrec.core.errors import printable

_MOST_LETTERS = 2000


def one_line(text: object) -> str:
    """The text with every control character spelt out, line breaks too."""
    return printable(str(text)).replace("\n", "\\n")


def as_html(text: object) -> str:
    return html.escape(one_line(text))


def counted(count: int, thing: str, ending: str = "s") -> str:
    return f"{count:,} {thing}{'' if count == 1 else ending}"


def cut(text: str, most: int = _MOST_LETTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def short(number: float, digits: int) -> str:
    """A number in few letters, such as 31.9k. One below 10,000 keeps four digits."""
    rounded = float(f"{number:.{digits}g}")
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= 1e4 and size <= abs(rounded) < 1e12:
            return f"{rounded / size:g}{letter}"
    return f"{number:.4g}"


def share(count: float, total: float) -> str:
    """A percentage that is 0 only for none."""
    text = f"{count / (total or 1):.1%}"
    return "<0.1%" if count and text == "0.0%" else text
