import os
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasrec
from kerasrec import DataWarning, OptionError
from kerasrec.builders import state_of
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.preparing.folds import folds_of
from tests.builders import Texts
from tests.splitting import by_author, ids, words

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def folds_by_id(builder, k):
    names = ids(builder, "train")
    found = folds_of(state_of(builder).reader, np.arange(len(names)), k)
    return dict(zip(names, found.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("group_by", [None, "author"])
def test_folds_are_even_and_keep_groups_and_identical_inputs_together(seed, group_by):
    rows, k = by_author(600, 80, seed), 3 + seed
    rows += [{**rows[n], "id": f"copy {n}", "author": f"copier {n}"} for n in range(20)]
    fold_of = folds_by_id(Texts(rows=rows, group_by=group_by), k)
    for key in filter(None, ["text", group_by]):
        assert len({(row[key], fold_of[row["id"]]) for row in rows}) == len({r[key] for r in rows})
    for label in ("bad", "good"):
        counts = Counter(fold_of[row["id"]] for row in rows if row["label"] == label)
        assert len(counts) == k and np.ptp([*counts.values()]) <= 3


@pytest.fixture(scope="module")
def served():
    rows = {"train": by_author(60, 20), "test": [{"text": words(99), "label": "good"}]}
    builder = Texts(rows=rows, group_by="author", validation_split=0.2)
    return builder, builder.folds(3, batch_size=8, seed=0)


def test_the_folds_partition_train_in_one_store(served):
    builder, folds = served
    every = [*range(builder.info.splits["train"].num_examples)]
    numbers = [[pipeline_of(each).numbers.tolist() for each in pair] for pair in folds]
    assert sorted(n for _, held in numbers for n in held) == every
    assert all(sorted(train + held) == every for train, held in numbers)
    assert {pipeline_of(each).store.path for pair in folds for each in pair} == {builder.info.path}


def test_only_train_is_served_as_training(served):
    def two_passes(dataset):
        return [np.concatenate([x for x, _ in dataset]).tolist() for _ in range(2)]

    train, validation = map(two_passes, served[1][0])
    assert train[0] != train[1] and sorted(train[0]) == sorted(train[1])
    assert validation[0] == validation[1]


def test_a_folds_vocabulary_and_length_come_from_its_own_train():
    rows = by_author(12, 3)
    rows[0]["text"] += " long" * 30
    for train, validation in Texts(rows=rows).folds(2):
        own, held = ([rows[n]["text"] for n in pipeline_of(d).numbers] for d in (train, validation))
        for dataset in (train, validation):
            preprocessor = kerasrec.Preprocessor.of(dataset)
            assert set(preprocessor.features[0].vocabulary[2:]) == set(" ".join(own).split())
        inputs = next(iter(validation))[0].numpy()
        assert (inputs.shape[1] > 6) == (rows[0]["text"] in own)
        np.testing.assert_array_equal(inputs, preprocessor(held))


def test_stable_folds_move_nothing_and_a_store_remembers_its_options():
    rows = by_author(300, 100)
    options = {"group_by": "author", "stable_split": True, "validation_split": 0.3}
    builder = Texts(rows=rows, **options)
    whole = folds_by_id(builder, 4)
    assert folds_by_id(Texts(rows=rows[:80:-1], **options), 4).items() <= whole.items()
    assert folds_by_id(kerasrec.builder(builder.info.path), 4) == whole


def test_a_group_stays_together_across_the_parts_of_a_combination():
    rows = by_author(80, 12)
    parts = [Texts(rows=some, group_by="author") for some in (rows[:40], rows[40:])]
    fold_of = folds_by_id(kerasrec.combine(parts), 3)
    authors = {(rows[int(name.rpartition(":")[2])]["author"], n) for name, n in fold_of.items()}
    assert len(authors) == 12


@pytest.mark.parametrize("name", ["characters", "masks_and_fields"])
def test_a_store_of_format_1_has_folds_and_is_not_changed(name):
    path = Path(__file__).parents[1] / "fixtures/store-v1-kinds" / name
    before, builder = sorted(os.listdir(path)), kerasrec.builder(path)
    sizes = [sum(len(x) for x, _ in validation) for _, validation in builder.folds(2)]
    assert sum(sizes) == builder.info.splits["train"].num_examples
    assert abs(sizes[0] - sizes[1]) <= 1
    assert sorted(os.listdir(path)) == before


def test_resume_tells_one_fold_from_another(served, tmp_path):
    def fit(dataset, epochs):
        layers = [keras.layers.Rescaling(0.01), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((6,)), *layers])
        model.compile("sgd", "mse")
        resume = kerasrec.callbacks.Resume(dataset, tmp_path)
        return model.fit(dataset, epochs=epochs, callbacks=[resume], verbose=0).epoch

    builder, folds = served
    assert fit(folds[0][0], 1) == [0]
    assert fit(builder.folds(3, batch_size=8, seed=0)[0][0], 2) == [1]
    with pytest.raises(OptionError, match="cannot be resumed"):
        fit(folds[1][0], 3)


def test_classes_that_cannot_be_everywhere_are_named():
    rare = [{"text": words(99 + n), "label": name} for n, name in enumerate(["one", "two", "two"])]
    with pytest.warns(DataWarning) as caught:
        folds_by_id(Texts(rows=by_author(40, 4) + rare), 4)
    first, second = (str(each.message) for each in caught[-2:])
    assert "cannot be on both sides" in first and "'one'" in first
    assert "no validation example" in second and "'two'" in second


@pytest.mark.parametrize(
    ("k", "options", "said"),
    [
        *((k, {}, "from 2 to") for k in (1, 2.5, True, "3", 10**9)),
        (30, {}, "would leave one empty"),
        (2, {"training": True}, "takes no `training`"),
        (2, {"split": "test"}, "takes no `split`"),
        (2, {"group_by": "author"}, "to `kerasrec.builder`"),
    ],
)
def test_what_cannot_work_is_refused(served, k, options, said):
    with pytest.raises(OptionError, match=said):
        served[0].folds(k, **options)
