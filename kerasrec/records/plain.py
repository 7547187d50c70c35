"""Writes plain dicts as `tf.train.Example` records, and reads anyone's records as plain dicts."""

import contextlib
import math
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, Literal

import numpy as np

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, OptionError, brief, unknown
from kerasrec.core.paths import OnePath, expand
from kerasrec.interop.tracebacks import public_entry
from kerasrec.records import schema
from kerasrec.records.features import TEXT_DTYPES, Example, Features, Values, read_features
from kerasrec.records.scanning import framed

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_BY_SUFFIX = {".gz": "GZIP", ".zlib": "ZLIB", ".zz": "ZLIB"}
_SAMPLE_SIZE = 1024


@public_entry
def write(
    examples: Iterable[Mapping[str, Any]],
    path: OnePath,
    *,
    compression: Literal["GZIP", "ZLIB"] | None = None,
) -> int:
    """Writes one standard record for each dict.

    The file appears, or replaces an older one, only once it is complete.

    Args:
        examples: Dicts of numbers, strings and bytes, and of lists, arrays or tensors of those.
        path: A local file, or a URL.
        compression: By default GZIP for a name ending in .gz, ZLIB for .zlib or .zz, else none.

    Returns:
        The number of records.

    Example:
        ```python
        kerasrec.records.write([{"text": "Loved it", "label": 1}], "reviews.tfrecord")
        ```
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"Call write(examples, path), with one path. Received: {brief(path)}.")
    if isinstance(examples, Mapping) or not isinstance(examples, Iterable):
        raise OptionError(f"`examples` must be an iterable of dicts. Received: {brief(examples)}.")
    if compression not in (None, *_WINDOW_BITS):
        raise unknown("compression", compression, _WINDOW_BITS)
    target = slashed.expanduser(path)
    kind = compression or _BY_SUFFIX.get(os.path.splitext(target)[1].lower())
    packer = zlib.compressobj(wbits=_WINDOW_BITS[kind]) if kind else None
    count = 0
    with _replacing(target) as file:
        for count, example in enumerate(examples, 1):
            record = framed(_serialised(example, count - 1))
            file.write(packer.compress(record) if packer else record)
        file.write(packer.flush() if packer else b"")
    return count


@public_entry
def read(paths: OnePath | Iterable[OnePath]) -> Iterator[dict[str, Any]]:
    """Reads any TFRecord files. A cut or damaged record is an error that names it.

    What `write` wrote comes back with its types, dtypes and shapes. In other records, a feature
    that always has one value is an int, a float or bytes, and the rest are flat int64 or float32
    arrays or lists of bytes.

    Args:
        paths: A file, a glob, a comma list, "name@128", or a list of those.

    Returns:
        An iterator that gives each record as a dict, in order.

    Example:
        ```python
        kerasrec.records.write([{"text": "Loved it", "label": 1}], "reviews.tfrecord")
        for example in kerasrec.records.read("reviews.tfrecord"):
            print(example["text"], example["label"])
        ```
    """
    found = expand(paths)
    for path in filter(files.is_folder, found):
        raise OptionError(f"{path} is a folder. Name its record files, as in {path}/*.tfrecord.")
    return _read(found)


def _read(paths: list[str]) -> Iterator[dict[str, Any]]:
    found = schema.infer(schema.sample(paths, _SAMPLE_SIZE, lambda fault: None))
    # An image may have one object, but that does not make its boxes scalars.
    several = {key for key, s in found.items() if (s.shortest, s.longest) != (1, 1)}
    several |= {key for key in found if re.search(r"(^|/)objects?/", key)}
    for path in paths:
        for _, features in read_features(path):
            yield _plain(features, several)


def _plain(features: Features, several: set[str]) -> dict[str, Any]:
    example = {key: _restored(features[key], note) for key, note in features.notes.items()}
    for key in sorted(features.keys() - example.keys()):
        values = _own(features[key])
        is_one = len(values) == 1 and key not in several
        example[key] = (
            (values if isinstance(values, list) else values.tolist())[0] if is_one else values
        )
    return example | {key: [*map(_own, steps)] for key, steps in sorted(features.lists.items())}


def _own(values: Values) -> Values:
    return values if isinstance(values, list) else np.require(values, requirements="W")


def _restored(values: Values, note: Any) -> Any:
    if isinstance(values, list):
        is_text = note.dtype == "str"
        items = [value.decode(errors="surrogateescape") if is_text else value for value in values]
        # NumPy's own string types drop trailing zero bytes.
        array = np.array(items, str if is_text and note.is_numpy else object)
    else:
        array = np.require(values, requirements="W")
    if array.size == math.prod(note.shape):
        array = array.reshape(note.shape[:])
    return array[()] if note.is_numpy else array.tolist()


def _serialised(example: Any, number: int) -> bytes:
    if not isinstance(example, Mapping):
        raise DataError(f"Example {number} is {brief(example)}. Give one dict for each example.")
    message = Example()
    message.features.SetInParent()
    for key, value in example.items():
        try:
            if not isinstance(key, str):
                raise TypeError("its key is not a str")
            _fill(message.features.entry.add(key=key).value, message.notes.add(key=key), value)
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(
                f"Example {number}: {brief(key)}, which is {brief(value)}, cannot be written: "
                f"{str(error).splitlines()[0].rstrip('.')}. Give a number, a string or bytes, or a "
                "rectangular list or array of one of those; give nested values keys of their own."
            ) from None
    return bytes(message.SerializeToString())


def _fill(feature: Any, note: Any, value: Any) -> None:
    note.is_numpy = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    value = bytes(value) if isinstance(value, bytearray | memoryview) else value
    is_text = isinstance(value, str | bytes)
    array = np.array(value, object) if is_text else np.asarray(value)
    if array.dtype.kind in "OSUT":
        array = np.array(value if not note.is_numpy else array, object)
        note.dtype = _text_dtype(array)
        texts = (
            v if isinstance(v, bytes) else v.encode(errors="surrogateescape") for v in array.flat
        )
        feature.bytes_list.SetInParent()
        feature.bytes_list.value.extend(texts)
    elif array.dtype == np.uint8 and array.ndim > 1:
        feature.bytes_list.value.append(array.tobytes())
    elif not array.size and not note.is_numpy:
        # An empty list has no type, and TensorFlow parses a feature with no list as any type.
        feature.SetInParent()
    elif array.dtype.kind in "biu":
        feature.int64_list.SetInParent()
        feature.int64_list.value.extend(array.astype(np.int64).ravel().tolist())
    elif array.dtype.kind == "f" and array.itemsize <= 8:
        with np.errstate(over="ignore"):
            single = array.astype(np.float32)
        feature.float_list.SetInParent()
        feature.float_list.value.extend(single.ravel().tolist())
        if not np.array_equal(single, array, equal_nan=True):
            note.exact = array.astype("<f8").tobytes()
    else:
        raise TypeError(f"records have no type for {array.dtype}")
    note.dtype = note.dtype or array.dtype.name
    note.shape.extend(array.shape)


def _text_dtype(array: np.ndarray) -> str:
    for name, kind in zip(TEXT_DTYPES, (str, bytes), strict=True):
        if all(isinstance(item, kind) for item in array.flat):
            return name
    found = sorted({type(item).__name__ for item in array.flat})
    raise TypeError("it is past 64 bits" if found == ["int"] else f"it holds {' and '.join(found)}")


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    folder, name = os.path.split(path)
    partial = slashed.join(folder, f".{name}.{uuid.uuid4().hex[:8]}")
    try:
        if files.is_remote(path):
            with files.uploading(path) as file:
                yield file
            return
        os.makedirs(folder or ".", exist_ok=True)
        try:
            with open(partial, "wb") as file:
                yield file
            os.replace(partial, path)
        finally:
            if os.path.exists(partial):
                os.remove(partial)
    except OSError as error:
        raise DataError(f"{path} was not written: {error}") from error
