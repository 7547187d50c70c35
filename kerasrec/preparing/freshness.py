"""What a store is made from, and whether that is still what it was."""

import contextlib
import dataclasses
import functools
import gzip
import hashlib
import json
import os
import sys
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kerasrec.core import files, origins, slashed
from kerasrec.core.paths import absolute
from kerasrec.core.problems import LeftOut
from kerasrec.features.tokenizers import local_definition
from kerasrec.preparing import fingerprint
from kerasrec.preparing.builder_inputs import UNKNOWN, Input, inputs_of, named_files
from kerasrec.preparing.source import Source
from kerasrec.records.manifest import FORMAT_VERSION

Statuses = dict[str, files.Status | None]

_RECEIPT_VERSION = 1
_FILES = ":files"
# These options show in the files that are read, if they matter.
_OF_FILES = ("sha256", "archive_encoding")
_LARGEST_HELD_BYTES = 1 << 20

# For a value that `generate` has changed, such as a cache or a counter, what it was before any
# `generate` of this process: None if it did not exist. Each entry also holds the value if that is
# small, since a new one could otherwise take its id and be equal to it by chance.
_first_states: dict[tuple[str, int, str], tuple[Input | None, object]] = {}


class Changes(NamedTuple):
    """What changed during a preparation.

    Attributes:
        edited: Files that it may have read in part before a change and in part after.
        outputs: Files that `generate` wrote.
        changed: The names of the inputs that `generate` changed.
    """

    edited: list[str]
    outputs: set[str]
    changed: set[str]


class Snapshot:
    """A builder's options, code and files at one moment, before any of the data is read.

    Attributes:
        source: The look at the files that goes with it.
        identity: A digest of the builder and its options.
        key: A digest of those and of the source's files.
    """

    def __init__(self, source: Source) -> None:
        found = {split or "": group for split, group in source.paths_by_split.items()}
        self._sources = origins.all_as_given(found)
        # An archive that changes is still the same source. A download's folder names its address.
        options = {**source.options, "path": found, "data_dir": None}
        if source.users_builder is None:
            options = {key: value for key, value in options.items() if key not in _OF_FILES}
        options = (
            origins.all_as_given(options, downloads=False) if source.copy_folders() else options
        )
        self.identity = fingerprint.digest(source.kind, source.name, options)
        self._source_files = _source_statuses(source, {})
        # Finding the files reads some of them, and the source remembers what it read.
        if any(s and s.changed >= source.seen_at for s in self._source_files.values()):
            source = source.look_again()
            self._source_files = _source_statuses(source, self._source_files)
        self.source = source
        version = (source.version, "may ask") if source.may_ask else source.version
        self.key = fingerprint.digest(
            FORMAT_VERSION, self.identity, version, _digest(self._source_files)
        )
        self._inputs = inputs_of(source.users_builder)
        self._first = {
            name: _first_states.get(_state_key(name, each), [each])[0]
            for name, each in self._inputs.items()
        }
        self.look_again()

    @property
    def files(self) -> Statuses:
        """The source's own, then those that a user's builder names."""
        return self._source_files | {p: s for n in self._named.values() for p, s in n.items()}

    @property
    def has_users_code(self) -> bool:
        return bool(self._inputs)

    def matches(self, origin: Mapping[str, Any]) -> bool:
        """Whether a store of this `key` is what preparing would give now."""
        inputs = self._digests(origin.get("outputs", ()), origin.get("changed", ()))
        is_same = inputs == origin.get("inputs", {}) and UNKNOWN not in inputs.values()
        return is_same and not is_mended(origin)

    def unreadable_files(self) -> LeftOut:
        """A change of permission changes neither the size nor the time of a file."""
        local = (p for p, status in self.files.items() if status and not files.is_remote(p))
        return {path: None for path in local if not files.can_open(path)}

    def compare(self, opened: "OpenedFiles") -> Changes:
        """What has happened since, given the files that the preparation opened."""
        new = {path for text in self._named for path in named_files(text)} - self.files.keys()
        touched = {path for path, status in self.files.items() if files.status(path) != status}
        edited = [path for path in touched if not opened.is_log(path)]
        edited += [path for path in new if not opened.wrote(path)]
        outputs = set(filter(opened.wrote, touched | new))
        return Changes(sorted(edited), outputs, self._note_changed_inputs())

    def look_again(self) -> None:
        """Takes the files that a user's builder names as they are now."""
        inputs = filter(None, [*self._inputs.values(), *self._first.values()])
        texts = {text for each in inputs for text in each.texts}
        self._named = {text: _statuses(named_files(text)) for text in texts}

    def origin(self, left_out: LeftOut, changes: Changes) -> dict[str, Any]:
        """The manifest's `origin`. A file that `generate` wrote, such as a log, is no input."""
        inputs = self._digests(changes.outputs, changes.changed)
        module = sys.modules.get(type(self.source.users_builder).__module__)
        copies = [*map(os.path.basename, self.source.copy_folders())]
        return {
            **({"copies": copies} if copies else {}),
            "identity": self.identity,
            "sources": self._sources,
            "script": getattr(module, "__file__", None) if self.has_users_code else None,
            "inputs": inputs,
            "settings": sorted(n for n, i in self._inputs.items() if n in inputs and not i.is_code),
            "changed": sorted(changes.changed),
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

    def _digests(self, outputs: Collection[str], changed: Collection[str]) -> dict[str, str]:
        """Of each input and of its files. One that `generate` changes counts as it first was."""
        digests: dict[str, str] = {}
        for name, now in self._inputs.items():
            if each := self._first[name] if name in changed else now:
                named = {p: s for text in each.texts for p, s in self._named[text].items()}
                digests |= {name: each.digest, name + _FILES: _digest(named, outputs)}
        return digests

    def _note_changed_inputs(self) -> set[str]:
        changed = set()
        for name, now in inputs_of(self.source.users_builder).items():
            before, first = self._inputs.get(name), self._first.get(name)
            is_shared = not name.startswith("self.") or (before and before.value is now.value)
            # The next instance starts with attributes of its own, unless it is given this object.
            if not is_shared or (before and before.digest == now.digest):
                continue
            changed.add(name)
            held = now.value if now.size <= _LARGEST_HELD_BYTES else None
            _first_states[_state_key(name, now)] = first and first._replace(value=None), held
        return changed


def _state_key(name: str, state: Input) -> tuple[str, int, str]:
    return name.rpartition("/")[2], id(state.value), state.digest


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
    return slashed.join(home, f".{name}.receipt")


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
    paths = [*source.files_in_key(), *filter(None, [tokenizer, source.split_options.exclude_file])]
    return {path: known.get(path) or files.status(path) for path in paths}


def _digest(statuses: Statuses, passed_over: Collection[str] = ()) -> str:
    """Of names, sizes and times. A new owner or another hard link is no change of content."""
    kept = sorted(statuses.keys() - passed_over)
    return fingerprint.digest([(p, *(statuses[p] or ())[:2]) for p in kept])


@dataclasses.dataclass(eq=False)
class OpenedFiles:
    """Tells the files that a user's `generate` writes, such as a log, from those that it reads.

    Both may change during a preparation, and only the second kind spoils it. Python's audit events
    tell them apart. Only writes by the thread that runs `generate` count as its own.
    """

    watched: set[str]
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    read: set[str] = dataclasses.field(default_factory=set)
    written: set[str] = dataclasses.field(default_factory=set)
    appended: set[str] = dataclasses.field(default_factory=set)

    def wrote(self, path: str) -> bool:
        return slashed.abspath(path) in self.written

    def is_log(self, path: str) -> bool:
        path = slashed.abspath(path)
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
    opened = OpenedFiles(set(map(slashed.abspath, watched)))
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
            listener.note(slashed.abspath(os.fsdecode(path)), flags)
