"""Finds the shards of each split."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import DataError, KerasrecError, OptionError, brief, listed
from kerasrec.core.paths import Listing, is_documentation, namer, steps
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.datasets.annotation_files import SMALL_FILE, numbered_lines
from kerasrec.datasets.formats.huggingface.class_names import in_order
from kerasrec.datasets.formats.packed_rows.source import PackedRows
from kerasrec.datasets.formats.tables.source import Roles
from kerasrec.datasets.formats.tables.table import Table
from kerasrec.datasets.formats.tables.table_files import TABLE_SUFFIXES
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.datasets.formats.webdataset import shards
from kerasrec.datasets.formats.webdataset.table import PICKLES, ShardTable, kind_of
from kerasrec.datasets.record_files import by_split

_MOST_TRIED = 3
_SURE, _LAST_RESORT = 2.5, 0.2
# CLIP Benchmark writes it. Other lists of names may count from 1, so they are not guessed at.
_CLASS_FILE = "classnames.txt"
_INDEXES = (".idx", ".index", "sizes.json", "_info.json", "_stats.json", "wids-meta.json")


class WebDataset(PackedRows):
    """Tar shards in which the files of a sample share a name, such as `7.jpg` and `7.cls`."""

    name = "webdataset"
    reads_tars = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        if isinstance(path := options.get("path"), str) and path.startswith("pipe:"):
            raise OptionError("A `pipe:` address runs a command. Give the shards' paths or URLs.")
        super().__init__(options)
        # The shards of each split, by the name that its table has in messages.
        self._shards: dict[str, list[str]] = {}

    @classmethod
    def recognise(cls, listing: Listing) -> Any:
        names = listing.with_suffix(*shards.SUFFIXES)
        tried = sorted(names, key=lambda name: split_of(*steps(name)) != TRAIN)[:_MOST_TRIED]
        paths = [*map(listing.full, tried)]
        if not any(map(shards.is_shard, [*paths, *_train_twins(listing)] if paths else ())):
            return 0
        # Shards that lie among other data were only made from it.
        others = {*listing.with_suffix(*TABLE_SUFFIXES, *IMAGE_SUFFIXES)} - {*_indexes(listing)}
        return _SURE if sum(not is_documentation(n) for n in others) < len(names) else _LAST_RESORT

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        return path.lower().endswith(shards.SUFFIXES) and shards.is_shard(path)

    def find(self, listing: Listing) -> Mapping[str, Sequence[TableFile]]:
        if not listing.is_folder:
            return {TRAIN: [TableFile(listing.path, listing)]}
        if not (names := listing.with_suffix(*shards.SUFFIXES)):
            raise DataError(
                f"{listing.path} holds no tar file; its files are "
                f"{listed(listing.names, 6) or 'none'}. Point `path` at the shards."
            )
        self.pass_over("that index the shards", map(listing.full, _indexes(listing)))
        for path, numbers in shards.missing_numbers([*map(listing.full, names)]):
            message = f"the shards of its set with the numbers {numbers} are missing. Copy them."
            self._notices.append((path, "missing shards", message))
        found = by_split(names)
        # An unsplit folder is train, whatever its files are called.
        if len(found) == len(self.listings()) == 1:
            found = {TRAIN: found.popitem()[1]}
        return {
            split: [TableFile(listing.full(name), listing) for name in own]
            for split, own in found.items()
        }

    @functools.cached_property
    def parts(self) -> dict[str, list[TableFile]]:
        """One table a split, so that a thousand shards are not each opened for a sample."""
        found = {}
        for split, own in super().parts.items():
            first, more = own[0], len(own) - 1
            title = f"{first.path} (with {more:,} more of {split})" if more else first.path
            self._shards[title] = [each.path for each in own]
            found[split] = [first._replace(path=title)]
        return found

    def watched_files(self) -> Iterable[str]:
        return [*self._all_shards, *self._class_files]

    @property
    def _all_shards(self) -> list[str]:
        return [path for part in self.all_parts for path in self._shards[part.path]]

    @functools.cached_property
    def _class_files(self) -> list[str]:
        folders = (each for each in self.listings() if each.is_folder and not self.class_names)
        return [at.full(_CLASS_FILE) for at in folders if _CLASS_FILE in at.names][:1]

    def _packed(self, path: str) -> Table:
        name = namer(self._all_shards)
        named = {name(shard): shard for shard in self._shards[path]}
        table = ShardTable(path, named, self.encoding, self.on_error == "skip")
        for position in filter(table.holds_class_ids, range(table.width)):
            for file in self._class_files:
                lines = [line for _, line in numbered_lines(file, SMALL_FILE)]
                table.class_names[position] = in_order(lines)
        return table

    def _image(self, part: TableFile, cell: Any) -> Any:
        if not isinstance(cell, dict) or "bytes" not in cell:
            raise Unusable("bad image", f"{brief(cell)} is no image. Name a field such as jpg.")
        return cell["bytes"]

    def _holds_class_ids(self, table: Table, position: int) -> bool:
        return isinstance(table, ShardTable) and table.holds_class_ids(position)

    @functools.cached_property
    def _main_roles(self) -> Roles:
        try:
            return super()._main_roles
        except KerasrecError as error:
            if not self._unread:
                raise
            raise type(error)(f"{error}\n{self._unread}") from None

    @property
    def _unread(self) -> str:
        fields = getattr(self._main_table, "unread", ())
        has_pickles = any(kind_of(field) in PICKLES for field in fields)
        why = " A pickle can run code, so write its values as JSON or .npy." if has_pickles else ""
        return f"These fields were not opened: {listed(fields)}.{why}" if fields else ""

    def how_read(self) -> list[str]:
        first, *others = super().how_read()
        return [first, *filter(None, [self._unread]), *others]


def _indexes(listing: Listing) -> list[str]:
    # img2dataset writes a table beside each shard.
    tables = {f"{name.removesuffix('.tar')}.parquet" for name in listing.with_suffix(".tar")}
    return [*listing.with_suffix(*_INDEXES), *tables.intersection(listing.names)]


def _train_twins(listing: Listing) -> list[str]:
    """A shard of bare test images looks like any archive, and its twin of train does not."""
    twin = re.sub(r"(test|val(id(ation)?)?)(?=[^/]*$)|(?<=/)test(?=/[^/]*$)", TRAIN, listing.path)
    return [twin] if twin != listing.path and not listing.is_folder and files.exists(twin) else []
