"""A rotation is never ignored, wherever a tool writes it."""

import math

import numpy as np
import pytest

from tests.datasets.formats import painted
from tests.datasets.formats.painted import BOX, kinds, paint, prepared, write

# BOX is 32x16 about (24, 24).
TURNED = (16, 8, 32, 40)
RING = [[8, 16, 40, 16, 40, 32, 8, 32]]
ROBNDBOX = "<robndbox><cx>24</cx><cy>24</cy><w>32</w><h>16</h><angle>{}</angle></robndbox>"
CVAT = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"


def coco(folder, **more):
    paint(folder / "a.jpg")
    annotation = painted.coco_annotation(**more)
    return prepared(write(folder / "a.json", painted.coco_json(["a.jpg"], [annotation])))


def assert_box(builder, box, is_repaired):
    np.testing.assert_allclose(next(builder.examples())["boxes"], [box], atol=0.01)
    assert kinds(builder) == [("rotated box", "repaired")] * is_repaired


@pytest.mark.parametrize(
    ("more", "box"),
    [
        ({"attributes": {"occluded": False, "rotation": 90.0}}, TURNED),
        ({"attributes": {"rotation": "270"}, "segmentation": RING}, TURNED),
        ({"rotation": -90}, TURNED),
        ({"angle": math.pi / 2}, TURNED),
        ({"bbox": [8, 16, 32, 16, 90]}, TURNED),
        ({"bbox": [8, 16, 32, 16, -1.5708]}, TURNED),
        ({"bbox": [24, 24, 32, 16, 90], "bbox_mode": 4}, TURNED),
        ({"bbox": [24, 24, 32, 16, 90], "segmentation": [[16, 8, 32, 8, 32, 40, 16, 40]]}, TURNED),
        ({"bbox": [8, 16, 32, 16, 0]}, BOX),
        ({"attributes": {"rotation": 0.0}}, BOX),
        ({"attributes": {"rotation": 180}}, BOX),
        ({"attributes": [1, 2], "angle": "front"}, BOX),
        ({"angle": 30, "segmentation": RING}, BOX),
    ],
)
def test_coco(tmp_path, more, box):
    assert_box(coco(tmp_path, **more), box, box == TURNED)


def test_five_numbers_that_fit_the_image_only_about_their_centre(tmp_path):
    assert_box(coco(tmp_path, bbox=[80, 44, 32, 16, 90]), (72, 28, 88, 60), True)


def test_a_fifth_number_that_may_be_a_score_is_not_guessed(tmp_path):
    paint(tmp_path / "a.jpg")
    annotations = [painted.coco_annotation(), painted.coco_annotation(bbox=[1, 2, 30, 40, 0.9])]
    builder = prepared(write(tmp_path / "a.json", painted.coco_json(["a.jpg"], annotations)))
    [problem] = builder.info.problems
    assert "an angle or a score" in problem.message


@pytest.mark.parametrize(
    ("objects", "box"),
    [
        (painted.voc_object(more=CVAT.format("90.0")), TURNED),
        (painted.voc_object(more="<rotation>90,0</rotation>"), TURNED),
        (painted.voc_object().replace("</bndbox>", "<angle>-90</angle></bndbox>"), TURNED),
        (painted.voc_object(more="<angle>1.5708</angle>"), TURNED),
        (f"<object><name>cat</name>{ROBNDBOX.format(1.570796)}</object>", TURNED),
        (f"<object><name>cat</name>{ROBNDBOX.format(90)}</object>", TURNED),
        (painted.voc_object(more=ROBNDBOX.format(1.570796)), TURNED),
        (f"<object><name>cat</name>{ROBNDBOX.format(3.141593)}</object>", BOX),
        (painted.voc_object(more=CVAT.format("0.0")), BOX),
        (painted.voc_object(more="<viewpoint><angle>40</angle></viewpoint>"), BOX),
    ],
)
def test_voc(tmp_path, objects, box):
    paint(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", painted.voc_xml(objects))
    assert_box(prepared(tmp_path), box, box == TURNED)


def test_an_upright_box_beside_a_rotated_one_is_not_turned_again(tmp_path):
    paint(tmp_path / "a.jpg")
    write(
        tmp_path / "a.xml", painted.voc_xml(painted.voc_object(TURNED, more=ROBNDBOX.format(1.57)))
    )
    assert_box(prepared(tmp_path), TURNED, False)
