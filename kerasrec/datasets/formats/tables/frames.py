"""Data frames of pandas and Polars, which are never imported here."""

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from kerasrec.core import signatures, slashed
from kerasrec.core.errors import OptionError, listed
from kerasrec.core.splits import split_name, usual_split
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.parquet import cells_of
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    Column,
    InnerTable,
    ReadOptions,
    Report,
    Table,
    positions_of,
    typed_cell,
)
from kerasrec.preparing import fingerprint

_KINDS = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame"))
_BLOCK_CELLS = 1 << 16
_DEEPEST_CELL = 16

# An Arrow array of numbers, flags or strings, or else a list of cells.
Values = Any


class Frame:
    """A copy of a user's frame, which later edits do not reach. It prints as a variable's name.

    Attributes:
        name: What messages call it.
        titles: The names of its columns as the user has them, and then those of its index.
        categories: By column, the values that its type declares, in their order.
        ids: What each row is called: its label in the index if those all differ, or its position.
        folder: The working directory, from which it names images.
    """

    def __init__(self, frame: Any, variable: str = "frame", name: str = "the frame") -> None:
        self._variable, self.name, self.folder = variable, name, slashed.getcwd()
        self.categories: dict[int, list[str]] = {}
        self.columns: list[Values] = []
        self.titles: list[Any] = []
        frame = frame.collect() if _is_of(frame, "polars", "LazyFrame") else frame
        self.ids: Sequence[Any] = range(len(frame))
        if _is_of(frame, "pandas", "DataFrame"):
            self._take_pandas(frame)
        else:
            self._take_polars(frame)

    def _take_pandas(self, frame: Any) -> None:
        for title, series in frame.items():
            self._add_pandas(title, series)
        index = frame.index
        for level, title in enumerate(index.names):
            values = index.get_level_values(level)
            is_new = title is not None and title not in self.titles
            if is_new or (title is None and cells.mostly(cells.is_image, [*values[:20]])):
                self._add_pandas(title or "index", values.to_series())
            elif title is None and level < index.nlevels - 1 and _names_splits(values):
                # As `pd.concat({"train": ..., "test": ...})` leaves it.
                self._add_pandas("split", values.to_series())
        if index.is_unique and not index.equals(type(frame)(index=self.ids).index):
            labels = [*map(_label, index.tolist())]
            # A text that serves as the index would make a poor id.
            is_fit = all(0 < len(label) <= 200 for label in labels)
            self.ids = labels if is_fit and len(set(labels)) == len(labels) else self.ids

    def _add_pandas(self, title: Any, series: Any) -> None:
        values: Values = None
        if series.dtype.name == "category":
            names = [*map(_label, series.cat.categories.tolist())]
            self.categories[len(self.columns)] = names
            codes = series.cat.codes.to_numpy()
            values = pa.array(names, pa.large_string()).take(pa.array(codes, mask=codes < 0))
        elif series.dtype.kind in "iufbOU":
            # Left to itself, Arrow would give the cells of a mixed column one type.
            kind = None if series.dtype.kind in "iufb" else pa.large_string()
            with contextlib.suppress(pa.ArrowException, TypeError, ValueError):
                values = _copied(pa.array(series, kind, from_pandas=True))
        self.titles.append(title)
        self.columns.append([*map(_cell, series.tolist())] if values is None else values)

    def _take_polars(self, frame: Any) -> None:
        for series in frame.get_columns():
            kind = series.dtype.base_type().__name__
            # A Categorical has no order of its own.
            if kind == "Enum":
                self.categories[len(self.columns)] = series.dtype.categories.to_list()
            if kind in ("String", "Enum", "Categorical"):
                values = _copied(series.cast(str).to_arrow().cast(pa.large_string()))
            elif kind.startswith(("Int", "UInt", "Float", "Boolean")) and "128" not in kind:
                values = _copied(series.to_arrow())
            else:
                values = [*map(_cell, series.to_list())]
            self.titles.append(series.name)
            self.columns.append(values)

    @functools.cached_property
    def digest(self) -> str:
        """Of all that reading can depend on, however the frame's memory is laid out."""
        columns = [fingerprint.digest(_content(each)) for each in self.columns]
        return fingerprint.digest(repr(self.titles), self.categories, self.ids, columns)

    def as_table(self, id_prefix: str = "") -> InnerTable:
        return InnerTable.of(self.name, None, functools.partial(FrameTable, self, id_prefix))

    def __repr__(self) -> str:
        return self._variable


class FrameTable(Table):
    """Its rows are numbered by `Frame.ids`, so that `frame.loc` finds the row of a problem."""

    unit = ", row "
    has_class_ids = False

    def __init__(self, frame: Frame, id_prefix: str, options: ReadOptions) -> None:
        super().__init__(frame.name, options)
        self._frame, self.id_prefix, self.folder = frame, id_prefix, frame.folder
        self.width, self.count_hint = len(frame.columns), len(frame.ids)
        # pandas numbers the columns that have no name.
        if frame.titles != [*range(self.width)]:
            self.names = [*map(_label, frame.titles)]
        self.numbered = {t: n for n, t in enumerate(frame.titles) if isinstance(t, int)}
        for position, names in frame.categories.items():
            self.class_names[position] = [*dict.fromkeys(filter(None, map(str.strip, names)))]
        first = (_cells(each[:SAMPLE_ROWS]) for each in frame.columns)
        self.sample = [list(row) for row in zip(*first, strict=True)]

    def separator_for(self, column: Column) -> str:
        """Numbers that are kept as text may be written in any country's way, as in a TSV."""
        kinds = (getattr(self._frame.columns[n], "type", None) for n in positions_of(column))
        return "\t" * any(kind == pa.large_string() for kind in kinds if kind is not None)

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        frame, size = self._frame, max(_BLOCK_CELLS // (len(positions) + 1), 256)
        for start in range(0, len(frame.ids), size):
            rows = slice(start, start + size)
            yield frame.ids[rows], *(_cells(frame.columns[n][rows]) for n in positions)


def is_frame(value: Any) -> bool:
    return isinstance(value, Frame) or any(_is_of(value, *kind) for kind in _KINDS)


def holds_frames(path: Any) -> bool:
    """Whether this is a frame, or a list or a mapping by split that has one."""
    groups = path.values() if isinstance(path, Mapping) else [path]
    return any(is_frame(each) for group in groups for each in _members(group))


def captured(path: Any) -> Any:
    """Returns `path` with a `Frame` for each frame in it."""

    def group_of(given: Any, variable: str, name: str) -> Any:
        if isinstance(given, list | tuple):
            numbered = enumerate(given)
            return [group_of(each, f"{variable}s[{n}]", f"{name} {n}") for n, each in numbered]
        is_new = is_frame(given) and not isinstance(given, Frame)
        return Frame(given, variable, name) if is_new else given

    if not isinstance(path, Mapping):
        return group_of(path, "frame", "the frame" if is_frame(path) else "frame")
    if len(set(map(split_name, path))) < len(path):
        raise OptionError(f"`path` names one split twice: {listed(path)}.")
    return {
        split: group_of(given, f"{split.replace('-', '_')}_frame", f"the {split} frame")
        for split, given in path.items()
    }


def by_split(path: Any) -> dict[str | None, list[Any]]:
    """Returns the frames and the paths of a captured `path`, by their split or else under None."""
    if not isinstance(path, Mapping):
        return {None: [*_members(path)]}
    return {split_name(split): [*_members(group)] for split, group in path.items()}


def _names_splits(values: Any) -> bool:
    return all(usual_split(str(each)) for each in values.unique())


def _members(group: Any) -> Sequence[Any]:
    return group if isinstance(group, list | tuple) else [group]


def _is_of(value: Any, library: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _copied(values: Any) -> Any:
    """Arrow shares the memory of NumPy's arrays, which may yet be edited."""
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    return pa.concat_arrays([pa.array([], values.type), *chunks])


def _cells(values: Values) -> list[Any]:
    if isinstance(values, list):
        return values
    if values.type == pa.float32():
        # By way of its digits, so that 0.1 does not become 0.10000000149.
        values = values.cast(pa.string()).cast(pa.float64())
    return cells_of(values)


def _label(value: Any) -> str:
    """Spells a column's name, a category or an index's label, which may have several levels."""
    levels = value if isinstance(value, tuple) else [value]
    return " ".join(filter(None, (str(_cell(each)) for each in levels)))


def _cell(value: Any) -> Any:
    """Images are held as Hugging Face's Parquet holds them."""
    if type(value) is str:
        return value
    is_array = hasattr(value, "__array__") and np.ndim(value) > 1
    if isinstance(value, Image.Image) or is_array:
        return {"bytes": np.array(value) if is_array else copy.copy(value)}
    if isinstance(value, bytes) and signatures.image_format(value):
        return {"bytes": value}
    return typed_cell(_plain(value, 0))


def _plain(value: Any, depth: int) -> Any:
    """Returns a new value that is made of what JSON has, and of bytes."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if depth > _DEEPEST_CELL:
        raise OptionError(f"A cell of the frame is past the limit of {_DEEPEST_CELL} nested lists.")
    if isinstance(value, Mapping):
        return {str(key): _plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_plain(each, depth + 1) for each in value]
    if hasattr(value, "__array__"):
        return _plain(np.asarray(value).tolist(), depth + 1)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else typed_cell(value)


def _content(values: Values) -> Any:
    if isinstance(values, list):
        return [*map(_with_pixels, values)]
    if values.type != pa.large_string():
        filled = values.fill_null(pa.scalar(0).cast(values.type))
        return [each.to_numpy(zero_copy_only=False) for each in (values.is_null(), filled)]
    texts = values.fill_null("")
    lengths = pc.binary_length(texts).to_numpy()
    return [lengths, np.frombuffer(texts.buffers()[2] or b"", np.uint8)[: lengths.sum()]]


def _with_pixels(cell: Any) -> Any:
    """The array of an image with a palette says nothing of its colours."""
    image = cell.get("bytes") if isinstance(cell, dict) else None
    is_pillow = isinstance(image, Image.Image)
    return [image.mode, image.getpalette(), np.asarray(image)] if is_pillow else cell  # type: ignore[union-attr]
