import pytest

import kerasrec
from kerasrec.builders import state_of
from kerasrec.datasets.formats.tables.box_table import BoxTable
from kerasrec.datasets.formats.tables.image_table import ImageTable
from kerasrec.datasets.formats.tables.text_table import TextTable
from tests.datasets.formats.tables.support import ROWS, joined, write, written


def lines(header, row):
    return header + "".join(row.format(n=n, two=n % 2) + "\n" for n in range(12))


FILES = {
    "extra.csv": (written([("text", "label"), *ROWS[:2]]), "text_table"),
    "extra.txt": (joined(ROWS), "text_table"),
    "extra.jsonl": (lines("", '{{"body": "word{n}", "target": {two}}}'), "text_table"),
    "photos.csv": (lines("file,label\n", "{n}.jpg,c{two}"), "image_table"),
    "animals.csv": (lines("file,animal\n", "{n}.jpg,c{two}"), "image_table"),
    "bare.tsv": (lines("", "{n}.jpg\t{two}"), "image_table"),
    "boxes.csv": (lines("file,label,x1,y1,x2,y2\n", "{n}.jpg,cat,1,2,3,4"), "box_table"),
    "unlabelled.csv": (lines("id,text\n", "{n},one more text of {n}"), None),
    "log.csv": (lines("time,level,message\n", "10:00:0{two},INFO,the step {n} is done"), None),
    "log.txt": (lines("", "2024-05-01 10:00:0{two},123 INFO the step {n} is done"), None),
    "words.tsv": (lines("", "word{n}\t{two}"), None),
    "history.csv": (lines("epoch,loss,lr\n", "{n},0.{n},0.{two}"), None),
    "synsets.txt": (lines("", "n0{n}\tgreat white shark {n}"), None),
    "credits.csv": (lines("file,author\n", "{n}.jpg,Ann{two}"), None),
    "sizes.txt": (lines("", "{n}.jpg\t0\t{two}\t30\t30"), None),
    "sample_submission.csv": (lines("file,label\n", "{n}.jpg,0"), None),
    "notes.txt": ("First, read this.\nThen, if you like, read on.\n", None),
}


@pytest.mark.parametrize("name", FILES)
def test_which_lone_files_hold_labels(tmp_path, name):
    content, expected = FILES[name]
    path = str(write(tmp_path / name, content))
    found = [each.name for each in (TextTable, ImageTable, BoxTable) if each.holds_labels(path)]
    assert found == ([expected] if expected else [])


def test_tables_that_are_left_out_knowingly_are_passed_over(tmp_path):
    write(tmp_path / "train.csv", written([("text", "label"), *ROWS]))
    others = {"test.csv": "unlabelled.csv", "sample_submission.csv": "", "extra.csv": ""}
    for name, like in others.items():
        write(tmp_path / name, FILES[like or name][0])
    source = state_of(kerasrec.builder("text_table", path=tmp_path)).source
    source.scan()
    assert set(source._passed_over) == {str(tmp_path / name) for name in others}
