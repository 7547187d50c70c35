"""Runs each recipe of the manual on a few files of the kind that it describes."""

import contextlib
import importlib.util
import math
import re
import sqlite3
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from tests.builders import ROOT

COUNT = 10
PAGE = (ROOT / "docs" / "recipes.md").read_text()
IMPORTS, *BLOCKS = re.findall(r"^```py\n(.*?)^```", PAGE, re.M | re.S)
RECIPES = dict(zip(re.findall(r"^## (.*)", PAGE, re.M), BLOCKS, strict=True))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def table(path, header, row):
    write(path, "\n".join([header, *map(row, range(COUNT))]))


def photos(path_of):
    for number in range(COUNT):
        path = Path(path_of(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)
        Image.fromarray(pixels).save(path)


def reviews():
    table("reviews.csv", "review,label", lambda n: f"This is film {n},{['good', 'bad'][n % 2]}")


def flowers():
    photos(lambda n: f"flowers/{['rose', 'tulip'][n % 2]}/{n}.jpg")


def posts():
    table("posts.csv", "text,tags", lambda n: f"This is post {n},{['art|film', 'art'][n % 2]}")


def faces():
    photos(lambda n: f"faces/{n}.jpg")
    table("faces/ages.csv", "file,age", lambda n: f"{n}.jpg,{20 + n % 3}")


def questions():
    table("questions.csv", "first,second,same", lambda n: f"Is it {n}?,Is it not {n}?,{n % 2}")


def yolo(folder, row, description):
    photos(lambda n: f"{folder}/images/{n}.jpg")
    for number in range(COUNT):
        write(f"{folder}/labels/{number}.txt", row)
    write(f"{folder}/data.yaml", f"train: images\n{description}")


def cones():
    yolo("cones", "0 0.5 0.5 0.4 0.4", "names: [cone]")


def hands():
    yolo("hands", "0 0.5 0.5 0.4 0.4 0.4 0.4 2 0 0 0", "names: [hand]\nkpt_shape: [2, 3]")


def roads():
    photos(lambda n: f"roads/images/{n}.jpg")
    Path("roads/masks").mkdir()
    for number in range(COUNT):
        Image.fromarray(np.tri(24, 32, number, np.uint8)).save(f"roads/masks/{number}.png")


def tickets():
    rows = [(n, f"This is ticket {n}", ["sales", "repairs"][n % 2]) for n in range(COUNT)]
    with contextlib.closing(sqlite3.connect("tickets.db")) as database, database:
        database.execute("create table tickets (id, text, team)")
        database.executemany("insert into tickets values (?, ?, ?)", rows)


CASES = {
    "Text classification": (reviews, "text_classification"),
    "Image classification": (flowers, "image_classification"),
    "Multi-label": (posts, "text_multilabel"),
    "Regression": (faces, "image_regression"),
    "Text pairs": (questions, "text_classification"),
    "Detection": (cones, "detection"),
    "Keypoints": (hands, "detection"),
    "Segmentation": (roads, "segmentation"),
    "A builder of your own": (tickets, "text_classification"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_runs_as_it_is_written(title, tmp_path, monkeypatch):
    if title == "Detection" and not importlib.util.find_spec("keras_hub"):
        pytest.skip("needs the `hub` extra")
    monkeypatch.chdir(tmp_path)
    make_files, task = CASES[title]
    make_files()
    keras.utils.set_random_seed(0)
    namespace = {"__name__": "recipes"}
    exec(IMPORTS + re.sub(r"epochs=\d+", "epochs=1", RECIPES[title]), namespace)

    info = namespace["data"].info
    assert info.task == task
    assert [split.num_examples for split in info.splits.values()] == [8, 2]
    if "model" in namespace:
        assert math.isfinite(namespace["model"].history.history["loss"][0])
