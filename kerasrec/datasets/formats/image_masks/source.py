"""Reads images with their masks, and reports whatever has no partner."""

import contextlib
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, KerasrecError, OptionError, ambiguous, brief, listed
from kerasrec.core.mask_options import Colours, MaskOptions
from kerasrec.core.paths import Listing, common_folder, stem, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES, has_image_suffix
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.annotation_source import AnnotationSource, split_of_folder
from kerasrec.datasets.formats.class_folders.names import look_like_classes
from kerasrec.datasets.formats.image_masks import class_files, lists
from kerasrec.datasets.formats.image_masks.pairing import ARRAY_SUFFIX, Pairing, pair, pattern_for
from kerasrec.datasets.formats.pascal_voc.layout import Entry, root_of_list
from kerasrec.datasets.formats.pascal_voc.official import CLASS_NAMES, is_official
from kerasrec.datasets.image_matching import bare_name
from kerasrec.datasets.mask_pairs import masks_among, named_as_masks, without_roles

# Scores that lie between those of the other formats. Class folders have 1, tables 2 and boxes 3.
_IF_NO_OTHER_FITS, _ABOVE_FOLDERS, _ABOVE_TABLES, _ABOVE_BOXES = 0.75, 1.5, 2.25, 3.5
_MOST_TABLES = 20
_OUTLINE = re.compile(r'"segmentation":\s*(\[\s*\[|\{)|^[0-9]+( +[0-9.]+){6}', re.M)
_SHAPES = re.compile(r"(\.xml|_polygons\.json)$", re.I)


class Pair(NamedTuple):
    """An image and its mask, or else the place, kind and message of what is wrong with them."""

    image: str
    mask: str = ""
    fault: tuple[str, str] | None = None


class ImageMasks(AnnotationSource[Pair], MaskOptions):
    """Images with one mask each, in a folder of masks or beside them.

    Attributes:
        images: The folder of the images, if it is not found by itself. It may be a list or a glob.
        masks: The same for the masks.
        colors: The (red, green, blue) of each class, by its name or id, for masks in colour.
        split_lists: The files that list the images of each split, if they are not found.
    """

    name = "image_masks"
    tasks = ("segmentation",)

    images: paths.Paths | None = None
    masks: paths.Paths | None = None
    colors: Colours | None = None
    split_lists: paths.PathOption | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.path is None and (self.images is None or self.masks is None):
            raise OptionError("image_masks needs the dataset's `path`, or `images` and `masks`.")
        # These are filled in by `find`.
        self._files: list[str] = []
        self._class_files: list[str] = []
        self._lists: list[str] = []

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        images = _images_or_masks(listing)
        if not (masks := masks_among(listing, images)):
            return 0
        if masks[0].endswith(ARRAY_SUFFIX):
            return _IF_NO_OTHER_FITS
        if 4 * len(masks) < len(images) and not _has_unlabelled_split(images, masks):
            return _IF_NO_OTHER_FITS
        tables = [*map(listing.full, listing.with_suffix(".csv", ".tsv")[:_MOST_TABLES])]
        others = [path for path in tables if not class_files.holds_classes(path)]
        stems = {bare_name(os.path.basename(name)) for name in images} if others else ()
        if tables and not any(
            lists.has_labels(path) or (not lists.is_index(path) and lists.names_any(path, stems))
            for path in others
        ):
            return _ABOVE_TABLES
        # As sure as class folders are, so that the user is asked.
        return 1 if _lie_in_class_folders(masks) else _ABOVE_FOLDERS

    @classmethod
    def recognise_as_asked(cls, listing: Listing) -> float:
        images = _images_or_masks(listing)
        if masks_among(listing, images) or root_of_list(listing):
            # Outlines could be painted instead, and then the user is asked. Boxes could not.
            texts = listing.with_suffix(".json", ".txt")
            sample = map(listing.full, texts[:: len(texts) // _MOST_TABLES + 1])
            return 3 if any(_OUTLINE.search(preview(path)) for path in sample) else _ABOVE_BOXES
        return _IF_NO_OTHER_FITS if named_as_masks(images) else 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        """A mask is told only by the images beside it."""
        return False

    @functools.cached_property
    def parts(self) -> dict[str, list[Pair]]:
        return super().parts if self.path is not None else self._find(None, self.split_lists)

    def find(self, listing: Listing) -> dict[str, list[Pair]]:
        if root := root_of_list(listing):
            return self._find(self.listing(root), {TRAIN: listing.path})
        return self._find(listing, self.split_lists)

    def _find(
        self, listing: Listing | None, given: paths.PathOption | None
    ) -> dict[str, list[Pair]]:
        images, masks = self._images_and_masks(listing)
        root = listing.folder if listing else common_folder([*images, *masks])
        self._files += [*images, *masks]
        pairing = pair(images, masks)
        self._check(pairing, images, masks)
        self.pass_over("that show the masks in colour, or tell objects apart", pairing.spare)
        others = self._other_files(listing, masks)
        self._class_files += filter(class_files.holds_classes, others)
        shapes = self._shapes_among(others, images)
        self.pass_over("that hold boxes or outlines", shapes)
        self._files += shapes[:1]
        self.pass_over("that list images for other tasks", filter(lists.is_of_other_task, others))

        by_folder = functools.cache(
            functools.partial(split_of_folder, root=root, common=common_folder([*images, *masks]))
        )
        splits: dict[str | None, list[Entry]] = defaultdict(list)
        for image in images:
            own = map(os.path.dirname, [image, *pairing.masks_of.get(image, ())])
            splits[next(filter(None, map(by_folder, own)), None)].append(Entry(image))
        self._follow_lists(splits, pairing, others, given, bool(shapes))
        outside = splits.pop(None, [])
        if TRAIN in splits:
            cause, remedy = "being in no split's folder", "Move them into one."
            self.note_unread([entry.file for entry in outside], "in no split", cause, remedy)
        elif outside:
            splits[TRAIN] = outside
        found = {
            str(split): pairs
            for split, own in splits.items()
            if (pairs := self._pairs(str(split), own, pairing, bool(shapes)))
        }
        if not found:
            raise DataError(f"No image that is listed for a split in {root} has a mask.")
        self._note_lone_masks(pairing, found, by_folder)
        return found

    def _images_and_masks(self, listing: Listing | None) -> tuple[list[str], list[str]]:
        images, masks = (self._chosen(name, listing) for name in ("images", "masks"))
        if images and images == masks:
            start = len(common_folder(masks)) + 1
            by_name = {path[start:]: path for path in masks}
            masks = [by_name[name] for name in named_as_masks([*by_name])]
        elif listing:
            names = _images_or_masks(listing)
            sure = masks_among(listing, names)
            found = {*map(listing.full, sure if masks else named_as_masks(names, sure))}
            found -= {*images} if masks else set()
            self.pass_over("that are other masks", found - {*masks} if masks else ())
            images = images or [path for path in map(listing.full, names) if path not in found]
            masks = masks or sorted(found)
        taken = {*masks}
        images = [path for path in images if path not in taken and has_image_suffix(path)]
        if not (images and masks):
            raise DataError(
                f"No {'masks' if images else 'images'} were found in "
                f"{listing.path if listing else self.masks}. Give the two folders as `images` and "
                "`masks`."
            )
        return images, masks

    def _chosen(self, option: str, listing: Listing | None) -> list[str]:
        """The files that an option names. It may be relative to the dataset's folder."""
        if (given := getattr(self, option)) is None:
            return []
        found = []
        for each in [given] if isinstance(given, str | os.PathLike) else given:
            inside = listing.full(os.fspath(each)) if listing else ""
            is_inside = inside and (files.exists(inside) or files.matching(inside))
            found += paths.expand(inside if is_inside else each)
        images = [
            image
            for path in found
            for image in ([path] if has_image_suffix(path) else self.images_under(path))
        ]
        if option == "masks" and not images:
            listings = map(self.listing, found)
            images = [each.full(n) for each in listings for n in each.with_suffix(ARRAY_SUFFIX)]
        if not images:
            raise DataError(f"`{option}` is {brief(given, 200)}, where there is no image file.")
        if listing and len(self.listings()) > 1 and not root_of_list(self.listings()[0]):
            images = [image for image in images if image.startswith(listing.full(""))]
        return list(dict.fromkeys(images))

    def _check(self, pairing: Pairing, images: list[str], masks: list[str]) -> None:
        if not pairing.masks_of:
            some = next(iter(pairing.unclear.items()), None)
            raise DataError(
                f"The mask {some[0]} may belong to any of {', '.join(some[1][:3])}. Choose the "
                "images' folder with `images`."
                if some
                else f"No mask is named like an image: the images are like {images[0]}, and the "
                f"masks like {masks[0]}. Give each image one mask that has its name, with or "
                'without an ending such as "_mask".'
            )
        several = [image for image, own in pairing.masks_of.items() if len(own) > 1]
        if len(pairing.kinds) > 1 and 2 * len(several) > len(pairing.masks_of):
            readings = {}
            for own in [*pairing.kinds.values()][:8]:
                pattern = pattern_for(own, {*images, *masks} - {*own})
                readings[f"To read those like {own[0]}"] = self.load_line(masks=pattern)
            seen = f"{len(several):,} images have several masks, such as {several[0]}."
            raise ambiguous(
                f"{seen} An image takes one mask, which holds all its classes.", readings
            )
        if self.masks is None and all(kind.rank == 2 for kind in pairing.kinds):
            own = [mask for each in pairing.kinds.values() for mask in each]
            raise ambiguous(
                f"Masks such as {own[0]} seem to number each image's objects, and not classes.",
                {"To read them as classes": self.load_line(masks=pattern_for(own, images))},
            )

    def _other_files(self, listing: Listing | None, masks: list[str]) -> list[str]:
        """The files that may describe the masks. With no `path`, no folder above is walked."""
        if listing:
            return [listing.full(name) for name in listing.names if not has_image_suffix(name)]
        folders = (top := common_folder(masks), os.path.dirname(top))
        found = [
            slashed.join(folder, name) for folder in folders for name in files.children(folder)
        ]
        return [path for path in found if not has_image_suffix(path)]

    def _shapes_among(self, others: list[str], images: list[str]) -> list[str]:
        shapes = [*filter(_SHAPES.search, others)]
        stems = {*map(stem, images)} if shapes else ()
        return [path for path in shapes if path.endswith(".json") or stem(path) in stems]

    def _follow_lists(
        self,
        splits: dict[str | None, list[Entry]],
        pairing: Pairing,
        others: list[str],
        given: paths.PathOption | None,
        has_boxes: bool,
    ) -> None:
        """Divides the images by lists, unless folders have divided those that have masks."""
        tables = [p for p in others if p.lower().endswith((".csv", ".tsv"))][:_MOST_TABLES]
        tables = [p for p in tables if p not in self._class_files]
        indexes = [*filter(lists.is_index, tables)]
        self.pass_over("that repeat which masks the images have", indexes)
        tables = [p for p in tables if p in indexes or lists.has_splits(p)]
        likely = [*filter(lists.is_list, others)]
        in_use = [s for s, own in splits.items() if any(e.file in pairing.masks_of for e in own)]
        if not (given or ((likely or tables) and len(in_use) == 1)):
            return
        images = (entry.file for split in in_use for entry in splits[split])
        division = lists.Division(self, {each: pairing.masks_of.get(each, ()) for each in images})
        if given:
            found = division.as_given(paths.by_split(given))
            self.pass_over("that list the images in another way", likely)
        else:
            found = division.as_found(likely, tables)
        self._lists += division.followed
        if not (found or given):
            return
        unlisted = division.unlisted(found)
        # Pascal VOC has masks for only some of the images that have boxes.
        lost = [image for image in unlisted if not has_boxes or image in pairing.masks_of]
        if not given:
            self.note_unread(lost, "in no split", "being in no split's list", "Add them to one.")
        self.pass_over("that no split list names", unlisted)
        for split in in_use:
            del splits[split]
        splits.update(found.items())

    def _pairs(
        self, split: str, entries: list[Entry], pairing: Pairing, has_boxes: bool
    ) -> list[Pair]:
        if not any(entry.file in pairing.masks_of for entry in entries):
            places = [entry.where.rpartition(":")[0] or entry.file for entry in entries]
            message = (
                f"none of the {len(entries):,} images of {split} has a mask, so there is no such "
                "split. To use them, add their masks."
            )
            self.pass_over("that have no mask", places)
            if entries:
                where = places[0] if entries[0].where else common_folder(places)
                self.note(where, "split without masks", message)
            return []
        folders = {os.path.dirname(image) for image in pairing.masks_of}
        unclear = {image for own in pairing.unclear.values() for image in own}
        pairs, unmasked = [], []
        for image, where in entries:
            own = pairing.masks_of.get(image, ())
            if where:
                message = f"no one image is named {brief(image)}. Add it, or correct the line."
                pairs.append(Pair(where, fault=("missing image", message)))
            elif len(own) == 1:
                pairs.append(Pair(image, own[0]))
            elif own:
                message = f"it has several masks: {', '.join(own[:3])}. Merge them, or keep one."
                pairs.append(Pair(image, fault=("several masks", message)))
            elif image not in unclear and os.path.dirname(image) in folders and not has_boxes:
                message = "no mask is named like it. Add one, which is all 0 if it shows nothing."
                pairs.append(Pair(image, fault=("missing mask", message)))
            elif image not in unclear:
                unmasked.append(image)
        self.note_unread(unmasked, "missing mask", "having no mask", "To use them, add masks.")
        return pairs

    def _note_lone_masks(
        self, pairing: Pairing, found: dict[str, list[Pair]], by_folder: Any
    ) -> None:
        lone: dict[str, Sequence[str]] = {**dict.fromkeys(pairing.orphans, ()), **pairing.unclear}
        for mask, images in lone.items():
            fault = (
                "missing image",
                "no image is named like this mask. Add it, or remove the mask.",
            )
            if images:
                message = (
                    f"it may be the mask of any of {', '.join(images[:3])}. Rename or remove one."
                )
                fault = ("ambiguous image", message)
            split = by_folder(os.path.dirname(mask))
            own = found.get(split) or found.get(TRAIN) or next(iter(found.values()))
            own.append(Pair(mask, fault=fault))

    def read(self, part: Pair) -> Iterator[dict[str, Any]]:
        if part.fault:
            self.report(part.image, *part.fault)
        else:
            yield {"id": self._id(part.image), "image": part.image, "mask": part.mask}

    def finish(self) -> None:
        # What became of each image and mask was settled when they were paired.
        self._image_splits |= {p: self._image_splits.get(p, "") for p in self._watched}
        super().finish()

    @functools.cached_property
    def _table(self) -> class_files.ClassTable | None:
        if self._class_files:
            return class_files.joined({path: class_files.read(path) for path in self._class_files})
        masks = [part.mask for part in self.all_parts if part.mask]
        return class_files.ClassTable([*CLASS_NAMES], {}) if is_official(masks) else None

    def declared_classes(self) -> list[str] | None:
        if self.colors and all(isinstance(key, str) for key in self.colors):
            return None
        return self._table and self._table.names

    def settings(self) -> dict[str, Any]:
        # A file of classes that cannot be used has stopped the scan, unless options replace it.
        with contextlib.suppress(KerasrecError):
            if not self.colors and self._table and self._table.colours:
                return {"colors": self._table.colours}
        return {}

    def how_read(self) -> list[str]:
        first = next(part for part in self.all_parts if part.mask)
        mask, image = map(self._id, (first.mask, first.image))
        said = [f"Masks are paired with images by name, as {mask} is with {image}."]
        if self.plan.class_names:
            names = listed(dict.fromkeys(map(os.path.basename, self._class_files)), 3)
            said.append(f"The classes are those of {names or 'Pascal VOC'}.")
        if names := listed(dict.fromkeys(map(os.path.basename, self._lists)), 6):
            said.append(f"The splits follow {names}.")
        return [*said, *super().how_read()]

    def watched_files(self) -> Iterable[str]:
        every = self._files if self.parts else []
        read = (path for path in every if not self.is_passed_over(path))
        return [*read, *self._class_files, *self._lists]

    def files_in_key(self) -> Iterable[str]:
        """Those that are passed over count too, since the notices depend on them."""
        return [*super().files_in_key(), *self._files]

    def count_hint(self, split: str) -> int:
        return len(self.parts[split])


def _images_or_masks(listing: Listing) -> list[str]:
    """The names of the images, with those of NumPy's files if no image is named as a mask."""
    images = listing.with_suffix(*IMAGE_SUFFIXES) if listing.is_folder else []
    if images and listing.with_suffix(ARRAY_SUFFIX) and not masks_among(listing, images):
        return listing.with_suffix(*IMAGE_SUFFIXES, ARRAY_SUFFIX)
    return images


def _has_unlabelled_split(images: list[str], masks: list[str]) -> bool:
    """Whether masks are few only beside the images of another split, as in a competition."""
    split_at = functools.cache(lambda folder: split_of(*map(without_roles, steps(folder))))
    own = {split_at(os.path.dirname(name)) for name in masks}
    return 4 * len(masks) >= sum(split_at(os.path.dirname(name)) in own for name in images)


def _lie_in_class_folders(masks: list[str]) -> bool:
    """Whether they are like benign/1_mask.png and malignant/masks/1.png, and unlike masks/ulm."""
    start, above, below = len(common_folder(masks)), set[str](), set[str]()
    for folder in {*map(os.path.dirname, masks)}:
        is_mirrored = any(without_roles(step) != step.lower() for step in steps(folder)[:-1])
        names = (without_roles(step) for step in steps(folder[start:]))
        (below if is_mirrored else above).update(n for n in names if n and not split_of(n))
    return look_like_classes(above) or look_like_classes(below, surely=True)
