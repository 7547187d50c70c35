"""What `group_by` keeps together: each example's group by name, and then as a 64-bit key."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from kerasrec.augment.scene import Example
from kerasrec.core import seeds
from kerasrec.core.errors import DataError, OptionError, brief, listed, suggestion
from kerasrec.core.source_options import DUPLICATES, GROUP, OWN_ID, as_written
from kerasrec.features.likeness import firsts
from kerasrec.preparing.source import Source

# The side tables of each record's key. Which one a store has says whether its split is stable.
KEYS_TABLE, STABLE_KEYS_TABLE = "group_keys", "stable_keys"


class Grouping:
    """Finds the group of each example as it is read. One that has none gets ""."""

    def __init__(self, source: Source) -> None:
        self._source, options = source, source.split_options
        self._column, self._pattern = options.group_column, options.group_pattern
        self._first: dict[str, Any] = {}
        self._has_column = self._has_groups = False

    @classmethod
    def of(cls, source: Source) -> "Grouping | None":
        return None if source.split_options.group_by in (None, DUPLICATES) else cls(source)

    def name(self, example: Example) -> None:
        """Puts the name of the example's group under `GROUP`."""
        if not self._first:
            self._first = {**dict.fromkeys(example), "id": example["id"]}
        key: Any = GROUP if GROUP in example else self._column
        if key in example:
            self._has_column = True
            name = self._spelt(example[key], example)
        else:
            found = self._pattern and self._pattern.search(str(example["id"]))
            if self._pattern and not found and OWN_ID in example:
                found = self._pattern.search(as_written(example[OWN_ID]))
            name = (found[1] or "") if found else ""
        self._has_groups |= bool(name)
        example[GROUP] = name

    def check(self, is_finished: bool) -> None:
        """Raises if nothing has a group. A missing column shows in the first chunk of train."""
        is_hopeless = is_finished or not (self._has_column or self._pattern)
        if self._has_groups or not self._first or not is_hopeless:
            return
        value = self._source.split_options.group_by
        given = f"group_by={brief(getattr(value, 'pattern', value), 200)}"
        if self._has_column:
            raise OptionError(f"{given}, but that is empty in every example. Name another column.")
        names = list(self._source.column_names())
        if self._source.users_builder is not None:
            names = [str(key) for key in self._first if not str(key).startswith("_")]
        columns = "this source has no columns."
        if names:
            columns = f"it is none of {listed(names)}.{suggestion(value, names)}"
        example = f"such as {brief(self._first['id'], 200)}"
        as_pattern = (
            f"As a regular expression it finds no group in any id, {example}."
            if self._pattern
            else f"Nor is it a regular expression with one group, to search in ids {example}."
        )
        raise OptionError(
            f"{given} names no column: {columns} {as_pattern} Give a column, a pattern such as "
            r'r"^(.+)_\d+\.jpg", or "duplicates".'
        )

    def _spelt(self, value: Any, example: Example) -> str:
        if type(value) is not str:
            # A record's feature is a list of one.
            while isinstance(value, list | tuple | np.ndarray) and np.size(value) < 2:
                value = next(iter(np.ravel(np.asarray(value, object))), None)
            if isinstance(value, list | set | dict | np.ndarray):
                raise DataError(
                    f"{example.get('_where') or example['id']}: `group_by` needs one name or "
                    f"number for each example, and this one has {brief(value)}."
                )
            is_missing = str(value) in ("nan", "NaT", "<NA>")
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            value = "" if is_missing else as_written(value)
        # To join two groups does no harm, but to part one does.
        return " ".join(value.split()).casefold()


def keys_of(names: Sequence[str]) -> np.ndarray:
    """A key for each name of a group, and 0 for no group."""
    digest = xxhash.xxh3_64_intdigest
    keys = (digest(name.encode(errors="surrogatepass"), 1) if name else 0 for name in names)
    return np.fromiter(keys, np.uint64, len(names))


def least_of_each(first: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """The least digest of each example's group, which no order of the examples changes."""
    least = digests.copy()
    np.minimum.at(least, first, digests)
    return least[first]


def joined_by_inputs(keys: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Gives one key to all the groups that share an identical input, directly or through others."""
    links = np.stack([keys, keys[firsts(digests)]])
    links = links[:, links[0] != links[1]]
    if not links.size:
        return keys
    distinct, group_of = np.unique(keys, return_inverse=True)
    root, links = np.arange(len(distinct)), np.searchsorted(distinct, links)
    while links.size:
        np.minimum.at(root, links.max(axis=0), links.min(axis=0))
        while not np.array_equal(further := root[root], root):
            root = further
        links = root[links]
        links = links[:, links[0] != links[1]]
    return distinct[root[group_of]]


def what_limits(own: np.ndarray, joined: np.ndarray, is_stable: bool) -> str:
    """Why a division may be uneven, and the remedy, from the keys before and after joining."""
    if is_stable:
        return "`stable_split` leaves each example or group to chance. Add data, or leave it out."
    before, sizes = (np.unique(keys, return_counts=True)[1] for keys in (own, joined))
    cause = (
        f"train has {len(sizes):,} group{'s' * (len(sizes) > 1)}, of up to {sizes.max():,} examples"
    )
    if sizes.max() > before.max():
        return f"{cause}, since identical inputs join theirs. Pass drop_duplicates=True."
    return f"{cause}. Add data, or make the groups smaller."


def stable_places(keys: np.ndarray, purpose: str) -> np.ndarray:
    """A number from 0 up to 1 that depends on the key alone. Users' splits rest on it: keep it."""
    return (seeds.spread(seeds.derive("stable", purpose), keys) >> np.uint64(11)) / 2.0**53
