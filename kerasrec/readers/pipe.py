"""Reads the output of a command."""

import codecs
import contextlib
import gzip
import io
import os
import queue
import shlex
import subprocess
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief, printable, unknown
from kerasrec.readers.base import checked_count, codec, opened, undecodable
from kerasrec.readers.stopping import POLL_SECONDS, how_it_ended, raise_if_stopped, running

LONGEST_LINE = 2**27
_FILE_TYPES = ("plain", "gzip")
_KEPT_ERROR_BYTES = 2000
_BLOCK_BYTES, _BLOCKS_AHEAD = 2**16, 4
_LAST_WAIT_SECONDS = 0.5
_SHELL = "'cmd /c ...'" if sys.platform == "win32" else "['sh', '-c', '...']"
_NO_SHELL = f"No shell is used: for pipes, redirection or wildcards, pass {_SHELL}."


class PipeReader:
    """The text that a command prints. Its `get_line` is a reader, and a failure is an error.

    Args:
        command: A list of arguments, or a string whose quotes follow the system's own rules. No
            shell is run.
        bufsize: The most bytes that are read at a time.
        file_type: "plain", or "gzip" to decompress the output.
        encoding: The encoding of the output.

    Example:
        ```python
        import sys

        reader = kerasrec.readers.PipeReader([sys.executable, "-c", "print('one')"])
        assert list(reader.get_line()) == ["one"]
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
            self._arguments = _arguments(command)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"`command` must be a string or a list of strings, not {brief(command)}: {error}."
            ) from None
        if not self._arguments:
            raise OptionError("`command` is empty. Name a program to run.")
        shown = command if isinstance(command, str) else shlex.join(self._arguments)
        self._name = f"The command {brief(shown, 200)}"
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
            output = stack.enter_context(_Output(self._name))
            try:
                stack.enter_context(output.running(self._arguments))
            except OSError as error:
                raise OptionError(f"{self._name} cannot start: {error}. {_NO_SHELL}") from None
            stream: io.BufferedIOBase = io.BufferedReader(output)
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


def _arguments(command: str | Sequence[str | os.PathLike[str]]) -> str | list[str]:
    if not isinstance(command, str):
        return [os.fspath(word) for word in command]
    # A Windows program splits its own command line, in which a backslash is part of a path.
    return command.strip() if sys.platform == "win32" else shlex.split(command)


class _Output(io.RawIOBase):
    """A command's output, which ends in an error if the command has failed.

    A thread reads each of its two pipes, since Windows cannot wait for a pipe with a time limit.
    """

    def __init__(self, name: str) -> None:
        self._name, self._complaint = name, b""
        # An empty block follows the last.
        self._blocks: queue.Queue[bytes] = queue.Queue(_BLOCKS_AHEAD)
        self._unread, self._has_ended = memoryview(b""), False
        self._threads: list[threading.Thread] = []

    @contextlib.contextmanager
    def running(self, arguments: str | list[str]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with self._pipe(self._keep_output) as out, self._pipe(self._keep_complaint) as errors:
                self._process = stack.enter_context(running(arguments, stdout=out, stderr=errors))
            yield

    def close(self) -> None:
        super().close()
        threads, self._threads = self._threads, []
        # A program that the command has left running may hold a pipe open for much longer.
        for thread in {*threads} - {threading.current_thread()}:
            thread.join(_LAST_WAIT_SECONDS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread and not self._has_ended:
            has_failed = self._process.poll()
            try:
                self._unread = memoryview(self._blocks.get(timeout=POLL_SECONDS))
                self._has_ended = not self._unread
            except queue.Empty:
                self._has_ended = bool(has_failed)
            raise_if_stopped()
        if not self._unread and (status := self._status()):
            self._threads[-1].join(_LAST_WAIT_SECONDS)
            raise self._failure(status)
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _status(self) -> int:
        while self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)
            # After the wait, so that a process ended at exit is not taken for one that failed.
            raise_if_stopped()
        return self._process.returncode

    def _pipe(self, keep: Callable[[bytes], None]) -> IO[bytes]:
        """The end that the command writes to. A new thread reads the other end, and closes it."""
        reading, writing = os.pipe()

        def drain() -> None:
            with open(reading, "rb", buffering=0) as pipe:
                while not self.closed and (block := pipe.read(_BLOCK_BYTES)):
                    keep(block)
            keep(b"")

        self._threads.append(threading.Thread(target=drain, name="kerasrec-pipe", daemon=True))
        self._threads[-1].start()
        return open(writing, "wb", buffering=0)

    def _keep_output(self, block: bytes) -> None:
        while not self.closed:
            with contextlib.suppress(queue.Full):
                return self._blocks.put(block, timeout=POLL_SECONDS)

    def _keep_complaint(self, block: bytes) -> None:
        self._complaint = (self._complaint + block)[-_KEPT_ERROR_BYTES:]

    def _failure(self, status: int) -> KerasrecError:
        message = f"{self._name} {how_it_ended(status)}, so its output may be incomplete."
        if any(sign in str(self._process.args) for sign in "|<>*"):
            message += f" {_NO_SHELL}"
        if complaint := self._complaint.decode(errors="replace").strip():
            message += f" It said:\n{printable(complaint)}"
        return KerasrecError(message)
