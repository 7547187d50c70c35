"""Reads the members of a zip or a tar in order, and says what is wrong with one that is damaged."""

import bz2
import contextlib
import functools
import gzip
import itertools
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, Literal, NamedTuple

from kerasrec.core import files
from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief
from kerasrec.core.member_names import names_in

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tbz", ".tbz2", ".txz")
SUFFIX = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$", re.IGNORECASE)
MOST_MEMBERS = 2_000_000

_CHUNK_BYTES = 1 << 20
_LONGEST_LINK = 4096
_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_FAULTS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, ValueError, NotImplementedError, RecursionError, OverflowError),
)


class Member(NamedTuple):
    """`content` yields at most `size` bytes, and must be read before the next member is."""

    name: str
    kind: Literal["file", "folder", "link", "hard link", "other"]
    size: int = 0
    content: Iterable[bytes] = ()
    target: str = ""


def is_archive(path: str) -> bool:
    """By its suffix, since a workbook is a zip too. A local file that has none is looked into."""
    if SUFFIX.search(path):
        return files.exists(path) and not files.is_folder(path)
    return not os.path.splitext(path)[1] and os.path.isfile(path) and bool(kind_of(path))


def kind_of(path: str) -> Literal["zip", "tar"] | None:
    """By the first bytes of a local file."""
    with contextlib.suppress(*_FAULTS), open(path, "rb") as file:
        if file.peek(4).startswith(_ZIP_STARTS):
            return "zip"
        with _decompressed(file) as stream:
            return "tar" if stream.read(262).endswith(b"ustar") else None
    return None


def first_names(path: str, count: int = 16) -> list[str]:
    """Of the files at the start of a local archive, as far as that is quick and can be read."""
    names = []
    with contextlib.suppress(KerasrecError):
        for member in itertools.islice(Archive(path, path).members(), count):
            names += [member.name] if member.kind == "file" else []
            if member.size > _CHUNK_BYTES:
                break
    return names


def stem_of(path: str) -> str:
    return SUFFIX.sub("", os.path.basename(path)).strip(".") or "archive"


def too_many(archive: str) -> DataError:
    return DataError(
        f"{archive} is past the limit of {MOST_MEMBERS:,} files and folders. If it is what you "
        "expect, unpack it yourself and give the folder."
    )


class Archive:
    """A local file.

    Args:
        name: What messages call it.
        encoding: That of the members' names, where the archive does not say.

    Attributes:
        declared_bytes: What a zip says that it holds, from when its first member is read.
        guesses: See `member_names.Names`.
    """

    def __init__(self, path: str, name: str, encoding: str | None = None) -> None:
        self.path, self.name, self._encoding = path, name, encoding
        self.declared_bytes = 0
        self.guesses: list[str] = []

    def members(self) -> Iterator[Member]:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(self.path, "rb"))
            except OSError as error:
                raise DataError(f"{self.name} cannot be read: {error.strerror}.") from error
            start = file.peek(262)[:262]
            is_tar = start.startswith(tuple(_OPENERS)) or start.endswith(b"ustar")
            is_zip = start.startswith(_ZIP_STARTS) or (not is_tar and zipfile.is_zipfile(self.path))
            if not (is_zip or is_tar or tarfile.is_tarfile(self.path)):
                found = f"It begins with {brief(start)}" if start else "It is empty"
                raise DataError(
                    f"{self.name} is neither a zip nor a tar. {found}. Fetch or pack it again."
                )
            with self._reading():
                yield from self._of_zip(file) if is_zip else self._of_tar(file)

    @contextlib.contextmanager
    def _reading(self, member: str | None = None) -> Iterator[None]:
        try:
            yield
        except KerasrecError:
            raise
        except _FAULTS as error:
            place = "" if member is None else f" at its member {brief(member, 200)}"
            cause = str(error).rstrip(".") or "it ends too soon"
            cause = cause.replace("File is not a zip file", "its list of members is missing")
            raise DataError(
                f"{self.name} is damaged or cut short{place}: {cause}. Fetch or pack it again."
            ) from error

    def _content(self, name: str, opened: Callable[[], Any], size: int) -> Iterator[bytes]:
        with self._reading(name), opened() as file:
            # zipfile expands all the bzip2 or LZMA that it reads, whatever size was declared.
            file.MIN_READ_SIZE = size
            yield from iter(functools.partial(file.read1, size), b"")

    def _of_zip(self, file: IO[bytes]) -> Iterator[Member]:
        if _declared_count(file) > MOST_MEMBERS:
            raise too_many(self.name)
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if len(entries) > MOST_MEMBERS:
                raise too_many(self.name)
            try:
                names, self.guesses = names_in(entries, self._encoding)
            except UnicodeError:
                raise OptionError(
                    f"The names in {self.name} are not {self._encoding}. Give another "
                    "`archive_encoding`, or leave it out."
                ) from None
            for name, entry in zip(names, entries, strict=True):
                self._refuse_unreadable(name, entry)
            self.declared_bytes = sum(entry.file_size for entry in entries)
            for name, entry in zip(names, entries, strict=True):
                is_bounded = entry.compress_type in _ZIP_METHODS[:2]
                opened = functools.partial(archive.open, entry)
                content = self._content(name, opened, _CHUNK_BYTES if is_bounded else 256)
                if name.endswith(("/", "\\")):
                    yield Member(name, "folder")
                elif stat.S_ISLNK(entry.external_attr >> 16) and entry.file_size < _LONGEST_LINK:
                    yield Member(name, "link", target=os.fsdecode(b"".join(content)))
                else:
                    yield Member(name, "file", entry.file_size, content)

    def _refuse_unreadable(self, name: str, entry: zipfile.ZipInfo) -> None:
        if entry.flag_bits & 1:
            raise DataError(
                f"{self.name} is encrypted, from its member {brief(name, 200)} on. Unpack it with "
                "its password, and give the folder."
            )
        if entry.compress_type not in _ZIP_METHODS:
            method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
            raise DataError(
                f"{self.name}: its member {brief(name, 200)} is compressed by the method {method}, "
                "which Python cannot read. Unpack it with 7-Zip or unzip, and give the folder."
            )

    def _of_tar(self, file: IO[bytes]) -> Iterator[Member]:
        with _decompressed(file) as stream:
            watched: Any = _Watched(stream)
            archive = tarfile.TarFile(fileobj=watched, encoding=self._encoding or "utf-8")
            while entry := archive.next():
                if entry.isreg():
                    opened = functools.partial(archive.extractfile, entry)
                    content = self._content(entry.name, opened, _CHUNK_BYTES)
                    yield Member(entry.name, "file", max(entry.size, 0), content)
                elif entry.issym() or entry.islnk():
                    kind: Any = "link" if entry.issym() else "hard link"
                    yield Member(entry.name, kind, target=entry.linkname)
                else:
                    yield Member(entry.name, "folder" if entry.isdir() else "other", entry.size)
            # tarfile takes a damaged or missing header for the end.
            if watched.last != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("a header is missing or wrong")
            # A compressed stream's checksum is at its very end.
            rest = stream.read(16 * _CHUNK_BYTES)
            if rest.strip(b"\0") or stream.read(1):
                raise tarfile.ReadError("it goes on after its end, as when two tars are joined")


class _Watched:
    """Remembers what tarfile read last, and refuses a header that would fill the memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.last, self.tell = stream, b"", stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        self.last = self._stream.read(size)
        return self.last

    def seek(self, position: int) -> int:
        if position < self.tell() - 1:
            raise tarfile.ReadError("a header points backwards")
        return self._stream.seek(position)

    def seekable(self) -> bool:
        return True


def _decompressed(file: IO[bytes]) -> Any:
    start = file.read(262)
    file.seek(0)
    found = [opener for magic, opener in _OPENERS.items() if start.startswith(magic)]
    return found[0](file) if found and not start.endswith(b"ustar") else file


def _declared_count(file: IO[bytes]) -> int:
    """From the end record of a large zip, since listing millions of members is slow."""
    file.seek(max(file.seek(0, os.SEEK_END) - 98, 0))
    end = file.read()
    return int.from_bytes(end[32:40], "little") if end.startswith(b"PK\x06\x06") else 0
