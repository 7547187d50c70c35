import pytest

import kerasrec
from tests.datasets.formats.tables.support import (
    kinds,
    offered,
    sizes,
    table_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
TEXT = "this is text number {n} of many"
OTHER = "here is the other one, {n}"
SCORES = [n / 7 for n in range(24)]


def used(builders):
    return [tuple(each.info.details["columns"].values()) for each in builders]


def test_how_read_names_every_column(tmp_path):
    path = table_of(tmp_path / "a.csv", id="{n}", review=TEXT, sentiment=["a", "b"], user="u{n}")
    told = "Columns used: 'review' as the text; 'sentiment' as the label. Not used: 'id', 'user'."
    assert told in kerasrec.builder(path).info.how_read


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": [0, 1], "label_text": ["bad", "good"]}, []),
        ({"label": [0, 1], "label_a": [1, 0], "label_b": [0, 1], "user": ["x", "y", "z"]}, []),
        ({"sentiment": ["a", "a", "b", "b"], "rating": [1, 2, 4, 5]}, []),
        ({"label": [0, 1], "score": SCORES}, []),
        ({"target": [0, 1], "is_reply": [0, 0, 1], "has_link": [1, 1, 0, 0]}, []),
        ({"label": [0, 1], "category": ["x", "y", "z"]}, ["unused label column"]),
        ({"label": [0, 1], "fine_label": ["w", "x", "y", "z"]}, ["unused label column"]),
        ({"category": ["a", "b"], "stars": [1, 3, 5]}, ["unused label column"]),
        ({"target": [0, 1], "insult": [0, 0, 1], "threat": [1, 1, 0, 0]}, []),
        ({"label": [0, 1], "paraphrase": OTHER}, ["unused text column"]),
    ],
)
def test_unused_columns_beside_named_ones(tmp_path, columns, expected):
    path = table_of(tmp_path / "a.csv", 24, text=TEXT, **columns)
    assert kinds(kerasrec.builder(path)) == expected
    assert kinds(kerasrec.builder(path, text_column="text", label_column=1)) == []


def test_scores_beside_a_guessed_label(tmp_path):
    path = table_of(tmp_path / "a.csv", 24, text=TEXT, lang=["en", "de"], score=SCORES)
    assert used(offered(path, "regression")) == [("text", "lang"), ("text", "score")]
    path = table_of(tmp_path / "a.csv", 24, text=TEXT, value=SCORES)
    assert kerasrec.builder(path).info.task == "text_regression"


@pytest.mark.parametrize(
    "names",
    [
        ("sentence1", "sentence2"),
        ("premise", "hypothesis"),
        ("sentence", "sentence2"),
        ("text", "text_pair"),
        ("#1 String", "#2 String"),
    ],
)
def test_pairs(tmp_path, names):
    path = table_of(tmp_path / "a.csv", **{names[1]: OTHER, names[0]: TEXT}, label=[0, 1])
    example = next(kerasrec.builder(path).examples())
    assert (example["text"], example["text_pair"]) == (TEXT.format(n=0), OTHER.format(n=0))


def test_two_texts_that_may_be_a_pair(tmp_path):
    path = table_of(tmp_path / "a.csv", question=TEXT, sentence=OTHER, label=[0, 1])
    texts = [text for text, _ in used(offered(path, "pair of texts"))]
    assert texts == ["question", "sentence", ["question", "sentence"]]


def test_each_line_settles_both_text_and_label(tmp_path):
    path = table_of(tmp_path / "a.csv", title=OTHER, plot=TEXT, mood=["a", "b"], shelf=[1, 2, 3])
    texts = ("title", "plot", ["title", "plot"])
    expected = [(text, label) for text in texts for label in ("mood", "shelf")]
    assert used(offered(path, "several columns")) == expected


def test_each_rival_table_has_a_line_that_keeps_the_other_splits(tmp_path):
    for count, name in enumerate(["big_train", "big_test", "small_train", "small_test"], 4):
        table_of(tmp_path / f"{name}.csv", count, text=name + TEXT, label=["a", "b"])
    found = [*map(sizes, offered(tmp_path, "several tables"))]
    assert {"train": 4, "test": 5} in found
    assert {"train": 6, "test": 7} in found
