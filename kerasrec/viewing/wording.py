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


def cut(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]}..."


def share(count: float, total: float) -> str:
    """A percentage that is 0 only for none."""
    text = f"{count / (total or 1):.1%}"
    return "<0.1%" if count and text == "0.0%" else text
