import json

import numpy as np
import pytest

from kerasrec import DataError, OptionError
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
    write,
)
from tests.datasets.formats.test_labelme import faults


def box(corners=BOX, more='label="cat"'):
    return '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*corners, more)


def image(name="a.png", shapes=None, more=""):
    shapes = box() if shapes is None else shapes
    return f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}" {more}>{shapes}</image>'


def export(path, *entries, labels=(), meta=""):
    listed = "".join(f"<label>{each}</label>" for each in labels)
    head = f"<version>1.1</version><meta><task>{meta}<labels>{listed}</labels></task></meta>"
    return write(path, f"<annotations>{head}{''.join(entries)}</annotations>")


def one_image(root, shapes, **more):
    paint(root / "images/a.png")
    export(root / "annotations.xml", image(shapes=shapes), **more)


@pytest.mark.parametrize(
    ("name", "sizes", "boxes", "unread"),
    [
        ("for_images/export_project/annotations.xml", [2, 2, 2], {"label1": 6}, 3),
        ("for_images/export_task/train.xml", [2], {"label1": 1}, 1),
        ("for_video/annotations.xml", [3], {"II": 1}, 1),
    ],
)
def test_real_exports(real_data, name, sizes, boxes, unread):
    facts = json.loads((real_data / "facts.json").read_text())
    facts = facts.get("datasets", facts)["cvat_samples"]["annotation_files"][name]
    builder = prepared((real_data / "cvat_samples" / name).parent)
    splits = builder.info.splits.values()
    assert (builder.name, list(builder.info.class_names)) == ("cvat", facts["classes"])
    assert [each.num_examples for each in splits] == sizes
    counts = {n: sum(each.class_counts[n] for each in splits) for n in facts["classes"]}
    assert counts == dict.fromkeys(facts["classes"], 0) | boxes
    (notice,) = (each for each in builder.info.problems if each.kind == "labels not read")
    assert f"{unread} polyline" in notice.message
    assert f"{unread} loose point" in notice.message


def test_each_kind_of_shape(tmp_path):
    shapes = [
        box(more='label="cat" rotation="90" occluded="1"'),
        '<polygon label="cat" points="8,16;40,16;40,32"/>',
        '<ellipse label="cat" cx="50" cy="30" rx="20" ry="10" rotation="45"/>',
        '<mask label="cat" rle="1, 2, 2, 1" left="70" top="5" width="3" height="2"/>',
        '<mask label="cat" rle="1, 2" left="70" top="5" width="3" height="2"/>',
        '<mask label="cat" rle="0, 1" left="0" top="0" width="99999" height="99999"/>',
        box(("x", 1, 2, 3)),
        '<cuboid label="cat"/>',
    ]
    one_image(tmp_path, "".join(shapes))
    (example,) = (builder := prepared(tmp_path)).examples()
    boxes = [(16, 8, 32, 40), BOX, (34.2, 14.2, 65.8, 45.8), (71, 5, 73, 7)]
    np.testing.assert_allclose(example["boxes"], boxes, atol=0.05)
    assert example["occluded"].tolist() == [1, 0, 0, 0]
    # Clockwise on the screen, so the long axis runs down to the right.
    assert example["masks"][2, [42, 18], 62].tolist() == [1, 0]
    assert example["masks"][3, 5:7, 70:73].tolist() == [[0, 1, 1], [0, 0, 1]]
    found = faults(builder)
    assert found == [*["bad shape"] * 3, "labels not read", "rotated box"]


def test_painting_follows_the_layers(tmp_path):
    outlines = [("small", 10, 0), ("large", 30, 1), ("top", 4, 1)]
    shapes = "".join(
        f'<polygon label="{name}" points="0,0;{n},0;{n},{n};0,{n}" z_order="{layer}"/>'
        for name, n, layer in outlines
    )
    one_image(tmp_path, shapes, labels=[f"<name>{each[0]}</name>" for each in outlines])
    builder = prepared(tmp_path, task="segmentation")
    assert list(builder.info.class_names) == ["background", "small", "large", "top"]
    assert next(builder.examples())["mask"].diagonal()[[2, 8, 20, 40]].tolist() == [3, 2, 2, 0]


def test_skeletons_and_groups(tmp_path):
    points = (
        '<points label="tail" points="30,30" occluded="1"/><points label="nose" points="10,20"/>'
        '<points label="ear" points="90,60" outside="1"/>'
    )
    shapes = [
        f'<skeleton label="cat">{points}</skeleton>',
        box(more='label="cat" group_id="1"'),
        f'<skeleton label="cat" group_id="1">{points}</skeleton>',
        box(more='label="cat" group_id="2"'),
        box(OTHER_BOX, 'label="cat" group_id="2"'),
    ]
    parts = [f"<name>{name}</name><parent>cat</parent>" for name in ("nose", "ear", "tail")]
    one_image(tmp_path, "".join(shapes), labels=["<name>cat</name>", *parts])
    (example,) = (builder := prepared(tmp_path)).examples()
    assert list(builder.info.class_names) == ["cat"]
    assert list(builder.info.keypoint_names) == ["nose", "ear", "tail"]
    np.testing.assert_array_equal(example["boxes"], [BOX, BOX, OTHER_BOX, (10, 20, 30, 30)])
    pose = [[10, 20, 2], [0, 0, 0], [30, 30, 1]]
    np.testing.assert_array_equal(example["keypoints"], [pose, *np.zeros((2, 3, 3)), pose])


def test_subsets_and_namesakes(tmp_path):
    entries = []
    for subset, name, own in [
        ("Train", "x/1.png", BOX),
        ("Train", "y/1.png", OTHER_BOX),
        ("Val", "x/1.png", OTHER_BOX),
        ("night shots", "x/1.png", BOX),
    ]:
        paint(tmp_path / "images" / subset / name, [own])
        entries.append(image(name, box(own), f'subset="{subset}"'))
    entries += [image("1.png", more='subset="Val"'), image("y/1.png", more='subset="Val"')]
    export(tmp_path / "annotations.xml", *entries)
    assert ids(prepared(tmp_path)) == {
        "train": ["images/Train/x/1.png", "images/Train/y/1.png"],
        "validation": ["images/Val/x/1.png"],
        "night_shots": ["images/night shots/x/1.png"],
    }


def test_files_named_for_splits_and_repeated_exports(tmp_path):
    for name in ("train", "val"):
        paint(tmp_path / f"images/{name}.png")
        export(tmp_path / f"{name}.xml", image(f"{name}.png"))
    assert list(ids(prepared(tmp_path))) == ["train", "validation"]
    export(tmp_path / "train (1).xml", image("train.png"))
    with pytest.raises(OptionError, match="several exports"):
        prepared(tmp_path)
    (tmp_path / "train (1).xml").unlink()
    write(tmp_path / "val.xml", "<annotations><vers")
    with pytest.raises(DataError, match=r"val\.xml: it is not well-formed"):
        prepared(tmp_path)


def test_tracks(tmp_path):
    shown = {0: [], 1: [BOX], 2: [(32, 28, 64, 44)], 3: [OTHER_BOX], 4: [], 5: [], 9: [BOX]}
    for frame, boxes in shown.items():
        paint(tmp_path / f"images/frame_{frame:06d}.PNG", boxes)
    steps = [(BOX, 1, 0), (OTHER_BOX, 3, 0), (OTHER_BOX, 4, 1)]
    track = "".join(box(own, f'frame="{n}" outside="{gone}"') for own, n, gone in steps)
    meta = "<start_frame>0</start_frame><stop_frame>5</stop_frame>"
    export(tmp_path / "annotations.xml", f'<track id="7" label="cat">{track}</track>', meta=meta)
    builder = prepared(tmp_path)
    assert ids(builder) == {"train": [f"images/frame_{n:06d}.PNG" for n in range(6)]}
    assert list(builder.examples())[2]["track_id"].tolist() == [7]
    assert kinds(builder) == [("image without annotation", "kept")]


def test_tags_beside_boxes(tmp_path):
    for name in ("day", "night"):
        paint(tmp_path / f"{name}.png")
    entries = [image(f"{name}.png", f'{box()}<tag label="{name}"/>') for name in ("day", "night")]
    labels = [f"<name>{name}</name>" for name in ("night", "cat", "day")]
    export(tmp_path / "annotations.xml", *entries, labels=labels)
    with pytest.raises(OptionError, match="more than one task") as caught:
        prepared(tmp_path)
    assert [(each.info.task, list(each.info.class_names)) for each in offered(caught.value)] == [
        ("detection", ["cat"]),
        ("image_classification", ["night", "day"]),
    ]


def test_entities_and_missing_images_are_refused(tmp_path):
    path = export(tmp_path / "annotations.xml", image())
    with pytest.raises(DataError, match=r"none of its images.*images="):
        prepared(path)
    write(path, '<!DOCTYPE a [<!ENTITY e "cat">]>' + path.read_text())
    with pytest.raises(DataError, match="declares entities"):
        prepared(path)
