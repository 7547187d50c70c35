"""What a running `fit` tells neither its dataset nor its callbacks: its devices, data and epoch.

A scope belongs to its thread, and a pass over a dataset starts in one of TensorFlow's. So a pass
learns who reads it by looking at what the other threads are running.
"""

import contextlib
import gc
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class Replicas(NamedTuple):
    """The copies of a model that share each of this process's batches.

    Attributes:
        number: How many parts a batch is cut into.
        processes: How many processes train together.
        is_jax: JAX needs equal parts of every batch; Keras on TensorFlow, of the first.
        auto_shard: Every process makes the whole batch, and Keras keeps a part of it in each.
    """

    number: int = 1
    processes: int = 1
    is_jax: bool = False
    auto_shard: bool = False


def replicas_in_scope() -> Replicas:
    """The replicas of this thread's strategy or distribution."""
    if keras.backend.backend() == "jax":
        return _of_distribution(keras.distribution.distribution())
    return _of_strategy(tf.distribute.get_strategy())


def replicas_in_use(training: bool) -> Replicas:
    """The replicas of the `fit`, `evaluate` or, on JAX, `predict` that reads a new pass."""
    if keras.backend.backend() == "jax":
        # Behind `repeat` and `prefetch`, a pass can start while `fit` is busy with a step.
        is_read = awaited_on_jax() is not None or (training and any(_keras_calls("fit")))
        return _of_distribution(_distribution_of_any_thread() if is_read else None)
    for frame in _keras_calls("fit", "evaluate"):
        if strategy := getattr(frame.f_locals.get("self"), "distribute_strategy", None):
            return _of_strategy(strategy)
    return Replicas()


def awaited_on_jax() -> Any:
    """The dataset whose next batch `fit`, `evaluate` or `predict` is waiting for on JAX, if any."""
    for frame in _keras_calls("get_jax_iterator"):
        if (dataset := getattr(frame.f_locals.get("self"), "_dataset", None)) is not None:
            return dataset
    return None


def is_misread_by_running_model(key: str) -> bool:
    """Whether a model is being fed a dict with this key, and would take it for another input.

    Before 3.16, Keras matches a dict to a model's inputs by the position of its sorted keys.
    """
    if tuple(map(int, keras.__version__.split(".")[:2])) >= (3, 16):
        return False
    for frame in _keras_calls("fit", "evaluate", "predict"):
        wanted = getattr(frame.f_locals.get("self"), "_inputs_struct", None)
        spec = getattr(frame.f_locals.get("x"), "element_spec", None)
        given = spec[0] if isinstance(spec, tuple) else spec
        if not (isinstance(wanted, dict) and isinstance(given, dict)):
            continue
        if key not in wanted and key in sorted(given)[: len(wanted)]:
            return True
    return False


def is_fit_with_class_weights() -> bool:
    return any(frame.f_locals.get("class_weight") for frame in _keras_calls("fit"))


def input_of_fit(default: Any) -> Any:
    """The `x` of the `fit` that this thread is running."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "fit" and isinstance(frame.f_locals.get("self"), keras.Model):
            return frame.f_locals.get("x", default)
    return default


def callbacks_of_fit(callback: Any) -> Any:
    """The `CallbackList` that is calling this callback, or None if something else is."""
    for frame, _ in traceback.walk_stack(None):
        holder = frame.f_locals.get("self")
        if isinstance(holder, keras.callbacks.CallbackList) and callback in holder.callbacks:
            return holder
    return None


def start_fit_at(model: keras.Model, epoch: int | None) -> None:
    """Overrides `initial_epoch` from `on_train_begin`, as Keras's own backup does, until None."""
    model._initial_epoch = epoch


def end_epoch_on_torch() -> None:
    """Ends this thread's epoch after the step that is under way, as the last of its steps would.

    With `steps_per_execution`, Keras on PyTorch fails in an epoch that is shorter than it expects.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "fit" and (batches := frame.f_locals.get("epoch_iterator")):
            batches.reset()
            batches._epoch_iterator = iter(())
            return


def build_for(model: keras.Model, element_spec: Any) -> None:
    """Makes all variables now. On TensorFlow, `fit` leaves this to its first step."""
    strategy = getattr(model, "distribute_strategy", None)
    with strategy.scope() if strategy else contextlib.nullcontext():
        model._symbolic_build(data_batch=element_spec)


def _of_strategy(strategy: tf.distribute.Strategy) -> Replicas:
    number = int(strategy.num_replicas_in_sync)
    is_collective = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return Replicas(number, number // len(strategy.extended.worker_devices) if is_collective else 1)


def _of_distribution(distribution: Any) -> Replicas:
    """The replicas of a `keras.distribution` on JAX, or of none."""
    if distribution is None:
        return Replicas()
    mesh = distribution.device_mesh
    number = mesh.shape[list(mesh.axis_names).index(distribution.batch_dim_name)]
    processes = sys.modules["jax"].process_count()
    if processes > 1 and distribution.auto_shard_dataset:
        return Replicas(number, processes, is_jax=True, auto_shard=True)
    return Replicas(max(number // processes, 1), processes, is_jax=True)


def _keras_calls(*names: str) -> Iterator[FrameType]:
    """The calls of Keras's functions with these names that are under way in any thread."""
    for innermost in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(innermost):
            module = frame.f_globals.get("__name__", "")
            if frame.f_code.co_name in names and module.startswith("keras."):
                yield frame


def _distribution_of_any_thread() -> Any:
    """What `keras.distribution.distribution()` gives in the thread that set one."""
    # Keras keeps it in a `threading.local`, and from 3.16 on no waiting call holds it. Only the
    # garbage collector lists such an object's attributes for every thread: as a dict of dicts.
    state = sys.modules.get("keras.src.backend.common.global_state")
    for held in gc.get_referents(getattr(state, "GLOBAL_STATE_TRACKER", None)):
        for attributes in list(held.values()) if isinstance(held, dict) else ():
            if isinstance(attributes, dict) and attributes.get("distribution") is not None:
                return attributes["distribution"]
    return None
