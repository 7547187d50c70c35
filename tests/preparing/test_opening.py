import shutil
import warnings

import pytest

import kerasrec
from kerasrec.interop import warning_place
from kerasrec.records.store import Store
from tests.builders import ROOT
from tests.tiny_sources import reviews, table

LISTS = "`builder.info.problems` and `kerasrec check` list them all."


def told(source, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        kerasrec.builder(source, **options).prepare()
    assert {each.filename for each in caught} <= {__file__}
    return [str(each.message) for each in caught]


@pytest.fixture
def new_process(monkeypatch):
    return lambda: monkeypatch.setattr(warning_place, "_given_by_subject", {})


def test_the_summary_comes_when_the_store_is_made_and_one_line_in_a_later_process(
    tmp_path, new_process, monkeypatch
):
    source = reviews(tmp_path / "r.csv", 40, [("", "good"), ("unlabelled", "")])
    (summary,) = told(source)
    assert "r.csv:42: the text is empty" in summary
    path = kerasrec.builder(source).info.path
    assert told(source) == told(path) == []

    read, asset = [], Store.asset
    monkeypatch.setattr(Store, "asset", lambda store, name: read.append(name) or asset(store, name))
    for first, second in ((source, path), (path, source)):
        new_process()
        assert told(first) == [f"text_table has problems: 2 examples left out. {LISTS}"]
        assert told(second) == told(first) == []
    assert "problems.jsonl" not in read


def test_a_store_that_is_made_again_is_summed_up_again(tmp_path):
    source = reviews(tmp_path / "r.csv", 40, [("", "good")])
    first = told(source)
    shutil.rmtree(kerasrec.builder(source).info.path)
    assert told(source) == first != []


def test_what_was_kept_is_not_told_again(tmp_path, new_process):
    reviews(tmp_path / "train.csv")
    table(tmp_path / "test.csv", [("so so", "middling")])
    assert "class not in train" in told(tmp_path)[0]
    new_process()
    assert told(tmp_path) == []


def test_a_store_of_format_1_gives_the_line(new_process):
    new_process()
    stores = sorted((ROOT / "tests/fixtures/store-v1-kinds").glob("*/problems.jsonl"))
    (line,) = [each for s in stores if s.stat().st_size for each in told(s.parent)]
    assert line.endswith(f" has problems: 2 examples left out, 1 leak between splits. {LISTS}")


def test_a_warning_that_is_made_an_error_stops_every_open(tmp_path):
    source = reviews(tmp_path / "r.csv", 40, [("", "good")])
    for message in ("the text is empty", "1 example left out", "1 example left out"):
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises(kerasrec.DataWarning, match=message),
        ):
            kerasrec.builder(source).prepare()


def test_another_validation_split_is_warned_of_once(tmp_path):
    source = reviews(tmp_path / "r.csv")
    assert [len(told(source, validation_split=n)) for n in (0.2, 0.3, 0.3)] == [0, 1, 0]


def test_max_boxes_is_warned_of_once_for_each_value(new_process):
    new_process()
    with pytest.warns(kerasrec.DataWarning) as caught:
        for most in (1, 1, 2):
            kerasrec.load("shapes_detection", ["train", "test"], max_boxes=most)
    ours = [str(each.message) for each in caught if each.category is kerasrec.DataWarning]
    assert [each[:11] for each in ours] == ["max_boxes=1", "max_boxes=2"]
