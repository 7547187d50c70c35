"""What kerasrec tells TensorFlow, and what every dataset that it makes tells tf.data."""

import contextlib
import functools
from typing import Any


@functools.cache
def leave_gpus_to_keras() -> None:
    """Hides the GPUs from TensorFlow if Keras runs on another back end. Call it before any op.

    Keras only makes TensorFlow take memory as it goes. It would still open every GPU at its first
    op, put ops there, and never give back what they took. Whatever the user has set up stays.
    """
    # TensorFlow imports Keras itself, so asking for the back end fixes nothing earlier.
    import keras
    import tensorflow as tf

    if keras.config.backend() == "tensorflow":
        return
    # Unlike listing logical devices, none of these calls starts TensorFlow.
    gpus = tf.config.list_physical_devices("GPU")
    is_configured = tf.config.get_visible_devices("GPU") != gpus or any(
        tf.config.experimental.get_memory_growth(gpu) is not None
        or tf.config.get_logical_device_configuration(gpu)
        for gpu in gpus
    )
    if gpus and not is_configured:
        # It is refused once TensorFlow has started.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")


def without_tuning_thread() -> Any:
    """`tf.data.Options` under which `prefetch(AUTOTUNE)` still deepens itself as needed.

    The thread cannot see what Python callbacks cost. And it often misses the end of an iterator,
    which then waits out its sleep: as long again as the epoch took, up to a minute.
    """
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return options
