"""What was fitted to a dataset, as one value that serves new inputs as well as the pipeline."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from kerasrec.core.errors import DataError, OptionError, brief, listed, unknown
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.splits import TEST, TRAIN, VALIDATION
from kerasrec.features.feature import Fitted
from kerasrec.features.pins import Pin, fitted_from
from kerasrec.interop.tracebacks import public_entry
from kerasrec.interop.warning_place import once_for, warn
from kerasrec.pipeline import preprocessor_file
from kerasrec.pipeline.batch_maker import BatchMaker
from kerasrec.pipeline.raw_batches import RawBatcher

_DETAILS = ("columns", "category_ids", "_text_files")


class Preprocessor(BatchMaker):
    """The classes, vocabulary, image size and preprocessing of a dataset.

    Call it on new images or texts to prepare them exactly as the validation data was prepared.
    Get one with `Preprocessor.of(dataset)`, `save` it next to your model, and read it back with
    `Preprocessor.load`. It is safe to use from several threads.

    Args:
        features: For the pipeline's own use.
        options: For the pipeline's own use.

    Example:
        ```python
        train = kerasrec.load("topics")
        kerasrec.Preprocessor.of(train).save("topics.json")

        pre = kerasrec.Preprocessor.load("topics.json")
        token_ids = pre(["The match ended in a draw"])
        print(pre.class_names)
        ```
    """

    def __init__(self, features: Sequence[Fitted], options: PipelineOptions | None = None) -> None:
        if options is None:
            raise OptionError("Use `Preprocessor.of(dataset)` or `Preprocessor.load(path)`.")
        super().__init__(features, options)
        self.details: Mapping[str, Any] = {}

    @classmethod
    @public_entry
    def of(cls, dataset: Any) -> "Preprocessor":
        """Returns a dataset's preprocessing, without its augmentation.

        Args:
            dataset: Any dataset from `load`, even a shuffled and augmented one, or a builder.

        Returns:
            A `Preprocessor` that needs neither the store nor the source.
        """
        if isinstance(dataset, Preprocessor):
            return dataset
        if hasattr(dataset, "as_dataset") and not isinstance(dataset, type):
            splits = dataset.info.splits
            dataset = dataset.as_dataset(TRAIN if TRAIN in splits else next(iter(splits)), seed=0)
        pipeline = getattr(dataset, "_kerasrec_pipeline", None)
        if pipeline is None:
            raise _no_dataset(dataset)
        # A config may give each split options of its own.
        held_out = [name for name in (VALIDATION, TEST) if name in pipeline.store.manifest.splits]
        if pipeline.options.training and held_out and pipeline.for_split:
            pipeline = pipeline.for_split(held_out[0])
        own = pipeline.reader.features
        features = fitted_from([*map(Pin.of, own)], [each.statistics for each in own])
        with once_for(pipeline.store.path):
            made = cls(features, _outside_training(pipeline.options, features))
        details = pipeline.store.manifest.details
        made.details = {key: details[key] for key in _DETAILS if key in details}
        return made

    @classmethod
    @public_entry
    def load(cls, path: str | os.PathLike[str]) -> "Preprocessor":
        """Reads a file that `save` wrote. No code in it is run, since it holds none.

        Args:
            path: The file.

        Returns:
            The `Preprocessor`. If it has only built-in steps, loading and calling it do not import
            TensorFlow.
        """
        path = preprocessor_file.checked_path(path)
        content = preprocessor_file.read(path)
        with preprocessor_file.damage_named(path):
            made = cls(content.features, content.options)
            # So that any fault shows now, and the first call is as quick as the rest.
            _ = made._raw, [each.vocabulary for each in made.features]
        made.details = content.details
        return made

    @public_entry
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one JSON file atomically. It fails if `preprocess` holds a Python function.

        Args:
            path: The file, such as "flowers.json".
        """
        _ = self._raw  # What it warns of holds for the file too.
        preprocessor_file.write(self, self.details, preprocessor_file.checked_path(path))

    @public_entry
    def __call__(self, inputs: Any) -> Any:
        """Makes a batch for the model. An unusable input is a `DataError` that names it.

        Args:
            inputs: A list. An image is a path, an open file, its bytes, an array or a Pillow
                image. A text is a `str`, and a pair is a tuple of two. Several features are a dict
                by name. One input by itself is a batch of one.

        Returns:
            NumPy arrays, with the structure, shapes and dtypes of the inputs of a validation batch.
        """
        batch = self._raw.batch(self._raw.as_list(inputs))
        if batch.problems:
            (position, problem), *others = batch.problems.items()
            path = "" if problem.where == f"input {position}" else f" ({problem.where})"
            count = f" In all, {len(others) + 1:,} inputs are unusable." if others else ""
            raise DataError(f"Input {position}{path}: {problem.message}{count}")
        if batch.inputs is None:
            raise OptionError("There are no inputs. Give a list of at least one.")
        return batch.inputs

    @property
    def class_names(self) -> list[str]:
        """The name of each class id, as in `info.class_names`. It is empty for regression."""
        return next(([*each.class_names] for each in self.features if each.entry.leads), [])

    @property
    def vocabulary(self) -> list[str] | None:
        """The token of each id, as in `info.vocabulary`. It is None where there is no tokenizer."""
        return next((each.vocabulary for each in self.features if each.is_text), None)

    @public_entry
    def class_names_of(self, feature: str) -> list[str]:
        """Returns the classes of one feature, for a builder that declares several.

        Args:
            feature: The feature's name.

        Returns:
            The name of each of its class ids.
        """
        names = {each.name: each.class_names for each in self.features if each.class_names}
        if feature not in names:
            raise unknown("feature with classes", feature, names)
        return [*names[feature]]

    @functools.cached_property
    def _raw(self) -> RawBatcher:
        if any(each.is_image and not each.entry.settings for each in self.features):
            warn(
                "The store was opened by its path and does not record `max_side` and `exif`, so "
                "new images get their defaults. If you set either, load the source itself."
            )
        return RawBatcher(self)

    def __repr__(self) -> str:
        classes = f" of {listed(self.class_names, 4)}" if self.class_names else ""
        return f"<Preprocessor for {self.task.replace('_', ' ')}{classes}>"


def _no_dataset(given: Any) -> OptionError:
    remedy = f"Received: {brief(given)}."
    if hasattr(given, "element_spec"):
        remedy = "Give the dataset as `load` returned it, before any `map`, `take` or the like."
    elif isinstance(given, list | tuple):
        remedy = f"Received a list of {len(given)}. Give one of them."
    elif isinstance(given, str | os.PathLike):
        remedy = "Open a saved file with `Preprocessor.load`, and data with `kerasrec.load`."
    return OptionError(
        f"A Preprocessor comes from one dataset that `load` returned, or from a builder. {remedy}"
    )


def _outside_training(options: PipelineOptions, features: Sequence[Fitted]) -> PipelineOptions:
    """All that is left of `augment` is a preset's resize, and that joins `preprocess`."""
    plain = options.model_copy(update={"training": False, "shuffle": False})
    chains = BatchMaker(features, plain).chains.values()
    steps = next((chain.preprocess_alone for chain in chains), options.preprocess)
    return plain.model_copy(update={"augment": [], "preprocess": steps})


def preprocessor_of(like: Any) -> Preprocessor:
    """Takes whatever `like=` may be."""
    return Preprocessor.load(like) if isinstance(like, str | os.PathLike) else Preprocessor.of(like)


def raw_batcher(preprocessor: Preprocessor) -> RawBatcher:
    return preprocessor._raw
