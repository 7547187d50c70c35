"""The layout of a reader's samples, and how they are stacked into the arrays of a batch.

A layout is tuples and dicts with a `Field` at each leaf. A sample that does not fit is refused.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.readers.base import Reader, opened

Array = npt.NDArray[Any]
Shape = tuple[int | None, ...]
TEXT = np.dtype(object)
Layout = Any
DEEPEST = 16
_PEEKED_SAMPLES = 1000
_PEEKED_BYTES = 2**25
_PYTHON_DTYPES = {bool: np.dtype(bool), int: np.dtype("int64"), float: np.dtype("float32")}


class _Misfit(Exception):
    """Why a value does not fit."""


@dataclasses.dataclass(frozen=True)
class Field:
    """One part of a sample. `None` in its shape is a length that varies, and is padded."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    may_reshape: bool = True

    def stack(self, values: Sequence[Any], first_index: int, advice: str) -> Array:
        """One array for a batch of values, the first of which is sample `first_index`."""
        try:
            return self._stack(values, self.shape)
        except _Misfit:
            for index, value in enumerate(values, first_index):
                try:
                    self._convert(value, self.shape)
                except _Misfit as misfit:
                    kind = "string" if self.dtype == TEXT else self.dtype
                    raise DataError(
                        f"Sample {index:,} does not fit the field {self.name} ({kind}, shape "
                        f"{self.shape}): {misfit}. {advice}"
                    ) from None
        # Each fits by itself: NumPy had found no common type for them.
        return _pad([self._convert(value, self.shape) for value in values])

    def _stack(self, values: Sequence[Any], shape: Shape) -> Array:
        block = self._rectangle(values)
        if block is None:
            return _pad([self._convert(value, shape) for value in values])
        return block.reshape(len(values), *_fit(block.shape[1:], shape, self.may_reshape))

    def _convert(self, value: Any, shape: Shape) -> Array:
        array = self._rectangle(value)
        if array is None:
            if len(shape) < 2:
                raise _Misfit(f"{brief(value)} is nested too deeply")
            array = self._stack(list(value), shape[1:])
        return array.reshape(_fit(array.shape, shape, self.may_reshape))

    def _rectangle(self, value: Any) -> Array | None:
        """The value in this field's dtype, or None if its rows differ in length."""
        try:
            array = np.asarray(value, dtype=TEXT if self.dtype == TEXT else None)
            if array.dtype == TEXT and self.dtype != TEXT:
                array = np.asarray(array.tolist())
        except ValueError:
            return None
        if self.dtype != TEXT:
            return _cast(array, self.dtype)
        for item in array.ravel():
            if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim):
                return None
            if not isinstance(item, str | bytes):
                raise _Misfit(f"{brief(item)} is not text")
        return array


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Floats may be rounded to a narrower float. Any other change of value is refused."""
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    if not np.can_cast(array.dtype, complex if dtype.kind == "c" else float, "same_kind"):
        raise _Misfit(f"{brief(array.tolist())} is not numeric")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        changed = cast != array if dtype.kind in "biu" else np.isinf(cast) != np.isinf(array)
    if changed.any():
        raise _Misfit(f"{array[changed][0]} cannot be held as {dtype}")
    return cast


@functools.lru_cache(maxsize=4096)
def _fit(actual: tuple[int, ...], declared: Shape, may_reshape: bool) -> tuple[int, ...]:
    """The shape to give a value. Reshaping must leave no doubt about the order of its axes."""
    if _matches(actual, declared):
        return actual
    if actual == (0,) and None in declared:
        return tuple(size or 0 for size in declared)
    if may_reshape and len(actual) != len(declared) and declared.count(None) < 2:
        known = math.prod(size for size in declared if size is not None)
        free = math.prod(actual) // max(known, 1)
        shape = tuple(free if size is None else size for size in declared)
        old, new = ([size for size in sizes if size != 1] for sizes in (actual, shape))
        flattens = len(new) == 1 and None not in declared
        if math.prod(shape) == math.prod(actual) and (len(actual) == 1 or flattens or old == new):
            return shape
    raise _Misfit(f"its shape is {actual}")


def _matches(actual: tuple[int, ...], declared: Shape) -> bool:
    return len(actual) == len(declared) and all(
        wanted in (None, size) for size, wanted in zip(actual, declared, strict=True)
    )


def _pad(arrays: list[Array]) -> Array:
    if not arrays[0].ndim:
        return np.stack(arrays)
    largest = map(max, zip(*(array.shape for array in arrays), strict=True))
    dtype = arrays[0].dtype
    padded = np.full((len(arrays), *largest), "" if dtype == TEXT else 0, dtype)
    for index, array in enumerate(arrays):
        padded[index][tuple(map(slice, array.shape))] = array
    return padded


def columns(
    samples: Sequence[Any], like: tuple[Any, ...] | Mapping[Any, Any], where: str, first_index: int
) -> list[Sequence[Any]]:
    """Turns samples that are tuples or dicts, as `like` is, into one column for each part."""
    keyed = isinstance(like, Mapping)
    kinds = (Mapping,) if keyed else (tuple, list)
    uniform = all(issubclass(kind, kinds) for kind in set(map(type, samples)))
    if uniform and set(map(len, samples)) == {len(like)}:
        if not keyed:
            return list(zip(*samples, strict=True))
        with contextlib.suppress(KeyError):
            return [[sample[key] for sample in samples] for key in like]
    wanted = _outline(like)
    index, sample = next(
        (index, sample)
        for index, sample in enumerate(samples, first_index)
        if not isinstance(sample, kinds)
        or len(sample) != len(like)
        or (keyed and set(sample) != set(like))
    )
    raise DataError(
        f"Sample {index:,} has {_outline(sample)} where {wanted} should be ({where}). "
        "Give every sample the same fields."
    )


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"the keys {listed(value)}"
    if isinstance(value, tuple | list):
        return f"{len(value)} field{'' if len(value) == 1 else 's'}"
    return f"the value {brief(value)}"


def numpy_dtype(declared: Any) -> np.dtype[Any]:
    """NumPy's form of a TensorFlow dtype or of a Keras dtype's name."""
    import tensorflow as tf

    return np.dtype(tf.as_dtype(declared).as_numpy_dtype)


def map_fields(
    function: Callable[[Any, Sequence[Any], str], Any],
    layout: Layout,
    samples: Sequence[Any],
    first_index: int = 0,
    name: str = "sample",
) -> Any:
    """Calls `function(leaf, column, name)` for each leaf, and nests the results like `layout`."""
    if not isinstance(layout, tuple | Mapping):
        return function(layout, samples, name)
    _check_depth(name.count("["), name)
    keys = list(layout) if isinstance(layout, Mapping) else range(len(layout))
    parts = columns(samples, layout, name, first_index) if samples else [()] * len(layout)
    results = [
        map_fields(function, layout[key], part, first_index, f"{name}[{key!r}]")
        for key, part in zip(keys, parts, strict=True)
    ]
    return dict(zip(keys, results, strict=True)) if isinstance(layout, Mapping) else tuple(results)


def declared_layout(signature: Any) -> Layout:
    """The layout that a nest of `tf.TensorSpec`s for one sample describes."""
    import tensorflow as tf

    def field(spec: Any, _: Sequence[Any], name: str) -> Field:
        if not isinstance(spec, tf.TensorSpec) or spec.shape.rank is None:
            raise OptionError(
                "`signature` must be tuples or dicts of `tf.TensorSpec`s of known rank, but for "
                f"{name} it has {brief(spec)}."
            )
        return Field(name, numpy_dtype(spec.dtype), tuple(spec.shape))

    return map_fields(field, tuple(signature) if isinstance(signature, list) else signature, ())


def inferred_layout(reader: Reader) -> Layout:
    """The layout of a reader's first samples. A length that differs among them may vary."""
    with opened(reader) as samples:
        peeked = list(_peek(samples))
        if not peeked:
            raise DataError("The reader yields no samples, so there is nothing to train on.")
    with opened(reader) as again:
        if again is samples:
            raise OptionError(
                "The reader returns the same iterator on each call, which lasts for one pass. "
                "Create the iterator inside the reader."
            )
    first = peeked[0]
    try:
        return map_fields(_inferred_field, tuple(first) if _lists_fields(first) else first, peeked)
    except DataError as error:
        if isinstance(first, list) and set(map(type, first)) in ({tuple}, {dict}):
            raise DataError(
                f"{error} If the reader yields batches, pass it without `batch`: `to_dataset` "
                "makes them itself."
            ) from None
        raise


def _peek(samples: Iterator[Any]) -> Iterator[Any]:
    size = 0
    for count, sample in enumerate(itertools.islice(samples, _PEEKED_SAMPLES), 1):
        yield sample
        size += _bytes_in(sample)
        if size > _PEEKED_BYTES and count >= 8:
            return


def _bytes_in(value: Any, depth: int = 0) -> int:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple | list) and depth < DEEPEST:
        if isinstance(value, list) and len(value) > 8:
            return len(value) * _bytes_in(value[0], depth + 1)
        return sum(_bytes_in(part, depth + 1) for part in value)
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


def _lists_fields(sample: Any) -> bool:
    """Whether a sample is a list like `[image, label]`, whose items could not form one array."""
    if not isinstance(sample, list):
        return False
    if any(isinstance(item, Mapping) for item in sample):
        return True
    outlines = set()
    for item in sample:
        dtypes, shape = _describe([item], "sample", 0)
        outlines.add((TEXT in dtypes, shape))
    return len(outlines) > 1


def _inferred_field(_: Any, values: Sequence[Any], name: str) -> Field:
    dtypes, shape = _describe(values, name, 0)
    if TEXT in dtypes and len(dtypes) > 1:
        raise DataError(f"The field {name} mixes text and numbers. Give it one type.")
    dtype = np.result_type(*dtypes) if dtypes else np.dtype("float32")
    if dtype == np.float64 and dtype not in dtypes:
        dtype = np.dtype("float32")
    return Field(name, dtype, shape, may_reshape=False)


def _describe(values: Sequence[Any], name: str, depth: int) -> tuple[set[np.dtype[Any]], Shape]:
    """The dtypes found in these values, and the shape that covers them all."""
    _check_depth(depth, name)
    kinds = set(map(type, values))
    if all(kind in _PYTHON_DTYPES or issubclass(kind, str | bytes) for kind in kinds):
        return {_PYTHON_DTYPES.get(kind, TEXT) for kind in kinds}, ()
    dtypes: set[np.dtype[Any]] = set()
    shapes: set[Shape] = set()
    lists = []
    for value in values:
        if isinstance(value, np.ndarray) and value.dtype == TEXT:
            value = value.tolist()
        if isinstance(value, list | tuple | range):
            lists.append(value)
            continue
        array = np.asarray(value)
        dtype = TEXT if array.dtype.kind in "SUT" else array.dtype
        if array.dtype.kind in "OMm" or array.dtype.names:
            raise DataError(
                f"The field {name} holds {brief(value)}, which is neither numbers nor text. "
                "Convert it in the reader, or leave it out."
            )
        if array.size:
            dtypes.add(_PYTHON_DTYPES.get(type(value), dtype))
        shapes.add(array.shape)
    if lists:
        inner_dtypes, inner = _describe(list(itertools.chain(*lists)), name, depth + 1)
        dtypes |= inner_dtypes
        shapes |= {(len(items), *inner) if items else (0,) for items in lists}
    return dtypes, _covering(shapes, name)


def _covering(shapes: set[Shape], name: str) -> Shape:
    longest = max(shapes, key=len)
    if (0,) in shapes and longest:
        # An empty list has no inner shape of its own.
        shapes = shapes - {(0,)} | {(None, *longest[1:])}
    if len(shortest := min(shapes, key=len)) != len(longest):
        raise DataError(
            f"The field {name} has the shape {shortest} in one sample and {longest} in another. "
            "Give it the same number of axes in all."
        )
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def _check_depth(depth: int, name: str) -> None:
    if depth > DEEPEST:
        raise DataError(f"The field {name} is nested more than {DEEPEST} deep. Flatten it.")
