"""Groups the examples whose inputs are identical or nearly so, in a preparation or in stores.

Each input is grouped by its own `Likeness`, and examples are duplicates if all their inputs are.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from kerasrec.core.errors import OptionError
from kerasrec.features.checking import Checker
from kerasrec.features.feature import Fitted
from kerasrec.features.labels import Labels
from kerasrec.features.likeness import ODD, Fetch, Inputs, Likeness, firsts, sums
from kerasrec.features.reading import StoreReader
from kerasrec.features.schema import KINDS
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.pipeline.stored_labels import stored_labels
from kerasrec.preparing.chunks import Chunk
from kerasrec.records.columns import offsets_of

# For each record, the first record of its group, and the first that is identical to it.
GROUPS_TABLE = "duplicates-1"
_MOST_VALUES_SHOWN = 64


class Group(NamedTuple):
    """Two or more records by ascending number, and for each the first that is identical to it."""

    numbers: np.ndarray
    originals: np.ndarray

    @property
    def exact(self) -> bool:
        return bool((self.originals == self.originals[0]).all())


class DuplicateGroup(dict[str, Any]):
    """Examples whose inputs are identical or nearly so. Each key is also an attribute.

    Attributes:
        ids: The id of each member, in the order of the splits and then of `examples`.
        splits: The split of each member.
        labels: For each member, its class name, a list of names, its value, or else None.
        exact: Whether the inputs of all the members are identical.
    """

    ids: list[str]
    splits: list[str]
    labels: list[Any]
    exact: bool

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A group has ids, splits, labels and exact, but no {name!r}.")
        return self[name]


class _Part(NamedTuple):
    """One input, or one text of a pair, of all the examples."""

    likeness: Likeness
    sketches: np.ndarray
    fetch: Fetch


def label_keys(labels: Labels, class_keys: np.ndarray | None = None) -> np.ndarray:
    """A number that the examples with the same classes share."""
    keys = labels.ids.astype(np.uint64) if class_keys is None else class_keys[labels.ids]
    if class_keys is None and (labels.lengths == 1).all():
        return keys
    keys = (keys + np.uint64(1)) * ODD
    return sums((keys ^ keys >> np.uint64(29)) * ODD, offsets_of(labels.lengths))


def _grouped(
    parts: Sequence[_Part], among: np.ndarray, labels: np.ndarray, origins: np.ndarray
) -> np.ndarray:
    """The first of each example's group. Those that are not `among` stay alone."""
    first = np.arange(len(labels))
    keys: Any = None
    # Exact comparisons go first, and leave less for the others to do.
    for likeness, sketches, fetch in sorted(parts, key=lambda p: type(p.likeness) is not Likeness):
        own = slice(None) if len(among) == len(first) else among
        fetch = functools.partial(_fetch_among, fetch, among)
        found = likeness.groups(Inputs(sketches[own], fetch, labels[own], origins[own]))
        found = found if keys is None else firsts(keys << 32 | found)
        some = np.flatnonzero(np.bincount(found)[found] > 1)
        among, keys = among[some], among[found[some]]
        if not len(among):
            break
    first[among] = keys
    return first


def _fetch_among(fetch: Fetch, among: np.ndarray, positions: np.ndarray) -> Iterator[Any]:
    return fetch(among[positions])


def _fetcher(counts: Sequence[int], read: Callable[[int, np.ndarray], Any]) -> Fetch:
    """Fetches from pieces laid end to end. `read` takes a piece's number and positions in it."""
    starts = offsets_of(counts)

    def fetch(numbers: np.ndarray) -> Iterator[Any]:
        for piece, own in enumerate(np.split(numbers, np.searchsorted(numbers, starts[1:-1]))):
            if len(own):
                yield from read(piece, own - starts[piece])

    return fetch


def groups_of_chunks(checker: Checker, chunks: Sequence[Chunk]) -> np.ndarray:
    """For each example of the chunks laid end to end, the position of the first of its group.

    It takes the chunks' sketches from them, so that those need not stay in memory.
    """
    counts = [len(chunk.digests) for chunk in chunks]

    def read(name: str, likeness: Likeness, chunk: int, positions: np.ndarray) -> Any:
        return likeness.spooled(chunks[chunk].content(name), positions)

    parts = []
    for feature in (each for each in checker.features if not each.entry.is_target):
        for likeness in feature.fitted_class.likenesses:
            sketches = np.concatenate([chunk.sketches.pop(0) for chunk in chunks])
            fetch = _fetcher(counts, functools.partial(read, feature.name, likeness))
            parts.append(_Part(likeness, sketches, fetch))
    leader, labels = checker.leader, np.zeros(sum(counts), np.uint64)
    if leader and not leader.lies_on_image:
        labels = label_keys(Labels.joined([chunk.labels[leader.name] for chunk in chunks]))
    splits = np.unique([chunk.split for chunk in chunks], return_inverse=True)[1].astype(np.int16)
    refused = [np.zeros(len(c.digests), bool) if c.refused is None else c.refused for c in chunks]
    among = np.flatnonzero(~np.concatenate(refused))
    return _grouped(parts, among, labels, np.repeat(splits, counts))


def groups_of_stores(readers: Sequence[StoreReader]) -> list[Group]:
    """The groups of two or more. Records are numbered through the stores laid end to end."""
    first, originals = _table(readers).T
    some = np.flatnonzero(np.bincount(first)[first] > 1)
    some = some[np.argsort(first[some], kind="stable")]
    parts = np.split(some, np.flatnonzero(np.diff(first[some])) + 1)
    return [Group(numbers, originals[numbers]) for numbers in parts if len(numbers)]


def _table(readers: Sequence[StoreReader]) -> np.ndarray:
    """What `GROUPS_TABLE` would hold for one store of all these records."""
    if len(readers) == 1 and (table := readers[0].store.side_table(GROUPS_TABLE)) is not None:
        return table.astype(np.int64)
    stores = [_plain_stores(reader) for reader in readers]
    plain = [each for own, _ in stores for each in own]
    if len(plain) == len(readers):
        return _searched(plain)
    starts = offsets_of([len(numbers) for _, numbers in stores])
    numbers = np.concatenate([own + at for (_, own), at in zip(stores, starts, strict=False)])
    return np.column_stack([firsts(column) for column in _searched(plain)[numbers].T])


def _plain_stores(reader: StoreReader) -> tuple[list[StoreReader], np.ndarray]:
    """The stores on disk behind a reader, and each record's number in those laid end to end."""
    store = reader.store
    numbers = np.arange(store.first_numbers[-1])
    if not isinstance(store, JoinedStore):
        return [reader], numbers
    readers, start = [], 0
    for part, positions, own in store.by_part(numbers.copy()):
        inner, inner_numbers = _plain_stores(store.parts[part].reader)
        numbers[positions] = start + inner_numbers[own]
        readers += inner
        start += len(inner_numbers)
    return readers, numbers


def _searched(readers: Sequence[StoreReader]) -> np.ndarray:
    inputs = [[f for f in reader.features if not f.entry.is_target] for reader in readers]
    if len({tuple(each.entry.kind for each in own) for own in inputs}) > 1:
        raise OptionError("Duplicates can only be found between datasets with the same inputs.")
    counts = [int(reader.store.first_numbers[-1]) for reader in readers]

    def read(features: Sequence[Fitted], likeness: Likeness, store: int, own: np.ndarray) -> Any:
        for block in readers[store].store.blocks(own):
            yield from likeness.stored(features[store], readers[store].whole(block))

    parts, digests = [], np.zeros(sum(counts), np.uint64)
    for features in zip(*inputs, strict=True):
        for likeness in features[0].likenesses:
            both = zip(readers, features, strict=True)
            sketches = np.concatenate([_sketches(*each, likeness) for each in both])
            digests = digests * ODD + sketches["digest"]
            fetch = _fetcher(counts, functools.partial(read, features, likeness))
            parts.append(_Part(likeness, sketches, fetch))
    sizes = [s.num_examples for each in readers for s in each.store.manifest.splits.values()]
    origins = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.concatenate([*map(_stored_label_keys, readers)])
    first = _grouped(parts, np.arange(len(labels)), labels, origins)
    return np.column_stack([first, firsts(digests)])


def _sketches(reader: StoreReader, feature: Fitted, likeness: Likeness) -> np.ndarray:
    store = reader.store
    if likeness.table and (table := store.side_table(feature.prefix + likeness.table)) is not None:
        return table
    blocks = store.blocks(np.arange(store.first_numbers[-1]))
    return np.concatenate([likeness.sketch_stored(feature, reader.whole(b)) for b in blocks])


def _leader(reader: StoreReader) -> Fitted | None:
    return next((each for each in reader.features if each.entry.leads), None)


def _stored_label_keys(reader: StoreReader) -> np.ndarray:
    """By the names of the classes, which each store numbers in its own way."""
    leader, numbers = _leader(reader), np.arange(reader.store.first_numbers[-1])
    if not leader or KINDS[leader.entry.kind].lies_on_image:
        return np.zeros(len(numbers), np.uint64)
    names = np.array([xxhash.xxh3_64_intdigest(n.encode()) for n in leader.class_names], np.uint64)
    return label_keys(stored_labels(reader, numbers).labels, names)


def described_groups(reader: StoreReader) -> list[DuplicateGroup]:
    """What `builder.duplicates` returns."""
    groups, store = groups_of_stores([reader]), reader.store
    if not groups:
        return []
    target = _leader(reader) or next((f for f in reader.features if f.entry.is_target), None)
    numbers = np.concatenate([group.numbers for group in groups])
    ids: list[str] = []
    labels: list[Any] = []
    for block in store.blocks(numbers):
        parsed = reader.whole(block)
        ids += [each.decode() for each in parsed["id"]]
        labels += _labels(target, parsed) if target else [None] * len(block)
    names = np.array(list(store.manifest.splits), object)
    ends = [store.numbers(split).stop for split in names]
    splits = names[np.searchsorted(ends, numbers, side="right")].tolist()
    bounds = offsets_of([len(group.numbers) for group in groups]).tolist()
    return [
        DuplicateGroup(ids=ids[own], splits=splits[own], labels=labels[own], exact=group.exact)
        for group, own in zip(groups, map(slice, bounds, bounds[1:]), strict=False)
    ]


def _labels(target: Fitted, parsed: dict[str, np.ndarray]) -> Iterator[Any]:
    names, positions = target.class_names, range(len(parsed["id"]))
    for value in map(np.asarray, map(target.getters(parsed)[target.class_key], positions)):
        if not target.entry.leads:
            yield value.tolist() if value.size <= _MOST_VALUES_SHOWN else None
        elif value.ndim:
            ids = set(np.unique(value).tolist()) - {getattr(target, "ignore_id", None)}
            yield [names[number] for number in sorted(ids)]
        else:
            yield names[int(value)]
