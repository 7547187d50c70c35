"""Writes answers as CSV, JSON lines, COCO results or PNG masks."""

import contextlib
import csv
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.PngImagePlugin

from kerasrec.augment.scene import Dense, Objects
from kerasrec.core import files, paths, slashed
from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.file_names import is_device
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.spreadsheets import as_text_cell
from kerasrec.datasets.image_matching import folded
from kerasrec.features.feature import Fitted
from kerasrec.features.multi_label import FittedMultiLabel
from kerasrec.interop.warning_place import warn
from kerasrec.viewing.outputs import writing

OwnId = int | str | None
Rows = Sequence[Mapping[str, Any]]

_MASKS = "a folder"
_UNSAFE = re.compile(r'[\0-\x1f<>:"|?*\ud800-\udfff]')
_LONGEST_NAME = 200
# By this a mask of ours is told from an image of the user's, which is never replaced.
_MARK = ("Software", "kerasrec")


class Part(NamedTuple):
    """One target's share of each answer. `key` is None where its fields are the answer's own."""

    key: str | None
    has_boxes: bool = False
    has_mask: bool = False
    class_names: Sequence[str] = ()
    value_names: Sequence[str] = ()
    ignore_id: int = 255
    has_labels: bool = False

    @classmethod
    def of(cls, feature: Fitted, is_alone: bool) -> "Part":
        return cls(
            None if is_alone else feature.name,
            isinstance(feature, Objects),
            isinstance(feature, Dense),
            feature.class_names,
            getattr(feature, "value_names", ()),
            getattr(feature, "ignore_id", 255),
            isinstance(feature, FittedMultiLabel),
        )

    @classmethod
    def of_fields(cls, answer: Mapping[str, Any]) -> "Part":
        """For answers of which nothing else is known, such as mistakes."""
        return cls(None, "boxes" in answer, "mask" in answer)

    @property
    def fields(self) -> list[str]:
        if self.has_mask:
            return ["mask"]
        if self.has_boxes or self.has_labels:
            return [*["boxes"] * self.has_boxes, "labels", "scores"]
        return ["label", "score"] if self.class_names else ["value"]

    def within(self, answer: Mapping[str, Any]) -> Mapping[str, Any]:
        return answer if self.key is None else answer.get(self.key) or {}


class Origin(NamedTuple):
    """What saving must know of the answers' source.

    Attributes:
        image_ids: The source's own id of each answer's image, where it has one.
        category_ids: Its own id of each class of boxes, if it has any.
        lost_ids: Why those cannot be known, if that is so.
        files: The source's tables and annotation files.
    """

    parts: Sequence[Part]
    image_ids: Sequence[OwnId] = ()
    category_ids: Sequence[OwnId] | None = None
    lost_ids: str = ""
    files: Sequence[str] = ()


def checked_output(output: str | os.PathLike[str], origin: Origin) -> tuple[Path, str]:
    """The path and its format. Raises if the answers could not be saved there."""
    if not isinstance(output, str | os.PathLike) or files.is_remote(str(output)) or not output:
        raise OptionError(f"The output must be a local path. Received: {brief(output)}.")
    path, parts = Path(slashed.expanduser(output)), origin.parts
    is_folder = path.is_dir() or str(output).endswith(("/", os.sep)) or not path.suffix
    form = _MASKS if is_folder else path.suffix.lower()
    fitting = {
        ".csv": not all(each.has_mask for each in parts),
        ".jsonl": not all(each.has_mask for each in parts),
        ".json": any(each.has_boxes and each.class_names for each in parts),
        _MASKS: any(each.has_mask for each in parts),
    }
    if not fitting.get(form):
        purposes = {
            ".csv": "a table",
            ".jsonl": "JSON lines",
            ".json": "COCO results",
            _MASKS: "PNG masks",
        }
        found = f"would hold {purposes[form]}, which" if form in purposes else "has a suffix that"
        choices = " or ".join(f"{key} for {purposes[key]}" for key in fitting if fitting[key])
        raise OptionError(f"{path} {found} these answers cannot be saved as. Use {choices}.")
    if form == ".json" and origin.lost_ids:
        raise OptionError(f"COCO results need the source's ids. {origin.lost_ids}")
    if path.exists() and slashed.realpath(path) in map(slashed.realpath, origin.files):
        raise OptionError(f"{path} is a file of the source. Choose another output.")
    nearest = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    folder = nearest.parent if nearest == path.absolute() and not is_folder else nearest
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        cause = "may not be written to" if folder.is_dir() else "is no folder"
        raise OptionError(f"{path} cannot be written: {folder} {cause}. Choose another output.")
    return path, form


def save(answers: Rows, origin: Origin, output: str | os.PathLike[str]) -> Path:
    path, form = checked_output(output, origin)
    is_written: dict[str, Callable[[Part], bool]] = {
        ".json": lambda part: part.has_boxes,
        _MASKS: lambda part: part.has_mask,
    }
    parts = [*filter(is_written.get(form, lambda part: not part.has_mask), origin.parts)]
    if others := [each.key for each in origin.parts if each not in parts]:
        warn(f"{path} cannot hold the answers for {listed(others)}. Save those in another format.")
    origin = origin._replace(parts=parts)
    with writing(path), _scratch(path, form) as scratch:
        if form == _MASKS:
            _write_masks(answers, parts, path, scratch)
        else:
            write = {".csv": _write_table, ".jsonl": _write_lines, ".json": _write_coco}[form]
            with open(scratch / "new", "w", -1, "utf-8", "backslashreplace", "") as file:
                write(answers, origin, file)
            os.replace(scratch / "new", slashed.realpath(path))
    return path


@contextlib.contextmanager
def _scratch(path: Path, form: str) -> Iterator[Path]:
    """A folder on the output's own disk, from which only finished files are moved."""
    real = Path(slashed.realpath(path))
    beside = real if form == _MASKS and real.is_dir() else real.parent
    folder = tempfile.mkdtemp(prefix=".kerasrec-", dir=beside)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _plain(value: Any) -> Any:
    """What `json` cannot write by itself."""
    if isinstance(value, Mapping):
        return dict(value)
    array = np.asarray(value)
    # A float32's shortest digits, without those that a float would add.
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _write_lines(answers: Rows, origin: Origin, file: IO[str]) -> None:
    keys = [each.key for each in origin.parts if each.key]
    for answer in answers:
        line = _as_json({key: answer.get(key) for key in ["id", *keys]} if keys else answer)
        # Readers of lines take these for line breaks.
        file.write(re.sub("[\x85\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", line) + "\n")


def _write_table(answers: Rows, origin: Origin, file: IO[str]) -> None:
    first, *others = origin.parts
    if first.has_boxes and not others and not (answers and "truth" in answers[0]):
        names = ["id", "label", "score", "xmin", "ymin", "xmax", "ymax"]
        rows = (row for each in answers for row in _rows_of_boxes(each["id"], first.within(each)))
    else:
        names = [*dict.fromkeys(name for each in answers for name in _cells(each, origin.parts))]
        found = (_cells(each, origin.parts) for each in answers)
        rows = ([cells.get(name) for name in names] for cells in found)
    table = csv.writer(file)
    table.writerow(map(_as_cell, names or ["id"]))
    table.writerows(map(_as_cell, row) for row in rows)


def _rows_of_boxes(name: str, found: Mapping[str, Any]) -> Iterator[list[Any]]:
    """An image with no box keeps a row, as in a table of boxes that `load` reads."""
    if not found.get("labels"):
        yield [name, *[None] * 6]
        return
    for box, label, score in zip(found["boxes"], found["labels"], found["scores"], strict=True):
        yield [name, label, score, *box.round(3)]


def _cells(answer: Mapping[str, Any], parts: Sequence[Part]) -> dict[str, Any]:
    cells = {"id": answer["id"]}
    for part in parts:
        for field, value in part.within(answer).items():
            name = f"{part.key}.{field}" if part.key else field
            if field == "value" and len(part.value_names) > 1:
                titles = [f"value {each}" if each == "id" else each for each in part.value_names]
                cells |= {} if value is None else dict(zip(titles, value, strict=True))
            else:
                cells[name] = value
    return cells


def _as_cell(value: Any) -> Any:
    if isinstance(value, np.generic | int | float | None):
        return "" if value is None else str(value)
    return as_text_cell(value if isinstance(value, str) else _as_json(value))


def _write_coco(answers: Rows, origin: Origin, file: IO[str]) -> None:
    part = origin.parts[0]
    categories, lead = _category_ids(part.class_names, origin.category_ids), "["
    for answer, image_id in zip(answers, _image_ids(answers, origin.image_ids), strict=True):
        found = part.within(answer)
        for at, label in enumerate(found.get("labels") or ()):
            left, top, right, bottom = found["boxes"][at].tolist()
            result = {
                "image_id": image_id,
                "category_id": categories[label],
                "bbox": [left, top, right - left, bottom - top],
                "score": found["scores"][at],
            }
            file.write(f"{lead}\n{json.dumps(result, default=_plain)}")
            lead = ","
    file.write("[]\n" if lead == "[" else "\n]\n")


def _image_ids(answers: Rows, own: Sequence[OwnId]) -> Sequence[Any]:
    """The source's own, or else the numbers that COCO's files are named by, or else the ids."""
    names = [each["id"] for each in answers]
    if given := [each for each in own if each is not None]:
        if len(set(given)) == len(given):
            return [name if each is None else each for name, each in zip(names, own, strict=True)]
        repeated = Counter(given).most_common(1)[0][0]
        warn(
            f"The source gives several images the id {brief(repeated)}, so each `image_id` is its "
            "answer's `id` instead. To keep the source's, predict one annotation file at a time."
        )
        return names
    stems = [paths.stem(name) if has_image_suffix(name) else name for name in names]
    are_numbers = all(re.fullmatch(r"[0-9]{1,18}", each) for each in stems)
    return [*map(int, stems)] if are_numbers and len({*map(int, stems)}) == len(stems) else names


def _category_ids(names: Sequence[str], own: Sequence[OwnId] | None) -> dict[str, Any]:
    if not own:
        return {name: number for number, name in enumerate(names)}
    ids = dict(zip(names, own, strict=True))
    # Any id from 0 up may be that of a class of the source which was left out.
    new = {name: -1 - n for n, name in enumerate(name for name in ids if ids[name] is None)}
    if new:
        warn(
            f"The source has no id for {listed(new)}, as happens where classes are merged, so "
            f"the results have {listed(new.values())} there."
        )
    return ids | new


def _write_masks(answers: Rows, parts: Sequence[Part], folder: Path, scratch: Path) -> None:
    names, moves = mask_names([each["id"] for each in answers]), dict[Path, Path]()
    for part in parts:
        own = folder / part.key if part.key and len(parts) > 1 else folder
        for name in names:
            _refuse_to_replace(own / name)
        marks = PIL.PngImagePlugin.PngInfo()
        marks.add_text(*_MARK)
        for answer, name in zip(answers, names, strict=True):
            if (mask := part.within(answer).get("mask")) is not None:
                is_narrow = max(len(part.class_names) - (part.ignore_id >= 0), part.ignore_id) < 256
                is_narrow = is_narrow if part.class_names else mask.itemsize == 1
                if part.ignore_id < 0:
                    mask = np.where(mask < 0, 255 if is_narrow else 65535, mask.astype(np.int32))
                moves[own / name] = made = scratch / str(len(moves))
                image = PIL.Image.fromarray(mask.astype(np.uint8 if is_narrow else np.uint16))
                image.save(made, "PNG", pnginfo=marks, compress_level=1)
    for path in {folder, *(each.parent for each in moves)}:
        path.mkdir(parents=True, exist_ok=True)
    for path, made in moves.items():
        shutil.move(made, path)


def _refuse_to_replace(path: Path) -> None:
    if os.path.lexists(path):
        with contextlib.suppress(OSError, ValueError), PIL.Image.open(path, formats=["PNG"]) as old:
            if old.info.get(_MARK[0]) == _MARK[1] and not path.is_symlink():
                return
        raise OptionError(f"{path} is there already, and is no saved mask. Choose another folder.")


def mask_names(ids: Sequence[str]) -> list[str]:
    """A relative path for each id, which stays in the folder and is no other's on any system."""
    routes = [paths.steps(each) for each in ids]
    if any(re.match(r"[/\\~]|\w:|\w+://", each) or ".." in paths.steps(each) for each in ids):
        folders = [route[:-1] for route in routes]
        shared = paths.shared_start(min(folders), max(folders))
        routes = [route[shared:] for route in routes]
    whole = ["/".join(map(_safe_step, route)) or "_" for route in routes]
    short = [name.rpartition(".")[0] if has_image_suffix(name) else name for name in whole]
    uses = Counter(map(folded, short))
    # A file cannot have the name of another's folder.
    taken = {folded(parent.as_posix()) for name in whole for parent in Path(name).parents}
    names, copies = [], Counter[str]()
    for bare, full in zip(short, whole, strict=True):
        base = bare if uses[folded(bare)] == 1 else full
        name = f"{base}.png"
        while folded(name) in taken:
            copies[folded(base)] += 1
            name = f"{base}-{copies[folded(base)] + 1}.png"
        taken.add(folded(name))
        names.append(name)
    return names


def _safe_step(step: str) -> str:
    step = re.sub(r"^\.|[ .]$", "_", _UNSAFE.sub("_", step))
    step = step.encode()[-_LONGEST_NAME:].decode(errors="ignore")
    return f"_{step}" if is_device(step) else step
