"""The other readings that a tree of class folders allows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kerasrec.core.errors import listed, load_line
from kerasrec.core.paths import Listing, is_documentation, stem
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.formats.class_folders import file_names, names
from kerasrec.datasets.formats.class_folders.findings import Doubt, Group
from kerasrec.datasets.formats.class_folders.layout import FolderLayout

_OF_LABELS = re.compile(r"\.mat$|(label|annotation|instances|coco)[^/]*\.(json|xml)$", re.I)
_MOST_CLASSES, _MOST_NAMES = 30, 20


def about_splits(
    listing: Listing, layout: FolderLayout, groups: Sequence[Group]
) -> Iterator[Doubt]:
    if layout.folds:
        seen = f"has the folds {listed(layout.folds, 3)}, each with its own splits."
        paths = {f"To read {fold!r}": listing.full(fold[:-1]) for fold in layout.folds}
        yield Doubt("several folds", seen, {why: {"path": path} for why, path in paths.items()})
    lists = [name for name in listing.with_suffix(".mat") if names.is_split(stem(name))]
    if len({*map(split_of, lists)}) > 1 and {group.split for group in groups} == {TRAIN}:
        seen = (
            f"seems to keep its splits in {listed(lists, 3)}, and MATLAB files cannot be read. "
            "Write each list as a text file of one name a line, such as train.txt."
        )
        yield Doubt("split lists not read", seen, {"To read all as train": {}}, files=lists)
    elif {group.split for group in groups} == {TRAIN} and (named := _splits_in_names(groups)):
        seen = (
            f"has files that are named for {listed(named)}, and all were read as train. To keep "
            "them apart, list them in files such as train.txt and test.txt."
        )
        yield Doubt("splits in file names", seen, {}, asks=False)


def _splits_in_names(groups: Sequence[Group]) -> list[str]:
    """Returns the words of names like cat/train_1.jpg and cat/test_1.jpg."""
    for some in sample_names(groups).values():
        words = {file_names.label_in(name) or "" for name in some}
        if all(map(usual_split, words)) and len(set(map(usual_split, words))) > 1:
            return sorted(words)
    return []


def about_classes(
    listing: Listing, layout: FolderLayout, groups: Sequence[Group], tables: Sequence[str]
) -> Iterator[Doubt]:
    """Yields the weightiest reason to think that the class folders are not the classes.

    `tables` are the unread side files that say more of the images than their folders do.
    """
    labels, samples = sorted(layout.labels), sample_names(groups)
    outer = listed(labels, 4)
    as_they_are: dict[str, dict[str, object]] = {
        f"For the classes {outer}": {"labels_from": "folders"}
    }
    if len(labels) == 1 and (unread := unread_labels(listing)):
        seen = f"has only the one folder {outer}. {about_unread(unread)}"
        yield Doubt("labels not read", seen, as_they_are, files=unread)
    elif two := layout.two_levels:
        inner, around = listed(two.inner, 4), listed(two.outer, 4)
        seen = f"has the folders {inner} inside {around}, and either could be the classes."
        readings = as_they_are | {f"For the classes {inner}": {"labels_from": "subfolders"}}
        kind = "same folders in every class" if two.are_shared else "folders in every class"
        yield Doubt(kind, seen, readings, two.level == "either")
    elif named := file_names.crossing_labels(samples) or _labels_in_train(samples):
        inner = listed(sorted(named), 4)
        seen = f"has the folders {outer}, but the file names say {inner}."
        readings = as_they_are | {f"For the classes {inner}": {"labels_from": "file_names"}}
        yield Doubt("labels in file names", seen, readings, all(map(names.is_setting, labels)))
    elif len(labels) > 1 and all(map(names.is_setting if tables else names.is_batch, labels)):
        seen = f"has the folders {outer}, which look like batches or places, and not classes."
        asks = bool(tables or unread_labels(listing))
        yield Doubt("batches as classes", seen, as_they_are, asks, tables, _lines(listing, tables))
    elif (others := names.unlikely_classes(labels)) and len(labels) > len(others) + 1:
        odd, classes = listed(others), [name for name in labels if name not in others]
        seen = f"has {odd} among its classes, which may hold unlabelled files and be no class."
        without: dict[str, dict[str, object]] = {f"To leave {odd} out": {"class_names": classes}}
        yield Doubt("doubtful class", seen, as_they_are | without, asks=False)


def about_columns(listing: Listing, table: str, titles: Sequence[str]) -> Doubt:
    seen = f"was labelled by its folders, and {listed(titles, 4)} of {table!r} were not read."
    return Doubt("other columns", seen, {}, False, [table], _lines(listing, [table]))


def _lines(listing: Listing, tables: Sequence[str]) -> dict[str, str]:
    return {
        f"For the labels in {name!r}": load_line("image_table", path=listing.full(name))
        for name in tables[:3]
    }


def _labels_in_train(samples: dict[str, list[str]]) -> set[str]:
    """Returns the labels in the names of a "train" that passes for a class beside "other"."""
    train = [name for label, some in samples.items() if usual_split(label) for name in some]
    is_lone = not file_names.plain_labels([n for s in samples.values() for n in s])
    return file_names.plain_labels(train) if len(samples) < 4 and is_lone else set()


def sample_names(groups: Sequence[Group]) -> dict[str, list[str]]:
    """Returns a few names of files for each of a few classes."""
    found = defaultdict(list)
    for group in groups[:: len(groups) // _MOST_CLASSES + 1]:
        for name in [*group.labels][:: len(group.labels) // _MOST_NAMES + 1]:
            if not is_documentation(name):
                found[group.labels[name]].append(name)
    return found


def unread_labels(listing: Listing) -> list[str]:
    """Returns the files that are named for labels, in formats that class folders do not use."""
    return [*filter(_OF_LABELS.search, listing.with_suffix(".mat", ".json", ".xml"))]


def about_unread(files: Sequence[str]) -> str:
    """Says why these files, which are named for labels, gave none."""
    if all(name.lower().endswith(".mat") for name in files):
        return (
            f"The labels may be in {listed(files, 3)}, and MATLAB files cannot be read. Write a "
            "CSV file with the columns file and label beside the folder."
        )
    return (
        f"The labels may be in {listed(files, 3)}, but what is there is empty, damaged or of no "
        "known format. Restore it, or export it again."
    )
