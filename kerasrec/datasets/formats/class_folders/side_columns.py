"""What the rows of a side file give their examples: a label, a split, or nothing new."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from kerasrec.core.paths import stem
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.formats.class_folders import names
from kerasrec.datasets.formats.class_folders.side_files import SideFile

_OF_A_MODEL = re.compile(r"submi|predict|preds?\b|result|error|wrong|misclass|output", re.I)
_LABEL_TITLE = re.compile(r"label|class|target|categor|species|breed|diagnos|score|rating|^y$")
_CREDITS = re.compile(
    r"author|credit|licen[cs]e|copyright|attribution|photographer|artist|creator|owner|user|url|"
    r"link|source|width|height|size|bytes|format|date|time|year|camera|hash|md5|sha\d|checksum",
    re.IGNORECASE,
)
# ImageNet's solutions follow each class with the corners of its box.
_BEFORE_A_BOX = re.compile(r"(\S+)(?: -?\d+){4}(?: .*)?")


def is_of_a_model(file: SideFile) -> bool:
    """Whether it holds a model's answers, or a competition's placeholders for them."""
    return bool(_OF_A_MODEL.search(stem(file.name)))


def has_boxes_in_cells(file: SideFile) -> bool:
    return any(map(_BEFORE_A_BOX.fullmatch, file.rows[0].cells))


def is_of_credits(file: SideFile) -> bool:
    return bool(file.header) and all(map(_CREDITS.search, file.header))


def codes_in(files: Iterable[SideFile], labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the class of each code, where a file gives codes to examples of known classes."""
    for file in files:
        for column in file.columns:
            pairs = {(cell, labels[name]) for name, cell in column.items() if name in labels}
            if 1 < len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
                return dict(pairs)
    return {}


def labels_in(
    file: SideFile, examples: Collection[str], classes: Collection[str], codes: Mapping[str, str]
) -> dict[str, str]:
    """Returns the labels that a file gives to these examples, if one column plainly has them."""
    known = {_plain(code): label for code, label in codes.items()} | {_plain(c): c for c in classes}
    found = []
    for position, column in enumerate(file.columns):
        cells = {name: cell for name, cell in column.items() if name in examples}
        values, is_titled = set(cells.values()), bool(_LABEL_TITLE.search(file.title(position)))
        if not cells or _are_splits(values) or _CREDITS.search(file.title(position)):
            continue
        if classes:
            fits = sum(_plain(cell) in known for cell in cells.values()) / len(cells)
            if fits >= (0.5 if is_titled or len(file.columns) == 1 else 0.9):
                found.append(((is_titled, fits, -position), cells))
        elif (is_titled or len(file.columns) == 1) and 1 < len(values) < len(cells):
            found.append(((is_titled, 1, -position), cells))
    cells = max(found, key=lambda each: each[0])[1] if found else {}
    return {name: known.get(_plain(cell), cell) for name, cell in cells.items()}


def splits_in(file: SideFile) -> dict[str, str]:
    """Returns the split of each example, from a column or else from the file's name."""
    for position, column in enumerate(file.columns):
        if _are_splits(set(column.values())) or file.title(position) == "split":
            splits = {
                cell: split_of(cell) or re.sub(r"\W+", "_", cell) for cell in {*column.values()}
            }
            if any(map(usual_split, splits.values())):
                return {name: splits[cell] for name, cell in column.items()}
    return dict.fromkeys(file.examples, file.split) if file.split else {}


def divisions(files: Sequence[SideFile], train: Collection[str]) -> list[list[SideFile]]:
    """Returns each set of lists that takes some of these examples out of train."""
    splits = {file.name: splits_in(file) for file in files}
    lists = [file for file in files if any(name in train for name in splits[file.name])]
    if any(not _is_of_both(file) and file.split == TRAIN for file in lists):
        lists = [file for file in lists if not _is_of_both(file)]
    families = defaultdict(list)
    for file in lists:
        families[re.sub(r"(?i)train(ing)?|test(ing)?|val(id(ation)?)?|dev", "", file.name)].append(
            file
        )

    def pairs(some: Iterable[SideFile]) -> set[tuple[str, str]]:
        return {pair for file in some for pair in splits[file.name].items()}

    whole = [some for some in families.values() if len({split for _, split in pairs(some)}) > 1]
    # A lone list counts only under a plain name, and not as "hard_test_cases.txt".
    plain = [file for file in lists if names.is_split(stem(file.name)) or _is_of_both(file)]
    joined = [f for f in lists if f in plain or any(f in some for some in whole)]
    found = [joined] if len(dict(every := pairs(joined))) == len(every) else whole or [joined]
    return [some for some in found if any(split != TRAIN for _, split in pairs(some))]


def adds_nothing(file: SideFile, labels: Mapping[str, str], splits: Mapping[str, str]) -> bool:
    """Whether a file only repeats these labels and splits, or only gives credits and sizes."""
    if _CREDITS.search(stem(file.name)) and not any(map(_LABEL_TITLE.search, file.header)):
        return True
    said = {} if _is_of_both(file) else splits_in(file)
    if any(splits.get(name, split) != split for name, split in said.items()):
        return False
    # Another list may be missing, which would have said what the rest are.
    if {*said.values()} == {*splits.values()} == {TRAIN} and len(said) < len(splits):
        return False
    classes, measures = {_plain(label): label for label in set(labels.values())}, 0
    for position, column in enumerate(file.columns):
        values, title = set(column.values()), file.title(position)
        pairs = {(labels.get(name), cell) for name, cell in column.items()}
        is_by_class = len(dict(pairs)) == len(pairs) and None not in dict(pairs)
        if is_by_class and all(classes.get(_plain(cell), own) == own for own, cell in pairs):
            continue
        if _are_splits(values) or _CREDITS.search(title):
            continue
        if _LABEL_TITLE.search(title) or len(values) < min(len(column), 2 + len(column) // 2):
            return False
        measures += all(re.fullmatch(r"[-\d.]+", value) for value in values)
    return measures < 4


def _is_of_both(file: SideFile) -> bool:
    return bool(re.search(r"train[ _-]?val", stem(file.name), re.IGNORECASE))


def _are_splits(values: Collection[str]) -> bool:
    return len(values) > 1 and all(map(names.is_split, values))


def _plain(cell: str) -> str:
    cell = found[1] if (found := _BEFORE_A_BOX.fullmatch(cell)) else cell
    return re.sub(r"^0+(?=\d+$)|(?<=\d)\.0+$", "", cell.casefold()).replace("_", " ")
