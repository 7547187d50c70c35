"""The local files that a string in a user's builder may stand for."""

import glob
import itertools
import os
import re
import tempfile
from collections.abc import Iterator

from kerasrec.core.paths import is_hidden
from kerasrec.records.manifest import MARKER_NAME

_LONGEST_PATH = 1024
# This runs on every open. `path` is the way to have a larger folder watched whole.
MOST_FILES = 50_000
_PLACEHOLDER = re.compile(r"\{\w*\}|%[sd]")


def named_files(text: str) -> list[str]:
    """A file, a folder's files, or those that fit a pattern."""
    if len(text) >= _LONGEST_PATH or not text.isprintable():
        return []
    return list(itertools.islice(_files(os.path.expanduser(text)), MOST_FILES))


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        yield from _under(path)
    elif re.fullmatch(r"\.(csv|tsv|txt|jsonl?|parquet|npz)", path):
        # What is left of f"{split}.csv".
        usual = (split + path for split in ("train", "validation", "val", "dev", "test"))
        yield from filter(os.path.isfile, usual)
    elif "*" in path:
        yield from _under(os.path.dirname(path.partition("*")[0]))
    elif (start := _PLACEHOLDER.split(path)[0]) != path or re.search(r"\w[_.-]$", path):
        # What is left of f"data/reviews_{split}.csv".
        if start.endswith("/"):
            yield from _under(start)
        elif start:
            yield from filter(os.path.isfile, sorted(glob.glob(glob.escape(start) + "*")))


def _under(folder: str) -> Iterator[str]:
    # Folders such as "." and "/" hold far more than data, and change all the time.
    top = os.path.join(os.path.realpath(folder), "")
    broad = (os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir())
    if any(os.path.join(os.path.realpath(each), "").startswith(top) for each in broad):
        return
    for parent, folders, names in os.walk(folder):
        is_of_stores = MARKER_NAME in names
        folders[:] = [] if is_of_stores else sorted(n for n in folders if not is_hidden(n))
        if not is_of_stores:
            yield from (os.path.join(parent, n) for n in sorted(names) if not is_hidden(n))
