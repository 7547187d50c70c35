"""Writes non-square images with painted boxes, and their annotations in each detection format."""

import json
import warnings
import zlib

import numpy as np
from PIL import Image

import kerasrec

WIDTH, HEIGHT = 96, 64
BOX = (8, 16, 40, 32)
OTHER_BOX = (56, 40, 88, 56)
# How to store an upright picture so that this EXIF tag turns it upright again.
_STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def paint(path, boxes=(BOX,), orientation=1):
    """White boxes on dark noise that is this file's own. Returns the pixels as they are stored."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode()))
    pixels = rng.integers(0, 24, (HEIGHT, WIDTH, 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    image, exif = Image.fromarray(pixels), Image.Exif()
    if orientation != 1:
        image, exif[0x0112] = image.transpose(_STORED_AS[orientation]), orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=95, exif=exif)
    return np.asarray(image)


def white(pixels):
    return pixels.min(axis=2) > 128


def white_box(pixels):
    rows, columns = np.nonzero(white(pixels))
    return tuple(map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))


def assert_boxes_cover_the_paint(example):
    covered = np.zeros(example["image"].shape[:2], bool)
    for left, top, right, bottom in np.rint(example["boxes"]).astype(int):
        covered[top:bottom, left:right] = True
    np.testing.assert_array_equal(covered, white(example["image"]), example["id"])


def prepared(source, **options):
    """A prepared builder. Its warning is left to the tests of `info.problems`."""
    builder = kerasrec.builder(source, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kerasrec.DataWarning)
        builder.prepare()
    return builder


def kinds(builder):
    return sorted((problem.kind, problem.action) for problem in builder.info.problems)


def ids(builder):
    """Each split's ids, once every box has been checked against the pixels."""
    found = {}
    for split in builder.info.splits:
        for example in builder.examples(split):
            assert_boxes_cover_the_paint(example)
            found.setdefault(split, []).append(example["id"])
    return found


def voc_object(box=BOX, name="cat", more=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc_xml(objects=None, filename="stale.jpg", size=(WIDTH, HEIGHT)):
    objects = voc_object() if objects is None else objects
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def coco_annotation(image_id=0, box=BOX, category_id=1, **more):
    bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    return {"image_id": image_id, "category_id": category_id, "bbox": bbox, **more}


def coco_json(names, annotations=None, categories=None, size=(WIDTH, HEIGHT)):
    images = [
        {"id": number, "file_name": name, "width": size[0], "height": size[1]}
        for number, name in enumerate(names)
    ]
    if annotations is None:
        annotations = [coco_annotation(number) for number in range(len(names))]
    categories = categories or [{"id": 1, "name": "cat"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def yolo_row(box=BOX, label=0, size=(WIDTH, HEIGHT)):
    left, top, right, bottom = np.divide(box, size * 2)
    values = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
    return f"{label} {' '.join(f'{value:.6f}' for value in values)}\n"


def offered(error):
    """The prepared builder for each line of `load` that an error offers."""
    lines = [line.strip() for line in str(error).splitlines() if "kerasrec.load(" in line]
    return [eval(line.replace("kerasrec.load", "prepared")) for line in lines]
