"""The persistent caches of one data folder: where they lie, who uses them, and their limit in all.

Whatever makes, grows or removes a cache holds the folder's one lock. Reading and writing examples
does not. Each open cache holds a lock file of its own, which the system frees after a kill.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import filelock
import platformdirs
import pydantic
import xxhash

from kerasrec.core import files, slashed
from kerasrec.core.data_dir import stores_root
from kerasrec.core.errors import OptionError, brief
from kerasrec.core.paths import MARKER_NAME
from kerasrec.records.manifest import MANIFEST_NAME

FORMAT_VERSION = 1
FOLDER_NAME, LIMIT_VARIABLE = "kerasrec-decoded", "KERASREC_CACHE_BYTES"
EXAMPLES_NAME, SLOTS_NAME, _DESCRIPTION_NAME = "examples.bin", "slots.bin", "cache.json"

_KEY = re.compile(r"[0-9a-f]{32}")
_USER_SUFFIX = ".user"
# Shares of the room that the disk would have without these caches.
_USUAL_SHARE, _LARGEST_SHARE = 0.25, 0.9
# A process that has been suspended with the lock must not stop the others for ever.
_LONGEST_WAIT_SECONDS = 60
_CODE_THAT_DECODES = ("augment", "features", "interop", "pipeline")

State = Literal["current", "in use", "superseded", "store gone", "outdated", "damaged"]


class Description(pydantic.BaseModel):
    """What `cache.json` holds. Its time is when the cache was last opened.

    Attributes:
        stores: Their paths, from the data folder if they lie in it, so that it can be moved.
        steps: The names of those that the images have been through.
    """

    format_version: int
    code: str
    stores: list[str]
    steps: list[str]


@dataclasses.dataclass
class ListedCache:
    """`modified` is when it was last opened, in seconds since the epoch."""

    path: str
    state: State
    num_bytes: int
    modified: float
    stores: list[str]
    steps: list[str]


class CacheFolder:
    """The caches of the data folder `root`."""

    def __init__(self, root: str) -> None:
        self.root, self.path = root, Path(root, FOLDER_NAME)

    @classmethod
    def for_store(cls, store: str) -> "CacheFolder":
        """That of the store's own data folder if it may be written, and else the user's."""
        above = () if files.is_remote(store) else Path(store).absolute().parents
        own = [slashed.of(home.parent) for home in above if (home / MARKER_NAME).exists()]
        for root in (*own[:1], stores_root()):
            if not files.is_remote(root) and _can_be_written(Path(root, FOLDER_NAME)):
                return cls(root)
        return cls(slashed.abspath(platformdirs.user_cache_dir("kerasrec")))

    def name_of(self, store: str) -> str:
        if files.is_remote(store):
            return files.without_secrets(store)
        path, root = Path(store).resolve(), Path(self.root).resolve()
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else slashed.of(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        # A source that holds the data folder must not take these for its own files.
        (self.path / MARKER_NAME).touch()
        lock = filelock.FileLock(self.path / ".lock")
        with lock.acquire(_LONGEST_WAIT_SECONDS, poll_interval=0.002):
            yield

    def join(self, key: str, stores: Sequence[str], steps: Sequence[str]) -> filelock.BaseFileLock:
        """Under the lock, makes the cache's folder. It is in use while the result lives."""
        folder = self.path / key
        folder.mkdir(exist_ok=True)
        _has_users(folder)  # It clears away the files of those who have gone.
        use = filelock.FileLock(folder / (secrets.token_hex(8) + _USER_SUFFIX), thread_local=False)
        use.acquire(0)
        description = Description(
            format_version=FORMAT_VERSION, code=code_digest(), stores=[*stores], steps=[*steps]
        )
        if _description(folder) == description:
            os.utime(folder / _DESCRIPTION_NAME)
        else:
            (folder / _DESCRIPTION_NAME).write_text(json.dumps(description.model_dump(), indent=1))
        for cache in self.caches():
            if cache.state in ("store gone", "damaged"):
                self.remove(cache)
        return use

    def make_room(self, least: int, most: int) -> int:
        """Under the lock, gives the bytes that may be added, or raises `OSError` for too few.

        To that end it removes the caches that nobody uses, the one last opened longest ago first.
        """
        held = sum(map(_size, self._folders()))
        limit = self._limit(held)
        if held + least > limit:
            unused = [cache for cache in self.caches() if cache.state != "in use"]
            if held - sum(cache.num_bytes for cache in unused) + least <= limit:
                for cache in sorted(unused, key=lambda cache: cache.modified):
                    if held + least > limit and self.remove(cache):
                        held -= cache.num_bytes
        if least and held + least > limit:
            raise OSError(
                errno.ENOSPC,
                f"the caches there may take {limit:,} bytes in all, and no more fits",
            )
        return max(min(most, limit - held), 0)

    def caches(self) -> list[ListedCache]:
        return [*map(self._look_at, self._folders())]

    def remove(self, cache: ListedCache) -> bool:
        """Under the lock, removes a cache unless it is in use, and says whether it is gone."""
        if not _has_users(Path(cache.path)):
            shutil.rmtree(cache.path, ignore_errors=True)
        return not os.path.exists(cache.path)

    def _limit(self, held: int) -> int:
        room = shutil.disk_usage(self.path).free + held
        if (asked := asked_limit()) is None:
            return int(room * _USUAL_SHARE)
        return min(asked, int(room * _LARGEST_SHARE))

    def _folders(self) -> list[Path]:
        found = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [p for p in found if _KEY.fullmatch(p.name) and p.is_dir() and not p.is_symlink()]

    def _look_at(self, folder: Path) -> ListedCache:
        status = files.status(str(folder / _DESCRIPTION_NAME)) or files.status(str(folder))
        modified = status[1] / 1e9 if status else 0
        cache = ListedCache(slashed.of(folder), "damaged", _size(folder), modified, [], [])
        if own := _description(folder):
            cache.steps = own.steps
            cache.stores = [
                name if files.is_remote(name) else slashed.join(self.root, name)
                for name in own.stores
            ]
            is_ours = (own.format_version, own.code) == (FORMAT_VERSION, code_digest())
            cache.state = "current" if is_ours else "outdated"
            if any(map(_is_gone, cache.stores)):
                cache.state = "store gone"
        if _has_users(folder):
            cache.state = "in use"
        return cache


def asked_limit() -> int | None:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    if text and not re.fullmatch(r"[0-9][0-9_]{0,30}", text):
        raise OptionError(
            f"{LIMIT_VARIABLE} is a whole number of bytes, such as 50000000000 for 50 GB. "
            f"Received: {brief(text)}."
        )
    return int(text.replace("_", "")) if text else None


@functools.cache
def code_digest() -> str:
    """Of kerasrec's own files, since an install from git changes them under one version number."""
    package, digest = Path(__file__).parents[1], xxhash.xxh3_128()
    for path in sorted(p for name in _CODE_THAT_DECODES for p in (package / name).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _can_be_written(folder: Path) -> bool:
    return os.access(next(p for p in (folder, *folder.parents) if os.path.exists(p)), os.W_OK)


def _description(folder: Path) -> Description | None:
    try:
        return Description.model_validate(json.loads((folder / _DESCRIPTION_NAME).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return None


def _size(folder: Path) -> int:
    names = (EXAMPLES_NAME, SLOTS_NAME, _DESCRIPTION_NAME)
    return sum(status.size for name in names if (status := files.status(str(folder / name))))


def _is_gone(store: str) -> bool:
    """A store that cannot be looked at from here may well be there."""
    try:
        if not files.is_remote(store):
            os.stat(slashed.join(store, MANIFEST_NAME))
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _has_users(folder: Path) -> bool:
    """Only for a holder of the folder's lock, as it deletes each lock file that is free."""
    found = False
    for path in folder.glob(f"*{_USER_SUFFIX}"):
        try:
            with filelock.FileLock(path, timeout=0):
                pass
            path.unlink(missing_ok=True)
        except OSError:
            found = True
    return found
