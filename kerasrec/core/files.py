"""Files that may be local, or at any URL that fsspec or `tf.io.gfile` reads.

A fault of one file is an `OSError`. A server that fails for good raises `Unreachable`.
"""

import contextlib
import glob
import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from kerasrec.core import remote_files, remote_look, slashed
from kerasrec.core.credentials import without_secrets as without_secrets
from kerasrec.core.remote_look import one_look as one_look


class Status(NamedTuple):
    """Times are in nanoseconds. `changed` also moves where a copying tool sets `modified` back."""

    size: int
    modified: int
    changed: int


def is_remote(path: str) -> bool:
    # One letter is a Windows drive, as in "C://data".
    return "://" in path and not path.startswith("://", 1)


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[IO[bytes]]:
    if not is_remote(path):
        with open(path, "rb") as file:
            yield file
    elif size := size_and_time(path)[0]:
        head = remote_look.current().read(path, only_head=True)
        yield io.BufferedReader(remote_files.RangeReader(path, size, head))
    else:
        yield io.BytesIO(read_bytes(path))


def read_bytes(path: str) -> bytes:
    if is_remote(path):
        return remote_look.current().read(path)
    with open(path, "rb") as file:
        return file.read()


def expect(paths: Iterable[object]) -> None:
    """Within `one_look`, has the URLs among these fetched side by side as they are read in turn."""
    if urls := [*dict.fromkeys(p for p in paths if isinstance(p, str) and is_remote(p))]:
        remote_look.current().expect(urls)


def upload(local: str, url: str) -> None:
    """Copies a file to a URL, all at once, and makes the folders that it needs."""
    remote_files.upload(local, url)
    remote_look.forget()


@contextlib.contextmanager
def uploading(url: str) -> Iterator[IO[bytes]]:
    """A file that appears at the URL once it has been written without an error."""
    with tempfile.TemporaryDirectory(prefix="kerasrec-") as folder:
        with open(local := slashed.join(folder, "upload"), "wb") as file:
            yield file
        upload(local, url)


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    return remote_look.current().entry(path) is not None


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    entry = remote_look.current().entry(path)
    return entry is not None and entry.is_folder


def size_and_time(path: str) -> tuple[int, int]:
    """A file's size in bytes and its time of last change in nanoseconds."""
    if not is_remote(path):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    if (entry := remote_look.current().entry(path)) is None:
        raise FileNotFoundError(f"{without_secrets(path)} does not exist")
    return entry.size, entry.modified


def status(path: str) -> Status | None:
    """None for a file that is missing or out of reach."""
    try:
        if is_remote(path):
            size, time = size_and_time(path)
            return Status(size, time, time)
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return Status(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def can_open(path: str) -> bool:
    # Opening a pipe would wait for its writer.
    if not is_remote(path) and not os.path.isfile(path):
        return False
    try:
        with open_binary(path) as file:
            file.read(1)
    except (OSError, ValueError):
        return False
    return True


def children(folder: str) -> list[str]:
    """The names in a folder, sorted; none if there is no such folder."""
    if not is_remote(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return sorted(remote_look.current().children(folder))


def walk_remote(folder: str) -> list[str]:
    """The sorted relative path of every file under a URL, from one paged listing."""
    return remote_look.current().walk(folder)


def matching(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(map(slashed.of, glob.glob(pattern, recursive=True)))
    return remote_files.matching(pattern)
