import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.augment import MixUp, Normalize, RandomFlip
from kerasrec.core.boxes import BOX_FORMATS
from kerasrec.features.sample import Sample
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.viewing import drawing, fonts
from kerasrec.viewing.samples import first_rows, samples_of
from tests.tiny_sources import MARKUP

# Dull and tinted, so that stretching the values cannot pass for undoing a normalisation.
PIXELS = np.full((48, 72, 3), (90, 110, 140), np.uint8)
PIXELS[24:40, 10:30] = (150, 120, 100)


class Patch(kerasrec.DetectionBuilder):
    def generate(self, split):
        mask = np.zeros((48, 72), bool)
        mask[30:40, 10:30] = True
        yield {"image": PIXELS, "boxes": [[10, 24, 30, 40]], "labels": ["b"], "masks": [mask]}
        yield {"image": PIXELS[::-1], "boxes": [[1, 1, 9, 9]] * 2, "labels": ["a", "a"]}


class Pair(kerasrec.ImageClassificationBuilder):
    names: list[str] = ["dark", "light"]

    def generate(self, split):
        for name, level in zip(self.names, (40, 200), strict=True):
            yield {"image": np.full((8, 8, 1), level, np.uint8), "label": name}


class Notes(kerasrec.TextClassificationBuilder):
    def generate(self, split):
        for number in range(40):
            yield {"text": f"Note {number}: {MARKUP}", "label": f"<b>{number % 2}"}


def samples(source, **options):
    dataset = kerasrec.load(source, shuffle=False, **options)
    pipeline = pipeline_of(dataset)
    return samples_of(pipeline.loader, *first_rows(pipeline, 2))


@pytest.mark.parametrize(
    "options",
    [
        *({"bounding_box_format": name} for name in BOX_FORMATS),
        {
            "target_format": "array",
            "bounding_box_format": "rel_yxyx",
            "data_format": "channels_first",
        },
        {"dtype": "uint8"},
        {"preprocess": Normalize()},
        {"preprocess": Normalize(0.5, 0.5), "data_format": "channels_first"},
        {"preprocess": "albumentations.Normalize"},
        {"preprocess": {"keras.Rescaling": {"scale": 1 / 127.5, "offset": -1}}},
        {"preprocess": lambda example, rng: {**example, "image": example["image"] / 255}},
    ],
)
def test_every_form_of_a_batch_gives_the_same_sample(options):
    first, second = samples(Patch, **options)
    assert np.array_equal(first.pictures[0], PIXELS)
    np.testing.assert_allclose(first.boxes, [[10, 24, 30, 40]], atol=1e-3)
    assert (first.labels, second.labels) == ([1], [0, 0])


def test_boxes_and_masks_are_painted_where_the_flip_put_the_object():
    sample = samples(Patch, augment=RandomFlip(horizontal=1), extra_fields="masks")[0]
    tile = np.asarray(drawing.tile(sample, drawing.Lettering()))
    assert tile.shape == (48 * 4, 72 * 4, 3)
    rows, columns = np.nonzero((tile[24 * 4 :] == drawing.colour(1)).all(axis=-1))
    assert (columns.min(), columns.max() + 1, rows.max() + 1) == (42 * 4, 62 * 4, 16 * 4)
    assert tuple(tile[27 * 4, 50 * 4]) == (150, 120, 100)
    assert tuple(tile[35 * 4, 50 * 4]) != (150, 120, 100)


@pytest.mark.parametrize("mode", ["int", "categorical", "binary"])
def test_every_label_mode_names_the_class(mode):
    assert [each.label for each in samples(Pair, label_mode=mode)] == ["dark", "light"]


@pytest.mark.parametrize("mode", ["categorical", "binary"])
def test_mixed_images_have_the_shares_of_their_pixels(mode):
    found = [s for n in range(3) for s in samples(Pair, label_mode=mode, augment=MixUp(), seed=n)]
    assert any(len(each.captions) == 2 for each in found)
    for each in found:
        percents = {words: int(lead.strip("% ") or 100) for lead, words, _ in each.captions}
        assert each.pictures[0].mean() == pytest.approx(40 + 1.6 * percents.get("light", 0), abs=2)


def test_a_dataset_and_its_source_give_one_picture(tmp_path):
    options = {"augment": RandomFlip(), "seed": 3, "batch_size": 1}
    picture = kerasrec.show(kerasrec.load(Patch, **options))
    kerasrec.show(Patch, output=tmp_path / "grid.png", **options)
    assert np.array_equal(picture, Image.open(tmp_path / "grid.png"))
    assert picture._repr_png_().startswith(b"\x89PNG")


def test_flat_vectors_are_folded():
    x = np.arange(32, dtype=np.uint8).reshape(2, 16)
    assert samples("arrays", x=x, y=np.array([0, 1]))[1].pictures[0][2, 1].tolist() == [25] * 3


def test_chinese_names_are_drawn_as_themselves():
    if fonts.font_for("猫狗鸟") is None:
        pytest.skip("no font has Chinese")
    one, other = (
        kerasrec.show(Pair, names=names, class_names=names, shuffle=False)
        for names in (["猫", "狗"], ["猫", "鸟"])
    )
    assert not np.array_equal(one, other)


def test_without_a_font_the_ids_are_drawn(monkeypatch):
    monkeypatch.setattr(fonts, "_FILES", ())
    names, numbered = ["猫", "dog"], ["class 0", "dog"]
    with pytest.warns(kerasrec.DataWarning, match="No font was found with the letters of '猫'"):
        drawn = kerasrec.show(Pair, names=names, class_names=names, shuffle=False)
    expected = kerasrec.show(Pair, names=numbered, class_names=numbered, shuffle=False)
    assert np.array_equal(drawn, expected)


def test_a_picture_gives_each_id_however_long():
    def sheet(name):
        sample = Sample({"id": name}, [PIXELS])
        return np.asarray(drawing.grid([sample], ""))

    for before, after in (("", ""), ("猫/", ""), ("folder/" * 900, ".jpg"), ("", "/image" * 900)):
        one, other = (sheet(f"{before}{number}{after}") for number in (1, 2))
        assert not np.array_equal(one, other) and len(one) < 300


@pytest.mark.parametrize("options", [{"repeat": 2, "shard": (1, 2)}, {"streaming": True}])
def test_the_ids_are_those_of_the_examples_that_the_model_gets(options):
    dataset, twin = (kerasrec.load(Notes, seed=1, batch_size=7, **options) for _ in range(2))
    for _ in range(2):
        shown = kerasrec.show(dataset, count=60)
        texts = kerasrec.builder(Notes).decode(np.concatenate([x for x, _ in twin])[:60])
        assert [each.id for each in shown.samples] == [f"train/{t.split()[1]}" for t in texts]
    assert str(shown).startswith(f"[{shown.samples[0].id}] <b>")
    assert shown.samples[0].id in shown._repr_html_()


def test_texts_are_the_stored_ones_on_every_pass():
    dataset = kerasrec.load(Notes, batch_size=3)
    for _ in range(2):
        shown = kerasrec.show(dataset, count=5)
        assert [each.text for each in shown.samples] == [
            f"Note {each.tokens[1]}: {MARKUP}" for each in shown.samples
        ]
        assert len(shown.samples) == 5
    assert "<script>" not in shown._repr_html_() and "<b>" not in shown._repr_html_()


def test_an_augmented_text_is_shown_as_the_model_gets_it():
    shown = kerasrec.show(Notes, augment=lambda example, rng: {**example, "text": "note 7"})
    assert {each.text for each in shown.samples} == {"note 7"}


def test_raw_strings_have_no_tokens():
    (sample,) = kerasrec.show(Notes, tokenizer=None, shuffle=False, count=1).samples
    assert (sample.text, sample.ids) == (f"Note 0: {MARKUP}", None)


def test_a_failing_step_is_named():
    with pytest.raises(kerasrec.KerasrecError, match=r"^Step .* division by zero$"):
        kerasrec.show(Pair, augment=lambda example, rng: 1 / 0)


def test_a_changed_dataset_is_refused():
    with pytest.raises(kerasrec.KerasrecError, match="just as `load` returned it"):
        kerasrec.show(kerasrec.load(Pair).take(1))
