"""How Keras divides batches among devices and processes, seen from any thread.

A scope belongs to its thread, a pass starts in one of TensorFlow's, and Keras tells a dataset
nothing. So a pass learns who reads it by looking at what the other threads are running.
"""

import gc
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple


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


def of_distribution(distribution: Any) -> Replicas:
    """The replicas of a `keras.distribution` on JAX, or of none."""
    if distribution is None:
        return Replicas()
    mesh = distribution.device_mesh
    number = mesh.shape[list(mesh.axis_names).index(distribution.batch_dim_name)]
    processes = sys.modules["jax"].process_count()
    if processes > 1 and distribution.auto_shard_dataset:
        return Replicas(number, processes, is_jax=True, auto_shard=True)
    return Replicas(max(number // processes, 1), processes, is_jax=True)


def keras_calls(*names: str) -> Iterator[FrameType]:
    """The calls of Keras's functions with these names that are under way in any thread."""
    for innermost in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(innermost):
            module = frame.f_globals.get("__name__", "")
            if frame.f_code.co_name in names and module.startswith("keras."):
                yield frame


def awaited_on_jax() -> Any:
    """The dataset whose next batch `fit`, `evaluate` or `predict` is waiting for on JAX, if any."""
    for frame in keras_calls("get_jax_iterator"):
        if (dataset := getattr(frame.f_locals.get("self"), "_dataset", None)) is not None:
            return dataset
    return None


def distribution_of_any_thread() -> Any:
    """What `keras.distribution.distribution()` gives in the thread that set one."""
    # Keras keeps it in a `threading.local`, and from 3.16 on no waiting call holds it. Only the
    # garbage collector lists such an object's attributes for every thread: as a dict of dicts.
    state = sys.modules.get("keras.src.backend.common.global_state")
    for held in gc.get_referents(getattr(state, "GLOBAL_STATE_TRACKER", None)):
        for attributes in list(held.values()) if isinstance(held, dict) else ():
            if isinstance(attributes, dict) and attributes.get("distribution") is not None:
                return attributes["distribution"]
    return None
