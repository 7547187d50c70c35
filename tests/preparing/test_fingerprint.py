"""A user's builder is run again when, and only when, something that it reads has changed."""

import sys
import types
from pathlib import Path

import pytest

import kerasrec

CELL = """
import functools, glob, re, time, types
write = time.perf_counter_ns()  # Unrelated to `log.write`.
from pathlib import Path
{setup}
class Cell(kerasrec.TextClassificationBuilder):
    def generate(self, split):
        with open("runs.log", "a") as log:
            log.write(".")
        yield {text}, "a"
"""


@pytest.mark.parametrize(
    ("setup", "text"),
    [
        ("", "'WORD'"),
        ("class Tool:\n  def text(self): return 'WORD'", "Tool().text()"),
        ("class Tool:\n  def __call__(self): return 'WORD'\ntool = Tool()", "tool()"),
        ("class Box: pass\nbox = Box(); box.me = box; box.text = 'WORD'", "box.text"),
        ("args = types.SimpleNamespace(text='WORD')", "args.text"),
        ("@functools.cache\ndef text(): return 'WORD'", "text()"),
        ("steps = [lambda: outer]; outer = 'WORD'", "steps[0]()"),
        ("rows = [('WORD', 1)]", "rows[0][0]"),
        ("pattern = re.compile('WORD')", "pattern.pattern"),
        ("import helpers; helpers.text = 'WORD'", "helpers.text"),
        ("", "Path(f'{split}.txt').read_text()"),
        ("", "Path(f'data/all_{split}.txt').read_text()"),
        ("", "Path('data/all_{}.txt'.format(split)).read_text()"),
        ("", "Path(glob.glob('data/*.txt')[0]).read_text()"),
        ("root = Path('data')", "min(root.iterdir()).read_text()"),
        ("names = {'train': 'data/all_train.txt'}", "Path(names[split]).read_text()"),
    ],
)
def test_a_change_rebuilds_and_nothing_else_does(tmp_path, monkeypatch, setup, text):
    monkeypatch.chdir(tmp_path)
    helpers = types.ModuleType("helpers")
    helpers.__file__ = str(tmp_path / "helpers.py")
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    Path("data").mkdir()

    def run(word):
        names = {"kerasrec": kerasrec, "__name__": "__main__"}
        exec(CELL.format(setup=setup, text=text).replace("WORD", word), names)
        return [each["text"] for each in names["Cell"](data_dir="data/stores").examples()]

    for word in ("one", "three"):
        Path("train.txt").write_text(word)
        Path("data/all_train.txt").write_text(word)
        assert run(word) == run(word) == [word]
    assert Path("runs.log").read_text() == ".."
