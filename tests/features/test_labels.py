"""Class ids, from labels as people really write them."""

import pytest

import kerasrec
from tests.datasets.formats.class_trees import image_tree, kinds, labels, warned

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")


def labelled(y):
    return {"x": [f"text {row}" for row in range(len(y))], "y": y}


def test_a_split_that_lacks_a_class_keeps_the_right_ids(tmp_path):
    image_tree(tmp_path, "train/a/1.png train/b/2.png train/c/3.png val/c/4.png test/b/5.png")
    by_path = {
        "train": tmp_path / "train",
        "validation": tmp_path / "val",
        "test": tmp_path / "test",
    }
    for builder in (kerasrec.builder(tmp_path), kerasrec.builder(by_path)):
        assert [labels(builder, split) for split in by_path] == [[0, 1, 2], [2], [1]]
    _, targets = next(iter(builder.as_dataset("test", label_mode="categorical")))
    assert targets.numpy().tolist() == [[0, 1, 0]]


def test_a_label_that_training_never_saw_is_named(tmp_path):
    builder = warned(image_tree(tmp_path, "train/a/1.png train/c/2.png test/b/3.png"))
    assert (labels(builder), labels(builder, "test")) == ([0, 2], [1])
    (problem,) = builder.info.problems
    assert (problem.kind, "'b'" in problem.message) == ("class not in train", True)


@pytest.mark.parametrize("bad", [2, -1])
def test_ids_past_the_names_are_left_out(bad):
    builder = warned("arrays", **labelled([0, bad, 1]), class_names=["a", "b"])
    assert labels(builder) == [0, 1]
    assert [(p.kind, p.where) for p in builder.info.problems] == [("class id out of range", "x[1]")]


@pytest.mark.parametrize("other", ["Café au lait", "café  au lait", "cafe\u0301 au lait"])
def test_names_that_differ_in_case_spaces_or_form_are_one_class(other):
    builder = warned("arrays", **labelled(["café au lait", other, "tea", "café au lait "]))
    assert (builder.info.class_names, labels(builder)) == (["café au lait", "tea"], [0, 0, 1, 0])
    assert kinds(builder) == ["similar class names"]


@pytest.mark.parametrize(
    ("y", "class_names", "ids"),
    [
        (["Cat", "cat"], ["cat", "Cat"], [1, 0]),
        (["a", "A"], None, [1, 0]),
        (["10", "9", "-1"], None, [2, 1, 0]),
        (["1", "0"], ["no", "yes"], [1, 0]),
        (["2", "1"], ["1", "2"], [1, 0]),
        ([5, 3], None, [5, 3]),
    ],
)
def test_ids(y, class_names, ids):
    assert labels(kerasrec.builder("arrays", **labelled(y), class_names=class_names)) == ids


def test_an_unknown_label_gets_the_nearest_name():
    builder = warned("arrays", **labelled(["cat", "dgo", "dog"]), class_names=["cat", "dog"])
    assert "Did you mean 'dog'" in builder.info.problems[0].message


@pytest.mark.parametrize(
    ("y", "class_names", "message"),
    [([0, "a"], None, "mix class ids"), ([0, 1], ["a", "a"], "list 'a' 2 times")],
)
def test_labels_with_no_one_meaning_are_refused(y, class_names, message):
    with pytest.raises(kerasrec.KerasrecError, match=message):
        kerasrec.builder("arrays", **labelled(y), class_names=class_names).prepare()
