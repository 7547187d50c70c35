"""Your dataset to Keras in one line: `model.fit(kerasrec.load("name"))`."""

from typing import TYPE_CHECKING

from kerasrec.core import forks as _forks  # noqa: F401  # It must see every fork.
from kerasrec.core.errors import DataWarning, KerasrecError
from kerasrec.core.lazy import lazy_names

if TYPE_CHECKING:
    from kerasrec import augment, callbacks, readers, records, testing
    from kerasrec.augment import image_augmentor
    from kerasrec.builders import (
        DetectionBuilder,
        ImageClassificationBuilder,
        TextClassificationBuilder,
    )
    from kerasrec.loading import builder, list_datasets, load
    from kerasrec.tuning.autotuning import autotune
    from kerasrec.tuning.profiling import profile
    from kerasrec.viewing.pictures import show

__version__ = "0.1.0"

__all__ = [
    "DataWarning",
    "DetectionBuilder",
    "ImageClassificationBuilder",
    "KerasrecError",
    "TextClassificationBuilder",
    "augment",
    "autotune",
    "builder",
    "callbacks",
    "image_augmentor",
    "list_datasets",
    "load",
    "profile",
    "readers",
    "records",
    "show",
    "testing",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "DetectionBuilder": "builders",
        "ImageClassificationBuilder": "builders",
        "TextClassificationBuilder": "builders",
        "autotune": "tuning.autotuning",
        "builder": "loading",
        "image_augmentor": "augment",
        "list_datasets": "loading",
        "load": "loading",
        "profile": "tuning.profiling",
        "show": "viewing.pictures",
    },
)
