import pytest

import kerasrec
from kerasrec.core.errors import DataError, OptionError
from kerasrec.testing import check_builder
from tests.datasets.formats.tables.support import (
    ROWS,
    joined,
    offered,
    places,
    read,
    write,
    written,
)

HEADER = ("text", "label")
OTHERS = [(f"another {text}", label) for text, label in ROWS]


def counts(info):
    return {name: split.num_examples for name, split in info.splits.items()}


def test_conformance(tmp_path):
    check_builder(kerasrec.builder(write(tmp_path / "a.csv", written([HEADER, *ROWS, *OTHERS]))))


def test_columns_by_name_or_position(tmp_path):
    rows = [(f"title of {n}", text, label, n % 3) for n, (text, label) in enumerate(ROWS)]
    path = write(tmp_path / "a.csv", written([("title", "plot", "mood", "shelf"), *rows]))
    with pytest.raises(OptionError, match=r"(?s)'title'.*'plot'.*text_column='title'"):
        read(path)
    with pytest.raises(OptionError, match=r"(?s)'mood'.*'shelf'.*label_column='mood'"):
        read(path, text_column="plot")
    assert read(path, text_column="Plot", label_column=2) == (ROWS, [])
    assert read(path, text_column=1, label_column=-2) == (ROWS, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "txet"}, "Did you mean 'text'"),
        ({"label_column": 2}, "has 2 columns, counted from 0"),
        ({"label_column": True}, "name, or its position"),
        ({"text_column": 0, "label_column": "text"}, "given for two"),
        ({"encoding": "hex"}, "should name a text encoding"),
        ({"separator": ""}, "between cells"),
    ],
)
def test_options_that_cannot_be_used(tmp_path, options, message):
    with pytest.raises(kerasrec.KerasrecError, match=message):
        read(write(tmp_path / "a.csv", written([HEADER, *ROWS])), **options)


def test_ids_are_never_taken_for_labels(tmp_path):
    path = write(tmp_path / "a.csv", written([("id", "text"), *enumerate(t for t, _ in ROWS)]))
    with pytest.raises(OptionError, match="no column that looks like the label"):
        read(path)


def test_splits_by_name_with_columns_in_any_order(tmp_path):
    write(tmp_path / "reviews_train.csv", written([HEADER, *ROWS]))
    write(tmp_path / "dev.tsv", joined(row[::-1] for row in [HEADER, *OTHERS]))
    write(tmp_path / "README.txt", "a, b\nc, d\n")
    write(tmp_path / "extra.csv", written(ROWS))
    assert read(tmp_path) == (ROWS, [("extra.csv", "table not read", "kept")])
    assert read(tmp_path, "validation") == (OTHERS, [])


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_a_lone_table_is_train_and_rivals_are_an_error(tmp_path):
    write(tmp_path / "test.csv", written(ROWS))
    assert read(tmp_path) == (ROWS, [])
    write(tmp_path / "test.tsv", joined(ROWS))
    found = [counts(each.info) for each in offered(tmp_path, "several tables")]
    assert found == [{"train": 12}, {"train": 12}, {"train": 24}]


@pytest.mark.parametrize(
    "test",
    [
        [("id", "text"), (1, "some text"), (2, "more text")],
        [("text",), ("some, text",), ("more text",)],
        [("id", *HEADER), (1, "some text", ""), (2, "more text", "")],
    ],
)
def test_a_test_table_without_labels_is_reported(tmp_path, test):
    write(tmp_path / "train.csv", written([("id", *HEADER), *((7, *row) for row in ROWS)]))
    write(tmp_path / "test.csv", written(test))
    write(tmp_path / "sample_submission.csv", "id,label\n1,good\n2,good\n")
    with pytest.warns(kerasrec.DataWarning, match="no labels"):
        info = kerasrec.builder(tmp_path).info
    assert counts(info) == {"train": 12}
    assert places(info.problems) == [("test.csv", "table without labels", "kept")]


@pytest.mark.parametrize("content", ["", "\n\n", "text,label\n"])
def test_an_empty_table(tmp_path, content):
    with pytest.raises(DataError, match="no rows"):
        kerasrec.builder(write(tmp_path / "a.csv", content)).prepare()


@pytest.mark.filterwarnings("error::kerasrec.DataWarning")
def test_sms_spam(real_data):
    folder = real_data / "text_sms_spam"
    lines = (folder / "sms.tsv").read_bytes().decode().split("\n")[:-1]
    expected = [tuple(line.split("\t"))[::-1] for line in lines]
    assert read(folder) == read(folder / "sms.tsv") == (expected, [])
    assert counts(kerasrec.builder(folder).info) == {"train": 5574}


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_thucnews(real_data):
    folder = real_data / "text_thucnews"
    with pytest.raises(OptionError, match=r'path=\{"train"'):
        kerasrec.builder(folder).prepare()
    info = kerasrec.builder({"train": folder / "dev.txt", "test": folder / "test.txt"}).info
    assert counts(info) == {"train": 10_000, "test": 10_000}
    assert list(info.class_names) == list("0123456789")
    kinds = {problem.kind for problem in info.problems}
    assert kinds == {"leak", "near leak", "conflicting labels"}


def test_class_folders_of_texts_are_not_tables(tmp_path):
    for name in ("data/1.txt", "data/2.txt", "sport/3.txt", "sport/4.txt"):
        write(tmp_path / name, "some, words\nmore, words\n")
    assert kerasrec.builder(tmp_path).name == "text_folder"


def test_a_table_on_another_file_system():
    import tensorflow as tf

    with tf.io.gfile.GFile("ram://tables/a.csv", "w") as file:
        file.write(written(ROWS))
    assert read("ram://tables/a.csv") == (ROWS, [])
