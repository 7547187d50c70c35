"""COCO: `annotations/instances_SPLIT.json` and `images/SPLIT/`."""

import contextlib
import itertools
import json
import math
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

from pycocotools import mask as coco

from kerasrec.augment.scene import Example
from kerasrec.core.splits import TRAIN
from kerasrec.exporting.names import Names
from kerasrec.exporting.objects import CROWD, Objects, rounded
from kerasrec.exporting.writer import Writer, short_name, text_file
from kerasrec.features import keypoints

_ATTRIBUTE = "the field `{}` is under `attributes`, which kerasrec and pycocotools do not read."


class CocoWriter(Writer):
    holds = "boxes, with their masks and keypoints"
    layouts = (("Image", "Boxes"),)

    def begin(self) -> None:
        names, layout = self.target.class_names, self.target.layout
        own = self.reader.store.manifest.details.get("category_ids") or ()
        # Readers order the classes by id, and many keep 0 for the background.
        is_usable = len(own) == len(names) and all(type(each) is int for each in own)
        is_usable = is_usable and all(a < b for a, b in itertools.pairwise([0, *own]))
        self._category_ids = own if is_usable else range(1, len(names) + 1)
        points = layout.get("keypoint_names")
        self._categories: list[dict[str, Any]] = [
            {"id": number, "name": name, "supercategory": ""}
            | ({"keypoints": points, "skeleton": []} if points else {})
            for number, name in zip(self._category_ids, names, strict=True)
        ]
        if points and layout["flip_idx"] not in (None, keypoints.mirror_order(points)):
            self.notes.say(
                "COCO has no place for the keypoints' partners in a mirror. Load it with "
                f"flip_idx={layout['flip_idx']}."
            )
        if len(self.splits) == 1 and self.splits != [TRAIN]:
            self.notes.say(f"A lone COCO file is read as train, though it holds {self.splits[0]}.")
        self._annotation_count = 0
        self._own_ids = self.reader.store.side_table(f"{self.target.prefix}image_id")

    @contextlib.contextmanager
    def split(self, name: str) -> Iterator[None]:
        self._images, self._names = self.make("images", short_name(name)), Names()
        self._image_ids = self._ids_for(self.reader.store.numbers(name))
        path = self.make("annotations") / f"instances_{short_name(name)}.json"
        with (
            text_file(path) as self._file,
            tempfile.TemporaryFile("w+", encoding="utf-8", dir=self.folder.parent) as self._waiting,
        ):
            self._file.write('{"info": {}, "licenses": [],\n')
            self._file.write(f'"categories": {json.dumps(self._categories)},\n"images": [')
            self._image_lead = self._annotation_lead = "\n"
            yield
            self._file.write('\n],\n"annotations": [')
            self._waiting.seek(0)
            shutil.copyfileobj(self._waiting, self._file)
            self._file.write("\n]}\n")

    def _ids_for(self, numbers: range) -> Iterator[int]:
        """The source's own, so that results for one fit the other, if each is another number."""
        if self._own_ids is not None:
            own = self._own_ids[numbers.start : numbers.stop].tolist()
            if len({*own}) == len(own) and all(map(bytes.isdigit, own)):
                return map(int, own)
        return iter(range(numbers.start + 1, numbers.stop + 1))

    def write(self, example: Example) -> None:
        path = self.images[self.input.name].write(example, self._images, self._names)
        objects, image_id = Objects(example, self.target), next(self._image_ids)
        entry = {"id": image_id, "file_name": path.name}
        entry |= {"width": objects.width, "height": objects.height}
        if fields := {k: v for k, v in objects.image_fields.items() if _is_value(v)}:
            entry["attributes"] = fields
        for name in fields:
            self.notes.count(1, "image", _ATTRIBUTE.format(name))
        self._file.write(self._image_lead + json.dumps(entry))
        self._image_lead = ",\n"
        for position, is_crowd in enumerate(objects.flags(CROWD)):
            # pycocotools never matches an annotation whose id is 0.
            self._annotation_count += 1
            entry = {"id": self._annotation_count, "image_id": image_id, "iscrowd": is_crowd}
            entry |= self._geometry(objects, position) | self._attributes(objects, position)
            self._waiting.write(self._annotation_lead + json.dumps(entry))
            self._annotation_lead = ",\n"

    def _geometry(self, objects: Objects, position: int) -> dict[str, Any]:
        left, top, right, bottom = objects.boxes[position].tolist()
        area = (right - left) * (bottom - top)
        segmentation: Any = []
        if runs := objects.masks[position]:
            segmentation = {"size": [objects.height, objects.width], "counts": runs.decode()}
            area = float(coco.area(segmentation)) or area
        given = objects.fields["area"][position] if "area" in objects.fields else 0
        entry = {
            "category_id": self._category_ids[objects.labels[position]],
            "bbox": [*map(rounded, (left, top, right - left, bottom - top))],
            "area": rounded(float(given) if _is_size(given) else area),
            "segmentation": segmentation,
        }
        if objects.points is not None:
            points = objects.points[position]
            entry["keypoints"] = [*map(rounded, points.ravel().tolist())]
            entry["num_keypoints"] = int((points[:, 2] > 0).sum())
        return entry

    def _attributes(self, objects: Objects, position: int) -> dict[str, Any]:
        """Where CVAT keeps further fields."""
        fields = {k: v[position] for k, v in objects.fields.items() if k not in (CROWD, "area")}
        # Readers would turn the box by it.
        outcome = "the field `rotation` is not written."
        self.notes.count(bool(fields.pop("rotation", 0)), "box", outcome)
        fields = {name: value for name, value in fields.items() if _is_value(value)}
        for name, value in fields.items():
            self.notes.count(bool(value), "box", _ATTRIBUTE.format(name))
        return {"attributes": fields} if fields else {}


def _is_value(value: Any) -> bool:
    """JSON has no NaN."""
    return bool(value) if isinstance(value, str) else math.isfinite(value)


def _is_size(value: Any) -> bool:
    return not isinstance(value, str) and 0 < value < math.inf
