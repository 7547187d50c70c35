"""Labels in the names of files, as in cat.12.jpg or Abyssinian_12.jpg."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.class_folders import names

_LABEL = r"(class[ _-]?\d+(?=\D)|[^\W\d_](?:(?:[^\W\d]|[ '-])*[^\W\d_])?)"
# Roboflow appends the old suffix and a hash.
_END = r"(?:_[a-z]+\.rf\.\w+)?(?:\.[A-Za-z]\w*)?"
_BEFORE_SERIAL = re.compile(rf"{_LABEL}[ ._-]*\(?\d+\)?(?:[_-]\d+)*{_END}")
_SERIAL = r"(?i:(?:img|image|photo|pic)[ _-]?)?\d+"
_AFTER_SERIAL = re.compile(rf"{_SERIAL}[ ._-]{_LABEL}\.[A-Za-z]\w*")
_NUMBER_FIRST = re.compile(r"([0-9]{1,6})[ ._-][0-9]")
_SAMPLE = 100


def label_in(name: str) -> str | None:
    """Returns the word that a file's name has beside its serial number."""
    file = name.rpartition("/")[2]
    found = _BEFORE_SERIAL.fullmatch(file) or _AFTER_SERIAL.fullmatch(file)
    return found[1] if found else None


def leading_numbers(examples: Sequence[str]) -> dict[str, str]:
    """Returns the 3 of each name like 3_120.jpg, where such numbers recur as classes would."""
    matches = {name: _NUMBER_FIRST.match(name.rpartition("/")[2]) for name in examples}
    found = {name: match[1] for name, match in matches.items() if match}
    count = len(set(found.values()))
    return found if len(found) >= 0.9 * len(examples) and 1 < count <= len(found) / 2 else {}


def plain_labels(examples: Sequence[str]) -> set[str]:
    """Returns the classes that nearly all these files are named for, or none if they are not."""
    sample = [*map(label_in, examples[:: len(examples) // _SAMPLE + 1])]
    if 2 * sum(bool(label and not names.is_camera_name(label)) for label in sample) <= len(sample):
        return set()
    counts = Counter(filter(None, map(label_in, examples)))
    labels = {label for label in counts if not names.is_camera_name(label)}
    size = sum(counts[label] for label in labels)
    is_plain = (
        len({label.lower() for label in labels}) > 1
        and size >= 0.9 * len(examples)
        and size >= 2 * len(labels)
        # One odd name among many that are alike is no second class.
        and (size < 10 or sorted(counts[label] for label in labels)[-2] > 1)
        and not _are_groups(labels)
        and not _are_views(examples)
    )
    return labels if is_plain else set()


def crossing_labels(by_class: Mapping[str, Sequence[str]]) -> set[str]:
    """Returns the labels of file names if they cut across these classes, and could replace them."""
    labels = plain_labels([name for some in by_class.values() for name in some])
    inside = [labels.intersection(map(label_in, some)) for some in by_class.values()]
    counts = Counter(label for own in inside for label in own)
    crosses = 2 * sum(count > 1 for count in counts.values()) > len(counts) and all(
        len(own) > 1 for own in inside
    )
    is_new = {*map(str.casefold, labels)}.isdisjoint(map(str.casefold, by_class))
    return (
        labels if crosses and is_new and names.class_level(by_class, labels) != "outer" else set()
    )


def misfiled(labels: Mapping[str, str], classes: Collection[str]) -> list[str]:
    """Returns the files that are named for another class, where files are named for classes."""
    known = set(map(str.casefold, classes))

    def class_in(name: str) -> str | None:
        label = (label_in(name) or "").casefold()
        return label if label in known else None

    sample = [*labels][:: len(labels) // 10 + 1]
    if 2 * sum(bool(class_in(name)) for name in sample) <= len(sample):
        return []
    return [name for name, own in labels.items() if class_in(name) not in (None, own.casefold())]


def _are_groups(labels: Collection[str]) -> bool:
    """Whether they are splits, or settings such as "left" and "right"."""
    are_splits = len(set(filter(None, map(split_of, labels)))) > 1
    return are_splits or 2 * sum(len(n) > 1 and names.is_setting(n) for n in labels) > len(labels)


def _are_views(examples: Sequence[str]) -> bool:
    """Whether each number comes with several words, as in 7_flair.png and 7_dwi.png."""
    serials = [
        found[0]
        for name in examples
        if (found := re.search(rf"(^|.*/){_SERIAL}(?=[ ._-][^/]*$)", name))
    ]
    return 2 * len(serials) > len(examples) and 2 * len(set(serials)) <= len(serials)
