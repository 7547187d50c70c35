"""The builder that `combine` returns."""

import copy
import dataclasses
import json
import math
import numbers
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasrec.builders import Builder, State, StoredBuilder, state_of
from kerasrec.config import DEEPEST_COMBINATION, MOST_PARTS, Config
from kerasrec.core import slashed
from kerasrec.core.errors import DataWarning, OptionError, brief, listed, printable
from kerasrec.core.origins import as_unpacked
from kerasrec.core.problems import Problem
from kerasrec.core.source_options import SPLIT_OPTIONS, SplitOptions, TextOptions
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.core.validation import validated
from kerasrec.core.yaml_options import Blank
from kerasrec.features.joining import Part
from kerasrec.features.reading import StoreReader
from kerasrec.features.text import NoTrainTexts
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline.joined_store import SEPARATOR, JoinedStore
from kerasrec.preparing import crossings, policy
from kerasrec.preparing.building import entries_to_exclude
from kerasrec.preparing.exclusion import entries_of
from kerasrec.preparing.refitting import text_settings, train_numbers
from kerasrec.records.manifest import PROBLEMS_NAME

# The options that are the combination's, and not each part's.
_OWN = ("weights", "exclude", "drop_duplicates")
# The options that a builder can still be given once it is made.
_DIVIDING = ("validation_split", *SplitOptions.model_fields)
# Makes a part from its config, the options that win over that, and those that yield to it.
_Make = Callable[[Config, dict[str, Any], dict[str, Any]], Builder]


class CombinedBuilder(Builder):
    """Serves the stores of several builders as one."""

    _kerasrec_task = ""

    def __init__(self, parts: Sequence[Builder], weights: Any = None, **options: Any) -> None:
        """`options` are `drop_duplicates` and `exclude`, which is dealt out by ids' prefixes."""
        own, parts = validated(SplitOptions, options), [*parts]
        entries = entries_of(own)
        for number, name in enumerate(_names(parts) if entries else ()):
            if share := [*filter(None, (_without_part(entry, name) for entry in entries))]:
                parts[number] = with_options(parts[number], {"exclude": share})
        if own.drop_duplicates is not None:
            parts = [with_options(p, {"drop_duplicates": own.drop_duplicates}) for p in parts]
        # Whatever depends on how train is divided sees the parts' options as this builder's.
        sources = [state_of(part).source for part in parts]
        super().__init__(validation_split=max(each.validation_split or 0 for each in sources))
        chosen = {key: value for each in sources for key, value in each.split_options.given.items()}
        apart = {SPLIT_OPTIONS: chosen | own.model_dump(include={"exclude", "drop_duplicates"})}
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
    """Every source option that is not the combination's own goes to every part."""
    own = {k: v for k, v in options.items() if k in _OWN and not isinstance(v, Blank)}
    shared, given = ({k: v for k, v in o.items() if k not in _OWN} for o in (options, overrides))
    return CombinedBuilder([make(each, given, shared) for each in configs], **own)


def with_options(builder: Builder, options: Mapping[str, Any]) -> Builder:
    """A copy of a builder that divides its examples in another way. `exclude` adds to its own."""
    state, options = state_of(builder), dict(options)
    if others := sorted(options.keys() - {*_DIVIDING, "weights"}):
        raise OptionError(
            f"A combination takes pipeline options, `weights` and {listed(_DIVIDING)}, but not "
            f"{listed(others)}. Give a part its source options with `kerasrec.builder`."
        )
    if isinstance(builder, StoredBuilder):
        return StoredBuilder(builder.path, **{k: v for k, v in options.items() if v})
    earlier = state.source.split_options
    if isinstance(state, _CombinedState):
        own = {"weights": state.weights, "drop_duplicates": earlier.drop_duplicates}
        own |= {name: options.pop(name) for name in _OWN if name in options}
        parts = [with_options(part, options) if options else part for part in state.parts]
        other: Builder = CombinedBuilder(parts, **own)
        made = state_of(other)
        made.config_preset, made.config_origin = state.config_preset, state.config_origin
        return other
    other = copy.copy(builder)
    if "validation_split" in options:
        share = {"validation_split": options.pop("validation_split")}
        other.validation_split = Builder(**share).validation_split
    if "exclude" in options:
        options["exclude"] = [*entries_of(earlier), *options["exclude"]]
    given = validated(SplitOptions, earlier.given | options).given
    other._kerasrec = state.for_copy(other, given)
    state_of(other).source.was_recognised = state.source.was_recognised
    return other


def _without_surplus(parts: Sequence[Builder]) -> list[Builder]:
    """Each part drops its own duplicates, so here they give up those that another part keeps."""
    whole = CombinedBuilder(parts, drop_duplicates=False)
    with warnings.catch_warnings():
        # The parts will warn of what remains.
        warnings.simplefilter("ignore", DataWarning)
        reader = state_of(whole).reader
    lost: list[list[str]] = [[] for _ in parts]
    for part, split, name in crossings.surplus(reader, _held_out(whole)):
        lost[part].append(f"{split}:{name.partition(SEPARATOR)[2]}")
    both = zip(parts, lost, strict=True)
    return [with_options(part, {"exclude": own}) if own else part for part, own in both]


def _held_out(builder: Builder) -> np.ndarray:
    """For each record, whether `validation_split` took it from train."""
    state = state_of(builder)
    store = state.reader.store
    marks = np.zeros(store.first_numbers[-1], bool)
    if isinstance(state, _CombinedState) and isinstance(store, JoinedStore):
        for part, positions, own in store.by_part(np.arange(len(marks))):
            marks[positions] = _held_out(state.parts[part])[own]
    elif state.source.validation_split:
        marks[store.numbers(VALIDATION)] = True
    return marks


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
    leaks = crossings.crossings(reader, from_train=True)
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
        self.parts, self.weights = parts, weights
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
            if self.source.split_options.drop_duplicates:
                self.parts = _without_surplus(self.parts)
            self.parts, parts = [_prepared(each, beam_options) for each in self.parts], []
            for name, builder in zip(_names(self.parts), self.parts, strict=True):
                state = state_of(builder)
                texts = text_settings(state.reader, state.source)
                parts.append(Part(name, state.reader, train_numbers(state.reader.store), texts))
            store = JoinedStore(parts, self.weights)
            reader = StoreReader(store)
            found = [*self._notices(store), *crossings.leaks(reader)]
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
        weights = self.weights or [0] * len(self.parts)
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
            weight = self.weights and self.weights[number]
            share = "" if weight is None else f", and fills {weight:.1%} of a training epoch"
            how_read += [f"The part {part.name} has {counts}{share}.", *info.how_read]
        problems += found
        lines = (f"{json.dumps(dataclasses.asdict(each), default=str)}\n" for each in problems)
        store.files[PROBLEMS_NAME] = "".join(lines).encode()
        store.manifest.problem_summary = printable(policy.summary(problems)) if problems else ""
        store.manifest.how_read = how_read


def _prepared(part: Builder, beam_options: Any) -> Builder:
    """Texts with no train split can fit no vocabulary, so they are stored as they are."""
    options = {} if beam_options is None else {"beam_options": beam_options}
    try:
        part.prepare(**options)
    except NoTrainTexts:
        if not isinstance(part, TextOptions):
            raise
        part = with_options(part, {})
        vars(part)["tokenizer"] = None
        part.prepare(**options)
    return part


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
        paths = [as_unpacked(path) for group in found.values() for path in group]
        place = Path(slashed.commonpath([slashed.abspath(path) for path in paths]) if paths else "")
        stem = place.parent.name if usual_split(place.stem) else place.stem
        name = stem = re.sub(r"[^\w.+-]+", "_", stem).strip("_")
        if not name:
            own = builder.info.name if isinstance(builder, StoredBuilder) else builder.name
            name = stem = own or "+".join(parts_of(builder)) or type(builder).__name__
        for number in range(2, len(parts) + 2):
            name = f"{stem}-{number}" if name in names else name
        names.append(name)
    return names
