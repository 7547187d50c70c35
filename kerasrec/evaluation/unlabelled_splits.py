"""Where a dataset keeps a split that has no labels, and so is no split to its format."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, brief
from kerasrec.core.paths import Listing, stem, steps
from kerasrec.core.problems import Problem
from kerasrec.core.signatures import IMAGE_SUFFIXES, has_image_suffix
from kerasrec.core.splits import split_of
from kerasrec.datasets.annotation_files import numbered_lines
from kerasrec.datasets.annotation_source import holds_annotations, without_test_dev
from kerasrec.datasets.formats import coco_json
from kerasrec.datasets.formats.tables import table_files
from kerasrec.datasets.formats.yolo import descriptions, locating
from kerasrec.datasets.image_matching import ImageMatcher, holds_images, is_word_of
from kerasrec.evaluation.unlabelled_values import Input
from kerasrec.features.boxes import own_image_id

# A folder with more holds one JSON file an image, and none for them all.
_MOST_JSON_FILES = 16


class Listed(NamedTuple):
    """Images, with the ids of the classes in the annotation `files` that list them."""

    images: list[Input]
    category_ids: Mapping[str, int | str] = {}
    files: Sequence[str] = ()


def lies_in(name: str, split: str) -> bool:
    """Whether the folders of a relative path put it in this split."""
    return _names(split, steps(name)[:-1])


def is_for(name: str, split: str) -> bool:
    """Whether a table or a list is named for this split, or lies in its folder."""
    *folders, last = steps(name)
    return _names(split, [last.partition(".")[0], *reversed(folders)])


def _names(split: str, words: Sequence[str]) -> bool:
    found = split_of(*map(without_test_dev, words))
    return found == split or (found is None and any(is_word_of(split, each) for each in words))


def tables_of(listings: Sequence[Listing], split: str) -> Iterator[tuple[list[str], bool]]:
    """Yields the tables that may hold a split, and whether only a column would tell its rows."""
    for listing in listings:
        names = table_files.table_names(listing)
        names = [name for name in names if name.lower().endswith(table_files.TABLE_SUFFIXES)]
        own = [name for name in names if is_for(name, split)]
        # In the split's folder, each of these is one text or one image's labels.
        own = [n for n in own if not table_files.is_plain_text(n) or is_for(stem(n), split)]
        own = [n for n in own if "ImageSets" not in n and not _is_coco(listing.full(n))]
        for group in sorted(table_files.rivals(own), key=lambda group: len(group[0])):
            yield [*map(listing.full, group)], False
        for name in names if len(names) <= _MOST_JSON_FILES else ():
            if not table_files.split_of_table(name) and not _is_coco(listing.full(name)):
                yield [listing.full(name)], True


def _is_coco(path: str) -> bool:
    return path.lower().endswith(".json") and coco_json.lists_images(path)


def listed_in(listing: Listing, split: str, images: paths.OnePath | None) -> Listed | None:
    """The images that YOLO's description, a list of VOC's or a COCO file gives a split."""
    root = listing.folder
    for path in descriptions.nearest(listing)[:1]:
        described = descriptions.describe(path)
        places = [
            locating.locate(each, described.folders) for each in described.splits.get(split, ())
        ]
        if found := [each for place in filter(None, places) for each in _at(place, root)]:
            return Listed(found)
    lists = [
        n for n in listing.with_suffix(".txt") if "ImageSets/" in n and split_of(stem(n)) == split
    ]
    # Those of one class are named as in "cat_test.txt".
    for name in sorted(lists, key=lambda name: (len(stem(name)), "Main/" not in name))[:1]:
        folder = listing.full(name).rpartition("ImageSets/")[0]
        near = [slashed.join(folder, each) for each in files.children(folder) if holds_images(each)]
        names = [
            (f"{listing.full(name)}:{n}", line.split()[0])
            for n, line in numbered_lines(listing.full(name))
        ]
        matcher = ImageMatcher(_images_under([images] if images else near))
        return Listed([_matched(matcher, *each, root) for each in names])
    coco = [name for name in listing.with_suffix(".json") if is_for(name, split)]
    coco = [*filter(_is_coco, map(listing.full, coco[:_MOST_JSON_FILES]))]
    return coco_images(coco[0], images, root) if len(coco) == 1 else None


def _at(place: str, root: str) -> Iterator[Input]:
    """The images in a folder, or in a list of their paths."""
    if files.is_folder(place):
        yield from (Input(relative(path, root), path, path) for path in _images_under([place]))
        return
    for number, line, path in locating.listed_images(place, [root]):
        yield (
            Input(relative(path, root), path, path) if path else _missing(f"{place}:{number}", line)
        )


def _images_under(folders: Sequence[paths.OnePath]) -> list[str]:
    listings = (Listing(paths.absolute(each)) for each in folders)
    return [at.full(n) for at in listings if at.is_folder for n in at.with_suffix(*IMAGE_SUFFIXES)]


def _matched(matcher: ImageMatcher, where: str, name: str, root: str) -> Input:
    found = matcher.find(name, where)
    if len(found) > 1:
        message = f"{brief(name, 200)} may be any of {', '.join(found[:3])}."
        return Input(name, Problem(where, "ambiguous image", f"{message} Choose with images=."))
    return Input(relative(found[0], root), found[0], found[0]) if found else _missing(where, name)


def _missing(where: str, name: str) -> Input:
    message = f"the image {brief(name, 200)} was not found. Add it, or give its folder as images=."
    return Input(name, Problem(where, "missing image", message))


def relative(path: str, root: str) -> str:
    return path.removeprefix(slashed.join(root, ""))


def coco_images(path: str, images: paths.OnePath | None, root: str | None = None) -> Listed:
    """The images that a COCO file lists, whether or not it has annotations."""
    entries, category_ids = coco_json.images_and_categories(path)
    candidates, names = coco_json.images_near(path, images), [name for name, _ in entries]
    matcher = coco_json.matcher_for(path, candidates, names)
    root = root or paths.common_folder([path, *candidates])
    found = [
        _matched(matcher, path, name, root)._replace(own_id=own_image_id({"_image_id": own_id}))
        for name, own_id in entries
    ]
    if all(isinstance(each.value, Problem) for each in found):
        raise DataError(f"{path}: none of its images was found. Give their folder as images=.")
    return Listed(found, category_ids, [path])


def coco_files_near(given: Sequence[str], every: Sequence[str]) -> list[str]:
    """The JSON files among some images, and those that are named for their folder beside it."""
    found = [path for path in every if path.lower().endswith(".json")]
    for folder in filter(files.is_folder, given[:1]):
        above, name = os.path.split(folder)
        for parent in (above, os.path.dirname(above))[: 1 + holds_images(above)]:
            for child in filter(holds_annotations, files.children(parent)):
                beside = [
                    n for n in files.children(slashed.join(parent, child)) if n.endswith(".json")
                ]
                named = [n for n in beside if is_word_of(name, stem(n)) and "captions" not in n]
                found += [slashed.join(parent, child, each) for each in named[:1]]
    return found if len(found) <= _MOST_JSON_FILES else []


def with_coco_ids(ids: Mapping[str, str], jsons: Sequence[str]) -> Listed:
    """Images by their paths, with the ids that they have in any of these files that is COCO's."""
    own: dict[str, int | str | None] = {}
    category_ids: dict[str, int | str] = {}
    used = []
    uses = Counter(map(os.path.basename, filter(has_image_suffix, ids)) if jsons else ())
    for path in filter(_is_coco, jsons[:_MOST_JSON_FILES]):
        # Nobody asked for this file, so a damaged one is no error.
        with contextlib.suppress(DataError):
            entries, categories = coco_json.images_and_categories(path)
            matcher = coco_json.matcher_for(path, [*ids], [name for name, _ in entries])
            for name, own_id in entries:
                if uses["".join(steps(name)[-1:])] and len(found := matcher.find(name, path)) == 1:
                    own[found[0]] = own_image_id({"_image_id": own_id})
                    category_ids = category_ids or categories
            used.append(path)
    images = [Input(name, path, path, own.get(path)) for path, name in ids.items()]
    return Listed(images, category_ids, used)
