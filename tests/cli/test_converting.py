import os
import signal
from pathlib import Path

import pytest

from kerasrec.exporting.table import TableWriter

ROWS = ["Dull film,neg", "Dull film,neg", "Loved it,pos", "Superb,great", "So-so,meh", "=1+1,neg"]


@pytest.fixture(autouse=True)
def _table(command):
    Path("a.csv").write_text("\n".join(["text,label", *ROWS]))


def test_it_cleans_and_says_what_it_changed(command):
    flags = ["--class-map", "{great: pos, meh: null}", "--drop-duplicates"]
    result = command("convert", "a.csv", "out", "--to", "csv", *flags)
    assert (result.status, result.out) == (0, "Wrote 4 examples to out (train: 4)\n")
    assert "Writing csv" in result.err and "1 text: an apostrophe" in result.err
    assert Path("out/train.csv").read_text().splitlines()[1:4] == [
        *('"Dull film","neg"', '"Loved it","pos"', '"Superb","pos"')
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([".", "--to", "csv"], "exists already"),
        (["out", "--to", "xml"], "Unknown format"),
        (["out", "--to", "csv", "--set", "batch_size=2"], "how data is served"),
    ],
)
def test_a_slip_does_not_wait_for_the_store(arguments, message, command):
    result = command("convert", "a.csv", *arguments)
    assert result.status == 2 and message in result.err
    assert os.listdir() == ["a.csv"]


def test_being_told_to_end_leaves_nothing(command, monkeypatch):
    monkeypatch.setattr(TableWriter, "finish", lambda _: signal.raise_signal(signal.SIGTERM))
    assert command("convert", "a.csv", "out", "--to", "csv").status == 143
    assert sorted(os.listdir()) == ["a.csv", "stores"]


def test_texts_need_no_train_split(command):
    Path("data").mkdir()
    for name in ("dev", "test"):
        Path(f"data/{name}.csv").write_text(f"text,label\nA good {name},pos\nA bad {name},neg\n")
    result = command("convert", "data", "out", "--to", "folders")
    assert result.out == "Wrote 4 examples to out (validation: 2, test: 2)\n"
