"""The steps of preparing that run in parallel, each a pure function of one job.

Class ids, the vocabulary and the validation split depend on all the data. So checked examples
wait in a spool file until those are fitted, and are then written as records.
"""

import dataclasses
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kerasrec.augment.scene import Example
from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, brief, listed
from kerasrec.core.problems import LeftOut, Problem
from kerasrec.core.source_options import GROUP
from kerasrec.core.splits import TRAIN, split_name
from kerasrec.features.checking import Checker
from kerasrec.features.feature import Fault, Feature, Fitted
from kerasrec.features.labels import Label, Labels
from kerasrec.features.schema import CUSTOM
from kerasrec.preparing.class_choice import ClassChoice
from kerasrec.preparing.exclusion import Exclusion
from kerasrec.preparing.grouping import Grouping, keys_of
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
    """What stays in memory of a checked chunk: a few numbers an example.

    Attributes:
        groups: The key of each example's group. It is empty unless `group_by` names groups.
        facts: Each feature's `Column.facts`, by its name. So with `sizes` and `labels`, for the
            features that have them.
        sketches: See `Checked`.
        refused: Marks the examples that passed their own checks, but proved unusable later.
        chosen: For each split, the examples that go there, once the hold-out has been made.
        wanted: The positions of the examples whose ids the writing must give back.
    """

    spool: str
    split: str
    spool_bytes: int
    problems: list[Problem]
    left_out: LeftOut
    digests: np.ndarray
    groups: np.ndarray
    facts: dict[str, Any]
    sizes: dict[str, np.ndarray]
    labels: dict[str, Labels]
    sketches: list[np.ndarray]
    refused: np.ndarray | None = None
    chosen: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    wanted: Sequence[int] = ()

    @property
    def count(self) -> int:
        """The number of usable examples."""
        return len(self.digests) - (0 if self.refused is None else int(self.refused.sum()))

    def refuse_labels(self, name: str, faults: Mapping[Label, Fault]) -> list[Problem]:
        """Leaves out each example that has one of these labels in this feature."""
        distinct, ids, lengths = self.labels[name]
        found = np.flatnonzero(np.array([label in faults for label in distinct], bool)[ids])
        owners = np.searchsorted(np.cumsum(lengths), found, side="right").tolist()
        return self.refuse(
            {n: faults[distinct[ids[at]]] for n, at in zip(owners, found, strict=True)}
        )

    def refuse(self, faults: Mapping[int, Fault]) -> list[Problem]:
        """Leaves out the examples at these positions."""
        marks = np.zeros(len(self.digests), bool)
        marks[list(faults)] = True
        if self.refused is not None:
            marks &= ~self.refused
        if not marks.any():
            return []
        self.refused = marks if self.refused is None else marks | self.refused
        ids = self.ids()
        found = np.flatnonzero(marks).tolist()
        return [Problem(str(ids[n]), *faults[n], split=self.split) for n in found]

    def ids(self) -> list[Any]:
        return _unspool(self.spool)[0]

    def content(self, name: str) -> Any:
        """Reads one feature's `Column.content` back from the spool."""
        return _unspool(self.spool)[1][name]

    def sizes_of(self, name: str | None) -> np.ndarray:
        if name in self.sizes:
            return self.sizes[name]
        ones = np.ones(len(self.digests), np.uint32)
        return self.labels[name].lengths if name in self.labels else ones


class ShardJob(NamedTuple):
    paths: dict[str, str]
    chunks: list[Chunk]


class Written(NamedTuple):
    index_rows: dict[str, np.ndarray]
    wanted_ids: list[str]


def gather(
    source: Source,
    checker: Checker,
    choice: ClassChoice | None,
    exclusion: Exclusion | None,
    grouping: Grouping | None,
    work: str,
) -> Iterator[RawChunk]:
    """Runs `generate` over every split, and cuts what it yields into chunks."""
    snapshots = [feature.snapshot for feature in checker.features]

    def raw_chunk(split: str, number: int, examples: list[Example], is_last: bool) -> RawChunk:
        reported: list[Problem] = []
        if is_last or not exclusion:
            reported, source.problems = source.problems, []
        reported = exclusion.wanted_problems(reported, split) if exclusion else reported
        if grouping and split == TRAIN:
            grouping.check(is_finished=False)
        problems = choice.wanted_problems(reported) if choice else reported
        return RawChunk(slashed.join(work, f"{split}.{number}.spool"), split, examples, problems)

    for name in source.plan.splits:
        split, examples, size, number = split_name(name), [], 0, 0
        for position, given in enumerate(source.examples(name)):
            example = given.copy() if type(given) is dict else _as_dict(given, checker, source)
            if example.get("id") is None:
                example["id"] = f"{split}/{position}"
                example.setdefault("_where", f"{source.name}, {split} example {position}")
            if exclusion and exclusion.takes(example, split):
                continue
            if grouping:
                grouping.name(example)
            for snapshot in snapshots:
                size += snapshot(example)
            if choice and not choice.keeps(example):
                continue
            examples.append(example)
            if size >= _CHUNK_BYTES or len(examples) == _CHUNK_EXAMPLES:
                yield raw_chunk(split, number, examples, is_last=False)
                examples, size, number = [], 0, number + 1
        if name == [*source.plan.splits][-1]:
            source.finish()
            if grouping:
                grouping.check(is_finished=True)
            if choice and not (checker.leader and checker.leader.has_late_labels):
                choice.finish()
        yield raw_chunk(split, number, examples, is_last=True)


def _as_dict(given: Any, checker: Checker, source: Source) -> Example:
    # A pandas row has `keys`, and is no Mapping.
    if hasattr(given, "keys"):
        return {key: given[key] for key in given.keys()}  # noqa: SIM118
    # By position, the fields of a named tuple could change places unnoticed. A task's keys are not
    # the user's choice, so there a tuple with other names is still read in order.
    names = getattr(given, "_fields", None)
    if names and (set(checker.keys) <= set(names) or source.schema.task == CUSTOM):
        return dict(zip(names, given, strict=True))
    if isinstance(given, tuple | list) and len(given) == len(checker.keys):
        return dict(zip(checker.keys, given, strict=True))
    raise DataError(
        f"{source.kind}.generate yielded {brief(given)}. Yield one dict an example, "
        f"with the keys {listed(checker.keys)}."
    )


def check(checker: Checker, raw: RawChunk) -> Chunk:
    problems = list(raw.problems)
    of_files = [each.name for each in checker.features if each.entry.kind in ("Image", "Mask")]
    files.expect(example.get(name) for example in raw.examples for name in of_files)
    ids, groups, digests, found, left_out, sketches = checker.check(raw.examples, problems)
    spool_bytes = 0
    if ids:
        contents = {name: column.content for name, column in found.items()}
        contents |= {GROUP: groups} if groups else {}
        try:
            with open(raw.spool, "wb") as file:
                pickle.dump((ids, contents), file, pickle.HIGHEST_PROTOCOL)
                spool_bytes = file.tell()
        except OSError as error:
            raise unwritable(raw.spool, error) from error
    return Chunk(
        raw.spool,
        raw.split,
        spool_bytes,
        [dataclasses.replace(problem, split=raw.split) for problem in problems],
        left_out,
        digests,
        keys_of(groups),
        {name: each.facts for name, each in found.items()},
        {n: each.sizes.astype(np.uint32) for n, each in found.items() if each.sizes is not None},
        {name: each.labels for name, each in found.items() if each.labels},
        sketches,
    )


def tally(feature: Feature, job: tuple[str, np.ndarray]) -> Any:
    spool, chosen = job
    return feature.tally(_unspool(spool)[1][feature.name], chosen)


def write(features: Sequence[Fitted], sized: str | None, job: ShardJob) -> Written:
    """Writes at most one shard of each split. A runner may retry it, so it starts afresh."""
    parts: dict[str, list[np.ndarray]] = {split: [] for split in job.paths}
    wanted_ids = []
    for chunk in job.chunks:
        given_ids, contents = _unspool(chunk.spool)
        ids = [str(each).encode(errors="backslashreplace") for each in given_ids]
        wanted_ids += [ids[position].decode() for position in chunk.wanted]
        keys = {"id": pa.array(ids, pa.large_binary())}
        # Targets first. A `Resume` checkpoint knows its data by the checksums of the records.
        for feature in sorted(features, key=lambda each: not each.entry.is_target):
            keys |= feature.to_records(contents[feature.name], chunk.labels.get(feature.name))
        records, sizes = columns.serialise(keys), chunk.sizes_of(sized)
        for split, mask in chunk.chosen.items():
            some = records if mask.all() else records.filter(mask)
            try:
                with open(job.paths[split], "ab" if parts[split] else "wb") as file:
                    parts[split].append(writing.write_records(file, some, sizes[mask]))
            except OSError as error:
                raise unwritable(job.paths[split], error) from error
    return Written({split: np.concatenate(rows) for split, rows in parts.items()}, wanted_ids)


def _unspool(path: str) -> tuple[list[Any], dict[str, Any]]:
    """The ids of a chunk, and each feature's `Column.content`."""
    # Only ever a file that this same preparation wrote.
    with open(path, "rb") as file:
        return pickle.load(file)
