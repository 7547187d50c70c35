"""The base that finds a labelling tool's files, their splits, and the images that they name."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from kerasrec.core import slashed
from kerasrec.core.errors import DataError, ambiguous, brief, listed
from kerasrec.core.paths import Listing, is_documentation, shared_start, stem, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES, has_image_suffix
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.accounting import names_image_files
from kerasrec.datasets.annotation_files import Unreadable, preview
from kerasrec.datasets.annotation_source import PixelAnnotationSource
from kerasrec.datasets.image_matching import (
    USUAL_CLUES,
    Candidate,
    ImageMatcher,
    best,
    folded,
    holds_images,
)
from kerasrec.datasets.tool_items import Item

# COCO, VOC and YOLO score 3. They are often converted from a tool's files, and kept beside them.
_ABOVE_TABLES, _ABOVE_FOLDERS, _IF_NO_OTHER_FITS = 2.75, 1.75, 0.6
_SAMPLE = 16
_CLUES = (*USUAL_CLUES, Candidate.nearness_to_file, Candidate.shallowness)


class ToolFiles(PixelAnnotationSource[Item]):
    """A format gives `items_in`, which runs only when a store is to be made.

    Attributes:
        tool: The tool's name, for messages.
        suffix: That of its files.
        signs: What the two ends of such a file must all hold.
    """

    tool: ClassVar[str]
    suffix: ClassVar[str]
    signs: ClassVar[tuple[str, ...]]

    images: str | os.PathLike[str] | None = None

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        text = preview(path, 1 << 14) if path.lower().endswith(cls.suffix) else ""
        return all(re.search(sign, text) for sign in cls.signs)

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        """The more of the folder its files are, the surer."""
        names = listing.with_suffix(cls.suffix)
        sample = names[:: len(names) // _SAMPLE + 1]
        if not (own := sum(cls.holds_labels(listing.full(name)) for name in sample)):
            return 0
        others = [n for n in listing.names if not (has_image_suffix(n) or is_documentation(n))]
        is_main = 3 * len(names) * own >= len(others) * len(sample)
        if not is_main or _has_class_folders(listing, len(names)):
            return _IF_NO_OTHER_FITS
        rest = (listing.full(name) for name in others if not name.lower().endswith(cls.suffix))
        has_rival = own < len(sample) or any(map(_may_hold_data, rest))
        return _ABOVE_FOLDERS if has_rival else _ABOVE_TABLES

    def items_in(self, path: str) -> list[Item]:
        raise NotImplementedError

    def files_in(self, listing: Listing) -> list[str]:
        """It runs at each load, so a folder of many files is only sampled."""
        if not listing.is_folder:
            return [listing.path]
        by_folder = defaultdict(list)
        for name in listing.with_suffix(self.suffix):
            by_folder[os.path.dirname(name)].append(listing.full(name))
        found, broken = [], []
        for group in by_folder.values():
            sample = group[:: len(group) // _SAMPLE + 1]
            own = [*filter(self.holds_labels, sample)]
            found += group if own and len(sample) < len(group) else own
            broken += [path for path in sample if path not in own and self._seems_cut(path)]
        # A damaged val.json beside a sound train.json must not pass for a missing split.
        return sorted({*found, *broken})

    def _seems_cut(self, path: str) -> bool:
        return not preview(path).rstrip().endswith(("}", "]", ">"))

    @functools.cached_property
    def own_files(self) -> dict[str, list[str]]:
        """The tool's files under each given path."""
        return {listing.path: self.files_in(listing) for listing in self.listings()}

    def find(self, listing: Listing) -> dict[str, list[Item]]:
        if not (paths := self.own_files[listing.path]):
            raise DataError(
                f"{listing.path} holds no {self.suffix} file from {self.tool}. Give the export "
                "itself as the path."
            )
        splits: dict[str, list[Item]] = {}
        for split, group in self.files_by_split(paths, listing).items():
            items = [item for path in group for item in self.items_in(path)]
            self._refuse_overlap(items)
            names = _splits_of_subsets({item.subset for item in items}, split)
            for item in items:
                splits.setdefault(names[item.subset], []).append(item)
        if not splits:
            raise Unreadable(paths[0], "it lists nothing that was labelled. Export it again.")
        return splits

    def files_by_split(self, paths: list[str], listing: Listing) -> dict[str, list[str]]:
        """Among several exports, a name such as val.json tells the split."""
        named = {path: split_of(stem(path)) if len(paths) > 1 else None for path in paths}
        splits = self.by_folder([path for path in paths if not named[path]], listing.folder)
        for path, split in named.items():
            if split:
                splits.setdefault(split, []).append(path)
        return splits

    def _refuse_overlap(self, items: Sequence[Item]) -> None:
        """An earlier export of the same project would bring each example a second time."""
        owners: dict[tuple[str, ...], str] = {}
        for item in items:
            folder = os.path.dirname(item.file)
            key = folder, item.subset, self.identity_of(item)
            if key[2] and (other := owners.setdefault(key, item.file)) != item.file:
                near = dict.fromkeys(i.file for i in items if os.path.dirname(i.file) == folder)
                lines = {f"To read {os.path.basename(p)}": self.load_line(path=p) for p in near}
                both = listed(map(os.path.basename, (other, item.file)))
                raise ambiguous(
                    f"{folder} has several exports that label the same things, such as {both}. "
                    "Choose one; a list of files joins them.",
                    dict([*lines.items()][:8]),
                )

    def identity_of(self, item: Item) -> str:
        """What two exports share if they label the same thing, or "" if they may."""
        return item.name

    def images_for(self, path: str) -> list[str]:
        """The images that the file at `path` may mean."""
        found = self._images_for(os.path.dirname(path), self.images, stem(path))
        around = [each.path for each in self.listings() if path.startswith(each.full(""))]
        if found or self.images is not None:
            return found
        return [image for folder in around for image in self.images_under(folder)]

    def match_images(self, items: Sequence[Item]) -> None:
        """Gives each item its `images`."""
        by_file = defaultdict(list)
        for item in items:
            by_file[_standing_for(item.file)].append(item)
        for path, own in by_file.items():
            images = self.images_for(path)
            split = split_of(stem(path)) or split_of(*steps(path)[-2:-4:-1], whole=True)
            names = {item: f"{item.subset}/{item.name}" for item in own}
            subsets = {folded(item.subset) for item in own}
            matchers = {
                subset: ImageMatcher(
                    _without_folders(images, subsets - {folded(subset)}, os.path.dirname(path)),
                    split_of(subset) or split,
                    names=names.values(),
                    clues=_CLUES,
                )
                for subset in {item.subset for item in own}
            }
            for item in own:
                item.images = self.find_image(item, names[item], matchers[item.subset])
            _settle_rivals(own)

    def find_image(self, item: Item, name: str, matcher: ImageMatcher) -> list[str]:
        folder = os.path.dirname(item.file)
        for base in (slashed.join(folder, "images"), folder):
            if (direct := slashed.join(base, *steps(name))) in matcher.images:
                return [direct]
        return matcher.find(name, item.file)

    def image_of(self, item: Item) -> dict[str, Any] | None:
        """The id and the image of an example, or None once it has been reported."""
        name = brief(item.name, 200)
        if len(item.images) == 1:
            return {"id": self._id(item.images[0]), "image": item.images[0]}
        if item.images:
            message = f"{name} may be any of {', '.join(item.images[:3])}."
            self.report(item.where, "ambiguous image", f"{message} Choose a folder with images=.")
        else:
            outside = self._outside(item.name, item.file)
            self._report_missing(item.where, f"the image {name} was not found.", outside)
        return None

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from super().examples(split)
        if split == self.split_names()[-1]:
            given = tuple(each.full("") for each in self.listings() if each.is_folder)
            named = {image for item in self.all_parts for image in item.images}
            # Unexplained, other folders of images are judged as classes, splits or masks.
            folders = set(map(os.path.dirname, named))
            spare = [p for p in self._watched - named if os.path.dirname(p) in folders]
            spare = sorted(p for p in spare if has_image_suffix(p) and p.startswith(given))
            remedy = f"Label them in {self.tool}, or save them there with no label as background."
            self.note_unread(spare, "image without annotation", "having no annotation", remedy)
            self._report_notices()

    def _annotation_file(self, part: Item) -> str:
        return part.file

    def count_hint(self, split: str) -> int:
        return len(self.parts[split])

    def watched_files(self) -> Iterable[str]:
        paths = [path for group in self.own_files.values() for path in group]
        return [*paths, *self.class_files, *self.watched_images(paths)]

    def watched_images(self, paths: Sequence[str]) -> Iterable[str]:
        places = dict.fromkeys(map(_standing_for, paths))
        return {image: None for path in places for image in self.images_for(path)}

    @functools.cached_property
    def class_files(self) -> list[str]:
        """The files beside the export that may list its classes."""
        return []


def _without_folders(images: list[str], names: set[str], top: str) -> list[str]:
    """Subsets repeat each other's file names, so an image in the folder of another is not meant."""

    @functools.cache
    def is_allowed(folder: str) -> bool:
        own = steps(folder)[shared_start(steps(folder), steps(top)) :]
        return names.isdisjoint(map(folded, own[:2]))

    return [image for image in images if is_allowed(os.path.dirname(image))]


def _standing_for(path: str) -> str:
    """Numbered files each hold one task, and are matched with the images all together."""
    return slashed.join(os.path.dirname(path), "0") if stem(path).isdecimal() else path


def _may_hold_data(path: str) -> bool:
    if path.lower().endswith(".txt"):
        return names_image_files(path)
    return not path.lower().endswith((".xml", ".md", ".py", ".ipynb", ".pdf", ".log", ".zip"))


def _has_class_folders(listing: Listing, count: int) -> bool:
    """Whether a tool's `count` files may only lie beside class folders. Then the user is asked.

    A tool's own layout has a file for most images, or one export beside a folder such as "images".
    """
    images = listing.with_suffix(*IMAGE_SUFFIXES)
    folders = [steps(folder) for folder in set(map(os.path.dirname, images)) if folder]
    if 2 * count > len(images) or len({own[-1] for own in folders if not split_of(own[-1])}) < 2:
        return False
    exports = [name for name in listing.with_suffix(".json", ".xml") if "/" not in name]
    return not (exports and all(holds_images(own[0]) for own in folders))


def _splits_of_subsets(subsets: set[str], split: str) -> dict[str, str]:
    """A subset such as "batch 2" is a split of its own only beside one for training."""
    found = {subset: split_of(subset) for subset in sorted(subsets)}
    has_train = TRAIN in found.values()
    names: dict[str, str] = {}
    for number, (subset, usual) in enumerate(found.items(), 1):
        own = re.sub(r"[^\w-]", "_", subset, flags=re.A).strip("_-")[:64]
        own = own if own and own not in names.values() else f"subset_{number}"
        names[subset] = usual or (own if subset and has_train else split)
    return names


def _settle_rivals(items: Sequence[Item]) -> None:
    """An image that several names lead to belongs to the one that spells most of its path."""
    claims = defaultdict(list)
    for item in items:
        if len(item.images) == 1:
            claims[item.images[0]].append(item)
    for image, own in claims.items():
        if len({item.name for item in own}) > 1:
            winners = best(own, functools.partial(_shared_steps, image))
            is_clear = len({item.name for item in winners}) == 1
            for item in own:
                if not (is_clear and item in winners):
                    other = next(each.name for each in own if each.name != item.name)
                    item.fault = item.fault or (
                        "ambiguous image",
                        f"{brief(item.name, 200)} and {brief(other, 200)} both lead to {image}. "
                        "Give each image the name that the export has for it.",
                    )


def _shared_steps(image: str, item: Item) -> int:
    return shared_start(steps(folded(image))[::-1], steps(folded(item.name))[::-1])
