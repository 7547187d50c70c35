"""Helpers for the tests of URLs."""

import contextlib

import pytest
from PIL import Image

from kerasrec.core import credentials, file_systems


@contextlib.contextmanager
def forgetting_access():
    """Starts with no remembered `storage_options`, and leaves none behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_systems, "_options", {})
        patch.setattr(file_systems, "_logins", {})
        patch.setattr(credentials, "_secrets", set())
        yield


def paint_classes(folder, count):
    """The red of image n is 10 n, as far as a byte goes."""
    for number in range(count):
        path = folder / ("cat", "dog")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (10 * number % 256, number, 0)).save(path)
