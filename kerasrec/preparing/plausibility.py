"""Looks at all the labels together, as a person would, for signs that they were misread."""

import difflib
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from kerasrec.core.errors import OptionError, ambiguous, brief, listed
from kerasrec.features.feature import Feature
from kerasrec.features.labels import BLANKS, Label, folded, is_blank, is_missing_value, sorted_names
from kerasrec.features.multi_label import MultiLabel
from kerasrec.preparing.source import Source

# The kind and the message of a problem.
Finding = tuple[str, str]

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_THOUSANDS = r"[1-9][0-9]{0,2}([.,'\s][0-9]{3})+([.,][0-9]+)?"
_NUMBER = re.compile(rf"[-+\u2212]?({_THOUSANDS}|[0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?%?")
# No list of ids has one with a leading zero, or one twice.
_ONLY_A_NUMBER = re.compile(r"-.*|.*,0[0-9]+|([0-9]+),\1")
_TITLE_OF_CODES = re.compile(
    r"(class|category|code|topic|section|chapter|version|icd|diagnosis)[ _-]?(id|label|\d+)?$", re.I
)
_NUMBER_LIST = re.compile(r"[\[(][-+0-9.,eE\s]+[\])]")
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)", re.DOTALL)
# What sets a list apart from a name in brackets: several items, none, or a fraction.
_NO_NAME = re.compile(r"\S,?\s+\S|\S,\S|^\[]|^\[-?[0-9]*\.[0-9]*[1-9]")
_ORDINARY_WORDS = {"na", "none", "missing", "-"}
_SENTINEL = re.compile(r"-(1|9+|100)")
# Ratings in half stars have eleven values, and are classes as often as not.
_MOST_GRADES = 12
_MOST_COMPARED = 200
_SEPARATORS = "|;,+/ "
_PURPOSES = {
    "multilabel": "To read several labels for each example",
    "regression": "To read them as numbers, for regression",
    "classification": "To take each value as a class",
}


class Look(NamedTuple):
    """What labels seem to be, if not classes.

    Attributes:
        seen: That, in full sentences.
        tasks: The values of `task=` that would read them so.
        is_sure: Whether they can hardly be classes.
        is_plain: Whether they are surely for the one task in `tasks`.
        labels: Those that show it.
    """

    seen: str
    tasks: tuple[str, ...]
    is_sure: bool
    is_plain: bool = False
    labels: Sequence[str] = ()


def non_classes(
    counts: Mapping[Label, int], source: Source, feature: Feature
) -> dict[Label, Finding]:
    """The labels that stand for no one class, so that their examples are left out."""
    names, are_tags = _names_among(counts), isinstance(feature, MultiLabel)
    named = set(map(folded, source.named_classes))
    found: dict[Label, Finding] = {}
    for name, is_sure in _blanks(names, source.task_is_guessed or are_tags):
        if is_sure and folded(name) not in named:
            message = f"the label {name!r} marks a missing value. Fill it in, or if it is a class, "
            found[name] = "no label", f"{message}pass class_map={{{name!r}: {name!r}}}."
    sign, joined = _joined_labels(names) if source.task_is_guessed and not are_tags else ("", [])
    if _are_slips(joined, names) and not _are_names(sign, names):
        for name in (name for name in joined if folded(name) not in named):
            message = (
                f'the label {name!r} is several classes. Keep one, or pass task="multilabel". If '
                f"it is a class of its own, pass class_map={{{name!r}: {name!r}}}."
            )
            found[name] = "bad label", message
    return found


def doubts(counts: Mapping[Label, int], source: Source, feature: Feature) -> list[Finding]:
    """Notices about the labels that are left. Raises if a guessed task cannot be the right one."""
    names, are_tags = _names_among(counts), isinstance(feature, MultiLabel)
    named = set(map(folded, source.named_classes))
    found = [
        ("doubtful class", _blank_message(name))
        for name, _ in _blanks(names, source.task_is_guessed or are_tags)
        if folded(name) not in named
    ]
    if are_tags:
        return [*found, *_doubts_of_tags(names)]
    found += _likely_slips(names)
    # The user has said that these are classes.
    if source.options.get("task"):
        return found
    if not (look := other_task(names, title=source.label_title) or _too_many(counts)):
        return found
    if look.is_sure and source.task_is_guessed:
        remedy = "`label_column=` chooses another column, and `class_map=` groups the labels."
        raise question(source, f"{look.seen} {remedy}", [*look.tasks, "classification"])
    confirm = 'task="classification"' if source.task_is_guessed else "`class_names`"
    message = f"{look.seen} Each value was taken as a class; {confirm} confirms that."
    for task in look.tasks if source.task_is_guessed else ():
        message += f" {_PURPOSES[task]}: {source.load_line(task=task)}"
    return [*found, ("doubtful classes", message)]


def similar_classes(names: Sequence[str], source: Source) -> list[Finding]:
    """Notices of these classes in use, where declared lists spell one name in several ways.

    They are not merged, since a list may mean them: ImageNet has "cardigan" and "Cardigan".
    """
    declared = {*(source.plan.class_names or ()), *source.id_names.values()}
    spellings = defaultdict(list)
    for name in filter(declared.__contains__, names):
        spellings[folded(name)].append(name)
    named, found = set(source.named_classes), []
    for first, *others in spellings.values():
        if others and not named.issuperset([first, *others]):
            message = (
                f"{listed(others)} and {first!r} differ only in how they are written, but are "
                f"declared apart. Pass class_map={dict.fromkeys(others, first)!r} to join them, "
                "or list each in `class_names` to confirm."
            )
            found.append(("similar class names", message))
    return found


def question(source: Source, seen: str, tasks: Sequence[str]) -> OptionError:
    """The error that gives the line of `load` for each of these tasks."""
    readings = {_PURPOSES[task]: source.load_line(task=task) for task in tasks}
    return ambiguous(f"{source!r}: {seen}", readings)


def _doubts_of_tags(names: Counter[str]) -> Iterator[Finding]:
    """Tags are often many, rare and alike. But one that is made of others was not cut apart."""
    for sign in "|;,":
        parts = {name: name.split(sign) for name in names if sign in name}
        if joined := [n for n, own in parts.items() if all(p.strip() in names for p in own)]:
            message = (
                f"labels such as {listed(joined[:3])} were each taken as one class, but are made "
                f"of others. Give them apart; in a table, `label_separator` says where to cut."
            )
            yield "doubtful classes", message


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


def other_task(names: Counter[str], separators: str = _SEPARATORS, title: str = "") -> Look | None:
    """Tells from how often each label occurs, and their column's title, if they are no classes."""
    common = [name for name, _ in names.most_common() if len(name) > 9 or not is_blank(name)]
    numbers = [name for name in common if _NUMBER.fullmatch(name)]
    fractions = [name for name in numbers if not _INTEGER.fullmatch(folded(name))]
    lists = _as_lists(names, separators)
    if not fractions or len(numbers) < max(0.9 * len(common), 3):
        return lists
    seen = (
        f"The labels are {len(numbers):,} different numbers, such as {listed(fractions[:3])}, "
        "so they seem to be scores for regression."
    )
    only_numbers = sum(names[name] for name in fractions if _ONLY_A_NUMBER.fullmatch(name))
    if lists and all("," in n for n in fractions) and 50 * only_numbers <= names.total():
        # No number has the form of "1,4,7".
        if set(lists.labels) - set(numbers):
            return lists
        return Look(f"{seen} Or else: {lists.seen}", ("regression", "multilabel"), True)
    if 3 * len(numbers) <= names.total() and _are_codes(fractions, title):
        return Look(seen.replace("seem to be", "may be"), ("regression",), False)
    is_sure = len(numbers) > _MOST_GRADES or 2 * len(numbers) > max(names.total(), 6)
    is_sure &= 4 * len(fractions) >= len(numbers) or len(fractions) > _MOST_GRADES
    return Look(seen, ("regression",), is_sure, is_sure, fractions)


def _are_codes(fractions: Sequence[str], title: str) -> bool:
    """Whether they number classes, as the diagnosis 038.9 and the sections 1.9 to 1.11 do."""
    own = set(fractions)
    counts_past_nine = any(
        own.issuperset(f"{name[:-3]}.{n}" for n in (1, 9, 11)) and f"{name[:-3]}.09" not in own
        for name in fractions
        if name.endswith(".10")
    )
    is_padded = any(re.match(r"0[0-9]{2}", name) for name in fractions)
    return counts_past_nine or is_padded or bool(_TITLE_OF_CODES.search(title))


def _as_lists(names: Counter[str], separators: str) -> Look | None:
    separator, joined = _joined_labels(names, separators)
    if not joined:
        return None
    seen = (
        f"{len(joined):,} of the {len(names):,} different labels hold several classes, such as "
        f"{listed(joined[:3])}, so this seems to be multi-label data."
    )
    if separator and _are_names(separator, names):
        return Look(seen.replace("seems to be", "may be"), ("multilabel",), False)
    if separator:
        # The sign may be a part of names, unless most of what it sets apart comes again.
        cut = {name: name.split(separator) for name in names if separator in name}
        uses = Counter(part.strip() for name in names for part in name.split(separator))
        parts = [part.strip() for own in cut.values() for part in own]
        is_usual = 2 * sum(uses[part] > 1 for part in parts) >= len(parts) and separator not in "+/"
        return Look(seen, ("multilabel",), True, is_usual and not _are_slips(joined, names), joined)
    rows = [re.split(r"[,\s]+", n[1:-1].strip()) for n in names if _NUMBER_LIST.fullmatch(n)]
    if len(rows) < 0.9 * len(names) or len(set(map(len, rows))) > 1:
        return Look(seen, ("multilabel",), True, True, joined)
    seen = f"The labels are lists of {len(rows[0])} numbers each, such as {listed(joined[:3])}."
    items = {folded(item) for row in rows for item in row}
    if items <= {"0", "1"}:
        is_one_hot = all([*map(folded, row)].count("1") == 1 for row in rows)
        return Look(seen, ("multilabel",), True, not is_one_hot, joined)
    if all(map(_INTEGER.fullmatch, items)):
        return Look(seen, ("multilabel", "regression"), True)
    return Look(seen, ("regression",), True, True, joined)


def _are_names(separator: str, names: Counter[str]) -> bool:
    """Whether these are such as "Paris, Texas": they repeat, and are no more than their parts."""
    if separator != "," or any(re.search(r",\S", name) for name in names):
        return False
    parts = {part.strip() for name in names for part in name.split(",")}
    return len(names) <= len(parts) and 2 * len(names) <= names.total()


def _are_slips(joined: Sequence[str], names: Counter[str]) -> bool:
    return len(joined) < 10 and sum(names[name] for name in joined) * 50 <= names.total()


def _joined_labels(names: Counter[str], separators: str = _SEPARATORS) -> tuple[str, list[str]]:
    """The separator, or "" for brackets, and the labels that are lists, the commonest first."""
    common = [name for name, _ in names.most_common()]
    lists = [name for name in common if _LIST.fullmatch(name)]
    if 2 * len(lists) > len(names) and any(map(_NO_NAME.search, lists)):
        return "", [name for name in lists if "," in name] or lists
    for separator in separators:
        joined = joined_by(separator, common)
        if not joined:
            continue
        # Names such as "very good" and "Sci/Tech" are made of parts too, but never make many.
        parts = {part.strip() for name in common for part in name.split(separator)}
        if separator in "|;," or len(joined) >= max(len(parts - {""}), 10):
            return separator, joined
    return "", []


def joined_by(separator: str, names: Collection[str]) -> list[str]:
    """The names that are lists, with this separator, of parts that other names have too."""
    if not any(separator in name for name in names):
        return []
    parts = {n: [*filter(None, map(str.strip, n.split(separator)))] for n in names}
    uses = Counter(part for own in parts.values() for part in set(own))
    joined = [n for n, own in parts.items() if len(own) > 1 and all(uses[p] > 1 for p in own)]
    # In "red|car" each part keeps its place, as it does in a path through a tree of classes.
    firsts = {own[0] for own in parts.values() if own}
    return joined if any(firsts.intersection(parts[name][1:]) for name in joined) else []


def _too_many(counts: Mapping[Label, int]) -> Look | None:
    """As `other_task`, for labels that are too many to be classes."""
    total, some = sum(counts.values()), listed(sorted_names(map(str, list(counts)[:3])))
    numbers = [int(n) for n in map(str, counts) if _INTEGER.fullmatch(n)]
    are_numbers = len(numbers) == len(counts) > 0
    hint = "values for regression" if are_numbers else "names, ids or free text"
    tasks = ("regression",) if are_numbers else ()
    if any(re.search("[|;,]", str(label)) for label in counts):
        tasks = ("multilabel",)
    seen = f"There are {len(counts):,} different labels, such as {some}, for {total:,} examples"
    if total >= 20 and len(counts) > 0.8 * total:
        return Look(f"{seen}, so they seem to be {hint}.", tasks, True)
    if len(counts) >= 100 and statistics.median(counts.values()) <= 5:
        return Look(f"{seen}. Most have a handful at most, so they may be {hint}.", tasks, False)
    has_gaps = are_numbers and (min(numbers) > 1 or max(numbers) > 2 * len(numbers))
    if has_gaps and len(counts) >= 30:
        span = f"{brief(min(numbers))} to {brief(max(numbers))}"
        return Look(f"{seen}. They run from {span}, so they may be {hint}.", tasks, False)
    return None
