"""`classes`, `class_map`, and `class_names` matched by name."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec import OptionError, features
from tests.builders import Painted, Texts
from tests.tiny_sources import photos, table

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def labelled(tmp_path, labels, **options):
    rows = [(f"review number {n} of many", label) for n, label in enumerate(labels)]
    return kerasrec.builder(table(tmp_path / "r.csv", rows), **options)


def names(builder):
    return [builder.info.class_names[each["label"]] for each in builder.examples()]


def box_names(builder):
    return [[builder.info.class_names[n] for n in each["labels"]] for each in builder.examples()]


def kinds(builder):
    return [each.kind for each in builder.info.problems]


def yolo(root, own=("cone", "cube", "ball")):
    (root / "images").mkdir()
    (root / "labels").mkdir()
    for n in range(3):
        Image.new("RGB", (40, 20), (90, 80 * n, 200)).save(root / f"images/{n}.jpg")
        (root / f"labels/{n}.txt").write_text(f"{n} 0.5 0.5 0.2 0.2\n")
    (root / "data.yaml").write_text(f"train: images\nnames: {list(own)}\n")
    return root


def test_classes_keeps_and_orders(tmp_path):
    builder = labelled(tmp_path, ["cat", "dog", "owl"] * 9, classes=["owl", "Cat"])
    assert builder.info.class_names == ["owl", "Cat"]
    assert [each["label"] for each in builder.examples()] == [1, 0] * 9
    assert [each["id"] for each in builder.examples()][:2] == ["r.csv:2", "r.csv:4"]
    assert not builder.info.problems
    assert builder.info.how_read[-1].startswith("9 examples were left out")
    assert "1" not in builder.info.vocabulary


@pytest.mark.parametrize("spell", [int, str, float, np.int64, "{}.0".format])
def test_five_stars_become_good_and_bad(tmp_path, spell):
    given = {1: "bad", 2: "bad", 3: None, 4: "good", 5: "good"}
    builder = labelled(tmp_path, [5, 4, 3, 2, 1], class_map={spell(k): v for k, v in given.items()})
    assert builder.info.class_names == ["bad", "good"]
    assert names(builder) == ["good", "good", "bad", "bad"]


def test_renamed_numbers_keep_their_order_and_renamed_words_are_sorted(tmp_path):
    words = dict(enumerate(["one", "two", "three"], 1))
    assert labelled(tmp_path, [3, 1, 2], class_map=words).info.class_names == [*words.values()]
    builder = labelled(tmp_path, ["ant", "bee", "ant"], class_map={"ant": "wasp"})
    assert (builder.info.class_names, names(builder)) == (["bee", "wasp"], ["wasp", "bee", "wasp"])


def test_the_map_comes_before_classes_and_is_applied_once(tmp_path):
    class_map = {"kitten": "cat", "cat": "dog", "misc": None}
    labels = ["kitten", "cat", "dog", "misc", "owl"]
    builder = labelled(tmp_path, labels, class_map=class_map, classes=["dog", "cat"])
    assert [each["label"] for each in builder.examples()] == [1, 0, 0]


def test_class_names_may_name_the_ids_or_order_the_mapped_classes(tmp_path):
    own = ["kitten", "dog", "cat"]
    builder = labelled(tmp_path, [0, 1, 2], class_names=own, class_map={"kitten": "cat"})
    assert (builder.info.class_names, names(builder)) == (["dog", "cat"], ["cat", "dog", "cat"])
    stars = {1: "bad", 2: "bad", 5: "good"}
    builder = labelled(tmp_path, [1, 2, 5], class_names=["good", "bad"], class_map=stars)
    assert (builder.info.class_names, names(builder)) == (["good", "bad"], ["bad", "bad", "good"])


def test_ids_are_made_dense():
    x, y = [f"text {'abcd'[n]}" for n in range(4)], np.array([0, 3, 5, 7])
    builder = kerasrec.builder("arrays", x=x, y=y, classes=[5, 3])
    assert builder.info.class_names == ["5", "3"]
    assert [each["label"] for each in builder.examples()] == [1, 0]
    builder = kerasrec.builder("arrays", x=x, y=[-1, 0, 1, -1], class_map={-1: "neg"})
    assert builder.info.class_names == ["neg", "0", "1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat", "dgo"]}, "`classes`: 'dgo'.*Choices: 'cat', 'dog'"),
        ({"classes": ["cat"], "class_map": {"cat": None}}, "`classes`: 'cat'"),
        ({"class_map": {"cat": "pet", "dogg": "pet"}}, "`class_map`: 'dogg'. Did you mean 'dog'"),
        ({"class_map": {"zebra": "cat"}}, "`class_map`: 'zebra'"),
        ({"class_map": {1: "a", "1": "b"}}, "should give '1' one class"),
        ({"class_map": {"cat": ["a"]}}, "one class or None"),
        ({"class_map": ["cat"]}, "should map labels"),
        ({"classes": []}, "`classes`"),
        ({"classes": ["cat", "cat"]}, "'cat' 2 times"),
        ({"clases": ["cat"]}, "Did you mean 'classes'"),
    ],
)
def test_a_name_that_fits_nothing_is_an_error(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        labelled(tmp_path, ["cat", "dog"] * 2, **options).prepare()


def test_a_key_that_this_data_lacks_is_only_noticed(tmp_path):
    builder = labelled(tmp_path, [1, 5, 5], class_map={1: "bad", 3: None, 5: "good"})
    assert (names(builder), kinds(builder)) == (["bad", "good", "good"], ["unused key"])


def test_a_bad_image_of_another_class_does_not_matter(tmp_path):
    photos(tmp_path, ("cat", "dog", "owl"))
    (tmp_path / "owl/0.png").write_bytes(b"not an image")
    builder = kerasrec.builder(tmp_path, classes=["dog", "cat"], on_error="raise")
    assert builder.info.splits["train"].class_counts == {"dog": 3, "cat": 3}


def test_other_boxes_go_with_their_fields_and_their_images_stay():
    builder = Painted(class_names=["red", "green", "blue"], classes=["blue", "red"])
    assert builder.info.splits["train"].num_examples == 10
    fourth = list(builder.examples())[3]
    assert fourth["labels"].tolist() == [1, 0]
    assert fourth["boxes"][:, 0].tolist() == [7, 55]
    assert fourth["weight"].tolist() == [3, 3.5]
    assert not builder.info.problems


def test_two_of_cocos_classes(real_data):
    path = real_data / "coco_tiny/derived/instances_train2017_present.json"
    builder = kerasrec.builder(
        path, classes=["sink", "person"], images=real_data / "coco_tiny/train2017"
    )
    train = builder.info.splits["train"]
    assert (train.num_examples, train.class_counts) == (12, {"sink": 11, "person": 22})
    assert all(len(each["masks"]) == len(each["boxes"]) for each in builder.examples())
    own = {each["name"]: each["id"] for each in json.loads(path.read_text())["categories"]}
    assert builder.info.details["category_ids"] == [own["sink"], own["person"]]


@pytest.mark.parametrize(
    ("options", "classes", "found"),
    [
        ({"class_names": ["ball", "Cone", "cube"]}, None, [["Cone"], ["cube"], ["ball"]]),
        ({"class_names": ["a", "b", "c"]}, None, [["a"], ["b"], ["c"]]),
        ({"class_names": ["cone", "box", "ball"]}, None, [["cone"], ["box"], ["ball"]]),
        # Once a name has moved, places mean nothing, so "cube" must not become "truck".
        ({"class_names": ["ball", "truck"], "on_error": "skip"}, None, [[], [], ["ball"]]),
        ({"class_map": {"cone": "ball"}}, ["cube", "ball"], [["ball"], ["cube"], ["ball"]]),
        ({"class_map": {0: "z", "cube": None}}, ["z", "ball"], [["z"], [], ["ball"]]),
        ({"classes": ["ball", "cone"]}, ["ball", "cone"], [["cone"], [], ["ball"]]),
    ],
)
def test_a_sources_own_names_are_matched_by_name(tmp_path, options, classes, found):
    builder = kerasrec.builder(yolo(tmp_path), **options)
    assert builder.info.class_names == (classes or options["class_names"])
    assert box_names(builder) == found


def test_names_that_are_numbers_win_over_ids(tmp_path):
    builder = kerasrec.builder(yolo(tmp_path, ["1", "2", "3"]), class_map={1: "one"})
    assert box_names(builder) == [["one"], ["2"], ["3"]]


@pytest.mark.parametrize("on_error", ["warn", "skip"])
@pytest.mark.parametrize(("labels", "first"), [([1, 2, 3], 1), ([2, 3], 1), ([-1, 0, 1], -1)])
def test_labels_that_do_not_count_from_zero_are_not_shifted(tmp_path, labels, first, on_error):
    given = ["low", "mid", "high"]
    with pytest.raises(OptionError, match="would get another's name") as caught:
        labelled(tmp_path, labels, class_names=given, on_error=on_error).prepare()
    class_map = dict(enumerate(given, first))
    assert f"class_map={class_map}" in str(caught.value)
    assert names(labelled(tmp_path, labels, class_map=class_map)) == given[-len(labels) :]


def test_one_stray_id_is_no_shift(tmp_path):
    builder = labelled(tmp_path, [0, 1] * 9 + [2], class_names=["no", "yes"])
    assert kinds(builder) == ["class id out of range"]


def test_the_leading_target_of_any_schema():
    class Houses(kerasrec.Builder):
        inputs = {"size": features.Tensor(())}
        targets = {"kind": features.ClassLabel(["flat", "hut", "villa"])}

        def generate(self, split):
            yield from ({"size": n, "kind": n} for n in range(3))

    class Prices(Houses):
        targets = {"kind": features.Tensor(())}

    assert [each["kind"] for each in Houses(classes=["villa", "flat"]).examples()] == [1, 0]
    assert [e["kind"] for e in Houses(class_names=["hut", "flat", "villa"]).examples()] == [1, 0, 2]
    with pytest.raises(OptionError, match="`classes` chooses the classes of a target"):
        Prices(classes=["a"]).prepare()


def test_a_builders_own_attributes_of_these_names_stay_its_own():
    class Own(kerasrec.TextClassificationBuilder):
        classes = ["b", "a"]
        class_map: int = 2

        def generate(self, split):
            yield from ((f"text {n}", self.classes[n]) for n in range(self.class_map))

    assert Own().info.class_names == ["a", "b"]
    assert Own(class_map=1).info.class_names == ["b"]
    assert Own(classes=["a"]).info.class_names == ["a"]


def test_each_choice_has_a_store_of_its_own():
    rows = [("one", "a"), ("two", "b")]
    stores = [Texts(rows=rows, **o).info.path for o in ({}, *({"classes": [n]} for n in "aba"))]
    assert len(set(stores)) == 3
    assert stores[1] == stores[3]


def test_what_stands_for_a_label_survives_a_trip_to_a_beam_worker():
    from kerasrec.features.labels import NOT_CHOSEN, Refused

    assert pickle.loads(pickle.dumps(NOT_CHOSEN)) is NOT_CHOSEN
    assert pickle.loads(pickle.dumps(Refused("a", "b"))) == Refused("a", "b")


def test_classes_that_are_mapped_to_numbers_have_those_ids(tmp_path):
    builder = labelled(tmp_path, [1, 2, 3, 4, 5], class_map={1: 0, 2: 0, 3: None, 4: 1, 5: 1})
    assert [each["label"] for each in builder.examples()] == [0, 0, 1, 1]
    yolo(tmp_path)
    (tmp_path / "r.csv").unlink()
    builder = kerasrec.builder(tmp_path, class_map={"cone": 2, "cube": 0, "ball": 1})
    assert [each["labels"].tolist() for each in builder.examples()] == [[2], [0], [1]]


def test_joined_sources_that_spell_a_class_differently_are_told_the_map(tmp_path):
    roots = [tmp_path / "a", tmp_path / "b"]
    for root, first in zip(roots, ("Cone", "cone"), strict=True):
        root.mkdir()
        yolo(root, (first, "cube", "ball"))
    (problem,) = kerasrec.builder(roots).info.problems
    assert problem.kind == "similar class names"
    assert "class_map={'cone': 'Cone'}" in problem.message
    joined = kerasrec.builder(roots, class_map={"cone": "Cone"})
    assert joined.info.splits["train"].class_counts == {"Cone": 2, "cube": 2, "ball": 2}
    apart = kerasrec.builder(roots, class_names=["Cone", "cube", "ball", "cone"])
    assert kinds(joined) == kinds(apart) == []
