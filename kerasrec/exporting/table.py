"""CSV: `SPLIT.csv` with columns for every feature, and any images in `images/SPLIT/`."""

import contextlib
import csv
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import KerasrecError, load_line
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.spreadsheets import GUARD_MARKER, guarded
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.box_table import BoxTable
from kerasrec.datasets.formats.tables.image_table import ImageTable
from kerasrec.datasets.formats.tables.text_table import TextTable
from kerasrec.exporting import class_masks
from kerasrec.exporting.names import Names
from kerasrec.exporting.objects import Objects, rounded
from kerasrec.exporting.writer import Writer, as_line, as_text, text_file
from kerasrec.features.boxes import FittedBoxes
from kerasrec.features.feature import Fitted
from kerasrec.features.schema import CUSTOM

_BOX_TITLES = ("width", "height", "class", "xmin", "ymin", "xmax", "ymax")
_FEWEST_CLASS_COLUMNS, _MOST_CLASS_COLUMNS = 3, 1000
_GUARDED = (
    "an apostrophe was put before a sign such as = or @, lest a spreadsheet run it. Other "
    f"readers show it. kerasrec takes it off again, if the hidden file {GUARD_MARKER} stays "
    "beside the tables."
)
_MARKER_TEXT = "kerasrec takes the apostrophes before formulas off the tables in this folder.\n"


class _Columns(NamedTuple):
    titles: Sequence[str]
    cells: Callable[[Example], list[Any]]


class TableWriter(Writer):
    """Every text is quoted, so that its spaces survive. With boxes there is a row for each."""

    holds = "any features"

    @classmethod
    def choose(cls, features: Sequence[Fitted]) -> list[Fitted]:
        return [*features]

    def begin(self) -> None:
        self._is_task = self.reader.store.manifest.task != CUSTOM
        (self.folder / GUARD_MARKER).write_bytes(_MARKER_TEXT.encode())
        makers = {
            "Image": self._image,
            "Text": self._texts,
            "TextPair": self._texts,
            "ClassLabel": self._label,
            "MultiLabel": self._labels,
            "Values": self._values,
            "Mask": self._mask,
        }
        self._boxes = next((f for f in self.features if isinstance(f, FittedBoxes)), None)
        others = (each for each in self.features if each is not self._boxes)
        self._columns = [makers.get(each.entry.kind, self._array)(each) for each in others]
        self._box_classes = self._class_cells(self._boxes) if self._boxes else []

    @contextlib.contextmanager
    def split(self, name: str) -> Iterator[None]:
        self._split, self._names = name, {each.name: Names() for each in self.features}
        with text_file(self.folder / f"{name}.csv") as file:
            self._table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            titles = [title for each in self._columns for title in each.titles]
            titles += _BOX_TITLES if self._boxes else ()
            csv.writer(file, lineterminator="\n").writerow(map(guarded, titles))
            yield

    def write(self, example: Example) -> None:
        row = [cell for each in self._columns for cell in each.cells(example)]
        if not self._boxes:
            self._table.writerow(row)
            return
        objects = Objects(example, self._boxes)
        objects.note_all_but((), self.notes)
        row += [objects.width, objects.height]
        for label, box in zip(objects.labels, objects.boxes.tolist(), strict=True):
            self._table.writerow([*row, self._box_classes[label], *map(rounded, box)])
        if not objects.labels:
            self._table.writerow([*row, *[""] * 5])

    def _image(self, feature: Fitted) -> _Columns:
        def cell(example: Example) -> list[str]:
            folder = self.make("images" if self._is_task else feature.name, self._split)
            # After a semicolon, a spreadsheet may start a formula.
            path = self.images[feature.name].write(example, folder, self._names[feature.name], ";")
            example.setdefault("_stem", path.stem)
            return [path.relative_to(self.folder).as_posix()]

        return _Columns(["filename" if self._is_task else feature.name], cell)

    def _mask(self, feature: Fitted) -> _Columns:
        top = "masks" if self._is_task else feature.name
        class_masks.write_names(
            self.folder if self._is_task else self.make(top), feature.class_names
        )

        def cell(example: Example) -> list[str]:
            name = self._names[feature.name].take(example.get("_stem", "mask"))
            path = self.make(top, self._split) / f"{name}.png"
            class_masks.write_mask(path, example[feature.name], feature, self.notes, coloured=False)
            return [path.relative_to(self.folder).as_posix()]

        return _Columns([feature.name], cell)

    def _texts(self, feature: Fitted) -> _Columns:
        keys = [side.name for side in getattr(feature, "sides", [feature])]

        def cell(value: Any) -> str:
            return self._guarded(as_text(value, self.notes), "text")

        return _Columns(keys, lambda example: [cell(example[key]) for key in keys])

    def _class_cells(self, feature: Fitted) -> list[str]:
        self._list_classes(feature, feature.class_names)
        return [self._guarded(name, "class") for name in feature.class_names]

    def _guarded(self, text: str, thing: str) -> str:
        cell = guarded(text)
        self.notes.count(cell != text, thing, _GUARDED)
        return cell

    def _list_classes(self, feature: Fitted, names: Sequence[str]) -> None:
        if self._is_task:
            self.write_class_list(names)
        else:
            with text_file(self.folder / f"{feature.name}.classes.txt") as file:
                file.writelines(f"{as_line(name)}\n" for name in names)

    def _label(self, feature: Fitted) -> _Columns:
        names = self._class_cells(feature)
        return _Columns([feature.name], lambda example: [names[example[feature.name]]])

    def _labels(self, feature: Fitted) -> _Columns:
        """A column for each class keeps their order, but only where no reader can mistake it."""
        names, key = feature.class_names, feature.name
        counts = (each["examples_by_label_count"] for each in feature.statistics.values())
        by_count = [*map(sum, itertools.zip_longest(*counts, fillvalue=0)), 0]
        if (
            self._is_task
            and _FEWEST_CLASS_COLUMNS <= len(names) <= _MOST_CLASS_COLUMNS
            and by_count[1] < 0.9 * sum(by_count)
            and all(map(_is_plain_title, names))
            and len({*map(cells.plain, names)}) == len(names)
        ):
            return _Columns(
                names, lambda example: np.bincount(example[key], minlength=len(names)).tolist()
            )
        self._list_classes(feature, names)
        # JSON can spell a semicolon so that no spreadsheet cuts the cell there.
        items = [json.dumps(name, ensure_ascii=False).replace(";", r"\u003b") for name in names]
        return _Columns([key], lambda example: [f"[{', '.join(items[n] for n in example[key])}]"])

    def _values(self, feature: Any) -> _Columns:
        titles = [feature.lead.replace(": ", ".") + name for name in feature.value_names]
        return _Columns(titles, lambda example: _shortest(example[feature.name]).ravel().tolist())

    def _array(self, feature: Fitted) -> _Columns:
        def cell(example: Example) -> list[Any]:
            value = _shortest(example[feature.name])
            return [json.dumps(value.tolist()) if value.ndim else value.item()]

        return _Columns([feature.name], cell)

    def finish(self) -> None:
        """CSV does not say what its columns are, so this sees whether a bare path will do."""
        manifest = self.reader.store.manifest
        for split, statistics in self._boxes.statistics.items() if self._boxes else ():
            if not statistics["num_boxes"]:
                self.notes.say(f"{split}.csv has no box, so readers may take it to be unlabelled.")
        if not self._is_task or self.target.entry.kind == "Mask":
            return
        kind = BoxTable if self._boxes else ImageTable if self.input.is_image else TextTable
        options: dict[str, Any] = {}
        if not self._boxes:
            inputs, titles = ([*each.titles] for each in self._columns)
            is_one = len(titles) == 1 and not self.target.layout.get("value_shape")
            options["image_column" if self.input.is_image else "text_column"] = (
                inputs[0] if len(inputs) == 1 else inputs
            )
            options["label_column"] = titles[0] if is_one else titles
            options["task"] = manifest.task.partition("_")[2]
        has_usual_splits = TRAIN in self.splits and all(map(usual_split, self.splits))
        with contextlib.suppress(KerasrecError):
            source = kind(vars(options_model(kind)()) | {"path": str(self.folder)})
            if has_usual_splits and source.plan.task == manifest.task:
                found = source.details()["columns"]
                if all(found.get(k.removesuffix("_column"), v) == v for k, v in options.items()):
                    return
        if self.input.is_text and TRAIN not in self.splits:
            options["tokenizer"] = None
        paths = {split: self.destination / f"{split}.csv" for split in self.splits}
        line = load_line(kind.name, path=self.destination if has_usual_splits else paths, **options)
        self.notes.say(f"CSV does not tell its task, columns or splits. Load it with {line}")


def _is_plain_title(name: str) -> bool:
    is_known = cells.is_known_name(name) or cells.is_id_name(name) or usual_split(name)
    return name[:1].isalpha() and as_line(guarded(name)) == name and not is_known


def _shortest(value: Any) -> np.ndarray:
    """A float32's own digits, without those that a float would add."""
    array = np.asarray(value)
    return array.astype(str).astype(float) if array.dtype == np.float32 else array
