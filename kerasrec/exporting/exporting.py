"""Chooses the writer of a format, and takes every example of a store through it."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kerasrec.core.errors import OptionError, listed, unknown
from kerasrec.exporting import destination
from kerasrec.exporting.coco import CocoWriter
from kerasrec.exporting.folders import FoldersWriter
from kerasrec.exporting.originals import Originals
from kerasrec.exporting.table import TableWriter
from kerasrec.exporting.voc import VocWriter
from kerasrec.exporting.writer import Block, Writer
from kerasrec.exporting.yolo import YoloWriter
from kerasrec.features.reading import StoreReader
from kerasrec.interop.warning_place import warn
from kerasrec.preparing.progress import progress_bar
from kerasrec.preparing.source import Source
from kerasrec.records.claims import claim

WRITERS: dict[str, type[Writer]] = {
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "voc": VocWriter,
    "folders": FoldersWriter,
    "csv": TableWriter,
}


class Export:
    """One conversion. Making it checks the arguments, so that a slip need not wait for a store."""

    def __init__(self, path: str | os.PathLike[str], format: str) -> None:
        self._format = str(format).lower()
        if self._format not in WRITERS:
            raise unknown("format", format, WRITERS)
        self._path = destination.checked(path)

    def write(self, reader: StoreReader, sources: Sequence[Source]) -> Path:
        """`sources` are those of the store's that are at hand. They give images' own bytes."""
        path, store, kind = self._path, reader.store, self._writer_for(reader)
        _claim, originals = claim(store.path), Originals(reader, sources)
        destination.refuse_inside(path, originals.folders())
        with destination.staged(path) as folder, progress_bar() as progress:
            writer = kind(reader, folder, path, originals)
            task = progress.add_task(f"Writing {self._format}", total=int(store.first_numbers[-1]))
            with originals.spooling(folder.parent):
                for split in store.manifest.splits:
                    span = store.numbers(split)
                    blocks = store.blocks(np.arange(span.start, span.stop))
                    with writer.split(split):
                        for numbers in blocks:
                            for example in Block(reader, writer.features, numbers):
                                writer.write(example)
                            progress.advance(task, len(numbers))
            writer.finish()
        if notes := writer.notes.lines():
            warn(
                "\n  ".join([f"{path} was written as {self._format}, with these changes:", *notes])
            )
        return path

    def _writer_for(self, reader: StoreReader) -> type[Writer]:
        if any(each.is_flat for each in reader.features):
            raise OptionError(
                "These images are flat vectors, which no image file can hold. Pass `image_shape=`, "
                "or give arrays of shape (height, width, channels)."
            )
        fitting = [name for name, kind in WRITERS.items() if kind.choose(reader.features)]
        if self._format not in fitting:
            raise OptionError(
                f"The format {self._format!r} holds {WRITERS[self._format].holds}, and this is "
                f"{reader.subject}. Choose a format that holds it: {listed(fitting)}."
            )
        return WRITERS[self._format]
