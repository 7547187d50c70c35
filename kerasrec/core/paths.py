"""What a `path` option names, and which files lie there."""

import functools
import os
from collections.abc import Iterator, Mapping

from kerasrec.core import files
from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.patterns import OnePath, Paths, absolute, expand, is_hidden
from kerasrec.core.splits import split_name

__all__ = ["Listing", "OnePath", "PathOption", "absolute", "by_split", "expand", "is_hidden"]

PathOption = Paths | Mapping[str, Paths]

DEEPEST_FOLDER = 32
# Marks a folder of stores, so that it is never taken for source data.
MARKER_NAME = ".kerasrec-stores"


def by_split(path: PathOption) -> dict[str | None, list[str]]:
    """Existing absolute paths, under the split that the user gave them, or else under None."""
    if not isinstance(path, Mapping):
        return {None: expand(path)}
    result: dict[str | None, list[str]] = {}
    for name, paths in path.items():
        if split_name(name) in result:
            raise OptionError(f"`path` names the split {split_name(name)!r} twice: {listed(path)}.")
        result[split_name(name)] = expand(paths)
    if not result:
        raise OptionError("`path` is empty. Give a file or a folder for each split.")
    return result


class Listing:
    """The visible files at one path, walked once. A lone file lists itself.

    Attributes:
        path: The file or folder.
        folder: `path`, or the folder that holds it if it is a file.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_folder = files.is_folder(path)
        self.folder = path if self.is_folder else os.path.dirname(path)

    @functools.cached_property
    def names(self) -> list[str]:
        """Sorted paths relative to `folder`, with forward slashes."""
        if not self.is_folder:
            return [os.path.basename(self.path)]
        if files.is_remote(self.path):
            return sorted(self._walk_remote())
        return sorted(self._walk(self.path, "", frozenset()))

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The `names` that end in one of these lower-case suffixes, in any letter case."""
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def full(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        if len(ancestors) > DEEPEST_FOLDER:
            raise DataError(f"{folder} is past the limit of {DEEPEST_FOLDER} nested folders.")
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error
        if any(entry.name == MARKER_NAME for entry in entries):
            return
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            # A broken link is listed so that it is reported; a pipe or device would hang a read.
            elif entry.is_file() or not os.path.exists(entry.path):
                yield prefix + entry.name

    def _walk_remote(self) -> Iterator[str]:
        with files.gfile() as remote:
            for folder, _, names in remote.walk(self.path):
                for name in names:
                    parts = os.path.join(folder, name)[len(self.path) :].strip("/").split("/")
                    if not any(map(is_hidden, parts)):
                        yield "/".join(parts)
