"""The order of work in a preparation: check, settle, write."""

import contextlib
import dataclasses
import functools
import json
import os
import tempfile
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from rich.progress import Progress

from kerasrec.core.errors import DataError, OptionError, listed, printable
from kerasrec.core.problems import LeftOut, Problem
from kerasrec.core.splits import TRAIN, VALIDATION, split_name
from kerasrec.features.catalogue import TASKS
from kerasrec.features.labels import Label, LabelRule, settle_classes
from kerasrec.features.task import Layout
from kerasrec.preparing import chunks as steps
from kerasrec.preparing import holdout, policy
from kerasrec.preparing.chunks import Chunk, Delivery, ShardJob
from kerasrec.preparing.leaks import Leaks
from kerasrec.preparing.progress import progress_bar
from kerasrec.preparing.runners import Runner, runner_for
from kerasrec.preparing.source import Source
from kerasrec.records import writing
from kerasrec.records.manifest import PROBLEMS_NAME, Manifest, Shard, Split, index_name, unwritable

# A shard is one job, so there are enough to share out but none is tiny or huge.
_SHARD_BYTES = (16 << 20, 256 << 20)
_SHARDS_WANTED = 32


class Built(NamedTuple):
    manifest: Manifest
    tfds_features: dict[str, Any]
    left_out: LeftOut


def build(source: Source, work: str, run: Runner) -> Built:
    """Writes shards and assets into `work`."""
    with progress_bar() as progress:
        return _Preparation(source, work, run, progress).result()


def problems_before_stopping(source: Source) -> list[Problem]:
    """For a source of which no store can be made, as when nothing in it is usable."""
    with tempfile.TemporaryDirectory(prefix="kerasrec-") as work, Progress(disable=True) as quiet:
        preparation = _Preparation(source, work, runner_for(None, work), quiet)
        with contextlib.suppress(DataError):
            preparation.result()
        return preparation.problems


class _Preparation:
    def __init__(self, source: Source, work: str, run: Runner, progress: Progress) -> None:
        self.source, self.work, self.run, self.progress = source, work, run, progress
        self.splits = [split_name(name) for name in source.plan.splits]
        if len(set(self.splits)) < len(self.splits):
            raise OptionError(f"The splits {listed(source.plan.splits)} name one split twice.")
        if source.validation_split and (VALIDATION in self.splits or TRAIN not in self.splits):
            raise OptionError(
                "`validation_split` makes a validation split out of train, and this source has "
                f"{listed(self.splits)}. Leave it out, or choose the files with "
                'path={"train": ...}.'
            )
        self.task = source.plan.task
        checker_class: Any = TASKS[self.task].checker
        self.checker = checker_class(
            *map(
                {**source.options, "bounding_box_format": source.plan.box_format}.get,
                checker_class.options,
            )
        )
        self.rule = LabelRule(source.class_names or source.plan.class_names)
        self.problems: list[Problem] = []
        self.chunks: list[Chunk] = []
        self.left_out: LeftOut = {}

    def result(self) -> Built:
        self._check()
        class_names = self._settle_classes()
        digests = np.concatenate([chunk.digests for chunk in self.chunks])
        split_of = self._settle_splits(digests)
        leaks = Leaks(digests, split_of, self.splits)
        deliveries = self._deliveries(split_of, leaks.wanted)
        layout = self._settle_layout(deliveries)
        shards, indexes, wanted_ids = self._write(deliveries, layout)

        splits = {
            split: self._describe(split, shards[split], deliveries, layout, len(class_names))
            for split in self.splits
        }
        counts = {name: split.class_counts for name, split in splits.items()}
        self.problems += policy.class_notices(class_names, counts) + leaks.problems(wanted_ids)
        lines = (f"{json.dumps(dataclasses.asdict(each), default=str)}\n" for each in self.problems)
        contents = {**indexes, **layout.assets, PROBLEMS_NAME: "".join(lines).encode()}
        try:
            assets = {n: writing.write_asset(self.work, n, data) for n, data in contents.items()}
        except OSError as error:
            raise unwritable(self.work, error) from error
        manifest = Manifest(
            name=self.source.name,
            task=self.task,
            class_names=[name.encode(errors="backslashreplace").decode() for name in class_names],
            splits=splits,
            layout=layout.description,
            assets=assets,
            linked_files=layout.linked_files,
            problem_summary=printable(policy.summary(self.problems)) if self.problems else "",
            details=self.source.details(),
        )
        features = self.checker.tfds_features(layout, len(class_names))
        return Built(manifest, {"id": writing.tfds_text(), **features}, self.left_out)

    def _check(self) -> None:
        total = self.source.plan.count
        bar = self.progress.add_task(printable(f"Checking {self.source.name}"), total=total)
        check = functools.partial(steps.check, self.checker, self.rule)
        raw_chunks = steps.gather(self.source, self.checker, self.work)
        with contextlib.closing(self.run(check, raw_chunks)) as results:
            for chunk in results:
                self._note(chunk.problems)
                self.left_out |= chunk.left_out
                chunk.problems, chunk.left_out = [], {}
                self.chunks.append(chunk)
                self.progress.advance(bar, len(chunk.digests))
        if self.source.on_error == "warn":
            policy.stop_if_too_many(self.chunks, self.problems, self.rule)
        self.chunks = [chunk for chunk in self.chunks if len(chunk.digests)]
        if not self.chunks:
            raise policy.nothing_usable(self.source, self.problems)
        count = sum(len(chunk.digests) for chunk in self.chunks)
        self.progress.update(bar, total=count, completed=count)
        for split in sorted(set(self.splits) - {chunk.split for chunk in self.chunks}):
            message = "it has no usable example, so there is no such split."
            self._note([Problem(f"split {split}", "empty split", message, "kept", split)])
            self.splits.remove(split)

    def _note(self, problems: list[Problem]) -> None:
        if self.source.on_error == "raise":
            policy.stop_at_first(problems)
        self.problems += problems

    def _settle_classes(self) -> list[str]:
        counts: Counter[Label] = Counter()
        for chunk in self.chunks:
            found = np.bincount(chunk.labels).tolist()
            counts.update(dict(zip(chunk.distinct_labels, found, strict=True)))
        merged: list[Problem] = []
        class_names, ids = settle_classes(counts, self.rule, self.source.id_names, merged)
        self._note(merged)
        for chunk in self.chunks:
            chunk.labels = np.array([ids[n] for n in chunk.distinct_labels], np.int32)[chunk.labels]
            chunk.distinct_labels = []
        return class_names

    def _settle_splits(self, digests: np.ndarray) -> np.ndarray:
        """Each example's position in `self.splits`."""
        train = [chunk for chunk in self.chunks if chunk.split == TRAIN]
        share = self.source.validation_split if train else None
        if share:
            self.splits.insert(self.splits.index(TRAIN) + 1, VALIDATION)
        positions = np.array([self.splits.index(chunk.split) for chunk in self.chunks], np.int16)
        split_of = np.repeat(positions, [len(chunk.digests) for chunk in self.chunks])
        if share:
            labels = np.concatenate([chunk.labels for chunk in train])
            strata = holdout.strata_of(labels, np.concatenate([c.label_counts for c in train]))
            is_train = split_of == self.splits.index(TRAIN)
            split_of[is_train] += holdout.held_out(digests[is_train], strata, share)
        return split_of

    def _deliveries(self, split_of: np.ndarray, wanted: np.ndarray) -> list[Delivery]:
        cuts = np.cumsum([len(chunk.digests) for chunk in self.chunks])[:-1]
        parts = zip(self.chunks, np.split(split_of, cuts), np.split(wanted, cuts), strict=True)
        return [
            Delivery(chunk, {self.splits[n]: own == n for n in np.unique(own)}, own_wanted)
            for chunk, own, own_wanted in parts
        ]

    def _settle_layout(self, deliveries: list[Delivery]) -> Layout:
        train = _parts_of(TRAIN, deliveries)
        sizes = np.concatenate([np.empty(0, np.uint32), *(c.sizes[mask] for c, mask in train)])
        survey = functools.partial(steps.survey, self.checker)
        # Lazy: it runs only for a task that asks.
        surveys = self.run(survey, [(chunk.spool, mask) for chunk, mask in train])
        with contextlib.closing(surveys):
            layout: Layout = self.checker.settle([c.facts for c in self.chunks], sizes, surveys)
        return layout

    def _write(
        self, deliveries: list[Delivery], layout: Layout
    ) -> tuple[dict[str, list[Shard]], dict[str, bytes], list[list[str]]]:
        jobs = self._shard_jobs(deliveries)
        bar = self.progress.add_task("Storing", total=sum(len(c.digests) for c in self.chunks))
        shards: dict[str, list[Shard]] = {split: [] for split in self.splits}
        rows: dict[str, list[np.ndarray]] = {split: [] for split in self.splits}
        wanted_ids = []
        write = functools.partial(steps.write, self.checker, layout)
        with contextlib.closing(self.run(write, jobs)) as results:
            for job, written in zip(jobs, results, strict=True):
                wanted_ids.append(written.wanted_ids)
                for split, index in written.index_rows.items():
                    name, size = os.path.basename(job.paths[split]), int(index["end"].sum())
                    shards[split].append(Shard(name=name, num_bytes=size, num_examples=len(index)))
                    rows[split].append(index)
                    self.progress.advance(bar, len(index))
                # As each shard is finished, so that the disk never holds the data twice.
                for delivery in job.deliveries:
                    os.remove(delivery.chunk.spool)
        indexes = {
            index_name(split): writing.joined_index(rows.pop(split)) for split in self.splits
        }
        return shards, indexes, wanted_ids

    def _shard_jobs(self, deliveries: list[Delivery]) -> list[ShardJob]:
        total = sum(chunk.spool_bytes for chunk in self.chunks)
        limit = np.clip(total // _SHARDS_WANTED, *_SHARD_BYTES)
        jobs: list[ShardJob] = []
        size = limit
        for delivery in deliveries:
            if size >= limit:
                jobs.append(ShardJob({}, []))
                size = 0
            jobs[-1].deliveries.append(delivery)
            size += delivery.chunk.spool_bytes
        for split in self.splits:
            own = [job for job in jobs if _parts_of(split, job.deliveries)]
            for number, job in enumerate(own):
                name = writing.shard_name(self.source.name, split, number, len(own))
                job.paths[split] = os.path.join(self.work, name)
        return jobs

    def _describe(
        self,
        split: str,
        shards: list[Shard],
        deliveries: list[Delivery],
        layout: Layout,
        classes: int,
    ) -> Split:
        parts = _parts_of(split, deliveries)
        labels = np.concatenate([c.labels[np.repeat(mask, c.label_counts)] for c, mask in parts])
        sizes = np.concatenate([chunk.sizes[mask] for chunk, mask in parts])
        facts = [(chunk.facts, mask) for chunk, mask in parts]
        return Split(
            shards=shards,
            class_counts=np.bincount(labels, minlength=classes).tolist(),
            statistics=self.checker.statistics(facts, sizes, layout),
        )


def _parts_of(split: str, deliveries: list[Delivery]) -> list[tuple[Chunk, np.ndarray]]:
    return [(each.chunk, each.chosen[split]) for each in deliveries if split in each.chosen]
