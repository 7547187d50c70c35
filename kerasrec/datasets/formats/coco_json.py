"""COCO: one JSON file that lists images, categories and annotations."""

import functools
import itertools
import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, OptionError, ambiguous, brief, listed
from kerasrec.core.keypoint_options import MOST_KEYPOINTS, FlipIndices
from kerasrec.core.paths import Listing, OnePath, common_folder, stem, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.annotation_files import (
    WHOLE_EXPORT,
    Unreadable,
    as_flag,
    as_number,
    preview,
    read_json,
)
from kerasrec.datasets.annotation_source import (
    PixelAnnotationSource,
    holds_annotations,
    split_of_folder,
    without_test_dev,
)
from kerasrec.datasets.formats.coco_boxes import Boxes
from kerasrec.datasets.formats.coco_keypoints import Keypoints, copy_keypoints, file_beside
from kerasrec.datasets.image_matching import Candidate, ImageMatcher, holds_images
from kerasrec.datasets.outline_source import OutlineSource
from kerasrec.features.schema import Schema

_MOST_FILES_RECOGNISED = 200
_DEEPEST_FILE = 4
_MOST_FILES_TRIED = 64
_USUAL_NAME = re.compile(r"coco$|annotations|instances|^(train|val|valid|test)$", re.I)
_OWN_NAME = re.compile(r"^instances(_[a-z]+[0-9]*)?$|[._]coco$", re.I)
_EMPTY = re.compile(r"(\{\s*\}|\[\s*\]|null)?\s*")
# The official download keeps the annotations of its other tasks in the same folder.
_OTHER_TASKS = ("captions_", "image_info_", "person_keypoints_", "panoptic_", "stuff_")
_OF_OTHER_TASK = re.compile(f"(^|/)({'|'.join(_OTHER_TASKS)})")
_CLUES = (
    Candidate.agreeing_folders,
    Candidate.nearness_to_file,
    Candidate.folder_is_named_by_file,
    Candidate.is_in_same_split,
    Candidate.is_in_image_folder,
    Candidate.is_spelt_alike,
    Candidate.shallowness,
)
_Entry = dict[str, Any]


class CocoJson(OutlineSource[str], PixelAnnotationSource[str]):
    """COCO JSON files, in the official layout or as Roboflow and CVAT export them.

    Attributes:
        images: The folder of the images, if it is not found by itself.
        masks: Whether to check and store each `segmentation`.
        flip_idx: The index of each keypoint's partner in a mirror, if the names do not tell.
        task: `"segmentation"` paints the objects into one mask, with the background as class 0.
        ignore_id: In that mask, the id of crowds and of padding.
    """

    name = "coco_json"
    version = 3
    bounding_box_format = "xywh"

    images: str | os.PathLike[str] | None = None
    masks: bool = True
    flip_idx: FlipIndices | None = None

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        tried = itertools.islice(_json_files(listing), _MOST_FILES_RECOGNISED)
        if any(map(_is_coco, tried)):
            return 3
        # Else train2017 and val2017 would pass for classes. Any sound annotations come first.
        return 2 if _is_coco_without_content(listing) else 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return path.lower().endswith(".json") and _is_coco(path)

    def find(self, listing: Listing) -> dict[str, list[str]]:
        if not listing.is_folder:
            return {TRAIN: [listing.path]}
        found = _coco_files(listing)
        splits = _by_split(found, listing)
        if not splits:
            raise DataError(
                f"{listing.path} holds no JSON file with COCO's `images`, `annotations` and "
                "`categories`. Give the annotation file itself as the path."
            )
        chosen = {path for group in splits.values() for path in group}
        passed_over = [path for path in found if path not in chosen]
        cause, remedy = "as other COCO files were preferred", "Give one as the path to use it."
        self.note_unread(passed_over, "in no split", cause, remedy)
        others = [name for name in listing.names if _OF_OTHER_TASK.search(name)]
        unread = set(map(listing.full, others))
        beside = {path: file_beside(path) for path in chosen}
        if not self.paints:
            self._keypoint_files |= {p: own for p, own in beside.items() if own in unread - chosen}
        self.pass_over("that belong to COCO's other tasks", sorted(unread))
        return splits

    @functools.cached_property
    def _keypoint_files(self) -> dict[str, str]:
        """By file of instances, the file of keypoints that `find` has seen beside it."""
        return {}

    def _images(self, path: str) -> list[str]:
        found = self._images_for(os.path.dirname(path), self.images, stem(path))
        given = [each.path for each in self.listings() if each.is_folder and self.images is None]
        around = [folder for folder in given if path.startswith(slashed.join(folder, ""))]
        return found or [image for folder in around for image in self.images_under(folder)]

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        names, points = self._categories[part], self._keypoints
        content = self._parsed.pop(part, None) or _parse(part)
        self._check_content(part, content)
        by_image = self._annotations_by_image(part, content)
        boxes = Boxes(content)
        file_names = [_file_name(entry) for entry in content["images"]]
        images = matcher_for(part, self._images(part), file_names)
        found = [images.find(name, part) for name in file_names]
        if file_names and not any(found):
            place = ", which lies outside the dataset" if self._outside(file_names[0], part) else ""
            raise DataError(
                f"{part}: none of its images was found, such as {brief(file_names[0], 200)}"
                f"{place}. Give their folder as images=."
            )
        self._note_other_images(part, file_names, found)
        uses = Counter(_key(entry.get("id")) for entry in content["images"])
        for position, entry in enumerate(content["images"]):
            where, key = f"{part}, images[{position}]", _key(entry.get("id"))
            name = brief(file_names[position], 200)
            if entry.get("id") is None or uses[key] > 1:
                message = f"{name} has the id {key}, which does not single it out. Renumber it."
                self.report(where, "bad image id", message)
            elif len(found[position]) > 1:
                message = f"{name} may be any of {', '.join(found[position][:3])}."
                self.report(where, "ambiguous image", f"{message} Choose a folder with images=.")
            elif not found[position]:
                outside = self._outside(file_names[position], part)
                self._report_missing(where, f"the image {name} was not found.", outside)
            else:
                image, size = found[position][0], [entry.get("width"), entry.get("height")]
                yield {
                    "id": self._id(image),
                    "image": image,
                    "_where": where,
                    "_image_id": entry["id"],
                    "_size": None if None in size else tuple(map(as_number, size)),
                    "_places": [_place(part, number) for number, _ in by_image[key]],
                    **self.group_among(entry),
                    **self._objects(part, by_image[key], names, boxes, points),
                }

    def _check_content(self, path: str, content: _Entry) -> None:
        """A file with nothing in it is more often a failed export than a set of backgrounds."""
        split = next(split for split, group in self.parts.items() if path in group)
        if not content["images"]:
            folders = set(map(os.path.dirname, self._images(path)))
            if self.parts.get(TRAIN) == [path] or split in {
                split_of(*steps(folder)[:-3:-1], whole=True) for folder in folders
            }:
                raise Unreadable(path, "its list `images` is empty. Export it again.")
        elif not content["annotations"] and (self.was_recognised or not self.class_names):
            if self.was_recognised and self.parts.get(TRAIN) == [path]:
                seen = f"{path} has no annotations at all. If it should, export it again."
                raise ambiguous(seen, {"To read its images as background": self.load_line()})
            message = "it has no annotations, so all its images were taken as background."
            self.report(path, "split without annotations", message, "kept")
        if scores := sum(as_number(each.get("score", 1)) < 1 for each in content["annotations"]):
            message = (
                f"{scores:,} of its annotations have a `score` (a confidence), so they may be a "
                "model's predictions. All were read as labels: remove those that you do not trust."
            )
            self.report(path, "predictions", message, "kept")

    def _note_other_images(self, path: str, names: list[str], found: list[list[str]]) -> None:
        """A path to the original of a copied dataset is harmless, but not one to another image."""
        others = [
            (f"{path}, images[{position}]", outside)
            for position, (name, own) in enumerate(zip(names, found, strict=True))
            if len(own) == 1
            and (outside := self._outside(name, path))
            and files.size_and_time(outside)[0] != files.size_and_time(own[0])[0]
        ]
        outcome = "The dataset's own image of that name differs, and was read in its place."
        self.note_outside(others, f"{outcome} To read the other, give its folder as images=.")

    def _annotation_file(self, part: str) -> str:
        return part

    def _may_be_rotated(self) -> Iterable[str]:
        yield from super()._may_be_rotated()
        for path, content in self._parsed.items():
            if names := _names_of_overhung(content):
                yield from (each for each in self._images(path) if os.path.basename(each) in names)

    def _annotations_by_image(self, path: str, content: _Entry) -> dict[str, list[Any]]:
        image_ids = {_key(entry.get("id")) for entry in content["images"]}
        by_image = defaultdict(list)
        first_with_id: dict[str, int] = {}
        repeats = []
        annotations = content["annotations"]
        for position, entry in enumerate(annotations):
            image_id = _key(entry.get("image_id"))
            if image_id not in image_ids:
                message = f"no image has its image_id, {image_id}. Add the image, or delete it."
                where = _place(path, position)
                self.report(where, "annotation without image", message, "box left out")
                continue
            if entry.get("id") is not None:
                first = first_with_id.setdefault(_key(entry["id"]), position)
                if first != position and annotations[first] == entry:
                    message = f"it is a copy of annotations[{first}], so it counts once."
                    self.report(_place(path, position), "repeated box", message, "repaired")
                    continue
                if first != position:
                    repeats.append(position)
            by_image[image_id].append((position, entry))
        if repeats:
            message = (
                f"this annotation and {len(repeats) - 1:,} more reuse the id of another. All are "
                "read, but COCO's own tools confuse them: renumber them."
            )
            self.report(_place(path, repeats[0]), "repeated annotation id", message, "kept")
        return by_image

    def _objects(
        self,
        path: str,
        annotations: list[tuple[int, _Entry]],
        names: dict[str, str],
        boxes: Boxes,
        points: Keypoints | None,
    ) -> dict[str, Any]:
        keys = ("boxes", "labels", "area", "is_crowd", "masks", "keypoints", "_box_where")
        columns: dict[str, list[Any]] = {key: [] for key in keys}
        for position, entry in annotations:
            where, category = _place(path, position), _key(entry.get("category_id"))
            label = names.get(category) if names or entry.get("category_id") is None else category
            if label is None:
                message = f"its category_id, {category}, is not in `categories`. Correct it."
                self.report(where, "unknown category", message, "box left out")
                continue
            mask = _mask(entry.get("segmentation")) if self.masks else None
            is_painted = self.paints and mask
            try:
                box, repair = boxes.of(entry)
            except ValueError as remedy:
                if not is_painted:
                    message = f"its bbox is {brief(entry.get('bbox'))}. {remedy}"
                    self.report(where, "bad box", message, "box left out", label)
                    continue
                box, repair = [0.0] * 4, ""
            if repair and not is_painted:
                self.report(where, "rotated box", repair, "repaired", label)
            area = as_number(entry.get("area"))
            area = area if 0 < area < math.inf else abs(box[2] * box[3])
            try:
                own = points.of(path, entry) if points else None
            except ValueError as fault:
                own, message = None, f"{fault} They were marked as unlabelled."
                self.report(where, "bad keypoints", message, "repaired", label)
            values = (box, label, area, as_flag(entry.get("iscrowd")), mask, own, where)
            for key, value in zip(keys, values, strict=True):
                columns[key].append(value)
        if not any(columns["masks"]):
            del columns["masks"]
        if not points:
            del columns["keypoints"]
        return columns

    @functools.cached_property
    def _keypoints(self) -> Keypoints | None:
        if self.paints:
            return None
        for path, content in self._parsed.items():
            if beside := self._keypoint_files.get(path):
                self._copy_keypoints(beside, content)
        found = Keypoints(self._parsed, _key)
        if len(found.names) > MOST_KEYPOINTS:
            message = (
                f"its categories have {len(found.names):,} keypoints, past the limit of "
                f"{MOST_KEYPOINTS:,}, so none was read."
            )
            self.note(common_folder(self._files), "too many keypoints", message)
        return found if 0 < len(found.names) <= MOST_KEYPOINTS else None

    def _copy_keypoints(self, path: str, instances: _Entry) -> None:
        try:
            if lost := copy_keypoints(_parse(path), instances, _key):
                message = (
                    f"{lost:,} of its objects have no box among the instances, so their keypoints "
                    "were not read. Give this file as the path to read them."
                )
                self.note(path, "keypoints without box", message)
        except Unreadable as fault:
            self.note(fault.where, "bad keypoints", f"{fault.cause} Its keypoints were not read.")

    def has_outlines(self) -> bool:
        if not self.masks:
            raise OptionError('task="segmentation" paints the masks. Leave out masks=False.')
        entries = (entry for each in self._parsed.values() for entry in each["annotations"])
        return any(_mask(entry.get("segmentation")) for entry in entries)

    def schema_to_store(self) -> Schema:
        if self._keypoints:
            vars(self.schema.targets["boxes"])["names_tell_pairs"] = self._keypoints.tell_pairs
        return self.schema

    def settings(self) -> dict[str, Any]:
        return {"keypoint_names": self._keypoints.names} if self._keypoints else {}

    @functools.cached_property
    def _files(self) -> list[str]:
        return list(dict.fromkeys(path for s in self.split_names() for path in self.parts[s]))

    @functools.cached_property
    def _parsed(self) -> dict[str, _Entry]:
        """Holds each file's content from when the classes are needed until its images are read."""
        return {path: _parse(path) for path in self._files}

    @functools.cached_property
    def _categories(self) -> dict[str, dict[str, str]]:
        """Maps the category ids of each file to class names."""
        found = {path: self._names_by_id(path, self._parsed[path]) for path in self._files}
        # A file that lists none means those of the others, and not their positions.
        shared: dict[str, str] = {}
        agree = all(
            shared.setdefault(k, n) == n for each in found.values() for k, n in each.items()
        )
        for path in self._files:
            if not found[path] and not agree and self._parsed[path]["annotations"]:
                raise Unreadable(path, "it has no `categories`, and the others' differ. Add them.")
        return {path: names or shared for path, names in found.items()}

    def _names_by_id(self, path: str, content: _Entry) -> dict[str, str]:
        categories = content["categories"]
        used = {_key(entry.get("category_id")) for entry in content["annotations"]}
        parents = {str(entry.get("supercategory")) for entry in categories}
        given: dict[str, str] = {}
        for position, entry in enumerate(categories):
            key = _key(entry.get("id"))
            name = "" if entry.get("name") is None else str(entry["name"]).strip()
            if not name:
                message = f"the category {key} has no name, so its id is its name. Give it one."
                self.note(f"{path}, categories[{position}]", "no class name", message)
            name = unicodedata.normalize("NFC", name or key)
            if entry.get("id") is None or given.get(key, name) != name:
                cause = f"{name!r} has the id {key}, which does not single it out. Renumber it."
                raise Unreadable(f"{path}, categories[{position}]", cause)
            # Roboflow lists the project itself as category 0, the parent of the true classes.
            is_heading = key == "0" and entry.get("supercategory") == "none" and name in parents
            if key in used or not is_heading:
                given[key] = name
        names: dict[str, str] = {}
        first_with_name: dict[str, str] = {}
        for key in sorted(given, key=lambda key: (len(key), key) if key.isdigit() else (0, key)):
            first = first_with_name.setdefault(given[key], key)
            names[key] = given[key] if first == key else f"{given[key]} ({key})"
            if first != key:
                message = f"the ids {first} and {key} share a name; one became {names[key]!r}."
                self.note(path, "repeated class name", message)
        return names

    @functools.cached_property
    def _category_ids(self) -> dict[str, int | str]:
        return self._ids_by_name(self._files)

    def own_class_ids(self, split: str) -> dict[str, int | str]:
        return self._ids_by_name(self.parts[split])

    def _ids_by_name(self, paths: Sequence[str]) -> dict[str, int | str]:
        ids: dict[str, int | str] = {}
        for path in paths:
            for key, name in self._categories[path].items():
                ids.setdefault(name, int(key) if key.isdecimal() and len(key) < 20 else key)
        return ids

    def declared_classes(self) -> list[str] | None:
        return list(self._category_ids) or None

    def details(self) -> dict[str, Any]:
        usual = self.final_ids(self._category_ids)
        # Files that were exported one by one may each number the classes in their own way.
        others = {}
        for split, paths in self.parts.items():
            own = self.final_ids(self._ids_by_name(paths))
            if any(one not in (None, other) for one, other in zip(own, usual, strict=True)):
                others[split] = own
        return {"category_ids": usual, **({"_category_ids_by_split": others} if others else {})}

    def how_read(self) -> list[str]:
        root = common_folder(self._files)
        names = listed((path[len(root) :].lstrip("/") for path in self._files), 6)
        lines = [f"The {'masks' if self.paints else 'boxes'} and the classes come from {names}."]
        if self._keypoints and self._keypoint_files:
            beside = listed(sorted(map(os.path.basename, self._keypoint_files.values())), 6)
            lines.append(f"Keypoints come from {beside}.")
        return [*lines, *super().how_read()]

    def count_hint(self, split: str) -> int:
        return sum(len(self._parsed.get(path, {}).get("images", ())) for path in self.parts[split])

    def watched_files(self) -> Iterable[str]:
        images = [image for path in self._files for image in self._images(path)]
        return [*self._files, *filter(None, map(self._keypoint_files.get, self._files)), *images]


def matcher_for(path: str, images: Sequence[str], names: Sequence[str]) -> ImageMatcher:
    """Finds the images that the file at `path` gives these names."""
    split = _named_split(path) or split_of(*steps(path)[-2:-4:-1], whole=True)
    return ImageMatcher(images, split, None, names, "required", _CLUES)


def lists_images(path: str) -> bool:
    """Whether a JSON file lists images as COCO does, with annotations or without."""
    ends = preview(path, 1 << 16)
    has_list = re.search(r'"images"\s*:\s*\[\s*\{', ends) and '"file_name"' in ends
    return _is_coco(path) or bool(has_list and ends.startswith("{"))


def images_and_categories(path: str) -> tuple[list[tuple[str, Any]], dict[str, int | str]]:
    """The name and the id of each image in a file, and the id of each category by its name."""
    source = _reader_of(path, None)
    vars(source)["_parsed"] = {path: (content := _parse(path, optional="annotations"))}
    images = [(_file_name(entry), entry.get("id")) for entry in content["images"]]
    return images, source.own_class_ids(TRAIN)


def images_near(path: str, folder: OnePath | None) -> list[str]:
    """The images that a file may mean. `folder` is the user's option `images`."""
    return _reader_of(path, folder)._images(path)


def _reader_of(path: str, images: OnePath | None) -> CocoJson:
    return CocoJson({"path": path, "images": images})


def _json_files(listing: Listing) -> Iterator[str]:
    """Yields the JSON files near the top. A folder of one file an image is only sampled."""
    tried: Counter[str] = Counter()
    for name in sorted(listing.with_suffix(".json"), key=lambda name: name.count("/")):
        tried[os.path.dirname(name)] += 1
        is_sampled = tried[os.path.dirname(name)] <= _MOST_FILES_TRIED
        if name.count("/") < _DEEPEST_FILE and (is_sampled or _USUAL_NAME.search(stem(name))):
            yield listing.full(name)


def _is_coco(path: str) -> bool:
    ends = preview(path, 1 << 16)
    lists = set(re.findall(r'"(images|annotations|categories)"\s*:\s*\[\s*[{\]]', ends))
    keys = set(re.findall(r'"(file_name|coco_url|image_id|category_id)"\s*:', ends))
    is_captions = '"caption"' in ends and '"category_id"' not in ends
    return not ends.startswith("[") and bool(lists) and len(lists | keys) > 1 and not is_captions


def _coco_files(listing: Listing) -> list[str]:
    jsons = [*_json_files(listing)]
    found = [*filter(_is_coco, jsons)]
    # A damaged val.json beside a sound train.json must be an error, not a missing split.
    patterns = {_without_split(path[len(listing.folder) :]) for path in found}
    found = [path for path in jsons if _without_split(path[len(listing.folder) :]) in patterns]
    instances = [p for p in found if not os.path.basename(p).startswith(_OTHER_TASKS)]
    sound = {None, *map(_named_split, instances)} if instances else set()
    instances += [p for p in jsons if _named_split(p) not in sound and _is_failed_export(p)]
    return instances or found


def _is_failed_export(path: str) -> bool:
    """Whether a file has the name of COCO's annotations, and not their content."""
    if _OWN_NAME.search(stem(path)):
        return not re.match(r"\[\s*\{", preview(path)) and not _is_coco(path)
    is_usual = _USUAL_NAME.search(stem(path)) or holds_annotations(os.path.dirname(path))
    return bool(is_usual and _EMPTY.fullmatch(preview(path)))


def _is_coco_without_content(listing: Listing) -> bool:
    failed = [*filter(_is_failed_export, itertools.islice(_json_files(listing), _MOST_FILES_TRIED))]
    if not failed or not listing.is_folder:
        return any(_OWN_NAME.search(stem(path)) for path in failed)
    folders = {os.path.basename(os.path.dirname(n)) for n in listing.with_suffix(*IMAGE_SUFFIXES)}
    classes = [n for n in folders - {"", "default"} if not (split_of(n) or holds_images(n))]
    return bool(folders) and not classes and not listing.with_suffix(".csv", ".tsv", ".jsonl")


def _by_split(found: list[str], listing: Listing) -> dict[str, list[str]]:
    usual = [path for path in found if holds_annotations(os.path.dirname(path))] or found
    if len(usual) < 2:
        return {TRAIN: usual} if usual else {}

    splits: dict[str, list[str]] = {}
    for path in usual:
        splits.setdefault(_split_among(path, listing.folder, usual), []).append(path)
    if TRAIN in splits:
        splits.pop("", None)
    elif "" in splits:
        splits[TRAIN] = splits.pop("")
    for split, group in splits.items():
        if len(set(map(os.path.dirname, group))) < len(group):
            raise OptionError(
                f"{listing.path} has several COCO files that may be the {split} split: "
                f"{listed(map(os.path.basename, group))}. Choose with "
                'path={"train": ..., "validation": ...}; a list of files joins them.'
            )
    return splits


def _split_among(path: str, root: str, others: Sequence[str]) -> str:
    if split := _named_split(path):
        return split
    by_folder = split_of_folder(os.path.dirname(path), root, common_folder(others))
    # CVAT names its files for subsets, which may be called anything.
    subset = re.fullmatch(r"instances_(?!default$|trainval)(\w[\w-]{0,63})", stem(path), re.ASCII)
    has_train = any(_named_split(other) == TRAIN for other in others)
    is_subset = subset and has_train and not re.search(r"val|\d{4}|all|full", subset[1])
    return by_folder or (subset[1] if subset and is_subset else "")


def _named_split(path: str) -> str | None:
    return split_of(without_test_dev(stem(path)))


def _without_split(name: str) -> str:
    return re.sub("[A-Za-z]+", lambda word: "*" if usual_split(word[0]) else word[0], name)


def _parse(path: str, optional: str = "") -> _Entry:
    content = read_json(path, WHOLE_EXPORT, "COCO")
    for key in ("images", "annotations", "categories"):
        entries = content.get(key) if isinstance(content, dict) else None
        if key in ("categories", optional) and entries is None and isinstance(content, dict):
            content[key] = entries = []
        if not isinstance(entries, list):
            raise Unreadable(path, f"it has no list `{key}`. Give a COCO file of instances.")
        for position, entry in enumerate(entries):
            if not isinstance(entry, dict):
                cause = f"it is {brief(entry)}, not an object. Delete it."
                raise Unreadable(f"{path}, {key}[{position}]", cause)
    return dict(content)


def _key(identifier: Any) -> str:
    """Exporters mix 7, 7.0 and "7" within one file."""
    is_whole = isinstance(identifier, float) and identifier.is_integer()
    return str(int(identifier) if is_whole else identifier).strip()


def _place(path: str, position: int) -> str:
    return f"{path}, annotations[{position}]"


def _file_name(entry: _Entry) -> str:
    # LVIS gives only the address, which ends in the folder and the name.
    return str(entry.get("file_name") or entry.get("coco_url") or "").strip()


def _names_of_overhung(content: _Entry) -> set[str]:
    """The images with a box that passes their declared size, as it may if they are rotated."""
    images = {str(entry.get("id")): entry for entry in content["images"]}
    names = set()
    for entry in content["annotations"]:
        try:
            image, box = images[str(entry["image_id"])], entry["bbox"]
            if box[0] + box[2] > image["width"] + 2 or box[1] + box[3] > image["height"] + 2:
                names.update(steps(_file_name(image))[-1:])
        except (LookupError, TypeError, OverflowError):
            continue
    return names


def _is_point(part: Any) -> bool:
    return isinstance(part, list) and len(part) == 2


def _mask(segmentation: Any) -> Any:
    if not isinstance(segmentation, list):
        return segmentation if isinstance(segmentation, dict) and segmentation else None
    # Some tools leave out the outer list, around flat numbers or around [x, y] points.
    is_one_ring = bool(segmentation) and (
        not isinstance(segmentation[0], list) or all(map(_is_point, segmentation))
    )
    rings = [segmentation] if is_one_ring else [*filter(None, segmentation)]
    return {"polygons": rings} if rings else None
