"""Reads anyone's TFRecord file from start to end: plain, GZIP or ZLIB, with every CRC checked."""

import contextlib
import functools
import io
import itertools
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Literal, NamedTuple

import google_crc32c

from kerasrec.core import files, signatures
from kerasrec.core.errors import DataError, brief
from kerasrec.records.columns import FOOTER_BYTES, HEADER_BYTES, masked_crc

Compression = Literal["", "GZIP", "ZLIB"]

# No protocol buffer is longer.
LONGEST_RECORD = (1 << 31) - 1
_BLOCK_BYTES = 1 << 16
_EITHER_WRAPPER = 32 + zlib.MAX_WBITS
_AGAIN = "Copy or write the file again."


class Record(NamedTuple):
    """`number` counts from 0. `offset` is that of the payload, and None in a compressed file."""

    number: int
    offset: int | None
    payload: bytes


class RecordFault(DataError):
    """A record that cannot be read. With `hides_rest`, nor can those that lie after it."""

    def __init__(self, where: str, kind: str = "", cause: str = "", hides_rest: bool = False):
        super().__init__(f"{where}: {cause}" if cause else where)
        self.where, self.kind, self.cause, self.hides_rest = where, kind, cause, hides_rest


OnFault = Callable[[RecordFault], None]


def stop(fault: RecordFault) -> None:
    raise fault


def place(path: str, number: int) -> str:
    return f"{path}, record {number}"


def scan(path: str, on_fault: OnFault = stop) -> Iterator[Record]:
    """Yields the sound records. If `on_fault` returns, it goes on where that is possible."""
    try:
        with _opened(path) as (stream, compression):
            yield from _records(path, stream, compression, on_fault)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error}") from error


def compression_of(path: str) -> Compression | None:
    """How a TFRecord file is compressed, judged by its content; None for any other file."""
    with contextlib.suppress(OSError, EOFError, zlib.error), _opened(path) as (stream, compression):
        if _length_in(stream.read(HEADER_BYTES)) is not None:
            return compression
    return None


def framed(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join([length, _checksum(length), payload, _checksum(payload)])


def _records(
    path: str, stream: IO[bytes], compression: Compression, on_fault: OnFault
) -> Iterator[Record]:
    offset = HEADER_BYTES
    for number in itertools.count():
        try:
            header = stream.read(HEADER_BYTES)
            if not header:
                return
            length = _length_in(header)
            if length is None and not number:
                cause = f"this is not the start of a TFRecord file; it begins {brief(header)}."
                raise ValueError(cause)
            if len(header) < HEADER_BYTES:
                raise EOFError
            if length is None:
                raise ValueError("its length is damaged, so no later record can be found.")
            if length > LONGEST_RECORD:
                raise ValueError(f"it has {length:,} bytes, past the limit of 2 GiB.")
            payload, footer = stream.read(length), stream.read(FOOTER_BYTES)
            if len(footer) < FOOTER_BYTES:
                raise EOFError
        except EOFError:
            cause = f"the file is cut short here, so this record and any later are lost. {_AGAIN}"
            return on_fault(RecordFault(place(path, number), "cut record file", cause))
        except (ValueError, zlib.error) as error:
            is_inflating = isinstance(error, zlib.error)
            found = f"the {compression} data is damaged ({error})." if is_inflating else error
            cause = f"{found} {_AGAIN}"
            return on_fault(RecordFault(place(path, number), "damaged record file", cause, True))
        if footer == _checksum(payload):
            yield Record(number, None if compression else offset, payload)
        else:
            cause = f"the record is damaged: its checksum is wrong. {_AGAIN}"
            on_fault(RecordFault(place(path, number), "damaged record", cause))
        offset += length + FOOTER_BYTES + HEADER_BYTES


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked_crc(google_crc32c.value(data)))


@functools.lru_cache(maxsize=1024)
def _length_in(header: bytes) -> int | None:
    return int.from_bytes(header[:8], "little") if _checksum(header[:8]) == header[8:] else None


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], Compression]]:
    with files.open_binary(path) as file:
        head = file.read(HEADER_BYTES)
        file.seek(0)
        is_gzip = head.startswith(signatures.GZIP)
        is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
        # A plain file's first length can look like either signature, so its checksum decides.
        if _length_in(head) is not None or not (is_gzip or is_zlib):
            yield file, ""
        else:
            yield io.BufferedReader(_Inflated(file), _BLOCK_BYTES), "GZIP" if is_gzip else "ZLIB"


class _Inflated(io.RawIOBase):
    """The content of GZIP or ZLIB streams laid end to end. A cut one raises `EOFError`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj(_EITHER_WRAPPER)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            inflater = self._inflater
            waiting = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            data = waiting or self._file.read(_BLOCK_BYTES)
            if inflater.eof:
                if not data:
                    return 0
                self._inflater = zlib.decompressobj(_EITHER_WRAPPER)
            if content := self._inflater.decompress(data, len(buffer)):
                buffer[: len(content)] = content
                return len(content)
            if not data and not self._inflater.eof:
                raise EOFError
