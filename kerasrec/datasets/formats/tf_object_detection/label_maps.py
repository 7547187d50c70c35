"""The classes of the API's records: from label maps, or from the records' own ids and texts."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.formats.tf_object_detection.configs import parse
from kerasrec.datasets.record_source import RecordSource


@dataclasses.dataclass
class Classes:
    """Class names in the order of their ids, and the ways in which records refer to them.

    Attributes:
        path: The label map, if they come from one.
        merged: A message for each item that repeats the id or the name of another.
    """

    ids: dict[str, int | None] = dataclasses.field(default_factory=dict)
    by_id: dict[int, str] = dataclasses.field(default_factory=dict)
    by_text: dict[str, str] = dataclasses.field(default_factory=dict)
    path: str = dataclasses.field(default="", compare=False)
    merged: list[str] = dataclasses.field(default_factory=list, compare=False)

    def add(self, name: str, number: int | None, texts: Iterable[str]) -> None:
        self.ids.setdefault(name, number)
        if number is not None:
            self.by_id.setdefault(number, name)
        for text in filter(None, texts):
            self.by_text.setdefault(text, name)


def label_maps_near(source: RecordSource) -> list[str]:
    """Finds the .pbtxt files among or beside the records that hold `item` blocks."""
    paths = source.companions(r"(?!graph\.).*\.pbtxt|label_?map\.txt")
    return [path for path in paths if re.search(r"\bitem\s*:?\s*[{<\[]", preview(path))]


def classes_of_label_map(path: str) -> Classes:
    """Display names are preferred; items that share an id or a name are one class."""
    label_map, unknown = parse(path, "LabelMap")
    if strays := [name[0] for name in unknown if len(name) == 1]:
        raise DataError(
            f"{path}: a label map has only `item` blocks, but this has {listed(strays)}."
        )
    if ("item", "item") in unknown:
        raise DataError(f"{path}: an `item` lies inside another. Close each before the next.")
    if not label_map.item:
        raise DataError(f"{path} has no `item`, so it is no label map. Pass one as `label_map=`.")
    entries = dict.fromkeys(entry for item in label_map.item for entry in _entries(item, path))
    shown, classes = Counter(display for _, _, display in entries), Classes(path=path)
    for number, name, display in sorted(entries, key=lambda entry: entry[0]):
        if number or "background" not in (name.lower(), display.lower()):
            own = display if display and (shown[display] == 1 or not name) else name
            joined = classes.by_id.get(number) or classes.by_text.get(name) or own
            if joined in classes.ids:
                classes.merged.append(
                    f"{brief(own)} with id {number} and {brief(joined)} with id "
                    f"{classes.ids[joined]} share an id or a name, so they were read as the one "
                    f"class {brief(joined)}. If they are two, give each its own id and name."
                )
            classes.add(joined, number, (name, display))
    return classes


def _entries(item: Any, path: str) -> Iterator[tuple[int, str, str]]:
    """Yields the id, name and display name of each class. People write several in one item."""
    ids, names, displays = columns = [[*item.id], [*item.name], [*item.display_name]]
    if not all(isinstance(each, str) for each in names + displays):
        raise DataError(f"{path}: the name of id {listed(ids)} is not UTF-8. Correct its escapes.")
    shown = brief(" ".join(str(item).split()))
    if all(len(set(column)) <= 1 for column in columns):
        ids, names, displays = (column[:1] for column in columns)
    elif {len(names), len(displays)} - {0} != {len(ids)}:
        raise DataError(
            f"{path}: the item {shown} has several classes, and not one `id` for each name. Give "
            "each class an `item` of its own."
        )
    for number, name, display in itertools.zip_longest(ids or [-1], names, displays, fillvalue=""):
        if int(number) < 0 or not (name + display).strip():
            raise DataError(
                f"{path}: the item {shown} needs an `id` of 0 or more and a `name`. Correct it."
            )
        yield int(number), name.strip(), display.strip()


def classes_of_pairs(pairs: Iterable[tuple[int | None, str]]) -> Classes:
    """Each pair is a box's id and text. Texts decide, and an id that has none names itself."""
    classes, spellings = Classes(), dict[tuple[int | None, str], str]()
    # Those with no id go last.
    for number, text in sorted(pairs, key=lambda p: (p[0] is None, p[0] or 0, not p[1], p[1])):
        if text:
            name = classes.by_text.get(text) or spellings.setdefault(
                (number, text.casefold()), text
            )
            classes.add(name, number, [text])
        elif number is not None and number >= 0 and number not in classes.by_id:
            classes.add(str(number), number, [])
    return classes
