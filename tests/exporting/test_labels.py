"""Classes, labels, numbers and masks of classes, as tables and as folders."""

import csv
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec import features
from kerasrec.exporting.names import Names
from tests.exporting.trips import assert_same, builder_of, contents, export, noise, quiet

TEXTS = [
    'She said "no", twice',
    "two\nlines",
    "  padded ",
    "null",
    "007",
    "日本語のテキスト",
    "a\\b\tc",
]


def by_split(make, count=14):
    return {"train": [*map(make, range(count))], "test": [*map(make, range(count, count + 7))]}


def text(number):
    return f"{TEXTS[number % 7]}{' and more' * (number // 7)}"


def as_told(said):
    """The builder that a note says to load."""
    return quiet(eval(re.search(r"kerasrec\.load(\(.*\))", said).expand(r"kerasrec.builder\1")))


@pytest.mark.parametrize("format", ["csv", "folders"])
@pytest.mark.parametrize("key", ["text", "image"])
def test_classes_come_back(key, format, tmp_path):
    base = getattr(kerasrec, f"{key.title()}ClassificationBuilder")
    make = text if key == "text" else noise
    builder = builder_of(base, by_split(lambda n: {key: make(n), "label": ["cat", "dog"][n % 2]}))
    assert not export(builder, tmp_path, format)
    assert_same(builder, quiet(tmp_path), key, "label")


@pytest.mark.parametrize("format", ["csv", "folders"])
def test_the_order_and_empty_classes_are_said(format, tmp_path):
    examples = by_split(lambda n: {"image": noise(n), "label": "b" if n < 5 else "a"})
    builder = builder_of(kerasrec.ImageClassificationBuilder, examples, class_names=[*"bca"])
    said = export(builder, tmp_path, format)
    assert "no order of classes" in said and "only in classes.txt: 'c'" in said
    again = quiet(tmp_path, class_names=str(tmp_path / "classes.txt"))
    assert again.info.class_names == [*"bca"]
    assert_same(builder, again, "label")
    if format == "folders":
        assert sorted(os.listdir(tmp_path / "test")) == ["a", "b"]


def test_any_name_gives_a_folder_of_its_own(tmp_path):
    names = ["a/b", "a_b", "..", "../../up", "Cat", "cat", "CON", "é" * 300, "猫", ".git", "unsup"]
    examples = [{"id": "../../x.png", "image": noise(n), "label": n % 11} for n in range(22)]
    builder = builder_of(kerasrec.ImageClassificationBuilder, examples, class_names=names)
    assert "8 classes: renamed" in export(builder, tmp_path / "out", "folders")
    assert os.listdir(tmp_path) == ["out"]
    again = quiet(tmp_path / "out", class_names=str(tmp_path / "out/classes.txt"))
    assert [*again.info.splits["train"].class_counts.values()] == [2] * 11
    assert [again.info.class_names[n] for n in (0, 1, 5, 6, 8)] == [
        *("a_b-2", "a_b", "cat-2", "_CON", "猫")
    ]


def test_names_differ_on_every_system():
    wanted = ["é", "e\u0301", "É", "é-2", "nul.tar", "end.", "", "Thumbs.db", "a\n\ud800"]
    assert [*map(Names().take, wanted)] == [
        *("é", "e\u0301-2", "É-3", "é-2-2", "_nul.tar", "end_", "_", "_Thumbs.db", "a__")
    ]


def test_formulas_stay_text_and_are_counted(tmp_path):
    texts = ["=1+1", "@you there", "a;=b", "-5", "plain", "'@own"]
    examples = [{"text": each, "label": "+ve" if "=" in each else "ok"} for each in texts]
    builder = builder_of(kerasrec.TextClassificationBuilder, examples)
    said = export(builder, tmp_path / "out", "csv")
    assert "4 texts: an apostrophe" in said and "1 class: an apostrophe" in said
    rows = [*csv.reader((tmp_path / "out/train.csv").read_text().splitlines())]
    guarded = ["'=1+1", "'@you there", "a;'=b", "-5", "plain", "''@own"]
    assert [row[0] for row in rows] == ["text", *guarded]
    assert rows[1][1] == "'+ve"
    for options in ({}, {"class_names": str(tmp_path / "out/classes.txt")}):
        assert_same(builder, quiet(tmp_path / "out", **options), "text", "label")
    elsewhere = quiet(shutil.copy(tmp_path / "out/train.csv", tmp_path))
    assert [each["text"] for each in elsewhere.examples()] == guarded
    shutil.copy(tmp_path / "out/.kerasrec-guarded-1", tmp_path)
    assert [each["text"] for each in quiet(tmp_path / "train.csv").examples()] == texts


@pytest.mark.parametrize(
    "names", [["war", "art", "sea", "unused"], ["a;=b", "text", "c, 'd'"], ["x", "y"]]
)
@pytest.mark.parametrize("key", ["text", "image"])
def test_several_labels_come_back(key, names, tmp_path):
    base, make = (
        getattr(kerasrec, f"{key.title()}MultiLabelBuilder"),
        text if key == "text" else noise,
    )
    examples = by_split(lambda n: {key: make(n), "labels": names[:3][n % 2 : n % 5]})
    builder = builder_of(base, examples, class_names=names)
    said = export(builder, tmp_path, "csv")
    again = quiet(tmp_path)
    assert_same(builder, again, key, "labels")
    assert again.info.class_names == names or "class_names=" in said


@pytest.mark.parametrize("value", [lambda n: n / 7 - 1, lambda n: n % 3, lambda n: [n / 3, 1e-9]])
def test_pairs_with_numbers_come_back_as_told(value, tmp_path):
    examples = by_split(lambda n: {"text": text(n), "text_pair": text(n + 1), "value": value(n)})
    builder = builder_of(kerasrec.TextRegressionBuilder, examples)
    said = export(builder, tmp_path, "csv")
    assert bool(said) == (value(1) != 1 / 7 - 1)
    assert_same(builder, as_told(said) if said else quiet(tmp_path), "text", "text_pair", "value")


def test_a_split_of_another_name_comes_back_as_told(tmp_path):
    examples = by_split(lambda n: {"image": noise(n), "value": n / 7})
    builder = builder_of(kerasrec.ImageRegressionBuilder, examples | {"night": examples["test"]})
    assert_same(builder, as_told(export(builder, tmp_path, "csv")), "image", "value")


@pytest.mark.parametrize("format", ["voc", "folders", "csv"])
@pytest.mark.parametrize(
    "names", [["ground", "road", "unused", "sky"], ["0", "zone 1", "#80", "a:b"]]
)
def test_masks_come_back(names, format, tmp_path):
    def example(number):
        mask = np.array([0, 1, 3, 255], np.uint8)[noise(number, 3, 4)[..., 0] % 4]
        return {"image": noise(number), "mask": mask.repeat(8, 0).repeat(8, 1)}

    builder = builder_of(kerasrec.SegmentationBuilder, by_split(example, 2), class_names=names)
    export(builder, tmp_path, format)
    again = quiet(tmp_path, task="segmentation") if format == "csv" else quiet(tmp_path)
    assert again.info.class_names == names
    assert_same(builder, again, "image", "mask")
    if format == "voc":
        palette = Image.open(tmp_path / "SegmentationClass/0.png").getpalette()
        assert (palette[3:6], palette[-3:]) == ([128, 0, 0], [224, 224, 192])


def test_masks_of_many_classes_are_16_bit(tmp_path):
    class Many(kerasrec.SegmentationBuilder):
        def generate(self, split):
            yield {"image": noise(0), "mask": np.arange(768).reshape(24, 32) // 2 - 1}

    builder = quiet(Many(ignore_id=-1, class_names=[f"c{n}" for n in range(383)]))
    assert "ignore_id=-1" in export(builder, tmp_path, "folders")
    assert_same(builder, quiet(tmp_path, ignore_id=-1), "mask")


def test_a_table_holds_any_features_and_folders_name_those_they_lose(tmp_path):
    builder = builder_of(
        kerasrec.Builder,
        [{"photo": noise(0), "title": "Flat", "rooms": [2, 0.1], "kind": "let", "price": 1.5}],
        inputs={
            "photo": features.Image(),
            "title": features.Text(),
            "rooms": features.Tensor((2,)),
        },
        targets={"kind": features.ClassLabel(), "price": features.Tensor(())},
    )
    export(builder, tmp_path / "a", "csv")
    assert (tmp_path / "a/train.csv").read_text().splitlines() == [
        "photo,title,rooms,kind,price",
        '"photo/train/0.png","Flat","[2.0, 0.1]","let",1.5',
    ]
    assert "no place for 'title', 'rooms', 'price'" in export(builder, tmp_path / "b", "folders")
    assert os.listdir(tmp_path / "b/train/let") == ["0.png"]


def test_real_masks(real_data, tmp_path):
    builder = quiet(real_data / "masks_voc", task="segmentation")
    export(builder, tmp_path, "voc")
    again = quiet(tmp_path)
    assert again.info.class_names == builder.info.class_names
    assert_same(builder, again, "mask")
    assert {*contents(tmp_path, ".jpg")} <= {*contents(real_data / "masks_voc", ".jpg")}
    assert len(contents(tmp_path, ".jpg")) == 2


def test_named_numbers_come_back_as_told(tmp_path):
    examples = by_split(lambda n: {"text": f"It is day {n} now", "value": [n / 3, n / 9, n / 7]})
    builder = builder_of(kerasrec.TextRegressionBuilder, examples, value_names=[*"VAD"])
    again = as_told(export(builder, tmp_path, "csv"))
    assert_same(builder, again, "text", "value")
    assert again.info.details["columns"]["label"] == [*"VAD"]


def test_classes_named_like_splits_come_back_as_told(tmp_path):
    examples = [{"image": noise(n), "label": ["train", "test", "images"][n % 3]} for n in range(6)]
    builder = builder_of(kerasrec.ImageClassificationBuilder, examples)
    assert_same(builder, as_told(export(builder, tmp_path, "folders")), "image", "label")
