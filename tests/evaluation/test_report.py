import re

import numpy as np
import pytest

import kerasrec
from kerasrec import features
from kerasrec.evaluation.report_confusion import confusion_of
from kerasrec.evaluation.report_mistakes import _wrong_pixels
from kerasrec.viewing.drawing import colour
from tests.tiny_sources import MARKUP, table
from tests.viewing.pages import Page

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

KINDS = ["<i>flat", "house"]


class Homes(kerasrec.Builder):
    inputs = {"photo": features.Image(max_side=320), "title": features.Text()}
    targets = {
        "kind": features.ClassLabel(),
        "tags": features.MultiLabel(),
        "price": features.Tensor(()),
        "doors": features.Boxes(),
        "cover": features.Mask(class_names=["background", "roof"]),
    }

    def generate(self, split):
        cover = np.zeros((320, 640), np.uint8)
        cover[:, :320] = 1
        for n in range(3):
            yield {
                "id": f"<u>{n}",
                "photo": np.full((320, 640, 3), n, np.uint8),
                "title": f"{n} {MARKUP}",
                "kind": KINDS[n % 2],
                "tags": ["old", "big"][: n + 1],
                "price": 10 * n,
                "doors": {"boxes": [[80, 120, 240, 280]], "labels": ["door"]},
                "cover": cover,
            }


def model(inputs):
    """It is right about the homes 0 and 1, and wrong in every way about the last."""
    n = np.asarray(inputs["photo"])[:, 0, 0, 0].round().astype(int)
    cover = np.zeros((len(n), 16, 32), np.int32)
    cover[n < 2, :, :16] = cover[n == 2, :, 24:] = 1
    return {
        "kind": np.array([[0.6, 0.4], [0.3, 0.7], [0.05, 0.95]])[n],
        "tags": np.array([[0.1, 0.9], [0.9, 0.9], [0.2, 0.8]])[n],
        "price": np.array([0, 10, 27.5])[n],
        "doors": {
            "boxes": np.array([[6, 4, 14, 12], [6, 4, 14, 12], [6, 20, 14, 28]])[n, None],
            "labels": np.zeros((len(n), 1), int),
            "confidence": np.full((len(n), 1), 0.8),
        },
        "cover": cover,
    }


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return kerasrec.evaluate(model, Homes, image_size=(16, 32), data_dir=folder)


@pytest.fixture(scope="module")
def page(result, tmp_path_factory):
    return Page(result.report(tmp_path_factory.mktemp("page") / "errors.html"))


def test_each_target_has_its_figures_and_its_mistake(page):
    for words in (
        *("accuracy 0.667", "truth: <i>flatguess: house (95%)"),
        *("truth: big, oldguess: old (80%)", "truth: 20guess: 27.5", "mae 2.500"),
        *("1 box, 1 missed: 1 door", "1 box, 1 wrong: door (80%)", "Homes: scores on train"),
        "75.0% of the pixels are wrong, most often roof taken for background",
    ):
        assert words in page.text
    assert page.text.count("1 example has a mistake") == 4 and "<u>1" not in page.text
    for row in (["<i>flat", "1", "1"], ["house", "0", "1"], ["big", "1", "1", "0", "1"]):
        assert row in page.rows
    assert ["door", "2", "1"] in page.rows and ["(none)", "1", "0"] in page.rows
    curves = [each for each in page.all("svg") if each["aria-label"] == "precision by recall"]
    assert len(curves) == 5 and len(page.all("circle")) == 3


def test_only_a_confident_mistake_is_a_likely_wrong_label(page):
    assert page.text.count("Likely wrong labels") == 1
    (example,) = (row[0] for row in page.rows if row[1:] == ["<i>flat", "house (95%)"])
    assert example.startswith("2 ") and "<script>" in example and example.endswith("<u>2")


def test_boxes_and_masks_are_drawn_where_they_lie_on_a_shrunk_image(page):
    def columns(picture, tint):
        row = picture[len(picture) * 5 // 8].astype(int)
        found = np.flatnonzero(np.abs(row - tint).max(axis=1) < 70) / len(row)
        return pytest.approx((found.min(), found.max()), abs=0.02)

    true_box, guessed_box, true_mask, guessed_mask = page.pictures()[-4:]
    assert columns(true_box, colour(0)) == (80 / 640, 240 / 640)
    assert columns(guessed_box, colour(0)) == (20 / 32, 28 / 32)
    assert columns(true_mask, np.multiply(colour(1), 0.45)) == (0, 0.5)
    assert columns(guessed_mask, np.multiply(colour(1), 0.45)) == (0.75, 1)


def test_the_page_holds_all_that_it_needs_and_users_text_stays_text(page):
    assert not page.all("script") + page.all("u") + page.all("i")
    assert "<script>alert(1)</script>" in page.text and "\x1b" not in page.text
    links = [a[key] for _, a in page.tags for key in a.keys() & {"src", "href"}]
    anchors = {f"#{a['id']}" for _, a in page.tags if "id" in a}
    assert links and all(link.startswith("data:image/") or link in anchors for link in links)


def test_the_page_is_titled_with_the_users_files(tmp_path):
    sources = [table(tmp_path / f"{name}.csv", [(name, "a"), ("b", "b")]) for name in "xy"]
    result = kerasrec.evaluate(lambda ids: np.ones((len(ids), 2)), kerasrec.combine(sources))
    assert "x.csv, y.csv: scores on train" in result._repr_html_()


def test_pixels_that_a_crop_hid_are_told_as_such(result):
    target, truth = result._findings.targets[-1], np.ones((2, 2), np.uint8)
    words = _wrong_pixels(truth, np.array([[1, 255], [255, 0]], np.uint8), target)
    assert words == "75.0% of the pixels are wrong, most often roof that the model did not see"


def test_a_notebook_keeps_its_own_styles(result):
    cell = result._repr_html_()
    (style,) = re.findall(r"<style>(.*?)</style>", cell, re.DOTALL)
    selectors = ",".join(re.findall(r"([^{}]+)\{", style)).split(",")
    assert all(each.split()[0] == ".kerasrec" for each in selectors)
    assert not re.search("<(html|body|h1|script)", cell) and "0.667" in cell


def test_only_a_page_is_written(result, tmp_path):
    with pytest.raises(kerasrec.KerasrecError, match="must end in"):
        result.report(tmp_path / "data.csv")


@pytest.mark.parametrize("count", [200, 3000])
def test_of_many_classes_the_confused_ones_are_tabled(count):
    counts = np.diag(np.full(count, 50))
    counts[170, 3], counts[8, 199] = 150_000, 7
    found = confusion_of(counts, [f"c{n}" for n in range(count)], 5)
    assert found.names == ["c0", "c3", "c8", "c170", "c199"] and found.hidden == count - 5
    assert [cell.text for cell in found.rows[3]] == ["0", "150k", "0", "50", "0"]
    assert found.pairs == [["c170 → c3", "150,000", "100.0%"], ["c8 → c199", "7", "12.3%"]]
    assert 0 < len(found.picture) < 20_000


def test_of_equal_confusions_that_of_the_smaller_class_comes_first():
    counts = np.array([[900, 1, 1], [0, 5, 0], [0, 1, 1]])
    assert confusion_of(counts, "abc", 2).names == ["b", "c"]
