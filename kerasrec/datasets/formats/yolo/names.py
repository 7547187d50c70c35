"""The class names of YOLO datasets, whose ids mean the same only where their lists agree."""

import os
from collections.abc import Iterable, Mapping, Sequence

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import OptionError
from kerasrec.datasets.accounting import names_image_files
from kerasrec.datasets.annotation_files import Unreadable, numbered_lines
from kerasrec.datasets.formats.yolo.locating import is_within

NAMES_FILES = ("classes.txt", "_darknet.labels", "_classes.txt", "labels.txt", "names.txt")
# Lists of names by the file that gives them.
Lists = Mapping[str, Sequence[str]]


def read_names(path: str) -> list[str]:
    lines = numbered_lines(path, comments=False)
    if lines and lines[-1][0] - lines[0][0] >= len(lines):
        cause = "a blank line lies between the names, so their ids are unclear. Remove or fill it."
        raise Unreadable(path, cause)
    return [line for _, line in lines]


def names_files(folders: Iterable[str]) -> list[str]:
    """Returns the files of class names in these folders. A labels.txt may label images instead."""
    found = [
        slashed.join(folder, name)
        for folder in dict.fromkeys(folders)
        for name in files.children(folder)
        if name.lower() in NAMES_FILES or (name.endswith(".names") and not paths.is_hidden(name))
    ]
    return [path for path in found if not names_image_files(path)]


def placeholders(count: int) -> list[str]:
    return [f"class_{number}" for number in range(count)]


def one_list(found: Lists) -> list[str] | None:
    """Returns the longest list, if the rest agree with it: labelImg adds names as they are met."""
    longest = max(found, key=lambda path: len(found[path]), default=None)
    if longest is None:
        return None
    for path, names in found.items():
        if list(names) != list(found[longest][: len(names)]):
            raise OptionError(
                f"{path} and {longest} give different class names. Pass the right ones as "
                "class_names=, or load the datasets one at a time."
            )
    return list(found[longest]) or None


def by_folder(found: Lists, label_folders: Iterable[str]) -> dict[str, list[str] | None]:
    """The names for each folder of one dataset's labels, or None where it has no true ones."""
    above = {
        folder: [path for path in found if is_within(folder, os.path.dirname(path))] or list(found)
        for folder in label_folders
    }
    nearest = {f: max(map(os.path.dirname, own), key=len, default="") for f, own in above.items()}
    # Lists that all the labels share are rivals. Where each split has its own, that one holds.
    is_own = len(set(nearest.values())) > 1
    result = {}
    for folder, own in above.items():
        chosen = [path for path in own if not is_own or os.path.dirname(path) == nearest[folder]]
        names = one_list({path: found[path] for path in chosen})
        result[folder] = names if names and names != placeholders(len(names)) else None
    return result
