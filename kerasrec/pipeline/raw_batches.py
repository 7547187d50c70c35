"""Makes a model's inputs from raw values, with neither a store nor TensorFlow."""

import io
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from kerasrec.augment.chain import StepError, run_without_image
from kerasrec.augment.scene import Dense, Example, Objects
from kerasrec.core.errors import OptionError, listed
from kerasrec.core.problems import Problem, Unusable
from kerasrec.features.feature import Arrays, Batcher
from kerasrec.features.given import GivenInputs, Sizes
from kerasrec.features.image import ImageBatcher
from kerasrec.features.multi_label import FittedMultiLabel
from kerasrec.features.schema import sized_name
from kerasrec.pipeline.batch_maker import BatchMaker

# A new input has no number to draw by, so a random step makes the same draws for every one.
SEED = 0
_ROWS_A_TASK = 4


class RawBatch(NamedTuple):
    """Row `n` of `inputs`, and `sizes[n]`, belong to the input at position `n`.

    Attributes:
        inputs: NumPy arrays in the structure that the model takes, or None if no input is usable.
            The row of an unusable input, and each row of padding, repeats a usable one.
        sizes: Those of the first image, or None if there is none or the input is unusable.
        problems: Why each unusable input is so, by its position.
    """

    inputs: Any
    sizes: list[Sizes | None]
    problems: dict[int, Problem]


class RawBatcher:
    """Threads may share it. Images are decoded and resized without the GIL."""

    def __init__(self, maker: BatchMaker) -> None:
        self._maker, self._given = maker, GivenInputs(maker.batchers)
        self._inputs = [each for each in maker.batchers if not each.feature.entry.is_target]
        self._targets = [each for each in maker.batchers if each.feature.entry.is_target]
        self._image = getattr(maker.features[0].image, "name", None)
        self._sized = sized_name([each.entry for each in maker.features])
        self.keys = self._given.keys

    def as_list(self, inputs: Any) -> list[Any]:
        return list(self.as_many(inputs))

    def as_many(self, inputs: Any) -> Iterable[Any]:
        """What a user gave, which may be one input by itself. Nothing is read yet."""
        if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):
            return list(inputs.to_dict("records"))
        first = self._inputs[0]
        if isinstance(inputs, Mapping) and _is_column(inputs.get(first.name), first):
            columns: dict[str, Any] = {
                key: inputs[key] for key in (*self.keys, "id") if key in inputs
            }
            if len({len(each) if isinstance(each, Sized) else -1 for each in columns.values()}) > 1:
                raise OptionError(f"The lists of {listed(columns)} must have one length.")
            rows = zip(*columns.values(), strict=True)
            return [dict(zip(columns, row, strict=True)) for row in rows]
        inputs = np.asarray(inputs)[()] if hasattr(inputs, "__array__") else inputs
        return [inputs] if self._is_alone(inputs) else inputs

    def _is_alone(self, given: Any) -> bool:
        first = self._inputs[0]
        if isinstance(given, str | bytes | bytearray | memoryview | Mapping):
            return True
        if hasattr(given, "read"):
            # An open file of texts gives its lines.
            return not (first.feature.is_text and isinstance(given, io.TextIOBase))
        if not isinstance(given, list | tuple | np.ndarray) or not len(given):
            return not np.iterable(given)
        if len(self.keys) > 1:
            is_row = isinstance(given, tuple) and len(given) == len(self.keys)
            is_nested = isinstance(given[0], Mapping | tuple) or _is_column(given[0], first)
            return is_row and not is_nested
        if isinstance(first, ImageBatcher):
            return isinstance(given, np.ndarray) and _is_one(given, first)
        are_numbers = isinstance(given[0], numbers.Real | list | np.ndarray)
        return are_numbers and not _is_column(given, first)

    def batch(
        self,
        inputs: Sequence[Any],
        ids: Sequence[str] | None = None,
        rows: int = 0,
        empty: Callable[..., np.ndarray] = np.empty,
        spread: Callable[..., Iterable[None]] = map,
    ) -> RawBatch:
        """Pads the batch to `rows`. A problem's place is the input's id, or else its path.

        `empty` gives the memory for images, and `spread` may be the `map` of a pool of threads.
        """
        fields, rows = self._maker.fields, max(rows, len(inputs))
        images = {n: empty((rows, *fields[n].shape), fields[n].dtype) for n in self._maker.chains}
        examples: dict[int, Example] = {}
        sizes: list[Sizes | None] = [None] * len(inputs)
        problems: dict[int, Problem] = {}

        def make_from(start: int) -> None:
            for row, given in enumerate(inputs[start : start + _ROWS_A_TASK], start):
                is_path = self._image and isinstance(given, str | os.PathLike)
                place = ids[row] if ids else os.fspath(given) if is_path else f"input {row}"
                slots = {name: array[row : row + 1] for name, array in images.items()}
                try:
                    examples[row], sizes[row] = self._checked(given, place, slots)
                except Unusable as fault:
                    problems[row] = Problem(place, fault.kind, fault.message)

        list(spread(make_from, range(0, len(inputs), _ROWS_A_TASK)))
        if not examples:
            return RawBatch(None, sizes, problems)
        usable = min(examples)
        for array in images.values():
            array[[*problems, *range(len(inputs), rows)]] = array[usable]
        filled = [examples.get(row, examples[usable]) for row in range(rows)]
        values = {
            b.name: _finished(b, images | b.collate(filled), self._sized) for b in self._inputs
        }
        return RawBatch(values if len(values) > 1 else values.popitem()[1], sizes, problems)

    def _checked(self, given: Any, place: str, slots: Arrays) -> tuple[Example, Sizes | None]:
        example = self._given.as_example(given) | {"id": place}
        # Such as an upload. It is read here, since a second look would find it at its end.
        for key in (key for key in self.keys if hasattr(example.get(key), "read")):
            example[key] = _content_of(example[key])
        if self._image:
            try:
                return self._made(example, slots, is_trusted=True)
            except (ValueError, StepError, Unusable):
                pass  # Only the full check can tell what is wrong, and whether it can be repaired.
        return self._made(example, slots, is_trusted=False)

    def _made(
        self, given: Example, slots: Arrays, is_trusted: bool
    ) -> tuple[Example, Sizes | None]:
        maker = self._maker
        example, all_sizes = self._given.read(given, is_trusted)
        sizes = all_sizes.get(self._image or "")
        for target in self._targets if maker.chains or maker.steps else ():
            example = blank(target, sizes.stored if sizes else ()) | example
        prepared = example = maker.prepared(example)
        for name, chain in maker.chains.items():
            example = next(chain.run([example], [SEED], slots[name], lambda _: prepared))
        if maker.steps and not maker.chains:
            example = run_without_image(maker.steps, maker.features, example, SEED)
        return example, sizes


def _content_of(file: Any) -> Any:
    try:
        return file.read()
    except (OSError, ValueError) as error:
        message = f"the file cannot be read ({error}). Give one that is open in the mode 'rb'."
        raise Unusable("bad input", message) from None


def _is_column(value: Any, batcher: Batcher) -> bool:
    """Whether a dict's value holds this feature for many inputs, as Keras's dicts do."""
    if not (isinstance(value, list | tuple) or len(getattr(value, "shape", ()))):
        return False
    if isinstance(batcher, ImageBatcher):
        return isinstance(value, list | tuple) or not _is_one(np.asarray(value), batcher)
    if batcher.feature.is_text:
        return any(np.iterable(each) for each in value)
    field = batcher.fields.get(batcher.name)
    return bool(field and np.asarray(value[:1], object).ndim > len(field.shape))


def _is_one(array: np.ndarray, image: ImageBatcher) -> bool:
    """Whether an array is one image, and no stack of them."""
    if array.dtype.kind not in "buif":
        return False
    if array.ndim == 3:
        if len(array) == 3 == image.channels and array.shape[2] > 4:
            raise OptionError(
                f"An array of shape {array.shape} may be one image with its channels first, or "
                "three grey ones. Give an image as (height, width, 3), or a list of images."
            )
        return array.shape[2] <= 4
    is_flattened = array.ndim == 2 and array.shape[1] == np.prod(image.feature.layout["shape"] or 0)
    return array.ndim < 3 and not is_flattened


def blank(target: Batcher, size: tuple[int, ...]) -> Example:
    """Stands in for a target, which the steps carry along with the inputs."""
    feature = target.feature
    if isinstance(feature, Objects):
        return {feature.name: np.empty((0, 4), np.float32), "labels": np.empty(0, np.int32)}
    if isinstance(feature, Dense):
        return {feature.name: np.zeros(size, target.fields[feature.name].dtype)}
    if isinstance(feature, FittedMultiLabel):
        return {feature.name: np.empty(0, np.int32)}
    if feature.is_text:
        return dict.fromkeys(feature.required_keys({}), "")
    if isinstance(target, ImageBatcher):
        return {feature.name: np.zeros(target.fields[feature.name].shape, np.uint8)}
    return {feature.name: np.zeros(*target.fields[feature.name])[()]}


def _finished(batcher: Batcher, arrays: Arrays, sized: str | None) -> Any:
    """`Batcher.finish` for an input, in NumPy."""
    feature, options = batcher.feature, batcher.options
    if isinstance(batcher, ImageBatcher):
        is_first = batcher.chain and options.data_format == "channels_first"
        return np.moveaxis(arrays[feature.name], 3, 1).copy() if is_first else arrays[feature.name]
    if isinstance(feature, Dense):
        return arrays[feature.name].astype(np.int32)
    if isinstance(feature, Objects):
        arrays |= {name: each.unpack(arrays[name]) for name, each in batcher.packed.items()}
        parts = {name.partition(".")[2]: arrays[name] for name in batcher.fields}
        if options.target_format == "dict":
            return parts
        return np.dstack([parts["boxes"], parts["labels"].astype(np.float32)])
    if feature.is_text:
        return batcher.as_served(arrays, feature.name == sized)  # type: ignore[attr-defined]
    return arrays[feature.name]
