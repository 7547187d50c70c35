"""What the user has said about a folder, and what reading it has found."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from kerasrec.core.errors import listed
from kerasrec.core.paths import steps
from kerasrec.core.problems import Action
from kerasrec.datasets.formats.class_folders.layout import LabelsFrom
from kerasrec.datasets.formats.class_folders.side_files import SideFile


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
        files: The side files that raise it.
        lines: For each purpose that needs another format, its whole line.
    """

    kind: str
    seen: str
    readings: Mapping[str, Mapping[str, object]]
    asks: bool = True
    files: Sequence[str] = ()
    lines: Mapping[str, str] = MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user has said.

    Attributes:
        classes: Names that are known to be classes.
        class_names: The classes that the numbers in a side file stand for.
        split_lists: The split of each list to follow, by its path; None where the list tells.
    """

    classes: Collection[str] = ()
    class_names: Sequence[str] = ()
    labels_from: LabelsFrom = "auto"
    split_lists: Mapping[str, str | None] | None = None


@dataclasses.dataclass
class Findings:
    """What is to be said about one path.

    Attributes:
        followed: The side files that gave labels or splits.
        passed_over: Files and folders that are not read, by the reason.
        sentences: How labels and splits were found.
    """

    notices: list[Notice] = dataclasses.field(default_factory=list)
    doubts: list[Doubt] = dataclasses.field(default_factory=list)
    followed: list[str] = dataclasses.field(default_factory=list)
    passed_over: dict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    sentences: list[str] = dataclasses.field(default_factory=list)

    def follow(self, file: SideFile) -> None:
        """Notes that a side file is used, and which of its rows name nothing."""
        if file.fault:
            raise file.fault
        if file.name in self.followed:
            return
        self.followed.append(file.name)
        present = {_folder(row.given) for row in file.rows if row.example}
        # People keep a few classes of a large dataset, together with its lists.
        if absent := {_folder(row.given) for row in file.rows} - present - {""}:
            message = f"it names folders that are not there: {listed(sorted(absent), 3)}."
            self.notices.append(Notice(file.name, "listed folder missing", message))
        for row in file.rows:
            if not row.example and _folder(row.given) not in absent:
                where = f"{file.name}:{row.line}"
                message = f"{row.given!r} is not the name of exactly one file. Correct the row."
                self.notices.append(
                    Notice(where, "listed file missing", message, "example left out")
                )


def _folder(name: str) -> str:
    return "".join(steps(name)[-2:-1])
