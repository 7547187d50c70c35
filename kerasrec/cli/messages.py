"""What reaches standard error: one message for a mistake, data warnings, and no noise."""

import contextlib
import faulthandler
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

from kerasrec.core.errors import DataWarning, KerasrecError, printable
from kerasrec.interop.op_errors import unwrapping
from kerasrec.interop.tracebacks import arose_in_users_code, is_debugging, shorten

PROBLEMS_FOUND, MISTAKE = 1, 2


def hide_native_logs() -> None:
    """Discards what C++ writes to file descriptor 2, and moves `sys.stderr` to a copy of it.

    TensorFlow logs before it reads any setting, and again on first use and at exit.
    """
    # Text that the terminal's encoding lacks is spelt out.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if is_debugging() or sys.stderr is None:
        return
    sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    # A crash would otherwise be silent.
    faulthandler.enable(sys.stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).disabled = True


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Prints warnings and errors with no traceback, but for the lines of the user's own code."""
    if is_debugging():
        yield
        return
    try:
        with warnings.catch_warnings(), unwrapping():
            warnings.showwarning = _show_warning
            yield
    except Exception as error:
        is_plain = isinstance(error, KerasrecError | OSError | DataWarning)
        if not (is_plain or arose_in_users_code(error)):
            raise
        cause = str(error) if is_plain else "".join(traceback.format_exception_only(error))
        print(printable("".join([*_users_lines(error), "Error: ", cause.strip()])), file=sys.stderr)
        sys.exit(MISTAKE)


def _users_lines(error: Exception) -> list[str]:
    """Where the error passed through a builder of the user's."""
    shorten(error)
    return traceback.format_tb(error.__traceback__)


def skip_problem_summary() -> None:
    """For a command that lists the problems itself."""
    warnings.filterwarnings("ignore", ".* has problems: ", DataWarning)


def _show_warning(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, DataWarning):
        print(f"Warning: {message}", file=sys.stderr)
