"""The split and the label of each example under one path, and what is to be said about them."""

import bisect
import functools
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence

from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.formats.class_folders import (
    doubts,
    file_names,
    names,
    side_columns,
    side_files,
    split_lists,
)
from kerasrec.datasets.formats.class_folders.findings import Choices, Doubt, Findings, Group, Notice
from kerasrec.datasets.formats.class_folders.layout import layout_of
from kerasrec.datasets.formats.class_folders.side_files import SideFile, SideFileReader
from kerasrec.datasets.formats.class_folders.tree import Folder, copies_in

_CUB_SPLITS = "train_test_split.txt"
_CUB_OTHERS = ("image_class_labels.txt", "bounding_boxes.txt", "parts/", "attributes/")


class Reading:
    """Takes labels from folders, side files or file names, and splits from folders or lists.

    Args:
        examples: The names of the files that look like examples.
        masks: Those of them that are segmentation masks.
        only_heads: Whether to read only the first rows of side files, to recognise a layout.

    Attributes:
        set_aside: Masks, copies and side files, which are no examples wherever they lie.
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
        self.findings = Findings()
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
        self._unread_tables: list[str] = []
        self._explain_side_files()
        self.findings.doubts += doubts.about_splits(listing, self.layout, self.groups)
        is_confirmed = choices.labels_from != "auto" or self.labels.intersection(choices.classes)
        if not is_confirmed and self.labels <= self.layout.labels:
            self.findings.doubts += doubts.about_classes(
                listing, self.layout, self.groups, self._unread_tables
            )

    @property
    def labels(self) -> set[str]:
        return {label for group in self.groups for label in set(group.labels.values())}

    @functools.cached_property
    def _tree(self) -> Folder:
        return Folder.of(self._examples)

    def _leave_out(self, some: Collection[str]) -> None:
        self.set_aside.update(some)
        rest = [name for name in self._examples if name not in self.set_aside]
        if len(rest) < len(self._examples):
            self._examples = rest
            vars(self).pop("_tree", None)

    def _files_under(self, prefix: str) -> list[str]:
        return [name for name in names_under(self.listing, prefix) if name not in self.set_aside]

    def _leave_out_masks(self) -> None:
        if self.masks:
            self.findings.passed_over["that are segmentation masks"] += self.masks
            message = (
                f"{len(self.masks):,} images are the segmentation masks of others, and were not "
                f"read: {listed(self.masks, 2)}. If a folder of them is a class, list it in "
                "`class_names`."
            )
            self.findings.notices.append(Notice("", "segmentation masks", message))

    def _leave_out_copies(self) -> list[str]:
        chosen = self._choices.classes
        copies = [*copies_in(self._tree, self.listing)]
        copies = [each for each in copies if posixpath.basename(each.prefix[:-1]) not in chosen]
        for copy in copies:
            self.findings.passed_over["that are copies of others"] += copy.files
            self._leave_out(copy.files)
            message = (
                f"it repeats {len(copy.files):,} files of {self.listing.full(copy.original)}, "
                "which were read once. Remove the copy."
            )
            self.findings.notices.append(Notice(copy.prefix, "copy of the dataset", message))
        return [copy.prefix for copy in copies]

    def _read_side_files(self) -> list[SideFile]:
        found = side_files.candidates(self.listing, self._examples)
        read = {name: file for name in found if (file := self._reader.read(name))}
        for name in found:
            folder = name.removesuffix(_CUB_SPLITS)
            if folder != name and (ids := read.get(f"{folder}images.txt")):
                read[name] = self._reader.read_by_ids(ids, name)
                self.findings.followed.append(ids.name)
                others = tuple(folder + each for each in _CUB_OTHERS)
                self.findings.passed_over["of CUB's other tasks"] += others
                read = {name: file for name, file in read.items() if not name.startswith(others)}
        # One text may well mention another.
        own = set(self._examples) if read else ()
        return [f for f in read.values() if len(f.examples) > (f.name in own)]

    def _label_flat_folders(self) -> None:
        """Looks for the labels of examples that no class folder holds."""
        layout = self.layout
        is_flat = (
            self._choices.labels_from == "file_names" or not self.groups or self._may_be_flat()
        )
        if not (is_flat and self._relabel()) and self.groups:
            self.findings.sentences.append(self._about_folders())
        flat = [each for each in layout.unlabelled if each.prefix in layout.flat_splits]
        for folder in sorted(flat, key=lambda each: layout.flat_splits[each.prefix] != TRAIN):
            split = layout.flat_splits[folder.prefix]
            if self._label(folder.prefix, split, sorted(folder.all_files())):
                layout.unlabelled.remove(folder)

    def _relabel(self) -> bool:
        """Labels the examples whatever folders they lie in, and returns whether it could."""
        layout, folders, own = self.layout, self.groups, set(self._examples)
        by_split = defaultdict(list, {TRAIN: [] if layout.flat_splits else [*layout.strays]})
        for group in folders:
            by_split[group.split] += [name for name in group.labels if name in own]
        self.groups = []
        done = {split for split, some in by_split.items() if some and self._label("", split, some)}
        self.groups += [group for group in folders if group.split not in done]
        if done:
            layout.parents = []
        if TRAIN in done and not layout.flat_splits:
            layout.strays = []
        return bool(done)

    def _may_be_flat(self) -> bool:
        """Whether what passes for class folders may only hold the files, like "jpg" or "part1"."""
        labels = self.layout.labels
        if self._choices.labels_from != "auto" or labels.intersection(self._choices.classes):
            return False
        if len(labels) == 1:
            return True
        is_mixed = any(
            len({*map(file_names.label_in, some)}) > 1
            for some in doubts.sample_names(self.groups).values()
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
        if not tables and classes and prefix and not self._named(examples, classes):
            books = (f for f in self._reader.workbooks if not side_columns.is_of_a_model(f))
            tables = [f for f in books if f.examples & own]
        chosen = self._choices.split_lists or {}
        tables = [f for f in tables if f.columns and self.listing.full(f.name) in chosen] or tables
        codes = side_columns.codes_in(self.side_files, self._label_of()) if tables else {}
        codes = codes or {str(n): name for n, name in enumerate(self._choices.class_names)}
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
            self.findings.sentences.append(
                f"The labels of {place} are in the file names: {posixpath.basename(first)!r} is "
                f"{named[first]!r}."
            )
        elif labels:
            if not (classes or chosen):
                self.findings.doubts += split_lists.about_labels(tables, self.listing)
            for file in given:
                self.findings.follow(file)
                if file not in self.side_files:
                    message = f"it gave the labels of {place}. Move it away if that is not meant."
                    self.findings.notices.append(Notice(file.name, "workbook read", message))
            self.findings.sentences.append(
                f"The labels of {place} are in {listed(f.name for f in given)}."
            )
        else:
            self._doubt_numbers(tables, sorted(classes), place)
            return False
        self.groups.append(Group(prefix, split, {n: labels[n] for n in examples if n in labels}))
        origin = "its name has no label. Rename" if labels is named else "no row labels it. List"
        for name in sorted(own - labels.keys()):
            message = f"{origin} it like the others."
            self.findings.notices.append(Notice(name, "no label", message, "example left out"))
            self.findings.passed_over["that have no label"].append(name)
        return True

    def _doubt_numbers(self, tables: list[SideFile], classes: list[str], place: str) -> None:
        ids = set(map(str, range(len(classes))))
        for file in tables:
            values = {*file.columns[0].values()} if len(file.columns) == 1 else set()
            if values and len(ids) > 1 and values <= ids:
                seen = (
                    f"has labels for {place} in {file.name!r}, but they are numbers, and the class "
                    "folders have names."
                )
                readings: dict[str, dict[str, object]] = {
                    "If the numbers count the sorted folders from 0": {"class_names": classes},
                    f"To leave {place} out": {},
                }
                self.findings.doubts.append(
                    Doubt("labels not read", seen, readings, files=[file.name])
                )

    def _named(self, examples: list[str], classes: set[str]) -> dict[str, str]:
        """Returns the labels in these files' names, if the pattern is plain or was asked for."""
        labels_from = self._choices.labels_from
        known = {label.casefold(): label for label in [*classes, *self._choices.classes]}
        if not classes and labels_from == "auto":
            known |= {label.casefold(): label for label in file_names.plain_labels(examples)}
        if not known and labels_from != "file_names":
            return {}
        found = {name: label for name in examples if (label := file_names.label_in(name))}
        if labels_from == "file_names" and not found:
            found = file_names.leading_numbers(examples)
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
        tables = [f for f in self.side_files if f.columns and not side_columns.is_of_credits(f)]
        of_train = [f for f in tables if any(not f.examples.isdisjoint(g.labels) for g in train)]
        # Tiny ImageNet's boxes would pass for a table.
        has_boxes = any(name.endswith(side_files.BOXES_OF_A_CLASS) for name in train[0].labels)
        has_others = has_boxes or len(of_train) < len(tables)
        return has_others and all(map(side_columns.has_boxes_in_cells, of_train))

    def _follow_split_lists(self) -> None:
        chosen = self._choices.split_lists
        if not chosen and not self.side_files:
            return
        own = set(self._examples)
        train = {
            n for group in self.groups if group.split == TRAIN for n in group.labels if n in own
        }
        if chosen:
            lists = [self._chosen_list(path, split) for path, split in chosen.items()]
        else:
            lists = split_lists.choose(self.side_files, train, self.listing, self.findings)
        if lists:
            self.groups = split_lists.divide(self.groups, train, lists, self.findings)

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
        settled = {
            *self.findings.followed,
            *(name for doubt in self.findings.doubts for name in doubt.files),
        }
        rest = [file for file in self.side_files if file.name not in settled]
        labels = self._label_of() if rest else {}
        splits = {n: group.split for group in self.groups for n in group.labels} if rest else {}
        for file in rest:
            if side_columns.is_of_a_model(file):
                self.findings.passed_over["of a model's answers"].append(file.name)
            elif side_columns.adds_nothing(file, labels, splits):
                self.findings.passed_over["that add no labels or splits"].append(file.name)
            elif self._choices.split_lists is not None and file.split:
                self.findings.passed_over["of other splits"].append(file.name)
            elif file.columns and has_image_suffix(min(file.examples)):
                # The accounting of files asks about those that are rivals to the folders.
                if not side_columns.confirms(file, labels):
                    self._unread_tables.append(file.name)
                if titles := side_columns.beside_the_labels(file, labels, splits):
                    self.findings.doubts.append(
                        doubts.about_columns(self.listing, file.name, titles)
                    )
            elif file.columns:
                seen = (
                    f"has labels in {file.name!r} that differ from those of the folders. To use "
                    "them, sort the files into folders by them."
                )
                readings: dict[str, dict[str, object]] = {"For the folders' labels": {}}
                self.findings.doubts.append(
                    Doubt("labels not read", seen, readings, files=[file.name])
                )
        # Food-101 has each list as JSON too.
        self.findings.passed_over["that repeat a list"] += [
            f"{posixpath.splitext(name)[0]}.json" for name in self.findings.followed
        ]


def names_under(listing: Listing, prefix: str) -> list[str]:
    # "0" is the character after "/".
    start, stop = (bisect.bisect_left(listing.names, each) for each in (prefix, prefix[:-1] + "0"))
    return listing.names[start:stop]
