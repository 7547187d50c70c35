import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec import KerasrecError, features
from kerasrec.cli.flags import STORING


class Moods(kerasrec.TextClassificationBuilder):
    def generate(self, split):
        yield from ({"text": word, "label": word} for word in ("glad", "sad"))


class Flats(kerasrec.Builder):
    inputs = {"title": features.Text()}
    targets = {"kind": features.ClassLabel(), "price": features.Tensor(())}


@pytest.fixture
def pets(tmp_path):
    for number, name in enumerate(["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8, 3), 50 * number, np.uint8)).save(tmp_path / "pets" / name)
    return str(tmp_path / "pets")


def test_a_task_that_fits_opens_the_same_store(pets, tmp_path):
    config = tmp_path / "pets.yaml"
    store = kerasrec.builder(pets).info.path
    for task in ("classification", "image_classification", ""):
        config.write_text(f"path: pets\ntask: {task}\n")
        assert kerasrec.builder(config).info.path == store
    for source in (pets, store, kerasrec.builder(pets)):
        assert kerasrec.builder(source, task="classification").info.path == store
    assert kerasrec.builder(Moods, task="classification").info.path == Moods().info.path
    assert "task" in STORING


def test_a_task_that_does_not_fit_says_what_the_data_is_for(pets):
    for source in (pets, kerasrec.builder(pets).info.path, "shapes", Moods, Moods()):
        with pytest.raises(KerasrecError, match=r"task='detection' does not fit .* classification"):
            kerasrec.builder(source, task="detection")
    with pytest.raises(KerasrecError, match="which is for image_classification"):
        kerasrec.builder("shapes", task="text_classification")
    for source in (pets, "shapes"):
        with pytest.raises(KerasrecError, match="Did you mean 'multilabel'"):
            kerasrec.builder(source, task="multi-label")


def test_own_features_fit_the_task_of_each_target():
    assert Flats(task="regression") and Flats(task="classification")
    with pytest.raises(KerasrecError, match="which is for classification or regression"):
        Flats(task="detection")


def test_a_builder_keeps_its_own_option_of_that_name():
    class Declared(Moods):
        task: str = "cola"

    class Popped(Moods):
        def __init__(self, **options):
            self.task = options.pop("task")
            super().__init__(**options)

    for each in (Declared, Popped):
        assert kerasrec.builder(each, task="mrpc").task == "mrpc"


def test_annotations_are_not_read_as_a_table_for_another_task(tmp_path):
    path = Path(tmp_path, "boxes.json")
    path.write_text('{"images": [{"id": 1}], "annotations": [], "categories": []}')
    with pytest.raises(KerasrecError, match=re.escape(f"kerasrec.load({str(path)!r})")):
        kerasrec.builder(path, task="classification")
