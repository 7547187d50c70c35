"""One look at remote files: each folder is listed once, and files are fetched before they are due.

Formats ask about one file at a time, as on a disk. A look turns that into few requests, and is
forgotten as soon as its work is done, so that the next one sees every change.
"""

import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from kerasrec.core import remote_files
from kerasrec.core.file_systems import MOST_REQUESTS, nearest
from kerasrec.core.remote_files import HEAD_BYTES, Entry

# After this many questions about single files of a folder, listing it is cheaper.
_MOST_SINGLE_QUESTIONS = 8
_MOST_WAITING_BYTES, _LARGEST_EARLY_FILE = 256 << 20, 16 << 20
_MOST_KEPT_FILES, _LARGEST_KEPT_FILE = 32, 1 << 20

# A URL, and whether only its first `HEAD_BYTES` are wanted.
_Wish = tuple[str, bool]
# Folders that were listed with all that is under them, and are likely to be wanted so again.
_walked: set[str] = set()


class Look:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._folders: dict[str, dict[str, Entry]] = {}
        self._trees: dict[str, list[str]] = {}
        self._singles: dict[str, Entry | None] = {}
        self._questions: collections.Counter[str] = collections.Counter()
        self._next: dict[str, str] = {}
        self._streaks: dict[_Wish, int] = {}
        self._begun: set[_Wish] = set()
        self._waiting: dict[_Wish, tuple[Future[bytes], int]] = {}
        self._waiting_bytes = 0
        self._latest: dict[_Wish, bytes] = {}

    def walk(self, folder: str) -> list[str]:
        """The relative path of every file under a folder."""
        folder = folder.rstrip("/")
        with self._lock:
            if root := nearest(folder, self._trees):
                prefix = f"{folder}/"[len(root) + 1 :]
                return [n[len(prefix) :] for n in self._trees[root] if n.startswith(prefix)]
            found = remote_files.entries(folder, deep=True)
            folders: dict[str, dict[str, Entry]] = {}
            for name, entry in found.items():
                while name:
                    name, _, last = name.rpartition("/")
                    folders.setdefault(f"{folder}/{name}".rstrip("/"), {})[last] = entry
                    entry = Entry(True)
            names = sorted(name for name, entry in found.items() if not entry.is_folder)
            self._folders |= folders
            self._chain(folder, names)
            if names:
                self._trees[folder], self._singles[folder] = names, Entry(True)
                _walked.add(folder)
            return names

    def children(self, folder: str) -> dict[str, Entry]:
        folder = folder.rstrip("/")
        with self._lock:
            if folder not in self._folders and not self._is_walked(folder):
                self._folders[folder] = found = remote_files.entries(folder, deep=False)
                self._chain(folder, sorted(n for n, each in found.items() if not each.is_folder))
            return self._folders.get(folder, {})

    def entry(self, url: str) -> Entry | None:
        url = url.rstrip("/")
        folder, _, name = url.rpartition("/")
        with self._lock:
            if url in self._singles:
                return self._singles[url]
            if folder not in self._folders and "://" in folder:
                self._list_if_worth_it(folder)
            if folder in self._folders or self._is_walked(folder):
                return self._folders.get(folder, {}).get(name)
        try:
            found = remote_files.entry(url)
        except (FileNotFoundError, NotADirectoryError):
            found = None
        return self._singles.setdefault(url, found)

    def expect(self, urls: Sequence[str]) -> None:
        """Says that these files are about to be read, in this order."""
        with self._lock:
            self._next |= itertools.pairwise(urls)
            self._next.pop(urls[-1], None)
            self._streaks[urls[0], False] = MOST_REQUESTS

    def read(self, url: str, only_head: bool = False) -> bytes:
        """The longer that files have been read in their order, the more are fetched ahead."""
        with self._lock:
            if (url, only_head) in self._latest:
                return self._latest[url, only_head]
            early = self._taken((url, only_head))
            self._begun.add((url, only_head))
            streak, ahead = self._streaks.pop((url, only_head), 0), url
            for _ in range(min(2 * streak, MOST_REQUESTS) or 1):
                if not (ahead := self._next.get(ahead, "")):
                    break
                self._streaks[ahead, only_head] = streak + 1
                if streak:
                    self._begin((ahead, only_head))
        content = early.result() if early else _fetched(url, only_head)
        # Every format looks at the same few files, to see whether they are its own.
        if len(content) <= _LARGEST_KEPT_FILE:
            with self._lock:
                self._latest[url, only_head] = content
                if len(self._latest) > _MOST_KEPT_FILES:
                    del self._latest[next(iter(self._latest))]
        return content

    def forget(self) -> None:
        with self._lock:
            for future, _ in self._waiting.values():
                future.cancel()
            self._waiting, self._waiting_bytes, self._next = {}, 0, {}
            self._folders, self._trees, self._singles = {}, {}, {}
            self._questions.clear()
            self._begun.clear()
            self._latest.clear()

    def _begin(self, wish: _Wish) -> None:
        folder, _, name = wish[0].rpartition("/")
        entry = self._folders.get(folder, {}).get(name)
        size = HEAD_BYTES if wish[1] or not entry else entry.size
        if wish in self._begun or size > _LARGEST_EARLY_FILE:
            return
        self._begun.add(wish)
        self._waiting[wish] = remote_files.pool().submit(_fetched, *wish), size
        self._waiting_bytes += size
        while self._waiting_bytes > _MOST_WAITING_BYTES:
            self._taken(next(iter(self._waiting)))

    def _taken(self, wish: _Wish) -> "Future[bytes] | None":
        future, size = self._waiting.pop(wish, (None, 0))
        self._waiting_bytes -= size
        return future

    def _chain(self, folder: str, names: list[str]) -> None:
        """Files of one kind are mostly read in the order of their names."""
        latest: dict[str, str] = {}
        for name in names:
            kind, url = os.path.splitext(name)[1].lower(), f"{folder}/{name}"
            if kind in latest:
                self._next.setdefault(latest[kind], url)
            latest[kind] = url

    def _is_walked(self, folder: str) -> bool:
        return bool(nearest(folder, self._trees))

    def _list_if_worth_it(self, folder: str) -> None:
        root = nearest(folder, _walked)
        self._questions[root or folder] += 1
        if self._questions[root or folder] == _MOST_SINGLE_QUESTIONS:
            # One may be allowed to read files and not to list them.
            with contextlib.suppress(PermissionError):
                self.walk(root) if root else self.children(folder)


def _fetched(url: str, only_head: bool) -> bytes:
    return remote_files.read(url, 0, HEAD_BYTES) if only_head else remote_files.read(url)


_open_looks: list[Look] = []


def current() -> Look:
    """The newest look, which all threads share. With none open, every question goes out."""
    return next(iter(_open_looks[-1:]), None) or Look()


@contextlib.contextmanager
def one_look() -> Iterator[None]:
    """Within it, remote folders are taken to stay as they were first listed."""
    _open_looks.append(look := Look())
    try:
        yield
    finally:
        _open_looks.remove(look)
        look.forget()


def forget() -> None:
    """Has the open looks ask anew, as they must after a write."""
    for look in [*_open_looks]:
        look.forget()
