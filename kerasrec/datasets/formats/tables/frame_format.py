"""Which of the table formats a data frame holds."""

from collections.abc import Mapping
from typing import Any

from kerasrec.core import slashed
from kerasrec.core.errors import ambiguous, load_line
from kerasrec.core.paths import Listing, absolute
from kerasrec.core.splits import TRAIN
from kerasrec.datasets import tasks
from kerasrec.datasets.formats.tables import cells, columns, frames
from kerasrec.datasets.formats.tables.box_table import BoxTable
from kerasrec.datasets.formats.tables.image_table import ImageTable
from kerasrec.datasets.formats.tables.table import ReadOptions
from kerasrec.datasets.formats.tables.text_table import TextTable


def format_of(path: Any, options: Mapping[str, Any], like_task: str = "") -> str:
    """Returns a builder's name. Options that only one format has settle it before the cells do.

    Args:
        path: A captured frame, or a list or a mapping that has some.
        like_task: The task of `like`, if that is given.
    """
    given = {name for name, value in options.items() if value is not None}
    task = like_task or tasks.checked(options.get("task"))
    if task == "detection" or given & {"box_columns", "box_format"}:
        return BoxTable.name
    if like_task.startswith("text") or given & {"text_column", "tokenizer", "max_tokens"}:
        return TextTable.name
    groups = frames.by_split(path)
    every = [*groups.get(TRAIN, ()), *(each for group in groups.values() for each in group)]
    frame = next(each for each in every if isinstance(each, frames.Frame))
    table = frame.as_table().open(ReadOptions())
    images = options.get("images")
    # Stems are looked for beside this file, which need not exist.
    near = Listing(absolute(images) if images else slashed.join(frame.folder, frame.name))
    if table.sample and not task and BoxTable._is_own(table, near):
        return BoxTable.name
    if like_task.startswith("image") or given & {"images", "image_column", "max_side", "exif"}:
        return ImageTable.name
    if not (table.sample and ImageTable._is_own(table, near)):
        return TextTable.name
    if columns.named(table, cells.TEXT_NAMES[0]):
        names = {"texts": TextTable.name, "images": ImageTable.name}
        asked = {"task": task} if task else {}
        lines = {f"To read the {k}": load_line(n, path=path, **asked) for k, n in names.items()}
        raise ambiguous(f"There are both texts and images in {table.path}.", lines)
    return ImageTable.name
