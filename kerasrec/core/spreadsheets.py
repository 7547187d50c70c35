"""Keeps a text from being run as a formula when a table is opened in a spreadsheet."""

import re

# What a spreadsheet would work out. Where it cuts cells at ";", any of those starts a cell too.
_FORMULA = re.compile(r"^(?=\s*[-+=@]|[\t\r])|(?<=[;\t\r\n])(?=[=@]|[-+][^\s\d]*[(|!])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def as_text_cell(text: str) -> str:
    """Puts an apostrophe before whatever would start a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)
