import base64
import io
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec import DataWarning, KerasrecError
from kerasrec.viewing.checking import check
from tests.records.plain_tensorflow import flip_byte, jpeg, noise, png, write_records

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

IMAGES = [noise(seed) for seed in range(4)]
LABELS = [2, 0, 2, 1]


@pytest.fixture
def opened(tmp_path):
    def open_rows(rows, **options):
        return kerasrec.builder(write_records(tmp_path / "data", rows), **options)

    return open_rows


def column(builder, key, split="train"):
    return [np.asarray(example[key]).tolist() for example in builder.examples(split)]


def texts(*labels):
    return [{"char_ids": [label + 2, 9], "label_id": label} for label in labels]


@pytest.mark.parametrize("rows", [[[5, 6, 7], [8, 0, 0]], [[5, 6, 7], [8]]])
def test_char_ids(opened, rows):
    builder = opened({"char_ids": row, "label_id": 3 * n} for n, row in enumerate(rows))
    ids, labels = next(iter(builder.as_dataset(shuffle=False)))
    assert (ids.numpy().tolist(), labels.numpy().tolist()) == ([[5, 6, 7], [8, 0, 0]], [0, 3])


def test_raw_floats_are_exact_and_flat_unless_given_a_shape(opened):
    images = np.random.default_rng(0).normal(size=(4, 12)).astype(np.float32)
    rows = [{"images": x.tobytes(), "labels": y} for x, y in zip(images, LABELS, strict=True)]
    for options, shape in (({}, (4, 12)), ({"image_shape": (3, 4, 1)}, (4, 3, 4, 1))):
        inputs, labels = next(iter(opened(rows, **options).as_dataset(shuffle=False)))
        np.testing.assert_array_equal(inputs, images.reshape(shape), strict=True)
        assert labels.numpy().tolist() == LABELS


def test_sparse_and_spoilt_floats_are_still_floats(opened):
    images = np.eye(20, dtype=np.float32)[[1, 3, 2, 5]]
    images[3] = np.nan
    builder = opened({"images": image.tobytes(), "labels": 0} for image in images)
    with pytest.warns(DataWarning, match="record 3: the image holds NaN"):
        assert column(builder, "image") == images[:3].tolist()


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("sizes", [("height", "width", "depth"), ("height", "width"), ()])
def test_the_dtype_of_raw_pixels_is_inferred(opened, dtype, channels, sizes):
    images = [image[..., :channels] for image in IMAGES]
    shape = dict(zip(sizes, images[0].shape, strict=False))
    builder = opened({"image_raw": x.astype(dtype).tobytes(), "label": 0, **shape} for x in images)
    for example, image in zip(builder.generate("train"), images, strict=True):
        assert example["image"].dtype == dtype
        assert example["image"].shape[:2] == (image.shape[:2] if sizes else (image.size,))
        np.testing.assert_array_equal(example["image"].ravel(), image.ravel())


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (lambda x: base64.b64encode(png(x)), {}),
        (lambda x: base64.urlsafe_b64encode(x.tobytes()), {"image_shape": (12, 16)}),
        (lambda x: x.ravel().tolist(), {"image_shape": (12, 16, 3)}),
        (lambda x: x.transpose(2, 0, 1).tobytes(), {"image_shape": (3, 12, 16)}),
        (
            lambda x: x.astype("f2").tobytes(),
            {"image_shape": (12, 16, 3), "dtypes": {"image": np.float16}},
        ),
        (png, {}),
    ],
)
def test_other_forms_of_image_under_unusual_names(opened, encode, options):
    rows = [{"x": encode(x), "y": y, "index": 7} for x, y in zip(IMAGES, LABELS, strict=True)]
    builder = opened(rows, **options)
    assert (column(builder, "image"), column(builder, "label")) == (
        np.array(IMAGES).tolist(),
        LABELS,
    )


@pytest.mark.parametrize(
    "encode",
    [
        float,
        lambda y: np.eye(3, dtype=int)[y].tolist(),
        *(lambda y, t=t: np.array(y, t).tobytes() for t in ("u1", "i4", "i8", "f4", "f8")),
        *(lambda y, t=t: np.eye(3, dtype=t)[y].tobytes() for t in ("u1", "i4", "f4", "f8")),
        "abc".__getitem__,
    ],
)
def test_forms_of_label(opened, encode):
    builder = opened({"text": f"words {n}", "labels": encode(y)} for n, y in enumerate(LABELS))
    assert column(builder, "label") == LABELS


def test_jpeg_with_raw_shape(opened):
    files = [jpeg(noise(0, (20, 30, 3))), jpeg(noise(1, (24, 10, 3)))]
    shapes = [np.int32([20, 30, 3]).tobytes(), np.int32([24, 10, 3]).tobytes()]
    builder = opened({"image": files[n], "shape": shapes[n], "label": n} for n in range(2))
    decoded = [tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE") for data in files]
    assert column(builder, "image") == [image.numpy().tolist() for image in decoded]
    assert column(builder, "id") == ["data:0", "data:1"]
    kerasrec.testing.check_builder(builder)


@pytest.mark.parametrize("encode", [jpeg, np.ndarray.tobytes])
def test_ground_truth_rows_are_ymin_ymax_xmin_xmax_class(opened, encode):
    truths = [[[1, 5, 2, 14, 10], [3, 11, 0, 4, 2], [-1] * 5], []]
    shape = np.int32([12, 16, 3]).tobytes()
    builder = opened(
        {"image": encode(image), "shape": shape, "ground_truth": np.float32(truth).tobytes()}
        for image, truth in zip(IMAGES, truths, strict=False)
    )
    assert column(builder, "boxes") == [[[2, 1, 14, 5], [0, 3, 4, 11]], []]
    assert column(builder, "labels") == [[1, 0], []]
    assert (builder.info.class_names, builder.info.details["category_ids"]) == (
        ["2", "10"],
        [2, 10],
    )


@pytest.mark.parametrize(
    ("features", "columns"),
    [
        ({"xmin": [0.25], "ymin": [0.5], "xmax": [0.75], "ymax": [1.0], "label": ["a"]}, None),
        ({"objects/bbox": [0.5, 0.25, 1.0, 0.75], "objects/label": [4]}, None),
        ({"boxes": [4, 6, 8, 6], "labels": [4]}, ["xmin", "ymin", "width", "height"]),
        (
            {"boxes": np.int64([4, 8, 9, 8, 6]).tobytes()},
            ["label", "x_center", "y_center", "width", "height"],
        ),
    ],
)
def test_other_forms_of_box(opened, features, columns):
    builder = opened([{"image": png(IMAGES[0]), **features}], box_columns=columns)
    assert (column(builder, "boxes"), column(builder, "labels")) == ([[[4, 6, 12, 12]]], [[0]])


def test_imagenet_keeps_ids_and_names_and_ignores_boxes(opened):
    boxes = {f"image/object/bbox/{corner}": [0.5] for corner in ("xmin", "ymin", "xmax", "ymax")}
    builder = opened(
        {"image/encoded": jpeg(x), "image/class/label": y, "image/class/text": name, **boxes}
        for x, y, name in zip(IMAGES, [3, 1, 2], ["tench", "crane", "crane"], strict=False)
    )
    assert builder.info.class_names == ["0", "crane", "crane (2)", "tench"]
    assert column(builder, "label") == [3, 1, 2]


def test_what_records_write_wrote_loads_with_its_shape(tmp_path):
    examples = [{"image": x, "label": y} for x, y in zip(IMAGES, "baab", strict=True)]
    kerasrec.records.write(examples, tmp_path / "data.gz")
    builder = kerasrec.builder(tmp_path / "data.gz")
    assert column(builder, "image") == np.array(IMAGES).tolist()
    assert column(builder, "label") == [1, 0, 0, 1]


def test_feature_keys_settle_an_ambiguity(opened):
    rows = [{"image": png(IMAGES[0]), "coarse": 1, "fine": 5}]
    with pytest.raises(KerasrecError, match=r"any of 'coarse', 'fine'.*feature_keys="):
        opened(rows).prepare()
    assert column(opened(rows, feature_keys={"label": "fine"}), "label") == [5]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"a": 0.5, "b": 1}, {}, r"fit no task.*a \(float\[1\]\), b \(int64\[1\]\)"),
        ({"x": [1, 2, 3], "y": 1}, {}, "no feature is plainly an image or a text"),
        ({"image": b"abc", "text": "hi", "label": 0}, {}, "Say which is the input"),
        ({"image": bytes(7), "label": 0}, {"image_shape": (2, 2)}, r"7 bytes for the shape \(2, 2"),
        ({"image": bytes(4), "label": 0}, {"feature_keys": {"image": "imag"}}, "mean 'image'"),
        ({"image": bytes(4), "label": 0}, {"feature_keys": {"picture": "image"}}, "unknown role"),
        ({"image": bytes(4), "label": 0}, {"dtypes": {"image": "pixel"}}, "numeric dtypes"),
        ({"image": png(IMAGES[0]), "label": 0}, {"image_shape": (2, 2)}, "pass `image_size`"),
        ({"image": png(IMAGES[0]), "boxes": [1, 2, 3, 4], "label": 0}, {}, "box_columns="),
        ({"text": "hi", "label": [1, 1, 0]}, {"task": "classification"}, "neither one class"),
        (b"plain words", {}, "record 0: the record is not a tf.train.Example"),
    ],
)
def test_what_cannot_be_read_is_explained(opened, row, options, message):
    with pytest.raises(KerasrecError, match=message):
        opened([row], **options).prepare()


def test_a_folder_is_divided_by_names_and_a_glob_is_not(tmp_path):
    write_records(tmp_path / "set_train_00000-of-00002.tfrecord", texts(0), "GZIP")
    write_records(tmp_path / "set_train_00001-of-00002.tfrecord", texts(1), "ZLIB")
    write_records(tmp_path / "val.record", [{"char_ids": [7], "label_id": 1}])
    write_records(tmp_path / "test" / "part", [{"char_ids": [8], "label_id": 1}])
    write_records(tmp_path / "extra.tfrec", [{"char_ids": [9], "label_id": 1}])
    write_records(tmp_path / "logs" / "events.out.tfevents.1.host", [b"\x09" + bytes(8)])
    (tmp_path / "ckpt-1.data-00000-of-00001").write_bytes(b"weights of a model")
    (tmp_path / "labels.txt").write_text("\ufeff1:good\r\n0:bad\r\n")
    info = kerasrec.builder(tmp_path).info
    counts = {name: split.num_examples for name, split in info.splits.items()}
    assert counts == {"train": 2, "validation": 1, "test": 1, "extra": 1}
    assert info.class_names == ["bad", "good"]
    splits = kerasrec.builder(f"{tmp_path}/[ev]*rec*").info.splits
    assert {name: split.num_examples for name, split in splits.items()} == {"train": 2}
    (tmp_path / "labels.txt").write_text("no\nyes\n")
    assert kerasrec.builder(tmp_path).info.class_names == ["no", "yes"]


def test_remote_shards():
    for number in range(2):
        write_records(f"ram://tfrecords/d-0000{number}-of-00002", texts(number))
    assert column(kerasrec.builder("ram://tfrecords/d@2", in_place=True), "label") == [0, 1]


def test_faults_are_reported_with_file_and_record(tmp_path):
    paths = [tmp_path / f"train-0000{n}-of-00004" for n in range(3)]
    write_records(paths[0], [*texts(0, 1, 0), {"char_ids": [3]}])
    flip_byte(paths[0], 15)
    write_records(paths[1], texts(0, 1))
    paths[1].write_bytes(paths[1].read_bytes()[:-3])
    paths[2].touch()
    builder = kerasrec.builder(tmp_path)
    with pytest.warns(DataWarning):
        assert column(builder, "label") == [1, 0, 0]
    assert [(each.where, each.kind) for each in builder.info.problems] == [
        (str(paths[0]), "missing shards"),
        (f"{paths[0]}, record 0", "damaged record"),
        (f"{paths[0]}, record 3", "missing feature"),
        (f"{paths[1]}, record 1", "cut record file"),
        (str(paths[2]), "empty record file"),
    ]


def test_damage_that_hides_the_rest_of_a_file_stops(tmp_path):
    path = Path(write_records(tmp_path / "data", texts(0, 1, 0)))
    flip_byte(path, path.stat().st_size // 3)
    with pytest.raises(KerasrecError, match=r'record 1: its length is damaged.*on_error="skip"'):
        kerasrec.builder(path).prepare()
    with pytest.warns(DataWarning, match="record 1"):
        assert column(kerasrec.builder(path, on_error="skip"), "label") == [0]


def store_bytes(builder):
    return sum(path.stat().st_size for path in Path(builder.info.path).iterdir())


@pytest.mark.parametrize("encode", [png, np.ndarray.tobytes, lambda x: (x / 2).ravel().tolist()])
def test_in_place_serves_the_source_and_notices_a_change(tmp_path, encode):
    images = np.stack([noise(seed, (100, 120, 3)) for seed in range(4)])
    rows = [{"image": encode(x), "shape": x.shape, "label": 0} for x in images]
    path = Path(write_records(tmp_path / "data", rows))
    linked, copied = kerasrec.builder(path, in_place=True), kerasrec.builder(path)
    assert store_bytes(linked) < images.size / 10 < images.size < store_bytes(copied)
    expected = images / 2 if isinstance(rows[0]["image"], list) else images
    np.testing.assert_array_equal(next(iter(linked.as_dataset(shuffle=False)))[0], expected)

    assert check(linked.info.path, {}).store_faults == []
    flip_byte(path, 5000)
    [fault] = check(linked.info.path, {}).store_faults
    assert fault.startswith(f"{path} is missing or has changed")
    with pytest.raises(KerasrecError, match="data is missing or has changed"):
        list(linked.examples())
    path.unlink()
    with pytest.raises(KerasrecError, match="data is missing or has changed"):
        kerasrec.load(linked.info.path)
    assert column(kerasrec.builder(copied.info.path), "image") == expected.tolist()


def test_large_records_are_indexed_in_place_by_default(tmp_path):
    rows = ({"images": np.full(1 << 18, n / 7, "f4").tobytes(), "labels": 0} for n in range(17))
    path = write_records(tmp_path / "data", rows)
    builder = kerasrec.builder(path)
    assert (
        store_bytes(builder)
        < 20_000
        < 17 << 20
        < store_bytes(kerasrec.builder(path, in_place=False))
    )
    inputs, _ = next(iter(builder.as_dataset(shuffle=False)))
    np.testing.assert_array_equal(inputs[:, -1], np.float32(np.arange(17) / 7))


def test_real_slim_flowers(real_data):
    split = kerasrec.builder(real_data / "tfrecord_slim_flowers").info.splits["train"]
    expected = {"daisy": 5, "dandelion": 4, "roses": 3, "sunflowers": 4, "tulips": 4}
    assert list(split.class_counts.items()) == list(expected.items())


def test_real_tfrecorder(real_data):
    [path] = (real_data / "tfrecord_gzip_tfrecorder").glob("*.gz")
    builder = kerasrec.builder(path)
    assert builder.info.class_names == ["goat", "cat"]
    assert kerasrec.builder(path.parent).info.splits["train"].num_examples == 2
    examples = list(builder.examples())
    assert [each["image"].shape for each in examples] == [(600, 800, 3), (213, 320, 3)]
    assert [each["label"] for each in examples] == [1, 0]
    first = next(kerasrec.records.read(path))
    assert examples[0]["image"].tobytes() == base64.urlsafe_b64decode(first["image"])


def test_real_sequence_examples_list_their_features(real_data):
    with pytest.raises(KerasrecError, match=r"SequenceExamples.*clip/frames.*region/bbox/xmin"):
        kerasrec.load(real_data / "tfrecord_sequence_serengeti")


def test_an_unsplit_folder_is_train_whatever_its_files_are_called(tmp_path):
    write_records(tmp_path / "a" / "test.tfrecord", texts(0, 1))
    write_records(tmp_path / "b" / "train.tfrecord", texts(2))
    assert column(kerasrec.builder(tmp_path / "a"), "label") == [0, 1]
    both = kerasrec.builder([tmp_path / "a", tmp_path / "b"], class_names=list("abc"))
    with pytest.warns(DataWarning):
        assert (column(both, "label"), column(both, "label", "test")) == ([2], [0, 1])


def test_flat_grey_bytes_are_not_taken_for_floats(opened):
    # Four bytes of 0x3c also spell the float 0.0115.
    builder = opened({"image_raw": bytes([0x3C + n]) * 16, "label": 0} for n in range(4))
    assert column(builder, "image") == [[0x3C + n] * 16 for n in range(4)]


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("pack", [saved, lambda array: tf.io.serialize_tensor(array).numpy()])
@pytest.mark.parametrize("images", [IMAGES, [np.float32(image / 7) for image in IMAGES]])
def test_serialised_arrays_are_read_without_their_headers(opened, pack, images):
    rows = [{"image": pack(x), "label": pack(y)} for x, y in zip(images, LABELS, strict=True)]
    builder = opened([*rows, {"image": rows[0]["image"][:-1], "label": pack(0)}], in_place=True)
    with pytest.warns(DataWarning, match="record 4: 'image' is not a serialised array"):
        assert column(builder, "label") == LABELS
    np.testing.assert_array_equal([e["image"] for e in builder.examples()], images, strict=True)


@pytest.mark.parametrize("spread", [lambda x: x**40, lambda x: x * 1e9])
def test_raw_floats_of_any_size_are_floats(opened, spread):
    images = np.float32(spread(np.random.default_rng(0).random((4, 100))))
    builder = opened({"images": x.tobytes(), "labels": 0} for x in images)
    assert column(builder, "image") == images.tolist()


def test_a_class_id_with_two_names_is_reported_once(opened):
    builder = opened(
        {"image/encoded": png(image), "image/class/label": 0, "image/class/text": name}
        for image, name in zip(IMAGES, ["cat", "Cat", "dog", "dog"], strict=True)
    )
    with pytest.warns(DataWarning, match="record 2: the class id 0 is 'dog' here, and 'cat'"):
        assert (builder.info.class_names, len(builder.info.problems)) == (["cat"], 1)
