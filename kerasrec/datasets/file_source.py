"""The base of the formats that are read from a `path`."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerasrec.core.errors import DataError, KerasrecError, OptionError
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TEST, TRAIN, VALIDATION, split_of
from kerasrec.preparing.source import Part, Plan, Source


class FileSource(Source[Part]):
    """Gives every format the same meaning of `path`: one, a list, a glob, or a mapping by split.

    A format finds its parts (a table, an image, an annotation file) under one path, and reads one
    part. Finding may run at each load, so it reads as little as it can.
    """

    bounding_box_format = "xyxy"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._passed_over: dict[str, str] = {}

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        """How sure this format is of a bare path: 0 no, 1 for want of better, 2 likely, 3 sure."""
        return 0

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

    def pass_over(self, reason: str, paths: Iterable[str]) -> None:
        """Explains files that will not be read. A path that ends in "/" stands for a folder.

        `reason` follows a count of files, as in "3 files that belong to COCO's other tasks".
        """
        self._passed_over.update(dict.fromkeys(paths, reason))

    def task_name(self) -> str:
        return self.tasks[0]

    def declared_classes(self) -> Sequence[str] | None:
        """The class names in the source's own order."""
        return None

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
        hints = [*map(self.count_hint, splits)]
        count = None if None in hints else sum(filter(None, hints))
        return Plan(task, splits, names, self.bounding_box_format, count)

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if list(self.parts) == [TRAIN]:
            self._report_merged_splits()
        try:
            yield from super().examples(split)
        except OSError as error:
            raise DataError(f"A source file cannot be read: {error}") from error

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
