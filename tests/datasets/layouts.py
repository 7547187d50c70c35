"""One small clean dataset in each layout, and labelled files of every kind to put beside them."""

import gzip
import json

import numpy as np
from PIL import Image

import kerasrec
from tests.datasets.formats.painted import HEIGHT, WIDTH, coco_json, paint, voc_xml, write, yolo_row

PETS = ("cat", "dog")


def images(folder, stem="p", count=4):
    names = [f"{stem}{'abcdefgh'[n]}x.jpg" for n in range(count)]
    for name in names:
        paint(folder / name)
    return names


def sentences(word, count=12):
    return [(f"this is {word} review number {n} of them all", PETS[n % 2]) for n in range(count)]


def rows(header, lines):
    return "\n".join(",".join(map(str, each)) for each in [header, *lines]) + "\n"


def labels_of(names):
    return [(name, PETS[n % 2]) for n, name in enumerate(names)]


def text_table(path, _names=()):
    write(path.with_suffix(".csv"), rows(("text", "label"), sentences(path.stem)))


def json_lines(path, _names=()):
    lines = (json.dumps({"text": text, "label": label}) for text, label in sentences(path.stem))
    write(path.with_suffix(".jsonl"), "\n".join(lines))


def image_table(path, names):
    write(path.with_suffix(".csv"), rows(("filename", "label"), labels_of(names)))


def box_table(path, names):
    header = ("filename", "class", "xmin", "ymin", "xmax", "ymax")
    write(path.with_suffix(".csv"), rows(header, [(*e, 8, 16, 40, 32) for e in labels_of(names)]))


def name_list(path, names):
    write(path.with_suffix(".txt"), "".join(f"{name} {n % 2}\n" for n, name in enumerate(names)))


def mapping(path, names):
    write(path.with_suffix(".json"), json.dumps(dict(labels_of(names))))


def coco(path, names):
    write(path.with_suffix(".json"), coco_json(names))


def voc(path, names):
    for name in names:
        write(path.with_name(name).with_suffix(".xml"), voc_xml(filename=name))


def yolo(path, names):
    for name in names:
        write(path.with_name(name).with_suffix(".txt"), yolo_row())


def labelme(path, names):
    shapes = [{"label": "cat", "points": [[4, 5], [30, 40]], "shape_type": "rectangle"}]
    for name in names:
        content = {"shapes": shapes, "imagePath": name}
        write(path.with_name(name).with_suffix(".json"), json.dumps(content))


def cvat(path, names):
    entries = "".join(f'<image name="{name}"><tag label="cat"/></image>' for name in names)
    write(path.with_suffix(".xml"), f"<annotations><version>1.1</version>{entries}</annotations>")


def records(path, _names=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    examples = [{"text": t, "label": PETS.index(label)} for t, label in sentences(path.stem)]
    kerasrec.records.write(examples, path.with_suffix(".tfrecord"))


def pixels(seed):
    return np.random.default_rng(list(seed.encode())).integers(0, 256, (6, 8, 8), np.uint8)


def archive(path, _names=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path.with_suffix(".npz"), x=pixels(path.stem), y=np.arange(6) % 2)


def workbook(path, _names=()):
    write(path.with_suffix(".xlsx"), b"PK\x03\x04")


def masks(path, names, ending=""):
    square = np.pad(np.ones((HEIGHT - 16, WIDTH - 16), np.uint8), 8)
    for name in names:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(square).save(path.with_name(name.replace(".jpg", f"{ending}.png")))


def tagged_masks(path, names):
    masks(path, names, "_mask")


LABELLED_FILES = [
    *(text_table, json_lines, image_table, box_table, name_list, mapping),
    *(coco, voc, yolo, labelme, cvat, records, archive, workbook, tagged_masks),
]


def class_folders(root):
    for name in PETS:
        images(root / name, name[0])


def split_folders(root):
    for split in ("train", "test"):
        class_folders(root / split)


def text_folders(root):
    for n, (text, label) in enumerate(sentences("a")):
        write(root / label / f"{n}.txt", text)


def split_tables(root):
    text_table(root / "train")
    text_table(root / "test")


def described_yolo(root):
    yolo(root / "labels/train/x", images(root / "images/train"))
    write(root / "data.yaml", "train: images/train\nnames: [cat]\n")


def idx(root):
    head = b"\0\0\x08\x03" + np.array([6, 8, 8], ">u4").tobytes()
    write(root / "train-images-idx3-ubyte.gz", gzip.compress(head + pixels("idx").tobytes()))
    write(root / "train-labels-idx1-ubyte", b"\0\0\x08\x01\0\0\0\x06" + bytes([0, 1] * 3))


def listed_masks(root):
    names = images(root / "JPEGImages")
    masks(root / "SegmentationClass/x", names)
    write(root / "ImageSets/Segmentation/train.txt", "\n".join(name[:-4] for name in names))


LAYOUTS = {
    "class folders": class_folders,
    "split folders": split_folders,
    "text folders": text_folders,
    "a text table": lambda root: text_table(root / "reviews"),
    "split tables": split_tables,
    "an image table": lambda root: image_table(root / "pets", images(root / "images")),
    "a box table": lambda root: box_table(root / "pets", images(root / "images")),
    "COCO": lambda root: coco(root / "annotations/instances_train", images(root / "train")),
    "VOC": lambda root: voc(root / "Annotations/x", images(root / "JPEGImages")),
    "bare YOLO": lambda root: yolo(root / "labels/x", images(root / "images")),
    "described YOLO": described_yolo,
    "records": lambda root: records(root / "train"),
    "arrays": lambda root: archive(root / "digits"),
    "IDX": idx,
    "a folder of masks": lambda root: masks(root / "masks/x", images(root / "images")),
    "masks beside images": lambda root: masks(root / "train/x", images(root / "train"), "_mask"),
    "listed masks": listed_masks,
}
