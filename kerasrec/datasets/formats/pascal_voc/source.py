"""Reads the XML files of a Pascal VOC dataset."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, brief, listed
from kerasrec.core.paths import Listing, common_folder
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.annotation_files import (
    Unreadable,
    as_flag,
    as_number,
    numbered_lines,
    preview,
)
from kerasrec.datasets.annotation_source import PixelAnnotationSource
from kerasrec.datasets.formats.pascal_voc import xml_files
from kerasrec.datasets.formats.pascal_voc.layout import (
    Entry,
    ImagePairs,
    by_lists,
    divide,
    root_of_list,
)
from kerasrec.datasets.formats.pascal_voc.official import MASK_FOLDER
from kerasrec.datasets.formats.pascal_voc.xml_files import text
from kerasrec.preparing.copies import Copies

_FLAGS = ("difficult", "truncated")
_ANNOTATION = re.compile(r"(?s)<(\w+:)?annotation[\s>].*<(\w+:)?(filename|size|(ro)?bndbox)\b")
_LIST_FOLDER = re.compile(r"(^|/)ImageSets/")
_MASK_FOLDER = re.compile(r"[\\/](Segmentation(Class|Object)\w*|masks?)[\\/]", re.I)


class PascalVoc(PixelAnnotationSource[Entry]):
    """Pascal VOC XML files, in the devkit's layout or beside their images.

    Attributes:
        images: The folder of the images, if it is not found by itself.
        one_based: Whether pixels count from 1 with both ends included, as in the official data.
    """

    name = "pascal_voc"
    version = 2

    images: str | os.PathLike[str] | None = None
    one_based: bool = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        # These are filled in by `find`.
        self._xmls: set[str] = set()
        self._candidates: set[str] = set()
        self._lists: list[str] = []

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        if root_of_list(listing):
            return 3
        xmls = listing.with_suffix(".xml")
        sample = xmls[:: len(xmls) // 8 + 1]
        return 3 if any(cls.holds_labels(listing.full(name)) for name in sample) else 0

    @classmethod
    def stand_in(cls, options: Mapping[str, Any]) -> str | None:
        """`image_masks` reads the masks, if they are asked for or if there are no boxes."""
        if (task := options.get("task")) or options.get("path") is None:
            return "image_masks" if task == "segmentation" else None
        first = Listing(next(iter(Copies(options).by_split(options["path"]).values()))[0])
        root = root_of_list(first) or first.path
        has_masks = files.exists(slashed.join(root, MASK_FOLDER))
        return "image_masks" if has_masks and not Listing(root).with_suffix(".xml") else None

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return path.lower().endswith(".xml") and bool(_ANNOTATION.search(preview(path)))

    def find(self, listing: Listing) -> dict[str, list[Entry]]:
        root = root_of_list(listing)
        source = self.listing(root) if root else listing
        xmls = [source.full(name) for name in source.with_suffix(".xml")]
        if not xmls:
            raise DataError(f"{source.path} holds no .xml file. Point at the VOC dataset's folder.")
        self._xmls.update(xmls)
        self._candidates.update(self._images(source))
        if root:
            lone = divide([listing.path], xmls)
            return {TRAIN: [entry for entries in lone.values() for entry in entries]}
        if not listing.is_folder:
            return {TRAIN: [Entry(listing.path)]}

        splits: dict[str, list[Entry]] = {}
        for lists, group in by_lists(xmls, listing.path).items():
            self._lists.extend(lists)
            found = self._by_list(lists, group) if lists else {}
            for split, some in ({} if found else self.by_folder(group, listing.path)).items():
                found[split] = [*map(Entry, some)]
            for split, entries in found.items():
                splits.setdefault(split, []).extend(entries)
        others = filter(_LIST_FOLDER.search, listing.with_suffix(".txt"))
        self.pass_over("that list images for one class or another task", map(listing.full, others))
        masks = (n for n in listing.with_suffix(".png", ".npy") if _MASK_FOLDER.search(f"/{n}"))
        self.pass_over("that are segmentation masks", map(listing.full, masks))
        return splits

    def _images(self, listing: Listing) -> list[str]:
        found = self._images_for(listing.folder, self.images)
        start = max(len(common_folder(found)) - 1, 0)
        found = [image for image in found if not _MASK_FOLDER.search(image, start)]
        if not found:
            raise DataError(f"No image was found for {listing.path}. Give their folder as images=.")
        return found

    def _by_list(self, lists: Sequence[str], xmls: list[str]) -> dict[str, list[Entry]]:
        splits = divide(lists, xmls)
        for split, entries in list(splits.items()):
            # The official test lists come without their annotations.
            if split != TRAIN and all(entry.where for entry in entries):
                message = f"nothing listed for {split} has an XML file, so there is no such split."
                self.note(entries[0].where, "split without annotations", message)
                del splits[split]
        named = {entry.file for entries in splits.values() for entry in entries}
        unlisted = [xml for xml in xmls if xml not in named] if splits else []
        cause = f"being in no list of {os.path.dirname(lists[0])}"
        self.note_unread(unlisted, "in no split", cause, "Add them to a list to use them.")
        return splits

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from super().examples(split)
        if split == self.split_names()[-1] and all(e.is_folder for e in self.listings()):
            cause = "having no XML file"
            remedy = "Give an image of background an XML file with no object."
            self.note_unread(self._unannotated(), "image without annotation", cause, remedy)
            self._report_notices()

    def _unannotated(self) -> list[str]:
        given = tuple(slashed.join(listing.folder, "") for listing in self.listings())
        return [image for image in self._pairs.unclaimed() if image.startswith(given)]

    def read(self, part: Entry) -> Iterator[dict[str, Any]]:
        if part.where:
            message = f"{brief(part.file)} has no XML file. Add it, or remove the line."
            self.report(part.where, "missing annotation", message)
            return
        try:
            root = xml_files.parse(part.file)
        except Unreadable as fault:
            self.report(fault.where, "bad XML", fault.cause)
            return
        filename = text(root, "filename")
        images = self._pairs.images_of(part.file, filename)
        if len(images) == 1:
            yield {"id": self._id(images[0]), "image": images[0], **self._objects(root, part.file)}
        elif images:
            message = f"it may mean any of {', '.join(images[:3])}. Choose a folder with images=."
            self.report(part.file, "ambiguous image", message)
        else:
            cause = f"no image is named like this file, or {brief(filename)}."
            outside = (self._outside(name, part.file) for name in (filename, text(root, "path")))
            self._report_missing(part.file, cause, next(filter(None, outside), None))

    def _annotation_file(self, part: Entry) -> str:
        return part.where or part.file

    def _objects(self, root: Any, xml: str) -> dict[str, Any]:
        example: dict[str, Any] = {key: [] for key in ("boxes", "labels", "_box_where", *_FLAGS)}
        size = [text(root, f"size/{{*}}{side}").replace(",", ".") for side in ("width", "height")]
        declared = tuple(map(as_number, size)) if all(size) else None
        longest_side, may_rotate = max(declared or [0]), xml_files.may_rotate(root)
        for position, element in enumerate(root.iterfind(".//{*}object"), 1):
            where, label = f"{xml}, object {position}", text(element, "name")
            for box in xml_files.boxes_of(element):
                try:
                    corners = xml_files.corners_of(box, longest_side)
                except ValueError as fault:
                    self.report(where, "bad box", str(fault), "box left out", label or None)
                    continue
                if may_rotate and (angle := xml_files.angle_of(element, box, corners)).turns:
                    corners = angle.enclose(corners)
                    self.report(where, "rotated box", str(angle), "repaired", label or None)
                if self.one_based:
                    for axis in (0, 1):
                        corners[axis if corners[axis] <= corners[axis + 2] else axis + 2] -= 1
                example["boxes"].append(corners)
                example["labels"].append(label)
                example["_box_where"].append(where)
                for name in _FLAGS:
                    example[name].append(as_flag(text(element, name)))
        return {**example, "_size": declared, "_where": xml}

    def how_read(self) -> list[str]:
        lists = listed(dict.fromkeys(map(os.path.basename, self._lists)), 6)
        splits = [f"The splits come from the lists {lists}."] if lists else []
        classes = ["The order of the classes is that of labelmap.txt."] if self._label_maps else []
        return [*splits, *classes, *super().how_read()]

    def declared_classes(self) -> list[str] | None:
        lines = (line for path in self._label_maps for _, line in numbered_lines(path))
        names = dict.fromkeys(line.rsplit(":", 3)[0] for line in lines)
        # CVAT adds it for its masks.
        names.pop("background", None)
        return list(names) or None

    def watched_files(self) -> Iterable[str]:
        return (
            [*self._xmls, *self._candidates, *self._lists, *self._label_maps] if self.parts else []
        )

    @functools.cached_property
    def _pairs(self) -> ImagePairs:
        return ImagePairs(self._xmls, self._candidates)

    def count_hint(self, split: str) -> int:
        return len(self.parts[split])

    @functools.cached_property
    def _label_maps(self) -> list[str]:
        found = [slashed.join(each.folder, "labelmap.txt") for each in self.listings()]
        are_cvat = all(preview(path).startswith("# label:color_rgb") for path in found)
        return found if are_cvat else []
