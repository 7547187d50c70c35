"""Tells the files that a user's `generate` writes, such as a log, from those that it reads.

Both may change during a preparation, and only the second kind spoils it. Python's audit events
tell them apart.
"""

import contextlib
import dataclasses
import functools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any


@dataclasses.dataclass(eq=False)
class OpenedFiles:
    """Absolute paths. Only writes by the thread that runs `generate` count as its own."""

    watched: set[str]
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    read: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)
    appended: set[str] = dataclasses.field(default_factory=set)

    def wrote(self, path: str) -> bool:
        return os.path.abspath(path) in self.written

    def is_log(self, path: str) -> bool:
        path = os.path.abspath(path)
        return path in self.appended and path not in self.read

    def note(self, path: str, flags: int) -> None:
        if not flags & os.O_WRONLY and path in self.watched:
            self.read.add(path)
        if flags & (os.O_WRONLY | os.O_RDWR) and threading.get_ident() == self.thread:
            self.written.add(path)
            if flags & os.O_APPEND:
                self.appended.add(path)


_listeners: list[OpenedFiles] = []


@contextlib.contextmanager
def opened_files(watched: Iterable[str] | None) -> Iterator[OpenedFiles]:
    """Records all that this thread writes, and which of `watched` are read; for None, nothing."""
    if watched is None:
        yield OpenedFiles(set())
        return
    _start_listening()
    opened = OpenedFiles(set(map(os.path.abspath, watched)))
    _listeners.append(opened)
    try:
        yield opened
    finally:
        _listeners.remove(opened)


@functools.cache
def _start_listening() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _listeners or event not in ("open", "os.rename"):
        return
    path, flags = (arguments[0], arguments[2]) if event == "open" else (arguments[1], os.O_WRONLY)
    # An error here would fail the user's own `open`, which may be of a bare descriptor.
    with contextlib.suppress(TypeError, OSError):
        for listener in _listeners:
            listener.note(os.path.abspath(os.fsdecode(path)), flags)
