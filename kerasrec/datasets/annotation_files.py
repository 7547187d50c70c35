"""Reads the files that describe a dataset, such as annotations and lists, within limits."""

import codecs
import contextlib
import json
import re
from typing import Any

from lxml import etree

from kerasrec.core import files, text_files
from kerasrec.core.errors import DataError
from kerasrec.core.origins import as_given

# The limit of a file that describes one image, or that holds settings.
SMALL_FILE = 16 << 20
# The limit of one that describes a whole dataset.
WHOLE_EXPORT = 2 << 30
_LARGEST_LIST = 256 << 20
_COMMENT = re.compile(r"#(\s|$)")
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.: -]+)""")
# Windows declares the first and writes the second. No UTF-16 has a declaration in single bytes.
_AS_WRITTEN = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "cp950",
    "utf-16": "utf-8",
}
_WIDE_UTF8 = re.compile(rb"(?<![\x80-\xff])([\xe0-\xef][\x80-\xbf]{2})+(?![\x80-\xff])")


class Unreadable(DataError):
    """A file that cannot be used. Where it is one of many, it is reported and the rest go on."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where, self.cause = where, cause

    def __str__(self) -> str:
        return as_given(f"{self.where}: {self.cause}")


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


def read_json(path: str, limit: int, format_name: str) -> Any:
    data = read_within(path, limit)
    try:
        # Streaming parsers are slower, and refuse the NaN that Python's exporters write.
        return json.loads(data)
    except json.JSONDecodeError as error:
        cause = f"it is not JSON: {error.msg} at column {error.colno}. Mend it, or export it again."
        raise Unreadable(f"{path}:{error.lineno}", cause) from None
    except ValueError as error:
        raise Unreadable(path, f"it cannot be read ({error}). Save it as UTF-8 JSON.") from None
    except RecursionError:
        cause = f"it nests too deeply to be {format_name}. Export it again."
        raise Unreadable(path, cause) from None


def read_xml(path: str, limit: int) -> Any:
    """Returns the root element."""
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(_decoded_xml(path, limit).lstrip().encode(), parser)
    except (etree.XMLSyntaxError, UnicodeError) as error:
        fault = getattr(error, "msg", error)
        cause = f"it is not well-formed XML ({fault}). Mend it, and save it as UTF-8."
        raise Unreadable(path, cause) from None
    # An entity that is not resolved would silently cut a name short.
    doctype: Any = root.getroottree().docinfo.internalDTD
    if doctype is not None and ([*doctype.iterentities(), *root.iter(etree.Entity)]):
        raise Unreadable(path, "it declares entities, which are not read. Remove them.")
    return root


def _decoded_xml(path: str, limit: int) -> str:
    """Python decodes, since it knows more names of encodings than the XML parser does."""
    data = read_within(path, limit)
    declared = _DECLARED.match(data)
    # Scripts rewrite files as UTF-8 and keep the declaration. Shorter runs are also plain GBK.
    if declared and _WIDE_UTF8.search(data):
        with contextlib.suppress(UnicodeError):
            return data.decode()
    # JSON marks the kinds of Unicode as XML does.
    name = declared[1].decode() if declared else json.detect_encoding(data)
    try:
        return data.decode(_AS_WRITTEN.get(codecs.lookup(name).name, name) if declared else name)
    except (LookupError, UnicodeError) as error:
        cause = f"it cannot be read as {name} ({error}). Save it as UTF-8, and declare that."
        raise Unreadable(path, cause) from None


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
