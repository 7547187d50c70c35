"""Walks the stack to the user's line, since `skip_file_prefixes` came only with Python 3.12."""

import functools
import inspect
import os
import warnings

from kerasrec.core.errors import DataWarning, printable

_NOT_THE_USERS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, functools.__file__)


def warn(message: str) -> None:
    """Gives a `DataWarning` at the user's own line, again on each call."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("kerasrec", 0)
    # With no registry Python cannot remember, and so hide, a repeat from the same line.
    warnings.warn_explicit(printable(message), DataWarning, *place)
