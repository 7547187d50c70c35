"""The features of other people's records as numbers, labels, texts and arrays.

Raw bytes do not say what they hold, so their dtype is inferred from a sample.
"""

import contextlib
import io
import re
import tokenize
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.features.labels import MOST_CLASSES
from kerasrec.records.features import Features, Values
from kerasrec.records.messages import message_classes

CORNERS = ("xmin", "ymin", "xmax", "ymax")
# The share of a sample that must agree, so that a few bad records do not decide.
_MOST = 0.8
SMALLEST_MASK = 32 * 32
# A TensorProto opens with its dtype and then its shape.
_TENSOR_START = re.compile(rb"\x08[\x01-\x17]\x12")
_Tensor = message_classes(
    {
        "Tensor": ["int32 dtype 1", "Shape shape 2", "bytes content 4"],
        "Shape": ["repeated Side side 2"],
        "Side": ["int64 size 1"],
    }
)["Tensor"]
# The real numbers among the values of TensorFlow's DataType.
_TENSOR_DTYPES = {
    **{1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 9: "i8", 10: "bool"},
    **{17: "u2", 19: "f2", 22: "u4", 23: "u8"},
}


def required(features: Features, key: str) -> Values:
    values = features.get(key)
    if values is None or not len(values):
        raise Unusable("missing feature", f"the record has no {key!r}. Write it again with one.")
    return values


def one_bytes(values: Values, key: str) -> bytes:
    if not isinstance(values, list) or len(values) != 1:
        found = f"{len(values)} {'strings' if isinstance(values, list) else 'numbers'}"
        raise Unusable("bad feature", f"{key!r} holds {found}, not one string of bytes.")
    return values[0]


def numbers(values: Values, key: str, dtype: str | None) -> np.ndarray:
    """Returns a numeric list as it is, or raw bytes as `dtype`."""
    if isinstance(values, np.ndarray):
        return values
    if not values:
        return np.empty(0)
    data = one_bytes(values, key)
    if dtype is None or len(data) % np.dtype(dtype).itemsize:
        raise Unusable(
            "bad feature",
            f"{key!r} holds {len(data):,} bytes, which are not {dtype or 'known'} numbers. Give "
            "their dtype with `dtypes=`.",
        )
    return np.frombuffer(data, dtype)


def corner_rows(features: Features, keys: Sequence[str]) -> np.ndarray:
    """Returns one row for each box, from one feature for each coordinate."""
    columns = [numbers(features.get(key, []), key, None).ravel() for key in keys]
    if len({len(column) for column in columns}) > 1:
        counts = ", ".join(f"{key} {len(c)}" for key, c in zip(keys, columns, strict=True))
        message = f"its box coordinates differ in number: {counts}. Write the record again."
        raise Unusable("bad boxes", message)
    return np.stack(columns, axis=1, dtype=np.float64)


def text_of(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def column(sample: Iterable[Features], key: str | None) -> list[Values]:
    """Returns the values that the sampled records have for a feature."""
    return [each[key] for each in sample if key and key in each and len(each[key])]


def raw_column(sample: Iterable[Features], key: str | None) -> list[bytes]:
    return [values[0] for values in column(sample, key) if isinstance(values, list)]


def mostly(test: Callable[[Any], Any], items: Sequence[Any]) -> bool:
    return bool(items) and sum(bool(test(item)) for item in items) >= _MOST * len(items)


def is_text(data: bytes) -> bool:
    with contextlib.suppress(UnicodeDecodeError):
        return not any(c < " " and c not in "\t\r\n" for c in data.decode()[:256])
    return False


def fitting_dtype(
    raws: Sequence[bytes], dtypes: Iterable[str], fits: Callable[[np.ndarray], Any]
) -> str | None:
    """Returns the first of `dtypes` that most of the sample fits best."""

    def count(dtype: str) -> int:
        whole = (raw for raw in raws if not len(raw) % np.dtype(dtype).itemsize)
        with np.errstate(all="ignore"):
            return sum(bool(fits(np.frombuffer(raw, dtype))) for raw in whole)

    counts = {dtype: count(dtype) for dtype in dtypes}
    best = max(counts, key=counts.__getitem__, default=None)
    return best if best and raws and counts[best] >= _MOST * len(raws) else None


def are_whole(values: np.ndarray, below: int) -> bool:
    return bool(((values >= 0) & (values < below) & (values == np.floor(values))).all())


def look_like_floats(values: np.ndarray) -> bool:
    """Whether these are floats that someone meant. Other bytes read as floats are wild."""
    bits = f"u{values.itemsize}"
    is_blank = (values == 0) | (values.view(bits) == np.array(np.nan, values.dtype).view(bits))
    sizes = np.abs(values[~is_blank & ~np.isinf(values)])
    return bool(((sizes > 1e-12) & (sizes < 1e7)).sum() >= 0.99 * sizes.size)


def label_dtype(raws: Sequence[bytes]) -> str | None:
    """Infers the dtype of labels that are raw bytes, or returns None if they are names."""
    if mostly(lambda raw: is_text(raw) and raw.strip(), raws):
        return None
    dtypes = ("int64", "int32", "float32", "float64", "int16", "uint8")
    return (
        fitting_dtype(raws, dtypes, lambda values: _class_id(values, True) is not None)
        # No classes, but `label_of` can then say what they are.
        or fitting_dtype(raws, dtypes[2:4], lambda row: len(row) and look_like_floats(row))
        or fitting_dtype(raws, dtypes, lambda row: len(row) > 1 and are_whole(row, 2))
    )


def label_of(values: Values, key: str, dtype: str | None, may_be_hot: bool = True) -> Any:
    """Returns a name, or a class id from one number or from a one-hot row."""
    remedy = "Say which task is meant with `task=`, or name another feature with `feature_keys=`."
    if isinstance(values, list) and len(values) > 1:
        message = f"{key!r} is {brief([*map(text_of, values)])}, so the data seems to be"
        raise Unusable("bad label", f"{message} multi-label. {remedy}")
    if isinstance(values, list) and dtype is None and is_text(values[0]):
        return values[0].decode()
    row = numbers(values, key, dtype)
    label = _class_id(row.ravel(), False) if may_be_hot or row.size == 1 else None
    if label is None:
        raise Unusable(
            "bad label",
            f"{key!r} is {brief(row.ravel()[:30].tolist())}: neither one class nor a one-hot row. "
            f"If most are like it, this seems to be {task_of_label(row)}. {remedy}",
        )
    return label


def task_of_label(label: np.ndarray) -> str:
    """What one example's numbers seem to be for, where they are not one class."""
    if np.squeeze(label).ndim > 1 or label.size >= SMALLEST_MASK:
        return "segmentation"
    is_numbers = label.dtype.kind in "if" and not are_whole(label, MOST_CLASSES)
    return "regression" if is_numbers else "multi-label data"


def _class_id(row: np.ndarray, strictly: bool) -> Any:
    if row.size == 1:
        return row.item() if not strictly or are_whole(row, MOST_CLASSES) else None
    hot = np.flatnonzero(row)
    return int(hot[0]) if len(hot) == 1 and row[hot[0]] == 1 else None


def packed_keys(sample: Sequence[Features]) -> list[str]:
    """Finds the features that `tf.io.serialize_tensor` or `np.save` wrote, headers and all."""
    return [
        key
        for key in sorted({key for features in sample for key in features})
        if mostly(lambda raw: _array(raw) is not None, raw_column(sample, key))
    ]


def unpack(features: Features, keys: Iterable[str]) -> None:
    """Replaces the bytes of these features with their arrays."""
    for key in keys:
        if len(features.get(key, [])):
            array = _array(one_bytes(features[key], key))
            if array is None:
                message = f"{key!r} is not a serialised array, as in other records. Write it again."
                raise Unusable("bad feature", message)
            features[key] = np.atleast_1d(array)


def _array(data: bytes) -> np.ndarray | None:
    faults = (DecodeError, KeyError, ValueError, TypeError, MemoryError, tokenize.TokenError)
    with contextlib.suppress(*faults):
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
            return array if array.dtype.kind in "biuf" else None
        if _TENSOR_START.match(data):
            # Not `tf.make_ndarray`, which fills whatever shape a few bytes claim.
            tensor = _Tensor.FromString(data)
            array = np.frombuffer(tensor.content, _TENSOR_DTYPES[tensor.dtype])
            return array.reshape([side.size for side in tensor.shape.side])
    return None
