"""Which image a table or an annotation file means by a name.

Names are written on other machines, with more or less of their folders, and often in another
letter case. Every format finds them in the same three steps: take the images of that name, rule
out the namesakes of an image that is missing, and keep those of the rest that fit best. A format
chooses only the clues by which it ranks them.
"""

import functools
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from kerasrec.core import slashed
from kerasrec.core.paths import shared_start, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import split_of

Item = TypeVar("Item")

_IMAGE_FOLDER = re.compile(r"(jpe?g|png)?[ _-]?(images?|imgs?|photos|pictures|frames)|data", re.I)
_NOT_OF_PHOTOS = re.compile(r"mask|thumb|segment", re.I)


class Candidate(NamedTuple):
    """An image that a name may mean. Its methods are the clues, and more is better for each.

    Attributes:
        given: The folders and the file in the name.
        file: The table or the annotation file that gives the name.
    """

    image: str
    given: list[str]
    file: str
    matcher: "ImageMatcher"

    def agreeing_folders(self) -> int:
        own, given = steps(self.image)[-2::-1], self.given[-2::-1]
        return shared_start([*map(folded, own)], [*map(folded, given)])

    def nearness_to_file(self) -> int:
        return shared_start(steps(self.file)[:-1], steps(self.image))

    def folder_is_named_by_file(self) -> bool:
        return is_word_of(os.path.basename(os.path.dirname(self.image)), stem(self.file))

    def is_in_same_split(self) -> bool:
        return self.matcher.split_of_image(self.image) == self.matcher.split

    def is_in_named_split(self) -> bool:
        return self.matcher.split is not None and self.is_in_same_split()

    def is_in_base(self) -> bool:
        return os.path.dirname(self.image) == self.matcher.base

    def is_in_image_folder(self) -> bool:
        return holds_images(os.path.dirname(self.image))

    def is_not_among_masks(self) -> bool:
        folder = os.path.dirname(self.image).removeprefix(self.matcher.base or "")
        return not _NOT_OF_PHOTOS.search(folder)

    def is_spelt_alike(self) -> bool:
        return self.given[-1] in (os.path.basename(self.image), stem(self.image))

    def shallowness(self) -> int:
        return -len(steps(self.image))


Clue = Callable[[Candidate], Any]

USUAL_CLUES: tuple[Clue, ...] = (
    Candidate.agreeing_folders,
    Candidate.is_in_named_split,
    Candidate.folder_is_named_by_file,
    Candidate.is_in_base,
    Candidate.is_not_among_masks,
    Candidate.is_spelt_alike,
)


class ImageMatcher:
    """Finds images by name among a set of paths.

    Args:
        images: The paths of all the images that may be meant.
        split: The split of the file that gives the names. If some images lie in that split's
            folder, those in the folders of other splits are not taken by a bare name.
        base: The folder that the names are first tried against as paths, if they are paths.
        names: All the names that will be asked for, if they are known.
        suffix: Whether a name must have its image's suffix, may leave it off, or may have another.
        clues: What decides between several images, the weightiest first.
    """

    def __init__(
        self,
        images: Iterable[str],
        split: str | None = None,
        base: str | None = None,
        names: Iterable[str] | None = None,
        suffix: Literal["required", "optional", "ignored"] = "optional",
        clues: Sequence[Clue] = USUAL_CLUES,
    ) -> None:
        self.images, self.split, self.base = dict.fromkeys(images), split, base
        self._names, self._suffix, self._clues = names, suffix, clues

    def find(self, name: str, file: str, allowed: Callable[[str], bool] | None = None) -> list[str]:
        """Returns the one image that `name` in `file` means, or none, or all that fit equally."""
        if not (given := steps(name.strip())):
            return []
        if self.base is not None:
            if (direct := posixpath.join(self.base, *given)) in self.images:
                return [direct]
            if len(given) > 1 and os.path.isfile(direct := slashed.join(self.base, name.strip())):
                return [slashed.normpath(direct)]
        key = bare_name(given[-1]) if self._suffix == "ignored" else folded(given[-1])
        found = [
            image
            for image in self._by_name.get(key, ())
            if not self._is_namesake(image, given) and (allowed is None or allowed(image))
        ]
        if len(found) < 2:
            return found
        candidates = [Candidate(image, given, file, self) for image in found]
        return [each.image for each in best(candidates, lambda c: [f(c) for f in self._clues])]

    def split_of_image(self, image: str) -> str | None:
        return self._splits_by_folder[os.path.dirname(image)]

    def _is_namesake(self, image: str, given: list[str]) -> bool:
        """A missing cats/1.jpg must never become dogs/1.jpg, nor val/1.jpg train/1.jpg."""
        if len(given) > 1:
            if folded(given[-2]) == folded(steps(image)[-2]):
                return False
            if self._names is None:
                if folded(given[-2]) in self._folder_names:
                    return True
            elif self._uses[folded(given[-1])] > 1:
                return True
        return self._has_own_split and self.split_of_image(image) not in (None, self.split)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for image in self.images:
            name = image.replace("\\", "/").rpartition("/")[2]
            found[bare_name(name) if self._suffix == "ignored" else folded(name)].append(image)
            if self._suffix == "optional":
                found[folded(name).rpartition(".")[0]].append(image)
        return found

    @functools.cached_property
    def _splits_by_folder(self) -> dict[str, str | None]:
        found = {}
        for folder in set(map(os.path.dirname, self.images)):
            own = steps(folder)
            # Folders above the dataset, such as "my_test_data", say nothing of its splits.
            if self.base is None:
                found[folder] = split_of(*own[:-3:-1], whole=True)
            else:
                found[folder] = split_of(*own[shared_start(own, steps(self.base)) :])
        return found

    @functools.cached_property
    def _has_own_split(self) -> bool:
        return self.split is not None and self.split in self._splits_by_folder.values()

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {folded(os.path.basename(folder)) for folder in self._splits_by_folder}

    @functools.cached_property
    def _uses(self) -> Counter[str]:
        return Counter(folded("".join(steps(name)[-1:])) for name in set(self._names or ()))


def best(items: Sequence[Item], score: Callable[[Item], Any]) -> list[Item]:
    """Returns all the items that share the highest score."""
    if len(items) < 2:
        return list(items)
    scores = [*map(score, items)]
    highest = max(scores)
    return [item for item, own in zip(items, scores, strict=True) if own == highest]


def folded(name: str) -> str:
    # Windows ignores case, and macOS decomposes accents.
    return unicodedata.normalize("NFC", name).casefold()


def bare_name(name: str) -> str:
    """Folds a file's name and drops the suffixes of images, as in "photo.jpg.png"."""
    while has_image_suffix(name):
        name = name.rpartition(".")[0]
    return folded(name.strip())


def holds_images(folder: str) -> bool:
    """Whether a folder has a name such as "images" or "JPEGImages"."""
    return bool(_IMAGE_FOLDER.fullmatch(os.path.basename(folder)))


def is_word_of(word: str, name: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", name, re.I))
