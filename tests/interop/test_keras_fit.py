"""These fail when Keras changes the insides of `fit` that we rely on."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrec.interop import keras_fit
from tests.fresh_process import result_of


def unbuilt_model():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def ones():
    return tf.data.Dataset.from_tensors((np.ones((2, 3), "float32"), np.ones((2, 1), "float32")))


def test_a_callback_sees_the_data_builds_the_model_and_moves_the_epoch():
    model, dataset, seen = unbuilt_model(), ones(), []

    def begin(_):
        seen.append(keras_fit.input_of_fit(None) is dataset)
        keras_fit.build_for(model, dataset.element_spec)
        seen.append(model.built and model.optimizer.built)
        keras_fit.start_fit_at(model, 2)

    callback = keras.callbacks.LambdaCallback(on_train_begin=begin)
    history = model.fit(dataset, epochs=4, callbacks=[callback], verbose=0, shuffle=False)
    assert (seen, history.epoch) == ([True, True], [2, 3])
    assert keras_fit.input_of_fit("no fit") == "no fit"


def replicas_that_a_dataset_sees():
    if keras.backend.backend() == "jax":
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        model = unbuilt_model()
    else:
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = unbuilt_model()
    seen = []

    def look():
        seen.append(keras_fit.replicas_in_use(training=False).number)
        return True

    dataset = ones().filter(lambda *_: tf.reshape(tf.numpy_function(look, [], tf.bool), []))
    list(dataset)
    alone = seen.pop()
    model.evaluate(dataset, verbose=0)
    return [alone, max(seen)]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_dataset_sees_the_devices_of_the_model_that_reads_it(backend):
    assert result_of(replicas_that_a_dataset_sees, backend=backend, cpus=2) == [1, 2]
