"""The class names of someone's records: in files beside them, or as text beside each id."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.datasets.annotation_files import numbered_lines
from kerasrec.datasets.record_files import nearest
from kerasrec.datasets.record_source import RecordSource
from kerasrec.datasets.record_values import text_of
from kerasrec.features.labels import MOST_CLASSES
from kerasrec.records.features import Features


def listed_names(records: Sequence[str], paths: Sequence[str]) -> dict[str, dict[int, str]]:
    """Returns the name of each id in each record file, from the names file nearest to it."""
    names, found = {path: own for path in paths if (own := _names_in(path))}, {}
    for record in records if names else ():
        first, *others = near = nearest(record, [*names])
        if any(names[other] != names[first] for other in others):
            raise OptionError(
                f"{', '.join(near)} give different class names for {record}. Pass the right ones "
                "as `class_names=`."
            )
        found[record] = names[first]
    return found


def pairs_in(features: Features, id_key: str, name_key: str) -> Iterator[tuple[int, str]]:
    """Yields each class id of a record with the text beside it."""
    ids, texts = features.get(id_key, []), features.get(name_key, [])
    if isinstance(texts, list) and not isinstance(ids, list) and ids.size == len(texts):
        for number, text in zip(ids.ravel().tolist(), texts, strict=True):
            if number >= 0 and number % 1 == 0 and text.strip():
                yield int(number), text_of(text).strip()


class Numbering:
    """Learns the names of ids into `id_names`, and joins by name files that number differently."""

    def __init__(self, source: RecordSource, id_key: str, name_key: str) -> None:
        self._source, self._keys, self._names = source, (id_key, name_key), source.id_names
        self._classes: dict[tuple[int, str], int] = {}
        # The class of each name, and the file that first had it.
        self._by_name: dict[str, tuple[int, str]] = {}
        self._in_file: dict[tuple[str, int], int] = {}
        self._sampled = dict(p for each in source.sample[::-1] for p in pairs_in(each, *self._keys))
        self._pairs_of = functools.lru_cache(1)(self._read_pairs)
        self._renumbered: set[str] = set()

    def class_of(self, number: int, name: str, path: str, where: str) -> int:
        if not name:
            if number in self._names or number not in self._sampled:
                return self._in_file.setdefault((path, number), number)
            name = self._sampled[number]
        if (pair := (number, name.casefold())) not in self._classes:
            self._classes[pair] = self._new_pair(number, name, path, where)
        self._in_file[path, number] = self._classes[pair]
        return self._classes[pair]

    def _new_pair(self, number: int, name: str, path: str, where: str) -> int:
        folded = name.casefold()
        if number not in self._names and folded not in self._by_name:
            return self._add(number, name, path)
        pairs = self._pairs_of(path)
        is_reused = (path, number) in self._in_file or sum(own == number for own, _ in pairs) > 1
        if number in self._names and is_reused:
            number = self._in_file.get((path, number), number)
            message = (
                f"the class id {number} is {brief(name)} here, and {brief(self._names[number])} in "
                "another record. The id was used; check that the records number the classes alike."
            )
            self._source.report(where, "class id with several names", message, "kept")
            return number
        if folded not in self._by_name:
            taken = {*self._names, *self._in_file.values()}
            free = next(each for each in itertools.count(min(taken)) if each not in taken)
            joined = self._add(free, name, path)
        elif number not in self._names and self._is_namesake(folded, path):
            # ImageNet has two classes called "crane".
            self._names[number] = f"{name} ({number})"
            return number
        else:
            joined = self._by_name[folded][0]
        if path not in self._renumbered:
            self._renumbered.add(path)
            message = (
                f"the class {brief(name)} has the id {number} here, and earlier files number their "
                f"classes otherwise. They were joined by name, so its id is {joined}."
            )
            self._source.report(where, "classes numbered differently", message, "kept")
        return joined

    def _add(self, number: int, name: str, path: str) -> int:
        self._names[number], self._by_name[name.casefold()] = name, (number, path)
        return number

    def _is_namesake(self, name: str, path: str) -> bool:
        """Whether a known name is also that of a second class, and has not just been renumbered."""
        pairs, (number, first_path) = self._pairs_of(path), self._by_name[name]
        known = {own for own, _ in self._classes}
        is_alike = all(pair in self._classes for pair in pairs if pair[0] in known)
        sets = {re.sub(r"[0-9]+-of-", "", each) for each in (path, first_path)}
        return (number, name) in pairs or (is_alike and len(sets) == 1)

    def _read_pairs(self, path: str) -> set[tuple[int, str]]:
        pairs = (pair for each in self._source.skim(path) for pair in pairs_in(each, *self._keys))
        return {(number, name.casefold()) for number, name in pairs}


def _names_in(path: str) -> dict[int, str]:
    lines = numbered_lines(path)
    pairs = [re.fullmatch(r"([0-9]{1,9})\s*:\s*(.+)", line) for _, line in lines]
    remedy = "Correct it, or pass `class_names=`."
    if not any(pairs):
        repeated = [name for name, n in Counter(line for _, line in lines).items() if n > 1]
        if repeated:
            raise DataError(
                f"{path} should name each class once, but repeats {listed(repeated, 3)}. {remedy}"
            )
        return dict(enumerate(line for _, line in lines))
    names: dict[int, str] = {}
    seen = set()
    for (number, line), pair in zip(lines, pairs, strict=True):
        if not pair or int(pair[1]) in names or int(pair[1]) >= MOST_CLASSES:
            raise DataError(
                f"{path}:{number}: {brief(line)} is not `id:name` with a new id. {remedy}"
            )
        names[int(pair[1])] = f"{pair[2]} ({pair[1]})" if pair[2] in seen else pair[2]
        seen.add(pair[2])
    return names
