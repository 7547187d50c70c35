"""What `generate` yields, in the containers and the orders that people really use."""

import array
import collections
import copy
import io
from decimal import Decimal

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerasrec
from kerasrec import DataError, DataWarning, OptionError, features
from tests.features.test_schemas import builder_of, joined

NUMBER = features.Tensor(())
Row = collections.namedtuple("Row", "price area age")


class TableRow:
    """Like a pandas row: it has keys, and is no Mapping."""

    def __init__(self, **values):
        self.keys, self._values = values.keys, values

    def __getitem__(self, key):
        return self._values[key]


class Missing:
    """Like pandas's NA."""

    def __eq__(self, other):
        return self

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")


@pytest.mark.parametrize("kind", [Row, TableRow])
def test_a_row_with_names_is_read_by_name(kind):
    rows = [kind(price=100, area=20, age=3)]
    x, y = joined(builder_of({"area": NUMBER, "age": NUMBER}, {"price": NUMBER}, rows).as_dataset())
    assert (x["area"], x["age"], y) == (20, 3, 100)


def test_a_named_tuple_with_other_names_is_not_read_by_position():
    with pytest.raises(DataError, match="the example has no 'size', only 'price', 'area', 'age'"):
        builder_of({"size": NUMBER, "age": NUMBER}, {"price": NUMBER}, [Row(1, 2, 3)]).prepare()


@pytest.mark.parametrize(
    ("names", "row"), [("label text", ("up", "good")), ("review verdict", ("good", "up"))]
)
def test_a_task_reads_a_named_tuple_by_its_own_names_or_else_in_order(names, row):
    class Reviews(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            yield collections.namedtuple("Review", names)(*row)

    assert (next(Reviews().examples())["text"], Reviews().info.class_names) == ("good", ["up"])


@pytest.mark.parametrize(
    "make", [list, collections.deque, np.array, tf.Variable, lambda ids: array.array("i", ids)]
)
def test_a_container_may_be_reused(make):
    class Windows(kerasrec.Builder):
        inputs = {"window": features.Tensor((1, 2)), "ids": features.Text()}
        targets = {"last": features.ClassLabel()}

        def generate(self, split):
            window, last = make([0, 0]), np.zeros(1, int)
            for number in (1, 2, 3):
                if isinstance(window, tf.Variable):
                    window.assign([0, number])
                else:
                    window[1] = number
                last[0] = number
                yield [window], window, last

    x, y = joined(Windows().as_dataset(shuffle=False))
    assert x["window"][:, 0, 1].tolist() == x["ids"][:, 1].tolist() == y.tolist() == [1, 2, 3]


def test_numbers_may_be_objects_and_a_missing_text_is_a_problem():
    rows = [(np.array([1, Decimal("2.5")], object), "a"), ([0, 0], Missing())]
    builder = builder_of({"x": features.Tensor(np.int64(2)), "t": features.Text()}, {}, rows)
    with pytest.warns(DataWarning, match="empty text"):
        assert joined(builder.as_dataset())["x"].tolist() == [[1, 2.5]]


def test_a_set_of_class_names_is_sorted():
    assert features.ClassLabel(set("qwertyuiop")).class_names == sorted("qwertyuiop")


def test_a_copy_of_a_builder_follows_its_own_attributes():
    class Counted(kerasrec.TextClassificationBuilder):
        count: int = 1

        def generate(self, split):
            return [(f"text {number}", "a") for number in range(self.count)]

    original = Counted()
    other = copy.copy(original)
    other.count = 3
    assert [each.info.splits["train"].num_examples for each in (other, original)] == [3, 1]


def test_a_setting_from_anywhere_enters_the_key(monkeypatch):
    def inputs(self):
        import os

        return {"x": features.Text(max_length=int(os.environ["WIDTH"]))}

    for width in (2, 5):
        monkeypatch.setenv("WIDTH", str(width))
        assert builder_of(property(inputs), {}, [("a b c",)]).info.max_length == width


def test_slips_in_a_builder_are_not_passed_over():
    with pytest.raises(AttributeError, match="clases"):
        builder_of({"x": NUMBER}, property(lambda self: self.clases), [(1,)]).prepare()

    class Objects(kerasrec.Builder):
        inputs, targets = {"image": features.Image()}, {"boxes": features.Boxes()}
        bounding_box_format = "xywh"

    with pytest.raises(OptionError, match="Give one of them box_format='xywh'"):
        Objects().prepare()

    class Fixed(kerasrec.TextClassificationBuilder):
        targets = {"score": NUMBER}

    with pytest.raises(OptionError, match=r"Subclass kerasrec\.Builder"):
        Fixed().prepare()

    class Forgetful(kerasrec.Builder):
        def __init__(self):
            self.inputs = {"x": NUMBER}

    with pytest.raises(OptionError, match=r"must call super\(\)"):
        Forgetful().prepare()
    with pytest.raises(DataError, match="`second`: The labels mix"):
        labels = {"first": features.ClassLabel(), "second": features.ClassLabel()}
        builder_of({"x": NUMBER}, labels, [(1, "a", "b"), (2, "a", 0)]).prepare()


def test_a_second_image_stays_unturned_with_the_first():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.new("RGB", (90, 60)).save(file, "JPEG", exif=exif)
    objects = {"boxes": [[50, 10, 88, 30]], "labels": ["a"]}
    targets = {"clean": features.Image(), "things": features.Boxes()}
    rows = [(file.getvalue(), file.getvalue(), objects)]
    rows = [dict(zip(("noisy", "clean", "things"), row, strict=True)) for row in rows]
    builder = builder_of({"noisy": features.Image()}, targets, rows)
    (example,) = builder.examples()
    assert example["noisy"].shape == example["clean"].shape == (60, 90, 3)
    with pytest.raises(OptionError, match="lie on `noisy` alone, so `clean` could not follow"):
        builder.as_dataset(augment="albumentations.BBoxSafeRandomCrop")


def test_buckets_go_by_the_first_text_and_narrow_no_other():
    inputs = {"view": features.Image(), "things": features.Boxes(), "words": features.Text()}
    targets = {"tags": features.Text(), "note": features.Text(tokenizer=None)}
    same = {"view": np.zeros((8, 8, 1), np.uint8), "things": [], "labels": [], "note": "n"}
    rows = [
        {**same, "words": [5] * (12 if n % 2 else 2), "tags": [1] + [0] * 11} for n in range(16)
    ]
    dataset = builder_of(inputs, targets, rows).as_dataset(length_buckets=True, batch_size=4)
    widths = sorted((x["words"].shape[1], y["tags"].shape[1]) for x, y in dataset)
    assert widths == [(8, 12), (8, 12), (12, 12), (12, 12)]


def test_ids_that_a_function_returns_are_checked():
    builder = builder_of({"ids": features.Text()}, {}, [([1, 2],)])
    with pytest.raises(kerasrec.KerasrecError, match="'ids' must be token ids from 0"):
        kerasrec.show(builder, augment=lambda example, rng: {"ids": example["ids"] * -1.7})


def test_a_flat_vector_is_left_alone_beside_a_real_image(tmp_path):
    rows = [(np.arange(9, dtype=np.uint8), np.zeros((8, 8, 1), np.uint8))]
    builder = builder_of({"flat": features.Image(), "real": features.Image()}, {}, rows)
    x = joined(builder.as_dataset(image_size=4, channels=3, augment="RandomFlip"))
    assert (x["flat"].tolist(), x["real"].shape) == ([list(range(9))], (1, 4, 4, 3))
    # Images of one size get no plot.
    rows = [*rows, (np.ones(9, np.uint8), np.zeros((6, 8, 1), np.uint8))]
    builder = builder_of({"flat": features.Image(), "real": features.Image()}, {}, rows)
    page = kerasrec.report(builder, tmp_path / "page.html").read_text()
    assert "real: Image sizes" in page and "flat: Image sizes" not in page
