"""The folders that hold examples, and those among them that only repeat others."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kerasrec.core import files
from kerasrec.core.paths import Listing
from kerasrec.core.splits import split_of

_MOST_COMPARED = 3
_MOST_SIBLINGS = 8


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

    @property
    def core(self) -> "Folder":
        """Itself, or the folder of folders that it only wraps."""
        inner = self.only_folder
        return inner.core if inner and inner.is_nested else self

    def all_files(self) -> Iterator[str]:
        yield from self.files
        for folder in self.folders.values():
            yield from folder.all_files()


class Copy(NamedTuple):
    """A folder that repeats another, and those of its files that the other has too."""

    prefix: str
    original: str
    files: list[str]


def copies_in(folder: Folder, listing: Listing) -> Iterator[Copy]:
    """Finds a dataset that was unpacked again inside itself, inside a split, or beside itself."""
    folder = folder.core
    nested = [each for each in folder.folders.values() if len(each.core.folders) > 1]
    for inner in nested:
        originals = [folder]
        if len(nested) <= _MOST_SIBLINGS and not split_of(inner.name):
            originals += [each.core for each in nested if _is_named_as_copy(inner.name, each.name)]
        if copy := next(filter(None, (_copy(inner, each, listing) for each in originals)), None):
            yield copy
        elif split_of(inner.name):
            yield from copies_in(inner, listing)


def _is_named_as_copy(name: str, other: str) -> bool:
    marks = re.compile(r"[ _-]*(copy|backup|bak|\(\d+\))", re.IGNORECASE)
    return bool(marks.search(name)) and not marks.search(other)


def _copy(suspect: Folder, original: Folder, listing: Listing) -> Copy | None:
    inner = suspect.core
    shared = (inner.folders.keys() & original.folders.keys()) - {suspect.name}
    # A test set that repeats train is a leak, which is reported as such.
    is_other_split = split_of(suspect.name) not in (None, split_of(original.name))
    if len(shared) < 2 or (is_other_split and not any(map(split_of, shared))):
        return None
    theirs = {name for each in shared for name in original.folders[each].all_files()}
    twins = {name: original.prefix + name[len(inner.prefix) :] for name in inner.all_files()}
    repeated = [name for name, twin in twins.items() if twin in theirs]
    # Serial numbers recur in folders that are no copies.
    sample = repeated[:: len(repeated) // _MOST_COMPARED + 1]
    if 2 * len(repeated) < min(len(twins), len(theirs)) or not all(
        _are_equal(listing.full(name), listing.full(twins[name])) for name in sample
    ):
        return None
    sizes = (
        (n, files.status(listing.full(n)), files.status(listing.full(twins[n]))) for n in repeated
    )
    same = [name for name, own, other in sizes if own and other and own.size == other.size]
    return Copy(suspect.prefix, original.prefix, same)


def _are_equal(path: str, other: str) -> bool:
    try:
        return files.read_bytes(path) == files.read_bytes(other)
    except OSError:
        return False
