"""Reads the files that describe a dataset, such as annotations and lists, within limits."""

import re
from typing import Any

from kerasrec.core import files, text_files
from kerasrec.core.errors import DataError

# The limit of a file that describes one image, or that holds settings.
SMALL_FILE = 16 << 20
_LARGEST_LIST = 256 << 20
_COMMENT = re.compile(r"#(\s|$)")


class Unreadable(DataError):
    """A file that cannot be used. Where it is one of many, it is reported and the rest go on."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where, self.cause = where, cause

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


def preview(path: str, size: int = 4096) -> str:
    """Returns both ends of a file, to tell its kind by its words, or "" if it cannot be read."""
    try:
        length = files.size_and_time(path)[0]
        with files.open_binary(path) as file:
            head = file.read(size)
            file.seek(max(len(head), length - size))
            return text_files.preview(head + file.read(size)).lstrip()
    except OSError:
        return ""


def read_within(path: str, limit: int) -> bytes:
    try:
        if files.size_and_time(path)[0] > limit:
            raise Unreadable(path, f"the file is past the limit of {limit >> 20:,} MiB. Divide it.")
        return files.read_bytes(path)
    except OSError as error:
        raise Unreadable(path, f"the file cannot be read ({error}). Restore it.") from None


def read_text(path: str, limit: int) -> str:
    try:
        return text_files.decode(read_within(path, limit), path)
    except text_files.Undecodable as fault:
        raise Unreadable(fault.where, fault.cause) from None


def numbered_lines(
    path: str, limit: int = _LARGEST_LIST, comments: bool = True
) -> list[tuple[int, str]]:
    """Returns the lines that are neither blank nor comments, trimmed."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), 1)
    return [(n, line) for n, line in lines if line and not (comments and _COMMENT.match(line))]


def as_number(value: Any) -> float:
    """Reads a number or its text. Anything else is NaN, which the checks then report."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def as_flag(value: Any) -> int:
    return int(as_number(value) > 0 or str(value).strip().lower() in ("true", "yes"))
