"""Columns that pass for texts and are something else."""

import re
from collections.abc import Sequence

from kerasrec.datasets.formats.tables import cells, columns, pixels
from kerasrec.datasets.formats.tables.table import Table

_ARRAYS = "Save them as arrays with `numpy.savez`, and load that"
_ADDRESSES = "the URLs of images. Download them, and name the files in the table"
_IDS = (
    "names or ids. If they name images, put those in the table's folder, or load it as "
    '"image_table" with `images=`'
)
_CATEGORIES = "a few categories"
_FILE = r"txt|wav|mp3|flac|ogg|mp4|avi|np[yz]|dcm|nii|gz|pdf|xml|json|mat|bin|pt|h5|docx?"
# What no column of texts holds, whatever its name.
_NEVER = {
    "images in base64. Save each as a file, and name the files in the table": (
        r"(b')?(data:image/|/9j/|iVBORw0|R0lGOD|UklGR)[\w+/=;,\s-]{30}.*"
    ),
    _ADDRESSES: (
        r"(?i:https?://\S+(\.(jpe?g|png|gif|webp|bmp|tiff?)|[?&](fm|format)=(jpe?g|png))([?&#]\S*)?)"
    ),
    "the paths of files": rf"(?i:(?!https?:)(\S+|(\w:|\.*)[\\/].*)\.({_FILE}))",
}
_SELDOM = {
    "dates or times": r"\d+[-/.:]\d+[-/.:]\d+([ T][\d:.+Z -]+([AP]M|UTC)?)?",
    "numbers": r"[-+$€£(\[]*\d[\d\s.,;eE%+()\[\]-]*",
    _IDS: r"(?a:(?=.*\d)[\w/\\.-]{1,100})",
}
_LISTS = "lists of numbers, such as the pixels of images that are not grey squares, or vectors"


def kind_of(table: Table, position: int) -> str | None:
    """Returns what a column seems to hold, or None if it may be text."""
    values = table.values(position)
    if cells.mostly(cells.is_number_list, values):
        return f"{_LISTS}. {_ARRAYS}"
    values = [str(value)[:300] for value in values]
    name = table.plain_names[position] if table.names else ""
    if re.search("image|img|photo|picture|thumb", name) and cells.mostly(_is_address, values):
        return _ADDRESSES
    for kind, pattern in (_NEVER if name in cells.TEXT_NAMES[0] else _NEVER | _SELDOM).items():
        if cells.mostly(re.compile(pattern, re.DOTALL).fullmatch, values, 0.9):
            return kind
    return _CATEGORIES if _are_categories(table, position) else None


def _are_categories(table: Table, position: int) -> bool:
    """Whether a column of a few names was taken for the text only because the rest are numbers."""
    values = [*map(str, table.values(position))]
    is_named = position in columns.named(table, *cells.TEXT_NAMES)
    if is_named or not cells.repeats(values) or any(map(cells.is_sentence, values)):
        return False
    others = [n for n in range(table.width) if n != position]
    is_the_label = not any(cells.repeats(table.values(n)) for n in others)
    return is_the_label or (table.width > 2 and len(set(values)) * 10 <= len(values))


def of_table(table: Table, guesses: Sequence[int]) -> tuple[str, list[int]] | None:
    """Says what a table without texts seems to be, and which columns might be read even so."""
    every = range(table.width)
    numbers = [n for n in every if cells.mostly(cells.is_number, table.values(n)[:20])]
    if len(numbers) >= pixels.FEWEST:
        return (
            f"Its {len(numbers):,} columns of numbers seem to be measurements or the pixels of "
            "images, which are read only as grey squares of 0 to 255, from columns named pixel0, "
            f"pixel1 and so on. {_ARRAYS}."
        ), []
    labels = columns.named(table, *cells.LABEL_NAMES)
    others = [n for n in every if n not in labels and not columns.is_class_like(table, n)]
    texts = [n for n in guesses if not _are_categories(table, n)]
    for position in texts or [*others, *guesses]:
        kind = kind_of(table, position)
        is_measure = kind in ("numbers", _CATEGORIES) and len(set(numbers) - set(labels)) > 1
        if kind and not is_measure:
            kind = f"numbers, {_IDS}" if kind == "numbers" and _are_whole(table, position) else kind
            return f"{columns.described(table, [position])} seems to hold {kind}.", [position]
    if len(set(numbers) - set(labels)) > 1:
        return f"It seems to be a table of numbers: {columns.described(table)}.", [*guesses]
    return None


def _is_address(cell: str) -> bool:
    return cell.startswith(("http://", "https://"))


def _are_whole(table: Table, position: int) -> bool:
    return cells.mostly(lambda cell: str(cell).isdigit(), table.values(position))
