"""Decides the split of each checked example: drops duplicates, holds out, and says what it did."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.problems import Problem
from kerasrec.core.source_options import DUPLICATES, GROUP
from kerasrec.core.splits import TEST, TRAIN, VALIDATION
from kerasrec.features.checking import Checker
from kerasrec.features.labels import Labels
from kerasrec.features.likeness import firsts
from kerasrec.pipeline.stored_labels import CLASS_IDS, CLASS_LENGTHS
from kerasrec.preparing import grouping, holdout
from kerasrec.preparing.chunks import Chunk
from kerasrec.preparing.duplicates import groups_of_chunks, label_keys
from kerasrec.preparing.source import Source
from kerasrec.preparing.stratifying import Strata, divide_groups
from kerasrec.preparing.twins import Twins
from kerasrec.records import writing
from kerasrec.records.columns import offsets_of
from kerasrec.records.manifest import side_table_name

_MOST_LISTED = 10_000
# The classes of so few records need no table.
_QUICKLY_READ = 500
# Of the splits that share an example or a group, the one with the highest rank keeps it.
_RANKS = {TRAIN: 0, VALIDATION: 1, TEST: 3}
_OTHER_RANK = 2


class Assignment:
    """Works on the examples of the chunks laid end to end, and sets each chunk's `chosen`.

    Attributes:
        splits: The names of the splits, with the one that was held out.
        problems: Notices of what the options could not achieve.
        how_read: Sentences for `info.how_read`.
        details: Entries for `info.details`.
    """

    def __init__(
        self,
        source: Source,
        checker: Checker,
        chunks: Sequence[Chunk],
        splits: Sequence[str],
        class_names: Sequence[str],
    ) -> None:
        self._options, self._checker, self._chunks = source.split_options, checker, chunks
        self.splits, self._class_names = list(splits), class_names
        self.problems: list[Problem] = []
        self.how_read: list[str] = []
        self.details: dict[str, Any] = {}
        self._starts = offsets_of([len(chunk.digests) for chunk in chunks])
        self._digests = np.concatenate([chunk.digests for chunk in chunks])
        self._named = np.concatenate([chunk.groups for chunk in chunks])
        self._copies = groups_of_chunks(checker, chunks)
        leader = checker.leader
        self._labels = Labels.joined([c.labels[leader.name] for c in chunks]) if leader else None
        # Boxes and masks are not labels of the example as a whole.
        self._own_labels = None if leader and leader.lies_on_image else self._labels
        positions = np.array([self.splits.index(chunk.split) for chunk in chunks], np.int16)
        # A position in `splits`, or -1 for an example that is left out.
        self._split_of = np.repeat(positions, np.diff(self._starts))
        for chunk, own in zip(chunks, self._by_chunk(self._split_of), strict=True):
            if chunk.refused is not None:
                own[chunk.refused] = -1

        # The dropped duplicates whose labels differ from those of the one that was kept.
        self._outvoted = np.empty(0, int)
        if self._options.drop_duplicates:
            self._drop_duplicates()
        if len(self._named):
            self._report_groups()
        if source.validation_split and TRAIN in self.splits:
            self._hold_out(source.validation_split)
        self.twins = Twins(
            self._digests, self._split_of, self.splits, self._own_labels, self._copies
        )
        parts = zip(chunks, *map(self._by_chunk, (self._split_of, self.twins.wanted)), strict=True)
        for chunk, own, wanted in parts:
            chunk.chosen = {self.splits[n]: own == n for n in np.unique(own) if n >= 0}
            chunk.wanted = np.flatnonzero(wanted).tolist()

    def side_tables(self) -> dict[str, bytes]:
        """The classes and the group of each record, so that choosing by them reads no record."""
        tables = {}
        marks = [self._is_in(split) for split in self.splits]
        if self._options.group_by is not None or self._options.stable_split:
            name = grouping.STABLE_KEYS_TABLE if self._options.stable_split else grouping.KEYS_TABLE
            tables[name] = np.concatenate([*map(self._keys().__getitem__, marks)])
        leader, is_large = self._checker.leader, len(self._digests) > _QUICKLY_READ
        if self._labels and leader and is_large and not leader.has_late_labels:
            labels = Labels.joined([self._labels.without(~each) for each in marks])
            for name, table in ((CLASS_IDS, labels.ids), (CLASS_LENGTHS, labels.lengths)):
                tables[name] = table.astype(np.min_scalar_type(table.max(initial=0)))
        return {side_table_name(name): writing.npy_bytes(each) for name, each in tables.items()}

    def suspects(self) -> list[tuple[str, str]]:
        """The id and the source's split of each example that must go to end leaks and conflicts."""
        kept = self._keepers()
        sets = self._label_sets
        goes = (kept >= 0) & ((self._split_of != self._split_of[kept]) | (sets != sets[kept]))
        goes[self._outvoted] = True
        found = np.flatnonzero(goes | (self._crossings() >= 0))
        chunks = np.searchsorted(self._starts, found, side="right") - 1
        return [*zip(self._ids(found), (self._chunks[n].split for n in chunks), strict=True)]

    # Duplicates.

    def _keepers(self) -> np.ndarray:
        """For each example that has duplicates, the one of them to keep. For the others, -1."""
        is_usable = self._split_of >= 0
        sizes = np.bincount(self._copies[is_usable], minlength=len(is_usable))
        some = np.flatnonzero(is_usable & (sizes[self._copies] > 1))
        group = self._copies[some]
        cases = group * len(is_usable) + self._label_sets[some]
        _, case_of, votes = np.unique(cases, return_inverse=True, return_counts=True)
        # Under `stable_split`, the order of the data must not choose.
        ties = [some]
        if self._options.stable_split:
            ties += [each[some] for each in (self._named, self._digests) if len(each)]
        best = some[np.lexsort((*ties, -votes[case_of], -self._ranks()[some], group))]
        groups, starts = np.unique(self._copies[best], return_index=True)
        keepers = np.full(len(is_usable), -1)
        keepers[some] = best[starts][np.searchsorted(groups, group)]
        return keepers

    @functools.cached_property
    def _label_sets(self) -> np.ndarray:
        """For each example, the position of the first that has the same labels."""
        labels = self._own_labels
        return firsts(label_keys(labels)) if labels else np.zeros(len(self._digests), np.int64)

    def _drop_duplicates(self) -> None:
        kept = self._keepers()
        dropped = np.flatnonzero((kept >= 0) & (kept != np.arange(len(kept))))
        splits = [self.splits[n] for n in self._split_of[dropped]]
        counts = ", ".join(f"{count:,} of {split}" for split, count in Counter(splits).items())
        self.how_read.append(
            f"`drop_duplicates` left out these examples: {counts}. `info.details` names them."
            if counts
            else "`drop_duplicates` found no duplicates."
        )
        shown = dropped[:_MOST_LISTED]
        self.details["dropped_duplicates"] = [
            {"id": own, "split": split, "kept": other}
            for own, split, other in zip(
                self._ids(shown), splits, self._ids(kept[shown]), strict=False
            )
        ]
        sets = self._label_sets
        self._outvoted = dropped[sets[dropped] != sets[kept[dropped]]]
        if len(doubted := np.unique(kept[self._outvoted])):
            message = (
                f"{len(doubted):,} of the examples that were kept had duplicates with other "
                f"labels: {listed(self._ids(doubted[:1000]), 5)}. The commonest label was kept, or "
                "else the first. Check them, and `exclude` the copies whose labels are wrong."
            )
            self._note("drop_duplicates", "labels chosen among duplicates", message)
        before = self._class_counts(self._split_of >= 0)
        self._split_of[dropped] = -1
        if lost := self._named_classes(
            (before > 0) & (self._class_counts(self._split_of >= 0) == 0)
        ):
            message = (
                f"no example is left of {listed(lost)}, as each was a duplicate of one with "
                "another label. The class keeps its id. Check the labels."
            )
            self._note("drop_duplicates", "class without examples", message)
        for split in [name for name in self.splits if not self._is_in(name).any()]:
            message = "all its examples are duplicates of another split's, so it is gone."
            self._note(f"split {split}", "empty split", message, split)
            self._split_of[self._split_of > self.splits.index(split)] -= 1
            self.splits.remove(split)

    # Groups.

    def _keys(self) -> np.ndarray:
        """What the examples of one group share. An example with no group has its digest."""
        if self._options.group_by == DUPLICATES:
            return grouping.least_of_each(self._copies, self._digests)
        if not len(self._named):
            return self._digests
        return np.where(self._named > 0, self._named, self._digests)

    def _crossings(self) -> np.ndarray:
        """For each example whose group is in a split of higher rank, one there. Otherwise -1."""
        others = np.full(len(self._split_of), -1)
        if len(self._named) and len(self.splits) > 1:
            some = np.flatnonzero((self._named > 0) & (self._split_of >= 0))
            some = some[np.argsort(-self._ranks()[some], kind="stable")]
            best = some[firsts(self._named[some])]
            others[some] = np.where(self._split_of[some] != self._split_of[best], best, -1)
        return others

    def _report_groups(self) -> None:
        given = (
            f"group_by={brief(getattr(self._options.group_by, 'pattern', self._options.group_by))}"
        )
        is_usable = self._split_of >= 0
        if len(alone := np.flatnonzero(is_usable & (self._named == 0))):
            message = (
                f"{len(alone):,} of the examples have no group, such as "
                f"{listed(self._ids(alone[:3]))}: the value is missing, or the id does not match. "
                "Each counts as a group of its own, so it may be parted from its kin."
            )
            self._note(given, "no group", message)
        named = self._named[is_usable & (self._named > 0)]
        if len(named) > 1 and len(np.unique(named)) == len(named):
            message = "no two examples share a group, so it keeps nothing together. Check it."
            self._note(given, "groups of one", message)
        others = self._crossings()
        crossing = np.flatnonzero(others >= 0)
        _, starts, counts = np.unique(others[crossing], return_index=True, return_counts=True)
        shown = crossing[starts[:_MOST_LISTED]]
        cases = (
            shown,
            self._ids(shown),
            self._ids(others[shown]),
            self._spooled(shown, GROUP),
            counts,
        )
        for own, own_id, other_id, name, count in zip(*cases, strict=False):
            split, other = (self.splits[self._split_of[n]] for n in (own, others[own]))
            message = (
                f"its group, {brief(name)}, is in {split} and also in {other}, as {other_id}, "
                f"which flatters the score. Move or exclude the {count:,} outside {other}."
            )
            self._note(own_id, "group in two splits", message, split)
        if len(starts) > _MOST_LISTED:
            message = f"{len(starts) - _MOST_LISTED:,} more such groups are not listed."
            self._note("all splits", "group in two splits", message)

    # The hold-out.

    def _hold_out(self, share: float) -> None:
        train, position = self._is_in(TRAIN), self.splits.index(TRAIN)
        labels = self._labels and self._labels.without(~train)
        values = None if labels else self._magnitudes(train)
        if self._options.group_by is not None or self._options.stable_split:
            is_held = self._held_by_keys(train, Strata.of(train.sum(), labels, values), share)
        else:
            strata = np.zeros(train.sum(), int) if values is None else holdout.quantile_bins(values)
            strata = holdout.strata_of(labels.ids, labels.lengths) if labels else strata
            is_held = holdout.held_out(self._digests[train], strata, share)
        self.splits.insert(position + 1, VALIDATION)
        self._split_of[self._split_of > position] += 1
        self._split_of[train] += is_held

    def _magnitudes(self, chosen: np.ndarray) -> np.ndarray | None:
        for feature in (each for each in self._checker.features if each.entry.is_target):
            found = [feature.magnitudes(chunk.facts[feature.name]) for chunk in self._chunks]
            if parts := [each for each in found if each is not None]:
                return np.concatenate(parts)[chosen]
        return None

    def _held_by_keys(self, train: np.ndarray, strata: Strata, share: float) -> np.ndarray:
        own = keys = self._keys()[train]
        inputs = self._digests[train]
        if is_stable := bool(self._options.stable_split):
            # Groups are not joined here, since one would then pull another across.
            is_held = grouping.stable_places(keys, "validation") < share
        else:
            strata.refuse_classes_as_groups(own)
            keys, sides = divide_groups(own, inputs, strata, [1 - share, share], first_trains=True)
            is_held = sides == 1
        cause = grouping.what_limits(own, keys, is_stable)
        count, given = int(is_held.sum()), f"validation_split={share}"
        if count in (0, len(keys)):
            raise OptionError(
                f"{given} holds out {'all' if count else 'none'} of the {len(keys):,} train "
                f"examples: {cause}"
            )
        reached = f"{count:,} of the {len(keys):,} train examples ({count / len(keys):.1%})"
        if self._options.group_by is not None:
            groups = f"{len(np.unique(keys[is_held])):,} of {len(np.unique(keys)):,} groups"
            self.how_read.append(f"Validation has {reached}, in {groups}.")
        if abs(count - share * len(keys)) > max(1, min(share, 1 - share) * len(keys) / 4):
            self._note(given, "uneven split", f"it holds out {reached}: {cause}")
        if parted := int((is_held & np.isin(inputs, inputs[~is_held])).sum()):
            message = (
                f"{parted:,} validation examples are identical to one of another group in train. "
                "The groups were kept whole. Pass drop_duplicates=True to end these leaks."
            )
            self._note(given, "groups share inputs", message)
        if strata.are_classes:
            self.problems += self._one_sided_classes(keys, strata, is_held, cause)
        return is_held

    def _one_sided_classes(
        self, keys: np.ndarray, strata: Strata, is_held: np.ndarray, otherwise: str
    ) -> Iterator[Problem]:
        """A class that train lacks has a notice of its own, whatever the options."""
        holders = strata.holders(keys, len(self._class_names))
        held = strata.ids[np.repeat(is_held, strata.lengths)]
        is_absent = np.bincount(held, minlength=len(holders)) == 0
        for marks, cause in (
            (holders == 1, "each lies in one group, which cannot be on both sides. Add examples."),
            (holders > 1, otherwise),
        ):
            if names := self._named_classes(is_absent & marks):
                message = f"it has no example of {listed(names)}: {cause}"
                yield Problem(
                    f"split {VALIDATION}", "class not in validation", message, "kept", VALIDATION
                )

    # Small tools.

    def _is_in(self, split: str) -> np.ndarray:
        return np.asarray(self._split_of == self.splits.index(split))

    def _ranks(self) -> np.ndarray:
        return np.array([_RANKS.get(name, _OTHER_RANK) for name in self.splits])[self._split_of]

    def _class_counts(self, chosen: np.ndarray) -> np.ndarray:
        ids = self._labels.ids_of(chosen) if self._labels else np.empty(0, int)
        return np.bincount(ids, minlength=len(self._class_names))

    def _named_classes(self, marks: np.ndarray) -> list[str]:
        return [self._class_names[n] for n in np.flatnonzero(marks).tolist()]

    def _by_chunk(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self._starts[1:-1])

    def _ids(self, examples: np.ndarray) -> list[str]:
        ids = self._spooled(examples, None)
        return [str(each).encode(errors="backslashreplace").decode() for each in ids]

    def _spooled(self, examples: np.ndarray, name: str | None) -> list[Any]:
        """Reads back these examples' content of that name or, for None, their ids."""
        found = np.empty(len(examples), object)
        owners = np.searchsorted(self._starts, examples, side="right") - 1
        for owner in np.unique(owners):
            chunk = self._chunks[owner]
            values = chunk.content(name) if name else chunk.ids()
            for place in np.flatnonzero(owners == owner).tolist():
                found[place] = values[examples[place] - self._starts[owner]]
        return list(found)

    def _note(self, where: str, kind: str, message: str, split: str = "") -> None:
        self.problems.append(Problem(where, kind, message, "kept", split))
