"""Batches of token ids or of raw strings."""

from typing import Any

import numpy as np

from kerasrec.augment.chain import check_text_steps, run_on_text
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.class_targets import ClassTargets
from kerasrec.features.task import Arrays
from kerasrec.features.text_classification import TextForm
from kerasrec.pipeline.loader import Loader


class TextLoader(Loader):
    form: TextForm

    def __init__(self, form: TextForm, numbers: np.ndarray, options: PipelineOptions) -> None:
        super().__init__(form, numbers, options)
        check_text_steps([*options.augment, *options.preprocess])
        self._steps = [*(options.augment if options.training else []), *options.preprocess]
        self.is_random = self.is_heavy = bool(self._steps)
        self.calls = options.parallelism or self._useful_calls()
        self.parse = form.parse if self._steps else form.parse_rows
        self.targets = ClassTargets(form.num_classes, options.label_mode)
        self.fields = {"input": form.input_field, **self.targets.fields}
        self._widths = _widths(options.length_buckets, form.max_length)
        # Raw strings need no decoding, and the store is already a mapped file.
        if options.cache not in (False, "disk") and form.max_length and not self._steps:
            self._cache_rows(np.int32, self._budget())

    def convert(self, parsed: Arrays, seeds: np.ndarray | None) -> Arrays:
        if seeds is None:
            return parsed
        pairs = zip(self.form.examples(parsed), seeds.tolist(), strict=True)
        examples = [run_on_text(self._steps, example, seed) for example, seed in pairs]
        inputs = self.form.inputs([example["text"] for example in examples])
        return {"input": inputs, **self.targets.collate(examples)}

    def buckets(self) -> np.ndarray | None:
        if not self._widths:
            return None
        lengths = self.form.store.index["size"][self.numbers]
        return np.searchsorted(self._widths[:-1], lengths).astype(np.uint16)

    def batched(self, dataset: Any) -> Any:
        import tensorflow as tf

        def narrowed(inputs: Any, targets: Any) -> tuple[Any, Any]:
            is_used = tf.reduce_any(inputs != self.form.pad_id, axis=0)
            longest = tf.reduce_max(tf.cast(is_used, tf.int32) * (tf.range(self._widths[-1]) + 1))
            width = tf.gather(self._widths, tf.searchsorted(self._widths, [longest])[0])
            return inputs[:, :width], targets

        return (
            dataset.map(tf.autograph.experimental.do_not_convert(narrowed))
            if self._widths
            else dataset
        )


def _widths(buckets: bool | list[int], max_length: int | None) -> list[int]:
    """The widths that a batch may have. Few, since a compiled model is traced for each."""
    if not buckets:
        return []
    if max_length is None:
        raise OptionError("`length_buckets` needs token ids, and `tokenizer` is None.")
    wanted = (
        [8 << power for power in range(max_length.bit_length())] if buckets is True else buckets
    )
    return sorted({width for width in wanted if width < max_length} | {max_length})
