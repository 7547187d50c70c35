"""The base of the formats that read other people's TFRecords."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import pydantic

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing, is_hidden, namer
from kerasrec.core.problems import Unusable
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.record_files import (
    OTHER_SUFFIXES,
    by_carried_split,
    by_split,
    first_keys,
    missing_shards,
    record_names,
)
from kerasrec.datasets.record_keys import Spellings, pair_among, split_carried_by
from kerasrec.datasets.record_values import packed_keys, text_of, unpack
from kerasrec.features.image_checks import InFile
from kerasrec.records import schema
from kerasrec.records.features import Features, read_features
from kerasrec.records.scanning import Record, RecordFault, compression_of, place

_IN_PLACE_FROM = 16 << 20
_SAMPLE_SIZE = 256
_SPLIT_KEYS = {"split", "subset", "set", "partition"}
_NO_DATA = {
    "that index the records": r".*\.(idx|index|tfindex)",
    "that belong to a model or its training": r".*(tfevents|\.ckpt|ckpt-).*|checkpoint|.*\.pb",
    "that hold settings": r".*\.(config|pbtxt|prototxt)",
}


class Decoder(Protocol):
    """Turns the records of one layout into examples of one task."""

    task: str
    box_format: str
    class_names: list[str] | None

    def decode(self, features: Features, path: str, where: str) -> dict[str, Any]:
        """Returns one example of the file `path`, or raises `Unusable`."""

    def how_read(self) -> list[str]:
        """Says which features were used, and where the class names came from."""

    def details(self) -> dict[str, Any]:
        """Returns what was inferred, for `info.details`."""


class RecordSource(FileSource[str]):
    """Finds and reads the files; a subclass gives the `_decoder`.

    Attributes:
        in_place: Whether the store points at images in uncompressed local files, and does not copy
            them. "auto" does so when such files total 16 MiB or more.
    """

    version = 2

    in_place: pydantic.StrictBool | Literal["auto"] = "auto"
    # As TensorFlow decodes them.
    exif: Literal["auto", "upright", "stored"] = "stored"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        # Found with the sample.
        self._packed_keys: list[str] = []
        self.spellings = Spellings([])
        # The first record that calls itself part of each split, in the split that is being read.
        self._claims: dict[str | None, str] = {}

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
        others = set(listing.names) - set(names)
        for reason, pattern in _NO_DATA.items():
            known = (name for name in others if re.fullmatch(pattern, os.path.basename(name), re.I))
            self.pass_over(reason, map(listing.full, known))
        # The tables from which the Object Detection API's tutorials have people write records.
        tables = {f"{os.path.basename(name).split('.')[0]}_labels.csv" for name in names}
        made_from = (name for name in others if os.path.basename(name) in tables)
        self.pass_over("that the records were made from", map(listing.full, made_from))
        found = {split: [*map(listing.full, own)] for split, own in self._divided(names).items()}
        return by_carried_split(found[TRAIN]) if list(found) == [TRAIN] else found

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        is_other = "tfevents" in os.path.basename(path) or path.lower().endswith(OTHER_SUFFIXES)
        return not is_other and compression_of(path) is not None and bool(first_keys(path))

    def _divided(self, names: list[str]) -> dict[str, list[str]]:
        splits = by_split(names)
        # An unsplit folder is train, whatever its files are called.
        is_unsplit = len(splits) == len(self.listings()) == 1
        return {TRAIN: splits.popitem()[1]} if is_unsplit else splits

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        # A list or a glob names exactly the shards that the user wants.
        chosen = {listing.path for listing in self.listings()}
        found = [path for path in self.parts[split] if path not in chosen]
        for path, present, count in missing_shards(found):
            message = f"only {present} of its set's {count} shards are here. Copy the rest."
            self.report(path, "missing shards", message, "kept")
        self._claims = {}
        yield from super().examples(split)
        claimed = {name: where for name, where in self._claims.items() if name}
        if len(claimed) > 1 and not any(self.paths_by_split.keys() - {None}):
            message = (
                f"the features of the records say that they belong to {listed(claimed)}, but all "
                f"were read as {split}. Give each split files of its own, or pass "
                f'path={{"{split}": ...}} to confirm.'
            )
            self.report([*claimed.values()][1], "merged splits", message, "kept")

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        name, is_linked = self.name_of(part), part in self._linked_files
        decode = self._decoder.decode
        if not files.size_and_time(part)[0]:
            self.report(part, "empty record file", "the file is empty. Write it again.", "kept")
        for record, features in read_features(part, self._on_fault):
            where = place(part, record.number)
            self._claims.setdefault(_claimed_split(features), where)
            try:
                self.tidy(features)
                example = decode(features, part, where)
            except Unusable as fault:
                self.report(where, fault.kind, fault.message)
                continue
            example["id"], example["_where"] = f"{name}:{record.number}", where
            example |= self.group_among(features)
            if is_linked and "image" in example:
                example["image"] = _in_file(example["image"], part, record)
            yield example

    def name_of(self, path: str) -> str:
        """What the ids of a file's records begin with."""
        return self._name(path)

    def skim(self, path: str) -> Iterator[Features]:
        """Yields a file's sound records. Faults are reported when it is read for its examples."""
        for _, features in read_features(path, lambda fault: None):
            with contextlib.suppress(Unusable):
                self.tidy(features)
                yield features

    def tidy(self, features: Features) -> None:
        self.spellings.unify(features)
        unpack(features, self._packed_keys)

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

    def how_read(self) -> list[str]:
        return [*self._decoder.how_read(), *super().how_read()]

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
        """Without the feature for `group_by`, unless that is plainly part of the example too."""
        found = schema.infer(self.sample)
        needed = [*vars(self).get("feature_keys", {}).values(), *pair_among([*found])]
        hidden = {self.split_options.group_column} - {*needed}
        return {key: each for key, each in found.items() if key not in hidden}

    def column_names(self) -> Sequence[str]:
        return [*self.sampled_schema]

    def refuse_sequences(self) -> None:
        if any(each.is_feature_list for each in self.sampled_schema.values()):
            raise self.no_task("they are SequenceExamples")

    @functools.cached_property
    def record_files(self) -> list[str]:
        return list(dict.fromkeys(self.all_parts))

    @functools.cached_property
    def _name(self) -> Callable[[str], str]:
        return namer(slashed.join(each.folder, "") for each in self.listings())

    @functools.cached_property
    def sample(self) -> list[Features]:
        faults: list[RecordFault] = []
        if found := schema.sample(self.record_files, _SAMPLE_SIZE, faults.append):
            self.spellings = Spellings(found)
            for features in found:
                self.spellings.unify(features)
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


def _claimed_split(features: Features) -> str | None:
    """The split that a record names, in a feature or in the names of its features."""
    key, split = _claim_of(tuple(features))
    values = features.get(key)
    return split_of(text_of(values[0][:32])) if isinstance(values, list) and values else split


@functools.lru_cache(1024)
def _claim_of(keys: tuple[str, ...]) -> tuple[str, str | None]:
    return next((key for key in keys if key.lower() in _SPLIT_KEYS), ""), split_carried_by(keys)


def _in_file(image: bytes | np.ndarray, path: str, record: Record) -> Any:
    data = image if isinstance(image, bytes) else image.tobytes()
    # Searching for the whole image is slow, and its first bytes nearly always find it.
    start = record.payload.find(data[:32])
    if start >= 0 and not record.payload.startswith(data, start):
        start = record.payload.find(data, start)
    return (
        image if start < 0 or record.offset is None else InFile(image, path, record.offset + start)
    )
