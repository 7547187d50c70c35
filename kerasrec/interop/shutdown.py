"""Lets Python exit while TensorFlow's threads are still calling it.

A thread that is inside OpenCV, or waiting for the interpreter, when Python shuts down aborts the
process. So at exit new calls are refused, and shutdown waits until the running ones return.
"""

import atexit
import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from kerasrec.core.errors import KerasrecError

P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_WAIT_SECONDS = 30
_changed = threading.Condition()
_running = 0
_closed = False


def exit_safe(function: Callable[P, R]) -> Callable[P, R]:
    """Wraps a function that is handed to `tf.numpy_function` or `Dataset.from_generator`."""

    @functools.wraps(function)
    def counted(*args: P.args, **kwargs: P.kwargs) -> R:
        global _running
        with _changed:
            if _closed:
                # TensorFlow takes this as the end of the data, and logs nothing.
                raise StopIteration
            _running += 1
        try:
            return function(*args, **kwargs)
        except StopIteration as error:
            raise KerasrecError("StopIteration was raised in the middle of an epoch.") from error
        finally:
            with _changed:
                _running -= 1
                _changed.notify_all()

    _close_at_exit()
    return counted


@functools.cache
def _close_at_exit() -> None:
    # Registered on first use, after TensorFlow's own hooks, so that it runs before them.
    atexit.register(_close)


def _close() -> None:
    global _closed
    with _changed:
        _closed = True
        _changed.wait_for(lambda: not _running, _LONGEST_WAIT_SECONDS)
    # Lets threads that have just returned, or were just refused, leave the interpreter.
    time.sleep(0.05)
