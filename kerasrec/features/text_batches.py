"""The forms in which texts reach a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays, Batcher, Field, Getters, active_steps, strings
from kerasrec.features.sample import Caption, Sample
from kerasrec.features.tokenizers import Joined, PretrainedTokenizer, Ragged


class _TokenBatcher(Batcher):
    """What the forms share: buckets by length, and a place in a sample."""

    is_as_stored = True

    def __init__(self, feature: Any, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        # Only a user's function can change a text. Otherwise the stored ids are final.
        has_function = any(step.is_function for step in active_steps(options))
        self._uses_stored_ids = bool(feature.max_length) and not has_function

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

    def as_served(self, arrays: Arrays, is_sized: bool) -> Any:
        """`finish` and `narrowed` in NumPy. Strings are bytes, as those of a tensor are."""
        if self.feature.max_length is None:
            encoded = np.frompyfunc(str.encode, 1, 1)
            return self.finish({name: encoded(arrays[name]) for name in self.fields})
        if not (self.options.length_buckets and is_sized):
            return self.finish(arrays)
        longest = len(np.trim_zeros(self._is_used(self.finish(arrays)).any(axis=0), "b"))
        widths = _widths(self.options.length_buckets, self.feature.max_length)
        width = widths[np.searchsorted(widths, longest)]
        return self.finish({name: arrays[name][:, :width] for name in self.fields})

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
        if self._uses_stored_ids and not isinstance(values[0], str):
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


class DictBatcher(_TokenBatcher):
    """The dict that KerasHub's backbones take. One text is all segment 0, which BERT asks for."""

    _num_texts = 1

    def __init__(self, feature: Any, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        self._check_room()
        dtypes: dict[str, Any] = {"token_ids": np.int32, "padding_mask": np.bool_}
        if options.input_format == "dict":
            dtypes["segment_ids"] = np.int32
        self._field_names = {key: f"{self.name}.{key}" for key in dtypes}
        shape = (feature.max_length,)
        self.fields = self._as_fields({key: Field(shape, dtype) for key, dtype in dtypes.items()})

    def _check_room(self) -> None:
        feature, tokenizer = self.feature, self.feature.tokenizer
        subject = f'{feature.lead}input_format="{self.options.input_format}"'
        if feature.max_length is None:
            raise OptionError(
                f"{subject} needs token ids, and `tokenizer` is None. Choose a tokenizer, or leave "
                "`input_format` out for a model that takes strings."
            )
        least = self._num_texts
        if isinstance(tokenizer, PretrainedTokenizer):
            least += tokenizer.special_counts[self._num_texts - 1]
        if feature.max_length < least:
            raise OptionError(
                f"{subject} needs a `max_length` of at least {least}, for a token of each text and "
                f"any that the tokenizer adds. Received: {feature.max_length}."
            )

    def _as_fields(self, parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: parts[key] for key, name in self._field_names.items()}

    @property
    def _stored_keys(self) -> tuple[str, ...]:
        """The record key of the ids, and that of the segments if it has any."""
        return (self.feature.tokens_key,)

    def _texts(self, example: Example) -> Any:
        return example[self.name]

    def _tokenize(self, texts: Sequence[Any]) -> Joined:
        tokens = self.feature.tokenize(texts, self.feature.max_length)
        return Joined(tokens, tokens._replace(ids=np.zeros_like(tokens.ids)))

    def spec(self, for_rows: bool) -> dict[str, Any]:
        return strings(*self._stored_keys) if self._uses_stored_ids else self.feature.spec()

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        tokens, *segments = (parsed[key] for key in self._stored_keys)
        ids = _padded_ids(tokens, self.feature)
        parts = {"token_ids": ids, "padding_mask": _mask(tokens, self.feature)}
        if not segments:
            return self._as_fields(parts | {"segment_ids": tf.zeros_like(ids)})
        narrow = tf.io.decode_raw(segments[0], tf.uint8, fixed_length=self.feature.max_length)
        return self._as_fields(parts | {"segment_ids": tf.cast(narrow, tf.int32)})

    def getters(self, parsed: Arrays) -> Getters:
        if not self._uses_stored_ids:
            return self.feature.getters(parsed)
        tokens, *segments = (parsed[key] for key in self._stored_keys)

        def stored(position: int) -> tuple[np.ndarray, np.ndarray]:
            ids = np.frombuffer(tokens[position], "<i4")
            return ids, np.frombuffer(segments[0][position], "u1") if segments else 0 * ids

        return {self.name: stored}

    def collate(self, examples: Sequence[Example]) -> Arrays:
        # Only what was stored comes as ids with their segments.
        if not (self._uses_stored_ids and isinstance(examples[0][self.name], tuple)):
            return self._padded(self._tokenize([*map(self._texts, examples)]))
        ids, segments = zip(*(example[self.name] for example in examples), strict=True)
        return self._padded(Joined(Ragged.of(ids), Ragged.of(segments)))

    def _padded(self, joined: Joined) -> Arrays:
        width = self.feature.max_length
        return self._as_fields(
            {
                "token_ids": joined.tokens.padded(width, self.feature.pad_id),
                # From the lengths, since a text may hold the very id that pads.
                "padding_mask": np.arange(width) < joined.tokens.lengths[:, None],
                "segment_ids": joined.segments.padded(width, 0),
            }
        )

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        return {key: tensors[name] for key, name in self._field_names.items()}

    def encode(self, texts: Sequence[Any]) -> Arrays:
        return self.finish(self._padded(self._tokenize(texts)))

    def _is_used(self, batch: Any) -> Any:
        return batch["padding_mask"]

    def read_back(self, value: Any, stored: Example) -> Sample:
        ids = value["token_ids"][value["padding_mask"]]
        sample = _sample_of(ids, self.feature)
        if self._is_stored(ids, stored):
            sample.text = stored[self.name]
        return sample

    def _is_stored(self, ids: np.ndarray, stored: Example) -> bool:
        """After a step, or in a streamed order, the stored text is not what the model got."""
        if not isinstance(stored.get(self.name), str):
            return False
        return np.array_equal(self._tokenize([self._texts(stored)]).tokens.ids, ids)


class JoinedBatcher(DictBatcher):
    """The same dict for a pair, whose two texts share a row."""

    _num_texts = 2

    @property
    def _stored_keys(self) -> tuple[str, ...]:
        return self.feature.joined_keys

    def _texts(self, example: Example) -> Any:
        return [example[side.name] for side in self.feature.sides]

    def _tokenize(self, texts: Sequence[Any]) -> Joined:
        return self.feature.join(texts)

    def read_back(self, value: Any, stored: Example) -> Sample:
        """The row is shown in two parts where its segments part it."""
        ids = value["token_ids"][value["padding_mask"]]
        is_second = value.get("segment_ids", 0 * ids)[: len(ids)] > 0
        sample = _sample_of(ids[~is_second], self.feature)
        sample.pair = _sample_of(ids[is_second], self.feature) if is_second.any() else None
        if self._is_stored(ids, stored):
            sample.pair = sample.pair or Sample()
            sample.text, sample.pair.text = self._texts(stored)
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
