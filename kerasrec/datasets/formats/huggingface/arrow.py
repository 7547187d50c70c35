"""Tables of the Arrow files that `save_to_disk` writes, and of a `datasets.Dataset` in memory."""

import contextlib
import os
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import xxhash

from kerasrec.core import files
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.splits import TRAIN, split_name
from kerasrec.datasets.formats.tables.parquet import cells_of
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    ReadOptions,
    Report,
    Table,
    refuse_pointer,
)

_BLOCK_ROWS, _SAMPLE_BYTES = 100, 8 << 20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowTable(Table):
    """Rows that come as batches of Arrow.

    Attributes:
        metadata: That of the schema, in which Hugging Face describes the features.
    """

    unit = ", row "

    def __init__(self, path: str) -> None:
        super().__init__(path, ReadOptions())
        self.names, self.metadata, size = [], None, 0
        with contextlib.closing(self._batches(None)) as batches:
            for batch in batches:
                self.names, self.metadata = batch.schema.names, batch.schema.metadata
                self.sample += map(list, zip(*map(cells_of, batch.columns), strict=True))
                if (size := size + batch.nbytes) > _SAMPLE_BYTES or len(self.sample) >= SAMPLE_ROWS:
                    break
        self.width = len(self.names)

    def _batches(self, names: list[str] | None) -> Generator[Any, None, None]:
        """Yields small batches that have at least these columns, or else all."""
        import pyarrow as pa

        with self._open() as file:
            # A stream that is cut between two batches would seem whole.
            file.seek(max(files.size_and_time(self.path)[0] - len(_END_OF_STREAM), 0))
            is_whole = file.read() == _END_OF_STREAM
            file.seek(0)
            try:
                if not is_whole:
                    raise pa.ArrowInvalid("Its end is missing.")
                for batch in pa.ipc.open_stream(file):
                    batch.validate(full=True)
                    for start in range(0, len(batch), _BLOCK_ROWS):
                        yield batch.slice(start, _BLOCK_ROWS)
            except pa.ArrowException as error:
                refuse_pointer(self.path)
                raise DataError(
                    f"{self.path} is not a whole Arrow stream: {error} Copy or save it again."
                ) from error

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        names, number = [(self.names or [])[position] for position in positions], 1
        for batch in self._batches([*dict.fromkeys(names)]):
            yield range(number, number + len(batch)), *(cells_of(batch[name]) for name in names)
            number += len(batch)


class MemoryTable(ArrowTable):
    def __init__(self, title: str, split: str, dataset: Any) -> None:
        self._dataset, self.id_prefix = dataset, split + self.unit
        super().__init__(title)
        self.metadata, self.count_hint = dataset.features.arrow_schema.metadata, len(dataset)

    def _batches(self, names: list[str] | None) -> Generator[Any, None, None]:
        yield from _batches_of(self._dataset, names)


def _batches_of(dataset: Any, names: list[str] | None = None) -> Iterator[Any]:
    # Not `dataset.data`, which still has the rows that `select` and `filter` took away.
    yield from dataset.with_format("arrow", columns=names).iter(_BLOCK_ROWS)


def is_dataset(value: Any) -> bool:
    """Whether this is an object of the `datasets` library, or a dict of them by split."""
    library = sys.modules.get("datasets")
    kinds = tuple(getattr(library, name, ()) for name in ("Dataset", "IterableDataset"))
    values = [*value.values()] if isinstance(value, Mapping) else [value]
    return bool(values) and all(isinstance(each, kinds) for each in values)


def by_split(given: Any) -> dict[str, Any]:
    if not is_dataset(given):
        is_name = isinstance(given, str | os.PathLike)
        hint = ' For a repository, pass path="hf://datasets/OWNER/NAME".' if is_name else ""
        raise OptionError(
            f"`dataset` is a datasets.Dataset or DatasetDict. Received: {brief(given)}.{hint}"
        )
    named = given if isinstance(given, Mapping) else {TRAIN: given}
    found = {split_name(str(name).replace(".", "_")): each for name, each in named.items()}
    if len(found) < len(named):
        raise OptionError(f"The dataset names one split twice: {brief([*named])}. Rename one.")
    if not all(hasattr(each, "__len__") for each in found.values()):
        raise OptionError(
            "An IterableDataset cannot be read twice alike. Load it without streaming=True, or "
            'pass its repository, as in kerasrec.load("hf://datasets/OWNER/NAME").'
        )
    return found


def content_digest(dataset: Any) -> str:
    """The library's own fingerprint tells how a dataset was made, and not what it holds."""
    hasher = xxhash.xxh3_64(repr(dataset.features.to_dict()).encode(errors="backslashreplace"))
    for table in _batches_of(dataset):
        # Taking rows copies them, so that the bytes do not depend on where they lay.
        for batch in table.combine_chunks().take([*range(len(table))]).to_batches():
            hasher.update(batch.serialize())
    return hasher.hexdigest()
