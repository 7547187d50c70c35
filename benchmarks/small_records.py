"""Token ids and 28x28 images at batch 256."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Epoch, Row

Arrays = Callable[[Places], tuple[np.ndarray, np.ndarray]]
BATCH, BUFFER, SHARDS = 256, 10_000, 4


def ours(arrays: Arrays, cache: Any, places: Places) -> Epoch:
    import kerasrec

    x, y = arrays(places)
    dataset = kerasrec.load("arrays", x=x, y=y, batch_size=BATCH, cache=cache, data_dir=places.work)
    return lambda: dataset


def _as_served(x: Any) -> Any:
    import tensorflow as tf

    return tf.cast(x, tf.float32 if x.dtype == tf.uint8 else tf.int32)


def _records(
    arrays: Arrays, as_bytes: bool, places: Places
) -> tuple[list[str], Callable[..., Any]]:
    """Shards as a user would write them, and a function that parses one record or a batch."""
    import tensorflow as tf

    x, y = arrays(places)
    folder = places.work / f"{arrays.__name__}-{'bytes' if as_bytes else 'lists'}"
    if not folder.exists():
        with data.making(folder) as partial_folder:
            partial_folder.mkdir()
            for shard in range(SHARDS):
                with tf.io.TFRecordWriter(str(partial_folder / str(shard))) as writer:
                    for row, label in zip(x[shard::SHARDS], y[shard::SHARDS], strict=True):
                        example = tf.train.Example()
                        feature = example.features.feature
                        feature["y"].int64_list.value.append(label)
                        if as_bytes:
                            feature["x"].bytes_list.value.append(row.tobytes())
                        else:
                            feature["x"].int64_list.value.extend(row.tolist())
                        writer.write(example.SerializeToString())
    shape, dtype = x.shape[1:], x.dtype
    features = {
        "x": tf.io.FixedLenFeature(*([[], tf.string] if as_bytes else [shape, tf.int64])),
        "y": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(records: Any) -> Any:
        is_batch = records.shape.rank == 1
        parsed = (tf.io.parse_example if is_batch else tf.io.parse_single_example)(
            records, features
        )
        inputs = parsed["x"]
        if as_bytes:
            inputs = tf.reshape(tf.io.decode_raw(inputs, dtype), [-1] * is_batch + [*shape])
        return _as_served(inputs), tf.cast(parsed["y"], tf.int32)

    return sorted(map(str, folder.iterdir())), parse


def from_records(arrays: Arrays, way: str, as_bytes: bool, places: Places) -> Epoch:
    import tensorflow as tf

    files, parse = _records(arrays, as_bytes, places)
    auto = tf.data.AUTOTUNE
    reads = auto if way == "parallel reads" else None
    records = tf.data.TFRecordDataset(files, num_parallel_reads=reads, buffer_size=1 << 20)
    if way == "per record":
        dataset = records.shuffle(BUFFER).map(parse, auto).batch(BATCH)
    elif way == "cache":
        dataset = (
            records.batch(4096).map(parse, auto).unbatch().cache().shuffle(BUFFER).batch(BATCH)
        )
    else:
        dataset = records.shuffle(BUFFER).batch(BATCH).map(parse, auto)
    dataset = dataset.prefetch(auto)
    return lambda: dataset


def from_memory(arrays: Arrays, way: str, places: Places) -> Epoch:
    import tensorflow as tf

    x, y = map(tf.constant, arrays(places))
    count, Dataset, auto = len(y), tf.data.Dataset, tf.data.AUTOTUNE
    whole = count - count % BATCH

    def gather(positions: Any) -> Any:
        return _as_served(tf.gather(x, positions)), tf.gather(y, positions)

    def permuted() -> Any:
        order = np.random.default_rng().permutation(count)
        return order[:whole].reshape(-1, BATCH), order[whole:]

    def batches_of_positions(_: Any) -> Any:
        full, rest = tf.numpy_function(permuted, [], [tf.int64] * 2)
        full, rest = tf.reshape(full, [-1, BATCH]), tf.reshape(rest, [-1])
        return Dataset.from_tensor_slices(full).concatenate(Dataset.from_tensors(rest))

    if way == "constant":
        dataset = Dataset.from_tensors(gather(tf.range(BATCH))).repeat(-(-count // BATCH))
        return lambda: dataset
    if way == "slices":
        dataset = Dataset.from_tensor_slices((x, y)).shuffle(count).batch(BATCH)
        dataset = dataset.map(lambda inputs, labels: (_as_served(inputs), labels), auto)
    elif way == "gather":
        dataset = Dataset.range(count).shuffle(count).batch(BATCH).map(gather, auto)
    else:
        dataset = Dataset.from_tensors(0).flat_map(batches_of_positions).map(gather, auto)
    dataset = dataset.prefetch(auto)
    return lambda: dataset


def with_tfds(arrays: Arrays, places: Places) -> Epoch:
    import tensorflow as tf
    import tensorflow_datasets as tfds

    folder = places.work / "tfds" / arrays.__name__ / "1.0.0"
    if not folder.exists():
        x, y = arrays(places)
        tensor = tfds.features.Tensor(shape=x.shape[1:], dtype=x.dtype, encoding="bytes")
        tfds.dataset_builders.store_as_tfds_dataset(
            name=arrays.__name__,
            version="1.0.0",
            features=tfds.features.FeaturesDict({"x": tensor, "y": np.int32}),
            split_datasets={"train": ((n, {"x": x[n], "y": y[n]}) for n in range(len(y)))},
            data_dir=str(places.work / "tfds"),
            disable_shuffling=True,
        )
    builder = tfds.builder_from_directory(folder)
    dataset = builder.as_dataset(split="train", read_config=tfds.ReadConfig(try_autocache=False))
    dataset = dataset.shuffle(BUFFER).batch(BATCH).map(lambda e: (_as_served(e["x"]), e["y"]))
    dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def with_grain(arrays: Arrays, places: Places) -> Epoch:
    import grain

    x, y = arrays(places)
    dtype = np.float32 if x.dtype == np.uint8 else np.int32
    positions = grain.MapDataset.range(len(y)).shuffle(0).batch(BATCH)
    dataset = positions.map(lambda chosen: (x[chosen].astype(dtype), y[chosen]))
    return lambda: dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))


def row(title: str, arrays: Arrays, count: int) -> Row:
    is_text = arrays is data.token_ids
    per_record = {"tf.data, per-record parse": partial(from_records, arrays, "per record", True)}
    batch_parsing = {
        "tf.data, batch parse, one reader": partial(from_records, arrays, "batch", True),
        "tf.data, batch parse, AUTOTUNE reads": partial(
            from_records, arrays, "parallel reads", True
        ),
    }
    if is_text:
        per_record["tf.data, per-record parse, int64 lists"] = partial(
            from_records, arrays, "per record", False
        )
        batch_parsing["tf.data, batch parse, int64 lists"] = partial(
            from_records, arrays, "batch", False
        )
    in_memory = {
        "tf.data, .cache()": partial(from_records, arrays, "cache", True),
        "tf.data, from_tensor_slices": partial(from_memory, arrays, "slices"),
        "tf.data, shuffled range + gather": partial(from_memory, arrays, "gather"),
    }
    gather = "tf.data, NumPy permutation + gather"
    permuting = {gather: partial(from_memory, arrays, "permute")}
    if importlib.util.find_spec("grain"):
        permuting["Grain, in memory"] = partial(with_grain, arrays)
    contenders = {
        "kerasrec, cache=False": partial(ours, arrays, False),
        **per_record,
        **batch_parsing,
        "TFDS": partial(with_tfds, arrays),
        "kerasrec": partial(ours, arrays, "auto"),
        **in_memory,
        **permuting,
        "a constant batch": partial(from_memory, arrays, "constant"),
    }
    name, uncached = "Texts" if is_text else "Fashion-MNIST", "kerasrec, cache=False"
    comparisons = [
        Comparison(f"{name}, `cache=False`", uncached, [*batch_parsing, "TFDS"], is_text),
        Comparison(f"{name}, `cache=False`, against per-record parsing", uncached, [*per_record]),
        Comparison(f"{name}, later epochs", "kerasrec", [*in_memory, *permuting], is_text),
        Comparison(f"{name}, later epochs, against tf.data's shuffle", "kerasrec", [*in_memory]),
        Comparison(f"{name}, later epochs, against per-record parsing", "kerasrec", [*per_record]),
        Comparison(f"{name}, later epochs, against the limit", "kerasrec", ["a constant batch"]),
    ]
    best = {"tf.data, batch parse, one reader", "tf.data, batch parse, int64 lists", gather}
    return Row(title, count, dict(contenders), comparisons, contenders.keys() - best)
