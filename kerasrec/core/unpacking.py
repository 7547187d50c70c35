"""Writes the members of archives into a folder, within limits and never outside it.

Only plain files and folders are made. A link becomes a copy of what it points to.
"""

import errno
import filecmp
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Callable, Iterable

from kerasrec.core import archives, slashed
from kerasrec.core.archives import Archive, Member
from kerasrec.core.errors import DataError, brief
from kerasrec.core.file_names import suits_windows
from kerasrec.core.paths import DEEPEST_FOLDER, is_documentation, steps

MOST_BYTES = 500 * 10**9
# Past `ALWAYS_ALLOWED_BYTES`, an archive may grow to this many times its size.
MOST_GROWTH, ALWAYS_ALLOWED_BYTES = 200, 10**9

# It is told of the bytes so far, and of all if that is known.
Report = Callable[[int, int | None], None]

_MOST_HOPS = 40
_ABSOLUTE = re.compile(r"[\\/]|[A-Za-z]:[\\/]")
_YOURSELF = "If it is what you expect, unpack it yourself and give the folder."
_PACK_AGAIN = "Nothing was unpacked. Pack the dataset's own folder again"


class Allowance:
    """How much may still be unpacked from archives of this size."""

    def __init__(self, packed_bytes: int, folder: str) -> None:
        self._packed = packed_bytes
        self._free = shutil.disk_usage(folder).free
        self._bytes = self._count = 0

    def take(self, archive: str, size: int) -> None:
        self.check(archive, size)
        self._bytes, self._count = self._bytes + size, self._count + 1
        if self._count > archives.MOST_MEMBERS:
            raise archives.too_many(archive)

    def check(self, archive: str, size: int) -> None:
        total = self._bytes + size
        if total > MOST_BYTES:
            cause = f"is past the limit of {MOST_BYTES:,}. {_YOURSELF}"
        elif total > max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * self._packed):
            cause = f"is past the limit of {MOST_GROWTH} times its own size. {_YOURSELF}"
        elif total > self._free:
            cause = (
                f"is more than the {self._free:,} that are free. Make room, or choose another "
                "place with `data_dir=` or KERASREC_DATA_DIR."
            )
        else:
            return
        raise DataError(f"{archive} would unpack to at least {total:,} bytes, which {cause}")


def unpack(archive: Archive, folder: str, allowance: Allowance, report: Report) -> None:
    os.makedirs(folder)
    _Unpacking(archive, folder, allowance, report).run()


def merge(source: str, target: str, archive: str) -> None:
    """Moves a file or a folder to where another archive may have put a part of the same."""
    if not os.path.exists(target):
        os.rename(source, target)
    elif os.path.isdir(source) and os.path.isdir(target):
        for name in os.listdir(source):
            merge(slashed.join(source, name), slashed.join(target, name), archive)
    elif not (is_aside(os.path.basename(source)) or filecmp.cmp(source, target, shallow=False)):
        raise DataError(
            f"{archive} and an archive beside it hold different files at "
            f"{os.path.basename(source)!r}. Give them as a list, or by split as "
            'path={"train": ...}.'
        )


def is_aside(name: str) -> bool:
    """Whether no dataset needs this file. classes.txt and labels.txt are needed."""
    return name.startswith(".") or (is_documentation(name) and not name.endswith("s.txt"))


class _Unpacking:
    def __init__(self, archive: Archive, folder: str, allowance: Allowance, report: Report) -> None:
        self._archive, self._folder = archive, folder
        self._allowance, self._report, self._written = allowance, report, 0
        self._links: dict[str, str] = {}
        self._folders = {""}

    def run(self) -> None:
        for number, member in enumerate(self._archive.members()):
            if number == 0:
                self._allowance.check(self._archive.name, self._archive.declared_bytes)
            self._allowance.take(self._archive.name, member.size)
            name = self._inside(member)
            # What macOS adds beside each file.
            if not name or re.search(r"(^|/)(__MACOSX(/|$)|\._)", name):
                continue
            if member.kind in ("link", "hard link"):
                self._links[name] = self._target(name, member)
            elif member.kind != "other":
                self._write(name, member.content if member.kind == "file" else None)
        for name in self._links:
            self._write(posixpath.dirname(name), None)
        ends = {name: self._followed(name) for name in self._links}
        # Files first, so that a folder is copied with those that its own links stand for.
        for name in sorted(ends, key=lambda name: os.path.isdir(self._full(ends[name]))):
            self._copy(ends[name], name)

    def _full(self, name: str) -> str:
        return slashed.join(self._folder, name)

    def _fault(self, member: str, cause: str) -> DataError:
        return DataError(f"{self._archive.name}: its member {brief(member, 200)} {cause}")

    def _inside(self, member: Member) -> str:
        parts = steps(member.name)
        # Some services begin their zips with an entry for "/".
        is_absolute = _ABSOLUTE.match(member.name) and (parts or member.kind != "folder")
        if is_absolute or ".." in parts or any(os.path.splitdrive(part)[0] for part in parts):
            raise self._fault(member.name, f"points outside the archive. {_PACK_AGAIN}.")
        if "\0" in member.name:
            raise self._fault(member.name, f"has a zero in its name. {_PACK_AGAIN}.")
        return "/".join(parts)

    def _target(self, name: str, member: Member) -> str:
        start = posixpath.dirname(name) if member.kind == "link" else ""
        target = posixpath.normpath(posixpath.join(start, *steps(member.target)))
        if _ABSOLUTE.match(member.target) or ".." in steps(target) or "\0" in target:
            raise self._fault(
                member.name,
                f"is a link that points outside the archive, to {brief(member.target, 200)}. "
                f"{_PACK_AGAIN} with the files in place of the links, as `tar -h` does.",
            )
        return "/".join(steps(target))

    def _followed(self, name: str) -> str:
        path = name
        for _ in range(_MOST_HOPS):
            parts = path.split("/")
            heads = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
            if (link := next(filter(self._links.__contains__, heads), None)) is None:
                return path
            # tar writes a file that it was given twice as a link to itself.
            if self._links[link] == link and os.path.exists(self._full(link)):
                return path
            path = (self._links[link] + path[len(link) :]).lstrip("/")
        raise self._fault(name, f"is a link that leads in a circle. {_PACK_AGAIN}.")

    def _copy(self, source: str, name: str) -> None:
        path = self._full(source)
        if source == name:
            return
        if os.path.isfile(path):
            self._allowance.take(self._archive.name, os.path.getsize(path))
            with open(path, "rb") as file:
                self._write(name, iter(lambda: file.read(1 << 20), b""))
        elif not os.path.exists(path):
            # So that it is reported, as a broken link in a folder is.
            self._write(name, ())
        elif source and not name.startswith(f"{source}/"):
            self._allowance.take(self._archive.name, 0)
            self._write(name, None)
            for child in os.listdir(path):
                self._copy(f"{source}/{child}", f"{name}/{child}")

    def _write(self, name: str, content: Iterable[bytes] | None) -> None:
        """With no content, it makes a folder."""
        if name.count("/") > DEEPEST_FOLDER:
            raise self._fault(name, f"is past the limit of {DEEPEST_FOLDER} nested folders.")
        if sys.platform == "win32" and not all(map(suits_windows, steps(name))):
            raise self._fault(name, "has a name that Windows cannot hold. Rename it.")
        folder = name if content is None else posixpath.dirname(name)
        try:
            if folder not in self._folders:
                os.makedirs(self._full(folder), exist_ok=True)
                self._folders.add(folder)
            if content is not None:
                self._write_file(name, content)
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            raise self._fault(
                name, f"needs one name for a file and a folder. {_PACK_AGAIN}."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                raise
            cause = f"has a name that this disk refuses: {error.strerror}. Rename it."
            raise self._fault(name, cause) from None

    def _write_file(self, name: str, content: Iterable[bytes]) -> None:
        path = self._full(name)
        if not os.path.exists(path):
            with open(path, "wb") as file:
                for chunk in content:
                    self._written += file.write(chunk)
                    self._report(self._written, self._archive.declared_bytes or None)
            return
        with open(path, "rb") as file:
            is_same = all(file.read(len(chunk)) == chunk for chunk in content) and not file.read(1)
        if not (is_same or os.path.basename(name).startswith(".")):
            if os.path.basename(name) not in os.listdir(os.path.dirname(path)):
                raise self._fault(
                    name,
                    "differs from another only in letter case or accents, which this disk does not "
                    f"tell apart. Rename one of them. {_PACK_AGAIN}.",
                )
            raise self._fault(
                name,
                f"is there twice with different content, and either may be meant. {_PACK_AGAIN}.",
            )
