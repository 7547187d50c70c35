import os
import time
import warnings
from collections import Counter
from pathlib import Path

import pytest

import kerasrec
from kerasrec import DataWarning, KerasrecError
from tests.builders import Texts, output_of, start_python


def rows(count, label="a", start=0):
    return [(f"text {number}", label) for number in range(start, start + count)]


def define(body, **names):
    """Defines a builder as a notebook cell does."""
    source = f"class Cell(kerasrec.TextClassificationBuilder):\n    name = 'cell'\n{body}"
    namespace = {"kerasrec": kerasrec, "__name__": "__main__", **names}
    exec(source, namespace)
    return kerasrec.builder("cell")


def texts(builder):
    return [example["text"] for example in builder.examples()]


def test_an_unchanged_builder_is_not_run_again():
    calls = []
    body = "    def generate(self, split):\n        calls.append(split)\n        yield 'hi', 'a'"
    assert define(body, calls=calls).info.path == define(body, calls=calls).info.path
    assert calls == ["train"]


def test_edits_to_code_values_files_and_version_rebuild(tmp_path):
    body = "    def generate(self, split):\n        yield {}, 'a'\n"
    assert texts(define(body.format("'one'"))) == ["one"]
    assert texts(define(body.format("'two'"))) == ["two"]
    for text in ("three", "four"):
        assert texts(define(body.format("TEXT"), TEXT=text)) == [text]
    assert texts(define(body.format("helper()"), helper=lambda: "five")) == ["five"]
    assert texts(define(body.format("helper()"), helper=lambda: "six")) == ["six"]
    for text in ("seven", "eleven"):
        (tmp_path / "text").write_text(text)
        assert texts(define(body.format("FILE.read_text()"), FILE=tmp_path / "text")) == [text]
    first = define(body.format("'x'")).info.path
    assert define(body.format("'x'") + "    version = 2").info.path != first
    assert os.path.isdir(first)


def test_changed_files_and_options_rebuild_and_a_store_outlives_its_source(tmp_path):
    table = tmp_path / "data.csv"
    table.write_text("text,label\ngood film,pos\nbad film,neg\n")
    first = kerasrec.builder(table).info.path
    assert kerasrec.builder(table).info.path == first
    assert kerasrec.builder(table, max_length=9).info.path != first
    table.write_text("text,label\nfine film,pos\nbad film,neg\n")
    assert texts(kerasrec.builder(table)) == ["fine film", "bad film"]
    table.unlink()
    assert texts(kerasrec.builder(first)) == ["good film", "bad film"]


def test_stores_inside_the_source_folder_are_not_taken_for_data(tmp_path):
    class Folder(Texts):
        pass

    (tmp_path / "data.txt").write_text("x")
    options = {"rows": rows(2), "path": tmp_path, "data_dir": tmp_path / "stores"}
    assert Folder(**options).info.path == Folder(**options).info.path


SLOW = """
    import os, sys, time, kerasrec
    class Slow(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            for number in range(20_000):
                if number == 19_000:
                    open(os.path.join(sys.argv[1], f"ran-{os.getpid()}"), "w").close()
                    time.sleep(float(sys.argv[2]))
                yield f"text {number}", "a"
    info = Slow(data_dir=os.path.join(sys.argv[1], "stores")).info
    print(info.path, info.splits["train"].num_examples)
"""


def test_a_kill_leaves_nothing_finished_and_two_processes_share_one_result(tmp_path):
    victim = start_python(SLOW, tmp_path, 300)
    while not list(tmp_path.glob("ran-*")) and victim.poll() is None:
        time.sleep(0.05)
    victim.kill()
    victim.communicate()
    assert not list(tmp_path.rglob("kerasrec.json"))

    racers = [start_python(SLOW, tmp_path, 1) for _ in range(2)]
    first, second = map(output_of, racers)
    assert first == second
    assert first.endswith(" 20000")
    assert len(list(tmp_path.glob("ran-*"))) == 2
    assert len([each for each in (tmp_path / "stores/slow").iterdir() if each.is_dir()]) == 1


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(tmp_path):
    code = """
        import resource, sys, kerasrec
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        try:
            kerasrec.builder("topics", data_dir=sys.argv[1]).prepare()
        except kerasrec.KerasrecError as error:
            print(error)
    """
    assert "cannot be written" in output_of(start_python(code, tmp_path))
    assert [each for each in (tmp_path / "topics").iterdir() if each.is_dir()] == []


def test_a_reused_dict_is_not_misread():
    class Reusing(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            example = {"label": "a"}
            for text in ("one", "two"):
                example["text"] = text
                yield example

    assert texts(Reusing()) == ["one", "two"]


def test_problems_are_listed_and_warned_of():
    data = [*rows(30), ("", "a"), ("no label", None)]
    with pytest.warns(DataWarning, match="empty text") as caught:
        info = Texts(rows=data).info
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert [(p.where, p.kind) for p in info.problems] == [
        ("Texts, train example 30", "empty text"),
        ("Texts, train example 31", "no label"),
    ]
    assert info.splits["train"].num_examples == 30


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize(
    ("good", "bad", "on_error", "message"),
    [
        (2, 3, "warn", None),
        (36, 4, "warn", None),
        (35, 4, "warn", "4 of the 39 examples of train"),
        (35, 1, "raise", "example 35: the text is empty"),
        (1, 30, "skip", None),
        (0, 2, "skip", "no usable example"),
    ],
)
def test_on_error(good, bad, on_error, message):
    builder = Texts(rows=rows(good) + [("", "a")] * bad, on_error=on_error)
    if message:
        with pytest.raises(KerasrecError, match=message):
            builder.prepare()
    else:
        assert builder.info.splits["train"].num_examples == good


def test_losing_a_whole_class_stops():
    with pytest.raises(KerasrecError, match="Nothing of the class 'rare'"):
        Texts(rows=[*rows(50), ("", "rare")]).prepare()


def test_validation_split_is_stratified_and_keeps_twins_together():
    data = rows(80, "a") + rows(20, "b", start=80) + rows(1, "c", start=100)
    builder = Texts(rows=data + data[:30], validation_split=0.2)
    train, held = ([e["text"] for e in builder.examples(s)] for s in ("train", "validation"))
    assert not set(train) & set(held)
    assert Counter(train + held) == Counter(text for text, _ in data + data[:30])
    counts = builder.info.splits["val"].class_counts
    assert (abs(counts["a"] - 22) <= 1, counts["b"], counts["c"]) == (True, 4, 0)
    assert builder.info.problems == []


def test_differing_validation_splits_warn_of_the_leak():
    data = rows(21, "leaky")
    with warnings.catch_warnings(action="error"):
        Texts(rows=data, validation_split=0.2).prepare()
        Texts(rows=data, validation_split=0.2).prepare()
    with pytest.warns(DataWarning, match="leak"):
        Texts(rows=data).prepare()


def test_validation_split_never_replaces_a_real_one():
    with pytest.raises(KerasrecError, match="this source has 'train', 'validation'"):
        Texts(rows={"train": rows(9), "dev": rows(2, start=9)}, validation_split=0.2).prepare()


def test_identical_examples_in_two_splits_are_reported():
    with pytest.warns(DataWarning, match="leak"):
        (problem,) = Texts(rows={"train": rows(5), "test": rows(3, start=4)}).info.problems
    assert (problem.where, problem.action) == ("test/0", "kept")
    assert "train/4" in problem.message


def test_class_weights_even_out_the_classes():
    info = Texts(rows=rows(30, "a") + rows(10, "b", start=30)).info
    assert info.class_weights == pytest.approx({0: 2 / 3, 1: 2.0})


def test_a_finished_store_holds_no_working_files():
    names = {each.name for each in Path(Texts(rows=rows(3)).info.path).iterdir()}
    assert names == {
        *("kerasrec.json", "train.index", "problems.jsonl", "vocabulary.json"),
        *("dataset_info.json", "features.json", "label.labels.txt"),
        *("texts-train.tfrecord-00000-of-00001", "duplicates-1.side.npy"),
    }
