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
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.loader import Loader
from kerasrec.pipeline.preprocessor import Preprocessor, preprocessor_of

if TYPE_CHECKING:
    from kerasrec.interop.tf_maps import Map
    from kerasrec.pipeline.batching import Pipeline

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batch(NamedTuple):
    """Some examples in order, with no padding.

    Attributes:
        inputs: NumPy arrays, in the structure that the model takes.
        frames: For each example, where its first image lay, if a target lies on that.
        numbers: Each example's record in the store, if it is stored.
        truths: Each example's targets, as `examples()` gives them, if they were asked for.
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


def filled(inputs: Any, count: int, size: int) -> Any:
    """A batch of `count` rows, made up to `size` with repeats."""
    return mapped(lambda rows: rows if len(rows) >= size else rows[np.arange(size) % count], inputs)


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


def unmapped(dataset: Any) -> tuple[Any, Sequence["Map"]]:
    """The dataset as `load` returned it, and the functions that `map` has applied since."""
    from kerasrec.interop.tf_maps import maps_since
    from kerasrec.pipeline.datasets import pipeline_of

    origin, maps = maps_since(dataset, pipeline_of)
    if pipeline_of(origin) and any(each.is_random for each in maps):
        raise OptionError(
            "A `map` of this dataset draws random numbers, so it has no plain form. Give the "
            "dataset as it was before that `map`, or move the function to `augment`."
        )
    return origin, maps


def loaded_pipeline(dataset: Any, like: Any = None) -> "Pipeline":
    """The pipeline of a dataset from `load`, which must agree with `like` if that is given."""
    from kerasrec.pipeline.datasets import pipeline_of

    pipeline = pipeline_of(dataset)
    if pipeline is None:
        raise OptionError(
            "This needs a dataset as `kerasrec.load` returned it, with nothing applied since but "
            "`map`, `cache`, `prefetch`, `shuffle` and `repeat`. In any other, the ids and the "
            'original sizes are unknown. Take a part with split="validation[:100]", and set '
            f"`batch_size` in `load`. Received: {type(dataset).__name__}."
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
        maps: What `unmapped` gave. They are applied to each batch.
        with_truths: Whether batches have the `truths` of these targets.
        is_read_again: Whether decoded examples are worth keeping, as the dataset's `cache` says.
    """

    def __init__(
        self,
        pipeline: "Pipeline",
        targets: Sequence[Any],
        maps: Sequence["Map"] = (),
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
        self._maps = maps
        self._image: Fitted | None = None
        self._has_functions = any(step.is_function for step in pipeline.options.preprocess)
        self._without_functions: Loader | None = None
        if any(each.lies_on_image for each in targets):
            self._image = image = targets[0].feature.image
            assert image is not None
            self._frames = Frames(self._loader.preprocessor.chains[image.name])
            self._originals = original_sizes(self._reader, self._reader.source)
            if with_truths and self._has_functions:
                steps = [step for step in pipeline.options.preprocess if not step.is_function]
                self._without_functions = _other_loader(pipeline, cache=False, preprocess=steps)

    def __len__(self) -> int:
        """The number of examples."""
        return len(self._numbers)

    def __iter__(self) -> Iterator[Batch]:
        starts = range(0, len(self), self._block)
        for batches in in_order(self._batches, starts, self._loader.calls):
            yield from batches
        self._without_functions = None

    def _batches(self, start: int) -> list[Batch]:
        positions = np.arange(start, min(start + self._block, len(self)))
        numbers = self._numbers[positions]
        arrays = self._loader.load(positions, self._seeds(numbers))
        self._warn_of_relabelling(arrays, positions)
        truths: list[dict[str, Any]] = []
        frames = []
        for block in self._reader.store.blocks(numbers):
            parsed = self._reader.fetch(block, self._parse)
            truth = example_maker(parsed, (each.getters(parsed) for each in self._scored))
            truths += map(truth, range(len(block)))
            frames += self._frames_of(parsed, block)
        batches = []
        for part in (slice(at, at + self._size) for at in range(0, len(numbers), self._size)):
            inputs = self._served({name: rows[part] for name, rows in arrays.items()}, truths[part])
            ids = [each["id"] for each in truths[part]]
            batches.append(Batch(ids, inputs, frames[part], numbers[part].tolist(), truths[part]))
        return batches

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

    def _warn_of_relabelling(self, arrays: Arrays, positions: np.ndarray) -> None:
        """The true boxes and masks are the stored ones, since a batch has them at another size."""
        if (loader := self._without_functions) is None:
            return
        plain = loader.load(positions, self._seeds(self._numbers[positions]))
        for target in (each for each in self._scored if each.lies_on_image):
            key = target.feature.class_key
            if not np.array_equal(arrays[key], plain[key]):
                self._without_functions = None
                warn(
                    f"A function in `preprocess` changes `{target.name}`, and the scores are "
                    "against the stored ones. To merge or drop classes, use `class_map`."
                )

    def _served(self, arrays: Arrays, truths: Sequence[Example]) -> Any:
        """The model's inputs. Where the user's code has changed a target, `truths` follow it."""
        maker, count = self._loader.preprocessor, len(truths)
        has_targets = bool(self._maps or (self._scored and self._has_functions))
        values: dict[str, Any] = dict.fromkeys(each.name for each in maker.batchers)
        for batcher in maker.batchers:
            if has_targets or not batcher.feature.entry.is_target:
                value = batcher.finish(arrays)
                is_narrowed = self._is_bucketed and batcher.name == self._reader.sized
                value = batcher.narrowed(value) if is_narrowed else value
                values[batcher.name] = mapped(np.asarray, value)
        element = maker.packed(values)
        if self._maps:
            element = self._after_maps(element, count)
        inputs, *rest = element if isinstance(element, tuple) else [element]
        for target in self._scored if has_targets and rest else ():
            served = target.part_of(rest[0])
            for truth, new in zip(truths, target.truths_in(served, values[target.name])):  # noqa: B905
                truth[target.name] = new
        return inputs

    def _after_maps(self, element: Any, count: int) -> Any:
        # With `drop_remainder`, a map was traced for full batches only.
        element = filled(element, count, self._size)
        try:
            for function in self._maps:
                element = function(element)
            return mapped(lambda rows: np.asarray(rows)[:count], element)
        except Exception as error:
            raise OptionError(
                "A `map` of this dataset fails on its plain batches, or gives something other than "
                "dense arrays with a row for each example. Give the dataset as it was before the "
                f"`map`, and a function as the model. {type(error).__name__}: {str(error)[:300]}"
            ) from error


def _plain_loader(pipeline: "Pipeline", is_read_again: bool) -> Loader:
    """The dataset's own, where its cache is a help, and else one that does not train."""
    options, own = pipeline.options, pipeline.loader
    is_worth_keeping = is_read_again or options.cache == "persistent"
    if not options.training and (is_worth_keeping or own.cached == len(pipeline.numbers)):
        return own
    return _other_loader(pipeline, cache=options.cache if is_worth_keeping else False)


def _other_loader(pipeline: "Pipeline", **changes: Any) -> Loader:
    options = pipeline.options.model_copy(update={"training": False, **changes})
    with once_for(pipeline.store.path):
        return Loader(pipeline.reader, pipeline.numbers, options)
