"""Finds the texts that differ only in case, spacing, punctuation or a few words of many.

A sketch has one hash of all the letters and digits, and a few hashes of runs of four words, of
which a small edit leaves some unchanged. Texts that share a hash are read again and compared.
"""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from kerasrec.features import tokenizers
from kerasrec.features.likeness import (
    ODD,
    Inputs,
    Likeness,
    distinct_pairs,
    firsts,
    joined,
    pairs_in_runs,
    sorted_by,
    sums,
)
from kerasrec.features.tokenizers import Tokens
from kerasrec.records.columns import bytes_and_offsets, offsets_of

# Each orders the runs of words anew, and a sketch keeps the first in each order.
_SHUFFLES = np.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F], np.uint32)
_RUN = 4
# `mask` has one bit flipped for each word. `runs` are the text's first, its last, and those.
SKETCH = np.dtype(
    [
        ("digest", "<u8"),
        ("letters", "<u8"),
        ("mask", "<u8"),
        ("runs", "<u4", 2 + len(_SHUFFLES)),
        ("words", "<u4"),
    ]
)
_BYTE_HASHES = np.array([xxhash.xxh3_64_intdigest(bytes([n])) for n in range(256)], np.uint64)

# Counts of words: from which signs may be missing, words may differ, and any of them may.
_SENTENCE, _MANY, _LONG = 6, 16, 30
# A run that more texts share is a stock phrase, and a text of mostly such runs is a filled-in form.
_STOCK_FROM, _MOST_STOCK_RUNS = 32, 3
# A word that this many others replace is a form's blank.
_BLANK_FROM = 3
# For each of its runs, a text is compared with at most this many earlier ones.
_MOST_PARTNERS = 2
_WORDS_AT_ONCE = 1 << 19
_NEGATION = re.compile(
    "no|not|never|none|nor|without|cannot|t|non|ne|pas|nicht|keine?|nunca|não|не|[不没沒无無非未]"
)
# Signs that are more than punctuation: in sums and numbers, in smileys, and symbols such as emoji.
_SIGNS = re.compile(
    r"(?<=\d)(?:[.,:/]| +)(?=\d)|(?<![^\W\d])[-*/](?= ?\d)|[:;]-?[()]|(?<=\w)#|[$%+<=>^]"
    r"|[£¥×÷₠-⃏←-⯿\U0001f000-\U0001faff]"
)


class TextLikeness(Likeness):
    """`side` says which text of a pair it compares."""

    def __init__(self, side: int | None = None) -> None:
        self.side = side

    def sketch(self, content: Any, facts: Any, digests: np.ndarray) -> np.ndarray:
        texts, tokens = content if self.side is None else content[self.side]
        if texts is None:
            rows = np.split(tokens.ids, np.cumsum(tokens.lengths)[:-1])
            return _without_words(_digests(rows))
        if self.side is not None:
            digests = _digests(texts.view(pa.large_binary()).to_pylist())
        # Words that the tokenizer has split off already are used again; characters are not.
        if tokens is None or len(tokens.rows.ids) == pc.sum(pc.utf8_length(texts)).as_py():
            tokens = tokenizers.split("word", texts)
        return sketches_of(tokens, digests)

    def sketch_stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> np.ndarray:
        values = self.stored(feature, parsed)
        if feature.layout["tokenizer"] == "ids":
            return _without_words(_digests(values))
        return sketches_of(tokenizers.split("word", _strings(values)), _digests(values))

    def spooled(self, content: Any, positions: np.ndarray) -> Sequence[bytes]:
        texts, _ = content if self.side is None else content[self.side]
        return texts.view(pa.large_binary()).take(positions).to_pylist()

    def stored(self, feature: Any, parsed: dict[str, np.ndarray]) -> Sequence[bytes]:
        (key,) = (feature if self.side is None else feature.sides[self.side]).spec()
        return parsed[key].tolist()

    def groups(self, inputs: Inputs) -> np.ndarray:
        first = _join_same_letters(firsts(inputs.sketches["digest"]), inputs)
        return _join_edited(first, inputs)


def sketches_of(tokens: Tokens, digests: np.ndarray) -> np.ndarray:
    """`tokens` are words and signs."""
    sketches = _without_words(digests)
    distinct, (ids, lengths) = tokens
    distinct = _folded(distinct)
    data, bounds = bytes_and_offsets(distinct)
    sizes = np.diff(bounds).astype(np.uint8)
    # Each byte's hash is rotated by its place, so a text's hash is the same wherever words end.
    places = np.tile(np.arange(64, dtype=np.uint8), len(data) // 64 + 1)
    hashes = _hashes_between(bounds, _BYTE_HASHES.take(data), places)

    is_word, bounds = _are_words(distinct)[ids], offsets_of(lengths)
    ids, bounds = ids[is_word], bounds - np.searchsorted(np.flatnonzero(~is_word), bounds)
    places = np.zeros(len(ids) + 1, np.uint8)
    np.cumsum(sizes[ids], dtype=np.uint8, out=places[1:])
    sketches["letters"] = _hashes_between(bounds, hashes[ids], places & 63)
    sketches["words"] = counts = np.diff(bounds)

    long = np.flatnonzero(counts >= _MANY - 1)
    if len(long):
        own = (hashes * ODD >> np.uint64(32)).astype(np.uint32)[ids]
        sketches["mask"] = sums(np.uint64(1) << (own >> 26), bounds)
        runs = own[:-1] * _SHUFFLES[1] + own[1:]
        own[: 1 - _RUN] = runs[:-2] * _SHUFFLES[2] + runs[2:]
        own ^= own >> 15
        starts, stops = bounds[long], bounds[long + 1] - (_RUN - 1)
        spans = np.column_stack([starts, stops]).ravel()
        least = [np.minimum.reduceat(own * each, spans)[::2] for each in _SHUFFLES]
        sketches["runs"][long] = np.column_stack([own[starts], own[stops - 1], *least])
    return sketches


def _hashes_between(bounds: np.ndarray, hashes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Joins the `hashes` of pieces that start at these places of 64. It overwrites them."""
    return _rotate(sums(_rotate(hashes, places[: len(hashes)]), bounds), -places[bounds[:-1]] & 63)


def _without_words(digests: np.ndarray) -> np.ndarray:
    sketches = np.zeros(len(digests), SKETCH)
    sketches["digest"] = digests
    return sketches


def _digests(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64, len(values))


def _strings(texts: Sequence[bytes]) -> pa.Array:
    return pa.array(texts, pa.large_binary()).view(pa.large_string())


def _are_words(tokens: pa.Array) -> np.ndarray:
    """A sign is always a token by itself. So is a Thai vowel or tone mark, which is no sign."""
    is_long = pc.greater(pc.utf8_length(tokens), 1)
    are_words = pc.or_(is_long, pc.utf8_is_alnum(tokens)).to_numpy(zero_copy_only=False)
    others = np.flatnonzero(~are_words)
    are_words[others] = [*map(_is_mark, tokens.take(others).to_pylist())]
    return are_words


def _is_mark(sign: str) -> bool:
    """Those from U+2000 on only change how an emoji looks."""
    return "" < sign < "\u2000" and unicodedata.category(sign).startswith("M")


def _folded(tokens: pa.Array) -> pa.Array:
    """In lower case, this is the one common letter that still differs from its capitals."""
    is_ascii = bytes_and_offsets(tokens)[0].max(initial=0) < 0x80
    return tokens if is_ascii else pc.replace_substring(tokens, "ß", "ss")


def _rotate(values: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """In place, since fresh memory costs more than the arithmetic."""
    high = values >> (64 - bits)
    values <<= bits
    values |= high
    return values


def _join_same_letters(first: np.ndarray, inputs: Inputs) -> np.ndarray:
    counts = np.ascontiguousarray(inputs.sketches["words"])
    among = np.flatnonzero((first == np.arange(len(first))) & (counts > 0))
    letters = inputs.sketches["letters"][among]
    runs = pairs_in_runs(*sorted_by(letters * ODD), reach=3)
    pairs = among[distinct_pairs(each[np.equal(*letters[each.T])] for each in runs)]

    def details(numbers: np.ndarray) -> Iterator[tuple[str, list[str]]]:
        texts = list(inputs.fetch(numbers))
        for text, words in zip(texts, _words_of(texts), strict=True):
            signs = _SIGNS.findall(unicodedata.normalize("NFKC", text.decode()))
            yield "".join(words), [sign.strip() for sign in signs]

    def alike(one: int, other: int, own: Any, others: Any) -> bool:
        is_same_class = inputs.labels[one] == inputs.labels[other]
        # "Polish" is not "polish", if the label says so.
        if own[0] != others[0] or (counts[one] == 1 and not is_same_class):
            return False
        if own[1] == others[1]:
            return True
        # A sentence may lose such signs with its punctuation, but it may not get other ones.
        fewer, more = sorted(
            (Counter(filter(None, e[1])) for e in (own, others)), key=Counter.total
        )
        return bool(counts[one] >= (_SENTENCE if is_same_class else _MANY) and fewer <= more)

    return joined(first, pairs, details, alike, _at_once(counts, pairs), counts)


def _join_edited(first: np.ndarray, inputs: Inputs) -> np.ndarray:
    counts = np.ascontiguousarray(inputs.sketches["words"])
    among = np.flatnonzero((first == np.arange(len(first))) & (counts >= _MANY - 1))
    pairs = among[proposals(inputs.sketches, among)]
    replaced: dict[tuple[int, str], int] = defaultdict(int)

    def details(numbers: np.ndarray) -> Iterator[list[str]]:
        return _words_of(list(inputs.fetch(numbers)))

    def alike(one: int, other: int, own: list[str], others: list[str]) -> bool:
        count = max(len(own), len(others))
        if count < _LONG and inputs.labels[one] != inputs.labels[other]:
            return False
        own, others = _differing_parts(own, others)
        lost, new = _differences(own, others)
        if count < _LONG and _changes_meaning(lost, new):
            return False
        moves = _differences(_steps(own), _steps(others))
        edits = max(lost.total(), new.total(), *((each.total() + 1) // 2 for each in moves))
        # Without a difference in words, the signs have decided already.
        if not 0 < edits <= _most_edits(count):
            return False
        for word in lost if new else ():
            replaced[one, word] += 1
        return True

    found = joined(first, pairs, details, alike, _at_once(counts, pairs), np.zeros(len(first)))
    forms = [one for (one, _), count in replaced.items() if count >= _BLANK_FROM]
    return np.where(np.isin(found, found[forms]), first, found) if forms else found


def proposals(sketches: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Pairs of positions in `among` whose texts share a run, and may differ in few words."""
    masks, counts = sketches["mask"][among], sketches["words"][among].astype(np.int64)
    runs = sketches["runs"][among]
    stock_runs, shared_runs = np.zeros(len(among), np.uint8), []
    for column in runs.T:
        order, same = sorted_by(column.astype(np.uint64) << np.uint64(32))
        sizes = np.diff(np.flatnonzero(np.concatenate([[True], ~same, [True]])))
        is_stock = np.repeat(sizes > _STOCK_FROM, sizes)[: len(order)]
        stock_runs[order[is_stock]] += 1
        is_shared = np.repeat(sizes > 1, sizes)[: len(order)] & ~is_stock
        shared_runs.append((order[is_shared], np.append(same, False)[is_shared][:-1]))
    is_form, found = stock_runs > _MOST_STOCK_RUNS, []
    for order, same in shared_runs:
        partners = np.where(is_form, _MOST_PARTNERS, 0).astype(np.uint8)
        for pairs in pairs_in_runs(order, same, _STOCK_FROM):
            pairs = pairs[(partners[pairs[:, 1]] < _MOST_PARTNERS) & ~is_form[pairs[:, 0]]]
            one, other = pairs.T
            apart = np.bitwise_count(masks[one] ^ masks[other])
            allowed = _most_edits(np.maximum(counts[one], counts[other]))
            near = (apart <= 2 * allowed) & (abs(counts[one] - counts[other]) <= allowed)
            pairs, apart = pairs[near], apart[near]
            # The masks of long texts say little, so those must share a second run.
            shared = (runs[pairs[:, 0]] == runs[pairs[:, 1]]).sum(axis=1)
            found.append(pairs[(apart <= 16) | (shared > 1)])
            partners[found[-1][:, 1]] += 1
    return distinct_pairs(found)


def _most_edits(count: Any) -> Any:
    """One word in ten, and less of a long text."""
    return np.minimum(count // 10, 3 + count // 20) * (count >= _MANY)


def _changes_meaning(lost: Counter[str], new: Counter[str]) -> bool:
    """Whether these words may be what a short text is about, or only their order differs."""
    words = [*lost, *new]
    # Where characters stand for words, the text is too short to have one replaced.
    if lost and new and all(len(word) == 1 and word >= "\u0e00" for word in words):
        return True
    # A longer number is that of a telephone or an order.
    return not words or any(_NEGATION.fullmatch(w) or (w.isdigit() and len(w) < 7) for w in words)


def _differing_parts(one: list[str], other: list[str]) -> tuple[list[str], list[str]]:
    """Without the start and the end that they share, but for one word of each."""
    for _ in range(2):
        pairs = enumerate(zip(one, other, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
        one, other = one[max(shared - 1, 0) :][::-1], other[max(shared - 1, 0) :][::-1]
    return one, other


def _differences(one: list[Any], other: list[Any]) -> tuple[Counter[Any], Counter[Any]]:
    own, others = Counter(one), Counter(other)
    return own - others, others - own


def _steps(words: list[str]) -> list[tuple[str, str]]:
    return list(itertools.pairwise(words))


def _words_of(texts: list[bytes]) -> Iterator[list[str]]:
    distinct, (ids, lengths) = tokenizers.split("word", _strings(texts))
    distinct = _folded(distinct)
    words, is_word = distinct.to_numpy(zero_copy_only=False), _are_words(distinct)
    for start, stop in itertools.pairwise(offsets_of(lengths).tolist()):
        own = ids[start:stop]
        yield words[own[is_word[own]]].tolist()


def _at_once(counts: np.ndarray, pairs: np.ndarray) -> int:
    return int(_WORDS_AT_ONCE // counts[pairs].mean()) + 1 if len(pairs) else 1
