"""Transforms find each box's class in its fifth column, as they do in albumentations itself."""

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec import KerasrecError
from kerasrec.augment.albumentations_bridge import library
from kerasrec.augment.specs import parse_steps
from tests.augment.painting import assert_aligned, chain_for, plain, read_only, run

A = library()


def stripes(*labels):
    """Three objects side by side, each painted in the channel of its class."""
    image = np.zeros((60, 90, 3), np.uint8)
    for place, label in enumerate(labels):
        image[:, 30 * place : 30 * place + 30, label] = 255
    ids = np.int32(labels)
    boxes = np.float32([[x, 0, x + 30, 60] for x in (0, 30, 60)])
    fields = {"area": ids + np.float32(0.5), "is_crowd": np.int64(ids) + 2**24 + 1, "image_id": 7}
    return read_only({"id": "stripes", "image": image, "boxes": boxes, "labels": ids, **fields})


def dropout(*labels):
    return A.ConstrainedCoarseDropout((1, 1), (0.4, 0.4), (0.4, 0.4), 255, p=1, bbox_labels=labels)


def classes_with_holes(result):
    """Holes are white, and every other pixel has one colour."""
    boxes = result["boxes"].round().astype(int)
    return {
        label
        for (x0, y0, x1, y1), label in zip(boxes, result["labels"].tolist(), strict=True)
        if (result["image"][y0 + 1 : y1 - 1, x0 + 1 : x1 - 1] == 255).all(axis=-1).any()
    }


@pytest.mark.parametrize(
    ("labels", "wanted"), [([0], {0}), (["blue"], {2}), (["green", 0], {0, 1}), ([1.0], {1})]
)
@pytest.mark.parametrize(
    "nest",
    [
        lambda step: step,
        lambda step: A.OneOf([A.Sequential([A.HorizontalFlip(), step, step])], p=1),
        lambda step: A.Compose([step], A.BboxParams("coco", label_fields=["kinds"]), p=0.9999),
    ],
)
def test_holes_fall_in_the_named_classes(labels, wanted, nest):
    for result in run(stripes(2, 0, 1), nest(dropout(*labels)), seeds=range(4)):
        assert_aligned(result)
        assert classes_with_holes(result) == wanted


@pytest.mark.parametrize("p", [1, 0.9999])
def test_boxes_from_a_mosaics_other_examples_have_their_classes(p):
    mosaic = A.Mosaic(target_size=(120, 180), cell_shape=(60, 90), p=1)
    steps = A.Compose([mosaic, dropout("blue")], p=p)
    for result in run(stripes(1, 0, 0), steps, others=[stripes(0, 2, 1)], size=(120, 180)):
        assert_aligned(result)
        assert classes_with_holes(result) == {2}


class WhitenBlue(A.ImageOnlyTransform):
    targets_as_params = ("bboxes",)

    def get_params_dependent_on_data(self, params, data):
        return {"spans": data["bboxes"][data["bboxes"][:, 4] == 2][:, [0, 2]]}

    def apply(self, image, spans, **params):
        for left, right in (spans * image.shape[1]).round().astype(int):
            image[:, left:right] = 255
        return image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [WhitenBlue(p=1), A.OneOf([A.Compose([WhitenBlue(p=1)])], p=1)])
def test_a_transform_of_pixels_alone_is_given_the_boxes(step):
    assert classes_with_holes(run(stripes(2, 0, 1), step)[0]) == {2}
    with pytest.raises(KerasrecError, match="WhitenBlue needs boxes"):
        chain_for(plain(), step)


def without_red(boxes, **params):
    return boxes[boxes[:, 4] != 0]


def test_a_users_transform_chooses_boxes_by_class():
    (result,) = run(stripes(2, 0, 1), A.Lambda(bboxes=without_red))
    assert_aligned(result)
    assert result["labels"].tolist() == [2, 1]


class Relabel(A.NoOp):
    def __init__(self, table):
        super().__init__(p=1)
        self.table = table

    def apply_to_bboxes(self, boxes, **params):
        boxes[:, 4] = np.take(self.table, boxes[:, 4].astype(int))
        return boxes


def test_a_users_transform_may_change_classes():
    (result,) = run(stripes(2, 0, 0), Relabel([1, 0, 2]))
    assert (result["labels"].tolist(), result["area"].tolist()) == ([2, 1, 1], [2.5, 0.5, 0.5])
    with pytest.raises(KerasrecError, match="class ids from 0 to 2"):
        run(stripes(2, 0, 0), Relabel([3, 0, 2]))


@pytest.mark.parametrize(
    ("label", "message"),
    [("bleu", "Unknown class in `bbox_labels`.*'blue'"), (3, "from 0 to 2"), (0.5, "from 0 to 2")],
)
def test_an_unknown_class_is_refused_when_loading(label, message):
    with pytest.raises(KerasrecError, match=message):
        chain_for(stripes(2, 0, 1), A.OneOf([dropout(label)]))


def test_one_step_serves_datasets_that_number_a_class_differently(tmp_path):
    (step,) = parse_steps(dropout("cat"), "augment")
    recorded = repr(step)
    for names, side in (("cat\ndog", 1), ("dog\ncat", 0)):
        folder = tmp_path / str(side)
        folder.mkdir()
        Image.new("RGB", (80, 40)).save(folder / "a.png")
        (folder / "a.txt").write_text("1 0.25 0.5 0.4 0.8\n0 0.75 0.5 0.4 0.8\n")
        (folder / "classes.txt").write_text(names)
        images, _ = next(iter(kerasrec.load(str(folder), augment=step, seed=0)))
        halves = np.split(images.numpy(), 2, axis=2)
        assert halves[side].any() and not halves[1 - side].any()
    assert repr(step) == recorded
