"""What became of each file of a folder: it was read, passed over for a reason, or is unexplained.

This runs at every load, so only a sample of the unexplained files is opened.
"""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from kerasrec.core.errors import KerasrecError, listed
from kerasrec.core.paths import Listing, common_folder, is_documentation, stem, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES, has_image_suffix
from kerasrec.core.splits import TEST, split_of
from kerasrec.datasets import unsupported
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.catalogue import built_in_sources
from kerasrec.datasets.image_matching import bare_name, holds_images
from kerasrec.datasets.mask_pairs import masks_among

_MOST_OPENED, _MOST_OPENED_OF_A_KIND = 120, 8
_NEVER_LABELS = re.compile(
    r".*\.(py[cw]?|ipynb|sh|md|rst|pdf|html?|log|h5|keras|pth?|onnx|ckpt|weights|cfg|ini|toml|"
    r"zip|tar|tgz|7z|rar|mp[34]|avi|mov|wav)",
    re.I,
)
# What a model wrote about the images is not their labels.
_OUTPUT = re.compile(r"(?<![a-z])(\w*submissions?|predict(ions?|ed)|preds)(?![a-z])", re.I)
_LABEL_WORD = re.compile(r"label|annot|ground_?truth|split|setid|(?<![a-z])(gt|y)(?![a-z])", re.I)
_WORKBOOKS, _BINARIES = (".xlsx", ".xls", ".ods"), (".mat", ".npy", ".pkl", ".pickle")
_TEXTS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".lst", ".list", ".yaml", ".yml")
_IMAGE_NAME = re.compile(
    rf"""[^"',;|<>\t\r\n/\\]{{1,200}}?({"|".join(map(re.escape, IMAGE_SUFFIXES))})\b""", re.I
)
# A name with one short value after it, as a line of a list or as an entry in JSON.
_NAME_AND_VALUE = re.compile(
    r"""\.[a-z]{3,4}["']?\s*[ ,;:\t]\s*["'\[]*([\w -]{1,40})["'\]]*\s*(?:[,}]\s*(?=["\n])|\}|$)""",
    re.I | re.M,
)


_LISTS_A_SPLIT = "list some of the images, and seem to give a split"


class Clue(NamedTuple):
    """Unexplained files that look like labels, annotations, masks or a split.

    Attributes:
        what: What they seem to be, as in "seem to be segmentation masks".
        reading: The builder and the path that would read them, if one does.
        is_certain: Whether their content shows it, and not only their names.
    """

    what: str
    files: list[str]
    reading: tuple[str, str] | None = None
    is_certain: bool = True


class Account:
    """Sorts the files of one folder.

    Args:
        used: The full paths of the files that are read.
        passed_over: The reason for each file, or folder ending in "/", that is knowingly not read.
    """

    def __init__(
        self, listing: Listing, used: Collection[str], passed_over: Mapping[str, str]
    ) -> None:
        self.listing, self._used, self._passed_over = listing, used, passed_over
        self._reasons: Counter[str] = Counter()
        self._unexplained: list[str] = []

        @functools.cache
        def reason_for_folder(folder: str) -> str | None:
            above = folder and reason_for_folder(os.path.dirname(folder))
            return passed_over.get(listing.full(f"{folder}/")) or above or None

        top = listing.full("")
        for name in (name for name in listing.names if top + name not in used):
            reason = passed_over.get(top + name) or reason_for_folder(os.path.dirname(name))
            # labels.txt usually lists the classes, and sometimes the label of each image.
            if reason or (is_documentation(name) and not _labels_images(top + name)):
                self._reasons[reason or "that describe the dataset"] += 1
            else:
                self._unexplained.append(name)

    def summary(self) -> str:
        # A file may be watched only so that the problem which names it comes and goes with it.
        watched = filter(self._used.__contains__, map(self.listing.full, self.listing.names))
        reasons = self._reasons + Counter(filter(None, map(self._passed_over.get, watched)))
        total, unread = len(self.listing.names), reasons.total() + len(self._unexplained)
        if not unread:
            return f"Every file in {self.listing.path} was read."
        parts = [f"files {reason} ({count:,})" for reason, count in reasons.most_common()]
        if others := self._unexplained:
            parts.append(f"unexplained files ({len(others):,}: {listed(others, 3)})")
        read = f"Of the {total:,} files in {self.listing.path}, {total - unread:,} were read"
        return f"{read}. Not read: {'; '.join(parts)}."

    @functools.cached_property
    def clues(self) -> list[Clue]:
        found: dict[tuple[str, str | None, bool], list[str]] = defaultdict(list)
        for sample, group in self._samples():
            kinds = {name: kind for name in sample if (kind := self._kind_of(name))}
            if len(kinds) == len(sample) and len(set(kinds.values())) == 1:
                kinds = dict.fromkeys(group, kinds[sample[0]])
            for name, kind in kinds.items():
                found[kind].append(self.listing.full(name))
        clues = [
            Clue(what, paths, (name, self._path_for(paths)) if name else None, is_certain)
            for (what, name, is_certain), paths in found.items()
        ]
        return [*clues, *self._clues_in_images()]

    def images_named_by(self, clue: Clue) -> list[list[str]]:
        """For each image that a sample of the clue's files names, the files that it may be."""
        sample = clue.files[:: len(clue.files) // 50 + 1]
        return [each for path in sample for each in self._images_named_in(path)]

    def repeats_splits(self, clue: Clue, splits: Mapping[str, str | None]) -> bool:
        """Whether the clue's files only list images that were read into the splits they name."""
        return clue.what == _LISTS_A_SPLIT and all(
            split_of(stem(path)) in map(splits.get, each)
            for path in clue.files
            for each in self._images_named_in(path)
        )

    def _samples(self) -> Iterator[tuple[list[str], list[str]]]:
        """Yields a few files of each suffix in each folder, with all that they stand for."""
        groups = defaultdict(list)
        for name in self._unexplained:
            if not (
                has_image_suffix(name) or _NEVER_LABELS.fullmatch(name) or _OUTPUT.search(name)
            ):
                suffix = os.path.splitext(name)[1].lower()
                groups[os.path.dirname(name), suffix if suffix[1:].isalpha() else ""].append(name)
        left = _MOST_OPENED
        # A table of labels is alone of its kind, and near the top.
        for group in sorted(
            groups.values(), key=lambda g: (len(g) > _MOST_OPENED_OF_A_KIND, g[0].count("/"))
        ):
            if left > 0:
                sample = group[:: (len(group) - 1) // _MOST_OPENED_OF_A_KIND + 1]
                left -= len(sample)
                yield sample, group

    def _kind_of(self, name: str) -> tuple[str, str | None, bool] | None:
        """What a file seems to be, the builder that reads it, and `Clue.is_certain`."""
        path, lower = self.listing.full(name), name.lower()
        if tool := unsupported.tool_of(path):
            return f"seem to be annotations from {tool}", None, True
        is_for_split = bool(split_of(stem(name)))
        is_named_so = is_for_split or bool(_LABEL_WORD.search(name))
        names_images = lower.endswith(_TEXTS) and self._images_named_in(path, by_own_name=False)
        text = preview(path) if names_images else ""
        values = _NAME_AND_VALUE.findall(text)
        if names_images and is_for_split and not re.search(r"[,;\t{<]|\.\w{3,4} ", text):
            return _LISTS_A_SPLIT, None, True
        for builder in built_in_sources().values():
            if _holds_labels(builder, path):
                return f"seem to hold labels in the format {builder.name}", builder.name, True
        if names_images and (
            is_named_so or (values and len(set(values)) <= max(0.7 * len(values), 3))
        ):
            return "name the images, and seem to give labels or splits", None, True
        is_closed = lower.endswith(_WORKBOOKS) or (lower.endswith(_BINARIES) and is_named_so)
        is_list = lower.endswith(_TEXTS) and (
            split_of(stem(name), whole=True) or _labels_images(path)
        )
        if is_closed or is_list:
            return "may hold labels or a split", None, False
        return None

    def _clues_in_images(self) -> Iterator[Clue]:
        full = self.listing.full
        images = [*filter(has_image_suffix, self._unexplained)]
        if not images:
            return
        masks = set(masks_among(self.listing, self.listing.with_suffix(*IMAGE_SUFFIXES)))
        if unread := [full(name) for name in images if name in masks]:
            yield Clue("seem to be segmentation masks", unread, is_certain=False)
        by_parent = defaultdict(list)
        for name in (name for name in images if name not in masks and not _OUTPUT.search(name)):
            folders = steps(name)[:-1]
            if len(folders) > 1 and not holds_images(folders[-1]) and not split_of(folders[-1]):
                by_parent[full("/".join(folders[:-1]))].append(full(name))
            elif split_of(*folders, whole=True) not in (None, TEST):
                by_parent[full("/".join(folders))].append(full(name))
        in_use = {os.path.dirname(path) for path in self._used} if by_parent else set()
        for parent, paths in by_parent.items():
            if any(f"{folder}/".startswith(f"{parent}/") for folder in in_use):
                continue
            if len(set(map(os.path.dirname, paths))) > 1:
                yield Clue("seem to be images in class folders", paths, ("image_folder", parent))
            elif split_of(*steps(parent[len(self.listing.folder) :]), whole=True):
                yield Clue("seem to be a split that has no labels", paths, is_certain=False)

    def _path_for(self, paths: list[str]) -> str:
        """A file that describes one image is read with its neighbours."""
        is_whole = len(paths) == 1 and bare_name(stem(paths[0])) not in self._images
        return paths[0] if is_whole else self.listing.path

    def _images_named_in(self, path: str, by_own_name: bool = True) -> list[list[str]]:
        if not self._images:
            return []
        if by_own_name and (namesakes := self._images.get(bare_name(stem(path)))):
            return [_nearest(namesakes, path)]
        text = preview(path, 1 << 14)
        names = [found[0] for found in _IMAGE_NAME.finditer(text)]
        names += [name.rpartition(" ")[2] for name in names if " " in name]
        if not names:
            # Lists and competitions leave off the suffix. Small numbers are found anywhere.
            firsts = [re.split(r"[\s,;]", line.strip())[0] for line in text.splitlines()]
            names = [
                steps(n)[-1] for n in firsts if steps(n) and not re.fullmatch(r"[\d.]{1,4}", n)
            ]
        found = [self._images.get(name) for name in dict.fromkeys(map(bare_name, names))]
        return [_nearest(each, path) for each in found if each]

    @functools.cached_property
    def _images(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.listing.with_suffix(*IMAGE_SUFFIXES):
            found[bare_name(name.rpartition("/")[2])].append(self.listing.full(name))
        return dict(found)


def _holds_labels(builder: Any, path: str) -> bool:
    try:
        return hasattr(builder, "holds_labels") and bool(builder.holds_labels(path))
    except (KerasrecError, OSError):
        # A stray file that is damaged must not stop a dataset that does not need it.
        return False


def _nearest(namesakes: list[str], path: str) -> list[str]:
    """val/1.txt means val/1.jpg, and not train/1.jpg."""
    shared = {each: len(common_folder([each, path])) for each in namesakes[:100]}
    return [each for each, length in shared.items() if length == max(shared.values())]


def names_image_files(path: str) -> bool:
    return bool(_IMAGE_NAME.search(preview(path)))


def _labels_images(path: str) -> bool:
    return bool(_LABEL_WORD.search(stem(path))) and names_image_files(path)
