import csv

import keras
import numpy as np
import pytest
from PIL import Image

import kerasrec


@pytest.fixture
def predict(command, tmp_path):
    """The command, with a model that names the colour of an image."""
    for folder, name in (("colours/red", "red"), ("colours/lime", "lime"), ("new", "lime")):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (6, 4), name).save(tmp_path / folder / "a.png")
    kerasrec.Preprocessor.of(kerasrec.load("colours", image_size=4)).save("colours.json")
    layers = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((4, 4, 3)), *layers])
    model.set_weights([np.array([[0, 1], [1, 0], [0, 0]]), np.zeros(2)])
    model.save("colours.keras")
    return lambda *given: command("predict", "colours.keras", *given, "--like", "colours.json")


def test_a_saved_model_answers_new_files(predict, tmp_path):
    (tmp_path / "new/0.jpg").write_text("not an image")
    status, out, err = predict("new", "-o", "out.csv", "--data-dir", "elsewhere")
    assert (status, out) == (0, "Wrote 1 answer to out.csv\n")
    assert "0.jpg" in err
    rows = [*csv.reader((tmp_path / "out.csv").read_text().splitlines())]
    assert rows == [["id", "label", "score"], ["0.jpg", "", ""], ["a.png", "lime", "1.0"]]

    assert predict("colours/red/a.png", "new/a.png", "-o", "out.jsonl").status == 0
    assert '"id": "colours/red/a.png", "label": "red"' in (tmp_path / "out.jsonl").read_text()

    assert predict("new/0.jpg", "-o", "none.csv").status == 1
    assert not (tmp_path / "none.csv").exists()


def test_mistakes_are_told_before_the_model_is_loaded(predict, tmp_path):
    (tmp_path / "list.csv").write_text("image\nnew/a.png\n")
    (tmp_path / "colours.keras").unlink()
    assert "Use .csv" in predict("new", "-o", "out.json").err
    assert "a file of the source" in predict("list.csv", "-o", "list.csv").err
    assert "Did you mean" in predict("neww", "-o", "out.csv").err


def test_a_model_that_holds_code_is_refused(predict):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x)]).save("colours.keras")
    status, _, err = predict("new", "-o", "out.csv")
    assert status == 2
    assert "kerasrec.predict(model, source) in Python" in err
