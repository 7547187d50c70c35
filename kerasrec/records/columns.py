"""Serialises whole columns as framed `tf.train.Example` records, with no Python work per field.

protobuf builds one message at a time and holds the GIL; here Arrow joins the wire format's pieces
for thousands of rows at once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEADER_BYTES = 12
FOOTER_BYTES = 4
_SMALLEST_VIEWED = 16 << 10

# Field numbers of tf.train.Feature, as the tags of length-delimited fields.
_FIRST, _SECOND = b"\x0a", b"\x12"
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"


class _Pieces(NamedTuple):
    """Columns and constants that make one byte string a row when joined, and its lengths."""

    parts: list[Any]
    lengths: np.ndarray


def masked_crc(crc: Any) -> Any:
    """The form in which a TFRecord file holds a CRC-32C; takes an int or a uint32 array."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def binary_column(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Cuts an array into byte strings at `offsets`, which count its elements."""
    byte_offsets = np.asarray(offsets, np.int64) * data.itemsize
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.large_binary(), len(byte_offsets) - 1, buffers)


def bytes_and_offsets(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `binary_column`, for a large string or large binary column."""
    _, offsets, data = column.buffers()
    bounds = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def offsets_of(lengths: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def serialise(columns: Mapping[str, pa.Array]) -> pa.Array:
    """One `tf.train.Example` a row. A column holds strings, bytes or numbers, or lists of them."""
    entries = []
    for key, column in columns.items():
        name = _field(_FIRST, _column_pieces(pa.array([key], pa.large_binary())))
        constant = _join(name)[0].as_py()
        value = _field(_SECOND, _feature(column))
        entry = _Pieces([constant, *value.parts], value.lengths + len(constant))
        entries.append(_field(_FIRST, entry))
    parts = [part for entry in entries for part in entry.parts]
    return _join(_field(_FIRST, _Pieces(parts, np.sum([e.lengths for e in entries], axis=0))))


def frame(records: pa.Array) -> pa.Array:
    """Puts TFRecord's length and checksums around each record."""
    count = len(records)
    lengths = _column_pieces(records).lengths
    distinct, positions = np.unique(lengths, return_inverse=True)
    length_crcs = [google_crc32c.value(int(n).to_bytes(8, "little")) for n in distinct]
    headers = np.empty(count, [("length", "<u8"), ("crc", "<u4")])
    headers["length"] = lengths
    headers["crc"] = masked_crc(np.array(length_crcs, np.uint32))[positions]
    footers = masked_crc(checksums(records)).astype("<u4")
    each = np.arange(count + 1)
    header_column = binary_column(headers.view(np.uint8), each * HEADER_BYTES)
    return _join(_Pieces([header_column, records, binary_column(footers, each)], lengths))


def checksums(records: pa.Array) -> np.ndarray:
    data, offsets = bytes_and_offsets(records)
    # Small records are quicker to copy than to make views of.
    is_small = len(data) < _SMALLEST_VIEWED * len(records)
    values = records.to_numpy(zero_copy_only=False) if is_small else np.split(data, offsets[1:-1])
    return np.fromiter(map(google_crc32c.value, values), np.uint32, len(records))


def cut_out(record: memoryview, key: bytes) -> tuple[bytes, memoryview]:
    """One of our records without a feature of one byte string, and that string, not copied."""
    opening = b"".join([_FIRST, bytes([len(key)]), key])
    first = entry = _body(record, 0)[0]
    start, end = _body(record, entry)
    while record[start : start + len(opening)] != opening:
        entry = end
        start, end = _body(record, entry)
    value = start + len(opening)
    for _ in ("feature", "list", "string"):
        value = _body(record, value)[0]
    size = entry - first + len(record) - end
    # A varint may be longer than it needs to be.
    length = bytes([*(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), size >> 28])
    return b"".join([_FIRST, length, record[first:entry], record[end:]]), record[value:end]


def _body(record: memoryview, tag: int) -> tuple[int, int]:
    """Where the content of the field at this offset starts and ends."""
    at, size = tag + 1, record[tag + 1] & 0x7F
    while record[at] & 0x80:
        at += 1
        size |= (record[at] & 0x7F) << 7 * (at - tag - 1)
    return at + 1, at + 1 + size


def _feature(column: pa.Array) -> _Pieces:
    rows = np.arange(len(column) + 1)
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        rows = offsets_of(pc.list_value_length(column).to_numpy())
        column = column.flatten()
    if pa.types.is_floating(column.type):
        packed = binary_column(column.to_numpy().astype("<f4"), rows)
        return _field(_FLOAT_LIST, _field(_FIRST, _column_pieces(packed)))
    if pa.types.is_integer(column.type):
        packed = _regroup(_varints(column.to_numpy()), rows)
        return _field(_INT64_LIST, _field(_FIRST, _column_pieces(packed)))
    values = _field(_FIRST, _column_pieces(column.cast(pa.large_binary())))
    if not np.array_equal(rows, np.arange(len(column) + 1)):
        values = _column_pieces(_regroup(_join(values), rows))
    return _field(_BYTES_LIST, values)


def _field(tag: bytes, body: _Pieces) -> _Pieces:
    sizes = _column_pieces(_varints(body.lengths))
    return _Pieces([tag, *sizes.parts, *body.parts], len(tag) + sizes.lengths + body.lengths)


def _varints(numbers: np.ndarray) -> pa.Array:
    values = numbers.astype(np.int64).view(np.uint64)[:, None]
    widest = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    rests = values >> np.arange(0, 7 * widest, 7, dtype=np.uint64)
    groups = (rests & 0x7F).astype(np.uint8) | ((rests > 0x7F).astype(np.uint8) << 7)
    used = rests > 0
    used[:, 0] = True
    return binary_column(groups[used], offsets_of(used.sum(axis=1)))


def _column_pieces(column: pa.Array) -> _Pieces:
    return _Pieces([column], np.diff(bytes_and_offsets(column)[1]))


def _regroup(values: pa.Array, rows: np.ndarray) -> pa.Array:
    data, offsets = bytes_and_offsets(values)
    return binary_column(data, offsets[rows])


def _join(pieces: _Pieces) -> pa.Array:
    parts = [
        pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part
        for part in [*pieces.parts, b""]
    ]
    return pc.binary_join_element_wise(*parts)
