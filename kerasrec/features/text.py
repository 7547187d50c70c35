"""A text, or its token ids."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example, Scene
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.pipeline_options import InputFormat, PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.source_options import TextOptions
from kerasrec.core.validation import validated
from kerasrec.features import tokenizers
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Feature,
    Fitted,
    Getters,
    Layout,
    Statistics,
    strings,
)
from kerasrec.features.labels import Labels
from kerasrec.features.sample import Histogram, SizeScatter
from kerasrec.features.text_batches import DictBatcher, TextBatcher
from kerasrec.features.text_likeness import TextLikeness
from kerasrec.features.tokenizers import FittedTokenizer, PretrainedTokenizer, Ragged
from kerasrec.records import writing

LONGEST_TEXT = 16_000_000
_LONGEST_DEFAULT_LENGTH = 512
_VOCABULARY, _DEFINITION = "vocabulary.json", "tokenizer.json"
# The layout's "tokenizer" for texts that arrived as ids.
_GIVEN_IDS = "ids"

_ONLY_NUMBERS = re.compile(r"[\W_]*\d(?:[\W\d_]|(?<=\d)[eE](?=[-+\d]))*")


class NoTrainTexts(OptionError):
    """Such texts can still be a part of a combination, whose other parts give the vocabulary."""


class _Content(NamedTuple):
    texts: pa.Array | None
    tokens: Any


class TextFacts(NamedTuple):
    has_texts: bool
    largest_id: int | None
    longest: int
    some_texts: Sequence[str] = ()


class FittedText(Fitted):
    is_text = True
    likenesses: ClassVar[tuple[TextLikeness, ...]] = (TextLikeness(),)
    options = frozenset({"input_format", "length_buckets"})
    array_batcher: ClassVar[type[Batcher]] = TextBatcher
    dict_batcher: ClassVar[type[DictBatcher]] = DictBatcher

    @property
    def max_length(self) -> int | None:
        """The width of a batch; None for raw strings."""
        return self.layout["max_length"]

    @property
    def pad_id(self) -> int:
        return self.layout["pad_id"]

    @functools.cached_property
    def tokenizer(self) -> FittedTokenizer | PretrainedTokenizer | None:
        return _tokenizer(self.layout["tokenizer"], self.read_asset)

    @property
    def vocabulary(self) -> list[str] | None:
        return list(self.tokenizer.vocabulary) if self.tokenizer else None

    @property
    def definition(self) -> str:
        """The JSON of a pretrained tokenizer, or ""."""
        is_pretrained = isinstance(self.tokenizer, PretrainedTokenizer)
        return self.read_asset(_DEFINITION).decode() if is_pretrained else ""

    @functools.cached_property
    def tokens_key(self) -> str:
        return f"{self.prefix}tokens"

    @property
    def _came_as_ids(self) -> bool:
        return self.layout["tokenizer"] == _GIVEN_IDS

    def to_records(self, content: _Content, labels: Labels | None) -> dict[str, pa.Array]:
        columns = {} if content.texts is None else {self.name: content.texts}
        if self.max_length:
            columns[self.tokens_key] = self.ids_of(content, self.max_length).as_column("<i4")
        return columns

    def ids_of(self, content: _Content, max_length: int | None) -> Ragged:
        if isinstance(self.tokenizer, FittedTokenizer):
            return self.tokenizer.look_up(content.tokens, max_length)
        if self.tokenizer:
            return self.tokenizer.encode(content.texts, max_length)
        return content.tokens

    def tfds_features(self) -> dict[str, Any]:
        features = {} if self._came_as_ids else {self.name: writing.tfds_text()}
        if self.max_length:
            features[self.tokens_key] = writing.tfds_tensor([-1], "int32", "bytes")
        return features

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        return {
            "median_length": int(np.median(sizes)),
            "longest": int(sizes.max()),
            "share_cut": float(np.mean(sizes > self.max_length)) if self.max_length else 0.0,
        }

    def spec(self) -> dict[str, Any]:
        return strings(self.tokens_key if self._came_as_ids else self.name)

    def getters(self, parsed: Arrays) -> Getters:
        if self._came_as_ids:
            return {self.name: self.stored_ids(parsed)}
        return {self.name: [text.decode() for text in parsed[self.name]].__getitem__}

    def checked_values(self, parsed: Arrays) -> list[Any]:
        """Stored values as `Text.check` gave them."""
        if self._came_as_ids:
            return [np.frombuffer(tokens, "<i4") for tokens in parsed[self.tokens_key]]
        return list(parsed[self.name])

    def stored_ids(self, parsed: Arrays) -> Callable[[int], np.ndarray]:
        tokens = parsed[self.tokens_key]
        return lambda position: np.frombuffer(tokens[position], "<i4").copy()

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        # A target stays as a loss takes it.
        if options.input_format == "array" or self.entry.is_target:
            return self.array_batcher(self, options)
        return self.dict_batcher(self, options)

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        if isinstance(before[self.name], str) and not isinstance(after[self.name], str):
            raise ValueError(f"{self.name!r} must be a string, not {brief(after[self.name])}")
        if not isinstance(after[self.name], str) and np.size(after[self.name]):
            ids = np.asarray(after[self.name])
            if ids.ndim != 1 or not ((ids >= 0) & (ids < 2**31) & (ids % 1 == 0)).all():
                raise ValueError(f"{self.name!r} must be token ids from 0, not {brief(ids)}")

    def tokenize(self, texts: Sequence[Any], max_length: int | None) -> Ragged:
        """The ids of texts. Given ids are as they came."""
        if self.tokenizer:
            return self.tokenizer.encode(as_strings(texts), max_length)
        if any(isinstance(text, str) for text in texts):
            raise _no_vocabulary()
        return Ragged.of(texts)

    def encode(self, texts: Sequence[Any]) -> Any:
        """What the model gets for these texts: padded ids, or strings without a tokenizer."""
        if self.max_length is None:
            return np.array(_all_str(texts), object)
        return self.tokenize(texts, self.max_length).padded(self.max_length, self.pad_id)

    def encode_given(self, given: Any, input_format: InputFormat) -> Any:
        """What the model gets, in this format, for what a user gave."""
        options = validated(PipelineOptions, {"input_format": input_format, "preprocess": []})
        if input_format == "array":
            return self.encode(self.as_batch(given))
        return self.dict_batcher(self, options).encode(self.as_batch(given))

    def as_batch(self, given: Any) -> list[Any]:
        """What a user gave to be encoded, which may be one example's share."""
        return [given] if isinstance(given, str) else [*given]

    def decode_given(self, ids: Any) -> Any:
        """The text of a row of ids, or the texts of a batch."""
        if isinstance(ids, Mapping) and "token_ids" in ids:
            ids = ids["token_ids"]
        rows = np.asarray(ids).tolist() if hasattr(ids, "__array__") else list(ids)
        if rows and np.ndim(rows[0]):
            return [self.decode(np.asarray(row).tolist()) for row in rows]
        return self.decode(rows)

    def decode(self, ids: Sequence[int]) -> str:
        if self.tokenizer is None:
            raise _no_vocabulary()
        size = len(self.tokenizer.vocabulary)
        for number in ids:
            if not 0 <= number < size:
                raise OptionError(f"Token ids run from 0 to {size - 1}. Received: {number}.")
        return self.tokenizer.decode(ids)

    @property
    def _unit(self) -> str:
        return "tokens" if self.max_length else "characters"

    def remark(self, statistics: Statistics) -> list[str]:
        if not self.max_length:
            return []
        return [f"{statistics['share_cut']:.1%} cut at {self.max_length} tokens"]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        figures = {
            f"median {self._unit}": f"{statistics['median_length']:,}",
            f"most {self._unit}": f"{statistics['longest']:,}",
        }
        if self.max_length:
            figures[f"cut by max_length={self.max_length}"] = f"{statistics['share_cut']:.2%}"
        return figures

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> list[Histogram | SizeScatter]:
        return (
            [] if sizes is None else [Histogram("Text lengths", sizes, self._unit, self.max_length)]
        )


class Text(TextOptions, Feature):
    """A text, given as a `str` or as a row of token ids.

    A batch holds `int32 [B, max_length]`, padded at the end, or strings if `tokenizer` is None.
    With `input_format="dict"`, an input is the dict that KerasHub's backbones take.
    Each text feature fits a vocabulary of its own on the train split.

    Args:
        tokenizer: "word", "char", "hf:NAME" for a Hugging Face tokenizer, or None.
        max_tokens: The most ids in a fitted vocabulary.
        max_length: The width of a batch. By default 99% of the train texts fit, up to 512.

    Example:
        ```python
        kerasrec.features.Text(max_length=16)
        ```
    """

    fitted_class = FittedText
    has_sizes = True

    def __init__(
        self,
        *,
        tokenizer: str | None = "word",
        max_tokens: int = 20_000,
        max_length: int | None = None,
    ) -> None:
        super().__init__(tokenizer=tokenizer, max_tokens=max_tokens, max_length=max_length)

    @property
    def _pretrained_name(self) -> str:
        return (self.tokenizer or "").partition("hf:")[2]

    def watched_files(self) -> list[str]:
        return [*filter(None, [tokenizers.local_definition(self._pretrained_name)])]

    def join(self, features: Sequence[Feature]) -> None:
        self._definition = self._pretrained_name and tokenizers.fetch_definition(
            self._pretrained_name
        )
        keys = [key for each in features for key in each.keys()]  # noqa: SIM118
        self._would_drop_pairs = self.name == "text" and "text_pair" not in keys

    def snapshot(self, example: Example) -> int:
        text = example.get(self.name)
        return len(text) if isinstance(text, str | bytes) else super().snapshot(example)

    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        if self._would_drop_pairs and example.get("text_pair") is not None:
            remedy = (
                "no feature reads it. Declare `text` as features.TextPair()"
                if self.entry.prefix
                else 'the first example has none. Give each example one, with "" if it is missing'
            )
            raise DataError(
                f"{self.place_of(example)} has a `text_pair`, but {remedy}, or leave that key out."
            )
        return checked_text(example[self.name])

    def digests(self, values: list[Any]) -> Iterable[int]:
        return map(xxhash.xxh3_64_intdigest, values)

    def collect(self, values: list[Any]) -> Column:
        kinds = set(map(type, values))
        if np.ndarray in kinds:
            if len(kinds) > 1:
                raise _mixed_texts()
            rows = Ragged.of(values)
            facts = TextFacts(False, int(rows.ids.max()), int(rows.lengths.max()))
            return Column(_Content(None, rows), facts, rows.lengths)
        texts = pa.array(values, pa.large_binary()).view(pa.large_string())
        tokens = None
        if self._definition:
            sizes = tokenizers.pretrained(self._definition).encode(texts, None).lengths
        elif self.tokenizer is None:
            sizes = pc.utf8_length(texts).to_numpy()
        else:
            tokens = tokenizers.split(self.tokenizer, texts)
            sizes = tokens.rows.lengths
        some = [text[:200].decode(errors="ignore") for text in values[:: len(values) // 16 + 1]]
        facts = TextFacts(bool(values), None, int(sizes.max(initial=0)), some)
        return Column(_Content(texts, tokens), facts, sizes)

    def tally(self, content: _Content, chosen: np.ndarray) -> pa.Table:
        return content.tokens.counts(chosen)

    def doubts(self, facts: list[TextFacts]) -> list[tuple[str, str]]:
        some = [text for each in facts for text in each.some_texts]
        numbers = [text for text in some if _ONLY_NUMBERS.fullmatch(text)]
        # Characters are the tokens of choice for codes and sums.
        if self.tokenizer == "char" or len(some) < 8 or len(numbers) < 0.9 * len(some):
            return []
        message = (
            f"the texts are all numbers, such as {brief(numbers[0], 40)}, so they may be pixels, "
            'measurements or ids. Check which column is read; tokenizer="char" confirms it.'
        )
        return [("texts without words", message)]

    def fit(
        self, facts: list[TextFacts], train_sizes: np.ndarray, tallies: Iterable[Any]
    ) -> Layout:
        largest_ids = [each.largest_id for each in facts if each.largest_id is not None]
        longest = max(each.longest for each in facts)
        if largest_ids:
            if any(each.has_texts for each in facts):
                raise _mixed_texts()
            return _layout(_GIVEN_IDS, self.max_length or longest, max(largest_ids) + 1)
        if self.tokenizer is None:
            return _layout(None, None, None)
        max_length = self.max_length or usual_length(train_sizes if len(train_sizes) else [longest])
        if self._definition:
            size = len(tokenizers.pretrained(self._definition).vocabulary)
            return _layout(
                self.tokenizer, max_length, size, {_DEFINITION: self._definition.encode()}
            )
        if not len(train_sizes):
            raise NoTrainTexts(
                "The vocabulary is fitted on the train split, and this source has none. Say which "
                'file to train on, as in path={"train": "dev.txt", "test": "test.txt"}.'
            )
        vocabulary = tokenizers.fit_vocabulary(tallies, self.max_tokens)
        assets = {_VOCABULARY: json.dumps(vocabulary, ensure_ascii=False).encode()}
        return _layout(self.tokenizer, max_length, len(vocabulary), assets)


def usual_length(sizes: Any) -> int:
    """The default `max_length` for texts of these sizes."""
    return int(np.clip(np.quantile(sizes, 0.99, method="higher"), 1, _LONGEST_DEFAULT_LENGTH))


def as_strings(texts: Sequence[Any]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in _all_str(texts)]
    return pa.array(encoded, pa.large_binary()).view(pa.large_string())


def _all_str(texts: Sequence[Any]) -> Sequence[str]:
    for text in texts:
        if not isinstance(text, str):
            raise OptionError(f"A text must be a str. Received: {brief(text)}.")
    return texts


def checked_text(text: Any) -> bytes | np.ndarray:
    """UTF-8 bytes, or int32 token ids."""
    if isinstance(text, str | bytes):
        try:
            text = text if isinstance(text, str) else text.decode()
            encoded = text.encode()
        except (UnicodeDecodeError, UnicodeEncodeError) as error:
            message = f"the text is not valid UTF-8 ({error.reason}). Decode it as it was saved."
            raise Unusable("bad text", message) from None
        if len(text) > LONGEST_TEXT:
            message = f"the text has {len(text):,} characters, past the limit of {LONGEST_TEXT:,}."
            raise Unusable("text too long", f"{message} Shorten or divide it.")
        if text and not text.isspace():
            return encoded
    elif isinstance(text, list | tuple) or hasattr(text, "__array__"):
        try:
            ids = np.asarray(text)
        except ValueError:
            ids = np.asarray(None)
        if ids.size and (ids.ndim != 1 or ids.dtype.kind not in "iu" or (ids >> 31).any()):
            message = f"the text {brief(text)} is neither a str nor a row of token ids from 0."
            is_pair = ids.shape == (2,) and all(isinstance(each, str) for each in text)
            hint = ' The second text of a pair goes under "text_pair".' if is_pair else ""
            raise Unusable("bad text", f"{message} Give one of those.{hint}")
        if ids.size:
            return ids.astype(np.int32)
    # pandas leaves a cell empty with NaN or NA, and neither is equal to itself.
    elif text is not None and (text == text) is True:
        raise Unusable("bad text", f"the text {brief(text)} is not a str. Convert it to one.")
    raise Unusable("empty text", "the text is empty. Fill it in, or remove the example.")


def _layout(
    kind: str | None,
    max_length: int | None,
    size: int | None,
    assets: dict[str, bytes] | None = None,
) -> Layout:
    tokenizer = _tokenizer(kind, (assets or {}).__getitem__)
    description = {
        "tokenizer": kind,
        "max_length": max_length,
        "vocabulary_size": size,
        "pad_id": tokenizer.pad_id if tokenizer else tokenizers.PAD_ID,
    }
    return Layout(description, assets or {})


def _tokenizer(
    kind: str | None, read_asset: Callable[[str], bytes]
) -> FittedTokenizer | PretrainedTokenizer | None:
    if kind is None or kind == _GIVEN_IDS:
        return None
    if kind.startswith("hf:"):
        return tokenizers.pretrained(read_asset(_DEFINITION).decode())
    return _fitted(kind, read_asset(_VOCABULARY))


@functools.lru_cache(maxsize=2)
def _fitted(kind: str, vocabulary: bytes) -> FittedTokenizer:
    return FittedTokenizer(kind, json.loads(vocabulary))


def _mixed_texts() -> DataError:
    return DataError("Some texts are strings and some are token ids. Give one kind.")


def _no_vocabulary() -> OptionError:
    return OptionError(
        "This dataset has no vocabulary: its texts arrived as token ids, or `tokenizer` is None."
    )
