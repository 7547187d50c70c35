"""The features of a `tf.train.Example` or `SequenceExample`, as NumPy and Python values."""

import contextlib
from collections.abc import Container, Generator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from kerasrec.records.messages import message_classes
from kerasrec.records.scanning import OnFault, Record, RecordFault, place, scan, stop

# An Example is a SequenceExample with no feature lists. `notes` is what `records.write` adds to
# keep shapes and types: protocol buffer readers pass over a field that they do not know.
Example = message_classes(
    {
        "Example": ["Entries features 1", "ListEntries lists 2", "repeated Note notes 1953"],
        "Entries": ["repeated Entry entry 1"],
        "Entry": ["string key 1", "Feature value 2"],
        "ListEntries": ["repeated ListEntry entry 1"],
        "ListEntry": ["string key 1", "FeatureList value 2"],
        "FeatureList": ["repeated Feature step 1"],
        "Feature": ["Bytes bytes_list 1", "Floats float_list 2", "Ints int64_list 3"],
        "Bytes": ["repeated bytes value 1"],
        "Floats": ["packed float value 1"],
        "Ints": ["packed int64 value 1"],
        "Note": [
            "string key 1",
            "string dtype 2",
            "packed int64 shape 3",
            "bool is_numpy 4",
            "bytes exact 5",
        ],
    }
)["Example"]

# A list of bytes, or numbers: float32 or int64 and flat, unless `records.write` noted otherwise.
Values = list[bytes] | np.ndarray
TEXT_DTYPES = ("str", "bytes")


class Features(dict[str, Values]):
    """One record's features by name.

    Attributes:
        lists: The feature lists of a `SequenceExample`, each with one `Values` a step.
        notes: What `records.write` noted of each value's type.
    """

    __slots__ = ("lists", "notes")
    lists: dict[str, list[Values]]
    notes: dict[str, Any]


def parse(payload: bytes) -> Features | None:
    """Returns a record's features, or None if it is some other kind of message."""
    with contextlib.suppress(DecodeError, ValueError, TypeError):
        message = Example.FromString(payload)
        if payload and not message.ListFields():
            return None
        features = Features({_key(each): _values(each.value) for each in message.features.entry})
        features.lists = {_key(e): [*map(_values, e.value.step)] for e in message.lists.entry}
        features.notes = {note.key: note for note in message.notes if note.key in features}
        for key, note in features.notes.items():
            # A note is left stale by a tool that edits the feature and keeps unknown fields.
            with contextlib.suppress(ValueError, TypeError):
                features[key] = _as_noted(features[key], note)
        return features
    return None


def plain_lists(payload: bytes, keys: Container[str]) -> dict[str, list[Any]]:
    """Returns a few features as lists, which for short records is twice as fast as `parse`."""
    return {
        entry.key: fields[0][1].value[:]
        for entry in Example.FromString(payload).features.entry
        if entry.key in keys and (fields := entry.value.ListFields())
    }


def read_features(
    path: str, on_fault: OnFault = stop
) -> Generator[tuple[Record, Features], None, None]:
    for record in scan(path, on_fault):
        if (features := parse(record.payload)) is not None:
            yield record, features
        else:
            cause = "the record is not a tf.train.Example. Read such records with your own builder."
            on_fault(RecordFault(place(path, record.number), "not an Example", cause))


def _key(entry: Any) -> str:
    # proto2 hands back bytes where a string is not UTF-8.
    key = entry.key
    return key if isinstance(key, str) else key.decode()


def _values(feature: Any) -> Values:
    if feature.HasField("int64_list"):
        return np.array(feature.int64_list.value[:], np.int64)
    if feature.HasField("float_list"):
        # Packed floats end the serialised list; taking them there is far faster than iterating.
        packed, count = feature.float_list.SerializeToString(), len(feature.float_list.value)
        return np.frombuffer(packed[len(packed) - 4 * count :], "<f4")
    return list(feature.bytes_list.value)


def _as_noted(values: Values, note: Any) -> Values:
    if note.dtype in TEXT_DTYPES or np.dtype(note.dtype).kind not in "biuf":
        return values
    if isinstance(values, list):
        values = np.frombuffer(b"".join(values), note.dtype)
    elif note.exact:
        exact = np.frombuffer(note.exact, "<f8")
        with np.errstate(over="ignore"):
            values = exact if np.array_equal(exact.astype("<f4"), values, True) else values
    return values.astype(note.dtype, copy=False).reshape(note.shape[:] or -1)
