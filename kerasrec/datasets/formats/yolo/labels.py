"""Where the label file of an image lies."""

import functools
import os
import re

from kerasrec.core import files, slashed
from kerasrec.core.paths import is_hidden, stem

_LAST_IMAGES_FOLDER = re.compile(r"(.*[\\/])(?:jpeg)?images((?:[\\/].*)?)", re.I)


class LabelFiles:
    """Finds label files, listing each folder once."""

    def __init__(self) -> None:
        self.in_folder = functools.cache(_text_files)
        self.folders_for = functools.cache(_label_folders)

    def of(self, image: str) -> str | None:
        for folder in self.folders_for(os.path.dirname(image)):
            found = self.in_folder(folder)
            if label := found.get(stem(image)) or found.get(os.path.basename(image)):
                return label
        return None


def _label_folders(image_folder: str) -> list[str]:
    """Labels lie in `labels` in place of the last `images`, beside the images, or just below."""
    folders = [image_folder, slashed.join(image_folder, "labels")]
    if match := _LAST_IMAGES_FOLDER.fullmatch(image_folder):
        names = [name for name in files.children(match[1]) if name.lower() == "labels"]
        folders[:0] = [match[1] + name + match[2] for name in names]
    return folders


def _text_files(folder: str) -> dict[str, str]:
    names = [n for n in files.children(folder) if n.lower().endswith(".txt") and not is_hidden(n)]
    return {stem(name): slashed.join(folder, name) for name in names}
