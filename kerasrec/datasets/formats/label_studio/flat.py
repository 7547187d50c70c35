"""The JSON-MIN and CSV exports, which have one flat row for each annotation."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kerasrec.core import files
from kerasrec.core.problems import Action
from kerasrec.datasets.annotation_files import Unreadable, preview
from kerasrec.datasets.formats.label_studio import links
from kerasrec.datasets.formats.tables import cells, columns, table_files
from kerasrec.datasets.formats.tables.table import ReadOptions

Entry = dict[str, Any]
TAGS, NUMBERS = ("choices", "taxonomy", "pairwise"), ("rating", "number")
DELIMITED = (".csv", ".tsv")

_KINDS_BY_KEY = {"rle": "brush", "points": "polygon", "radiusX": "ellipse", "height": "rectangle"}
_PLACE = ("x", "y", "width", "height", "radiusX", "radiusY", "points", "rle", "start", "end")
_SEVERAL_CHOICES, _SEARCHED_BYTES = re.compile(rb'"choices""?:\s*\['), 32 << 20
# A CSV file whose columns were pruned still shows its origin in a cell of several choices.
_CHOICES_CELL = re.compile(r'"\{""choices"":\s*\[""')
_SIGN = re.compile(rf"annotation[ _]?id|{_CHOICES_CELL.pattern}", re.I)
_OBJECT = re.compile(r'.{0,9}\{\s*"', re.S)
_BOOKKEEPING = ("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def is_export(path: str) -> bool:
    return bool(_SIGN.search(preview(path)))


def is_beyond_tables(path: str, has_uploaded_names: bool) -> bool:
    """Whether its answers are more than one choice each, or its images were renamed on upload."""
    table = table_files.preview(path)
    if not table or not {"annotationid", "annotator"} <= {*table.plain_names}:
        return bool(table and _CHOICES_CELL.search(preview(path)))
    sample = [cell for row in table.sample for cell in row]
    is_renamed = not has_uploaded_names and any(map(links.is_uploaded_image, sample))
    if is_renamed or any(map(_holds_results, sample)):
        return True
    # A task with several choices may come late, and a table would take them for one class.
    with files.open_binary(path) as file:
        return bool(_SEVERAL_CHOICES.search(file.read(_SEARCHED_BYTES)))


def tasks_of_table(path: str, wanted: Sequence[str]) -> list[Entry]:
    """A CSV file sorts its columns by name, so only their cells show which are answers."""
    table = table_files.open_table(path, ReadOptions())

    def report(number: int, kind: str, message: str, action: Action) -> None:
        if action == "example left out":
            raise Unreadable(table.place(number), message)

    usual = {cells.plain(name): name for name in _BOOKKEEPING}
    names = [usual.get(cells.plain(name), name) for name in table.names or ()]
    every = table.rows(range(len(names)), report)
    rows = {number: dict(zip(names, row, strict=True)) for number, *row in every}
    answers = [n for n in names if n in wanted or any(_holds_results(r[n]) for r in rows.values())]
    if not answers:
        inputs = columns.of_images(table) or columns.text_candidates(table)[:1]
        answers = [names[n] for n in columns.label_candidates(table, inputs)]
    for number, row in rows.items():
        for name in answers:
            if isinstance(answer := _parsed(row.pop(name)), str) and _OBJECT.match(answer):
                cause = f"its {name!r} is not whole JSON. Export it again, best as JSON."
                raise Unreadable(table.place(number), cause)
            row |= {name: answer} if answer else {}
    return tasks_of([*rows.values()], answers)


def tasks_of(rows: Sequence[Entry], wanted: Sequence[str]) -> list[Entry]:
    """Gives the tasks of a full export. Cloud storage has a file for each annotation."""
    tasks: dict[str, Entry] = {}
    are_numbered = any(row.get("annotation_id") for row in rows)
    for position, row in enumerate(rows):
        if isinstance(row.get("task"), dict) and "result" in row:
            task, annotation = row["task"], row
        else:
            answers = {*wanted, *_answers_by_order([*row])}
            results = [r for n in row for r in _results(n, row[n], is_answer=n in answers)]
            taken = {*_BOOKKEEPING, *(result["from_name"] for result in results)}
            task = {"id": row.get("id"), "data": {k: v for k, v in row.items() if k not in taken}}
            annotation = {**row, "result": results}
        key = json.dumps([task.get("id", position), task.get("data")], sort_keys=True)
        own = tasks.setdefault(key, {**task, "annotations": []})["annotations"]
        if annotation["result"] or row.get("annotation_id", not are_numbered):
            own.append(annotation)
    return [*tasks.values()]


def _answers_by_order(keys: list[str]) -> list[str]:
    """A row of JSON-MIN has the data, the id, the answers and the annotator, in this order."""
    has_order = "id" in keys[1:] and "annotator" in keys
    return keys[keys.index("id") + 1 : keys.index("annotator")] if has_order else []


def _results(name: str, given: Any, is_answer: bool) -> Iterator[Entry]:
    if isinstance(given, str) and is_answer:
        given = {"choices": [given]}
    for value in given if isinstance(given, list) else [given]:
        if isinstance(value, dict):
            kinds = (key for key in value if key.endswith("labels") or key in (*TAGS, *NUMBERS))
            drawn = (kind for key, kind in _KINDS_BY_KEY.items() if key in value)
            if kind := next(kinds, None) or next(drawn, None):
                # Regions have lost their ids, so a bare rectangle meets its label by its place.
                place = repr([value.get(key) for key in _PLACE])
                yield {**value, "id": place, "type": kind, "from_name": name, "value": value}


def _parsed(cell: Any) -> Any:
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _holds_results(cell: Any) -> bool:
    return any(_results("", _parsed(cell), is_answer=False))
