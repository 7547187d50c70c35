"""Walks the stack to the user's line, since `skip_file_prefixes` came only with Python 3.12."""

import contextlib
import contextvars
import functools
import inspect
import os
import warnings
from collections.abc import Iterator

from kerasrec.core import slashed
from kerasrec.core.errors import DataWarning, printable
from kerasrec.core.origins import as_given

_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, functools.__file__)

_given_by_subject: dict[str, set[str]] = {}
_given: contextvars.ContextVar[set[str]] = contextvars.ContextVar("given")


def warn(message: str) -> None:
    """Gives a `DataWarning` at the user's own line, again on each call unless under `once_for`."""
    given = _given.get(set())
    if message in given:
        return
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("kerasrec", 0)
    # With no registry Python cannot remember, and so hide, a repeat from the same line.
    warnings.warn_explicit(printable(as_given(message)), DataWarning, *place)
    # Only now, so that a warning that is turned into an error stops every call.
    given.add(message)


@contextlib.contextmanager
def once_for(path: str) -> Iterator[set[str]]:
    """Within it, `warn` gives each message once in a process for this path. Yields those given."""
    token = _given.set(_given_by_subject.setdefault(slashed.realpath(path), set()))
    try:
        yield _given.get()
    finally:
        _given.reset(token)
