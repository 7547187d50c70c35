"""A batch as the model gets it, and the plain form of any dataset from `load`."""

import collections
import concurrent.futures
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError
from kerasrec.evaluation.frames import Frame, Frames
from kerasrec.evaluation.originals import original_sizes
from kerasrec.features.feature import Arrays, Fitted, strings
from kerasrec.features.reading import example_maker, parse_example
from kerasrec.interop.warning_place import once_for
from kerasrec.pipeline.loader import Loader
from kerasrec.pipeline.preprocessor import Preprocessor, preprocessor_of

if TYPE_CHECKING:
    from kerasrec.pipeline.batching import Pipeline

Item, Result = TypeVar("Item"), TypeVar("Result")


class Batch(NamedTuple):
    """Some examples in order, with no padding.

    Attributes:
        inputs: NumPy arrays, in the structure that the model takes.
        frames: For each example, where its first image lay, if a target lies on that.
        numbers: Each example's record in the store, if it is stored.
        truths: Each example's stored targets, as `examples()` gives them, if they were asked for.
    """

    ids: Sequence[str]
    inputs: Any
    frames: Sequence[Frame] = ()
    numbers: Sequence[int] = ()
    truths: Sequence[Example] = ()


def mapped(function: Callable[[Any], Any], inputs: Any) -> Any:
    """The same dicts and tuples, with a function applied to each array."""
    if isinstance(inputs, dict):
        return {key: mapped(function, each) for key, each in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(mapped(function, each) for each in inputs)
    return function(inputs)


def in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads, which work at most one item each ahead of the reader."""
    pool = concurrent.futures.ThreadPoolExecutor(threads, "kerasrec")
    waiting: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def loaded_pipeline(dataset: Any, like: Any = None) -> "Pipeline":
    """The pipeline of a dataset from `load`, which must agree with `like` if that is given."""
    from kerasrec.pipeline.datasets import pipeline_of

    pipeline = pipeline_of(dataset)
    if pipeline is None:
        raise OptionError(
            "This needs a dataset as `kerasrec.load` returned it, with nothing applied since: "
            "after `map`, `take` and the like, the ids and the original sizes are unknown. Move a "
            "`map` into `preprocess` or into the model, which may be a function such as "
            '`lambda x: model(x / 255)`, and take a part with split="validation[:100]". '
            f"Received: {type(dataset).__name__}."
        )
    if like is not None:
        _require_alike(preprocessor_of(dataset), preprocessor_of(like))
    return pipeline


def _require_alike(own: Preprocessor, other: Preprocessor) -> None:
    def facts(each: Preprocessor) -> dict[str, Any]:
        return {
            "classes": [feature.class_names for feature in each.features],
            "vocabulary": [feature.vocabulary for feature in each.features],
            "image size": [chain.size for chain in each.chains.values()],
            "steps": [repr(chain.steps) for chain in each.chains.values()],
        }

    theirs = facts(other)
    if differing := [name for name, value in facts(own).items() if value != theirs[name]]:
        raise OptionError(
            f"The dataset differs from `like` in its {' and '.join(differing)}. Pass `like=` to "
            "`load`, or give the source itself in place of the dataset."
        )


class PlainBatches:
    """Every example of a dataset's split once, in source order, as validation would get it.

    The sampler is left out, and with it all shuffling, sharding, dropping, repeating and balancing.

    Args:
        targets: What `targets_of` gave. They decide whether batches have `frames`.
        with_truths: Whether batches have the `truths` of these targets.
        is_read_again: Whether decoded examples are worth keeping, as the dataset's `cache` says.
    """

    def __init__(
        self,
        pipeline: "Pipeline",
        targets: Sequence[Any],
        *,
        with_truths: bool = False,
        is_read_again: bool = False,
    ) -> None:
        from kerasrec.pipeline.indexed import steps_per_block

        self._pipeline, self._scored = pipeline, targets if with_truths else ()
        self._reader, self._numbers = pipeline.reader, pipeline.numbers
        self._size = pipeline.options.batch_size
        self._block = steps_per_block(pipeline) * self._size
        self._loader = _plain_loader(pipeline, is_read_again)
        # This also tells the text its widths.
        self._is_bucketed = self._loader.buckets() is not None
        # Traced now, and not by every thread at once.
        _ = self._loader.traced_parse
        self._image: Fitted | None = None
        if any(each.lies_on_image for each in targets):
            self._image = image = targets[0].feature.image
            assert image is not None
            self._frames = Frames(self._loader.preprocessor.chains[image.name])
            self._originals = original_sizes(self._reader, self._reader.source)

    def __len__(self) -> int:
        """The number of examples."""
        return len(self._numbers)

    def __iter__(self) -> Iterator[Batch]:
        starts = range(0, len(self), self._block)
        for batches in in_order(self._batches, starts, self._loader.calls):
            yield from batches

    def _batches(self, start: int) -> list[Batch]:
        positions = np.arange(start, min(start + self._block, len(self)))
        numbers = self._numbers[positions]
        arrays = self._loader.load(positions, self._seeds(numbers))
        truths, frames = [], []
        for block in self._reader.store.blocks(numbers):
            parsed = self._reader.fetch(block, self._parse)
            truth = example_maker(parsed, (each.getters(parsed) for each in self._scored))
            truths += map(truth, range(len(block)))
            frames += self._frames_of(parsed, block)
        return [
            Batch(
                [each["id"] for each in truths[part]],
                self._inputs({name: rows[part] for name, rows in arrays.items()}),
                frames[part],
                numbers[part].tolist(),
                truths[part],
            )
            for part in (slice(at, at + self._size) for at in range(0, len(numbers), self._size))
        ]

    def _seeds(self, numbers: np.ndarray) -> np.ndarray | None:
        """Those of the first epoch, which are those of every epoch outside training."""
        return self._pipeline.seeds(0, numbers) if self._loader.is_random else None

    def _parse(self, records: Any) -> dict[str, Any]:
        spec = strings("id")
        for target in self._scored:
            spec |= target.spec()
        if self._image:
            key = f"{self._image.prefix}shape"
            spec[key] = self._image.spec()[key]
        return parse_example(records, spec)

    def _frames_of(self, parsed: Arrays, numbers: np.ndarray) -> list[Frame]:
        if self._image is None:
            return []
        stored = parsed[f"{self._image.prefix}shape"]
        originals = stored if self._originals is None else self._originals[numbers]
        return [*map(self._frames.of, stored, originals)]

    def _inputs(self, arrays: Arrays) -> Any:
        values = {}
        for batcher in self._loader.preprocessor.batchers:
            if not batcher.feature.entry.is_target:
                value = batcher.finish(arrays)
                is_narrowed = self._is_bucketed and batcher.name == self._reader.sized
                values[batcher.name] = batcher.narrowed(value) if is_narrowed else value
        return mapped(np.asarray, values if len(values) > 1 else next(iter(values.values())))


def _plain_loader(pipeline: "Pipeline", is_read_again: bool) -> Loader:
    """The dataset's own, where its cache is a help, and else one that does not train."""
    options, own = pipeline.options, pipeline.loader
    if not options.training and (is_read_again or own.cached == len(pipeline.numbers)):
        return own
    changes = {"training": False, "cache": options.cache if is_read_again else False}
    with once_for(pipeline.store.path):
        return Loader(pipeline.reader, pipeline.numbers, options.model_copy(update=changes))
