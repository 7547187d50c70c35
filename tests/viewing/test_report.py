import re

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.viewing import plots, report
from kerasrec.viewing.report import write_report
from tests.tiny_sources import MARKUP, photos, table
from tests.viewing.pages import Page

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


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
    assert "b.csv:2" in page.between("Leaks between splits", "Problems")
    assert "the text is empty" in page.between("Problems", "Samples")
    assert page.text.split()[:2] == ["<u>a.csv,", "b.csv"]
    # The one text of test gets no plot.
    assert len(page.all("svg")) == 1


def test_images_are_inside_the_page(tmp_path):
    name = 'a" onerror="x'
    page = Page(write_report(photos(tmp_path / "p", (name, "猫")), {}, tmp_path / "r.html"))
    assert sorted(image["alt"] for image in page.all("img")) == [name] * 3 + ["猫"] * 3
    links = [a[key] for _, a in page.tags for key in a.keys() & {"src", "href"} if a[key][0] != "#"]
    assert len(links) == 6 and all(link.startswith("data:image/jpeg") for link in links)
    assert len(page.all("circle")) == 3
    assert all(f"猫/{number}.png" in page.text for number in range(3))


def test_detection_has_boxes_per_image(tmp_path):
    page = Page(kerasrec.report("shapes_detection", tmp_path / "r.html", split="test"))
    assert "Boxes per image" in page.text
    assert (len(page.all("img")), len(page.all("svg"))) == (12, 6)
    assert "Box sizes" in page.text and "Image sizes" not in page.text


@pytest.mark.parametrize("values", [[0], [7] * 9, range(1000), [*[3] * 500, 16_000_000]])
def test_a_histogram_counts_every_value_once(values):
    svg = plots.histogram(np.array(values, np.uint32), "tokens", 5)
    counts = [int(n.replace(",", "")) for n in re.findall(r"tokens: ([\d,]+)<", svg)]
    assert sum(counts) == len(values) and len(counts) <= 40


def test_control_characters_are_spelt_out_and_long_tables_are_cut(tmp_path):
    rows = [("one text", "a\x1b[31m"), *((f"text {n}", f"{{{{ {n} }}}}") for n in range(1002))]
    source, options = table(tmp_path / "a.csv", rows), {"task": "classification", "tokenizer": None}
    page = Page(write_report(source, options, tmp_path / "r.html"))
    assert "\x1b" not in page.text and "a\\x1b[31m" in page.text and "{{ 7 }}" in page.text
    assert "3 more are in kerasrec info --json" in page.text
    assert all(f"{{{{ {n} }}}} a.csv:{n + 3}" in page.text for n in range(1002))


class Rare(kerasrec.Builder):
    """Each target has one class that a single example has, and no two have it in the same one."""

    inputs = {"photo": kerasrec.features.Image()}
    targets = {
        "tags": kerasrec.features.MultiLabel(),
        "things": kerasrec.features.Boxes(),
        "cover": kerasrec.features.Mask(class_names=["ground", "pond"]),
    }

    def generate(self, split):
        for n in range(200):
            yield {
                "id": f"<{n}>",
                "photo": np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8),
                "tags": ["usual", "odd"][: 1 + (n == 50)],
                "things": {"boxes": [[0, 1, 2 + n % 2, 8]], "labels": ["odd" if n == 99 else "a"]},
                "cover": np.eye(8, dtype=np.uint8) * (n == 150),
            }


def test_every_class_has_a_sample_and_a_share(tmp_path):
    page = Page(kerasrec.report(Rare, tmp_path / "r.html"))
    assert {"<50>", "<99>", "<150>"} <= set(re.findall(r"<\d+>", page.between("Samples", "\0")))
    assert len(page.all("img")) == 12
    for row in (["usual", "200 100.0%"], ["a", "199 99.5%"], ["pond", "8 0.1%"]):
        assert row in page.rows
    assert "1 odd; ground" in page.text and "1 a; ground, pond" in page.text
    assert "7 x 2: 100" in page.text and "7 x 3: 100" in page.text


def test_classes_past_the_room_of_a_page_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_MOST_SAMPLES_A_SPLIT", 10)
    monkeypatch.setattr(report, "_MOST_FURTHER_SAMPLES", 3)
    source = table(tmp_path / "a.csv", [(f"text {n}", f"c{n % 14}") for n in range(70)])
    page = Page(kerasrec.report(source, tmp_path / "r.html"))
    shown = set(re.findall(r"(c\d+) a.csv", page.text))
    (unshown,) = re.findall(r"no room for a sample of '(c\d+)'\.", page.text)
    assert len(shown) == 13 and unshown not in shown


def test_repeats_are_counted_in_their_own_split(tmp_path):
    rows = (
        [("same", "a")] * 4 + [("twice", "b")] * 2 + [("both", "a"), ("torn", "a"), ("torn", "b")]
    )
    source = {
        "train": table(tmp_path / "train.csv", rows),
        "test": table(tmp_path / "test.csv", [("both", "a"), ("both", "a"), ("alone", "b")]),
    }
    page = Page(kerasrec.report(source, tmp_path / "r.html"))
    assert page.text.split()[0] == tmp_path.name
    assert ["identical repeats", "5", "1"] in page.rows
    assert ["leaked examples", "0", "2"] in page.rows and "2 of 3 examples in test" in page.text
    leaks = page.between("Leaks between splits", "Conflicting labels").partition("The cases")[0]
    assert re.findall(r"\w+.csv:\d+", leaks) == ["train.csv:8", "test.csv:2"]
    conflicts = page.between("Conflicting labels", "The cases")
    assert re.findall(r"train: (.)\s*train.csv:(\d+)", conflicts) == [("a", "9"), ("b", "10")]
    for remedy in ("exclude=", "drop_duplicates=True", 'group_by="duplicates"'):
        assert remedy in leaks


def test_a_resized_copy_is_drawn_beside_its_twin(tmp_path):
    rng = np.random.default_rng(0)
    for n, name in enumerate(["train/cat/a", "train/dog/b", "test/dog/c"]):
        photo = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8)).resize((200, 150))
        (tmp_path / "p" / name).parent.mkdir(parents=True)
        photo.save(tmp_path / "p" / f"{name}.png")
        if n == 1:
            copy = photo.resize((180, 90))
    copy.save(tmp_path / "p/test/dog/copy.png")
    page = Page(kerasrec.report(tmp_path / "p", tmp_path / "r.html"))
    leaks = page.between("Leaks between splits", "The cases")
    assert "Nearly identical" in leaks and "Conflicting labels" not in page.text
    assert re.findall(r"\w+/dog/\w+", leaks) == ["train/dog/b", "test/dog/copy"]
    assert [each.shape[:2] for each in page.pictures()[:2]] == [(150, 200), (90, 180)]


def test_near_duplicate_texts_say_where_they_differ(tmp_path):
    rows = [("Call me when you are home <b>", "a"), ("call me when you are home <b>!", "b")]
    page = Page(kerasrec.report(table(tmp_path / "a.csv", rows), tmp_path / "r.html"))
    assert re.findall("differs in (.*)", page.text) == ["Call", "call !"]


def test_the_sms_set_has_403_repeats(real_data, tmp_path):
    page = Page(kerasrec.report(real_data / "text_sms_spam", tmp_path / "r.html"))
    assert ["identical repeats", "403"] in page.rows and ["spam", "747 13.4%"] in page.rows


def test_a_combination_shows_the_leaks_between_its_parts(tmp_path):
    old = {"train": table(tmp_path / "old.csv", [("one two", "a"), ("shared text", "b")])}
    new = {
        "train": table(tmp_path / "new.csv", [("three", "c"), ("four five", "b")]),
        "test": table(tmp_path / "held.csv", [("shared text", "b"), ("six", "c")]),
    }
    page = Page(kerasrec.report(kerasrec.combine([old, new]), tmp_path / "r.html"))
    assert page.text.split()[:3] == ["old.csv,", "new.csv,", "held.csv"]
    leaks = page.between("Leaks between splits", "The cases")
    assert re.findall(r"\w+.csv:\d+", leaks) == ["old.csv:3", "held.csv:2"]
    assert ["b", "2 50.0%", "1 50.0%"] in page.rows


def test_sets_of_labels_conflict_too(tmp_path):
    class Posts(kerasrec.TextMultiLabelBuilder):
        def generate(self, split):
            for text, labels in (("snow", "ab"), ("snow", "a"), ("sun", "ab"), ("sun", "ba")):
                yield {"text": text, "labels": list(labels)}

    page = Page(kerasrec.report(Posts, tmp_path / "r.html"))
    assert re.findall("snow|sun", page.between("Conflicting labels", "Repeats")) == ["snow"] * 2
