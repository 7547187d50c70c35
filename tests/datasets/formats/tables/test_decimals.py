import json

import pytest

import kerasrec
from kerasrec.cli.flags import _options
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import decimals
from tests.datasets.formats.tables.support import (
    kinds,
    labels,
    offered,
    picture,
    places,
    sizes,
    table_of,
    values,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
TEXT = "this is text number {n} of many"
SCORES = [round(n / 7, 2) for n in range(24)]


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["3,5", "1,200", "-,5", "1,5e2"], ";", [3.5, 1.2, -0.5, 150]),
        (["1,200", "1,200.50", "950"], ",", [1200, 1200.5, 950]),
        (["1.200", "1.234.567", "1\u00a0200,5", "1'200"], ";", [1200, 1234567, 1200.5, 1200]),
        (["1.234", "2.125", "\u22123.5", "\uff14"], ",", [1.234, 2.125, -3.5, 4]),
        (["1.234", "2.125"], ",", [1.234, 2.125]),
        (["1.234", "2.125", "3.375", "4"], "", [1.234, 2.125, 3.375, 4]),
        (["(4.50)", "4,5-"], ",", [-4.5, -4.5]),
        (["1,234", "2,125", "3,800"], ";", [1.234, 2.125, 3.8]),
        (["1,234", "2,125", "3,800", "950"], ";", None),
        (["1,200", "950"], ",", None),
        (["1.234", "2.125"], ";", None),
        (["1.234", "2.125", "3.375", "950"], ",", None),
        (["1,200", "3,5", "1,200,000"], ";", None),
    ],
)
def test_a_mark_means_what_the_other_values_show(cells, separator, expected):
    read = decimals.Reader(lambda: cells, separator)
    if expected is None:
        with pytest.raises(Unusable, match="could be"):
            read(cells[0])
    else:
        assert [*map(read, cells)] == expected


@pytest.mark.parametrize("mark", ".,")
def test_scores_are_found_and_a_missing_one_is_named(tmp_path, mark):
    cells = [str(each).replace(".", mark) for each in SCORES * 4] + ["", "NA", "high"]
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", 99, text=TEXT, label=cells))
    assert (builder.info.task, values(builder)) == ("text_regression", SCORES * 4)
    assert kinds(builder) == ["no value", "no value", "bad value"]


def test_other_columns_and_rows_beside_scores(tmp_path):
    path = table_of(tmp_path / "a.csv", 24, text=TEXT, note=["checked"], joy=SCORES)
    write(path, path.read_text() + "Total,,39.43\n")
    assert (values(kerasrec.builder(path))[1], kinds(kerasrec.builder(path))) == (
        0.14,
        ["row of totals"],
    )
    path = table_of(tmp_path / "b.csv", 24, text=TEXT, mood=["glad", "sad"], joy=SCORES)
    assert kinds(kerasrec.builder(path)) == ["unused label column"]


def test_whole_numbers_are_classes_unless_the_task_says(tmp_path):
    path = table_of(tmp_path / "a.csv", 4, text=TEXT, shop=["a", "b"], stars=[1, 5])
    assert labels(kerasrec.builder(path, label_column="stars")) == ["1", "5"] * 2
    assert values(kerasrec.builder(path, task="regression")) == [1, 5] * 2
    assert values(kerasrec.builder(path, task="regression", label_column=["stars"]))[0] == [1]
    with pytest.raises(kerasrec.OptionError, match="class_names"):
        kerasrec.builder(path, task="regression", class_names=["a"]).prepare()


def test_several_scores_in_splits_whose_columns_have_another_order(tmp_path):
    table_of(tmp_path / "train.csv", 24, text=TEXT, joy=SCORES, fear=SCORES[::-1])
    table_of(tmp_path / "dev.csv", 2, Fear=[0.5], Joy=[2.5], text="other text {n}")
    table_of(tmp_path / "test.csv", 2, text="last text {n}", joy=[""], fear=[""])
    both, joy, _ = offered(tmp_path, "several columns")
    assert sizes(both) == {"train": 24, "validation": 2}
    assert (values(both, "validation"), values(joy)) == ([[2.5, 0.5]] * 2, SCORES)


def test_a_list_of_numbers_in_json(tmp_path):
    rows = [{"text": f"post {n}", "target": [each, 1]} for n, each in enumerate(SCORES)]
    builder = kerasrec.builder(write(tmp_path / "a.json", json.dumps(rows)))
    assert values(builder) == [[each, 1] for each in SCORES]


@pytest.mark.parametrize(
    ("header", "row", "mark"),
    [
        ("file,score\n", "{}.png,{}\n", "."),
        ("", "{}.png {}\n", "."),
        ("  file   score\n", "{:>2}.png {:>7} \n", ","),
    ],
)
def test_images_with_scores(tmp_path, header, row, mark):
    for n in range(24):
        picture(tmp_path / f"images/{n}.png", 10 * n)
    rows = (row.format(n, str(each).replace(".", mark)) for n, each in enumerate(SCORES))
    write(tmp_path / "scores.txt", header + "".join(rows))
    builder = kerasrec.builder(tmp_path)
    assert (builder.info.task, values(builder), kinds(builder)) == ("image_regression", SCORES, [])


def test_a_gap_in_aligned_columns_does_not_shift_the_row(tmp_path):
    rows = [f"{f'well, text {n} it is':<25}{each:>6}{1.5:>6}" for n, each in enumerate(SCORES)]
    lines = ["text      joy   fear", *rows, f"{'a gap in this text':<31}{9.5:>6}"]
    builder = kerasrec.builder(write(tmp_path / "a.txt", "\n".join(lines)), label_column="joy")
    assert (values(builder), next(builder.examples())["text"]) == (SCORES, "well, text 0 it is")
    assert places(builder.info.problems)[0][:2] == ("a.txt:26", "wrong number of cells")


def test_lists_of_columns_in_a_config_and_as_flags(tmp_path):
    path = table_of(tmp_path / "a.csv", 2, a=TEXT, b="another {n}", joy=[1.5], fear=[2])
    config = "path: a.csv\ntext_column: [b, a]\nlabel_column: [joy, 3]\n"
    flags = _options({}, ["text_column=[b, a]", "label_column=[joy, 3]"])
    for builder in (
        kerasrec.builder(write(tmp_path / "c.yaml", config)),
        kerasrec.builder(path, **flags),
    ):
        example = next(builder.examples())
        assert (example["text"], example["value"].tolist()) == ("another 0", [1.5, 2])


def test_real_scores_and_pairs(real_data):
    facts = json.loads((real_data / "facts.json").read_text())
    emobank = kerasrec.builder(real_data / "regression_emobank", label_column=["V", "A", "D"])
    stsb = kerasrec.builder(real_data / "pairs_stsb")
    assert "text_pair" in next(stsb.examples())
    for split, own in (("train", "train"), ("validation", "dev"), ("test", "test")):
        moods = facts["regression_emobank"]["emobank.csv"]["splits"][own]
        pairs = facts["pairs_stsb"]["splits"][own]
        assert (sizes(emobank)[split], sizes(stsb)[split]) == (moods["rows"], pairs["rows"])
        found = [
            e for b in (emobank, stsb) for e in b.info.splits[split].statistics["values"].values()
        ]
        wanted = [*moods["targets"].values(), pairs["score"]]
        assert [e["mean"] for e in found] == pytest.approx([e["mean"] for e in wanted], abs=1e-5)


@pytest.mark.parametrize("money", ["${}", "{} €"])
def test_prices_in_one_currency(tmp_path, money):
    cells = [*map(money.format, SCORES), "£3.50"]
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", 25, text=TEXT, price=cells))
    assert (values(builder), kinds(builder)) == (SCORES, ["bad value"])


@pytest.mark.parametrize(("edited", "expected"), [("1,2000", 3.4), ("1,200.00", 3400)])
def test_the_remedy_for_an_ambiguous_number_settles_the_rest(edited, expected):
    with pytest.raises(Unusable, match=f"Edit the file.* {edited} "):
        decimals.Reader(lambda: ["1,200", "3,400"], ",")("1,200")
    assert decimals.Reader(lambda: [edited, "3,400"], ",")("3,400") == expected


def test_a_list_of_whole_numbers_needs_only_the_task(tmp_path):
    for n in range(3):
        picture(tmp_path / f"images/{n}.png", 10 * n)
    path = write(tmp_path / "ages.txt", "0.png 31\n1.png 7\n2.png 58\n")
    for each in (tmp_path, path):
        assert values(kerasrec.builder(each, task="regression")) == [31, 7, 58]


def test_an_age_beside_a_flag(tmp_path):
    for n in range(12):
        picture(tmp_path / f"{n}.png", 10 * n)
    table_of(tmp_path / "a.csv", file="{n}.png", age="2{n}", male=[0, 1])
    assert kinds(kerasrec.builder(tmp_path)) == ["unused label column"]
    assert values(kerasrec.builder(tmp_path, task="regression"))[:2] == [20, 21]


def test_notes_after_some_rows_of_a_wide_table_without_a_header(tmp_path):
    rows = [f"news\t2012\t{x}\tthe first text {x}\tthe other text {x}" for x in SCORES]
    path = write(tmp_path / "a.csv", "\n".join(rows) + "\tsource\tlicence\n")
    builder = kerasrec.builder(path, label_column=2)
    assert (values(builder), kinds(builder)) == (SCORES, ["cell past the last column"])


def test_a_long_table_sorted_by_its_label_is_not_read_for_its_scores(tmp_path):
    path = table_of(tmp_path / "a.csv", 700, text=TEXT, mood=["sad"] * 600 + ["glad"], joy=SCORES)
    with pytest.raises(kerasrec.OptionError, match=r"'mood'.*'joy'"):
        kerasrec.builder(path).prepare()
