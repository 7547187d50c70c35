"""Lists that take some examples of the class folders out of train."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kerasrec.core.errors import listed
from kerasrec.core.paths import Listing, stem
from kerasrec.core.splits import TRAIN
from kerasrec.datasets.formats.class_folders import names, side_columns
from kerasrec.datasets.formats.class_folders.findings import Doubt, Findings, Group, Notice
from kerasrec.datasets.formats.class_folders.side_files import SideFile


def choose(
    files: Sequence[SideFile], train: set[str], listing: Listing, findings: Findings
) -> list[SideFile]:
    """Returns the one set of lists that divides train, or none if there are several."""
    found = [file for file in files if not side_columns.is_of_a_model(file)]
    divisions = _divisions(found, train)
    if len(divisions) < 2:
        return divisions[0] if divisions else []
    seen = f"has {len(divisions)} sets of lists that divide it into splits in different ways."
    findings.doubts.append(_choice("several sets of split lists", seen, divisions, listing))
    return []


def divide(
    groups: Sequence[Group], train: set[str], lists: Sequence[SideFile], findings: Findings
) -> list[Group]:
    """Moves each example of train to the split that lists it."""
    splits: dict[str, list[str]] = defaultdict(list)
    for file in lists:
        findings.follow(file)
        for name, split in side_columns.splits_in(file).items():
            splits[name] += [split] if split not in splits[name] else []
    findings.sentences.append(f"The splits follow {listed((file.name for file in lists), 4)}.")
    if twice := sorted(name for name, some in splits.items() if len(some) > 1):
        message = (
            f"{len(twice):,} files are listed for several splits, and were kept out of train: "
            f"{listed(twice, 2)}. List each once."
        )
        findings.notices.append(Notice(lists[0].name, "listed in several splits", message))
    has_train = any(TRAIN in some for some in splits.values())
    unlisted = train - splits.keys() if has_train else set()
    if unlisted:
        findings.passed_over["that no split list names"] += unlisted
        message = (
            f"no split list names {len(unlisted):,} files, so they were not read: "
            f"{listed(sorted(unlisted), 2)}. To read them, add them to a list."
        )
        findings.notices.append(Notice(lists[0].name, "in no split", message))
    moved: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for group in groups:
        for name, label in group.labels.items():
            if name not in unlisted:
                some = splits.get(name, ()) if name in train else ()
                split = next((each for each in some if each != TRAIN), group.split)
                moved[group.prefix, split][name] = label
    return [Group(*key, labels) for key, labels in moved.items()]


def families(lists: Sequence[SideFile]) -> list[list[SideFile]]:
    """Groups the lists whose names differ only in the split."""
    if any(not file.is_of_both and file.split == TRAIN for file in lists):
        lists = [file for file in lists if not file.is_of_both]
    found = defaultdict(list)
    for file in lists:
        found[re.sub(r"(?i)train(ing)?|test(ing)?|val(id(ation)?)?|dev", "", file.name)].append(
            file
        )
    return [*found.values()]


def about_labels(files: Sequence[SideFile], listing: Listing) -> Iterator[Doubt]:
    """Yields a doubt if sets of lists give the same examples different classes."""
    labels = {f.name: side_columns.labels_in(f, f.examples, (), {}) for f in files if f.split}
    sets = families([file for file in files if labels.get(file.name)])
    given = [{n: label for f in some for n, label in labels[f.name].items()} for some in sets]
    # Codes and names of the same classes differ in no more than their spelling.
    pairs = ({(given[0][n], each[n]) for n in each.keys() & given[0].keys()} for each in given)
    if any(
        len(each) > min(map(len, map(set, zip(*each, strict=True))), default=0) for each in pairs
    ):
        seen = f"has {len(sets)} sets of lists that give it different labels."
        yield _choice("several sets of labels", seen, sets, listing)


def _choice(kind: str, seen: str, sets: Sequence[Sequence[SideFile]], listing: Listing) -> Doubt:
    readings: dict[str, dict[str, object]] = {
        f"To follow {listed((f.name for f in some), 3)}": {
            "split_lists": [listing.full(file.name) for file in some]
        }
        for some in sets
    }
    return Doubt(kind, seen, readings, files=[file.name for some in sets for file in some])


def _divisions(files: Sequence[SideFile], train: Collection[str]) -> list[list[SideFile]]:
    """Returns each set of lists that takes some of these examples out of train."""
    splits = {file.name: side_columns.splits_in(file) for file in files}
    lists = [file for file in files if any(name in train for name in splits[file.name])]
    sets = families(lists)
    lists = [file for file in lists if any(file in some for some in sets)]

    def pairs(some: Iterable[SideFile]) -> set[tuple[str, str]]:
        return {pair for file in some for pair in splits[file.name].items()}

    whole = [some for some in sets if len({split for _, split in pairs(some)}) > 1]
    # A lone list counts only under a plain name, and not as "hard_test_cases.txt".
    plain = [file for file in lists if names.is_split(stem(file.name)) or file.is_of_both]
    joined = [f for f in lists if f in plain or any(f in some for some in whole)]
    found = [joined] if len(dict(every := pairs(joined))) == len(every) else whole or [joined]
    return [some for some in found if any(split != TRAIN for _, split in pairs(some))]
