"""From the tasks of an export to items, each with the results of one annotation."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from kerasrec.core.errors import brief
from kerasrec.core.source_options import as_written
from kerasrec.datasets.annotation_files import WHOLE_EXPORT, Unreadable, read_json
from kerasrec.datasets.drawn_shapes import Shape
from kerasrec.datasets.formats.label_studio import flat, regions
from kerasrec.datasets.formats.label_studio.flat import NUMBERS, TAGS, Entry
from kerasrec.datasets.tool_items import Item

# An answer with one of these is about a region, and not about the whole image or text.
_OF_REGION = frozenset({"x", "points", "rle", "start", "ranges", "sequence"})
_WORDS = {"labels": "span", "textarea": "free text", "hypertextlabels": "span"}


class Task(Item):
    """An item with what only Label Studio has.

    Attributes:
        number: Its `id`.
        annotations: How many it has that were not cancelled.
        controls: The object that each control of its annotation is about.
    """

    number = ""
    annotations = 0
    controls: Mapping[str, str] = {}
    upload = ""


def tasks_in(path: str, wanted: Sequence[str]) -> list[Task]:
    """`wanted` are the controls that the user has named."""
    is_table = path.lower().endswith(flat.DELIMITED)
    entries = flat.tasks_of_table(path, wanted) if is_table else _entries_in(path, wanted)
    return [_task(entry, path, position, wanted) for position, entry in enumerate(entries)]


def _entries_in(path: str, wanted: Sequence[str]) -> list[Entry]:
    content = read_json(path, WHOLE_EXPORT, "from Label Studio")
    entries = content if isinstance(content, list) else [content]
    for position, entry in enumerate(entries):
        if not isinstance(entry, dict):
            cause = f"it is {brief(entry)}, not a task. Export it again as JSON."
            raise Unreadable(f"{path}, [{position}]", cause)
    if entries and not any("data" in e or {"annotations", "completions"} & {*e} for e in entries):
        return flat.tasks_of(entries, wanted)
    return entries


def _entries(value: Any) -> list[Entry]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _task(entry: Entry, path: str, position: int, wanted: Sequence[str]) -> Task:
    number = as_written(entry.get("id"))
    task = Task(f"{path}, task {number}" if number else f"{path}, [{position}]", path)
    task.number, task.upload = number or str(position), as_written(entry.get("file_upload"))
    task.columns = entry["data"] if isinstance(entry.get("data"), dict) else {}
    every = _entries(entry.get("annotations") or entry.get("completions"))
    done = [each for each in every if not (each.get("was_cancelled") or each.get("skipped"))]
    for key in ("predictions", "drafts"):
        task.details[key[:-1]] += len(entry[key]) if isinstance(entry.get(key), list) else 0
    task.details["cancelled annotation"] += len(every) - len(done)
    task.annotations = len(done)
    if not done:
        task.skipped = "cancelled" if every else "not annotated"
        if not every and (entry.get("predictions") or entry.get("drafts")):
            task.skipped = "only predicted or drafted"
        return task
    # Joining the annotations would double the objects.
    chosen = max(reversed(done), key=_rank)
    if not isinstance(results := chosen.get("result"), list) or _entries(results) != results:
        task.fault = "bad annotation", f"its result is {brief(results)}. Export it again."
        return task
    _fill(task, results, wanted)
    return task


def _rank(annotation: Entry) -> tuple[bool, str]:
    time = annotation.get("updated_at") or annotation.get("created_at") or ""
    return bool(annotation.get("ground_truth")), str(time)


def _fill(task: Task, results: Sequence[Entry], wanted: Sequence[str]) -> None:
    task.controls = controls = {}
    by_region = defaultdict(list)
    for position, result in enumerate(results):
        kind, control = _kind(result), as_written(result.get("from_name"))
        if not isinstance(value := result.get("value"), dict):
            task.unread[kind] += 1
            continue
        controls[control] = as_written(result.get("to_name"))
        if result.get("item_index"):
            message = "it has several images, and an example has one. Give each its own task."
            task.fault = "several images", message
        if kind in TAGS and _OF_REGION.isdisjoint(value):
            task.tags.setdefault(control, []).extend(_names(result))
        elif kind in NUMBERS and _OF_REGION.isdisjoint(value):
            task.values[control] = value.get(kind)
        else:
            # Results with one id are one region, such as a bare rectangle and its label.
            by_region[as_written(result.get("id")) or position].append((position, result))
    for key, own in by_region.items():
        drawn = [(n, r) for n, r in own if _kind(r).removesuffix("labels") in regions.ROLES]
        if not drawn:
            kind = _kind(own[0][1])
            task.unread[_WORDS.get(kind, kind)] += 1
        notes = [result for position, result in own if position not in dict(drawn)]
        for position, result in drawn:
            _add_shape(task, key, position, result, notes, wanted)


def _add_shape(
    task: Task, key: Any, position: int, own: Entry, notes: list[Entry], wanted: Sequence[str]
) -> None:
    """`notes` are the region's other results."""
    named = [each for each in (own, *notes) if _names(each)]
    named.sort(key=lambda each: (each.get("from_name") not in wanted, _kind(each) in TAGS))
    # A project with one kind of object needs no labels.
    is_bare = _kind(own) in regions.ROLES
    labels = _names(named[0]) if named else [as_written(own.get("from_name")) if is_bare else ""]
    task.details["note on a region"] += len(notes) - bool(named and named[0] is not own)
    task.unread["second label"] += len(labels) - 1
    kind = _kind(own).removesuffix("labels")
    role, where = regions.ROLES[kind], f"{task.where}, result[{position}]"
    if wanted and role != "points" and not any(r.get("from_name") in wanted for r in (own, *notes)):
        task.details["other region"] += 1
        return
    task.size = task.size or regions.size_in(own)
    group = (as_written(own.get("parentID")) or None) if role == "points" else key
    # Scripts that import labels may give every region the same id.
    if role != "points" and any(each.group == group for each in task.shapes):
        group = None
    draw = functools.partial(regions.figure, kind, labels[0], own)
    task.shapes.append(Shape(where, labels[0], role, draw, group))


def _kind(result: Entry) -> str:
    return as_written(result.get("type")).lower() or "result"


def _names(result: Entry) -> list[str]:
    """The classes that a result gives. Those of a taxonomy are paths."""
    kind, value = _kind(result), result["value"]
    if not (kind.endswith("labels") or kind in TAGS):
        given = value.get("labels")
    else:
        given = value.get("selected" if kind == "pairwise" else kind, value.get("labels"))
    paths = (each if isinstance(each, list) else [each] for each in _as_list(given))
    return [name for path in paths if (name := "/".join(map(as_written, path)))]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
