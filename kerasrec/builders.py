"""The builders that users hold and subclass: facades over options, a source and a store."""

import copy
import functools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np

from kerasrec.augment.specs import parse_steps
from kerasrec.core import file_systems, registry
from kerasrec.core.boxes import BOX_FORMATS
from kerasrec.core.config_origin import ConfigOrigin
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import OptionError, brief, listed, unknown
from kerasrec.core.keywords import PipelineKeywords, lists_keywords
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.pipeline_options import InputFormat, PipelineOptions, Preset, pipeline_names
from kerasrec.core.source_options import (
    CLASS_OPTIONS,
    SPLIT_OPTIONS,
    ClassOptions,
    ImageOptions,
    SourceOptions,
    SplitOptions,
    TextOptions,
)
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.validation import validated
from kerasrec.datasets import tasks
from kerasrec.datasets.catalogue import built_in_sources
from kerasrec.datasets.formats.tables import frames
from kerasrec.datasets.formats.tables.table_parts import TableParts
from kerasrec.datasets.users_builder import UsersBuilder
from kerasrec.features.reading import StoreReader
from kerasrec.features.schema import CUSTOM
from kerasrec.features.text import FittedText
from kerasrec.info import DatasetInfo
from kerasrec.interop.forks import refuse_if_forked
from kerasrec.interop.tracebacks import public_entry
from kerasrec.pipeline.sampler import select
from kerasrec.preparing.class_choice import LIKE
from kerasrec.preparing.data_folder import find_or_prepare
from kerasrec.preparing.duplicates import DuplicateGroup, described_groups
from kerasrec.preparing.folds import check_arguments, fold_datasets, refuse_slices
from kerasrec.preparing.like import Like, add_settings
from kerasrec.preparing.opening import warn_on_opening
from kerasrec.preparing.source import Source
from kerasrec.records.claims import Claim, claim
from kerasrec.records.manifest import SIDE_TABLE_SUFFIX
from kerasrec.records.store import Store

if TYPE_CHECKING:
    import tensorflow as tf


class Builder(SourceOptions):
    """Checks a dataset once, stores it, and makes batches from the store.

    `kerasrec.builder(source)` returns one for a dataset in a known format. For your own data, write
    a subclass that declares `inputs` and `targets`, each a dict of `kerasrec.features` by name, and
    yields examples from `generate`. A batch is `(inputs, targets)`. Each of the two is a tensor if
    it has one feature, and a dict if it has several. With no targets, a batch is the inputs alone.

    An annotated class attribute becomes a source option: users pass it as a keyword, its type is
    checked, and `generate` reads it from `self`. A subclass may use any private name that does not
    begin with `_kerasrec`.

    Args:
        **options: Source options, such as `validation_split` and those that the class declares.

    Attributes:
        name: Registers the class under this name.
        version: Change it to rebuild stores after a change that kerasrec cannot see.
        splits: The names that `generate` is called with.

    Example:
        ```python
        from kerasrec import features


        class Listings(kerasrec.Builder):
            inputs = {"title": features.Text(), "rooms": features.Tensor((2,))}
            targets = {"price": features.Tensor(())}

            def generate(self, split):
                yield {"title": "Sunny flat", "rooms": [2, 1], "price": 1.5}


        dataset = kerasrec.load(Listings)
        ```
    """

    name: ClassVar[str] = ""
    version: ClassVar[int | str] = 1
    splits: ClassVar[Sequence[str]] = (TRAIN,)
    _kerasrec_task: ClassVar[str] = CUSTOM
    _kerasrec_source: ClassVar[type[Source] | None] = None

    @public_entry
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = set(cls.__annotations__) - {"bounding_box_format"}
        for clash in sorted(own & {*pipeline_names(own), "split", "builder", "per_split"}):
            raise OptionError(
                f"{cls.__name__} declares the option `{clash}`, which `load` already has. "
                "Give it another name."
            )
        name = vars(cls).get("name")
        if name is not None:
            if not isinstance(name, str) or not name:
                raise OptionError(f"{cls.__name__}.name must be a str. Received: {brief(name)}.")
            if not cls.__module__.startswith("kerasrec."):
                register_built_ins()
            registry.register(name, cls)

    @public_entry
    def __init__(self, **options: Any) -> None:
        model = options_model(type(self))
        for name in options.keys() & {*pipeline_names(model.model_fields), "split"}:
            raise OptionError(f"`{name}` decides how data is served: pass it to `as_dataset`.")
        if "storage_options" not in model.model_fields:
            options = file_systems.noted(options)
        apart: dict[str, Any] = {}
        given_like = None if "like" in model.model_fields else options.pop("like", None)
        if like := None if given_like is None else Like(given_like):
            options = like.source_options(options, model.model_fields, _tasks_of(self))
            apart[LIKE] = like.pins
        for key, group in ((CLASS_OPTIONS, ClassOptions), (SPLIT_OPTIONS, SplitOptions)):
            names = (group.model_fields.keys() - model.model_fields.keys()) & options.keys()
            checked: Any = validated(group, {name: options.pop(name) for name in sorted(names)})
            apart |= {key: checked.given} if checked.given else {}
        # Where it is no option, it only confirms the task, and so stays out of the store's key.
        task = None if "task" in model.model_fields else options.pop("task", None)
        options = dict(vars(validated(model, options)))
        if frames.holds_frames(options["path"]):
            if not issubclass(self._kerasrec_source or object, TableParts):
                raise OptionError(
                    "Only text_table, image_table and box_table take a data frame as `path`."
                )
            options["path"] = frames.captured(options["path"])
        for name in ("path", "data_dir"):
            several = (list, tuple, Mapping, frames.Frame) if name == "path" else ()
            allowed = (str, os.PathLike, *several)
            if not isinstance(options[name], (*allowed, type(None))):
                raise OptionError(f"`{name}` must be a path. Received: {brief(options[name])}.")
        if like and self._kerasrec_source:
            options |= like.columns_in(self._kerasrec_source(options | apart))
        vars(self).update(options)
        self._kerasrec = State(self, list(options), apart, like)
        self._kerasrec.require(task)

    @functools.cached_property
    def _kerasrec(self) -> "State":
        raise OptionError(f"{type(self).__name__}.__init__ must call super().__init__(**options).")

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._kerasrec = self._kerasrec.for_copy(other)
        return other

    def generate(self, split: str) -> Iterable[Any]:
        """Yields the examples of a split, each a dict with a key for every feature. Override it.

        Args:
            split: One of `splits`.

        Returns:
            The examples. One may have an "id", by which problems and `examples` name it.
        """
        if self._kerasrec_source is None:
            raise OptionError(f"{type(self).__name__} must define `generate(self, split)`.")
        return self._kerasrec.source.examples(split)

    @public_entry
    def prepare(self, *, beam_options: Any = None) -> None:
        """Checks and stores the data now, rather than on first use. An existing store is reused.

        Args:
            beam_options: Apache Beam `PipelineOptions`, to spread the work over a Beam runner.
        """
        with self._kerasrec.config_origin.naming():
            self._kerasrec.open(beam_options)

    @property
    @public_entry
    def info(self) -> DatasetInfo:
        """The task, classes, splits, vocabulary, problems and path of the store."""
        return self._kerasrec.info

    @lists_keywords(PipelineKeywords)
    @public_entry
    def as_dataset(
        self, split: str | Sequence[str] | None = None, **options: Unpack[PipelineKeywords]
    ) -> Any:
        """Returns a split as a dataset that is ready for `model.fit`, as `load` does.

        Args:
            split: A name ("train" by default), a slice such as "train[:80%]", or a list of those.
            **options: Pipeline options.

        Returns:
            A batched `tf.data.Dataset`, or a list of them for a list of splits.
        """
        from kerasrec.pipeline.datasets import datasets_for

        refuse_if_forked()
        state = self._kerasrec
        checked = state.checked(options)
        reader, keywords = state.reader, {**options, **({} if split is None else {"split": split})}
        with state.config_origin.under(keywords).naming():
            if isinstance(asked := split or state.config_preset.split, list | tuple):
                refuse_slices(state.source, asked)
            return datasets_for(reader, split, state.preset(), checked)

    @lists_keywords(PipelineKeywords)
    @public_entry
    def folds(self, k: int, **options: Unpack[PipelineKeywords]) -> list[tuple[Any, Any]]:
        """Divides train into `k` folds for cross-validation. Each example is held out once.

        The folds are stratified, and keep identical inputs and the groups of `group_by` together.
        They share one store, but each fits its vocabulary on its own training texts.

        Args:
            k: The number of folds, which is at least 2.
            **options: Pipeline options, apart from `training`.

        Returns:
            `k` pairs of batched datasets, each `(train, validation)`.

        Example:
            ```python
            for train, validation in kerasrec.builder("topics").folds(3, batch_size=64):
                print(len(train), len(validation))
            ```
        """
        refuse_if_forked()
        check_arguments(k, options)
        state = self._kerasrec
        checked = state.checked(options)
        reader = state.reader
        with state.config_origin.under(options).naming():
            return fold_datasets(reader, state.source, k, state.preset(), checked)

    @public_entry
    def examples(self, split: str | None = None) -> Iterator[dict[str, Any]]:
        """Reads the stored examples in source order, which is also that of `shuffle=False`.

        Args:
            split: A name ("train" by default) or a slice.

        Returns:
            Plain dicts, with an "id" and each feature's value. Classes are ids.

        Example:
            ```python
            first = next(kerasrec.builder("topics").examples("train"))
            ```
        """
        reader = self._kerasrec.reader
        return reader.examples(select(reader.store, split).numbers)

    @public_entry
    def duplicates(self) -> list[DuplicateGroup]:
        """Finds the examples whose inputs are identical or nearly identical, in all splits.

        Images may have been resized, stretched, saved again or mirrored. Texts may differ in
        case, spacing, punctuation or a few words of many.

        Returns:
            The groups of two or more. Each has `ids`, `splits` and `labels`, with one entry for
            each member, and `exact`. These are both keys and attributes.

        Example:
            ```python
            groups = kerasrec.builder("topics").duplicates()
            leaks = [group.ids for group in groups if len(set(group.splits)) > 1]
            ```
        """
        return described_groups(self._kerasrec.reader)

    @public_entry
    def export(self, path: str | os.PathLike[str], format: str) -> Path:
        """Writes the checked and repaired data of every split, for other tools to read.

        Images that needed no change are copied byte for byte. A `DataWarning` counts whatever the
        format cannot hold.

        Args:
            path: A new or empty folder, outside the source. It appears only once it is whole.
            format: "coco", "yolo", "voc", "folders" or "csv".

        Returns:
            The folder.

        Example:
            ```python
            kerasrec.builder("shapes_detection").export("shapes-coco", "coco")
            ```
        """
        from kerasrec.exporting.exporting import Export

        return Export(path, format).write(self._kerasrec.reader, _sources_at_hand(self))

    @public_entry
    def encode(
        self,
        texts: str | Sequence[Any],
        feature: str | None = None,
        *,
        input_format: InputFormat = "array",
    ) -> Any:
        """Encodes texts exactly as in training.

        Args:
            texts: A list of texts, or of pairs. One `str`, or one tuple of two, is a batch of one.
            feature: The name of the text feature, if there are several.
            input_format: The pipeline option with which the model was trained.

        Returns:
            Token ids, as `int32 [len(texts), max_length]`. Pairs give a tuple of two such, and
            the other formats give a dict.

        Example:
            ```python
            ids = kerasrec.builder("topics").encode(["The match ended in a draw"])
            ```
        """
        return _text_feature(self, feature).encode_given(texts, input_format)

    @public_entry
    def decode(
        self, ids: "np.ndarray | tf.Tensor | Sequence[Any]", feature: str | None = None
    ) -> Any:
        """Turns token ids back into text, without the padding.

        Args:
            ids: One row of ids, or a batch of them. For pairs it may be a tuple of two such.
            feature: The name of the text feature, if there are several.

        Returns:
            The text of a row, or a list of texts for a batch. A tuple gives pairs of texts.

        Example:
            ```python
            topics = kerasrec.builder("topics")
            texts = topics.decode(topics.encode("The match ended in a draw"))
            ```
        """
        return _text_feature(self, feature).decode_given(ids)

    def __repr__(self) -> str:
        place = "" if self.path is None else f" of {brief(self.path, 200)}"
        return f"<{self.name or type(self).__name__} builder{place}>"


def _sources_at_hand(builder: Builder) -> list[Source]:
    """Those of a combination's parts, or else its own. A store that was opened by path has none."""
    if parts := getattr(state_of(builder), "parts", ()):
        return [source for part in parts for source in _sources_at_hand(part)]
    return [] if isinstance(builder, StoredBuilder) else [state_of(builder).source]


def _text_feature(builder: Builder, name: str | None) -> FittedText:
    reader = state_of(builder).reader
    texts = {each.name: each for each in reader.features if isinstance(each, FittedText)}
    if not texts:
        raise OptionError(f"Only text has tokens, and this is {reader.subject}.")
    if name is None and len(texts) > 1:
        raise OptionError(f"Each of {listed(texts)} has its own tokens. Name one with `feature=`.")
    if name is not None and name not in texts:
        raise unknown("text feature", name, texts)
    return texts[name or next(iter(texts))]


class TextClassificationBuilder(TextOptions, Builder):
    """`generate` yields `{"text": str, "label": name or id}`; `text` may also be token ids.

    A batch is `(int32 [B, max_length], int32 [B])`. If the examples also have a "text_pair", the
    inputs are a tuple of two such arrays.

    Args:
        **options: Source options, among them `tokenizer`, `max_tokens` and `max_length`.

    Example:
        ```python
        class Reviews(kerasrec.TextClassificationBuilder):
            def generate(self, split):
                yield {"text": "Loved it", "label": "good"}
        ```
    """

    _kerasrec_task = "text_classification"


class ImageClassificationBuilder(ImageOptions, Builder):
    """`generate` yields `{"image": path, bytes or array, "label": name or id}`.

    A batch is `(float32 [B, H, W, C] in 0..255, int32 [B])`.

    Args:
        **options: Source options, among them `max_side` and `exif`.

    Example:
        ```python
        class Pets(kerasrec.ImageClassificationBuilder):
            def generate(self, split):
                yield {"image": "photos/tom.jpg", "label": "cat"}
        ```
    """

    _kerasrec_task = "image_classification"


class TextMultiLabelBuilder(TextOptions, Builder):
    """`generate` yields `{"text": str, "labels": a list of names or ids}`. The list may be empty.

    A batch is `(int32 [B, max_length], multi-hot float32 [B, C])`.

    Args:
        **options: Source options, among them `tokenizer`, `max_tokens` and `max_length`.

    Example:
        ```python
        class Posts(kerasrec.TextMultiLabelBuilder):
            def generate(self, split):
                yield {"text": "Rain stops play", "labels": ["sport", "weather"]}
        ```
    """

    _kerasrec_task = "text_multilabel"


class ImageMultiLabelBuilder(ImageOptions, Builder):
    """`generate` yields `{"image": path, bytes or array, "labels": a list of names or ids}`.

    A batch is `(float32 [B, H, W, C] in 0..255, multi-hot float32 [B, classes])`.

    Args:
        **options: Source options, among them `max_side` and `exif`.

    Example:
        ```python
        class Holidays(kerasrec.ImageMultiLabelBuilder):
            def generate(self, split):
                yield {"image": "photos/bay.jpg", "labels": ["beach", "sunset"]}
        ```
    """

    _kerasrec_task = "image_multilabel"


class TextRegressionBuilder(TextOptions, Builder):
    """`generate` yields `{"text": str, "value": a number, or a list of K numbers}`.

    A batch is `(int32 [B, max_length], float32 [B] or [B, K])`.

    Args:
        **options: Source options, among them `tokenizer`, `max_tokens` and `max_length`.

    Attributes:
        value_names: The name of each number, for `info`, `show` and the report.

    Example:
        ```python
        class Ratings(kerasrec.TextRegressionBuilder):
            def generate(self, split):
                yield {"text": "Loved it", "value": 4.5}
        ```
    """

    _kerasrec_task = "text_regression"
    value_names: ClassVar[Sequence[str] | None] = None


class ImageRegressionBuilder(ImageOptions, Builder):
    """`generate` yields `{"image": path, bytes or array, "value": a number, or a list of K}`.

    A batch is `(float32 [B, H, W, C] in 0..255, float32 [B] or [B, K])`. No step that moves the
    image changes the value.

    Args:
        **options: Source options, among them `max_side` and `exif`.

    Attributes:
        value_names: The name of each number, for `info`, `show` and the report.

    Example:
        ```python
        class Ages(kerasrec.ImageRegressionBuilder):
            def generate(self, split):
                yield {"image": "faces/ann.jpg", "value": 31}
        ```
    """

    _kerasrec_task = "image_regression"
    value_names: ClassVar[Sequence[str] | None] = None


class DetectionBuilder(ImageOptions, Builder):
    """`generate` yields `{"image": ..., "boxes": [N, 4], "labels": [N]}`.

    It may add `masks`, `keypoints` as `[N, K, 3]`, and further numbers or strings for the image or
    for each box. A batch is `(images, {"boxes": float32 [B, N, 4], "labels": int32 [B, N]})`,
    padded with -1.

    Args:
        **options: Source options, among them `max_side` and `exif`.

    Attributes:
        bounding_box_format: The format in which `generate` gives boxes, by Keras's name.
        keypoint_names: The name of each keypoint.
        flip_idx: For each keypoint, the index of the one that it swaps with when the image is
            flipped. It is needed only if the names do not show which are left and right.

    Example:
        ```python
        class Street(kerasrec.DetectionBuilder):
            def generate(self, split):
                yield {"image": "street.jpg", "boxes": [[10, 20, 90, 70]], "labels": ["car"]}
        ```
    """

    _kerasrec_task = "detection"
    bounding_box_format: ClassVar[str] = "xyxy"
    keypoint_names: ClassVar[Sequence[str] | None] = None
    flip_idx: ClassVar[Sequence[int] | None] = None

    @public_entry
    def __init__(self, **options: Any) -> None:
        if self.bounding_box_format not in BOX_FORMATS:
            raise unknown("bounding_box_format", self.bounding_box_format, BOX_FORMATS)
        super().__init__(**options)


class SegmentationBuilder(ImageOptions, MaskOptions, Builder):
    """`generate` yields `{"image": ..., "mask": ...}`, with any mask that `features.Mask` takes.

    A batch is `(float32 [B, H, W, C] in 0..255, int32 [B, H, W])`. Padding, and whatever a step
    uncovers, is `ignore_id`.

    Args:
        **options: Source options, among them `ignore_id`, `max_side` and `exif`.

    Attributes:
        mask_colors: The (red, green, blue) of each class by its name, for masks in colour.

    Example:
        ```python
        class Roads(kerasrec.SegmentationBuilder):
            def generate(self, split):
                yield {"image": "images/street.jpg", "mask": "masks/street.png"}
        ```
    """

    _kerasrec_task = "segmentation"
    mask_colors: ClassVar[Mapping[Any, Sequence[int]] | None] = None


class StoredBuilder(Builder):
    """Opens a store by its path. It needs neither the sources nor the builder that made it."""

    _kerasrec_task = ""

    def __init__(self, path: str, **options: Any) -> None:
        task = options.pop("task", None)
        if options:
            raise OptionError(
                f"{path} is a finished store, so {listed(options)} cannot apply. Load the source "
                "with them, or pass pipeline options only."
            )
        super().__init__(path=path, task=task)


class State:
    """All that a builder keeps, in one object, so that no name of a subclass collides with it.

    Attributes:
        config_preset: The pipeline options of the config `config_origin`, if one made the builder.
    """

    def __init__(
        self, builder: Builder, option_names: list[str], apart: dict[str, Any], like: Like | None
    ) -> None:
        """`apart` holds the options that are no attributes of the builder."""
        self._builder, self._option_names, self._apart = builder, option_names, apart
        self.like = like
        self.config_preset, self.config_origin = Preset(), ConfigOrigin()
        self._source: Source | None = None
        self._reader: StoreReader | None = None
        self._claim: Claim | None = None
        self._opening = threading.Lock()
        if builder._kerasrec_source:
            # A format's options are checked against each other now, not at first use.
            _ = self.source

    def for_copy(self, builder: Builder, split_options: dict[str, Any] | None = None) -> "State":
        """An unopened state for a copy of the builder, whose attributes may yet be changed."""
        apart = self._apart
        if split_options is not None:
            apart = {key: value for key, value in apart.items() if key != SPLIT_OPTIONS}
            apart |= {SPLIT_OPTIONS: split_options} if split_options else {}
        state = State(builder, self._option_names, apart, self.like)
        state.config_preset, state.config_origin = self.config_preset, self.config_origin
        return state

    def made_like(self, earlier: Any) -> Builder:
        """A copy of the builder, as if it had been given `like=earlier`."""
        builder, like = self._builder, Like(earlier)
        fields = options_model(type(builder)).model_fields
        given = {
            name: value
            for name, field in fields.items()
            if type(value := getattr(builder, name)) is not type(field.default)
            or value != field.default
        }
        given |= self._apart.get(CLASS_OPTIONS, {})
        options = like.source_options(given, fields, _tasks_of(builder))
        other, apart = copy.copy(builder), self._apart | {LIKE: like.pins}
        vars(other).update({name: options[name] for name in fields.keys() & options.keys()})
        state = other._kerasrec = State(other, self._option_names, apart, like)
        state.config_preset, state.config_origin = self.config_preset, self.config_origin
        if builder._kerasrec_source:
            vars(other).update(like.columns_in(state.source))
            state.source.was_recognised = self.source.was_recognised
        return other

    @property
    def source(self) -> Source:
        """It follows the builder's attributes, which a subclass may set after `__init__`."""
        builder = self._builder
        options = {name: getattr(builder, name) for name in self._option_names}
        options |= self._apart
        if builder._kerasrec_source is None:
            return UsersBuilder(builder, builder._kerasrec_task, options)
        if self._source is None or any(
            value is not self._source.given_options[name] for name, value in options.items()
        ):
            was_recognised = bool(self._source and self._source.was_recognised)
            self._source = builder._kerasrec_source(options)
            self._source.was_recognised = was_recognised
        return self._source

    def require(self, task: Any) -> None:
        """Raises unless `task` is None, or a value of `task=` that fits the builder."""
        if task is None:
            return
        builder = self._builder
        subject = f"the builder {builder.name or type(builder).__name__}"
        if isinstance(builder, StoredBuilder):
            manifest, subject = Store(builder.path).manifest, f"the store {builder.path}"
            held = tasks.of_features(manifest.task, manifest.features)
        elif builder._kerasrec_source:
            held = list(self.source.tasks)
            held = held if len(held) == 1 else [self.source.plan.task]
        elif builder._kerasrec_task == CUSTOM:
            held = tasks.of_features(CUSTOM, self.source.schema.entries())
        else:
            held = [builder._kerasrec_task]
        tasks.require(task, held, subject)

    @property
    def reader(self) -> StoreReader:
        # Through the builder, as a subclass may extend `prepare`.
        self._builder.prepare()
        assert self._reader is not None
        return self._reader

    @functools.cached_property
    def info(self) -> DatasetInfo:
        return DatasetInfo(self.reader)

    def open(self, beam_options: Any) -> None:
        with self._opening:
            if self._reader is not None:
                return
            source, is_stored = self.source, isinstance(self._builder, StoredBuilder)
            try:
                store, is_new = (
                    (Store(source.path), False)
                    if is_stored
                    else find_or_prepare(source, beam_options)
                )
            except BaseException:
                # The user may mend the files, and call again.
                self._source = source.look_again()
                raise
            if not is_stored:
                add_settings(store.manifest, source)
            self._claim = claim(store.path)
            warn_on_opening(source, store, is_new)
            self._reader = StoreReader(store)
            has_side_tables = any(n.endswith(SIDE_TABLE_SUFFIX) for n in store.manifest.assets)
            if self._reader.has_image and not (has_side_tables or is_stored):
                self._reader.source = source.look_again()

    def checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Pipeline options with their steps made. A mistake should not wait for the store."""
        validated(PipelineOptions, options)
        steps = {n: parse_steps(v, n) for n, v in options.items() if n in ("augment", "preprocess")}
        return self.like.check_serving({**options, **steps}) if self.like else {**options, **steps}

    def preset(self) -> Preset:
        """The config's pipeline options, over those that the source sets."""
        for name in self.config_preset.per_split:
            # A usual split may be absent this time, as with `validation_split=None`.
            if not usual_split(name) and name not in self.info.splits:
                error = unknown("split", name, self.info.splits)
                raise OptionError(f"{self.config_origin.path}: per_split: {error}")
        store = self._reader.store if self._reader else None
        own = self.like.under(self.config_preset) if self.like else self.config_preset
        return own.over(self.source.preset(store))


def state_of(builder: Builder) -> State:
    return builder._kerasrec


def _tasks_of(builder: Builder) -> Sequence[str]:
    return builder._kerasrec_source.tasks if builder._kerasrec_source else [builder._kerasrec_task]


_TASK_BUILDERS = (
    DetectionBuilder,
    ImageClassificationBuilder,
    TextClassificationBuilder,
    ImageMultiLabelBuilder,
    ImageRegressionBuilder,
    TextMultiLabelBuilder,
    TextRegressionBuilder,
    SegmentationBuilder,
)


@functools.cache
def register_built_ins() -> None:
    for source in built_in_sources().values():
        builder_class(source)


def builder_class(source: type[Source]) -> type[Builder]:
    """Makes and registers a source's builder, which is one of each task that it may hold."""
    fields = options_model(source).model_fields
    shared = {*fields, "splits", "bounding_box_format"} & {*dir(source)}
    members: dict[str, Any] = {
        "name": source.name,
        "__doc__": source.__doc__,
        "__module__": source.__module__,
        "__annotations__": {key: each.rebuild_annotation() for key, each in fields.items()},
        **{key: getattr(source, key) for key in shared},
        "_kerasrec_source": source,
    }
    bases = tuple(each for each in _TASK_BUILDERS if each._kerasrec_task in source.tasks)
    return type(source.__name__, bases, members)
