"""JSON Lines, JSON arrays, and JSON objects that hold a table."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.datasets.formats.tables import layout, table
from kerasrec.datasets.formats.tables.table import Block, ReadOptions, Report, as_cell, ignore

# Blocks of decoded values, with the line or row number of each.
Values = Iterator[tuple[Sequence[int], list[Any]]]

# People type tabs and line breaks straight into strings.
_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
# Numbers of thousands of digits are a ValueError, and deep nesting is a RecursionError.
_NOT_JSON = (ValueError, RecursionError)


class JsonTable(table.Table):
    """A table whose rows are JSON objects, or lists of cells."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._values = self._choose_reader()
        self.unit = ":" if self._values == self._from_lines else ", row "
        self._header_number = 0
        numbered = (pair for block in self._values(ignore) for pair in zip(*block, strict=True))
        first = list(itertools.islice(numbered, 20 if options.is_preview else table.SAMPLE_ROWS))
        objects = [value for _, value in first if type(value) is dict]
        lists = [value for _, value in first if type(value) is list]
        self._row_type = dict if len(objects) >= len(lists) else list
        if self._row_type is dict:
            self.names = list(dict.fromkeys(key for each in objects for key in each))
            self.width = len(self.names)
            self.sample = [[as_cell(each.get(key)) for key in self.names] for each in objects]
        else:
            self.width = len(lists[0])
            self.sample = [[*map(as_cell, row)] for row in lists if len(row) == self.width]
            if layout.is_header(self.sample[0], self.sample[1:], options, path, ignore):
                self.names = [*map(str, self.sample.pop(0))]
                self._header_number = next(n for n, value in first if value is lists[0])
        if not self.sample:
            faults: list[str] = []
            next(self._blocks([], lambda n, _, text, __: faults.append(f"{n}: {text}")), None)
            if faults:
                raise DataError(f"{path}{self.unit}{faults[0]}")

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        for numbers, rows in self._values(report):
            if set(map(type, rows)) != {dict} or self._row_type is list:
                kept = [p for p in zip(numbers, rows, strict=True) if self._is_row(*p, report)]
                numbers, rows = [n for n, _ in kept], [row for _, row in kept]
            if self._row_type is dict and self.names:
                keys = [self.names[position] for position in positions]
                columns = [[row.get(key) for row in rows] for key in keys]
            else:
                columns = [[row[position] for row in rows] for position in positions]
            cells = [[c if type(c) is str else as_cell(c) for c in each] for each in columns]
            yield numbers, *cells

    def _is_row(self, number: int, value: Any, report: Report) -> bool:
        if type(value) is self._row_type and (type(value) is dict or len(value) == self.width):
            return number != self._header_number
        wanted = "an object" if self._row_type is dict else f"a list of {self.width} cells"
        message = f"{brief(value)} is not a row. Make it {wanted}, or remove it."
        report(number, "not a row", message, "example left out")
        return False

    def _choose_reader(self) -> Callable[[Report], Values]:
        start = _start_of(self._text())[: table.BLOCK_SIZE].lstrip()
        first, _, rest = start.partition("\n")
        if start.startswith("["):
            is_flat = not re.match(r"\[\s*[\[{\]]", start) and first.rstrip().endswith("]")
            return self._from_lines if is_flat and rest.strip() else self._from_array
        is_named_lines = re.search(r"\.(jsonl|ndjson)(\.gz)?$", self.path.lower())
        if is_named_lines or re.search(r"\}\s*\n\{", start):
            return self._from_lines
        return self._from_object

    def _from_lines(self, report: Report) -> Values:
        number = 1
        for text in self._whole_lines():
            lines = table.lines_of(text)
            try:
                values = _DECODER.decode(f"[{','.join(lines)}]")
            except _NOT_JSON:
                values = []
            if len(values) == len(lines):
                yield range(number, number + len(lines)), values
            else:
                yield _line_by_line(lines, number, report)
            number += len(lines)

    def _from_array(self, report: Report) -> Values:
        blocks = self._text()
        text = _start_of(blocks)
        start, number, lines_before = text.index("[") + 1, 1, 0
        while True:
            values, fault = [], None
            while not text.startswith("]", start := _skip_between(text, start)):
                try:
                    value, end = _DECODER.raw_decode(text, start)
                except _NOT_JSON as error:
                    fault = error
                    break
                values.append(value)
                start = end
            yield range(number, number + len(values)), values
            number += len(values)
            if fault is None:
                if any(rest.strip() for rest in itertools.chain([text[start + 1 :]], blocks)):
                    raise DataError(f"{self.path} goes on after its array. Join it into one array.")
                return
            # The item may only be cut by the block's end. Doubling keeps a long one linear.
            more = "".join(itertools.islice(blocks, 1 + (len(text) - start) // table.BLOCK_SIZE))
            if not more or len(text) - start > self.options.longest_row:
                raise self._broken(fault, lines_before)
            lines_before += text.count("\n", 0, start)
            text, start = text[start:] + more, 0

    def _from_object(self, report: Report) -> Values:
        pieces, size, limit = [], 0, 8 * self.options.longest_row
        for text in self._text():
            pieces.append(text)
            if (size := size + len(text)) > limit:
                raise DataError(
                    f"{self.path} is one JSON object past the limit of {limit:,} characters. Save "
                    "it as JSON Lines (.jsonl) or as an array, which have no limit."
                )
        try:
            document = _DECODER.decode("".join(pieces).strip() or "{}")
        except _NOT_JSON as error:
            raise self._broken(error, 0) from None
        rows = self._rows_in(document) if isinstance(document, dict) else [document]
        yield range(1, len(rows) + 1), rows

    def _rows_in(self, document: dict[str, Any]) -> list[Any]:
        """Takes the shapes that pandas writes, and a list of rows under one key."""
        values = list(document.values())
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            names = [*map(str, document["columns"])]
            return [
                dict(zip(names, row, strict=False)) if isinstance(row, list) else row
                for row in document["data"]
            ]
        tables = [k for k, v in document.items() if v and type(v) is list and type(v[0]) is dict]
        if len(tables) > 1:
            raise DataError(
                f"{self.path} holds several lists of rows: {listed(tables)}. Save each as a file."
            )
        if tables:
            return list(document[tables[0]])
        if all(type(each) is list and len(each) == len(values[0]) for each in values):
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        if all(type(each) is dict for each in values):
            keys = dict.fromkeys(key for each in values for key in each)
            if not all(key.isdigit() for key in keys):
                return values
            return [{name: cells.get(key) for name, cells in document.items()} for key in keys]
        return [document]

    def _broken(self, error: Exception, lines_before: int) -> DataError:
        line = lines_before + getattr(error, "lineno", 1)
        return DataError(f"{self.path}, line {line}, is not valid JSON: {_cause(error)}. Mend it.")


def _start_of(pieces: Iterator[str]) -> str:
    """Takes a block's worth of characters, each of which may have been four bytes."""
    return "".join(itertools.islice(pieces, 4))


def _skip_between(text: str, start: int) -> int:
    match = _BETWEEN_ITEMS.match(text, start)
    assert match
    return match.end()


def _line_by_line(lines: list[str], first: int, report: Report) -> tuple[list[int], list[Any]]:
    numbers, values = [], []
    for number, line in enumerate(lines, first):
        if line := line.strip().lstrip("\ufeff").removesuffix(","):
            try:
                values.append(_DECODER.decode(line))
                numbers.append(number)
            except _NOT_JSON as error:
                message = f"the line is not valid JSON: {_cause(error)}. Mend or remove it."
                report(number, "bad JSON", message, "example left out")
    return numbers, values


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at {brief(error.doc[error.pos :][:30])}"
    return (
        "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    )
