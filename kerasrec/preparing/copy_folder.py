"""The folder of what was unpacked or downloaded. Each copy is made once, and all at once."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import StoreError
from kerasrec.core.origins import CONTENT, COPIES, KEY
from kerasrec.preparing.data_folder import UNFINISHED_PREFIX, lock_path, stores_root
from kerasrec.records.claims import Claim, claim, unclaimed
from kerasrec.records.manifest import MANIFEST_NAME

# Raise it whenever the same archive would give other files.
_VERSION = 1


@dataclasses.dataclass
class Record:
    """What lies beside a copy's content.

    Attributes:
        source: The archive, or the address without its secrets.
        name: The one file or folder of the content.
        packed_bytes: The size of the outermost archive.
        members: For each path in the content that stands for an archive, that archive's file name
            and the member's, if it is one.
        guesses: The encodings that the members' names may have, the chosen one first.
    """

    source: str
    name: str
    sha256: str = ""
    packed_bytes: int = 0
    members: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    guesses: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Copy:
    """`kerasrec cache --clean` leaves it for as long as this object lives."""

    folder: str
    record: Record
    claim: Claim | None

    @property
    def path(self) -> str:
        return slashed.join(self.folder, CONTENT, self.record.name)


def folder_for(data_dir: paths.OnePath | None, *identity: object) -> str:
    root = stores_root(data_dir)
    if files.is_remote(root):
        root = platformdirs.user_cache_dir("kerasrec")
    key = hashlib.sha256(ascii((_VERSION, *identity)).encode()).hexdigest()[:24]
    return slashed.join(root, COPIES, key)


def read_record(folder: str) -> Record | None:
    try:
        return Record(**json.loads(Path(folder, MANIFEST_NAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def find(folder: str) -> Copy | None:
    # The claim comes first, since it waits for a removal that is under way.
    held, record = claim(folder), read_record(folder)
    found = record and Copy(folder, record, held)
    return found if found and os.path.exists(found.path) else None


def find_or_make(folder: str, source: str, make: Callable[[str], Record]) -> Copy:
    """`make` fills the empty folder that it is given."""
    if found := find(folder):
        return found
    home, key = os.path.split(folder)
    work = slashed.join(home, UNFINISHED_PREFIX + key)
    try:
        os.makedirs(home, exist_ok=True)
        Path(home, paths.MARKER_NAME).touch()
        with filelock.FileLock(lock_path(home, key)), contextlib.ExitStack() as stack:
            if found := find(folder):
                return found
            # Whoever left these was killed, since the lock was free.
            for left in (work, folder):
                shutil.rmtree(left, ignore_errors=True)
            os.makedirs(slashed.join(work, CONTENT))
            stack.callback(shutil.rmtree, work, ignore_errors=True)
            record = make(slashed.join(work, CONTENT))
            Path(work, MANIFEST_NAME).write_text(json.dumps(dataclasses.asdict(record)), "utf-8")
            os.rename(work, folder)
            return Copy(folder, record, claim(folder))
    except OSError as error:
        raise StoreError(
            f"A copy of {source} cannot be written at {home}: {error.strerror or error}. Nothing "
            "of it was kept. Make room, or choose another place with `data_dir=` or "
            "KERASREC_DATA_DIR."
        ) from error


def every_folder(root: str) -> list[Path]:
    """The copies in a data folder, finished or not."""
    home = Path(root, COPIES)
    found = sorted(home.iterdir()) if (home / paths.MARKER_NAME).exists() else []
    return [
        each
        for each in found
        if KEY.fullmatch(each.name.removeprefix(UNFINISHED_PREFIX)) and not each.is_symlink()
    ]


@contextlib.contextmanager
def unused(folder: Path) -> Iterator[bool]:
    """Gives whether nobody makes or reads this copy. If so, nobody can until the block ends."""
    key = folder.name.removeprefix(UNFINISHED_PREFIX)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock_path(str(folder.parent), key), timeout=0))
        except OSError:
            is_free = False
        else:
            # The content may be a store, which has claims of its own.
            found = (*folder.glob(MANIFEST_NAME), *folder.glob(f"{CONTENT}/*/{MANIFEST_NAME}"))
            is_free = all(stack.enter_context(unclaimed(str(each.parent))) for each in found)
        yield is_free


def remove(folder: Path) -> bool:
    with unused(folder) as is_free:
        if is_free:
            # The record goes first, so that half a copy is never taken for a whole one.
            (folder / MANIFEST_NAME).unlink(missing_ok=True)
            shutil.rmtree(folder)
        return is_free
