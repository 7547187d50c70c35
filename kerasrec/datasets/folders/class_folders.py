"""The base of the formats that keep one file an example, in one folder a class."""

import bisect
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from kerasrec.core import files
from kerasrec.core.errors import DataError, OptionError, listed, suggestion
from kerasrec.core.paths import Listing, is_hidden
from kerasrec.core.problems import Unusable
from kerasrec.datasets.annotations.detection_files import common_folder
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.folders.folder_layout import UNLABELLED_NAMES, FolderLayout, layout_of
from kerasrec.features.labels import LabelRule

# With a number, as in "license_07.txt", it is an example.
_PAPERWORK = re.compile(
    r"(readme|licen[cs]e|copying|citation)([._-][a-z._-]*)?|classes\.txt|labels\.txt", re.IGNORECASE
)


class ClassFolder(NamedTuple):
    listing: Listing
    prefix: str
    label: str

    @property
    def names(self) -> list[str]:
        return _names_under(self.listing, self.prefix)


def is_paperwork(name: str) -> bool:
    """Whether a file describes the dataset, like a README, and so is expected in any folder."""
    return bool(_PAPERWORK.fullmatch(name.rpartition("/")[2]))


class ClassFolderSource(FileSource[ClassFolder]):
    # What the examples are called in messages.
    _things: ClassVar[str]

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        """The names of the files that look like examples."""
        raise NotImplementedError

    def _is_example(self, path: str) -> bool:
        """Whether a file in a class folder is an example."""
        raise NotImplementedError

    def _example(self, path: str, label: str) -> dict[str, Any] | None:
        """The input of an example, or None once its fault is reported."""
        raise NotImplementedError

    def _report_strays(self, strays: list[str]) -> None:
        for path in strays:
            message = "it lies in no class folder, so it has no label. Move it into one."
            self.report(path, "file outside the classes", message)

    @staticmethod
    def _labels_among(examples: Iterable[str]) -> set[str] | None:
        """The class names for `recognise`; None for class folders that need a choice."""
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
            elif not is_paperwork(name):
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
        """The class of a folder's name, or None where `class_names` leaves the folder out."""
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


def _names_under(listing: Listing, prefix: str) -> list[str]:
    # "0" is the character after "/".
    start, stop = (bisect.bisect_left(listing.names, each) for each in (prefix, prefix[:-1] + "0"))
    return listing.names[start:stop]


def _empty_folders(listing: Listing, layout: FolderLayout) -> Iterator[str]:
    """The folders beside the class folders that hold no example."""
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
