"""Reads Label Studio's exports of images and of texts."""

import base64
import functools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, cast

from kerasrec.core.errors import DataError, OptionError, ambiguous, brief, listed, unknown
from kerasrec.core.paths import Listing, steps
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import TextOptions, as_written
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.annotation_source import AnnotationSource
from kerasrec.datasets.drawn_shapes import Size
from kerasrec.datasets.formats.label_studio import config, exports, flat, links
from kerasrec.datasets.formats.label_studio.exports import Task
from kerasrec.datasets.formats.tables import split_column
from kerasrec.datasets.image_matching import ImageMatcher, best, folded
from kerasrec.datasets.tool_items import Item, Reading, readings_of, size_of
from kerasrec.datasets.tool_source import ToolSource
from kerasrec.features.schema import TASKS
from kerasrec.features.text_pair import PAIRS
from kerasrec.preparing.source import Plan

_SAMPLE, _MOST_FLAT, _SURE = 200, 8, 2.75
_NAMES_IMAGES = re.compile(
    "|".join([*map(re.escape, IMAGE_SUFFIXES), "original_width", '"(image|img)', '"/']), re.I
)
_FIRST_OF_PAIR = re.compile(r"premise|(.*)(1|[ _-]a|_left)", re.I)
_SECOND_ENDINGS = {"1": "2", "a": "b", "left": "right"}


class LabelStudio(ToolSource, TextOptions):
    """Label Studio's JSON, JSON-MIN or CSV export, with regions, choices, ratings or numbers.

    Attributes:
        task: The task, where the annotations allow several. `"segmentation"` paints the outlines.
        label_column: The `from_name` of the control that gives the labels, or a list of them.
        image_column: The key of `data` that names the image.
        text_column: The key of `data` that holds the text, or a list of two for pairs.
        split_column: The key of `data` that holds each task's split, or `False` to follow none.
        images: The folder of the images, which an export only names.
        masks: Whether to store the outline of each object.
        flip_idx: The index of each keypoint's partner in a mirror, if the names do not tell.
        ignore_id: In a painted mask, the id of bare boxes and of padding.
    """

    name = "label_studio"
    tasks = tuple(TASKS)
    tool, suffix, tag_word = "Label Studio", ".json", "choice"
    signs = (
        r'"(annotations|completions)"\s*:\s*\[[^\]]{0,2000}"result"\s*:\s*\[|'
        r'"(rectangle|polygon|ellipse|brush|keypoint)labels"\s*:\s*\[|'
        r'"(total_annotations|was_cancelled)"\s*:\s*[0-9tf]',
    )

    label_column: str | list[str] | None = None
    image_column: str | None = None
    text_column: str | list[str] | None = None
    split_column: str | Literal[False] | None = None

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        # Flat rows of other exports may have these counts too, and are read as tables.
        nested = r'"(result|annotations|completions|\w+labels)"\s*:\s*\['
        return super().holds_labels(path) and bool(re.search(nested, preview(path, 1 << 14)))

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        """Flat rows that a table can hold are left to the table formats."""
        names = listing.with_suffix(".json", *flat.DELIMITED)
        if (sureness := super().recognise(listing)) or not 0 < len(names) <= _MOST_FLAT:
            return sureness
        if not all(map(flat.is_export, paths := [*map(listing.full, names)])):
            return 0
        images = map(os.path.basename, listing.with_suffix(*IMAGE_SUFFIXES))
        has_uploaded_names = any(map(links.has_prefix, images))
        return _SURE * any(flat.is_beyond_tables(path, has_uploaded_names) for path in paths)

    def files_in(self, listing: Listing) -> list[str]:
        names = listing.with_suffix(".json", *flat.DELIMITED)[:_SAMPLE]
        return super().files_in(listing) or [*filter(flat.is_export, map(listing.full, names))]

    def items_in(self, path: str) -> list[Item]:
        return [*exports.tasks_in(path, self._wanted)]

    def find(self, listing: Listing) -> dict[str, list[Item]]:
        """A table that was imported keeps its column of splits in each task's data."""
        found = super().find(listing)
        is_open = self.split_column is not False and not isinstance(self.path, Mapping)
        if not (self.split_column or (is_open and len(found) == 1)):
            return found
        every = [item for own in found.values() for item in own]
        if not (key := self._split_key(every)):
            return found
        if self.validation_split and VALIDATION in {_split_in(item, key) for item in every}:
            raise ambiguous(
                f"In {listing.path}, the key {key!r} names splits, and `validation_split` asks "
                "for another validation split.",
                {
                    "To follow the key": self.load_line(validation_split=None),
                    "To read all tasks as train": self.load_line(split_column=False),
                },
            )
        self._split_keys[key] = None
        splits: dict[str, list[Item]] = {}
        for item in every:
            if not (split := _split_in(item, key, bool(self.split_column))):
                value = brief(item.columns.get(key))
                message = f"its {key!r} is {value}. Write train, validation or test."
                item.fault = item.fault or ("no split", message)
            splits.setdefault(split or TRAIN, []).append(item)
        return splits

    def _split_key(self, items: Sequence[Item]) -> str | None:
        keys = [*dict.fromkeys(key for item in items for key in item.columns)]
        if self.split_column:
            if self.split_column not in keys:
                raise unknown("key of `data`", self.split_column, keys)
            names = {_split_in(item, self.split_column, True) for item in items}
            if len(names) > split_column.MOST_SPLITS:
                raise OptionError(
                    f"split_column={self.split_column!r} names {len(names):,} splits. Give a key "
                    f"with at most {split_column.MOST_SPLITS} names, such as train and test."
                )
            return self.split_column
        for key in keys:
            counts = Counter(_split_in(item, key) for item in items)
            if 10 * counts.pop(None, 0) <= len(items) and TRAIN in counts and len(counts) > 1:
                return key
        return None

    @functools.cached_property
    def _split_keys(self) -> dict[str, None]:
        return {}

    def identity_of(self, item: Item) -> str:
        return json.dumps(item.columns, sort_keys=True) if item.columns else ""

    @property
    def _wanted(self) -> list[str]:
        return _as_list(self.label_column)

    @property
    def _tasks(self) -> list[Task]:
        return cast(list[Task], self.items)

    @functools.cached_property
    def _controls(self) -> dict[str, str]:
        return {name: about for task in self._tasks for name, about in task.controls.items()}

    @functools.cached_property
    def class_files(self) -> list[str]:
        paths = (path for group in self.own_files.values() for path in group)
        folders = [*map(os.path.dirname, paths), *(each.folder for each in self.listings())]
        return [path for folder in dict.fromkeys(folders) for path in config.files_in(folder)]

    @functools.cached_property
    def _config(self) -> config.Config:
        """The one configuration beside the export that lists most of its classes."""
        configs, faults = config.read_all(self.class_files)
        for fault in faults:
            self.note(fault.where, "bad XML", f"{fault.cause} Its classes were not read.")
        used = {(name, tag) for t in self._tasks for name, tags in t.tags.items() for tag in tags}
        drawn = {shape.label for task in self._tasks for shape in task.shapes}
        used |= {(name, label) for name in self._controls for label in drawn}
        found = best([each for each in configs if each.fit(used)], lambda each: each.fit(used))
        return found[0] if len(found) == 1 else config.Config()

    def listed_classes(self, of_tags: bool) -> list[str]:
        lists = self._config.choices if of_tags else self._config.labels
        controls = self.reading.questions or self._wanted or lists
        return [name for control in controls for name in lists.get(control, ())]

    def listed_keypoints(self) -> list[str]:
        return [name for names in self._config.keypoints.values() for name in names]

    def readings(self) -> list[Reading]:
        found = readings_of(self.items, self._config.take_several)
        if not self._wanted:
            return found
        for name in (name for name in self._wanted if name not in self._controls):
            raise unknown("label_column", name, self._controls)
        own = [e for e in found if not e.questions or e.questions[0] in self._wanted]
        if len(own) < 2:
            return own
        kinds = {each.task.replace("multilabel", "classification") for each in own}
        if len(kinds) > 1:
            raise OptionError(
                f"`label_column` mixes controls for {' and '.join(sorted(kinds))}. Name those of "
                f"one kind. Received: {brief(self.label_column)}."
            )
        return [Reading("regression" if "regression" in kinds else "multilabel", (*self._wanted,))]

    def line_for(self, reading: Reading) -> str:
        control = {"label_column": reading.questions[0]} if reading.questions else {}
        return self.load_line(task=reading.task, **control)

    def _mostly(self, test: Callable[[Any], Any], key: str) -> bool:
        sample = self.items[:: len(self.items) // _SAMPLE + 1]
        values = [item.columns[key] for item in sample if item.columns.get(key)]
        return 2 * sum(map(bool, map(test, values))) > len(values)

    @functools.cached_property
    def _input(self) -> tuple[bool, list[str]]:
        """Whether the inputs are texts, and their keys in `data`."""
        keys, given = self.column_names(), _as_list(self.image_column or self.text_column)
        for key in (key for key in given if key not in keys):
            raise unknown("key of `data`", key, keys)
        if len(given) > 2 or (self.text_column and (self.image_column or self.has_shapes)):
            raise OptionError(
                "`text_column` is one key or a pair, and goes with neither `image_column` nor "
                f"regions. Received: {brief(self.text_column)}."
            )
        if given:
            return not self.image_column, given
        objects = (self._controls[name] for name in self.reading.questions or self._controls)
        shown = {self._config.keys.get(name, name) for name in objects}
        media = [key for key in keys if self._mostly(links.is_other_media, key)]
        linked = [key for key in keys if self._mostly(links.is_link, key) and key not in media]
        images = [key for key in linked if self._mostly(links.is_image, key)]
        strings = [key for key in keys if self._mostly(lambda each: isinstance(each, str), key)]
        texts = [key for key in strings if key not in (*linked, *media)]
        if self.has_shapes or (self.task or "").startswith("image_"):
            images, texts = [k for k in strings if k in shown] or images or linked or strings, []
        elif (self.task or "").startswith("text_"):
            images = []
        else:
            images += [key for key in linked if key in shown and key not in images]
        if shown.intersection(media) or not (images or texts):
            raise DataError(
                f"{self.place}: its tasks hold no image and no text, which are all that is read. "
                f"The keys of their `data` are {listed(keys) or 'none'}."
            )
        return self._chosen(images, texts, shown)

    def _chosen(
        self, images: list[str], texts: list[str], shown: set[str]
    ) -> tuple[bool, list[str]]:
        """The input is what the controls are about. Failing that, it is the only candidate."""
        prose = [key for key in texts if self._mostly(_is_prose, key)]
        found = [key for key in (*images, *texts) if key in shown] or [*images, *prose] or texts
        pair = _pair_among(texts)
        if pair and set(found) <= set(pair):
            return True, pair
        if len(found) == 1:
            for other in [key for key in prose if key not in found][: found[0] in texts]:
                message = (
                    f"only {found[0]!r} was read, and not {other!r}. Pass text_column="
                    f"{[found[0], other]!r} to read pairs, or text_column={found[0]!r} to confirm."
                )
                self.note(self.place, "unused text column", message)
            return found[0] in texts, found
        lines = {
            f"To read {key!r}": self.load_line(
                **{f"{'text' if key in texts else 'image'}_column": key}
            )
            for key in found[:8]
        }
        if len(found) == 2 and not set(found) & set(images):
            lines["To read them as a pair"] = self.load_line(text_column=found)
        raise ambiguous(f"{self.place} has several inputs in `data`: {listed(found)}.", lines)

    @property
    def is_text(self) -> bool:
        return self._input[0]

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({PAIRS: True} if len(self._input[1]) == 2 else {})

    def scan(self) -> Plan[Item]:
        plan = super().scan()
        if repeated := [task for task in self._tasks if task.annotations > 1]:
            message = (
                f"{len(repeated):,} of the tasks, such as {repeated[0].number}, had several "
                "annotations. Of each, the ground truth was read, or else the latest. Mark one as "
                "the ground truth to choose it."
            )
            self.note(self.place, "several annotations", message)
        return plan

    def watched_images(self, paths: Sequence[str]) -> Iterable[str]:
        """An export of texts may lie in any folder, whose pictures are nothing to it."""
        is_asked = self.images is not None or self.image_column is not None
        own = [p for p in paths if is_asked or _NAMES_IMAGES.search(preview(p, 1 << 14))]
        return super().watched_images(own)

    def match_images(self, items: Sequence[Item]) -> None:
        for item in items:
            value = item.columns.get(self._input[1][0])
            item.name, item.is_embedded = links.path_in(value), links.is_inline(value)
        super().match_images([item for item in items if not item.is_embedded])

    def find_image(self, item: Item, name: str, matcher: ImageMatcher) -> list[str]:
        if found := super().find_image(item, name, matcher):
            return found
        # The user has the files as they were before the upload, or as the server keeps them.
        given = [*steps(name)[-1:], cast(Task, item).upload]
        uploads = _by_uploaded_name(matcher)
        for each in (*given[1:], *(links.without_prefix(n) for n in given if links.has_prefix(n))):
            for own in uploads.get(folded(each), ()):
                found += matcher.find(own, item.file)
            if found:
                break
        return found

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        # The bases in between deal with images.
        return AnnotationSource.examples(self, split) if self.is_text else super().examples(split)

    def input_of(self, item: Item) -> dict[str, Any] | None:
        is_text, keys = self._input
        values = [item.columns.get(key) for key in keys]
        name = f"{self._id(item.file)}:{cast(Task, item).number}"
        if is_text:
            texts = [str(each) if isinstance(each, int | float) else each for each in values]
            for key in (
                k for k, text in zip(keys, texts, strict=True) if not isinstance(text, str)
            ):
                message = f"its {key!r} is {brief(item.columns.get(key))}, not a text. Correct it."
                self.report(item.where, "bad text", message)
                return None
            return {"id": name, **dict(zip(("text", "text_pair"), texts, strict=False))}
        if not item.is_embedded:
            return self.image_of(item)
        try:
            return {"id": name, "image": base64.b64decode(str(values[0]).partition(",")[2])}
        except ValueError:
            self.report(item.where, "bad image", "its image is not base64. Import it again.")
            return None

    def _may_be_rotated(self) -> Sequence[str]:
        """A browser shows photos upright, so there is nothing to decide."""
        return []

    def frame_of(self, item: Item, image: str | bytes) -> Size:
        """Percentages hold for the image at any size."""
        size = size_of(image, self.exif != "stored") or super().frame_of(item, image)
        if not item.size or item.size == size:
            return size
        shape = item.size[0] / item.size[1]
        if all(abs(shape * h / w - 1) > 0.02 for w, h in (size, size_of(image, False) or size)):
            message = (
                f"it was labelled at {item.size[0]:g}x{item.size[1]:g}, but its image is "
                f"{size[0]}x{size[1]}. The regions were stretched to it: check the image."
            )
            self.report(item.where, "wrong declared size", message, "repaired")
        return size

    def objects_of(self, item: Item, image: str | bytes) -> dict[str, Any]:
        frame = "stored" if self.exif == "stored" else "upright"
        return super().objects_of(item, image) | {"_size": None, "_exif": frame}

    def how_read(self) -> list[str]:
        lines = [f"The input is {' and '.join(map(repr, self._input[1]))} in each task's data."]
        if self._split_keys:
            lines.append(f"The splits come from {listed(self._split_keys)} in each task's data.")
        if self._config.path:
            lines.append(f"The classes are listed in {os.path.basename(self._config.path)}.")
        return [*lines, *super().how_read()]


def _split_in(item: Item, key: str, takes_any_name: bool = False) -> str | None:
    value = as_written(item.columns.get(key))
    return usual_split(value) or (split_column.own_name(value) if takes_any_name else None)


def _as_list(option: str | list[str] | None) -> list[str]:
    return [option] if isinstance(option, str) else [*dict.fromkeys(option or ())]


@functools.lru_cache(1)
def _by_uploaded_name(matcher: ImageMatcher) -> dict[str, set[str]]:
    found = defaultdict(set)
    for name in map(os.path.basename, matcher.images):
        found[folded(links.as_uploaded(name))].add(name)
    return found


def _is_prose(value: Any) -> bool:
    """Chinese and Japanese have no spaces."""
    text = str(value)
    return len(text.split()) > 2 or (len(text) > 8 and not text.isascii())


def _pair_among(keys: Sequence[str]) -> list[str] | None:
    """Two keys whose names make them a pair, such as "text1" and "text2"."""
    by_name = {key.lower(): key for key in keys}
    pairs = []
    for name, key in by_name.items():
        if _FIRST_OF_PAIR.fullmatch(name):
            second = re.sub("(1|a|left)$", lambda end: _SECOND_ENDINGS[end[0]], name)
            second = "hypothesis" if name == "premise" else second
            pairs += [[key, by_name[second]]] if second in by_name else []
    return pairs[0] if len(pairs) == 1 else None
