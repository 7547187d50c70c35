"""Builders that declare their own features, in combinations that no task has."""

import io
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import kerasrec
from kerasrec import DataWarning, OptionError, features
from kerasrec.augment import CutMix, MixUp, Mosaic, RandomFlip, RandomResizedCrop
from kerasrec.records.manifest import manifest_text, read_manifest

COUNT = 24
KINDS = ["flat", "house", "loft"]


def listing(number):
    """Every value tells the number, and the photo is bright on its left only."""
    pixels = np.zeros((100, 120 + number, 3), np.uint8)
    pixels[..., 0], pixels[:, :40, 1] = 10 * number, 255
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return {
        "photo": file.getvalue(),
        "title": f"listing n{number}" + " sunny" * (number % 5),
        "rooms": [number, number % 2],
        "kind": KINDS[number % 3],
        "price": number + 0.5,
    }


class Listings(kerasrec.Builder):
    inputs = {
        "photo": features.Image(),
        "title": features.Text(max_length=16),
        "rooms": features.Tensor((2,)),
    }
    targets = {"kind": features.ClassLabel(), "price": features.Tensor(())}
    spoilt: dict = {}

    def generate(self, split):
        for number in range(COUNT):
            yield listing(number) | (self.spoilt if number == 5 else {})


def builder_of(inputs, targets, rows, name="Declared", **options):
    members = {"inputs": inputs, "targets": targets, "generate": lambda self, split: rows}
    return type(name, (kerasrec.Builder,), members)(**options)


def joined(dataset):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset.as_numpy_iterator())


def numbers_of(dataset):
    """The listings of one pass, having checked that all five values of each belong together."""
    x, y = joined(dataset)
    numbers = x["rooms"][:, 0].astype(int)
    np.testing.assert_array_equal(x["photo"][:, 0, 0, 0], 10 * numbers)
    np.testing.assert_array_equal(y["kind"], numbers % 3)
    np.testing.assert_array_equal(y["price"], numbers + 0.5)
    assert Listings().decode(x["title"]) == [listing(number)["title"] for number in numbers]
    return numbers.tolist()


def model_for_listings():
    keras.utils.set_random_seed(0)
    inputs = {
        "photo": keras.Input((32, 32, 3), name="photo"),
        "title": keras.Input((16,), dtype="int32", name="title"),
        "rooms": keras.Input((2,), name="rooms"),
    }
    words = keras.layers.Embedding(Listings().info.features["title"].vocabulary_size, 8)
    parts = [
        keras.layers.GlobalAveragePooling2D()(inputs["photo"]) / 255,
        keras.layers.Flatten()(words(inputs["title"])),
        inputs["rooms"] / COUNT,
    ]
    hidden = keras.layers.Concatenate()(parts)
    outputs = {
        "kind": keras.layers.Dense(3, "softmax")(hidden),
        "price": keras.layers.Dense(1)(hidden),
    }
    model = keras.Model(inputs, outputs)
    losses = {"kind": "sparse_categorical_crossentropy", "price": "mean_squared_error"}
    model.compile(keras.optimizers.Adam(0.1), losses)
    return model


def test_a_batch_is_two_dicts_by_name():
    x, y = kerasrec.load(Listings, batch_size=8, image_size=32).element_spec
    assert {name: (spec.shape[1:], spec.dtype) for name, spec in (x | y).items()} == {
        "photo": ((32, 32, 3), tf.float32),
        "title": ((16,), tf.int32),
        "rooms": ((2,), tf.float32),
        "kind": ((), tf.int32),
        "price": ((), tf.float32),
    }
    assert list(y) == ["kind", "price"]


def test_info_has_what_was_fitted():
    info = Listings().info
    assert (info.task, info.class_names, info.features["kind"].class_names) == (
        "custom",
        KINDS,
        KINDS,
    )
    assert info.features["title"].vocabulary[:4] == ["", "[UNK]", "sunny", "listing"]
    assert (info.features["price"].class_names, info.features["photo"].vocabulary) == (None, None)
    assert info.splits["train"].class_counts == dict.fromkeys(KINDS, 8)
    assert info.splits["train"].statistics["price.mean"] == 12
    assert "(photo, title, rooms) to (kind, price)" in repr(info)


def test_examples_come_back_as_they_were_given():
    example = list(Listings().examples())[7]
    assert list(example) == ["id", "photo", "title", "rooms", "kind", "price"]
    np.testing.assert_array_equal(example["photo"], Image.open(io.BytesIO(listing(7)["photo"])))
    assert (example["title"], example["kind"], example["price"]) == (listing(7)["title"], 1, 7.5)
    assert example["rooms"].tolist() == [7, 1]


@pytest.mark.parametrize("augment", [None, [RandomResizedCrop(32), RandomFlip()]])
def test_neither_cache_nor_stream_changes_a_batch(augment):
    options = {"image_size": 32, "seed": 1, "repeat": 2, "batch_size": 5, "augment": augment}
    expected = joined(kerasrec.load(Listings, cache=False, **options))
    for cache in ("auto", "disk", 20_000):
        np.testing.assert_equal(joined(kerasrec.load(Listings, cache=cache, **options)), expected)
    numbers = numbers_of(kerasrec.load(Listings, **options))
    assert sorted(numbers[:COUNT]) == list(range(COUNT)) != numbers[:COUNT] != numbers[COUNT:]
    streamed = numbers_of(kerasrec.load(Listings, streaming=True, **options))
    assert sorted(streamed) == sorted(numbers)


def test_a_flip_moves_the_photo_and_nothing_else():
    dataset = kerasrec.load(Listings, image_size=32, augment=RandomFlip(1), shuffle=False)
    assert numbers_of(dataset) == list(range(COUNT))
    green = joined(dataset)[0]["photo"][..., 1]
    assert (green[:, :, 0].max(), green[:, :, -1].min()) == (0, 255)


def test_shards_are_disjoint_and_whole():
    options = {"image_size": 32, "seed": 2, "batch_size": 4}
    parts = [numbers_of(kerasrec.load(Listings, shard=(n, 3), **options)) for n in range(3)]
    assert sorted(sum(parts, [])) == list(range(COUNT))  # noqa: RUF017


def test_length_buckets_narrow_the_text_alone():
    dataset = kerasrec.load(Listings, image_size=32, length_buckets=[3], batch_size=2, seed=0)
    shapes = {(x["title"].shape[1], x["photo"].shape[1:]) for x, _ in dataset.as_numpy_iterator()}
    assert shapes == {(3, (32, 32, 3)), (16, (32, 32, 3))}


def test_the_hold_out_keeps_the_classes_in_proportion():
    splits = type("HeldOut", (Listings,), {})(validation_split=0.25).info.splits
    assert splits["validation"].class_counts == dict.fromkeys(KINDS, 2)


def test_a_function_sees_and_changes_every_value():
    def discount(example, rng):
        return example | {"title": "listing", "price": example["price"] / 2}

    x, y = joined(kerasrec.load(Listings, image_size=32, shuffle=False, augment=discount))
    assert set(Listings().decode(x["title"])) == {"listing"}
    np.testing.assert_array_equal(y["price"], (np.arange(COUNT) + 0.5) / 2)
    with pytest.raises(kerasrec.KerasrecError, match=r"'rooms'.* has the shape \(1,\)"):
        kerasrec.show(Listings, augment=lambda example, rng: example | {"rooms": [1]})


def test_it_learns_and_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    def run(folder, stop_at=None):
        def stop(batch, logs):
            if int(model.optimizer.iterations.numpy()) == stop_at:
                raise KeyboardInterrupt

        train = kerasrec.load(Listings, image_size=32, batch_size=4, seed=3, augment=RandomFlip())
        model = model_for_listings()
        callbacks = [
            kerasrec.callbacks.Resume(train, folder, save_freq=2),
            keras.callbacks.LambdaCallback(on_train_batch_end=stop),
        ]
        history = model.fit(train, epochs=6, verbose=0, callbacks=callbacks).history
        return model.get_weights(), history["loss"]

    weights, losses = run(tmp_path / "whole")
    assert losses[-1] < losses[0] / 10
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", stop_at=15)
    resumed, losses = run(tmp_path / "broken")
    assert len(losses) == 4
    for found, expected in zip(resumed, weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_it_is_shown_reported_profiled_and_conforms(tmp_path):
    plain = kerasrec.show(Listings, image_size=32, count=2, shuffle=False)
    other = kerasrec.show(Listings, image_size=32, count=6, shuffle=False, spoilt={"price": 99})
    assert plain.size != other.size
    page = kerasrec.report(Listings, tmp_path / "page.html").read_text()
    for words in ("title: Text lengths", "photo: Image sizes", "price: mean", "kind: examples of"):
        assert words in page
    assert page.count("; rooms: ") == 2 * 12
    stages = kerasrec.profile(Listings, image_size=32, batch_size=8, augment=RandomFlip()).stages
    assert {"decode", "RandomFlip"} <= stages.keys()
    kerasrec.testing.check_builder(Listings)


def test_its_store_opens_alone_and_in_tfds(tmp_path):
    folder = shutil.copytree(Listings().info.path, tmp_path / "moved")
    assert numbers_of(kerasrec.load(folder, image_size=32, shuffle=False)) == list(range(COUNT))
    opened = tfds.builder_from_directory(str(folder))
    assert opened.info.features["kind"].names == KINDS
    row = next(iter(tfds.as_numpy(opened.as_dataset(split="train[7:]"))))
    assert (row["title"].decode(), row["price"], row["kind"]) == (listing(7)["title"], 7.5, 1)
    assert (row["photo"].shape, row["rooms"].tolist()) == ((100, 127, 3), [7, 1])


@pytest.mark.parametrize(
    ("spoilt", "kind", "words"),
    [
        (
            {"rooms": [1, 2, 3]},
            "wrong shape",
            "`rooms`: the value [1, 2, 3] has the shape (3,)",
        ),
        ({"rooms": [[1], [2, 3]]}, "wrong shape", "Give the shape (2,)"),
        ({"price": [1.0]}, "wrong shape", "`price`"),
        ({"price": "1.5"}, "bad value", "not made of numbers"),
        ({"price": 1e39}, "bad value", "float32 cannot hold"),
        ({"price": float("nan")}, "not a number", "`price`"),
        ({"price": None}, "no value", "`price`"),
        ({"rooms": np.ma.masked_equal([1, -1], -1)}, "no value", "`rooms`"),
        ({"title": " "}, "empty text", "`title`"),
        ({"kind": None}, "no label", "`kind`"),
    ],
)
def test_a_bad_value_is_a_named_problem(spoilt, kind, words):
    with pytest.warns(DataWarning, match=kind):
        info = Listings(spoilt=spoilt).info
    (problem,) = info.problems
    assert (problem.where, problem.kind) == ("Listings, train example 5", kind)
    assert words in problem.message
    assert info.splits["train"].num_examples == COUNT - 1


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("float64", 0.1 + 2**-50, 1j),
        ("float16", 0.5, 70_000),
        ("int64", 2**62 + 1, 2**63),
        ("int32", -7.0, 1.5),
        ("uint8", 255, -1),
        ("bool", 1, 2),
    ],
)
@pytest.mark.parametrize("step", [None, lambda example, rng: example])
@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
def test_a_dtype_holds_its_values_exactly_or_says_so(dtype, good, bad, step):
    rows = [{"x": [[good]]}, {"x": [[bad]]}]
    builder = builder_of({"x": features.Tensor((1, 1), dtype)}, None, rows)
    x = joined(builder.as_dataset(augment=step))
    assert [each.kind for each in builder.info.problems] == ["bad value"]
    assert (x.dtype, x.tolist()) == (dtype, [[[good]]])


def test_without_targets_a_batch_is_the_inputs_alone():
    rows = [{"a": f"word {n}", "b": n} for n in range(70)]
    one = builder_of({"a": features.Text(max_length=12)}, {}, rows)
    assert joined(one.as_dataset(length_buckets=True)).shape == (70, 8)
    inputs = {"a": features.Text(tokenizer=None), "b": features.Tensor((), "int32")}
    two = builder_of(inputs, {}, rows, "HeldOut", validation_split=0.1)
    x = joined(two.as_dataset("validation"))
    assert x["a"].tolist() == [f"word {n}".encode() for n in x["b"]] and len(x["b"]) == 7
    kerasrec.testing.check_builder(two)
    assert "b: " in kerasrec.show(two, count=1).samples[0].label
    with pytest.raises(OptionError, match="names the classes of a target, and none has any"):
        builder_of(inputs, {}, rows, class_names=["a"]).prepare()


def test_each_text_and_each_label_is_fitted_by_itself():
    inputs = {"question": features.Text(), "answer": features.Text(tokenizer="char")}
    inputs["town"] = features.ClassLabel()
    targets = {"good": features.ClassLabel(), "topic": features.ClassLabel(["z", "y", "x"])}
    rows = [("why not", "ab", "Ulm", "yes", "x"), ("why", "b", "Aix", "no", "z")]
    builder = builder_of(inputs, targets, rows, class_names=["yes", "no"])
    x, y = joined(builder.as_dataset(shuffle=False, label_mode="categorical"))
    assert (x["question"].tolist(), x["answer"].tolist()) == ([[2, 3], [2, 0]], [[3, 2], [2, 0]])
    assert (x["town"].tolist(), y["good"].tolist()) == ([1, 0], [[1, 0], [0, 1]])
    assert y["topic"].argmax(axis=1).tolist() == [2, 0]
    assert builder.info.features["town"].class_names == ["Aix", "Ulm"]
    assert builder.encode("ba", feature="answer").tolist() == [[2, 3]]
    with pytest.raises(OptionError, match="Name one with `feature=`"):
        builder.encode("ba")
    kerasrec.testing.check_builder(builder)


def test_examples_are_identical_only_if_all_their_inputs_are():
    class Twins(kerasrec.Builder):
        splits = ("train", "test")
        inputs = {"a": features.Text(), "b": features.Tensor(())}

        def generate(self, split):
            yield from [("same", 1), ("same", 2 if split == "train" else 3)]

    with pytest.warns(DataWarning, match="leak"):
        assert [each.where for each in Twins().info.problems] == ["test/0"]


def test_a_changed_setting_makes_another_store():
    rows = [{"x": "a b c"}]
    widths = [
        builder_of({"x": features.Text(max_length=n)}, {}, rows).info.max_length for n in (2, 5)
    ]
    assert widths == [2, 5]


@pytest.mark.parametrize("step", [MixUp(1.0), CutMix()])
def test_mixing_mixes_numbers_as_it_mixes_pixels(step):
    rows = [(np.full((16, 16, 1), 50 * n, np.uint8), 50 * n, n % 2) for n in range(6)]
    targets = {"level": features.Tensor(()), "odd": features.ClassLabel()}
    builder = builder_of({"picture": features.Image()}, targets, rows)
    x, y = joined(builder.as_dataset(augment=step, label_mode="binary", seed=0, repeat=3))
    np.testing.assert_allclose(y["level"], x.mean(axis=(1, 2, 3)), atol=0.51)
    assert (y["level"] % 50 > 1).any() and ((y["odd"] > 0) & (y["odd"] < 1)).any()


def test_what_cannot_be_mixed_is_refused_by_name():
    with pytest.raises(OptionError, match="MixUp makes one example of several, and `title`"):
        kerasrec.load(Listings, augment=MixUp(), label_mode="categorical")
    with pytest.raises(OptionError, match="`max_boxes` does not apply to data of Image, Text"):
        kerasrec.load(Listings, max_boxes=3)


def test_two_images_get_the_same_draws():
    noise = np.random.default_rng(0).integers(256, size=(8, 40, 40, 3), dtype=np.uint8)
    rows = [{"noisy": each, "clean": 255 - each} for each in noise]
    builder = builder_of({"noisy": features.Image()}, {"clean": features.Image()}, rows)
    steps = [RandomResizedCrop(24), RandomFlip(), "albumentations.RandomRotate90"]
    x, y = joined(builder.as_dataset(augment=steps, seed=0))
    assert x.shape == (8, 24, 24, 3)
    np.testing.assert_allclose(x, 255 - y, atol=1)
    assert kerasrec.show(builder, count=1).width > 2 * 160
    with pytest.raises(OptionError, match="several images"):
        builder.as_dataset(augment=lambda example, rng: example)


@pytest.mark.parametrize("is_nested", [True, False])
def test_boxes_of_any_name_follow_their_image_beside_other_targets(is_nested):
    picture = np.zeros((40, 80, 3), np.uint8)
    objects = {"boxes": [[0.1, 0.25, 0.5, 1]], "labels": ["door"], "weight": [2.5]}
    given = {"things": objects} if is_nested else {**objects, "things": objects.pop("boxes")}
    given.pop("boxes", None)
    targets = {"scene": features.ClassLabel(), "things": features.Boxes("rel_xyxy")}
    rows = [{"view": picture, "scene": "hall", **given}]
    builder = builder_of({"view": features.Image(max_side=40)}, targets, rows)
    options = {"bounding_box_format": "xyxy", "extra_fields": "weight"}
    x, y = joined(builder.as_dataset(augment=RandomFlip(1), **options))
    assert x.shape == (1, 20, 40, 3)
    np.testing.assert_equal(
        y["things"], {"boxes": [[[20, 5, 36, 20]]], "labels": [[0]], "weight": [[2.5]]}
    )
    assert (builder.info.class_names, builder.info.features["things"].class_names) == (
        ["hall"],
        ["door"],
    )
    with pytest.raises(OptionError, match="`scene` cannot be mixed"):
        builder.as_dataset(augment=Mosaic())
    kerasrec.testing.check_builder(builder)


@pytest.mark.parametrize(
    ("inputs", "targets", "words"),
    [
        (None, None, r"Declared.inputs must be a dict of features"),
        ({"x": features.Text}, None, r"Call it: Text\(...\)"),
        ({"x": "text"}, None, "Use one of kerasrec.features"),
        ({"id": features.Text()}, None, '"id" is taken'),
        ({"../x": features.Text()}, None, "an ASCII letter"),
        ({"x": features.Text()}, {"X": features.Text()}, "two features named 'x'"),
        ({"x": features.Text()}, {"y": features.Boxes()}, "needs an `Image`"),
        ({"labels": features.Image()}, {"y": features.Boxes()}, "belongs to the values"),
        ({"x": features.Image()}, {"masks": features.Boxes()}, "belongs to the values"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(inputs, targets, words):
    with pytest.raises(OptionError, match=words):
        builder_of(inputs, targets, []).prepare()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: features.Tensor((None, 2)), "`shape`"),
        (lambda: features.Tensor((10**5, 10**5)), "16,000,000 numbers"),
        (lambda: features.Tensor((), "string"), "`dtype`"),
        (lambda: features.Text(tokenizer="words"), "`tokenizer`"),
        (lambda: features.Boxes("xyzw"), "`box_format`"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(make, words):
    with pytest.raises(OptionError, match=words):
        make()


def test_a_task_builder_may_use_the_names_inputs_and_targets_for_itself():
    class Own(kerasrec.TextClassificationBuilder):
        inputs: list = ["good", "bad"]
        targets: list = ["up", "down"]

        def generate(self, split):
            yield from zip(self.inputs, self.targets, strict=True)

    assert Own(targets=["b", "a"]).info.class_names == ["a", "b"]


def test_a_store_of_an_unknown_feature_asks_for_an_upgrade(tmp_path):
    folder = shutil.copytree(Listings().info.path, tmp_path / "later")
    manifest = read_manifest(folder)
    manifest.features[0].kind = "Audio"
    (folder / "kerasrec.json").write_text(manifest_text(manifest))
    with pytest.raises(kerasrec.KerasrecError, match="Upgrade kerasrec"):
        kerasrec.load(folder)
