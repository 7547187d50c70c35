"""Parquet tables."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kerasrec.core.errors import DataError
from kerasrec.datasets.formats.tables.cells import is_number
from kerasrec.datasets.formats.tables.table import (
    SAMPLE_ROWS,
    Block,
    ReadOptions,
    Report,
    Table,
    as_cell,
    refuse_pointer,
)

_BATCH_BYTES = 1 << 20


class ParquetTable(Table):
    unit = ", row "

    def __init__(self, path: str, options: ReadOptions) -> None:
        super().__init__(path, options)
        with self._open_parquet() as file:
            schema = file.schema_arrow
            self.names, self.width = schema.names, len(schema.names)
            self.count_hint = file.metadata.num_rows
            size = min(_batch_size(file), 20 if options.is_preview else SAMPLE_ROWS)
            batch = next(file.iter_batches(size), None)
            columns = [] if batch is None else map(cells_of, batch.columns)
            self.sample = [list(row) for row in zip(*columns, strict=True)]
        # Hugging Face stores class ids, and their names beside the schema.
        for position, name in enumerate(schema.names):
            with contextlib.suppress(LookupError, TypeError, ValueError):
                features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
                own = features[name][0] if isinstance(features[name], list) else features[name]
                names = own["feature"]["names"] if "feature" in own else own["names"]
                self.class_names[position] = [*map(str, names)]

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        assert self.names is not None
        names, number = [self.names[position] for position in positions], 1
        with self._open_parquet() as file:
            for batch in file.iter_batches(_batch_size(file), columns=list(dict.fromkeys(names))):
                yield range(number, number + len(batch)), *(cells_of(batch[n]) for n in names)
                number += len(batch)

    @contextlib.contextmanager
    def _open_parquet(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._open() as file:
            if not hasattr(file, "closed"):
                # pyarrow asks for this, and TensorFlow's remote files lack it.
                file.closed = False
            try:
                yield pq.ParquetFile(file, buffer_size=_BATCH_BYTES, pre_buffer=False)
            except (pa.ArrowException, UnicodeError) as error:
                refuse_pointer(self.path)
                raise DataError(
                    f"{self.path} is not a whole Parquet file: {error} Fetch or export it again."
                ) from error


def with_classes(
    rows: Iterable[tuple[Any, ...]], names: list[str], keeps_ids: bool, report: Report
) -> Iterator[tuple[Any, ...]]:
    """Turns the last cell of each row into an id among the file's class names, or into the name."""
    classes = {str(n): n if keeps_ids else name for n, name in enumerate(names)}
    for *row, label in rows:
        if isinstance(label, list):
            yield *row, [names[n] if str(n) in classes else n for n in label]
        elif (found := classes.get(str(label))) is not None:
            yield *row, found
        elif label == "-1":
            message = "the label is -1, which stands for none. Fill it in, or remove the row."
            report(row[0], "no label", message, "example left out")
        elif is_number(label):
            message = f"the class id is {label}, and the file names {len(names)}. Correct it."
            report(row[0], "class id out of range", message, "example left out")
        else:
            yield *row, label


def _batch_size(file: Any) -> int:
    if not file.metadata.num_row_groups:
        return 1
    group = file.metadata.row_group(0)
    return int(min(max(_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1), 16), 8192))


def cells_of(column: Any) -> list[Any]:
    import pyarrow as pa

    if pa.types.is_integer(column.type) or pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    if column.type in (pa.string(), pa.large_string()):
        return list(column.fill_null("").to_pylist())
    return [*map(as_cell, column.to_pylist())]
