"""Calls a Keras layer so that its result depends on a given seed alone, from any thread."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrec.interop.tf_options import leave_gpus_to_keras

Arrays = dict[str, np.ndarray]
Seed = tuple[int, int]

_lock = threading.RLock()


class PureLayer:
    """One of Keras's own image layers, run by TensorFlow whatever the back end.

    It runs as one graph for all sizes, which is fast and frees the GIL. The few layers that need
    a known size run op by op instead.
    """

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._functions: dict[Any, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_functions": {}}

    def __call__(self, inputs: Arrays, seed: Seed) -> Arrays:
        import tensorflow as tf

        leave_gpus_to_keras()
        needs_size = self._would_overrun(inputs["images"].shape)
        key = (*inputs, inputs["images"].shape[-1], needs_size)
        # The default executor would wait for the very threads from which tf.data calls this.
        with tf.device("CPU"), tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            with _lock:
                if key not in self._functions:
                    self._functions[key] = self._compile(inputs, needs_size)
            tensors = {name: tf.constant(value) for name, value in inputs.items()}
            outputs = self._functions[key](tensors, tf.constant(seed, tf.int32))
        return {name: np.asarray(value) for name, value in outputs.items()}

    def _would_overrun(self, shape: tuple[int, ...]) -> bool:
        """A traced `CenterCrop` cannot tell that an image is too small, and keeps only its edge."""
        layer = self._layer
        if type(layer).__name__ != "CenterCrop":
            return False
        height, width = shape[2:] if layer.data_format == "channels_first" else shape[1:3]
        return height < layer.height or width < layer.width

    def _compile(self, inputs: Arrays, needs_size: bool) -> Callable[..., Any]:
        import keras
        import tensorflow as tf

        class Seeds(keras.random.SeedGenerator):
            def __init__(self, seed: Any) -> None:
                self.seed, self.draws = seed, 0

            def next(self, ordered: bool = True) -> Any:
                self.draws += 1
                return self.seed + tf.constant([0, self.draws])

        def call(tensors: dict[str, Any], seed: Any) -> Any:
            has_map = len(tensors) > 1
            layer = _private_copy(self._layer, Seeds(seed), has_map)
            if has_map:
                return type(layer).call(layer, dict(tensors), training=True)
            return {"images": type(layer).call(layer, tensors["images"], training=True)}

        if needs_size:
            return call
        specs = {name: tf.TensorSpec((1, None, None, x.shape[-1])) for name, x in inputs.items()}
        try:
            traced = tf.function(call, autograph=False)
            return traced.get_concrete_function(specs, tf.TensorSpec((2,), tf.int32))
        except (TypeError, ValueError):
            return call


def _private_copy(layer: Any, seeds: Any, has_boxes: bool) -> Any:
    """Copies attributes, since not every layer can be rebuilt from its own config."""
    import keras

    copy = object.__new__(type(layer))
    settings = vars(copy)
    for name, value in vars(layer).items():
        nested = isinstance(value, keras.Layer)
        settings[name] = _private_copy(value, seeds, has_boxes) if nested else value
    settings.update(
        backend=type(layer.backend)("tensorflow"),
        generator=seeds,
        _get_seed_generator=lambda backend=None: seeds,
        # Half precision would round the map of coordinates.
        _dtype_policy=keras.DTypePolicy("float32"),
    )
    if has_boxes and "fill_mode" in settings:
        # Reflected objects would have no boxes.
        settings["fill_mode"] = "constant"
    if isinstance(layer, keras.layers.Equalization):
        settings["_custom_histogram_fixed_width"] = _histogram
    return copy


def _histogram(values: Any, value_range: tuple[int, int], nbins: int) -> Any:
    """Keras's own makes a pass over the image for each bin, and takes seconds to trace."""
    import tensorflow as tf

    least, most = value_range
    scaled = (tf.cast(values, tf.float32) - least) * (nbins - 1) / (most - least)
    bins = tf.clip_by_value(tf.cast(scaled, tf.int32), 0, nbins - 1)
    return tf.math.bincount(tf.reshape(bins, [-1]), minlength=nbins, maxlength=nbins)


def call_in_turn(layer: Any, inputs: Arrays, seed: Seed) -> Arrays:
    """Any other layer may hold weights or Python state, so it is called itself, under a lock."""
    import keras

    with _lock:
        generators = [each for part in layer._flatten_layers() for each in part._seed_generators]
        for index, generator in enumerate(generators):
            generator.state.assign(np.array([seed[0] ^ index, seed[1]], generator.state.dtype))
            # On PyTorch, a `Dropout` that was given no seed would draw from the global generator.
            if generator._initial_seed is None:
                generator._initial_seed = 0
        if len(inputs) > 1:
            outputs = layer(dict(inputs), training=True)
        else:
            outputs = {"images": layer(inputs["images"], training=True)}
    return {name: keras.ops.convert_to_numpy(value) for name, value in outputs.items()}
