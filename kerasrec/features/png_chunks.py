"""What a PNG's chunks say of it. Pillow checks neither the pixels' checksums nor the file's end."""

import zlib
from typing import NamedTuple

_SIGNATURE_BYTES = 8
_INFLATED_PIECE = 1 << 20


class Chunks(NamedTuple):
    """`stream` holds the compressed pixels, and `fault` is empty for a sound file."""

    kinds: set[bytes]
    stream: list[memoryview]
    fault: str


def read(data: bytes) -> Chunks:
    view, at = memoryview(data), _SIGNATURE_BYTES
    kinds, stream, fault = set(), [], ""
    while b"IEND" not in kinds:
        end = at + 8 + int.from_bytes(view[at : at + 4])
        kind = bytes(view[at + 4 : at + 8])
        kinds.add(kind)
        if kind == b"IDAT":
            stream.append(view[at + 8 : end])
        if end + 4 > len(data):
            fault = "its end is cut off"
            break
        if zlib.crc32(view[at + 4 : end]) != int.from_bytes(view[end : end + 4]):
            fault = "one of its checksums is wrong"
        at = end + 4
    return Chunks(kinds, stream, fault)


def is_whole(stream: list[memoryview], most_bytes: int) -> bool:
    """Whether a fault has spared the pixels, which have a checksum of their own."""
    inflater = zlib.decompressobj()
    try:
        for part in stream:
            waiting: bytes | memoryview = part
            while waiting and not inflater.eof and most_bytes >= 0:
                most_bytes -= len(inflater.decompress(waiting, _INFLATED_PIECE))
                waiting = inflater.unconsumed_tail
    except zlib.error:
        return False
    return inflater.eof
