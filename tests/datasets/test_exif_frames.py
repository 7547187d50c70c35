"""The frame of rotated photos is decided once for an export."""

import json

import pytest

from kerasrec.datasets import annotation_source, exif_frames
from tests.datasets.formats import painted
from tests.datasets.formats.painted import BOX, HEIGHT, OTHER_BOX, WIDTH, ids, kinds, paint, write

NOTICE = [("EXIF rotation", "kept")]
# BOX fits either frame, and OTHER_BOX only one.
UNSURE, SURE = BOX, OTHER_BOX
both_formats = pytest.mark.parametrize("name", ["coco_json", "pascal_voc"])


def export(name, folder, photos):
    """Each photo is its box, its orientation and whether the box is drawn upright."""
    images, annotations = [], []
    for number, (box, orientation, is_upright) in enumerate(photos):
        stored = paint(folder / f"{number}.jpg", [box], orientation)
        box, (height, width) = box if is_upright else painted.white_box(stored), stored.shape[:2]
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
        annotations.append(painted.coco_annotation(number, box))
        if name == "pascal_voc":
            xml = painted.voc_xml(painted.voc_object(box), size=(width, height))
            write(folder / f"{number}.xml", xml)
    if name == "coco_json":
        content = json.loads(painted.coco_json([], annotations)) | {"images": images}
        write(folder / "result.json", json.dumps(content))
    return folder


def shapes(builder):
    assert ids(builder)
    return [
        each["image"].shape[:2] for split in builder.info.splits for each in builder.examples(split)
    ]


@both_formats
def test_one_photo_settles_those_of_every_split(tmp_path, name):
    export(name, tmp_path / "train", [(UNSURE, 6, True), (UNSURE, 8, True), (UNSURE, 1, True)])
    export(name, tmp_path / "val", [(UNSURE, 3, True), (SURE, 6, True)])
    builder = painted.prepared(tmp_path)
    assert (shapes(builder), kinds(builder)) == ([(HEIGHT, WIDTH)] * 5, NOTICE)
    assert "'val/1.jpg' fit only the upright" in builder.info.problems[0].message
    assert kinds(painted.prepared(tmp_path, exif="upright")) == []


@both_formats
def test_the_stored_frame_also_settles_a_photo_that_is_upside_down(tmp_path, name):
    builder = painted.prepared(
        export(name, tmp_path, [(UNSURE, 3, False), (SURE, 6, False), (UNSURE, 6, False)])
    )
    assert shapes(builder) == [(HEIGHT, WIDTH), (WIDTH, HEIGHT), (WIDTH, HEIGHT)]
    assert kinds(builder) == NOTICE


@both_formats
def test_photos_that_disagree_are_judged_alone(tmp_path, name):
    builder = painted.prepared(
        export(name, tmp_path, [(SURE, 6, True), (BOX, 6, False), (UNSURE, 8, False)])
    )
    assert shapes(builder) == [(HEIGHT, WIDTH), (WIDTH, HEIGHT), (WIDTH, HEIGHT)]
    [problem] = builder.info.problems
    assert "disagree" in problem.message


@both_formats
def test_no_evidence_gives_one_notice(tmp_path, name):
    builder = painted.prepared(export(name, tmp_path, [(UNSURE, 8, False)] * 3))
    assert (shapes(builder), kinds(builder)) == ([(WIDTH, HEIGHT)] * 3, NOTICE)


@both_formats
def test_joined_exports_are_decided_apart(tmp_path, name):
    one = export(name, tmp_path / "a", [(SURE, 6, True), (UNSURE, 8, True)])
    other = export(name, tmp_path / "b", [(BOX, 6, False), (UNSURE, 8, False)])
    assert shapes(painted.prepared([one, other])) == [(HEIGHT, WIDTH)] * 2 + [(WIDTH, HEIGHT)] * 2


def test_a_rare_photo_is_found_by_its_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(annotation_source, "_HEADERS", 1)
    photos = [(BOX, 1, True), (UNSURE, 6, True), (SURE, 6, True)]
    assert shapes(painted.prepared(export("coco_json", tmp_path, photos))) == [(HEIGHT, WIDTH)] * 3


@both_formats
def test_a_dataset_without_rotated_photos_is_read_once(tmp_path, monkeypatch, name):
    monkeypatch.delattr(exif_frames, "decide")
    assert kinds(painted.prepared(export(name, tmp_path, [(SURE, 1, True)] * 2))) == []
