"""Which split each XML file of a Pascal VOC dataset is in, and which image it describes."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kerasrec.core import files, slashed
from kerasrec.core.paths import Listing, common_folder, is_hidden, shared_start, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, VALIDATION, split_of, usual_split
from kerasrec.datasets.annotation_files import numbered_lines
from kerasrec.datasets.annotation_source import holds_annotations
from kerasrec.datasets.image_matching import ImageMatcher, bare_name, best, holds_images

_BOTH = "trainval"


class Entry(NamedTuple):
    """A file. If a list names one that is not there, `where` is the list's line."""

    file: str
    where: str = ""


def root_of_list(listing: Listing) -> str | None:
    """Returns the dataset's folder, if the path is one of its list files."""
    found = re.fullmatch(r"(.*)[\\/]ImageSets[\\/](\w+[\\/])?[^\\/]+\.txt", listing.path)
    return found[1] if found else None


def by_lists(xmls: Sequence[str], top: str) -> dict[tuple[str, ...], list[str]]:
    """Groups files by the lists that govern them: VOCdevkit holds one dataset for each year."""

    @functools.cache
    def lists_above(folder: str) -> tuple[str, ...]:
        parent = os.path.dirname(folder)
        may_rise = len(folder) > len(top) or (
            folder == top
            and holds_annotations(top)
            and files.exists(slashed.join(parent, "ImageSets"))
        )
        return tuple(_lists_in(folder)) or (lists_above(parent) if may_rise else ())

    groups: dict[tuple[str, ...], list[str]] = {}
    for xml in xmls:
        groups.setdefault(lists_above(os.path.dirname(xml)), []).append(xml)
    return groups


def _lists_in(root: str) -> list[str]:
    """Returns a dataset's list files, less those that repeat another for one class."""
    for folder in (slashed.join(root, "ImageSets", "Main"), slashed.join(root, "ImageSets"), root):
        names = [n for n in files.children(folder) if n.lower().endswith(".txt")]
        by_stem = {stem(name).lower(): name for name in names if not is_hidden(name)}
        if folder == root:
            chosen = [each for each in by_stem if usual_split(each) or each == _BOTH]
        else:
            chosen = [
                each
                for each in by_stem
                if "_" not in each or each.rpartition("_")[2] not in by_stem
            ]
        if chosen:
            return [slashed.join(folder, by_stem[each]) for each in chosen]
    return []


def divide(lists: Sequence[str], xmls: Sequence[str]) -> dict[str, list[Entry]]:
    by_name = _by_name(xmls)
    return divide_by(lists, lambda line, _: _xml_of_line(line, by_name))


def divide_by(
    lists: Sequence[str],
    file_of: Callable[[str, str], str | None],
    name_of: Callable[[str], str] = stem,
) -> dict[str, list[Entry]]:
    """Returns the entries of each split. A list that only repeats others is no split.

    `file_of` finds the file that a line of a list names, and `name_of` gives a list's name.
    """
    found: dict[str, dict[str, Entry]] = {}
    for path in lists:
        last_word = name_of(path).lower().rpartition("_")[2]
        name = _BOTH if last_word == _BOTH else usual_split(last_word)
        entries = found.setdefault(name or re.sub(r"[^\w-]", "_", stem(path), flags=re.A), {})
        for number, line in numbered_lines(path):
            file = file_of(line, path)
            entries.setdefault(
                file or line, Entry(file) if file else Entry(line, f"{path}:{number}")
            )

    splits = {name: entries for name, entries in found.items() if usual_split(name) and entries}
    taken = {key for entries in splits.values() for key in entries}
    rest = {key: entry for key, entry in found.pop(_BOTH, {}).items() if key not in taken}
    lacking = [name for name in (TRAIN, VALIDATION) if name not in splits]
    if rest and lacking:
        splits[lacking[0]] = rest
        taken |= rest.keys()
    others = {name: entries for name, entries in found.items() if not usual_split(name)}
    for name, entries in others.items():
        if entries and taken.isdisjoint(entries):
            is_main = TRAIN not in splits and (name == "default" or len(others) == 1)
            splits[TRAIN if is_main else name] = entries
    return {name: list(entries.values()) for name, entries in splits.items()}


def _by_name(xmls: Sequence[str]) -> dict[str, str]:
    """Indexes each file by every ending of its path that only it has, without the suffix."""
    start = len(common_folder(xmls))
    found: dict[str, str] = {}
    for xml in xmls:
        own = steps(xml[: -len(".xml")])
        for first in range(len(own)):
            name = "/".join(own[first:])
            found[name] = "" if name in found else xml
    return found | {"/".join(steps(xml[start : -len(".xml")])): xml for xml in xmls}


def _xml_of_line(line: str, by_name: dict[str, str]) -> str | None:
    # A line is an id or a path, perhaps followed by a class's flag or by a second path.
    if by_name.get(line):
        return by_name[line]
    for text in (line, re.sub(r"\s+-?[01]$", "", line), line.split()[-1]):
        has_suffix = has_image_suffix(text) or text.lower().endswith(".xml")
        if text != line and not has_suffix and not line.startswith(text):
            continue
        own = steps(os.path.splitext(text)[0] if has_suffix else text)
        for first in range(len(own) if has_suffix else 1):
            if xml := by_name.get("/".join(own[first:])):
                return xml
    return None


class ImagePairs:
    """Matches by the XML file's own name first, since renaming leaves <filename> out of date."""

    def __init__(self, xmls: Iterable[str], images: Iterable[str]) -> None:
        self._xmls: dict[str, list[str]] = defaultdict(list)
        for xml in xmls:
            # Some tools write photo.jpg.xml.
            self._xmls[bare_name(stem(xml))].append(xml)
        clues = [lambda each: _nearness(each.file, each.image)]
        self._matcher = ImageMatcher(sorted(images), suffix="ignored", clues=clues)
        self._claimed: set[str] = set()

    def images_of(self, xml: str, filename: str) -> list[str]:
        """Returns one image, or none, or all that fit equally well."""
        filename = "".join(steps(filename)[-1:])
        for name in (stem(xml), filename):
            if found := self._matcher.find(name, xml, functools.partial(self._may_have, xml)):
                self._claimed.update(found)
                named = [image for image in found if os.path.basename(image) == filename]
                return named or [image for image in found if stem(image) == stem(xml)] or found
        return []

    def unclaimed(self) -> list[str]:
        spare = (image for image in self._matcher.images if image not in self._claimed)
        return [image for image in spare if bare_name(stem(image)) not in self._xmls]

    def _may_have(self, xml: str, image: str) -> bool:
        """An image of another split, or with another XML file of its own, is not this one's."""
        namesakes = self._xmls.get(bare_name(stem(image)))
        if namesakes and xml not in best(namesakes, functools.partial(_nearness, image)):
            return False
        own, other = set(_folders(xml)), set(_folders(image))
        splits = [
            {split_of(name, whole=True) for name in names} - {None}
            for names in (own - other, other - own)
        ]
        return not (all(splits) and splits[0].isdisjoint(splits[1]))


def _nearness(path: str, other: str) -> tuple[int, int, int]:
    own, folders = _folders(path), _folders(other)
    differing = len(set(own) ^ set(folders))
    return shared_start(own, folders), -differing, sum(map(holds_images, folders))


def _folders(path: str) -> list[str]:
    return _steps_of_folder(os.path.dirname(path))


@functools.lru_cache(4096)
def _steps_of_folder(folder: str) -> list[str]:
    return [usual_split(step) or step for step in steps(folder)]
