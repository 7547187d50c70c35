"""The order of work in a preparation: check, fit, write."""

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

from kerasrec.core import slashed
from kerasrec.core.errors import DataError, OptionError, listed, printable
from kerasrec.core.origins import all_as_given
from kerasrec.core.problems import LeftOut, Problem, for_user
from kerasrec.core.splits import TRAIN, VALIDATION, split_name
from kerasrec.features.checking import Checker
from kerasrec.features.feature import Feature, Fitted, Layout, naming
from kerasrec.features.labels import Label, LabelRule, fit_classes
from kerasrec.features.reading import fitted_features
from kerasrec.preparing import chunks as steps
from kerasrec.preparing import like, plausibility, policy
from kerasrec.preparing.assignment import Assignment
from kerasrec.preparing.chunks import Chunk, ShardJob
from kerasrec.preparing.class_choice import ClassChoice
from kerasrec.preparing.exclusion import Exclusion
from kerasrec.preparing.grouping import Grouping
from kerasrec.preparing.progress import progress_bar
from kerasrec.preparing.runners import Runner, runner_for
from kerasrec.preparing.source import Source
from kerasrec.records import writing
from kerasrec.records.manifest import (
    PROBLEMS_NAME,
    Manifest,
    Shard,
    Split,
    index_name,
    side_table_name,
    unwritable,
)

# A shard is one job, so there are enough to share out but none is tiny or huge.
_SHARD_BYTES = (16 << 20, 256 << 20)
_SHARDS_WANTED = 32


class Built(NamedTuple):
    manifest: Manifest
    tfds_features: dict[str, Any]
    tfds_classes: dict[str, list[str]]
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
        return [for_user(each) for each in preparation.problems]


def entries_to_exclude(source: Source) -> list[str]:
    """What `exclude` must also hold for the problems of single examples to go."""
    with tempfile.TemporaryDirectory(prefix="kerasrec-") as work, progress_bar() as progress:
        preparation = _Preparation(source, work, runner_for(None, work), progress, traces=True)
        exclusion, suspects = preparation.exclusion, []
        assert exclusion is not None
        with contextlib.suppress(DataError):
            suspects = preparation.examine()[1].suspects()
        others = (exclusion.entry_for(*each) for each in suspects)
        return [*dict.fromkeys([*exclusion.entries_for(preparation.problems), *others])]


class _Preparation:
    def __init__(
        self, source: Source, work: str, run: Runner, progress: Progress, traces: bool = False
    ) -> None:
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
        class_names = source.class_names or source.plan.class_names
        self.grouping = Grouping.of(source)
        self.checker = Checker(like.schema_to_store(source), class_names, bool(self.grouping))
        excludes = traces or source.split_options.exclude
        self.exclusion = Exclusion(source, self.checker, traces) if excludes else None
        self.choice = ClassChoice.of(source, self.checker.leader)
        self.problems: list[Problem] = []
        self.chunks: list[Chunk] = []
        self.left_out: LeftOut = {}
        self.how_read: list[str] = []

    def examine(self) -> tuple[dict[str, list[str]], Assignment]:
        """All that comes before the writing. Gives each feature's classes, and the splits."""
        self._check()
        features = self.checker.features
        class_names = {each.name: self._fit_classes(each) for each in features if each.has_classes}
        for feature in features:
            doubts = feature.doubts([chunk.facts[feature.name] for chunk in self.chunks])
            where = f"all values of `{feature.name}`"
            self.problems += [Problem(where, kind, message, "kept") for kind, message in doubts]
        return class_names, self._assign_splits(class_names)

    def result(self) -> Built:
        class_names, assignment = self.examine()
        manifest, files = self._fit(class_names)
        self.source.final_class_names = manifest.class_names
        fitted = fitted_features(manifest, files.__getitem__)
        shards, indexes, wanted_ids = self._write(fitted)

        manifest.splits = {name: self._describe(name, shards[name], fitted) for name in self.splits}
        with_classes = [
            each
            for each in fitted_features(manifest, files.__getitem__)
            if each.name in class_names
        ]
        self.problems += [notice for each in with_classes for notice in policy.class_notices(each)]
        self.problems += assignment.twins.problems(wanted_ids, manifest.class_names)
        self.problems = [for_user(each) for each in self.problems]
        lines = (f"{json.dumps(dataclasses.asdict(each), default=str)}\n" for each in self.problems)
        tables = self._side_tables() | assignment.side_tables() | assignment.twins.side_tables()
        files = {**indexes, **files, **tables, PROBLEMS_NAME: "".join(lines).encode()}
        try:
            manifest.assets = {n: writing.write_asset(self.work, n, d) for n, d in files.items()}
        except OSError as error:
            raise unwritable(self.work, error) from error
        manifest.problem_summary = printable(policy.summary(self.problems)) if self.problems else ""
        manifest.details, manifest.how_read = self.source.details(), self.source.how_read()
        manifest.details = {**manifest.details, **assignment.details}
        manifest.how_read += self.how_read
        manifest.how_read += self.choice.how_read() if self.choice else []
        if self.source.copy_folders():
            manifest.how_read, manifest.details = all_as_given(
                [manifest.how_read, manifest.details]
            )
        described = {key: kind for each in fitted for key, kind in each.tfds_features().items()}
        classes = {each.class_key: each.class_names for each in with_classes}
        return Built(manifest, {"id": writing.tfds_text(), **described}, classes, self.left_out)

    def _check(self) -> None:
        total = self.source.plan.count
        bar = self.progress.add_task(printable(f"Checking {self.source.name}"), total=total)
        check = functools.partial(steps.check, self.checker)
        raw_chunks = steps.gather(
            self.source, self.checker, self.choice, self.exclusion, self.grouping, self.work
        )
        with contextlib.closing(self.run(check, raw_chunks)) as results:
            for chunk in results:
                self._note(chunk.problems)
                self.left_out |= chunk.left_out
                chunk.problems, chunk.left_out = [], {}
                self.chunks.append(chunk)
                self.progress.advance(bar, len(chunk.digests))
        if self.exclusion:
            self._note(self.exclusion.finish())
            self.how_read += self.exclusion.how_read()
            if self.how_read and not any(chunk.count for chunk in self.chunks):
                raise DataError(f"{self.source!r} has no usable example left. {self.how_read[0]}")
        for feature in self.checker.features:
            if feature.has_late_labels:
                with naming(feature.entry):
                    self._label_late(feature)
            else:
                self._judge_labels(feature)
            misfits = feature.misfits([chunk.facts[feature.name] for chunk in self.chunks])
            for chunk, faults in zip(self.chunks, misfits, strict=False):
                self._note(chunk.refuse(faults))
        if self.source.on_error == "warn":
            policy.stop_if_too_many(self.chunks, self.problems, self.checker)
        self.chunks = [chunk for chunk in self.chunks if chunk.count]
        if not self.chunks:
            raise policy.nothing_usable(self.source, self.problems)
        count = sum(chunk.count for chunk in self.chunks)
        self.progress.update(bar, total=count, completed=count)
        for split in sorted(set(self.splits) - {chunk.split for chunk in self.chunks}):
            message = "it has no usable example, so there is no such split."
            self._note([Problem(f"split {split}", "empty split", message, "kept", split)])
            self.splits.remove(split)

    def _note(self, problems: list[Problem]) -> None:
        if self.source.on_error == "raise":
            policy.stop_at_first(problems)
        self.problems += problems

    def _label_late(self, feature: Feature) -> None:
        """Gives the chunks their labels, and only now applies the user's choice of classes."""
        facts = [chunk.facts[feature.name] for chunk in self.chunks]
        own = feature.entry.leads and (self.source.plan.class_names or self.source.class_names)
        mapped = feature.entry.leads and self.source.class_options.class_map
        declared = own or vars(feature).get("class_names")
        found = feature.find_classes(facts, declared or (), mapped or ())
        if choice := self.choice if feature.entry.leads else None:
            choice.adopt(found)
        elif found.names:
            feature.rule = LabelRule(found.names)
        late = feature.late_labels(facts, choice.class_of if choice else lambda label: label)
        if choice:
            choice.finish()
            self._note(self.source.problems)
        self.how_read += late.how_read
        for chunk, labels, refused, problems in zip(self.chunks, *late[:3], strict=True):
            chunk.labels[feature.name] = labels
            chunk.refused = refused if chunk.refused is None else refused | chunk.refused
            self._note([dataclasses.replace(each, split=chunk.split) for each in problems])

    def _label_counts(self, feature: Feature) -> Counter[Label]:
        counts: Counter[Label] = Counter()
        for chunk in self.chunks:
            counts.update(chunk.labels[feature.name].without(chunk.refused).by_label())
        return counts

    def _judge_labels(self, feature: Feature) -> None:
        """Where no one has listed a target's classes, not every label need be one."""
        if not (feature.has_classes and feature.entry.is_target) or feature.rule.declared:
            return
        if feature.entry.leads and self.choice and self.choice.lists_classes:
            return
        if not feature.lies_on_image:
            faults = plausibility.non_classes(self._label_counts(feature), self.source, feature)
            for chunk in self.chunks if faults else ():
                self._note(chunk.refuse_labels(feature.name, faults))
        where = f"all values of `{feature.name}`"
        doubts = plausibility.doubts(self._label_counts(feature), self.source, feature)
        self._note([Problem(where, kind, message, "kept") for kind, message in doubts])

    def _fit_classes(self, feature: Feature) -> list[str]:
        """Returns the class names, and turns each chunk's labels into class ids."""
        counts = self._label_counts(feature)
        chosen = self.choice.class_names(counts) if self.choice and feature.entry.leads else None
        merged: list[Problem] = []
        id_names = self.source.id_names if feature.entry.leads else {}
        with naming(feature.entry):
            rule = feature.rule if chosen is None else LabelRule(chosen)
            class_names, ids = fit_classes(counts, rule, id_names, merged)
        if feature.entry.leads:
            used = [class_names[n] for n in sorted(set(ids.values()))]
            similar = plausibility.similar_classes(used, self.source)
            merged += [Problem("the class names", *each, "kept") for each in similar]
        owner = f"{feature.name}, " if feature.entry.prefix else ""
        self._note([dataclasses.replace(each, where=owner + each.where) for each in merged])
        for chunk in self.chunks:
            chunk.labels[feature.name] = feature.with_class_ids(chunk.labels[feature.name], ids)
        return [name.encode(errors="backslashreplace").decode() for name in class_names]

    def _assign_splits(self, class_names: dict[str, list[str]]) -> Assignment:
        leading = class_names[self.checker.leader.name] if self.checker.leader else []
        assignment = Assignment(self.source, self.checker, self.chunks, self.splits, leading)
        self.splits = assignment.splits
        self.problems += assignment.problems
        self.how_read += assignment.how_read
        return assignment

    def _fit(self, class_names: dict[str, list[str]]) -> tuple[Manifest, dict[str, bytes]]:
        """A manifest that has no splits yet, and the files of the features by name."""
        manifest = Manifest(
            name=self.source.name,
            task=self.source.schema.task,
            class_names=class_names[self.checker.leader.name] if self.checker.leader else [],
            splits={},
            features=[like.entry_to_store(each, self.choice) for each in self.checker.features],
            layout={},
            assets={},
        )
        files: dict[str, bytes] = {}
        for feature in self.checker.features:
            layout, prefix = self._layout_of(feature), feature.entry.prefix
            if feature.has_classes and not feature.entry.leads:
                layout.description["class_names"] = class_names[feature.name]
            manifest.layout |= {prefix + key: value for key, value in layout.description.items()}
            manifest.linked_files |= layout.linked_files
            files |= {prefix + name: content for name, content in layout.assets.items()}
        return manifest, files

    def _layout_of(self, feature: Feature) -> Layout:
        train = self._parts_of(TRAIN)
        sizes = [chunk.sizes_of(feature.name)[mask] for chunk, mask in train]
        facts = [chunk.facts[feature.name] for chunk in self.chunks]
        # Lazy: it runs only for a feature that asks.
        tally = functools.partial(steps.tally, feature)
        tallies = self.run(tally, [(chunk.spool, mask) for chunk, mask in train])
        with contextlib.closing(tallies), naming(feature.entry):
            return feature.fit(facts, np.concatenate([np.empty(0, np.uint32), *sizes]), tallies)

    def _write(
        self, features: list[Fitted]
    ) -> tuple[dict[str, list[Shard]], dict[str, bytes], list[list[str]]]:
        jobs = self._shard_jobs()
        bar = self.progress.add_task("Storing", total=sum(c.count for c in self.chunks))
        shards: dict[str, list[Shard]] = {split: [] for split in self.splits}
        rows: dict[str, list[np.ndarray]] = {split: [] for split in self.splits}
        wanted_ids = []
        write = functools.partial(steps.write, features, self.checker.sized)
        with contextlib.closing(self.run(write, jobs)) as results:
            for job, written in zip(jobs, results, strict=True):
                wanted_ids.append(written.wanted_ids)
                for split, index in written.index_rows.items():
                    name, size = os.path.basename(job.paths[split]), int(index["end"].sum())
                    shards[split].append(Shard(name=name, num_bytes=size, num_examples=len(index)))
                    rows[split].append(index)
                    self.progress.advance(bar, len(index))
                # As each shard is finished, so that the disk never holds the data twice.
                for chunk in job.chunks:
                    os.remove(chunk.spool)
        indexes = {
            index_name(split): writing.joined_index(rows.pop(split)) for split in self.splits
        }
        return shards, indexes, wanted_ids

    def _shard_jobs(self) -> list[ShardJob]:
        total = sum(chunk.spool_bytes for chunk in self.chunks)
        limit = np.clip(total // _SHARDS_WANTED, *_SHARD_BYTES)
        jobs: list[ShardJob] = []
        size = limit
        for chunk in self.chunks:
            if size >= limit:
                jobs.append(ShardJob({}, []))
                size = 0
            jobs[-1].chunks.append(chunk)
            size += chunk.spool_bytes
        for split in self.splits:
            own = [job for job in jobs if any(split in chunk.chosen for chunk in job.chunks)]
            for number, job in enumerate(own):
                name = writing.shard_name(self.source.name, split, number, len(own))
                job.paths[split] = slashed.join(self.work, name)
        return jobs

    def _side_tables(self) -> dict[str, bytes]:
        rows: dict[str, list[np.ndarray]] = {}
        for chunk, mask in (part for split in self.splits for part in self._parts_of(split)):
            for feature in self.checker.features:
                for name, table in feature.side_tables(chunk.facts[feature.name]).items():
                    rows.setdefault(feature.entry.prefix + name, []).append(table[mask])
        return {side_table_name(n): writing.npy_bytes(np.concatenate(r)) for n, r in rows.items()}

    def _describe(self, split: str, shards: list[Shard], features: list[Fitted]) -> Split:
        described, parts = (
            Split(shards=shards, class_counts=[], statistics={}),
            self._parts_of(split),
        )
        for feature in features:
            name = feature.name
            sizes = np.concatenate([chunk.sizes_of(name)[mask] for chunk, mask in parts])
            figures = feature.summarise([(chunk.facts[name], mask) for chunk, mask in parts], sizes)
            if name in self.chunks[0].labels:
                ids = np.concatenate([chunk.labels[name].ids_of(mask) for chunk, mask in parts])
                counts = np.bincount(ids, minlength=len(feature.class_names)).tolist()
                counts = figures.pop("class_counts", counts)
                if feature.entry.leads:
                    described.class_counts = counts
                else:
                    figures["class_counts"] = counts
            described.statistics |= {feature.prefix + key: value for key, value in figures.items()}
        return described

    def _parts_of(self, split: str) -> list[tuple[Chunk, np.ndarray]]:
        return [(chunk, chunk.chosen[split]) for chunk in self.chunks if split in chunk.chosen]
