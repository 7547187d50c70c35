"""Ends threads and processes when their consumer leaves or Python exits.

A generator cannot be closed while another thread waits inside it. So every wait in this package
wakes now and then to call `raise_if_stopped`, and the stack of readers unwinds by itself.
"""

import atexit
import contextlib
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil

POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 5
_GRACE_SECONDS = 1

_exiting = threading.Event()
_workers: set["Worker"] = set()
_processes: set[subprocess.Popen[bytes]] = set()


class Stopped(BaseException):
    """Nobody wants this thread's samples any more."""


class Worker(threading.Thread):
    """A thread that can be told to stop."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(target=work, name="kerasrec-reader", daemon=True)
        self.stopping = False
        _workers.add(self)

    def stop(self) -> None:
        self.stopping = True
        # The garbage collector may close a pass from any thread, this one included.
        if self.is_alive() and self is not threading.current_thread():
            self.join(_PATIENCE_SECONDS)
        _workers.discard(self)


def raise_if_stopped() -> None:
    if _exiting.is_set() or getattr(threading.current_thread(), "stopping", False):
        raise Stopped


@contextlib.contextmanager
def running(arguments: str | Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A process that is ended on leaving, with all that it has started."""
    with subprocess.Popen(arguments, **options) as process:
        _processes.add(process)
        try:
            yield process
        finally:
            _end(process)


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        for survivor in (process, *descendants):
            with contextlib.suppress(psutil.Error):
                survivor.kill()
        process.wait()
    _processes.discard(process)


def stop_first_at_exit() -> None:
    """Makes readers stop ahead of the exit hooks registered so far, which may wait for them."""
    atexit.unregister(_stop_all)
    atexit.register(_stop_all)


def _stop_all() -> None:
    _exiting.set()
    for worker in list(_workers):
        worker.stop()
    for process in list(_processes):
        _end(process)


stop_first_at_exit()
