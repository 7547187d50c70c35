"""Batches of images, with whatever targets their task has."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cv2
import numpy as np

from kerasrec.augment.chain import Chain, Partner, size_given
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.image_records import Decoder, ImageForm
from kerasrec.features.task import Arrays, Example, Field
from kerasrec.pipeline.cache import Budget, DiskSpace, ExampleCache
from kerasrec.pipeline.loader import Loader

_LARGEST_KEPT_SIDE = 1024
# Images being worked on may take this much beside the budget, so that a small one slows nothing.
_FREE_WORKING_BYTES = 64 << 20


class ImageLoader(Loader):
    """Caches finished rows, or where a step is random, examples as that step finds them.

    Examples are decoded one at a time, since a batch of large photos would take gigabytes.
    """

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
        budget = self._budget_less_work()
        if options.cache and options.cache != "disk" and not self.is_random:
            self._made_dtype = np.dtype(np.float32 if self.gives_floats else np.uint8)
            self._cache_rows(self._made_dtype, budget)
        elif options.cache and self.is_heavy and not self._is_flat:
            disk = DiskSpace(form.store.path) if options.cache == "disk" else None
            self._example_cache = ExampleCache(budget, disk)

    def _size(self, stored: tuple[int, ...]) -> tuple[int, int]:
        options = self.options
        if given := options.image_size or size_given([*options.augment, *options.preprocess]):
            return given
        if stored and max(stored[:2]) <= _LARGEST_KEPT_SIDE:
            return stored[0], stored[1]
        return self.form.default_size, self.form.default_size

    def _budget_less_work(self) -> Budget:
        """Sets `calls`, to fewer if their images would not fit, and returns what is left."""
        budget, each = self._budget(), self._bytes_in_hand()
        fitting = max((budget.size + _FREE_WORKING_BYTES) // each, 1)
        self.calls = self.options.parallelism or min(self._useful_calls(), fitting)
        self.working_bytes = max(self.calls * each - _FREE_WORKING_BYTES, 0)
        budget.take(1, self.working_bytes)
        return budget

    def _bytes_in_hand(self) -> int:
        """About what one call holds decoded. A few outsized images do not set it."""
        splits = self.form.store.manifest.splits.values()
        mean = max(split.statistics["pixels"] // split.num_examples for split in splits)
        largest = max(s.statistics["heights"][1] * s.statistics["widths"][1] for s in splits)
        depth = (self._channels or 1) * (4 if self.form.layout["encoding"] == "float32" else 1)
        if "masks" in self.options.extra_fields:
            depth += max(s.statistics["num_boxes"] // s.num_examples + 1 for s in splits)
        steps = [*(self.options.augment if self.options.training else []), *self.options.preprocess]
        images = math.prod(step.partners + 1 for step in steps)
        return max(min(largest, 4 * mean) * depth * images, 1)

    def convert(self, parsed: Arrays, seeds: np.ndarray | None) -> Arrays:
        if not self.is_heavy:
            return parsed
        count, prepare = len(parsed["id"]), self.preparer(parsed)
        # Where there is no random access, an example is mixed with others of its own block.
        cache = ExampleCache(Budget(_FREE_WORKING_BYTES)) if self.chain.mixes else None

        def example(position: int) -> Example:
            found = cache.get(position) if cache else None
            return found or self._kept(cache, position, prepare(position))

        examples = map(example, range(count))
        return self.assemble(examples, count, seeds, lambda rng: example(int(rng.integers(count))))

    def preparer(self, parsed: Arrays) -> Decoder:
        """Gives examples after the leading fixed steps. A JPEG may still be undecoded."""
        decode = self.form.decoder(parsed, self._channels, self.options.extra_fields, lazy=True)
        return decode if self._is_flat else lambda position: self.chain.prepare(decode(position))

    def assemble(
        self, examples: Iterable[Example], count: int, seeds: np.ndarray | None, partner: Partner
    ) -> Arrays:
        images = self.buffers.empty((count, *self.fields["input"].shape), self._made_dtype)
        if self._is_flat:
            finished = list(examples)
            images[:] = [example["image"] for example in finished]
        else:
            own_seeds = [0] * count if seeds is None else seeds.tolist()
            finished = self.chain.run(examples, own_seeds, images, partner)
        return {"input": images, **self.targets.collate(finished)}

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

    def _made(self, positions: np.ndarray, seeds: np.ndarray | None) -> Arrays:
        if not self.is_heavy:
            return super()._made(positions, seeds)

        def partner(rng: np.random.Generator) -> Example:
            return next(self._examples([int(rng.integers(len(self.numbers)))]))

        return self.assemble(self._examples(positions.tolist()), len(positions), seeds, partner)

    def _examples(self, positions: list[int]) -> Iterator[Example]:
        cache = self._example_cache
        held = [cache.get(position) if cache else None for position in positions]
        fresh = self._fetched([p for p, found in zip(positions, held, strict=True) if not found])
        for position, found in zip(positions, held, strict=True):
            yield found or self._kept(cache, position, next(fresh))

    def _fetched(self, positions: list[int]) -> Iterator[Example]:
        for numbers in self.form.store.blocks(self.numbers[positions]):
            prepare = self.preparer(self.form.fetch(numbers, self.traced_parse))
            yield from map(prepare, range(len(numbers)))

    def _kept(self, cache: ExampleCache | None, position: int, example: Example) -> Example:
        example = cache.offer(position, example) if cache else example
        # A mixing step may draw an image several times.
        return decoded(example) if self.chain.mixes else example


def decoded(example: Example) -> Example:
    image = example["image"]
    return example if isinstance(image, np.ndarray) else {**example, "image": image[:, :]}
