"""The base of the formats that read other people's TFRecords."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import pydantic

from kerasrec.core import files
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.annotations.detection_files import common_folder
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.foreign import record_arrays, record_files
from kerasrec.features.image_checks import InFile
from kerasrec.records import schema
from kerasrec.records.features import Features, read_features
from kerasrec.records.scanning import Record, RecordFault, compression_of, place

_IN_PLACE_FROM = 16 << 20
_SAMPLE_SIZE = 256


class Decoder(Protocol):
    """Turns the records of one layout into examples of one task."""

    task: str
    box_format: str
    class_names: list[str] | None

    def decode(self, features: Features, where: str) -> dict[str, Any]:
        """One example, or `Unusable`."""

    def details(self) -> dict[str, Any]:
        """What was inferred, for `info.details`."""


class RecordSource(FileSource[str]):
    """Finds and reads the files; a subclass gives the `_decoder`.

    Attributes:
        in_place: Whether the store points at images in uncompressed local files, and does not copy
            them. "auto" does so when such files total 16 MiB or more.
    """

    in_place: pydantic.StrictBool | Literal["auto"] = "auto"
    # As TensorFlow decodes them.
    exif: Literal["auto", "upright", "stored"] = "stored"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        # Found with the sample.
        self._packed_keys: list[str] = []

    def _make_decoder(self) -> Decoder:
        raise NotImplementedError

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return self._make_decoder()

    def find(self, listing: Listing) -> Mapping[str, Sequence[str]]:
        if not listing.is_folder:
            return {TRAIN: [listing.path]}
        names = list(record_files.record_files(listing))
        if not names:
            raise DataError(
                f"{listing.path} holds no TFRecord file; its files are "
                f"{listed(listing.names, 6) or 'none'}. Point `path` at the records."
            )
        return {split: [*map(listing.full, own)] for split, own in self._divided(names).items()}

    def _divided(self, names: list[str]) -> dict[str, list[str]]:
        splits = record_files.by_split(names)
        # An unsplit folder is train, whatever its files are called.
        is_unsplit = len(splits) == len(self.listings()) == 1
        return {TRAIN: splits.popitem()[1]} if is_unsplit else splits

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        # A list or a glob names exactly the shards that the user wants.
        chosen = {listing.path for listing in self.listings()}
        found = [path for path in self.parts[split] if path not in chosen]
        for path, present, count in record_files.missing_shards(found):
            message = f"only {present} of its set's {count} shards are here. Copy the rest."
            self.report(path, "missing shards", message, "kept")
        yield from super().examples(split)

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        name, is_linked = part[len(self._root) :].lstrip("/"), part in self._linked_files
        decode = self._decoder.decode
        if not files.size_and_time(part)[0]:
            self.report(part, "empty record file", "the file is empty. Write it again.", "kept")
        for record, features in read_features(part, self._on_fault):
            where = place(part, record.number)
            try:
                record_arrays.unpack(features, self._packed_keys)
                example = decode(features, where)
            except Unusable as fault:
                self.report(where, fault.kind, fault.message)
                continue
            example["id"], example["_where"] = f"{name}:{record.number}", where
            if is_linked and "image" in example:
                example["image"] = _in_file(example["image"], part, record)
            yield example

    def _on_fault(self, fault: RecordFault) -> None:
        # Nobody can say how many examples are lost, so the rule of a tenth cannot protect the user.
        if fault.hides_rest and self.on_error != "skip":
            raise DataError(f'{fault} To go on without the rest of it, pass on_error="skip".')
        self.report(fault.where, fault.kind, fault.cause)

    def task_name(self) -> str:
        self.bounding_box_format = self._decoder.box_format
        return self._decoder.task

    def declared_classes(self) -> Sequence[str] | None:
        return self._decoder.class_names

    def details(self) -> dict[str, Any]:
        return self._decoder.details()

    def watched_files(self) -> Iterable[str]:
        return self._files

    def _companions(self, pattern: str, *subfolders: str) -> list[str]:
        # All the files of a glob share their companions.
        listings = {(each.folder, each.is_folder): each for each in self.listings()}
        found = (record_files.companions(each, pattern, *subfolders) for each in listings.values())
        return sorted({path for paths in found for path in paths})

    @functools.cached_property
    def _files(self) -> list[str]:
        return list(dict.fromkeys(path for paths in self.parts.values() for path in paths))

    @functools.cached_property
    def _root(self) -> str:
        return common_folder(os.path.join(each.folder, "") for each in self.listings())

    @functools.cached_property
    def _sample(self) -> list[Features]:
        faults: list[RecordFault] = []
        if found := schema.sample(self._files, _SAMPLE_SIZE, faults.append):
            self._packed_keys = record_arrays.packed_keys(found)
            for features in found:
                with contextlib.suppress(Unusable):
                    record_arrays.unpack(features, self._packed_keys)
            return found
        raise DataError(str(faults[0]) if faults else f"{self._files[0]} holds no records.")

    @functools.cached_property
    def _linked_files(self) -> set[str]:
        local = [path for path in self._files if self.in_place and not files.is_remote(path)]
        plain = {path for path in local if compression_of(path) == ""}
        is_worth_it = self.in_place is True or sum(map(os.path.getsize, plain)) >= _IN_PLACE_FROM
        return plain if is_worth_it else set()


def _in_file(image: bytes | np.ndarray, path: str, record: Record) -> Any:
    data = image if isinstance(image, bytes) else image.tobytes()
    # Searching for the whole image is slow, and its first bytes nearly always find it.
    start = record.payload.find(data[:32])
    if start >= 0 and not record.payload.startswith(data, start):
        start = record.payload.find(data, start)
    return (
        image if start < 0 or record.offset is None else InFile(image, path, record.offset + start)
    )
