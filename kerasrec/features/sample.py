"""What features say of themselves, for `viewing` to draw."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_DOTS = 1000


class Caption(NamedTuple):
    """A few words. `plain` stands in for `words` where no font has their letters."""

    lead: str
    words: str
    plain: str


@dataclasses.dataclass
class Sample:
    """One example as the model got it, without its padding.

    Attributes:
        stored: The id and the texts of the example in the store.
        pictures: Each image as uint8 `[height, width, 3]`. `picture_names` names their features.
        boxes: Pixel `xyxy` on the first picture, or None if the dataset has no boxes.
        labels: The class id of each box, which `box_classes` names.
        box_notes: Words to follow each box's name, or None for a box that is drawn faintly.
        masks: One for each box, if the batch has them.
        class_maps: For each semantic mask, the class id of each pixel or -1, and the class names.
        keypoints: For each box, `[K, 3]` of x, y and visibility, if the batch has them.
        text: The first text of an example with no picture. Given token ids have none.
        tokens: The tokens of that text, if it has a vocabulary.
        ids: Its token ids, unless it is a raw string.
        pair: The `text`, `tokens` and `ids` of the second text, if the first is one of a pair.
        captions: Every other value.
    """

    stored: dict[str, Any] = dataclasses.field(default_factory=dict)
    pictures: list[np.ndarray] = dataclasses.field(default_factory=list)
    picture_names: list[str] = dataclasses.field(default_factory=list)
    boxes: np.ndarray | None = None
    labels: Sequence[int] = ()
    box_classes: Sequence[str] = ()
    box_notes: Sequence[str | None] | None = None
    masks: np.ndarray | None = None
    keypoints: np.ndarray | None = None
    class_maps: list[tuple[np.ndarray, Sequence[str]]] = dataclasses.field(default_factory=list)
    text: str | None = None
    tokens: list[str] | None = None
    ids: list[int] | None = None
    pair: "Sample | None" = None
    captions: list[Caption] = dataclasses.field(default_factory=list)

    @property
    def id(self) -> str:
        return str(self.stored["id"])

    @property
    def has_tags(self) -> bool:
        """Whether class names are written on its picture, which then needs more room."""
        return self.boxes is not None or bool(self.class_maps)

    @property
    def label(self) -> str:
        """The captions on one line."""
        between = "; " if any(": " in each.lead for each in self.captions) else " + "
        return between.join(lead + words for lead, words, _ in self.captions)


class Histogram(NamedTuple):
    title: str
    values: np.ndarray
    unit: str
    limit: int | None = None


class SizeScatter(NamedTuple):
    title: str
    # Each size as height, width and count.
    sizes: Sequence[Sequence[int]]

    @classmethod
    def of(cls, title: str, sides: np.ndarray) -> "SizeScatter":
        """From `[N, 2]` heights and widths, of which it keeps an even sample."""
        some = np.rint(sides[:: len(sides) // MOST_DOTS + 1]).astype(int).clip(1)
        return cls(title, np.column_stack(np.unique(some, axis=0, return_counts=True)).tolist())


class Bars(NamedTuple):
    """A histogram that is counted already, in equal bins from `least` to `most`."""

    title: str
    counts: Sequence[int]
    least: float
    most: float


Plot = Histogram | SizeScatter | Bars
