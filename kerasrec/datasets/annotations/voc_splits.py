"""The lists that divide a Pascal VOC dataset into splits."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from kerasrec.core import files
from kerasrec.core.paths import is_hidden
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.datasets.annotations.detection_files import (
    common_folder,
    is_image,
    numbered_lines,
    stem,
    steps,
)

_BOTH = "trainval"


class Entry(NamedTuple):
    """An XML file. If a list names one that is not there, `where` is the list's line."""

    xml: str
    where: str = ""


def lists_of(root: str) -> list[str]:
    """The list files of a dataset's folder, less those that repeat another for one class."""
    for folder in (os.path.join(root, "ImageSets", "Main"), os.path.join(root, "ImageSets"), root):
        names = [n for n in files.children(folder) if n.lower().endswith(".txt")]
        by_stem = {stem(name).lower(): name for name in names if not is_hidden(name)}
        if folder == root:
            chosen = [each for each in by_stem if usual_split(each) or each == _BOTH]
        else:
            chosen = [
                each
                for each in by_stem
                if "_" not in each or each.rpartition("_")[2] not in by_stem
            ]
        if chosen:
            return [os.path.join(folder, by_stem[each]) for each in chosen]
    return []


def divide(lists: Sequence[str], xmls: Sequence[str]) -> dict[str, list[Entry]]:
    """The entries of each split. A list that only repeats others is no split."""
    by_name = _by_name(xmls)
    found: dict[str, dict[str, Entry]] = {}
    for path in lists:
        last_word = stem(path).lower().rpartition("_")[2]
        name = _BOTH if last_word == _BOTH else usual_split(last_word)
        entries = found.setdefault(name or re.sub(r"[^\w-]", "_", stem(path), flags=re.A), {})
        for number, line in numbered_lines(path):
            xml = _named(line, by_name)
            entries.setdefault(xml or line, Entry(xml) if xml else Entry(line, f"{path}:{number}"))

    splits = {name: entries for name, entries in found.items() if usual_split(name) and entries}
    taken = {key for entries in splits.values() for key in entries}
    rest = {key: entry for key, entry in found.pop(_BOTH, {}).items() if key not in taken}
    lacking = [name for name in (TRAIN, VALIDATION) if name not in splits]
    if rest and lacking:
        splits[lacking[0]] = rest
        taken |= rest.keys()
    others = {name: entries for name, entries in found.items() if not usual_split(name)}
    for name, entries in others.items():
        if entries and taken.isdisjoint(entries):
            is_main = TRAIN not in splits and (name == "default" or len(others) == 1)
            splits[TRAIN if is_main else name] = entries
    return {name: list(entries.values()) for name, entries in splits.items()}


def _by_name(xmls: Sequence[str]) -> dict[str, str]:
    """Each file by every ending of its path that only it has, without the suffix."""
    start = len(common_folder(xmls))
    found: dict[str, str] = {}
    for xml in xmls:
        own = steps(xml[: -len(".xml")])
        for first in range(len(own)):
            name = "/".join(own[first:])
            found[name] = "" if name in found else xml
    return found | {"/".join(steps(xml[start : -len(".xml")])): xml for xml in xmls}


def _named(line: str, by_name: dict[str, str]) -> str | None:
    # A line is an id or a path, perhaps followed by a class's flag or by a second path.
    if by_name.get(line):
        return by_name[line]
    for text in (line, re.sub(r"\s+-?[01]$", "", line), line.split()[-1]):
        has_suffix = is_image(text) or text.lower().endswith(".xml")
        if text != line and not has_suffix and not line.startswith(text):
            continue
        own = steps(os.path.splitext(text)[0] if has_suffix else text)
        for first in range(len(own) if has_suffix else 1):
            if xml := by_name.get("/".join(own[first:])):
                return xml
    return None
