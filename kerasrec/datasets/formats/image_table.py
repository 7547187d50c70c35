"""Images named in a table, with a label each."""

from collections.abc import Iterator
from typing import Any

from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import ImageOptions
from kerasrec.datasets.folders.folder_layout import split_in
from kerasrec.datasets.folders.image_files import IMAGE_SUFFIXES
from kerasrec.datasets.tables import cells, columns
from kerasrec.datasets.tables.box_columns import find_box
from kerasrec.datasets.tables.image_tables import ImageTableSource, image_candidates, names_images
from kerasrec.datasets.tables.table import Table
from kerasrec.datasets.tables.table_source import TableFile


class ImageTable(ImageTableSource, ImageOptions):
    """A table of image file names and labels."""

    name = "image_table"
    tasks = ("image_classification",)

    @classmethod
    def _is_own(cls, table: Table, listing: Listing) -> bool:
        has_labels = columns.label_candidates(table, image_candidates(table))
        return bool(has_labels) and not find_box(table) and names_images(table, listing)

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        images = listing.with_suffix(*IMAGE_SUFFIXES)
        folders = {name.split("/")[-2] for name in images if "/" in name}
        has_class_folders = sum(not split_in(folder) for folder in folders) > 1
        for table in cls._glances(listing):
            # Posts with a picture each could be either task.
            if columns.named(table, cells.TEXT_NAMES[0]):
                return 1
            # Beside class folders, a table that names no label is a list of credits or sizes.
            names_labels = any(columns.named(table, names) for names in cells.LABEL_NAMES)
            if names_labels or not has_class_folders:
                return 2
        return 0

    def _choose(self, table: Table) -> dict[str, int]:
        image = self._image_position(table)
        if self.label_column is not None:
            return {
                "image": image,
                "label": columns.given(table, "label_column", self.label_column),
            }
        found = columns.label_candidates(table, [image])
        return {"image": image, "label": columns.the_one(table, "label_column", found)}

    def _examples(self, source: TableFile, roles: dict[str, int]) -> Iterator[dict[str, Any]]:
        unit = self._table(source).unit
        first_rows: dict[str, int] = {}
        for numbers, (names, labels) in self._blocks(source, roles):
            for number, name, label in zip(numbers, names, labels, strict=True):
                where = f"{source.path}{unit}{number}"
                if isinstance(name, dict) and name.get("bytes"):
                    row = f"{self._relative(source.path)}{unit}{number}"
                    yield {"id": row, "image": name["bytes"], "label": label, "_where": where}
                    continue
                try:
                    path = self._locate(source, name.get("path") if type(name) is dict else name)
                except Unusable as fault:
                    self.report(where, fault.kind, fault.message)
                    continue
                if (first := first_rows.setdefault(path, number)) != number:
                    message = (
                        f"{name!r} is also named at {self._relative(source.path)}{unit}{first}, "
                        "and each row is an example. Remove one if that is not meant."
                    )
                    self.report(where, "image named twice", message, "kept")
                yield {"id": self._image_id(path), "image": path, "label": label, "_where": where}
