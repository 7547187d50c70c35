import csv
import json
import re
import shutil
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from PIL import Image

import kerasrec
from kerasrec import OptionError
from kerasrec.datasets.formats.tables.frames import Frame
from tests.datasets.formats.tables.support import (
    ROWS,
    kinds,
    labels,
    picture,
    sizes,
    tags,
    values,
    write,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
COLUMNS = {"text": TEXTS, "label": LABELS}
every_kind = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame])


def ids(builder, split="train"):
    return [each["id"] for each in builder.examples(split)]


def rows(source, **options):
    return [(e["text"], e["label"]) for e in kerasrec.builder(source, **options).generate("train")]


@every_kind
def test_tasks(make):
    assert rows(make(COLUMNS)) == rows("text_table", path=make(COLUMNS)) == ROWS
    lists = make({"text": TEXTS, "tags": [["a", "b"], [], ["b"], None] * 3})
    assert tags(kerasrec.builder(lists)) == [{"a", "b"}, set(), {"b"}] * 3
    scores = kerasrec.builder(make({"text": TEXTS, "score": [np.nan, *np.arange(11) + 0.25]}))
    assert (values(scores), kinds(scores)) == ([*np.arange(11) + 0.25], ["no value"])
    pairs = make({"premise": TEXTS, "hypothesis": TEXTS[::-1], "label": LABELS})
    assert next(iter(kerasrec.builder(pairs).generate("train")))["text_pair"] == TEXTS[-1]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (pd.Series([1, None, 2]), ["1", "", "2"]),
        (pd.Series([1, None, 2], dtype="Int64"), ["1", "", "2"]),
        (pd.Series([1, None, 2], dtype="int8[pyarrow]"), ["1", "", "2"]),
        (pd.Series([0.1, None, 2], dtype="float32"), ["0.1", "", "2"]),
        (pd.Series([0.5, None, 2], dtype="float16"), ["0.5", "", "2"]),
        (pd.Series([0, 1, 0], dtype="Sparse[int]"), ["0", "1", "0"]),
        (pd.Series([True, None, False], dtype="boolean"), ["True", "", "False"]),
        (pd.Series(["NA", pd.NA, np.nan], dtype=object), ["NA", "", ""]),
        (pd.Series([1.0, "b", True]), ["1", "b", "True"]),
        (pd.Series([np.int64(1), pd.NaT, np.str_("a")]), ["1", "", "a"]),
        (pd.Series([np.array([1, 2]), ("a",), {"b", "a"}]), [[1, 2], ["a"], ["a", "b"]]),
        (pd.to_datetime(["2024-01-31", None, "2024-02-01"]), ["2024-01-31", "", "2024-02-01"]),
        (pd.cut(pd.Series([1, None, 3]), [0, 2, 4]), ["(0, 2]", "", "(2, 4]"]),
        (pl.Series([1.0, None, np.nan]), ["1", "", ""]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), ["b", "", "a"]),
        (pl.Series([{"a": 1}, None, {"a": 0}]), [{"a": 1}, "", {"a": 0}]),
    ],
)
def test_cells(column, cells):
    library = pl if isinstance(column, pl.Series) else pd
    frame = Frame(library.DataFrame({"x": column}))
    assert [row[0] for row in frame.as_table().open(None).sample] == cells
    assert frame.digest != Frame(library.DataFrame({"x": column})[::-1][:2]).digest


@every_kind
def test_numbers_kept_as_text(make):
    frame = make({"text": TEXTS, "price": ["1.005", "1.001,25", "2,5"] * 4})
    assert values(kerasrec.builder(frame, task="regression"))[:3] == [1005, 1001.25, 2.5]


def test_categories_are_the_classes_in_order():
    order = ["good", "unused", "bad"]
    for frame in (
        pd.DataFrame({"text": TEXTS, "label": pd.Categorical(LABELS, order)}),
        pl.DataFrame({"text": TEXTS, "label": pl.Series(LABELS, dtype=pl.Enum(order))}),
    ):
        builder = kerasrec.builder(frame)
        assert (builder.info.class_names, labels(builder)) == (order, LABELS)
    stars = pd.DataFrame({"text": TEXTS, "label": pd.Categorical([0, 1, 2] * 4, [2, 0, 1])})
    assert labels(kerasrec.builder(stars)) == ["0", "1", "2"] * 4
    cells = pd.DataFrame({"text": TEXTS, "tags": pd.Categorical(["a|b", "b"] * 6)})
    assert kerasrec.builder(cells).info.class_names == ["a", "b"]


def test_names_of_columns():
    assert rows(pd.DataFrame(ROWS)) == ROWS
    numbered = pd.DataFrame({1: TEXTS, 2: LABELS, 7: LABELS[::-1]})
    with pytest.raises(OptionError, match="Pass '2' for the name, or '7' for the position"):
        rows(numbered, label_column=2)
    assert rows(numbered, label_column="2") == ROWS
    assert rows(numbered, label_column=7)[0][1] == "good"
    twice = numbered.set_axis(["text", "label", "label"], axis=1)
    with pytest.raises(OptionError, match="label_column=2"):
        rows(twice)
    assert rows(twice, label_column=1) == ROWS
    assert rows(pd.DataFrame({("text", ""): TEXTS, ("a", "b"): LABELS}), label_column="a b") == ROWS


def test_the_index_gives_ids():
    frame = pd.DataFrame({"text": TEXTS, "label": [*LABELS[:-1], None]})
    builder = kerasrec.builder(frame[6:], exclude=[7])
    assert ids(builder) == ["6", "8", "9", "10"]
    assert "the frame, row 11" in [each.where for each in builder.info.problems]
    assert ids(kerasrec.builder(pd.concat([frame[:2], frame[:2]]))) == ["0", "1", "2", "3"]
    assert ids(kerasrec.builder([frame[:2], frame[:2]]))[2] == "frame 1, row 0"
    assert rows(pd.DataFrame(COLUMNS).set_index("text")) == ROWS


def test_the_store_is_keyed_by_content():
    frame = pd.DataFrame({"text": TEXTS, "label": np.arange(12) % 2})
    before = kerasrec.builder(frame)
    equal = pd.concat([frame[:5], frame[5:]])
    frame.loc[3, "label"] = 0
    assert labels(before)[3] == "1"
    assert kerasrec.builder(equal).info.path == before.info.path
    assert labels(kerasrec.builder(frame))[3] == "0"


def test_any_edit_changes_the_key():
    palettes = [Image.new("P", (2, 2)), Image.new("P", (2, 2))]
    palettes[1].putpalette([9, 9, 9])
    columns = [["ab", "c"], ["a", "bc"], ["ab", "d"], [0, 1], [None, 1], [0.0, 1.5], [[1], [2]]]
    columns += [[[1, 2], []], [{"a": 1}, 1], [{"a": 0}, 1], *([each, 1] for each in palettes)]
    columns += [[np.full((40, 40), n), 1] for n in (0, 1)]
    columns += [pd.Categorical(["a", "b"], [*order]) for order in ("ab", "ba")]
    found = [pd.DataFrame({"x": pd.Series(each)}) for each in columns]
    found += [found[0].set_axis([3, 4]), found[0].set_axis(["y"], axis=1)]
    assert len({Frame(each).digest for each in found}) == len(found)
    assert Frame(pd.DataFrame(COLUMNS)[5:].reset_index(drop=True)).digest == (
        Frame(pl.DataFrame(COLUMNS)[5:]).digest
    )


@every_kind
def test_splits(make, tmp_path):
    frame = make({**COLUMNS, "part": ["train"] * 8 + ["dev"] * 4})
    assert sizes(kerasrec.builder(frame)) == {"train": 8, "validation": 4}
    assert sizes(kerasrec.builder(frame, split_column=False)) == {"train": 12}
    test = write(tmp_path / "a.csv", written([COLUMNS, *ROWS[:2]]))
    given = {"train": make(COLUMNS), "val": make(COLUMNS).head(4), "test": test}
    assert sizes(kerasrec.builder(given)) == {"train": 12, "validation": 4, "test": 2}


def test_the_keys_of_joined_frames_are_splits():
    frame = pd.DataFrame({"text": [f"this is text {n}" for n in range(6)], "label": [*"ab"] * 3})
    joined = pd.concat({"train": frame[:4], "test": frame[4:]})
    assert sizes(kerasrec.builder(joined)) == {"train": 4, "test": 2}


def test_combine():
    both = kerasrec.combine([pd.DataFrame(COLUMNS)[:4], pl.DataFrame(COLUMNS)[4:]])
    assert labels(both) == LABELS


def test_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{n}.png" for n in range(12)]
    for n, name in enumerate(names):
        picture(tmp_path / "mine/pets" / name, 20 * n)
    paths = [f"mine/pets/{name}" for name in names]
    for column, options in (
        (paths, {}),
        ([tmp_path / each for each in paths], {}),
        (names, {"images": "mine/pets"}),
        (names, {"images": shutil.make_archive("pets", "zip", "mine")}),
        ([name[:-4] for name in names], {"images": "mine/pets"}),
        ([(tmp_path / each).read_bytes() for each in paths], {}),
        ([np.full((8, 8, 3), 20 * n, np.uint8) for n in range(12)], {}),
        ([Image.new("RGB", (8, 8), (20 * n,) * 3) for n in range(12)], {}),
    ):
        frame = pd.DataFrame({"image": pd.Series(column), "label": LABELS})
        builder = kerasrec.builder(frame, **options)
        assert [each["image"][0, 0, 0] for each in builder.examples()] == [*range(0, 240, 20)]
        assert labels(builder) == LABELS
    with pytest.raises(kerasrec.DataError, match="images="):
        kerasrec.builder(pl.DataFrame({"image": names, "label": LABELS})).prepare()
    corners = {"xmin": 1, "ymin": 2, "xmax": 20, "ymax": 25}
    boxes = pl.DataFrame({"file": paths[:2], "class": ["a", "b"], **corners})
    assert next(kerasrec.builder(boxes).examples())["boxes"].tolist() == [[1, 2, 20, 25]]
    picture(tmp_path / paths[0], 255, (50, 50))
    assert next(kerasrec.builder(boxes).examples())["image"].shape == (50, 50, 3)


def test_messages_name_the_frame_and_do_not_print_it():
    frame = pd.DataFrame({"question": TEXTS, "sentence": TEXTS[::-1], "label": LABELS})
    with pytest.raises(OptionError) as caught:
        kerasrec.builder({"train": frame}).prepare()
    assert TEXTS[5] not in str(caught.value)
    line = re.search(r"kerasrec\.load.*", str(caught.value))[0]
    names = {"kerasrec": types.SimpleNamespace(load=kerasrec.builder), "train_frame": frame}
    assert sizes(eval(line, names)) == {"train": 12}
    assert repr(kerasrec.builder(frame)) == "<text_table builder of frame>"
    with pytest.raises(OptionError, match=r"^Only text_table"):
        kerasrec.builder("coco_json", path=frame)
    with pytest.raises(kerasrec.DataError, match="the frame has no rows"):
        kerasrec.builder(frame[:0]).prepare()


@pytest.mark.parametrize("kind", ["csv", "workbook", "pandas", "polars"])
def test_emobank(real_data, tmp_path, kind):
    path = real_data / "regression_emobank/emobank.csv"
    facts = json.loads((real_data / "facts.json").read_text())["regression_emobank"]["emobank.csv"]
    if kind == "workbook":
        with path.open(newline="", encoding="utf-8") as file:
            header, *table = csv.reader(file)
        table = [[*row[:2], *map(float, row[2:5]), row[5]] for row in table]
        with xlsxwriter.Workbook(
            path := tmp_path / "a.xlsx", {"strings_to_formulas": False}
        ) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([header, *table]):
                sheet.write_row(number, 0, row)
    read = {"pandas": lambda p: pd.read_csv(p, keep_default_na=False), "polars": pl.scan_csv}
    builder = kerasrec.builder(read.get(kind, str)(path), label_column=["V", "A", "D"])
    for split, own in {"train": "train", "validation": "dev", "test": "test"}.items():
        found = np.array([each["value"] for each in builder.generate(split)])
        assert len(found) == facts["splits"][own]["rows"]
        means = [facts["splits"][own]["targets"][name]["mean"] for name in "VAD"]
        np.testing.assert_allclose(found.mean(0), means, atol=1e-5)
