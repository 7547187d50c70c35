"""Applies `class_names`, `class_map` and `classes` by name, between a source and the checks."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError, brief, listed, suggestion, unknown
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.source_options import as_written
from kerasrec.features.feature import Feature, FoundClasses
from kerasrec.features.labels import NOT_CHOSEN, Label, LabelRule, Refused, folded, sorted_names
from kerasrec.features.mask_classes import BACKGROUND
from kerasrec.features.pinned_masks import FinalName
from kerasrec.preparing.source import Source

# Where a source finds the pins of `like=` among its options.
LIKE = "_like"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


class ClassChoice:
    """Gives each label of the leading target the class that the user's options mean.

    A label is first named, by the source or by `class_names`. Then `class_map` renames or drops
    it, and last `classes` keeps or drops it.
    """

    def __init__(self, source: Source, leader: Feature) -> None:
        self._source, self._leader = source, leader
        self._given = LabelRule(source.class_names) if source.class_names else None
        in_schema = vars(leader).get("class_names") if leader.entry.prefix else None
        self._own = [name.strip() for name in source.plan.class_names or in_schema or ()]
        self._naming = self._given or LabelRule(self._own or None)
        self._undeclared = LabelRule(None)
        self._map = source.class_options.class_map or {}
        self._keys, self._targets = LabelRule(list(self._map)), list(self._map.values())
        self._classes = LabelRule(source.class_options.classes)
        self._chooses = bool(self._map or self._classes.declared)
        self._results: dict[Any, Any] = {}
        # The name of each label as it was written, before `class_map`.
        self._seen: dict[str, str] = {}
        self._by_position: dict[int, str] = {}
        self._refused_ids: set[int] = set()
        self._compared, self._has_moved = 0, False
        self._not_chosen = 0
        if self._chooses:
            # The classes are known only at the end, so until then labels travel as names.
            leader.rule = LabelRule(None)
        if self._naming.declared:
            self._check_classes([*self._naming.declared, *filter(None, self._map.values())])

    @classmethod
    def of(cls, source: Source, leader: Feature | None) -> "ClassChoice | None":
        """None if no option says anything about classes."""
        if source.class_options.given and leader is None:
            option = next(iter(source.class_options.given))
            raise OptionError(f"`{option}` chooses the classes of a target, and none has any.")
        if leader and source.options.get(LIKE):
            return _LikeChoice(source, leader)
        return cls(source, leader) if leader and source.named_classes else None

    def keeps(self, example: Example) -> bool:
        """Changes the example's labels in place, and says whether it is still wanted."""
        return self._leader.relabel(example, self._counted_class)

    def adopt(self, found: FoundClasses) -> None:
        """Takes what all the values together have told of the classes, before they are chosen."""
        if found.names:
            self._own, self._naming = list(found.names), LabelRule(found.names)
            self._leader.rule = self._leader.rule if self._chooses else self._naming
        self._results, self._not_chosen = {}, 0
        if found.has_background and self._classes.declared:
            background = self._target(self._name_of(0), "0")
            if background and self._classes.find(background) is None:
                self._classes = LabelRule([background, *self._classes.declared])

    def wanted_problems(self, problems: Iterable[Problem]) -> list[Problem]:
        """What is wrong with a class that is not wanted does not matter."""
        kept = []
        for problem in problems:
            label = None if problem.label is None else self.class_of(problem.label)
            if label is not NOT_CHOSEN:
                is_renamed = self._chooses and isinstance(label, str)
                kept.append(dataclasses.replace(problem, label=label) if is_renamed else problem)
        return kept

    def finish(self) -> None:
        """Raises for an option that does not fit the labels, now that all have been seen."""
        known = [*dict.fromkeys([*(self._naming.declared or ()), *self._seen.values()])]
        used = {self._keys.find(each) for each in (*known, *self._seen)}
        for key in (key for number, key in enumerate(self._map) if number not in used):
            if used == {None} or (suggestion(key, known) and not _INTEGER.fullmatch(key)):
                raise unknown("class in `class_map`:", key, known)
            message = f"no label is {brief(key)}, so this key changes nothing. Check its spelling."
            self._source.report("class_map", "unused key", message, "kept")
        self._check_classes(self._mapped(known))
        self._refuse_shifted_ids()
        if self._by_position and not self._positions_agree():
            raise OptionError(
                f"`class_names` has some of the source's own names in other places, and lacks "
                f"{listed(self._by_position.values())}. Rename those with `class_map`, and choose "
                "and order the classes with `classes`."
            )

    @property
    def lists_classes(self) -> bool:
        return bool(self._classes.declared or self._naming.declared)

    def class_names(self, present: Collection[Label]) -> Sequence[str] | None:
        """The final names in order, if the options decide them and labels travel as names."""
        if not self._chooses or self._classes.declared:
            return self._classes.declared
        if self._naming.declared:
            return self._mapped([*self._naming.declared, *self._seen.values()])
        kept = [each for each, name in self._seen.items() if self._target(name, each) in present]
        if all(_INTEGER.fullmatch(folded(each)) for each in kept):
            return self._mapped([self._seen[each] for each in sorted_names(kept)])
        return None

    def how_read(self) -> list[str]:
        things = self._leader.fitted_class.counted
        line = f"{self._not_chosen:,} {things} were left out, as their classes were not chosen."
        return [line] if self._not_chosen else []

    def settings(self) -> dict[str, Any]:
        """What data that is made `like` this must know, to give the same labels the same classes.

        "labels" has the class, or None, of each name and id that the options did not leave alone.
        """
        declared, by_name = self._naming.declared or [], {}
        by_id: dict[str, str | None] = {}
        written = {str(number): name for number, name in enumerate(declared)} | self._seen
        for label, name in written.items():
            target = self._target(name, label)
            if target is not None and self._classes.declared:
                number = self._classes.find(target)
                target = None if number is None else self._classes.declared[number]
            by_name[name] = target
            by_id |= {label: target} if _INTEGER.fullmatch(label) else {}
        found = self._map | by_id | by_name
        labels = {key: target for key, target in found.items() if key != target}
        return {"names": declared, "labels": labels} if self._chooses else {}

    def _counted_class(self, raw: Any) -> Any:
        result = self.class_of(raw)
        self._not_chosen += result is NOT_CHOSEN
        return result

    def class_of(self, raw: Any) -> Any:
        try:
            return self._results[raw]
        except KeyError:
            result = self._results[raw] = self._choose(raw)
            return result
        except TypeError:
            return self._choose(raw)

    def _choose(self, raw: Any) -> Any:
        written = as_written(raw)
        key = self._keys.find(written)
        try:
            name = self._seen[written] = self._name_of(raw)
        except Unusable as fault:
            if key is None:
                if _INTEGER.fullmatch(folded(written)):
                    self._refused_ids.add(int(folded(written)))
                # `classes` needs no name for what it does not keep, if the label is a class at all.
                is_other = self._classes.declared and fault.kind == "unknown label"
                return NOT_CHOSEN if is_other else Refused(fault.kind, fault.message)
            name = self._seen[written] = written
        if not self._chooses:
            return self._naming.clean(name)
        target = self._target(name, written)
        if target is None or not self._classes.declared:
            return NOT_CHOSEN if target is None else target
        number = self._classes.find(target)
        return NOT_CHOSEN if number is None else self._classes.declared[number]

    def _name_of(self, raw: Any) -> str:
        label = self._undeclared.clean(raw)
        own = self._own_name(label) if isinstance(label, int) else None
        if own is not None and self._given is None:
            return own
        if own is not None and self._given is not None:
            if self._given.find(own) is None and self._positions_agree():
                self._by_position[int(label)] = own
            else:
                label = own
        label = self._naming.clean(label)
        declared = self._naming.declared
        if declared:
            return declared[int(label)]
        return folded(str(label)) if _INTEGER.fullmatch(folded(str(label))) else str(label)

    def _own_name(self, number: int) -> str | None:
        return self._own[number] if number < len(self._own) else self._source.id_names.get(number)

    def _positions_agree(self) -> bool:
        """Whether `class_names` may rename by position: no name of the source has moved in it."""
        own = itertools.chain(enumerate(self._own), self._source.id_names.items())
        for number, name in itertools.islice(own, self._compared, None):
            self._compared += 1
            self._has_moved |= self._naming.find(name) not in (None, number)
        return not self._has_moved

    def _target(self, name: str, written: str) -> str | None:
        # Where the names are numbers themselves, a key is a name and not an id.
        is_name = _INTEGER.fullmatch(name) or self._naming.find(written) is not None
        for each in (name,) if is_name else (written, name):
            if (key := self._keys.find(each)) is not None:
                return self._targets[key]
        return name

    def _mapped(self, names: Sequence[str]) -> list[str]:
        """The names after `class_map`. A class that others join keeps its own place."""
        keyed = {n: each for each, n in self._seen.items() if self._keys.find(each) is not None}
        targets = {name: self._target(name, keyed.get(name, name)) for name in names}
        staying = targets.keys() & targets.values()
        final = (
            n if n in staying else t for n, t in targets.items() if n in staying or t not in staying
        )
        kept = [*dict.fromkeys(filter(None, final))]
        # Who maps labels to 0 and 1 means those as ids.
        return sorted_names(kept) if all(map(_INTEGER.fullmatch, kept)) else kept

    def _check_classes(self, known: Sequence[str]) -> None:
        found = set(map(self._classes.find, known))
        for number, name in enumerate(self._classes.declared or ()):
            if number not in found:
                raise unknown("class in `classes`:", name, dict.fromkeys(known))

    def _refuse_shifted_ids(self) -> None:
        """Ratings from 1 to 5 under five names would each take the name of the next."""
        names = self._source.class_names
        if not names or self._own or self._source.id_names or not self._refused_ids:
            return
        ids = self._refused_ids | {int(n) for n in map(folded, self._seen) if _INTEGER.fullmatch(n)}
        first = 1 if min(ids) > 0 and max(ids) <= len(names) else min(ids)
        if first and max(ids) < first + len(names) and not any(map(_INTEGER.fullmatch, names)):
            by_number = dict(enumerate(names, first))
            raise OptionError(
                f"The labels run from {min(ids)} to {max(ids)}, but `class_names` names the ids "
                f"from 0 to {len(names) - 1}, so each label would get another's name. If {first} "
                f"means {names[0]!r}, pass class_map={brief(by_number, 2000)} instead."
            )


class _LikeChoice(ClassChoice):
    """Gives each label the class of `like` that has its name.

    A label is first named by the source. `class_map` comes next, and then the renaming and the
    choice that `like` was made with. A number that nothing names is one of `like`'s ids.
    """

    def __init__(self, source: Source, leader: Feature) -> None:
        super().__init__(source, leader)
        pin = vars(leader)["pin"]
        self._names, self._settings = pin.class_names, pin.settings
        self._like = leader.rule = LabelRule(self._names)
        self._earlier = self._settings.get("labels", {})
        self._earlier_keys, self._earlier_targets = (
            LabelRule([*self._earlier]),
            [*self._earlier.values()],
        )
        self._dropped_earlier: dict[str, None] = {}
        self._ids_taken: set[int] = set()
        self._has_background = False
        # Then `class_names` says only what `like` does, and the source's own names go first.
        is_likes = source.class_names in (self._names, self._settings.get("names"))
        if self._own and is_likes:
            self._given, self._naming = None, LabelRule(self._own)
        for target in filter(None, self._targets):
            if self._like.find(target) is None and self._earlier_keys.find(target) is None:
                raise unknown("class of `like` in `class_map`:", target, self._names)

    def adopt(self, found: FoundClasses) -> None:
        super().adopt(found._replace(has_background=False))
        self._leader.rule, self._has_background = self._like, found.has_background

    def wanted_problems(self, problems: Iterable[Problem]) -> list[Problem]:
        found = ((each, each.label is not None and self.class_of(each.label)) for each in problems)
        return [
            dataclasses.replace(problem, label=label if isinstance(label, str) else None)
            for problem, label in found
            if label is not NOT_CHOSEN
        ]

    def finish(self) -> None:
        """New data may lack any class, so no key of `class_map` need be used."""
        first, count = min(self._ids_taken, default=0), len(self._names)
        if first and self._refused_ids == {count}:
            by_number = dict(enumerate(self._names, 1))
            raise OptionError(
                f"The labels run from {first} to {count}, but the ids of `like` run from 0 to "
                f"{count - 1}, so each label may get another's class. If 1 means "
                f"{self._names[0]!r}, pass class_map={brief(by_number, 2000)}."
            )
        if self._dropped_earlier:
            message = (
                f"what is labelled {listed(self._dropped_earlier)} was left out, as it was when "
                "`like` was made. To keep it, give it a class with `class_map`."
            )
            self._source.report("like", "classes left out", message, "kept")

    @property
    def lists_classes(self) -> bool:
        return True

    def class_names(self, present: Collection[Label]) -> Sequence[str] | None:
        return list(self._names)

    def how_read(self) -> list[str]:
        if not self._ids_taken:
            return super().how_read()
        first = min(self._ids_taken)
        line = f"Numbers were read as class ids of `like`, so {first} is {self._names[first]!r}."
        return [line, *super().how_read()]

    def settings(self) -> dict[str, Any]:
        return {}

    def class_of(self, raw: Any) -> Any:
        return raw if isinstance(raw, FinalName) else super().class_of(raw)

    def _check_classes(self, known: Sequence[str]) -> None:
        pass

    def _choose(self, raw: Any) -> Any:
        written = as_written(raw)
        try:
            name = self._name_of(raw)
        except Unusable as fault:
            if self._keys.find(written) is None and fault.kind != "unknown label":
                return Refused(fault.kind, fault.message)
            name = written
        target = self._target(name, written)
        is_mapped = target != name or self._keys.find(name) is not None
        is_final = target is None or (is_mapped and self._like.find(target) is not None)
        if not is_final and (key := self._earlier_keys.find(target or "")) is not None:
            target = self._earlier_targets[key]
            self._dropped_earlier |= {name: None} if target is None else {}
        if target is None:
            return NOT_CHOSEN
        number = self._like.find(target)
        if number is None and name == BACKGROUND and self._has_background:
            number = 0
        if number is None and self._is_an_id(target):
            number = int(target) if int(target) < len(self._names) else None
            # A mask's values have been matched with those of `like` already.
            if not self._leader.has_late_labels:
                (self._refused_ids if number is None else self._ids_taken).add(int(target))
        if number is not None:
            return self._names[number]
        if self._classes.declared:
            return NOT_CHOSEN
        return Refused(
            "unknown class",
            f"the class {brief(target)} is not among those of `like` ({listed(self._names, 5)})."
            f"{suggestion(target, self._names[:1000])} Correct it, or rename or drop it with "
            "`class_map`.",
        )

    def _is_an_id(self, name: str) -> bool:
        """Not if the source has names, nor if `like`'s own labels were other numbers."""
        # A source that only counts its classes, as one-hot rows do, names each by its id.
        own = itertools.chain(enumerate(self._own), self._source.id_names.items())
        is_nameless = self._leader.has_late_labels or all(str(n) == each for n, each in own)
        names = [*self._names, *self._earlier]
        return bool(
            is_nameless
            and name.isdecimal()
            and _INTEGER.fullmatch(name)
            and not any(map(_INTEGER.fullmatch, names))
        )
