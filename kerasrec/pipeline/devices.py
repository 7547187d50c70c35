"""The devices that batches are divided among or prefetched onto."""

import keras
import tensorflow as tf

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.interop.keras_fit import Replicas, replicas_in_scope, replicas_in_use
from kerasrec.interop.tf_datasets import Placed
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline.sampler import Sampler

# A device's memory is scarce, and two batches are enough to hide the copy.
_BATCHES_ON_DEVICE = 2
# What stands for a missing `seed` where all processes must make the same batches.
_COMMON_SEED = 0


def usable_gpus() -> list[str]:
    """The GPUs that `device=` accepts here and now, such as ["GPU:0"]."""
    return [] if _against_placing() else [name for name in _names() if name.startswith("GPU:")]


def choose_drop_remainder(options: PipelineOptions, count: int) -> None:
    """Keras shards only batches whose size is in their spec, which "auto" gives where it may."""
    is_free = options.training or not count % options.batch_size
    if options.drop_remainder == "auto" and is_free and replicas_in_scope().auto_shard:
        options.drop_remainder = True


def last_batch_multiple(options: PipelineOptions) -> int:
    """What the size of the last batch must be a multiple of."""
    if options.drop_remainder == "auto":
        return replicas_in_scope().number if options.training else 1
    return options.batch_size if options.drop_remainder else 1


def check_replicas(sampler: Sampler, options: PipelineOptions) -> None:
    """Explains, when loading, what the strategy or distribution in scope would fail on."""
    replicas = replicas_in_scope()
    if replicas.auto_shard:
        _suit_auto_shard(sampler, options)
        if options.drop_remainder is not True:
            warn(
                "Keras shares a dataset among processes only if all its batches are full. Pass "
                "drop_remainder=True, or pass `shard` and make the distribution with "
                "auto_shard_dataset=False."
            )
            return
    is_tf_cluster = replicas.processes > 1 and not replicas.is_jax
    if is_tf_cluster and not options.shard and options.shuffle and sampler.seed_was_drawn:
        warn(
            "Workers that shuffle with different seeds repeat some examples and miss others. Pass "
            "the same `seed` on each, and `shard=(index, count)` so that each decodes only its own."
        )
    # `distribute_datasets_from_function` gives each replica whole batches of a worker's shard.
    if (replicas.is_jax or not options.shard) and (fault := _fault(sampler, options, replicas)):
        if options.drop_remainder is not False:
            raise OptionError(fault)
        warn(fault)


def follow_running_model(sampler: Sampler, options: PipelineOptions) -> None:
    """Suits a pass to the model that reads it, which was perhaps unknown when loading."""
    replicas = replicas_in_use(bool(options.training))
    if replicas.auto_shard:
        _suit_auto_shard(sampler, options)
    if options.drop_remainder is False:
        return
    if fault := _fault(sampler, options, replicas):
        raise OptionError(fault)
    if options.training:
        sampler.divide_last_batch(replicas.number, alike=replicas.is_jax and replicas.processes > 1)


def shard_policy(options: PipelineOptions) -> tf.data.experimental.AutoShardPolicy:
    """Keeps `tf.distribute` from sharding a shard, and from looking for files to share out."""
    policies = tf.data.experimental.AutoShardPolicy
    return policies.OFF if options.shard else policies.DATA


def placed(dataset: tf.data.Dataset, options: PipelineOptions) -> tf.data.Dataset:
    """The dataset, prefetched onto `options.device` if that is set."""
    if options.device is None:
        return dataset
    name = options.device.upper().rpartition("/")[2].removeprefix("DEVICE:")
    name = name if ":" in name else f"{name}:0"
    reason = _against_placing()
    if not reason and name not in _names():
        reason = f"TensorFlow has no such device, only {listed(_names())}"
    if not reason and any(s.dtype == tf.string for s in tf.nest.flatten(dataset.element_spec)):
        reason = "these batches hold strings, which stay in the host's memory"
    if reason:
        raise OptionError(
            f"device={brief(options.device)} cannot be used: {reason}. Leave `device` out."
        )
    return Placed(dataset, f"/device:{name}", options.prefetch or _BATCHES_ON_DEVICE)


def _names() -> list[str]:
    return [each.name.rpartition("device:")[2] for each in tf.config.list_logical_devices()]


def _against_placing() -> str | None:
    if keras.backend.backend() != "tensorflow":
        return f"the {keras.backend.backend()} back end takes each batch through the host's memory"
    if tf.distribute.has_strategy():
        return "a distribution strategy prefetches onto its own devices"
    return None


def _suit_auto_shard(sampler: Sampler, options: PipelineOptions) -> None:
    """Each process keeps its part of every batch, so all of them must make the same batches."""
    if options.shard:
        raise OptionError(
            "Keras would shard this dataset again after `shard`. Make the distribution with "
            "auto_shard_dataset=False."
        )
    if options.service and options.shuffle:
        raise OptionError(
            "A `service` gives each process another order, so Keras's sharding would repeat some "
            "examples and miss others. Pass `shard` and `seed`, and make the distribution with "
            "auto_shard_dataset=False."
        )
    if sampler.seed_was_drawn and sampler.seed != _COMMON_SEED:
        sampler.reseed(_COMMON_SEED)


def _fault(sampler: Sampler, options: PipelineOptions, replicas: Replicas) -> str | None:
    """Why the replicas cannot share these batches, with the remedy."""
    number, size, last = replicas.number, sampler.batch_size, sampler.size % sampler.batch_size
    if size % number:
        return (
            f"batch_size={size} cannot be divided among {number} devices. Use a multiple of "
            f"{number}, such as {size - size % number + number}."
        )
    if not last % number or (options.training and options.drop_remainder == "auto"):
        return None
    if options.training and not replicas.is_jax and last < number:
        return (
            f"The last batch of {last} leaves some of the {number} devices with no example, which "
            'can turn weights into NaN. Pass drop_remainder="auto".'
        )
    if replicas.is_jax or sampler.steps == 1:
        remedy = (
            'Pass drop_remainder="auto"'
            if options.training
            else f"Pass drop_remainder=True to leave it out, slice the split to a multiple of "
            f"{number} examples, or load and evaluate it on one device"
        )
        return f"The last batch of {last} cannot be divided among {number} devices. {remedy}."
    return None
