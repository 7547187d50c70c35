"""One file that holds a description and arrays, and that is replaced whole or not at all."""

import json
import os
import zipfile
from collections.abc import Iterable
from typing import Any

import filelock
import numpy as np

from kerasrec.core import slashed
from kerasrec.core.errors import KerasrecError

_FORMAT_VERSION = 1
_DESCRIPTION = "description.json"


class CheckpointError(KerasrecError):
    """A checkpoint that cannot be written or read."""


class Checkpoint:
    """A zip file, for its checksums. Arrays are kept as plain bytes, so any dtype will do."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.path = slashed.join(directory, "checkpoint.zip")
        self._lock = filelock.FileLock(self.path + ".lock")

    def check_writable(self) -> None:
        try:
            os.makedirs(self.directory, exist_ok=True)
            self._lock.acquire()
        except OSError as error:
            raise self._unwritable(error) from error
        self._lock.release()

    def write(self, description: dict[str, Any], arrays: Iterable[np.ndarray]) -> None:
        partial = self.path + ".partial"
        try:
            with self._lock:
                with open(partial, "wb") as file:
                    with zipfile.ZipFile(file, "w") as archive:
                        versioned = {"format_version": _FORMAT_VERSION, **description}
                        archive.writestr(_DESCRIPTION, json.dumps(versioned))
                        for number, array in enumerate(arrays):
                            archive.writestr(str(number), array.tobytes())
                    file.flush()
                    # Or a power cut could leave the new name on a file with no content.
                    os.fsync(file.fileno())
                os.replace(partial, self.path)
        except OSError as error:
            raise self._unwritable(error) from error

    def read(self) -> tuple[dict[str, Any], list[bytes]] | None:
        """The description and each array's bytes, or None if nothing has been saved."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                description = json.loads(archive.read(_DESCRIPTION))
                if description["format_version"] > _FORMAT_VERSION:
                    raise CheckpointError(f"A newer kerasrec wrote {self.path}. Upgrade kerasrec.")
                count = len(archive.namelist()) - 1
                return description, [archive.read(str(number)) for number in range(count)]
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise CheckpointError(
                f"{self.path} cannot be read: permission denied. Give this user the right to read "
                "it, or choose another `directory`."
            ) from error
        except (OSError, zipfile.BadZipFile, ValueError, LookupError, TypeError) as error:
            raise CheckpointError(
                f"{self.path} cannot be read ({error}). Restore it, or delete it to train from "
                "the start."
            ) from error

    def _unwritable(self, error: OSError) -> CheckpointError:
        return CheckpointError(
            f"A checkpoint cannot be written in {self.directory}: {error.strerror or error}. Any "
            "earlier one is intact. Make room, or choose another `directory`."
        )
