"""Turns arrays of inputs and of labels into examples, and tells their task."""

import functools
import itertools
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kerasrec.core import files, signatures, slashed
from kerasrec.core.errors import DataError, OptionError, brief, listed, unknown
from kerasrec.core.paths import Listing, absolute, is_documentation
from kerasrec.core.source_options import ImageOptions, TextOptions, as_written
from kerasrec.core.splits import TRAIN, split_name, split_of
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.arrays import targets
from kerasrec.datasets.formats.arrays.npz import (
    INPUT_KEY,
    LABEL_KEY,
    NAMES_KEY,
    load_arrays,
    role_of,
    rows_by_split,
    tells_a_split,
    texts_in,
)
from kerasrec.datasets.formats.arrays.targets import Rows
from kerasrec.datasets.record_keys import answer_in
from kerasrec.features.labels import Refused
from kerasrec.features.schema import TASKS
from kerasrec.features.text_pair import PAIRS

_TEXT, _IMAGE = "text", "image"
_READERS = {
    "classification": targets.one_class,
    "multilabel": targets.several_classes,
    "regression": targets.numbers,
}
_Task = Literal[
    "classification",
    "multilabel",
    "regression",
    "image_classification",
    "image_multilabel",
    "image_regression",
    "text_classification",
    "text_multilabel",
    "text_regression",
]

_PLAIN = (str, bytes, os.PathLike, list, tuple, int, float, type(None))


class _Arrays(NamedTuple):
    """The inputs of one split and their labels, with what to call each."""

    x_name: str
    x: Rows
    y_name: str
    y: Rows | None
    folder: str = ""
    class_names: list[str] | None = None
    # The rows that belong to the split, if not all do.
    rows: np.ndarray | None = None


class Arrays(FileSource[_Arrays], ImageOptions, TextOptions):
    """Images, vectors, texts or token ids as `x=` with labels as `y=`, or in an .npz file."""

    name = "arrays"
    version = 2
    tasks = tuple(f"{kind}_{task}" for task in _READERS for kind in (_TEXT, _IMAGE))

    x: Any = None
    y: Any = None
    task: _Task | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if (self.x is None) != (self.y is None) or (self.x is None and self.path is None):
            raise OptionError('arrays needs both `x` and `y`, or a file, as in path="mnist.npz".')
        self._given_input, _, self._task = (self.task or "classification").rpartition("_")
        if self._task == "regression" and self.class_names:
            raise OptionError("`class_names` names classes, and regression has none. Leave it out.")
        self._given: dict[str, list[_Arrays]] = {}
        self._unread: dict[str, None] = {}
        if self.path is None:
            for split, (x, y) in _by_split(self.x, self.y).items():
                suffix = f"[{split!r}]" if isinstance(self.x, Mapping) else ""
                self._given[split] = [_checked(_Arrays(f"x{suffix}", x, f"y{suffix}", y))]

    @functools.cached_property
    def parts(self) -> dict[str, list[_Arrays]]:
        return self._given or super().parts

    def find(self, listing: Listing) -> Mapping[str, Sequence[_Arrays]]:
        names = _archives(listing)
        if not names:
            raise DataError(f"{listing.path} holds no .npz file. Point at one.")
        is_alone = not listing.is_folder and self.listings() == [listing]
        found: dict[str, list[_Arrays]] = {}
        for name in names:
            path = listing.full(name)
            arrays = load_arrays(path)
            own_split = (None if is_alone else split_of(name)) or TRAIN
            keys = self._keys_in(path, list(arrays), own_split)
            names_keys = {
                split_of(k): k for k in reversed(arrays) if NAMES_KEY.fullmatch(role_of(k))
            }
            used = {key for pair in keys.values() for key in pair}
            for split, (x, y) in keys.items():
                names_key = next(filter(None, map(names_keys.get, (split, None, *names_keys))), "")
                classes = texts_in(arrays[names_key]) if names_key else None
                part = _Arrays(
                    f"{name}:{x}", arrays[x], f"{name}:{y}", arrays.get(y), listing.folder, classes
                )
                part, division = _checked(part), {}
                if list(keys) == [TRAIN] and not isinstance(self.x, Mapping):
                    division = rows_by_split(
                        {k: arrays[k] for k in arrays if k not in used}, len(part.x)
                    )
                used |= {names_key, *(key for key, _ in division.values())}
                divided = {own: part._replace(rows=rows) for own, (_, rows) in division.items()}
                for own, each in (divided or {split: part}).items():
                    found.setdefault(own, []).append(each)
            self._note_unread(path, sorted(arrays.keys() - used))
        return found

    def _note_unread(self, path: str, keys: list[str]) -> None:
        self._unread |= dict.fromkeys(keys)
        splits = [*filter(tells_a_split, keys)]
        # Who names `x` and `y` has chosen the labels, but may not know of a split.
        if told := keys if self.x is None else splits:
            message = f"{listed(told)} were not read."
            if splits:
                message += f" {listed(splits)} may give a split; if so, divide the arrays by it."
            if answers := [*filter(answer_in, set(told) - set(splits))]:
                message += f" {listed(sorted(answers))} may hold labels, boxes or masks."
            self.report(path, "other arrays", f"{message} `x=` and `y=` name the arrays.", "kept")

    def _keys_in(self, path: str, keys: list[str], split: str) -> dict[str, tuple[str, Any]]:
        """Returns the names of the inputs and of the labels, by split."""
        if self.x is not None:
            chosen = _by_split(self.x, self.y, split)
            for key in (key for pair in chosen.values() for key in pair if key is not None):
                if not isinstance(key, str) or key not in keys:
                    raise unknown(f"array of {path}:", key, keys)
            return chosen
        x, y = (
            [(split_of(key) or split, key) for key in keys if pattern.fullmatch(role_of(key))]
            for pattern in (INPUT_KEY, LABEL_KEY)
        )
        inputs, labels = dict(x), dict(y)
        if not y or labels.keys() - inputs.keys() or (len(inputs), len(labels)) != (len(x), len(y)):
            raise OptionError(
                f"{path} has the arrays {listed(keys)}, and it is not clear which are the inputs "
                'and the labels. Name them, as in x="photos", y="species".'
            )
        return {split: (key, labels.get(split)) for split, key in inputs.items()}

    def read(self, part: _Arrays) -> Iterator[dict[str, Any]]:
        source = slashed.join(part.folder, part.x_name)
        if part.y is None:
            self.report(source, "unlabelled split", "it has no labels, so was not read.", "kept")
            return
        labels = self._targets_of(part).values
        if self._task == "classification" and not self.class_options.class_map:
            targets.refuse_other_tasks(part.y_name, labels)
        (key,), (target,) = TASKS[self.task_name()]
        if self._task != "regression" and len(self._lists_of_names) > 1:
            labels = [_named(label, part.class_names or []) for label in labels]
        for row in range(len(labels)) if part.rows is None else part.rows.tolist():
            value, label = part.x[row], labels[row]
            if key == "image" and isinstance(value, list | tuple):
                value = _as_array(f"{source}[{row}]", value)
            name, where = f"{part.x_name}[{row}]", f"{source}[{row}]"
            inputs = {key: value}
            if self._has_pairs and _is_pair(value):
                inputs = {"text": value[0], "text_pair": value[1]}
            yield {"id": name, **inputs, target: label, "_where": where}

    @functools.cached_property
    def _has_pairs(self) -> bool:
        return self._given_input != _IMAGE and _are_pairs(self.all_parts[0].x)

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({PAIRS: True} if self._has_pairs else {})

    def _targets_of(self, part: _Arrays) -> targets.Targets:
        assert part.y is not None
        return _READERS[self._task](part.y_name, part.y)

    @functools.cached_property
    def _found_input(self) -> str:
        first = self.parts[self.split_names()[0]][0]
        return _input_kind(first.x_name, first.x, self._task)

    def task_name(self) -> str:
        return f"{self._given_input or self._found_input}_{self._task}"

    @functools.cached_property
    def _lists_of_names(self) -> list[tuple[str, ...]]:
        parts = [part for part in self.all_parts if part.y is not None]
        lists = [*dict.fromkeys(tuple(part.class_names) for part in parts if part.class_names)]
        nameless = [part.y_name for part in parts if not part.class_names]
        if len(lists) > 1 and nameless:
            raise DataError(
                f"The .npz files list different classes, and none for {listed(nameless)}. Save "
                "`class_names` in each file, so that they can be joined by name."
            )
        return lists

    def declared_classes(self) -> Sequence[str] | None:
        if self._task == "regression":
            return None
        if lists := self._lists_of_names:
            return lists[0] if len(lists) == 1 else [*dict.fromkeys(itertools.chain(*lists))]
        if self.class_names:
            return None
        widths = [self._targets_of(p).class_count for p in self.all_parts if p.y is not None]
        if len(known := set(filter(None, widths))) > 1:
            raise DataError(
                f"The labels have {listed(sorted(known))} columns in different splits, so "
                "a column may not mean one class. Encode every split alike, or give class ids."
            )
        return [str(number) for number in range(known.pop())] if known else None

    def watched_files(self) -> Iterable[str]:
        for listing in self.listings():
            yield from map(listing.full, _archives(listing))
        for (part,) in self._given.values():
            if not isinstance(part.x, np.ndarray) or part.x.dtype.kind in "OUT":
                yield from map(absolute, filter(_is_image_file, part.x))

    def count_hint(self, split: str) -> int:
        return sum(len(p.x if p.rows is None else p.rows) for p in self.parts[split])

    def how_read(self) -> list[str]:
        parts = [part for part in self.all_parts if part.y is not None]
        inputs, labels = (listed(dict.fromkeys(part[at] for part in parts), 4) for at in (0, 2))
        said = [f"The inputs are {inputs}, and the labels are {labels}."]
        if any(part.rows is not None for part in parts):
            said.append("Further arrays of the file give the split of each row.")
        if self._unread:
            said.append(f"These arrays were not read: {listed(self._unread)}.")
        return [*said, *super().how_read()]

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        if not path.lower().endswith(".npz"):
            return False
        try:
            with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
                keys = [name.removesuffix(".npy") for name in archive.namelist()]
        except zipfile.BadZipFile:
            return False
        return any(LABEL_KEY.fullmatch(role_of(key)) for key in keys)

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        # Embeddings saved beside other data do not make it a dataset of arrays.
        count = len(listing.with_suffix(".npz"))
        data_files = sum(not is_documentation(name) for name in listing.names)
        return 3 if count and 2 * count >= data_files else 0


def _archives(listing: Listing) -> list[str]:
    return listing.with_suffix(".npz") if listing.is_folder else listing.names


def _named(label: Any, names: list[str]) -> Any:
    if isinstance(label, list | tuple):
        return [_named(each, names) for each in label]
    if isinstance(label, Refused):
        return label
    written = as_written(label)
    if not written.isdecimal() or (isinstance(label, str) and label in names):
        return label
    return names[int(written)] if int(written) < len(names) else f"id {written}"


def _by_split(x: Any, y: Any, split: str = TRAIN) -> dict[str, tuple[Any, Any]]:
    if not isinstance(x, Mapping) and not isinstance(y, Mapping):
        return {split: (x, y)}
    if isinstance(x, Mapping) and isinstance(y, Mapping):
        inputs, labels = ({split_name(k): v for k, v in each.items()} for each in (x, y))
        if labels and labels.keys() <= inputs.keys() and len(x) + len(y) == len([*inputs, *labels]):
            return {name: (value, labels.get(name)) for name, value in inputs.items()}
    x, y = (f"the splits {listed(v)}" if isinstance(v, Mapping) else "no splits" for v in (x, y))
    raise OptionError(f"`x` has {x} and `y` has {y}. Give both the same splits, each once.")


def _checked(part: _Arrays) -> _Arrays:
    x = _rows_of(part.x_name, part.x)
    y = None if part.y is None else _rows_of(part.y_name, part.y)
    if not len(x):
        raise DataError(f"{part.x_name} is empty. Give at least one example, or leave it out.")
    if y is not None and len(x) != len(y):
        raise DataError(
            f"{part.x_name} has {len(x):,} examples, but {part.y_name} has {len(y):,} labels. "
            "Give one label an example, along the first axis."
        )
    return part._replace(x=x, y=y)


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError:
        raise DataError(f"{name} has rows of unequal lengths: {brief(value)}. Pad them.") from None


def _rows_of(name: str, values: Any) -> Rows:
    """Returns one item an example. Anything whose content cannot be fingerprinted is refused."""
    rows = np.asarray(values) if hasattr(values, "__array__") else values
    if not isinstance(rows, list | tuple | range) and not getattr(rows, "ndim", 0):
        raise OptionError(
            f"{name} must be an array or a list with one item an example, or a mapping from split "
            f"to those. Received: {brief(values)}."
        )
    if not isinstance(rows, np.ndarray) or rows.dtype == object:
        for kind in set(map(type, rows)):
            # pandas marks a gap with an object of its own.
            is_known = issubclass(kind, _PLAIN) or kind.__name__ == "NAType"
            if not is_known and not hasattr(kind, "__array__"):
                raise OptionError(
                    f"{name} holds a {kind.__name__}. Give arrays, numbers, strings or paths; "
                    "`np.asarray` converts a Pillow image."
                )
    is_column = isinstance(rows, np.ndarray) and rows.shape[1:] == (1,)
    return np.ravel(rows) if is_column and np.asarray(rows).dtype.kind in "OSUT" else rows


def _is_image_file(item: Any) -> bool:
    if isinstance(item, str):
        return signatures.has_image_suffix(item) and os.path.isfile(item)
    return isinstance(item, os.PathLike)


def _is_pair(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return item.shape == (2,)
    return isinstance(item, list | tuple) and len(item) == 2


def _are_pairs(rows: Rows) -> bool:
    """Whether nearly every example is two texts."""
    sample = rows[:: math.ceil(len(rows) / 1000)]
    texts = [text for each in sample if _is_pair(each) for text in each if isinstance(text, str)]
    return len(texts) > 1.8 * len(sample) and not any(map(signatures.has_image_suffix, texts))


def _input_kind(name: str, rows: Rows, task: str) -> str:
    """Strings and rows of whole numbers are text; files, pixels and other vectors are images."""
    if _are_pairs(rows):
        return _TEXT
    sample = [each for each in rows[:: math.ceil(len(rows) / 1000)] if each is not None]
    if any(isinstance(each, str | bytes | os.PathLike) for each in sample):
        encoded = [x for x in sample if isinstance(x, bytes) and signatures.image_format(x)]
        images = [*filter(_is_image_file, sample), *encoded]
        return _IMAGE if 2 * len(images) > len(sample) else _TEXT
    try:
        arrays = [array for each in sample if (array := np.asarray(each)).size]
    except ValueError:
        raise DataError(f"{name} has an item with rows of unequal lengths. Pad them.") from None
    if not any(array.ndim for array in arrays):
        raise DataError(
            f"{name} has no more than one number an example. Give images, vectors, texts or token "
            "ids; were `x` and `y` swapped?"
        )
    if any(array.ndim > 1 or array.dtype.kind not in "iuUSO" for array in arrays):
        return _IMAGE
    if arrays[0].dtype.kind in "USO":
        raise DataError(f"{name} has several strings or objects an example. Give one text or two.")
    if len({array.size for array in arrays}) > 1:
        return _TEXT
    values, length = np.stack(arrays), arrays[0].size
    if values.dtype == np.uint8 or values.min() < 0:
        return _IMAGE
    is_square = any(math.isqrt(length // depth) ** 2 * depth == length for depth in (1, 3))
    if is_square and values.max() == 255:
        raise OptionError(
            f"{name} has rows of {length} whole numbers up to 255, which may be pixels or token "
            f'ids. Pass task="{_IMAGE}_{task}" or task="{_TEXT}_{task}".'
        )
    return _TEXT
