"""The split and the label of each example under one path, and what is to be said about them."""

import bisect
import dataclasses
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing, is_documentation, stem
from kerasrec.core.problems import Action
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.formats.class_folders import file_names, names, side_columns, side_files
from kerasrec.datasets.formats.class_folders.layout import LabelsFrom, layout_of
from kerasrec.datasets.formats.class_folders.side_files import SideFile, SideFileReader
from kerasrec.datasets.formats.class_folders.tree import Folder, copies_in

_OF_LABELS = re.compile(r"\.mat$|(label|annotation|instances|coco)[^/]*\.(json|xml)$", re.I)
_CUB_SPLITS = "train_test_split.txt"
_CUB_OTHERS = ("image_class_labels.txt", "bounding_boxes.txt", "parts/", "attributes/")


class Group(NamedTuple):
    """The files of one folder that are in one split, with the label of each."""

    prefix: str
    split: str
    labels: dict[str, str]


class Notice(NamedTuple):
    name: str
    kind: str
    message: str
    action: Action = "kept"


class Doubt(NamedTuple):
    """Something that could be read in another way.

    Attributes:
        seen: What was found, as words that follow the dataset's path.
        readings: For each purpose, the options that achieve it.
        asks: Whether a bare path is refused for it. Otherwise it is only reported.
    """

    kind: str
    seen: str
    readings: dict[str, dict[str, object]]
    asks: bool = True


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has said.

    Attributes:
        classes: Names that are known to be classes.
        split_lists: The split of each list to follow, by its path; None where the list tells.
    """

    classes: Collection[str] = ()
    labels_from: LabelsFrom = "auto"
    split_lists: Mapping[str, str | None] | None = None


class Reading:
    """Takes labels from folders, side files or file names, and splits from folders or lists.

    Args:
        examples: The names of the files that look like examples.
        masks: Those of them that are segmentation masks.
        only_heads: Whether to read only the first rows of side files, to recognise a layout.

    Attributes:
        set_aside: Masks, copies and side files, which are no examples wherever they lie.
        followed: The side files that gave labels or splits.
        passed_over: Files and folders that are not read, by the reason.
        sentences: How labels and splits were found.
        outranks_tables: Whether a reader of tables would find only some of the labels.
    """

    def __init__(
        self,
        listing: Listing,
        examples: Sequence[str],
        masks: Sequence[str],
        choices: Choices,
        only_heads: bool = False,
    ) -> None:
        self.listing, self.masks, self._choices = listing, masks, choices
        self.notices: list[Notice] = []
        self.doubts: list[Doubt] = []
        self.followed: list[str] = []
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        self.sentences: list[str] = []
        self.set_aside = set(masks)
        self._examples = [name for name in examples if name not in self.set_aside]
        self._leave_out_masks()
        copies = self._leave_out_copies()
        self._reader = SideFileReader(listing, self._examples, only_heads)
        self.side_files = self._read_side_files()
        self._leave_out([file.name for file in self.side_files])
        self.layout = layout_of(self._tree, choices.classes, choices.labels_from, copies)
        self.groups = [
            Group(prefix, split, dict.fromkeys(self._files_under(prefix), label))
            for prefix, (split, label) in self.layout.classes.items()
        ]
        self._label_flat_folders()
        self.outranks_tables = self._outranks_tables()
        self._follow_split_lists()
        self._explain_side_files()
        self._doubt_folders()

    @property
    def labels(self) -> set[str]:
        return {label for group in self.groups for label in set(group.labels.values())}

    @functools.cached_property
    def unread_labels(self) -> list[str]:
        """Files that are named for labels, and that no format has claimed."""
        found = self.listing.with_suffix(".mat", ".json", ".xml")
        return [name for name in found if _OF_LABELS.search(name)]

    @functools.cached_property
    def _tree(self) -> Folder:
        return Folder.of(self._examples)

    def _leave_out(self, some: Collection[str]) -> None:
        self.set_aside.update(some)
        if some and len(rest := [n for n in self._examples if n not in self.set_aside]) < len(
            self._examples
        ):
            self._examples = rest
            vars(self).pop("_tree", None)

    def _files_under(self, prefix: str) -> list[str]:
        return [name for name in names_under(self.listing, prefix) if name not in self.set_aside]

    def _leave_out_masks(self) -> None:
        if self.masks:
            self.passed_over["that are segmentation masks"] += self.masks
            message = (
                f"{len(self.masks):,} images are the segmentation masks of others, and were not "
                f"read: {listed(self.masks, 2)}. If a folder of them is a class, list it in "
                "`class_names`."
            )
            self.notices.append(Notice("", "segmentation masks", message))

    def _leave_out_copies(self) -> list[str]:
        chosen = self._choices.classes
        copies = [*copies_in(self._tree, self.listing)]
        copies = [each for each in copies if posixpath.basename(each.prefix[:-1]) not in chosen]
        for copy in copies:
            self.passed_over["that are copies of others"] += copy.files
            self._leave_out(copy.files)
            message = (
                f"it repeats {len(copy.files):,} files of {self.listing.full(copy.original)}, "
                "which were read once. Remove the copy."
            )
            self.notices.append(Notice(copy.prefix, "copy of the dataset", message))
        return [copy.prefix for copy in copies]

    def _read_side_files(self) -> list[SideFile]:
        found = side_files.candidates(self.listing, self._examples)
        read = {name: file for name in found if (file := self._reader.read(name))}
        for name in found:
            folder = name.removesuffix(_CUB_SPLITS)
            if folder != name and (ids := read.get(f"{folder}images.txt")):
                read[name] = self._reader.read_by_ids(ids, name)
                self.followed.append(ids.name)
                others = tuple(folder + each for each in _CUB_OTHERS)
                self.passed_over["of CUB's other tasks"] += others
                read = {name: file for name, file in read.items() if not name.startswith(others)}
        # One text may well mention another.
        own = set(self._examples) if read else ()
        return [f for f in read.values() if len(f.examples) > (f.name in own)]

    def _follow(self, file: SideFile) -> None:
        if file.fault:
            raise file.fault
        if file.name in self.followed:
            return
        self.followed.append(file.name)
        for row in file.rows:
            if not row.example:
                message = f"{row.given!r} is not the name of exactly one file. Correct the row."
                where = f"{file.name}:{row.line}"
                self.notices.append(
                    Notice(where, "listed file missing", message, "example left out")
                )

    def _label_flat_folders(self) -> None:
        """Looks for the labels of examples that no class folder holds."""
        layout, labels_from = self.layout, self._choices.labels_from
        if labels_from != "file_names" and layout.classes and not self._may_be_flat():
            self.sentences.append(self._about_folders())
        else:
            loose = (
                [Group("", TRAIN, dict.fromkeys(layout.strays, ""))]
                if not layout.flat_splits
                else []
            )
            by_split: dict[str, list[str]] = defaultdict(list)
            own = set(self._examples)
            for group in [*loose, *self.groups]:
                by_split[group.split] += [name for name in group.labels if name in own]
            folders, self.groups = self.groups, []
            for split, some in sorted(by_split.items(), key=lambda each: each[0] != TRAIN):
                if some and not self._label("", split, some) and folders:
                    self.groups += [group for group in folders if group.split == split]
            if self.sentences:
                layout.parents, layout.strays = [], [] if loose else layout.strays
            elif folders:
                self.sentences.append(self._about_folders())
        for folder in sorted(
            layout.unlabelled, key=lambda f: layout.flat_splits.get(f.prefix) != TRAIN
        ):
            own_split = layout.flat_splits.get(folder.prefix)
            if own_split and self._label(folder.prefix, own_split, sorted(folder.all_files())):
                layout.unlabelled.remove(folder)

    def _may_be_flat(self) -> bool:
        """Whether what passes for class folders may only hold the files, like "jpg" or "part1"."""
        labels = self.layout.labels
        if self._choices.labels_from != "auto" or labels.intersection(self._choices.classes):
            return False
        if len(labels) == 1:
            return True
        is_mixed = any(
            len({*map(file_names.label_in, some)}) > 1 for some in self._samples().values()
        )
        return is_mixed and all(map(names.is_batch, labels))

    def _about_folders(self) -> str:
        batches = [*dict.fromkeys(self.layout.batches)]
        joined = f", which are joined across {listed(batches, 3)}" if batches else ""
        return f"The labels are the names of the folders{joined}."

    def _label(self, prefix: str, split: str, examples: list[str]) -> bool:
        """Adds a group for these examples, if side files or their own names label them."""
        classes, own = self.labels, set(examples)
        tables = [
            f for f in self.side_files if f.examples & own and not side_columns.is_of_a_model(f)
        ]
        codes = side_columns.codes_in(self.side_files, self._label_of()) if tables else {}
        labels: dict[str, str] = {}
        given = []
        # The longest file shows best what the classes are.
        for file in sorted(tables, key=lambda each: -len(each.rows)):
            if some := side_columns.labels_in(file, own, classes or {*labels.values()}, codes):
                labels = some | labels
                given.append(file)
        named = self._named(examples, classes)
        pairs = {(named.get(name), label) for name, label in labels.items()}
        place = repr(prefix) if prefix else split
        # Where the two agree, names say more than a file's numbers.
        if named and (len(dict(pairs)) == len(pairs) or self._choices.labels_from == "file_names"):
            labels, first = named, next(iter(named))
            self.sentences.append(
                f"The labels of {place} are in the file names: {posixpath.basename(first)!r} is "
                f"{named[first]!r}."
            )
        elif labels:
            for file in given:
                self._follow(file)
            self.sentences.append(f"The labels of {place} are in {listed(f.name for f in given)}.")
        else:
            return False
        self.groups.append(Group(prefix, split, {n: labels[n] for n in examples if n in labels}))
        origin = "its name has no label. Rename" if labels is named else "no row labels it. List"
        for name in sorted(own - labels.keys()):
            message = f"{origin} it like the others."
            self.notices.append(Notice(name, "no label", message, "example left out"))
            self.passed_over["that have no label"].append(name)
        return True

    def _named(self, examples: list[str], classes: set[str]) -> dict[str, str]:
        """Returns the labels in these files' names, if the pattern is plain or was asked for."""
        labels_from = self._choices.labels_from
        known = {label.casefold(): label for label in [*classes, *self._choices.classes]}
        if not classes and labels_from == "auto":
            known |= {label.casefold(): label for label in file_names.plain_labels(examples)}
        if not known and labels_from != "file_names":
            return {}
        found = {name: label for name in examples if (label := file_names.label_in(name))}
        is_known = {name for name, label in found.items() if label.casefold() in known}
        if labels_from == "file_names" and not classes:
            return found
        if 2 * len(is_known) <= len(examples):
            return {}
        return {
            name: known.get(label.casefold(), label)
            for name, label in found.items()
            if name in is_known or not names.is_camera_name(label)
        }

    def _label_of(self) -> dict[str, str]:
        return {name: label for group in self.groups for name, label in group.labels.items()}

    def _outranks_tables(self) -> bool:
        train = [group for group in self.groups if group.split == TRAIN]
        if len(self.labels) < 2 or not train:
            return False
        boxes = [
            f"{g.prefix}{g.prefix.split('/')[-2]}{side_files.BOXES_OF_A_CLASS}"
            for g in train
            if g.prefix
        ]
        tables = [f for f in self.side_files if f.columns and not side_columns.is_of_credits(f)]
        of_train = [f for f in tables if any(not f.examples.isdisjoint(g.labels) for g in train)]
        has_others = len(of_train) < len(tables) or any(
            n in g.labels for n, g in zip(boxes, train, strict=False)
        )
        return has_others and all(map(side_columns.has_boxes_in_cells, of_train))

    def _follow_split_lists(self) -> None:
        if self._choices.split_lists is None and not self.side_files:
            return
        own = set(self._examples)
        train = {
            n for group in self.groups if group.split == TRAIN for n in group.labels if n in own
        }
        lists = self._split_lists(train)
        if not lists:
            return
        splits: dict[str, list[str]] = defaultdict(list)
        for file in lists:
            self._follow(file)
            for name, split in side_columns.splits_in(file).items():
                splits[name] += [split] if split not in splits[name] else []
        self.sentences.append(f"The splits follow {listed((file.name for file in lists), 4)}.")
        if twice := sorted(name for name, some in splits.items() if len(some) > 1):
            message = (
                f"{len(twice):,} files are listed for several splits, and were kept out of train: "
                f"{listed(twice, 2)}. List each once."
            )
            self.notices.append(Notice(lists[0].name, "listed in several splits", message))
        has_train = any(TRAIN in some for some in splits.values())
        unlisted = train - splits.keys() if has_train else set()
        if unlisted:
            self.passed_over["that no split list names"] += unlisted
            message = (
                f"no split list names {len(unlisted):,} files, so they were not read: "
                f"{listed(sorted(unlisted), 2)}. To read them, add them to a list."
            )
            self.notices.append(Notice(lists[0].name, "in no split", message))
        moved: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for group in self.groups:
            for name, label in group.labels.items():
                if name not in unlisted:
                    some = splits.get(name, ()) if name in train else ()
                    split = next((each for each in some if each != TRAIN), group.split)
                    moved[group.prefix, split][name] = label
        self.groups = [Group(*key, labels) for key, labels in moved.items()]

    def _split_lists(self, train: set[str]) -> list[SideFile]:
        if self._choices.split_lists is not None:
            return [self._chosen_list(*each) for each in self._choices.split_lists.items()]
        found = [file for file in self.side_files if not side_columns.is_of_a_model(file)]
        divisions = side_columns.divisions(found, train)
        if len(divisions) < 2:
            return divisions[0] if divisions else []
        readings: dict[str, dict[str, object]] = {
            f"To follow {listed((f.name for f in some), 3)}": {
                "split_lists": [self.listing.full(file.name) for file in some]
            }
            for some in divisions
        }
        seen = f"has {len(divisions)} sets of lists that divide it into splits in different ways."
        self.doubts.append(Doubt("several sets of split lists", seen, readings))
        self.passed_over["of other splits"] += [f.name for some in divisions for f in some]
        return []

    def _chosen_list(self, path: str, split: str | None) -> SideFile:
        name = path.removeprefix(self.listing.full(""))
        known = (each for each in self.side_files if each.name == name and not split)
        file = next(known, None) or self._reader.read(name, split)
        if not file:
            raise DataError(f"{path} names no file under {self.listing.path}. Check `split_lists`.")
        if not side_columns.splits_in(file):
            raise DataError(
                f"{path} is not named for a split. Say which it is, as in "
                f'split_lists={{"test": {path!r}}}.'
            )
        return file

    def _explain_side_files(self) -> None:
        rest = [file for file in self.side_files if file.name not in self.followed]
        labels = self._label_of() if rest else {}
        splits = {n: group.split for group in self.groups for n in group.labels} if rest else {}
        for file in rest:
            if side_columns.is_of_a_model(file):
                self.passed_over["of a model's answers"].append(file.name)
            elif side_columns.adds_nothing(file, labels, splits):
                self.passed_over["that add no labels or splits"].append(file.name)
            elif self._choices.split_lists is not None and file.split:
                self.passed_over["of other splits"].append(file.name)
        # Food-101 has each list as JSON too.
        self.passed_over["that repeat a list"] += [
            f"{posixpath.splitext(name)[0]}.json" for name in self.followed
        ]

    def _samples(self) -> dict[str, list[str]]:
        """Returns a few names of files for each of a few classes."""
        found: dict[str, list[str]] = defaultdict(list)
        for group in self.groups[:: len(self.groups) // 30 + 1]:
            some = [*group.labels][:: len(group.labels) // 20 + 1]
            for name in some:
                found[group.labels[name]] += [] if is_documentation(name) else [name]
        return found

    def _doubt_folders(self) -> None:
        layout, labels, choices = self.layout, sorted(self.labels), self._choices
        as_they_are: dict[str, object] = {"labels_from": "folders"}
        if layout.folds:
            seen = f"has the folds {listed(layout.folds, 3)}, each with its own splits."
            readings: dict[str, dict[str, object]] = {
                f"To read {fold!r}": {"path": self.listing.full(fold[:-1])} for fold in layout.folds
            }
            self.doubts.append(Doubt("several folds", seen, readings))
        lists = [n for n in self.unread_labels if n.endswith(".mat") and names.is_split(stem(n))]
        if len({*map(split_of, lists)}) > 1 and {group.split for group in self.groups} == {TRAIN}:
            seen = (
                f"seems to keep its splits in {listed(lists, 3)}, and MATLAB files cannot be read. "
                "Write each list as a text file of one name a line, such as train.txt."
            )
            self.doubts.append(Doubt("split lists not read", seen, {"To read all as train": {}}))
            self.passed_over["in MATLAB's format"] += lists
        if choices.labels_from != "auto" or not layout.labels.issuperset(labels):
            return
        if set(labels).intersection(choices.classes):
            return
        if len(labels) == 1 and self.unread_labels:
            seen = f"has only the one folder {labels[0]!r}. {about_unread(self.unread_labels)}"
            readings = {"To read the folder as one class": as_they_are}
            self.doubts.append(Doubt("labels not read", seen, readings))
        elif two := layout.two_levels:
            outer, inner = listed(two.outer, 4), listed(two.inner, 4)
            seen = f"has the folders {inner} inside {outer}, and either could be the classes."
            readings = {
                f"For the classes {listed(labels, 4)}": as_they_are,
                f"For the classes {inner}": {"labels_from": "subfolders"},
            }
            asks = two.level == "either"
            self.doubts.append(Doubt("same folders in every class", seen, readings, asks))
        elif crossing := file_names.crossing_labels(self._samples()):
            outer, inner = listed(labels, 4), listed(sorted(crossing), 4)
            seen = f"has the folders {outer}, but the file names in each say {inner}."
            readings = {
                f"For the classes {outer}": as_they_are,
                f"For the classes {inner}": {"labels_from": "file_names"},
            }
            asks = all(map(names.is_setting, labels))
            self.doubts.append(Doubt("labels in file names", seen, readings, asks))
        elif len(labels) > 1 and all(map(names.is_batch, labels)):
            seen = f"has the folders {listed(labels, 4)}, which look like batches and not classes."
            readings = {"To confirm that they are the classes": as_they_are}
            self.doubts.append(
                Doubt("batches as classes", seen, readings, bool(self.unread_labels))
            )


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


def names_under(listing: Listing, prefix: str) -> list[str]:
    # "0" is the character after "/".
    start, stop = (bisect.bisect_left(listing.names, each) for each in (prefix, prefix[:-1] + "0"))
    return listing.names[start:stop]
