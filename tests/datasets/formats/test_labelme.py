import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec import DataError, OptionError
from tests.datasets import layouts
from tests.datasets.formats.painted import (
    BOX,
    HEIGHT,
    OTHER_BOX,
    WIDTH,
    ids,
    kinds,
    offered,
    paint,
    prepared,
    white,
    write,
)


def shape(points=(BOX[:2], BOX[2:]), kind="rectangle", label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind, **more}


def ring(box=BOX, **more):
    left, top, right, bottom = box
    return shape([[left, top], [right, top], [right, bottom], [left, bottom]], "polygon", **more)


def save(image, shapes=None, boxes=(BOX,), orientation=1, to=None, **more):
    paint(image, boxes, orientation)
    content = {"shapes": [shape()] if shapes is None else shapes, "imagePath": image.name, **more}
    return write(to or image.with_suffix(".json"), json.dumps(content))


def faults(builder):
    """The painted images all look alike, which is of no interest here."""
    return [kind for kind, _ in kinds(builder) if not kind.startswith("near ")]


def only(builder):
    (example,) = builder.examples()
    return example


def test_real_files_of_an_early_version(real_data):
    facts = json.loads((real_data / "facts.json").read_text())
    facts = facts.get("datasets", facts)["labelme_samples"]
    builder = prepared(real_data / "labelme_samples")
    counts = {name: n for name, n in builder.info.splits["train"].class_counts.items() if n}
    assert (builder.name, builder.info.splits["train"].num_examples) == ("labelme", 3)
    assert counts == facts["shapes_per_type_and_class"]["(absent)"]
    assert (list(builder.info.class_names), kinds(builder)) == (facts["label_names"][2:], [])


def test_each_kind_of_shape_gives_a_box_and_a_mask(tmp_path):
    crop, file = np.tri(4, 6, 2, bool), io.BytesIO()
    Image.fromarray(crop.astype(np.uint8)).save(file, "PNG")
    shapes = [
        shape([[40, 16], [8, 32]]),
        shape([[40, 32], [8, 16]]),
        {"label": "cat", "points": ring()["points"]},
        shape([[50, 30], [56, 38]], "circle"),
        shape([[70, 5], [75, 8]], "mask", mask=base64.b64encode(file.getvalue()).decode()),
        shape([[20, 10], [30, 20], [20, 30], [10, 20]], "oriented_rectangle"),
        shape(kind="line"),
        shape([[1, 1], [2, 2]], "polygon"),
    ]
    save(tmp_path / "a.png", shapes)
    example = only(builder := prepared(tmp_path))
    boxes = [BOX, BOX, BOX, (40, 20, 60, 40), (70, 5, 76, 9), (10, 10, 30, 30)]
    np.testing.assert_allclose(example["boxes"], boxes)
    areas = [512, 512, 512, 314, crop.sum(), 200]
    np.testing.assert_allclose(example["masks"].sum(axis=(1, 2)), areas, rtol=0.02)
    np.testing.assert_array_equal(example["masks"][4, 5:9, 70:76], crop)
    assert kinds(builder) == [
        ("bad shape", "box left out"),
        ("labels not read", "kept"),
        ("rotated box", "repaired"),
    ]
    assert any("1 line" in each.message for each in builder.info.problems)


def test_a_group_is_one_object_with_its_keypoints(tmp_path):
    shapes = [
        ring(group_id=0),
        ring(OTHER_BOX, group_id=0),
        shape([[10, 20]], "point", "left_eye", group_id=0),
        shape([[60, 2], [90, 12]], label="dog"),
        shape([[70, 5]], "point", "right_eye"),
        shape([[1, 1]], "point", "speck"),
    ]
    save(tmp_path / "a.png", shapes, (BOX, OTHER_BOX))
    example = only(builder := prepared(tmp_path))
    assert example["boxes"].tolist() == [[8, 16, 88, 56], [60, 2, 90, 12]]
    np.testing.assert_array_equal(example["masks"][0], white(example["image"]))
    assert list(builder.info.keypoint_names) == ["left_eye", "right_eye"]
    assert example["keypoints"].tolist() == [[[10, 20, 2], [0, 0, 0]], [[0, 0, 0], [70, 5, 2]]]
    assert kinds(builder) == [("keypoints by position", "kept"), ("labels not read", "kept")]


def test_landmarks_need_no_box(tmp_path):
    save(tmp_path / "a.png", [shape([BOX[:2]], "point", "head"), shape([BOX[2:]], "point", "tail")])
    example = only(prepared(tmp_path))
    assert example["boxes"].tolist() == [list(BOX)]
    assert example["keypoints"].tolist() == [[[8, 16, 2], [40, 32, 2]]]


def test_later_shapes_paint_over_earlier_ones(tmp_path):
    shapes = [
        ring((10, 18, 14, 22), label="hidden"),
        ring(),
        ring((20, 20, 24, 24), label="_background_"),
        ring(OTHER_BOX, label="__ignore__"),
        shape([[0, 0], [4, 4]], label="dog"),
    ]
    save(tmp_path / "a.png", shapes)
    builder = prepared(tmp_path, task="segmentation")
    assert list(builder.info.class_names) == ["background", "cat", "dog", "hidden"]
    assert only(builder)["mask"][[20, 22, 45, 1, 60], [12, 22, 60, 1, 1]].tolist() == [
        1,
        0,
        255,
        2,
        0,
    ]
    assert only(prepared(tmp_path, classes=["dog", "cat"]))["labels"].tolist() == [
        1,
        0,
    ]


def test_images_are_found_wherever_they_lie(tmp_path):
    save(tmp_path / "train/a.jpg", imagePath="renamed since.jpg")
    save(tmp_path / "train/b.jpg", [], ())
    save(tmp_path / "val/raw/c.jpg", to=tmp_path / "val/json/1.json", imagePath="..\\raw\\c.jpg")
    paint(embedded := tmp_path / "d.png", [OTHER_BOX])
    data = base64.b64encode(embedded.read_bytes()).decode()
    embedded.unlink()
    save(tmp_path / "val/d.png", [ring(OTHER_BOX)], imageData=data)
    save(tmp_path / "val/gone.jpg")
    (tmp_path / "val/gone.jpg").unlink()
    paint(tmp_path / "train/spare.jpg")
    write(tmp_path / "train/cut.json", '{"version": "5.0", "sha')
    builder = prepared(tmp_path)
    assert ids(builder) == {
        "train": ["train/a.jpg", "train/b.jpg"],
        "validation": ["val/d.png", "val/raw/c.jpg"],
    }
    assert faults(builder) == [
        "bad JSON",
        "image without annotation",
        "missing image",
    ]


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_rotated_photos(tmp_path, task):
    for tag in (3, 6):
        save(
            tmp_path / f"{tag}.jpg", [ring()], orientation=tag, imageWidth=WIDTH, imageHeight=HEIGHT
        )
    for example in prepared(tmp_path, task=task).examples():
        mask = example["mask"] if task == "segmentation" else example["masks"][0]
        np.testing.assert_array_equal(mask, white(example["image"]))


def test_flags_are_classes(tmp_path):
    for n, name in enumerate(["dog", "cat", None, "__ignore__"]):
        flags = {each: each == name for each in ("__ignore__", "dog", "cat")}
        save(tmp_path / f"{n}.png", [], flags=flags)
    builder = prepared(tmp_path)
    assert (builder.info.task, list(builder.info.class_names)) == (
        "image_classification",
        ["dog", "cat"],
    )
    assert [each["label"] for each in builder.examples()] == [0, 1]
    assert faults(builder) == ["no label", "unlabelled"]

    save(tmp_path / "4.png", flags={"dog": True, "cat": True})
    with pytest.raises(OptionError, match="more than one task") as caught:
        prepared(tmp_path)
    boxes, flags = offered(caught.value)
    assert boxes.info.task == "detection"
    assert [each["labels"].tolist() for each in flags.examples()] == [[0], [1], [], [0, 1]]
    assert "does not use its 1 shape" in " ".join(flags.info.how_read)


def test_what_no_task_can_use_is_named(tmp_path):
    save(tmp_path / "a.png", [shape(kind="linestrip")])
    with pytest.raises(DataError, match="1 linestrip"):
        prepared(tmp_path)
    save(tmp_path / "a.png")
    with pytest.raises(OptionError, match="only boxes"):
        prepared(tmp_path, task="segmentation")
    with pytest.raises(OptionError, match="has no labels for it"):
        prepared(tmp_path, task="classification")
    write(tmp_path / "a.json", '{"imagePath": "a.png", "shapes": ' + "[" * 100_000)
    with pytest.raises(DataError, match="nests too deeply"):
        prepared(tmp_path)


@pytest.mark.parametrize("add", [layouts.labelme, layouts.cvat])
@pytest.mark.parametrize(
    ("other", "name"), [(layouts.coco, "coco_json"), (layouts.voc, "pascal_voc")]
)
def test_a_converted_copy_is_still_the_one_that_is_read(tmp_path, add, other, name):
    names = layouts.images(tmp_path)
    other(tmp_path / "boxes", names)
    add(tmp_path / "source/annotations", names)
    assert kerasrec.builder(tmp_path).name == name


def test_class_folders_are_not_taken_over(tmp_path):
    layouts.class_folders(tmp_path)
    names = layouts.images(tmp_path / "cat", "new", 2)
    layouts.labelme(tmp_path / "cat/x", names)
    builder = prepared(tmp_path)
    assert (builder.name, faults(builder)) == ("image_folder", ["other files"])
    layouts.cvat(tmp_path / "annotations", names)
    with pytest.raises(OptionError, match=r"(?s)fits the format image_folder.*load\('cvat'"):
        prepared(tmp_path)


@pytest.mark.parametrize(("make", "group"), [(shape, 0), (ring, "null")])
def test_a_group_that_a_script_gave_to_all_joins_nothing(tmp_path, make, group):
    shapes = [ring(box, group_id=group) for box in (BOX, OTHER_BOX)]
    kind = make()["shape_type"]
    save(tmp_path / "a.png", [each | {"shape_type": kind} for each in shapes], (BOX, OTHER_BOX))
    assert only(prepared(tmp_path))["boxes"].tolist() == [[*BOX], [*OTHER_BOX]]


def test_a_list_of_classes_that_only_looks_the_same(tmp_path):
    save(tmp_path / "a.png", [shape(label="caf\xe9"), shape(label="big dog")])
    write(tmp_path / "labels.txt", "cafe\u0301\nowl\nbig\xa0dog\n")
    assert list(prepared(tmp_path).info.class_names) == ["caf\xe9", "owl", "big dog"]
