"""Pascal VOC, in the devkit's layout, with the `labelmap.txt` that CVAT adds to it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from kerasrec.augment.scene import Example
from kerasrec.core.errors import KerasrecError, listed
from kerasrec.datasets.formats.image_masks import class_files
from kerasrec.exporting import class_masks
from kerasrec.exporting.class_masks import PALETTE, VOID
from kerasrec.exporting.names import Names
from kerasrec.exporting.objects import Objects, rounded
from kerasrec.exporting.writer import Writer, as_line, short_name, text_file
from kerasrec.features.boxes import FittedBoxes

_FLAGS = ("truncated", "difficult")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BACKGROUND = "background"
# Readers of the lists cut a line at its spaces, and take "#" for a comment.
_NOT_IN_A_LIST = r"[\s#]"


class VocWriter(Writer):
    holds = "boxes, or segmentation masks"
    layouts = (("Image", "Boxes"), ("Image", "Mask"))

    def begin(self) -> None:
        self._has_boxes = isinstance(self.target, FittedBoxes)
        self._class_names = [*map(as_line, self.target.class_names)]
        # The splits share their folders.
        self._images, self._names = self.make("JPEGImages"), Names()
        has_masks = self._has_boxes and "masks" in self.target.layout["fields"]
        self._paints = has_masks and len(self._class_names) < VOID

    @contextlib.contextmanager
    def split(self, name: str) -> Iterator[None]:
        wanted = {"Main": self._has_boxes, "Segmentation": self._paints or not self._has_boxes}
        with contextlib.ExitStack() as stack:
            folders = (self.make("ImageSets", task) for task in wanted if wanted[task])
            paths = (folder / f"{short_name(name)}.txt" for folder in folders)
            self._lists = [stack.enter_context(text_file(path)) for path in paths]
            yield

    def write(self, example: Example) -> None:
        path = self.images[self.input.name].write(
            example, self._images, self._names, _NOT_IN_A_LIST
        )
        outcome = "not a .jpg file, which some readers of VOC take for granted."
        self.notes.count(path.suffix != ".jpg", "image", outcome)
        for file in self._lists:
            file.write(f"{path.stem}\n")
        if not self._has_boxes:
            mask_path = self.make("SegmentationClass") / f"{path.stem}.png"
            mask = example[self.target.name]
            class_masks.write_mask(mask_path, mask, self.target, self.notes, coloured=True)
            return
        objects = Objects(example, self.target)
        paints = self._paints and len(objects.labels) < VOID
        objects.note_all_but([*_FLAGS, *["masks"] * paints], self.notes)
        if self._paints:
            self._paint(objects, f"{path.stem}.png", paints)
        self._annotate(objects, path, paints)

    def _annotate(self, objects: Objects, image: Path, is_segmented: bool) -> None:
        root = etree.Element("annotation")
        _add(root, folder=image.parent.name, filename=image.name)
        size = etree.SubElement(root, "size")
        _add(size, width=objects.width, height=objects.height, depth=objects.channels)
        _add(root, segmented=int(is_segmented))
        flags = zip(*map(objects.flags, _FLAGS), strict=True)
        for label, box, own in zip(objects.labels, objects.boxes.tolist(), flags, strict=True):
            element = etree.SubElement(root, "object")
            _add(element, name=self._class_names[label], pose="Unspecified")
            _add(element, **dict(zip(_FLAGS, own, strict=True)))
            corners = dict(zip(_CORNERS, map(rounded, box), strict=True))
            _add(etree.SubElement(element, "bndbox"), **corners)
        text = etree.tostring(root, encoding="utf-8", pretty_print=True)
        (self.make("Annotations") / f"{image.stem}.xml").write_bytes(text)

    def _paint(self, objects: Objects, name: str, fits: bool) -> None:
        """Object N of the XML file has the value N. Small objects lie over large ones."""
        numbers = np.full((objects.height, objects.width), 0 if fits else VOID, np.uint8)
        covered: set[int] = set()
        for position in np.argsort(-objects.box_areas).tolist() if fits else ():
            if (patch := objects.patch(position)).pixels.size:
                region, inside = numbers[patch.region], patch.pixels > 0
                covered.update(np.unique(region[inside]).tolist())
                region[inside] = position + 1
        outcome = "written to SegmentationObject/, which kerasrec does not read."
        self.notes.count(fits * sum(map(bool, objects.masks)), "mask", outcome)
        outcome = "a pixel holds one object, so those shared with a smaller object are lost."
        self.notes.count(len(covered - {0}), "mask", outcome)
        classes = np.full(256, VOID, np.uint8)
        if fits:
            classes[: len(objects.labels) + 1] = np.add([-1, *objects.labels], 1)
        class_masks.write_ids(self.make("SegmentationObject") / name, numbers, coloured=True)
        class_masks.write_ids(
            self.make("SegmentationClass") / name, classes[numbers], coloured=True
        )

    def finish(self) -> None:
        names, path = self._class_names, self.folder / "labelmap.txt"
        if self._has_boxes:
            pairs = zip(self.target.class_names, names, strict=True)
            changed = [old for old, new in pairs if old != new]
            outcome = f"control characters became spaces in {listed(changed, 5)}."
            self.notes.count(len(changed), "class", outcome)
            # The list has a background of its own, and comments.
            if any(name == _BACKGROUND or name.startswith("#") for name in names):
                self.write_class_list(names)
            else:
                _write_label_map(path, [_BACKGROUND, *names])
            return
        _write_label_map(path, names)
        # Its lines cannot hold every name, nor its colours every id.
        with contextlib.suppress(KerasrecError):
            if len(names) <= VOID and class_files.read(str(path)).names == self.target.class_names:
                return
        path.unlink()
        class_masks.write_names(self.folder, self.target.class_names)


def _write_label_map(path: Path, names: list[str]) -> None:
    with text_file(path) as file:
        file.write("# label:color_rgb:parts:actions\n")
        for number, name in enumerate(names):
            file.write(f"{name}:{','.join(map(str, PALETTE[number % VOID]))}::\n")


def _add(parent: Any, **children: object) -> None:
    for tag, value in children.items():
        etree.SubElement(parent, tag).text = str(value)
