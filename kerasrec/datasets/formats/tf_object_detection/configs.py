"""The TF Object Detection API's text files: label maps, and what a pipeline config says of data."""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import text_format

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, KerasrecError, OptionError
from kerasrec.core.pipeline_options import PipelineOptions, Preset
from kerasrec.core.splits import TRAIN, VALIDATION
from kerasrec.core.validation import validated
from kerasrec.datasets.annotation_files import SMALL_FILE, preview, read_text
from kerasrec.records.messages import message_classes

_PLACEHOLDER = re.compile(r"PATH_TO_|\$\{|<[A-Za-z_ ]+>")
_SECTION = re.compile(r"\b((train|eval)_(input_reader|config)\s*:?|model\s*:?\s*\{\s*\w+)\s*\{")
# Configs usually lie a few folders below the one that their relative paths start from.
_FOLDERS_UP = 3
_DEEPEST = 64
# A comment, a string in either kind of quotes, a word or number, or one other character.
_TOKEN = re.compile(r"""#.*|"(?:[^"\n\\]|\\.)*+"?|'(?:[^'\n\\]|\\.)*+'?|[\w.+-]+|\S""")
_MODELS = ("ssd", "faster_rcnn", "center_net")

# Only the fields that are used; the text format goes by their names, never their numbers.
_MESSAGES = {
    "LabelMap": ["repeated Item item"],
    # Repeated, since of a single field that is given twice the parser keeps the last.
    "Item": ["repeated string name", "repeated int32 id", "repeated string display_name"],
    "Pipeline": [
        "Models model",
        "Run train_config",
        "Run eval_config",
        "Reader train_input_reader",
        "repeated Reader eval_input_reader",
    ],
    "Models": [f"Model {name}" for name in _MODELS],
    "Model": ["int32 num_classes", "Resizer image_resizer"],
    "Resizer": ["Fixed fixed_shape_resizer", "KeepAspect keep_aspect_ratio_resizer"],
    "Fixed": ["int32 height", "int32 width"],
    "KeepAspect": ["int32 min_dimension", "int32 max_dimension", "bool pad_to_max_dimension"],
    "Run": ["uint32 batch_size", "int32 max_number_of_boxes"],
    "Reader": [
        "string name",
        "Records tf_record_input_reader",
        "string label_map_path",
        "bool shuffle",
        "uint32 num_epochs",
        "int32 max_number_of_boxes",
        "bool load_instance_masks",
        "MaskType mask_type",
        "uint32 num_readers",
        "uint32 shuffle_buffer_size",
        "uint32 min_after_dequeue",
        "uint32 queue_capacity",
    ],
    "Records": ["repeated string input_path"],
}
_MASK_TYPES = ("DEFAULT", "NUMERICAL_MASKS", "PNG_MASKS")


def is_pipeline_config(path: str) -> bool:
    is_named_so = path.lower().endswith((".config", ".pbtxt", ".prototxt", ".cfg"))
    return is_named_so and bool(_SECTION.search(preview(path, 1 << 16)))


class PipelineConfig:
    """The input readers by split, and the pipeline options that they and the model set."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._message, self._unknown = parse(path, "Pipeline")
        message = self._message
        if not message.ListFields():
            raise DataError(f"{path} has no `model` or input reader, so it is no pipeline config.")
        self.readers = {TRAIN: message.train_input_reader}
        for position, reader in enumerate(message.eval_input_reader):
            name = re.sub(r"\W", "_", reader.name[:40], flags=re.ASCII) or position + 1
            self.readers[f"{VALIDATION}_{name}" if position else VALIDATION] = reader
        models = [getattr(message.model, name) for name in _MODELS]
        self._model = max(models, key=lambda model: model.ByteSize())

    @property
    def with_masks(self) -> bool:
        return any(reader.load_instance_masks for reader in self.readers.values())

    @property
    def mask_type(self) -> str:
        return str(_MASK_TYPES[max(each.mask_type for each in self.readers.values())])

    @property
    def patterns(self) -> dict[str, list[str]]:
        given = {s: each.tf_record_input_reader.input_path for s, each in self.readers.items()}
        return {split: list(map(str, own)) for split, own in given.items() if own}

    @property
    def label_map_paths(self) -> dict[str, str]:
        return {s: str(r.label_map_path) for s, r in self.readers.items() if r.label_map_path}

    def record_paths(self) -> dict[str, list[str]]:
        """Returns the files of each split. Those of every reader must be there."""
        remedy = f'load({self.path!r}, path={{"train": ..., "validation": ...}})'
        if not self.patterns:
            raise OptionError(f"{self.path} has no `input_path`. Name the records, as in {remedy}.")
        found: dict[str, list[str]] = {}
        for split, patterns in self.patterns.items():
            for pattern in patterns:
                if not (located := self.locate(pattern)):
                    fault = (
                        "is a placeholder" if _PLACEHOLDER.search(pattern) else "matches no file"
                    )
                    raise DataError(
                        f"{self.path}: the {split} input_path {pattern!r} {fault}. Correct it, or "
                        f"name the records, as in {remedy}."
                    )
                found.setdefault(split, []).extend(located)
        return found

    def locate(self, pattern: str) -> list[str]:
        """Tries the working directory, as the API does, and then the config's own folders."""
        if not pattern or _PLACEHOLDER.search(pattern):
            return []
        folders = ["", os.path.dirname(self.path)]
        folders += [slashed.join(folders[1], *[os.pardir] * n) for n in range(1, _FOLDERS_UP + 1)]
        is_anchored = files.is_remote(pattern) or slashed.is_anchored(pattern)
        for folder in folders[: 1 if is_anchored else None]:
            try:
                return paths.expand(slashed.join(folder, pattern.replace("\\", "/")))
            except (KerasrecError, OSError):
                continue
        return []

    def preset(self, has_masks: bool) -> Preset:
        train = self._message.train_config
        shared = self._resizing()
        if train.batch_size:
            shared["batch_size"] = train.batch_size
        if train.max_number_of_boxes > 0:
            shared["max_boxes"] = train.max_number_of_boxes
        per_split = {split: _reader_options(reader) for split, reader in self.readers.items()}
        for split, options in per_split.items():
            if has_masks and self.readers[split].load_instance_masks:
                options["extra_fields"] = ["masks"]
            if split != TRAIN and self._message.eval_config.batch_size:
                options["batch_size"] = self._message.eval_config.batch_size
            try:
                validated(PipelineOptions, shared | options)
            except OptionError as error:
                raise OptionError(f"{self.path}: {error}") from None
        return Preset(shared, per_split)

    def ignored(self, num_classes: int) -> list[str]:
        """Returns the settings about data that have no effect."""
        names = list(dict.fromkeys(self._unknown_data_settings()))
        resizer = self._model.image_resizer
        if resizer.HasField("keep_aspect_ratio_resizer"):
            keep, side = resizer.keep_aspect_ratio_resizer, self._resizing()["image_size"]
            if keep.min_dimension < side or not keep.pad_to_max_dimension:
                names.append(f"min_dimension (images are scaled and padded to {side}x{side})")
        if self._model.num_classes not in (0, num_classes):
            names.append(
                f"num_classes: {self._model.num_classes} (there are {num_classes}, numbered from 0)"
            )
        return names

    def _unknown_data_settings(self) -> Iterator[str]:
        for name in self._unknown:
            if name[0].endswith("_input_reader") or len(name) == 1:
                if len(name) == 1 or name[:-1] not in self._unknown:
                    yield ".".join(name)
            elif name[1] == "data_augmentation_options" and len(name) == 3:
                yield ".".join(name[1:])
            elif "image_resizer" in name[:-1] and name[:-1] not in self._unknown:
                yield ".".join(name[-2:])
            elif name[1] == "num_examples" or (name[0] == "model" and len(name) == 2):
                yield ".".join(name)

    def _resizing(self) -> dict[str, Any]:
        resizer = self._model.image_resizer
        # The numbers are the API's defaults.
        if resizer.HasField("fixed_shape_resizer"):
            fixed = resizer.fixed_shape_resizer
            return {"image_size": (fixed.height or 300, fixed.width or 300), "resize": "stretch"}
        if resizer.HasField("keep_aspect_ratio_resizer"):
            side = resizer.keep_aspect_ratio_resizer.max_dimension or 1024
            return {"image_size": side, "resize": "pad"}
        return {}


def _reader_options(reader: Any) -> dict[str, Any]:
    buffer = reader.shuffle_buffer_size or reader.min_after_dequeue or reader.queue_capacity
    numbers = {
        "max_boxes": reader.max_number_of_boxes,
        "num_readers": reader.num_readers,
        "shuffle_buffer_size": buffer,
    }
    options: dict[str, Any] = {name: value for name, value in numbers.items() if value > 0}
    if reader.HasField("shuffle"):
        options["shuffle"] = reader.shuffle
    if reader.HasField("num_epochs"):
        options["repeat"] = reader.num_epochs or None
    return options


def parse(path: str, message_name: str) -> tuple[Any, list[tuple[str, ...]]]:
    """Returns a "LabelMap" or a "Pipeline", and the full names of the fields that it lacks."""
    message = _classes()[message_name]()
    text = re.sub(r"\r\n?", "\n", read_text(path, SMALL_FILE))
    try:
        names = list(dict.fromkeys(_field_names(text)))
        text_format.Merge(text, message, allow_unknown_field=True)
    except text_format.ParseError as error:
        where = f"{path}:{error.GetLine()}" if error.GetLine() else path
        cause = re.sub(r"^[0-9]+:[0-9]+ : ", "", str(error))[-300:]
        raise DataError(
            f"{where}: this is not valid protobuf text: {cause} Check the braces, and that "
            "each string has plain quotes and forward slashes."
        ) from None
    return message, [name for name in names if not _is_known(message.DESCRIPTOR, name)]


@functools.cache
def _classes() -> dict[str, Any]:
    numbered = {
        name: [f"{field} {number}" for number, field in enumerate(fields, 1)]
        for name, fields in _MESSAGES.items()
    }
    return message_classes(numbered, {"MaskType": _MASK_TYPES})


def _field_names(text: str) -> Iterator[tuple[str, ...]]:
    """The parser passes over unknown fields without naming them, so all the fields are listed."""
    inside: list[str] = []
    name = previous = ""
    for token in _TOKEN.findall(text):
        if token in (":", "{", "<") and previous.isidentifier():
            name = previous
            yield (*inside, name)
        if token in ("{", "<"):
            inside.append(name)
            if len(inside) > _DEEPEST:
                raise text_format.ParseError(f"it is nested past the limit of {_DEEPEST}.")
        elif token in ("}", ">") and inside:
            name = inside.pop()
        previous = previous if token.startswith("#") else token


def _is_known(descriptor: Any, name: tuple[str, ...]) -> bool:
    for part in name:
        if descriptor is None or part not in descriptor.fields_by_name:
            return False
        descriptor = descriptor.fields_by_name[part].message_type
    return True
