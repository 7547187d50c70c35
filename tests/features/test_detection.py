import cv2
import numpy as np
import pytest
from pycocotools import mask as coco

import kerasrec
from tests.datasets.formats.painted import assert_boxes_cover_the_paint, kinds, prepared, white

BOX = [8, 16, 40, 32]
MASK = np.zeros((64, 96), np.uint8)
MASK[16:32, 8:40] = 1
IMAGE = np.dstack([MASK * 255] * 3)
RUNS = coco.encode(np.asfortranarray(MASK))


def built(*changes, box_format="xyxy", **options):
    class Painted(kerasrec.DetectionBuilder):
        bounding_box_format = box_format

        def generate(self, split):
            for change in changes:
                yield {"image": IMAGE, "boxes": [BOX], "labels": ["cat"], **change}

    return prepared(Painted, **options)


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("xyxy", BOX),
        ("yxyx", [16, 8, 32, 40]),
        ("xywh", [8, 16, 32, 16]),
        ("center_xywh", [24, 24, 32, 16]),
        ("center_yxhw", [24, 24, 16, 32]),
        ("rel_xyxy", [8 / 96, 0.25, 40 / 96, 0.5]),
        ("rel_yxyx", [0.25, 8 / 96, 0.5, 40 / 96]),
        ("rel_xywh", [8 / 96, 0.25, 1 / 3, 0.25]),
        ("rel_center_xywh", [0.25, 0.375, 1 / 3, 0.25]),
    ],
)
def test_every_box_format_becomes_pixel_xyxy(box_format, box):
    [example] = built({"boxes": [box]}, box_format=box_format).examples()
    np.testing.assert_allclose(example["boxes"], [BOX], atol=1e-4)


@pytest.mark.parametrize("max_side", [None, 48])
def test_every_kind_of_mask_follows_its_image(max_side):
    masks = [
        MASK,
        MASK.astype(bool).tolist(),
        cv2.imencode(".png", MASK)[1].tobytes(),
        RUNS,
        {"polygons": [[8, 16, 40, 16, 40, 32, 8, 32]]},
    ]
    given = {"boxes": [BOX] * 5, "labels": [0] * 5, "masks": masks, "area": [512] * 5}
    [example] = built(given, max_side=max_side).examples()
    assert example["image"].shape == ((32, 48, 3) if max_side else (64, 96, 3))
    assert_boxes_cover_the_paint(example)
    np.testing.assert_array_equal(example["masks"], [white(example["image"])] * 5)
    assert example["area"].tolist() == [white(example["image"]).sum()] * 5


def test_max_side_never_enlarges():
    [example] = built({}, max_side=500).examples()
    np.testing.assert_array_equal(example["image"], IMAGE)


def test_fields_stay_with_their_boxes_when_one_is_left_out():
    builder = built(
        {
            "boxes": [[5, 5, 5, 5], BOX, [1, 2, 3, 4]],
            "labels": ["cat", "cat", None],
            "masks": [None, MASK, None],
            "weight": np.array([0.25, 0.5, 0.75]),
            "pose": ["left", "café", "right"],
            "camera": 7,
        },
        {"boxes": [], "labels": [], "weight": []},
        {"weight": [2]},
    )
    first, empty, last = builder.examples()
    assert kinds(builder) == [("no label", "box left out"), ("zero-area box", "box left out")]
    assert (first["boxes"].tolist(), first["weight"].tolist()) == ([BOX], [0.5])
    assert (first["pose"], first["camera"]) == (["café"], 7)
    np.testing.assert_array_equal(first["masks"], [MASK])
    assert (empty["boxes"].shape, empty["masks"].shape) == ((0, 4), (0, 64, 96))
    assert (last["weight"].tolist(), last["pose"], last["masks"].sum()) == ([2.0], [""], 0)


def test_a_batch_pads_boxes_fields_and_masks_alike():
    two = {"boxes": [BOX, BOX], "labels": ["cat", "dog"], "masks": [MASK] * 2, "crowd": [0, 1]}
    builder = built({"masks": [MASK], "crowd": [1]}, two)
    dataset = builder.as_dataset(shuffle=False, image_size=48, extra_fields=["masks", "crowd"])
    [(images, target)] = dataset.as_numpy_iterator()
    assert target["labels"].tolist() == [[0, -1], [0, 1]]
    assert target["boxes"][0, 1].tolist() == [-1] * 4
    assert target["crowd"][1].tolist() == [0, 1]
    assert_boxes_cover_the_paint(
        {"id": "first", "image": images[0], "boxes": target["boxes"][0, :1, [1, 0, 3, 2]].T}
    )
    np.testing.assert_array_equal(target["masks"][0, 0], white(images[0]))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"boxes": BOX}, "bad boxes"),
        ({"boxes": [[0.1, 0.2, 0.5, 0.6]]}, "boxes not in pixels"),
        ({"labels": ["cat", "dog"]}, "misaligned field"),
        ({"area": [1, 2]}, "misaligned field"),
        ({"extra": {"a": 1}}, "bad field"),
        ({"masks": [MASK.T]}, "bad mask"),
        ({"masks": [b"not a PNG"]}, "bad mask"),
        ({"masks": ["text"]}, "bad mask"),
        ({"masks": [{}]}, "bad mask"),
        ({"masks": [{**RUNS, "counts": RUNS["counts"][:-3]}]}, "bad mask"),
        ({"masks": [{**RUNS, "counts": [5, 1 << 40]}]}, "bad mask"),
        ({"masks": [{"polygons": [[1, 1, 9, 1, 9, 9, 1]]}]}, "bad mask"),
        ({"masks": [{"polygons": [[1, 1, 1e12, 1, 9, 9]]}]}, "bad mask"),
        ({"masks": [{"polygons": [[1, 1, np.nan, 1, 9, 9]]}]}, "bad mask"),
    ],
)
def test_an_unusable_example_is_left_out_and_named(change, kind):
    builder = built({}, {"id": "second", **change})
    [problem] = builder.info.problems
    assert (problem.kind, problem.action) == (kind, "example left out")
    assert "second" in problem.where
    assert builder.info.splits["train"].num_examples == 1


def test_a_field_of_text_and_numbers_is_refused():
    with pytest.raises(kerasrec.KerasrecError, match="'pose' holds text"):
        built({"pose": ["left"]}, {"pose": [1]})


def test_an_area_that_only_some_examples_give_is_the_boxes_own_in_the_rest():
    examples = built({"area": [7.5], "is_crowd": [1]}, {}).examples()
    found = [(each["area"].tolist(), each["is_crowd"].tolist()) for each in examples]
    assert found == [([7.5], [1]), ([32 * 16], [0])]
