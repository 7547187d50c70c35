"""Groups the examples whose inputs are identical or nearly so, in a preparation or in stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.features.checking import Checker
from kerasrec.features.likeness import Likeness, firsts
from kerasrec.features.reading import StoreReader
from kerasrec.preparing.chunks import Chunk


class Group(NamedTuple):
    """Two or more records, by ascending number, and whether all their inputs are identical."""

    numbers: np.ndarray
    exact: bool


def groups_of_chunks(checker: Checker, chunks: Sequence[Chunk]) -> np.ndarray:
    """For each example of the chunks laid end to end, the position of the first of its group."""
    return firsts(np.concatenate([chunk.digests for chunk in chunks]))


def groups_of_stores(readers: Sequence[StoreReader]) -> list[Group]:
    """The groups of two or more. Records are numbered through the stores laid end to end."""
    digests = []
    for reader in readers:
        for parsed in reader._whole_blocks(np.arange(reader.store.first_numbers[-1])):
            inputs = [each for each in reader.features if not each.entry.is_target]
            own = [Likeness().sketch_stored(each, parsed)["digest"] for each in inputs]
            digests.append(sum(each * np.uint64(2 * n + 1) for n, each in enumerate(own)))
    first = firsts(np.concatenate(digests))
    some = np.flatnonzero(np.bincount(first)[first] > 1)
    some = some[np.argsort(first[some], kind="stable")]
    parts = np.split(some, np.flatnonzero(np.diff(first[some])) + 1)
    return [Group(numbers, True) for numbers in parts if len(numbers)]
