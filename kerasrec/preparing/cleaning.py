"""Lists the stores, copies and caches in a data folder, and removes what nothing can need."""

import contextlib
import dataclasses
import gc
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock

from kerasrec.core import archives, files, slashed
from kerasrec.core.data_dir import stores_root
from kerasrec.core.errors import OptionError, StoreError
from kerasrec.pipeline.cache_folder import CacheFolder
from kerasrec.preparing import copy_folder
from kerasrec.preparing.data_folder import UNFINISHED_PREFIX, lock_path
from kerasrec.preparing.freshness import is_mended, read_receipt, receipt_path
from kerasrec.records.claims import unclaimed
from kerasrec.records.manifest import (
    MANIFEST_NAME,
    MARKER_NAME,
    Manifest,
    NoAccess,
    is_store,
    read_manifest,
)
from kerasrec.records.store import Store

State = Literal[
    "current",
    "in use",
    "sources gone",
    "damaged",
    "no access",
    "being written",
    "superseded",
    "abandoned",
    "unused",
]

_FOLDER = re.compile(rf"({re.escape(UNFINISHED_PREFIX)})?([0-9a-f]{{16}})(?(1)|-[0-9a-f]{{8}})")
_DESCRIPTIONS = {"dataset_info.json", "features.json", "label.labels.txt", "labels.labels.txt"}
# An unfinished folder has no manifest to name its files.
_UNFINISHED_FILE = re.compile(
    r"[\w-]+\.(\d+\.spool|index|tfrecord-\d{5}-of-\d{5})"
    r"|problems\.jsonl|(\w+\.)?(vocabulary|tokenizer)\.json|kerasrec\.json"
    r"|[\w.-]+\.side\.npy"
    r"|beam-\w{8}/(function|\d+\.job|\d+\.result)(\.[0-9a-f]{16})?"
)


@dataclasses.dataclass
class Entry:
    """A store or a copy, finished or not. `modified` is in seconds since the epoch."""

    path: str
    name: str
    state: State
    num_bytes: int
    modified: float
    sources: list[str]

    @property
    def is_stale(self) -> bool:
        return self.state in ("superseded", "abandoned", "unused")


def cache_report(data_dir: str | None, clean: bool, clear_decoded: bool = False) -> dict[str, Any]:
    """What `kerasrec cache --json` prints.

    It first removes what is stale if `clean`, and every persistent cache that is not in use if
    `clear_decoded`.
    """
    root = stores_root(data_dir)
    found: dict[str, Any] = {"data_dir": root, "stores": [], "removed": [], "left": []}
    for entry in list_stores(root):
        described = {**dataclasses.asdict(entry), "stale": entry.is_stale}
        strays = remove(entry) if clean and entry.is_stale else None
        found["stores" if strays is None else "removed"].append(described)
        found["left"] += strays or []
    found["copies"] = []
    staying = [each for each in found["stores"] if clean or not each["stale"]]
    for entry in _list_copies(root, staying):
        described = {**dataclasses.asdict(entry), "stale": entry.is_stale}
        is_removed = clean and entry.is_stale and copy_folder.remove(Path(entry.path))
        found["removed" if is_removed else "copies"].append(described)
    found["decoded"] = []
    stale_stores = {slashed.normpath(each["path"]) for each in found["stores"] if each["stale"]}
    for described, is_removed in _caches(root, stale_stores, clean, clear_decoded):
        found["removed" if is_removed else "decoded"].append(described)
    return found


def _caches(
    root: str, stale_stores: set[str], clean: bool, clear: bool
) -> Iterator[tuple[dict[str, Any], bool]]:
    """Each persistent cache, and whether it has just been removed."""
    folder = CacheFolder(root)
    if not folder.path.is_dir():
        return
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(folder.locked())
            is_ours = True
        except OSError:
            is_ours = False
        for cache in folder.caches():
            if cache.state == "current" and stale_stores.intersection(cache.stores):
                cache.state = "superseded"
            is_stale = cache.state not in ("current", "in use")
            is_removed = is_ours and (clear or (clean and is_stale)) and folder.remove(cache)
            yield {**dataclasses.asdict(cache), "stale": is_stale}, is_removed


def _list_copies(root: str, stores: list[dict[str, Any]]) -> list[Entry]:
    """What was unpacked or downloaded stays for as long as a store that was made from it."""
    needed, folders = set(), copy_folder.every_folder(root)
    for store in stores if folders else ():
        try:
            origin = read_manifest(store["path"]).origin
        except StoreError:
            # What it needs is unknown, and it may read that in place.
            if store["state"] in ("no access", "being written"):
                needed |= {folder.name for folder in folders}
        else:
            needed.update(origin.get("copies", ()))
    entries = []
    for folder in folders:
        record = copy_folder.read_record(str(folder))
        with contextlib.suppress(FileNotFoundError), copy_folder.unused(folder) as is_unused:
            state: State = "abandoned" if is_unused else "being written"
            if record and not folder.name.startswith(UNFINISHED_PREFIX):
                state = "current" if folder.name in needed else "unused" if is_unused else "in use"
            kind = "" if not record else "unpacked" if record.members else "downloaded"
            sources, modified = [record.source] if record else [], folder.stat().st_mtime
            entries.append(Entry(slashed.of(folder), kind, state, _size(folder), modified, sources))
    return entries


def list_stores(root: str) -> list[Entry]:
    if files.is_remote(root):
        raise OptionError(f"{root} is remote, and `cache` looks after local folders only.")
    # A builder that this process has dropped claims its store until it is collected.
    gc.collect()
    entries, manifests = [], {}
    for marker in sorted(Path(root).glob(f"*/{MARKER_NAME}")):
        for folder in sorted(marker.parent.iterdir()):
            if _FOLDER.fullmatch(folder.name) and folder.is_dir() and not folder.is_symlink():
                # A folder may be published, or cleared away, while it is being looked at.
                with contextlib.suppress(FileNotFoundError):
                    entry, manifest = _look_at(folder)
                    if not _holds_only_strays(entry):
                        entries.append(entry)
                    if manifest:
                        manifests[entry.path] = manifest
    _mark_superseded([entry for entry in entries if entry.state == "current"], manifests)
    return entries


def remove(entry: Entry) -> list[str] | None:
    """Deletes what kerasrec wrote. Returns the other files, or None if the folder is in use."""
    folder = Path(entry.path)
    is_unfinished = entry.state == "abandoned"
    unused = contextlib.nullcontext(True) if is_unfinished else unclaimed(entry.path)
    with _locked(folder) as is_ours, unused as is_unused:
        if not (is_ours and is_unused):
            return None
        if is_unfinished:
            names = set(_unfinished_files(folder))
        else:
            manifest = read_manifest(entry.path)
            shards = (shard.name for split in manifest.splits.values() for shard in split.shards)
            names = {*shards, *manifest.assets, MANIFEST_NAME}
        # The manifest goes last, since it alone says which files are kerasrec's.
        for name in sorted(names | _DESCRIPTIONS, key=lambda name: name == MANIFEST_NAME):
            if (folder / name).is_file() and not (folder / name).is_symlink():
                (folder / name).unlink()
        Path(receipt_path(entry.path)).unlink(missing_ok=True)
        for emptied in sorted({folder, *((folder / name).parent for name in names)}, reverse=True):
            with contextlib.suppress(OSError):
                emptied.rmdir()
    return [slashed.join(folder, name) for name in files.children(entry.path)]


def _all_files(folder: Path) -> list[Path]:
    """It follows no link to a folder."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _unfinished_files(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in _all_files(folder))
    return list(filter(_UNFINISHED_FILE.fullmatch, names))


def _holds_only_strays(entry: Entry) -> bool:
    """Whether this is what `remove` left, which is the user's."""
    if entry.state == "abandoned":
        return bool(files.children(entry.path)) and not _unfinished_files(Path(entry.path))
    return entry.state == "damaged" and not is_store(entry.path)


def _size(folder: Path) -> int:
    return sum(status.size for status in map(files.status, map(str, _all_files(folder))) if status)


def _is_there(source: str) -> bool:
    """It may be a member of an archive."""
    if files.is_remote(source) or os.path.exists(source):
        return True
    return any(archives.is_archive(str(above)) for above in Path(source).parents)


def _look_at(folder: Path) -> tuple[Entry, Manifest | None]:
    modified = folder.stat().st_mtime
    entry = Entry(slashed.of(folder), folder.parent.name, "current", _size(folder), modified, [])
    if folder.name.startswith(UNFINISHED_PREFIX):
        with _locked(folder) as is_free:
            entry.state = "abandoned" if is_free else "being written"
        return entry, None
    manifest = None
    try:
        manifest = read_manifest(entry.path)
        entry.name, entry.modified = manifest.name, (folder / MANIFEST_NAME).stat().st_mtime
        entry.sources = [p for group in manifest.origin.get("sources", {}).values() for p in group]
        Store(entry.path)
        entry.state = "current" if all(map(_is_there, entry.sources)) else "sources gone"
    except NoAccess:
        entry.state = "no access"
    except StoreError:
        entry.state = "damaged"
    return entry, manifest


def _mark_superseded(current: list[Entry], manifests: dict[str, Manifest]) -> None:
    linked = {os.path.dirname(path) for each in manifests.values() for path in each.linked_files}
    origins = {entry.path: manifests[entry.path].origin for entry in current}
    by_identity: dict[str, list[Entry]] = {}
    for entry in current:
        by_identity.setdefault(origins[entry.path].get("identity", entry.path), []).append(entry)
    for group in (group for group in by_identity.values() if len(group) > 1):
        ranks = _ranks(group, origins)
        for entry in group:
            rivals = (e for e in group if _is_same_dataset(origins[entry.path], origins[e.path]))
            if entry.path not in linked and any(ranks[e.path] > ranks[entry.path] for e in rivals):
                with unclaimed(entry.path) as is_unused:
                    is_writable = os.access(slashed.join(entry.path, MANIFEST_NAME), os.W_OK)
                    entry.state = "in use" if is_writable and not is_unused else "superseded"


def _ranks(group: list[Entry], origins: dict[str, dict[str, Any]]) -> dict[str, tuple[bool, float]]:
    """A store that agrees with its files as they are now comes first, then the one last loaded.

    The newest need not be the one: an edit may have been undone.
    """
    receipts = {entry.path: read_receipt(entry.path) for entry in group}
    unchanged = {
        path: receipt.source_files
        for path, receipt in receipts.items()
        if receipt and receipt.is_unchanged and not is_mended(origins[path])
    }
    # A file that was added is in none of the earlier receipts.
    agreeing = {p for p, own in unchanged.items() if not any(own < s for s in unchanged.values())}
    return {
        e.path: (e.path in agreeing, r.last_opened if (r := receipts[e.path]) else e.modified)
        for e in group
    }


def _is_same_dataset(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """One class of a user's gives different datasets with different values, and all may be live."""
    names = {*one.get("settings", one["inputs"])} & {*other.get("settings", other["inputs"])}
    scripts = {origin["script"] for origin in (one, other) if "script" in origin}
    return len(scripts) < 2 and all(one["inputs"][name] == other["inputs"][name] for name in names)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Holds the lock that a preparation of this folder takes. Gives False if it cannot be had."""
    key = folder.name.removeprefix(UNFINISHED_PREFIX).partition("-")[0]
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock_path(str(folder.parent), key), timeout=0))
            is_held = True
        except OSError:
            is_held = False
        yield is_held
