"""CSV, TSV and other tables of one row a line."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from kerasrec.core import files, slashed
from kerasrec.core.errors import brief
from kerasrec.core.spreadsheets import GUARD_MARKER, unguarded
from kerasrec.datasets.formats.tables import cells, layout, quoting
from kerasrec.datasets.formats.tables.quoting import Dialect, Lines, Record
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    ReadOptions,
    Report,
    Table,
    lines_of,
)

# These are quoted by the standard. Files with other separators are as often just joined.
_ALWAYS_QUOTED = (",", ";")
_NO_SEPARATOR = Dialect("\n")
# A first line that tells Excel the separator.
_HINT = re.compile(r'"?sep=([^\r\n"]?)"?[\t,;| ]*\r?(?=\n)', re.IGNORECASE)


class DelimitedTable(Table):
    """A text table. Its first lines decide the separator, the header and the width."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._head_text = self._read_head()
        self._lines_above = 0
        if hint := _HINT.match(self._head_text):
            self._head_text, self._lines_above = self._head_text[hint.end() :], 1
            if self._head_text.count(hint[1]) * 2 >= self._head_text.count("\n"):
                options = dataclasses.replace(options, separator=options.separator or hint[1])
        self._dialect = layout.find_dialect(self._head_text, options) or _NO_SEPARATOR
        self.separator = self._dialect.separator
        head = layout.first_rows(self._head_text, self._dialect, SAMPLE_ROWS, options.quoting)
        self._header: list[str] | None = None
        self._notices: list[tuple[int, str, str]] = []
        # With the empty cells that a spreadsheet adds to each row.
        self._padded_width = layout.usual_width(head)
        if head and self._dialect is not _NO_SEPARATOR:
            head = self._below_header(head)
        rows = [each.row for each in head if each.row != self._header]
        self.width = self._filled_width(rows)
        if self._header:
            self.names = [name.strip() for name in self._padded(self._header)]
        usable = (self.width, self._padded_width)
        sound = [row for row in rows if len(row) in usable]
        self.sample = [self._padded(row) for row in sound or rows]
        self._pattern = quoting.RowPattern(self.sample, self.width)
        # `export` puts apostrophes before formulas, and leaves this file to say so.
        self._is_guarded = files.status(slashed.join(self.folder, GUARD_MARKER)) is not None
        if self._is_guarded:
            self.names = self.names and [*map(unguarded, self.names)]
            self.sample = [[*map(unguarded, row)] for row in self.sample]

    def _read_head(self) -> str:
        head, blocks = "", self._whole_lines()
        if self.options.is_preview:
            return next(blocks, "")
        for text in itertools.islice(quoting.whole_cells(blocks), 20):
            head += text
            if head.count("\n") > 100:
                break
        return head

    def _below_header(self, head: list[layout.HeadRow]) -> list[layout.HeadRow]:
        top = layout.top_row(head, self.options)
        if top and self._lacks_first_name(head[top - 1].row, head[top].row):
            self._header, self._lines_above = ["", *head[top - 1].row], head[top - 1].last_line
            return head[top:]
        first, below = head[top], head[top + 1 :]
        rows = [each.row for each in below]

        def doubt(message: str) -> None:
            self._notices.append((first.first_line, "unsure of header", message))

        if not layout.is_header(first.row, rows, self.options, self.place(first.first_line), doubt):
            return head[self._skip_titles(head) :]
        self._header, self._lines_above = first.row, first.last_line
        # R names every column but that of the row names, which comes first.
        is_from_r = all(
            len(row) == len(first.row) + 1 and row[0].isdigit() and row[-1] for row in rows
        )
        if is_from_r and len({row[0] for row in rows}) == len(rows) > 2:
            self._header = ["", *first.row] if '"1"' in self._head_text else first.row
        if any(layout.filled_width(row) > len(self._header) for row in rows):
            self._padded_width = len(self._header)
        return below

    def _lacks_first_name(self, names: list[str], row: list[str]) -> bool:
        """Whether a header names the numbers that follow an image's name, as CelebA's does."""
        if not (self._dialect.is_aligned and len(names) == len(row) - 1 > 1):
            return False
        are_names = not any(cells.is_number(name) or cells.is_image(name) for name in names)
        is_row = cells.is_image(row[0]) and all(map(cells.is_number, row[1:]))
        return are_names and is_row and cells.plain(names[0]) not in cells.IMAGE_NAMES

    def _skip_titles(self, head: list[layout.HeadRow]) -> int:
        """With no header below it, a title may be a row that lost a cell, so it is reported."""
        for count, (first_line, last_line, row) in enumerate(head):
            filled = [cell for cell in row if cell.strip()]
            if len(filled) > 1 or cells.is_image(filled[0]):
                return count
            message = f"{brief(filled[0])} was taken as a title. If it is a row, complete it."
            self._notices.append((first_line, "title row", message))
            self._lines_above = last_line
        return len(head)

    def _filled_width(self, rows: list[list[str]]) -> int:
        """Leaves off the last columns if they have no name and next to no values."""
        width = len(self._header) if self._header else self._padded_width
        least = layout.filled_width(self._header) if self._header else 2
        filled = sorted(map(layout.filled_width, rows))
        return min(width, max(least, filled[len(filled) * 2 // 3] if filled else 0))

    def _padded(self, row: list[str]) -> list[str]:
        return row[: self.width] + [""] * (self.width - len(row))

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        for notice in self._notices:
            report(*notice, "kept")
        is_quoted, is_trusted = self._decide_quoting(report)
        lines = Lines(self._whole_lines())
        for _ in range(self._lines_above):
            lines.take()
        number = self._lines_above + 1
        while text := lines.take_block():
            block = lines_of(text)
            numbers: Sequence[int] = range(number, number + len(block))
            rows = self._regular_rows(block, is_quoted and '"' in text)
            # A byte-order mark within the file may stand before a repeated header.
            if rows is None or text.startswith("\ufeff") or "\n\ufeff" in text:
                lines.put_back(block)
                stop = number + len(block)
                numbers, rows = [], []
                while number < stop and (line := lines.take()) is not None:
                    if is_quoted and '"' in line:
                        row, taken = self._quoted_row(line, lines, number, is_trusted, report)
                    else:
                        row, taken = self._dialect.split(line), 1
                    if repaired := self._repaired(row, number, report):
                        numbers.append(number)
                        rows.append(repaired)
                    number += taken
            else:
                number += len(block)
            if self._is_guarded:
                rows = [[*map(unguarded, row)] for row in rows]
            yield numbers, *([row[position] for row in rows] for position in positions)

    def _decide_quoting(self, report: Report) -> tuple[bool, bool]:
        """Returns whether quotes enclose cells, and whether most of the file's quotes show that."""
        if self.options.quoting is not None:
            return self.options.quoting, False
        is_standard = self._dialect.separator in _ALWAYS_QUOTED
        blocks = [self._head_text] if is_standard else self._whole_lines()
        quoted, literal = quoting.count_quotes(blocks, self._dialect, self._pattern)
        is_quoted = is_standard or quoted >= literal
        if not is_standard and min(quoted, literal) * 4 > max(quoted, literal):
            message = (
                f"{quoted:,} cells are quoted as in CSV, and {literal:,} have quotes that are "
                f"plain text. Quotes were taken as {'CSV' if is_quoted else 'text'}: pass "
                f"quoting={is_quoted} to confirm, or quoting={not is_quoted} if not."
            )
            report(1, "unsure of quoting", message, "kept")
        return is_quoted, quoted > literal

    def _regular_rows(self, block: list[str], is_quoted: bool) -> list[list[str]] | None:
        """Cuts a block quickly if each of its lines is one sound row, and else returns None."""
        separator, is_spaced = self._dialect
        if is_spaced or (is_quoted and (len(separator) > 1 or separator == "\n")):
            return None
        try:
            # A cell past the csv module's limit is also an error, so that limit can stay as it is.
            rows = (
                list(csv.reader(block, delimiter=separator, strict=True))
                if is_quoted
                else [line.rstrip("\r").split(separator) for line in block]
            )
        except csv.Error:
            return None
        is_regular = len(rows) == len(block) and set(map(len, rows)) == {self.width}
        return rows if is_regular and all(map(any, rows)) and self._header not in rows else None

    def _quoted_row(
        self, line: str, lines: Lines, number: int, is_trusted: bool, report: Report
    ) -> tuple[list[str], int]:
        """Returns a row and how many lines it takes. A stray quote costs no line but its own."""
        record = self._dialect.record(line, lines)
        if record.row is not None and (
            len(record.lines) == 1 or self._is_one_row(record, number, is_trusted, report)
        ):
            return record.row, len(record.lines)
        lines.put_back(record.lines[1:])
        row = self._dialect.split(line)
        is_kept = len(row) in (self.width, self._padded_width)
        outcome = "it was kept as text" if is_kept else "the columns are unclear"
        message = (
            f"a quote in {brief(line)} does not enclose its cell, so {outcome}. Put the cell in "
            'quotes and double those in it (""), or pass quoting=False.'
        )
        report(number, "stray quote", message, "repaired" if is_kept else "example left out")
        return row if is_kept else [], 1

    def _is_one_row(self, record: Record, number: int, is_trusted: bool, report: Report) -> bool:
        """Tells a cell of several lines from two stray quotes with rows between them."""
        if self.options.quoting:
            return True
        if len(record.row or ()) not in (self.width, self._padded_width):
            return not self._pattern.fits(self._dialect.split(record.lines[0]))
        if not self._pattern.swallows_rows(record, self._dialect, strictly=is_trusted):
            fitting = (self._pattern.fits(self._dialect.split(x), True) for x in record.lines[1:])
            if len(record.lines) < 4 or sum(fitting) * 2 <= len(record.lines):
                return True
        elif not is_trusted or len(record.lines) > 2:
            return False
        message = (
            f"one quoted cell runs to line {number + len(record.lines) - 1}, though its lines look "
            "like rows. Remove the quote if it is a stray one, or pass quoting=True to confirm."
        )
        report(number, "rows inside quotes", message, "kept")
        return True

    def _repaired(self, row: list[str], number: int, report: Report) -> list[str] | None:
        """Returns the row at the table's width, or None if it is no example."""
        if len(row) == self.width and row[0].strip() and not self._is_header(row):
            return row
        filled = layout.filled_width(row)
        if not filled:
            return None
        if self._is_header(row):
            report(number, "repeated header", "the header comes again; it was skipped.", "repaired")
            return None
        if filled <= self.width and len(row) in (self.width, self._padded_width):
            return self._padded(row)
        # Only the other cells can show that a longer or shorter row has not shifted.
        may_fit = filled > 1 and not self._dialect.is_aligned
        # A wide TSV with no header may have notes after some rows, as the STS benchmark does.
        has_notes = self.separator == "\t" and not self._header and 4 < self.width < filled
        if may_fit and self._pattern.fits(self._padded(row), strictly=not has_notes):
            if filled <= self.width:
                return self._padded(row)
            if has_notes or len(row) == self._padded_width:
                message = (
                    f"{brief(row[self.width : filled])} lies past the last column and was not "
                    "read. If it is the rest of a text, join it to that cell."
                )
                report(number, "cell past the last column", message, "kept")
                return self._padded(row)
        remedy = (
            f"Put quotes round any cell that holds {self._dialect.separator!r}."
            if len(row) > self.width
            else "Complete or remove it, and put quotes round any cell that holds a line break."
        )
        message = f"the row {brief(row)} has {len(row)} cells, and the table has {self.width}."
        report(number, "wrong number of cells", f"{message} {remedy}", "example left out")
        return None

    def _is_header(self, row: list[str]) -> bool:
        # A file that was appended brings its byte-order mark along.
        names = self._header
        return bool(names and row[1:] == names[1:] and row[0].lstrip("\ufeff") == names[0])
