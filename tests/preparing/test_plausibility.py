"""Labels that are no class, that are one class spelt twice, or that show another task."""

import itertools

import numpy as np
import pytest

import kerasrec
from kerasrec import DataError
from tests.builders import Texts
from tests.datasets.formats.tables.support import offered
from tests.preparing.test_class_choice import kinds, labelled, names
from tests.tiny_sources import photos, table

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

TAGS = ["news", "sport", "art", "film", "food", "tech"]
SETS = [each for n in (1, 2, 3) for each in itertools.combinations(TAGS, n)] * 2


@pytest.mark.parametrize("others", [["neg", "pos"], ["0", "1"], ["0", "1", "2"]])
@pytest.mark.parametrize(
    "blank",
    ["nan", "NaN", "#N/A", "#VALUE!", "<NA>", "NULL", "N/A", "NA", "None", "?", "-1", "-999"],
)
def test_a_rare_mark_of_a_missing_value_is_left_out(tmp_path, others, blank):
    builder = labelled(tmp_path, [*others, blank, *others * 29])
    assert builder.info.class_names == others
    assert builder.info.splits["train"].class_counts == dict.fromkeys(others, 30)
    (problem,) = builder.info.problems
    assert (problem.where, problem.kind) == (f"r.csv:{len(others) + 2}", "no label")


def test_what_is_left_out_late_is_out_of_every_split_and_of_the_vocabulary(tmp_path):
    rows = [(f"review {n}", ("neg", "pos")[n % 2]) for n in range(40)]
    clean = kerasrec.builder(table(tmp_path / "a.csv", rows), validation_split=0.25)
    path = table(tmp_path / "b.csv", [("review 3", "nan"), *rows, ("zebra", "nan")])
    builder = kerasrec.builder(path, validation_split=0.25)
    assert kinds(builder) == ["no label"] * 2
    assert builder.info.vocabulary == clean.info.vocabulary
    for split in ("train", "validation"):
        found, wanted = (
            [(e["text"], e["label"]) for e in b.examples(split)] for b in (builder, clean)
        )
        assert found == wanted


def test_missing_values_follow_the_error_policy(tmp_path):
    labels = ["neg", "pos", "nan"] * 5
    with pytest.raises(DataError, match=r"5 of the 15 examples.*no label"):
        labelled(tmp_path, labels).prepare()
    with pytest.raises(DataError, match=r"r.csv:4: the label 'nan'"):
        labelled(tmp_path, labels, on_error="raise").prepare()
    assert names(labelled(tmp_path, labels, on_error="skip")) == ["neg", "pos"] * 5
    assert names(labelled(tmp_path, labels, class_map={"nan": "nan"})) == labels


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 0, 1] * 10,
        [1] * 90 + [-1],
        [-2, 0, 1, 2] * 30 + [-1],
        ["EU", "NA", "AS"] * 5,
        ["none", "mild", "severe"] * 5,
        ["nan", *(f"l{a}{b}" for a in "abcd" for b in "efgh")] * 2,
        ["very negative", "negative", "neutral", "positive", "very positive"] * 3,
        ["Sci/Tech", "World", "Food, Drink", "R&B", "Tech"] * 3,
        ["sport|ski", "sport|golf", "art|film", "art|oil", "sport"] * 3,
        ["red,car", "blue,car", "red,bus", "blue,bus"] * 3,
        ["A", "A+", "A-", "C", "C++", "C#"] * 3,
        ["class1"] * 40 + ["class2"],
        list(range(100)) * 6,
    ],
)
def test_true_classes_that_look_odd_raise_nothing(tmp_path, labels):
    builder = labelled(tmp_path, labels)
    assert (names(builder), kinds(builder)) == ([*map(str, labels)], [])


@pytest.mark.parametrize(
    "labels", [[0, 1, 2, -1] * 9, ["pos", "neg", "null"] * 9, ["positive"] * 40 + ["postive"]]
)
def test_a_doubtful_class_is_kept_and_reported(tmp_path, labels):
    builder = labelled(tmp_path, labels)
    assert (names(builder), kinds(builder)) == ([*map(str, labels)], ["doubtful class"])
    assert not kinds(labelled(tmp_path, labels, classes=sorted({*map(str, labels)})))


def test_a_folder_may_be_called_nan(tmp_path):
    builder = kerasrec.builder(photos(tmp_path, ("nan", "rice")))
    assert (builder.info.class_names, kinds(builder)) == (["nan", "rice"], ["doubtful class"])


def test_a_box_with_a_missing_value_is_left_out():
    class Boxes(kerasrec.DetectionBuilder):
        def generate(self, split):
            yield np.full((9, 9, 3), 99, np.uint8), [[1, 1, 5, 5]] * 2, ["car", "nan"]

    assert (Boxes().info.class_names, kinds(Boxes())) == (["car"], ["no label"])


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("1", "1.0"),
        ("1", "+1"),
        ("1", "\uff11"),
        ("-2", "-2.00"),
        ("pos", "pos."),
        ("pos", "'pos'"),
        ("pos", "\uff50\uff4f\uff53"),
        ("pos", "pos\u200b"),
        ("not spam", "Not_Spam"),
    ],
)
def test_one_class_spelt_twice(tmp_path, usual, other):
    builder = labelled(tmp_path, [usual, "7", usual, other])
    assert (names(builder), kinds(builder)) == ([usual, "7", usual, usual], ["similar class names"])


@pytest.mark.parametrize(
    ("labels", "tasks"),
    [
        (range(1000, 9000, 100), ["regression"]),
        ([f"person {chr(97 + n)}x" for n in range(25)], []),
        (["3", "7", "3,7", "1,3", "1"] * 3, ["regression", "multilabel"]),
        (["[1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]"] * 3, ["multilabel"]),
        (["a"] * 500 + ["|".join(each) for each in SETS], ["multilabel"]),
        (["0.0"] * 500 + [n / 7 for n in range(40)], ["regression"]),
    ],
)
def test_labels_that_may_be_of_another_task_get_a_line_for_each(tmp_path, labels, tasks):
    path = table(tmp_path / "r.csv", [(f"review {n}", each) for n, each in enumerate(labels)])
    builders = offered(path, "To take each value as a class")
    assert [each.info.task for each in builders] == [
        f"text_{t}" for t in [*tasks, "classification"]
    ]
    assert builders[-1].info.num_classes == len({*map(str, labels)})
    assert not any(map(kinds, builders))


def test_many_rare_tags_are_no_cause_for_doubt(tmp_path):
    labels = [f"tag {n}|topic {n % 3}" for n in range(150)] + ["positive"] * 40 + ["postive"]
    assert kinds(labelled(tmp_path, labels, task="multilabel")) == []


def test_tags_that_were_cut_at_the_wrong_sign(tmp_path):
    builder = labelled(tmp_path, ["|".join(each) for each in SETS], label_separator=";")
    assert kinds(builder) == ["doubtful classes"]


def test_a_builder_that_says_classification_is_only_told():
    builder = Texts(rows=[(f"text {n}", "|".join(each)) for n, each in enumerate(SETS)])
    assert kinds(builder) == ["doubtful classes"]
    assert "multi-label" in builder.info.problems[0].message


@pytest.mark.parametrize(
    "labels",
    [[n / 2 for n in range(1, 11)] * 5, list(range(18, 80)) * 7, [f"n{n}" for n in range(150)] * 3],
)
def test_labels_that_may_be_classes_are_read_and_reported(tmp_path, labels):
    assert kinds(labelled(tmp_path, labels)) == ["doubtful classes"]


def test_a_rare_cell_of_two_classes_is_left_out(tmp_path):
    builder = labelled(tmp_path, ["pos", "neg"] * 30 + ["pos|neg"])
    assert (builder.info.class_names, kinds(builder)) == (["neg", "pos"], ["bad label"])


def test_texts_that_are_all_numbers():
    rows = [(f"{n} 0.5 -3e-2", "ab"[n % 2]) for n in range(12)]
    assert kinds(Texts(rows=rows)) == ["texts without words"]
    assert not kinds(Texts(rows=rows, tokenizer="char"))


def test_one_text_under_two_labels():
    rows = {
        "train": [("ok", "a"), ("fine", "a"), ("ok", "b"), ("ok", "b")],
        "test": [("fine", "b")],
    }
    found = [(each.kind, each.where, each.action) for each in Texts(rows=rows).info.problems]
    assert found == [
        ("leak", "test/0", "kept"),
        ("conflicting labels", "train/2", "kept"),
        ("conflicting labels", "test/0", "kept"),
    ]


def test_one_file_in_two_class_folders(tmp_path):
    photos(tmp_path)
    (tmp_path / "dog/copy.png").write_bytes((tmp_path / "cat/1.png").read_bytes())
    (problem,) = kerasrec.builder(tmp_path).info.problems
    assert problem.where == "dog/copy.png"
    assert (
        "labelled 'dog', but it is identical to cat/1.png, which is labelled 'cat'"
        in problem.message
    )


@pytest.mark.parametrize(
    ("title", "codes"),
    [
        ("category", [f"{a}.{b}" for a in range(1, 5) for b in range(1, 5)]),
        ("label", [f"{a}.{b}" for a in (1, 2) for b in range(1, 13)]),
        ("label", ["038.9", *(f"{n}.1" for n in range(401, 415))]),
    ],
)
def test_codes_with_a_point_stay_classes(tmp_path, title, codes):
    rows = (f"note number {n} of many,{code}\n" for n, code in enumerate(codes * 3))
    (path := tmp_path / "r.csv").write_text(f"text,{title}\n{''.join(rows)}")
    builder = kerasrec.builder(path)
    assert names(builder) == codes * 3
    assert kinds(builder) == ["doubtful classes"]
