import pytest

import kerasrec
from tests.datasets.formats.tables.support import (
    kinds,
    labels,
    offered,
    picture,
    places,
    table_of,
    tags,
    write,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
TEXT = "this is text number {n} of many"
HOT = {"cat": [1, 0, 0], "dog": [0, 1, 0], "owl": [0, 0, 1]}


@pytest.mark.parametrize(
    ("off", "on"),
    [
        (0, 1),
        (0.0, 1.0),
        (False, True),
        ("", 1),
        ("0,0", "1,0"),
        ("0.00e+00", "1.00e+00"),
        ("０", "１"),
    ],
)
def test_one_hot_columns_are_one_label_in_their_own_order(tmp_path, off, on):
    hot = {"yes": [on, off, off], "no": [off, on, off], "y": [off, off, on]}
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", id="{n}", text=TEXT, **hot))
    assert labels(builder) == builder.info.class_names * 4 == ["yes", "no", "y"] * 4
    assert (builder.info.details["columns"]["label"], kinds(builder)) == (["yes", "no", "y"], [])


def test_an_export_whose_splits_have_other_columns(tmp_path):
    exports = {"train": HOT, "valid": {"owl": [1, 0], "ant": [0, 1]}, "test": {"dog": [1]}}
    for shade, (split, hot) in enumerate(exports.items()):
        for n in range(6):
            picture(tmp_path / split / f"{n}.png", 10 * n + shade)
        path = table_of(tmp_path / split / "_classes.csv", 6, filename="{n}.png", **hot)
        write(path, path.read_text().replace(",", ", "))
    builder = kerasrec.builder(tmp_path)
    assert labels(builder) == ["cat", "dog", "owl"] * 2
    assert labels(builder, "validation") == ["owl", "ant"] * 3
    assert labels(builder, "test") == ["dog"] * 6


def test_a_competition_with_stems_and_images_in_parts(tmp_path):
    for n in range(12):
        picture(tmp_path / f"part_{n // 6}/Train_{n}.png", 10 * n)
    table_of(tmp_path / "train.csv", image_id="Train_{n}", **HOT, UNK=[0.0])
    table_of(tmp_path / "test.csv", image_id="Test_{n}")
    table_of(tmp_path / "sample_submission.csv", image_id="Test_{n}", cat=[0.5], dog=[0.5])
    builder = kerasrec.builder(tmp_path)
    assert (labels(builder), kinds(builder)) == ([*HOT] * 4, ["table without labels"])


def test_rare_faulty_rows_are_named(tmp_path):
    path = table_of(tmp_path / "a.csv", 60, text=TEXT, **HOT)
    write(path, path.read_text() + "none,0,0,0\nboth,1,1,0\nodd,1,2,0\n")
    assert [each[:2] for each in places(kerasrec.builder(path).info.problems)] == [
        ("a.csv:62", "no label"),
        ("a.csv:63", "several labels"),
        ("a.csv:64", "bad label"),
    ]


@pytest.mark.parametrize(
    ("count", "toxic", "threat"),
    [(12, [1, 0, 0, 0], [1, 0, 0]), (120, [1, 0], [0]), (900, [1], [0] * 600 + [1] * 300)],
)
def test_many_faulty_rows_are_multi_label(tmp_path, count, toxic, threat):
    path = table_of(tmp_path / "a.csv", count, comment_text=TEXT, toxic=toxic, threat=threat)
    info = kerasrec.builder(path).info
    counts = [sum(each) * count // len(each) for each in (toxic, threat)]
    assert (info.task, info.class_names) == ("text_multilabel", ["toxic", "threat"])
    assert [*info.splits["train"].class_counts.values()] == counts


@pytest.mark.parametrize("other", [{"blurry": [0, 1]}, {"mood": ["glad", "sad"]}])
def test_another_column_beside_them_is_asked_about(tmp_path, other):
    builders = offered(table_of(tmp_path / "a.csv", text=TEXT, **HOT, **other), "'owl'")
    assert labels(builders[0]) == [*HOT] * 4
    assert next(iter(other)) in [each.info.details["columns"]["label"] for each in builders]


def test_a_named_label_wins_over_flags(tmp_path):
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", text=TEXT, label=[0, 1], **HOT))
    assert (builder.info.class_names, kinds(builder)) == (["0", "1"], [])
    builder = kerasrec.builder(tmp_path, label_column=["owl", "cat", 3])
    assert (builder.info.class_names, labels(builder)) == (["owl", "cat", "dog"], [*HOT] * 4)


def test_without_a_header_the_columns_are_offered_together(tmp_path):
    rows = [(TEXT.format(n=n), *(each[n % 3] for each in HOT.values())) for n in range(12)]
    builders = offered(write(tmp_path / "a.csv", written(rows)), "several columns")
    assert labels(builders[0]) == ["1", "2", "3"] * 4


@pytest.mark.parametrize(("off", "on"), [(-1, 1), ("no", "yes"), ("", "x"), ("N", "Y")])
def test_other_marks_than_0_and_1(tmp_path, off, on):
    marks = {"bald": [on, on, off], "old": [on, off, off], "glad": [off, on, off]}
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", 6, text=TEXT, **marks))
    assert (tags(builder), kinds(builder)) == ([{"bald", "old"}, {"bald", "glad"}, set()] * 2, [])


def test_minus_one_beside_zero_is_unknown(tmp_path):
    marks = {"edema": [1.0, -1.0, "", -1.0], "rare": [""], "mass": [0.0, 1.0, 1.0, -1.0]}
    path = table_of(tmp_path / "a.csv", 4, text=TEXT, **marks, tube=[1.0, "", 0.0, -1.0])
    (mapped,) = offered(path, "-1 beside 0 and 1")
    assert mapped.info.class_names == ["edema", "rare", "mass", "tube"]
    assert tags(mapped) == [{"edema", "tube"}, {"mass"}, {"mass"}, set()]
    strict = kerasrec.builder(path, task="multilabel", on_error="skip")
    assert (tags(strict), kinds(strict)) == ([{"edema", "tube"}, {"mass"}], ["no label"] * 2)


def test_shares_of_votes_are_no_class_names(tmp_path):
    path = table_of(tmp_path / "a.csv", text=TEXT, rude=[0.2, 0, 1], kind=[0.5, 0.0])
    (builder,) = offered(path, "scores", task="multilabel", label_column=["rude", "kind"])
    assert builder.info.task == "text_regression"


def test_a_header_with_no_name_for_the_images_under_a_count(tmp_path):
    for n in range(6):
        picture(tmp_path / f"images/{n}.png", 10 * n)
    rows = "0.png  1 -1  1\n1.png -1 -1 -1\n2.png -1  1  1\n3.png  1  1 -1\n"
    write(tmp_path / "attributes.txt", f"6\nBald Male Young \n{rows}4.png 1 1 1\n5.png 1 1 1\n")
    builder = kerasrec.builder(tmp_path)
    assert tags(builder)[:4] == [{"Bald", "Young"}, set(), {"Male", "Young"}, {"Bald", "Male"}]
    assert kinds(builder) == []


def test_an_answer_key_without_texts_is_reported(tmp_path):
    table_of(tmp_path / "train.csv", id="a{n}", text=TEXT, **HOT)
    table_of(tmp_path / "test.csv", id="b{n}", text="other text {n}")
    table_of(tmp_path / "test_labels.csv", id="b{n}", **HOT)
    assert kinds(kerasrec.builder(tmp_path)) == ["table without labels", "table not read"]


@pytest.mark.parametrize(
    "others",
    [
        {"spam": [0, 1], "version": [1]},
        {"spam": [0, 1], "deleted": [0]},
        {"target": [0, 1], "long": [0, 1, 1], "short": [1, 0, 1]},
    ],
)
def test_details_beside_one_label_raise_no_doubt(tmp_path, others):
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", text=TEXT, **others))
    assert (labels(builder), kinds(builder)) == (["0", "1"] * 6, [])


def test_a_class_with_missing_marks_stays_a_class(tmp_path):
    path = table_of(tmp_path / "a.csv", 4, text=TEXT, a=[1, 0], b=[1], c=[0, 1, "NA", 0])
    builder = kerasrec.builder(path, task="multilabel", on_error="skip")
    assert (tags(builder), kinds(builder)) == ([{"a", "b"}, {"b", "c"}, {"b"}], ["no label"])


def test_a_score_beside_several_flags_is_reported(tmp_path):
    path = table_of(tmp_path / "a.csv", text=TEXT, eyes=[1, 0], face=[1, 0, 0], cuteness="3{n}")
    assert kinds(kerasrec.builder(path)) == ["unused label column"]
    assert kinds(kerasrec.builder(path, task="multilabel")) == []
