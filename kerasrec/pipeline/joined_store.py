"""Several stores that read as one, with nothing copied. One store alone gets a new vocabulary."""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasrec.core.errors import OptionError, StoreError
from kerasrec.features.feature import naming
from kerasrec.features.joining import JOINS, Join, Part
from kerasrec.features.reading import StoreReader, fitted_features
from kerasrec.features.schema import sized_name
from kerasrec.records.claims import claim
from kerasrec.records.columns import offsets_of, serialise
from kerasrec.records.manifest import PROBLEMS_NAME, Asset, Manifest, Split
from kerasrec.records.store import Store

# Between the name of a part and an id of its own.
SEPARATOR = ":"


class JoinedStore(Store):
    """Gives the records that one store of all the parts' examples would hold.

    A split is that split of each part in turn. Its records are rewritten as they are read, so they
    cannot be streamed.

    Args:
        weights: Each part's share of a training epoch, or None for its share of the examples.

    Attributes:
        files: The assets that are no part's, such as the vocabulary.
    """

    _is_mapped = False

    def __init__(self, parts: Sequence[Part], weights: Sequence[float] | None = None) -> None:
        self.parts, self.weights = parts, weights
        self._stores = stores = [part.reader.store for part in parts]
        self._claims = [claim(store.path) for store in stores]
        self.path = " + ".join(store.path for store in stores)
        _require_one_schema(parts)
        self.joins: list[Join] = []
        for feature in parts[0].reader.features:
            with naming(feature.entry):
                self.joins.append(JOINS.get(feature.entry.kind, Join)(parts, feature.name))
        splits = dict.fromkeys(name for store in stores for name in store.manifest.splits)
        # A run is one split of one part.
        self._runs = [
            (number, store.numbers(split))
            for split in splits
            for number, store in enumerate(stores)
            if split in store.manifest.splits
        ]
        self._run_starts = offsets_of([len(numbers) for _, numbers in self._runs])
        self.files: dict[str, bytes] = {}
        self.manifest = self._manifest(splits)
        self.shards = [shard for split in self.manifest.splits.values() for shard in split.shards]
        self.shard_paths = [path for store in stores for path in store.shard_paths]
        self.first_numbers = offsets_of([shard.num_examples for shard in self.shards])
        self.first_bytes = offsets_of([shard.num_bytes for shard in self.shards])
        self._features = fitted_features(self.manifest, self.asset)

    def _manifest(self, splits: Mapping[str, None]) -> Manifest:
        own = [store.manifest for store in self._stores]
        manifest = own[0].model_copy(deep=True, update={"splits": {}, "origin": {}})
        manifest.name = "+".join(dict.fromkeys(each.name for each in own))
        # A format's own ids mean nothing beside those of another source.
        manifest.details = {
            key: value
            for key, value in own[0].details.items()
            if not own[1:] or (key == "columns" and all(m.details.get(key) == value for m in own))
        }
        manifest.features = [join.entry for join in self.joins]
        manifest.linked_files = {k: v for each in own for k, v in each.linked_files.items()}
        # These and the layout are what a checkpoint knows its data by.
        manifest.assets = {
            f"{number}.{name}": asset
            for number, each in enumerate(own)
            for name, asset in each.assets.items()
            if name != PROBLEMS_NAME
        }
        described = [[each.class_names, each.layout] for each in own]
        self._add_asset(manifest, "parts.json", json.dumps([described, self.weights]).encode())
        for split in splits:
            held = [each.splits[split] for each in own if split in each.splits]
            shards = [shard for each in held for shard in each.shards]
            manifest.splits[split] = Split(
                shards=shards, class_counts=[], statistics=dict(held[0].statistics)
            )
        for join in self.joins:
            prefix, layout = join.entry.prefix, dict(join.layout.description)
            if join.entry.leads:
                manifest.class_names = join.class_names
            elif join.class_names:
                layout["class_names"] = join.class_names
            manifest.layout |= {prefix + key: value for key, value in layout.items()}
            for name, content in join.layout.assets.items():
                self._add_asset(manifest, prefix + name, content)
            for name, whole in manifest.splits.items():
                figures = join.statistics(name)
                if join.entry.leads:
                    whole.class_counts = figures.pop("class_counts")
                whole.statistics |= {prefix + key: value for key, value in figures.items()}
        return manifest

    def _add_asset(self, manifest: Manifest, name: str, content: bytes) -> None:
        self.files[name] = content
        manifest.assets[name] = Asset(num_bytes=len(content), crc=google_crc32c.value(content))

    def origins(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record's part, and its number in that part."""
        runs = np.searchsorted(self._run_starts, numbers, side="right") - 1
        parts, starts = np.array([(part, own.start) for part, own in self._runs]).T
        return parts[runs], numbers - self._run_starts[runs] + starts[runs]

    def by_part(self, numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each part that has some of these records, their positions, and their numbers in it."""
        parts, own = self.origins(numbers)
        for part in np.flatnonzero(np.bincount(parts)).tolist():
            positions = np.flatnonzero(parts == part)
            yield part, positions, own[positions]

    def read(self, numbers: np.ndarray) -> list[bytes]:
        records = np.empty(len(numbers), object)
        for part, positions, own in self.by_part(numbers):
            name, reader, _, _ = self.parts[part]
            parsed = reader.whole(own)
            ids = pa.array(parsed["id"], pa.binary())
            if len(self.parts) > 1:
                ids = pc.binary_join_element_wise(name.encode(), ids, SEPARATOR.encode())
            columns = {"id": ids}
            for join, feature in zip(self.joins, self._features, strict=True):
                columns |= join.columns(part, parsed, feature)
            records[positions] = serialise(columns).to_numpy(zero_copy_only=False)
        return list(records)

    def views(self, numbers: np.ndarray) -> list[memoryview]:
        return [memoryview(record) for record in self.read(numbers)]

    def asset(self, name: str) -> bytes:
        return self.files[name] if name in self.files else self._stores[0].asset(name)

    def side_table(self, name: str) -> np.ndarray | None:
        """A part's table may speak of its other records, so only a lone part's holds."""
        return self._stores[0].side_table(name) if len(self.parts) == 1 else None

    @functools.cached_property
    def index(self) -> np.ndarray:
        """Its ends and checksums are those of the records before they are rewritten."""
        rows, sizes = [], []
        for part, numbers in self._runs:
            index, own = self._stores[part].index, slice(numbers.start, numbers.stop)
            rows.append(index[own])
            sizes.append(np.diff(index["end"], prepend=0)[own])
        index = np.concatenate(rows)
        index["end"] = np.cumsum(np.concatenate(sizes))
        for join in self.joins:
            if join.sizes and join.entry.name == sized_name(self.manifest.features):
                index["size"] = np.concatenate([*join.sizes.values()])
        return index

    def check_sizes(self) -> None:
        for store in self._stores:
            store.check_sizes()

    def release(self) -> None:
        super().release()
        for store in self._stores:
            store.release()

    def faults(self) -> Iterator[StoreError]:
        for _, reader, _, _ in self.parts:
            yield from [*reader.store.faults()] or reader.link_faults()


def _require_one_schema(parts: Sequence[Part]) -> None:
    def schema(reader: StoreReader) -> list[str]:
        entries = (each.entry for each in reader.features)
        return [f"{'target' if e.is_target else 'input'} {e.name}: {e.kind}" for e in entries]

    for one, other in itertools.pairwise(parts):
        if one.reader.store.manifest.task != other.reader.store.manifest.task:
            first, second = one.reader.subject, other.reader.subject
        elif schema(one.reader) != schema(other.reader):
            first, second = (f"({', '.join(schema(each.reader))})" for each in (one, other))
        else:
            continue
        raise OptionError(
            f"{one.name} and {other.name} cannot be combined: one holds {first}, and the other "
            f"{second}. Give parts of one task, with the same inputs and targets."
        )
