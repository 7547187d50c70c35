"""Leaves out the examples that `exclude` names, and all that is wrong with them.

An entry is an example's id, or `SPLIT:ID` where splits share ids. It may also be a place as a
problem gives it, since a row that cannot be read never gets an id.
"""

import contextlib
import csv
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from kerasrec.augment.scene import Example
from kerasrec.core import files, paths, slashed, text_files
from kerasrec.core.errors import OptionError, brief
from kerasrec.core.origins import as_given, copy_holding
from kerasrec.core.problems import Problem
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.source_options import OWN_ID, SplitOptions, as_written
from kerasrec.core.splits import split_of
from kerasrec.features.checking import Checker
from kerasrec.preparing.source import Source

_LARGEST_FILE = 100_000_000
_MOST_LISTED = 1000
_LONGEST_ROW = 100_000  # csv refuses longer cells
# What a place adds to its file, as in "a.txt:3" and "a.xml, object 2".
_DETAIL = re.compile(r"(:\d+|, [^,/]*)$")
_NUMBERED_ROW = re.compile(r"(.+?)(?::\d+|, row \d+|, \w+\[\d+\])")
_NO_ENTRY = re.compile(r'"?#|"?ids?"?[,;]*$', re.IGNORECASE)  # a comment or a heading
_REMARK = re.compile(r"\s#(\s|$)")
# The files of a copied folder are not quite of one age.
_SAME_AGE_NS = 2_000_000_000


def read_text(path: str) -> str:
    try:
        if files.size_and_time(path)[0] > _LARGEST_FILE:
            raise OptionError(f"`exclude`: {path} is past the limit of {_LARGEST_FILE:,} bytes.")
        return text_files.decode(files.read_bytes(path), path)
    except (OSError, text_files.Undecodable) as error:
        raise OptionError(f"`exclude` should be a text file of one id a line: {error}") from None


def entries_of(options: SplitOptions) -> dict[str, str]:
    """Each entry, with the place where it was given."""
    if not (path := options.exclude_file):
        return dict.fromkeys(options.exclude or (), "exclude")
    lines = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    return {line.strip(): f"{path}:{n}" for n, line in lines if line.strip().strip(',;"\t')}


def as_line(entry: str) -> str:
    """How a file spells an entry, so that it reads back the same."""
    return entry if entry.isprintable() else json.dumps(entry)


class Exclusion:
    """Follows the reading of a source.

    Args:
        traces: Whether to remember the places of the other examples too, for `entries_for`.
    """

    def __init__(self, source: Source, checker: Checker, traces: bool = False) -> None:
        self._source, self._traces = source, traces
        self._files = [f.name for f in checker.features if f.is_image or f.lies_on_image]
        folders = [slashed.join(each.folder, "") for each in source.listings()]
        self._root = slashed.join(paths.common_folder(folders), "")
        self._name = paths.namer(folders)
        # Problems name a member by its archive, and an entry may be copied from one.
        own = (each.path for each in source.listings())
        self._copies = {as_given(path): path for path in own if copy_holding(path)}
        self._entries = entries_of(source.split_options)
        is_file = bool(source.split_options.exclude_file)
        cells = _id_cells([*self._entries]) if is_file else {}
        self._spelt: dict[str, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        for entry in self._entries:
            spellings = [entry, *self._spellings(cells.get(entry, entry))]
            for spelling in {*spellings}:
                self._spelt.setdefault(spelling, []).append(entry)
            self._by_name.setdefault(_bare_name(spellings[-1]), []).append(entry)
        self._unmatched = {
            entry: ""
            for entry in self._entries
            if not (is_file and _NO_ENTRY.match(cells.get(entry, entry)))
        }
        self._some_id = ""
        self._left_out: Counter[str] = Counter()
        self._places: set[str] = set()
        self._owners: dict[tuple[str, str], str] = {}
        self._splits_of: dict[str, list[str]] = {}

    def takes(self, example: Example, split: str) -> bool:
        """Whether the example is to be left out."""
        name = _shown(example["id"])
        self._some_id = self._some_id or name
        own = [example.get("_where"), *map(example.get, self._files)]
        places = [os.fspath(each) for each in own if isinstance(each, str | os.PathLike)]
        names = [name, f"{split}:{name}", *map(self._relative, places)]
        if own_id := OWN_ID in example and _shown(example[OWN_ID]):
            names += [own_id, f"{split}:{own_id}"]
        places += [name, *example.get("_places", ())]
        if self._traces:
            self._splits_of.setdefault(name, []).append(split)
        if self._match(names):
            self._left_out[split] += 1
            self._places.update(places)
            return True
        if self._traces:
            self._owners |= {(split, place): name for place in places}
        for entry in self._by_name.get(_bare_name(name), ()):
            if self._unmatched.get(entry) == "":
                self._unmatched[entry] = name
        return False

    def wanted_problems(self, problems: Iterable[Problem], split: str) -> list[Problem]:
        """Ask once a split has been read, since a problem may come long before its example."""
        return [each for each in problems if not self._clears(each, split)]

    def finish(self) -> list[Problem]:
        """Notices of the entries that matched nothing, or that may have matched the wrong rows."""
        notices, unmatched = [], [*self._unmatched]
        for entry in unmatched[:_MOST_LISTED]:
            hint = f"Ids look like {brief(self._some_id, 200)}, and each needs its own line."
            if near := self._unmatched[entry]:
                hint = f"Did you mean {brief(near, 200)}?"
            message = f"no example has the id {brief(entry, 200)}, so it excludes nothing. {hint}"
            notices.append(Problem(self._entries[entry], "unmatched id", message, "kept"))
        if len(unmatched) > _MOST_LISTED:
            message = f"{len(unmatched) - _MOST_LISTED:,} more ids match nothing."
            notices.append(Problem("exclude", "unmatched id", message, "kept"))
        return [*notices, *self._shifted_rows()]

    def how_read(self) -> list[str]:
        counts = ", ".join(f"{count:,} of {split}" for split, count in self._left_out.items())
        return [f"`exclude` left out these examples: {counts}."] if counts else []

    def entries_for(self, problems: Iterable[Problem]) -> Iterator[str]:
        """What `exclude` must hold for these problems to go. Mere notices give nothing."""
        for problem in (each for each in problems if each.action != "kept"):
            keys = ((problem.split, place) for place in _wider_places(problem.where))
            split, place = next((key for key in keys if key in self._owners), ("", ""))
            name = self._owners.get((split, place))
            is_one_of_several = name is not None and self._splits_of[name].count(split) > 1
            if name is not None and not (is_one_of_several and place != name):
                yield self.entry_for(name, split)
            elif name is not None or problem.action != "repaired":
                yield self._relative(place or problem.where)

    def entry_for(self, example_id: object, split: str) -> str:
        name = _shown(example_id)
        return name if {*self._splits_of[name]} == {split} else f"{split}:{name}"

    def _spellings(self, entry: str) -> list[str]:
        """All that a line may mean, once a spreadsheet or another system has had its way."""
        bare = _REMARK.split(entry)[0].rstrip(",; \t")
        found = [entry, bare]
        if len(bare) > 1 and bare[0] == bare[-1] and bare[0] in "\"'":
            with contextlib.suppress(ValueError):
                found.append(json.loads(bare))
            bare = bare[1:-1].replace('""', '"').strip()
        path = self._relative(bare.replace("\\", "/").removeprefix("./"))
        return [
            *found,
            bare,
            unicodedata.normalize("NFD", path),
            unicodedata.normalize("NFC", path),
            path,
        ]

    def _relative(self, place: str) -> str:
        if not self._copies:
            return _shown(place.removeprefix(self._root))
        given = max(filter(place.startswith, self._copies), key=len, default="")
        return _shown(self._name(self._copies.get(given, "") + place[len(given) :]))

    def _match(self, names: Iterable[str]) -> bool:
        entries = [entry for name in names for entry in self._spelt.get(name, ())]
        for entry in entries:
            self._unmatched.pop(entry, None)
        return bool(entries)

    def _clears(self, problem: Problem, split: str) -> bool:
        if not self._places.isdisjoint(_wider_places(problem.where)):
            return True
        if not problem.action.endswith("left out"):
            return False
        if self._match([self._relative(problem.where)]):
            return True
        # An image that is missing, or whose annotation cannot be read, gives no example.
        quoted = filter(has_image_suffix, re.findall(r"'([^']+)'", problem.message))
        names = map(_bare_name, [*_wider_places(problem.where)[-1:], *quoted])
        entries = [
            entry
            for name in names
            for entry in self._by_name.get(name, ())
            if has_image_suffix(entry)
            and entry in self._unmatched
            and split_of(*paths.steps(entry)[:-1], whole=True) in (None, split)
        ]
        if problem.action == "example left out":
            self._match(entries)
        return bool(entries)

    def _shifted_rows(self) -> Iterator[Problem]:
        """An id that counts rows names another row once one above it has been added or removed."""
        path = self._source.split_options.exclude_file
        if not (path and (saved := files.status(path))):
            return
        matched = (entry for entry in self._entries if entry not in self._unmatched)
        tables = {found[1] for entry in matched if (found := _NUMBERED_ROW.fullmatch(entry))}
        for table in sorted(tables):
            status = files.status(self._root + table)
            if status and status[1] > saved[1] + _SAME_AGE_NS:
                message = (
                    f"{table} has changed since this file was saved, and its ids count rows. If "
                    "rows were added or removed above the excluded ones, others are now left out. "
                    "Check the ids, and save the file again."
                )
                yield Problem(path, "ids may have shifted", message, "kept")


def _id_cells(lines: list[str]) -> dict[str, str]:
    """Each line's id, if the first line heads a table that has `id` among its columns."""
    for separator in ",;\t" if lines else "":
        # Line by line, so that a stray quote spoils no other line.
        rows = (next(csv.reader([line[:_LONGEST_ROW]], delimiter=separator)) for line in lines)
        titles = [title.strip().casefold() for title in next(rows)]
        if len(titles) > 1 and "id" in titles:
            pairs, place = zip(lines, [titles, *rows], strict=True), titles.index("id")
            return {line: row[place].strip() for line, row in pairs if len(row) == len(titles)}
    return {}


def _shown(example_id: object) -> str:
    """An id as `examples` gives it."""
    name = example_id if type(example_id) is str else as_written(example_id)
    return (name if name.isascii() else name.encode(errors="backslashreplace").decode()).strip()


def _bare_name(name: str) -> str:
    """What stays of a file's name whatever its folder, its suffix and its letter case."""
    last = name.rpartition("/")[2].casefold()
    stem, _, suffix = last.rpartition(".")
    return stem if stem and suffix.isalnum() else last


def _wider_places(where: str) -> list[str]:
    places = [where]
    while (wider := _DETAIL.sub("", places[-1])) != places[-1] and len(places) < 4:
        places.append(wider)
    return places
