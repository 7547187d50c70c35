"""The sources that read class folders: what they share, then images and texts."""

import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from kerasrec.core import files, paths, signatures, text_files
from kerasrec.core.errors import DataError, OptionError, ambiguous, listed, load_line, suggestion
from kerasrec.core.paths import Listing, is_documentation, is_hidden, stem
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.source_options import ImageOptions, TextOptions
from kerasrec.core.splits import usual_split
from kerasrec.core.validation import Encoding
from kerasrec.datasets import unsupported
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.class_folders import file_names
from kerasrec.datasets.formats.class_folders.doubts import about_unread, unread_labels
from kerasrec.datasets.formats.class_folders.findings import Choices, Doubt
from kerasrec.datasets.formats.class_folders.layout import LabelsFrom
from kerasrec.datasets.formats.class_folders.names import CONTAINER_NAMES, UNLABELLED_NAMES
from kerasrec.datasets.formats.class_folders.reading import Reading, names_under
from kerasrec.datasets.formats.class_folders.side_files import BOXES_OF_A_CLASS
from kerasrec.datasets.mask_pairs import masks_among, mentions_masks
from kerasrec.features.labels import LabelRule
from kerasrec.features.text import LONGEST_TEXT

# Mail and news archives end their names in nothing, a serial number or a hash.
_TEXT_SUFFIX = re.compile(r"(\.(txt|text|md|rst|eml|html?|[0-9]*|[0-9a-f]{8,}))?", re.IGNORECASE)
_LARGEST_FILE = 4 * LONGEST_TEXT
_MOST_OPENED = 20


# Scores that lie between those of the other formats.
# A table format that finds only a workbook scores between the first two.
_ONLY_TO_EXPLAIN, _IF_NO_OTHER_FITS, _ABOVE_TABLES = 0.3, 0.5, 2.5


class ClassFolder(NamedTuple):
    """The files of one folder that are in one split, with the label of each."""

    listing: Listing
    prefix: str
    labels: dict[str, str]


class ClassFolderSource(FileSource[ClassFolder]):
    """Finds the class folders and their splits, and reports whatever lies outside them."""

    version = 2
    guesses_labels = True
    # What the examples are called in messages.
    _things: ClassVar[str]

    labels_from: LabelsFrom = "auto"
    split_lists: paths.PathOption | None = None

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

    @classmethod
    def _masks_among(cls, listing: Listing, examples: list[str]) -> list[str]:
        return []

    @classmethod
    def _score(cls, listing: Listing, examples: list[str]) -> float:
        try:
            masks = cls._masks_among(listing, examples)
            reading = Reading(listing, examples, masks, Choices(), only_heads=True)
        except OptionError:
            # These are class folders that need the user's choice.
            return 1
        if reading.outranks_tables:
            return _ABOVE_TABLES
        return cls._score_of(reading)

    @classmethod
    def _score_of(cls, reading: Reading) -> float:
        raise NotImplementedError

    @functools.cached_property
    def _readings(self) -> dict[str, Reading]:
        readings, known = {}, set(self.named_classes)
        given = {} if self.split_lists is None else paths.by_split(self.split_lists)
        lists = {path: split for split, group in given.items() for path in group}
        for listing in self.listings():
            examples = self._examples_in(listing)
            masks = self._masks_among(listing, examples)
            masks = [name for name in masks if not _is_class_of_masks(name, self.named_classes)]
            choices = Choices(set(known), self.class_names or (), self.labels_from, lists or None)
            readings[listing.path] = reading = Reading(listing, examples, masks, choices)
            # So that a later path's only class is not taken for a wrapping folder.
            known |= reading.labels
        return readings

    def find(self, listing: Listing) -> Mapping[str, Sequence[ClassFolder]]:
        reading = self._readings[listing.path]
        if not reading.groups:
            raise DataError(self._about_no_labels(reading))
        for doubt in reading.findings.doubts:
            if doubt.asks and self.was_recognised:
                raise self._question(f"{listing.path} {doubt.seen}", doubt)
        for reason, some in reading.findings.passed_over.items():
            self.pass_over(reason, map(listing.full, some))
        doubted = {name for doubt in reading.findings.doubts for name in doubt.files}
        unread = doubted.difference(reading.findings.followed)
        self.pass_over("that allow another reading", map(listing.full, unread))
        self.pass_over("that lie in no class folder", map(listing.full, reading.layout.strays))
        for folder in reading.layout.unlabelled:
            self.pass_over("that have no label", map(listing.full, folder.all_files()))
        found: dict[str, list[ClassFolder]] = {}
        for prefix, split, labels in reading.groups:
            chosen = found.setdefault(split, [])
            if unwanted := set(filter(self._is_left_out, set(labels.values()))):
                others = [name for name, label in labels.items() if label in unwanted]
                self.pass_over("of classes that were not chosen", map(listing.full, others))
                labels = {name: label for name, label in labels.items() if label not in unwanted}
            if labels:
                chosen.append(ClassFolder(listing, prefix, labels))
        return found

    def _about_no_labels(self, reading: Reading) -> str:
        layout = reading.layout
        loose = len(layout.strays) + sum(folder.size for folder in layout.unlabelled)
        seen = f"{reading.listing.path} has {loose:,} {self._things}, and none in a class folder."
        if reading.masks:
            line = load_line("image_masks", path=reading.listing.path)
            return f"{seen} They have masks, so this seems to be segmentation: {line} reads them."
        if unread := unread_labels(reading.listing):
            return f"{seen} {about_unread(unread)}"
        if numbers := file_names.leading_numbers(self._examples_in(reading.listing)):
            name, number = min(numbers.items())
            line = self.load_line(labels_from="file_names")
            return f"{seen} If {os.path.basename(name)!r} is of the class {number}:\n    {line}"
        return (
            f"{seen} No list labels them, and neither do their file names. Point at a folder that "
            f"holds one folder of {self._things} for each class."
        )

    def _question(self, seen: str, doubt: Doubt) -> OptionError:
        lines = {why: self.load_line(**how) for why, how in doubt.readings.items()}
        return ambiguous(seen, {**doubt.lines, **lines})

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if split == self.split_names()[0]:
            self._check_class_names()
            for reading in self._readings.values():
                self._report_reading(reading)
                self._report_layout(reading)
        yield from super().examples(split)

    def read(self, part: ClassFolder) -> Iterator[dict[str, Any]]:
        others = []
        # Several paths of one split may hold the same names.
        group = next(each for each in self.paths_by_split.values() if part.listing.path in each)
        above = paths.namer(f"{p}/" for p in group)(part.listing.full(""))
        for name, label in part.labels.items():
            path = part.listing.full(name)
            if self._is_example(path):
                if example := self._example(path, label):
                    yield {"id": above + name, "label": label, "_where": path, **example}
                continue
            self.pass_over(f"that are not {self._things}", [path])
            if not is_documentation(name) and not name.endswith(label + BOXES_OF_A_CLASS):
                others.append(name.removeprefix(part.prefix))
        if others:
            message = f"these are not {self._things}, and were not read: {listed(others, 3)}."
            self.report(part.listing.full(part.prefix), "other files", message, "kept")

    def watched_files(self) -> Iterable[str]:
        for part in self.all_parts:
            yield from map(part.listing.full, part.labels)
        for reading in self._readings.values():
            findings = reading.findings
            # What a store reports depends on the files that raise a doubt.
            doubted = [name for doubt in findings.doubts for name in doubt.files]
            yield from map(
                reading.listing.full, [*reading.layout.strays, *findings.followed, *doubted]
            )

    def count_hint(self, split: str) -> int:
        return sum(len(part.labels) for part in self.parts[split])

    def how_read(self) -> list[str]:
        own = (sentence for each in self._readings.values() for sentence in each.findings.sentences)
        return [*dict.fromkeys(own), *super().how_read()]

    @functools.cached_property
    def _labels(self) -> set[str]:
        return {label for reading in self._readings.values() for label in reading.labels}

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

    def _is_left_out(self, label: str) -> bool:
        return label not in self.named_classes and self._class_of(label) is None

    def _check_class_names(self) -> None:
        """A name without a folder beside a folder without a name is a typing slip."""
        labels = set(self._labels)
        left_out = sorted(filter(self._is_left_out, labels))
        for reading in self._readings.values() if left_out else ():
            labels.update(map(os.path.basename, _empty_folders(reading)))
        found = set(map(self._class_of, labels))
        for number, name in enumerate(self.class_names or ()):
            if left_out and number not in found:
                raise OptionError(
                    f"`class_names` has {name!r}, and there is no such folder."
                    f"{suggestion(name, left_out)} The folders that it leaves out are "
                    f"{listed(left_out)}."
                )

    def _report_reading(self, reading: Reading) -> None:
        listing = reading.listing
        for name, kind, message, action in reading.findings.notices:
            self.report(listing.full(name), kind, message, action)
        for doubt in reading.findings.doubts:
            self.report(
                listing.path, doubt.kind, str(self._question(f"it {doubt.seen}", doubt)), "kept"
            )
        classes = reading.labels
        for group in reading.groups if self.labels_from == "auto" else ():
            if group.prefix in reading.layout.classes and (
                odd := file_names.misfiled(group.labels, classes)
            ):
                message = (
                    f"these are named for another class, and were labelled by their folder: "
                    f'{listed(odd, 3)}. Move them, or pass labels_from="file_names" or "folders".'
                )
                self.report(listing.full(group.prefix), "named for another class", message, "kept")

    def _report_layout(self, reading: Reading) -> None:
        listing, layout = reading.listing, reading.layout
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
        labels = self._labels
        for empty in _empty_folders(reading):
            if os.path.basename(empty) not in labels:
                message = (
                    f"it holds no {self._things}, so it is not a class. To give it an id all the "
                    "same, list it in `class_names`."
                )
                self.report(empty, "empty class folder", message, "kept")
        if len(labels) == 1:
            message = f"the only class is {listed(labels)}. Is this the dataset's own folder?"
            self.report(listing.path, "one class", message, "kept")


class ImageFolder(ClassFolderSource, ImageOptions):
    """One folder of images for each class, with or without split folders above them."""

    name = "image_folder"
    tasks = ("image_classification",)
    _things = "images"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return images_in(listing)

    def _is_example(self, path: str) -> bool:
        return signatures.has_image_suffix(path) or _begins_like_image(path)

    def _example(self, path: str, label: str) -> dict[str, Any]:
        return {"image": path}

    @classmethod
    def _masks_among(cls, listing: Listing, examples: list[str]) -> list[str]:
        return masks_among(listing, examples)

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        images = images_in(listing) if listing.is_folder else []
        return cls._score(listing, images) if images else 0

    @classmethod
    def _score_of(cls, reading: Reading) -> float:
        labels = reading.labels
        if reading.masks and len(labels) < 2:
            return 0
        if labels - reading.layout.labels and not reading.layout.parents:
            return _IF_NO_OTHER_FITS
        # A folder called "images" has its labels elsewhere.
        if labels and (len(labels) > 3 or not CONTAINER_NAMES & {*map(str.lower, labels)}):
            return 1
        # There are no labels to read, but this format can say best what is missing.
        listing = reading.listing
        can_explain = len(labels) < 2 and (unread_labels(listing) or reading.layout.flat_splits)
        others = map(listing.full, listing.with_suffix(*unsupported.SUFFIXES)[:_MOST_OPENED])
        if can_explain and not any(map(unsupported.tool_of, others)):
            return _ONLY_TO_EXPLAIN
        return 0


class TextFolder(ClassFolderSource, TextOptions):
    """One folder of text files for each class, with or without split folders above them."""

    name = "text_folder"
    tasks = ("text_classification",)
    _things = "texts"

    encoding: Encoding = "utf-8"

    @classmethod
    def _examples_in(cls, listing: Listing) -> list[str]:
        return list(filter(is_text, listing.names))

    def _is_example(self, path: str) -> bool:
        return is_text(path)

    def _example(self, path: str, label: str) -> dict[str, Any] | None:
        text = text_of(path, self.encoding)
        if isinstance(text, Problem):
            self.report(text.where, text.kind, text.message, label=label)
            return None
        return {"text": text}

    def details(self) -> dict[str, Any]:
        # So `predict` knows that a file is one text, and no list of them.
        return {"_text_files": True}

    def _report_strays(self, strays: list[str]) -> None:
        # Corpora keep word lists and indexes here, so these do not count as lost examples.
        if strays:
            names = listed(map(os.path.basename, strays), 3)
            message = f"these lie in no class folder, and were not read: {names}."
            self.report(os.path.dirname(strays[0]), "file outside the classes", message, "kept")

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        texts = cls._examples_in(listing) if listing.is_folder else []
        # Files named for splits are tables.
        if 2 * sum(not usual_split(stem(name)) for name in texts) <= len(texts):
            return 0
        if 2 * len(texts) < len(listing.names) or len(images_in(listing)) >= len(texts):
            return 0
        return cls._score(listing, texts)

    @classmethod
    def _score_of(cls, reading: Reading) -> float:
        if reading.labels - reading.layout.labels and not reading.layout.parents:
            return _IF_NO_OTHER_FITS
        # "data" with one file holds a table; with several, it is a topic like any other.
        sizes = (len(group.labels) for group in reading.groups if "data" in group.labels.values())
        containers = CONTAINER_NAMES - {"data"} if sum(sizes) > 1 else CONTAINER_NAMES
        return int(len(reading.labels - containers) > 1)


def _is_class_of_masks(name: str, classes: list[str]) -> bool:
    """Whether a mask lies in a class folder that is itself named for masks, as the user says."""
    return any(step in classes and mentions_masks(step) for step in name.split("/")[:-1])


def text_of(path: str, encoding: str) -> str | Problem:
    """The text of a file that is one example."""
    try:
        if files.size_and_time(path)[0] <= _LARGEST_FILE:
            text = text_files.decode(files.read_bytes(path), path, encoding)
            return text.replace("\r\n", "\n").replace("\r", "\n")
        message = f"the file is past the limit of {_LARGEST_FILE:,} bytes. Divide it."
        return Problem(path, "text too long", message)
    except text_files.Undecodable as error:
        return Problem(error.where, "wrong encoding", error.cause)
    except OSError as error:
        return Problem(path, "unreadable text", f"it cannot be read ({error}). Restore it.")


def is_text(name: str) -> bool:
    return bool(_TEXT_SUFFIX.fullmatch(os.path.splitext(name)[1])) and not is_documentation(name)


def _begins_like_image(path: str) -> bool:
    """Whether a file's first bytes are an image's, whatever its name."""
    try:
        with files.open_binary(path) as file:
            return bool(signatures.image_format(file.read(signatures.HEAD_BYTES)))
    except OSError:
        return False


def images_in(listing: Listing) -> list[str]:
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


def _empty_folders(reading: Reading) -> Iterator[str]:
    """Yields the folders beside the class folders that hold no example."""
    listing, layout = reading.listing, reading.layout
    used = [*layout.classes, *(folder.prefix for folder in layout.unlabelled), *reading.set_aside]
    for parent in layout.parents:
        taken = {
            each.removeprefix(parent).split("/")[0] for each in used if each.startswith(parent)
        }
        for name in files.children(listing.full(parent)):
            path = listing.full(parent + name)
            if name in taken or is_hidden(name) or not files.is_folder(path):
                continue
            # A folder of stores has content, none of which is listed.
            if names_under(listing, f"{parent}{name}/") or all(
                map(is_hidden, files.children(path))
            ):
                yield path
