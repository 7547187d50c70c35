import subprocess
import sys
from pathlib import Path

import pytest

from kerasrec.builders import register_built_ins
from kerasrec.core import registry
from tests.builders import ROOT
from tests.tiny_sources import reviews

REVIEWS = """
import csv
import dataclasses
from pathlib import Path

import kerasrec
from tidying import tidy

HERE = Path(__file__).parent
print("importing")


@dataclasses.dataclass
class Row:
    text: "str"
    label: "str"


class Base(kerasrec.TextClassificationBuilder):
    count: int = 10


class Reviews(Base):
    name = "my_reviews"

    def generate(self, split):
        for row in list(csv.DictReader((HERE / "r.csv").read_text().splitlines()))[: self.count]:
            yield {"text": tidy(Row(**row).text), "label": row["label"]}


if __name__ == "__main__":
    print("main", Reviews().info.path)
"""
OTHER = "class Other(Reviews):\n    name = 'other'\n"


@pytest.fixture(autouse=True)
def _files(command, monkeypatch):
    register_built_ins()
    monkeypatch.setattr(registry, "_classes", registry.registered())
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("pkg").mkdir()
    reviews("pkg/r.csv")
    Path("pkg/reviews.py").write_text(REVIEWS)
    Path("pkg/tidying.py").write_text("def tidy(text):\n    return text.upper()\n")
    yield
    for name in ("reviews", "tidying", "pkg", "pkg.reviews", "pkg.tidying", "csv_"):
        sys.modules.pop(name, None)


def count_of(result):
    return result.json["splits"]["train"]["num_examples"]


@pytest.mark.parametrize("name", [":Reviews", ":my_reviews", ""])
def test_info_reaches_the_builder(command, name):
    result = command("info", f"pkg/reviews.py{name}", "--set", "count=6", "--json")
    assert count_of(result) == 6
    assert "main" not in result.err


@pytest.mark.parametrize("name", ["prepare", "check", "show", "report", "profile"])
def test_every_command_takes_it(command, name):
    result = command(name, "pkg/reviews.py:Reviews")
    assert result.status == 0, result.err
    assert len([*Path("stores/my_reviews").glob("*/kerasrec.json")]) == 1


def test_the_script_opens_the_store_that_the_command_made(command, monkeypatch):
    made = command("prepare", "pkg/reviews.py:Reviews").out.split("Stored in ")[1].strip()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, "pkg/reviews.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"importing\nmain {made}\n", "")


@pytest.mark.parametrize("module", [".tidying", "pkg.tidying"])
def test_a_module_of_a_package(command, module):
    Path("pkg/__init__.py").touch()
    Path("pkg/reviews.py").write_text(REVIEWS.replace("from tidying", f"from {module}"))
    assert count_of(command("info", "pkg/reviews.py", "--json")) == 10


def test_a_file_named_like_a_module_that_is_in_use(command):
    Path("pkg/reviews.py").rename("pkg/csv.py")
    assert count_of(command("info", "pkg/csv.py", "--json")) == 10


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        (":Reveiws", REVIEWS + OTHER, "Did you mean 'Reviews'? It defines 'Reviews', 'Other'."),
        (":Row", REVIEWS, "has no builder 'Row'"),
        ("", REVIEWS + OTHER, "Name one, as in pkg/reviews.py:Reviews."),
        ("", "import kerasrec", "defines no builder"),
        ("", "x = 1\nclass (:", 'reviews.py", line 2\n    class (:'),
        ("", "x = 1\nimport gone", 'reviews.py", line 2, in <module>\n    import gone\n'),
        ("", REVIEWS.replace('row["label"]', 'row["tag"]'), "Error: KeyError: 'tag'"),
        ("", REVIEWS.replace("r.csv", "gone.csv"), "line 27, in generate\n"),
        ("", REVIEWS.replace("count: int", "seed: int"), "line 19, in <module>\n"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_shows_the_choices_or_the_users_line(command, source, text, message):
    Path("pkg/reviews.py").write_text(text)
    result = command("info", f"pkg/reviews.py{source}")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert str(ROOT) not in result.err


def test_a_missing_file(command):
    assert "does not exist. Did you mean 'reviews.py'" in command("info", "pkg/review.py:R").err


def test_init_writes_no_config_for_it(command):
    result = command("init", "pkg/reviews.py:Reviews")
    assert (result.status, [*Path().glob("*.yaml")]) == (2, [])
    assert "A config runs no code" in result.err
