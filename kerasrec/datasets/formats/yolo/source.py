"""Reads the label files of YOLO datasets."""

import contextlib
import functools
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import KerasrecError, OptionError, ambiguous, brief, listed
from kerasrec.core.keypoint_options import FlipIndices
from kerasrec.core.paths import Listing, common_folder, stem
from kerasrec.core.signatures import has_image_suffix
from kerasrec.datasets.annotation_files import SMALL_FILE, Unreadable, numbered_lines
from kerasrec.datasets.formats.yolo import descriptions, locating, names, rows
from kerasrec.datasets.formats.yolo.labels import LabelFiles
from kerasrec.datasets.formats.yolo.layout import SAMPLE, Dataset, Item
from kerasrec.datasets.formats.yolo.pose import Pose, Shape
from kerasrec.datasets.formats.yolo.rows import Finding, Reading, Row, has_rows, parse_row
from kerasrec.datasets.outline_source import OutlineSource
from kerasrec.features import keypoints
from kerasrec.preparing.source import Plan

_FILES_JUDGED = 200
_MOST_UNNAMED = 10_000
_Part = tuple[Item, Dataset]
_Sample = dict[str, list[list[float]]]
# The place and the kind of each message.
_Notices = dict[str, tuple[str, str]]


class Yolo(OutlineSource[_Part]):
    """YOLO label files, with a data.yaml, with Darknet's lists, or in bare folders.

    Attributes:
        kpt_shape: For pose rows, the number of keypoints and the numbers that each has.
        row_format: What a row of more than five fields holds, where its values do not tell.
        flip_idx: The index of each keypoint's partner in a mirror, in place of data.yaml's.
        task: `"segmentation"` paints the polygons into one mask, with the background as class 0.
        ignore_id: In that mask, the id of padding.
    """

    name = "yolo"
    version = 3
    bounding_box_format = "rel_center_xywh"

    kpt_shape: Shape | None = None
    row_format: rows.Form | None = None
    flip_idx: FlipIndices | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.kpt_shape and self.row_format not in (None, "box_first"):
            raise OptionError("`kpt_shape` says that the box comes first. Leave out `row_format`.")
        self._labels = LabelFiles()
        self._datasets: list[Dataset] = []

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        may_have_labels = not listing.is_folder or listing.with_suffix(".txt")
        if may_have_labels and descriptions.nearest(listing):
            return 3
        if not listing.is_folder and listing.path.endswith(".names"):
            listing = Listing(listing.folder)
        texts = [listing.full(name) for name in listing.with_suffix(".txt")]
        if not listing.is_folder:
            return 3 if texts and _lists_labelled_images(listing.path) else 0
        stems = {stem(name) for name in listing.names if has_image_suffix(name)} if texts else ()
        paired = [path for path in texts if stem(path) in stems]
        return 3 if any(map(has_rows, paired[:: len(paired) // SAMPLE + 1])) else 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return path.lower().endswith(".txt") and (has_rows(path) or _lists_labelled_images(path))

    def find(self, listing: Listing) -> dict[str, list[_Part]]:
        self._datasets.append(dataset := Dataset(self, listing, self._labels))
        return {split: [(item, dataset) for item in own] for split, own in dataset.splits.items()}

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        items = [item for item, _ in self.parts[split] if item.image]
        labels = Counter(item.label for item in items)
        if items and labels.pop(None, 0) == len(items):
            message = "no image has a label file, so all were taken as background. Add `labels`."
            self.report(f"split {split}", "split without annotations", message, "kept")
        for label in (label for label, count in labels.items() if label and count > 1):
            message = "several images have this name, and each was given its boxes. Rename them."
            self.report(label, "shared label file", message, "kept")
        yield from super().examples(split)

    def read(self, part: _Part) -> Iterator[dict[str, Any]]:
        item, dataset = part
        if item.image is None:
            message = "its image was not found. Add the image, or remove this."
            self.report(item.where or str(item.label), "missing image", message)
            return
        try:
            lines = numbered_lines(item.label, SMALL_FILE) if item.label else []
        except Unreadable as fault:
            self.report(fault.where, "bad label file", fault.cause)
            return
        found: dict[str, Row] = {}
        seen: dict[tuple[Any, ...], int] = {}
        reading, own_names = self._readings[dataset], self._names_to_join
        for number, line in lines:
            where = f"{item.label}:{number}"
            try:
                row = parse_row(line, self._known_names, reading)
                if own_names:
                    row = _named(row, own_names[dataset, os.path.dirname(str(item.label))])
            except ValueError as fault:
                self.report(where, "bad row", str(fault), "box left out")
                continue
            outline = row.rest if self._pose.shape else row.mask and line
            first = seen.setdefault((row.label, *row.box, outline), number)
            if first == number:
                found[where] = row
            else:
                message = f"it is a copy of line {first}, so it counts once."
                self.report(where, "repeated box", message, "repaired")
        if lines and not found:
            message = "none of its rows can be read, and its image is not background. Mend them."
            self.report(str(item.label), "bad label file", message)
            return
        masks, has_points = [row.mask for row in found.values()], bool(self._pose.shape)
        yield {
            "id": self._id(item.image),
            "image": item.image,
            "boxes": [row.box for row in found.values()],
            "labels": [row.label for row in found.values()],
            "masks": masks if any(masks) else None,
            "keypoints": [self._points(*each) for each in found.items()] if has_points else None,
            "_where": item.label or item.image,
            "_box_where": list(found),
        }

    def _points(self, where: str, row: Row) -> np.ndarray | None:
        if not self._pose.shape or not row.rest:
            return None
        size = math.prod(self._pose.shape)
        # A prediction ends in a confidence.
        if len(row.rest) in (size, size + 1):
            return np.reshape(row.rest[:size], self._pose.shape)
        message = (
            f"the row has {len(row.rest)} numbers after its box, and `kpt_shape` means {size}. "
            "Make them agree. Its keypoints were marked as unlabelled."
        )
        self.report(where, "bad keypoints", message, "repaired", row.label)
        return None

    @functools.cached_property
    def _pose(self) -> Pose:
        """What the descriptions agree on, unless the options say otherwise."""
        described = [each.description for each in self._datasets if each.description]
        poses = {each.sources[0]: each.pose for each in described if each.pose}
        if self.row_format not in (None, "box_first"):
            return Pose()
        pose = next(iter(poses.values()), Pose())
        if any(each[:3] != pose[:3] for each in poses.values()):
            shapes = {each.shape for each in poses.values()}
            lost = "`flip_idx` and no names" if len(shapes) == 1 else "keypoints"
            message = f"{listed(poses)} describe different keypoints, so no {lost} were read."
            self.note(common_folder(poses), "bad keypoints", f"{message} Make them agree.")
            pose = Pose(pose.shape if len(shapes) == 1 else None)
        if self.kpt_shape and self.kpt_shape[:1] != (pose.shape or ())[:1]:
            return Pose(self.kpt_shape)
        for path, each in poses.items():
            if each.fault and not (each.shape and self.flip_idx):
                self.note(path, "bad keypoints", each.fault)
        return pose._replace(shape=self.kpt_shape or pose.shape)

    def settings(self) -> dict[str, Any]:
        shape, names, flip_idx, _ = self._pose
        if not shape:
            return {}
        names = names or keypoints.placeholders(shape[0])
        return {"keypoint_names": names, "flip_idx": self.flip_idx or flip_idx}

    @functools.cached_property
    def _readings(self) -> dict[Dataset, Reading]:
        notices: _Notices = {}
        readings = {dataset: self._reading(dataset, notices) for dataset in self._datasets}
        for message, (where, kind) in notices.items():
            self.note(where, kind, f"{message}.")
        return readings

    def _reading(self, dataset: Dataset, notices: _Notices) -> Reading:
        if self.kpt_shape:
            length = 4 + math.prod(self.kpt_shape)
            return Reading("box_first", "box_first", lengths=(length, length + 1))
        if self.row_format:
            six: rows.Form = "box_last" if self.row_format == "box_last" else "box_first"
            return Reading(six, self.row_format, has_confidence=True)
        if dataset.description and dataset.description.pose:
            return Reading("box_first", "box_first")

        sample = _sample_of_rows(list(dataset.label_files()))
        short = self._judged(sample, range(5, 6), rows.judge_six, notices)
        longer = self._judged(sample, range(6, SMALL_FILE), rows.judge_longer, notices)
        return Reading(short.form, longer.form or "polygon", longer.kind == "predictions")

    def _judged(
        self,
        sample: _Sample,
        lengths: range,
        judge: Callable[[list[list[list[float]]]], Finding],
        notices: _Notices,
    ) -> Finding:
        by_file = {path: [r for r in own if len(r) in lengths] for path, own in sample.items()}
        by_file = {path: own for path, own in by_file.items() if own}
        count, total = (sum(map(len, each.values())) for each in (by_file, sample))
        # A few such rows among plain ones are too little to go on, and no reason for a question.
        is_rare = count < total and count <= max(1, total / 10)
        finding = judge([*by_file.values()]) if count else Finding(None)
        if finding.choices and not is_rare:
            path, own = next(iter(by_file.items()))
            lines = {why: self.load_line(**change) for why, change in finding.choices.items()}
            raise ambiguous(
                f"{path} has rows of {len(own[0]) + 1} fields. {finding.message}", lines
            )
        if finding.kind:
            notices.setdefault(finding.message, (common_folder(by_file), finding.kind))
        return finding

    @functools.cached_property
    def _name_lists(self) -> dict[Dataset, names.Lists]:
        found: dict[Dataset, names.Lists] = {}
        for dataset in self._datasets if self.parts else ():  # Finding them also finds the names.
            described = dataset.description
            if described and described.names:
                found[dataset] = {described.sources[0]: described.names}
                self._note_rivals(dataset.rival_names, described.sources[0], described.names)
            else:
                found[dataset] = {path: names.read_names(path) for path in dataset.names_files}
        return found

    def _note_rivals(self, paths: Iterable[str], description: str, taken: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(Unreadable):
                if any(
                    n in taken and taken.index(n) != i for i, n in enumerate(names.read_names(path))
                ):
                    message = (
                        f"it lists the classes in another order than {description}, whose order "
                        "was used. If these labels follow this file, load the folder by itself."
                    )
                    self.note(path, "class order", message)

    @functools.cached_property
    def _names(self) -> tuple[list[str] | None, dict[tuple[Dataset, str], list[str]]]:
        """The classes, and where the lists disagree, the names for each folder of labels."""
        every = {path: own for each in self._name_lists.values() for path, own in each.items()}
        try:
            return names.one_list(every), {}
        except OptionError:
            by_folder = {
                (dataset, folder): own or []
                for dataset, lists in self._name_lists.items()
                for folder, own in names.by_folder(lists, dataset.label_folders()).items()
            }
            if not all(by_folder.values()):
                raise
        parts = (part for split in self.split_names() for part in self.parts[split])
        used = dict.fromkeys((each, os.path.dirname(i.label)) for i, each in parts if i.label)
        return [*dict.fromkeys(name for key in used for name in by_folder[key])], by_folder

    def declared_classes(self) -> list[str] | None:
        if self._names[0] or self.class_names or not self.paints:
            return self._names[0]
        # Bare numbers as names would be one less than the ids in the mask.
        ids = (row.label for row in self._sound_rows() if isinstance(row.label, int))
        return names.placeholders(max((n for n in ids if n < _MOST_UNNAMED), default=-1) + 1)

    def has_outlines(self) -> bool:
        return any(row.mask for row in self._sound_rows())

    def _sound_rows(self) -> Iterator[Row]:
        """For a look ahead. `read` reports the others."""
        named = {*(self.class_names or ())}
        with contextlib.suppress(KerasrecError):
            named |= {*(self._names[0] or ())}
        for item, dataset in self.all_parts:
            with contextlib.suppress(Unreadable):
                for _, line in numbered_lines(item.label, SMALL_FILE) if item.label else ():
                    with contextlib.suppress(ValueError):
                        yield parse_row(line, named, self._readings[dataset])

    def scan(self) -> Plan[_Part]:
        plan = super().scan()
        if self.paints:
            self._name_chosen_ids(self.class_names or plan.class_names or ())
        return plan

    def _name_chosen_ids(self, known: Sequence[str]) -> None:
        """An id in `classes` or `class_map` is one of the files', and not one of the mask's."""

        def name_of(key: str) -> str:
            number = self.painted_id(int(key)) if key.isdecimal() and key not in known else None
            return known[number] if number is not None and number < len(known) else key

        chosen = self.class_options
        class_map = chosen.class_map and {name_of(k): v for k, v in chosen.class_map.items()}
        targets = [*(class_map or {}).values()]
        classes = chosen.classes and [n if n in targets else name_of(n) for n in chosen.classes]
        self.class_options = chosen.model_copy(update={"class_map": class_map, "classes": classes})

    @functools.cached_property
    def _names_to_join(self) -> dict[tuple[Dataset, str], list[str]]:
        try:
            return self._names[1]
        except KerasrecError:
            return {}  # `class_names` then names the ids.

    @functools.cached_property
    def _known_names(self) -> set[str]:
        return {*(self.class_names or ()), *(self.plan.class_names or ())}

    def watched_files(self) -> Iterable[str]:
        found = [path for item, _ in self.all_parts for path in item[:2] if path]
        for each in self._datasets:
            found += [*each.names_files, *each.rival_names, *each.lists]
            found += each.description.sources if each.description else ()
        return found

    def count_hint(self, split: str) -> int:
        return len(self.parts[split])

    def details(self) -> dict[str, Any]:
        bare = {s: sum(bool(i.image) and not i.label for i, _ in g) for s, g in self.parts.items()}
        ids = self.final_ids({name: n for n, name in enumerate(self.plan.class_names or ())})
        has_moved = not self.paints and any(n not in (None, at) for at, n in enumerate(ids))
        return {"images_without_label_file": bare, **({"category_ids": ids} if has_moved else {})}

    def how_read(self) -> list[str]:
        lines = []
        with contextlib.suppress(KerasrecError):
            if paths := [path for each in self._name_lists.values() for path in each]:
                given = listed((path[len(common_folder(paths)) :].lstrip("/") for path in paths), 4)
                joined = ", and were joined by name" if self._names_to_join else ""
                lines.append(f"The class names come from {given}{joined}.")
        for split, place in (pair for each in self._datasets for pair in each.unnamed.items()):
            lines.append(f"Nothing names a {split} split, so it was read from {place}.")
        return [*lines, *super().how_read()]


def _named(row: Row, own: list[str]) -> Row:
    if isinstance(row.label, str):
        return row
    if not 0 <= row.label < len(own):
        raise ValueError(
            f"the class id is {row.label}, and its names are {brief(own)}. Correct it."
        )
    return row._replace(label=own[row.label])


def _sample_of_rows(labels: list[str]) -> _Sample:
    """The numbers after the class in the first rows of files from all over a dataset."""
    sample = {}
    for path in labels[:: len(labels) // _FILES_JUDGED + 1]:
        with contextlib.suppress(Unreadable):
            found = (rows.values_of(line) for _, line in numbered_lines(path, SMALL_FILE)[:SAMPLE])
            sample[path] = [row for row in found if all(map(math.isfinite, row))]
    return sample


def _lists_labelled_images(path: str) -> bool:
    if not locating.is_image_list(path):
        return False
    labels = LabelFiles()
    try:
        images = [i for _, _, i in itertools.islice(locating.listed_images(path, []), SAMPLE)]
    except Unreadable:
        return False
    return any(map(has_rows, filter(None, map(labels.of, filter(None, images)))))
