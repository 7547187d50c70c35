"""The worked examples of docs/architecture.md do what it says, and tasks stay in one table."""

import re

import pytest

import kerasrec
from kerasrec.builders import builder_class, register_built_ins
from kerasrec.core import registry
from kerasrec.features import Text
from kerasrec.features.schema import KINDS, TASKS
from tests.builders import ROOT


@pytest.fixture
def page(monkeypatch):
    register_built_ins()
    monkeypatch.setattr(registry, "_classes", dict(registry.registered()))
    names = {"__name__": __name__}
    text = (ROOT / "docs/architecture.md").read_text()
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(block, names)
    return names


def test_the_example_of_a_format(page, tmp_path):
    (tmp_path / "train.ft").write_text("__label__a one\n\nstray\n__label__b two\n")
    (tmp_path / "test.ft").write_text("__label__b three\n")
    builder = builder_class(page["FastText"])(path=tmp_path)
    with pytest.warns(kerasrec.DataWarning, match="train.ft, line 3: the line lacks __label__"):
        assert [(each["text"], each["label"]) for each in builder.examples("test")] == [
            ("three", 1)
        ]
    assert builder.info.splits["train"].class_counts == {"a": 1, "b": 1}


def test_the_example_of_a_feature(page, monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "Date", page["Date"])

    class Diary(kerasrec.Builder):
        inputs = {"note": Text()}
        targets = {"day": page["Date"]()}

        def generate(self, split):
            yield from [("snow", "2024-12-31"), ("sun", "2025-07-06"), ("fog", "someday")]

    with pytest.warns(kerasrec.DataWarning, match="`day`: this is not a date"):
        builder = Diary()
        ((_, days),) = builder.as_dataset(shuffle=False).as_numpy_iterator()
    assert days.tolist() == [[12, 1], [7, 6]]
    assert "day: month 12, weekday 1" in kerasrec.report(builder, tmp_path / "a.html").read_text()
    kerasrec.testing.check_builder(builder)


def test_only_the_table_the_builders_and_the_sources_name_a_task():
    package, names = ROOT / "kerasrec", re.compile("|".join(f"[\"']{task}[\"']" for task in TASKS))
    naming = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if names.search(re.sub(r'""".*?"""', "", path.read_text(), flags=re.S))
    }
    others = {name for name in naming if not name.startswith("datasets/")}
    # The keywords only list the values of `task=`, for editors, and COCO has a key "segmentation".
    assert others == {"builders.py", "core/keywords.py", "exporting/coco.py", "features/schema.py"}
