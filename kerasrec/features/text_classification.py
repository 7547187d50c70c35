"""Text classification: a text, or its token ids, and one label."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.problems import Problem, Unusable
from kerasrec.features import tokenizers
from kerasrec.features.labels import LabelRule
from kerasrec.features.task import Arrays, Checked, Checker, Example, Field, Form, Layout, place_of
from kerasrec.features.tokenizers import FittedTokenizer, PretrainedTokenizer, Ragged
from kerasrec.records import writing
from kerasrec.records.columns import binary_column, offsets_of

LONGEST_TEXT = 16_000_000
_LONGEST_DEFAULT_LENGTH = 512
_VOCABULARY, _DEFINITION = "vocabulary.json", "tokenizer.json"
# The layout's "tokenizer" for texts that arrived as ids.
_GIVEN_IDS = "ids"


class _Content(NamedTuple):
    texts: pa.Array | None
    tokens: Any


class _Facts(NamedTuple):
    has_texts: bool
    largest_id: int | None
    longest: int


class TextChecker(Checker):
    keys = ("text", "label")
    options = ("tokenizer", "max_tokens", "max_length")

    def __init__(self, tokenizer: str | None, max_tokens: int, max_length: int | None) -> None:
        self._kind, self._max_tokens, self._max_length = tokenizer, max_tokens, max_length
        is_pretrained = tokenizer is not None and tokenizer.startswith("hf:")
        self._definition = tokenizers.fetch_definition(str(tokenizer)[3:]) if is_pretrained else ""

    def snapshot(self, example: Example) -> int:
        text = example.get("text")
        if isinstance(text, str | bytes):
            return len(text)
        if isinstance(text, list | np.ndarray):
            example["text"] = text.copy()
            return 8 * np.size(text) if isinstance(text, np.ndarray) else 8 * len(text)
        return 0

    def check(
        self, examples: Sequence[Example], rule: LabelRule, problems: list[Problem]
    ) -> Checked:
        ids, labels = [], []
        texts: list[Any] = []
        for example in examples:
            label = None
            try:
                if "text" not in example or "label" not in example:
                    self.require_keys(example)
                label = rule.clean(example["label"])
                texts.append(_checked_text(example["text"]))
            except Unusable as fault:
                problems.append(Problem(place_of(example), fault.kind, fault.message, label=label))
            else:
                ids.append(example["id"])
                labels.append(label)
        digests = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))
        content, sizes, facts = self._tokenised(texts)
        return Checked(ids, digests, sizes, labels, np.ones(len(ids), np.int32), content, facts)

    def _tokenised(self, texts: list[Any]) -> tuple[_Content, np.ndarray, _Facts]:
        kinds = set(map(type, texts))
        if np.ndarray in kinds:
            if len(kinds) > 1:
                raise _mixed_texts()
            rows = Ragged.of(texts)
            facts = _Facts(False, int(rows.ids.max()), int(rows.lengths.max()))
            return _Content(None, rows), rows.lengths, facts
        column = pa.array(texts, pa.large_binary()).view(pa.large_string())
        tokens = None
        if self._definition:
            sizes = tokenizers.pretrained(self._definition).encode(column, None).lengths
        elif self._kind is None:
            sizes = pc.utf8_length(column).to_numpy()
        else:
            tokens = tokenizers.split(self._kind, column)
            sizes = tokens.rows.lengths
        return _Content(column, tokens), sizes, _Facts(bool(texts), None, int(sizes.max(initial=0)))

    def survey(self, content: _Content, chosen: np.ndarray) -> pa.Table:
        return content.tokens.counts(chosen)

    def settle(
        self, facts: list[_Facts], train_sizes: np.ndarray, surveys: Iterable[Any]
    ) -> Layout:
        largest_ids = [each.largest_id for each in facts if each.largest_id is not None]
        longest = max(each.longest for each in facts)
        if largest_ids:
            if any(each.has_texts for each in facts):
                raise _mixed_texts()
            return _layout(_GIVEN_IDS, self._max_length or longest, max(largest_ids) + 1)
        if self._kind is None:
            return _layout(None, None, None)
        usual = np.quantile(train_sizes, 0.99, method="higher") if len(train_sizes) else longest
        max_length = self._max_length or int(np.clip(usual, 1, _LONGEST_DEFAULT_LENGTH))
        if self._definition:
            size = len(tokenizers.pretrained(self._definition).vocabulary)
            return _layout(self._kind, max_length, size, {_DEFINITION: self._definition.encode()})
        if not len(train_sizes):
            raise OptionError(
                "The vocabulary is fitted on the train split, and this source has none. Say which "
                'file to train on, as in path={"train": "dev.txt", "test": "test.txt"}.'
            )
        vocabulary = tokenizers.fit_vocabulary(surveys, self._max_tokens)
        assets = {_VOCABULARY: json.dumps(vocabulary, ensure_ascii=False).encode()}
        return _layout(self._kind, max_length, len(vocabulary), assets)

    def columns(self, checked: Checked, labels: np.ndarray, layout: Layout) -> dict[str, pa.Array]:
        texts, tokens = checked.content
        columns = {"label": pa.array(labels)}
        if texts is not None:
            columns["text"] = texts
            tokenizer = _tokenizer(layout.description["tokenizer"], layout.assets.__getitem__)
            if isinstance(tokenizer, FittedTokenizer):
                tokens = tokenizer.look_up(tokens, layout.description["max_length"])
            elif tokenizer:
                tokens = tokenizer.encode(texts, layout.description["max_length"])
        if tokens is not None:
            # Raw bytes parse and pad in one op, several times faster than a list of varints.
            columns["tokens"] = binary_column(tokens.ids.astype("<i4"), offsets_of(tokens.lengths))
        return columns

    def tfds_features(self, layout: Layout, num_classes: int) -> dict[str, Any]:
        features = {"label": writing.tfds_label(num_classes)}
        if layout.description["tokenizer"] != _GIVEN_IDS:
            features["text"] = writing.tfds_text()
        if layout.description["tokenizer"] is not None:
            features["tokens"] = writing.tfds_tensor([-1], "int32", "bytes")
        return features

    def statistics(
        self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray, layout: Layout
    ) -> dict[str, Any]:
        max_length = layout.description["max_length"]
        return {
            "median_length": int(np.median(sizes)),
            "longest": int(sizes.max()),
            "share_cut": float(np.mean(sizes > max_length)) if max_length else 0.0,
        }


class TextForm(Form):
    options = frozenset({"label_mode", "length_buckets"})

    @property
    def max_length(self) -> int | None:
        """The width of a batch; None for raw strings."""
        return self.layout["max_length"]

    @functools.cached_property
    def tokenizer(self) -> FittedTokenizer | PretrainedTokenizer | None:
        return _tokenizer(self.layout["tokenizer"], self.store.asset)

    @property
    def pad_id(self) -> int:
        return self.layout["pad_id"]

    @property
    def input_field(self) -> Field:
        return Field((), object) if self.max_length is None else Field((self.max_length,), np.int32)

    def parse(self, serialized: Any, whole: bool = False) -> dict[str, Any]:
        is_ids = self.layout["tokenizer"] == _GIVEN_IDS
        return _parse_strings(serialized, "id", "tokens" if is_ids else "text")

    @property
    def has_rows(self) -> bool:
        return True

    def parse_rows(self, serialized: Any) -> dict[str, Any]:
        import tensorflow as tf

        name = "text" if self.max_length is None else "tokens"
        parsed = _parse_strings(serialized, name)
        inputs = parsed[name]
        if self.max_length is not None:
            inputs = tf.io.decode_raw(inputs, tf.int32, fixed_length=4 * self.max_length)
            if self.pad_id:
                is_token = tf.sequence_mask(tf.strings.length(parsed[name]) // 4, self.max_length)
                inputs = tf.where(is_token, inputs, self.pad_id)
        return {"input": inputs, "label": tf.cast(parsed["label"], tf.int32)}

    def examples(self, parsed: Arrays) -> list[Example]:
        if "text" in parsed:
            texts = [text.decode() for text in parsed["text"]]
        else:
            texts = [np.frombuffer(tokens, "<i4").copy() for tokens in parsed["tokens"]]
        rows = zip(parsed["id"], texts, parsed["label"].tolist(), strict=True)
        return [{"id": name.decode(), "text": text, "label": label} for name, text, label in rows]

    def inputs(self, texts: Sequence[Any]) -> np.ndarray:
        """What the model gets for these texts: padded ids, or strings without a tokenizer."""
        if self.layout["tokenizer"] == _GIVEN_IDS and self.max_length:
            if any(isinstance(text, str) for text in texts):
                raise _no_vocabulary()
            return Ragged.of(texts).padded(self.max_length, self.pad_id)
        for text in texts:
            if not isinstance(text, str):
                raise OptionError(f"A text must be a str. Received: {brief(text)}.")
        if self.tokenizer is None or self.max_length is None:
            return np.array(texts, object)
        column = pa.array([text.encode(errors="replace") for text in texts], pa.large_binary())
        rows = self.tokenizer.encode(column.view(pa.large_string()), self.max_length)
        return rows.padded(self.max_length, self.pad_id)

    def decode(self, ids: Sequence[int]) -> str:
        if self.tokenizer is None:
            raise _no_vocabulary()
        size = len(self.tokenizer.vocabulary)
        for number in ids:
            if not 0 <= number < size:
                raise OptionError(f"Token ids run from 0 to {size - 1}. Received: {number}.")
        return self.tokenizer.decode(ids)


def _parse_strings(serialized: Any, *names: str) -> dict[str, Any]:
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], tf.string) for name in names}
    features["label"] = tf.io.FixedLenFeature([], tf.int64)
    return dict(tf.io.parse_example(serialized, features))


def _checked_text(text: Any) -> bytes | np.ndarray:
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
            raise Unusable("bad text", f"{message} Give one of those.")
        if ids.size:
            return ids.astype(np.int32)
    elif text is not None and text == text:  # NaN is how pandas leaves a cell empty.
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
