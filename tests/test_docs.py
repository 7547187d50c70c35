import re
import subprocess
import sys

import pytest

from tests.builders import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def snippets(page, language):
    """Each block, compiled so that a traceback gives its line in the page."""
    text = page.read_text()
    for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S):
        yield compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec")


@each_page
@pytest.mark.filterwarnings("ignore")
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kerasrec.core.registry._classes", _registered())
    runnable, others = list(snippets(page, "python")), list(snippets(page, "py"))
    assert len(runnable) + len(others) == page.read_text().count("```py")
    namespace = {"__name__": page.stem}
    for snippet in runnable:
        exec(snippet, namespace)


def test_a_new_users_first_run_learns_and_shows_no_warning(tmp_path):
    # In a process of its own, since pytest changes which warnings are shown.
    code = re.search(r"^```python\n(.*?)^```", PAGES[0].read_text(), re.M | re.S)[1]
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert float(re.findall(r"val_accuracy: ([\d.]+)", done.stdout)[-1]) > 0.95
    shown = re.findall(r".*(?:Warning: |WARNING:(?:tensorflow|absl)).*", done.stderr)
    # TensorFlow 2.20 gives these when Keras imports it, before any code of ours has run.
    assert [line for line in shown if "Protobuf gencode version" not in line] == []


def _registered():
    """A copy of the registry, since two pages may give their builders one name."""
    from kerasrec.builders import register_built_ins
    from kerasrec.core import registry

    register_built_ins()
    return {n: c for n, c in registry.registered().items() if c.__module__.startswith("kerasrec.")}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_every_option_and_builder_is_in_the_manual():
    from kerasrec.core.declared_options import options_model
    from kerasrec.core.pipeline_options import PipelineOptions

    manual = "".join(page.read_text() for page in PAGES)
    names = set(PipelineOptions.model_fields)
    for name, builder in _registered().items():
        names |= {name, *options_model(builder).model_fields}
    assert {name for name in names if not re.search(rf"`{name}\b|\b{name}=", manual)} == set()
