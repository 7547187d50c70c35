"""Finds a builder's store, or has it made: once, under a lock, and all at once."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from kerasrec.core import files, paths, remote_files, remote_look, slashed
from kerasrec.core.data_dir import stores_root as stores_root
from kerasrec.core.errors import DataError, StoreError
from kerasrec.preparing import fingerprint
from kerasrec.preparing.building import Built, build
from kerasrec.preparing.freshness import Snapshot, content_digests, note_opening, opened_files
from kerasrec.preparing.runners import runner_for
from kerasrec.preparing.source import Source
from kerasrec.records import manifest as manifests
from kerasrec.records import writing
from kerasrec.records.store import Store

UNFINISHED_PREFIX = ".unfinished-"
_MOST_ATTEMPTS = 3
_MOST_UPLOADS = 4


def lock_path(home: str, key: str) -> str:
    return slashed.join(home, f".{key}.lock")


@files.one_look()
def find_or_prepare(source: Source, beam_options: Any) -> tuple[Store, bool]:
    """Returns the store, and whether it is new.

    Stores lie in `<data_dir>/<builder>/<key>-<rest>`. `key` digests the builder, its options and
    its source files. `rest` digests a user's own code and what came out.
    """
    home = slashed.join(stores_root(source.data_dir), writing.plain_name(source.name))
    earlier, earlier_contents = None, None
    for _ in range(_MOST_ATTEMPTS):
        snapshot = Snapshot(source)
        source, builder = snapshot.source, source.users_builder
        if found := _find(home, snapshot):
            return Store(found), False
        with _workplace(home, snapshot.key) as work:
            if found := _find(home, snapshot):
                return Store(found), False
            attributes, unreadable = (
                dict(getattr(builder, "__dict__", {})),
                snapshot.unreadable_files(),
            )
            with opened_files(snapshot.files if snapshot.has_users_code else None) as opened:
                built = build(source, work, runner_for(beam_options, work))
            remote_look.forget()
            changes = snapshot.compare(opened)
            contents = content_digests(changes.edited)
            # A change that leaves two readings alike, such as one to a stray file, mixes nothing.
            if not changes.edited or built.manifest == earlier:
                # A library that `generate` calls has written the same bytes again.
                if contents and contents == earlier_contents:
                    snapshot.look_again()
                # A table may name its files by signed links.
                left_out = {files.without_secrets(p): then for p, then in built.left_out.items()}
                built.manifest.origin = snapshot.origin(left_out | unreadable, changes)
                return _finish(built, snapshot, work, home)
        earlier, earlier_contents = built.manifest, contents
        # What `generate` kept of the old files must not reach the next attempt.
        if builder is not None:
            vars(builder).clear()
            vars(builder).update(attributes)
        source = source.look_again()
    raise DataError(
        f"The source of {source!r} changed while it was being read, {_MOST_ATTEMPTS} times over: "
        f"{', '.join(changes.edited[:3])}. Nothing was stored. Load it again when nothing writes "
        "to it."
    )


def _find(home: str, snapshot: Snapshot) -> str | None:
    try:
        names = files.children(home)
    except OSError as error:
        raise manifests.unreadable(home, error) from error
    for name in names:
        folder = slashed.join(home, name)
        is_candidate = name.startswith(f"{snapshot.key}-") and manifests.is_store(folder)
        if is_candidate and snapshot.matches(manifests.read_manifest(folder).origin):
            note_opening(folder)
            return folder
    return None


def _finish(built: Built, snapshot: Snapshot, work: str, home: str) -> tuple[Store, bool]:
    origin = built.manifest.origin
    rest = fingerprint.digest(built.manifest.model_dump())[:8]
    folder = slashed.join(home, f"{snapshot.key}-{rest}")
    # A store that we could not tell was fresh may come out as it was.
    if manifests.is_store(folder):
        note_opening(folder)
        return Store(folder), False
    with _writing_to(home):
        writing.write_descriptions(work, built.manifest, built.tfds_features, built.tfds_classes)
        if not files.is_remote(home):
            snapshot.write_receipt(folder, set(origin["outputs"]))
        _publish(work, folder)
    return Store(folder), True


@contextlib.contextmanager
def _workplace(home: str, key: str) -> Iterator[str]:
    """An empty local folder that only this process writes to, and that no reader looks at."""
    with contextlib.ExitStack() as stack:
        with _writing_to(home):
            if files.is_remote(home):
                # Also shows, before the work, whether the place can be written.
                with files.uploading(slashed.join(home, paths.MARKER_NAME)):
                    pass
                work = stack.enter_context(tempfile.TemporaryDirectory(prefix="kerasrec-"))
            else:
                os.makedirs(home, exist_ok=True)
                Path(home, paths.MARKER_NAME).touch()
                stack.enter_context(filelock.FileLock(lock_path(home, key)))
                work = slashed.join(home, UNFINISHED_PREFIX + key)
                # Whoever made an earlier one was killed, since the lock was free.
                shutil.rmtree(work, ignore_errors=True)
                os.mkdir(work)
                stack.callback(shutil.rmtree, work, ignore_errors=True)
        yield work


@contextlib.contextmanager
def _writing_to(home: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise manifests.unwritable(home, error) from error


def _publish(work: str, folder: str) -> None:
    if not files.is_remote(folder):
        if os.path.exists(folder):
            raise StoreError(f"{folder} has lost its {manifests.MANIFEST_NAME}. Delete the folder.")
        os.rename(work, folder)
        return

    # Object stores cannot rename a folder, so the manifest goes last and marks the store finished.
    def upload(name: str) -> None:
        files.upload(slashed.join(work, name), slashed.join(folder, name))

    others = sorted(set(os.listdir(work)) - {manifests.MANIFEST_NAME})
    remote_files.side_by_side(upload, others, _MOST_UPLOADS)
    upload(manifests.MANIFEST_NAME)
