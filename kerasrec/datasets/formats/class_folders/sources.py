"""The sources that read class folders: what they share, then images and texts."""

import bisect
import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from kerasrec.core import files, signatures, text_files
from kerasrec.core.errors import DataError, OptionError, listed, suggestion
from kerasrec.core.paths import Listing, common_folder, is_documentation, is_hidden, stem
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import ImageOptions, TextOptions
from kerasrec.core.splits import usual_split
from kerasrec.core.validation import Encoding
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.class_folders.layout import (
    CONTAINER_NAMES,
    UNLABELLED_NAMES,
    FolderLayout,
    layout_of,
)
from kerasrec.features.labels import LabelRule
from kerasrec.features.text import LONGEST_TEXT

# Mail and news archives end their names in nothing, a serial number or a hash.
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|rst|eml|html?|[0-9]*|[0-9a-f]{8,}))?", re.IGNORECASE)
_LARGEST_FILE = 4 * LONGEST_TEXT
_MOST_OPENED = 20


class ClassFolder(NamedTuple):
    listing: Listing
    prefix: str
    label: str

    @property
    def names(self) -> list[str]:
        return _names_under(self.listing, self.prefix)


class ClassFolderSource(FileSource[ClassFolder]):
    """Finds the class folders and their splits, and reports whatever lies outside them."""

    # What the examples are called in messages.
    _things: ClassVar[str]

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        """Returns the names of the files that look like examples."""
        raise NotImplementedError

    def _is_example(self, path: str) -> bool:
        """Whether a file in a class folder is an example."""
        raise NotImplementedError

    def _example(self, path: str, label: str) -> dict[str, Any] | None:
        """Returns the input of an example, or None once its fault is reported."""
        raise NotImplementedError

    def _report_strays(self, strays: list[str]) -> None:
        for path in strays:
            message = "it lies in no class folder, so it has no label. Move it into one."
            self.report(path, "file outside the classes", message)

    @staticmethod
    def _labels_among(examples: Iterable[str]) -> set[str] | None:
        """Returns the class names, or None for class folders that need the user's choice."""
        try:
            return layout_of(examples).labels
        except OptionError:
            return None

    @functools.cached_property
    def _layouts(self) -> dict[str, FolderLayout]:
        layouts, known = {}, set(self.class_names or ())
        for listing in self.listings():
            layouts[listing.path] = layout_of(self._examples_in(listing), known)
            # So that a later path's only class is not taken for a wrapping folder.
            known |= layouts[listing.path].labels
        return layouts

    def find(self, listing: Listing) -> Mapping[str, Sequence[ClassFolder]]:
        layout = self._layouts[listing.path]
        if not layout.classes:
            loose = len(layout.strays) + sum(folder.size for folder in layout.unlabelled)
            raise DataError(
                f"{listing.path} has {loose:,} {self._things}, and none in a class folder. Point "
                f"at a folder that holds one folder of {self._things} for each class."
            )
        found: dict[str, list[ClassFolder]] = {}
        for prefix, (split, label) in layout.classes.items():
            chosen = found.setdefault(split, [])
            if self._class_of(label) is not None:
                chosen.append(ClassFolder(listing, prefix, label))
        return found

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if split == self.split_names()[0]:
            self._check_class_names()
            for path, layout in self._layouts.items():
                self._report_layout(self.listing(path), layout)
        yield from super().examples(split)

    def read(self, part: ClassFolder) -> Iterator[dict[str, Any]]:
        others = []
        # Several paths of one split may hold the same names.
        group = next(each for each in self.paths_by_split.values() if part.listing.path in each)
        above = (
            part.listing.full("").removeprefix(common_folder(f"{p}/" for p in group)).lstrip("/")
        )
        for name in part.names:
            path = part.listing.full(name)
            if self._is_example(path):
                if example := self._example(path, part.label):
                    yield {"id": above + name, "label": part.label, "_where": path, **example}
            elif not is_documentation(name):
                others.append(name.removeprefix(part.prefix))
        if others:
            message = f"these are not {self._things}, and were not read: {listed(others, 3)}."
            self.report(part.listing.full(part.prefix), "other files", message, "kept")

    def watched_files(self) -> Iterable[str]:
        for parts in self.parts.values():
            for part in parts:
                yield from map(part.listing.full, part.names)
        for path, layout in self._layouts.items():
            yield from map(self.listing(path).full, layout.strays)

    def count_hint(self, split: str) -> int:
        return sum(len(part.names) for part in self.parts[split])

    @functools.cached_property
    def _rule(self) -> LabelRule:
        return LabelRule(self.class_names)

    def _class_of(self, label: str) -> int | str | None:
        """Returns the class of a folder's name, or None where `class_names` leaves it out."""
        try:
            return self._rule.clean(label)
        except Unusable as fault:
            # Any other fault is the task's to report.
            return None if fault.kind == "unknown label" else label

    def _check_class_names(self) -> None:
        """A name without a folder beside a folder without a name is a typing slip."""
        labels = {label for layout in self._layouts.values() for label in layout.labels}
        left_out = sorted(label for label in labels if self._class_of(label) is None)
        for path, layout in self._layouts.items() if left_out else ():
            labels.update(map(os.path.basename, _empty_folders(self.listing(path), layout)))
        found = set(map(self._class_of, labels))
        for number, name in enumerate(self.class_names or ()):
            if left_out and number not in found:
                raise OptionError(
                    f"`class_names` has {name!r}, and there is no such folder."
                    f"{suggestion(name, left_out)} The folders that it leaves out are "
                    f"{listed(left_out)}."
                )

    def _report_layout(self, listing: Listing, layout: FolderLayout) -> None:
        self._report_strays([listing.full(name) for name in layout.strays])
        for folder in layout.unlabelled:
            if not (self.class_names and folder.name.lower() in UNLABELLED_NAMES):
                message = (
                    f"its {folder.size:,} {self._things} have no class, so they were not read. "
                    "To read them, sort them into class folders."
                )
                self.report(listing.full(folder.prefix), "unlabelled folder", message, "kept")
        if self.class_names:
            return
        labels = {label for each in self._layouts.values() for label in each.labels}
        for empty in _empty_folders(listing, layout):
            if os.path.basename(empty) not in labels:
                message = (
                    f"it holds no {self._things}, so it is not a class. To give it an id all the "
                    "same, list it in `class_names`."
                )
                self.report(empty, "empty class folder", message, "kept")
        if len(labels) == 1:
            message = f"the only class is {listed(labels)}. Is this the dataset's own folder?"
            self.report(listing.path, "one class", message, "kept")
        if layout.shared:
            message = (
                f"the classes are taken to be {listed(sorted(labels), 4)}, but each holds the "
                f"folders {listed(layout.shared, 4)}. If those are the classes, give the outer "
                'folders as path={"train": ..., "test": ...}; if not, confirm with `class_names`.'
            )
            self.report(listing.path, "same folders in every class", message, "kept")


class ImageFolder(ClassFolderSource, ImageOptions):
    """One folder of images for each class, with or without split folders above them."""

    name = "image_folder"
    tasks = ("image_classification",)
    _things = "images"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return _images_in(listing)

    def _is_example(self, path: str) -> bool:
        return signatures.has_image_suffix(path) or _begins_like_image(path)

    def _example(self, path: str, label: str) -> dict[str, Any]:
        return {"image": path}

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        labels = cls._labels_among(_images_in(listing)) if listing.is_folder else set()
        if labels is None:
            return 1
        # A folder called "images" has its labels elsewhere, as in "images" beside "masks".
        return int(
            bool(labels) and (len(labels) > 3 or not CONTAINER_NAMES & {*map(str.lower, labels)})
        )


class TextFolder(ClassFolderSource, TextOptions):
    """One folder of text files for each class, with or without split folders above them."""

    name = "text_folder"
    tasks = ("text_classification",)
    _things = "texts"

    encoding: Encoding = "utf-8"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return list(filter(_is_text, listing.names))

    def _is_example(self, path: str) -> bool:
        return _is_text(path)

    def _example(self, path: str, label: str) -> dict[str, Any] | None:
        try:
            if files.size_and_time(path)[0] <= _LARGEST_FILE:
                text = text_files.decode(files.read_bytes(path), path, self.encoding)
                return {"text": text.replace("\r\n", "\n").replace("\r", "\n")}
            message = f"the file is past the limit of {_LARGEST_FILE:,} bytes. Divide it."
            self.report(path, "text too long", message, label=label)
        except text_files.Undecodable as error:
            self.report(error.where, "wrong encoding", error.cause, label=label)
        except OSError as error:
            message = f"it cannot be read ({error}). Restore it."
            self.report(path, "unreadable text", message, label=label)
        return None

    def _report_strays(self, strays: list[str]) -> None:
        # Corpora keep word lists and indexes here, so these do not count as lost examples.
        if strays:
            names = listed(map(os.path.basename, strays), 3)
            message = f"these lie in no class folder, and were not read: {names}."
            self.report(os.path.dirname(strays[0]), "file outside the classes", message, "kept")

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        texts = cls._examples_in(listing) if listing.is_folder else []
        # Files named for splits are tables.
        if 2 * sum(not usual_split(stem(name)) for name in texts) <= len(texts):
            return 0
        if 2 * len(texts) < len(listing.names) or len(_images_in(listing)) >= len(texts):
            return 0
        labels = cls._labels_among(texts)
        # "data" with one file holds a table; with several, it is a topic like any other.
        is_topic = sum(os.path.basename(os.path.dirname(name)) == "data" for name in texts) > 1
        containers = CONTAINER_NAMES - {"data"} if is_topic else CONTAINER_NAMES
        return int(labels is None or len(labels - containers) > 1)


def _is_text(name: str) -> bool:
    return bool(_TEXT_SUFFIX.fullmatch(os.path.splitext(name)[1])) and not is_documentation(name)


def _begins_like_image(path: str) -> bool:
    """Whether a file's first bytes are an image's, whatever its name."""
    try:
        with files.open_binary(path) as file:
            return bool(signatures.image_format(file.read(signatures.HEAD_BYTES)))
    except OSError:
        return False


def _images_in(listing: Listing) -> list[str]:
    """Returns the names of the images. Many files of one other suffix are judged by a sample."""
    images, by_suffix = [], defaultdict(list)
    for name in listing.names:
        if signatures.has_image_suffix(name):
            images.append(name)
        else:
            suffix = os.path.splitext(name)[1].lower()
            # What follows a dot may be a serial number or a hash, different in every name.
            by_suffix[suffix if suffix[1:].isalpha() else ""].append(name)
    for names in by_suffix.values():
        sample = names[:: math.ceil(len(names) / _MOST_OPENED)]
        found = [name for name in sample if _begins_like_image(listing.full(name))]
        images += names if len(sample) < len(names) and 2 * len(found) > len(sample) else found
    return images


def _names_under(listing: Listing, prefix: str) -> list[str]:
    # "0" is the character after "/".
    start, stop = (bisect.bisect_left(listing.names, each) for each in (prefix, prefix[:-1] + "0"))
    return listing.names[start:stop]


def _empty_folders(listing: Listing, layout: FolderLayout) -> Iterator[str]:
    """Yields the folders beside the class folders that hold no example."""
    used = [*layout.classes, *(folder.prefix for folder in layout.unlabelled)]
    for parent in layout.parents:
        taken = {
            each.removeprefix(parent).split("/")[0] for each in used if each.startswith(parent)
        }
        for name in files.children(listing.full(parent)):
            path = listing.full(parent + name)
            if name in taken or is_hidden(name) or not files.is_folder(path):
                continue
            # A folder of stores has content, none of which is listed.
            if _names_under(listing, f"{parent}{name}/") or all(
                map(is_hidden, files.children(path))
            ):
                yield path
