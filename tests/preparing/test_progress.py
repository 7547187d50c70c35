import builtins
import io
import re
import sys

import pytest

import kerasrec
from kerasrec.preparing import progress
from tests.builders import Texts
from tests.tiny_sources import reviews

pytestmark = pytest.mark.filterwarnings("error")


class ZMQInteractiveShell:
    """rich knows a notebook by the name of its shell's class."""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setattr(builtins, "get_ipython", ZMQInteractiveShell, raising=False)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    monkeypatch.setenv("FORCE_COLOR", "1")


def written(capsys):
    out, errors = capsys.readouterr()
    assert out == ""
    return re.sub(r", [\d,]+/s(, \d+ s left)? *", "", errors)


@pytest.mark.parametrize("place", ["notebook", "log"])
def test_a_preparation_leaves_two_plain_lines(place, request, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    if place == "notebook":
        request.getfixturevalue(place)
    source = reviews(tmp_path / "r.csv")
    for _ in range(2):
        kerasrec.builder(source).prepare()
    assert written(capsys) == "Checking text_table ... 20 examples\nStoring ... 20 examples\n"


def advance_twice():
    with progress.progress_bar() as bar:
        task = bar.add_task("Checking", total=2)
        bar.advance(task)
        bar.advance(task)


def test_a_notebook_rewrites_its_line(notebook, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    advance_twice()
    assert written(capsys) == "Checking ... 1 of 2 examples\rChecking ... 2 examples\n"


def test_a_log_hears_of_a_long_task(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    advance_twice()
    assert written(capsys) == "Checking ... 1 of 2 examples\nChecking ... 2 examples\n"


def test_a_failure_leaves_no_line(capsys):
    with pytest.raises(kerasrec.DataError):
        Texts(rows=[("", "a")]).prepare()
    assert written(capsys) == ""


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    advance_twice()
    assert "━" in terminal.getvalue()
