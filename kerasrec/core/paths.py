"""What a `path` option names (a file, a list or a pattern), and which files lie there."""

import functools
import glob
import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerasrec.core import files, origins, slashed
from kerasrec.core.errors import DataError, OptionError, brief, listed, suggestion
from kerasrec.core.splits import split_name

OnePath = str | os.PathLike[str]
Paths = OnePath | Sequence[OnePath]
PathOption = Paths | Mapping[str, Paths]
# Gives a local path or pattern for an address, or for a path that leads into an archive.
Enter = Callable[[str], str]

DEEPEST_FOLDER = 32
# Marks a folder of stores, so that it is never taken for source data.
MARKER_NAME = ".kerasrec-stores"
_MOST_SHARDS = 99_999
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{},]*,[^{}]*))\}")
# Elsewhere "::" may chain file systems, or stand in a host.
_JOIN = re.compile(r"(?:(?<=\.tar)|(?<=gz)|(?<=\}))::")
_SYSTEM_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
# With a number, as in "license_07.txt", it is an example.
_DOCUMENTATION = re.compile(
    r"(readme|licen[cs]e|copying|citation)([._-][a-z._-]*)?|classes\.txt|labels\.txt", re.IGNORECASE
)


def expand(paths: OnePath | Iterable[OnePath], enter: Enter = str) -> list[str]:
    """Expands lists, comma lists, globs, braces and `name@128`. A path that exists stays."""
    is_several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | Mapping)
    given: Any = paths if is_several else [paths]
    # An empty list is refused as any other value that names nothing.
    every = (found for path in [*given] or [paths] for found in _expand_one(path, enter))
    return list(dict.fromkeys(every))


def absolute(path: OnePath, folder: str = "") -> str:
    path = os.fspath(path)
    if files.is_remote(path):
        return path
    return slashed.abspath(slashed.join(folder, slashed.expanduser(path)))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and editors leave about."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def is_documentation(name: str) -> bool:
    """Whether a file describes the dataset, like a README, and so is expected in any folder."""
    return bool(_DOCUMENTATION.fullmatch(name.rpartition("/")[2]))


def is_address(path: str) -> bool:
    """Whether this is a file to download."""
    return path[:8].lower().startswith(("http://", "https://"))


def _expand_one(given: Any, enter: Enter) -> list[str]:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise OptionError(f"`path` must name a file or a folder. Received: {brief(given)}.")
    given = os.fspath(given)
    path = absolute(given)
    if not (is_address(path) or _JOIN.search(path)) and files.exists(path):
        return [path]
    several = [given] if os.path.exists(path) else _several(given)
    # A comma may also be in the name of an archive, or of a folder above it.
    if (several == [given] or not files.is_remote(path)) and (entered := enter(path)) != path:
        return _expand_one(entered, enter)
    if several != [given]:
        return expand(several, enter)
    if files.exists(path):
        return [path]
    folder, name = os.path.split(path)
    if sharded := re.fullmatch(r"(.*)@([0-9]+)(.*)", name):
        stem, count, suffix = sharded[1], int(sharded[2]), sharded[3]
        if not 0 < count <= _MOST_SHARDS:
            raise OptionError(f"{path}: the number of shards must be from 1 to {_MOST_SHARDS:,}.")
        names = [f"{stem}-{number:05d}-of-{count:05d}{suffix}" for number in range(count)]
        if missing := sorted(set(names) - set(files.children(folder))):
            raise DataError(
                f"{path} means {count} shards, and these are missing: {listed(missing, 3)}. "
                "Restore them, or use a glob to read only those that are there."
            )
        return [slashed.join(folder, name) for name in names]
    if re.search(r"[*?\[]", given):
        # The working directory's own name is no pattern, even if it has brackets.
        matches = files.matching(absolute(given, glob.escape(slashed.getcwd())))
        if found := [each for each in matches if not is_hidden(os.path.basename(each))]:
            return found
        raise DataError(f"No file matches {path}. Check the pattern and the working directory.")
    raise DataError(f"{path} does not exist.{suggestion(name, files.children(folder))}")


def _several(given: str) -> list[str]:
    """The paths that braces, commas or "::" stand for."""
    if len(joined := _JOIN.split(given)) > 1:
        return joined
    if _BRACES.search(given.partition("?")[0] if is_address(given) else given):
        return _without_braces(given)
    parts = re.split(r",\s*(?=https?://)" if is_address(given) else ",", given)
    return [part.strip() for part in parts if part.strip()] if len(parts) > 1 else [given]


def _without_braces(given: str) -> list[str]:
    """`{08..10}` has both ends and keeps its zeros, as in a shell."""
    choices: list[Sequence[str]] = []
    pieces, count = _BRACES.split(given), 1
    for start in range(0, len(pieces) - 1, 4):
        before, first, last, words = pieces[start : start + 4]
        count *= words.count(",") + 1 if words else abs(int(last) - int(first)) + 1
        if count > _MOST_SHARDS:
            raise OptionError(f"{given} is past the limit of {_MOST_SHARDS:,} files in braces.")
        if words:
            choices += [[before], words.split(",")]
            continue
        width = max(len(end) * (end[0] == "0" and len(end) > 1) for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        numbers = range(int(first), int(last) + step, step)
        choices += [[before], [str(number).zfill(width) for number in numbers]]
    return ["".join(parts) + pieces[-1] for parts in itertools.product(*choices)]


def by_split(path: PathOption, enter: Enter = str) -> dict[str | None, list[str]]:
    """Existing absolute paths, under the split that the user gave them, or else under None."""
    if not isinstance(path, Mapping):
        return {None: expand(path, enter)}
    result: dict[str | None, list[str]] = {}
    for name, paths in path.items():
        if split_name(name) in result:
            raise OptionError(f"`path` names the split {split_name(name)!r} twice: {listed(path)}.")
        result[split_name(name)] = expand(paths, enter)
    if not result:
        raise OptionError("`path` is empty. Give a file or a folder for each split.")
    return result


class Listing:
    """The visible files at one path, walked once. A lone file lists itself.

    Attributes:
        path: The file or folder.
        folder: `path`, or the folder that holds it if it is a file.
        unseen: A file that is no data even if it lies in the folder, such as that of `exclude`.
    """

    def __init__(self, path: str, unseen: str | None = None) -> None:
        self.path, self.unseen = path, unseen
        self.is_folder = files.is_folder(path)
        self.folder = path if self.is_folder else os.path.dirname(path)

    @functools.cached_property
    def names(self) -> list[str]:
        """Sorted paths relative to `folder`, with forward slashes."""
        if not self.is_folder:
            return [os.path.basename(self.path)]
        is_remote = files.is_remote(self.path)
        found = self._walk_remote() if is_remote else self._walk(self.path, "", frozenset())
        unseen = self.unseen and self.unseen.removeprefix(self.full(""))
        return sorted(name for name in found if name != unseen)

    def with_suffix(self, *suffixes: str) -> list[str]:
        """The `names` that end in one of these lower-case suffixes, in any letter case."""
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def full(self, name: str) -> str:
        return slashed.join(self.folder, name)

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = slashed.realpath(folder)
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
        names = files.walk_remote(self.path)
        markers = (name for name in names if name.rpartition("/")[2] == MARKER_NAME)
        stores = tuple(name.removesuffix(MARKER_NAME) for name in markers)
        for name in names:
            if not (name.startswith(stores) or any(map(is_hidden, name.split("/")))):
                yield name


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def steps(path: str) -> list[str]:
    """Returns the folders and the file of a path written on any system."""
    return [step for step in re.split(r"[\\/]", path) if step not in ("", ".")]


def common_folder(paths: Iterable[str]) -> str:
    # Not slashed.commonpath, which turns gs:// into gs:/.
    paths = list(paths) or [""]
    return os.path.dirname(min(paths)[: shared_start(min(paths), max(paths))])


def namer(places: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that gives a file's path from the `common_folder` of these places.

    What was unpacked counts as lying beside its archive, so that its id has none of our folders.
    """
    places = list(places)
    copies = {*filter(None, map(origins.copy_holding, places))}
    # Two archives may have top folders of one name.
    are_distinct = len({*map(origins.as_unpacked, copies)}) == len(copies)
    seen: Callable[[str], str] = origins.as_unpacked if are_distinct else origins.as_given
    seen = seen if any(origins.COPIES in place for place in places) else str
    root = common_folder(map(seen, places))
    return lambda path: seen(path).removeprefix(root).lstrip("/")


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """Counts the leading items that are equal."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
