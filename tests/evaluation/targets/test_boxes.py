import io
import json
from typing import Any

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import kerasrec
from kerasrec.core.boxes import from_xyxy
from tests.evaluation.lookups import in_turn

SIDE = 64


def guesses_near(annotations, rng):
    """For each image, boxes as `xyxy`, class positions and scores: near, doubled, astray."""
    positions = {each["id"]: n for n, each in enumerate(annotations["categories"])}
    for image in annotations["images"]:
        limits = np.array([image["width"], image["height"]] * 2)
        own = [each for each in annotations["annotations"] if each["image_id"] == image["id"]]
        rows = [(each["bbox"], positions[each["category_id"]]) for each in own * 2]
        rows += [(limits * rng.uniform(0.1, 0.45, 4), rng.integers(3)) for _ in range(3)]
        sized = np.array([box for box, _ in rows], float)
        boxes = np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]])
        boxes = (boxes + rng.normal(0, 0.07, boxes.shape) * np.tile(sized[:, 2:], 2)).clip(
            0, limits
        )
        labels = np.where(rng.random(len(rows)) < 0.9, [label for _, label in rows], 0)
        # With ties, which COCO breaks by the images' ids.
        yield image, boxes, labels, rng.random(len(rows)).round(1)


def of_pycocotools(annotations, results):
    truth = COCO()
    truth.dataset = {"info": {}, **annotations}
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return judge


def compare(annotations, builder, capsys, **options):
    """Gives a model's guesses to us in the batch's pixels, and to pycocotools in the original's."""
    guesses = {g[0]["file_name"]: g for g in guesses_near(annotations, np.random.default_rng(0))}
    categories, names = annotations["categories"], builder.info.class_names
    outputs, results = {"boxes": [], "labels": [], "confidence": []}, []
    for example in builder.examples():
        image, boxes, labels, scores = guesses[example["id"].rpartition("/")[2]]
        in_batch = boxes * SIDE / ([image["width"], image["height"]] * 2)
        box_format = options.get("bounding_box_format", "yxyx")
        outputs["boxes"].append(from_xyxy(in_batch, box_format, SIDE, SIDE))
        outputs["labels"].append([names.index(categories[n]["name"]) for n in labels])
        outputs["confidence"].append(scores)
        for (x0, y0, x1, y1), label, score in zip(boxes.tolist(), labels, scores, strict=True):
            ids = {"image_id": image["id"], "category_id": categories[label]["id"]}
            results.append({**ids, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score})
    dataset = builder.as_dataset(image_size=SIDE, resize="stretch", batch_size=5, **options)
    capsys.readouterr()
    result = kerasrec.evaluate(in_turn(outputs, 5), dataset)
    assert capsys.readouterr().out == ""
    judge = of_pycocotools(annotations, results)
    assert 0.1 < judge.stats[0] < 0.9
    assert [*result.metrics.values()] == pytest.approx(judge.stats[:3], abs=1e-6)
    by_id = sorted(categories, key=lambda each: each["id"])
    expected = judge.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    found = [result.per_class[each["name"]]["ap"] for each in by_id]
    assert np.nan_to_num(found, nan=-1) == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """With crowds, empty images, turned photos, an unused class, and ids in no order."""
    folder, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    categories = [{"id": 2 * n + 1, "name": name} for n, name in enumerate("abcd")]
    content = {"images": [], "annotations": [], "categories": categories}
    for number, image_id in enumerate(rng.permutation(12).tolist()):
        width, height, exif = 150 + 10 * number, 100, Image.Exif()
        exif[274] = 6 if number % 3 else 1
        photo = Image.new(
            "RGB", (height, width) if number % 3 else (width, height), (20 * number,) * 3
        )
        photo.save(folder / f"{number}.jpg", exif=exif)
        image = {"id": image_id, "file_name": f"{number}.jpg", "width": width, "height": height}
        content["images"].append(image)
        for _ in range(number % 6):
            is_crowd = int(rng.random() < 0.2)
            box = [*rng.uniform(0, (width - 60, 40)), *rng.uniform(10 + 40 * is_crowd, 60, 2)]
            ids = {"id": len(content["annotations"]) + 1, "image_id": image_id}
            kind = {"category_id": int(rng.choice([1, 3, 5])), "iscrowd": is_crowd, "area": 50}
            content["annotations"].append({**ids, **kind, "bbox": box})
    (folder / "instances.json").write_text(json.dumps(content))
    return content, folder


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize(
    ("max_side", "options"),
    [
        (None, {"max_boxes": 1, "augment": "RandomFlip"}),
        (80, {"bounding_box_format": "rel_center_xywh", "target_format": "array"}),
    ],
)
def test_map_is_that_of_pycocotools(coco, capsys, max_side, options):
    content, folder = coco
    compare(content, kerasrec.builder(folder, max_side=max_side), capsys, **options)


def test_map_is_that_of_pycocotools_on_cocos_own_file(real_data, capsys):
    path = real_data / "coco_tiny/derived/instances_train2017_present.json"
    images = next((real_data / "coco_tiny").rglob("train2017"))
    builder = kerasrec.builder(path, images=str(images), max_side=200)
    compare(json.loads(path.read_text()), builder, capsys)


class Scene(kerasrec.DetectionBuilder):
    """One image of 100 x 200, which is padded to 100 x 100 at half its size."""

    objects: Any

    def generate(self, split):
        file = io.BytesIO()
        Image.new("RGB", (200, 100)).save(file, "PNG")
        yield {"image": file.getvalue(), **self.objects}


BOXES = np.array([[0, 0, 40, 40], [50, 0, 90, 40], [100, 0, 140, 40], [150, 0, 190, 40]])


@pytest.fixture(scope="module")
def scene():
    objects = {"boxes": BOXES.tolist(), "labels": [0, 0, 1, 1], "difficult": [0, 0, 0, 1]}
    builder = Scene(objects=objects, class_names=["cat", "dog"])
    return builder.as_dataset(image_size=100, bounding_box_format="xyxy", batch_size=1)


def detecting(boxes, labels, confidence):
    in_batch = np.reshape(boxes, (1, -1, 4)) / 2
    return lambda _: {"boxes": in_batch, "labels": [labels], "confidence": [confidence]}


def test_a_difficult_box_need_not_be_found_and_may_be(scene):
    for count in (3, 4):
        model = detecting(BOXES[:count], [0, 0, 1, 1][:count], [0.6, 0.7, 0.8, 0.9][:count])
        result = kerasrec.evaluate(model, scene)
        assert result.metrics == {"map": 1, "map50": 1, "map75": 1}
        assert result.confusion.tolist() == [[2, 0, 0], [0, 1, 0], [0, 0, 0]]
        assert not result.mistakes


@pytest.mark.parametrize(("strays", "ap"), [(99, 51 / 101 / 100), (100, 0)])
def test_only_the_hundred_surest_boxes_of_a_class_in_an_image_count(scene, strays, ap):
    boxes = [*[[0, 0, 2, 2]] * strays, BOXES[0], BOXES[2]]
    model = detecting(boxes, [0] * strays + [0, 1], [0.9] * strays + [0.2, 0.1])
    per_class = kerasrec.evaluate(model, scene).per_class
    assert (per_class["cat"]["ap"], per_class["dog"]["ap"]) == pytest.approx((ap, 1))


def test_the_confusion_tells_other_classes_from_missed_objects_and_false_boxes(scene):
    in_padding, astray = [0, 110, 40, 140], [0, 60, 40, 100]
    boxes = [*BOXES[:3], astray, in_padding, [np.nan] * 4]
    model = detecting(boxes, [0, 1, 1, 0, 0, -1], [0.6, 0.95, 0.3, 0.7, 0.99, np.nan])
    result = kerasrec.evaluate(model, scene)
    assert result.confusion.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]
    (mistake,) = result.mistakes
    assert mistake.labels == ["dog", "cat", "cat", "dog"]
    assert np.allclose(mistake.boxes, [BOXES[1], astray, BOXES[0], BOXES[2]])
    assert np.allclose(mistake.truth.boxes, BOXES)
    assert result._findings.scores[0].mistakes[0].is_confident
    lenient = kerasrec.evaluate(model, scene, threshold=0.2)
    assert lenient.confusion[1].tolist() == [0, 1, 0]
    assert lenient.metrics == result.metrics


def test_a_model_that_finds_nothing_scores_zero(scene):
    result = kerasrec.evaluate(detecting([], [], []), scene)
    assert result.metrics == {"map": 0, "map50": 0, "map75": 0}


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (detecting(BOXES[:1], [2], [1]), "the label 2. There are 2 classes"),
        (detecting(BOXES[:1], [0], [np.nan]), "NaN"),
        (detecting(BOXES[:2], [0], [1]), r"shapes \[B, 2, 4\], \[B, 1\], \[B, 1\]"),
        (lambda _: {"boxes": [BOXES], "classes": [[0] * 4]}, "without 'labels', 'confidence'"),
        (lambda _: BOXES[None], "one array"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(scene, model, words):
    with pytest.raises(kerasrec.OptionError, match=words):
        kerasrec.evaluate(model, scene)
