"""What reaches standard error: one message for a mistake, data warnings, and no noise."""

import contextlib
import faulthandler
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from kerasrec.core.errors import DataWarning, KerasrecError, printable
from kerasrec.interop.op_errors import unwrapping
from kerasrec.interop.tracebacks import is_debugging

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
    """Prints warnings and errors without Python's file names and tracebacks."""
    if is_debugging():
        yield
        return
    try:
        with warnings.catch_warnings(), unwrapping():
            warnings.showwarning = _show_warning
            yield
    except (KerasrecError, OSError, DataWarning) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(MISTAKE)


def skip_problem_summary() -> None:
    """For a command that lists the problems itself."""
    warnings.filterwarnings("ignore", ".* has problems: ", DataWarning)


def _show_warning(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
    if issubclass(category, DataWarning):
        print(f"Warning: {message}", file=sys.stderr)
