import numpy as np
import pytest
import tensorflow as tf

from kerasrec.datasets.record_values import packed_keys, unpack

DTYPES = ["bool", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_serialised_tensor_comes_back_as_tensorflow_wrote_it(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    features = {"x": [tf.io.serialize_tensor(array).numpy()]}
    unpack(features, packed_keys([features]))
    np.testing.assert_array_equal(features["x"], array, strict=True)


def test_tensors_that_do_not_hold_their_real_numbers_are_left_alone():
    features = {
        "text": [tf.io.serialize_tensor(["a", "b"]).numpy()],
        "complex": [tf.io.serialize_tensor([1j]).numpy()],
        "claimed": [tf.make_tensor_proto(1.0, shape=[10**5, 10**5]).SerializeToString()],
    }
    assert packed_keys([features]) == []
