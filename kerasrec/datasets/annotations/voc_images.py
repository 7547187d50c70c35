"""Which image a Pascal VOC file describes."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable

from kerasrec.core.paths import shared_start, stem, steps
from kerasrec.core.splits import split_of, usual_split
from kerasrec.datasets.image_matching import ImageMatcher, bare_name, best, holds_images


class ImagePairs:
    """Matches by the XML file's own name first, since renaming leaves <filename> out of date."""

    def __init__(self, xmls: Iterable[str], images: Iterable[str]) -> None:
        self._xmls: dict[str, list[str]] = defaultdict(list)
        for xml in xmls:
            # Some tools write photo.jpg.xml.
            self._xmls[bare_name(stem(xml))].append(xml)
        clues = [lambda each: _nearness(each.file, each.image)]
        self._matcher = ImageMatcher(sorted(images), suffix="ignored", clues=clues)
        self._claimed: set[str] = set()

    def images_of(self, xml: str, filename: str) -> list[str]:
        """Returns one image, or none, or all that fit equally well."""
        filename = "".join(steps(filename)[-1:])
        for name in (stem(xml), filename):
            if found := self._matcher.find(name, xml, functools.partial(self._may_have, xml)):
                self._claimed.update(found)
                named = [image for image in found if os.path.basename(image) == filename]
                return named or [image for image in found if stem(image) == stem(xml)] or found
        return []

    def unclaimed(self) -> list[str]:
        spare = (image for image in self._matcher.images if image not in self._claimed)
        return [image for image in spare if bare_name(stem(image)) not in self._xmls]

    def _may_have(self, xml: str, image: str) -> bool:
        """An image of another split, or with another XML file of its own, is not this one's."""
        namesakes = self._xmls.get(bare_name(stem(image)))
        if namesakes and xml not in best(namesakes, functools.partial(_nearness, image)):
            return False
        own, other = set(_folders(xml)), set(_folders(image))
        splits = [
            {split_of(name, whole=True) for name in names} - {None}
            for names in (own - other, other - own)
        ]
        return not (all(splits) and splits[0].isdisjoint(splits[1]))


def _nearness(path: str, other: str) -> tuple[int, int, int]:
    own, folders = _folders(path), _folders(other)
    differing = len(set(own) ^ set(folders))
    return shared_start(own, folders), -differing, sum(map(holds_images, folders))


def _folders(path: str) -> list[str]:
    return _steps_of_folder(os.path.dirname(path))


@functools.lru_cache(4096)
def _steps_of_folder(folder: str) -> list[str]:
    return [usual_split(step) or step for step in steps(folder)]
