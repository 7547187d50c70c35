"""The lists and tables that say which split each image is in."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from kerasrec.core.errors import ambiguous, listed
from kerasrec.core.paths import common_folder, shared_start, stem, steps
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.accounting import names_image_files
from kerasrec.datasets.annotation_files import numbered_lines, preview
from kerasrec.datasets.annotation_source import AnnotationSource
from kerasrec.datasets.formats.pascal_voc.layout import Entry, divide_by
from kerasrec.datasets.image_matching import bare_name, best

Splits = dict[str, list[Entry]]

_LIST = re.compile(
    r"(?:seg[_-]|segmentation[_-])?(train(ing)?|val(id(ation)?)?|dev|test(ing)?|trainval)"
    r"([_-]?(list|ids|files|names|images|set|split|seg))?\.(txt|lst|csv)",
    re.I,
)
_OF_VOC = re.compile(r"/ImageSets/Segmentation/[^/]+\.txt$")
_OF_OTHER_TASKS = re.compile(r"/ImageSets/(?!Segmentation/)[^/]+/[^/]+\.txt$")
_SPLIT_HEADING = re.compile(r"split|subset|set|partition|phase", re.I)
_MASK_HEADING = re.compile(r"mask|(?<![a-z])rle|encoded_?pixels|label_?(image_?)?path", re.I)
_LABEL_HEADING = re.compile(r"(label|class|category|target)([ _]?(id|name))?", re.I)
_LONGEST_LINE = 10_000


def is_list(path: str) -> bool:
    is_plain = _LIST.fullmatch(os.path.basename(path)) and not is_of_other_task(path)
    return bool(is_plain or _OF_VOC.search(path))


def is_of_other_task(path: str) -> bool:
    return bool(_OF_OTHER_TASKS.search(path))


def is_index(path: str) -> bool:
    """Whether a table only repeats which mask each image has, or says which split it is in."""
    header = [*filter(None, _header(path))]
    return (len(header) == 2 and has_splits(path)) or any(map(_MASK_HEADING.search, header))


def has_splits(path: str) -> bool:
    return any(map(_SPLIT_HEADING.fullmatch, _header(path)))


def names_any(path: str, stems: Container[str]) -> bool:
    """Whether a table has a row for an image with one of these bare names."""
    cells = (cell for line in preview(path).splitlines()[:50] for cell in _cells(line))
    return names_image_files(path) or any(bare_name(os.path.basename(c)) in stems for c in cells)


def has_labels(path: str) -> bool:
    return any(map(_LABEL_HEADING.fullmatch, _header(path)))


def _header(path: str) -> list[str]:
    """The first row, unless one that has a column for the split lies below a title."""
    rows = [_cells(line) for line in preview(path).splitlines()[:8]] or [[]]
    return next((row for row in rows if any(map(_SPLIT_HEADING.fullmatch, row))), rows[0])


class Division:
    """Divides images by lines that name them: by an id, or by the path of the image or its mask.

    Args:
        masks_of: The masks of every image, which may be none.

    Attributes:
        followed: The files that were read.
    """

    def __init__(self, source: AnnotationSource[Any], masks_of: Mapping[str, Sequence[str]]):
        self._source, self._masks_of = source, masks_of
        self.followed: list[str] = []
        self._by_name: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
        for image, masks in masks_of.items():
            for *folders, name in map(steps, (image, *masks)):
                self._by_name[bare_name(name)].append((folders, image))

    def as_given(self, given: Mapping[str | None, list[str]]) -> Splits:
        """Follows the user's own lists."""
        self.followed = [path for own in given.values() for path in own]
        splits: Splits = {}
        for split, own in given.items():
            for name, entries in self._divide(own).items():
                splits.setdefault(split or name, []).extend(entries)
        return self._without_repeats(splits)

    def as_found(self, lists: Iterable[str], tables: Sequence[str]) -> Splits:
        """Follows those of these files that divide the images. It is empty if none does."""
        lists = [*filter(self._lists_images, lists)]
        # A competition's train.csv says what the masks say, and divides nothing.
        self.followed = [] if len(lists) == 1 and lists[0] in tables else lists
        self._ask_if_they_differ(self.followed)
        splits = self._divide(self.followed)
        for table in tables:
            if not splits and (splits := self._by_column(table)):
                self.followed.append(table)
        if splits and TRAIN not in splits:
            splits[TRAIN] = [*map(Entry, self.unlisted(splits))]
        return self._without_repeats(splits)

    def unlisted(self, splits: Splits) -> list[str]:
        named = {entry.file for own in splits.values() for entry in own}
        return [image for image in self._masks_of if image not in named]

    def _image_of(self, line: str, list_path: str) -> str | None:
        for text in dict.fromkeys([line, *_cells(line)[:3], *line.split()[:1]]):
            *folders, name = steps(text) or [""]

            def nearness(file: tuple[list[str], str], end: Any = folders[::-1]) -> tuple[int, int]:
                return shared_start(file[0][::-1], end), shared_start(file[0], steps(list_path))

            found = {image for _, image in best(self._by_name.get(bare_name(name), []), nearness)}
            if len(found) == 1:
                return found.pop()
        return None

    def _lists_images(self, path: str) -> bool:
        """Whether a file names images and says no more of them, as a table of labels would."""
        lines = [line.strip() for line in preview(path).splitlines()[:20]]
        cells = _cells(lines[1]) if path.lower().endswith(".csv") and len(lines) > 1 else []
        if len(cells) > 1 and not (is_index(path) or all(self._image_of(c, path) for c in cells)):
            return False
        return bool(_OF_VOC.search(path)) or any(self._image_of(line, path) for line in lines)

    def _divide(self, lists: Sequence[str]) -> Splits:
        splits = divide_by(lists, self._image_of, _split_word)
        headers = {f"{path}:1" for path in lists if path.lower().endswith(".csv")}
        return {name: [e for e in own if e.where not in headers] for name, own in splits.items()}

    def _by_column(self, table: str) -> Splits:
        header = _header(table)
        columns = [n for n, cell in enumerate(header) if _SPLIT_HEADING.fullmatch(cell)]
        splits: dict[str, dict[Entry, None]] = defaultdict(dict)
        for number, line in numbered_lines(table) if columns else ():
            cells = _cells(line)
            word = unicodedata.normalize("NFKC", "".join(cells[columns[0] :][:1])).strip(".")
            if word and not _SPLIT_HEADING.fullmatch(word):
                split = usual_split(word) or re.sub(r"\W", "_", word[:60], flags=re.ASCII)
                # A number may be that of the row, so names count first.
                found = (self._image_of(cell, table) for cell in sorted(cells, key=str.isdecimal))
                image = next(filter(None, found), None)
                # A row with neither an image nor a split is a title or a remark.
                if image or usual_split(word):
                    entry = Entry(image) if image else Entry(line, f"{table}:{number}")
                    splits[split][entry] = None
        names_images = any(not entry.where for own in splits.values() for entry in own)
        is_of_splits = names_images and any(map(usual_split, splits))
        if not is_of_splits:
            return {}
        if odd := [split for split in splits if not usual_split(split)]:
            message = (
                f"its column of splits has {listed(odd)} beside the usual words, and each became a "
                "split of its own. If that is a slip, correct the table."
            )
            self._source.note(table, "unusual split", message)
        return {split: [*own] for split, own in splits.items()}

    def _ask_if_they_differ(self, lists: Sequence[str]) -> None:
        by_folder = defaultdict(list)
        for path in lists:
            by_folder[os.path.dirname(path)].append(path)
        seen: dict[str, str] = {}
        for own in by_folder.values() if len(by_folder) > 1 else ():
            found = {e.file: name for name, some in self._divide(own).items() for e in some}
            if any(seen.get(image, name) != name for image, name in found.items()):
                line = self._source.load_line
                raise ambiguous(
                    f"{common_folder(lists)} has lists that divide the images in different ways.",
                    {f"To follow {at}": line(split_lists=some) for at, some in by_folder.items()},
                )
            seen |= found

    def _without_repeats(self, splits: Splits) -> Splits:
        held_out = {e.file for name, own in splits.items() if name != TRAIN for e in own}
        if twice := [e.file for e in splits.get(TRAIN, ()) if e.file in held_out and not e.where]:
            message = (
                f"{len(twice):,} images are listed for several splits, and were kept out of train: "
                f"{listed(map(os.path.basename, twice), 2)}. List each once."
            )
            self._source.note(self.followed[0], "listed in several splits", message)
            splits[TRAIN] = [entry for entry in splits[TRAIN] if entry.file not in held_out]
        return splits


def _cells(line: str) -> list[str]:
    rows = csv.reader([line[:_LONGEST_LINE]], delimiter=max(",;\t", key=line.count))
    return [cell.strip() for cell in next(rows, [])]


def _split_word(path: str) -> str:
    found = _LIST.fullmatch(os.path.basename(path))
    return (split_of(found[1]) or found[1]) if found else stem(path)
