"""What was fitted to a dataset, as one value that serves new inputs as well as the pipeline."""

import functools
from collections.abc import Mapping
from typing import Any

from kerasrec.core.errors import OptionError, brief
from kerasrec.pipeline.batch_maker import BatchMaker
from kerasrec.pipeline.raw_batches import RawBatcher


class Preprocessor(BatchMaker):
    """The classes, vocabulary, image size and preprocessing of a dataset."""

    details: Mapping[str, Any] = {}

    @functools.cached_property
    def _raw(self) -> RawBatcher:
        return RawBatcher(self)


def preprocessor_of(like: Any) -> Preprocessor:
    """The validation form of whatever `like=` may be."""
    if isinstance(like, Preprocessor):
        return like
    pipeline = getattr(like, "_kerasrec_pipeline", None)
    if pipeline is None:
        raise OptionError(
            "`like` is a Preprocessor, its file, or a dataset from `load`. "
            f"Received: {brief(like)}."
        )
    options = pipeline.options.model_copy(update={"training": False})
    made = Preprocessor(pipeline.reader.features, options)
    made.details = pipeline.reader.store.manifest.details
    return made


def raw_batcher(preprocessor: Preprocessor) -> RawBatcher:
    return preprocessor._raw
