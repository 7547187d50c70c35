"""Finds the bytes that an image had in its source.

A store keeps a sound JPEG or a large plain PNG as it came, and the pixels of any other image. It
also keeps a hash of what came, by which a file is known to be the very same.
"""

import contextlib
import functools
import io
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL.Image
import xxhash

from kerasrec.core import files, paths, remote_files
from kerasrec.core.errors import KerasrecError
from kerasrec.core.file_systems import MOST_REQUESTS, Unreachable
from kerasrec.core.signatures import has_image_suffix
from kerasrec.exporting.names import file_name_in
from kerasrec.features.image import FittedImage
from kerasrec.features.image_checks import LARGEST_FILE, InFile, orientation_of, readable_formats
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.preparing.freshness import read_receipt
from kerasrec.preparing.source import Source
from kerasrec.records.store import Store


def side_column(store: Store, table: str, field: str = "") -> np.ndarray | None:
    """A side table, or one field of it, through the parts of a combination if all have it."""
    if not isinstance(store, JoinedStore):
        rows = store.side_table(table)
        return rows[field].copy() if rows is not None and field else rows
    parts = [side_column(part.reader.store, table, field) for part in store.parts]
    found = [each for each in parts if each is not None]
    if len(found) < len(parts):
        return None
    owners, own = store.origins(np.arange(store.first_numbers[-1]))
    return np.concatenate(found)[np.cumsum([0, *map(len, found)])[owners] + own]


def _plain_stores(store: Store) -> Iterator[Store]:
    if isinstance(store, JoinedStore):
        for part in store.parts:
            yield from _plain_stores(part.reader.store)
    else:
        yield store


class Originals:
    """Looks no further than it must: at files of the image's name, all files, and then records."""

    _spool: IO[bytes]

    def __init__(self, reader: StoreReader, sources: Sequence[Source]) -> None:
        self._reader, self._unread_sources = reader, [*sources]
        self._stores = [*_plain_stores(reader.store)]
        # By hash: a file, or a start and a length in the spool.
        self._places: dict[int, str | tuple[int, int]] = {}

    def folders(self) -> set[str]:
        """Those of the sources, of their images, and of the stores."""
        given = (path for store in self._stores for path in _given_paths(store))
        of_images = (os.path.dirname(path) for own in self._unhashed.values() for path in own)
        return {*filter(os.path.isdir, given), *of_images, *(each.path for each in self._stores)}

    @functools.cached_property
    def _unhashed(self) -> dict[str, list[str]]:
        """The sources' local image files, by name. Reading a source again may add URLs."""
        by_name = defaultdict(list)
        for store in self._stores if self._reader.has_image else ():
            for path in _files_of(store):
                if has_image_suffix(path) and not files.is_remote(path):
                    by_name[os.path.basename(path)].append(path)
        return by_name

    @contextlib.contextmanager
    def spooling(self, folder: Path) -> Iterator[None]:
        """Images that were fetched, or that lie within other files, wait in this folder."""
        with open(folder / "spool", "w+b") as self._spool:
            yield

    def find(self, digest: int, example_id: str) -> bytes | None:
        self._search_files(digest, file_name_in(example_id))
        while digest not in self._places and self._unread_sources:
            self._read_again(self._unread_sources.pop())
            self._search_files(digest, file_name_in(example_id))
        if isinstance(place := self._places.get(digest, ""), tuple):
            self._spool.seek(place[0])
            return self._spool.read(place[1])
        data = _content(place)
        return data if xxhash.xxh3_64_intdigest(data) == digest else None

    def _search_files(self, digest: int, name: str) -> None:
        while digest not in self._places and self._unhashed:
            name = name if name in self._unhashed else next(iter(self._unhashed))
            found = self._unhashed.pop(name)
            if any(map(files.is_remote, found)):
                found += self._take_next_of_kind(name)
            for start in range(0, len(found), MOST_REQUESTS):
                self._hash(found[start : start + MOST_REQUESTS])

    def _take_next_of_kind(self, name: str) -> list[str]:
        """These will likely be wanted too, and many requests at once take as long as one."""
        suffix = os.path.splitext(name)[1]
        following = [*itertools.islice(self._unhashed, MOST_REQUESTS - 1)]
        return [path for n in following if n.endswith(suffix) for path in self._unhashed.pop(n)]

    def _hash(self, candidates: Sequence[str]) -> None:
        for path in itertools.filterfalse(files.is_remote, candidates):
            self._places[xxhash.xxh3_64_intdigest(_content(path))] = path
        for data in remote_files.side_by_side(_content, filter(files.is_remote, candidates)):
            self._keep(data)

    def _keep(self, data: bytes) -> None:
        place = self._spool.seek(0, os.SEEK_END), self._spool.write(data)
        self._places[xxhash.xxh3_64_intdigest(data)] = place

    @files.one_look()
    def _read_again(self, source: Source) -> None:
        """For the images at URLs, in records and in tables, and those of a user's builder."""
        known = {place for place in self._places.values() if isinstance(place, str)}
        keeps_files = all(f.is_encoded for f in self._reader.features if isinstance(f, FittedImage))
        try:
            for image in self._images_of(source.look_again()):
                if isinstance(image, str | os.PathLike) and (path := os.fspath(image)) not in known:
                    known.add(path)
                    self._unhashed.setdefault(os.path.basename(path), []).append(path)
                elif isinstance(image, bytes) and not (keeps_files and _is_plain(image)):
                    self._keep(image)
        except Unreachable:
            raise
        except (OSError, KerasrecError):
            # The source is gone or has changed, and the store's pixels will do.
            return

    def _images_of(self, source: Source) -> Iterator[Any]:
        features = self._reader.features
        for split in source.plan.splits:
            for example in source.examples(split):
                if not isinstance(example, Mapping):
                    example = dict(zip((each.name for each in features), example, strict=False))
                for image in (example.get(each.name) for each in features if each.is_image):
                    yield image.image if isinstance(image, InFile) else image


def _given_paths(store: Store) -> list[str]:
    groups = store.manifest.origin.get("sources", {}).values()
    return [path for group in groups for path in group if not files.is_remote(path)]


def _files_of(store: Store) -> Iterator[str]:
    """A store that was moved has no receipt, and knows only the paths that it was given."""
    if not files.is_remote(store.path) and (receipt := read_receipt(store.path)):
        yield from receipt.source_files
        return
    for listing in map(paths.Listing, filter(os.path.isdir, _given_paths(store))):
        with contextlib.suppress(KerasrecError):
            yield from map(listing.full, listing.names)


def _is_plain(data: bytes) -> bool:
    """Whether a store of files has these very bytes, unless it had to repair them."""
    with contextlib.suppress(Exception):  # Any other was left out of the store.
        image = PIL.Image.open(io.BytesIO(data), formats=readable_formats())
        is_usual = image.format in ("JPEG", "PNG") and image.mode in ("L", "RGB")
        return is_usual and orientation_of(image) == 1
    return True


def _content(path: str) -> bytes:
    """Empty for a file that is gone."""
    with contextlib.suppress(OSError):
        if files.is_remote(path):
            return files.read_bytes(path)
        if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE:
            return Path(path).read_bytes()
    return b""
