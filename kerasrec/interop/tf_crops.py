"""TensorFlow's cropping JPEG decoder, called beneath its Python wrappers.

It skips the rows above a crop and the columns beside it. The wrappers hold the GIL for long, so
this uses the private names that they use themselves.
"""

import functools
from collections.abc import Callable

import numpy as np
import simplejpeg

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"

# Takes a JPEG, the crop's top, left, height and width, and the number of channels.
CropDecoder = Callable[[bytes, tuple[int, int, int, int], int], np.ndarray]


@functools.cache
def crop_decoder() -> CropDecoder | None:
    """None if this TensorFlow has changed those names, which then costs only time."""
    try:
        from tensorflow.python import pywrap_tfe
        from tensorflow.python.eager.context import context
        from tensorflow.python.framework.ops import EagerTensor

        def decode(data: bytes, window: tuple[int, int, int, int], channels: int) -> np.ndarray:
            # TensorFlow converts a long string several times faster if it comes in an array.
            jpeg = EagerTensor(np.array(data, object), _CPU)
            inputs = [jpeg, EagerTensor(np.array(window, np.int32), _CPU)]
            settings = ("channels", channels, "dct_method", "INTEGER_ACCURATE")
            (pixels,) = pywrap_tfe.TFE_Py_Execute(
                context()._handle, _CPU, "DecodeAndCropJpeg", inputs, settings, 1
            )
            return np.asarray(memoryview(pixels))

        context().ensure_initialized()
        decode(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8)), (0, 0, 1, 1), 3)
    except Exception:
        return None
    return decode
