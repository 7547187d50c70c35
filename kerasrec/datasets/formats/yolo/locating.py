"""Finds what a description or a list names, though it was written for another place."""

import os
import re
from collections.abc import Iterator, Sequence

from kerasrec.core import files, paths, slashed
from kerasrec.core.paths import stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.annotation_files import numbered_lines, preview

# A split's word further up a path, as in /home/test/darknet/data/obj/a.jpg, is chance.
_DEEPEST_SPLIT = 4


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(slashed.join(folder, ""))


def locate(given: str, folders: Sequence[str], within: str | None = None) -> str | None:
    """Finds a path that may have been written on another machine, by the longest end of it."""
    for ending in _endings(given.replace("\\", "/")) if given else ():
        for folder in folders:
            path = paths.absolute(_joined(folder, ending))
            if (within is None or is_within(path, within)) and files.exists(path):
                return path
    return None


def _endings(path: str) -> Iterator[str]:
    yield path
    own = steps(path)
    last = len(own) - 1
    # Without its split's name, "valid/images" could be taken for another split's folder.
    if not path.lower().endswith((".txt", ".names")) or not split_of(stem(path)):
        near = range(max(len(own) - _DEEPEST_SPLIT, 0), len(own))
        last = max((i for i in near if split_of(own[i], whole=True)), default=last)
    yield from ("/".join(own[first:]) for first in range(last + 1))


def _joined(folder: str, path: str) -> str:
    if files.is_remote(path) and not files.is_remote(folder):
        # A local dataset's files never make kerasrec reach for an address.
        return slashed.join(folder, *steps(path))
    return folder if path == "." else slashed.join(folder, path.removeprefix("./"))


def is_image_list(path: str) -> bool:
    lines = (line.strip() for line in preview(path).splitlines() if line[:1].strip("#"))
    return has_image_suffix(next(lines, "").strip('"'))


def listed_images(
    path: str, folders: Sequence[str], within: str | None = None
) -> Iterator[tuple[int, str, str | None]]:
    """Yields each line's number and text, and its image if that is found."""
    own = os.path.dirname(path)
    folders = list(dict.fromkeys([own, *folders, os.path.dirname(own)]))
    for number, line in numbered_lines(path):
        name = line.strip('"')
        yield number, line, locate(name, folders, within) if has_image_suffix(name) else None


def counterparts(train: str, home: str) -> Iterator[tuple[str, str]]:
    """Yields each other split, with its folder or list, that lies as the train split does."""
    folder, rest = train, ""
    for _ in range(3):
        if folder == home:
            break
        folder, name = os.path.split(folder)
        if split_of(stem(name)) == TRAIN:
            yield from _splits_in(folder, name, rest)
            break
        rest = f"/{name}{rest}"
    if is_within(train, home) and train[len(home) :].count("/") <= 2:
        yield from _splits_in(home, "", "")


def _splits_in(folder: str, like: str, rest: str) -> Iterator[tuple[str, str]]:
    # A list says more exactly than a folder which images are meant.
    for name in sorted(files.children(folder), key=lambda name: not name.endswith(".txt")):
        split = split_of(stem(name), whole=_pattern(name) != _pattern(like))
        path = slashed.join(folder, name)
        if split and split != TRAIN and not paths.is_hidden(name):
            if files.is_folder(path):
                yield split, path + rest if files.exists(path + rest) else path
            elif name.lower().endswith(".txt") and is_image_list(path):
                yield split, path


def _pattern(name: str) -> str:
    return re.sub("[A-Za-z]+", lambda word: "*" if usual_split(word[0]) else word[0], name)
