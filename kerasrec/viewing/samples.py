"""Makes examples as a pipeline does, and reads them back into pictures, tokens and class names."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays, Fitted, strings
from kerasrec.features.reading import StoreReader, example_maker, parse_example
from kerasrec.features.sample import Sample
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.loader import Loader
from kerasrec.viewing.overview import revealing_options

_BYTES_AT_ONCE = 16 << 20
_LARGEST_SIDE = 448

Row = dict[str, Any]


def first_rows(pipeline: Pipeline, count: int) -> tuple[list[Row], np.ndarray]:
    """The examples with which the next pass begins, and the numbers of their records.

    The sampler is asked, and not the dataset, whose batches do not say which records they hold.
    """
    (first, step), sampler = pipeline.clock.start_pass(), pipeline.sampler
    rows: list[Row] = []
    numbers: list[int] = []
    for epoch in range(first, first + (pipeline.options.repeat or count)):
        positions = sampler.batches(epoch, step, sampler.steps)[: count - len(rows)]
        rows += (row for _, some in _rows_at(pipeline, positions, epoch) for row in some)
        numbers += pipeline.numbers[positions].tolist()
        step = 0
    return rows, np.array(numbers, np.int64)


def samples_at(pipeline: Pipeline, positions: np.ndarray) -> Iterator[Sample]:
    """These positions of a pipeline in its first epoch, with few of them in memory at once."""
    for numbers, rows in _rows_at(pipeline, positions, pipeline.options.initial_epoch):
        yield from samples_of(pipeline.loader, rows, numbers)


def _rows_at(
    pipeline: Pipeline, positions: np.ndarray, epoch: int
) -> Iterator[tuple[np.ndarray, list[Row]]]:
    """A few at a time: their records' numbers, and what the model gets, by feature."""
    count = max(_BYTES_AT_ONCE // pipeline.example_bytes, 1)
    for start in range(0, len(positions), count):
        some = positions[start : start + count]
        numbers, loader = pipeline.numbers[some], pipeline.loader
        yield numbers, _rows(loader, loader.load(some, pipeline.seeds(epoch, numbers)))


def _rows(loader: Loader, arrays: Arrays) -> list[Row]:
    import tensorflow as tf

    with tf.device("/CPU:0"):
        batch = loader.element({name: tf.constant(each) for name, each in arrays.items()})
    columns = [tensor.numpy() for tensor in tf.nest.flatten(batch)]
    rows = (tf.nest.pack_sequence_as(batch, row) for row in zip(*columns, strict=True))
    return [*map(loader.preprocessor.unpacked, rows)]


def samples_of(
    loader: Loader, rows: Sequence[Row], numbers: np.ndarray, with_targets: bool = True
) -> list[Sample]:
    """`rows` are what the loader made of the records with these numbers."""
    samples = [*map(Sample, ids_and_texts(loader.reader, numbers))]
    batchers = loader.preprocessor.batchers if rows else []
    for batcher in sorted(batchers, key=lambda b: (not b.feature.is_image, b.feature.is_flat)):
        if with_targets or not batcher.feature.entry.is_target:
            batcher.show([row[batcher.name] for row in rows], samples)
    return samples


def ids_and_texts(reader: StoreReader, numbers: np.ndarray) -> Iterator[dict[str, Any]]:
    texts = [each for each in reader.features if each.is_text]
    spec = strings("id") | {key: kind for each in texts for key, kind in each.spec().items()}
    for parsed in parsed_blocks(reader, numbers, spec):
        stored = example_maker(parsed, (each.getters(parsed) for each in texts))
        yield from map(stored, range(len(parsed["id"])))


def stored_sample(
    reader: StoreReader, number: int, with_targets: bool = True
) -> tuple[Sample, tuple[int, ...]]:
    """A record with no step applied and in its own proportions, and its first image's size."""
    numbers, image = np.array([number]), reader.features[0].image
    options = revealing_options(reader) if with_targets else {}
    options |= {"augment": [], "preprocess": [], "cache": False}
    size: tuple[int, ...] = ()
    if image and not image.is_flat:
        (parsed,) = parsed_blocks(reader, numbers, image.spec())
        size = tuple(parsed[f"{image.prefix}shape"][0, :2].tolist())
        scale = min(_LARGEST_SIDE / max(size), 1)
        options |= {"image_size": [max(round(n * scale), 1) for n in size], "resize": "stretch"}
    loader = Loader(reader, numbers, PipelineOptions(training=False, **options))
    # Not by `load`, which would trace a parser for this one record.
    arrays = loader.finished(loader.convert(reader.fetch(numbers, loader.parse), None))
    return samples_of(loader, _rows(loader, arrays), numbers, with_targets)[0], size


def parsed_blocks(reader: StoreReader, numbers: np.ndarray, spec: Any) -> Iterator[Arrays]:
    """Some keys of these records, a few megabytes of records at a time."""
    for block in reader.store.blocks(numbers):
        yield reader.fetch(block, lambda records: parse_example(records, spec))


def covering(
    pipeline: Pipeline, wanted: dict[Fitted, set[int]], fewest: int, most: int
) -> np.ndarray:
    """Random positions of a pipeline, whose examples have every wanted class between them.

    Each class that they have is taken out of `wanted`. Reading ends once none is left, so only a
    very rare class has all the records read.
    """
    order = np.random.default_rng(pipeline.sampler.seed).permutation(len(pipeline.numbers))
    classes = enumerate(class_ids(pipeline.reader, list(wanted), pipeline.numbers[order]))
    chosen: list[int] = []
    while len(chosen) < most and any(wanted.values()) and (found := next(classes, None)):
        place, own = found
        if any(not left.isdisjoint(ids) for left, ids in zip(wanted.values(), own, strict=True)):
            chosen.append(place)
            for left, ids in zip(wanted.values(), own, strict=True):
                left.difference_update(ids)
    spare = [place for place in range(min(fewest, len(order))) if place not in chosen]
    return order[[*chosen, *spare[: max(fewest - len(chosen), 0)]]]


def class_ids(
    reader: StoreReader, features: list[Fitted], numbers: np.ndarray
) -> Iterator[list[list[int]]]:
    """For each of these records, the ids of the classes that it has in each feature."""
    for parsed in map(reader.whole, reader.store.blocks(numbers)):
        # Objects have their labels beside them. Any other value with classes is made of ids.
        by_key = [(each.name, each.getters(parsed)) for each in features]
        getters = [own.get("labels", own[name]) for name, own in by_key]
        for position in range(len(parsed["id"])):
            values = (get(position) for get in getters)
            yield [[v] if type(v) is int else np.unique(v).tolist() for v in values]
