"""Which files of a folder are records, and which split and which companions each has."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kerasrec.core.paths import Listing, shared_start, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import TRAIN, VALIDATION, split_of
from kerasrec.datasets.record_keys import split_carried_by
from kerasrec.records import schema
from kerasrec.records.scanning import compression_of

_SHARD = r"[-_.]([0-9]{1,6})-of-([0-9]{1,6})"
# A file named so is read even if its start is damaged, so that the damage is reported.
_RECORD_NAME = re.compile(
    rf"(.*\.(tfrecords?|records?|tfrec|tfr)({_SHARD})?|[^.]*{_SHARD})(\.(gz|gzip|z|zz|zlib))?", re.I
)
OTHER_SUFFIXES = (
    *IMAGE_SUFFIXES,
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xml", ".yaml", ".yml", ".md"),
    *(".pbtxt", ".config", ".py", ".npy", ".npz"),
)
_MOST_TRIED = 40


def record_names(listing: Listing, most_tried: int | None = None) -> Iterator[str]:
    """Yields the record files: first those that are named so, and then those that begin as one."""
    unsure = []
    for name in listing.names:
        base = name.rpartition("/")[2].lower()
        # TensorBoard's logs are TFRecord files too.
        if not base.endswith(OTHER_SUFFIXES) and "tfevents" not in base:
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


def by_carried_split(paths: list[str]) -> dict[str, list[str]]:
    """Divides files whose names tell no split by the names of their features, if those do."""
    splits: dict[str, list[str]] = {}
    for path in paths if len(paths) > 1 and split_carried_by(first_keys(paths[0])) else ():
        splits.setdefault(split_carried_by(first_keys(path)) or TRAIN, []).append(path)
    return splits if len(splits) > 1 else {TRAIN: paths}


def first_keys(path: str) -> list[str]:
    return [key for each in schema.sample([path], 1, lambda fault: None) for key in each]


def nearest(record_file: str, companions: Sequence[str]) -> list[str]:
    """Returns those that share most folders with the file, and of these any named for its split."""
    folder, name = os.path.split(record_file)
    shared = {each: shared_start(steps(folder), steps(each)[:-1]) for each in companions}
    near = [each for each in companions if shared[each] == max(shared.values())]
    split = split_of(name, os.path.basename(folder))
    return [each for each in near if split and split_of(os.path.basename(each)) == split] or near


def missing_shards(paths: Sequence[str]) -> Iterator[tuple[str, int, int]]:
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
