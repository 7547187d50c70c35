"""Batches of images, with whatever targets their task has."""

from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np

from kerasrec.augment.chain import Chain, size_given
from kerasrec.core.errors import OptionError
from kerasrec.pipeline.cache import DiskSpace, ExampleCache
from kerasrec.pipeline.loader import Loader
from kerasrec.pipeline.options import PipelineOptions
from kerasrec.tasks.image_records import ImageForm
from kerasrec.tasks.task import Arrays, Example, Field

_LARGEST_KEPT_SIDE = 1024


class ImageLoader(Loader):
    """Caches finished rows, or where a step is random, examples as that step finds them."""

    form: ImageForm

    def __init__(self, form: ImageForm, numbers: np.ndarray, options: PipelineOptions) -> None:
        super().__init__(form, numbers, options)
        # Batches are made in parallel, so OpenCV's own threads would only fight them for cores.
        cv2.setNumThreads(1)
        self._is_flat = form.layout["channels"] is None
        if self._is_flat and (
            options.augment or options.preprocess or options.image_size or options.channels
        ):
            raise OptionError(
                "These images are flat vectors, so they cannot be resized or augmented. Pass "
                "`image_shape=`, or give arrays of shape (height, width, channels)."
            )
        stored = tuple(form.layout["shape"] or ())
        self._channels = options.channels or form.layout["channels"]
        size = (1, 1) if self._is_flat else self._size(stored)
        shape = stored if self._is_flat else (*size, self._channels)
        self.chain = Chain(
            options.augment,
            options.preprocess,
            training=bool(options.training),
            size=size,
            resize=options.resize or form.default_resize,
            num_classes=form.num_classes,
            has_boxes=form.has_boxes,
            object_fields=[name for name in form.object_fields if name in options.extra_fields],
            class_names=form.store.manifest.class_names,
            statistics=[split.statistics for split in form.store.manifest.splits.values()],
        )
        self.gives_floats = self.chain.float_output or form.layout["encoding"] == "float32"
        if self.gives_floats and options.dtype == "uint8":
            cause = "a step makes them floats" if self.chain.float_output else "they are floats"
            raise OptionError(f'dtype="uint8" cannot hold these images, as {cause}. Use "float32".')

        self.targets = form.targets(options, size, self.chain)
        self.fields = {"input": Field(shape, np.dtype(options.dtype)), **self.targets.fields}
        self.is_random = self.chain.is_random
        is_as_stored = self.chain.is_empty and shape == stored
        self.is_heavy = not (form.has_rows and is_as_stored)
        self.parse = form.parse if self.is_heavy else form.parse_rows
        self._made_dtype = np.dtype(options.dtype)
        self._example_cache: ExampleCache | None = None
        if options.cache and options.cache != "disk" and not self.is_random:
            self._made_dtype = np.dtype(np.float32 if self.gives_floats else np.uint8)
            self._cache_rows(self._made_dtype)
        elif options.cache and self.is_heavy and not self._is_flat:
            disk = DiskSpace(form.store.path) if options.cache == "disk" else None
            self._example_cache = ExampleCache(self._budget(), disk)

    def _size(self, stored: tuple[int, ...]) -> tuple[int, int]:
        options = self.options
        if given := options.image_size or size_given([*options.augment, *options.preprocess]):
            return given
        if stored and max(stored[:2]) <= _LARGEST_KEPT_SIDE:
            return stored[0], stored[1]
        return self.form.default_size, self.form.default_size

    def convert(self, parsed: Arrays, seeds: np.ndarray | None) -> Arrays:
        if not self.is_heavy:
            return parsed
        examples = self.prepared(parsed, lazy=not self.chain.mixes)
        return self.assemble(examples, seeds, self.partner_among(examples))

    @staticmethod
    def partner_among(examples: list[Example]) -> Callable[[np.random.Generator], Example]:
        """Where there is no random access, an example is mixed with others of its own block."""
        return lambda rng: examples[rng.integers(len(examples))]

    def load(self, positions: np.ndarray, seeds: np.ndarray | None) -> Arrays:
        if not self._example_cache and not self.chain.mixes:
            return super().load(positions, seeds)

        def partner(rng: np.random.Generator) -> Example:
            return self._examples([int(rng.integers(len(self.numbers)))])[0]

        return self.assemble(self._examples(positions.tolist()), seeds, partner)

    def prepared(self, parsed: Arrays, lazy: bool) -> list[Example]:
        """Examples after the leading fixed steps. With `lazy`, a JPEG may still be undecoded."""
        examples = self.form.decode(parsed, self._channels, self.options.extra_fields, lazy=True)
        if self._is_flat:
            return list(examples)
        # One at a time, so that a batch of large photos is never all decoded at once.
        prepared = map(self.chain.prepare, examples)
        return [each if lazy else _decoded(each) for each in prepared]

    def assemble(
        self,
        examples: list[Example],
        seeds: np.ndarray | None,
        partner: Callable[[np.random.Generator], Example],
    ) -> Arrays:
        images = self.buffers.empty((len(examples), *self.fields["input"].shape), self._made_dtype)
        if self._is_flat:
            images[:] = [example["image"] for example in examples]
        else:
            own_seeds = [0] * len(examples) if seeds is None else seeds.tolist()
            examples = self.chain.run(examples, own_seeds, images, partner)
        return {"input": images, **self.targets.collate(examples)}

    def element(self, tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        import tensorflow as tf

        images, targets = super().element(tensors)
        if self.options.data_format == "channels_first" and not self._is_flat:
            *leading, rows, columns, channels = range(len(images.shape))
            images = tf.transpose(images, [*leading, channels, rows, columns])
        return images, targets

    @property
    def cached(self) -> int:
        return self._example_cache.held if self._example_cache else super().cached

    def release(self) -> None:
        self._example_cache = None
        super().release()

    def _examples(self, positions: list[int]) -> list[Example]:
        cache = self._example_cache
        found = {position: cache and cache.get(position) for position in positions}
        if missing := [position for position, example in found.items() if not example]:
            parsed = self.form.fetch(self.numbers[missing], self.traced_parse)
            will_keep = cache is not None and not cache.is_full
            for position, example in zip(
                missing, self.prepared(parsed, not will_keep), strict=True
            ):
                found[position] = example
                if cache and will_keep:
                    cache.offer(position, example)
        return [example for example in found.values() if example]


def _decoded(example: Example) -> Example:
    image = example["image"]
    return example if isinstance(image, np.ndarray) else {**example, "image": image[:, :]}
