"""Divides the train split of one store into folds, and serves them."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.pipeline_options import Preset
from kerasrec.core.source_options import DUPLICATES, SplitOptions
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.features.feature import Feature
from kerasrec.features.likeness import firsts
from kerasrec.features.reading import StoreReader, parse_example
from kerasrec.features.schema import KINDS
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.pipeline.sampler import Selection, select
from kerasrec.pipeline.stored_labels import stored_labels
from kerasrec.preparing import grouping
from kerasrec.preparing.duplicates import groups_of_stores
from kerasrec.preparing.refitting import refitted
from kerasrec.preparing.source import Source
from kerasrec.preparing.stratifying import Strata, divide_groups
from kerasrec.records.store import Store

_MOST_FOLDS = 1000


def check_arguments(k: Any, options: Collection[str]) -> None:
    if not np.issubdtype(type(k), np.integer) or not 2 <= k <= _MOST_FOLDS:
        raise OptionError(
            f"`k` should be a number of folds from 2 to {_MOST_FOLDS:,}. Received: k={brief(k)}."
        )
    for name in sorted(SplitOptions.model_fields.keys() & {*options}):
        raise OptionError(f"`{name}` decides what is stored: pass it to `kerasrec.builder`.")
    for name in sorted({"split", "training"}.intersection(options)):
        raise OptionError(
            f"`folds` takes no `{name}`: it divides train, and serves the first dataset of each "
            "pair for training and the second for validation. Leave it out."
        )


def fold_datasets(
    reader: StoreReader, source: Source, k: int, preset: Preset, options: Mapping[str, Any]
) -> list[tuple[Any, Any]]:
    """The datasets for training and validation of each fold."""
    from kerasrec.pipeline.datasets import datasets_for

    numbers = select(reader.store, None).numbers
    fold_of, pairs = folds_of(reader, numbers, k, source.split_options.group_by), []
    for fold in range(k):
        sides = {TRAIN: numbers[fold_of != fold], VALIDATION: numbers[fold_of == fold]}
        view = refitted(reader, sides[TRAIN], source)
        train, validation = (
            datasets_for(
                view, Selection(own, [name], False), preset, {**options, "training": name == TRAIN}
            )
            for name, own in sides.items()
        )
        pairs.append((train, validation))
    return pairs


def folds_of(reader: StoreReader, numbers: np.ndarray, k: int, group_by: Any = None) -> np.ndarray:
    """For each of these ascending record numbers, the fold in whose validation it lies."""
    keys, is_stable = _stored_keys(reader.store, numbers)
    identical, alike = (each[numbers] for each in _copies(reader))
    strata = _strata(reader, numbers)
    if is_stable:
        own = keys
        fold_of = (grouping.stable_places(keys, "folds") * k).astype(np.int64)
    else:
        own = np.where(keys > 0, keys, seeds.spread(0, identical))
        if group_by == DUPLICATES:
            # The parts of a combination know nothing of each other's duplicates.
            own = grouping.joined_by_inputs(own, alike)
        if len(np.unique(own)) >= k:
            strata.refuse_classes_as_groups(own)
        keys, fold_of = divide_groups(own, identical, strata, [1 / k] * k)
    sizes = np.bincount(fold_of, minlength=k)
    cause = grouping.what_limits(own, keys, is_stable)
    if not sizes.all():
        raise OptionError(f"{k} folds would leave one empty: {cause} Or ask for fewer folds.")
    if np.abs(sizes - sizes.mean()).max() > max(1, sizes.mean() / 4):
        warn(f"The folds hold from {sizes.min():,} to {sizes.max():,} examples: {cause}")
    if strata.are_classes:
        _warn_of_classes(reader.store.manifest.class_names, strata, fold_of, k)
    if parted := len(np.unique(alike[fold_of != fold_of[firsts(alike)]])):
        warn(
            f"Duplicates lie in more than one fold ({parted:,} of their groups), which flatters "
            'the scores. Pass drop_duplicates=True or group_by="duplicates" to the builder.'
        )
    return fold_of


def _stored_keys(store: Store, numbers: np.ndarray) -> tuple[np.ndarray, bool]:
    """The key of each record's group, or 0 where no option gave one, and whether all are stable."""
    keys = np.zeros(len(numbers), np.uint64)
    if isinstance(store, JoinedStore):
        are_stable = []
        for part, positions, own in store.by_part(numbers):
            keys[positions], is_stable = _stored_keys(store.parts[part].reader.store, own)
            are_stable.append(is_stable)
        if any(are_stable) and not all(are_stable):
            raise OptionError("For stable folds, give `stable_split` to every part, or to none.")
        return keys, all(are_stable)
    for name in (grouping.STABLE_KEYS_TABLE, grouping.KEYS_TABLE):
        if (table := store.side_table(name)) is not None:
            return table[numbers], name == grouping.STABLE_KEYS_TABLE
    return keys, False


def _copies(reader: StoreReader) -> tuple[np.ndarray, np.ndarray]:
    """For each record, the first that is identical to it, and the first that is nearly so."""
    identical, alike = np.tile(np.arange(reader.store.first_numbers[-1]), (2, 1))
    for group in groups_of_stores([reader]):
        identical[group.numbers], alike[group.numbers] = group.originals, group.numbers[0]
    return identical, alike


def _strata(reader: StoreReader, numbers: np.ndarray) -> Strata:
    if any(each.entry.leads for each in reader.features):
        return Strata.of(len(numbers), stored_labels(reader, numbers).labels, None)
    targets = (each for each in reader.features if each.entry.is_target)
    # The kinds that give a hold-out their magnitudes. The first of a row's numbers stands for it.
    kinds = (
        each for each in targets if KINDS[each.entry.kind].magnitudes is not Feature.magnitudes
    )
    if (target := next(kinds, None)) is None:
        return Strata.of(len(numbers), None, None)
    parse, values = functools.partial(parse_example, spec=target.spec()), []
    for block in reader.store.blocks(numbers):
        get = target.getters(reader.fetch(block, parse))[target.name]
        values.append(np.reshape([*map(get, range(len(block)))], (len(block), -1))[:, 0])
    return Strata.of(len(numbers), None, np.concatenate(values).astype(np.float64))


def _warn_of_classes(names: Sequence[str], strata: Strata, fold_of: np.ndarray, k: int) -> None:
    folds = strata.holders(fold_of, len(names))
    if lone := [names[n] for n in np.flatnonzero(folds == 1).tolist()]:
        warn(
            f"These classes cannot be on both sides of any fold, as each has all its examples in "
            f"one: {listed(lone)}. Add examples of them, from other groups if there are groups."
        )
    if few := [names[n] for n in np.flatnonzero((folds > 1) & (folds < k)).tolist()]:
        warn(
            f"Some of the {k} folds have no validation example of these classes: {listed(few)}. "
            "Ask for fewer folds, or add examples."
        )


def refuse_idle_options(
    source: Source, keywords: Collection[str], splits: Callable[[], Collection[str]]
) -> None:
    """For `load`, which gives no folds. A config's options may be there for those."""
    given = source.split_options.given.keys() & {"group_by", "stable_split"} & {*keywords}
    # Groups that cross a source's own splits are reported, which is an effect.
    for name in sorted(given) if not source.validation_split else ():
        if name == "stable_split" or len(splits()) < 2:
            raise OptionError(
                f"`{name}` decides how `validation_split` and `builder.folds` divide train, so "
                "here it would have no effect. Pass validation_split=0.2 too, or leave it out."
            )


def refuse_slices(source: Source, splits: Sequence[Any]) -> None:
    """Two slices of train make a hold-out that knows nothing of groups or of content."""
    given = sorted(source.split_options.given.keys() & {"group_by", "stable_split"})
    names = [re.match(r"\s*(\w+)\s*\[", str(each)) for each in splits]
    if given and sum(usual_split(each[1]) == TRAIN for each in names if each) > 1:
        raise OptionError(
            f"Slices cut train by position, whatever `{given[0]}` says. Hold out with "
            'validation_split=0.2 and split=["train", "validation"], or use `builder.folds`.'
        )
