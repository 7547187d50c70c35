"""Texts to token ids and back. Storing and `builder.encode` share this code, so they agree."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasrec.core import slashed
from kerasrec.core.errors import OptionError
from kerasrec.records.columns import binary_column, bytes_and_offsets, offsets_of

PAD_ID, UNKNOWN_ID = 0, 1
RESERVED_TOKENS = ["", "[UNK]"]

# Scripts written without spaces, in which each character is taken as a word: Thai, Lao, Burmese,
# Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff"
)
_STANDS_ALONE = rf"[{_UNSPACED}]|[^\p{{L}}\p{{N}}\p{{M}}\s]"
_SPACE_IN_UNSPACED = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


class Ragged(NamedTuple):
    """Rows of int32 ids laid end to end, and each row's length."""

    ids: np.ndarray
    lengths: np.ndarray

    def cut(self, max_length: int | np.ndarray) -> "Ragged":
        """Cuts the rows to one length, or each to its own."""
        if (self.lengths <= max_length).all():
            return self
        ends = np.repeat(offsets_of(self.lengths)[:-1] + max_length, self.lengths)
        kept = np.arange(len(self.ids)) < ends
        return Ragged(self.ids[kept], np.minimum(self.lengths, max_length))

    def padded(self, max_length: int, pad_id: int) -> np.ndarray:
        ids, lengths = self.cut(max_length)
        rows = np.full((len(lengths), max_length), pad_id, np.int32)
        rows[np.arange(max_length) < lengths[:, None]] = ids
        return rows

    def as_column(self, dtype: str) -> pa.Array:
        # Raw bytes parse and pad in one op, several times faster than a list of varints.
        return binary_column(self.ids.astype(dtype), offsets_of(self.lengths))

    @classmethod
    def of(cls, rows: Sequence[Sequence[int] | np.ndarray]) -> "Ragged":
        ids = np.concatenate([np.empty(0, np.int32), *(np.asarray(r, np.int32) for r in rows)])
        return cls(ids, np.array([len(row) for row in rows], np.int64))


class Joined(NamedTuple):
    """Each pair of texts as one row of ids, and the segment of each of those ids."""

    tokens: Ragged
    segments: Ragged


def join(first: Ragged, second: Ragged, max_length: int) -> Joined:
    """Joins rows with nothing between. The longer is cut first, as Hugging Face does it."""
    shorter = np.minimum(np.minimum(first.lengths, second.lengths), max_length // 2)
    room = np.where(first.lengths <= second.lengths, shorter, max_length - shorter)
    first, second = first.cut(room), second.cut(max_length - room)
    runs = np.column_stack([first.lengths, second.lengths])
    is_second = np.repeat(np.tile([False, True], len(runs)), runs.ravel())
    ids, lengths = np.empty(len(is_second), np.int32), runs.sum(axis=1)
    ids[~is_second], ids[is_second] = first.ids, second.ids
    return Joined(Ragged(ids, lengths), Ragged(is_second.astype(np.int32), lengths))


class Tokens(NamedTuple):
    """Split texts, as rows of positions in their own list of distinct tokens."""

    distinct: pa.Array
    rows: Ragged

    def counts(self, chosen: np.ndarray) -> pa.Table:
        ids = self.rows.ids[np.repeat(chosen, self.rows.lengths)]
        counts = np.bincount(ids, minlength=len(self.distinct))
        return pa.table({"token": self.distinct, "count": counts}).filter(counts > 0)


def split(kind: str, texts: pa.Array) -> Tokens:
    """Splits large strings into characters as they are, or into lower-case words and signs."""
    if kind == "char":
        data, _ = bytes_and_offsets(texts)
        starts = np.append(np.flatnonzero((data & 0xC0) != 0x80), len(data))
        flat = binary_column(data, starts).view(pa.large_string())
        lengths = pc.utf8_length(texts).to_numpy()
    else:
        if bytes_and_offsets(texts)[0].max(initial=0) < 0x80:
            # RE2 takes milliseconds to compile the full pattern, and does so at every call.
            lower, signs = pc.ascii_lower(texts), r"[^a-z0-9\s]"
        else:
            # Arrow's own NFKC only takes characters apart, and never puts them together again.
            plain = [unicodedata.normalize("NFKC", text).lower() for text in texts.to_pylist()]
            lower, signs = pa.array(plain, pa.large_string()), _STANDS_ALONE
        # The split is at ASCII spaces only, as RE2's \s is; NFKC has made the others plain.
        spaced = pc.replace_substring_regex(lower, signs, r" \0 ")
        words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))
        flat, lengths = words.flatten(), pc.list_value_length(words).to_numpy()
    encoded = flat.dictionary_encode()
    return Tokens(encoded.dictionary, Ragged(encoded.indices.to_numpy(), lengths))


def fit_vocabulary(counts: Iterable[pa.Table], max_tokens: int) -> list[str]:
    """The reserved tokens, then the most frequent ones; ties go in alphabetical order."""

    def merged(tables: list[pa.Table]) -> pa.Table:
        sums = pa.concat_tables(tables).group_by("token").aggregate([("count", "sum")])
        return pa.table({"token": sums["token"], "count": sums["count_sum"]})

    tables: list[pa.Table] = []
    for table in counts:
        tables.append(table)
        if sum(map(len, tables[1:])) > max(len(tables[0]), 1_000_000):
            tables = [merged(tables)]
    ranked = merged(tables).sort_by([("count", "descending"), ("token", "ascending")])
    return [*RESERVED_TOKENS, *ranked["token"][: max_tokens - len(RESERVED_TOKENS)].to_pylist()]


class FittedTokenizer:
    """Words or characters, looked up in a vocabulary."""

    pad_id = PAD_ID

    def __init__(self, kind: str, vocabulary: list[str]) -> None:
        self.kind = kind
        self.vocabulary = vocabulary
        self._known = pa.array(vocabulary, pa.large_string())

    def look_up(self, tokens: Tokens, max_length: int | None) -> Ragged:
        ids = pc.index_in(tokens.distinct, self._known).fill_null(UNKNOWN_ID).to_numpy()
        rows = tokens.rows.cut(max_length) if max_length else tokens.rows
        return Ragged(ids[rows.ids], rows.lengths)

    def encode(self, texts: pa.Array, max_length: int | None) -> Ragged:
        return self.look_up(split(self.kind, texts), max_length)

    def decode(self, ids: Sequence[int]) -> str:
        tokens = [self.vocabulary[number] for number in ids if number != PAD_ID]
        if self.kind == "char":
            return "".join(tokens)
        return _SPACE_IN_UNSPACED.sub("", " ".join(tokens))


class PretrainedTokenizer:
    """A tokenizer of the `tokenizers` library, with its own ids and special tokens."""

    def __init__(self, definition: str) -> None:
        tokenizer = _library().Tokenizer.from_str(definition)
        self._compiled = tokenizer.compile()
        ids = self._compiled.get_vocab()
        pads = [ids[token] for token in ("[PAD]", "<pad>", "<|endoftext|>") if token in ids]
        self.pad_id: int = tokenizer.padding.pad_id if tokenizer.padding else [*pads, PAD_ID][0]
        self.vocabulary = [""] * (max(ids.values()) + 1)
        for token, number in ids.items():
            self.vocabulary[number] = token

    def encode(self, texts: pa.Array, max_length: int | None) -> Ragged:
        return Ragged.of([each.ids for each in self._encodings(texts.to_pylist(), max_length)])

    def join(self, first: pa.Array, second: pa.Array, max_length: int) -> Joined:
        pairs = list(zip(first.to_pylist(), second.to_pylist(), strict=True))
        found = self._encodings(pairs, max_length)
        return Joined(Ragged.of([e.ids for e in found]), Ragged.of([e.type_ids for e in found]))

    def _encodings(self, inputs: list[Any], max_length: int | None) -> Any:
        # Its own truncation keeps the closing special token.
        truncation = _library().Truncation(max_length) if max_length else None
        return self._compiled.encode_batch(inputs, padding=None, truncation=truncation)

    @functools.cached_property
    def special_counts(self) -> tuple[int, int]:
        """How many special tokens it adds to one text, and to a pair."""
        alone, pair = self._encodings(["", ("", "")], None)
        return len(alone), len(pair)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._compiled.decode([number for number in ids if number != self.pad_id]))


pretrained = functools.lru_cache(maxsize=2)(PretrainedTokenizer)


def local_definition(name: str) -> str | None:
    """The tokenizer.json that "hf:NAME" means, if NAME is on this machine."""
    path = slashed.join(name, "tokenizer.json") if os.path.isdir(name) else name
    return path if os.path.isfile(path) else None


def fetch_definition(name: str) -> str:
    """The JSON of a tokenizer on this machine or on the Hugging Face hub."""
    library, path = _library().Tokenizer, local_definition(name)
    try:
        return str((library.from_file(path) if path else library.from_pretrained(name)).to_str())
    except Exception as error:  # The library raises bare Exceptions.
        raise OptionError(
            f'tokenizer="hf:{name}" could not be loaded: {error}. Give a name on the Hugging Face '
            "hub, or the path of a tokenizer.json."
        ) from error


def _library() -> Any:
    try:
        import tokenizers
    except ImportError as error:
        raise OptionError('"hf:" tokenizers need `pip install "kerasrec[hf]"`.') from error
    return tokenizers
