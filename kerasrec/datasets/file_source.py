"""The base of the formats that are read from a `path`."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from kerasrec.core import archives
from kerasrec.core.errors import DataError, KerasrecError, OptionError, ambiguous, listed, load_line
from kerasrec.core.origins import as_given
from kerasrec.core.paths import Listing, common_folder, is_documentation, is_hidden, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TEST, TRAIN, VALIDATION, split_of
from kerasrec.datasets.accounting import Account, Clue, names_image_files
from kerasrec.datasets.mask_pairs import is_mask_tag
from kerasrec.preparing.copies import PATH_OPTIONS, Copies
from kerasrec.preparing.source import Part, Plan, Source

_MOST_ARCHIVES = 16
_OF_DATA = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".parquet", ".tfrecord", ".record")


class FileSource(Source[Part]):
    """Gives every format the same meaning of `path`: one, a list, a glob, or a mapping by split.

    A format finds its parts (a table, an image, an annotation file) under one path, and reads one
    part. Finding may run at each load, so it reads as little as it can.

    No format meets an archive or an address: it is given the folder or the file that came of it.

    Every file of a given folder is accounted for. One that is neither in `watched_files` nor passed
    over, and that looks like labels, is reported. If the format was only recognised and the file
    would change the reading, it is an error.

    Attributes:
        guesses_labels: Whether the labels are read from the names of folders or files, so that any
            file which labels the same images is a rival.
        reads_tars: Whether it reads tars as they are, which are then not unpacked.
        sha256: The checksum of what is downloaded, or else of the files of `path`. Several files
            take a list.
        archive_encoding: The encoding of the names in an archive that does not say.
    """

    bounding_box_format = "xyxy"
    guesses_labels: ClassVar[bool] = False
    reads_tars: ClassVar[bool] = False

    sha256: str | list[str] | dict[str, str] | None = None
    archive_encoding: str | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._passed_over: dict[str, str] = {}
        self._reported_files: set[str] = set()
        # The split of each image file that gave an example, and those that nothing annotates.
        self._image_splits: dict[str, str] = {}
        self._backgrounds: set[str] = set()
        self.copies = Copies(options, self.reads_tars)
        for name in (name for name in PATH_OPTIONS if name in options):
            setattr(self, name, self.copies.in_place_of(options[name], self.path))

    @functools.cached_property
    def paths_by_split(self) -> dict[str | None, list[str]]:
        return {} if self.path is None else self.copies.by_split(self.path)

    def copy_folders(self) -> list[str]:
        return sorted(self.copies.held)

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        """How sure this format is of a bare path: 0 no, 1 for want of better, 2 likely, 3 sure."""
        return 0

    @classmethod
    def recognise_as_asked(cls, listing: Listing) -> float:
        """The same, where `task=` has named a task that this format gives."""
        return cls.recognise(listing)

    @classmethod
    def stand_in(cls, options: Mapping[str, Any]) -> str | None:
        """The name of another format, if that one reads this layout under these options."""
        return None

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        """Whether this one file, which another format has left unread, has labels in this one."""
        return cls.recognise(Listing(path)) > 1

    @classmethod
    def path_option(cls, listing: Listing) -> str:
        """The option that a recognised bare path is passed as."""
        return "path"

    def find(self, listing: Listing) -> Mapping[str, Sequence[Part]]:
        """The parts at one path by split; "train" for a lone file or an unsplit folder."""
        raise NotImplementedError

    def pass_over(self, reason: str, paths: Iterable[str], is_reported: bool = False) -> None:
        """Explains files that will not be read. A path that ends in "/" stands for a folder.

        `reason` follows the word "files", as in "files that belong to COCO's other tasks".
        Files that a problem names are watched, so that the problem comes and goes with them.
        Of images only masks are, so that a saved plot does not make the store again.
        """
        reasons = dict.fromkeys(paths, reason)
        self._passed_over |= reasons
        if is_reported:
            self._reported_files |= {
                path
                for path in reasons
                if (is_mask_tag(stem(path).lower()) if has_image_suffix(path) else path[-1] != "/")
            }

    def accounted_listings(self) -> list[Listing]:
        """The given folders in which every file is this dataset's."""
        return self.listings()

    def task_name(self) -> str:
        return self.tasks[0]

    def declared_classes(self) -> Sequence[str] | None:
        """The class names in the source's own order."""
        return None

    def settings(self) -> dict[str, Any]:
        """See `Plan.settings`."""
        return {}

    def final_ids(self, own_ids: Mapping[str, Any]) -> list[Any]:
        """The source's own id of each stored class, or None, given those of its own names.

        A renamed class keeps its id. One that several were merged into has none of its own.
        """
        ids, class_map = dict(own_ids), self.class_options.class_map or {}
        old = {name: ids.pop(name) for name in class_map if name in ids}
        for name, target in class_map.items():
            if target is not None and name in old and target not in ids:
                is_merged = [*class_map.values()].count(target) > 1
                ids |= {target: old[name]} if target == name or not is_merged else {}
        return [ids.get(name) for name in self.final_class_names]

    def count_hint(self, split: str) -> int | None:
        return None

    def scan(self) -> Plan[Part]:
        splits = {name: self.parts[name] for name in self.split_names()}
        task = self.task_name()
        try:
            names = self.declared_classes()
        except KerasrecError:
            # `class_names` is the remedy for names that are damaged or that disagree.
            if not self.class_names:
                raise
            names = None
        # Most questions show now, and need not wait until the data has been read.
        self._ask_about(self._accounts, splits, self._watched)
        hints = [*map(self.count_hint, splits)]
        count = None if None in hints else sum(filter(None, hints))
        return Plan(task, splits, names, self.bounding_box_format, count, self.settings())

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if list(self.parts) == [TRAIN]:
            self._report_merged_splits()
        try:
            examples = super().examples(split)
            yield from self._noting_images(examples, split) if self._holds_image_files else examples
        except OSError as error:
            raise DataError(f"A source file cannot be read: {error}") from error

    def files_in_key(self) -> Iterable[str]:
        clues = (clue for account in self._accounts for clue in account.clues)
        named = [*self._reported_files, *self._unopened, *(p for c in clues for p in c.files)]
        return [*self._watched, *named]

    @property
    def may_ask(self) -> bool:
        return self.was_recognised and any(account.clues for account in self._accounts)

    def finish(self) -> None:
        if self._image_splits:
            # An image is watched if it may be meant, and only reading shows which ones are.
            used = {*self._image_splits, *(p for p in self._watched if not has_image_suffix(p))}
            self._accounts = self._accounts_given(used)
            annotated = self._image_splits.keys() - self._backgrounds
            self._ask_about(self._accounts, self.plan.splits, annotated)
        for account in self._accounts:
            for clue in account.clues:
                if not account.repeats_splits(clue, self._image_splits):
                    folder, line = common_folder(clue.files), _line_for(clue)
                    remedy = f"{line} reads them." if line else "Check that they are not needed."
                    message = f"{_described(clue, folder)} {remedy}"
                    self.report(folder, "unexplained files", message, "kept")
        for path in self._unopened:
            message = (
                "it lies among other files, so it was not opened. If it holds a part of the data, "
                'name it, as in path=[...], path={"test": ...} or images=.'
            )
            self.report(path, "unopened archive", message, "kept")

    def how_read(self) -> list[str]:
        return [*(account.summary() for account in self._accounts), *self.copies.how_read()]

    @functools.cached_property
    def _unopened(self) -> list[str]:
        """Archives in the given folders with data that does not lie unpacked there as well."""
        opened = {copy.record.source for copy in self.copies.held.values()}
        found = []
        for listing in (account.listing for account in self._accounts):
            packed = map(listing.full, listing.with_suffix(*archives.SUFFIXES))
            unread = [p for p in packed if p not in self._watched and as_given(p) not in opened]
            names = {*map(os.path.basename, listing.names)} if unread else set()
            found += [p for p in unread[:_MOST_ARCHIVES] if _has_other_data(p, names)]
        return found

    @functools.cached_property
    def _watched(self) -> set[str]:
        return set(self.watched_files())

    @functools.cached_property
    def _holds_image_files(self) -> bool:
        return bool(self._accounts) and any(map(has_image_suffix, self._watched))

    def _noting_images(self, examples: Iterable[Any], split: str) -> Iterator[dict[str, Any]]:
        for example in examples:
            if isinstance(image := example.get("image"), str):
                self._image_splits[image] = split
                # Its place is the image itself only where no annotation file names it.
                if "label" not in example and example.get("_where") == image:
                    self._backgrounds.add(image)
            yield example

    @functools.cached_property
    def _accounts(self) -> list[Account]:
        return self._accounts_given(self._watched)

    def _accounts_given(self, used: Collection[str]) -> list[Account]:
        folders = {each.path: each for each in self.accounted_listings() if each.is_folder}
        return [Account(each, used, self._passed_over) for each in folders.values()]

    def _ask_about(
        self, accounts: list[Account], splits: Collection[str], annotated: Collection[str]
    ) -> None:
        """Raises for the first clue that shows labels or a split which this reading would lose."""
        for account in accounts if self.was_recognised else ():
            for clue in account.clues:
                if clue.is_certain and self._would_lose(account, clue, splits, annotated):
                    readings = {"To go on without them": self.load_line()}
                    readings |= {"To read them": line} if (line := _line_for(clue)) else {}
                    seen = f"{account.listing.path} fits the format {self.name}, but not all of it"
                    raise ambiguous(f"{seen}: {_described(clue, account.listing.folder)}", readings)

    def _would_lose(
        self, account: Account, clue: Clue, splits: Collection[str], annotated: Collection[str]
    ) -> bool:
        names = (path[len(account.listing.folder) :] for path in clue.files)
        named_splits = {split_of(*reversed(steps(name))) for name in names}
        # A mapping is the user's own choice of splits.
        lacks_split = None in self.paths_by_split and bool(named_splits - {None, *splits})
        if not self._holds_image_files:
            # Records are often kept with the annotations that they were made from.
            return lacks_split and bool(clue.reading) and not names_image_files(clue.files[0])
        named = account.images_named_by(clue)
        bare = sum(not any(image in annotated for image in each) for each in named)
        is_rival = self.guesses_labels and bare < len(named)
        return (lacks_split and bool(named)) or is_rival or 10 * bare > len(named)

    def _report_merged_splits(self) -> None:
        """A glob such as "*.csv" also catches the test set."""
        named = {
            split_of(os.path.basename(path)): path for path in self.paths_by_split.get(None, ())
        }
        for split in (VALIDATION, TEST):
            if TRAIN in named and split in named:
                message = (
                    f"it is named for {split}, but a list or a glob is one split, so it is part "
                    f'of train. Pass path={{"train": ..., "{split}": ...}} to keep it apart, or '
                    'path={"train": ...} to confirm.'
                )
                self.report(named[split], "merged splits", message, "kept")

    def split_names(self) -> Sequence[str]:
        usual = [name for name in (TRAIN, VALIDATION, TEST) if name in self.parts]
        return list(dict.fromkeys([*usual, *self.parts]))

    @functools.cached_property
    def all_parts(self) -> list[Part]:
        return [part for group in self.parts.values() for part in group]

    @functools.cached_property
    def parts(self) -> dict[str, list[Part]]:
        if self.path is None:
            raise OptionError(f'{self.name} needs a path, as in load("{self.name}", path=...).')
        parts: dict[str, list[Part]] = {}
        for given_split, group in self.paths_by_split.items():
            for path in group:
                found = self.find(self.listing(path))
                # {"train": root, "test": root} takes each split from a folder that has several.
                if given_split and given_split in found and len(found) > 1:
                    found = {given_split: found[given_split]}
                for split, some in found.items():
                    parts.setdefault(given_split or split, []).extend(some)
        return parts


def _has_other_data(archive: str, names: Collection[str]) -> bool:
    first = (steps(name)[-1] for name in archives.first_names(archive) if steps(name))
    data = [n for n in first if has_image_suffix(n) or n.lower().endswith(_OF_DATA)]
    data = [name for name in data if not (is_hidden(name) or is_documentation(name))]
    return bool(data) and not any(name in names for name in data)


def _described(clue: Clue, folder: str) -> str:
    names = listed((path[len(folder) :].lstrip("/") for path in clue.files), 3)
    return f"these files {clue.what}, and are not read: {names}."


def _line_for(clue: Clue) -> str | None:
    return load_line(clue.reading[0], path=clue.reading[1]) if clue.reading else None
