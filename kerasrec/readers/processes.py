"""Readers that run in processes of their own.

Each is a fresh interpreter. A fork is unsafe once TensorFlow has threads, and `multiprocessing`'s
other ways to start run the user's script again.
"""

import contextlib
import io
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import types
import weakref
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import numpy as np

from kerasrec.core.errors import KerasrecError, OptionError, brief
from kerasrec.core.file_systems import access
from kerasrec.readers.base import Reader, check_readers, opened
from kerasrec.readers.stopping import POLL_SECONDS, how_it_ended, raise_if_stopped, running
from kerasrec.readers.threads import buffer_limit, buffered

_BOOTSTRAP = """\
import sys
import multiprocessing.connection
connection = getattr(multiprocessing.connection, sys.argv[1])(int(sys.argv[2]))
sys.path[:], sys.argv[:], seed, access = connection.recv()
from kerasrec.core.file_systems import adopt
from kerasrec.readers.processes import serve
adopt(access)
serve(connection, seed)
"""
_SAMPLE, _ERROR, _END = range(3)
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_registry_lock = threading.RLock()

# On Windows a connection is a handle, and elsewhere it is a file descriptor.
if sys.platform == "win32":
    _set_inheritable = os.set_handle_inheritable
else:
    _set_inheritable = os.set_inheritable


class ChildTraceback(Exception):
    """The cause of an exception that came from a child process: its traceback there."""


def multiprocess_reader(
    readers: Iterable[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Runs each reader in a process of its own.

    A reader's exception, or the death of its process, is raised in the consumer.

    Args:
        readers: They may be closures, and their samples anything that pickles.
        use_pipe: Whether the readers take turns, so that the order is fixed. If not, samples come
            as they arrive.
        queue_size: The most samples that wait in this process. 0 stands for 1,000.

    Returns:
        A reader of all their samples.

    Example:
        ```python
        both = kerasrec.readers.multiprocess_reader([lambda: [1, 2], lambda: [10, 20]])
        assert list(both()) == [1, 10, 2, 20]
        ```
    """
    if not isinstance(readers, Iterable):
        raise OptionError(f"`readers` must be a list of readers, not {brief(readers)}.")
    sources = list(readers)
    check_readers(*sources)

    def gathered() -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            children = [_Child(index, stack) for index in range(len(sources))]
            for child, reader in zip(children, sources, strict=True):
                child.start_reading(reader)
            while children:
                for child in list(children) if use_pipe else _ready(children, children):
                    if use_pipe:
                        _ready([child], children)
                    kind, sample = child.receive()
                    if kind == _END:
                        children.remove(child)
                    else:
                        yield sample

    return buffered(gathered, buffer_limit("queue_size", queue_size))


def _ready(wanted: list["_Child"], children: list["_Child"]) -> list["_Child"]:
    """Waits until some of `wanted` have a reply, and meanwhile watches for deaths among all."""
    while not (ready := _readable(wanted, POLL_SECONDS)):
        for child in children:
            status = child.process.poll()
            # A process that the reader forked can hold the connection open after the child's exit.
            if status or (status == 0 and not _readable([child], 0)):
                raise child.death()
    return ready


def _readable(children: list["_Child"], seconds: float) -> list["_Child"]:
    """Those whose connection has a reply or has ended, after a wait of at most `seconds`."""
    ready = wait([child.connection for child in children], seconds)
    # After the wait, so that a process ended at exit is not taken for one that failed.
    raise_if_stopped()
    return [child for child in children if child.connection in ready]


def _inheriting(handle: int) -> dict[str, Any]:
    """The options of `Popen` that give a child this end of a connection, and nothing else."""
    if sys.platform == "win32":
        _set_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle]}


class _Child:
    def __init__(self, index: int, stack: contextlib.ExitStack) -> None:
        self._index = index
        self.connection, far_end = multiprocessing.Pipe()
        stack.enter_context(self.connection)
        with far_end:
            handle, kind = far_end.fileno(), type(far_end).__name__
            # -P keeps files of the current folder from standing in for the standard library.
            command = [sys.executable, "-P", "-c", _BOOTSTRAP, kind, str(handle)]
            self.process = stack.enter_context(
                running(command, stdin=subprocess.DEVNULL, **_inheriting(handle))
            )

    def start_reading(self, reader: Reader) -> None:
        try:
            packed = _pack_reader(reader)
        except Exception as error:
            raise OptionError(
                f"Reader {self._index} cannot be sent to another process: {error}. Open files, "
                "connections and locks inside the reader, not outside it."
            ) from error
        try:
            self.connection.send((sys.path, sys.argv, random.getrandbits(32), access()))
            self.connection.send_bytes(packed)
        except OSError:
            raise self.death() from None

    def receive(self) -> tuple[int, Any]:
        try:
            reply = self.connection.recv_bytes()
        except (EOFError, OSError):
            raise self.death() from None
        kind, content = pickle.loads(reply)
        if kind == _ERROR:
            raise self._rebuilt(*content)
        return kind, content

    def death(self) -> KerasrecError:
        try:
            ending = how_it_ended(self.process.wait(5))
        except subprocess.TimeoutExpired:
            ending = "closed its connection"
        return KerasrecError(
            f"The process of reader {self._index} {ending} before its last sample. It may have "
            "run out of memory or crashed; call that reader directly to see."
        )

    def _rebuilt(self, packed_error: bytes, trace: str) -> Exception:
        error: Exception
        try:
            error = pickle.loads(packed_error)
        except Exception:
            return KerasrecError(f"Reader {self._index} failed in its process:\n{trace}")
        error.__cause__ = ChildTraceback(f"in the process of reader {self._index}\n{trace}")
        return error


def serve(connection: Connection, seed: int) -> None:
    """Runs in the child. It receives a reader, and replies with samples and an end or an error."""
    _set_inheritable(connection.fileno(), False)
    # The parent reports Ctrl-C. When it stops this process, the reader's `finally` blocks run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    random.seed(seed)
    np.random.seed(seed)
    packed_reader = connection.recv_bytes()
    threading.Thread(target=_exit_with_parent, args=(connection,), daemon=True).start()
    pickler = _ReplyPickler({})
    last: tuple[int, object] = (_END, None)
    try:
        reader, classes = pickle.loads(packed_reader)
        pickler = _ReplyPickler(classes)
        with opened(reader) as samples:
            for sample in samples:
                connection.send_bytes(pickler.pack((_SAMPLE, sample)))
    except Exception as error:
        packed_error = b""
        with contextlib.suppress(Exception):
            packed_error = pickler.pack(error)
        last = (_ERROR, (packed_error, traceback.format_exc()))
    # Nothing is left to do, and the parent's signal must not interrupt Python's own shutdown.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with contextlib.suppress(ConnectionError):
        sys.stdout.flush()
        connection.send(last)


def _exit_with_parent(connection: Connection) -> None:
    """The parent sends nothing more, so the connection wakes only when the parent is gone."""
    with contextlib.suppress(OSError):
        connection.poll(None)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1)
    os._exit(1)


def _pack_reader(reader: object) -> bytes:
    """Unpickles to the reader and to the classes that it uses, by their ids in this process."""
    with io.BytesIO() as file, _registry_lock, contextlib.ExitStack() as undo:
        pickler = _ReaderPickler(file, undo)
        # `classes` fills while the reader is pickled, before its own turn comes.
        pickler.dump((reader, pickler.classes))
        _sent_classes.update(pickler.classes)
        return file.getvalue()


class _ReaderPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, undo: contextlib.ExitStack) -> None:
        super().__init__(file)
        self.classes: dict[int, type] = {}
        self._undo = undo
        self._seen_modules = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            self.classes[id(value)] = value
        if isinstance(value, type | types.FunctionType):
            self._copy_if_out_of_reach(value.__module__)
        return super().reducer_override(value)

    def _copy_if_out_of_reach(self, name: str) -> None:
        """Code loaded straight from a file, as pytest does, cannot be imported by the child."""
        if name in self._seen_modules:
            return
        self._seen_modules.add(name)
        module = sys.modules.get(name)
        if str(getattr(module, "__file__", "")).endswith(".py") and not _importable(name):
            cloudpickle.register_pickle_by_value(module)
            self._undo.callback(cloudpickle.unregister_pickle_by_value, module)


def _importable(name: str) -> bool:
    package = name.rpartition(".")[0]
    path = getattr(sys.modules.get(package), "__path__", None)
    if package and (path is None or not _importable(package)):
        return False
    return any(finder.find_spec(name, path) for finder in sys.meta_path)


class _ReplyPickler(cloudpickle.Pickler):
    """Names the parent's classes: a copy sent back would overwrite the methods of the original."""

    def __init__(self, parent_classes: dict[int, type]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._parent_ids = {copy: key for key, copy in parent_classes.items()}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in self._parent_ids:
            return _sent_class, (self._parent_ids[value],)
        return super().reducer_override(value)

    def pack(self, value: object) -> bytes:
        self._file.seek(0)
        self._file.truncate()
        self.clear_memo()
        self.dump(value)
        return self._file.getvalue()


def _sent_class(key: int) -> type:
    return _sent_classes[key]
