"""Tells whether a store holds the data that a checkpoint was saved with."""

import contextlib
import os

import numpy as np

from kerasrec.core import files, slashed
from kerasrec.core.errors import StoreError
from kerasrec.preparing.fingerprint import digest
from kerasrec.records.features import Example
from kerasrec.records.manifest import PROBLEMS_NAME, SIDE_TABLE_SUFFIX, Manifest, read_manifest
from kerasrec.records.store import Store


def checksum_of(manifest: Manifest) -> str:
    """The index has each record's checksum, so a store that is moved or made again keeps this."""
    checksums = {
        name: each.crc
        for name, each in manifest.assets.items()
        if name != PROBLEMS_NAME and not name.endswith(SIDE_TABLE_SUFFIX)
    }
    return digest(checksums, manifest.class_names, manifest.layout)


def find_beside(store: Store, checksum: str) -> Store | None:
    """The other store of the same builder that has this checksum, if it is still there."""
    folder = os.path.dirname(store.path)
    for path in (slashed.join(folder, name) for name in files.children(folder)):
        with contextlib.suppress(StoreError, OSError):
            if checksum_of(read_manifest(path)) == checksum:
                return Store(path)
    return None


def only_adds_fields(store: Store, earlier: Store) -> bool:
    """Whether `store` has all that `earlier` has, as when a release begins to read keypoints."""
    new, old = store.manifest, earlier.manifest
    fields = old.layout.get("fields", {})
    return (
        new.class_names == old.class_names
        and fields.items() < new.layout.get("fields", {}).items()
        and all(new.layout.get(key) == each for key, each in old.layout.items() if key != "fields")
        and all(
            name in new.splits and store.numbers(name) == earlier.numbers(name)
            for name in old.splits
        )
        and all(
            _values(before).items() <= _values(after).items()
            for block in earlier.blocks(np.arange(earlier.first_numbers[-1]))
            for before, after in zip(earlier.read(block), store.read(block), strict=True)
        )
    )


def _values(record: bytes) -> dict[str, bytes]:
    entries = Example.FromString(record).features.entry
    return {entry.key: entry.value.SerializeToString() for entry in entries}
