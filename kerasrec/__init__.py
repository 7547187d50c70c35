"""Your dataset to Keras in one line: `model.fit(kerasrec.load("name"))`."""

from typing import TYPE_CHECKING

from kerasrec.core.errors import DataError, DataWarning, KerasrecError, OptionError
from kerasrec.core.lazy import lazy_names
from kerasrec.core.problems import Problem
from kerasrec.interop import forks as _forks  # noqa: F401  # It must see every fork.

if TYPE_CHECKING:
    from kerasrec import augment, callbacks, features, readers, records, testing
    from kerasrec.augment import image_augmentor
    from kerasrec.builders import (
        Builder,
        DetectionBuilder,
        ImageClassificationBuilder,
        ImageMultiLabelBuilder,
        ImageRegressionBuilder,
        SegmentationBuilder,
        TextClassificationBuilder,
        TextMultiLabelBuilder,
        TextRegressionBuilder,
    )
    from kerasrec.evaluation.evaluating import evaluate
    from kerasrec.evaluation.predicting import predict
    from kerasrec.info import DatasetInfo
    from kerasrec.loading import builder, combine, list_datasets, load
    from kerasrec.pipeline.preprocessor import Preprocessor
    from kerasrec.tuning.autotuning import autotune
    from kerasrec.tuning.profiling import profile
    from kerasrec.viewing.pictures import show
    from kerasrec.viewing.report import report

__version__ = "0.1.0"

__all__ = [
    "Builder",
    "DataError",
    "DataWarning",
    "DatasetInfo",
    "DetectionBuilder",
    "ImageClassificationBuilder",
    "ImageMultiLabelBuilder",
    "ImageRegressionBuilder",
    "KerasrecError",
    "OptionError",
    "Preprocessor",
    "Problem",
    "SegmentationBuilder",
    "TextClassificationBuilder",
    "TextMultiLabelBuilder",
    "TextRegressionBuilder",
    "augment",
    "autotune",
    "builder",
    "callbacks",
    "combine",
    "evaluate",
    "features",
    "image_augmentor",
    "list_datasets",
    "load",
    "predict",
    "profile",
    "readers",
    "records",
    "report",
    "show",
    "testing",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Builder": "builders",
        "DatasetInfo": "info",
        "DetectionBuilder": "builders",
        "ImageClassificationBuilder": "builders",
        "ImageMultiLabelBuilder": "builders",
        "ImageRegressionBuilder": "builders",
        "Preprocessor": "pipeline.preprocessor",
        "SegmentationBuilder": "builders",
        "TextClassificationBuilder": "builders",
        "TextMultiLabelBuilder": "builders",
        "TextRegressionBuilder": "builders",
        "autotune": "tuning.autotuning",
        "builder": "loading",
        "combine": "loading",
        "evaluate": "evaluation.evaluating",
        "image_augmentor": "augment",
        "list_datasets": "loading",
        "load": "loading",
        "predict": "evaluation.predicting",
        "profile": "tuning.profiling",
        "report": "viewing.report",
        "show": "viewing.pictures",
    },
)
