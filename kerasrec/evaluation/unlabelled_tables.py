"""A model's inputs from the rows of a table that need have no labels."""

import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.problems import Action, Problem, Unusable
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import split_of
from kerasrec.core.validation import Encoding
from kerasrec.datasets.formats.tables import (
    cells,
    columns,
    decimals,
    frames,
    not_text,
    pixels,
    sheets,
    source,
    split_column,
    table_files,
)
from kerasrec.datasets.formats.tables.delimited import DelimitedTable
from kerasrec.datasets.formats.tables.table import (
    Block,
    Column,
    InnerTable,
    ReadOptions,
    Report,
    Table,
    file_of,
    held_image,
    ignore,
    positions_of,
)
from kerasrec.datasets.formats.tables.workbook_file import is_workbook
from kerasrec.datasets.image_matching import ImageMatcher, holds_images
from kerasrec.evaluation.unlabelled_values import Input, Wanted
from kerasrec.features.feature import Fitted
from kerasrec.features.tensor import FittedTensor

# No text holds it, so a table that is cut at it has one column.
_NO_SEPARATOR = "\x1f\x1e"
_MOST_TITLE_ROWS = 4
_NUMBERED_NAME = re.compile(r"(v|col|column|text|sentence)\d+", re.IGNORECASE)
_ITEM = re.compile(r"[^][(),;\s]+")


class TableOptions(pydantic.BaseModel):
    """The options of `predict` that say how to read a table. They mean what they mean in `load`."""

    text_column: source.ColumnsOption | None = None
    image_column: source.ColumnOption | None = None
    id_column: source.ColumnOption | None = None
    split_column: source.ColumnOption | None = None
    sheet: sheets.SheetOption | None = None
    images: paths.OnePath | None = None
    encoding: Encoding = "utf-8"
    separator: Annotated[str, pydantic.AfterValidator(source.a_separator)] | None = None
    header: bool | None = None
    quoting: bool | None = None


class Rows:
    """The inputs in one table, or in those of its rows that a column puts in a split."""

    def __init__(
        self, path: str, wanted: Wanted, options: TableOptions, split: str | None = None
    ) -> None:
        """`path` is one of those that `tables_in` gives."""
        self._wanted, self._options, self._split = wanted, options, split
        self.notices: list[Problem] = []
        self.table = table = self._open(path)
        self.file = file_of(path)
        if not table.sample:
            raise DataError(f"{table.path} has no rows of data. Export it again.")
        self._columns = self._choose()
        self._id = self._id_column()
        self._divided = self._split_column() if split else None
        self._base = paths.absolute(options.images or table.folder)
        own = table.id_prefix
        self._prefix = os.path.basename(table.path) + table.unit if own is None else own
        self._readers = [*map(self._reader, wanted.features.values(), self._columns)]

    def __iter__(self) -> Iterator[Input]:
        table, waiting = self.table, list[tuple[int, Input]]()

        def report(number: int, kind: str, message: str, action: Action) -> None:
            problem = Problem(table.place(number), kind, message, action)
            if action == "example left out" and not self._divided:
                waiting.append((number, Input(f"{self._prefix}{number}", problem)))
            elif problem not in self.notices:
                self.notices.append(problem)

        wanted = [*self._columns, *([] if self._id is None else [self._id])]
        if self._divided and self._split:
            self._divided.splits = [self._split]
            rows = self._divided.rows(table, self._split, wanted, report)
        else:
            rows = table.rows(wanted, report)
        for number, *row in rows:
            # A whole block's faults come before its first row.
            while waiting and waiting[0][0] < number:
                yield waiting.pop(0)[1]
            name = "" if self._id is None else str(row.pop()).strip()
            yield self._input(name or f"{self._prefix}{number}", row, table.place(number))
        yield from (each for _, each in waiting)

    def _input(self, name: str, row: Sequence[Any], where: str) -> Input:
        try:
            values = (read(cell) for read, cell in zip(self._readers, row, strict=True))
            return Input(name, dict(zip(self._wanted.features, values, strict=True)), where)
        except Unusable as fault:
            return Input(name, Problem(where, fault.kind, fault.message))

    def _open(self, path: str) -> Table:
        options, trained = self._options, self._wanted.columns
        given = [options.text_column, options.image_column, options.id_column]
        known = [*given, trained.get("text"), trained.get("image")]
        known += [] if self._wanted.lone else self._wanted.features
        names = tuple(name for each in known for name in _as_list(each) if isinstance(name, str))
        how = ReadOptions(
            options.encoding, options.separator, options.header, options.quoting, names
        )
        if len(self._wanted.features) == 1 and table_files.is_delimited(path):
            lines = _OneColumn(path, how, self._wanted.is_text)
            if not options.separator and lines.is_likely():
                return lines.settled()
            table = table_files.open_table(path, how)
            return lines.settled() if table.separator == "\n" else table
        return table_files.open_table(path, how)

    def _choose(self) -> Sequence[Column]:
        """The column of each key."""
        table, keys, lone = self.table, [*self._wanted.features], self._wanted.lone
        role = "" if lone is None else "image" if lone.is_image else "text" * lone.is_text
        option = f"{role}_column"
        for other in {"text_column", "image_column"} - {option}:
            if getattr(self._options, other) is not None:
                raise OptionError(f"`{other}` does not fit a model that takes {', '.join(keys)}.")
        if given := _as_list(getattr(self._options, option, None)):
            if len(given) != len(keys):
                wanted = "one column" if len(keys) == 1 else "two columns, for a pair"
                raise OptionError(f"`{option}` must name {wanted}. Received: {brief(given)}.")
            return [columns.given(table, option, each) for each in given]
        trained = _as_list(self._wanted.columns.get(role))
        found = [_named(table, each) for each in trained or keys if isinstance(each, str)]
        if len(found) == len(keys) and all(len(each) == 1 for each in found):
            return [each[0] for each in found]
        if not role and max(table.width, len(keys)) > 1:
            raise OptionError(
                f"{table.path} needs one column for each of the inputs {', '.join(keys)}. Its "
                f"columns are {columns.described(table)}. Rename them."
            )
        guessed = self._guess(role, trained, len(keys))
        is_named = table.names and any(isinstance(each, str) for each in trained)
        if is_named and table.width > len(keys):
            read = columns.described(table, [n for each in guessed for n in positions_of(each)])
            message = (
                f"it has no column {brief(', '.join(map(str, trained)))}, as the training table "
                f"had, so {read} was read. Pass `{option}=` to confirm, or to name another."
            )
            self.notices.append(Problem(table.path, "other column", message, "kept"))
        return guessed

    def _guess(self, role: str, trained: list[Any], count: int) -> Sequence[Column]:
        table = self.table
        if table.width == count:
            return [*range(count)]
        if role == "image":
            if (held := pixels.find(table)) is not None and not columns.of_images(table):
                return [held]
            found = columns.image_candidates(table) or columns.stem_candidates(table)
        else:
            found = [n for n in columns.text_candidates(table) if not not_text.kind_of(table, n)]
        if len(found) == count:
            return found
        if trained and not table.names and set(trained) <= set(found):
            return trained
        if len(found) > count:
            seen = columns.several(table, role, found)
        else:
            what = f"the {role}" if count == 1 else "a pair of texts"
            seen = f"{table.path} does not seem to hold {what}. It has {columns.described(table)}."
        raise OptionError(f"{seen} Name {'it' if count == 1 else 'both'} with `{role}_column=`.")

    def _id_column(self) -> int | None:
        table = self.table
        if self._options.id_column is not None:
            return columns.given(table, "id_column", self._options.id_column)
        labels = columns.named(table, *cells.LABEL_NAMES)
        found = columns.named(table, {"id"}) or [
            n
            for n, name in enumerate(table.names or ())
            if cells.is_id_name(name)
            and not re.fullmatch(r"(unnamed\d+)?", table.plain_names[n])
            and n not in labels
            # That of a user or a product comes again.
            and len({*map(str, table.values(n))}) == len(table.values(n))
        ]
        first = self._columns[0]
        if not found and self._wanted.is_image and isinstance(first, int):
            is_name = (type(v) is str and not cells.is_number_list(v) for v in table.values(first))
            found = [first] if all(is_name) else []
        return next(iter(found), None)

    def _split_column(self) -> split_column.SplitColumn:
        table, given = self.table, self._options.split_column
        is_given = given is not None
        found = split_column.candidates(table)
        for position in found if given is None else [columns.given(table, "split_column", given)]:
            column = split_column.SplitColumn(table, position, None, set(), is_given)
            if self._split in column.named:
                return column
        raise OptionError(f"No column of {table.path} puts a row in the split {self._split!r}.")

    def _reader(self, feature: Fitted, column: Column) -> Callable[[Any], Any]:
        """What turns the column's cells into the feature's values."""
        table = self.table
        if feature.is_image:
            return pixels.image_of if pixels.hold_images(table, column) else self._image
        if isinstance(feature, FittedTensor):
            number = decimals.Reader(
                lambda: (cell for _, cell in table.rows([column], ignore)),
                table.separator_for(column),
            )
            return functools.partial(_numbers, number, feature.field.shape)
        return lambda cell: cell

    def _image(self, cell: Any) -> Any:
        if isinstance(cell, dict):
            cell = cell.get("path") or "" if held_image(cell) is None else held_image(cell)
        if not isinstance(cell, str):
            return cell
        if not (name := cell.strip().strip('"')):
            raise Unusable("no image name", "the row names no image. Fill in its file name.")
        expected = name if files.is_remote(name) else slashed.join(self._base, name)
        if files.is_remote(name) or os.path.isfile(expected):
            return expected
        for matcher in (self._matcher(is_beside) for is_beside in (False, True)):
            if len(found := matcher.find(name, self.table.path)) > 1:
                message = f"{brief(name)} could be any of {', '.join(found[:3])}."
                raise Unusable("several images fit", f"{message} Name the folder with `images=`.")
            if found:
                return found[0]
        return expected

    @functools.cached_property
    def _matcher(self) -> Callable[[bool], ImageMatcher]:
        table, base = self.table, self._base

        def matcher(is_beside: bool) -> ImageMatcher:
            """The folder above is never walked whole, nor the working directory for a frame."""
            folders = [base] if self._options.images or self.file else []
            if is_beside:
                above = os.path.dirname(base) if self.file else base
                near = [c for c in files.children(above) if holds_images(c) or split_of(c)]
                folders = [] if self._options.images else [slashed.join(above, c) for c in near]
            listings = map(paths.Listing, filter(files.is_folder, folders))
            images = [at.full(name) for at in listings for name in at.with_suffix(*IMAGE_SUFFIXES)]
            named = table_files.split_of_table("/".join(paths.steps(table.path)[-1:]))
            return ImageMatcher(images, self._split or named, base)

        return functools.cache(matcher)


def tables_in(given: Any, options: TableOptions, split: str | None) -> list[tuple[str, str | None]]:
    """The tables in a file or in frames, each with the split that only a column can tell."""
    found: Mapping[Any, Sequence[str]] = {None: [given]}
    if frames.holds_frames(given):
        found = {
            name: [_as_table(each, len(group) > 1) for each in group]
            for name, group in frames.by_split(frames.captured(given)).items()
        }
    elif is_workbook(given) and not isinstance(given, InnerTable):
        found = sheets.tables_in(given, options.sheet, lambda sheet: f"sheet={sheet!r}", 1)
    if None in found:
        return [(each, split) for each in found[None]]
    if split not in found and (split or len(found) > 1):
        subject = given if isinstance(given, str) else "The mapping"
        raise OptionError(f"{subject} has the splits {listed(found)}. Choose one with `split=`.")
    return [(each, None) for each in found[split or next(iter(found))]]


def _as_table(given: Any, is_one_of_several: bool) -> str:
    if not isinstance(given, frames.Frame):
        return paths.absolute(given)
    return given.as_table(f"{given.name}, row " if is_one_of_several else "")


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _named(table: Table, name: str) -> list[int]:
    exact = [n for n, each in enumerate(table.names or ()) if each == name]
    return exact or columns.named(table, {cells.plain(name)})


def _numbers(number: decimals.Reader, shape: tuple[int, ...], cell: Any) -> Any:
    """A cell such as `1,5`, `[2, 1]` or `2 1`. What is no number is left to the feature."""
    value = held_image(cell) if isinstance(cell, dict) and "bytes" in cell else cell
    if isinstance(cell, str) and math.prod(shape) == 1 and "[" not in cell:
        flag = cells.is_set(cell) if cells.is_flag(cell) else None
        # A float would change a long whole number.
        value = int(cell) if re.fullmatch(r"-?[0-9]{1,18}", cell) else number(cell or None)
        value = value if flag is None else int(flag)
    elif isinstance(cell, str):
        try:
            value = json.loads(f"[{','.join(_ITEM.findall(cell))}]")
        except (ValueError, RecursionError):
            return cell
    is_flat = isinstance(value, list) and all(isinstance(each, int | float) for each in value)
    if (is_flat or isinstance(value, int | float)) and np.size(value) == math.prod(shape):
        return np.reshape(value, shape)
    return value


class _OneColumn(DelimitedTable):
    """One text or one file name a line. Only in a CSV of texts is an empty line an empty row."""

    def __init__(self, path: str, options: ReadOptions, is_text: bool) -> None:
        is_plain = not re.search(r"\.(csv|tsv)(\.gz)?$", path, re.IGNORECASE)
        quoting = not is_plain if options.quoting is None else options.quoting
        super().__init__(
            path, dataclasses.replace(options, separator=_NO_SEPARATOR, quoting=quoting)
        )
        self._is_plain, self._first = is_plain, [row[0].strip() for row in self.sample]
        self._is_text = is_text
        self._wanted = {*map(cells.plain, options.wanted_names)}
        # How many rows precede the data.
        top = enumerate(self._first[: 1 if is_plain else _MOST_TITLE_ROWS], 1)
        self._skipped = next((count for count, cell in top if self._is_title(cell)), 0)

    def _is_title(self, cell: str) -> bool:
        is_usual = any(cells.plain(cell) in each for each in (*cells.TEXT_NAMES, cells.IMAGE_NAMES))
        # In a plain list, "review" may as well be a text.
        is_named = cells.plain(cell) in self._wanted or (is_usual and not self._is_plain)
        return is_named and not re.search(r"[,;\t|]", cell)

    def is_likely(self) -> bool:
        """Whether its commas and the like are only a part of the texts."""
        if self._skipped or not self._is_plain:
            return self._skipped == 1 or (self._skipped > 1 and self._has_no_header_of_several())
        if (
            cells.mostly(re.compile("\t").search, self._first)
            or not self._has_no_header_of_several()
        ):
            return False
        names = [line.strip('"') for line in self._first]
        return self._is_text or cells.mostly(cells.is_image, names)

    def _has_no_header_of_several(self) -> bool:
        for line in self._first[:_MOST_TITLE_ROWS]:
            names = [cells.plain(each) for each in re.split(r"[,;\t|]", line)]
            if sum(cells.is_known_name(n) or n in self._wanted for n in set(names) - {"no"}) > 1:
                return False
        return True

    def settled(self) -> "_OneColumn":
        """Takes off the header, once it is known that the file has no other column."""
        header, first = self.options.header, next(iter(self._first), "")
        if header is not None:
            self._skipped = (self._skipped or 1) if header else 0
        elif not self._skipped and self._is_name(first):
            self._skipped = 1
        elif not (self._skipped or self._is_plain or _looks_like_data(first) or not first):
            raise OptionError(
                f"{self.path}: {brief(first, 80)} could be the name of the column or the first "
                "input. Pass header=True or header=False."
            )
        self.names = self._first[self._skipped - 1 : self._skipped] if self._skipped else None
        self.sample = self.sample[self._skipped :]
        return self

    def _is_name(self, first: str) -> bool:
        """Whether the first line names the column, in a way that the training table did not."""
        if self._is_text:
            return not self._is_plain and bool(_NUMBERED_NAME.fullmatch(first))
        is_known = cells.is_known_name(first) or (bool(first) and cells.is_id_name(first))
        is_odd = "." not in first and cells.mostly(cells.is_image, self._first[1:])
        return is_known or (is_odd and not self._is_plain)

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        skipped, expected = self._skipped, 0
        has_empty_rows = self._is_text and not self._is_plain
        for block_numbers, block in super()._blocks([0], report):
            numbers, texts = [], []
            for number, text in zip(block_numbers, block, strict=True):
                if skipped:
                    skipped -= 1
                else:
                    empty = range(expected or number, number if has_empty_rows else 0)
                    numbers += [*empty, number]
                    texts += [*[""] * len(empty), text]
                expected = number + text.count("\n") + 1
            yield numbers, *[texts] * len(positions)


def _looks_like_data(cell: str) -> bool:
    return cells.is_image(cell) or cells.is_number(cell) or cells.word_count(cell) > 3
