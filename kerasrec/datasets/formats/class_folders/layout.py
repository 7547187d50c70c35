"""Which folders of a tree are splits and which are classes, judged by names alone."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from kerasrec.core.errors import OptionError
from kerasrec.core.splits import TRAIN, split_of, usual_split

# Names that say what a folder holds, and not which class.
CONTAINER_NAMES = {"images", "imgs", "img", "jpegimages", "texts", "data"}
UNLABELLED_NAMES = {"unsup", "unlabeled", "unlabelled"}


@dataclasses.dataclass
class Folder:
    """A folder with examples somewhere below it.

    Attributes:
        prefix: Its path from the top, ending in a slash; "" for the top.
        files: The paths from the top of the examples that lie directly in it.
        size: The number of examples at any depth.
    """

    prefix: str = ""
    name: str = ""
    files: list[str] = dataclasses.field(default_factory=list)
    folders: dict[str, "Folder"] = dataclasses.field(default_factory=dict)
    size: int = 0

    @classmethod
    def of(cls, names: Iterable[str]) -> "Folder":
        top = cls()
        by_parent: dict[str, list[str]] = {}
        for name in names:
            by_parent.setdefault(name.rpartition("/")[0], []).append(name)
        for parent, own in sorted(by_parent.items()):
            folder = top
            top.size += len(own)
            for part in filter(None, parent.split("/")):
                folder = folder.folders.setdefault(part, cls(f"{folder.prefix}{part}/", part))
                folder.size += len(own)
            folder.files = own
        return top

    @property
    def is_nested(self) -> bool:
        """Whether its examples lie in folders rather than in itself, but for strays."""
        return bool(self.folders) and (2 * len(self.files) <= self.size or len(self.folders) > 1)

    @property
    def only_folder(self) -> "Folder | None":
        return next(iter(self.folders.values())) if len(self.folders) == 1 else None


@dataclasses.dataclass
class FolderLayout:
    """What each folder of a tree is.

    Attributes:
        classes: The split and the class name of each class folder, by its prefix.
        parents: The prefixes of the folders that hold class folders.
        unlabelled: Folders whose examples have no class.
        strays: Examples that lie beside the class or split folders.
        shared: Names that recur in every class folder, and so may be the true classes.
    """

    classes: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    parents: list[str] = dataclasses.field(default_factory=list)
    unlabelled: list[Folder] = dataclasses.field(default_factory=list)
    strays: list[str] = dataclasses.field(default_factory=list)
    shared: list[str] = dataclasses.field(default_factory=list)

    @property
    def labels(self) -> set[str]:
        return {label for _, label in self.classes.values()}


def layout_of(examples: Iterable[str], chosen: Collection[str] = ()) -> FolderLayout:
    """Lays out these relative paths. A folder named in `chosen` is always a class."""
    layout, top = FolderLayout(), Folder.of(examples)
    while (inner := top.only_folder) and inner.is_nested and inner.name not in chosen:
        if usual_split(inner.name):
            break
        layout.strays += top.files
        top = inner
    if splits := _split_folders(top, chosen):
        _add_splits(layout, top, splits, chosen)
    elif _has_splits_inside_classes(top):
        layout.strays += top.files
        layout.parents.append(top.prefix)
        for folder in top.folders.values():
            layout.strays += folder.files
            for inner in folder.folders.values():
                layout.classes[inner.prefix] = (str(usual_split(inner.name)), folder.name)
    else:
        _add_classes(layout, top, TRAIN, chosen)
        inside = {tuple(each.folders) for each in top.folders.values()}
        if len(top.folders) > 1 and len(inside) == 1 and len(names := inside.pop()) > 1:
            layout.shared = list(names)
    return layout


def _split_folders(top: Folder, chosen: Collection[str]) -> dict[str, Folder]:
    """Returns the split folders, or none where "train" or "test_tube" is one class of many."""
    named = [each for each in top.folders.values() if split_of(each.name)]
    nested = [each for each in named if each.is_nested]
    if len(named) == len(top.folders):
        are_splits = bool(nested) or all(usual_split(each.name) for each in named)
    else:
        others = [each for each in top.folders.values() if not split_of(each.name)]
        are_splits = bool(nested) and (
            len(named) > 1
            or not any(each.is_nested for each in others)
            or any(each.folders.keys() & nested[0].folders.keys() for each in others)
        )
    if not are_splits or any(each.name in chosen for each in named):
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


def _add_splits(
    layout: FolderLayout, top: Folder, splits: dict[str, Folder], chosen: Collection[str]
) -> None:
    layout.strays += top.files
    # Any other folder with the same classes, such as "extra" or "holdout", is a split too.
    taken = {each.name for each in splits.values()}
    others = [each for each in top.folders.values() if each.name not in taken]
    for split, folder in sorted(splits.items(), key=lambda each: each[0] != TRAIN):
        inner = _unwrapped(layout, folder, chosen)
        only = inner.only_folder
        # Keras's loaders made people put unlabelled test files in a folder of their own.
        is_dummy = split != TRAIN and only and only.name.lower() == "unknown"
        if not inner.is_nested or (is_dummy and "unknown" not in map(str.lower, layout.labels)):
            layout.unlabelled.append(inner)
        else:
            _add_classes(layout, inner, split, chosen)
    for folder in others:
        inner = _unwrapped(layout, folder, chosen)
        if inner.folders.keys() & layout.labels:
            name = re.sub(r"\W+", "_", folder.name, flags=re.ASCII)[:64]
            _add_classes(layout, inner, name, chosen)
        else:
            layout.unlabelled.append(inner)


def _unwrapped(layout: FolderLayout, folder: Folder, chosen: Collection[str]) -> Folder:
    """Steps into "train/train" or "train/images", but never into a split's only class."""
    while (inner := folder.only_folder) and inner.name not in chosen:
        is_wrapper = inner.name == folder.name or inner.name.lower() in CONTAINER_NAMES
        if not is_wrapper and not (split_of(inner.name) == split_of(folder.name) is not None):
            break
        layout.strays += folder.files
        folder = inner
    return folder


def _has_splits_inside_classes(top: Folder) -> bool:
    inside = [name for folder in top.folders.values() for name in folder.folders]
    return (
        all(folder.is_nested for folder in top.folders.values())
        and all(map(usual_split, inside))
        and len(set(map(usual_split, inside))) > 1
    )


def _add_classes(layout: FolderLayout, parent: Folder, split: str, chosen: Collection[str]) -> None:
    layout.strays += parent.files
    layout.parents.append(parent.prefix)
    for name, folder in parent.folders.items():
        if name.lower() in UNLABELLED_NAMES and name not in chosen:
            layout.unlabelled.append(folder)
        else:
            layout.classes[folder.prefix] = (split, name)
