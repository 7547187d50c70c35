"""The table on one sheet of a workbook."""

import contextlib
import functools
import math
import statistics
from collections.abc import Iterator, Sequence

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.datasets.formats.tables import cells, decimals, layout
from kerasrec.datasets.formats.tables.layout import HeadRow
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    Column,
    ReadOptions,
    Report,
    Table,
    positions_of,
    typed_cell,
)
from kerasrec.datasets.formats.tables.workbook_file import NOT_CALCULATED, open_workbook

_BLOCK_ROWS = 4096
_MOST_NOTES = 30
_RECALCULATE = "Open the workbook in Excel or LibreOffice, have it recalculated, and save it."


class SheetTable(Table):
    """Rows have the numbers that a spreadsheet shows, and columns count from the table's first."""

    unit = ", row "

    def __init__(self, file: str, name: str, options: ReadOptions) -> None:
        super().__init__(sheet_path(file, name), options)
        book = open_workbook(file)
        self._sheet = sheet = book.head(name) if options.is_preview else book.sheet(name)
        self._notices: list[tuple[int, str, str]] = []
        self._faults: dict[int, dict[int, str]] = {}
        for (row, column), fault in sheet.faults.items():
            self._faults.setdefault(row + 1, {})[column] = fault
        self._left, self._first = sheet.start[1], sheet.start[0] + 1
        self._end = self._first + len(sheet.rows)
        self.width = len(sheet.rows[0]) if sheet.rows else 0
        self._from_above = self._merged_down()
        self._header: list[str] | None = None
        head = self._head(SAMPLE_ROWS)
        if head:
            self._find_columns(self._below_header(head))
        self._totals = self._find_totals()
        rows = (each for each in self._head(SAMPLE_ROWS) if not self._is_no_data(*each[1:]))
        self.sample = [each.row for each in rows]
        self._note_unseen()

    def _merged_down(self) -> dict[int, dict[int, str]]:
        """By row and column, the value of a merged cell in each further row that it covers."""
        found: dict[int, dict[int, str]] = {}
        budget = len(self._sheet.rows) * self.width
        for (top, left), (bottom, _) in self._sheet.merged:
            if self._first <= top + 1 < self._end and 0 <= left - self._left < self.width:
                cell = typed_cell(self._sheet.rows[top + 1 - self._first][left - self._left])
                fault = self._faults.get(top + 1, {}).get(left)
                numbers = range(top + 2, min(bottom + 2, self._end))
                if (budget := budget - len(numbers)) < 0:
                    raise DataError(f"{self.path} has merged cells that overlap. Unmerge them.")
                for number in numbers:
                    found.setdefault(number, {})[left] = cell
                    if fault:
                        self._faults.setdefault(number, {})[left] = fault
        return found

    def _row(self, number: int) -> list[str]:
        """Returns a row's cells, or none if it has nothing of its own."""
        start = self._left - self._sheet.start[1]
        values = self._sheet.rows[number - self._sheet.start[0] - 1][start : start + self.width]
        row = [value if type(value) is str else typed_cell(value) for value in values]
        faults = self._faults.get(number, {})
        if not any(map(str.strip, row)) and not any(map(self._has_column, faults)):
            return []
        for column, cell in [*self._from_above.get(number, {}).items(), *((c, "") for c in faults)]:
            if self._has_column(column):
                row[column - self._left] = cell
        return row

    def _has_column(self, column: int) -> bool:
        return 0 <= column - self._left < self.width

    def _head(self, most: int) -> list[HeadRow]:
        found = []
        for number in range(self._first, self._end):
            if any(map(str.strip, row := self._row(number))):
                found.append(HeadRow(number, number, row))
                if len(found) == most:
                    break
        return found

    def _below_header(self, head: list[HeadRow]) -> list[HeadRow]:
        """Passes the titles and the header, and returns the rows of data among `head`."""
        top = layout.top_row(head, self.options)
        if all(_count(each.row) == 1 for each in head):
            # A title above a lone column is as wide as its header.
            named = (n for n, e in enumerate(head[:4]) if layout.count_names(e.row, self.options))
            top = next(named, 0)
        first = head[top]
        if lower := self._lower_header(first, head[top + 1 :]):
            first, top = lower, top + 1
        else:
            first = head[top := self._past_notes(head, top)]
        rows = [each.row for each in head[top + 1 :]]

        def doubt(message: str) -> None:
            self._notices.append((first.first_line, "unsure of header", message))

        if layout.is_header(first.row, rows, self.options, self.place(first.first_line), doubt):
            self._header, self._first = first.row, first.first_line + 1
            return head[top + 1 :]
        for number, _, row in head[:top]:
            if _count(row) > 1 or any(map(cells.is_image, row)):
                return [each for each in head if each.first_line >= number]
            message = f"{brief(''.join(row))} was taken as a title. If it is a row, complete it."
            self._notices.append((number, "title row", message))
            self._first = number + 1
        return head[top:]

    def _past_notes(self, head: list[HeadRow], top: int) -> int:
        """Passes notes such as "Author, Ann", which fill fewer cells than the header below them."""
        usual = statistics.mode(_count(each.row) for each in head)
        full = next((n for n in range(top, len(head)) if _count(head[n].row) >= usual), top)
        if full == top or full > _MOST_NOTES:
            return top
        row, below = head[full].row, {cell for each in head[full + 1 :] for cell in each.row}
        own, other = (layout.count_names(head[n].row, self.options) for n in (top, full))
        is_data = any(
            cells.is_number(c) or cells.is_image(c) or cells.word_count(c) > 3 for c in row
        )
        is_unlike_data = not is_data and below.isdisjoint(filter(None, row))
        is_new = not any(cell in below for cell in row if cells.is_known_name(cell))
        return full if (other > 1 and is_new) or (own < 2 and is_unlike_data) else top

    def _lower_header(self, first: HeadRow, below: list[HeadRow]) -> HeadRow | None:
        """Returns the names, if the first row only groups them, as "Mood" does V, A and D."""
        number = first.first_line
        if not below or below[0].first_line != number + 1 or self.options.header is False:
            return None
        spans = [(a[1], b[1]) for a, b in self._sheet.merged if a[0] == b[0] == number - 1]
        grouped = {n - self._left for a, b in spans for n in range(a, min(b + 1, 1 << 14)) if a < b}
        pairs = [*zip(first.row, below[0].row, strict=True)]
        others = (pair for n, pair in enumerate(pairs) if n not in grouped)
        if grouped and all(not upper or lower in ("", upper) for upper, lower in others):
            return below[0]._replace(row=[lower or upper for upper, lower in pairs])
        return None

    def _find_columns(self, head: list[HeadRow]) -> None:
        """Leaves off the columns at each side that have no name and next to no values."""
        rows = [each.row for each in head]
        least = len(rows) / 3 if self._header else 0
        filled = [
            n
            for n in range(self.width)
            if (self._header and self._header[n].strip())
            or sum(bool(row[n].strip()) for row in rows) > least
        ]
        start, end = (filled[0], filled[-1] + 1) if filled else (0, 0)
        self._left, self.width = self._left + start, end - start
        if self._header:
            self._header = self._header[start:end]
            self.names = [name.strip() for name in self._header]

    def _find_totals(self) -> set[int]:
        """Returns the rows that sum up others, as their formulas or their numbers show."""
        numbers = range(self._end - 1, self._first - 1, -1)
        last = next((number for number in numbers if self._row(number)), None)
        found = set()
        for number in (row + 1 for row in self._sheet.sum_rows if row + 1 in numbers):
            words = _words(self._row(number))
            if not words or any(map(_is_sum_name, words)) or (number == last and len(words) < 2):
                found.add(number)
        if last and last not in found and self._adds_up(last):
            found.add(last)
        return found

    def _adds_up(self, last: int) -> bool:
        words = _words(row := self._row(last))
        if len(words) != 1 or cells.plain(words[0]) not in cells.SUM_NAMES:
            return False
        above = [*filter(None, map(self._row, range(self._first, last)))]
        for position in (n for n, cell in enumerate(row) if cells.is_number(cell)):
            # Beside "average", a rating that happens to be the mean is no total.
            with contextlib.suppress(ValueError):
                values = [
                    float(each[position]) for each in above if cells.is_number(each[position])
                ]
                total, own = sum(values), float(row[position])
                mean = total / len(values) if values and own % 1 else math.nan
                if any(math.isclose(own, each, rel_tol=1e-6) for each in (total, mean, len(above))):
                    return True
        return False

    def _is_no_data(self, number: int, row: list[str]) -> tuple[str, str] | None:
        """Returns the kind and the message, for a row within the table that is no example."""
        if number in self._totals:
            return "row of totals", "it sums up other rows, and was skipped."
        if row == self._header:
            return "repeated header", "the header comes again; it was skipped."
        if self.width > 1 and self._spans.get(number, -1) >= self._left + self.width - 1:
            return "title row", f"{brief(row[0])} is merged across the table, and was skipped."
        return None

    @functools.cached_property
    def _spans(self) -> dict[int, int]:
        """The last column of each merged cell that begins at the table's left edge, by row."""
        return {a[0] + 1: b[1] for a, b in self._sheet.merged if a[1] <= self._left}

    def _note_unseen(self) -> None:
        hidden = [
            n + 1 for n in sorted(self._sheet.hidden_rows) if self._first <= n + 1 < self._end
        ]
        if hidden := [*filter(self._row, hidden)]:
            message = (
                f"hidden or filtered rows were read like the others: {listed(hidden, 5)}. To leave "
                "them out, delete them."
            )
            self._notices.append((hidden[0], "hidden rows", message))
        below = (f for n, f in self._faults.items() if n >= self._first and n not in self._totals)
        columns = {c for each in below for c, fault in each.items() if fault == NOT_CALCULATED}
        positions = sorted(column - self._left for column in filter(self._has_column, columns))
        self._uncalculated = [n for n in positions if not self.values(n)]
        if self._uncalculated:
            self.empty_because = (
                f" The formulas of {listed(map(self.title, self._uncalculated))} were never "
                f"calculated. {_RECALCULATE}"
            )
            self._notices.append((self._first, "formula without value", self.empty_because.strip()))

    def separator_for(self, column: Column) -> str:
        """Numbers that are kept as text may be written in any country's way, as in a TSV."""
        (top, left), rows = self._sheet.start, self._sheet.rows
        places = [self._left - left + position for position in positions_of(column)]
        values = (row[n] for row in rows[self._first - 1 - top :] for n in places)
        return "\t" * any(type(each) is str and decimals.is_number(each) for each in values)

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        if set(positions) & set(self._uncalculated):
            raise DataError(f"{self.path} lacks values.{self.empty_because}")
        for notice in self._notices:
            report(*notice, "kept")
        for start in range(self._first, self._end, _BLOCK_ROWS):
            numbers, rows = [], []
            for number in range(start, min(start + _BLOCK_ROWS, self._end)):
                if not (row := self._row(number)):
                    continue
                if skipped := self._is_no_data(number, row):
                    report(number, *skipped, "repaired")
                elif number in self._faults and (fault := self._fault(number, positions)):
                    report(number, *fault, "example left out")
                else:
                    numbers.append(number)
                    rows.append(row)
            yield numbers, *([row[position] for row in rows] for position in positions)

    def _fault(self, number: int, positions: Sequence[int]) -> tuple[str, str] | None:
        for position in positions:
            if fault := self._faults[number].get(position + self._left):
                cell = f"the cell of {brief(self.title(position))}"
                if fault == NOT_CALCULATED:
                    return "formula without value", f"{cell} was never calculated. {_RECALCULATE}"
                return "error cell", f"{cell} shows {brief(fault)}. Mend it, or remove the row."
        return None


def sheet_path(file: str, name: str) -> str:
    return f"{file}, sheet {name!r}"


def _count(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _words(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip() and not cells.is_number(cell)]


def _is_sum_name(cell: str) -> bool:
    """As in "Total", or in "Cats Total" below a group."""
    return any(cells.plain(word) in {"subtotal", *cells.SUM_NAMES} for word in cell.split()[:4])
