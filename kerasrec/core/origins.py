"""Where each unpacked or downloaded file came from, so that users never meet our own folders."""

import os
import re
from typing import Any, NamedTuple

from kerasrec.core.credentials import without_secrets

# A copy lies in <data_dir>/COPIES/<key>/CONTENT/<name>.
COPIES, CONTENT = "kerasrec-copies", "content"
KEY = re.compile(r"[0-9a-f]{24}")


class Origin(NamedTuple):
    """Of a file or a folder that kerasrec made.

    Attributes:
        given: What the user calls it, such as "/data/pets.zip/pets", or an address without secrets.
        beside: Where it would lie had the user unpacked it, such as "/data/pets".
    """

    given: str
    beside: str
    is_download: bool = False


_origins: dict[str, Origin] = {}
# The folders that hold the copies, each with the folder that its copy would lie in.
_above: dict[str, str] = {}
_addresses: dict[str, str] = {}


def note_copy(path: str, origin: Origin) -> None:
    _origins[path] = origin
    if KEY.fullmatch(os.path.basename(os.path.dirname(folder := os.path.dirname(path)))):
        _above[folder] = os.path.dirname(origin.beside)


def note_address(address: str, shown: str) -> None:
    """From now on, messages have `shown` in place of this address."""
    if address != shown:
        _addresses[address] = shown


def as_given(text: str, downloads: bool = True) -> str:
    """Puts the archive and member, or the address, in place of each path of a copy."""
    if "://" in text:
        for address in sorted(_addresses, key=len, reverse=True):
            text = text.replace(address, _addresses[address])
    if COPIES in text:
        # The longest first, since one copy may hold others.
        for path in sorted(filter(text.__contains__, [*_origins]), key=len, reverse=True):
            if downloads or not _origins[path].is_download:
                text = text.replace(path, as_given(_origins[path].given, downloads))
    if downloads and f"/{CONTENT}" in text:
        for folder in filter(text.__contains__, [*_above]):
            text = text.replace(folder, _above[folder])
        # What is left of a path that was given from a common folder.
        for key in {*KEY.findall(text)}:
            if any(f"/{key}/" in path for path in [*_origins]):
                text = re.sub(rf"(?<![^\s'\"(])[^\s'\"(]*?{key}/{CONTENT}/", "", text)
    return without_secrets(text)


def all_as_given(value: Any, downloads: bool = True) -> Any:
    """The same for each text in plain data."""
    if type(value) is dict:
        return {key: all_as_given(each, downloads) for key, each in value.items()}
    if type(value) is list:
        return [all_as_given(each, downloads) for each in value]
    return as_given(value, downloads) if type(value) is str else value


def copy_holding(path: str) -> str | None:
    """The innermost copy that this path is, or lies in."""
    while COPIES in path and path not in _origins:
        path = os.path.dirname(path)
    return path if path in _origins else None


def as_unpacked(path: str) -> str:
    """The path as it would be had the user unpacked each archive where it lies."""
    if (folder := path.rstrip("/")) in _above:
        return _above[folder] + path[len(folder) :]
    copy = copy_holding(path)
    return path if copy is None else as_unpacked(_origins[copy].beside) + path[len(copy) :]
