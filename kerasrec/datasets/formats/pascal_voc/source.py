"""Reads the XML files of a Pascal VOC dataset."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lxml import etree

from kerasrec.core.errors import DataError, brief
from kerasrec.core.paths import Listing, common_folder
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.annotation_files import (
    SMALL_FILE,
    Unreadable,
    as_flag,
    as_number,
    numbered_lines,
    preview,
    read_within,
)
from kerasrec.datasets.annotation_source import AnnotationSource
from kerasrec.datasets.formats.pascal_voc.layout import (
    Entry,
    ImagePairs,
    by_lists,
    divide,
    root_of_list,
)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = ("difficult", "truncated")
_ANNOTATION = re.compile(r"(?s)<(\w+:)?annotation[\s>].*<(\w+:)?(filename|size|(ro)?bndbox)\b")
_LIST_FOLDER = re.compile(r"(^|/)ImageSets/")
_MASK_FOLDER = re.compile(r"[\\/](Segmentation(Class|Object)\w*|masks?)[\\/]", re.I)


class PascalVoc(AnnotationSource[Entry]):
    """Pascal VOC XML files, in the devkit's layout or beside their images.

    Attributes:
        images: The folder of the images, if it is not found by itself.
        one_based: Whether pixels count from 1 with both ends included, as in the official data.
    """

    name = "pascal_voc"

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
            for split, some in ({} if found else self._by_folder(group, listing.path)).items():
                found[split] = [*map(Entry, some)]
            for split, entries in found.items():
                splits.setdefault(split, []).extend(entries)
        lists = filter(_LIST_FOLDER.search, listing.with_suffix(".txt"))
        self.pass_over("that list images for one class or another task", map(listing.full, lists))
        masks = (name for name in listing.names if _MASK_FOLDER.search(f"/{name}"))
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
                self._notices.append((entries[0].where, "split without annotations", message))
                del splits[split]
        named = {entry.xml for entries in splits.values() for entry in entries}
        unlisted = [xml for xml in xmls if xml not in named] if splits else []
        cause = f"being in no list of {os.path.dirname(lists[0])}"
        self._note_unread(unlisted, "in no split", cause, "Add them to a list to use them.")
        return splits

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from super().examples(split)
        if split == self.split_names()[-1] and all(e.is_folder for e in self.listings()):
            cause = "having no XML file"
            remedy = "Give an image of background an XML file with no object."
            self._note_unread(self._unannotated(), "image without annotation", cause, remedy)
            self._report_notices()

    def _unannotated(self) -> list[str]:
        given = tuple(os.path.join(listing.folder, "") for listing in self.listings())
        return [image for image in self._pairs.unclaimed() if image.startswith(given)]

    def read(self, part: Entry) -> Iterator[dict[str, Any]]:
        if part.where:
            message = f"{brief(part.xml)} has no XML file. Add it, or remove the line."
            self.report(part.where, "missing annotation", message)
            return
        try:
            root = _parse(part.xml)
        except Unreadable as fault:
            self.report(fault.where, "bad XML", fault.cause)
            return
        filename = _text(root, "filename")
        images = self._pairs.images_of(part.xml, filename)
        if len(images) == 1:
            yield {"id": self._id(images[0]), "image": images[0], **self._objects(root, part.xml)}
        elif images:
            message = f"it may mean any of {', '.join(images[:3])}. Choose a folder with images=."
            self.report(part.xml, "ambiguous image", message)
        else:
            message = (
                f"no image is named like this file, or {brief(filename)}. Add the image, or give "
                "its folder as images=."
            )
            self.report(part.xml, "missing image", message)

    def _objects(self, root: Any, xml: str) -> dict[str, Any]:
        example: dict[str, Any] = {key: [] for key in ("boxes", "labels", "_box_where", *_FLAGS)}
        for position, element in enumerate(root.iterfind(".//{*}object"), 1):
            where, label = f"{xml}, object {position}", _text(element, "name")
            # Direct children only: a part, such as a hand, has a name and a box of its own.
            for box in element.findall("{*}bndbox") or [etree.Element("bndbox")]:
                try:
                    example["boxes"].append(self._corners(box))
                except ValueError as fault:
                    self.report(where, "bad box", str(fault), "box left out", label or None)
                    continue
                example["labels"].append(label)
                example["_box_where"].append(where)
                for name in _FLAGS:
                    example[name].append(as_flag(_text(element, name)))
        size = [_text(root, f"size/{{*}}{side}") for side in ("width", "height")]
        declared = tuple(map(as_number, size)) if all(size) else None
        return {**example, "_size": declared, "_where": xml}

    def _corners(self, box: Any) -> list[float]:
        corners = []
        for name in _CORNERS:
            try:
                corners.append(float(_text(box, name)))
            except ValueError:
                found = brief(_text(box, name)) if _text(box, name) else "missing"
                raise ValueError(f"<bndbox><{name}> is {found}. Write a number: 12.5.") from None
        if self.one_based:
            for axis in (0, 1):
                corners[axis if corners[axis] <= corners[axis + 2] else axis + 2] -= 1
        return corners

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
        found = [os.path.join(each.folder, "labelmap.txt") for each in self.listings()]
        are_cvat = all(preview(path).startswith("# label:color_rgb") for path in found)
        return found if are_cvat else []


def _parse(path: str) -> Any:
    """Returns the root element. The file's own declaration names its encoding."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_within(path, SMALL_FILE).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        cause = f"it is not well-formed XML ({error.msg}). Mend it, and save it as UTF-8."
        raise Unreadable(path, cause) from None
    # An entity that is not resolved would silently cut a name short.
    doctype: Any = root.getroottree().docinfo.internalDTD
    if doctype is not None and ([*doctype.iterentities(), *root.iter(etree.Entity)]):
        raise Unreadable(path, "it declares entities, which are not read. Remove them.")
    if root.tag.rpartition("}")[2] != "annotation":
        cause = f"its root is {brief(root.tag)}, not 'annotation'. Export it as Pascal VOC."
        raise Unreadable(path, cause)
    # Passing over them would teach the model that the objects are background.
    inside = {box for each in root.iterfind(".//{*}object") for box in each.iter()}
    if any(e.tag.rpartition("}")[2].lower() == "bndbox" and e not in inside for e in root.iter()):
        raise Unreadable(path, "a <bndbox> lies in no <object>. Put each box in one.")
    return root


def _text(element: Any, name: str) -> str:
    return (element.findtext(f"{{*}}{name}") or "").strip()
