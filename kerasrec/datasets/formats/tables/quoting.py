"""Cuts lines into cells, and tells real quoting from quotes that are just text."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.table import LONGEST_ROW, lines_of

_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+')
_OPEN_CELL = re.compile(rf'(?:^|[\t|;,] ?)"{_INSIDE_QUOTES.pattern}\Z', re.MULTILINE)
_ENOUGH_QUOTES = 500


class Record(NamedTuple):
    """A row as standard quoting reads it; `row` is None where a quote breaks the standard."""

    row: list[str] | None
    lines: list[str]
    quoted: list[int]


class Lines:
    """The lines of a stream of blocks, with a way to put back those that a stray quote took."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self._blocks = iter(blocks)
        # In reverse, so that taking one is cheap.
        self._waiting: list[str] = []

    def take_block(self) -> str:
        """Takes the lines that are waiting, or else the next block."""
        waiting, self._waiting = self._waiting, []
        return "\n".join([*reversed(waiting), ""]) or next(self._blocks, "")

    def take(self) -> str | None:
        if not self._waiting and (text := self.take_block()):
            self.put_back(lines_of(text))
        return self._waiting.pop() if self._waiting else None

    def put_back(self, lines: list[str]) -> None:
        self._waiting += reversed(lines)


class Dialect(NamedTuple):
    separator: str
    # Whether spaces follow each separator, as in `a, "b"`.
    is_spaced: bool = False

    @property
    def is_aligned(self) -> bool:
        """Whether cells are set apart by the separator's spaces, or by any more."""
        return self.is_spaced and not self.separator.strip(" ")

    def split(self, line: str) -> list[str]:
        """Cuts a line whose quotes are just text."""
        if self.is_aligned:
            return [cell.strip() for cell in line.strip().split(self.separator) if cell] or [""]
        row = line.rstrip("\r").split(self.separator)
        return [cell.lstrip(" ") for cell in row] if self.is_spaced else row

    def record(self, line: str, following: Lines) -> Record:
        """Reads one row, taking further lines for as long as a quote is open."""
        row: list[str] = []
        quoted: list[int] = []
        lines, start, size = [line], 0, 0
        line = line.rstrip() if self.is_aligned else line
        while True:
            while self.is_spaced and line.startswith(" ", start):
                start += 1
            if line.startswith('"', start):
                pieces, start = [], start + 1
                while (end := _quote_end(line, start)) == len(line):
                    pieces.append(line[start:])
                    size += len(line) + 1
                    further = following.take() if size < LONGEST_ROW else None
                    if further is None:
                        return Record(None, lines, quoted)
                    lines.append(further)
                    line, start = further, 0
                quoted.append(len(row))
                row.append("\n".join([*pieces, line[start:end]]).replace('""', '"'))
                start, end = end + 1, line.find(self.separator, end + 1)
                if end != start and line[start : None if end < 0 else end].strip(" \r"):
                    return Record(None, lines, quoted)
            else:
                end = line.find(self.separator, start)
                row.append(line[start:].rstrip("\r") if end < 0 else line[start:end])
            if end < 0:
                return Record(row, lines, quoted)
            start = end + len(self.separator)

    def records(self, text: str, most_plain: int = LONGEST_ROW) -> Iterator[Record]:
        """Yields the rows of a text. One that breaks the standard is cut back to its first line.

        Of the rows with no quote, only the first `most_plain` are given.
        """
        lines = Lines([text])
        while (line := lines.take()) is not None:
            if '"' not in line and (most_plain := most_plain - 1) < 0:
                continue
            found = (
                self.record(line, lines) if '"' in line else Record(self.split(line), [line], [])
            )
            if found.row is None:
                lines.put_back(found.lines[1:])
                del found.lines[1:]
            yield found


def _quote_end(line: str, start: int) -> int:
    match = _INSIDE_QUOTES.match(line, start)
    assert match
    return match.end()


def whole_cells(blocks: Iterable[str]) -> Iterator[str]:
    """Yields the same text, in blocks that do not end inside a quoted cell, however long it is."""
    held, due = "", 0
    for text in blocks:
        held += text
        if len(held) >= due:
            found = _OPEN_CELL.search(held) if held.count('"') % 2 else None
            end = len(held)
            if found and end < LONGEST_ROW:
                end = held.rfind("\n", 0, found.start()) + 1
            if end:
                yield held[:end]
            held = held[end:]
            # Looking again only once it has doubled keeps the work linear.
            due = 2 * len(held)
    if held:
        yield held


class RowPattern:
    """What the sound rows of a table have in common, to judge doubtful rows by."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        self.width = width
        self._rows = [row for row in rows if len(row) == width]

    @functools.cached_property
    def _regular_columns(self) -> list[tuple[int, set[str], bool]]:
        """The columns of labels, numbers or single words, as (position, values, are numbers)."""
        found = []
        for position, column in enumerate(zip(*self._rows, strict=True)):
            values = [cell.strip() for cell in column]
            if cells.repeats(values) or cells.mostly(_is_one_word, values):
                are_numbers = cells.mostly(cells.is_number, [*filter(None, values)])
                found.append((position, set(values), are_numbers))
        return found

    def fits(self, row: Sequence[str], strictly: bool = False) -> bool:
        """Whether a row is like the others. `strictly` allows no word that is new to its column."""
        if len(row) != self.width:
            return False
        # In prose a space follows a comma; in a table it does not.
        allows_new = not strictly and not any(cell.startswith(" ") for cell in row)
        seen = 0
        for position, values, are_numbers in self._regular_columns:
            cell = row[position].strip()
            if cell in values:
                seen += 1
            elif not (cells.is_number(cell) if are_numbers else allows_new and _is_one_word(cell)):
                return False
        return bool(seen) or allows_new

    def swallows_rows(self, record: Record, dialect: Dialect, strictly: bool = False) -> bool:
        """Whether each line of a many-line record would also be a row by itself."""
        rows = [dialect.split(line) for line in record.lines if line.strip()]
        return len(rows) > 1 and all(self.fits(row, strictly) for row in rows)


def _is_one_word(cell: str) -> bool:
    return 0 < len(cell) <= 64 and " " not in cell and cells.word_count(cell) < 6


def count_quotes(blocks: Iterable[str], dialect: Dialect, pattern: RowPattern) -> tuple[int, int]:
    """Counts the cells that only a CSV writer would have written, and those that none would have.

    It reads until the use of quotes is clear, and passes quickly over text that has none.
    """
    votes: Counter[str] = Counter()
    needless: Counter[int] = Counter()
    bare: Counter[int] = Counter()
    for text in whole_cells(blocks):
        if '"' not in text:
            bare.update(range(pattern.width))
            votes["bare comma"] += "," in text
            continue
        for record in dialect.records(text, most_plain=30):
            is_long = len(record.lines) > 1
            if record.row is None or (is_long and pattern.swallows_rows(record, dialect)):
                votes["literal"] += record.row is None
                continue
            for position, cell in enumerate(record.row):
                if position not in record.quoted:
                    votes["literal"] += '"' in cell
                    votes["bare comma"] += "," in cell
                    bare[position] += len(record.row) > 1 and bool(cell.strip())
                elif '"' in cell or dialect.separator in cell or "\n" in cell or "\r" in cell:
                    votes["quoted"] += len(record.row) == pattern.width
                elif "," in cell:
                    votes["comma"] += 1
                else:
                    needless[position] += 1
        if votes["quoted"] + votes["literal"] + votes["comma"] + needless.total() > _ENOUGH_QUOTES:
            break
    # R quotes every text of a column, and Excel every text that has a comma.
    always = [count for position, count in needless.items() if bare[position] <= (count > 2)]
    quoted = votes["quoted"] + sum(always)
    literal = votes["literal"] + needless.total() - sum(always)
    if (votes["bare comma"] or literal > quoted) and not always:
        return quoted, literal + votes["comma"]
    return quoted + votes["comma"], literal
