"""The names of splits, and which split the name of a file or a folder stands for."""

import re

from kerasrec.core.errors import OptionError, brief

TRAIN, VALIDATION, TEST = "train", "validation", "test"

_USUAL_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")


def usual_split(word: str) -> str | None:
    """Returns the usual spelling of a word such as "val", or None if it is no word for a split."""
    return _USUAL_NAMES.get(word.strip().lower())


def split_name(name: object) -> str:
    """Returns the one name under which a split is stored, and refuses one that cannot be."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII):
        raise OptionError(f"A split's name is letters, digits, _ and -. Received: {brief(name)}.")
    return usual_split(name) or name


def split_of(*names: str, whole: bool = False) -> str | None:
    """Reads a split from the first of these names of files or folders that stands for one.

    Args:
        *names: For a path, give its steps in the order in which they should count.
        whole: Whether only a number may follow the split's word, as in "train2017". Otherwise
            any of a name's words counts, as in "seg_train", unless another names another split.
    """
    for name in names:
        words = [name.rstrip("0123456789_- ")] if whole else _WORD.findall(name)
        if len(found := set(filter(None, map(usual_split, words)))) == 1:
            return found.pop()
    return None
