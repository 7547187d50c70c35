"""The folder that is written: it is new, lies outside the source, and appears only when whole."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import xxhash

from kerasrec.core import files, slashed
from kerasrec.core.errors import OptionError, brief


def checked(output: str | os.PathLike[str]) -> Path:
    if not isinstance(output, str | os.PathLike) or not output or files.is_remote(str(output)):
        raise OptionError(f"The output must be a local folder. Received: {brief(output)}.")
    path = Path(slashed.expanduser(output))
    with _explained(path):
        _refuse_if_taken(path)
    return path


def refuse_inside(path: Path, folders: Iterable[str]) -> None:
    """What is written there would be read as data when the source is next loaded."""
    real = Path(slashed.realpath(path))
    around = {*map(slashed.of, (real, *real.parents))}
    for folder in folders:
        if slashed.realpath(folder) in around:
            raise OptionError(
                f"{path} lies in {folder}, from which the data is read. Choose a folder outside it."
            )


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Gives a hidden folder on the output's disk, and moves it into place if all goes well.

    Its name follows from the output's, so the next try removes what a killed one has left.
    """
    real = Path(slashed.realpath(path))
    with _explained(path):
        work = next(filter(Path.exists, (real, *real.parents))) / _work_name(real)
        work.mkdir(exist_ok=True)
        try:
            lock = filelock.FileLock(work / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise OptionError(
                f"Another conversion is writing {path}. Wait for it, or choose another folder."
            ) from None
        try:
            with lock:
                shutil.rmtree(folder := work / "new", ignore_errors=True)
                folder.mkdir()
                yield folder
                _refuse_if_taken(path)
                if work.parent == real:
                    # An empty folder stays itself, as it may be a mount or the working directory.
                    for child in [*folder.iterdir()]:
                        child.rename(real / child.name)
                else:
                    real.parent.mkdir(parents=True, exist_ok=True)
                    folder.rename(real)
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _work_name(real: Path) -> str:
    return f".kerasrec-{xxhash.xxh3_64_hexdigest(os.fsencode(real))}.partial"


def _refuse_if_taken(path: Path) -> None:
    own = {_work_name(Path(slashed.realpath(path)))}
    if os.path.lexists(path) and not (path.is_dir() and {*os.listdir(path)} <= own):
        raise OptionError(
            f"{path} exists already, and nothing is ever overwritten. Give a new or empty folder."
        )


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(
            f"{path} cannot be written: {error.strerror or error}. Nothing of it was kept. Mend "
            "that cause, or choose another folder."
        ) from error
