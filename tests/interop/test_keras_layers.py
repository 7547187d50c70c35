"""These fail when Keras renames the private attributes through which a layer is seeded."""

import keras
import numpy as np
import pytest

from kerasrec.interop.keras_layers import PureLayer, call_in_turn

INPUTS = {"images": np.full((1, 6, 6, 3), 100.1, np.float32)}


@pytest.mark.parametrize("is_pure", [True, False])
def test_the_seed_alone_decides_the_result(is_pure):
    pure = PureLayer(keras.layers.RandomBrightness(0.3))
    other = keras.Sequential([keras.layers.GaussianNoise(0.5)])

    def result(seed):
        outputs = pure(INPUTS, seed) if is_pure else call_in_turn(other, INPUTS, seed)
        return outputs["images"].tolist()

    assert result((1, 2)) == result((1, 2)) != result((3, 4))


def test_a_half_precision_layer_runs_in_full_precision():
    layer = keras.layers.RandomBrightness(0.0, dtype="float16")
    np.testing.assert_allclose(PureLayer(layer)(INPUTS, (1, 2))["images"], 100.1, atol=1e-3)


@pytest.mark.parametrize(("bins", "most"), [(256, 255), (16, 1)])
def test_equalization_gives_the_layers_own_pixels_without_its_slow_histogram(
    bins, most, monkeypatch
):
    layer = keras.layers.Equalization((0, most), bins)
    images = np.random.default_rng(0).normal(0.4, 0.3, (1, 30, 40, 1)).astype("float32") * most
    expected = layer(images)
    monkeypatch.setattr(type(layer), "_custom_histogram_fixed_width", None)
    np.testing.assert_array_equal(PureLayer(layer)({"images": images}, (1, 2))["images"], expected)
