import json

import numpy as np
import pytest
from pycocotools import mask as coco
from pycocotools.coco import COCO

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.painted import (
    BOX,
    HEIGHT,
    OTHER_BOX,
    WIDTH,
    coco_annotation,
    coco_json,
    ids,
    kinds,
    offered,
    paint,
    prepared,
    white,
    write,
)

RING = [8, 16, 40, 16, 40, 32, 8, 32]


def one_image(folder, annotations=None, categories=None, boxes=(BOX,), **more):
    paint(folder / "a.png", boxes)
    return write(folder / "a.json", coco_json(["a.png"], annotations, categories, **more))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_tiny_agrees_with_pycocotools(real_data):
    path = real_data / "coco_tiny/derived/instances_train2017_present.json"
    builder, reference = prepared(path), COCO(path)
    assert (builder.info.num_classes, builder.info.problems) == (80, [])
    assert builder.info.splits["train"].statistics["num_boxes"] == 71
    original_ids = np.array(builder.info.details["category_ids"])
    for example, image in zip(builder.examples(), reference.dataset["images"], strict=True):
        own = reference.imgToAnns[image["id"]]
        assert example["id"] == f"train2017/{image['file_name']}"
        assert original_ids[example["labels"]].tolist() == [each["category_id"] for each in own]
        assert example["is_crowd"].tolist() == [each["iscrowd"] for each in own]
        np.testing.assert_array_equal(example["masks"], [*map(reference.annToMask, own)])


def test_coco_tiny_with_its_missing_images(real_data):
    path = real_data / "coco_tiny/annotations/instances_train2017.json"
    with pytest.raises(kerasrec.KerasrecError, match="38 of the 50"):
        prepared(path)
    for source in (path, real_data / "coco_tiny"):
        assert prepared(source, on_error="skip").info.splits["train"].num_examples == 12


def test_conformance(tmp_path):
    check_builder(one_image(tmp_path, [coco_annotation(segmentation=[RING])]))


@pytest.mark.parametrize(
    ("annotations", "images", "name"),
    [
        ("annotations/instances_{}2017.json", "{}2017", "1.jpg"),
        ("annotations/instances_{}2017.json", "images/{}2017", "1.jpg"),
        ("annotations/instances_{}.json", "images/{}", "1.jpg"),
        ("{}/_annotations.coco.json", "{}", "1.jpg"),
        ("{}/labels.json", "{}/data", "1.jpg"),
        ("{}/annotations/instances_default.json", "{}/images/default", "1.jpg"),
        ("{}.json", "photos/{}", r"C:\Users\me\photos\{}\1.JPG"),
        ("annotations/{}.json", "batch_of_{}s", "batch_of_{}s/1.jpg"),
    ],
)
def test_layouts_with_the_same_file_name_in_each_split(tmp_path, annotations, images, name):
    for split, box in (("train", BOX), ("val", OTHER_BOX)):
        paint(tmp_path / images.format(split) / "1.jpg", [box])
        text = coco_json([name.format(split)], [coco_annotation(box=box)])
        write(tmp_path / annotations.format(split), text)
    builder = prepared(tmp_path)
    assert ids(builder) == {
        "train": [f"{images.format('train')}/1.jpg"],
        "validation": [f"{images.format('val')}/1.jpg"],
    }
    assert kinds(builder) == []
    if "batch" not in images:
        assert len(ids(prepared(tmp_path / annotations.format("val")))["train"]) == 1


def test_other_tasks_of_the_official_download_are_no_splits(tmp_path):
    paint(tmp_path / "train2017/1.jpg")
    for task in ("instances", "person_keypoints"):
        write(tmp_path / f"annotations/{task}_train2017.json", coco_json(["1.jpg"]))
    captions = coco_json(["1.jpg"], [{"image_id": 0, "caption": "A cat."}])
    write(tmp_path / "annotations/captions_val2017.json", captions)
    builder = prepared(tmp_path)
    assert (ids(builder), kinds(builder)) == ({"train": ["train2017/1.jpg"]}, [])


def test_cvat_subsets_of_any_name(tmp_path):
    for subset in ("Train", "night"):
        paint(tmp_path / "images" / subset / "1.jpg")
        write(tmp_path / f"annotations/instances_{subset}.json", coco_json(["1.jpg"]))
    expected = {"train": ["images/Train/1.jpg"], "night": ["images/night/1.jpg"]}
    assert ids(prepared(tmp_path)) == expected


def test_two_files_for_one_split_must_be_chosen_between(tmp_path):
    write(tmp_path / "b.json", one_image(tmp_path).read_text())
    with pytest.raises(kerasrec.KerasrecError, match=r"'a.json', 'b.json'. Choose with path="):
        prepared(tmp_path)


def test_a_missing_image_is_never_replaced_by_a_namesake(tmp_path):
    for name in ("train/x/1.jpg", "train/2.jpg", "val/3.jpg"):
        paint(tmp_path / name)
    write(tmp_path / "train.json", coco_json(["x/1.jpg", "y/1.jpg", "2.jpg"]))
    write(tmp_path / "val.json", coco_json(["2.jpg", "3.jpg"]))
    builder = prepared(tmp_path)
    assert ids(builder) == {"train": ["train/x/1.jpg", "train/2.jpg"], "validation": ["val/3.jpg"]}
    assert kinds(builder) == [("missing image", "example left out")] * 2


def test_images_option(tmp_path):
    path = write(tmp_path / "one/a.json", coco_json(["a.jpg"]))
    paint(tmp_path / "two/a.jpg")
    with pytest.raises(kerasrec.KerasrecError, match="images="):
        prepared(path)
    assert ids(prepared(path, images=tmp_path / "two")) == {"train": ["two/a.jpg"]}


def test_gapped_ids_become_dense_and_splits_agree_by_name(tmp_path):
    train = [{"id": 10, "name": "ant"}, {"id": 2, "name": "dog"}, {"id": 7, "name": "cat"}]
    one_image(tmp_path / "train", [coco_annotation(category_id="10")], train)
    one_image(tmp_path / "test", [coco_annotation(category_id=1.0)], [{"id": 1, "name": "ant"}])
    builder = prepared(tmp_path)
    assert builder.info.class_names == ["dog", "cat", "ant"]
    assert builder.info.details == {"category_ids": [2, 7, 10]}
    assert [next(builder.examples(s))["labels"].tolist() for s in ("train", "test")] == [[2], [2]]


def test_roboflow_s_heading_is_no_class(tmp_path):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "cat"},
    ]
    info = prepared(one_image(tmp_path, categories=categories)).info
    assert (info.class_names, info.details, info.problems) == (["cat"], {"category_ids": [1]}, [])


def test_categories_with_one_name_stay_apart(tmp_path):
    categories = [{"id": 1, "name": "crane"}, {"id": 5, "name": "crane"}]
    builder = prepared(one_image(tmp_path, categories=categories))
    assert builder.info.class_names == ["crane", "crane (5)"]
    assert kinds(builder) == [("repeated class name", "kept")]


def test_faulty_annotations(tmp_path):
    annotations = [
        coco_annotation(id=1, area=100.5),
        coco_annotation(id=1, area=100.5),
        coco_annotation(id=1, box=OTHER_BOX, iscrowd=True),
        coco_annotation(image_id=9),
        coco_annotation(category_id=9),
        coco_annotation(bbox=[1, 2, 3]),
    ]
    builder = prepared(one_image(tmp_path, annotations, boxes=[BOX, OTHER_BOX]))
    [example] = builder.examples()
    assert example["boxes"].tolist() == [list(BOX), list(OTHER_BOX)]
    assert (example["area"].tolist(), example["is_crowd"].tolist()) == ([100.5, 512], [0, 1])
    assert {each.where[-2]: each.kind for each in builder.info.problems} == {
        "1": "repeated box",
        "2": "repeated annotation id",
        "3": "annotation without image",
        "4": "unknown category",
        "5": "bad box",
    }


def test_images_with_one_id_are_left_out(tmp_path):
    content = json.loads(coco_json(["a.jpg", "b.jpg", "c.jpg"], [coco_annotation(2)]))
    content["images"][1]["id"] = 0
    for image in content["images"]:
        paint(tmp_path / image["file_name"])
    builder = prepared(write(tmp_path / "a.json", json.dumps(content)))
    assert ids(builder) == {"train": ["c.jpg"]}
    assert kinds(builder) == [("bad image id", "example left out")] * 2


def test_every_kind_of_segmentation_covers_the_paint(tmp_path):
    expected = white(paint(tmp_path / "a.png"))
    edges = np.flatnonzero(np.diff(expected.T.ravel())) + 1
    runs = np.diff([0, *edges, expected.size]).tolist()
    compressed = coco.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    segmentations = [
        [RING],
        RING,
        [[8, 16, 24, 16, 24, 32, 8, 32], [24, 16, 40, 16, 40, 32, 24, 32], [1, 1, 5, 5]],
        {"size": [HEIGHT, WIDTH], "counts": runs},
        {"size": [HEIGHT, WIDTH], "counts": compressed},
        [[]],
    ]
    path = one_image(tmp_path, [coco_annotation(segmentation=each) for each in segmentations])
    masks = next(prepared(path).examples())["masks"]
    np.testing.assert_array_equal(masks, [expected] * 5 + [np.zeros_like(expected)])
    assert "masks" not in next(prepared(path, masks=False).examples())


@pytest.mark.parametrize(("scale", "orientation"), [(4, 1), (1, 6)])
def test_masks_and_areas_share_the_frame_of_their_boxes(tmp_path, scale, orientation):
    box, ring = ([scale * value for value in each] for each in (BOX, RING))
    annotation = coco_annotation(box=box, segmentation=[ring], area=512 * scale**2)
    path = one_image(tmp_path, [annotation], size=(scale * WIDTH, scale * HEIGHT))
    paint(tmp_path / "a.png", orientation=orientation)
    [example] = prepared(path).examples()
    np.testing.assert_array_equal(example["masks"], [white(example["image"])])
    assert example["area"].tolist() == [512]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"val\.json:1: it is not JSON"),
        ('{"images": [],\n"annotations": [', r"val\.json:2: it is not JSON"),
        ("[" * 100_000, "nests too deeply"),
        ('{"images": []}', "no list `annotations`"),
        ('{"images": [3], "annotations": []}', r"images\[0\]: it is 3"),
        ('{"images": "é"}'.encode("latin-1"), "UTF-8"),
        (coco_json([], [], [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]), "has the id 1"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_an_error_and_not_a_missing_split(tmp_path, text, cause):
    one_image(tmp_path).rename(tmp_path / "train.json")
    write(tmp_path / "val.json", text)
    with pytest.raises(kerasrec.KerasrecError, match=cause):
        prepared(tmp_path)


def test_reopening_parses_nothing_and_a_changed_image_rebuilds(tmp_path, monkeypatch):
    first = prepared(one_image(tmp_path)).info.path
    write(tmp_path / "model.keras", "weights")
    with monkeypatch.context() as patch:
        patch.delattr("kerasrec.datasets.formats.coco_json._parse")
        assert prepared(tmp_path / "a.json").info.path == first
    paint(tmp_path / "a.png", [])
    assert prepared(tmp_path / "a.json").info.path != first


def test_names_that_are_decomposed_or_absent(tmp_path):
    one_image(tmp_path / "train", categories=[{"id": 1, "name": "cafe\u0301"}, {"id": 4}])
    one_image(tmp_path / "test", categories=[{"id": 1, "name": "caf\u00e9"}])
    builder = prepared(tmp_path)
    assert builder.info.class_names == ["caf\u00e9", "4"]
    assert kinds(builder) == [("no class name", "kept")]


@pytest.mark.parametrize("depth", [0, 1])
def test_a_polygon_of_points_fills_as_a_flat_one_does(tmp_path, depth):
    points = np.reshape(RING, (1,) * depth + (4, 2)).tolist()
    [example] = prepared(one_image(tmp_path, [coco_annotation(segmentation=points)])).examples()
    np.testing.assert_array_equal(example["masks"], [white(example["image"])])


@pytest.mark.parametrize(
    "text",
    ["", "{}", "[]", '{"info": {', "<html>404</html>", coco_json([]), coco_json(["1.jpg"], [])],
    ids=range(7),
)
@pytest.mark.parametrize("has_others", [False, True])
def test_an_empty_file_beside_its_images_is_named(tmp_path, text, has_others):
    for split in ("train", "val"):
        paint(tmp_path / f"{split}2017/1.jpg")
    if has_others:
        write(tmp_path / "annotations/person_keypoints_train2017.json", coco_json(["1.jpg"]))
    write(tmp_path / "annotations/instances_train2017.json", text)
    with pytest.raises(kerasrec.KerasrecError, match=r"instances_train2017\.json"):
        prepared(tmp_path)


def test_a_file_without_annotations_is_read_once_the_format_is_named(tmp_path):
    with pytest.raises(kerasrec.KerasrecError, match="no annotations") as caught:
        prepared(one_image(tmp_path, [], boxes=[]))
    [builder] = offered(caught.value)
    assert ids(builder) == {"train": ["a.png"]}
    assert kinds(builder) == [("split without annotations", "kept")]


def test_an_empty_split_is_an_error_only_beside_images(tmp_path):
    one_image(tmp_path / "train")
    write(tmp_path / "test/a.json", coco_json([]))
    assert kinds(prepared(tmp_path)) == [("empty split", "kept")]
    paint(tmp_path / "test/b.png")
    with pytest.raises(kerasrec.KerasrecError, match=r"test/a\.json: its list `images` is empty"):
        prepared(tmp_path)


def test_an_empty_json_file_does_not_spoil_class_folders(tmp_path):
    for name in ("cat/1.jpg", "dog/1.jpg"):
        paint(tmp_path / name)
    write(tmp_path / "annotations.json", "{}")
    assert prepared(tmp_path).info.class_names == ["cat", "dog"]


@pytest.mark.parametrize(("score", "count"), [(0.9, 1), (1, 0), (None, 0)])
def test_scores_are_reported_once(tmp_path, score, count):
    annotations = [coco_annotation(box=box, score=score) for box in (BOX, OTHER_BOX)]
    assert kinds(prepared(one_image(tmp_path, annotations))) == [("predictions", "kept")] * count


def test_names_that_point_outside_the_dataset(tmp_path):
    for name in ("set/images/a.jpg", "set/images/b.jpg", "private/b.jpg", "private/c.jpg"):
        paint(tmp_path / name)
    write(tmp_path / "original/d.jpg", (tmp_path / "set/images/a.jpg").read_bytes())
    write(tmp_path / "set/images/d.jpg", (tmp_path / "set/images/a.jpg").read_bytes())
    names = ["../images/a.jpg", "../../private/b.jpg", f"{tmp_path}/private/c.jpg"]
    write(tmp_path / "set/annotations/x.json", coco_json([*names, f"{tmp_path}/original/d.jpg"]))
    builder = prepared(tmp_path / "set")
    assert ids(builder) == {"train": ["images/a.jpg", "images/b.jpg", "images/d.jpg"]}
    told = [each.where[-2] for each in builder.info.problems if "outside" in each.message]
    assert sorted(told) == ["1", "2"]


def test_a_file_without_categories_takes_those_of_the_others(tmp_path):
    one_image(tmp_path / "train", categories=[{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}])
    path = one_image(tmp_path / "val")
    write(path, json.dumps(json.loads(path.read_text()) | {"categories": []}))
    assert prepared(tmp_path).info.splits["validation"].class_counts == {"cat": 1, "dog": 0}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"classes": ["owl", "cat"]}, [9, 1]),
        ({"class_map": {"cat": "dog", "dog": "cat"}, "classes": ["cat", "dog"]}, [5, 1]),
        ({"class_map": {"dog": "cat", "owl": "bird"}}, [1, 9]),
        ({"class_map": {"dog": "pet", "cat": "pet"}}, [None, 9]),
    ],
)
def test_category_ids_follow_the_final_classes(tmp_path, options, expected):
    categories = [{"id": 1, "name": "cat"}, {"id": 5, "name": "dog"}, {"id": 9, "name": "owl"}]
    info = prepared(one_image(tmp_path, categories=categories), **options).info
    assert info.details["category_ids"] == expected
