"""Finds a table's separator, the row that it head with, and whether that row is a header."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kerasrec.core.errors import OptionError, brief
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.quoting import Dialect
from kerasrec.datasets.formats.tables.table import ReadOptions, Row

# In the order of how seldom prose holds them.
_SEPARATORS = ("\t", "|", ";", ",")
_MOST_TITLE_ROWS = 30
_ROWS_TO_JUDGE = 200
_ENDS_IN_A_NUMBER = re.compile(r"(  |\.[a-zA-Z]{3,4} )[-+]?\d[-\d.,eE ]{0,200}\r?$")
_WRITTEN_LIST = re.compile(r"""\[(['"].*['"])?]""", re.DOTALL)
_NO_VALUE = {"", "na", "nan", "null", "none", "unknown"}


class HeadRow(NamedTuple):
    """One of the first rows, with the numbers of its first and last lines."""

    first_line: int
    last_line: int
    row: list[str]


def first_rows(text: str, dialect: Dialect, most: int, quoting: bool | None) -> list[HeadRow]:
    """Returns the first rows that are not empty."""
    found: list[HeadRow] = []
    line = 0
    for row, lines, _ in dialect.records(text):
        if row is None or quoting is False:
            some = [HeadRow(n, n, dialect.split(x)) for n, x in enumerate(lines, line + 1)]
        else:
            some = [HeadRow(line + 1, line + len(lines), row)]
        found += [each for each in some if filled_width(each.row)]
        line += len(lines)
        if len(found) >= most:
            break
    return found


def filled_width(row: list[str]) -> int:
    """Returns a row's length without the empty cells at its end."""
    return next((n for n in range(len(row), 0, -1) if row[n - 1].strip()), 0)


def usual_width(head: list[HeadRow]) -> int:
    """Returns the commonest length of a row, where a title on a line of its own does not count."""
    widths = Counter(len(each.row) for each in head if len(each.row) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def find_dialect(text: str, options: ReadOptions) -> Dialect | None:
    """Returns the separator that makes the most regular table, or None for one column."""
    scores = {}
    for separator in [options.separator] if options.separator else _SEPARATORS:
        if separator not in text:
            continue
        dialect = Dialect(separator)
        head = first_rows(text, dialect, _ROWS_TO_JUDGE, options.quoting)
        if separator != " " and _is_spaced([each.row for each in head], options):
            dialect = Dialect(separator, is_spaced=True)
            head = first_rows(text, dialect, _ROWS_TO_JUDGE, options.quoting)
        score = _score(head, options, dialect)
        if score > 0 or options.separator:
            scores[dialect] = score
    best = max(scores, key=scores.__getitem__, default=None)
    return _aligned(text, options, best) or best


def _aligned(text: str, options: ReadOptions, rival: Dialect | None) -> Dialect | None:
    """Returns the dialect of names or texts and of numbers that only spaces set apart."""
    if options.separator not in (None, " ") or (rival and rival.separator not in (",", " ")):
        return None
    start = text[:20_000]
    if rival and rival.separator == ",":
        # The commas may be those of decimals or of prose.
        lines = [line for line in start.split("\n") if "," in line]
        if not cells.mostly(_ENDS_IN_A_NUMBER.search, lines, 0.9):
            return None
    elif rival and len({len(each.row) for each in first_rows(start, rival, 50, False)}) == 1:
        return None
    for dialect in (Dialect(" ", is_spaced=True), Dialect("  ", is_spaced=True)):
        head = first_rows(start, dialect, _ROWS_TO_JUDGE, options.quoting)
        width = usual_width(head)
        rows = [each.row for each in head if len(each.row) == width]
        if width < 2 or len(rows) < 0.7 * len(head):
            continue
        columns = [*zip(*rows[1:] or rows, strict=True)][:50]
        numbers = [column for column in columns if cells.mostly(cells.is_number, column, 0.6)]
        if not 0 < len(numbers) < len(columns):
            continue
        if dialect.separator == "  " or options.separator:
            return dialect
        # Lists of images with class ids come with many layouts, which their folders describe.
        has_scores = any(not cell.isdigit() for column in numbers for cell in column)
        are_flags = len(numbers) > 1 and all(cells.mostly(cells.is_flag, each) for each in numbers)
        is_wanted = has_scores or are_flags or not options.is_preview
        if is_wanted and any(cells.mostly(cells.is_image, column) for column in columns):
            return dialect
    return None


def _is_spaced(rows: list[list[str]], options: ReadOptions) -> bool:
    """Whether a space follows the separators of the header, or of nearly every row."""
    rows = [row for row in rows if len(row) > 1]
    headers = [row for row in rows[:1] if count_names(row, options) > 1]
    return cells.mostly(lambda row: row[1].startswith(" "), headers or rows, 0.9)


def _score(head: list[HeadRow], options: ReadOptions, dialect: Dialect) -> float:
    width = usual_width(head)
    if width == 1:
        return 0
    first = head[top_row(head, options)]
    names = count_names(first.row, options)
    rows = [each.row for each in head if len(each.row) == width]
    share = len(rows) / sum(len(each.row) > 1 or each > first for each in head)
    if names < 2 and (share < 0.5 or len(rows) * 3 < len(head)):
        return 0
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)][:50]
    has_labels = any(cells.repeats(c) or cells.mostly(cells.is_number, c) for c in columns)
    # Prose has commas, with a space after them, but seldom a tab.
    prior = 0.3 * (dialect.separator == "\t") - 0.1 * dialect.is_spaced
    return share + 0.5 * min(names, 2) + 0.25 * has_labels + prior


def top_row(head: list[HeadRow], options: ReadOptions) -> int:
    """Returns the position of the header or the first row of data, below any titles."""
    width = usual_width(head)
    top = head[:_MOST_TITLE_ROWS]
    # pandas gives its row numbers no name, so the header of one column looks like a title.
    if [each.row[:-1] for each in top[:2]] == [[""], ["0"]] and count_names(top[0].row, options):
        return 0
    sizes = [sum(bool(cell.strip()) for cell in each.row) for each in top]
    full = [
        position
        for position, each in enumerate(top)
        if len(each.row) == width and sizes[position] > 1 and not each.row[0].startswith("# ")
    ]
    # Notes above a header may be as wide as the table, but they are few.
    reach = full[:4][-1] + 1 if full else len(top)
    named = [count_names(each.row, options) for each in top[:reach]]
    if max(named, default=0) > 1:
        position = next(n for n, count in enumerate(named) if count > 1)
        above = {cell for each in top[:position] for cell in each.row if cell.strip()}
        # Rows whose values come again below are data, and no header lies under data.
        if not any(above.intersection(each.row) for each in head[position + 1 :]):
            return position
    return full[0] if full else 0


def is_header(
    first: Row, below: Sequence[Row], options: ReadOptions, place: str, doubt: Callable[[str], None]
) -> bool:
    """Whether the first row names the columns, judged against the rows below it.

    `doubt` is given a message if the answer is only likely. If neither is likely, it raises.
    """
    if options.header is not None:
        return options.header
    first = [str(cell).strip() for cell in first]
    if options.wanted_names and set(options.wanted_names) <= set(first):
        return True
    rows = [[str(cell).strip() for cell in row] for row in below if len(row) >= len(first)]
    rows = [row for row in rows if row[: len(first)] != first]
    columns = [[row[n] for row in rows if row[n]] for n in range(len(first))]
    pairs = [(cell, column) for cell, column in zip(first, columns, strict=True) if cell]
    filled = [cell for cell, _ in pairs]
    known = count_names(filled, options)
    # pandas numbers the columns that have no name.
    if known == len(filled) or (len(filled) > 1 and filled == [*map(str, range(len(filled)))]):
        return True

    for looks_so in (cells.is_image, cells.is_number, _WRITTEN_LIST.fullmatch):
        typed = [cell for cell, column in pairs if cells.mostly(looks_so, column)]
        if any(map(looks_so, typed)) and known < 2:
            return False
        if any(cells.plain(cell) not in _NO_VALUE for cell in typed):
            return True
    if known < 2 and any(cell in column for cell, column in pairs):
        return False
    is_terse = all(cells.word_count(cell) <= 3 for cell in filled)
    is_certain = any(cells.plain(c) in cells.TEXT_NAMES[0] | cells.LABEL_NAMES[0] for c in filled)
    if known > 1 or is_certain or (known and is_terse):
        return True

    # What is left is a row of unfamiliar words, none of which comes again below.
    usual = [statistics.median(map(cells.word_count, column or [""])) for _, column in pairs]
    words = cells.word_count(pairs[usual.index(max(usual))][0])
    is_like_a_text = words > 3 or (words > 1 and words * 2 > max(usual))
    # Where every other label comes again, one that does not is likely a column's name.
    stands_out = any(len(col) > 3 and min(Counter(col).values()) > 1 for _, col in pairs)
    if is_like_a_text and not (stands_out or known):
        return False
    if is_like_a_text or (stands_out and max(usual) > words):
        taken = "data" if is_like_a_text else "the header"
        doubt(
            f"the first row, {brief(first, 80)}, was taken as {taken}. Pass "
            f"header={not is_like_a_text} to confirm, or header={is_like_a_text} if it is not."
        )
        return not is_like_a_text
    raise OptionError(
        f"{place}: {brief(first, 80)} could be the names of the columns or the first example. "
        "Pass header=True or header=False."
    )


def count_names(row: Row, options: ReadOptions) -> int:
    """Counts the cells that are names that columns usually have, or that the user gave."""
    wanted = set(map(cells.plain, options.wanted_names)) - {""}
    names = [
        cells.plain(c) for c in row[:200] if cells.is_known_name(c) or cells.plain(c) in wanted
    ]
    # One "no" or "y" may be a name, but several are answers.
    return sum(name not in ("no", "y") or names.count(name) == 1 for name in names)
