"""Lists and small tables beside the folders, whose rows name examples."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kerasrec.core import files, text_files
from kerasrec.core.errors import DataError
from kerasrec.core.paths import Listing, shared_start, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TEST, TRAIN, split_of, usual_split
from kerasrec.datasets.formats.class_folders import names
from kerasrec.datasets.formats.tables import sheets
from kerasrec.datasets.formats.tables.workbook_file import WORKBOOK_SUFFIXES, is_workbook
from kerasrec.datasets.image_matching import bare_name, best, folded

# Tiny ImageNet keeps such a file in each class folder.
BOXES_OF_A_CLASS = "_boxes.txt"

_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
_SEPARATORS = ("\t", ",", ";", "|", " ")
_OF_LABELS = re.compile(r"label|annot|solution|truth|answer|split|class|meta|list", re.IGNORECASE)
_OF_BOTH = re.compile(r"train[ _-]?val", re.IGNORECASE)
_MOST_OPENED, _MOST_WORKBOOKS = 48, 4
_MOST_NAMESAKES = 32
_HEAD_BYTES = 16_384
_HEAD_ROWS, _SPREAD_ROWS = 24, 500
_MOST_COLUMNS = 12


class Row(NamedTuple):
    """One line: the name as written, the example that it means if there is one, and the rest."""

    line: int
    given: str
    example: str | None
    cells: list[str]


@dataclasses.dataclass
class SideFile:
    """A file whose rows name examples.

    Attributes:
        name: Its path from the top.
        split: The split that it is named for.
        header: The titles of the rows' `cells` in lower case, if it has any.
        fault: Set if it is not text. It can then be passed over, but must not be followed.
    """

    name: str
    split: str | None
    header: list[str]
    rows: list[Row]
    fault: text_files.Undecodable | None = None

    @functools.cached_property
    def columns(self) -> list[dict[str, str]]:
        """For each further column, its cells by example."""
        width = max((len(row.cells) for row in self.rows), default=0)
        named = [(row.example, row.cells) for row in self.rows if row.example]
        return [
            {name: cells[n] for name, cells in named if any(cells[n : n + 1])} for n in range(width)
        ]

    @functools.cached_property
    def examples(self) -> set[str]:
        return {row.example for row in self.rows if row.example}

    @property
    def is_of_both(self) -> bool:
        """Whether it lists train and validation together."""
        return bool(_OF_BOTH.search(stem(self.name)))

    def title(self, position: int) -> str:
        return "".join(self.header[position : position + 1])


def split_of_list(name: str) -> str | None:
    """Reads the split from names such as TrainImages.txt, testlist01.txt or val/labels.csv."""
    spaced = re.sub(r"(?<=[a-z])(?=list|set|images|files)", " ", stem(name))
    if _OF_BOTH.search(spaced):
        return TRAIN
    return split_of(spaced) or split_of(*name.split("/")[-2::-1], whole=True)


def candidates(listing: Listing, examples: Collection[str]) -> list[str]:
    """Returns the few files that are likeliest to name examples."""
    found = listing.with_suffix(*_SUFFIXES)
    if not found:
        return []
    own = set(examples)
    stems = {name.rpartition("/")[2].rpartition(".")[0] for name in examples}

    def is_hinted(name: str) -> bool:
        return bool(split_of_list(posixpath.basename(name)) or _OF_LABELS.search(stem(name)))

    def may_be_list(name: str) -> bool:
        return is_hinted(name) and not re.search(r"[ _-]\d+$", stem(name))

    # Among texts a list passes for an example, and a caption has the name of its image.
    crowds = Counter(map(posixpath.dirname, found))
    found = [name for name in found if crowds[posixpath.dirname(name)] <= _MOST_OPENED]
    found = [
        name
        for name in found
        if not name.endswith(BOXES_OF_A_CLASS)
        and (may_be_list(name) if name in own else stem(name) not in stems)
    ]
    return sorted(found, key=lambda name: (not is_hinted(name), name.count("/")))[:_MOST_OPENED]


class SideFileReader:
    """Reads side files against the examples of one folder.

    Args:
        only_heads: Whether to stop after the first rows, which is enough to recognise a layout.
    """

    def __init__(self, listing: Listing, examples: Sequence[str], only_heads: bool = False) -> None:
        self._listing, self._examples, self._only_heads = listing, examples, only_heads

    def read(self, name: str, split: str | None = None) -> SideFile | None:
        """Returns None for a file whose rows are not of these examples."""
        split = split or split_of_list(name)
        head = [line for _, line in itertools.islice(_lines(self._head(name)), _HEAD_ROWS)]
        shape = self._shape(head, name, split, share=0.5)
        if not shape and head and names.is_split(stem(name)) and "/" in head[-1].split()[0]:
            # The list may begin with classes that were removed.
            lines = [line for _, line in _lines(self._text(name)[0])]
            shape = self._shape(lines[:: len(lines) // _SPREAD_ROWS + 1], name, split, share=0)
        if not shape:
            return None
        separator, position = shape
        text, fault = self._text(name)
        found_rows = []
        for number, line in _lines(text):
            if len(cells := _cells(line, separator)) > position and (given := cells.pop(position)):
                found_rows.append(Row(number, given, self._find(given, name, split), cells))
        if separator == " " and _end_in_names(found_rows):
            found_rows = [row._replace(cells=[" ".join(row.cells)]) for row in found_rows]
        first = next((n for n, row in enumerate(found_rows) if row.example), 0)
        # Above the first example lie titles, or else the names of files that are missing.
        titles = [row for row in found_rows[:first] if not re.search(r"[/\\]|\d|\.\w+$", row.given)]
        header = [cell.lower() for row in titles[-1:] for cell in row.cells]
        return SideFile(name, split, header, [r for r in found_rows if r not in titles], fault)

    @functools.cached_property
    def workbooks(self) -> list[SideFile]:
        """They are slow to open, so they are read only for labels that nothing else gives."""
        found = []
        for name in self._listing.with_suffix(*WORKBOOK_SUFFIXES)[:_MOST_WORKBOOKS]:
            # One that is damaged is reported as a file that was not read.
            with contextlib.suppress(DataError):
                found.append(self.read(name))
        return [file for file in found if file]

    def read_by_ids(self, ids: SideFile, name: str) -> SideFile:
        """Reads CUB's train_test_split.txt, whose rows have the ids that images.txt gives."""
        by_id = {row.cells[0]: row for row in ids.rows if row.cells}
        text, fault = self._text(name)
        rows = []
        for number, line in _lines(text):
            key, *cells = _cells(line, next((s for s in _SEPARATORS if s in line), " "))
            if row := by_id.get(key):
                flags = [{"1": TRAIN, "0": TEST}.get(cell) or usual_split(cell) for cell in cells]
                rows.append(Row(number, row.given, row.example, [*filter(None, flags)]))
        return SideFile(name, None, ["split"], rows, fault)

    def _shape(
        self, lines: list[str], name: str, split: str | None, share: float
    ) -> tuple[str, int] | None:
        """Returns the separator and the column by which this share of the lines name examples."""
        # Bare numbers name examples only in a file that is named for its job.
        takes_numbers = bool(split or _OF_LABELS.search(stem(name)))
        shapes = {}
        for separator in [*(s for s in _SEPARATORS if any(s in line for line in lines)), "\n"]:
            rows = [_cells(line, separator) for line in lines]
            for position in range(min(max(map(len, rows), default=0), _MOST_COLUMNS)):
                cells = [row[position] for row in rows if len(row) > position]
                found = [cell for cell in cells if self._find(cell, name, split)]
                # The number of a row or of a class may equal the stem of an example.
                is_named = not all(cell.removesuffix(".0").isdigit() for cell in found)
                # So may a number within a sentence.
                are_ids = 2 * len(set(found)) > len(found) and (separator != " " or position < 2)
                is_enough = found and len(found) >= share * (len(lines) - 1)
                if is_enough and (is_named or (takes_numbers and are_ids)):
                    shapes[separator, position] = (is_named, len(set(found)))
        return max(shapes, key=shapes.__getitem__, default=None)

    def _head(self, name: str) -> str:
        if not files.can_open(path := self._listing.full(name)):
            return ""
        if is_workbook(name):
            return sheets.as_text(path)
        with files.open_binary(path) as file:
            data = file.read(_HEAD_BYTES)
        lines = text_files.preview(data).splitlines()
        return "\n".join(lines if len(data) < _HEAD_BYTES else lines[:-1])

    def _text(self, name: str) -> tuple[str, text_files.Undecodable | None]:
        if self._only_heads or is_workbook(name):
            return self._head(name), None
        data = files.read_bytes(path := self._listing.full(name))
        try:
            return text_files.decode(data, path), None
        except text_files.Undecodable as fault:
            return text_files.preview(data), fault

    def _find(self, given: str, file: str, split: str | None) -> str | None:
        *folders, last = [*map(folded, steps(given))] or [""]
        # pandas writes 7.0 for 7 in a column that once had a gap.
        key = _key(re.sub(r"^([0-9]+)\.0$", r"\1", last))
        found = self._by_name.get((folders[-1], key), []) if folders else []
        # A missing cats/1.jpg must never become dogs/1.jpg.
        if not found and not (folders and (folders[-1], "") in self._by_name):
            found = self._by_name.get(("", key), []) if key else []
        if len(found) > _MOST_NAMESAKES:
            return None
        found = best(
            found,
            lambda name: (
                shared_start(folders[::-1], folded(name).split("/")[-2::-1]),
                split is not None and split_of(*name.split("/")[:-1]) == split,
                shared_start(file.split("/")[:-1], name.split("/")),
                folded(posixpath.basename(name)) == last,
            ),
        )
        return found[0] if len(found) == 1 and found[0] != file else None

    @functools.cached_property
    def _by_name(self) -> dict[tuple[str, str], list[str]]:
        """The examples by their folder or "", and their stem. A folder alone is a key too."""
        found = defaultdict(list)
        for name in self._examples:
            *folders, last = name.rsplit("/", 2)
            found["", key := _key(last)].append(name)
            if folders:
                found[folder := folded(folders[-1]), key].append(name)
                found.setdefault((folder, ""), [])
        return found


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip().strip(",;") and not line.startswith("#"):
            yield number, line


def _end_in_names(rows: Sequence[Row]) -> bool:
    """Whether spaces have cut names such as "Cessna 172", and not a list of tags or numbers."""
    values = {tuple(row.cells) for row in rows if row.example and row.cells}
    words = {word for value in values for word in value}
    has_letters = any(letter.isalpha() for value in values for letter in value[0])
    is_ragged = len(set(map(len, values))) > 1
    return is_ragged and has_letters and len(values) < len(words) and 2 * len(values) <= len(rows)


def _key(file: str) -> str:
    return bare_name(file).removesuffix(".txt")


def _cells(line: str, separator: str) -> list[str]:
    if separator != " ":
        is_quoted = '"' in line and separator != "\n"
        cells = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if is_quoted
            else line.split(separator)
        )
        return [cell.strip() for cell in cells]
    cells = line.split()
    # A name may hold spaces, and then its suffix shows where it ends.
    start = int(cells[0].isdigit())
    end = next((n + 1 for n, cell in enumerate(cells) if has_image_suffix(cell)), 0)
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]] if end > start else cells
