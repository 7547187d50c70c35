"""What the formats that keep annotation files near their images have in common."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import common_folder as common_folder
from kerasrec.core.paths import is_hidden
from kerasrec.core.paths import shared_start as shared_start
from kerasrec.core.paths import stem as stem
from kerasrec.core.paths import steps as steps
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import ImageOptions
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.image_matching import holds_images as holds_images
from kerasrec.datasets.image_matching import is_word_of as is_word_of
from kerasrec.preparing.source import Part

_LARGEST_TEXT_FILE = 256 << 20
_COMMENT = re.compile(r"#(\s|$)")
_ANNOTATION_FOLDER = re.compile(r"ann(o\w*|s)?|labels?|xmls?|jsons?", re.I)


class DetectionFiles(FileSource[Part], ImageOptions):
    """The base of those formats."""

    tasks = ("detection",)

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        self._report_notices()
        yield from super().examples(split)

    def _report_notices(self) -> None:
        while self._notices:
            self.report(*self._notices.pop(0), action="kept")

    @functools.cached_property
    def _notices(self) -> list[tuple[str, str, str]]:
        """The place, kind and message of what is seen outside any split."""
        return []

    def _note_unread(self, paths: Sequence[str], kind: str, cause: str, remedy: str) -> None:
        if paths:
            names = listed(map(os.path.basename, paths), 3)
            message = f"not read, {cause}: {names}. {remedy}"
            self._notices.append((common_folder(paths), kind, message))

    def _by_folder(self, paths: Sequence[str], root: str) -> dict[str, list[str]]:
        """Divides the files under `root` by the split folders that they lie in."""
        shared = common_folder(paths)
        by_folder = functools.cache(lambda folder: split_of_folder(folder, root, shared))
        splits: dict[str, list[str]] = {}
        for path in paths:
            splits.setdefault(by_folder(os.path.dirname(path)) or "", []).append(path)
        outside = splits.pop("", [])
        if TRAIN in splits:
            remedy = 'Move them into one, or choose the folders with path={"train": ...}.'
            self._note_unread(outside, "in no split", "being in no split's folder", remedy)
        elif outside:
            splits[TRAIN] = outside
        return splits

    def _images_under(self, folder: str) -> list[str]:
        listing = self.listing(folder)
        return [listing.full(name) for name in listing.with_suffix(*IMAGE_SUFFIXES)]

    def _images_for(self, folder: str, hint: str = "") -> list[str]:
        """The images that the annotations in `folder` may mean. `hint` may name their folder.

        The folder above is never walked whole: it may be a home folder.
        """
        own = self._images_under(folder)
        if own and not holds_annotations(folder):
            return own
        parent, name = os.path.split(folder)
        above, parent_name = os.path.split(parent)
        if holds_annotations(parent_name) and not holds_annotations(name):
            # annotations/train goes with images/train.
            parent, hint = above, f"{hint} {name}"
        beside = []
        for child in files.children(parent):
            path = os.path.join(parent, child)
            if is_image(child) and holds_annotations(folder) and not is_hidden(child):
                beside.append(path)
            elif holds_images(child) or exact_split(child) or is_word_of(child, hint):
                beside += self._images_under(path) if files.is_folder(path) else []
        return list(dict.fromkeys(own + beside))

    def _id(self, image: str) -> str:
        return image.removeprefix(self._root).lstrip(os.sep).replace(os.sep, "/")

    @functools.cached_property
    def _root(self) -> str:
        given = [os.path.join(listing.folder, "") for listing in self.listings()]
        return common_folder([*given, *filter(is_image, self.watched_files())])


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def holds_annotations(folder: str) -> bool:
    return bool(_ANNOTATION_FOLDER.fullmatch(os.path.basename(folder)))


def exact_split(name: str) -> str | None:
    """The split of a name such as "valid" or "train2017"."""
    return split_of(name, whole=True)


def named_split(name: str) -> str | None:
    """The one split that a name such as "instances_val2017" or "obj_train_data" mentions."""
    return split_of(name.replace("test-dev", "test"))


def split_of_folder(folder: str, root: str, shared: str) -> str | None:
    # A folder that holds everything, such as "my_test_data", tells no split from another.
    exact = map(exact_split, steps(folder[len(root) :]))
    named = map(named_split, steps(folder[len(shared) :]))
    return next(filter(None, [*exact, *named]), None)


def glimpse(path: str, size: int = 4096) -> bytes:
    """Both ends of a file, to tell its kind by its ASCII words; nothing if it cannot be read."""
    try:
        length = files.size_and_time(path)[0]
        with files.open_binary(path) as file:
            head = file.read(size)
            file.seek(max(len(head), length - size))
            ends = head + file.read(size)
    except OSError:
        return b""
    return ends.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


class Unreadable(DataError):
    """A file that cannot be used. Where it is one of many, it is reported and the rest go on."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where, self.cause = where, cause

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


def read_within(path: str, limit: int) -> bytes:
    try:
        if files.size_and_time(path)[0] > limit:
            raise Unreadable(path, f"the file is past the limit of {limit >> 20:,} MiB. Divide it.")
        return files.read_bytes(path)
    except OSError as error:
        raise Unreadable(path, f"the file cannot be read ({error}). Restore it.") from None


def numbered_lines(
    path: str, limit: int = _LARGEST_TEXT_FILE, comments: bool = True
) -> list[tuple[int, str]]:
    """The lines of a UTF-8 file that are neither blank nor comments, trimmed."""
    try:
        text = read_within(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"{path}:{line}", "the text is not UTF-8. Save it as UTF-8.") from None
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(n, line) for n, line in lines if line and not (comments and _COMMENT.match(line))]


def number(value: Any) -> float:
    """A number or its text as a float; NaN for anything else, which the checks then report."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def flag(value: Any) -> int:
    return int(number(value) > 0 or str(value).strip().lower() in ("true", "yes"))
