"""Finds the API's records and their label map, by themselves or through a pipeline config."""

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.pipeline_options import Preset
from kerasrec.core.source_options import ImageOptions
from kerasrec.datasets.formats.tf_object_detection.configs import PipelineConfig, is_pipeline_config
from kerasrec.datasets.formats.tf_object_detection.decoder import (
    ObjectDecoder,
    have_objects,
)
from kerasrec.datasets.formats.tf_object_detection.label_maps import label_maps_near
from kerasrec.datasets.record_files import by_split, first_record_file, record_names
from kerasrec.datasets.record_source import Decoder, RecordSource
from kerasrec.interop.warning_place import warn
from kerasrec.records import schema
from kerasrec.records.scanning import stop
from kerasrec.records.store import Store


class TfObjectDetection(RecordSource, ImageOptions):
    """TF Object Detection API records, with a label_map.pbtxt or a pipeline.config.

    Attributes:
        label_map: A label map. By default the config's, or else the one beside the records.
        pipeline_config: A pipeline config. `path`, if given, replaces its input paths.
    """

    name = "tf_object_detection"
    tasks = ("detection",)

    label_map: str | Path | None = None
    pipeline_config: str | Path | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        given, options = dict(options), dict(options)
        path = options.get("path")
        is_one_path = isinstance(path, str | os.PathLike) and not options["pipeline_config"]
        if is_one_path and is_pipeline_config(paths.absolute(str(path))):
            options |= {"pipeline_config": path, "path": None}
        super().__init__(options)
        self.given_options = given
        self._config = None
        if self.pipeline_config is not None:
            self._config = config = PipelineConfig(paths.absolute(self.pipeline_config))
            self.options["pipeline_config"] = config.path
            self.path = config.record_paths() if self.path is None else self.path
            # Only these change the store, so a new learning rate does not rebuild it.
            vars(self)["version"] = (
                f"{self.version} {config.with_masks} {config.mask_type} {config.patterns}"
            )

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        if not listing.is_folder and is_pipeline_config(listing.path):
            return 3
        if (path := first_record_file(listing)) is None:
            # So that a folder of nothing but configs is told what it lacks.
            configs = listing.with_suffix(".config")
            return int(2 * len(configs) > len(listing.names) and bool(_configs_in(listing)))
        # The first record nearly always tells, but an image with no objects may have no box keys.
        for size in (1, 64):
            with contextlib.suppress(DataError):
                sample = schema.sample([path], size, stop if size == 1 else lambda fault: None)
                if have_objects(sample):
                    return 3
                if sample and (
                    "image/encoded" not in sample[0] or "image/class/label" in sample[0]
                ):
                    break
        return 0

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return super().holds_labels(path) and cls.recognise(Listing(path)) > 1

    @classmethod
    def path_option(cls, listing: Listing) -> str:
        is_config = not listing.is_folder and is_pipeline_config(listing.path)
        return "pipeline_config" if is_config else "path"

    def find(self, listing: Listing) -> Any:
        is_bare = listing.is_folder and not self._config
        if is_bare and not any(record_names(listing)) and (found := _configs_in(listing)):
            raise OptionError(
                f"{listing.path} holds pipeline configs ({listed(map(os.path.basename, found), 3)})"
                f" but no records. Load one config, as in load({found[0]!r}, path=...)."
            )
        return super().find(listing)

    def _divided(self, names: list[str]) -> dict[str, list[str]]:
        """A file that has the name in an input reader's path belongs to that reader's split."""
        splits: dict[str, list[str]] = {}
        for split, patterns in (self._config.patterns if self._config else {}).items():
            bases = [re.sub(r"@[0-9]+", "-*-of-*", _base_name(each)) for each in patterns]
            own = [n for n in names if any(fnmatch.fnmatchcase(_base_name(n), b) for b in bases)]
            splits |= {split: own} if own else {}
        taken = [name for own in splits.values() for name in own]
        if not taken or len(set(taken)) < len(taken):
            return super()._divided(names)
        for split, own in by_split(names).items():
            if rest := [name for name in own if name not in set(taken)]:
                splits.setdefault(split, []).extend(rest)
        return splits

    def watched_files(self) -> Iterable[str]:
        return [*self.record_files, *self._label_maps]

    def preset(self, store: Store | None) -> Preset:
        has_masks = store is None or _has_masks(store)
        return self._config.preset(has_masks) if self._config else Preset()

    @functools.cached_property
    def _decoder(self) -> Decoder:
        if not (config := self._config):
            return ObjectDecoder(self, self._label_maps)
        named = self._readers_label_maps
        first = next(iter(named.values()), self._label_maps)
        own = {p: named.get(split, first) for split, some in self.parts.items() for p in some}
        return ObjectDecoder(self, self._label_maps, config.with_masks, config.mask_type, own)

    def warn_about(self, store: Store) -> None:
        if config := self._config:
            ignored = config.ignored(len(store.manifest.class_names))
            if config.label_map_paths and not self._label_maps:
                ignored.append("label_map_path (no such file, so the records name the classes)")
            if config.with_masks and not _has_masks(store):
                ignored.append("load_instance_masks (the records have none)")
            if ignored:
                has_steps = any(name.startswith("data_augmentation") for name in ignored)
                warn(
                    f"{config.path}: beside the model's and the training's own settings, these are "
                    f"ignored: {', '.join(ignored)}.{' To augment, pass `augment=`.' * has_steps}"
                )

    @functools.cached_property
    def _label_maps(self) -> list[str]:
        if self.label_map is not None:
            return paths.expand(self.label_map)
        named = [path for some in self._readers_label_maps.values() for path in some]
        return [*dict.fromkeys(named)] or label_maps_near(self)

    @functools.cached_property
    def _readers_label_maps(self) -> dict[str, list[str]]:
        """The label maps that the config names for each split, where they can be found."""
        if self._config is None or self.label_map is not None:
            return {}
        found = {}
        for split, named in self._config.label_map_paths.items():
            beside = slashed.join(os.path.dirname(self._config.path), _base_name(named))
            located = self._config.locate(named) or [beside] * files.exists(beside)
            found[split] = located or self.companions(re.escape(_base_name(named)))
        return {split: some for split, some in found.items() if some}


def _has_masks(store: Store) -> bool:
    return "masks" in store.manifest.layout["fields"]


def _base_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def _configs_in(listing: Listing) -> list[str]:
    return list(filter(is_pipeline_config, map(listing.full, listing.with_suffix(".config"))))
