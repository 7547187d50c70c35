"""Keeps a text from being run as a formula when a table is opened in a spreadsheet."""

import re

# The tables beside a file of this name hold `guarded` cells. The number is the guard's version.
GUARD_MARKER = ".kerasrec-guarded-1"

# What a spreadsheet would work out. Where it cuts cells at ";", any of those starts a cell too.
_AT_START, _WITHIN, _CUT = r"\s*[-+=@]|[\t\r]", r"[=@]|[-+][^\s\d;]*[(|!]", r"(?<=[;\t\r\n])"
_FORMULA = re.compile(rf"^(?={_AT_START})|{_CUT}(?={_WITHIN})")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
# The same places, with any apostrophes that stand there already.
_FIRST, _LATER = rf"(?='*(?:{_AT_START}))", rf"(?='*(?:{_WITHIN}))"
_GUARD_FIRST, _GUARD_LATER = re.compile(rf"\A{_FIRST}"), re.compile(_CUT + _LATER)
_UNDO_FIRST, _UNDO_LATER = re.compile(rf"\A'{_FIRST}"), re.compile(rf"{_CUT}'{_LATER}")


def as_text_cell(text: str) -> str:
    """Puts an apostrophe before whatever would start a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def guarded(text: str) -> str:
    """As `as_text_cell`, but a text's own apostrophe there gets one too, so it can be undone."""
    return text if _NUMBER.fullmatch(text) else _GUARD_FIRST.sub("'", _GUARD_LATER.sub("'", text))


def unguarded(cell: str) -> str:
    return _UNDO_LATER.sub("", _UNDO_FIRST.sub("", cell)) if "'" in cell else cell
