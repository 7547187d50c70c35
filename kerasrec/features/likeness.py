"""How the values of one input are found to be identical, or nearly so.

The check leaves a sketch of each value: a few bytes that stay in memory. An index over the
sketches proposes pairs, and only the values of those are read again and compared.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

# Gives the values of the examples with these ascending numbers.
Fetch = Callable[[np.ndarray], Iterator[Any]]


class Likeness:
    """This base class matches only identical values.

    Attributes:
        table: The side table that holds its sketches, if they are worth storing.
        pairs_at_once: How many pairs may have their details in memory together.
    """

    table = ""
    pairs_at_once = 1 << 15

    def sketch(self, content: Any, facts: Any, digests: np.ndarray) -> np.ndarray:
        """A row for each value of a `Column`. Identical values share its field "digest"."""
        return digests.view([("digest", "<u8")])

    def sketch_stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> np.ndarray:
        """As `sketch`, from parsed records and the fitted feature."""
        digests = np.zeros(len(parsed["id"]), np.uint64)
        for key, get in feature.getters(parsed).items():
            for position, seed in enumerate(digests.tolist()):
                value = np.asarray(get(position))
                # Another store may number the same classes differently.
                if key == feature.class_key and feature.class_names and value.ndim < 2:
                    value = np.array(repr(sorted(feature.class_names[n] for n in value.flat)))
                data = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
                digests[position] = xxhash.xxh3_64_intdigest(data, seed)
        return self.sketch(None, None, digests)

    def spooled(self, content: Any, positions: np.ndarray) -> Sequence[Any]:
        """Some values of a `Column.content`, in the form that `detail` takes."""
        raise NotImplementedError

    def stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> Sequence[Any]:
        """The values of parsed records, in the form that `detail` takes."""
        raise NotImplementedError

    def groups(
        self, sketches: np.ndarray, fetch: Fetch, labels: np.ndarray, origins: np.ndarray
    ) -> np.ndarray:
        """For each value, the position of the first of its group.

        Examples with the same labels share a number in `labels`, and those of one split of one
        source share a number in `origins`.
        """
        return firsts(sketches["digest"])


def firsts(keys: np.ndarray) -> np.ndarray:
    """For each of these integers, the position of the first that equals it."""
    ordered = np.sort(keys)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    found = np.arange(len(keys))
    # Sorting values is much quicker than sorting positions, and repeats are usually few.
    some = np.flatnonzero(np.isin(keys, repeated))
    _, first, inverse = np.unique(keys[some], return_index=True, return_inverse=True)
    found[some] = some[first[inverse]]
    return found
