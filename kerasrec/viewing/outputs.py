"""The files that users ask the tools to write."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from kerasrec.core import slashed
from kerasrec.core.errors import OptionError, listed


def output_path(output: str | os.PathLike[str], *suffixes: str) -> Path:
    """Checks the name before any work is done, so that a slip cannot overwrite a source."""
    path = Path(slashed.expanduser(output))
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"The output {str(path)!r} must end in one of {listed(suffixes)}.")
    return path


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OptionError(
            f"{path} cannot be written: {error.strerror or error}. Choose another output."
        ) from error
