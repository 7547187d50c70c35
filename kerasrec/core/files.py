"""Files that may be local, or anywhere that `tf.io.gfile` reads. Failures are `OSError`s."""

import contextlib
import glob
import os
from collections.abc import Iterator
from typing import IO, Any, NamedTuple


class Status(NamedTuple):
    """Times are in nanoseconds. `changed` also moves where a copying tool sets `modified` back."""

    size: int
    modified: int
    changed: int


def is_remote(path: str) -> bool:
    return "://" in path


@contextlib.contextmanager
def gfile() -> Iterator[Any]:
    """Gives `tf.io.gfile`, with its errors turned into Python's."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from error
    except (tf.errors.PermissionDeniedError, tf.errors.UnauthenticatedError) as error:
        raise PermissionError(error.message) from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[IO[bytes]]:
    if is_remote(path):
        with gfile() as remote, remote.GFile(path, "rb") as file:
            yield file
    else:
        with open(path, "rb") as file:
            yield file


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with gfile() as remote:
        return bool(remote.exists(path))


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with gfile() as remote:
        return bool(remote.isdir(path))


def size_and_time(path: str) -> tuple[int, int]:
    """A file's size in bytes and its time of last change in nanoseconds."""
    if not is_remote(path):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    with gfile() as remote:
        remote_status = remote.stat(path)
        return remote_status.length, remote_status.mtime_nsec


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
    with contextlib.suppress(FileNotFoundError), gfile() as remote:
        return sorted({name.rstrip("/") for name in remote.listdir(folder)})
    return []


def matching(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(glob.glob(pattern, recursive=True))
    with gfile() as remote:
        return sorted(remote.glob(pattern))
