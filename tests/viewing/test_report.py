import re
from html.parser import HTMLParser

import numpy as np
import pytest

import kerasrec
from kerasrec.viewing import plots
from kerasrec.viewing.report import write_report
from tests.tiny_sources import MARKUP, photos, table

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_texts_classes_and_file_names_stay_text(tmp_path):
    rows = [("股市 大涨", "财经"), (MARKUP, '"><img src=x>')]
    source = {
        "train": table(tmp_path / "<u>a.csv", [*rows, ("", "财经")]),
        "test": table(tmp_path / "b.csv", rows[:1]),
    }
    page = Page(write_report(source, {}, tmp_path / "r.html"))
    assert not page.all("script") + page.all("img") + page.all("u")
    for text in ("股市 大涨", "<script>alert(1)</script>", '"><img src=x>', "<u>a.csv:4"):
        assert text in page.text
    leaks, problems = page.text.split("Leaks between splits")[1].split("Problems")
    assert "b.csv:2" in leaks and "the text is empty" in problems
    assert len(page.all("svg")) == 2


def test_images_are_inside_the_page(tmp_path):
    name = 'a" onerror="x'
    page = Page(write_report(photos(tmp_path / "p", (name, "猫")), {}, tmp_path / "r.html"))
    assert sorted(image["alt"] for image in page.all("img")) == [name] * 3 + ["猫"] * 3
    links = [a[key] for _, a in page.tags for key in a.keys() & {"src", "href"}]
    assert len(links) == 6 and all(link.startswith("data:image/jpeg") for link in links)
    assert len(page.all("circle")) == 3


def test_detection_has_boxes_per_image(tmp_path):
    page = Page(kerasrec.report("shapes_detection", tmp_path / "r.html", split="test"))
    assert "Boxes per image" in page.text
    assert (len(page.all("img")), len(page.all("svg"))) == (12, 6)


@pytest.mark.parametrize("values", [[0], [7] * 9, range(1000), [*[3] * 500, 16_000_000]])
def test_a_histogram_counts_every_value_once(values):
    svg = plots.histogram(np.array(values, np.uint32), "tokens", 5)
    counts = [int(n.replace(",", "")) for n in re.findall(r"tokens: ([\d,]+)<", svg)]
    assert sum(counts) == len(values) and len(counts) <= 40


def test_control_characters_are_spelt_out_and_long_tables_are_cut(tmp_path):
    rows = [("one text", "a\x1b[31m"), *((f"text {n}", f"{{{{ {n} }}}}") for n in range(1002))]
    source, options = table(tmp_path / "a.csv", rows), {"task": "classification"}
    page = Page(write_report(source, options, tmp_path / "r.html"))
    assert "\x1b" not in page.text and "a\\x1b[31m" in page.text and "{{ 7 }}" in page.text
    assert "3 more are in kerasrec info --json" in page.text
