"""What a store is made from, and whether that is still what it was."""

import contextlib
import gzip
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from kerasrec.core import files
from kerasrec.core.paths import absolute
from kerasrec.core.problems import LeftOut
from kerasrec.features.tokenizers import local_definition
from kerasrec.preparing import fingerprint
from kerasrec.preparing.own_files import OpenedFiles
from kerasrec.preparing.source import Source
from kerasrec.records.manifest import FORMAT_VERSION

Statuses = dict[str, files.Status | None]

_RECEIPT_VERSION = 1
_FILES = ":files"


class Changes(NamedTuple):
    """What changed during a preparation.

    Attributes:
        edited: Files that it may have read in part before a change and in part after.
        outputs: Files that `generate` wrote.
        moved: The names of the values that `generate` changed.
    """

    edited: list[str]
    outputs: set[str]
    moved: set[str]


class Snapshot:
    """A builder's options, code and files at one moment, before any of the data is read.

    Attributes:
        source: The look at the files that goes with it.
        identity: A digest of the builder and its options.
        key: A digest of those and of the source's files.
    """

    def __init__(self, source: Source) -> None:
        self._sources = {split or "": group for split, group in source.paths_by_split.items()}
        options = {**source.options, "path": self._sources, "data_dir": None}
        self.identity = fingerprint.digest(source.kind, source.name, options)
        self._source_files = _source_statuses(source, {})
        # Finding the files reads some of them, and the source remembers what it read.
        if any(s and s.changed >= source.seen_at for s in self._source_files.values()):
            source = source.look_again()
            self._source_files = _source_statuses(source, self._source_files)
        self.source = source
        self.key = fingerprint.digest(
            FORMAT_VERSION, self.identity, source.version, _digest(self._source_files)
        )
        self._inputs = fingerprint.users_inputs(source.users_builder)
        self._named = {name: _statuses(paths) for name, paths in self._inputs.files.items()}

    @property
    def files(self) -> Statuses:
        """The source's own, then those that a user's builder names."""
        return self._source_files | {p: s for n in self._named.values() for p, s in n.items()}

    @property
    def has_users_code(self) -> bool:
        return bool(self._inputs.code or self._inputs.values)

    def matches(self, origin: Mapping[str, Any]) -> bool:
        """Whether a store of this `key` is what preparing would give now."""
        inputs = self._digests(set(origin.get("outputs", ())))
        return origin.get("inputs", {}).items() <= inputs.items() and not is_mended(origin)

    def unreadable_files(self) -> LeftOut:
        """A change of permission changes neither the size nor the time of a file."""
        local = (p for p, status in self.files.items() if status and not files.is_remote(p))
        return {path: None for path in local if not files.can_open(path)}

    def compare(self, opened: OpenedFiles) -> Changes:
        """What has happened since, given the files that the preparation opened."""
        after = fingerprint.users_inputs(self.source.users_builder)
        before, now = self._inputs.code | self._inputs.values, after.code | after.values
        moved = {name for name, digest in before.items() if now.get(name) != digest}
        pieces = (name for name in self._named if name not in moved)
        new = {path for name in pieces for path in after.files.get(name, ())} - self.files.keys()
        changed = {path for path, status in self.files.items() if files.status(path) != status}
        edited = [path for path in changed if not opened.is_log(path)]
        edited += [path for path in new if not opened.wrote(path)]
        return Changes(sorted(edited), set(filter(opened.wrote, changed | new)), moved)

    def look_again(self) -> None:
        """Takes the files that a user's builder names as they are now."""
        now = fingerprint.users_inputs(self.source.users_builder).files
        self._named = {name: _statuses(now.get(name, ())) for name in self._named}

    def origin(self, left_out: LeftOut, changes: Changes) -> dict[str, Any]:
        """The manifest's `origin`. What `generate` itself changed, such as a log, is no input."""
        inputs = {
            name: digest
            for name, digest in self._digests(changes.outputs).items()
            if name.removesuffix(_FILES) not in changes.moved
        }
        module = sys.modules.get(type(self.source.users_builder).__module__)
        return {
            "identity": self.identity,
            "sources": self._sources,
            "script": getattr(module, "__file__", None) if self.has_users_code else None,
            "inputs": inputs,
            "settings": sorted(self._inputs.values.keys() & inputs.keys()),
            "outputs": sorted(changes.outputs),
            "left_out": {
                path: left_out[path] for path in sorted(left_out.keys() - changes.outputs)
            },
        }

    def write_receipt(self, store: str, outputs: Collection[str]) -> None:
        """Lists the files beside the store, for `cache` to judge it by without its builder."""
        watched = {absolute(p): s and s[:2] for p, s in self.files.items() if p not in outputs}
        sources = {p: watched.pop(p) for p in {*map(absolute, self._source_files)} & watched.keys()}
        content = {"version": _RECEIPT_VERSION, "source_files": sources, "named_files": watched}
        with open(receipt_path(store), "wb") as file:
            file.write(gzip.compress(json.dumps(content).encode(), compresslevel=1))

    def _digests(self, outputs: Collection[str]) -> dict[str, str]:
        named = {name + _FILES: _digest(found, outputs) for name, found in self._named.items()}
        return self._inputs.code | self._inputs.values | named


def is_mended(origin: Mapping[str, Any]) -> bool:
    """Whether a file that was left out can now be read, or has other content."""
    for path, then in origin.get("left_out", {}).items():
        now = files.status(path)
        if now and list(now[:2]) != then and files.can_open(path):
            return True
    return False


class Receipt(NamedTuple):
    """What lies beside a store in its data folder.

    Attributes:
        source_files: The files that its source had.
        is_unchanged: Whether those, and the files that a user's builder names, are as they were.
        last_opened: When its source was last loaded, in seconds since the epoch.
    """

    source_files: set[str]
    is_unchanged: bool
    last_opened: float


def receipt_path(store: str) -> str:
    home, name = os.path.split(store)
    return os.path.join(home, f".{name}.receipt")


def note_opening(store: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(receipt_path(store))


def read_receipt(store: str) -> Receipt | None:
    """None for a store of format 1, which has none."""
    path = receipt_path(store)
    try:
        content = json.loads(gzip.decompress(files.read_bytes(path)))
        if content["version"] != _RECEIPT_VERSION:
            return None
        watched, opened = content["source_files"] | content["named_files"], os.stat(path).st_mtime
    except (OSError, EOFError, zlib.error, ValueError, LookupError):
        return None
    local = {p: then for p, then in watched.items() if not files.is_remote(p)}
    now = {p: status and list(status[:2]) for p, status in _statuses(local).items()}
    return Receipt(set(content["source_files"]), now == local, opened)


def content_digests(paths: Iterable[str]) -> dict[str, bytes]:
    digests = {}
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            digests[path] = hashlib.file_digest(file, "sha256").digest()
    return digests


def _statuses(paths: Iterable[str]) -> Statuses:
    return {path: files.status(path) for path in paths}


def _source_statuses(source: Source, known: Statuses) -> Statuses:
    tokenizer = local_definition(str(source.options.get("tokenizer")).partition("hf:")[2])
    paths = [*source.watched_files(), *filter(None, [tokenizer])]
    return {path: known.get(path) or files.status(path) for path in paths}


def _digest(statuses: Statuses, passed_over: Collection[str] = ()) -> str:
    """Of names, sizes and times. A new owner or another hard link is no change of content."""
    kept = sorted(statuses.keys() - passed_over)
    return fingerprint.digest([(p, *(statuses[p] or ())[:2]) for p in kept])
