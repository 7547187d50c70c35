"""A model's inputs, with their ids, from whatever a user has: files, a split or values."""

import dataclasses
import functools
import itertools
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from kerasrec import config, loading
from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.combining import CombinedBuilder
from kerasrec.core import archives, files, paths, slashed
from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief, listed
from kerasrec.core.origins import as_given, copy_holding
from kerasrec.core.paths import Listing, is_documentation
from kerasrec.core.problems import Problem
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.validation import validated
from kerasrec.datasets.formats import coco_json
from kerasrec.datasets.formats.arrays.source import Arrays
from kerasrec.datasets.formats.class_folders.sources import images_in, is_text, text_of
from kerasrec.datasets.formats.huggingface.arrow import is_dataset
from kerasrec.datasets.formats.idx import Idx
from kerasrec.datasets.formats.packed_rows.source import PackedRows
from kerasrec.datasets.formats.tables import frames, table_files
from kerasrec.datasets.formats.tables.labelled_table import LabelledTable
from kerasrec.datasets.formats.tables.workbook_file import is_workbook
from kerasrec.datasets.formats.tfds.source import Tfds
from kerasrec.datasets.mask_pairs import masks_among
from kerasrec.datasets.recognition import is_read_packed
from kerasrec.datasets.record_files import first_record_file
from kerasrec.datasets.record_source import RecordSource
from kerasrec.evaluation import unlabelled_sources, unlabelled_splits
from kerasrec.evaluation.saving import Part
from kerasrec.evaluation.unlabelled_records import Records, files_of_split
from kerasrec.evaluation.unlabelled_tables import Rows, TableOptions, tables_in
from kerasrec.evaluation.unlabelled_values import (
    Input,
    Inputs,
    Wanted,
    array_in,
    of_npz,
    of_values,
    texts_in,
)
from kerasrec.preparing.copies import COPY_OPTIONS, Copies
from kerasrec.preparing.like import Like
from kerasrec.preparing.source import Source
from kerasrec.records.manifest import is_store

# With any of these, only a store can tell which examples a split has.
_CHOOSING = ("classes", "class_map", "exclude", "drop_duplicates")
_PASSED = "the split's files were read in place of its table."
_BESIDE_INPUTS = (*table_files.TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".md", ".names", ".cache")


class Finder:
    """Finds the inputs of one model.

    Args:
        parts: The model's targets. They tell whether masks or COCO files among images matter.
        reads_whole_files: Whether it was trained on one text a file.
        options: How to read a table, and any source options of `load`.
    """

    def __init__(
        self,
        wanted: Wanted,
        parts: Sequence[Part],
        reads_whole_files: bool,
        options: Mapping[str, Any],
    ) -> None:
        self._wanted, self._reads_whole = wanted, reads_whole_files
        self._has_boxes = any(each.has_boxes for each in parts)
        self._has_masks = any(each.has_mask for each in parts)
        self._given = dict(options)
        own = {name: self._given.pop(name) for name in TableOptions.model_fields.keys() & options}
        self._options = validated(TableOptions, own)
        # Those that only a builder can take, and those that it takes as well.
        self._for_builder = self._given | {n: v for n, v in own.items() if n != "id_column"}
        # It asks for no store, and only says where one would be kept.
        self._given.pop("data_dir", None)
        self._for_copies = {**options, **{n: self._given.pop(n, None) for n in COPY_OPTIONS}}

    def find(self, source: Any, split: str | None) -> Inputs | Builder:
        """The inputs, or else the builder whose stored split holds them."""
        is_listed = isinstance(source, list | tuple) and not all(map(_is_archive, source))
        # A list of inputs may be long, and its texts are no addresses.
        named = {} if is_listed else {"path": source}
        self._copies = Copies(self._for_copies | named, is_read_packed)
        self._options.images = self._copies.in_place_of(self._options.images)
        has_frames = frames.holds_frames(source)
        if has_frames and not self._given:
            return self._of_tables([source], split and (usual_split(split) or split))
        if has_frames or is_dataset(source) or _names_builder(source):
            return self._of_builder(loading.builder(source, **self._for_builder), split)
        found = self._paths(source)
        if found is None:
            if split or self._given:
                unused = "split" if split else next(iter(self._given))
                raise OptionError(f"`{unused}` has no meaning for inputs that are no files.")
            return of_values(source, self._wanted)
        split = split and (usual_split(split) or split)
        is_archive = len(found) == 1 and found[0].lower().endswith(".npz") and not self._given
        if is_archive and (arrays := of_npz(found[0], split, self._wanted)):
            return arrays
        if split:
            return self._of_split(source, found, split)
        if self._given:
            return self._of_builder(loading.builder(source, **self._for_builder), None)
        return self._of_files(source, found)

    def stored_split(self, source: Any, split: str | None, like: Any, batch_size: int) -> Any:
        """The dataset, where `find` gave a builder."""
        # A builder that is already made has its classes and vocabulary, but can be served alike.
        alike = Like(like).preset.shared if isinstance(source, Builder) else {"like": like}
        options = {**alike, "batch_size": batch_size, "training": False}
        return loading.load(source, split, **options, **self._for_builder)

    def _paths(self, source: Any) -> list[str] | None:
        """None for a source that holds the inputs themselves."""
        if isinstance(source, str | os.PathLike):
            return self._expanded(source)
        if not isinstance(source, list | tuple) or not source:
            return None
        if not all(isinstance(each, str | os.PathLike) for each in source):
            return None
        names = [slashed.expanduser(each) for each in source]
        are_tables = all(n.lower().endswith(table_files.TABLE_SUFFIXES) for n in names)
        if self._wanted.is_image:
            are_patterns = all("*" in name for name in names)
            are_files = are_tables or are_patterns or any(map(os.path.isdir, names))
        else:
            are_files = not any(isinstance(each, str) for each in source)
            are_files |= are_tables and all(map(os.path.isfile, names))
        if all(map(_is_archive, names)):
            are_files |= self._wanted.is_image or all(map(os.path.isfile, names))
        return self._copies.by_split(source)[None] if are_files else None

    def _expanded(self, source: Any) -> list[str]:
        may_be_text = isinstance(source, str) and self._wanted.is_text
        try:
            if may_be_text and re.search(r"\s.*://|://.*\s", source):
                raise DataError(f"{brief(source)} is no path.")
            return self._copies.by_split(source)[None]
        except KerasrecError as error:
            if not may_be_text:
                raise
            cause = str(error) if len(source) < 200 else f"{brief(source)} is no path."
            raise OptionError(
                f"{cause} A lone string is always taken for a path, so that a mistyped one gets "
                f"no answer. If it is a text, put it in a list: [{brief(source)}]."
            ) from None

    # Files

    def _of_files(self, source: Any, found: list[str]) -> Inputs:
        listings, is_copy = [*map(Listing, found)], any(map(copy_holding, found))
        is_one = len(found) == 1 and not listings[0].is_folder
        if is_one and is_copy:
            return self._of_one_file(as_given(found[0]), found[0])
        if is_one and _is_path(source) and [paths.absolute(source)] == found:
            return self._of_one_file(os.fspath(source), found[0])
        folders = (slashed.join(each.folder, "") for each in listings)
        id_of = paths.namer(folders) if is_copy else _ids_of(source, found)
        every = [each.full(name) for each in listings for name in each.names]
        own = [each.full(name) for each in listings for name in self._examples_in(each)]
        exports = [name for each in listings for name in each.with_suffix(".json", ".xml")]
        if len(own) < len(exports) and (export := self._of_export(found, has_files=bool(own))):
            return export
        may_be_packed = not own or (self._wanted.is_text and first_record_file(listings[0]))
        if may_be_packed and (packed := self._of_packed(found)):
            return packed
        tables = [
            each.full(name)
            for each in listings
            for name in each.with_suffix(*table_files.TABLE_SUFFIXES)
            if not (each.is_folder and table_files.is_not_data(name))
            and not (self._wanted.is_text and table_files.is_plain_text(name))
        ]
        if listings[0].is_folder and (own or not all(map(is_workbook, tables))):
            tables = [each for each in tables if not is_workbook(each)]
        if len(own) <= len(tables) and (self._wanted.is_text or not own) and tables:
            splits = {table_files.split_of_table(os.path.basename(each)) for each in tables}
            if len(splits - {None}) > 1 and listings[0].is_folder:
                raise OptionError(
                    f'{found[0]} has tables for several splits. Choose one, as in split="test".'
                )
            return self._of_tables(tables)
        if not own:
            raise DataError(
                f"{brief(source, 200)} holds nothing to predict: the model takes "
                f"{listed(self._wanted.features)}, and the files are "
                f"{listed(map(os.path.basename, every), 4) or 'none'}."
            )
        notices = _about_others(sorted({*every} - {*own}))
        named = {path: id_of(path) for path in own}
        jsons = unlabelled_splits.coco_files_near(found, every) if self._has_boxes else []
        inputs = self._of_examples(named, jsons)
        return dataclasses.replace(inputs, notices=lambda: notices)

    def _examples_in(self, listing: Listing) -> list[str]:
        """The files that are one input each."""
        if self._wanted.is_text:
            return [*filter(is_text, listing.names)]
        images = sorted(images_in(listing)) if self._wanted.is_image else []
        masks = set(masks_among(listing, images) if self._has_masks and listing.is_folder else ())
        return [name for name in images if name not in masks]

    def _of_one_file(self, name: str, path: str) -> Inputs:
        wanted, lower = self._wanted, path.lower()
        if lower.endswith(".npy"):
            return of_values(array_in(path), wanted)
        if lower.endswith((".json", ".xml")) and (export := self._of_export([path])):
            return export
        if wanted.is_image and lower.endswith(".json") and coco_json.lists_images(path):
            return self._of_listed(unlabelled_splits.coco_images(path, self._options.images))
        if wanted.is_text and lower.endswith(".json") and (texts := texts_in(path)):
            return dataclasses.replace(of_values(texts, wanted), files=[path])
        if wanted.is_text and self._reads_whole and is_text(path):
            return self._of_examples({path: name})
        if not wanted.is_image and has_image_suffix(path):
            raise OptionError(f"{path} is an image, and the model takes {listed(wanted.features)}.")
        if not lower.endswith(table_files.TABLE_SUFFIXES):
            if wanted.is_image and images_in(Listing(path)):
                return self._of_examples({path: name})
            if not (wanted.is_text and is_text(path)) and (packed := self._of_packed(path)):
                return packed
            if wanted.is_image or zipfile.is_zipfile(path):
                raise DataError(
                    f"{path} is no image, no table and no file of records. Pack an archive as "
                    "zip or tar, and save a workbook as .xlsx."
                )
        return self._of_tables([path])

    def _of_export(self, found: list[str], has_files: bool = False) -> Inputs | None:
        options = self._options.model_dump(exclude_none=True)
        return unlabelled_sources.of_export(found, self._wanted, options, has_files)

    def _of_packed(self, found: Any) -> Inputs | None:
        """Records, arrays and the like, if that is what these paths hold."""
        try:
            builder = loading.builder(found)
        except KerasrecError:
            return None
        is_packed = isinstance(
            state_of(builder).source, RecordSource | Tfds | Arrays | Idx | PackedRows
        )
        inputs = self._of_builder(builder, None) if is_packed else None
        return inputs if isinstance(inputs, Inputs) else None

    def _of_examples(self, ids: Mapping[str, str], coco_files: Sequence[str] = ()) -> Inputs:
        """`ids` has the id of each file by its path."""
        if self._wanted.is_image:
            jsons = coco_files if self._has_boxes else ()
            return self._of_listed(unlabelled_splits.with_coco_ids(ids, jsons))

        def texts() -> Iterator[Input]:
            for path, name in ids.items():
                text = text_of(path, self._options.encoding)
                yield Input(name, text, path)

        return Inputs(texts, len(ids))

    def _of_listed(self, found: unlabelled_splits.Listed) -> Inputs:
        images = found.images
        return Inputs(images.__iter__, len(images), tuple, found.category_ids, found.files)

    def _of_tables(self, given: Sequence[Any], split: str | None = None) -> Inputs:
        found = [table for each in given for table in tables_in(each, self._options, split)]
        tables = [Rows(path, self._wanted, self._options, own) for path, own in found]
        every = functools.partial(itertools.chain.from_iterable, tables)
        hints = [None if split else each.table.count_hint for each in tables]
        return Inputs(
            (lambda: _each_once(every())) if self._has_boxes else every,
            None if None in hints else sum(filter(None, hints)),
            lambda: [notice for each in tables for notice in each.notices],
            files=[each.file for each in tables if each.file],
        )

    # Splits

    def _of_split(self, source: Any, found: list[str], split: str) -> Inputs | Builder:
        try:
            builder = loading.builder(source, **self._for_builder)
            return self._of_builder(builder, split)
        except KerasrecError:
            # Data without labels need fit no format, and the options may be those of its table.
            if self._given or not (inputs := self._unlabelled_split(found, split)):
                raise
            return inputs

    def _of_builder(self, builder: Builder, split: str | None) -> Inputs | Builder:
        """A split is read from its source where that can be, so that no store need be made."""
        if isinstance(builder, StoredBuilder | CombinedBuilder):
            return builder
        source = state_of(builder).source
        split = split and (usual_split(split) or split)
        chosen = {**source.options, **source.class_options.given, **source.split_options.given}
        is_held_out = source.validation_split and split in (None, TRAIN, "validation")
        is_chosen = any(chosen.get(name) for name in _CHOOSING)
        if is_held_out or (split and not re.fullmatch(r"[\w-]+", split)):
            return builder
        # Records without labels have no plan.
        is_plain = self._wanted.is_image or getattr(self._wanted.lone, "is_text", False)
        is_rows = isinstance(source, PackedRows) and is_plain
        if is_rows and not (is_chosen and (split or TRAIN) in source.plan.splits):
            rows = cast(PackedRows, source)
            return unlabelled_sources.of_rows(rows, split, self._wanted, self._options.id_column)
        is_plain = is_plain and not is_chosen
        if isinstance(source, RecordSource) and is_plain and (at := files_of_split(source, split)):
            return Inputs(Records(source, at, self._wanted, self._options.id_column).__iter__)
        split = split or _only_split(source)
        own = {usual_split(name) or name: name for name in source.plan.splits}
        if split in own and is_chosen:
            return builder
        if isinstance(source, Tfds):
            own = {usual_split(name) or name: name for name in source.parts}
        if split in own and not self._fits(source):
            raise OptionError(
                f"{source!r} gives {listed(source.schema.inputs)}, and the model takes "
                f"{listed(self._wanted.features)}."
            )
        found = source.paths_by_split.get(None, [])
        if isinstance(source, LabelledTable) and not isinstance(source, PackedRows):
            # Its own reader would lose the rows without a label, and the column of ids.
            known = TableOptions.model_fields.keys() & source.options.keys()
            given = {n: source.options[n] for n in known if source.options[n] is not False}
            self._options = TableOptions(**given | self._options.model_dump(exclude_none=True))
            self._options.encoding = source.encoding
            if parts := source.plan.splits.get(own.get(split, ""), source.parts.get(split)):
                return self._of_tables([each.path for each in parts], parts[0].split)
            if frames.holds_frames(source.path):
                return self._of_tables([source.path], split)
        elif split in own:
            return unlabelled_sources.of_split(source, own[split], self._wanted)
        if split in source.paths_by_split:
            return self._of_files(source.paths_by_split[split], source.paths_by_split[split])
        if inputs := self._unlabelled_split(found, split):
            return inputs
        raise OptionError(
            f"{source!r} has no split {split!r}, with labels or without. It has {listed(own)}. "
            "Give the folder or the table of the new inputs itself, with no `split`."
        )

    def _fits(self, source: Source) -> bool:
        return {each.name for each in self._wanted.features.values()} <= {*source.schema.inputs}

    def _unlabelled_split(self, found: list[str], split: str) -> Inputs | None:
        """Looks for what formats pass over, such as a competition's test set."""
        listings, faults = [*map(Listing, found)], []
        for tables, by_column in unlabelled_splits.tables_of(listings, split):
            try:
                inputs = self._of_tables(tables, split if by_column else None)
            except KerasrecError as fault:
                faults += [] if by_column else [fault]
            else:
                return inputs
        for listing in listings[:1] if self._wanted.is_image else ():
            if named := unlabelled_splits.listed_in(listing, split, self._options.images):
                return self._of_listed(named)
        ids = {
            each.full(name): name
            for each in listings
            for name in self._examples_in(each)
            if unlabelled_splits.lies_in(name, split)
        }
        if ids:
            passed = [Problem(found[0], "table not read", f"{_PASSED} {e}", "kept") for e in faults]
            jsons = [(each, name) for each in listings for name in each.with_suffix(".json")]
            near = [at.full(name) for at, name in jsons if unlabelled_splits.is_for(name, split)]
            return dataclasses.replace(self._of_examples(ids, near), notices=lambda: passed)
        if faults:
            raise faults[0]
        return None


def _each_once(inputs: Iterable[Input]) -> Iterator[Input]:
    """A table of boxes names an image in several rows, and COCO would count each box again."""
    seen: set[str] = set()
    for each in inputs:
        if each.id not in seen:
            seen.add(each.id)
            yield each


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_archive(value: Any) -> bool:
    return _is_path(value) and os.fspath(value).lower().endswith(archives.SUFFIXES)


def _names_builder(source: Any) -> bool:
    """Whether this is a builder, a config, a store or the name of a dataset."""
    if isinstance(source, Builder | type):
        return True
    if isinstance(source, Mapping):
        return bool(source) and all(usual_split(str(key)) for key in source)
    if not _is_path(source) or files.is_remote(path := slashed.expanduser(source)):
        return False
    if os.path.exists(path):
        return config.is_config(path) or is_store(path)
    return path.startswith("tfds:") or path in loading.list_datasets()


def _only_split(source: Source) -> str:
    first, *others = source.plan.splits
    if others:
        raise OptionError(f"{source!r} has the splits {listed([first, *others])}. Pass `split=`.")
    return first


def _ids_of(source: Any, found: Sequence[str]) -> Callable[[str], str]:
    """Names a file by its path under a given folder or pattern, or else as it was given."""
    is_alone, existing, given = _is_path(source), set(found), dict[str, str]()
    for each in map(os.fspath, [source] if is_alone else source):
        if paths.absolute(each) not in existing:
            each = os.path.dirname(re.split(r"[*?\[@,]", each)[0])
        path = paths.absolute(each or ".")
        given[path] = "" if is_alone and files.is_folder(path) else each

    @functools.cache
    def name(path: str) -> str:
        folder, _, last = path.rpartition("/")
        if path in given or not folder:
            return given.get(path, path)
        above = name(folder)
        return above + "/" * bool(above and not above.endswith("/")) + last

    return name


def _about_others(others: Sequence[str]) -> list[Problem]:
    """A notice of the files in a folder that are neither inputs nor what usually lies by them."""
    odd = [p for p in others if not (p.lower().endswith(_BESIDE_INPUTS) or is_documentation(p))]
    masks = [*filter(has_image_suffix, odd)]
    groups = {"are not of the kind that the model takes": sorted({*odd} - {*masks})}
    groups["look like the masks of other images, or the model takes none"] = masks
    return [
        Problem(
            paths.common_folder(group),
            "files not read",
            f"these files {cause}, so they have no answers: "
            f"{listed(map(os.path.basename, group), 3)}.",
            "kept",
        )
        for cause, group in groups.items()
        if group
    ]
