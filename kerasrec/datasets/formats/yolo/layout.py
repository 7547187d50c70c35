"""Which images and label files one YOLO dataset has in each split."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.paths import Listing, common_folder, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, VALIDATION, split_of
from kerasrec.datasets.annotation_files import Unreadable
from kerasrec.datasets.annotation_source import AnnotationSource, split_of_folder
from kerasrec.datasets.formats.yolo import descriptions, locating, names
from kerasrec.datasets.formats.yolo.descriptions import Description
from kerasrec.datasets.formats.yolo.labels import LabelFiles
from kerasrec.datasets.formats.yolo.locating import is_within, locate
from kerasrec.datasets.formats.yolo.rows import has_rows

SAMPLE = 20
_IN_NO_SPLIT = "that are images in no split"
_OF_TRAINING = re.compile(
    r"(^|/)(runs/(detect|segment|pose|obb|classify|train|val|test|predict)[^/]*|wandb)/"
    r"|\.(cache|cfg|weights|pt|shapes)$"
)


class Item(NamedTuple):
    """An image with its label file. One that lacks the image has only `where`, or only `label`."""

    image: str | None
    label: str | None
    where: str = ""


class Dataset:
    """What lies at one path. It tells its source of the files that it leaves unread.

    Attributes:
        names_files: The files that name its classes.
        rival_names: Files of names among the labels, which a description overrules.
        lists: The lists of images that were read.
        unnamed: The place of each split that was found though the description lacks it.
    """

    def __init__(self, source: AnnotationSource, listing: Listing, labels: LabelFiles) -> None:
        self._source, self._labels, self._home = source, labels, listing.folder
        self.description: Description | None = None
        self.names_files: list[str] = []
        self.rival_names: list[str] = []
        self.lists: list[str] = []
        self.unnamed: dict[str, str] = {}
        self.splits: dict[str, list[Item]] = {}
        self._rows: list[tuple[str, int, str]] = []

        if not listing.is_folder and listing.path.lower().endswith(".txt"):
            self._add(TRAIN, self._listed(listing.path))
            self._look_for_names()
        elif not listing.is_folder and listing.path.endswith(".names"):
            self.names_files.append(listing.path)
            self._find_undescribed(source.listing(listing.folder))
        elif description := _description_of(listing):
            self.description, self._home = description, os.path.dirname(description.sources[0])
            self._find_described(description)
            self.rival_names = names.names_files(self._near_labels())
            if listing.is_folder and description.splits:
                self._explain_the_rest(listing, expects_unlisted=True)
        else:
            self._find_undescribed(listing)
            self._look_for_names()
        if not any(item.image and item.label for item in self.items()):
            raise DataError(
                f"No image of {listing.path} has a label file. For images/a.jpg it is "
                "labels/a.txt, or a.txt beside the image."
            )
        self._note_rows_outside()

    def items(self) -> Iterable[Item]:
        return itertools.chain.from_iterable(self.splits.values())

    def label_files(self) -> dict[str, None]:
        return dict.fromkeys(item.label for item in self.items() if item.label)

    def label_folders(self) -> list[str]:
        return list(dict.fromkeys(map(os.path.dirname, self.label_files())))

    def _add(self, split: str, items: Iterable[Item]) -> None:
        self.splits[split] = list(dict.fromkeys([*self.splits.get(split, ()), *items]))

    def _find_described(self, description: Description) -> None:
        path = description.sources[0]
        if not description.splits:
            self._find_undescribed(self._source.listing(self._home))
            return
        place_of = self._own_places(description)
        for split, entries in description.splits.items():
            for entry in entries:
                missing = f"{brief(entry, 200)}, named for {split}, was not found"
                if found := place_of(entry):
                    self._add(split, self._items_at(found))
                elif split == TRAIN:
                    more = " kerasrec never runs `download`." if description.has_download else ""
                    raise Unreadable(path, f"{missing}. Correct it, or fetch the data.{more}")
                else:
                    self._source.note(path, "missing split", f"{missing}. Correct or remove it.")
        for train in filter(None, map(place_of, description.splits.get(TRAIN, ()))):
            for split, place in dict.fromkeys(locating.counterparts(train, self._home)):
                if split not in self.splits:
                    self._adopt(split, self._items_at(place), place)

    def _own_places(self, description: Description) -> Callable[[str], str | None]:
        """A description that lies with its own train split never means another dataset's."""
        folders, entries = description.folders, description.splits.get(TRAIN, [])
        own = [locate(entry, [self._home], self._home) or self._home for entry in entries]
        old_root = first_step = ""
        if own and self._home not in own and len(set(own)) == len(own):
            found, ending = locate(entries[0], folders), own[0][len(self._home) :]
            written = paths.absolute(entries[0], folders[0])
            other = next((p for p in (found, written) if p and not is_within(p, self._home)), "")
            if other.endswith(ending) and all(map(self._is_labelled, own)):
                old_root, first_step = other.removesuffix(ending) + "/", steps(ending)[0]
            # "../train" is how exports spell their own folder.
            if old_root and found == other and entries[0] != f"..{ending}":
                message = (
                    f"its paths lead outside the dataset, to {other}, but {own[0]} lies with it "
                    "and was read. Correct the paths, or move this file if the other is meant."
                )
                self._source.note(description.sources[0], "outside the dataset", message)

        def place_of(entry: str) -> str | None:
            found = locate(entry, folders)
            if (
                found
                and old_root
                and found.startswith(old_root)
                and not is_within(found, self._home)
            ):
                step = found[len(old_root) :].partition("/")[0]
                if step == first_step or split_of(stem(step)):
                    return locate(found[len(old_root) :], [self._home], self._home)
            return found

        return place_of

    def _is_labelled(self, place: str) -> bool:
        return not files.is_folder(place) or any(
            map(self._labels.of, self._source.images_under(place))
        )

    def _adopt(self, split: str, items: list[Item], place: str) -> None:
        """Takes a split that nothing names, unless its images are in another already."""
        taken = {item.image for item in self.items()}
        labels = [item.label for item in items if item.image and item.label]
        if not labels or all(item.image in taken for item in items if item.image):
            return
        if split == VALIDATION and self._source.validation_split:
            cause, remedy = "as `validation_split` makes that split", "Leave it out to use them."
            self._source.note_unread(labels, "in no split", cause, remedy)
            self._source.pass_over(_IN_NO_SPLIT, [item.image for item in items if item.image])
        else:
            self.splits[split], self.unnamed[split] = items, place

    def _find_undescribed(self, listing: Listing) -> None:
        images = self._source.images_under(listing.path)
        own = [each for each in images if not _OF_TRAINING.search(each[len(listing.folder) :])]
        images = own if any(map(self._labels.of, own)) else images
        for split, lists in self._split_lists(listing, images).items():
            for path in lists:
                self._add(split, self._listed(path))
        if not self.splits:
            found = self._source.by_folder(self._among_labels(images, listing), listing.path)
            self.splits = {split: self._items(some) for split, some in found.items()}
        else:
            taken = {item.image for item in self.items()}
            rest = [image for image in images if image not in taken]
            labelled = {os.path.dirname(image) for image in rest if self._labels.of(image)}
            groups, shared = defaultdict(list), common_folder(images)
            for image in (each for each in rest if os.path.dirname(each) in labelled):
                named = split_of_folder(os.path.dirname(image), listing.path, shared)
                groups[named or TRAIN].append(Item(image, self._labels.of(image)))
            for split in [each for each in groups if each not in self.splits]:
                self._adopt(split, groups[split], os.path.dirname(groups[split][0].image or ""))
        self._explain_the_rest(listing, expects_unlisted=False)

    def _split_lists(self, listing: Listing, images: Sequence[str]) -> dict[str, list[str]]:
        """Lists such as valid.txt, and for the splits that have none, such as cats_valid.txt."""
        exact, loose = defaultdict(list), defaultdict(list)
        labels = set(map(self._labels.of, images))
        texts = [
            path for path in map(listing.full, listing.with_suffix(".txt")) if path not in labels
        ]
        for path in _image_lists(texts, listing.folder):
            is_near = path[len(listing.folder) :].count("/") < 3
            if is_near and (split := split_of(stem(path), whole=True)):
                exact[split].append(path)
            elif split := split_of(stem(path)):
                loose[split].append(path)
        # Several for one split are folds, or subsets.
        lone = {s: own for s, own in loose.items() if len(own) == 1 and s not in exact}
        if self._source.validation_split:
            lone = {}
        if exact:
            return exact | lone
        shared, folders = common_folder(images), set(map(os.path.dirname, images))
        has_folders = any(split_of_folder(each, listing.path, shared) for each in folders)
        return lone if TRAIN in lone and len(lone) > 1 and not has_folders else {}

    def _among_labels(self, images: Sequence[str], listing: Listing) -> list[str]:
        """Training leaves its plots in the dataset's folder, and they are not background images."""
        folders = {os.path.dirname(image) for image in images if self._labels.of(image)}
        for folder in set(map(os.path.dirname, images)):
            if "images" in steps(folder[len(listing.folder) :].lower()):
                folders.add(folder)
        others = [image for image in images if os.path.dirname(image) not in folders]
        cause, remedy = "as their folders have no labels", "Put background images with the rest."
        self._source.note_unread(others, "image without annotation", cause, remedy)
        return [image for image in images if os.path.dirname(image) in folders]

    def _explain_the_rest(self, listing: Listing, expects_unlisted: bool) -> None:
        """With `expects_unlisted`, lists may leave out some images of the folders that they use."""
        source, top = self._source, listing.full("")
        taken = {path for item in self.items() for path in item[:2]}
        rest = [name for name in listing.names if top + name not in taken]
        of_training = map(listing.full, filter(_OF_TRAINING.search, rest))
        source.pass_over("that belong to a training run", of_training)
        texts = [top + name for name in rest if name.lower().endswith(".txt")]
        by_folder = defaultdict(list)
        for path in itertools.filterfalse(source.is_passed_over, texts):
            by_folder[os.path.dirname(path)].append(path)
        spare = [path for group in by_folder.values() for path in _with_rows(group)]
        if spare:
            images, own = source.images_under(listing.path), set(spare)
            unread = [image for image in images if self._labels.of(image) in own]
            source.pass_over(_IN_NO_SPLIT, unread)
        lists = _image_lists(sorted({*texts} - {*spare, *self.lists}), listing.folder)
        source.pass_over("that list images for no split", lists)
        if expects_unlisted and not lists:
            used = set(self.label_folders())
            unlisted = [path for path in spare if os.path.dirname(path) in used]
            source.pass_over("that label images which no list names", unlisted)
            spare = [path for path in spare if os.path.dirname(path) not in used]
        cause, remedy = "as no split has their images", "Add the images to a split."
        if lists:
            remedy += f" No split is read from {listed(map(os.path.basename, lists), 3)}."
        source.note_unread(spare, "in no split", cause, remedy)

    def _items_at(self, place: str) -> list[Item]:
        if files.is_folder(place) or has_image_suffix(place):
            return self._items(self._source.images_under(place))
        return self._listed(place)

    def _items(self, images: Sequence[str]) -> list[Item]:
        """Returns these images, and the label files among theirs that belong to none."""
        items = [Item(image, self._labels.of(image)) for image in images]
        taken = {item.label for item in items}
        for image_folder in dict.fromkeys(map(os.path.dirname, images)):
            for folder in self._labels.folders_for(image_folder):
                spare = [p for p in self._labels.in_folder(folder).values() if p not in taken]
                items += [Item(None, path) for path in spare if has_rows(path)]
                taken.update(spare)
        return items

    def _listed(self, path: str) -> list[Item]:
        self.lists.append(path)
        folders = self.description.folders if self.description else [self._home]
        rows = [*locating.listed_images(path, folders)]
        home = self._home_of(path)
        found = [image for _, _, image in rows if image]
        if found and not any(is_within(image, home) for image in found):
            # The lists of a copied dataset still lead to the original.
            own = locating.listed_images(path, folders, home)
            start = [*itertools.islice(own, SAMPLE)]
            if 2 * sum(bool(image and self._labels.of(image)) for *_, image in start) > len(start):
                rows = [*start, *own]
                outcome = "The dataset's own images of those names were read. Correct the list."
                self._source.note_outside([(path, image) for image in found], outcome)
        items: dict[str, Item] = {}
        for number, line, image in rows:
            label = self._labels.of(image) if image else None
            items.setdefault(image or line, Item(image, label, "" if image else f"{path}:{number}"))
        self._rows += [(path, number, image) for number, _, image in rows if image]
        return list(items.values())

    def _home_of(self, path: str) -> str:
        return self._home if is_within(path, self._home) else os.path.dirname(path)

    def _note_rows_outside(self) -> None:
        """Lists may be kept apart from all their images, but not from only some."""
        home = common_folder(slashed.join(self._home_of(path), "") for path in self.lists)
        images = [item.image for item in self.items() if item.image] if self._rows else []
        while images and not any(is_within(image, home) for image in images):
            if home == (home := os.path.dirname(home)):
                return
        rows = [(f"{p}:{n}", image) for p, n, image in self._rows if not is_within(image, home)]
        self._source.note_outside(rows, "It was read: remove the line if it does not belong.")

    def _near_labels(self) -> list[str]:
        inner = sorted(self.label_folders())
        return [*inner, *(os.path.dirname(each) for each in inner if len(each) > len(self._home))]

    def _look_for_names(self) -> None:
        folder, labels = self._home, self.label_files()
        found = names.names_files([folder, *self._near_labels()])
        self.names_files.extend(path for path in found if path not in labels)
        # One split's folder, such as train or images/train, takes the names of its dataset.
        while not found and (
            split_of(name := os.path.basename(folder), whole=True) or name.lower() == "images"
        ):
            folder = os.path.dirname(folder)
            if files.exists(above := slashed.join(folder, "data.yaml")):
                self.description = descriptions.describe(above)
                return
            self.names_files.extend(found := names.names_files([folder]))


def _description_of(listing: Listing) -> Description | None:
    found = descriptions.nearest(listing) if listing.is_folder else [listing.path]
    if len(found) > 1:
        raise OptionError(
            f"{listing.path} has several descriptions: {listed(found)}. Give one as the path."
        )
    # One that is too damaged to be recognised must not leave the classes nameless.
    found = found or [listing.full(name) for name in listing.names if name == "data.yaml"]
    return descriptions.describe(found[0]) if found else None


def _image_lists(texts: Iterable[str], top: str) -> list[str]:
    """The lists of images among some text files near the top. Only the likeliest are opened."""
    depths = {path: path[len(top) :].count("/") for path in texts}
    near = [path for path, depth in depths.items() if depth <= 4]
    near.sort(key=lambda path: (not split_of(stem(path)), depths[path] > 2))
    return [*filter(locating.is_image_list, near[: 5 * SAMPLE])]


def _with_rows(texts: Sequence[str]) -> Sequence[str]:
    """The label files among the text files of one folder. A large folder is only sampled."""
    if len(texts) <= 5 * SAMPLE:
        return [*filter(has_rows, texts)]
    return texts if any(map(has_rows, texts[:: len(texts) // SAMPLE])) else []
