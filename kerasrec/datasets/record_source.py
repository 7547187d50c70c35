"""The base of the formats that read other people's TFRecords, and which files those are."""

import contextlib
import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import pydantic

from kerasrec.core import files
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing, common_folder, is_hidden
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import TRAIN, VALIDATION, split_of
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.record_values import packed_keys, unpack
from kerasrec.features.image_checks import InFile
from kerasrec.records import schema
from kerasrec.records.features import Features, read_features
from kerasrec.records.scanning import Record, RecordFault, compression_of, place

_IN_PLACE_FROM = 16 << 20
_SAMPLE_SIZE = 256
_SHARD = r"[-_.]([0-9]{1,6})-of-([0-9]{1,6})"
# A file named so is read even if its start is damaged, so that the damage is reported.
_RECORD_NAME = re.compile(
    rf"(.*\.(tfrecords?|records?|tfrec|tfr)({_SHARD})?|[^.]*{_SHARD})(\.(gz|gzip|z|zz|zlib))?", re.I
)
_OTHER_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xml", ".yaml", ".yml", ".md"),
    *(".pbtxt", ".config", ".py", ".npy", ".npz"),
)
_MOST_TRIED = 40


class Decoder(Protocol):
    """Turns the records of one layout into examples of one task."""

    task: str
    box_format: str
    class_names: list[str] | None

    def decode(self, features: Features, where: str) -> dict[str, Any]:
        """Returns one example, or raises `Unusable`."""

    def details(self) -> dict[str, Any]:
        """Returns what was inferred, for `info.details`."""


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

    @functools.cached_property
    def _decoder(self) -> Decoder:
        raise NotImplementedError

    def find(self, listing: Listing) -> Mapping[str, Sequence[str]]:
        if not listing.is_folder:
            return {TRAIN: [listing.path]}
        names = list(record_names(listing))
        if not names:
            raise DataError(
                f"{listing.path} holds no TFRecord file; its files are "
                f"{listed(listing.names, 6) or 'none'}. Point `path` at the records."
            )
        return {split: [*map(listing.full, own)] for split, own in self._divided(names).items()}

    def _divided(self, names: list[str]) -> dict[str, list[str]]:
        splits = by_split(names)
        # An unsplit folder is train, whatever its files are called.
        is_unsplit = len(splits) == len(self.listings()) == 1
        return {TRAIN: splits.popitem()[1]} if is_unsplit else splits

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        # A list or a glob names exactly the shards that the user wants.
        chosen = {listing.path for listing in self.listings()}
        found = [path for path in self.parts[split] if path not in chosen]
        for path, present, count in _missing_shards(found):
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
                unpack(features, self._packed_keys)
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
        return self.record_files

    def companions(self, pattern: str, *subfolders: str) -> list[str]:
        """Finds files by name in the given folders, or beside the given files and just below."""
        found: set[str] = set()
        # All the files of a glob share their companions.
        for listing in {(each.folder, each.is_folder): each for each in self.listings()}.values():
            if listing.is_folder:
                found.update(map(listing.full, listing.names))
            else:
                for folder in map(listing.full, ("", *subfolders)):
                    found.update(folder + n for n in files.children(folder) if not is_hidden(n))
        return sorted(path for path in found if re.fullmatch(pattern, os.path.basename(path), re.I))

    def no_task(self, cause: str, can_be_named: bool = False) -> DataError:
        """Returns the error for records that cannot be read as examples."""
        naming = 'Name the features, as in feature_keys={"image": ..., "label": ...}, or read'
        return DataError(
            f"{self.record_files[0]}: these records fit no task, since {cause}. Their features "
            f"are: {schema.described(self.sampled_schema)}. {naming if can_be_named else 'Read'} "
            "them with kerasrec.records.read in a builder of your own."
        )

    @functools.cached_property
    def sampled_schema(self) -> schema.Schema:
        return schema.infer(self.sample)

    def refuse_sequences(self) -> None:
        if any(each.is_feature_list for each in self.sampled_schema.values()):
            raise self.no_task("they are SequenceExamples")

    @functools.cached_property
    def record_files(self) -> list[str]:
        return list(dict.fromkeys(self.all_parts))

    @functools.cached_property
    def _root(self) -> str:
        return common_folder(os.path.join(each.folder, "") for each in self.listings())

    @functools.cached_property
    def sample(self) -> list[Features]:
        faults: list[RecordFault] = []
        if found := schema.sample(self.record_files, _SAMPLE_SIZE, faults.append):
            self._packed_keys = packed_keys(found)
            for features in found:
                with contextlib.suppress(Unusable):
                    unpack(features, self._packed_keys)
            return found
        raise DataError(str(faults[0]) if faults else f"{self.record_files[0]} holds no records.")

    @functools.cached_property
    def _linked_files(self) -> set[str]:
        local = [path for path in self.record_files if self.in_place and not files.is_remote(path)]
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


def record_names(listing: Listing, most_tried: int | None = None) -> Iterator[str]:
    """Yields the record files: first those that are named so, and then those that begin as one."""
    unsure = []
    for name in listing.names:
        base = name.rpartition("/")[2].lower()
        # TensorBoard's logs are TFRecord files too.
        if not base.endswith(_OTHER_SUFFIXES) and "tfevents" not in base:
            if _RECORD_NAME.fullmatch(base):
                yield name
            else:
                unsure.append(name)
    if not listing.is_folder and not unsure and not _RECORD_NAME.fullmatch(listing.names[0]):
        unsure = listing.names
    for name in unsure[:most_tried]:
        if compression_of(listing.full(name)) is not None:
            yield name


def first_record_file(listing: Listing) -> str | None:
    """Quickly finds a file that begins with a record, or else a lone file named as one."""
    for name in itertools.islice(record_names(listing, _MOST_TRIED), _MOST_TRIED):
        if not listing.is_folder or compression_of(listing.full(name)) is not None:
            return listing.full(name)
    return None


def by_split(names: Sequence[str]) -> dict[str, list[str]]:
    """Divides a folder's files by the split that the file, or else the nearest folder, names."""
    splits: dict[str, list[str]] = defaultdict(list)
    others: list[str] = []
    for name in sorted(names, key=_in_number_order):
        split = split_of(*reversed(name.split("/")))
        (splits[split] if split else others).append(name)
    has_train, has_validation = TRAIN in splits, VALIDATION in splits
    for name in others:
        if not has_validation and re.search(r"(?<![a-z])eval(uation)?(?![a-z])", name, re.I):
            split = VALIDATION
        elif has_train:
            # Such as "extra" or "trainval": never mixed into train, never passed over.
            stem = re.sub(rf"({_SHARD}|[-_][0-9]+)$", "", name.split(".")[0].split("/")[0])
            split = re.sub(r"\W+", "_", stem, flags=re.ASCII)[:64] or "other"
        else:
            split = TRAIN
        splits[split].append(name)
    return dict(splits)


def _missing_shards(paths: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yields a file of each incomplete set of shards, with how many it has and should have.

    One shard alone is taken for a sample, not for an incomplete copy.
    """
    sets = defaultdict(list)
    for path in paths:
        if found := re.fullmatch(rf"(.*){_SHARD}([^/]*)", path):
            sets[found[1], int(found[3]), found[4]].append(path)
    for (_, count, _), own in sets.items():
        if 1 < len(own) < count:
            yield own[0], len(own), count


def _in_number_order(name: str) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]
