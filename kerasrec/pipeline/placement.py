"""A dataset whose batches wait on a device."""

from typing import Any

import tensorflow as tf

from kerasrec.interop.tf_options import without_tuning_thread


class Placed(tf.data.Dataset):
    """Iterates on the device, and is the host's dataset for every other purpose.

    What `prefetch_to_device` returns has no length, and can be neither transformed nor given to a
    strategy. This can. It stays on the device through `map` and `prefetch`, which are what Keras
    applies for `class_weight`.
    """

    def __init__(self, host: tf.data.Dataset, device: str, depth: int) -> None:
        self._host, self._device, self._depth = host, device, depth
        copied = host.apply(tf.data.experimental.prefetch_to_device(device, depth))
        # The copy is a new pipeline that calls the host's, and inherits none of its options.
        self._on_device = copied.with_options(without_tuning_thread())
        super().__init__(host._variant_tensor)

    @property
    def element_spec(self) -> Any:
        return self._host.element_spec

    def __iter__(self) -> Any:
        return iter(self._on_device)

    def map(self, *args: Any, **kwargs: Any) -> "Placed":
        return Placed(super().map(*args, **kwargs), self._device, self._depth)

    def prefetch(self, *args: Any, **kwargs: Any) -> "Placed":
        return Placed(super().prefetch(*args, **kwargs), self._device, self._depth)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._host]
