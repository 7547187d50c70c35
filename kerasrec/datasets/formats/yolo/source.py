"""Finds and reads the images and the label files of a YOLO dataset."""

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kerasrec.core import files
from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.paths import Listing, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.annotation_files import SMALL_FILE, Unreadable, numbered_lines
from kerasrec.datasets.annotation_source import AnnotationSource
from kerasrec.datasets.formats.yolo import descriptions
from kerasrec.datasets.formats.yolo.descriptions import Description
from kerasrec.datasets.formats.yolo.labels import LabelFiles, Row, has_rows, parse_row

_SAMPLE = 20
_OF_TRAINING = re.compile(r"(^|/)(runs|backup|wandb)/|\.(cache|cfg|weights|pt|shapes)$")


class _Item(NamedTuple):
    """An image with its label file. One that lacks the image has only `where`, or only `label`."""

    image: str | None
    label: str | None
    where: str = ""
    has_keypoints: bool = False


class Yolo(AnnotationSource[_Item]):
    """YOLO label files, with a data.yaml, with Darknet's lists, or in bare folders."""

    name = "yolo"
    bounding_box_format = "rel_center_xywh"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._labels = LabelFiles()
        # What `find` has met beside the images and their labels.
        self._descriptions: list[Description] = []
        self._names_files: list[str] = []
        self._lists: list[str] = []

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
        return 3 if any(map(has_rows, paired[:: len(paired) // _SAMPLE + 1])) else 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return path.lower().endswith(".txt") and (has_rows(path) or _lists_labelled_images(path))

    def find(self, listing: Listing) -> dict[str, list[_Item]]:
        if not listing.is_folder and listing.path.lower().endswith(".txt"):
            splits = {TRAIN: self._listed(listing.path, [])}
            self._look_for_names(listing.folder, splits)
        elif not listing.is_folder and listing.path.endswith(".names"):
            self._names_files.append(listing.path)
            splits = self._undescribed(self.listing(listing.folder))
        elif description := self._description(listing):
            splits = self._described(description)
        else:
            splits = self._undescribed(listing)
            self._look_for_names(listing.folder, splits)
        if not any(item.image and item.label for items in splits.values() for item in items):
            raise DataError(
                f"No image of {listing.path} has a label file. For images/a.jpg it is "
                "labels/a.txt, or a.txt beside the image."
            )
        if listing.is_folder:
            self._explain_the_rest(listing, splits)
        return splits

    def _explain_the_rest(self, listing: Listing, splits: dict[str, list[_Item]]) -> None:
        of_training = filter(_OF_TRAINING.search, listing.names)
        self.pass_over("that belong to a training run", map(listing.full, of_training))
        labels = {item.label for items in splits.values() for item in items if item.label}
        folders = set(map(os.path.dirname, labels))
        beside = (path for each in folders for path in self._labels.in_folder(each).values())
        unlisted = [path for path in beside if path not in labels and has_rows(path)]
        self.pass_over("that label images which no list names", unlisted)

    def _description(self, listing: Listing) -> Description | None:
        found = descriptions.nearest(listing) if listing.is_folder else [listing.path]
        if len(found) > 1:
            raise OptionError(
                f"{listing.path} has several descriptions: {listed(found)}. Give one as the path."
            )
        # One that is too damaged to be recognised must not leave the classes nameless.
        found = found or [listing.full(name) for name in listing.names if name == "data.yaml"]
        self._descriptions.extend(map(descriptions.describe, found))
        return self._descriptions[-1] if found else None

    def _described(self, description: Description) -> dict[str, list[_Item]]:
        path = description.sources[0]
        splits = (
            {} if description.splits else self._undescribed(self.listing(os.path.dirname(path)))
        )
        for split, entries in description.splits.items():
            for entry in entries:
                found = descriptions.locate(entry, description.folders)
                missing = f"{brief(entry, 200)}, named for {split}, was not found"
                if found is None and split == TRAIN:
                    more = " kerasrec never runs `download`." if description.has_download else ""
                    raise Unreadable(path, f"{missing}. Correct it, or fetch the data.{more}")
                if found is None:
                    self._notices.append(
                        (path, "missing split", f"{missing}. Correct or remove it.")
                    )
                elif files.is_folder(found) or has_image_suffix(found):
                    splits.setdefault(split, []).extend(self._items(self._images_under(found)))
                else:
                    splits.setdefault(split, []).extend(self._listed(found, description.folders))
        return {
            split: [each._replace(has_keypoints=description.has_keypoints) for each in items]
            for split, items in ((split, dict.fromkeys(items)) for split, items in splits.items())
        }

    def _undescribed(self, listing: Listing) -> dict[str, list[_Item]]:
        texts = listing.with_suffix(".txt")
        splits: dict[str, list[_Item]] = {}
        for name in texts:
            split = name.count("/") < 2 and split_of(stem(name), whole=True)
            if split and descriptions.is_image_list(listing.full(name)):
                splits.setdefault(split, []).extend(self._listed(listing.full(name), []))
        if not splits:
            found = self._by_folder(self._among_labels(listing), listing.path)
            splits = {split: self._items(images) for split, images in found.items()}
        taken = {item.label for items in splits.values() for item in items}
        spare = [path for path in map(listing.full, texts) if path not in taken]
        cause, remedy = "as no split has their images", "Add the images to a split."
        self._note_unread([*filter(has_rows, spare)], "in no split", cause, remedy)
        return splits

    def _among_labels(self, listing: Listing) -> list[str]:
        """Training leaves its plots in the dataset's folder, and they are not background images."""
        images = self._images_under(listing.path)
        folders = {os.path.dirname(image) for image in images if self._labels.of(image)}
        for folder in set(map(os.path.dirname, images)):
            if "images" in steps(folder[len(listing.folder) :].lower()):
                folders.add(folder)
        others = [image for image in images if os.path.dirname(image) not in folders]
        cause, remedy = "as their folders have no labels", "Put background images with the rest."
        self._note_unread(others, "image without annotation", cause, remedy)
        return [image for image in images if os.path.dirname(image) in folders]

    def _items(self, images: Sequence[str]) -> list[_Item]:
        """Returns these images, and the label files among theirs that belong to none."""
        items = [_Item(image, self._labels.of(image)) for image in images]
        taken = {item.label for item in items}
        for image_folder in dict.fromkeys(map(os.path.dirname, images)):
            for folder in self._labels.folders_for(image_folder):
                spare = [p for p in self._labels.in_folder(folder).values() if p not in taken]
                items += [_Item(None, path) for path in spare if has_rows(path)]
                taken.update(spare)
        return items

    def _listed(self, path: str, folders: Sequence[str]) -> list[_Item]:
        self._lists.append(path)
        items: dict[str, _Item] = {}
        for number, line, image in descriptions.listed_images(path, folders):
            label = self._labels.of(image) if image else None
            where = "" if image else f"{path}:{number}"
            items.setdefault(image or line, _Item(image, label, where))
        return list(items.values())

    def _look_for_names(self, folder: str, splits: dict[str, list[_Item]]) -> None:
        labels = {item.label for items in splits.values() for item in items}
        inner = sorted({os.path.dirname(label) for label in labels if label})
        between = [os.path.dirname(each) for each in inner if len(each) > len(folder)]
        found = descriptions.names_files([folder, *inner, *between])
        self._names_files.extend(path for path in found if path not in labels)
        # One split's folder, such as train or images/train, takes the names of its dataset.
        while not found and (
            split_of(name := os.path.basename(folder), whole=True) or name.lower() == "images"
        ):
            folder = os.path.dirname(folder)
            if files.exists(above := os.path.join(folder, "data.yaml")):
                self._descriptions.append(descriptions.describe(above))
                return
            self._names_files.extend(found := descriptions.names_files([folder]))

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        items = [item for item in self.parts[split] if item.image]
        labels = Counter(item.label for item in items)
        if items and labels.pop(None, 0) == len(items):
            message = "no image has a label file, so all were taken as background. Add `labels`."
            self.report(f"split {split}", "split without annotations", message, "kept")
        for label in (label for label, count in labels.items() if label and count > 1):
            message = "several images have this name, and each was given its boxes. Rename them."
            self.report(label, "shared label file", message, "kept")
        yield from super().examples(split)

    def read(self, part: _Item) -> Iterator[dict[str, Any]]:
        if part.image is None:
            message = "its image was not found. Add the image, or remove this."
            self.report(part.where or str(part.label), "missing image", message)
            return
        try:
            lines = numbered_lines(part.label, SMALL_FILE) if part.label else []
        except Unreadable as fault:
            self.report(fault.where, "bad label file", fault.cause)
            return
        rows: dict[str, Row] = {}
        seen: dict[tuple[Any, ...], int] = {}
        for number, line in lines:
            where = f"{part.label}:{number}"
            try:
                row = parse_row(line, self._known_names, part.has_keypoints)
            except ValueError as fault:
                self.report(where, "bad row", str(fault), "box left out")
                continue
            first = seen.setdefault((row.label, *row.box, row.mask and line), number)
            if first == number:
                rows[where] = row
            else:
                message = f"it is a copy of line {first}, so it counts once."
                self.report(where, "repeated box", message, "repaired")
        if lines and not rows:
            message = "none of its rows can be read, and its image is not background. Mend them."
            self.report(str(part.label), "bad label file", message)
            return
        masks = [row.mask for row in rows.values()]
        yield {
            "id": self._id(part.image),
            "image": part.image,
            "boxes": [row.box for row in rows.values()],
            "labels": [row.label for row in rows.values()],
            "masks": masks if any(masks) else None,
            "_where": part.label or part.image,
            "_box_where": list(rows),
        }

    def declared_classes(self) -> list[str] | None:
        if not self.parts:  # Finding them also finds the names.
            return None
        described = {each.sources[0]: each.names for each in self._descriptions if each.names}
        from_files = {path: descriptions.read_names(path) for path in self._names_files}
        return descriptions.one_list_of_names(described | from_files)

    @functools.cached_property
    def _known_names(self) -> set[str]:
        return set(self.class_names or self.declared_classes() or ())

    def watched_files(self) -> Iterable[str]:
        return [
            *filter(None, (path for item in self.all_parts for path in (item.image, item.label))),
            *(path for each in self._descriptions for path in each.sources),
            *self._names_files,
            *self._lists,
        ]

    def count_hint(self, split: str) -> int:
        return len(self.parts[split])

    def details(self) -> dict[str, Any]:
        bare = {s: sum(bool(i.image) and not i.label for i in g) for s, g in self.parts.items()}
        return {"images_without_label_file": bare}


def _lists_labelled_images(path: str) -> bool:
    if not descriptions.is_image_list(path):
        return False
    labels = LabelFiles()
    try:
        images = [i for _, _, i in itertools.islice(descriptions.listed_images(path, []), _SAMPLE)]
    except Unreadable:
        return False
    return any(map(has_rows, filter(None, map(labels.of, filter(None, images)))))
