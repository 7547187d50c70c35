"""The base of the formats whose rows may hold any task."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic

from kerasrec.core.boxes import BoxFormat
from kerasrec.core.errors import (
    DataError,
    KerasrecError,
    OptionError,
    ambiguous,
    brief,
    listed,
    unknown,
)
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import OWN_ID, ImageOptions, as_written
from kerasrec.datasets.formats.packed_rows import box_conventions
from kerasrec.datasets.formats.tables import cells, columns, contents, objects
from kerasrec.datasets.formats.tables.contents import DETECTION, SEGMENTATION
from kerasrec.datasets.formats.tables.labelled_table import CLASSES
from kerasrec.datasets.formats.tables.source import ColumnOption, Roles
from kerasrec.datasets.formats.tables.table import Column, Table, ignore, positions_of
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.datasets.formats.tables.text_table import TextTable
from kerasrec.datasets.tasks import TaskName, full_name, short_name
from kerasrec.features.schema import TASKS

_DENSE = (DETECTION, SEGMENTATION)
_SIZE = ("width", "height")
_JUDGED_IMAGES = 300
_ONLY_CLASS = "object"


class PackedRows(TextTable, ImageOptions, MaskOptions):
    """Reads texts and labels as a table does, and adds images, objects and masks in cells.

    The objects or the mask are in the role "label", so `label_column` names them too.
    """

    tasks = tuple(TASKS)

    task: Annotated[TaskName, pydantic.BeforeValidator(lambda t: short_name(str(t)))] | None = None  # type: ignore[assignment]
    image_column: ColumnOption | None = None
    box_format: BoxFormat | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.image_column is not None and self.text_column is not None:
            raise OptionError("No task takes both `image_column` and `text_column`. Give one.")
        self._given_task = self._given_task or (DETECTION if self.box_format else None)
        # With `label_column="objects.kind"`, the key of each object that holds its class.
        self._given_key: str | None = None
        open_plain = self._open
        self._open = functools.lru_cache(16)(
            lambda path: self._without_group(t) if (t := self._packed(path)) else open_plain(path)
        )

    def _packed(self, path: str) -> Table | None:
        """Opens a part's table, unless it is a file that any table format reads."""
        raise NotImplementedError

    def _image(self, part: TableFile, cell: Any) -> Any:
        """Returns the bytes, the pixels or the path in a cell, or raises `Unusable`."""
        raise NotImplementedError

    def _holds_class_ids(self, table: Table, position: int) -> bool:
        """Whether the format itself says that each cell of this column is one class."""
        raise NotImplementedError

    def _dense_names(self, table: Table, column: int, key: str | None) -> Sequence[str]:
        """The names of the ids in a mask, in a column of lists, or under a key of the objects."""
        return ()

    def _note_unread_tables(self) -> None:
        for part in self._unlabelled:
            message = "it has no labels, so it was not read. Add them to make it a split."
            self._notices.append((part.path, "table without labels", message))

    def _noted_columns(self, table: Table) -> dict[str, int]:
        is_wanted = self.split_options.exclude or self.split_options.group_pattern
        ids = columns.named(table, {"id"})[:1] if is_wanted else []
        return super()._noted_columns(table) | dict(zip([OWN_ID], ids, strict=False))

    # Which columns are read.

    @functools.cached_property
    def _main_roles(self) -> Roles:
        if (table := self._main_table).width < 2:
            raise DataError(
                f"{table.path} holds only {columns.described(table) or 'what cannot be read'}, "
                "and an example needs an input and a label. Write it again with both, from its "
                "first example on."
            )
        return super()._main_roles

    def _choose(self, table: Table) -> Roles:
        if not self._reads_images(table):
            return super()._choose(table)
        image = self._column(table, "image", contents.of_photos(table))
        label = self._target(table, image)
        size = columns.find_size(table, []) if self._dense_task(table, label) == DETECTION else []
        size = size if all(columns.holds_numbers(table, n) for n in size) else []
        return {"image": image, **dict(zip(_SIZE, size, strict=False)), "label": label}

    def _reads_images(self, table: Table) -> bool:
        if self.image_column is not None or self._given_task in _DENSE:
            return True
        if self.text_column is not None or not (images := contents.of_photos(table)):
            return False
        texts = [
            n for n in columns.named(table, cells.TEXT_NAMES[0]) if contents.is_prose(table, n)
        ]
        if texts and contents.named_labels(table) and not contents.dense_targets(table):
            raise ambiguous(
                f"{table.path} has both images and texts: "
                f"{columns.described(table, [images[0], texts[0]])}.",
                {
                    "To learn from the images": self.load_line(image_column=table.title(images[0])),
                    "To learn from the texts": self.load_line(text_column=table.title(texts[0])),
                },
            )
        return True

    def _target(self, table: Table, image: int) -> Column:
        dense, asked = contents.dense_targets(table), self._given_task
        others = [n for n in contents.of_images(table) if n != image]
        if self.label_column is not None:
            return self._given_target(table, image, [*dense])
        named = [] if asked else contents.named_labels(table)
        dense = {each: task for each, task in dense.items() if asked in (None, task)}
        if asked == SEGMENTATION and not dense:
            dense = dict.fromkeys(others, SEGMENTATION)
        if len(dense) == 1 and not named:
            return next(iter(dense))
        if not (dense or named or asked):
            # A second image may be a mask, and may be anything else.
            dense = dict.fromkeys(others, SEGMENTATION)
        if dense:
            readings = {
                f"To use {columns.spelt(table, each)!r} for {task}": self.load_line(
                    label_column=columns.spelt(table, each)
                )
                for each, task in dense.items()
            }
            shown = columns.described(table, [positions_of(each)[0] for each in [*dense, *named]])
            seen = f"{table.path} does not show which target is meant: {shown}."
            raise ambiguous(seen, readings | self._readings(table, "label", named))
        if asked in _DENSE:
            wanted = "lists of boxes" if asked == DETECTION else "masks"
            raise OptionError(
                f"task={asked!r} needs {wanted}, and {table.path} has none. Its columns are "
                f"{columns.described(table)}. Leave `task` out, or pass `label_column=`."
            )
        taken = contents.of_dense(table)
        taken |= {image, *others, *columns.of_images(table), *contents.of_captions(table)}
        return self._label(table, taken | {*columns.find_size(table, [])})

    def _given_target(self, table: Table, image: int, dense: Sequence[Column]) -> Column:
        given = self.label_column
        if isinstance(given, str) and given not in (table.names or ()):
            for column in (each for each in dense if isinstance(each, int)):
                if given.startswith(prefix := f"{table.title(column)}."):
                    self._given_key = given.removeprefix(prefix)
                    return column
        if isinstance(given, list):
            found = tuple(columns.given(table, "label_column", each) for each in given)
            is_boxes = len(found) == 2 and found[0] in (positions_of(each)[0] for each in dense)
            return found if is_boxes else self._label(table, {image})
        position = self._column(table, "label")
        if position not in contents.of_dense(table) and self._given_task != DETECTION:
            return position
        return next((each for each in dense if position in positions_of(each)), position)

    def _dense_task(self, table: Table, label: Column) -> str | None:
        """The task of a target that is objects or a mask."""
        if self._given_task in _DENSE:
            return self._given_task
        first = positions_of(label)[0]
        if first in contents.of_images(table):
            return SEGMENTATION
        is_boxes = first in (positions_of(each)[0] for each in contents.dense_targets(table))
        return DETECTION if is_boxes else None

    # Which task it is.

    @functools.cached_property
    def _dense(self) -> str | None:
        roles = self._main_roles
        found = self._dense_task(self._main_table, roles["label"]) if "image" in roles else None
        if found and self._given_task not in (None, found):
            raise OptionError(
                f"task={self._given_task!r} does not fit `label_column`, which is for {found}. "
                "Leave out one of the two."
            )
        return found

    @functools.cached_property
    def _stated_task(self) -> str | None:
        label = self._main_roles["label"]
        are_ids = isinstance(label, int) and self._holds_class_ids(self._main_table, label)
        return self._dense or self._given_task or (CLASSES if are_ids else None)

    @functools.cached_property
    def _task(self) -> str:
        return self._stated_task or super()._task

    @property
    def task_is_guessed(self) -> bool:
        return self._stated_task is None

    @functools.cached_property
    def _has_class_columns(self) -> bool:
        return not self._dense and super()._has_class_columns

    def task_name(self) -> str:
        if self.box_format and self._dense != DETECTION:
            raise OptionError(f"`box_format` does not apply to {self._task}. Leave it out.")
        if self._dense == DETECTION:
            self.bounding_box_format = self._box_format
        return full_name(short_name(super().task_name()), "text" in self._main_roles)

    def settings(self) -> dict[str, Any]:
        is_text = "text" in self._main_roles
        return super().settings() if is_text else super(TextTable, self).settings()

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        if "text" in roles:
            return super()._doubts(table, roles)
        return iter(()) if self._dense else super(TextTable, self)._doubts(table, roles)

    def _class_names(self, table: Table) -> tuple[str, ...]:
        return () if self._dense else super()._class_names(table)

    def declared_classes(self) -> Sequence[str] | None:
        if not self._dense:
            return super().declared_classes()
        tables = (self._table(part) for part in self.all_parts if part not in self._unlabelled)
        lists = [*dict.fromkeys(filter(None, map(self._target_names, tables)))]
        if len(lists) > 1 and self._dense == SEGMENTATION:
            raise DataError(
                "The files name different classes, and masks hold ids. Load them apart."
            )
        return [*dict.fromkeys(itertools.chain(*lists))] or None

    def _target_names(self, table: Table) -> tuple[str, ...]:
        if not (roles := table.sample and self._roles(table)):
            return ()
        is_struct = self._dense == DETECTION and isinstance(roles["label"], int)
        key = self._class_key if is_struct else None
        return tuple(self._dense_names(table, positions_of(roles["label"])[-1], key))

    def _lacks_labels(self, table: Table) -> bool:
        if self._dense != DETECTION or not (roles := table.sample and self._roles(table)):
            return super()._lacks_labels(table)
        try:
            found = (objects.objects_in(cell) for _, cell in table.rows([roles["label"]], ignore))
            return not any(any(each.values()) for each in found)
        except Unusable:
            return False

    def details(self) -> dict[str, Any]:
        found = {"box_format": self._box_format} if self._dense == DETECTION else {}
        return super().details() | found

    def how_read(self) -> list[str]:
        first, *others = super().how_read()
        if self._dense != DETECTION:
            return [first, *others]
        told = f"The boxes were read as {self._box_format}"
        told += "." if self.box_format else ", the only format that fits them."
        used = {*objects.box_keys(self._object_keys)[1], self._class_key, "iscrowd"}
        if unused := [key for key in self._object_keys if key not in used]:
            told += f" Of each object, these were not used: {listed(unused)}."
        return [first, told, *others]

    # Objects.

    @functools.cached_property
    def _object_keys(self) -> list[str]:
        table, label = self._main_table, self._main_roles["label"]
        if not objects.box_keys(keys := objects.keys_of(table, label))[1]:
            raise OptionError(
                f"{columns.described(table, positions_of(label))} of {table.path} holds no boxes. "
                'Name a column of objects, such as {"bbox": [...], "category": [...]}.'
            )
        if "original_width" in keys:
            raise DataError(
                f"{table.path} holds Label Studio's regions, which are percentages and may be "
                'rotated. Load its export itself, as in kerasrec.load("label_studio", path=...).'
            )
        return keys

    @functools.cached_property
    def _class_key(self) -> str | None:
        keys, table = self._object_keys, self._main_table
        if self._given_key is not None:
            if self._given_key not in keys:
                raise unknown("key of the objects", self._given_key, keys)
            return self._given_key
        column = positions_of(self._main_roles["label"])[0]
        found = objects.class_keys(keys)
        if len(found) == 1 or not (found := found or objects.other_keys(keys)):
            return next(iter(found), None)
        raise ambiguous(
            f"In {table.path}, the class of an object could be {listed(found)}.",
            {
                f"To use {key!r}": self.load_line(label_column=f"{table.title(column)}.{key}")
                for key in found
            },
        )

    @functools.cached_property
    def _box_format(self) -> str:
        if self.box_format:
            return self.box_format
        stated, keys = objects.box_keys(self._object_keys)
        sample = [*itertools.islice(self._sized_boxes(keys), _JUDGED_IMAGES)]
        where = self._main_table.path
        if not sample:
            raise DataError(f"{where} has no box of four numbers on an image that can be opened.")
        boxes = np.concatenate([each for each, _ in sample])
        unit = box_conventions.unit_of(boxes)
        if stated:
            return unit + stated
        found = box_conventions.fitting(boxes, [size for each, size in sample for _ in each])
        if len(found) == 1:
            return found[0]
        width, height = sample[0][1]
        raise ambiguous(
            f"{where} does not state the format of its boxes, and "
            f"{'several fit' if found else 'no usual one fits'} them. The first is "
            f"{boxes[0].tolist()}, in an image {width:g} wide and {height:g} high.",
            {
                f"For {meaning}": self.load_line(box_format=unit + name)
                for name, meaning in box_conventions.MEANINGS.items()
                if unit + name in found or not found
            },
        )

    def _sized_boxes(self, keys: Sequence[str]) -> Iterator[tuple[np.ndarray, Any]]:
        """Yields the boxes of each image that has any, with its width and height."""
        for part in (each for each in self.all_parts if each not in self._unlabelled):
            table = self._table(part)
            roles = (self._roles(table) if table.sample else None) or {}
            for _, image, *size, cell in table.rows([*roles.values()], ignore) if roles else ():
                try:
                    boxes = objects.boxes_of(objects.objects_in(cell), keys)
                    boxes = boxes[np.isfinite(boxes).all(axis=1)]
                    if len(boxes) and (
                        own := _declared(size)
                        or box_conventions.upright_size(self._image(part, image))
                    ):
                        yield boxes, own
                except Unusable:
                    continue

    def _boxes(self, cell: Any, names: Sequence[str], keeps_ids: bool) -> dict[str, Any]:
        found, keys = objects.objects_in(cell), objects.box_keys(self._object_keys)[1]
        if any(found.values()) and not any(map(found.get, keys)):
            message = f"the objects {brief(cell)} have no {listed(keys)}. Add it."
            raise Unusable("bad objects", message)
        boxes = objects.boxes_of(found, keys)

        def named(label: Any) -> Any:
            # An id that has a column of its own is spelt as a text.
            if names and isinstance(label, str) and re.fullmatch(r"-?[0-9]{1,9}", label):
                label = label if label in names and not isinstance(cell, tuple) else int(label)
            if type(label) not in (int, float) or label % 1:
                return label
            if label < 0 or keeps_ids:
                return int(label) if label >= 0 else None
            return names[int(label)] if label < len(names) else as_written(label)

        key = self._class_key
        labels = [*map(named, found.get(key, []))] if key else [_ONLY_CLASS] * len(boxes)
        crowds = found.get("iscrowd") or [0] * len(boxes)
        fields = {"iscrowd": [int(each in (1, "1")) for each in crowds]}
        return {"boxes": boxes, "labels": labels} | (
            fields if "iscrowd" in self._object_keys else {}
        )

    # Examples.

    def _examples(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        if "text" in roles:
            yield from super()._examples(part, roles)
            return
        table = self._table(part)
        prefix, key = self._id_prefix(table), self._target_key
        names = self._target_names(table) if self._dense == DETECTION else ()
        keeps_ids = [*names] == self.plan.class_names if names else bool(self.class_names)
        rows = self._rows(part, roles) if self._dense else self._labelled_rows(part, roles)
        for number, cell, *size, label in rows:
            where = table.place(number)
            try:
                image = self._image(part, cell)
                if self._dense == DETECTION:
                    target = self._boxes(label, names, keeps_ids) | {"_size": _declared(size)}
                else:
                    target = {key: self._image(part, label) if self._dense else label}
            except Unusable as fault:
                self.report(where, fault.kind, fault.message)
                continue
            own_id = self._example_id(f"{prefix}{number}", image)
            yield {"id": own_id, "image": image, **target, "_where": where}

    def _example_id(self, row: str, image: Any) -> str:
        return row

    # Inputs alone, for `predict`.

    def every_split(self) -> dict[str, Sequence[TableFile]]:
        """The splits with labels and those without. Data with no labels at all has no plan."""
        found: dict[str, Sequence[TableFile]] = {**self.parts}
        with contextlib.suppress(KerasrecError):
            found = {**self.plan.splits}
            for split, own in self.parts.items():
                found |= {split: own} if all(part in self._unlabelled for part in own) else {}
            for part in (each for each in self.all_parts if each.path in self._divided):
                for split in self._divided[part.path].unlabelled:
                    found[split] = [*found.get(split, ()), part._replace(split=split)]
        return found

    def input_column(self, part: TableFile, role: str, count: int, trained: Any) -> Column | None:
        """Where a part has its image or its `count` texts, or None if it has no rows.

        `trained` are the names that these columns had in the training data.
        """
        if not (table := self._table(part)).sample:
            return None
        names, own = trained if isinstance(trained, list) else [trained], table.names or []
        column: Column
        if getattr(self, f"{role}_column") is None and all(name in own for name in names):
            column = tuple(map(own.index, names)) if len(names) > 1 else own.index(names[0])
        elif role == "image":
            column = self._column(table, role, contents.of_photos(table))
        elif self.text_column is None and len(contents.of_images(table)) == table.width:
            raise OptionError(f"{table.path} holds only images, and the model takes texts.")
        else:
            column = self._text(table)
        if len(positions_of(column)) != count:
            raise OptionError(
                f"The model takes {'a pair of texts' if count > 1 else 'one text'}, and "
                f"{table.path} has {columns.described(table)}. Pass `text_column=`."
            )
        return column

    def inputs(
        self,
        parts: Mapping[TableFile, Column | None],
        role: str,
        keys: Sequence[str],
        id_column: int | str | None,
    ) -> Iterator[dict[str, Any]]:
        for part, column in parts.items():
            if column is None:
                continue
            table = self._table(part)
            ids = {} if id_column is None else {"id": columns.given(table, "id_column", id_column)}
            for number, cell, *own_id in self._rows(part, {role: column, **ids}):
                name, where = f"{self._id_prefix(table)}{number}", table.place(number)
                try:
                    if role == "image":
                        name = self._example_id(name, cell := self._image(part, cell))
                except Unusable as fault:
                    self.report(where, fault.kind, fault.message)
                    continue
                name = "".join(map(as_written, own_id)) or name
                values = cell if len(keys) > 1 else [cell]
                yield {"id": name, **dict(zip(keys, values, strict=True)), "_where": where}


def _declared(size: Sequence[Any]) -> tuple[float, ...] | None:
    sides = tuple(float(side.replace(",", ".")) for side in size if cells.is_number(side))
    return sides if len(sides) == 2 and min(sides) > 0 else None
