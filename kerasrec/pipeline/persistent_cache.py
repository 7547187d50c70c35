"""`cache="persistent"`: a disk cache that is found again by all that decides its examples."""

import contextlib
import errno
import importlib.metadata
import json
import platform
import sys
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import xxhash

from kerasrec.augment.albumentations_bridge import AlbumentationsStep
from kerasrec.augment.keras_bridge import KerasStep
from kerasrec.augment.saving import spec_of
from kerasrec.augment.scene import Example
from kerasrec.augment.step import Step
from kerasrec.core.errors import OptionError
from kerasrec.features.reading import StoreReader
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline import cache_folder
from kerasrec.pipeline.batch_maker import BatchMaker
from kerasrec.pipeline.cache_folder import CacheFolder
from kerasrec.pipeline.disk_cache import SLOT_BYTES, DiskCache, SharedFile, Slot
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.pipeline.lazy_rows import LazyRows
from kerasrec.pipeline.packed_examples import unpacked
from kerasrec.records.store import Store

# Any other option is part of the key, so that a new one is safe before anyone has thought of it.
_OPTIONS_LEFT_OUT = {
    # These choose and order examples.
    *("training", "shuffle", "balance", "batch_size", "drop_remainder", "seed", "repeat"),
    *("initial_epoch", "shard", "length_buckets", "cache", "parallelism", "prefetch", "device"),
    *("streaming", "num_readers", "shuffle_buffer_size", "service"),
    # These act after the cache.
    *("label_mode", "dtype", "data_format", "bounding_box_format", "target_format", "max_boxes"),
    # The chains and the images' batchers say what of these acts before it.
    *("augment", "preprocess", "image_size", "resize", "channels"),
}
_DECODERS = ("numpy", "cv2", "simplejpeg", "PIL", "tensorflow")


class PersistentCache(DiskCache):
    """Raises `OSError` if it cannot be opened."""

    def __init__(
        self,
        folder: CacheFolder,
        reader: StoreReader,
        numbers: np.ndarray,
        maker: BatchMaker,
        threads: int,
    ) -> None:
        self._folder, self._reader, self._maker, store = folder, reader, maker, reader.store
        self._images_read_in_part = [*maker.chains]
        stores = [folder.name_of(each.path) for each in _stores_on_disk(store)]
        facts = json.dumps([cache_folder.FORMAT_VERSION, stores, _content(store), _recipe(maker)])
        key = xxhash.xxh3_128_hexdigest(facts.encode())
        steps = dict.fromkeys(step.name for step in _fixed_steps(maker))
        self._path = str(folder.path / key / cache_folder.EXAMPLES_NAME)
        with folder.locked():
            self._use = folder.join(key, stores, [*steps])
            examples = SharedFile(self._path, threads)
            slots = SharedFile(str(folder.path / key / cache_folder.SLOTS_NAME), 1)
            size = int(store.first_numbers[-1]) * SLOT_BYTES
            lacking = max(size - slots.size, 0)
            folder.make_room(lacking, lacking)
            slots.grow_to(size)
        super().__init__(examples, slots, store, numbers, salt=int(key[:15], 16) | 1)

    def _read(self, number: int, slot: Slot) -> Example | None:
        head = np.empty(slot.head_bytes, np.uint8)
        is_there = self._examples.read_into(head, slot.start)
        if not is_there or self._checksum(head, number) != slot.head_checksum:
            return None

        def lazy(key: str, dtype: str, shape: list[int], start: int, checksums: np.ndarray) -> Any:
            image = LazyRows(
                dtype,
                shape,
                checksums,
                lambda rows, at: self._examples.read_into(rows, slot.start + start + at),
                lambda: self._mended(number)[key],
            )
            # A mixing step may draw an image several times.
            return image[:, :] if self._maker.mixes else image

        return unpacked(head, slot.head_bytes, lazy)

    def _mended(self, number: int) -> Example:
        parsed = self._reader.fetch(np.array([number]), self._maker.parse)
        return self._keep(number, self._maker.preparer(parsed)(0))

    @contextlib.contextmanager
    def _room(self, least: int, most: int) -> Iterator[int]:
        # Or it would grow where the limit cannot see it.
        if not self._examples.lies_at(self._path):
            raise OSError(errno.ENOENT, "it has been deleted")
        with self._folder.locked():
            yield self._folder.make_room(least, most)

    def _on_full(self, error: OSError) -> None:
        warn(
            f"{_unwritable(self._folder, error)} Images that it lacks are decoded in every epoch. "
            f"Make room, raise {cache_folder.LIMIT_VARIABLE}, or store smaller images with "
            "`max_side`."
        )


def open_persistent(
    reader: StoreReader, numbers: np.ndarray, maker: BatchMaker, threads: int
) -> PersistentCache | None:
    """None, with a warning that says why, if the examples are to be kept in memory instead."""
    if not reader.has_image:
        raise OptionError(
            f'cache="persistent" keeps decoded images, and {reader.subject} has none: its store '
            "already holds its values ready to read. Leave out `cache`."
        )
    cache_folder.asked_limit()  # A mistake in it is reported now, and not in an epoch.
    if not (maker.is_heavy and maker.chains):
        cause = "These images are stored as raw values, so there is no decoding to save."
    elif unknown := [step for step in _fixed_steps(maker) if _identity(step) is None]:
        cause = (
            f"The step {unknown[0].name} runs before the cache and is code of your own, so a later "
            "process could not tell whether it has changed. Use a built-in step in its place."
        )
    else:
        folder = CacheFolder.for_store(_stores_on_disk(reader.store)[0].path)
        try:
            return PersistentCache(folder, reader, numbers, maker, threads)
        except OSError as error:
            cause = _unwritable(folder, error)
    warn(f'cache="persistent" keeps nothing on disk here, and acts as "auto". {cause}')
    return None


def _unwritable(folder: CacheFolder, error: OSError) -> str:
    reason = str(error.strerror or error).rstrip(".")
    return f"The persistent cache in {folder.path} cannot be written: {reason}."


def _stores_on_disk(store: Store) -> list[Store]:
    if isinstance(store, JoinedStore):
        return [each for part in store.parts for each in _stores_on_disk(part.reader.store)]
    return [store]


def _content(store: Store) -> list[Any]:
    """What decides the records. The index has the checksum of each."""
    if isinstance(store, JoinedStore):
        # That file only adds the weights to what the parts say.
        own = store.manifest.model_dump(exclude={"assets": {"parts.json"}})
        return [own, *([part.name, _content(part.reader.store)] for part in store.parts)]
    return [store.manifest.model_dump(), xxhash.xxh3_128_hexdigest(store.index.view(np.uint8).data)]


def _recipe(maker: BatchMaker) -> dict[str, Any]:
    """What decides the example that a record becomes."""
    return {
        "options": maker.options.model_dump(exclude=_OPTIONS_LEFT_OUT),
        # A text is read as its ids unless a function may change it.
        "parsed": [sorted(each.spec(for_rows=False)) for each in maker.batchers],
        "channels": [each.channels for each in maker.images],
        "chains": {
            name: [[*map(_identity, chain.fixed_steps)], chain.fixed_settings]
            for name, chain in maker.chains.items()
        },
        "code": cache_folder.code_digest(),
        "decoders": [importlib.import_module(name).__version__ for name in _DECODERS],
        # OpenCV rounds by the instructions that it finds, and machines may share a disk.
        "processor": [platform.machine(), cv2.getCPUFeaturesLine()],
    }


def _fixed_steps(maker: BatchMaker) -> list[Step]:
    return [step for chain in maker.chains.values() for step in chain.fixed_steps]


def _identity(step: Step) -> list[Any] | None:
    """The step as data, with the versions of what runs it. None if it is a user's code."""
    try:
        spec = spec_of(step)
    except OptionError:
        is_ours = type(step).__module__.startswith("kerasrec.")
        # A preset's own resize is no public step, and holds only plain settings.
        return [repr(step)] if is_ours and step.composes else None
    if isinstance(step, AlbumentationsStep):
        return [spec, *map(importlib.metadata.version, ("albumentations", "albucore"))]
    if isinstance(step, KerasStep):
        keras = sys.modules["keras"]
        backend = importlib.import_module(keras.backend.backend())
        policy = step.layer.dtype_policy.name
        return [spec, policy, keras.__version__, backend.__name__, str(backend.__version__)]
    return [spec]
