"""The builder that `combine` returns."""

import dataclasses
import json
import math
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasrec.builders import Builder, State, StoredBuilder, state_of
from kerasrec.config import DEEPEST_COMBINATION, MOST_PARTS
from kerasrec.core.errors import OptionError, brief, listed, printable
from kerasrec.core.problems import Problem
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.features.joining import Part
from kerasrec.features.reading import StoreReader
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.joined_store import SEPARATOR, JoinedStore, text_settings, train_numbers
from kerasrec.preparing import policy
from kerasrec.preparing.duplicates import groups_of_stores
from kerasrec.records.manifest import PROBLEMS_NAME

_MOST_LISTED = 10_000


class CombinedBuilder(Builder):
    """Serves the stores of several builders as one."""

    _kerasrec_task = ""

    def __init__(self, parts: Sequence[Builder], weights: Any = None) -> None:
        super().__init__()
        self._kerasrec = _CombinedState(self, parts, _checked_weights(weights, len(parts)))

    def generate(self, split: str) -> Iterable[Any]:
        raise OptionError("A combination reads no source itself. Call `examples`, or ask a part.")

    def __copy__(self) -> "CombinedBuilder":
        return self

    def __repr__(self) -> str:
        return f"<combination of {', '.join(map(repr, parts_of(self)))}>"


def parts_of(builder: Builder) -> Sequence[Builder]:
    """The builders that a combination was made of. Any other builder has none."""
    return getattr(state_of(builder), "parts", ())


class _CombinedState(State):
    def __init__(
        self, builder: Builder, parts: Sequence[Builder], weights: list[float] | None
    ) -> None:
        super().__init__(builder, [], {})
        self.parts, self._weights = parts, weights
        inner = [state for state in map(state_of, parts) if isinstance(state, _CombinedState)]
        self.depth: int = 1 + max((each.depth for each in inner), default=0)
        self.size: int = len(parts) + sum(each.size for each in inner)
        if self.depth > DEEPEST_COMBINATION or self.size > MOST_PARTS:
            raise OptionError(
                f"A combination may have {MOST_PARTS:,} parts and nest {DEEPEST_COMBINATION} deep. "
                f"This has {self.size:,} and nests {self.depth} deep. Combine fewer."
            )

    def require(self, task: Any) -> None:
        for part in self.parts:
            state_of(part).require(task)

    def open(self, beam_options: Any) -> None:
        with self._opening:
            if self._reader is not None:
                return
            parts = []
            for name, builder in zip(_names(self.parts), self.parts, strict=True):
                if beam_options is not None:
                    builder.prepare(beam_options=beam_options)
                state = state_of(builder)
                texts = text_settings(state.reader, state.source)
                parts.append(Part(name, state.reader, train_numbers(state.reader.store), texts))
            store = JoinedStore(parts, self._weights)
            reader = StoreReader(store)
            found = [*self._notices(store), *_leaks(reader, store)]
            self._describe(store, found)
            with once_for(store.path):
                if found:
                    warn(
                        f"The combination of {listed(each.name for each in parts)} has problems: "
                        f"{policy.summary(found)}\n`builder.info.problems` lists them all."
                    )
            self._reader = reader

    def _notices(self, store: JoinedStore) -> Iterator[Problem]:
        for join in store.joins:
            yield from join.notices
        weights = self._weights or [0] * len(self.parts)
        for part, builder, weight in zip(store.parts, self.parts, weights, strict=True):
            if weight and not len(part.fitted_on):
                raise OptionError(
                    f"{part.name} has no train split, so it cannot fill a share of a training "
                    "epoch. Give it the weight 0, or leave out `weights`."
                )
            preset = state_of(builder).preset()
            if unused := {
                name for each in (preset.shared, *preset.per_split.values()) for name in each
            }:
                message = (
                    f"its own pipeline options, {listed(sorted(unused))}, do not apply to a "
                    "combination. Give the combination those that it needs."
                )
                yield Problem(part.name, "unused options", message, "kept")

    def _describe(self, store: JoinedStore, found: list[Problem]) -> None:
        """Gives the store the problems and the account of every part, and then its own."""
        problems, how_read = [], []
        for number, (part, builder) in enumerate(zip(store.parts, self.parts, strict=True)):
            info = builder.info
            problems += [
                dataclasses.replace(each, where=f"{part.name}{SEPARATOR}{each.where}")
                for each in info.problems
            ]
            counts = ", ".join(f"{s.num_examples:,} in {name}" for name, s in info.splits.items())
            weight = self._weights and self._weights[number]
            share = "" if weight is None else f", and fills {weight:.1%} of a training epoch"
            how_read += [f"The part {part.name} has {counts}{share}.", *info.how_read]
        problems += found
        lines = (f"{json.dumps(dataclasses.asdict(each), default=str)}\n" for each in problems)
        store.files[PROBLEMS_NAME] = "".join(lines).encode()
        store.manifest.problem_summary = printable(policy.summary(problems)) if problems else ""
        store.manifest.how_read = how_read


def _checked_weights(weights: Any, count: int) -> list[float] | None:
    if weights is None:
        return None
    is_list = isinstance(weights, Iterable) and not isinstance(weights, Mapping | set | str | bytes)
    given = [*weights] if is_list else []
    are_numbers = all(isinstance(n, numbers.Real) and not isinstance(n, bool) for n in given)
    if len(given) != count or not are_numbers or not (min(given) >= 0 < sum(given) < math.inf):
        raise OptionError(
            f"`weights` must be a list of {count} numbers, one for each part, none negative and "
            f"not all 0. Received: {brief(weights)}."
        )
    return [float(each / sum(given)) for each in given]


def _names(parts: Sequence[Builder]) -> list[str]:
    """A short name for each part, which does not change when its files move."""
    names: list[str] = []
    for builder in parts:
        found = (
            {} if isinstance(builder, StoredBuilder) else state_of(builder).source.paths_by_split
        )
        paths = [path for group in found.values() for path in group]
        place = Path(os.path.commonpath([os.path.abspath(path) for path in paths]) if paths else "")
        stem = place.parent.name if usual_split(place.stem) else place.stem
        name = stem = re.sub(r"[^\w.+-]+", "_", stem).strip("_") or builder.info.name
        for number in range(2, len(parts) + 2):
            name = f"{stem}-{number}" if name in names else name
        names.append(name)
    return names


def _leaks(reader: StoreReader, store: JoinedStore) -> list[Problem]:
    """Examples with a duplicate in an earlier split of another part. A part reports its own."""
    splits = sorted(store.manifest.splits, key=lambda name: name != TRAIN)
    if len(splits) < 2 or len(store.parts) < 2:
        return []
    split_of = np.empty(store.first_numbers[-1], np.int16)
    for position, split in enumerate(splits):
        split_of[store.numbers(split).start : store.numbers(split).stop] = position
    part_of, cases = store.origins(np.arange(len(split_of)))[0], []
    for group in groups_of_stores([reader]):
        firsts: dict[tuple[int, int], int] = {}
        members = zip(*(each[group.numbers].tolist() for each in (split_of, part_of)), strict=True)
        for (split, part), own in sorted(zip(members, group.numbers.tolist(), strict=True)):
            others = (n for (s, p), n in firsts.items() if s != split and p != part)
            cases += [(own, twin, group.exact)] if (twin := next(others, None)) is not None else []
            firsts.setdefault((split, part), own)
    ids = iter(reader.ids(np.array([case[:2] for case in cases[:_MOST_LISTED]], int).ravel()))
    problems = []
    for own, twin, exact in cases[:_MOST_LISTED]:
        where, split = next(ids), splits[split_of[own]]
        message = (
            f"this {split} example is {'identical to' if exact else 'a near duplicate of'} "
            f"{next(ids)} in {splits[split_of[twin]]}, a leak that flatters the score. Leave one "
            "out of its part with `exclude`."
        )
        problems.append(Problem(where, "leak", message, "kept", split))
    if len(cases) > _MOST_LISTED:
        message = f"{len(cases) - _MOST_LISTED:,} more leaks between the parts are not listed."
        problems.append(Problem("all parts", "leak", message, "kept"))
    return problems
