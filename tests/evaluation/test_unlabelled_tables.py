import numpy as np
import pandas as pd
import polars as pl
import pytest

import kerasrec
from tests.datasets.formats.tables.support import picture, workbook, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

WORDS = ["good", "bad"] * 3
TRAIN = pd.DataFrame({"text": [f"film {n} is {w}" for n, w in enumerate(WORDS)], "label": WORDS})
NEW = {"text": ["so good", None, "too bad"]}
ANSWERS = ["good", None, "bad"]


@pytest.fixture(scope="module")
def trained():
    builder = kerasrec.builder(TRAIN)
    good = builder.info.vocabulary.index("good")
    return lambda ids: (np.asarray(ids) == good).any(axis=1) * 1.0, builder.as_dataset()


def said(trained, source, *split, **options):
    answers = kerasrec.predict(trained[0], source, *split, like=trained[1], **options)
    return {each.id: each.label for each in answers}


def test_frames(trained):
    assert said(trained, pd.DataFrame(NEW, [7, 5, 9])) == dict(zip("759", ANSWERS, strict=True))
    assert said(trained, pl.LazyFrame(NEW)) == dict(zip("012", ANSWERS, strict=True))
    assert [*said(trained, {"train": TRAIN, "test": pl.DataFrame(NEW)}, "test").values()] == ANSWERS
    divided = pd.concat([TRAIN.assign(set="train"), pd.DataFrame(NEW, [*"abc"]).assign(set="test")])
    expected = dict(zip("abc", ANSWERS, strict=True))
    assert said(trained, divided, "test") == expected
    assert said(trained, kerasrec.builder(divided), "test") == expected
    assert len(said(trained, TRAIN, "validation", validation_split=0.34)) == 2
    result = kerasrec.evaluate(trained[0], pl.DataFrame(TRAIN.to_dict("list")), like=trained[1])
    assert result.metrics["accuracy"] == 1


def test_workbooks(trained, tmp_path):
    new = [["To be judged"], [], ["text"], ["so good"], ["#N/A"], ["too bad"]]
    places = [f"a.xlsx, sheet 'test', row {n}" for n in (4, 5, 6)]
    expected = dict(zip(places, ANSWERS, strict=True))
    path = workbook(tmp_path / "a.xlsx", test=new)
    assert said(trained, path) == said(trained, tmp_path) == expected
    workbook(path, train=[[*TRAIN], *TRAIN.to_numpy().tolist()], test=new)
    assert said(trained, path, "test") == said(trained, path, sheet=1) == expected
    with pytest.raises(kerasrec.OptionError, match="split="):
        said(trained, path)
    write(tmp_path / "b.csv", "text\nso good\n")
    assert said(trained, tmp_path) == {"b.csv:2": "good"}


def test_images_in_a_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(tmp_path / "a/dark.png", 0)
    picture(tmp_path / "a/light.png", 255)
    frame = pd.DataFrame({"file": ["a/dark.png", "a/light.png"], "label": ["dark", "light"]})
    trained = (
        lambda images: np.mean(images, (1, 2, 3)).round() / 255,
        kerasrec.load(frame, image_size=8),
    )
    assert said(trained, frame[["file"]]) == {"a/dark.png": "dark", "a/light.png": "light"}
    arrays = pd.DataFrame({"file": [np.full((9, 9, 3), n, np.uint8) for n in (255, 0)]})
    assert said(trained, arrays) == {"0": "light", "1": "dark"}
