"""The keywords of `load`, `builder` and `as_dataset`, as editors and `help` show them.

These describe what a caller may pass. `source_options` and `pipeline_options` check it.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

import numpy as np
import numpy.typing as npt

from kerasrec.core.boxes import BoxFormat
from kerasrec.core.paths import OnePath, PathOption
from kerasrec.core.pipeline_options import InputFormat

Function = TypeVar("Function", bound=Callable[..., Any])


class SourceKeywords(TypedDict, total=False):
    """Source options decide what is stored. A format or your own builder may add more.

    Attributes:
        path: Where the data is: a path, a list of paths, a glob, or a mapping from split names to
            those. A path may be a zip, a tar, an `https://` address or another fsspec URL.
        sha256: The checksum of the file that is downloaded or named, or a list for several files.
        archive_encoding: The encoding of a zip's file names, such as `"cp932"`, if it states none.
        task: `"classification"`, `"multilabel"`, `"regression"`, `"detection"` or
            `"segmentation"`. It is needed only where the data can be read in several ways.
        class_names: The classes in the order of their ids, as a list or a file of one name a line.
        classes: The only classes to keep, in the order of their ids. Other examples are left out.
            In detection, other boxes are left out but their images are kept.
        class_map: Renames, merges or drops classes before `classes` applies, as in
            `{"kitten": "cat", "misc": None}`.
        like: Reuses the class ids, vocabulary, image size and preprocessing of another dataset.
            Pass that dataset, its `Preprocessor`, or the file in which that was saved.
        validation_split: The fraction of train to hold out as `"validation"`.
        group_by: Keeps related examples in the same split or fold. It is a column's name, a regular
            expression whose one group captures a part of each example's id, or `"duplicates"`.
        stable_split: Whether `validation_split` places each example by its own content or group
            alone, so that adding data never moves an example to the other split.
        exclude: Ids to leave out, as a list or a file of one id a line.
        drop_duplicates: Whether to keep only one of each group of duplicates. If a group is in
            train and in another split, it is removed from train.
        on_error: What to do about unusable examples. `"warn"`, the default, leaves them out, but
            stops if over a tenth of a split or a whole class is lost. `"raise"` stops at the first
            fault, and `"skip"` stops only if nothing is usable.
        data_dir: Where stores are kept. The default is `KERASREC_DATA_DIR`, or your cache folder.
        storage_options: Settings for the fsspec file system of a URL, such as `{"anon": True}`.
            They are never stored or printed.
        max_side: Larger images are shrunk to this longest side when they are stored.
        exif: Whether an image's rotation tag applies: `"auto"`, `"upright"` or `"stored"`.
        ignore_id: The id of a mask's pixels that belong to no class, which is 255 by default.
        tokenizer: `"word"` (the default), `"char"`, `"hf:NAME"`, or `None` for raw strings.
        max_tokens: The largest size of the vocabulary, which is 20,000 by default.
        max_length: Longer texts are cut to this many tokens. The default fits 99% of train.
    """

    path: PathOption | None
    sha256: str | Sequence[str] | Mapping[str, str] | None
    archive_encoding: str | None
    task: Literal["classification", "multilabel", "regression", "detection", "segmentation"] | None
    class_names: Sequence[str | int] | np.ndarray | OnePath | None
    classes: Sequence[str | int] | np.ndarray | OnePath | None
    class_map: Mapping[Any, str | int | None] | None
    like: Any
    validation_split: float | None
    group_by: str | int | re.Pattern[str] | None
    stable_split: bool | None
    exclude: Iterable[str | int] | OnePath | None
    drop_duplicates: bool | None
    on_error: Literal["warn", "raise", "skip"]
    data_dir: OnePath | None
    storage_options: Mapping[str, Any] | None
    max_side: int | None
    exif: Literal["auto", "upright", "stored"]
    ignore_id: int
    tokenizer: str | None
    max_tokens: int
    max_length: int | None


class PipelineKeywords(TypedDict, total=False):
    """Pipeline options decide how batches are made from the stored data.

    Attributes:
        training: Whether to shuffle and augment. By default this is done for train only.
        shuffle: Whether each epoch has a new order. The default is the value of `training`.
        balance: Whether training draws the classes equally often, in an epoch of the usual length.
        batch_size: The number of examples in a batch, which is 32 by default.
        drop_remainder: Whether to leave out a short last batch. `"auto"`, the default, keeps
            it, but trims it in training if several devices must share it evenly.
        seed: The same seed gives the same batches. The default is drawn from Keras's global seed.
        repeat: The number of epochs in one pass, or `None` for no end. The default is 1.
        initial_epoch: The number of the first epoch, which is 0 by default.
        augment: A step, or a list of steps, for training only.
        preprocess: A step, or a list of steps, for every split.
        cache: Where decoded examples are kept: `"auto"` (memory), a budget in bytes, `"disk"`,
            `"persistent"` (on disk, for later processes too), or `False` for nowhere.
        parallelism: The number of batches that are made at once. The default uses all cores.
        prefetch: The number of batches that are kept ready.
        device: A TensorFlow device, such as `"GPU:0"`, on which batches wait.
        shard: The `(index, count)` of this worker, which then gets its own part of each epoch.
        streaming: Whether to read long runs of records and shuffle them in memory, instead of
            fetching each record by itself. By default this is done if the store is remote.
        num_readers: The number of reads under way at once while streaming.
        shuffle_buffer_size: The number of examples that are shuffled together while streaming.
        service: The address of a tf.data service that reads and decodes for this process.
        label_mode: Labels are `"int"` ids (the default), one-hot `"categorical"`, or `"binary"`.
        input_format: Text is an `"array"` of ids (the default), or KerasHub's `"dict"`. Backbones
            that take no `segment_ids` need `"dict_without_segments"`.
        length_buckets: `True`, or a list of widths, to batch texts of similar length together.
        image_size: The size of the images in a batch, as one number or as (height, width).
        resize: How an image is brought to that size: `"stretch"`, `"pad"` or `"crop"`.
        channels: 1 for grey or 3 for colour. The default is what was stored.
        dtype: Images are `"float32"` (the default) or `"uint8"`.
        data_format: `"channels_last"` or `"channels_first"`. The default is Keras's setting.
        bounding_box_format: Keras's name for the format of the boxes. The default is `"yxyx"`.
        target_format: Boxes and classes come as a `"dict"` (the default) or as one `"array"`.
        max_boxes: The number of boxes that each image is padded or cut to. By default all fit.
        extra_fields: Further keys of a detection target, such as `"masks"` or `"area"`.
    """

    training: bool | None
    shuffle: bool | None
    balance: bool
    batch_size: int
    drop_remainder: bool | Literal["auto"]
    seed: int | None
    repeat: int | None
    initial_epoch: int
    augment: Any
    preprocess: Any
    cache: bool | int | Literal["auto", "disk", "persistent"]
    parallelism: int | None
    prefetch: int | None
    device: str | None
    shard: Sequence[int] | None
    streaming: bool | None
    num_readers: int | None
    shuffle_buffer_size: int | None
    service: str | None
    label_mode: Literal["int", "categorical", "binary"]
    input_format: InputFormat
    length_buckets: bool | Sequence[int]
    image_size: int | Sequence[int] | None
    resize: Literal["stretch", "pad", "crop"] | None
    channels: Literal[1, 3] | None
    dtype: Literal["float32", "uint8"] | npt.DTypeLike
    data_format: Literal["channels_last", "channels_first"] | None
    bounding_box_format: BoxFormat
    target_format: Literal["dict", "array"]
    max_boxes: int | None
    extra_fields: str | Sequence[str] | None


class LoadKeywords(SourceKeywords, PipelineKeywords, total=False):
    """`load` takes both the source options and the pipeline options."""


def lists_keywords(*groups: type) -> Callable[[Function], Function]:
    """Appends the options of these groups to a function's docstring, so that `help` shows them."""

    def append(function: Function) -> Function:
        parts = (inspect.getdoc(each) or "" for each in (function, *groups))
        function.__doc__ = "\n\n".join(parts).replace("\nAttributes:\n", "\n")
        return function

    return append
