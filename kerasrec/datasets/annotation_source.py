"""The base of the formats that keep annotation files near their images."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import listed
from kerasrec.core.paths import common_folder, is_hidden, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES, has_image_suffix
from kerasrec.core.source_options import ImageOptions
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets import exif_frames
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.image_matching import holds_images, is_word_of
from kerasrec.preparing.source import Part

_ANNOTATION_FOLDER = re.compile(r"ann(o\w*|s)?|labels?|xmls?|jsons?", re.I)
# How many images are sampled for a rotation tag.
_HEADERS, _REMOTE_HEADERS = 1000, 16


class AnnotationSource(FileSource[Part], ImageOptions):
    """Finds the images near annotations, names them, and reports files that are passed over."""

    tasks: ClassVar[tuple[str, ...]] = ("detection",)

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        self._report_notices()
        yield from super().examples(split)
        self._report_notices()

    def _report_notices(self) -> None:
        while self._notices:
            self.report(*self._notices.pop(0), action="kept")

    @functools.cached_property
    def _notices(self) -> list[tuple[str, str, str]]:
        """Holds the place, kind and message of what is seen before any split is read."""
        return []

    def note(self, where: str, kind: str, message: str) -> None:
        """Keeps a notice until a split is read."""
        self._notices.append((where, kind, message))

    def is_passed_over(self, path: str) -> bool:
        return path in self._passed_over

    def note_unread(self, paths: Sequence[str], kind: str, cause: str, remedy: str) -> None:
        if paths:
            self.pass_over(f"that were not read, {cause}", paths, is_reported=True)
            names = listed(map(os.path.basename, paths), 3)
            message = f"not read, {cause}: {names}. {remedy}"
            self.note(common_folder(paths), kind, message)

    def note_outside(self, rows: Sequence[tuple[str, str]], outcome: str) -> None:
        """Tells once of the rows, each a place and a path, that lead out of the dataset."""
        if rows:
            more = f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
            message = f"it points outside the dataset, to {rows[0][1]}{more}. {outcome}"
            self.note(rows[0][0], "outside the dataset", message)

    def by_folder(self, paths: Sequence[str], root: str) -> dict[str, list[str]]:
        """Divides the files under `root` by the split folders that they lie in."""
        shared = common_folder(paths)
        by_folder = functools.cache(lambda folder: split_of_folder(folder, root, shared))
        splits: dict[str, list[str]] = {}
        for path in paths:
            splits.setdefault(by_folder(os.path.dirname(path)) or "", []).append(path)
        outside = splits.pop("", [])
        if TRAIN in splits:
            remedy = 'Move them into one, or choose the folders with path={"train": ...}.'
            self.note_unread(outside, "in no split", "being in no split's folder", remedy)
        elif outside:
            splits[TRAIN] = outside
        return splits

    def images_under(self, folder: str) -> list[str]:
        listing = self.listing(folder)
        return [listing.full(name) for name in listing.with_suffix(*IMAGE_SUFFIXES)]

    def _images_for(self, folder: str, chosen: paths.OnePath | None, hint: str = "") -> list[str]:
        """Lists the images that the annotations in `folder` may mean.

        `chosen` is the user's `images` option, and `hint` may name their folder. The folder above
        is never walked whole, since it may be a home folder.
        """
        if chosen is not None:
            return [image for each in paths.expand(chosen) for image in self.images_under(each)]
        own = self.images_under(folder)
        if own and not holds_annotations(folder):
            return own
        parent, name = os.path.split(folder)
        above, parent_name = os.path.split(parent)
        if holds_annotations(parent_name) and not holds_annotations(name):
            # annotations/train goes with images/train.
            parent, hint = above, f"{hint} {name}"
        beside = []
        for child in files.children(parent):
            path = slashed.join(parent, child)
            if has_image_suffix(child) and holds_annotations(folder) and not is_hidden(child):
                beside.append(path)
            elif holds_images(child) or split_of(child, whole=True) or is_word_of(child, hint):
                beside += self.images_under(path) if files.is_folder(path) else []
        return list(dict.fromkeys(own + beside))

    def _id(self, image: str) -> str:
        return self._name(image)

    @functools.cached_property
    def _name(self) -> Callable[[str], str]:
        return paths.namer(self._places_of_data())

    @functools.cached_property
    def _root(self) -> str:
        return common_folder(self._places_of_data())

    def _places_of_data(self) -> list[str]:
        given = [slashed.join(listing.folder, "") for listing in self.listings()]
        return [*given, *filter(has_image_suffix, self.watched_files())]


class PixelAnnotationSource(AnnotationSource[Part]):
    """A format with boxes in pixels, which tell how its tool treated rotated photos."""

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        frames = self._frames
        for example in super().examples(split):
            if example["image"] in frames:
                example["_exif"] = frames[example["image"]]
            yield example

    def _annotation_file(self, part: Part) -> str:
        raise NotImplementedError

    def _may_be_rotated(self) -> Iterable[str]:
        """The images whose headers say whether the dataset has rotated photos."""
        images = sorted(filter(has_image_suffix, self.watched_files()))
        most = _REMOTE_HEADERS if files.is_remote(self._root) else _HEADERS
        return images[:: len(images) // most + 1]

    @functools.cached_property
    def _frames(self) -> dict[str, str]:
        if self.exif != "auto" or not any(map(exif_frames.rotation_of, self._may_be_rotated())):
            return {}
        # Another look, so that what is wrong is not reported twice.
        other = self.look_again()
        other.known_listings = self.known_listings
        frames: dict[str, str] = {}
        for parts in other._exports():
            examples = (example for part in parts for example in other.read(part))
            verdict = exif_frames.decide(examples, self.bounding_box_format)
            frames |= verdict.frames
            if verdict.message:
                where = common_folder(map(self._annotation_file, parts))
                self.note(where, "EXIF rotation", verdict.message)
        return frames

    def _exports(self) -> Iterable[list[Part]]:
        """Paths by split are one export. Those of a list may each come from another tool."""
        if all(len(group) == 1 for group in self.paths_by_split.values()):
            return [self.all_parts]
        folders = sorted({slashed.join(each.folder, "") for each in self.listings()}, reverse=True)
        exports: dict[str, list[Part]] = {}
        for part in self.all_parts:
            own = next(filter(self._annotation_file(part).startswith, folders), "")
            exports.setdefault(own, []).append(part)
        return exports.values()

    def _outside(self, name: str, file: str) -> str | None:
        """The file that `name` in `file` leads to, if there is one and it is not the dataset's."""
        if files.is_remote(file) or not (slashed.is_anchored(name) or ".." in name):
            return None
        path = slashed.normpath(slashed.join(os.path.dirname(file), name.replace("\\", "/")))
        is_outside = not path.startswith(slashed.join(self._root, ""))
        return path if is_outside and os.path.isfile(path) else None

    def _report_missing(self, where: str, cause: str, outside: str | None) -> None:
        remedy = "Add the image, or give its folder as images=."
        if outside:
            cause = f"it points outside the dataset, to {outside}, which was not read."
        self.report(where, "missing image", f"{cause} {remedy}")


def holds_annotations(folder: str) -> bool:
    """Whether a folder has a name such as "Annotations" or "labels"."""
    return bool(_ANNOTATION_FOLDER.fullmatch(os.path.basename(folder)))


def without_test_dev(name: str) -> str:
    """COCO's "test-dev" is a test set, though "dev" alone means validation."""
    return name.replace("test-dev", "test")


def split_of_folder(folder: str, root: str, common: str) -> str | None:
    """Reads the split of a folder under `root`, where all the files lie under `common`."""
    # A folder that holds everything, such as "my_test_data", tells no split from another.
    named = steps(without_test_dev(folder[len(common) :]))
    return split_of(*steps(folder[len(root) :]), whole=True) or split_of(*named)
