"""Which folders of a tree are splits, batches and classes, judged by names alone."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from kerasrec.core.errors import OptionError
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.formats.class_folders import names
from kerasrec.datasets.formats.class_folders.names import CONTAINER_NAMES, UNLABELLED_NAMES
from kerasrec.datasets.formats.class_folders.tree import Folder

LabelsFrom = Literal["auto", "folders", "subfolders", "file_names"]

_UNDER_A_YEAR = re.compile(r"(.*/)?(19|20)\d\d(/\d\d?){1,2}/")


class TwoLevels(NamedTuple):
    """Folders that were taken as classes, though the folders in them may be the true ones."""

    outer: list[str]
    inner: list[str]
    level: names.Level
    are_shared: bool


@dataclasses.dataclass
class FolderLayout:
    """What each folder of a tree is.

    Attributes:
        classes: The split and the class name of each class folder, by its prefix.
        parents: The prefixes of the folders that hold class folders.
        unlabelled: Folders whose names give their examples no class.
        flat_splits: The split of each of those that is one, by its prefix.
        strays: Examples that lie beside the class or split folders.
        batches: Folders that only divide the dataset, and whose class folders were joined.
        folds: The prefixes of folders that each divide the same data into splits.
    """

    classes: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    parents: list[str] = dataclasses.field(default_factory=list)
    unlabelled: list[Folder] = dataclasses.field(default_factory=list)
    flat_splits: dict[str, str] = dataclasses.field(default_factory=dict)
    strays: list[str] = dataclasses.field(default_factory=list)
    batches: list[str] = dataclasses.field(default_factory=list)
    folds: list[str] = dataclasses.field(default_factory=list)
    two_levels: TwoLevels | None = None

    @property
    def labels(self) -> set[str]:
        return {label for _, label in self.classes.values()}


def layout_of(
    top: Folder,
    chosen: Collection[str] = (),
    labels_from: LabelsFrom = "auto",
    batches: Collection[str] = (),
) -> FolderLayout:
    """Lays out a tree. `chosen` are names of classes, and `batches` prefixes that are none."""
    walk = _Walk(set(chosen), labels_from, batches)
    walk.add_dataset(top, TRAIN, is_batch=False)
    return walk.layout


@dataclasses.dataclass
class _Walk:
    chosen: set[str]
    labels_from: LabelsFrom
    batches: Collection[str]
    layout: FolderLayout = dataclasses.field(default_factory=FolderLayout)
    # The names of the class folders of the splits, as far as they are beyond doubt.
    seen: set[str] = dataclasses.field(default_factory=set)

    def add_dataset(self, top: Folder, split: str, is_batch: bool) -> None:
        known = self.chosen | self.seen
        while (inner := top.only_folder) and inner.is_nested and inner.name not in known:
            if usual_split(inner.name):
                break
            self.layout.strays += top.files
            top = inner
        if splits := self._split_folders(top):
            self._add_splits(top, splits)
        else:
            self._add_classes(top, split, is_batch, may_hold_splits=split == TRAIN)

    def _split_folders(self, top: Folder) -> dict[str, Folder]:
        """Returns the split folders, or none where "train" or "test_tube" is one class of many."""
        named = [each for each in top.folders.values() if split_of(each.name)]
        if not named or not _are_splits(top, named) or any(f.name in self.chosen for f in named):
            return {}
        splits: dict[str, Folder] = {}
        for folder in sorted(named, key=lambda each: (not usual_split(each.name), len(each.name))):
            first = splits.setdefault(str(split_of(folder.name)), folder)
            if first is not folder and usual_split(folder.name):
                raise OptionError(
                    f"The folders {first.prefix!r} and {folder.prefix!r} name the same split. Say "
                    'which to read, as in path={"train": ..., "validation": ...}.'
                )
        return splits

    def _add_splits(self, top: Folder, splits: dict[str, Folder]) -> None:
        layout = self.layout
        layout.strays += top.files
        taken = {each.name for each in splits.values()}
        others = [each for each in top.folders.values() if each.name not in taken]
        inside = {split: self._unwrapped(folder) for split, folder in splits.items()}
        for folder in inside.values():
            if len(folder.folders) > 1 and not any(f.folders for f in folder.folders.values()):
                self.seen.update(n for n in folder.folders if not names.is_occasion(n))
        # Someone may have moved a part of each class into "test", and left the rest where it was.
        held_out = {name for folder in inside.values() for name in folder.folders}
        if TRAIN not in splits and (rest := [each for each in others if each.name in held_out]):
            loose = [each for each in others if each in rest or not each.folders.keys() & held_out]
            others = [each for each in others if each not in loose]
            layout.classes |= {each.prefix: (TRAIN, each.name) for each in loose}
        for split, inner in sorted(inside.items(), key=lambda each: each[0] != TRAIN):
            only = inner.only_folder
            # Keras's loaders made people put unlabelled test files in a folder of their own.
            is_dummy = split != TRAIN and only and only.name.lower() == "unknown"
            if not inner.is_nested or (is_dummy and "unknown" not in map(str.lower, layout.labels)):
                self._add_unlabelled(inner, split)
            else:
                self._add_classes(inner, split)
        # Any other folder with the same classes, such as "extra" or "holdout", is a split too.
        for folder in others:
            inner = self._unwrapped(folder)
            name = re.sub(r"\W+", "_", folder.name, flags=re.ASCII)[:64]
            if inner.folders.keys() & layout.labels:
                self._add_classes(inner, name)
            else:
                self._add_unlabelled(inner, name if names.is_split(folder.name) else None)

    def _add_unlabelled(self, folder: Folder, split: str | None) -> None:
        self.layout.unlabelled.append(folder)
        if split:
            self.layout.flat_splits[folder.prefix] = split

    def _unwrapped(self, folder: Folder) -> Folder:
        """Steps into "train/train" or "train/images", but never into a split's only class."""
        while (inner := folder.only_folder) and inner.name not in self.chosen:
            is_wrapper = inner.name == folder.name or inner.name.lower() in CONTAINER_NAMES
            if not is_wrapper and not (split_of(inner.name) == split_of(folder.name) is not None):
                break
            self.layout.strays += folder.files
            folder = inner
        return folder

    def _add_classes(
        self, parent: Folder, split: str, is_batch: bool = False, may_hold_splits: bool = False
    ) -> None:
        layout = self.layout
        layout.strays += parent.files
        batches = self._batches_in(parent, is_batch)
        if len(batches) < len(parent.folders):
            layout.parents.append(parent.prefix)
        if may_hold_splits and not batches and _has_splits_inside_classes(parent):
            for folder in parent.folders.values():
                layout.strays += folder.files
                for inner in folder.folders.values():
                    layout.classes[inner.prefix] = (str(usual_split(inner.name)), folder.name)
            return
        for name, folder in parent.folders.items():
            if name.lower() in UNLABELLED_NAMES and name not in self.chosen:
                layout.unlabelled.append(folder)
            elif name not in batches:
                layout.classes[folder.prefix] = (split, name)
                self.seen.add(name)
            elif not (inner := self._unwrapped(folder)).is_nested:
                layout.unlabelled.append(inner)
            else:
                layout.batches.append(name)
                if "fold" in names.words_of(name) and len(self._split_folders(inner)) > 1:
                    layout.folds.append(folder.prefix)
                self.add_dataset(inner, split, is_batch=True)

    def _batches_in(self, parent: Folder, is_batch: bool) -> set[str]:
        """Returns the folders that hold class folders, and notes those that only may."""
        labels_from = "auto" if is_batch else self.labels_from
        if labels_from in ("folders", "file_names"):
            return set()
        outer = {n: f for n, f in parent.folders.items() if n.lower() not in UNLABELLED_NAMES}
        inside = {name: _inner_names(folder) for name, folder in outer.items() if folder.is_nested}
        inside = {name: own for name, own in inside.items() if own and name not in self.chosen}
        if not inside:
            return set()
        counts = Counter(name for own in inside.values() for name in own)
        again = {name for name in inside if _holds_its_siblings(name, inside, outer)}
        again |= {name for name in inside if outer[name].prefix in self.batches}
        if again:
            if labels_from == "subfolders" or all(
                outer[n].prefix in self.batches or names.is_occasion(n) or n == parent.name
                for n in again
            ):
                return again
            self._doubt(again, set().union(*(inside[name] for name in again)), "either")
            return set()
        known = self.chosen | self.seen
        if labels_from == "subfolders" and not self.seen & outer.keys():
            return set(outer)
        if known & outer.keys() or 2 * len(inside) <= len(outer):
            return set()
        if known & counts.keys() or all(_UNDER_A_YEAR.fullmatch(f.prefix) for f in outer.values()):
            return set(outer)
        if len(counts) > len(outer) > 1 and all(
            name in inside and names.is_index(name, inside[name]) for name in outer
        ):
            return set(outer)
        is_shared = len(counts) > 1 and 2 * sum(n > 1 for n in counts.values()) >= len(counts)
        level = names.class_level(outer, counts)
        if level == "inner" and (is_shared or all(map(names.is_batch, inside))):
            return set(outer)
        if 2 * sum(map(names.is_occasion, outer)) > len(outer):
            # Years above months above the classes.
            deeper = [f for each in outer.values() for f in each.folders.values()]
            if all(f.is_nested and names.is_occasion(f.name) for f in deeper):
                return set(outer)
        is_same = len({tuple(each.folders) for each in outer.values()}) == 1
        is_plain = is_same and not _has_splits_inside_classes(parent) and not split_of(parent.name)
        if is_shared and (level == "either" or (is_plain and not is_batch)):
            self._doubt(outer, counts, level)
        elif not (is_shared or is_batch) and all(names.are_kinds(inside.get(n, ())) for n in outer):
            self._doubt(outer, counts, "likely outer", are_shared=False)
        return set()

    def _doubt(
        self,
        outer: Iterable[str],
        inner: Iterable[str],
        level: names.Level,
        are_shared: bool = True,
    ) -> None:
        self.layout.two_levels = self.layout.two_levels or TwoLevels(
            sorted(outer), sorted(inner), level, are_shared
        )


def _are_splits(top: Folder, named: list[Folder]) -> bool:
    nested = [each for each in named if each.is_nested]
    others = [each for each in top.folders.values() if not split_of(each.name)]
    if nested:
        return (
            len(named) > 1
            or not any(each.is_nested for each in others)
            or any(each.folders.keys() & nested[0].folders.keys() for each in others)
        ) or not others
    plain = [name for name in top.folders if names.is_split(name)]
    if not others and all(usual_split(each.name) for each in named):
        return True
    if len(top.folders) == 1:
        return bool(plain)
    # "cars_train" and "cars_test" are splits, while "test1" and "test2" may be classes.
    if len({names.without_split(each.name) for each in named}) == 1 and len(named) > 1:
        plain = [*{*plain, *(each.name for each in named)}]
    return 2 * len(plain) > len(top.folders) and len(set(map(split_of, plain))) > 1


def _holds_its_siblings(name: str, inside: dict[str, set[str]], outer: Collection[str]) -> bool:
    """Whether a folder beside the classes holds those classes again."""
    repeated = {each for each in inside[name] if each in outer and each != name}
    # The classes 0, 1 and 2 may each hold the sessions 1 and 2.
    are_plain = all(inside.get(each, set()).isdisjoint(repeated) for each in repeated)
    return len(repeated) > max(1, len(inside[name]) / 2) and are_plain


def _inner_names(folder: Folder) -> set[str]:
    """Returns the names of the folders in a folder, looking through "images" and splits."""
    if all(
        n.lower() in CONTAINER_NAMES or n == folder.name or usual_split(n) for n in folder.folders
    ):
        return {name for inner in folder.folders.values() for name in _inner_names(inner)}
    return set(folder.folders)


def _has_splits_inside_classes(top: Folder) -> bool:
    inside = [name for folder in top.folders.values() for name in folder.folders]
    return (
        all(folder.is_nested for folder in top.folders.values())
        and all(map(usual_split, inside))
        and len(set(map(usual_split, inside))) > 1
    )
