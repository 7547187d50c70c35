"""What a labelling tool says of one image or text, and which tasks a set of them can give."""

import dataclasses
import io
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from kerasrec.core import files
from kerasrec.datasets.annotation_files import as_number
from kerasrec.datasets.drawn_shapes import Shape, Size

_ORIENTATION_TAG = 0x0112


@dataclasses.dataclass(eq=False)
class Item:
    """One image or text, with all its labels.

    Attributes:
        name: The image as the file names it.
        subset: The tool's own name for its split.
        size: The width and height that the file declares.
        tags: The classes that it has as a whole, by the name of the question that they answer.
        values: Its numbers, by the same.
        columns: What `group_by` may name.
        unread: How many labels it has of each kind that no task holds, such as "polyline".
        details: The same for what only describes a label, such as "attribute".
        fault: The kind and the message of what keeps it from being an example.
        skipped: Why it is no example, though nothing is wrong with it.
        images: The files that `name` may mean.
    """

    where: str
    file: str
    name: str = ""
    subset: str = ""
    size: tuple[float, float] | None = None
    shapes: list[Shape] = dataclasses.field(default_factory=list)
    tags: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unread: Counter[str] = dataclasses.field(default_factory=Counter)
    details: Counter[str] = dataclasses.field(default_factory=Counter)
    fault: tuple[str, str] | None = None
    skipped: str = ""
    is_embedded: bool = False
    images: Sequence[str] = ()

    def tags_for(self, questions: Sequence[str]) -> list[str]:
        return [*dict.fromkeys(tag for each in questions for tag in self.tags.get(each, ()))]


class Reading(NamedTuple):
    """A value of `task=`, and the questions whose tags or numbers are its target."""

    task: str
    questions: tuple[str, ...] = ()


def readings_of(items: Sequence[Item], take_several: Sequence[str] = ()) -> list[Reading]:
    """One reading for the shapes, and one for each question that has been answered.

    `take_several` are the questions that are known to allow several tags.
    """
    has_objects = any(shape.role != "points" for item in items for shape in item.shapes)
    found = [Reading("detection")] if has_objects else []
    for question in dict.fromkeys(name for item in items for name, own in item.tags.items() if own):
        answers = [item.tags_for([question]) for item in items]
        # A lone tag is there or not, and one class would be no classification.
        is_switch = len(set().union(*answers)) == 1 and not all(answers)
        is_multi = is_switch or question in take_several or max(map(len, answers)) > 1
        found.append(Reading("multilabel" if is_multi else "classification", (question,)))
    numbered = dict.fromkeys(name for item in items for name in item.values)
    return [*found, *(Reading("regression", (question,)) for question in numbered)]


def as_shown(name: str) -> str:
    """Spells a class in one way, however its spaces and accents were typed."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    return None if width is None or height is None else (as_number(width), as_number(height))


def size_of(image: str | bytes, is_upright: bool) -> Size | None:
    """The size from an image's header, if that can be read."""
    try:
        opened = io.BytesIO(image) if isinstance(image, bytes) else files.open_binary(image)
        with opened as file, Image.open(file) as header:
            tag = header.getexif().get(_ORIENTATION_TAG) if "exif" in header.info else 1
            width, height = header.size
            return (height, width) if is_upright and tag in range(5, 9) else (width, height)
    except Exception:  # The checks report a damaged image.
        return None


def counted(counts: Mapping[str, int]) -> str:
    """Spells counts by kind, as in "3 polylines, 1 cuboid"."""
    own = sorted(((n, kind[:40]) for kind, n in counts.items() if n), key=lambda each: -each[0])
    words = [f"{n:,} {kind}{'' if n == 1 or kind.endswith('s') else 's'}" for n, kind in own]
    return ", ".join(words[:8]) + (f" and {len(words) - 8:,} more kinds" if words[8:] else "")
