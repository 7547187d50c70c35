"""Names for files and folders that are safe on every system, and that no two share."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import xxhash

from kerasrec.core.file_names import is_device
from kerasrec.core.paths import is_hidden
from kerasrec.core.signatures import has_image_suffix
from kerasrec.datasets.image_matching import bare_name

# Beside what file systems refuse: what ends a line, and what XML cannot hold.
NOT_IN_A_LINE = r"\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff"
_UNSAFE = re.compile(rf'[{NOT_IN_A_LINE}<>:"|?*/\\]|^[\s.]|[\s.]$')
_LONGEST_NAME = 200


def safe(name: str) -> str:
    name = name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
    name = _UNSAFE.sub("_", name)
    return f"_{name}" if not name or is_hidden(name) or is_device(name) else name


def file_name_in(example_id: str) -> str:
    """The name of the file that an id ends in. An id such as "a.csv:7" is taken whole."""
    last = re.split(r"[\\/]", example_id)[-1]
    if has_image_suffix(last) or last.lower().endswith(".txt"):
        # A combination puts its part's name and a colon first.
        return re.sub(r"^([A-Za-z_][\w.+-]*:)+(?=\w[^:]*$)", "", last)
    return re.sub(r"[^\w-]+", "_", last)


def name_in_record(example: Mapping[str, Any]) -> str:
    """The image file that an Object Detection API record names, whose id is only its place."""
    name = example.get("filename")
    is_named = isinstance(name, str) and has_image_suffix(name)
    return str(name) if is_named and not has_image_suffix(example["id"]) else ""


class Names:
    """Gives each name once, whatever its letter case, accents or suffix of an image."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        # Hashes, as there is one for each example.
        self._taken = {*map(_key, reserved)}
        self._copies = Counter[int]()

    def take(self, wanted: str) -> str:
        name = base = safe(wanted)
        while (key := _key(name)) in self._taken:
            self._copies[_key(base)] += 1
            name = f"{base}-{self._copies[_key(base)] + 1}"
        self._taken.add(key)
        return name


def _key(name: str) -> int:
    return xxhash.xxh3_64_intdigest(bare_name(name).encode())
