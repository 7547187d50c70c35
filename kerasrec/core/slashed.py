"""The functions of `os.path` that make a path, with forward slashes on every system.

Windows takes forward slashes too. So inside kerasrec a local path is spelt like a URL and like a
member of an archive, the same code can split all three, and no id holds a backslash. Ruff bans the
originals in this package.
"""

import os
from collections.abc import Iterable

AnyPath = str | os.PathLike[str]


def of(path: AnyPath) -> str:
    """The same path. A backslash stays where the system allows one in a file's name."""
    return os.fspath(path).replace(os.path.sep, "/")


def join(folder: AnyPath, *names: AnyPath) -> str:
    return os.path.join(folder, *names).replace(os.path.sep, "/")


def abspath(path: AnyPath) -> str:
    return of(os.path.abspath(path))


def normpath(path: AnyPath) -> str:
    return of(os.path.normpath(path))


def realpath(path: AnyPath) -> str:
    return of(os.path.realpath(path))


def expanduser(path: AnyPath) -> str:
    return of(os.path.expanduser(path))


def getcwd() -> str:
    return of(os.getcwd())


def is_anchored(path: str) -> bool:
    """Whether joining this to a folder can discard the folder.

    On Windows, "/a" and "D:a" do, although neither is absolute.
    """
    return bool(os.path.splitdrive(path)[0]) or of(path).startswith("/")


def relpath(path: AnyPath, start: AnyPath) -> str:
    """A path on another drive than `start` is given whole."""
    try:
        return of(os.path.relpath(path, start))
    except ValueError:
        return of(path)


def commonpath(paths: Iterable[AnyPath]) -> str:
    """Paths on different drives have only "/" in common."""
    try:
        return of(os.path.commonpath([*paths]))
    except ValueError:
        return "/"
