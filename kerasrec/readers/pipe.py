"""Reads the output of a command."""

import codecs
import contextlib
import gzip
import io
import os
import shlex
import subprocess
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief, printable, unknown
from kerasrec.readers.base import checked_count, codec, opened, undecodable
from kerasrec.readers.stopping import how_it_ended, readable, running

LONGEST_LINE = 2**27
_FILE_TYPES = ("plain", "gzip")
_KEPT_ERROR_BYTES = 2000
_NO_SHELL = "No shell is used: for pipes, redirection or wildcards, pass ['sh', '-c', '...']."


class PipeReader:
    """The text that a command prints. Its `get_line` is a reader, and a failure is an error.

    Args:
        command: A list of arguments, or a string that is split as a shell would split it, though
            no shell is run.
        bufsize: The most bytes that are read at a time.
        file_type: "plain", or "gzip" to decompress the output.
        encoding: The encoding of the output.

    Example:
        ```python
        assert list(kerasrec.readers.PipeReader("echo one").get_line()) == ["one"]
        ```
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        bufsize: int = 8192,
        file_type: str = "plain",
        *,
        encoding: str = "utf-8",
    ) -> None:
        if file_type not in _FILE_TYPES:
            raise unknown("file_type", file_type, _FILE_TYPES)
        try:
            words = shlex.split(command) if isinstance(command, str) else command
            self._arguments = [os.fspath(word) for word in words]
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"`command` must be a string or a list of strings, not {brief(command)}: {error}."
            ) from None
        if not self._arguments:
            raise OptionError("`command` is empty. Name a program to run.")
        self._name = f"The command {brief(shlex.join(self._arguments), 200)}"
        self._bufsize = checked_count("bufsize", bufsize, 1)
        self._file_type = file_type
        self._encoding = encoding
        self._codec = codec(encoding)

    def get_line(self, cut_lines: bool = True, line_break: str = "\n") -> Iterator[str]:
        """Runs the command anew, and yields what it prints.

        Args:
            cut_lines: Whether to cut the text into lines. If not, it comes as it arrives.
            line_break: What ends a line.

        Yields:
            Lines without their endings, or pieces of text.
        """
        if not line_break or not isinstance(line_break, str):
            raise OptionError(f"`line_break` must be a non-empty string, not {brief(line_break)}.")
        with opened(self._text) as chunks:
            if not cut_lines:
                yield from chunks
                return
            for line in self._lines(chunks, line_break):
                yield line.removesuffix("\r") if line_break == "\n" else line

    def _lines(self, chunks: Iterable[str], line_break: str) -> Iterator[str]:
        # Only `edge`, where a line break may have begun, is searched twice.
        pieces: list[str] = []
        length, edge = 0, ""
        for chunk in chunks:
            *lines, rest = (edge + chunk).split(line_break)
            if lines:
                lines[0] = "".join([*pieces, lines[0]])
                pieces, length = [], 0
                yield from lines
            cut = max(len(rest) - len(line_break) + 1, 0)
            pieces.append(rest[:cut])
            length, edge = length + cut, rest[cut:]
            if length > LONGEST_LINE:
                raise DataError(
                    f"{self._name} printed over {LONGEST_LINE:,} characters with no "
                    f"{line_break!r}. Pass the right `line_break`, or `cut_lines=False`."
                )
        if last := "".join([*pieces, edge]):
            yield last

    def _text(self) -> Iterator[str]:
        with contextlib.ExitStack() as stack:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            try:
                process = stack.enter_context(running(self._arguments, **pipes))
            except OSError as error:
                raise OptionError(f"{self._name} cannot start: {error}. {_NO_SHELL}") from None
            stream: io.BufferedIOBase = io.BufferedReader(_Output(process, self._name))
            if self._file_type == "gzip":
                stream = gzip.GzipFile(fileobj=stream)
            lines_read = 0
            try:
                blocks = iter(lambda: stream.read1(self._bufsize), b"")
                for chunk in codecs.iterdecode(blocks, self._codec):
                    lines_read += chunk.count("\n")
                    yield chunk
            except UnicodeError as error:
                raise undecodable(self._name, lines_read, self._encoding, error) from None
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise DataError(
                    f"{self._name} printed damaged gzip data after {lines_read:,} lines: {error}. "
                    "If its output is not compressed, pass `file_type='plain'`."
                ) from None


class _Output(io.RawIOBase):
    """A command's output, which ends in an error if the command has failed."""

    def __init__(self, process: subprocess.Popen[bytes], name: str) -> None:
        assert process.stdout and process.stderr
        self._process, self._name = process, name
        self._stdout, self._stderr = process.stdout.fileno(), process.stderr.fileno()
        self._open = {self._stdout, self._stderr}
        self._complaint = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            status = self._process.poll()
            finished = status is not None and (status != 0 or self._stdout not in self._open)
            ready = readable(self._open) if self._open or not finished else []
            for descriptor in ready:
                data = os.read(descriptor, len(buffer))
                if not data:
                    self._open.remove(descriptor)
                elif descriptor == self._stderr:
                    self._complaint = (self._complaint + data)[-_KEPT_ERROR_BYTES:]
                else:
                    buffer[: len(data)] = data
                    return len(data)
            if finished and not ready:
                break
        if status:
            raise self._failure(status)
        return 0

    def _failure(self, status: int) -> KerasrecError:
        message = f"{self._name} {how_it_ended(status)}, so its output may be incomplete."
        if any(sign in str(self._process.args) for sign in "|<>*"):
            message += f" {_NO_SHELL}"
        if complaint := self._complaint.decode(errors="replace").strip():
            message += f" It said:\n{printable(complaint)}"
        return KerasrecError(message)
