"""What the writers of all formats share."""

import abc
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.errors import listed
from kerasrec.core.splits import VALIDATION
from kerasrec.exporting.images import SUFFIXES, ImageFiles
from kerasrec.exporting.names import NOT_IN_A_LINE
from kerasrec.exporting.notes import Notes
from kerasrec.exporting.originals import Originals
from kerasrec.features.boxes import FittedBoxes
from kerasrec.features.feature import Fitted, Getters
from kerasrec.features.image import FittedImage
from kerasrec.features.labels import sorted_names
from kerasrec.features.mask import FittedMask
from kerasrec.features.reading import StoreReader, example_maker


class Block:
    """Examples as `examples()` gives them, but with images and instance masks still encoded.

    Each also has its record's number, under "_number".
    """

    def __init__(self, reader: StoreReader, features: Sequence[Fitted], numbers: np.ndarray):
        self._features, self._numbers, self._parsed = features, numbers, reader.whole(numbers)

    def __iter__(self) -> Iterator[Example]:
        parts = [*map(self._getters, self._features)]
        parts.append({"_number": self._numbers.tolist().__getitem__})
        return map(example_maker(self._parsed, iter(parts)), range(len(self._numbers)))

    def _getters(self, feature: Fitted) -> Getters:
        parsed = self._parsed
        if isinstance(feature, FittedImage):
            return {feature.name: feature.stored(parsed).__getitem__}
        getters = feature.getters(parsed)
        if isinstance(feature, FittedBoxes) and "masks" in feature.layout["fields"]:
            runs, rows = parsed[f"{feature.prefix}masks"], parsed[f"{feature.class_key}/splits"]
            getters["masks"] = lambda at: [*runs[rows[at] : rows[at + 1]]]
        return getters


class Writer(abc.ABC):
    """Writes one format. It is given the splits in turn, and the examples of each one by one.

    Attributes:
        holds: What the format can hold, for a message.
        layouts: The kinds of an input and of a target that it can hold together.
        image_formats: The kinds of image file that its readers take.
        features: Those that are written. `input` is the first, and `target` the last.
        folder: Where to write. It becomes `destination` at the end.
    """

    holds: ClassVar[str]
    layouts: ClassVar[Collection[tuple[str, str]]]
    image_formats: ClassVar[Collection[str]] = SUFFIXES

    def __init__(
        self, reader: StoreReader, folder: Path, destination: Path, originals: Originals
    ) -> None:
        self.reader, self.folder, self.destination = reader, folder, destination
        self.features, self.notes = self.choose(reader.features), Notes()
        self.input, self.target = self.features[0], self.features[-1]
        self.splits = [*reader.store.manifest.splits]
        has_places = any(isinstance(each, FittedBoxes | FittedMask) for each in self.features)
        self.images = {
            each.name: ImageFiles(
                reader, each, originals, self.notes, has_places, self.image_formats
            )
            for each in self.features
            if isinstance(each, FittedImage)
        }
        if others := [each.name for each in reader.features if each not in self.features]:
            outcome = f'the format has no place for {listed(others)}. "csv" holds every feature.'
            self.notes.count(reader.store.first_numbers[-1], "example", outcome)
        if getattr(reader.store, "weights", None):
            self.notes.say(
                "The `weights` of the parts are not written: each example is there once."
            )
        self.begin()

    @classmethod
    def choose(cls, features: Sequence[Fitted]) -> list[Fitted]:
        """The features to write, or none if the format cannot hold this data."""
        inputs = [f for f in features if not f.entry.is_target and (f.image is f or not f.is_image)]
        targets = [each for each in features if each.entry.is_target]
        pairs = ([one, other] for one in inputs for other in targets)
        return next((p for p in pairs if (p[0].entry.kind, p[1].entry.kind) in cls.layouts), [])

    def begin(self) -> None:  # noqa: B027
        """Runs before the first split."""

    @abc.abstractmethod
    def split(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Within it, `write` is given the examples of this split."""

    @abc.abstractmethod
    def write(self, example: Example) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Runs after the last split."""

    def make(self, *steps: str) -> Path:
        """Makes a folder of the output."""
        path = self.folder.joinpath(*steps)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def write_class_list(self, names: Sequence[str], file_name: str = "classes.txt") -> None:
        """For a format whose readers find the classes in the examples, and sort them."""
        with text_file(self.folder / file_name) as file:
            file.writelines(f"{as_line(name)}\n" for name in names)
        remedy = f"To keep the ids, load it with class_names={str(self.destination / file_name)!r}."
        if not [*names] == sorted(names) == sorted_names(names):
            self.notes.say(f"The format holds no order of classes, so readers sort them. {remedy}")
        if empty := [name for name, n in zip(names, self.class_counts, strict=False) if not n]:
            outcome = f"with no example, and so only in {file_name}: {listed(empty, 5)}. {remedy}"
            self.notes.count(len(empty), "class", outcome)

    @property
    def class_counts(self) -> list[int]:
        """Those of the first target with classes, over all splits."""
        splits = self.reader.store.manifest.splits.values()
        return [*map(sum, zip(*(each.class_counts for each in splits), strict=True))]


def text_file(path: Path) -> IO[str]:
    """The same bytes on every system."""
    return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="")


def short_name(split: str) -> str:
    """A split as the detection formats spell it."""
    return "val" if split == VALIDATION else split


def as_line(name: str) -> str:
    return re.sub(f"[{NOT_IN_A_LINE}]", " ", name)


def as_text(text: str | np.ndarray, notes: Notes) -> str:
    if isinstance(text, str):
        return text
    notes.count(1, "text", "given as token ids, which are written with spaces between them.")
    return " ".join(map(str, text.tolist()))
