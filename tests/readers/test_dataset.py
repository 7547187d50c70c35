import collections

import cv2
import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec import KerasrecError, readers
from tests.fresh_process import result_and_output_of
from tests.readers.fitting import fit_on_readers
from tests.readers.support import Endless, failing_after, numbers


def batches(samples, *arguments, **options):
    dataset = readers.to_dataset(lambda: samples, *arguments, **options)
    return [tf.nest.map_structure(np.ndarray.tolist, b) for b in dataset.as_numpy_iterator()]


def test_the_signature_is_inferred():
    def reader():
        for i in range(5):
            inputs = {"image": np.zeros((4, i + 1, 3), "uint8"), "ids": [7] * i, "text": "é"}
            yield inputs, (i / 2 if i else 0, np.int32(i), i, i > 1, [0.5, 1])

    def spec(dtype, *shape):
        return tf.TensorSpec((None, *shape), dtype)

    assert readers.to_dataset(reader).element_spec == (
        {"image": spec("uint8", 4, None, 3), "ids": spec("int64", None), "text": spec("string")},
        (spec("float32"), spec("int32"), spec("int64"), spec("bool"), spec("float32", 2)),
    )


def test_sequences_are_padded_to_the_longest_of_their_batch():
    samples = [([1], ["é", "b"], []), ([2, 3], [], [[1, 2]]), ([4], ["c\0"], [])]
    assert batches(samples, 2) == [
        ([[1, 0], [2, 3]], [["é".encode(), b"b"], [b"", b""]], [[[0, 0]], [[1, 2]]]),
        ([[4]], [[b"c\0"]], [[]]),
    ]


def test_bare_values_lists_and_named_tuples():
    assert batches(np.eye(2)) == [[[1, 0], [0, 1]]]
    assert batches([[1, 2.5]]) == [[[1, 2.5]]]
    assert batches([[np.ones(2), 3], [np.zeros(2), 4]]) == [([[1, 1], [0, 0]], [3, 4])]
    assert batches([["text", 1]]) == [([b"text"], [1])]
    assert batches([collections.namedtuple("Pair", "x y")(1, 2)]) == [([1], [2])]


def test_drop_last_makes_the_batch_size_static():
    dataset = readers.to_dataset(numbers(5), 2, drop_last=True)
    assert dataset.element_spec.shape == (2,)
    assert len(list(dataset)) == 2


def test_label_key_splits_dicts():
    assert batches([{"x": 1, "y": 2}, {"y": 4, "x": 3}], label_key="y") == [([1, 3], [2, 4])]
    assert batches([{"a": 1, "b": 2, "y": 3}], label_key="y") == [({"a": [1], "b": [2]}, [3])]
    with pytest.raises(KerasrecError, match="Did you mean 'label'"):
        batches([{"x": 1, "label": 2}], label_key="labels")


def test_a_late_surprise_names_the_field_and_a_signature_cures_it():
    samples = [([1], 0)] * 1000 + [([1, 2], 0.5)]
    with pytest.raises(tf.errors.OpError, match=r"Sample 1,000 .* sample\[0\].*`signature=`"):
        batches(samples, 500)
    signature = (tf.TensorSpec([None], tf.int32), tf.TensorSpec([]))
    assert batches(samples, 500, signature=signature)[-1] == ([[1, 2]], [0.5])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        (iter([1, 2]), "same iterator"),
        ([(1, "a"), (1, 2)], r"sample\[1\] mixes text and numbers"),
        ([{"a": None}], r"sample\['a'\] holds None"),
        ([{"a": 1}, {"b": 1}], "Sample 1 has the keys 'b'"),
        ([(1, 2), (1,)], "Sample 1 has 1 field where 2 fields"),
        ([[(np.ones(3), 0), (np.ones(3), 1)]], "pass it without `batch`"),
        ([(1,), ([1],)], "same number of axes"),
        ([(np.zeros([1] * 20).tolist(),)], "nested more than 16"),
    ],
)
def test_unusable_samples_are_refused_at_once(samples, message):
    with pytest.raises(KerasrecError, match=message):
        readers.to_dataset(lambda: samples)


def test_a_reader_that_does_not_start_afresh_is_an_error():
    once = iter(range(5))
    dataset = readers.to_dataset(lambda: (x for x in once))
    with pytest.raises(tf.errors.OpError, match="start afresh"):
        list(dataset)


def test_a_workers_error_arrives_with_its_traceback():
    dataset = readers.to_dataset(readers.multiprocess_reader([failing_after(1500)]), 500)
    with pytest.raises(tf.errors.OpError, match=r"(?s)in broken_reader.*no such row"):
        list(dataset)


def test_dropping_the_iterator_closes_the_reader(nothing_left):
    source = Endless()
    dataset = readers.to_dataset(readers.buffered(source, 4), 10, signature=tf.TensorSpec([]))
    assert next(iter(dataset)).numpy().tolist() == list(range(10))
    assert source.closed
    assert source.read < 100


@pytest.mark.parametrize("shape", [tuple, lambda row: {"text": row[0], "label": row[1]}])
def test_a_builder_stores_a_reader(shape, tmp_path):
    rows = [("loved it", "good"), ("fell asleep", "bad"), ("superb", "good")]
    reader = readers.xmap_readers(shape, lambda: rows, 2, 2, order=True)

    class FromReader(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            return reader()

    examples = FromReader(data_dir=tmp_path).examples("train")
    stored = [(example["text"], example["label"]) for example in examples]
    assert stored == [("loved it", 1), ("fell asleep", 0), ("superb", 1)]


def test_readers_train_a_model():
    assert fit_on_readers()[1] == [(15, 1.0)] * 2


HALF_READ = []


def on_jax():
    tf.config.set_visible_devices([], "GPU")
    model, results = fit_on_readers()
    seen = [str(results)]

    def feed():
        feeder = readers.DataFeeder(["ids"], "cpu", model)
        feeds = list(feeder.feed_parallel([[([1, 1],), ([2],)], [([2],)]]))
        devices = [str(feed["ids"].device)[-5:].upper() for feed in feeds]
        seen.append([tf.is_tensor(feeds[0]["ids"]), *devices])
        return feeds[0]["ids"]

    predictions = model.predict_on_batch(feed())
    seen.append(predictions.argmax(1).tolist())
    # TensorFlow's devices can be set only in a new process, and this saves starting another.
    readers.feeder._backend = lambda: "tensorflow"
    feed()

    def blurred():
        while True:
            yield cv2.blur(np.zeros((600, 600), "float32"), (9, 9))[0, :2]

    stalled = readers.PipeReader("sh -c 'echo a; exec sleep 600'").get_line
    HALF_READ[:] = [
        iter(readers.to_dataset(blurred, 8, signature=tf.TensorSpec([2]))),
        iter(readers.to_dataset(lambda: range(100), 1)),
        iter(readers.to_dataset(stalled, 1, signature=tf.TensorSpec([], tf.string))),
    ]
    for iterator in HALF_READ:
        next(iterator)
    return seen


def test_a_script_trains_on_jax_feeds_two_devices_and_exits_half_read():
    seen, output = result_and_output_of(on_jax, backend="jax", cpus=2)
    assert seen == [
        "[(15, 1.0), (15, 1.0)]",
        [False, "CPU:0", "CPU:1"],
        [0, 1],
        [True, "CPU:0", "CPU:1"],
    ]
    assert "Traceback" not in output, output
    assert "GeneratorDataset" not in output
