"""The builder that `combine` returns."""

import dataclasses
import json
import math
import numbers
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerasrec.builders import Builder, State, StoredBuilder, state_of
from kerasrec.config import DEEPEST_COMBINATION, MOST_PARTS, Config
from kerasrec.core.errors import OptionError, brief, listed, printable
from kerasrec.core.problems import Problem
from kerasrec.core.source_options import SPLIT_OPTIONS, SplitOptions
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.core.validation import validated
from kerasrec.core.yaml_options import Blank
from kerasrec.features.joining import Part
from kerasrec.features.reading import StoreReader
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.joined_store import SEPARATOR, JoinedStore
from kerasrec.preparing import policy
from kerasrec.preparing.building import entries_to_exclude
from kerasrec.preparing.duplicates import groups_of_stores
from kerasrec.preparing.exclusion import entries_of
from kerasrec.preparing.refitting import text_settings, train_numbers
from kerasrec.records.manifest import PROBLEMS_NAME

_MOST_LISTED = 10_000
# The options of a config that are the combination's, and not each part's.
_OWN = ("weights", "exclude")
# Makes a part from its config, the options that win over that, and those that yield to it.
_Make = Callable[[Config, dict[str, Any], dict[str, Any]], Builder]


class CombinedBuilder(Builder):
    """Serves the stores of several builders as one."""

    _kerasrec_task = ""

    def __init__(self, parts: Sequence[Builder], weights: Any = None, exclude: Any = None) -> None:
        """`exclude` is what the parts have been given their shares of."""
        # Whatever depends on how train is divided sees the parts' options as this builder's.
        sources = [state_of(part).source for part in parts]
        super().__init__(validation_split=max(each.validation_split or 0 for each in sources))
        chosen = {key: value for each in sources for key, value in each.split_options.given.items()}
        apart = {SPLIT_OPTIONS: chosen | {"exclude": exclude}}
        self._kerasrec = _CombinedState(self, parts, _checked_weights(weights, len(parts)), apart)

    def generate(self, split: str) -> Iterable[Any]:
        raise OptionError("A combination reads no source itself. Call `examples`, or ask a part.")

    def __copy__(self) -> "CombinedBuilder":
        return self

    def __repr__(self) -> str:
        return f"<combination of {', '.join(map(repr, parts_of(self).values()))}>"


def parts_of(builder: Builder) -> dict[str, Builder]:
    """The builders that a combination was made of, by name. Any other builder has none."""
    parts = getattr(state_of(builder), "parts", ())
    return dict(zip(_names(parts), parts, strict=True))


def configured_combination(
    configs: Sequence[Config], options: dict[str, Any], overrides: dict[str, Any], make: _Make
) -> Builder:
    """Every source option goes to every part, but `exclude` is dealt out by the ids' prefixes."""
    options = {k: None if k in _OWN and isinstance(v, Blank) else v for k, v in options.items()}
    shared, given = ({k: v for k, v in o.items() if k not in _OWN} for o in (options, overrides))
    parts = [make(each, given, shared) for each in configs]
    entries = _excluded(options)
    for number, (name, config) in enumerate(zip(_names(parts), configs, strict=True)):
        if own := [*filter(None, (_without_part(entry, name) for entry in entries))]:
            exclude = [*_excluded(config.source_options), *own]
            parts[number] = make(config, given | {"exclude": exclude}, shared)
    return CombinedBuilder(parts, options.get("weights"), options.get("exclude"))


def _excluded(options: Mapping[str, Any]) -> dict[str, str]:
    given = options.get("exclude")
    return entries_of(
        validated(SplitOptions, {} if isinstance(given, Blank) else {"exclude": given})
    )


def _without_part(entry: str, name: str) -> str | None:
    """An entry of `exclude` as the part of this name knows it, or None if it is another's."""
    lead = rf"""(["']?(?:(?:{TRAIN}|{VALIDATION}|test):)?)"""
    found = re.match(lead + re.escape(name + SEPARATOR), entry)
    return found and found[1] + entry[found.end() :]


def entries_with_problems(builder: Builder) -> list[str]:
    """What `exclude` must hold for the problems of a builder, combined or not, to go."""
    state = state_of(builder)
    if not (parts := parts_of(builder)):
        return [] if isinstance(builder, StoredBuilder) else [*entries_to_exclude(state.source)]
    own = [
        name + SEPARATOR + e for name, part in parts.items() for e in entries_with_problems(part)
    ]
    reader = state.reader
    leaks = _crossings(reader, from_train=True)
    ids = reader.ids(np.array([each.own for each in leaks], int))
    # Splits may share ids, and only train is sure to have the name that it has in the source.
    leads = (f"{TRAIN}:" * (each.split == TRAIN) for each in leaks)
    return [*own, *map(operator.add, leads, ids)]


class _CombinedState(State):
    def __init__(
        self,
        builder: Builder,
        parts: Sequence[Builder],
        weights: list[float] | None,
        apart: dict[str, Any],
    ) -> None:
        likes = [like for part in parts if (like := state_of(part).like)]
        for other in likes[1:]:
            likes[0].check_serving(other.preset.shared)
        super().__init__(builder, ["validation_split"], apart, likes[0] if likes else None)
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
            found = [*self._notices(store), *_leaks(reader)]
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
        for entry, place in entries_of(self.source.split_options).items():
            if entry[0] != "#" and not any(_without_part(entry, part.name) for part in store.parts):
                message = (
                    f"the id {brief(entry, 200)} excludes nothing. Begin it with its part's name "
                    f"and a colon. The parts are {listed(part.name for part in store.parts)}."
                )
                yield Problem(place, "unmatched id", message, "kept")
        weights = self._weights or [0] * len(self.parts)
        for part, builder, weight in zip(store.parts, self.parts, weights, strict=True):
            if weight and not len(part.fitted_on):
                raise OptionError(
                    f"{part.name} has no train split, so it cannot fill a share of a training "
                    "epoch. Give it the weight 0, or leave out `weights`."
                )
            preset = state_of(builder).preset()
            given = {name for each in (preset.shared, *preset.per_split.values()) for name in each}
            if unused := given - {*(self.like.preset.shared if self.like else ())}:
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
        name = stem = re.sub(r"[^\w.+-]+", "_", stem).strip("_")
        if not name:
            own = builder.info.name if isinstance(builder, StoredBuilder) else builder.name
            name = stem = own or "+".join(parts_of(builder)) or type(builder).__name__
        for number in range(2, len(parts) + 2):
            name = f"{stem}-{number}" if name in names else name
        names.append(name)
    return names


class _Crossing(NamedTuple):
    """An example, and a duplicate of it in another split of another part."""

    own: int
    split: str
    twin: int
    twins_split: str
    exact: bool


def _crossings(reader: StoreReader, from_train: bool = False) -> list[_Crossing]:
    """Each leak as its held-out example sees it, or else as the other does."""
    store = reader.store
    assert isinstance(store, JoinedStore)
    splits = sorted(store.manifest.splits, key=lambda name: name != TRAIN)[
        :: -1 if from_train else 1
    ]
    if len(splits) < 2 or len(store.parts) < 2:
        return []
    split_of = np.empty(store.first_numbers[-1], np.int16)
    for position, split in enumerate(splits):
        split_of[store.numbers(split).start : store.numbers(split).stop] = position
    part_of, found = store.origins(np.arange(len(split_of)))[0], []
    for group in groups_of_stores([reader]):
        firsts: dict[tuple[int, int], tuple[int, int]] = {}
        columns = split_of[group.numbers], part_of[group.numbers], group.numbers, group.originals
        for split_number, part, own, original in sorted(np.column_stack(columns).tolist()):
            for (other_split, other_part), (twin, its_original) in firsts.items():
                if other_split != split_number and other_part != part:
                    sides = own, splits[split_number], twin, splits[other_split]
                    found.append(_Crossing(*sides, exact=original == its_original))
                    break
            firsts.setdefault((split_number, part), (own, original))
    return found


def _leaks(reader: StoreReader) -> Iterator[Problem]:
    """Those between parts. A part reports its own."""
    found = _crossings(reader)
    shown = found[:_MOST_LISTED]
    ids = reader.ids(np.array([(each.own, each.twin) for each in shown], int).ravel())
    for each, where, twin in zip(shown, ids[::2], ids[1::2], strict=True):
        message = (
            f"this {each.split} example is {'identical' if each.exact else 'nearly identical'} to "
            f"{twin} in {each.twins_split}, a leak that flatters the score. Leave one of them out "
            "with `exclude`."
        )
        yield Problem(where, "leak", message, "kept", each.split)
    if rest := len(found) - len(shown):
        yield Problem("all parts", "leak", f"{rest:,} more leaks are not listed.", "kept")
