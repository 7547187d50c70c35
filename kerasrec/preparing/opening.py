"""The warnings on opening a store: all of them when it is made, and little after that."""

import re
from collections import Counter
from typing import Any

from kerasrec.core.source_options import SPLIT_OPTIONS
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.preparing import fingerprint
from kerasrec.preparing.source import Source
from kerasrec.records.manifest import Manifest
from kerasrec.records.store import Store

_LISTS = "`builder.info.problems` and `kerasrec check` list them all."
# One count in the first line of `policy.summary`, which stores of every version have.
_COUNT = re.compile(r"(?:^|; )([\d,]+) x (.+?) \(((?:example|box) left out|repaired|kept)\)")
_WORDS = {
    "example left out": ("example left out", "examples left out"),
    "box left out": ("box left out", "boxes left out"),
    "leak": ("leak between splits", "leaks between splits"),
    "near leak": ("near duplicate between splits", "near duplicates between splits"),
}
# The values of `validation_split` with which this process has opened each source.
_shares_used: dict[str, set[float]] = {}
# The other options with which it last held out part of each source.
_ways_used: dict[str, dict[str, Any]] = {}


def warn_on_opening(source: Source, store: Store, is_new: bool) -> None:
    """`is_new` says that the store has just been made."""
    manifest = store.manifest
    reminder = _reminder(manifest)
    if is_new and manifest.problem_summary:
        warn(f"{manifest.name} has problems: {manifest.problem_summary}\n{_LISTS}")
    with once_for(store.path) as given:
        if is_new:
            given.add(reminder)
        if reminder:
            warn(reminder)
        source.warn_about(store)
        _warn_of_other_shares(source)


def _reminder(manifest: Manifest) -> str:
    """One line on what was left out or leaks, or "" if there is neither."""
    counts: Counter[str] = Counter()
    for number, kind, action in _COUNT.findall(manifest.problem_summary.partition("\n")[0]):
        counts[kind if kind in _WORDS else action] += int(number.replace(",", ""))
    parts = [f"{n:,} {words[n > 1]}" for key, words in _WORDS.items() if (n := counts[key])]
    return f"{manifest.name} has problems: {', '.join(parts)}. {_LISTS}" if parts else ""


def _warn_of_other_shares(source: Source) -> None:
    others = {**source.options, "validation_split": None, "data_dir": None, "on_error": None}
    way: dict[str, Any] = others.pop(SPLIT_OPTIONS, None) or {}
    identity = fingerprint.digest(source.kind, source.paths_by_split or others)
    shares = _shares_used.setdefault(identity, set())
    share = source.validation_split or 0
    if earlier := sorted(shares - {share}):
        warn(
            f"{source!r} was opened with validation_split={earlier[0] or None} and now with "
            f"{share or None}. Held-out examples of one leak into the train split of the other: "
            'use one value, as in load(..., split=["train", "validation"], validation_split=0.2).'
        )
    elif share:
        last, _ways_used[identity] = _ways_used.get(identity, way), way
        names = {name for name in {**last, **way} if last.get(name) != way.get(name)}
        if way.get("stable_split"):
            names -= {"exclude", "drop_duplicates"}
        if names:
            warn(
                f"{source!r} was opened before with another `{min(names)}`, so other examples were "
                "held out. Those of one may be in the train split of the other: take both splits "
                "from one load."
            )
    shares.add(share)
