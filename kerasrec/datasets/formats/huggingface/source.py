"""Reads one config of a Hugging Face folder or repository, or a dataset in memory."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core import files, slashed
from kerasrec.core.errors import (
    KerasrecError,
    OptionError,
    ambiguous,
    brief,
    listed,
    load_line,
    unknown,
)
from kerasrec.core.paths import Listing, common_folder, steps
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.huggingface import arrow, class_names, layout
from kerasrec.datasets.formats.huggingface.arrow import ArrowTable, MemoryTable
from kerasrec.datasets.formats.packed_rows.source import PackedRows
from kerasrec.datasets.formats.tables import cells, columns, contents, pixels, table_files
from kerasrec.datasets.formats.tables.labelled_table import REGRESSION
from kerasrec.datasets.formats.tables.split_column import SplitColumn
from kerasrec.datasets.formats.tables.table import MOST_READINGS, Table, ignore, positions_of
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.datasets.record_files import missing_shards

_SURE, _BELOW_TABLES = 2.75, 0.2


class _Variable(str):
    """Stands for the user's own object in a line that is to be pasted."""

    def __repr__(self) -> str:
        return str(self)


class _SplitFolders(SplitColumn):
    """The file names of one metadata file that lies above `train/` and `test/`."""

    def _meanings(self, table: Table, is_given: bool) -> dict[str, str]:
        found = {name: split_of(*steps(name)[:-1][:2], whole=True) for name in self.counts}
        return {name: split for name, split in found.items() if split}


class HuggingFace(PackedRows):
    """A Hugging Face dataset: its folder or repository (`path`), or the object (`dataset`).

    Attributes:
        config: Which config to read, where there are several.
    """

    name = "huggingface"

    dataset: Any = None
    config: str | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._in_memory: dict[str, tuple[str, Any]] = {}
        if self.dataset is not None:
            if self.path is not None or self.config is not None:
                raise OptionError("`dataset` is the data itself. Leave out `path` and `config`.")
            splits = arrow.by_split(self.dataset)
            self._in_memory = {f"dataset[{split!r}]": (split, splits[split]) for split in splits}
            self.options["dataset"] = {n: arrow.content_digest(each) for n, each in splits.items()}
        # By a table's path: the names in its schema, and those in the card of its folder.
        self._names: dict[str, class_names.Names] = {}
        self._card_names: dict[str, class_names.Names] = {}
        self._companions: set[str] = set()
        self._chosen: dict[str, None] = {}
        open_table = self._open
        self._open = functools.lru_cache(16)(lambda path: self._with_names(open_table(path)))

    @classmethod
    def recognise(cls, listing: Listing) -> Any:
        """Sure only of what the table formats cannot read, or would misread."""
        names = layout.data_names(listing)
        if listing.with_suffix(".arrow"):
            # A copy that was saved beside the data's own files is only a by-product.
            others = [name for name in names if not name.endswith(".arrow")]
            tables = [n for n in table_files.table_names(listing) if not layout.is_companion(n)]
            is_alone = not (listing.with_suffix(*IMAGE_SUFFIXES) or others or tables)
            return _SURE if is_alone or not listing.is_folder else _BELOW_TABLES
        is_remote = listing.path.startswith("hf://") and listing.is_folder
        is_own = [n for n in names if layout.is_metadata(n) or n.lower().endswith(".parquet")]
        found = layout.Layout({}, None, {}, False)
        # A README that cannot be read must not stop data of another format.
        with contextlib.suppress(KerasrecError):
            if names and (is_own or layout.card_of(listing)):
                found = layout.layout_of(listing)
        if found.is_stated and (is_remote or len(found.configs) > 1):
            return _SURE
        if not (table := table_files.preview(listing.full(is_own[0])) if is_own else None):
            return 0
        is_metadata = layout.is_metadata(is_own[0])
        if not table.names or (is_metadata and "filename" not in "".join(table.plain_names)):
            return 0
        if _is_beyond_image_tables(table):
            return _SURE
        if _is_dense(table):
            return _SURE if is_metadata or _embeds_images(table) else _BELOW_TABLES
        is_hubs = is_metadata or found.is_stated or bool(_schema_metadata(table))
        groups = table_files.by_split(names).values()
        has_rivals = any(len(table_files.rivals(group)) > 1 for group in groups)
        is_beyond_tables = is_remote or has_rivals or len(found.configs) > 1
        if is_hubs and is_beyond_tables and (not is_metadata or contents.named_labels(table)):
            return _SURE
        return 0

    @classmethod
    def recognise_as_asked(cls, listing: Listing) -> float:
        """Objects or masks beside the label of the whole image are read once they are asked for."""
        if sureness := cls.recognise(listing):
            return float(sureness)
        names = [n for n in layout.data_names(listing) if layout.is_metadata(n) or "parquet" in n]
        table = table_files.preview(listing.full(names[0])) if names else None
        is_dense = table and table.names and len(contents.of_images(table)) > 1
        return _BELOW_TABLES * bool(is_dense or (table and contents.dense_targets(table)))

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return layout.is_metadata(path) and cls.recognise(Listing(path)) > 1

    def load_line(self, **changes: object) -> str:
        own = {"dataset": _Variable("dataset")} if self._in_memory else {}
        return super().load_line(**own, **changes)

    # Which files are read.

    @functools.cached_property
    def parts(self) -> dict[str, list[TableFile]]:
        if not self._in_memory:
            return super().parts
        here = Listing(slashed.getcwd())
        return {split: [TableFile(title, here)] for title, (split, _) in self._in_memory.items()}

    def find(self, listing: Listing) -> Mapping[str, Sequence[TableFile]]:
        found = layout.layout_of(listing)
        config = self._config_in(listing, found)
        splits = found.configs[config]
        paths = [listing.full(name) for own in splits.values() for name in own]
        self._card_names |= dict.fromkeys(
            paths, class_names.in_features(found.features.get(config))
        )
        self._chosen |= {config: None} if len(found.configs) > 1 else {}
        others = {n for each in found.configs.values() for own in each.values() for n in own}
        self.pass_over("of other configs", {*map(listing.full, others)} - {*paths})
        if listing.is_folder:
            self._account_for(listing, {*others})
            for path, present, count in missing_shards(paths):
                message = f"only {present} of its set's {count} shards are here. Copy the rest."
                self._notices.append((path, "missing shards", message))
        for split in (name for name, own in splits.items() if not own):
            message = f"it lists the split {split!r}, whose files are missing. Copy them."
            self._notices.append((listing.path, "missing shards", message))
        return {
            split: [TableFile(listing.full(name), listing) for name in own]
            for split, own in splits.items()
            if own
        }

    def _config_in(self, listing: Listing, found: layout.Layout) -> str:
        if not any(own for each in found.configs.values() for own in each.values()):
            raise ambiguous(
                f"{listing.path} holds no metadata, Parquet, Arrow, CSV or JSON file; its files "
                f"are {listed(listing.names, 6) or 'none'}.",
                {"To read another layout, such as class folders": load_line(listing.path)},
            )
        if self.config is not None and self.config not in found.configs:
            raise unknown("config", self.config, found.configs)
        if config := self.config or found.default:
            return config
        raise ambiguous(
            f"{listing.path} has several configs: {listed(found.configs, 60)}.",
            {f"To read {n!r}": self.load_line(config=n) for n in [*found.configs][:MOST_READINGS]},
        )

    def _account_for(self, listing: Listing, known: set[str]) -> None:
        own = filter(layout.is_companion, listing.with_suffix(".json"))
        self._companions |= {listing.full(n) for n in [*own, "README.md"] if n in listing.names}
        cached = [n for n in listing.with_suffix(".arrow") if "/cache-" in f"/{n}"]
        self.pass_over("that the datasets library cached", map(listing.full, cached))
        for name in layout.data_names(listing):
            if name not in known and name not in cached:
                self.pass_over("in no split", [listing.full(name)], is_reported=True)
                message = 'it is in no split, so it was not read. Name it in path={"train": ...}.'
                self._notices.append((listing.full(name), "table not read", message))

    def watched_files(self) -> Iterable[str]:
        tables = [] if self._in_memory else [part.path for part in self.all_parts]
        return [*tables, *self._companions, *self._image_files]

    @functools.cached_property
    def _image_files(self) -> set[str]:
        """The images that rows name and do not hold. Those that no row names are noted."""
        found: set[str] = set()
        main = self._main_table
        has_files = any(
            not (_bytes_in(cell) or contents.is_pixels(cell))
            for n in contents.of_images(main)
            for cell in main.values(n)
        )
        for part in self.all_parts if has_files and "image" in self._main_roles else ():
            table = self._table(part)
            for _, *row in table.rows(contents.of_images(table), ignore) if table.sample else ():
                for cell in row:
                    with contextlib.suppress(Unusable):
                        found.update(p for p in [self._image(part, cell)] if isinstance(p, str))
        for at in (each for each in self.listings() if found and each.is_folder):
            unused = [p for p in map(at.full, at.with_suffix(*IMAGE_SUFFIXES)) if p not in found]
            self.pass_over("that no row names", unused)
            if unused and not self._chosen:
                message = (
                    f"no row names {len(unused):,} of the images, so they were not read: "
                    f"{listed(map(os.path.basename, unused), 3)}. Add rows for them, or move them."
                )
                self._notices.append((common_folder(unused), "image not in table", message))
        return found

    def _split_column(self, table: Table) -> SplitColumn | None:
        found = super()._split_column(table)
        roles = self._roles(table) if table.sample and layout.is_metadata(table.path) else None
        if found or self.split_column is not None or not (roles and "image" in roles):
            return found
        image = positions_of(roles["image"])[0]
        folders = _SplitFolders(table, image, roles["label"], {"", "-1"}, False)
        return folders if len(folders.named) > 1 else None

    def how_read(self) -> list[str]:
        chosen = [f"The config {listed(self._chosen)} was read."] if self._chosen else []
        return [*chosen, *super().how_read()]

    # Tables and their class names.

    def _packed(self, path: str) -> Table | None:
        if path in self._in_memory:
            return MemoryTable(path, *self._in_memory[path])
        return ArrowTable(path) if path.lower().endswith(".arrow") else None

    def _with_names(self, table: Table) -> Table:
        own = class_names.in_schema(_schema_metadata(table))
        names = self._names[table.path] = self._card_names.get(table.path, {}) | own
        for position, column in enumerate(table.names or ()):
            if (column, None) in names:
                table.class_names[position] = names[column, None]
        return table

    def _holds_class_ids(self, table: Table, position: int) -> bool:
        are_lists = any(isinstance(row[position], list) for row in table.sample)
        return position in table.class_names and not are_lists

    def _flags(self, table: Table, taken: Collection[int]) -> list[int]:
        # Sorted rows of many classes begin with nothing but 0 and 1.
        many = [position for position, names in table.class_names.items() if len(names) > 2]
        return super()._flags(table, {*taken, *many})

    def _candidates_for_label(self, table: Table, taken: Collection[int]) -> list[int]:
        found = super()._candidates_for_label(table, taken)
        declared = [position for position in table.class_names if position not in taken]
        is_named = any(table.plain_names[n] in cells.LABEL_NAMES[0] for n in found)
        if is_named or not declared or self._given_task == REGRESSION:
            return found
        return sorted({*declared, *(n for n in found if "label" in table.plain_names[n])})

    def _dense_names(self, table: Table, column: int, key: str | None) -> Sequence[str]:
        if names := self._names[table.path].get((str(table.title(column)), key)):
            return names
        beside = sorted(path for path in self._companions if path.endswith(class_names.ID_FILE))
        return class_names.in_id_file(beside[0]) if beside else ()

    # Images.

    def _image(self, part: TableFile, cell: Any) -> Any:
        if data := _bytes_in(cell):
            return data
        if contents.is_pixels(cell):
            return _pixels(cell)
        name = cell.get("path") if isinstance(cell, dict) else cell
        if not isinstance(name, str) or not (name := name.strip()):
            raise Unusable("no image", f"{brief(cell)} is no image or mask. Fill it in.")
        is_outside = slashed.is_anchored(name) or ".." in steps(name)
        # A file from elsewhere must not have this machine's files read, or other hosts asked.
        is_confined = layout.is_metadata(part.path) or files.is_remote(part.path)
        if files.is_remote(name) or (is_outside and is_confined):
            raise Unusable(
                "image outside the dataset",
                f"{brief(name, 200)} lies outside the dataset. Embed the image, or give a path "
                "under the folder of the table.",
            )
        if slashed.is_anchored(name):
            return name
        relative = "/".join(steps(name))
        beside = posixpath.join(os.path.dirname(part.path), relative)
        if layout.is_metadata(part.path) or (not self._in_memory and files.exists(beside)):
            return beside
        return part.listing.full(relative)

    def _example_id(self, row: str, image: Any) -> str:
        is_named = isinstance(image, str) and not self._in_memory
        return self._name(image) if is_named else row


def _bytes_in(cell: Any) -> bytes | None:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else None


def _pixels(rows: list[Any]) -> np.ndarray:
    with contextlib.suppress(ValueError):
        if (array := np.array(rows)).dtype.kind in "biuf":
            return array
    raise Unusable("bad image", f"{brief(rows)} is no array of pixels. Give equal rows of numbers.")


def _is_dense(table: Table) -> bool:
    """Whether a table has objects or masks, and no label that `image_table` would read."""
    images, dense = contents.of_images(table), contents.dense_targets(table)
    if not (images and dense) or contents.named_labels(table):
        return False
    # A column such as "annotation" is a label to `image_table`, which could not read it.
    is_taken_for_label = any(
        n in dense for n in columns.label_candidates(table, contents.of_photos(table))
    )
    is_detection = contents.DETECTION in dense.values()
    return is_detection or is_taken_for_label or not columns.plain_labels(table, images)


def _is_beyond_image_tables(table: Table) -> bool:
    """Whether it has arrays of pixels, or a box beside each embedded image, and no texts."""
    has_arrays = any(contents.is_pixels(table.values(n)[0]) for n in contents.of_images(table))
    is_beyond = (has_arrays and pixels.find(table) is None) or contents.lone_boxes(table)
    return bool(is_beyond) and not columns.named(table, cells.TEXT_NAMES[0])


def _embeds_images(table: Table) -> bool:
    return any(not isinstance(table.values(n)[0], str) for n in contents.of_images(table))


def _schema_metadata(table: Table) -> dict[bytes, bytes]:
    """What Hugging Face wrote beside a table's schema, if anything."""
    metadata = table.metadata if isinstance(table, ArrowTable) else None
    if table.path.lower().endswith(".parquet"):
        import pyarrow.parquet as pq

        with files.open_binary(table.path) as file:
            metadata = pq.read_schema(file).metadata
    return {key: value for key, value in (metadata or {}).items() if key == b"huggingface"}
