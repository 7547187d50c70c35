"""Opens a workbook. calamine reads the values, and a search of the XML finds what it keeps quiet.

calamine gives an error, or a formula that was never calculated, as an empty cell. It also lays a
sheet out whole, so that two far cells would take all memory.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import python_calamine as calamine
from lxml import etree

from kerasrec.core import files
from kerasrec.core.errors import DataError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MOST_BYTES = 1_000_000_000
MOST_CELLS = 20_000_000
NOT_CALCULATED = "#UNCALCULATED"

_CHUNK_BYTES = 1 << 22
_LONG_SHEET_BYTES, _HEAD_ROWS = 1 << 19, 600
_LONGEST_ROW_BYTES = 1 << 26
_TAG = rb"(?:\w{1,9}:)?"
_ROW_END = re.compile(rb"</%srow>" % _TAG)
_ROW = re.compile(rb"<%srow\b([^<>]*)>" % _TAG)
# The place of a cell that is more than a format, or two empty strings if it gives none.
_PLACE = re.compile(rb"""<%sc(?:\s[^<>]*?\br=["']([A-Za-z]+)(\d+)|\b)[^<>]*+(?<!/)>(?!</)""" % _TAG)
_ERROR_OR_FORMULA = re.compile(rb"""[<:]f[ />]|t=["']e["']""")
_CELL = re.compile(
    rb"<%sc\b([^<>]*+)(?<!/)>\s*(<%sf\b[^<>]*+>([^<]*+)(?:</%sf>)?)?\s*(?:<%s(?:v|(is))\b[^<>]*+>([^<]*+))?"
    % (_TAG, _TAG, _TAG, _TAG)
)
_REFERENCE = re.compile(rb"""\br=["']([A-Za-z]*)(\d+)""")
_TYPE = re.compile(rb"""\bt=["'](\w+)""")
_HIDDEN = re.compile(rb"""\bhidden=["'](1|true)""")
_SUM = rb"SUBTOTAL\(|(SUM|AVERAGE|COUNTA?)\(\$?%s\$?\d+:\$?%s\$?\d+\)"
_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(?=[\s/>])([^<>]*)")
_REPEATS = re.compile(rb"""-repeated=["'](\d+)""")
_ODS_NAME = re.compile(rb'table:name="([^"]*)')
_DAMAGE = (
    calamine.CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    etree.XMLSyntaxError,
    *(EOFError, KeyError, NotImplementedError, RuntimeError, OverflowError),
)

# A row and a column, both from 0.
Position = tuple[int, int]


@dataclasses.dataclass
class Sheet:
    """The values of one worksheet.

    Attributes:
        rows: They are of one length, and the first cell of the first lies at `start`.
        merged: The first and the last cell of each merged range.
        faults: The error in each cell that has one, such as "#N/A", or `NOT_CALCULATED`.
        sum_rows: The rows in which a formula sums up its own column.
    """

    rows: list[list[Any]] = dataclasses.field(default_factory=list)
    start: Position = (0, 0)
    merged: list[tuple[Position, Position]] = dataclasses.field(default_factory=list)
    faults: dict[Position, str] = dataclasses.field(default_factory=dict)
    hidden_rows: set[int] = dataclasses.field(default_factory=set)
    sum_rows: set[int] = dataclasses.field(default_factory=set)


class Workbook:
    """Reads each sheet when it is first asked for.

    Attributes:
        names: Those of its worksheets, in the order of their tabs. Charts are left out.
        hidden: Those of them that have no tab.
    """

    def __init__(self, path: str, data: bytes | None = None) -> None:
        self.path, self._sheets, self._heads = path, dict[str, Sheet](), dict[str, Sheet]()
        with self._reading():
            if data is None:
                self._check_size(files.size_and_time(path)[0])
                data = files.read_bytes(path)
            # The encrypted file holds the workbook as a stream of this name.
            if data.startswith(b"\xd0\xcf") and "EncryptedPackage".encode("utf-16-le") in data:
                raise calamine.PasswordError
            self._zip = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
            if self._zip:
                self._check_size(sum(each.file_size for each in self._zip.infolist()))
                if "xl/workbook.bin" in self._zip.namelist():
                    raise DataError(f"{path} is a binary workbook. Save it as .xlsx or as CSV.")
                if "content.xml" in self._zip.namelist():
                    self._check_repeats(self._zip.read("content.xml"))
            self._book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        tabs = [t for t in self._book.sheets_metadata if t.typ == calamine.SheetTypeEnum.WorkSheet]
        self.names = [tab.name for tab in tabs]
        self.hidden = [t.name for t in tabs if t.visible != calamine.SheetVisibleEnum.Visible]

    def sheet(self, name: str) -> Sheet:
        if name not in self._sheets:
            with self._reading():
                sheet = self._searched(name)
                values = self._book.get_sheet_by_name(name)
                self._check_cells(name, values.height, values.width)
                sheet.rows, sheet.start = values.to_python(), values.start or (0, 0)
                # calamine ends the sheet above any last rows that hold only faults.
                last = max((row for row, _ in sheet.faults), default=0) - sheet.start[0]
                self._check_cells(name, last, values.width or 1)
                sheet.rows += [[""] * values.width] * (last + 1 - len(sheet.rows))
                # calamine knows no merged cells in an .ods, and its later releases raise if asked.
                is_ods = self.path.lower().endswith(".ods")
                sheet.merged = [] if is_ods else values.merged_cell_ranges or []
            self._sheets[name] = sheet
        return self._sheets[name]

    def head(self, name: str) -> Sheet:
        """The first rows of a long sheet, which are enough to find its store at a later load."""
        if name not in self._heads and name not in self._sheets:
            with self._reading():
                short = self._shortened(name)
            self._heads[name] = (Workbook(self.path, short) if short else self).sheet(name)
        return self._sheets.get(name) or self._heads[name]

    def _shortened(self, name: str) -> bytes | None:
        """A copy with only one sheet's first rows, since calamine parses all that it is given."""
        if not (self._zip and "xl/workbook.xml" in self._zip.namelist()):
            return None
        member = self._member(name)
        if self._zip.getinfo(member).file_size < _LONG_SHEET_BYTES:
            return None
        pieces = self._whole_rows(name)
        first = next(pieces)
        ends = [found.end() for found in itertools.islice(_ROW_END.finditer(first), _HEAD_ROWS)]
        # The merged ranges come after the last row.
        (last,) = collections.deque(pieces, 1) or [b""]
        if not ends or b"sheetData>" not in last:
            return None
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as short:
            short.writestr(member, first[: ends[-1]] + last)
            for other in {*self._zip.namelist()} - {member}:
                if other.endswith(".rels") or (other.count("/") < 2 and other.endswith(".xml")):
                    short.writestr(other, self._zip.read(other))
        return copy.getvalue()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except calamine.PasswordError:
            raise DataError(f"{self.path} is encrypted. Save a copy with no password.") from None
        except OSError as error:
            raise DataError(f"{self.path} cannot be read: {error}. Restore the file.") from error
        except BaseException as error:
            # A panic in calamine is no `Exception`, and its class cannot be imported.
            if not isinstance(error, _DAMAGE) and type(error).__name__ != "PanicException":
                raise
            raise DataError(
                f"{self.path} is not a whole workbook: {error}. Fetch or save it again. If it is "
                "a text table, give it the suffix .csv."
            ) from error

    def _check_size(self, size: int) -> None:
        if size > MOST_BYTES:
            raise DataError(
                f"{self.path} unpacks to {size:,} bytes, past the limit of {MOST_BYTES:,} for a "
                "workbook. Save its table as CSV, which has no limit."
            )

    def _check_cells(self, name: str, height: int, width: int) -> None:
        if height * width > MOST_CELLS:
            raise DataError(
                f"{self.path}, sheet {name!r}, spans {height:,} rows and {width:,} columns, past "
                f"the limit of {MOST_CELLS:,} cells. Delete any stray cell far from the table, or "
                "save the sheet as CSV, which has no limit."
            )

    def _check_repeats(self, xml: bytes) -> None:
        """An .ods file may repeat a row or a cell any number of times, and is laid out at once."""
        name, height, width, row, column = "", 0, 0, 0, 0
        for found in _ODS_TAG.finditer(xml):
            kind, attributes = found.groups()
            count = int(said[1][:12]) if (said := _REPEATS.search(attributes)) else 1
            if not kind:
                name = (_ODS_NAME.findall(attributes) or [b""])[0].decode(errors="replace")
                height = width = row = 0
            elif kind == b"-row":
                row, column = row + count, 0
            else:
                column += count
                if b"value" in attributes or b"formula" in attributes:
                    height, width = row, max(width, column)
                    self._check_cells(name, height, width)

    def _searched(self, name: str) -> Sheet:
        """Returns all but the values. Only the XML of .xlsx and .xlsm is searched."""
        sheet, height, width, row = Sheet(), 0, 0, 0
        if not (self._zip and "xl/workbook.xml" in self._zip.namelist()):
            return sheet
        formulas: dict[Position, bytes] = {}
        for xml in self._whole_rows(name):
            for attributes in _ROW.findall(xml):
                row = int(found[2][:12]) if (found := _REFERENCE.search(attributes)) else row + 1
                if _HIDDEN.search(attributes):
                    sheet.hidden_rows.add(row - 1)
            if places := _PLACE.findall(xml):
                columns, rows = map(set, zip(*places, strict=True))
                height = max(height, *(int(each[:12] or row) for each in rows))
                named = max(map(_column_number, columns))
                if b"" in columns:
                    named += max(len(_PLACE.findall(each)) for each in _ROW_END.split(xml))
                width = max(width, named)
                self._check_cells(name, height, width)
            if _ERROR_OR_FORMULA.search(xml):
                self._note_formulas(name, xml, sheet, formulas)
        # XlsxWriter, and so pandas, gives every formula the value 0 and leaves the rest to Excel.
        is_left_to_excel = self._index.find(".//{*}calcPr[@fullCalcOnLoad='1']") is not None
        if is_left_to_excel and set(formulas.values()) == {b"0"}:
            sheet.faults |= dict.fromkeys(formulas, NOT_CALCULATED)
        return sheet

    def _note_formulas(
        self, name: str, xml: bytes, sheet: Sheet, formulas: dict[Position, bytes]
    ) -> None:
        for attributes, has_formula, formula, is_inline, value in _CELL.findall(xml):
            kind = found[1] if (found := _TYPE.search(attributes)) else b"n"
            if not has_formula and kind != b"e":
                continue
            is_missing = not (value.strip() or is_inline or kind == b"str")
            if not (place := _REFERENCE.search(attributes)):
                if kind == b"e" or is_missing:
                    raise DataError(
                        f"{self.path}, sheet {name!r}, has errors or formulas without values, and "
                        "does not say in which cells. Open it in a spreadsheet and save it again."
                    )
                continue
            position = int(place[2][:12]) - 1, _column_number(place[1]) - 1
            if kind == b"e" or is_missing:
                error = value[:20].decode(errors="replace") if kind == b"e" else ""
                sheet.faults[position] = error or NOT_CALCULATED
            else:
                formulas[position] = value[:2]
            if b"(" in formula and re.search(_SUM % (place[1], place[1]), formula):
                sheet.sum_rows.add(position[0])

    def _whole_rows(self, name: str) -> Iterator[bytes]:
        """Yields a sheet's XML in pieces that end where a row does."""
        assert self._zip
        held = b""
        with self._zip.open(self._member(name)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                whole, end, held = (held + chunk).rpartition(b"row>")
                if len(held) > _LONGEST_ROW_BYTES:
                    raise OverflowError(f"a row of the sheet {name!r} has no end")
                yield whole + end
        yield held

    def _member(self, name: str) -> str:
        assert self._zip
        tab = next(each for each in self._index.iter("{*}sheet") if each.get("name") == name)
        key = next(value for each, value in tab.items() if each.endswith("}id"))
        targets = {e.get("Id"): e.get("Target") for e in self._xml("xl/_rels/workbook.xml.rels")}
        member = posixpath.normpath(posixpath.join("/xl", targets[key])).lstrip("/").lower()
        return {n.lower(): n for n in self._zip.namelist()}[member]

    @functools.cached_property
    def _index(self) -> Any:
        return self._xml("xl/workbook.xml")

    def _xml(self, member: str) -> Any:
        assert self._zip
        return etree.fromstring(self._zip.read(member), etree.XMLParser(resolve_entities=False))


def is_workbook(path: str) -> bool:
    return path.lower().endswith(WORKBOOK_SUFFIXES)


def open_workbook(path: str) -> Workbook:
    return _opened(path, files.status(path))


# Each table format looks at the same files, and no part of a sheet can be read alone.
@functools.lru_cache(maxsize=4)
def _opened(path: str, _version: files.Status | None) -> Workbook:
    return Workbook(path)


forget_opened = _opened.cache_clear


def _column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    return functools.reduce(
        lambda number, letter: number * 26 + letter - 64, letters[:9].upper(), 0
    )
