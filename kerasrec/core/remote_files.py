"""Requests to remote file systems: listings, ranges and uploads, several at a time."""

import contextlib
import datetime
import functools
import io
import os
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from kerasrec.core import signed_links, slashed
from kerasrec.core.file_systems import MOST_REQUESTS, call, is_object_store

Job = TypeVar("Job")
Result = TypeVar("Result")

HEAD_BYTES = 128 << 10
_LONGEST_READ_AHEAD = 16 << 20
# Each file system has its own word for it.
_TIME_KEYS = ("LastModified", "last_modified", "updated", "mtime", "modify", "created")


class Entry(NamedTuple):
    """`modified` is in nanoseconds."""

    is_folder: bool
    size: int = 0
    modified: int = 0


def entry(url: str) -> Entry:
    return _entry_of(_asked_anew(url, lambda system, path: system.info(path)))


def entries(folder: str, deep: bool) -> dict[str, Entry]:
    """What a folder holds or, if `deep`, every file under it, by relative path."""

    def listed(system: Any, path: str) -> dict[str, Entry]:
        found = system.find(path, detail=True).values() if deep else system.ls(path, detail=True)
        prefix = f"{path.strip('/')}/".lstrip("/")
        named = ((each["name"].lstrip("/"), each) for each in found)
        # Consoles mark a folder with an empty object whose name ends in a slash.
        return {
            name[len(prefix) :].rstrip("/"): Entry(True) if name[-1] == "/" else _entry_of(each)
            for name, each in named
            if name.startswith(prefix) and name != prefix
        }

    try:
        return _asked_anew(folder, listed)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def matching(pattern: str) -> list[str]:
    def matches(system: Any, path: str) -> list[str]:
        start = pattern.rstrip("/").removesuffix(path.lstrip("/"))
        return [start + name.lstrip("/") for name in system.glob(path)]

    try:
        return sorted(_asked_anew(pattern, matches))
    except FileNotFoundError:
        return []


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    """One request, for the whole file or for just this range."""
    return call(url, lambda system, path: system.cat_file(path, start=start, end=end))


def read_range(url: str, start: int, end: int) -> bytes:
    """As `read`, for a file of which many ranges are read."""

    def request(system: Any, path: str) -> bytes:
        content = signed_links.read_range(system, path, start, end)
        return system.cat_file(path, start=start, end=end) if content is None else content

    return call(url, request)


def upload(local: str, url: str) -> None:
    """No reader sees the file before it is whole."""

    def put(system: Any, path: str) -> None:
        # Making a folder there would make a misspelt bucket.
        if is_object_store(url):
            return system.put_file(local, path)
        folder = os.path.dirname(path)
        partial = slashed.join(folder, f".{uuid.uuid4().hex}")
        system.makedirs(folder, exist_ok=True)
        try:
            system.put_file(local, partial)
            system.mv(partial, path)
        except BaseException:
            with contextlib.suppress(OSError):
                system.rm_file(partial)
            raise

    call(url, put)


@functools.cache
def pool(size: int = MOST_REQUESTS) -> ThreadPoolExecutor:
    """Threads that only wait for servers. They stay, as some file systems connect once in each."""
    return ThreadPoolExecutor(size, "kerasrec-request")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def side_by_side(
    request: Callable[[Job], Result], jobs: Iterable[Job], most: int = MOST_REQUESTS
) -> list[Result]:
    """The results in order. After a failure, no further request is begun."""
    return list(pool(most).map(request, jobs))


class RangeReader(io.RawIOBase):
    """A file whose requests grow for as long as it is read straight on.

    `head` is its start, which has been fetched already.
    """

    def __init__(self, url: str, size: int, head: bytes) -> None:
        self.name, self._size, self._position = url, size, 0
        self._start, self._block = 0, head

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError(f"{self.name} has no byte {position}.")
        self._position = position
        return position

    def readall(self) -> bytes:
        start, self._position = self._position, max(self._size, self._position)
        return read(self.name, start, self._size) if start < self._size else b""

    def readinto(self, buffer: Any) -> int:
        position, held = self._position, len(self._block)
        if position >= self._size:
            return 0
        if not self._start <= position < self._start + held:
            is_straight_on = position == self._start + held
            ahead = min(4 * held, _LONGEST_READ_AHEAD) if is_straight_on else HEAD_BYTES
            end = min(position + max(ahead, len(buffer)), self._size)
            self._start, self._block = position, read(self.name, position, end)
        part = memoryview(self._block)[position - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def _asked_anew(url: str, request: Callable[[Any, str], Result]) -> Result:
    def anew(system: Any, path: str) -> Result:
        # fsspec would otherwise answer from a listing of any age.
        system.invalidate_cache()
        return request(system, path)

    return call(url, anew)


def _entry_of(info: Mapping[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(True)
    time = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    if isinstance(time, str):
        # FTP writes no separator between the date and the time.
        is_ftp = time[:14].isdigit()
        time = datetime.datetime.fromisoformat(f"{time[:8]}T{time[8:]}Z" if is_ftp else time)
    seconds = time.timestamp() if isinstance(time, datetime.datetime) else time
    modified = info.get("mtime_ns", int(seconds * 1e9))
    # In a bucket, only listings have fractions of a second. The content's tag takes their place,
    # so that every request agrees and a change within one second still shows.
    tag = info.get("ETag") or info.get("etag") or info.get("blob_id") or ""
    if tag or "LastModified" in info:
        modified = int(seconds) * 10**9 + zlib.crc32(str(tag).strip('"').encode()) % 10**7
    return Entry(False, int(info["size"] or 0), modified)
