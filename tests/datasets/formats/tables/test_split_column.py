import pytest

import kerasrec
from tests.datasets.formats.tables.support import (
    kinds,
    offered,
    picture,
    sizes,
    table_of,
    write,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
TEXT = "this is text number {n} of many"


def table(folder, name="a.csv", count=12, **columns):
    return table_of(folder / name, count, **{"text": name + TEXT, "label": ["a", "b"], **columns})


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("split", ["train", "train", "dev"], {"train": 8, "validation": 4}),
        ("data set", ["test", "Train", "ｔｒａｉｎ"], {"train": 8, "test": 4}),
        (
            "Usage",
            ["Training", "PublicTest", "PrivateTest"],
            {"train": 4, "validation": 4, "test": 4},
        ),
        ("fold", ["train", "val_set", "train"], {"train": 8, "validation": 4}),
        ("whatever", ["TRAIN", "TEST", "TRAIN"], {"train": 8, "test": 4}),
        ("is_valid", [False, False, True], {"train": 8, "validation": 4}),
        ("is_training_img", [1, 1, 0], {"train": 8, "test": 4}),
        ("split", ["test"], {"train": 12}),
        ("set", ["alpha", "beta", "gamma"], {"train": 12}),
        ("vehicle", ["train", "bus", "car"], {"train": 12}),
    ],
)
def test_a_column_that_names_splits_is_followed(tmp_path, name, values, expected):
    builder = kerasrec.builder(table(tmp_path, **{name: values}))
    assert (sizes(builder), kinds(builder)) == (expected, [])
    assert (f"splits come from the column {name!r}" in str(builder.info.how_read)) == (
        len(expected) > 1
    )
    whole = kerasrec.builder(tmp_path, split_column=False)
    assert (sizes(whole), kinds(whole)) == ({"train": 12}, [])


def test_a_flag_that_is_named_for_a_split(tmp_path):
    path = table(tmp_path, train=[1, 1, 0])
    assert sizes(kerasrec.builder(path)) == {"train": 12}
    assert sizes(kerasrec.builder(path, split_column="train")) == {"train": 8, "test": 4}


def test_a_sorted_table_whose_test_rows_come_late(tmp_path):
    builder = kerasrec.builder(table(tmp_path, count=800, part=["train"] * 700 + ["test"] * 100))
    assert sizes(builder) == {"train": 700, "test": 100}
    assert next(builder.examples("test"))["id"] == "a.csv:702"


def test_a_class_called_train_is_no_split(tmp_path):
    path = table_of(tmp_path / "a.csv", 800, text=TEXT, kind=["train"] * 700 + ["bus"] * 100)
    assert kerasrec.builder(path).info.splits["train"].class_counts == {"bus": 100, "train": 700}


def test_faults_are_reported_once(tmp_path):
    path = table(tmp_path, split=["train", "train", "test"])
    write(path, path.read_text() + "one more,a,trian\nbroken,a,train,x,y\n")
    builder = kerasrec.builder(path)
    assert sizes(builder) == {"train": 8, "test": 4}
    assert sorted(kinds(builder)) == ["no split", "wrong number of cells"]


def test_rows_whose_labels_are_withheld_make_no_split(tmp_path):
    builder = kerasrec.builder(
        table(tmp_path, split=["train", "train", "test"], label=["a", "b", -1])
    )
    assert (sizes(builder), kinds(builder)) == ({"train": 8}, ["split without labels"])


@pytest.mark.parametrize("column", [{"fold": [0, 1, 2]}, {"is_valid": [1, 1, 0]}])
def test_a_column_that_cannot_be_followed_is_reported(tmp_path, column):
    builder = kerasrec.builder(table(tmp_path, **column))
    assert (sizes(builder), kinds(builder)) == ({"train": 12}, ["split column"])
    assert ("Pass split_column='" in builder.info.problems[0].message) == ("is_valid" in column)
    assert kinds(kerasrec.builder(tmp_path, split_column=False)) == []


def test_beside_the_tables_of_other_splits(tmp_path):
    path = table(tmp_path, "train.csv", split=["train", "train", "val"])
    table(tmp_path, "test.csv")
    assert sizes(kerasrec.builder(tmp_path)) == {"train": 8, "validation": 4, "test": 12}
    assert kinds(kerasrec.builder({"train": path})) == ["split column"]
    table(tmp_path, "val.csv")
    assert kinds(kerasrec.builder(tmp_path)) == ["split column"]


def test_other_names_and_a_second_validation_split_are_asked_about(tmp_path):
    path = table(tmp_path, split=["train", "val", "rest val"])
    assert [*map(sizes, offered(path, "usual names"))] == [
        {"train": 4, "validation": 4, "rest_val": 4},
        {"train": 12},
    ]
    path = table(tmp_path, split=["train", "train", "val"])
    assert [*map(sizes, offered(path, "another validation", validation_split=0.5))] == [
        {"train": 8, "validation": 4},
        {"train": 6, "validation": 6},
    ]


def test_images_of_one_name_are_taken_from_the_rows_split(tmp_path):
    for n, name in enumerate(["train/0.png", "train/1.png", "test/0.png", "test/1.png"]):
        picture(tmp_path / name, 50 * n)
    splits = ["train", "train", "test", "test"]
    table_of(tmp_path / "a.csv", 4, file=["0.png", "1.png"], label=["a", "b"], split=splits)
    builder = kerasrec.builder(tmp_path)
    assert [each["id"] for each in builder.examples("test")] == ["test/0.png", "test/1.png"]
    assert kinds(builder) == []


def test_a_headerless_table(tmp_path):
    rows = [("TEST" if n % 3 else "TRAIN", TEXT.format(n=n), "ab"[n % 2]) for n in range(12)]
    assert sizes(kerasrec.builder(write(tmp_path / "a.csv", written(rows)))) == {
        "train": 4,
        "test": 8,
    }
