"""The forms in which texts reach a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays, Batcher, Field, Getters, active_steps, strings
from kerasrec.features.sample import Caption, Sample
from kerasrec.features.tokenizers import Ragged


class _TokenBatcher(Batcher):
    """What the forms share: buckets by length, and a place in a sample."""

    is_as_stored = True

    def buckets(self, sizes: np.ndarray) -> np.ndarray | None:
        self._widths = _widths(self.options.length_buckets, self.feature.max_length)
        return np.searchsorted(self._widths[:-1], sizes).astype(np.uint16)

    def _is_used(self, batch: Any) -> Any:
        """Which places of a finished batch are no padding."""
        return batch != self.feature.pad_id

    def narrowed(self, batch: Any) -> Any:
        import tensorflow as tf

        is_used = tf.reduce_any(self._is_used(batch), axis=0)
        longest = tf.reduce_max(tf.cast(is_used, tf.int32) * (tf.range(self._widths[-1]) + 1))
        width = tf.gather(self._widths, tf.searchsorted(self._widths, [longest])[0])
        return tf.nest.map_structure(lambda rows: rows[:, :width], batch)

    def read_back(self, value: Any, stored: Example) -> Sample:
        """The texts, tokens and ids of one example's share of a batch."""
        raise NotImplementedError

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        for value, sample in zip(values, samples, strict=True):
            own = self.read_back(value, sample.stored)
            if sample.pictures or (sample.text, sample.ids, sample.pair) != (None, None, None):
                words = " | ".join(filter(None, map(_words, filter(None, [own, own.pair]))))
                sample.captions.append(Caption(self.feature.lead, words, "(no font)"))
            else:
                sample.text, sample.tokens, sample.ids = own.text, own.tokens, own.ids
                sample.pair = own.pair


class TextBatcher(_TokenBatcher):
    """One array of ids, or of strings."""

    def __init__(self, feature: Any, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        width = feature.max_length
        self.fields = {self.name: Field((width,), np.int32) if width else Field((), object)}
        # Only a user's function can change a text. Otherwise the stored ids are final.
        self._uses_stored_ids = bool(width) and not any(
            s.is_function for s in active_steps(options)
        )

    def spec(self, for_rows: bool) -> dict[str, Any]:
        return strings(self.feature.tokens_key) if self._uses_stored_ids else self.feature.spec()

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        if self.feature.max_length is None:
            return {self.name: parsed[self.name]}
        return {self.name: _padded_ids(parsed[self.feature.tokens_key], self.feature)}

    def getters(self, parsed: Arrays) -> Getters:
        if self._uses_stored_ids:
            return {self.name: self.feature.stored_ids(parsed)}
        return self.feature.getters(parsed)

    def collate(self, examples: Sequence[Example]) -> Arrays:
        values, feature = [example[self.name] for example in examples], self.feature
        if self._uses_stored_ids:
            return {self.name: Ragged.of(values).padded(feature.max_length, feature.pad_id)}
        return {self.name: feature.encode(values)}

    def read_back(self, value: Any, stored: Example) -> Sample:
        feature, text = self.feature, stored.get(self.name)
        if isinstance(value, bytes):
            return Sample(text=value.decode())
        sample = _sample_of(value[: len(np.trim_zeros(value != feature.pad_id, "b"))], feature)
        # After a step, or in a streamed order, the stored text is not what the model got.
        if sample.tokens and text:
            is_same = np.array_equal(feature.encode([text])[0, : len(value)], value)
            sample.text = text if is_same else sample.text
        return sample


class PairBatcher(_TokenBatcher):
    """A tuple of two arrays of the same width."""

    def __init__(self, feature: Any, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        self._first, self._second = (TextBatcher(side, options) for side in feature.sides)
        self.fields = self._first.fields | self._second.fields

    def spec(self, for_rows: bool) -> dict[str, Any]:
        return self._first.spec(for_rows) | self._second.spec(for_rows)

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        return self._first.rows(parsed) | self._second.rows(parsed)

    def getters(self, parsed: Arrays) -> Getters:
        return self._first.getters(parsed) | self._second.getters(parsed)

    def collate(self, examples: Sequence[Example]) -> Arrays:
        return self._first.collate(examples) | self._second.collate(examples)

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        return tensors[self._first.name], tensors[self._second.name]

    def buckets(self, sizes: np.ndarray) -> np.ndarray | None:
        self._widths = _widths(self.options.length_buckets, self.feature.max_length)
        # A size counts both texts, so a pair that fits a width has up to twice that size.
        limits = sorted({width * n // 2 for width in self._widths[:-1] for n in (2, 3, 4)})
        return np.searchsorted(limits, sizes).astype(np.uint16)

    def _is_used(self, batch: Any) -> Any:
        return super()._is_used(batch[0]) | super()._is_used(batch[1])

    def read_back(self, value: Any, stored: Example) -> Sample:
        sample = self._first.read_back(value[0], stored)
        sample.pair = self._second.read_back(value[1], stored)
        return sample


def _padded_ids(tokens: Any, feature: Any) -> Any:
    """Rows of ids from a tensor of their stored bytes."""
    import tensorflow as tf

    ids = tf.io.decode_raw(tokens, tf.int32, fixed_length=4 * feature.max_length)
    return tf.where(_mask(tokens, feature), ids, feature.pad_id) if feature.pad_id else ids


def _mask(tokens: Any, feature: Any) -> Any:
    import tensorflow as tf

    return tf.sequence_mask(tf.strings.length(tokens) // 4, feature.max_length)


def _sample_of(row: np.ndarray, feature: Any) -> Sample:
    ids = row.tolist()
    if feature.tokenizer is None:
        return Sample(ids=ids)
    tokens = [feature.tokenizer.vocabulary[number] for number in ids]
    return Sample(text=feature.decode(ids), tokens=tokens, ids=ids)


def _words(sample: Sample) -> str:
    return " ".join(map(str, sample.ids or ())) if sample.text is None else sample.text


def _widths(buckets: bool | list[int], max_length: int | None) -> list[int]:
    """The widths that a batch may have. Few, since a compiled model is traced for each."""
    if max_length is None:
        raise OptionError("`length_buckets` needs token ids, and `tokenizer` is None.")
    wanted = (
        buckets if isinstance(buckets, list) else [8 << n for n in range(max_length.bit_length())]
    )
    return sorted({width for width in wanted if width < max_length} | {max_length})
