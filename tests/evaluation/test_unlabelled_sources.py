import base64
import json

import numpy as np
import pytest
from datasets import Dataset, DatasetDict

import kerasrec
from tests.datasets.formats.packed import encoded
from tests.datasets.formats.painted import write
from tests.datasets.formats.test_webdataset import samples, tar

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

IMAGES = [encoded(np.full((8, 8, 3), shade, np.uint8)) for shade in (0, 255)]
SHADES, TEXTS, MOODS = ["dark", "light"], ["it was bad", "it was good"], ["bad", "good"]


@pytest.fixture(scope="module")
def on_images():
    like = kerasrec.load(Dataset.from_dict({"image": IMAGES, "label": SHADES}), image_size=8)
    return lambda images: np.mean(images, (1, 2, 3)).round() / 255, like


@pytest.fixture(scope="module")
def on_texts():
    builder = kerasrec.builder(Dataset.from_dict({"text": TEXTS * 2, "label": MOODS * 2}))
    good = builder.info.vocabulary.index("good")
    return lambda ids: (np.asarray(ids) == good).any(axis=1) * 1.0, builder.as_dataset()


def said(trained, source, *split, **options):
    answers = kerasrec.predict(trained[0], source, *split, like=trained[1], **options)
    return {each.id: each.label for each in answers}


@pytest.mark.parametrize("more", [{}, {"label": [-1, -1]}, {"text": TEXTS, "label": ["a", None]}])
def test_hugging_face_images_need_no_labels(on_images, tmp_path, more):
    dataset = Dataset.from_dict({"image": IMAGES, **more})
    assert said(on_images, dataset) == {"train, row 1": "dark", "train, row 2": "light"}
    dataset.save_to_disk(tmp_path)
    assert [*said(on_images, tmp_path).values()] == SHADES


def test_splits_and_columns_of_texts(on_texts, on_images):
    train, test = Dataset.from_dict({"text": TEXTS, "label": MOODS}), {"text": TEXTS[::-1]}
    both = DatasetDict(train=train, test=Dataset.from_dict(test))
    assert said(on_texts, both, "test") == {"test, row 1": "good", "test, row 2": "bad"}
    with pytest.raises(kerasrec.OptionError, match="Choose one with `split=`"):
        said(on_texts, both)
    marked = {"text": TEXTS * 2, "label": [*MOODS, "", ""], "split": ["train"] * 2 + ["test"] * 2}
    expected = {"train, row 3": "bad", "train, row 4": "good"}
    assert said(on_texts, Dataset.from_dict(marked), "test") == expected
    other = train.add_column("title", TEXTS[::-1])
    assert [*said(on_texts, other).values()] == MOODS
    assert [*said(on_texts, other, text_column="title").values()] == MOODS[::-1]
    assert said(on_texts, other, id_column="title") == dict(zip(TEXTS[::-1], MOODS, strict=True))
    with pytest.raises(kerasrec.OptionError, match="no column that looks like the image"):
        said(on_images, train)


def test_a_sample_without_its_class_is_answered(on_images, tmp_path):
    members = samples([0], png=IMAGES.__getitem__, cls=str) + samples([1], png=IMAGES.__getitem__)
    path = tar(tmp_path / "a.tar", members)
    assert said(on_images, path) == {"a.tar:000": "dark", "a.tar:001": "light"}


def test_images_inside_labelme_files(on_images, on_texts, tmp_path):
    for name, data in zip("ab", IMAGES, strict=True):
        held = {"imagePath": f"{name}.png", "imageData": base64.b64encode(data).decode()}
        write(tmp_path / f"{name}.json", json.dumps({"shapes": [], **held}))
    assert said(on_images, tmp_path) == {"a.png": "dark", "b.png": "light"}
    with pytest.raises(kerasrec.OptionError, match="holds images, and the model takes texts"):
        said(on_texts, tmp_path)


@pytest.mark.parametrize("more", [{}, {"annotations": [], "total_annotations": 0}])
def test_label_studio_tasks_that_nobody_has_labelled(on_texts, tmp_path, more):
    tasks = [{"id": n, "data": {"text": text}, **more} for n, text in enumerate(TEXTS, 7)]
    path = write(tmp_path / "tasks.json", json.dumps(tasks))
    assert said(on_texts, path) == {"tasks.json:7": "bad", "tasks.json:8": "good"}
    with pytest.raises(kerasrec.OptionError, match=r"tasks\.json"):
        kerasrec.predict(on_texts[0], path, like=on_texts[1]).save(path)


def test_a_pair_is_not_cut_to_fit_a_model_of_one_text(on_texts, tmp_path):
    tasks = [{"id": 1, "data": {"premise": TEXTS[0], "hypothesis": TEXTS[1]}}]
    path = write(tmp_path / "tasks.json", json.dumps(tasks))
    for source in (path, Dataset.from_list([tasks[0]["data"]])):
        with pytest.raises(kerasrec.OptionError, match="text_column="):
            said(on_texts, source)
        assert [*said(on_texts, source, text_column="hypothesis").values()] == ["good"]
