"""Users' text made safe for a line or a page, and counts in words."""

import html

from kerasrec.core.errors import printable


def one_line(text: object) -> str:
    """The text with every control character spelt out, line breaks too."""
    return printable(str(text)).replace("\n", "\\n")


def as_html(text: object) -> str:
    return html.escape(one_line(text))


def counted(count: int, thing: str, ending: str = "s") -> str:
    return f"{count:,} {thing}{'' if count == 1 else ending}"
