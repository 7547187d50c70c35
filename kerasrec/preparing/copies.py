"""Puts local files and folders in the place of the archives and addresses that a user gives."""

import contextlib
import functools
import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kerasrec.core import archives, downloads, files, origins, paths, slashed, unpacking
from kerasrec.core.errors import DataError, OptionError, listed, printable
from kerasrec.core.splits import split_of
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.preparing import copy_folder
from kerasrec.preparing.copy_folder import Copy, Record
from kerasrec.preparing.progress import progress_bar

COPY_OPTIONS = ("sha256", "archive_encoding")
# Beside `path`, the options of formats that may name an archive, its member or an address.
PATH_OPTIONS = ("images", "masks", "split_lists", "label_map", "pipeline_config")
DEEPEST_ARCHIVE = 3

_END_BYTES = 1 << 16
_ARCHIVE_STEP = re.compile(archives.SUFFIX.pattern.removesuffix("$") + r"(?=[\\/,]|$)", re.I)
# Such a folder is a part of a layout, and not a wrapping around it.
_OF_A_LAYOUT = re.compile(r"images?|labels?|annotations?|masks?", re.IGNORECASE)


class Copies:
    """Unpacks and downloads for one source, and keeps `cache --clean` from what it has given.

    Args:
        options: Source options, of which it reads `data_dir`, `sha256` and `archive_encoding`.
        keeps_tars: Whether tars are read as they are, or a function that tells of one.
    """

    def __init__(
        self, options: Mapping[str, Any], keeps_tars: bool | Callable[[str], bool] = False
    ) -> None:
        self._data_dir = options.get("data_dir") or None
        self._encoding = _checked_encoding(options.get("archive_encoding") or None)
        self._digests = _checked_digests(options.get("sha256") or None)
        given = (each for name in ("path", *PATH_OPTIONS) for each in _texts(options.get(name)))
        # From here on, no message can show their secrets.
        self._addresses = [*map(downloads.shown, filter(paths.is_address, given))]
        self._keeps_tars = keeps_tars
        self._kept_in: dict[str, bool] = {}
        self.held: dict[str, Copy] = {}

    def by_split(self, path: paths.PathOption) -> dict[str | None, list[str]]:
        """As `paths.by_split`, where `sha256` checks the local files if nothing is downloaded."""
        checks = bool(self._digests) and not self._addresses
        found = paths.by_split(path, functools.partial(self._entered, checks))
        return {split: [self._opened(each, checks) for each in own] for split, own in found.items()}

    def expand(self, path: paths.Paths) -> list[str]:
        found = paths.expand(path, functools.partial(self._entered, False))
        return [self._opened(each, False) for each in found]

    def in_place_of(self, value: Any, dataset: Any = None) -> Any:
        """An option's value, which changes only if it names an archive, a member or an address.

        It may be relative to the folder of `dataset`, which is the source's `path`.
        """
        if not any(paths.is_address(text) or _ARCHIVE_STEP.search(text) for text in _texts(value)):
            return value
        if isinstance(value, Mapping):
            return {key: self.in_place_of(each, dataset) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [path for each in value for path in _texts(self.in_place_of(each, dataset))]
        if isinstance(dataset, str | os.PathLike) and not os.path.exists(value):
            home = self.by_split(dataset)[None][0]
            inside = paths.absolute(value, paths.Listing(home).folder)
            value = inside if os.path.exists(inside) else value
        found = self.expand(value)
        return found[0] if len(found) == 1 else found

    def how_read(self) -> list[str]:
        return [
            f"{each.source} does not say how its names are encoded. They were read as "
            f"{each.guesses[0]}, and `archive_encoding` names another encoding."
            for each in (copy.record for copy in self.held.values())
            if each.guesses
        ]

    def _entered(self, checks: bool, path: str) -> str:
        """Follows an address, or a path that leads into an archive. A pattern may remain."""
        if paths.is_address(path):
            return self._at_address(path)
        for step in _ARCHIVE_STEP.finditer(path):
            archive, rest = path[: step.end()], path[step.end() + 1 :]
            if path[step.end() :].startswith(("/", "\\")) and archives.is_archive(archive):
                return self._member(archive, rest, checks)
        return path

    def _member(self, archive: str, rest: str, checks: bool = False) -> str:
        if ".." in paths.steps(rest):
            raise OptionError(f"{archive}/{rest} leads out of the archive. Leave out the '..'.")
        copy = self._unpacked(archive, [archive], checks)
        top, parts = copy.record.members[copy.record.name][1], paths.steps(rest)
        # The top folder may be left out.
        if top and parts[:1] in ([top], ["*"]):
            parts = parts[1:]
        path = slashed.join(copy.path, *parts)
        is_pattern = re.search(r"[*?\[]", rest) and not os.path.exists(path)
        if is_pattern:
            return slashed.join(glob.escape(copy.path), *parts)
        return path if os.path.exists(path) else self._entered(False, path)

    def _opened(self, path: str, checks: bool) -> str:
        checks = checks and not origins.copy_holding(path)
        for _ in range(DEEPEST_ARCHIVE + 1):
            is_archive = not self._is_kept(path) and archives.is_archive(path)
            found = [path] if is_archive else _only_archives(path)
            if not found or self._is_kept(found[0]):
                if checks:
                    self._check_file(path)
                return path
            path, checks = self._unpacked(path, found, checks).path, False
        raise DataError(
            f"{path} is past the limit of {DEEPEST_ARCHIVE} archives within each other. If it is "
            "what you expect, unpack it yourself and give the folder."
        )

    def _is_kept(self, path: str) -> bool:
        """There may be thousands of shards, so the first tar of a folder tells for the rest."""
        if not self._keeps_tars or not archives.SUFFIX.search(path) or path[-4:].lower() == ".zip":
            return False
        if (folder := os.path.dirname(path)) not in self._kept_in:
            is_kept = self._keeps_tars is True or self._keeps_tars(path)
            # Shards may themselves have been packed in a tar.
            self._kept_in[folder] = is_kept and not any(
                map(archives.SUFFIX.search, archives.first_names(path, 4))
            )
        return self._kept_in[folder]

    # Checksums

    def _check_file(self, path: str) -> None:
        if files.is_folder(path):
            raise OptionError(f"`sha256` checks a file, and {path} is a folder. Leave it out.")
        with _reading(path), files.open_binary(path) as file:
            self._check(path, downloads.sha256_of(file))

    def _accepts(self, digest: str) -> bool:
        return not self._digests or digest in self._digests

    def _check(self, name: str, digest: str) -> None:
        if not self._accepts(digest):
            raise DataError(
                f"{name} has the SHA-256 {digest}, and `sha256` is {', '.join(self._digests)}. "
                "The file has changed or is damaged, so it was not used. If the change is "
                "expected, give the new checksum."
            )

    # Downloads

    def _at_address(self, address: str) -> str:
        """A server may have "a.zip/content" itself, so the whole address is tried first."""
        start = re.split("[?#]", address)[0]
        step = _ARCHIVE_STEP.search(start, start.find("/", len("https://")))
        rest = start[step.end() :] if step else ""
        if not rest.startswith("/"):
            return self._downloaded(address).path
        archive = start.removesuffix(rest) + address[len(start) :]
        if not copy_folder.find(self._download_folder(archive)):
            with contextlib.suppress(downloads.NotFound):
                return self._downloaded(address).path
        downloads.shown(address)
        return self._member(self._downloaded(archive).path, rest)

    def _download_folder(self, address: str, *digests: str) -> str:
        return copy_folder.folder_for(self._data_dir, downloads.identity(address), *digests)

    def _downloaded(self, address: str) -> Copy:
        name, folder = downloads.shown(address), self._download_folder(address)

        def make(content: str) -> Record:
            with _progress(f"Downloading {name}") as report:
                path = downloads.download(address, content, report)
            with open(path, "rb") as file:
                digest = downloads.sha256_of(file)
            self._check(name, digest)
            return Record(name, os.path.basename(path), digest)

        # A new checksum asks for a new file, and a store may still read the old one in place.
        newer = self._download_folder(address, *self._digests)
        copy = copy_folder.find(newer) or copy_folder.find_or_make(folder, name, make)
        if not self._accepts(copy.record.sha256):
            copy = copy_folder.find_or_make(newer, name, make)
        beside = f"{name.rpartition('/')[0]}/{copy.record.name}"
        origins.note_copy(copy.path, origins.Origin(name, beside, is_download=True))
        return self.held.setdefault(copy.folder, copy)

    # Archives

    def _unpacked(self, path: str, found: list[str], checks: bool) -> Copy:
        """`path` is the one archive of `found`, or the folder of them all."""
        states = [*map(_state, found)]
        digests = self._digests if checks else ()
        folder = copy_folder.folder_for(self._data_dir, path, states, self._encoding, *digests)

        def make(content: str) -> Record:
            for archive in found if checks else ():
                self._check_file(archive)
            record = self._unpack(path, found, content)
            if states != [*map(_state, found)]:
                raise DataError(f"{path} changed while it was unpacked. Load it again.")
            # The files' times are in a store's key, which should outlive this copy.
            time = max(state[2] for state in states)
            for parent, _, names in os.walk(content):
                for name in names:
                    os.utime(slashed.join(parent, name), ns=(time, time))
            return record

        copy = copy_folder.find_or_make(folder, path, make)
        above, record = os.path.dirname(found[0]), copy.record
        seen_above = os.path.dirname(origins.as_unpacked(found[0]))
        if found != [path]:
            origins.note_copy(copy.path, origins.Origin(path, path))
        for place, (archive, member) in record.members.items():
            given = slashed.join(above, archive) + f"/{member}" * bool(member)
            beside = slashed.join(seen_above, os.path.basename(place))
            full = slashed.join(os.path.dirname(copy.path), place)
            origins.note_copy(full, origins.Origin(given, beside))
        if record.guesses[1:]:
            with once_for(folder):
                warn(
                    f"{path} does not say how its names are encoded. They were read as "
                    f"{record.guesses[0]}, but may be {' or '.join(record.guesses[1:])}. If they "
                    f"look wrong, pass archive_encoding={record.guesses[1]!r}."
                )
        return self.held.setdefault(folder, copy)

    def _unpack(self, path: str, found: list[str], content: str) -> Record:
        is_alone = found == [path]
        record = Record(origins.as_given(path), "" if is_alone else os.path.basename(path))
        home, scratch = slashed.join(content, record.name), slashed.join(content, os.pardir, "new")
        os.makedirs(home, exist_ok=True)
        record.packed_bytes = self._packed_bytes(found)
        allowance = unpacking.Allowance(record.packed_bytes, content)
        for each in found:
            with _local(each, f"{scratch}.packed") as local, _progress(f"Unpacking {each}") as tell:
                archive = archives.Archive(local, each, self._encoding)
                unpacking.unpack(archive, scratch, allowance, tell)
            top = _top(scratch, each, is_alone)
            name = top or archives.stem_of(each)
            unpacking.merge(slashed.join(scratch, top), slashed.join(home, name), each)
            shutil.rmtree(scratch, ignore_errors=True)
            place = name if is_alone else slashed.join(record.name, name)
            record.members.setdefault(place, (os.path.basename(each), top))
            record.guesses = record.guesses or archive.guesses
        record.name = record.name or name
        return record

    def _packed_bytes(self, found: list[str]) -> int:
        """An archive within another may grow no more than the outer one may."""
        size = sum(files.size_and_time(each)[0] for each in found)
        outer = (c for c in self.held.values() if found[0].startswith(c.path))
        return min([size, *(copy.record.packed_bytes or size for copy in outer)])


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [text for item in items for text in _texts(item)]
    return [os.fspath(value)] if isinstance(value, str | os.PathLike) else []


def _checked_digests(value: Any) -> list[str]:
    digests = {text.strip().lower().removeprefix("sha256:") for text in _texts(value)}
    if value and not (digests and all(re.fullmatch("[0-9a-f]{64}", each) for each in digests)):
        raise OptionError(
            "`sha256` is the 64 hexadecimal digits that sha256sum prints, or a list of those for "
            f"several files. Received: {listed(_texts(value) or [value], 3)}."
        )
    return sorted(digests)


def _checked_encoding(value: Any) -> str | None:
    try:
        b"a".decode(value or "ascii", "ignore")
    except (LookupError, TypeError):
        raise OptionError(
            f'`archive_encoding` is a name such as "gb18030" or "cp932". Received: {value!r}.'
        ) from None
    return value


def _state(archive: str) -> tuple[str, int, int, bytes]:
    """The end of an archive has the checksums of its content, if it has any."""
    with _reading(archive):
        size, time = files.size_and_time(archive)
        if files.is_remote(archive):
            return archive, size, time, b""
        with open(archive, "rb") as file:
            file.seek(max(size - _END_BYTES, 0))
            return archive, size, time, file.read()


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from error


@contextlib.contextmanager
def _local(archive: str, spare: str) -> Iterator[str]:
    """A zip is read in many small pieces, each of which would be a request."""
    if not files.is_remote(archive):
        yield archive
        return
    with _progress(f"Downloading {archive}") as report, open(spare, "wb") as target:
        size = files.size_and_time(archive)[0]
        for chunk in _chunks(archive):
            target.write(chunk)
            report(target.tell(), size)
    yield spare
    os.remove(spare)


def _chunks(path: str) -> Iterator[bytes]:
    with _reading(path), files.open_binary(path) as file:
        yield from iter(lambda: file.read(16 << 20), b"")


@contextlib.contextmanager
def _progress(title: str) -> Iterator[unpacking.Report]:
    with progress_bar("kB") as progress:
        bar, told = progress.add_task(printable(origins.as_given(title)), total=None), 0.0

        def report(done: int, total: int | None) -> None:
            nonlocal told
            progress.update(bar, total=total and total / 1000)
            progress.advance(bar, done / 1000 - told)
            told = done / 1000

        yield report
        progress.update(bar, total=told, completed=told)


def _visible(folder: str) -> list[str]:
    return [name for name in files.children(folder) if not paths.is_hidden(name)]


def _only_archives(folder: str) -> list[str]:
    """The archives of a local folder that holds nothing else, but for a README and the like."""
    found = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if archives.SUFFIX.search(entry.name) and entry.is_file():
                found += [] if paths.is_hidden(entry.name) else [entry.path]
            elif not (paths.is_hidden(entry.name) or unpacking.is_aside(entry.name)):
                return []
    return sorted(found)


def _top(folder: str, archive: str, is_alone: bool) -> str:
    """The one member that stands for the whole archive, or "" if there is none."""
    names, stem = _visible(folder), archives.stem_of(archive)
    if not names:
        raise DataError(f"{archive} holds no files. Pack the dataset again.")
    name, *others = names
    if others or name == stem:
        return "" if others else name
    if os.path.isfile(slashed.join(folder, name)):
        return name if paths.stem(name) == stem or not is_alone else ""
    is_part = split_of(name, whole=True) or _OF_A_LAYOUT.fullmatch(name)
    return "" if is_part and is_alone else name
