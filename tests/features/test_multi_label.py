import numpy as np
import pytest

import kerasrec
from kerasrec import augment, features

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


class Tagged(kerasrec.TextMultiLabelBuilder):
    tags: list

    def generate(self, split):
        for number, labels in enumerate(self.tags):
            yield {"text": f"text {number}", "labels": labels}


class Greys(kerasrec.ImageMultiLabelBuilder):
    """Channel c of an image is bright if it has the class c."""

    def generate(self, split):
        for number in range(8):
            bits = np.array([number >> c & 1 for c in range(3)], np.uint8)
            yield np.tile(bits * 200, (12, 16, 1)), np.flatnonzero(bits)


def ids(builder, split=None):
    return [each["labels"].tolist() for each in builder.examples(split)]


def targets(builder, **options):
    return np.concatenate([y for _, y in builder.as_dataset(shuffle=False, **options)])


def test_labels_of_any_form_are_sets_of_ids_and_multi_hot():
    tags = [["dog", "cat"], [], "cat", ("dog", "Dog", "dog"), {"emu"}, np.array(["emu"]), [""]]
    builder = Tagged(tags=tags)
    assert builder.info.task == "text_multilabel"
    assert ids(builder) == [[0, 1], [], [0], [1], [2], [2], []]
    split = builder.info.splits["train"]
    assert split.class_counts == {"cat": 2, "dog": 2, "emu": 2}
    assert split.statistics["examples_by_label_count"] == [2, 4, 1]
    expected = [[1, 1, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1], [0, 0, 0]]
    for options in ({}, {"streaming": True}, {"preprocess": lambda example, rng: example}):
        found = targets(builder, **options)
        assert (found.dtype, found.tolist()) == (np.float32, expected)
    assert targets(Tagged(tags=[[]], class_names=["a", "b"])).tolist() == [[0, 0]]
    kerasrec.testing.check_builder(builder, fit=False)


@pytest.mark.parametrize(
    ("vectors", "options"),
    [
        ([[0, 1, 0], [1, 1, 0]], {}),
        ([[0, 1], [1, 0]], {}),
        ([np.array([0.0, 1.0, 0.0])], {"class_names": ["a", "b", "c"]}),
        ([["0", "1", "1"], ["1", "0", "0"]], {}),
        ([[0, 1, 0], [1, 1, 0]], {"class_names": ["a", "b", "c"], "classes": ["c", "a"]}),
    ],
)
def test_a_vector_of_zeros_and_ones_is_not_read_as_ids(vectors, options):
    with pytest.raises(kerasrec.DataError, match=r"0/1 vector.*np.flatnonzero"):
        Tagged(tags=vectors, **options).prepare()


def test_ids_that_happen_to_be_zero_and_one_are_ids():
    builder = Tagged(tags=[[0, 1], [0, 1], [1], [1, 1]])
    assert (ids(builder), builder.info.problems) == ([[0, 1], [0, 1], [1], [1]], [])
    stray = Tagged(tags=[[2], [1], [0, 0, 1]])
    assert [each.kind for each in stray.info.problems] == ["doubtful classes"]


def test_unusable_labels_are_named_problems():
    bad = [None, [True, False], {"a": 1}, [["a"]], [0.5], ["a", "#N/A"]]
    builder = Tagged(tags=[["a"], *bad, ["b", "a"]], on_error="skip")
    kinds = ["no label", *["bad label"] * 4, "no label"]
    assert [each.kind for each in builder.info.problems] == kinds
    assert ids(builder) == [[0], [0, 1]]
    with pytest.raises(kerasrec.DataError, match="No example has any label"):
        Tagged(tags=[[], []]).prepare()


def test_choosing_classes_keeps_the_examples():
    tags = [["cat", "kitten"], ["dog"], ["emu", "dog", "cat"]]
    builder = Tagged(tags=tags, classes=["emu", "cat"], class_map={"kitten": "cat"})
    assert (builder.info.class_names, ids(builder)) == (["emu", "cat"], [[1], [], [0, 1]])


def test_the_hold_out_follows_the_rarest_label():
    tags = [["common", "rare"] if n % 20 == 0 else ["common"] * (n % 2) for n in range(200)]
    held = Tagged(tags=tags, validation_split=0.2).info.splits["validation"]
    assert (held.num_examples, held.class_counts) == (40, {"common": 22, "rare": 2})


def test_identical_inputs_with_other_sets_conflict():
    class Twice(kerasrec.TextMultiLabelBuilder):
        def generate(self, split):
            yield from [("x", ["a", "b"]), ("x", ["b", "a", "a"]), ("y", ["a", "b"]), ("y", [])]

    (problem,) = Twice().info.problems
    assert (problem.where, problem.kind) == ("train/3", "conflicting labels")
    assert "labelled 'a' and 'b'" in problem.message


@pytest.mark.parametrize("step", [augment.MixUp(alpha=2), augment.CutMix()])
def test_mixed_targets_follow_the_pixels(step):
    ((images, shares),) = Greys().as_dataset(augment=step, seed=0).as_numpy_iterator()
    assert ((shares > 0) & (shares < 1)).any()
    np.testing.assert_allclose(images.mean(axis=(1, 2)) / 200, shares, atol=0.01)


def test_what_would_mislead_is_an_error():
    builder = Greys()
    with pytest.raises(kerasrec.OptionError, match="first label alone"):
        _ = builder.info.class_weights
    with pytest.raises(kerasrec.OptionError, match="does not apply to image multilabel"):
        builder.as_dataset(label_mode="categorical")
    with pytest.raises(Exception, match="0/1 vector"):
        targets(builder, preprocess=lambda example, rng: {**example, "labels": [0, 1, 0]})


def test_it_serves_in_any_schema_and_opens_in_tfds(tmp_path):
    class Flats(kerasrec.Builder):
        inputs = {"has": features.MultiLabel(["lift", "yard"])}
        targets = {"suits": features.MultiLabel(), "kind": features.ClassLabel()}

        def generate(self, split):
            yield from [(["yard"], ["dogs", "kids"], "house"), ([], "solo", "flat")]

    builder = Flats()
    ((has, rest),) = builder.as_dataset(shuffle=False).as_numpy_iterator()
    assert (has.tolist(), rest["suits"].tolist()) == ([[0, 1], [0, 0]], [[1, 1, 0], [0, 0, 1]])
    kerasrec.testing.check_builder(builder, fit=False)
    assert "Labels an example" in kerasrec.report(builder, tmp_path / "a.html").read_text()
    tfds = pytest.importorskip("tensorflow_datasets")
    opened = tfds.builder_from_directory(builder.info.path)
    assert opened.info.features["suits"].names == ["dogs", "kids", "solo"]
    assert [e["suits"].numpy().tolist() for e in opened.as_dataset(split="train")] == [[0, 1], [2]]
