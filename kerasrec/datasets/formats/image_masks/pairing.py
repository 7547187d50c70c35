"""Which mask belongs to which image. Pairs are made by folder and name, and never by position."""

import dataclasses
import functools
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kerasrec.core.paths import common_folder, shared_start, steps
from kerasrec.core.splits import split_of, usual_split
from kerasrec.datasets.image_matching import bare_name, holds_images
from kerasrec.datasets.mask_pairs import is_mask_tag, keys_of_mask, without_roles, without_tag

ARRAY_SUFFIX = ".npy"
_OF_OBJECTS = re.compile(r"object|instance|(?<![a-z])inst(?![a-z])|panoptic")
_FOR_THE_EYE = re.compile(r"colou?r|rgb|(?<![a-z])vis|visuali|overlay|preview|(?<![a-z])pred")


class Kind(NamedTuple):
    """Masks that were saved alike: what their folders and names have that their images' lack."""

    folders: tuple[str, ...]
    tag: str

    @property
    def rank(self) -> int:
        """Masks of classes come first, then pictures of them, and then masks of objects."""
        text = " ".join([*self.folders, self.tag])
        return 2 if _OF_OBJECTS.search(text) else int(bool(_FOR_THE_EYE.search(text)))


@dataclasses.dataclass
class Pairing:
    """What became of each mask.

    Attributes:
        masks_of: The masks of each image that has any.
        kinds: The masks of each kind that is in `masks_of`.
        orphans: The masks that have no image.
        unclear: For a mask that fits several images equally well, those images.
        spare: Pictures of masks and masks of objects, where masks of classes are there too.
    """

    masks_of: dict[str, list[str]]
    kinds: dict[Kind, list[str]]
    orphans: list[str]
    unclear: dict[str, list[str]]
    spare: list[str]


class _Place(NamedTuple):
    """What a folder's path says that the folders of images and of masks have in common."""

    split: str | None
    names: tuple[str, ...]


def pair(images: Sequence[str], masks: Sequence[str]) -> Pairing:
    finder = _Finder(images, masks)
    found: dict[Kind, dict[str, str]] = defaultdict(dict)
    orphans, unclear = [], {}
    for mask in masks:
        tag, fitting = finder.images_of(mask)
        if len(fitting) == 1:
            folders = _own_folders(os.path.dirname(mask), os.path.dirname(fitting[0]))
            found[Kind(folders, tag)][mask] = fitting[0]
        elif fitting:
            unclear[mask] = fitting
        else:
            orphans.append(mask)
    most = max(map(len, found.values()), default=0)
    rank = min((kind.rank for kind, own in found.items() if 2 * len(own) >= most), default=0)
    pairing = Pairing({}, {}, orphans, unclear, [])
    for kind, own in found.items():
        if kind.rank > rank:
            pairing.spare += own
        elif kind.tag and not is_mask_tag(kind.tag) and len(own) == 1 < most:
            # cat_b.png has lost its image, and is no mask of cat.jpg.
            orphans += own
        else:
            pairing.kinds[kind] = [*own]
            for mask, image in own.items():
                pairing.masks_of.setdefault(image, []).append(mask)
    return pairing


class _Finder:
    def __init__(self, images: Sequence[str], masks: Sequence[str]) -> None:
        start = len(common_folder([*images, *masks]))
        image_places, mask_places = (
            {folder: _place_of(folder[start:]) for folder in {*map(os.path.dirname, side)}}
            for side in (images, masks)
        )
        shared = _names_in(image_places.values()) & _names_in(mask_places.values())
        self._places = {
            folder: _Place(split, tuple(name for name in names if name in shared))
            for folder, (split, names) in (image_places | mask_places).items()
        }
        self._images: dict[str, dict[_Place, list[str]]] = defaultdict(dict)
        for image in images:
            folder, name = os.path.split(image)
            for key in {bare := bare_name(name), without_tag(bare)}:
                self._images[key].setdefault(self._places[folder], []).append(image)

    def images_of(self, mask: str) -> tuple[str, list[str]]:
        """Returns what the mask's name adds to its image's, and the images that fit best."""
        folder, name = os.path.split(mask)
        place, bare = self._places[folder], bare_name(name.removesuffix(ARRAY_SUFFIX))
        keys = [(key, tag) for key, tag in keys_of_mask(bare) if key in self._images]
        for is_exact in (True, False):
            for key, tag in keys:
                by_place = self._images[key]
                near = [place] if is_exact else [each for each in by_place if _fit(each, place)]
                if found := [image for each in near for image in by_place.get(each, ())]:
                    return tag, found if len(found) == 1 else _likeliest(found, folder, key)
        return "", []


def _place_of(folder: str) -> _Place:
    names = [*filter(None, map(without_roles, steps(folder)))]
    split = split_of(*names, whole=True) or split_of(*names)
    return _Place(split, tuple(name for name in names if not usual_split(name)))


def _names_in(places: Iterable[_Place]) -> set[str]:
    return {name for place in places for name in place.names}


def _fit(one: _Place, other: _Place) -> bool:
    """Whether one may be sorted into splits where the other is not."""
    return one.names == other.names and None in (one.split, other.split)


def _likeliest(images: list[str], mask_folder: str, key: str) -> list[str]:
    def score(image: str) -> tuple[bool, ...]:
        folder, name = os.path.split(image)
        is_of_photos = any(map(holds_images, _own_folders(folder, mask_folder)))
        return folder == mask_folder, is_of_photos, bare_name(name) == key

    return [image for image in images if score(image) == max(map(score, images))]


@functools.lru_cache(4096)
def _own_folders(folder: str, other: str) -> tuple[str, ...]:
    own = (step.lower() for step in steps(folder) if step not in steps(other))
    return tuple(filter(None, (re.sub(r"train(ing)?|val(id\w*)?|test(ing)?", "", n) for n in own)))


def pattern_for(masks: Sequence[str], others: Iterable[str]) -> str | list[str]:
    """A folder, or else globs, that the option `masks` takes to mean these and not the others."""
    others, top = list(others), common_folder(masks)
    if not any(path.startswith(f"{top}/") for path in others):
        return top
    folders = {*map(os.path.dirname, masks)}
    is_mixed = not folders.isdisjoint(map(os.path.dirname, others))
    by_depth = defaultdict(list)
    for path in masks if is_mixed else sorted(folders):
        by_depth[path.count("/")].append(path.split("/"))
    patterns = ["/".join(map(_any_of, zip(*own, strict=True))) for own in by_depth.values()]
    return patterns[0] if len(patterns) == 1 else patterns


def _any_of(names: Sequence[str]) -> str:
    first, last, backwards = min(names), max(names), [name[::-1] for name in names]
    if first == last:
        return glob.escape(first)
    start = shared_start(first, last)
    end = min(shared_start(min(backwards), max(backwards)), min(map(len, names)) - start)
    return "*".join(
        map(glob.escape, [first[:start].rstrip("0123456789"), first[len(first) - end :]])
    )
