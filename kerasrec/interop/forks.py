"""Turns the hang of a forked process into an error.

A fork copies TensorFlow's thread pools without their threads, so an op that uses one waits for
ever. This module is imported with kerasrec, since it must see the fork happen.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from kerasrec.core.errors import KerasrecError

_has_lost_threads = False


def refuse_if_forked() -> None:
    if _has_lost_threads:
        raise KerasrecError(
            "This process was forked after TensorFlow had started, and so lacks the threads that "
            "read a dataset. Start it with multiprocessing.get_context('spawn') and call "
            "`kerasrec.load` there, or fork before any dataset, tensor or model is made."
        )


def _after_fork() -> None:
    global _has_lost_threads
    eager = sys.modules.get("tensorflow.python.eager.context")
    if _has_lost_threads or not (eager and getattr(eager.context_safe(), "_initialized", False)):
        return
    _has_lost_threads = True
    # A dataset that the parent made can hang before it reaches any code of ours.
    iterator = sys.modules["tensorflow.python.data.ops.iterator_ops"].OwnedIterator
    iterator._create_iterator = _guarded(iterator._create_iterator)
    iterator._next_internal = _guarded(iterator._next_internal)


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(iterator: Any, *arguments: Any) -> Any:
        if _is_ours(arguments[0] if arguments else getattr(iterator, "_dataset", None)):
            refuse_if_forked()
        return method(iterator, *arguments)

    return guarded


def _is_ours(dataset: Any) -> bool:
    if dataset is None:
        return False
    return hasattr(dataset, "_kerasrec_pipeline") or any(map(_is_ours, dataset._inputs()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
