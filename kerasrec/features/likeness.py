"""How the values of one input are found to be identical, or nearly so.

The check leaves a sketch of each value: a few bytes that stay in memory. An index over the
sketches proposes pairs, and only the values of those are read again and compared.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

# Gives the values of the examples with these ascending numbers.
Fetch = Callable[[np.ndarray], Iterator[Any]]
# Multiplying by it spreads a key's low bits over its high ones.
ODD = np.uint64(0x9E3779B97F4A7C15)


class Inputs(NamedTuple):
    """One input of some examples.

    Attributes:
        labels: A number that the examples with the same labels share.
        origins: A number that the examples of one split of one source share.
    """

    sketches: np.ndarray
    fetch: Fetch
    labels: np.ndarray
    origins: np.ndarray


class Likeness:
    """This base class matches only identical values.

    Attributes:
        table: The side table that holds its sketches, if they are worth storing.
    """

    table = ""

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
        """Some values of a `Column.content`, as `Inputs.fetch` gives them."""
        raise NotImplementedError

    def stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> Sequence[Any]:
        """The values of parsed records, as `Inputs.fetch` gives them."""
        raise NotImplementedError

    def groups(self, inputs: Inputs) -> np.ndarray:
        """For each value, the position of the first of its group."""
        return firsts(inputs.sketches["digest"])


def firsts(keys: np.ndarray) -> np.ndarray:
    """For each of these integers, the position of the first that equals it."""
    keys = np.ascontiguousarray(keys).astype(np.uint64, copy=False)
    found = np.arange(len(keys))
    # This narrows the search to the keys that may be repeated, which are usually few.
    order, same = sorted_by(keys * ODD)
    some = np.sort(order[np.append(same, False)[: len(keys)] | np.append(False, same)[: len(keys)]])
    _, first, inverse = np.unique(keys[some], return_index=True, return_inverse=True)
    found[some] = some[first[inverse]]
    return found


def sorted_by(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of 64-bit keys by their high bits, and whether each shares them with the next."""
    bits = np.uint64(len(keys).bit_length())
    # With its position in its low bits, a key sorts several times faster than by `argsort`.
    packed = keys >> bits
    packed <<= bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order = (packed & ((np.uint64(1) << bits) - np.uint64(1))).view(np.int64)
    packed >>= bits
    return order, packed[1:] == packed[:-1]


def sums(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The exclusive or of the 64-bit values between each two bounds, which run from 0 to all."""
    found, is_filled = np.zeros(len(bounds) - 1, np.uint64), bounds[:-1] < bounds[1:]
    found[is_filled] = np.bitwise_xor.reduceat(values, bounds[:-1][is_filled])
    return found


def pairs_in_runs(order: np.ndarray, same: np.ndarray, reach: int) -> Iterator[np.ndarray]:
    """Pairs each position with up to `reach` that follow it in its run of `sorted_by`."""
    same = np.append(same, False)
    at = np.flatnonzero(same)
    for gap in range(1, reach + 1):
        yield np.column_stack([order[at], order[at + gap]])
        at = at[same[at + gap]]


def distinct_pairs(parts: Iterable[np.ndarray]) -> np.ndarray:
    """The rows of these arrays of pairs, each once and with its lower number first."""
    pairs = np.concatenate([np.empty((0, 2), np.int64), *parts])
    codes = np.unique(np.minimum(*pairs.T) << 32 | np.maximum(*pairs.T))
    return np.column_stack([codes >> 32, codes & 0xFFFFFFFF])


def joined(
    first: np.ndarray,
    pairs: np.ndarray,
    details: Fetch,
    alike: Callable[[int, int, Any, Any], bool],
    at_once: int,
    merits: np.ndarray,
) -> np.ndarray:
    """Joins the groups of each proposed pair if their best members are alike.

    Comparing those, and not the pair itself, keeps a chain of small steps from becoming one group.

    Args:
        first: For each value, the position of the first of its group so far.
        pairs: Positions of values.
        details: Gives what `alike` compares.
        alike: Takes two positions, the better first, and their details.
        at_once: How many pairs may have their details in memory together.
        merits: The member with the highest stands for its group, or else the earliest.
    """
    if not len(pairs):
        return first
    first = _led_by_best(first, merits)
    for start in range(0, len(pairs), at_once):
        some = _roots(first, pairs[start : start + at_once])
        some = some[some[:, 0] != some[:, 1]]
        numbers = np.unique(some)
        detail = dict(zip(numbers.tolist(), details(numbers), strict=True))
        tried = set()
        for one, other in some.tolist():
            while first[one] != one:
                one = int(first[one])
            while first[other] != other:
                other = int(first[other])
            if (merits[one], other) < (merits[other], one):
                one, other = other, one
            if one != other and (one, other) not in tried:
                tried.add((one, other))
                if alike(one, other, detail[one], detail[other]):
                    first[other] = one
    roots = _roots(first, first)
    moved = np.flatnonzero(roots != np.arange(len(roots)))
    first = np.arange(len(roots))
    np.minimum.at(first, roots[moved], moved)
    return first[roots]


def _led_by_best(first: np.ndarray, merits: np.ndarray) -> np.ndarray:
    best = np.arange(len(first))
    better = np.flatnonzero(merits > merits[first])
    better = better[np.argsort(merits[better], stable=True)]
    best[first[better]] = better
    return best[first]


def _roots(first: np.ndarray, positions: np.ndarray) -> np.ndarray:
    while not np.array_equal(further := first[positions], positions):
        positions = further
    return positions
