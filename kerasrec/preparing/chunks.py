"""The steps of preparing that run in parallel, each a pure function of one job.

Class ids, the vocabulary and the validation split depend on all the data. So checked examples
wait in a spool file until those are settled, and are then written as records.
"""

import dataclasses
import os
import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.core.problems import LeftOut, Problem
from kerasrec.core.splits import split_name
from kerasrec.features.labels import Label, LabelRule
from kerasrec.features.task import Checked, Checker, Example, Layout
from kerasrec.preparing.source import Source
from kerasrec.records import columns, writing
from kerasrec.records.manifest import unwritable

_CHUNK_BYTES = 4 << 20
_CHUNK_EXAMPLES = 8192


class RawChunk(NamedTuple):
    spool: str
    split: str
    examples: list[Example]
    problems: list[Problem]


@dataclasses.dataclass
class Chunk:
    """What stays in memory of a checked chunk: a few numbers an example."""

    spool: str
    split: str
    spool_bytes: int
    problems: list[Problem]
    digests: np.ndarray
    sizes: np.ndarray
    label_counts: np.ndarray
    distinct_labels: list[Label]
    # Positions in `distinct_labels`, until the classes are settled; then class ids.
    labels: np.ndarray
    facts: Any
    left_out: LeftOut


class Delivery(NamedTuple):
    """One chunk, and for each split the examples of it that go there."""

    chunk: Chunk
    chosen: dict[str, np.ndarray]
    # The examples whose ids the caller wants back.
    wanted: np.ndarray


class ShardJob(NamedTuple):
    paths: dict[str, str]
    deliveries: list[Delivery]


class Written(NamedTuple):
    index_rows: dict[str, np.ndarray]
    wanted_ids: list[str]


def gather(source: Source, checker: Checker, work: str) -> Iterator[RawChunk]:
    """Runs `generate` over every split, and cuts what it yields into chunks."""
    for name in source.plan.splits:
        split, examples, size, number = split_name(name), [], 0, 0
        for position, given in enumerate(source.examples(name)):
            example = given.copy() if type(given) is dict else _as_dict(given, checker, source)
            if example.get("id") is None:
                example["id"] = f"{split}/{position}"
                example.setdefault("_where", f"{source.name}, {split} example {position}")
            size += checker.snapshot(example)
            examples.append(example)
            if size >= _CHUNK_BYTES or len(examples) == _CHUNK_EXAMPLES:
                yield _raw_chunk(source, work, split, number, examples)
                examples, size, number = [], 0, number + 1
        yield _raw_chunk(source, work, split, number, examples)


def _raw_chunk(
    source: Source, work: str, split: str, number: int, examples: list[Example]
) -> RawChunk:
    reported, source.problems = source.problems, []
    return RawChunk(os.path.join(work, f"{split}.{number}.spool"), split, examples, reported)


def _as_dict(given: Any, checker: Checker, source: Source) -> Example:
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, tuple | list) and len(given) == len(checker.keys):
        return dict(zip(checker.keys, given, strict=True))
    raise DataError(
        f"{source.kind}.generate yielded {brief(given)}. Yield one dict an example, "
        f"with the keys {listed(checker.keys)}."
    )


def check(checker: Checker, rule: LabelRule, raw: RawChunk) -> Chunk:
    problems = list(raw.problems)
    checked = checker.check(raw.examples, rule, problems)
    positions = {label: position for position, label in enumerate(dict.fromkeys(checked.labels))}
    labels = np.fromiter(map(positions.__getitem__, checked.labels), np.int32, len(checked.labels))
    spool_bytes = 0
    if checked.ids:
        try:
            with open(raw.spool, "wb") as file:
                pickle.dump(dataclasses.replace(checked, labels=[]), file, pickle.HIGHEST_PROTOCOL)
                spool_bytes = file.tell()
        except OSError as error:
            raise unwritable(raw.spool, error) from error
    return Chunk(
        raw.spool,
        raw.split,
        spool_bytes,
        [dataclasses.replace(problem, split=raw.split) for problem in problems],
        checked.digests,
        checked.sizes.astype(np.uint32),
        checked.label_counts,
        list(positions),
        labels,
        checked.facts,
        checked.left_out,
    )


def survey(checker: Checker, job: tuple[str, np.ndarray]) -> Any:
    spool, chosen = job
    return checker.survey(_unspool(spool).content, chosen)


def write(checker: Checker, layout: Layout, job: ShardJob) -> Written:
    """Writes at most one shard of each split. A runner may retry it, so it starts afresh."""
    parts: dict[str, list[np.ndarray]] = {split: [] for split in job.paths}
    wanted_ids = []
    for chunk, chosen, wanted in job.deliveries:
        checked = _unspool(chunk.spool)
        ids = [str(each).encode(errors="backslashreplace") for each in checked.ids]
        wanted_ids += [ids[position].decode() for position in np.flatnonzero(wanted)]
        features = checker.columns(checked, chunk.labels, layout)
        records = columns.serialise({"id": pa.array(ids, pa.large_binary()), **features})
        for split, mask in chosen.items():
            some = records if mask.all() else records.filter(mask)
            try:
                with open(job.paths[split], "ab" if parts[split] else "wb") as file:
                    parts[split].append(writing.write_records(file, some, chunk.sizes[mask]))
            except OSError as error:
                raise unwritable(job.paths[split], error) from error
    return Written({split: np.concatenate(rows) for split, rows in parts.items()}, wanted_ids)


def _unspool(path: str) -> Checked:
    # Only ever a file that this same preparation wrote.
    with open(path, "rb") as file:
        checked: Checked = pickle.load(file)
    return checked
