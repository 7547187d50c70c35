"""Two texts that share one vocabulary.

Any text task may hold pairs. A source asks for them with `{PAIRS: True}` in its `Plan.settings`,
which a `FileSource` gives from `settings()`, and then yields "text_pair" beside "text". A user's
builder asks by giving its first example a "text_pair".
"""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from kerasrec.augment.scene import Example, Scene
from kerasrec.core.errors import OptionError, brief
from kerasrec.core.problems import Problem, Unusable
from kerasrec.features import tokenizers
from kerasrec.features.feature import (
    Arrays,
    Column,
    Feature,
    Getters,
    Layout,
    Statistics,
    missing_key,
)
from kerasrec.features.labels import Labels
from kerasrec.features.text import FittedText, Text, TextFacts, as_strings, checked_text
from kerasrec.features.text_batches import JoinedBatcher, PairBatcher
from kerasrec.features.text_likeness import TextLikeness
from kerasrec.features.tokenizers import Joined, PretrainedTokenizer
from kerasrec.records import writing

# No option of a builder begins with an underscore, so none can be taken for this.
PAIRS = "_pairs"


class _Facts(NamedTuple):
    sides: tuple[TextFacts, TextFacts]
    # The size of the longer text of each pair.
    longer: np.ndarray


class FittedTextPair(FittedText):
    """Its sizes count both texts, as they are when joined.

    A record holds the ids of each text and also those of the two joined, since a tokenizer's own
    joining needs the whole texts and would be too slow for each epoch.
    """

    array_batcher, dict_batcher = PairBatcher, JoinedBatcher
    likenesses = (TextLikeness(side=0), TextLikeness(side=1))

    @property
    def joined_keys(self) -> tuple[str, str]:
        """Where a record holds each part of a `Joined`."""
        return f"{self.tokens_key}_joined", f"{self.prefix}segments"

    @functools.cached_property
    def sides(self) -> tuple[FittedText, FittedText]:
        first, second = (FittedText(self.entry, self.layout, (), self._read_asset) for _ in "ab")
        second.name, second.tokens_key = f"{first.name}_pair", f"{first.tokens_key}_pair"
        return first, second

    def to_records(self, content: Any, labels: Labels | None) -> dict[str, pa.Array]:
        first, second = self.sides
        columns = first.to_records(content[0], None) | second.to_records(content[1], None)
        if not self.max_length:
            return columns
        if isinstance(self.tokenizer, PretrainedTokenizer):
            joined = self.tokenizer.join(content[0].texts, content[1].texts, self.max_length)
        else:
            whole = [self.ids_of(side, None) for side in content]
            joined = tokenizers.join(whole[0], whole[1], self.max_length)
        stored = joined.tokens.as_column("<i4"), joined.segments.as_column("u1")
        return columns | dict(zip(self.joined_keys, stored, strict=True))

    def join(self, pairs: Sequence[Any]) -> Joined:
        """What `to_records` would store for these pairs."""
        first, second = ([pair[side] for pair in pairs] for side in (0, 1))
        width = self.layout["max_length"]
        if isinstance(self.tokenizer, PretrainedTokenizer):
            return self.tokenizer.join(as_strings(first), as_strings(second), width)
        return tokenizers.join(self.tokenize(first, None), self.tokenize(second, None), width)

    def tfds_features(self) -> dict[str, Any]:
        features = self.sides[0].tfds_features() | self.sides[1].tfds_features()
        if self.max_length:
            for key, dtype in zip(self.joined_keys, ("int32", "uint8"), strict=True):
                features[key] = writing.tfds_tensor([-1], dtype, "bytes")
        return features

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        longer = np.concatenate([each.longer[chosen] for each, chosen in facts])
        joined, apart = super().summarise(facts, sizes), super().summarise(facts, longer)
        return joined | {"share_cut": apart["share_cut"], "share_cut_joined": joined["share_cut"]}

    def spec(self) -> dict[str, Any]:
        return self.sides[0].spec() | self.sides[1].spec()

    def getters(self, parsed: Arrays) -> Getters:
        return self.sides[0].getters(parsed) | self.sides[1].getters(parsed)

    def required_keys(self, example: Example) -> list[str]:
        return [side.name for side in self.sides]

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        for side in self.sides:
            side.accept(before, after, scene)

    def encode(self, texts: Sequence[Any]) -> Any:
        return tuple(side.encode([pair[n] for pair in texts]) for n, side in enumerate(self.sides))

    def as_batch(self, given: Any) -> list[Any]:
        is_one = isinstance(given, tuple) and any(isinstance(each, str) for each in given)
        pairs = [given] if is_one else super().as_batch(given)
        for pair in pairs:
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise OptionError(
                    'This dataset holds pairs, so give a list such as [("one text", "another")]. '
                    f"Received: {brief(pair)}."
                )
        return pairs

    def decode_given(self, ids: Any) -> Any:
        if not (isinstance(ids, tuple) and len(ids) == 2 and np.iterable(ids[0])):
            return super().decode_given(ids)
        first, second = map(super().decode_given, ids)
        return (first, second) if isinstance(first, str) else list(zip(first, second, strict=True))

    def remark(self, statistics: Statistics) -> list[str]:
        joined = f" ({statistics['share_cut_joined']:.1%} if joined)"
        return ["each a pair", *(remark + joined for remark in super().remark(statistics))]

    @property
    def _unit(self) -> str:
        return f"{super()._unit} in a pair"

    def figures(self, statistics: Statistics) -> dict[str, str]:
        joined = {"cut if joined": f"{statistics['share_cut_joined']:.2%}"}
        return super().figures(statistics) | (joined if self.max_length else {})


class TextPair(Text):
    """Two texts with one vocabulary, given under the feature's name and under NAME_pair.

    A batch holds a tuple of two `int32 [B, max_length]`, or of strings if `tokenizer` is None.
    `input_format="dict"` joins the two.

    Args:
        tokenizer: "word", "char", "hf:NAME" for a Hugging Face tokenizer, or None.
        max_tokens: The most ids in a fitted vocabulary.
        max_length: The width of a batch. By default 99% of the train pairs fit when they are
            joined, up to 512.

    Example:
        ```python
        inputs = {"question": kerasrec.features.TextPair()}  # It reads "question_pair" too.
        ```
    """

    fitted_class = FittedTextPair

    def keys(self) -> tuple[str, ...]:
        return self.name, f"{self.name}_pair"

    def join(self, features: Sequence[Feature]) -> None:
        super().join(features)
        self._all_keys = [key for each in features for key in each.keys()]  # noqa: SIM118
        self._second = copy.copy(self)
        self._second.name = key = self.keys()[1]
        if self._all_keys.count(key) > 1:
            raise OptionError(
                f"`{self.name}` reads its second text from {key!r}, which is also the name of a "
                "feature. Rename one of them."
            )

    def snapshot(self, example: Example) -> int:
        return super().snapshot(example) + Text.snapshot(self._second, example)

    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        return self._checked(example, self.name), self._checked(example, self._second.name)

    def _checked(self, example: Example, key: str) -> bytes | np.ndarray:
        if key not in example:
            raise missing_key(example, key, self._all_keys)
        try:
            return checked_text(example[key])
        except Unusable as fault:
            raise Unusable(fault.kind, f"`{key}`: {fault.message}") from None

    def explain(self, example: Example, fault: Unusable) -> str:
        return fault.message

    def digests(self, values: list[Any]) -> Iterable[int]:
        digest = xxhash.xxh3_64_intdigest
        return (digest(second, seed=digest(first)) for first, second in values)

    def collect(self, values: list[Any]) -> Column:
        first, second = (Text.collect(self, [pair[side] for pair in values]) for side in (0, 1))
        assert first.sizes is not None and second.sizes is not None
        sizes = first.sizes + second.sizes
        if self._definition and first.facts.has_texts:
            alone, in_pair = tokenizers.pretrained(self._definition).special_counts
            sizes += in_pair - 2 * alone
        # Given ids are kept whole by default, also when they are joined.
        sides = first.facts._replace(longest=int(sizes.max(initial=0))), second.facts
        longer = np.maximum(first.sizes, second.sizes).astype(np.uint32)
        return Column((first.content, second.content), _Facts(sides, longer), sizes)

    def tally(self, content: Any, chosen: np.ndarray) -> pa.Table:
        return pa.concat_tables(Text.tally(self, side, chosen) for side in content)

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        return [
            (kind, f"`{key}`: {message}")
            for side, key in enumerate(self.keys())
            for kind, message in Text.doubts(self, [each.sides[side] for each in facts])
        ]

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        return super().fit([side for each in facts for side in each.sides], train_sizes, tallies)
