"""The base of the formats whose tables name images."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kerasrec.core import files, paths
from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.datasets.annotations.detection_files import (
    common_folder,
    exact_split,
    holds_images,
    stem,
)
from kerasrec.datasets.folders.folder_layout import split_in
from kerasrec.datasets.folders.image_files import IMAGE_SUFFIXES
from kerasrec.datasets.tables import cells, columns, finding
from kerasrec.datasets.tables.image_index import ImageIndex
from kerasrec.datasets.tables.table import Table, ignore
from kerasrec.datasets.tables.table_source import ColumnOption, TableFile, TableSource

_MOST_GLANCES = 12


class ImageTableSource(TableSource):
    """One role of its columns is "image"."""

    image_column: ColumnOption | None = None
    images: paths.OnePath | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if self.images is not None:
            self.images = self.options["images"] = paths.absolute(self.images).rstrip("/") or "/"
            if not files.is_folder(self.images):
                raise OptionError(f"`images` must name a folder, and {self.images} is none.")
        self._indexes: dict[TableFile, ImageIndex] = {}
        self._candidates: set[str] = set()
        self._used: set[str] = set()

    @classmethod
    def _is_own(cls, table: Table, listing: Listing) -> bool:
        """Whether a table is of this format, at a glance."""
        raise NotImplementedError

    @classmethod
    def _glances(cls, listing: Listing) -> Iterator[Table]:
        names = finding.table_names(listing)
        names = [name for name in names if name.lower().endswith(finding.TABLE_SUFFIXES)]
        for name in sorted(names, key=finding.is_plain_text)[:_MOST_GLANCES]:
            if (table := finding.glance(listing.full(name))) and cls._is_own(table, listing):
                yield table

    def _own_tables(self, listing: Listing) -> list[str]:
        names = finding.table_names(listing)
        names = [name for name in names if not finding.is_plain_text(name)] or names
        tables = {name: finding.glance(listing.full(name)) for name in names}
        own = [name for name, table in tables.items() if table and self._is_own(table, listing)]
        # A competition's test table has only the names of images.
        return [n for n in names if n in own or (finding.split_of(n) and _is_like(n, own))] or names

    def _given_columns(self) -> list[int | str | None]:
        return [self.image_column, self.label_column]

    def _image_position(self, table: Table) -> int:
        if self.image_column is not None:
            return columns.given(table, "image_column", self.image_column)
        return columns.the_one(table, "image_column", image_candidates(table))

    def watched_files(self) -> Iterable[str]:
        yield from super().watched_files()
        for source in self._sources:
            table = self._table(source)
            if not (roles := table.sample and self._roles(table)):
                continue
            index, names = self._index(source), self._sample_names(source)
            if any(os.path.isabs(name) or name.startswith("..") for name in names):
                # They may lie anywhere, so only the table can say which they are.
                for block in table.blocks([roles["image"]], ignore):
                    yield from (index.expected(str(name)) for name in block.columns[0])
        yield from self._candidates

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        yield from super().examples(split)
        if split == self.split_names()[-1] and all(s.listing.is_folder for s in self._sources):
            folders = set(map(os.path.dirname, self._used))
            unused = sorted(
                p for p in self._candidates - self._used if os.path.dirname(p) in folders
            )
            if unused and not self._unlabelled:
                message = (
                    f"no row names these images, so they were not read: "
                    f"{listed(map(os.path.basename, unused), 3)}. Add rows for them, or move them."
                )
                self.report(common_folder(unused), "image not in table", message, "kept")

    def _locate(self, source: TableFile, name: Any) -> str:
        """The path of a row's image. That of a missing one is left for the task to report."""
        if not isinstance(name, str) or not name.strip():
            raise Unusable("no image name", f"{brief(name)} names no image. Fill in its file name.")
        index = self._index(source)
        path = index.find(name) or index.expected(name)
        self._used.add(path)
        return path

    def _image_id(self, path: str) -> str:
        return path.removeprefix(self._image_root).lstrip("/")

    @functools.cached_property
    def _image_root(self) -> str:
        folders = [f"{source.listing.folder}/" for source in self._sources]
        return str(self.images or common_folder([*folders, *self._candidates]))

    def _sample_names(self, source: TableFile) -> list[str]:
        table = self._table(source)
        values = table.values((self._roles(table) or {})["image"])
        return [value for value in values if isinstance(value, str)]

    def _index(self, source: TableFile) -> ImageIndex:
        if source not in self._indexes:
            self._indexes[source] = self._find_images(source)
        return self._indexes[source]

    def _find_images(self, source: TableFile) -> ImageIndex:
        names = self._sample_names(source)
        base = str(self.images or os.path.dirname(source.path))
        given = next(split for split, some in self.parts.items() if source in some)
        named = finding.split_of(os.path.relpath(source.path, source.listing.folder))
        split = named or (None if None in self.paths_by_split else given)
        for folders in self._places(source):
            listings = map(self.listing, folders)
            images = [at.full(name) for at in listings for name in at.with_suffix(*IMAGE_SUFFIXES)]
            index = ImageIndex(images, base, source.path, split)
            if not names or any(map(index.holds, names)):
                self._candidates.update(images if names else ())
                return index
        if source in self._unlabelled:
            return index
        raise DataError(
            f"{source.path} names images such as {listed(dict.fromkeys(names), 2)}, and none of "
            f"them is under {self.images or source.listing.folder}. Name their folder with "
            "`images=`, or their column with `image_column=`."
        )

    def _places(self, source: TableFile) -> Iterator[list[str]]:
        """Where to look, in order. The folder above is never walked whole: it may be a home."""
        if self.images is not None:
            yield [str(self.images)]
            return
        yield [source.listing.folder]
        above = os.path.dirname(source.listing.folder)
        first_steps = {name.replace("\\", "/").split("/")[0] for name in self._sample_names(source)}
        beside = [
            os.path.join(above, child)
            for child in files.children(above)
            if holds_images(child) or exact_split(child) or child in first_steps
        ]
        yield [folder for folder in beside if files.is_folder(folder)]


def image_candidates(table: Table) -> list[int]:
    found = [n for n in range(table.width) if cells.mostly(cells.is_image, table.values(n), 0.5)]
    by_name = columns.named(table, cells.IMAGE_NAMES)
    if found:
        return [n for n in found if n in by_name] or found
    # Competitions leave off the suffix.
    ids = [n for n, name in enumerate(table.names or ()) if name and cells.is_id_name(name)]
    return by_name or ids[:1]


def names_images(table: Table, listing: Listing) -> bool:
    """Whether a column holds images or their file names, or else the stems of images nearby."""
    for position in image_candidates(table):
        values = table.values(position)
        if cells.mostly(cells.is_image, values, 0.5):
            return True
        if listing.is_folder:
            stems = set(map(stem, listing.with_suffix(*IMAGE_SUFFIXES)))
        else:
            near = [c for c in files.children(listing.folder) if holds_images(c) or split_in(c)]
            folders = [listing.folder, *(listing.full(child) for child in near)]
            children = (name for folder in folders for name in files.children(folder))
            stems = {stem(name) for name in children if cells.is_image(name)}
        if cells.mostly(stems.__contains__, [*map(str, values)], 0.5):
            return True
    return False


def _is_like(name: str, own: list[str]) -> bool:
    """Whether it is named for a split that has no table yet, and is of their file type."""
    taken = set(map(finding.split_of, own))
    suffixes = {os.path.splitext(each)[1] for each in own}
    is_free = None not in taken and finding.split_of(name) not in taken
    return is_free and os.path.splitext(name)[1] in suffixes
