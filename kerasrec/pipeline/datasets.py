"""From a split and keywords to finished `tf.data` datasets."""

import random
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from kerasrec.augment.specs import implied_options, parse_steps
from kerasrec.core.errors import OptionError
from kerasrec.core.machine import usable_cores
from kerasrec.core.pipeline_options import PipelineOptions, Preset
from kerasrec.core.splits import TRAIN
from kerasrec.core.validation import validated
from kerasrec.features.reading import StoreReader
from kerasrec.features.schema import KINDS
from kerasrec.interop.keras_fit import is_fit_with_class_weights, is_misread_by_running_model
from kerasrec.interop.tf_options import leave_gpus_to_keras, without_tuning_thread
from kerasrec.interop.tf_quick_start import as_written
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline import devices
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.indexed import indexed_batches
from kerasrec.pipeline.modes import choose_mode
from kerasrec.pipeline.proportions import check_balance, proportions_of
from kerasrec.pipeline.sampler import Sampler, Selection, select
from kerasrec.pipeline.service import service_batches
from kerasrec.pipeline.streamed import streamed_batches

_SMALLEST_BUFFER_BUDGET = 64 << 20
_KERAS_SHUFFLE_WARNING = "`shuffle=True` was passed, but .* provided as a tf.data.Dataset"


def datasets_for(
    reader: StoreReader, split: Any, preset: Preset, keywords: Mapping[str, Any]
) -> Any:
    """One dataset, or a list of them for a list of splits."""
    split = split if split is not None else preset.split
    if isinstance(split, list | tuple):
        pipelines = [
            pipeline_for(reader, each, preset, keywords, place) for place, each in enumerate(split)
        ]
        return [dataset_of(pipeline) for pipeline in pipelines]
    return dataset_of(pipeline_for(reader, split, preset, keywords))


def pipeline_for(
    reader: StoreReader,
    split: Any,
    preset: Preset,
    keywords: Mapping[str, Any],
    place: int | None = None,
) -> Pipeline:
    """Fills in every default. `place` is the split's position if it was given in a list."""
    leave_gpus_to_keras()
    reader.store.check_sizes()
    selection = select(reader.store, split)
    given = {**preset.for_split(selection.splits[0]), **keywords}
    for name in ("augment", "preprocess"):
        given[name] = parse_steps(given.get(name), name)
    _check_options_apply(reader, given)
    # Steps that only the train split has still decide the shape of every split.
    train_steps = parse_steps({**preset.for_split(TRAIN), **keywords}.get("augment"), "augment")
    implied = implied_options([*(given["augment"] or train_steps), *given["preprocess"]])
    options = validated(PipelineOptions, implied | given)

    check_balance(reader, options)
    if options.training is None:
        options.training = _is_training(split, selection, place)
    if options.shuffle is None:
        options.shuffle = options.training
    if seed_was_drawn := options.seed is None:
        if options.shuffle and options.shard and options.shard[1] > 1:
            raise OptionError(
                "`shard` with `shuffle` needs `seed`: workers get disjoint parts only if all of "
                "them shuffle alike. Pass the same seed on each."
            )
        # `keras.utils.set_random_seed` seeds this generator, whatever the back end.
        options.seed = random.getrandbits(63)
    options.data_format = options.data_format or keras.config.image_data_format()
    choose_mode(reader.store, options)
    devices.choose_drop_remainder(options, len(selection.numbers))
    with once_for(reader.store.path):
        proportions = proportions_of(reader, selection.numbers, options)
        pipeline = Pipeline(reader, selection.numbers, options, proportions)
    pipeline.sampler.seed_was_drawn = seed_was_drawn
    if preset.per_split:
        plain = {**keywords, "training": False, "balance": False, "seed": 0}
        pipeline.for_split = lambda name: pipeline_for(reader, name, preset, plain)
    devices.check_replicas(pipeline.sampler, options)
    pipeline.clock.before_pass = lambda: _follow_running_model(pipeline.sampler, options)
    return pipeline


def _follow_running_model(sampler: Sampler, options: PipelineOptions) -> None:
    devices.follow_running_model(sampler, options)
    if options.balance and options.training and is_fit_with_class_weights():
        with once_for(f"balance {sampler.seed}"):
            warn(
                "`fit` has a `class_weight`, and its dataset has balance=True, which already draws "
                "the classes equally often. `info.class_weights` would favour the rare ones twice."
            )
    if options.input_format == "dict" and is_misread_by_running_model("segment_ids"):
        raise OptionError(
            f"This model takes no `segment_ids`, and Keras {keras.__version__} would feed them to "
            'it in place of `token_ids`. Load the data with input_format="dict_without_segments".'
        )


def dataset_of(pipeline: Pipeline) -> tf.data.Dataset:
    options = pipeline.options
    from_store = streamed_batches if options.streaming else indexed_batches
    dataset = pipeline.loader.batched(
        service_batches(pipeline) if options.service else from_store(pipeline)
    )
    dataset = _with_length(
        dataset, pipeline.sampler.steps * options.repeat if options.repeat else None
    )
    if options.prefetch != 0:
        dataset = dataset.prefetch(options.prefetch or tf.data.AUTOTUNE)
    dataset = devices.placed(dataset.with_options(_tuning(pipeline)), options)
    if options.shuffle:
        # `fit` gives this for every dataset, and asks for the very shuffle that has been done.
        warnings.filterwarnings("ignore", _KERAS_SHUFFLE_WARNING, UserWarning, r"keras\.")
    dataset._kerasrec_pipeline = pipeline
    weakref.finalize(dataset, pipeline.release).atexit = False
    return dataset


def pipeline_of(dataset: Any) -> Pipeline | None:
    """The pipeline of a dataset that `load` returned, if nothing has been applied to it since."""
    return getattr(dataset, "_kerasrec_pipeline", None)


def _is_training(split: str, selection: Selection, place: int | None) -> bool:
    if selection.slices_train and place is None:
        raise OptionError(
            f"split={split!r} is a slice of train, which may be for training or held out. Pass "
            "training=True or training=False, or ask for both at once: "
            'split=["train[:80%]", "train[80%:]"].'
        )
    return TRAIN in selection.splits and not place


def _check_options_apply(reader: StoreReader, given: Mapping[str, Any]) -> None:
    of_any = {name for kind in KINDS.values() for name in kind.fitted_class.options}
    own = {name for feature in reader.features for name in feature.options}
    if not any("input_format" in f.options for f in reader.features if not f.entry.is_target):
        own.discard("input_format")
    for name in sorted((of_any - own) & given.keys()):
        if given[name] not in (None, PipelineOptions.model_fields[name].default):
            raise OptionError(f"`{name}` does not apply to {reader.subject}. Leave it out.")


def _with_length(dataset: tf.data.Dataset, steps: int | None) -> tf.data.Dataset:
    """Gives `len`. `assert_cardinality` would refuse the shorter first pass of a resumed run."""

    def zeros(size: tf.Tensor) -> Any:
        def like(spec: tf.TensorSpec) -> tf.Tensor:
            return tf.ensure_shape(tf.zeros([size] * len(spec.shape), spec.dtype), spec.shape)

        return tf.nest.map_structure(like, dataset.element_spec)

    # Repeating nothing ends at once, but counts as endless; a part of that has a known length.
    nothing = tf.data.Dataset.range(0).map(as_written(zeros)).filter(as_written(lambda *_: True))
    return dataset.concatenate(nothing.repeat()).take(-1 if steps is None else steps)


def _tuning(pipeline: Pipeline) -> tf.data.Options:
    threads = pipeline.options.parallelism or usable_cores()
    if pipeline.store.is_remote:
        # Some only wait for the server.
        threads = max(threads + 1, pipeline.loader.calls)
    options = without_tuning_thread()
    # Callbacks block their threads, and must not take those that run the model.
    options.threading.private_threadpool_size = threads
    in_flight = 3 * (threads + 1) * pipeline.sampler.batch_size * pipeline.example_bytes
    options.autotune.ram_budget = max(in_flight, _SMALLEST_BUFFER_BUDGET)
    # Starting threads with the iterator would use up an epoch for each one that Keras discards.
    options.experimental_warm_start = False
    options.experimental_distribute.auto_shard_policy = devices.shard_policy(pipeline.options)
    return options
