"""What a TF Object Detection API pipeline config says about its data."""

import os
import re
from collections.abc import Iterator
from typing import Any

from kerasrec.core import files, paths
from kerasrec.core.errors import DataError, KerasrecError, OptionError
from kerasrec.core.pipeline_options import PipelineOptions, Preset
from kerasrec.core.splits import TRAIN, VALIDATION
from kerasrec.core.validation import validated
from kerasrec.datasets.annotations.detection_files import glimpse
from kerasrec.datasets.foreign import od_text

_PLACEHOLDER = re.compile(r"PATH_TO_|\$\{|<[A-Za-z_ ]+>")
_SECTION = re.compile(rb"\b((train|eval)_(input_reader|config)\s*:?|model\s*:?\s*\{\s*\w+)\s*\{")
# Configs usually lie a few folders below the one that their relative paths start from.
_FOLDERS_UP = 3


def is_pipeline_config(path: str) -> bool:
    is_named_so = path.lower().endswith((".config", ".pbtxt", ".prototxt", ".cfg"))
    return is_named_so and bool(_SECTION.search(glimpse(path, 1 << 16)))


class PipelineConfig:
    """The input readers by split, and the pipeline options that they and the model set."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._message, self._unknown = od_text.parse(path, "Pipeline")
        message = self._message
        if not message.ListFields():
            raise DataError(f"{path} has no `model` or input reader, so it is no pipeline config.")
        self.readers = {TRAIN: message.train_input_reader}
        for position, reader in enumerate(message.eval_input_reader):
            name = re.sub(r"\W", "_", reader.name[:40], flags=re.ASCII) or position + 1
            self.readers[f"{VALIDATION}_{name}" if position else VALIDATION] = reader
        models = [getattr(message.model, name) for name in od_text.MODELS]
        self._model = max(models, key=lambda model: model.ByteSize())

    @property
    def with_masks(self) -> bool:
        return any(reader.load_instance_masks for reader in self.readers.values())

    @property
    def mask_type(self) -> str:
        return str(od_text.MASK_TYPES[max(each.mask_type for each in self.readers.values())])

    @property
    def patterns(self) -> dict[str, list[str]]:
        given = {s: each.tf_record_input_reader.input_path for s, each in self.readers.items()}
        return {split: list(map(str, own)) for split, own in given.items() if own}

    @property
    def label_map_path(self) -> str:
        return next((str(r.label_map_path) for r in self.readers.values() if r.label_map_path), "")

    def record_paths(self) -> dict[str, list[str]]:
        """Each split's files. Every reader's must be there."""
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
        folders += [os.path.join(folders[1], *[os.pardir] * n) for n in range(1, _FOLDERS_UP + 1)]
        is_anchored = files.is_remote(pattern) or os.path.isabs(pattern)
        for folder in folders[: 1 if is_anchored else None]:
            try:
                return paths.expand(os.path.join(folder, pattern.replace("\\", "/")))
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
        """The settings about data that have no effect."""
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
