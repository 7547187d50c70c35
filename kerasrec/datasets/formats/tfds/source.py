"""Downloads or finds a dataset that TFDS prepares, and reads its shards."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from google.protobuf.message import DecodeError

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, KerasrecError, OptionError, listed, suggestion
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.paths import Listing, absolute
from kerasrec.core.source_options import ImageOptions, TextOptions
from kerasrec.core.splits import split_name
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.tfds.features import Schema
from kerasrec.datasets.record_keys import account_of, unread_answers
from kerasrec.datasets.tasks import TaskName
from kerasrec.features.schema import TASKS
from kerasrec.features.text_pair import PAIRS
from kerasrec.interop.tf_options import leave_gpus_to_keras
from kerasrec.records import scanning
from kerasrec.records.features import plain_lists
from kerasrec.records.manifest import is_store

_INFO_NAME = "dataset_info.json"
# No "namespace:name": that fetches and runs code from a community index.
_CATALOGUE_NAME = re.compile(r"\w+(/[\w.-]+)?(:[0-9*.]+)?")
_OWN_FILE = re.compile(
    r"^(dataset_info|features|metadata)\.json$|\.(labels\.txt|(image|text|audio|video)\.\w+)$"
    r"|-of-[0-9]+|-.*\.(tfrecord|array_record|parquet)"
)
# data_dir/name/config/version, and one folder that wraps it.
_DEEPEST_INFO = 4


def catalogue_names() -> list[str]:
    """Lists the datasets that the installed TFDS knows. It touches no network."""
    import tensorflow_datasets as tfds

    return list(tfds.list_builders(with_community_datasets=False))


class _Shard(NamedTuple):
    path: str
    file_format: str
    num_examples: int
    schema: Schema


class Tfds(FileSource[_Shard], ImageOptions, TextOptions, MaskOptions):
    """A dataset of the TFDS catalogue (`dataset`), or a folder that TFDS prepared (`path`)."""

    name = "tfds"
    version = 3
    tasks = tuple(TASKS)

    dataset: str | None = None
    feature_keys: dict[Literal["image", "text", "text_pair", "boxes", "label", "mask"], str] = {}
    task: TaskName | None = None
    # TFDS shows images as TensorFlow decodes them, and its boxes are in that frame.
    exif: Literal["auto", "upright", "stored"] = "stored"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.dataset is None and self.path is None:
            raise OptionError('tfds needs dataset="mnist", or the `path` of a prepared folder.')
        if self.dataset is not None and not _CATALOGUE_NAME.fullmatch(self.dataset):
            raise OptionError(
                f'`dataset` is "name", "name/config" or "name:1.0.0". Received: {self.dataset!r}.'
            )
        if self.dataset is not None and not isinstance(self.path, str | os.PathLike | None):
            raise OptionError("With `dataset`, `path` is the one folder that TFDS keeps data in.")
        self._keys = {str(role): key for role, key in self.feature_keys.items()}

    @functools.cached_property
    def paths_by_split(self) -> dict[str | None, list[str]]:
        return {None: [self._downloaded(self.dataset)]} if self.dataset else super().paths_by_split

    @functools.cached_property
    def parts(self) -> dict[str, list[_Shard]]:
        if self.dataset:
            return self.find(self.listings()[0])
        return super().parts

    def _downloaded(self, name: str) -> str:
        import tensorflow_datasets as tfds

        home = absolute(self.path) if self.path else os.environ.get("TFDS_DATA_DIR")
        try:
            source = tfds.builder(name, data_dir=home, try_gcs=False)
        except tfds.core.DatasetNotFoundError:
            hint = suggestion(name, catalogue_names())
            raise OptionError(f"TFDS has no dataset {name!r}.{hint}") from None
        except Exception as error:  # TFDS raises whatever a dataset's own code does.
            raise OptionError(f"TFDS cannot open {name!r}: {error}") from error
        if not source.is_prepared():
            # Before a long download, not after it.
            self._schema_of(source.info)
            # A dataset's own code may run TensorFlow's ops.
            leave_gpus_to_keras()
            try:
                config = tfds.download.DownloadConfig(try_download_gcs=False)
                source.download_and_prepare(download_config=config)
            except Exception as error:
                raise DataError(
                    f"TFDS could not download and prepare {name!r} in {source.data_dir}: "
                    f"{type(error).__name__}: {error}\nCheck the connection, or prepare it "
                    "elsewhere and pass the copied folder to `load`."
                ) from error
        return str(source.data_dir)

    def _schema_of(self, info: Any) -> Schema:
        return Schema(info, self._keys, self.task, self.load_line, self.split_options.group_column)

    def column_names(self) -> Sequence[str]:
        return [*self._schema.keys.values(), *self._schema.unread]

    def find(self, listing: Listing) -> dict[str, list[_Shard]]:
        import tensorflow_datasets as tfds

        folder = _one_folder(listing)
        own = (name for name in listing.names if re.search(r"(^|/)downloads/|incomplete", name))
        self.pass_over("that TFDS downloaded or left unfinished", map(listing.full, own))
        try:
            info = tfds.builder_from_directory(folder).info
            schema = self._schema_of(info)
            file_format = info.file_format.value if info.file_format else "tfrecord"
            found: dict[str, list[_Shard]] = {}
            for name, split in info.splits.items():
                found.setdefault(split_name(name), []).extend(
                    _Shard(str(path), file_format, count, schema)
                    for path, count in zip(split.filepaths, split.shard_lengths, strict=True)
                )
        except KerasrecError:
            raise
        except Exception as error:
            message = f"TFDS cannot open {folder}: {error}. Prepare or copy it again."
            raise DataError(message) from error
        if not any(found.values()):
            raise DataError(f"{folder}/{_INFO_NAME} lists no shards. Prepare the dataset again.")
        return found

    @functools.cached_property
    def _schema(self) -> Schema:
        first, *others = (shard.schema for shard in self.all_parts)
        for other in others:
            if _form(other) != _form(first):
                raise DataError("The TFDS folders differ in task or box format. Load them apart.")
            if "mask" in first.keys and other.class_names != first.class_names:
                raise DataError("The TFDS folders' masks have different classes. Load them apart.")
            if bool(other.class_names) != bool(first.class_names):
                raise DataError(
                    "Only some of the TFDS folders name their classes. Load them apart."
                )
        return first

    @functools.cached_property
    def _is_joined_by_name(self) -> bool:
        return any(shard.schema.class_names != self._schema.class_names for shard in self.all_parts)

    @functools.cached_property
    def _labelled(self) -> list[str]:
        """TFDS fills a split whose answers are withheld with the label -1, or with no boxes."""
        return [
            split
            for split in super().split_names()
            if any(
                example.get("label", example.get("value")) != -1 and len(example.get("labels", "x"))
                for shard in self.parts[split]
                for example in self.read(shard)
            )
        ]

    def split_names(self) -> Sequence[str]:
        if not self._labelled:
            raise DataError(f"No split of {self!r} has labels. Choose others with `feature_keys`.")
        return self._labelled

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if split == self._labelled[0]:
            for name in sorted(self.parts.keys() - self._labelled):
                message = f"none of its {self.count_hint(name):,} examples has a label."
                self.report(
                    f"split {name}", "unlabelled split", f"{message} It was not read.", "kept"
                )
            if unread := self._schema.unread_answers():
                where = os.path.dirname(self.all_parts[0].path)
                self.report(where, "unread features", unread_answers(unread), "kept")
        if split in self._labelled:
            yield from super().examples(split)
        else:
            # Only `predict` asks for these.
            yield from (each for shard in self.parts[split] for each in self.read(shard))

    def read(self, part: _Shard) -> Iterator[dict[str, Any]]:
        name, count = os.path.basename(part.path), 0
        for payload in _payloads(part):
            where = scanning.place(part.path, count)
            try:
                example = part.schema.example(payload)
                if part.schema.group:
                    example |= self.group_among(plain_lists(payload, [part.schema.group]))
            except (DecodeError, ValueError, KeyError) as error:
                raise DataError(f"{where} does not fit features.json: {error}") from error
            if self._is_joined_by_name:
                _name_labels(example, part.schema.class_names or ())
            yield {**example, "id": f"{name}:{count}", "_where": where}
            count += 1
        if count != part.num_examples:
            raise DataError(
                f"{part.path} has {count:,} records, and {_INFO_NAME} says "
                f"{part.num_examples:,}. Prepare or copy the dataset again."
            )

    def task_name(self) -> str:
        self.bounding_box_format = self._schema.box_format
        return self._schema.task

    def settings(self) -> dict[str, Any]:
        return {PAIRS: "text_pair" in self._schema.keys}

    def declared_classes(self) -> Sequence[str] | None:
        schemas = dict.fromkeys(shard.schema for shard in self.all_parts)
        names = [name for each in schemas for name in each.class_names or ()]
        return [*dict.fromkeys(names)] or None

    def how_read(self) -> list[str]:
        return [*account_of(self._schema.keys, self._schema.unread), *super().how_read()]

    def accounted_listings(self) -> list[Listing]:
        # TFDS keeps its data folder itself, with downloads and other datasets in it.
        return [] if self.dataset else self.listings()

    def watched_files(self) -> Iterable[str]:
        for folder in map(_one_folder, self.listings()):
            for name in files.children(folder):
                if _OWN_FILE.search(name):
                    yield slashed.join(folder, name)

    def count_hint(self, split: str) -> int:
        return sum(shard.num_examples for shard in self.parts[split])

    def details(self) -> dict[str, Any]:
        return {"feature_keys": self._schema.keys}

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        return 3 if _folders(listing) else 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        """Its shards are told as any records are, and its other files hold no labels."""
        return False


def _form(schema: Schema) -> tuple[str, str, bool]:
    return schema.task, schema.box_format, "text_pair" in schema.keys


def _name_labels(example: dict[str, Any], names: Sequence[str]) -> None:
    def named(label: Any) -> Any:
        if not isinstance(label, int) or label < 0:
            return label
        return names[label] if label < len(names) else f"id {label}"

    if "labels" in example:
        example["labels"] = [*map(named, example["labels"])]
    else:
        example["label"] = named(example["label"])


def _folders(listing: Listing) -> list[str]:
    found = [
        os.path.dirname(listing.full(name))
        for name in listing.with_suffix(_INFO_NAME)
        if name.count("/") <= _DEEPEST_INFO and "incomplete" not in name
    ]
    # Hugging Face also writes a dataset_info.json, but no features.json.
    return [f for f in found if files.exists(slashed.join(f, "features.json")) and not is_store(f)]


def _one_folder(listing: Listing) -> str:
    found = _folders(listing)
    if not found:
        raise DataError(
            f"{listing.path} holds no TFDS dataset. Point at a folder with {_INFO_NAME} and "
            "features.json, as TFDS 4 writes them."
        )
    if len(found) > 1:
        names = listed(slashed.relpath(each, listing.folder) for each in found)
        raise OptionError(f"{listing.path} holds several TFDS datasets: {names}. Point at one.")
    return found[0]


def _payloads(shard: _Shard) -> Iterator[bytes]:
    if shard.file_format == "tfrecord":
        yield from (record.payload for record in scanning.scan(shard.path))
        return
    try:
        if shard.file_format == "parquet":
            import pyarrow.parquet

            with files.open_binary(shard.path) as file:
                for batch in pyarrow.parquet.ParquetFile(file).iter_batches(256):
                    yield from batch.column(0).to_pylist()
        elif shard.file_format == "array_record":
            from array_record.python.array_record_module import ArrayRecordReader

            reader = ArrayRecordReader(shard.path)
            yield from (reader.read() for _ in range(reader.num_records()))
            reader.close()
        else:
            raise ValueError(f"the {shard.file_format} format is not supported")
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        message = f'{shard.path} cannot be read: {error}. Prepare it with file_format="tfrecord".'
        raise DataError(message) from error
