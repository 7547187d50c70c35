"""What the rows of a side file give their examples: a label, a split, or nothing new."""

import re
from collections.abc import Collection, Iterable, Mapping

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


def adds_nothing(file: SideFile, labels: Mapping[str, str], splits: Mapping[str, str]) -> bool:
    """Whether a file only repeats these labels and splits, or only gives credits and sizes."""
    if _CREDITS.search(stem(file.name)) and not any(map(_LABEL_TITLE.search, file.header)):
        return True
    if not _repeats_splits(file, splits):
        return False
    further = _further_columns(file, labels)
    for position, column in further.items():
        is_few = len(set(column.values())) < min(len(column), 2 + len(column) // 2)
        if is_few or _LABEL_TITLE.search(file.title(position)):
            return False
    return not _may_be_boxes(further.values())


def confirms(file: SideFile, labels: Mapping[str, str]) -> bool:
    """Whether the first column that is titled for labels has these."""
    titled = (each for n, each in enumerate(file.columns) if _LABEL_TITLE.search(file.title(n)))
    cells = next(titled, {})
    return bool(cells) and all(_plain(c) == _plain(labels.get(n, "")) for n, c in cells.items())


def beside_the_labels(
    file: SideFile, labels: Mapping[str, str], splits: Mapping[str, str]
) -> list[str]:
    """Returns the titles of a table's further columns, unless it claims to give other labels."""
    if any(map(_LABEL_TITLE.search, file.header)):
        agrees = confirms(file, labels)
    else:
        is_plain = file.header and not _LABEL_TITLE.search(stem(file.name).lower())
        agrees = bool(is_plain) and file.examples <= labels.keys()
    further = _further_columns(file, labels) if agrees and _repeats_splits(file, splits) else {}
    return [] if _may_be_boxes(further.values()) else [*map(file.title, further)]


def _repeats_splits(file: SideFile, splits: Mapping[str, str]) -> bool:
    said = {} if file.is_of_both else splits_in(file)
    if any(splits.get(name, split) != split for name, split in said.items()):
        return False
    # Another list may be missing, which would have said what the rest are.
    return not ({*said.values()} == {*splits.values()} == {TRAIN} and len(said) < len(splits))


def _further_columns(file: SideFile, labels: Mapping[str, str]) -> dict[int, dict[str, str]]:
    """Returns by position the columns that are neither these labels, nor splits, nor credits."""
    classes, found = {_plain(label): label for label in set(labels.values())}, {}
    for position, column in enumerate(file.columns):
        pairs = {(labels.get(name), cell) for name, cell in column.items()}
        is_by_class = len(dict(pairs)) == len(pairs) and None not in dict(pairs)
        if is_by_class and all(classes.get(_plain(cell), own) == own for own, cell in pairs):
            continue
        if not (_are_splits(set(column.values())) or _CREDITS.search(file.title(position))):
            found[position] = column
    return found


def _may_be_boxes(columns: Iterable[Mapping[str, str]]) -> bool:
    return sum(all(re.fullmatch(r"[-\d.]+", c) for c in set(each.values())) for each in columns) > 3


def _are_splits(values: Collection[str]) -> bool:
    return len(values) > 1 and all(map(names.is_split, values))


def _plain(cell: str) -> str:
    cell = found[1] if (found := _BEFORE_A_BOX.fullmatch(cell)) else cell
    return re.sub(r"^0+(?=\d+$)|(?<=\d)\.0+$", "", cell.casefold()).replace("_", " ")
