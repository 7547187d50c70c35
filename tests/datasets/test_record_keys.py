"""Features and arrays that carry a split, go unread, or belong to another task."""

import gzip
import struct

import numpy as np
import pytest

import kerasrec
from kerasrec import KerasrecError
from kerasrec.datasets.catalogue import built_in_sources
from tests.datasets.formats.class_trees import encoded, kinds, labels, offered, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 12, 16, 3), np.uint8)
FILES = [*map(encoded, PIXELS)]


def sizes(builder):
    return {name: split.num_examples for name, split in builder.info.splits.items()}


def rows_named(form, split, numbers):
    shape = {"image": None, "height": 12, "width": 16}
    rows = [shape | {"image": PIXELS[n].tobytes(), "label": n % 2} for n in numbers]
    return [{form.format(s=split, k=key): value for key, value in row.items()} for row in rows]


@pytest.mark.parametrize("form", ["{s}/{k}", "{s}_{k}", "{k}_{s}"])
@pytest.mark.parametrize("files", ["train val test", "a b c"])
def test_names_that_carry_the_split(tmp_path, form, files):
    for n, (name, split) in enumerate(zip(files.split(), ["train", "valid", "test"], strict=True)):
        rows = rows_named(form, split, range(4 * n, 4 * n + 4))
        kerasrec.records.write(rows, tmp_path / f"{name}.tfrecords")
    for options in ({}, {"feature_keys": {"label": form.format(s="test", k="label")}}):
        builder = kerasrec.builder(tmp_path, **options)
        assert (sizes(builder), kinds(builder)) == ({"train": 4, "validation": 4, "test": 4}, [])
        np.testing.assert_array_equal([e["image"] for e in builder.examples("test")], PIXELS[8:12])


def test_a_split_that_is_not_sampled_and_one_that_borrows_the_prefix(tmp_path):
    for n in range(18):
        name, split = {16: ("test", "train"), 17: ("val", "val")}.get(n, (f"train{n}", "train"))
        kerasrec.records.write(rows_named("{s}/{k}", split, [n]), tmp_path / f"{name}.tfrecords")
    builder = kerasrec.builder(tmp_path)
    assert (sizes(builder), kinds(builder)) == ({"train": 16, "validation": 1, "test": 1}, [])


def opened(tmp_path, rows, **options):
    kerasrec.records.write(rows, tmp_path / "a.tfrecord")
    return kerasrec.builder(tmp_path / "a.tfrecord", **options)


@pytest.mark.parametrize(
    "rows",
    [
        rows_named("{s}/{k}", "train", [0, 1]) + rows_named("{s}/{k}", "val", [2, 3]),
        [{"image": FILES[n], "label": 0, "split": ["TRAIN", "TEST"][n % 2]} for n in range(4)],
    ],
)
def test_splits_within_one_file_are_reported(tmp_path, rows):
    builder = opened(tmp_path, rows)
    assert (sizes(builder), kinds(builder)) == ({"train": 4}, ["merged splits"])
    assert kinds(kerasrec.builder({"train": tmp_path / "a.tfrecord"})) == []


@pytest.mark.parametrize(
    ("extra", "is_reported"),
    [
        ({"coarse_label": 1}, True),
        ({"mask": FILES[0]}, True),
        ({"faceBox": [1, 2, 3, 4]}, True),
        ({"attention_mask": [1, 1], "segment_ids": [0, 0]}, False),
        ({"num_classes": 2, "filename": "a.png"}, False),
    ],
)
def test_unread_features_are_accounted_for(tmp_path, extra, is_reported):
    rows = [{"image": FILES[n], "label": n % 2, **extra} for n in range(4)]
    builder = opened(tmp_path, rows)
    assert kinds(builder) == ["unread features"] * is_reported
    said = " ".join(builder.info.how_read)
    assert "'label' as the label" in said
    assert all(repr(key) in said.partition("were not read")[2] for key in extra)
    assert kinds(opened(tmp_path, rows, feature_keys={"label": "label"})) == []


def test_a_guessed_label_with_a_rival_is_asked_about(tmp_path):
    rows = [{"image": FILES[n], "camera": 1, "fine_label": "ab"[n % 2]} for n in range(4)]
    with pytest.raises(KerasrecError, match="'camera' is the only") as caught:
        opened(tmp_path, rows).prepare()
    lines = [line.replace(".load", ".builder") for line in str(caught.value).splitlines()[2::2]]
    assert [labels(eval(line.strip())) for line in lines] == [[0, 1, 0, 1], [1] * 4]
    assert kinds(kerasrec.builder("tfrecords", path=tmp_path)) == ["unread features"]


MASK = np.uint8(np.arange(16) // 6)[None].repeat(12, 0)


@pytest.mark.parametrize(
    ("answer", "task", "key", "second"),
    [
        (lambda n: {"label": n / 4}, None, "value", 0.25),
        (lambda n: {"label": np.float32(n + 0.5).tobytes()}, None, "value", 1.5),
        (lambda n: {"age": n / 4}, None, "value", 0.25),
        (lambda n: {"label": n}, "regression", "value", 1),
        (lambda n: {"labels": [1, 1 - n % 2, 1]}, None, "labels", [0, 2]),
        (lambda n: {"labels": [0, 1][: n % 2 + 1]}, None, "labels", [0, 1]),
        (lambda n: {"labels": ["a", "b"]}, None, "labels", [0, 1]),
        (lambda n: {"label": encoded(MASK)}, None, "mask", MASK),
        (lambda n: {"label": MASK}, None, "mask", MASK),
        (lambda n: {"mask": encoded(MASK)}, None, "mask", MASK),
        (lambda n: {"mask": MASK.tobytes(), "label": n % 2}, "segmentation", "mask", MASK),
    ],
)
def test_records_of_the_other_tasks(tmp_path, answer, task, key, second):
    builder = opened(tmp_path, [{"image": FILES[n], **answer(n)} for n in range(12)], task=task)
    np.testing.assert_array_equal([*builder.examples()][1][key], second)


def test_records_that_allow_two_tasks_are_asked_about(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    opened(tmp_path / "a", [{"image": FILES[n], "label": [n, 3]} for n in range(4)])
    assert [b.info.task for b in offered(tmp_path / "a")] == [
        "image_multilabel",
        "image_regression",
    ]
    opened(tmp_path / "b", [{"image": FILES[n], "mask": encoded(MASK), "slice": n} for n in (0, 1)])
    assert [b.info.task for b in offered(tmp_path / "b")] == [
        "segmentation",
        "image_classification",
    ]
    with pytest.raises(KerasrecError, match="task='detection' does not fit"):
        opened(tmp_path / "c", [{"image": FILES[0], "label": 1}], task="detection").prepare()


def test_records_of_pairs(tmp_path):
    rows = [{"sentence2": "So it is", "sentence1": "Is it", "label": n} for n in range(2)]
    example = next(opened(tmp_path, rows).examples())
    assert (example["text"], example["text_pair"]) == ("Is it", "So it is")


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(24) / 5, "regression"),
        (np.arange(48).reshape(24, 2) / 5, "regression"),
        (np.ones((24, 3)), "multi-label"),
        ([[1, 2], [3], [0, 4]] * 8, "multi-label"),
        (PIXELS[..., 0] % 2, "segmentation"),
    ],
)
def test_arrays_of_another_task_say_so(y, task):
    with pytest.raises(KerasrecError, match=f"seems to be {task}"):
        kerasrec.builder("arrays", x=PIXELS, y=y).prepare()


IS_TEST = np.arange(24) % 4 == 1


@pytest.mark.parametrize(
    "more",
    [
        {"split": np.where(IS_TEST, b"Test", b"Training")},
        {"train_idx": np.flatnonzero(~IS_TEST), "test_idx": np.flatnonzero(IS_TEST)[::-1]},
        {"train_mask": ~IS_TEST, "test_mask": IS_TEST},
    ],
)
def test_arrays_that_divide_the_rows(tmp_path, more):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=np.arange(24) % 3, **more)
    builder = kerasrec.builder(tmp_path)
    assert (sizes(builder), kinds(builder)) == ({"train": 18, "test": 6}, [])
    assert [e["id"] for e in builder.examples("test")] == [f"a.npz:x[{n}]" for n in range(1, 24, 4)]


@pytest.mark.parametrize("options", [{}, {"x": "x", "y": "y"}])
@pytest.mark.parametrize("more", [{"fold": np.arange(24) % 5}, {"test_idx": [1, 2]}])
def test_arrays_that_may_divide_the_rows_are_reported(tmp_path, more, options):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=np.arange(24) % 3, **more)
    (problem,) = kerasrec.builder(tmp_path, **options).info.problems
    assert f"{next(iter(more))!r} may give a split" in problem.message


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_idx_labels_of_several_columns(tmp_path):
    def with_labels(rows):
        files = {"images.idx": idx(PIXELS), "labels.idx": idx(np.uint8(rows))}
        return kerasrec.builder(write(tmp_path, files))

    assert labels(with_labels(np.eye(3)[[2, 0, 1] * 8])) == [2, 0, 1] * 8
    with pytest.raises(KerasrecError, match="multi-label"):
        with_labels(np.ones((24, 4))).prepare()
    with pytest.raises(KerasrecError, match="segmentation"):
        with_labels(PIXELS[..., 0] % 3).prepare()


def test_which_lone_files_hold_labels(tmp_path):
    for name in ("a.tfrecord", "events.out.tfevents.1"):
        kerasrec.records.write([{"text": "hi", "label": 0}], tmp_path / name)
    np.savez(tmp_path / "a.npz", x=PIXELS, y=np.arange(24))
    np.savez(tmp_path / "embeddings.npz", vectors=np.eye(3))
    others = {"a.config": "train_config { }", "b.npz": "junk", "ckpt.data-00000-of-00001": "junk"}
    write(
        tmp_path,
        {"images.idx": idx(PIXELS), "labels.gz": gzip.compress(idx(PIXELS[0, 0, 0])), **others},
    )
    found = {
        name: [p.name for p in tmp_path.iterdir() if built_in_sources()[name].holds_labels(str(p))]
        for name in ("tfrecords", "tf_object_detection", "tfds", "arrays", "idx")
    }
    expected = {"tfrecords": ["a.tfrecord"], "arrays": ["a.npz"], "idx": ["labels.gz"]}
    assert {name: files for name, files in found.items() if files} == expected


def test_known_companions_of_records_are_explained(tmp_path):
    kerasrec.records.write([{"image": FILES[0], "label": 0}], tmp_path / "train.record")
    names = ["train.record.idx", "pipeline.config", "model/ckpt-1.data-00000-of-00001"]
    write(tmp_path, {**dict.fromkeys(names, "0 1"), "train_labels.csv": "filename,class\na.jpg,x"})
    builder = kerasrec.builder("tfrecords", path=tmp_path)
    assert (kinds(builder), "unexplained" in " ".join(builder.info.how_read)) == ([], False)
