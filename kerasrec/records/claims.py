"""Tells other processes that a store is in use, so that they do not remove it.

A claim is a shared lock on the manifest, which needs no right to write, and which the system drops
when the process dies. On Windows it is enough to hold the manifest open.
"""

import contextlib
import os
import sys
import weakref
from collections.abc import Iterator

from kerasrec.core import files, slashed
from kerasrec.records.manifest import MANIFEST_NAME

if sys.platform != "win32":
    import fcntl

# By device and inode, so that any number of datasets cost one file descriptor.
_held: "weakref.WeakValueDictionary[tuple[int, int], Claim]" = weakref.WeakValueDictionary()


class Claim:
    """The store is in use for as long as this object lives."""

    def __init__(self, manifest: str) -> None:
        descriptor = os.open(manifest, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor).atexit = False
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def claim(store: str) -> Claim | None:
    """None where there are no locks: `cache --clean` removes nothing from such a place."""
    if files.is_remote(store):
        return None
    manifest = slashed.join(store, MANIFEST_NAME)
    try:
        status = os.stat(manifest)
        key = status.st_dev, status.st_ino
        return _held.get(key) or _held.setdefault(key, Claim(manifest))
    except OSError:
        return None


@contextlib.contextmanager
def unclaimed(store: str) -> Iterator[bool]:
    """Gives whether nobody uses the store. If so, new claims wait, except on Windows."""
    with contextlib.ExitStack() as stack:
        try:
            manifest = slashed.join(store, MANIFEST_NAME)
            if sys.platform == "win32":
                # This fails while any process has the file open, and so would its removal.
                os.rename(manifest, manifest)
            else:
                # NFS gives this lock only to a writer.
                file = stack.enter_context(open(manifest, "r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except OSError:
            is_free = False
        yield is_free
