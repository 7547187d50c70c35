"""What a store's examples were in their source: the images' sizes, and the source's own ids.

A store keeps these beside its records. For an earlier store that lacks them, they are read from
the source again.
"""

import io
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image

from kerasrec.augment.scene import Example
from kerasrec.core import files
from kerasrec.core.errors import StoreError, brief
from kerasrec.features import image_checks
from kerasrec.features.boxes import own_image_id
from kerasrec.features.checking import Checker
from kerasrec.features.feature import Fitted, strings
from kerasrec.features.reading import StoreReader, parse_example
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.preparing import chunks
from kerasrec.preparing.source import Source

_REMEDY = "Delete the store and load its source, which makes it again."


def original_sizes(reader: StoreReader, source: Source | None) -> np.ndarray | None:
    """The height and width of each record's first image before `max_side`, by the record's number.

    None means that they are as stored. `source` is None for a store that was opened by its path.
    """
    image, store = reader.features[0].image, reader.store
    assert image is not None
    if isinstance(store, JoinedStore):
        return _sizes_of_parts(store)
    if (table := store.side_table(f"{image.prefix}original_size")) is not None:
        return table
    if source is None:
        with once_for(store.path):
            warn(
                f"The store {store.path} does not keep its images' original sizes. If it was made "
                f"with `max_side`, boxes and masks are in the shrunk images' pixels. {_REMEDY}"
            )
        return None
    settings = vars(source.schema.features[image.name]) if image.prefix else source.options
    if not (max_side := settings.get("max_side")):
        return None
    found = {each["id"]: _upright_size(each.get(image.name)) for each in _read_again(source)}
    sizes = []
    for name, stored in _ids_and_sizes(reader, image):
        # Boxes may have kept a photo from turning.
        fitting = (
            size
            for size in (found.get(name, ()), found.get(name, ())[::-1])
            if size and np.abs(np.multiply(size, max_side / max(size)) - stored).max() < 1
        )
        if (size := next(fitting, None) if max(stored) == max_side else stored) is None:
            raise StoreError(
                f"The store {store.path} does not keep its images' original sizes, and the source "
                f"does not tell that of {brief(name, 200)}. {_REMEDY}"
            )
        sizes.append(size)
    return np.array(sizes, np.int32)


def _sizes_of_parts(store: JoinedStore) -> np.ndarray:
    sizes = np.empty((store.first_numbers[-1], 2), np.int32)
    for part, positions, own in store.by_part(np.arange(len(sizes))):
        reader = store.parts[part].reader
        if (found := original_sizes(reader, reader.source)) is None:
            found = np.array(
                [(*size, 0)[:2] for _, size in _ids_and_sizes(reader, reader.features[0].image)]
            )
        sizes[positions] = found[own]
    return sizes


def own_ids(
    reader: StoreReader, source: Source | None, boxes: Fitted, numbers: np.ndarray
) -> tuple[list[int | str | None], list[int | str | None] | None]:
    """The source's own id of each of these records' images, and of each class if it has any."""
    store, details = reader.store, reader.store.manifest.details
    if isinstance(store, JoinedStore) and len(store.parts) > 1:
        # The parts' own ids would clash.
        return [None] * len(numbers), None
    if (table := store.side_table(f"{boxes.prefix}image_id")) is not None:
        image_ids = [json.loads(each) for each in table[numbers].tolist()]
    elif source is None:
        raise StoreError(f"The store {store.path} does not keep its source's own ids. {_REMEDY}")
    else:
        source = source.look_again()
        found = {
            each["id"]: own_image_id(
                each[boxes.name] if type(each.get(boxes.name)) is dict else each
            )
            for each in _read_again(source)
        }
        names = [name for name, _ in _ids_and_sizes(reader, boxes.image)]
        image_ids = [found.get(names[number]) for number in numbers.tolist()]
        source.final_class_names = store.manifest.class_names
        details = source.details()
    by_split = details.get("_category_ids_by_split", {})
    # What is held out of train is in train's file, which sets the usual ids.
    own = (by_split[split] for split in splits_of(reader, numbers) if split in by_split)
    return image_ids, next(own, details.get("category_ids")) if boxes.entry.leads else None


def splits_of(reader: StoreReader, numbers: np.ndarray) -> list[str]:
    """The splits that these records are in."""
    spans = {name: reader.store.numbers(name) for name in reader.store.manifest.splits}
    return [name for name, s in spans.items() if ((numbers >= s.start) & (numbers < s.stop)).any()]


def source_examples(source: Source, split: str) -> Iterator[Example]:
    """A split's examples as the source gives them, unchecked, with the ids that a store has."""
    checker = Checker(source.schema_to_store(), None)
    for position, given in enumerate(source.examples(split)):
        example = chunks._as_dict(given, checker, source)
        given_id = example.get("id")
        yield example | {"id": f"{split}/{position}" if given_id is None else str(given_id)}


def _read_again(source: Source) -> Iterator[Example]:
    for split in source.plan.splits:
        yield from source_examples(source, split)


def _ids_and_sizes(reader: StoreReader, image: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    key = f"{image.prefix}shape"
    spec = strings("id") | {key: image.spec()[key]}
    for block in reader.store.blocks(np.arange(reader.store.first_numbers[-1])):
        parsed = reader.fetch(block, lambda records: parse_example(records, spec))
        for name, shape in zip(parsed["id"], parsed[key].tolist(), strict=True):
            yield name.decode(), tuple(shape[:2])


def _upright_size(image: Any) -> tuple[int, ...]:
    """From a file's header alone. Empty if the image is unusable."""
    image = image.image if isinstance(image, image_checks.InFile) else image
    try:
        if not isinstance(image, str | os.PathLike | bytes):
            return image_checks.open_picture(image).shape[:2]
        opened = io.BytesIO(image) if isinstance(image, bytes) else files.open_binary(str(image))
        with opened as file, PIL.Image.open(file, formats=image_checks.readable_formats()) as photo:
            return photo.size if image_checks.orientation_of(photo) >= 5 else photo.size[::-1]
    except Exception:  # It was left out of the store.
        return ()
