import shutil
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasrec
from kerasrec.builders import state_of
from kerasrec.callbacks import Resume
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.pipeline.proportions import Proportions
from kerasrec.pipeline.sampler import Sampler
from kerasrec.pipeline.stored_labels import stored_labels
from tests.numbered import fit, numbers_in, small_model
from tests.numbered import state_of as weights_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Skewed(kerasrec.ImageClassificationBuilder):
    """Every pixel of example `n` has a red value of `first + n`."""

    splits = ("train", "validation")
    labels: str = "a" * 24 + "b" * 4 + "c" * 2
    first: int = 0

    def generate(self, split):
        for number, label in enumerate(self.labels, self.first):
            image = np.full((4, 4, 3), (number, len(split), 0), np.uint8)
            yield {"image": image, "label": label}


def mix(weights):
    return kerasrec.combine([Skewed(), Skewed(labels="cccccbbbba", first=100)], weights)


def epoch_of(dataset):
    return np.concatenate(numbers_in(dataset)).tolist()


def drawn(dataset, epoch=0):
    return pipeline_of(dataset).sampler.positions(epoch)


def random_strata(rng):
    sizes = rng.integers(1, rng.choice([4, 60]), rng.integers(1, 9))
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), sizes


def test_strata_are_drawn_by_their_quotas_and_worked_through_before_a_repeat():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        strata, sizes = random_strata(rng)
        count, quotas = len(strata), rng.choice([1, 1, 2.5], len(sizes))
        proportions, seen = Proportions(strata, quotas), np.zeros(count, int)
        for epoch in range(8):
            draws = proportions.draws(seed, epoch, shuffle=True)
            assert len(draws) == len(set(draws)) == count
            positions = draws % count
            taken = np.bincount(strata[positions], minlength=len(sizes))
            assert np.abs(taken - quotas * count / quotas.sum()).max() < 1
            seen += np.bincount(positions, minlength=count)
            for stratum, size in enumerate(sizes):
                own = positions[strata[positions] == stratum]
                assert len(set(own[:size])) == len(own[:size])
                assert np.ptp(seen[strata == stratum]) <= 1


def test_a_quota_that_is_no_whole_number_is_met_over_many_epochs():
    proportions = Proportions(np.repeat([0, 1, 2], [7, 2, 1]), np.ones(3))
    seen = sum(np.bincount(proportions.draws(0, e, True) % 10, minlength=10) for e in range(300))
    assert np.abs(np.add.reduceat(seen, [0, 7, 9]) - 1000).max() <= 3
    assert np.ptp(seen[:7]) <= 1
    assert len(proportions.draws(0, 10**15, True)) == 10


def test_shards_and_buckets_divide_the_same_draws_and_any_step_can_come_first():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        strata, sizes = random_strata(rng)
        count, size = len(strata), int(rng.integers(1, 7))
        workers, epoch = min(count, int(rng.integers(1, 4))), int(rng.integers(600))
        options = {
            "seed": seed,
            "shuffle": bool(seed % 4),
            "training": True,
            "buckets": rng.integers(3, size=count) if seed % 2 else None,
            "proportions": Proportions(strata, np.ones(len(sizes))),
        }
        shards = [Sampler(count, size, shard=(n, workers), **options) for n in range(workers)]
        parts = [each.draws(epoch, 0, each.steps) for each in shards]
        whole = Sampler(count, size, **options).draws(epoch, 0, count)
        assert len({each.steps for each in shards}) == 1
        assert count - workers < len(set(np.concatenate(parts))) == sum(map(len, parts))
        assert set(np.concatenate(parts)) <= set(whole)
        step, fresh = (
            rng.integers(shards[0].steps),
            Sampler(count, size, shard=(0, workers), **options),
        )
        assert fresh.draws(epoch, step, count).tolist() == parts[0][step * size :].tolist()


@pytest.mark.parametrize("cache", ["auto", False, 200])
def test_training_is_balanced_and_validation_is_not(cache):
    train, held_out = Skewed().as_dataset(
        ["train", "validation"], balance=True, batch_size=8, seed=1, cache=cache
    )
    assert len(train) == 4
    epochs = [epoch_of(train) for _ in range(3)]
    for numbers in epochs:
        assert Counter(Skewed.labels[n] for n in numbers) == {"a": 10, "b": 10, "c": 10}
    assert {n for numbers in epochs for n in numbers} == set(range(30))
    assert epoch_of(held_out) == list(range(30))


def test_each_draw_of_an_example_is_augmented_in_its_own_way():
    def mark(example, rng):
        example["image"][..., 2] = rng.integers(256, size=(4, 4))
        return example

    train = kerasrec.load(Skewed, balance=True, augment=mark, seed=0)
    assert len({image.tobytes() for image in next(iter(train))[0].numpy()}) == 30


def test_weights_are_shares_of_training_alone():
    train, held_out = mix([1, 3]).as_dataset(["train", "validation"], seed=2)
    numbers = Counter(epoch_of(train))
    assert [numbers[n] for n in range(100, 110)] == [3] * 10
    assert numbers.total() == 40 and len(numbers) == 20
    assert epoch_of(held_out) == [*range(30), *range(100, 110)]
    assert drawn(mix([0, 1]).as_dataset()).min() == 30


def test_the_weights_of_an_inner_combination_divide_its_share():
    outer = kerasrec.combine([mix([1, 4]), Skewed(labels="abababababababababab")], [1, 2])
    assert np.bincount(np.digitize(drawn(outer.as_dataset()), [30, 40])).tolist() == [4, 16, 40]


def test_balance_keeps_the_weights_and_evens_the_classes_as_far_as_they_allow():
    def shares(first, second, weights):
        parts = [Skewed(labels=first), Skewed(labels=second)]
        positions = drawn(kerasrec.combine(parts, weights).as_dataset(balance=True))
        return Counter((first + second)[n] for n in positions), np.sum(positions < len(first))

    first, second = "a" * 28 + "bb", "a" * 27 + "ccc"
    classes, from_first = shares(first, second, [1, 1])
    assert (classes, from_first) == ({"a": 20, "b": 20, "c": 20}, 30)
    classes, from_first = shares(first, second, [9, 1])
    assert from_first == 54 and classes["c"] >= 5


def test_a_mixing_step_takes_its_other_examples_by_the_weights_too():
    step = kerasrec.augment.MixUp(p=1)
    train = mix([0, 1]).as_dataset(augment=step, seed=0, label_mode="categorical")
    images = np.concatenate([x for x, _ in train])
    assert images[..., 0].min() >= 100 and len(np.unique(images[..., 0])) > 1
    proportions, rng = Proportions(np.repeat([0, 1], [9, 1]), np.ones(2)), np.random.default_rng(0)
    counts = np.bincount([proportions.any_position(rng) for _ in range(1000)])
    assert counts.all() and 450 < counts[9] < 550


class Worded(kerasrec.TextClassificationBuilder):
    labels: str = "a" * 19 + "bbbc"

    def generate(self, split):
        for number, label in enumerate(self.labels):
            yield {"text": f"{self.labels}{number}" + " word" * (number % 5), "label": label}


@pytest.mark.parametrize("seed", range(4))
def test_a_pass_that_starts_at_any_step_goes_on_as_the_whole_run_does(seed):
    rng = np.random.default_rng(seed)
    parts = [Worded(), Worded(labels="dccccca")]
    builder = kerasrec.combine(parts, rng.integers(1, 5, 2)) if seed % 3 else parts[0]
    options = {
        "seed": seed,
        "balance": seed % 3 != 1,
        "batch_size": int(rng.integers(2, 6)),
        "shard": (seed % 2, 1 + seed % 2),
        "length_buckets": [2] if seed > 1 else False,
    }

    def batches(dataset):
        return [(x.tolist(), y.tolist()) for x, y in dataset.as_numpy_iterator()]

    whole, resumed = builder.as_dataset(repeat=3, **options), builder.as_dataset(**options)
    epoch, step = int(rng.integers(2)), int(rng.integers(len(resumed)))
    pipeline_of(resumed).clock.pinned = epoch, step
    wanted = batches(whole)[epoch * len(resumed) + step : (epoch + 2) * len(resumed)]
    assert batches(resumed) + batches(resumed) == wanted


def test_an_interrupted_run_resumes_exactly_and_only_with_the_same_draws(tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if int(self.model.optimizer.iterations.numpy()) == 3:
                raise KeyboardInterrupt

    def run(folder, *callbacks, weights=(1, 1), balance=True):
        train = mix(weights).as_dataset(seed=3, batch_size=20, balance=balance)
        model = small_model("sgd", run_eagerly=True)
        fit(model, train, Resume(train, tmp_path / folder, save_freq=1), *callbacks, epochs=2)
        return weights_of(model)

    with pytest.raises(KeyboardInterrupt):
        run("stopped", Stop())
    with pytest.raises(kerasrec.OptionError, match=r"`weights` was \[0.5, 0.5\] and is now"):
        run("stopped", weights=[2, 1])
    with pytest.raises(kerasrec.OptionError, match="`balance` was True and is now False"):
        run("stopped", balance=False)
    assert run("stopped", weights=[3, 3]) == run("whole")


def test_a_checkpoint_from_before_balance_refuses_it(tmp_path):
    shutil.copy(FIXTURES / "resume-v1/checkpoint.zip", tmp_path)
    steps = [kerasrec.augment.RandomCrop(4), kerasrec.augment.RandomFlip()]
    options = {"batch_size": 4, "seed": 3, "augment": steps}
    train = kerasrec.load(FIXTURES / "store-v1-kinds/floats", balance=True, **options)
    with pytest.raises(kerasrec.OptionError, match="`balance` was False and is now True"):
        fit(small_model("sgd"), train, Resume(train, tmp_path))


def test_class_weights_on_top_of_balance_give_a_warning():
    builder, model = Skewed(), small_model("sgd", run_eagerly=True)
    with pytest.warns(kerasrec.DataWarning, match="favour the rare ones twice"):
        fit(model, builder.as_dataset(balance=True), class_weight=builder.info.class_weights)


class Tagged(kerasrec.TextMultiLabelBuilder):
    def generate(self, split):
        for number in range(100):
            labels = ["usual", "rare"] if number < 4 else ["usual"] if number < 90 else []
            yield {"text": f"post {number}", "labels": labels}


class Boxed(kerasrec.DetectionBuilder):
    def generate(self, split):
        for number, example in enumerate(Tagged.generate(self, split)):
            boxes = [[0, 0, 3, 3]] * len(example["labels"])
            image = np.full((4, 4, 3), number, np.uint8)
            yield {"image": image, "boxes": boxes, "labels": example["labels"]}


class Painted(kerasrec.SegmentationBuilder):
    def generate(self, split):
        for number in range(100):
            mask = np.full((4, 4), 0 if number < 90 else 255, np.uint8)
            mask[0, :2] = 1 if number < 4 else mask[0, 0]
            yield {"image": np.full((4, 4, 3), number, np.uint8), "mask": mask}


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize("builder", [Tagged(), Boxed(), Painted(class_names=["usual", "rare"])])
def test_examples_with_a_rare_class_are_favoured_and_those_with_none_still_come(builder):
    train = builder.as_dataset(balance=True)
    counts = np.bincount(drawn(train), minlength=100)
    assert counts.sum() == 100
    assert counts[:4].min() >= 11 and counts[90:].tolist() == [1] * 10
    assert set(np.concatenate([drawn(train, epoch) for epoch in range(3)])) == set(range(100))


def test_the_stores_of_version_1_are_balanced():
    stores = sorted(FIXTURES.glob("*v1/*/kerasrec.json"))
    assert stores
    for store in stores:
        builder = kerasrec.builder(store.parent)
        pipeline = pipeline_of(builder.as_dataset(balance=True))
        found = stored_labels(state_of(builder).reader, pipeline.numbers).ids
        labels = [each.get("label", each.get("labels")) for each in builder.examples()]
        assert found.tolist() == np.hstack(labels).tolist()
        assert len(pipeline.sampler.positions(0)) == len(labels)


def test_balance_is_refused_without_classes_and_in_a_stream():
    class Rated(kerasrec.TextRegressionBuilder):
        def generate(self, split):
            yield {"text": "fine", "value": 1.5}

    with pytest.raises(kerasrec.OptionError, match="text regression data has no target with"):
        kerasrec.load(Rated, balance=True)
    for option in ({"streaming": True}, {"service": "grpc://localhost:1"}):
        with pytest.raises(kerasrec.OptionError, match=f"Leave out `{next(iter(option))}`"):
            kerasrec.load(Skewed, balance=True, **option)


def test_a_builder_keeps_an_option_of_its_own_that_is_named_balance():
    class Accounts(Skewed):
        balance: str = "any"

        def generate(self, split):
            yield from list(super().generate(split))[: 5 if self.balance == "low" else None]

    assert len(drawn(kerasrec.load(Accounts, balance="low"))) == 5
