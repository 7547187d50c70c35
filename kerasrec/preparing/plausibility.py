"""Looks at all the labels together, as a person would, for signs that they were misread."""

import difflib
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping

from kerasrec.core.errors import ambiguous, brief, listed
from kerasrec.features.labels import BLANKS, Label, folded, is_missing_value, sorted_names
from kerasrec.preparing.source import Source

# The kind and the message of a problem.
Finding = tuple[str, str]

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?%?")
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)", re.DOTALL)
_ORDINARY_WORDS = {"na", "none", "missing", "-"}
_SENTINEL = re.compile(r"-(1|9+|100)")
# Ratings in half stars have eleven values, and are classes as often as not.
_MOST_GRADES = 12
_MOST_COMPARED = 200


def non_classes(counts: Mapping[Label, int], source: Source) -> dict[Label, Finding]:
    """The labels that stand for no one class, so that their examples are left out."""
    names = _names_among(counts)
    named = set(map(folded, source.named_classes))
    found: dict[Label, Finding] = {}
    for name, is_sure in _blanks(names, source.task_is_guessed):
        if is_sure and folded(name) not in named:
            message = f"the label {name!r} marks a missing value. Fill it in, or if it is a class, "
            found[name] = "no label", f"{message}pass class_map={{{name!r}: {name!r}}}."
    joined = _joined_labels(names) if source.task_is_guessed else []
    if sum(names[name] for name in joined) * 50 <= names.total():
        for name in (name for name in joined if folded(name) not in named):
            message = f"the label {name!r} is several classes. Keep one, or if it is a class of "
            found[name] = "bad label", f"{message}its own, pass class_map={{{name!r}: {name!r}}}."
    return found


def doubts(counts: Mapping[Label, int], source: Source) -> list[Finding]:
    """Notices about the labels that are left. Raises if a guessed task cannot be the right one."""
    names = _names_among(counts)
    named = set(map(folded, source.named_classes))
    found = [
        ("doubtful class", _blank_message(name))
        for name, _ in _blanks(names, source.task_is_guessed)
        if folded(name) not in named
    ]
    found += _likely_slips(names)
    # The user has said that these are classes.
    if source.options.get("task"):
        return found
    seen, is_sure = _other_task(names) or _too_many(counts) or ("", False)
    if seen and is_sure and source.task_is_guessed:
        line = source.load_line(task="classification")
        remedy = (
            "Choose another column with `label_column=`, or group the labels with `class_map=`."
        )
        raise ambiguous(f"{source!r}: {seen} {remedy}", {"To take each value as a class": line})
    confirm = 'task="classification"' if source.task_is_guessed else "`class_names`"
    message = f"{seen} Each value was taken as a class; {confirm} confirms that."
    return [*found, ("doubtful classes", message)] if seen else found


def _names_among(counts: Mapping[Label, int]) -> Counter[str]:
    return Counter({name: count for name, count in counts.items() if isinstance(name, str)})


def _blank_message(name: str) -> str:
    return (
        f"{name!r} was taken as a class, but it often marks a missing value. Pass "
        f"class_map={{{name!r}: None}} to leave it out, or {{{name!r}: {name!r}}} to confirm."
    )


def _blanks(names: Counter[str], are_cells: bool) -> Iterator[tuple[str, bool]]:
    """Yields the labels that may mark a missing value, each with whether it surely does."""
    short = (name for name in names if len(name) < 10)
    odd = [n for n in short if is_missing_value(n) or folded(n) in BLANKS or _is_sentinel(n)]
    others = {name: count for name, count in names.items() if name not in odd} if odd else {}
    if not others:
        return
    usual, are_numbers = statistics.median(others.values()), all(map(_NUMBER.fullmatch, others))
    for name in odd:
        word, is_rare = folded(name), 4 * names[name] <= usual
        if _is_sentinel(name) and are_numbers:
            if len(others) < 2 or any(each.startswith("-") for each in others):
                continue
            # -1, 0 and 1 are the usual classes of sentiment.
            is_scale = word == "-1" and set(map(folded, others)) == {"0", "1"}
            if is_rare or (not is_scale and names[name] > 1):
                yield name, 20 * names[name] <= usual if is_scale else is_rare
        elif word == "nan":
            # It is also a bread, and the code of a language.
            if is_rare or are_numbers or len(others) <= _MOST_GRADES:
                yield name, is_rare or are_numbers or are_cells
        elif is_missing_value(name) or (are_numbers and are_cells and len(others) > 1):
            yield name, is_missing_value(name) or is_rare or word not in _ORDINARY_WORDS
        elif are_cells and (is_rare or word not in _ORDINARY_WORDS):
            is_alone = 20 * names[name] <= min(others.values())
            yield name, is_alone if word in _ORDINARY_WORDS else is_rare


def _is_sentinel(name: str) -> bool:
    return bool(_SENTINEL.fullmatch(folded(name)))


def _likely_slips(names: Counter[str]) -> Iterator[Finding]:
    """A very rare name that is nearly a common one."""
    if len(names) > _MOST_COMPARED:
        return
    for name, count in names.items():
        common = {folded(other): other for other, n in names.items() if n >= 20 * count}
        word = folded(name)
        if _INTEGER.fullmatch(word):
            near = [other for other in common if other.lstrip("0") == word.lstrip("0")]
        else:
            # Names that differ in a digit are numbered, not misspelt.
            alike = (o for o in common if re.sub(r"\D", "", o) == re.sub(r"\D", "", word))
            near = difflib.get_close_matches(word[:100], [*alike], 1, 0.85)
        if near and word not in common:
            other = common[near[0]]
            yield (
                "doubtful class",
                f"the rare {name!r} is nearly the common {other!r}. If it is "
                f"a slip, correct it or pass class_map={{{name!r}: {other!r}}}.",
            )


def _other_task(names: Counter[str]) -> tuple[str, bool] | None:
    """What the labels seem to be if not classes, and whether that is beyond doubt."""
    common = [name for name, _ in names.most_common()]
    numbers = [name for name in common if _NUMBER.fullmatch(name)]
    fractions = [name for name in numbers if not _INTEGER.fullmatch(folded(name))]
    joined = _joined_labels(names)
    several = f"{len(joined):,} of the {len(names):,} different labels hold several classes"
    several += f", such as {listed(joined[:3])}, so this seems to be multi-label data"
    if fractions and len(numbers) >= 0.9 * len(names) and len(numbers) > 2:
        is_sure = len(numbers) > _MOST_GRADES or 2 * len(numbers) > max(names.total(), 6)
        seen = (
            f"The labels are {len(numbers):,} different numbers, such as {listed(fractions[:3])}, "
            "so they seem to be scores for regression"
        )
        if all("," in name for name in fractions) and joined:
            return f"{seen}. Or else {several}.", True
        return f"{seen}.", is_sure and 4 * len(fractions) >= len(numbers)
    return (f"{several}.", True) if joined else None


def _joined_labels(names: Counter[str]) -> list[str]:
    """The labels that are lists of others, the commonest first."""
    common = [name for name, _ in names.most_common()]
    lists = [name for name in common if _LIST.fullmatch(name)]
    if 2 * len(lists) > len(names) and any(re.search(r"\S,?\s+\S|\S,\S", n) for n in lists):
        return [name for name in lists if "," in name] or lists
    for separator in "|;,+/ ":
        if not any(separator in name for name in common):
            continue
        parts = {n: [*filter(None, map(str.strip, n.split(separator)))] for n in common}
        uses = Counter(part for own in parts.values() for part in set(own))
        joined = [n for n, own in parts.items() if len(own) > 1 and all(uses[p] > 1 for p in own)]
        # In "red|car" each part keeps its place, as it does in a path through a tree of classes.
        firsts = {own[0] for own in parts.values() if own}
        moves = any(firsts.intersection(parts[name][1:]) for name in joined)
        # Names such as "very good" and "Sci/Tech" are made of parts too, but never make many.
        if moves and (separator in "|;," or len(joined) >= max(len(uses), 10)):
            return joined
    return []


def _too_many(counts: Mapping[Label, int]) -> tuple[str, bool] | None:
    """As `_other_task`, for labels that are too many to be classes."""
    total, some = sum(counts.values()), listed(sorted_names(map(str, list(counts)[:3])))
    numbers = [int(n) for n in map(str, counts) if _INTEGER.fullmatch(n)]
    are_numbers = len(numbers) == len(counts) > 0
    hint = "values for regression" if are_numbers else "names, ids or free text"
    seen = f"There are {len(counts):,} different labels, such as {some}, for {total:,} examples"
    if total >= 20 and len(counts) > 0.8 * total:
        return f"{seen}, so they seem to be {hint}.", True
    if len(counts) >= 100 and statistics.median(counts.values()) <= 5:
        return f"{seen}. Most have a handful at most, so they may be {hint}.", False
    has_gaps = are_numbers and (min(numbers) > 1 or max(numbers) > 2 * len(numbers))
    if has_gaps and len(counts) >= 30:
        span = f"{brief(min(numbers))} to {brief(max(numbers))}"
        return f"{seen}. They run from {span}, so they may be {hint}.", False
    return None
