"""Reads the files that name the classes of masks, and that give their ids or colours."""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kerasrec.core.errors import DataError, KerasrecError, brief
from kerasrec.core.yaml_files import read_yaml
from kerasrec.datasets.accounting import names_image_files
from kerasrec.datasets.annotation_files import (
    SMALL_FILE,
    Unreadable,
    numbered_lines,
    preview,
    read_text,
)

Colour = tuple[int, int, int]

_WORDS = (
    r"class(es)?|labels?|categories|names?|ids?|index|to|2|dict|map(ping)?|list|colou?rs?|"
    r"palette|rgb|seg|masks?|info|defs?|codes|[ _.-]"
)
_FILE = re.compile(rf"(?=.*(class|label|categor|colo|palette|codes))({_WORDS})+|objectinfo\d+")
_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".names")
# For each role, the headings of its column from the surest down.
_HEADINGS = {
    "name": ("(class|label|category)?(names?|title)", "class(es)?|labels?|labellist|category"),
    "id": ("(pixel|gr[ae]y|mask)(value|id)?", "(class|label|category)?(id|index|idx|value)", ""),
    "colour": ("(rgb|hex)?colou?r(rgb|hex|code)?|rgb(values?)?|hex",),
    "red": ("r|red",),
    "green": ("g|green",),
    "blue": ("b|blue",),
}
_RUN = r"(?:[-0-9.\s,;:=|()\[\]]|#[0-9a-fA-F]{6})*"
_NUMBERS = rf"(?=[-0-9(\[#]){_RUN}"
# Numbers stand before a name, or after it, with any separator between.
_LINE = re.compile(rf"((?:{_NUMBERS}[\s,;:=|])?)(.*?)((?:[\s,;:=|]{_RUN})?)")
_VOID = re.compile(r"void|ignore|unlabel|undefined|border|boundary|outline|ambig", re.I)
_TOTAL = re.compile(r"\W*((grand )?totals?|summe|gesamt|合计|合計)[\W\d]*[,;\t|][\W\d]*", re.I)
_LONGEST_LINE, _HIGHEST_ID = 300, 32_766


class ClassTable(NamedTuple):
    """The name of each id, and its colour where the masks need one. The id 255 is ignored."""

    names: list[str]
    colours: dict[int, Colour]


class _Class(NamedTuple):
    place: str
    name: str
    number: int | None = None
    colour: Colour | None = None


def holds_classes(path: str) -> bool:
    name, suffix = os.path.splitext(os.path.basename(path).lower())
    if suffix not in _SUFFIXES or len(name) > 40 or not _FILE.fullmatch(name):
        return False
    if names_image_files(path) or not preview(path):
        return False
    try:
        # A labels.csv may as well label each image, and then it repeats its classes.
        return name not in ("label", "labels") or bool(read(path))
    except KerasrecError:
        return False


def joined(tables: Mapping[str, ClassTable]) -> ClassTable:
    """The one table of several files, such as those of each split."""
    first, fullest = max(tables.items(), key=lambda item: [*map(len, item[1][::-1])])
    for path, (names, colours) in tables.items():
        if names != fullest.names[: len(names)] or not colours.items() <= fullest.colours.items():
            raise DataError(
                f"{first} and {path} give the masks different classes. Remove or correct one, or "
                "pass `class_names`."
            )
    return fullest


def read(path: str) -> ClassTable:
    if path.lower().endswith(".json"):
        try:
            classes = _of_data(json.loads(read_text(path, SMALL_FILE)), path)
        except (json.JSONDecodeError, RecursionError) as error:
            raise Unreadable(path, f"it is not JSON ({error}). Correct it.") from None
    elif path.lower().endswith((".yaml", ".yml")):
        classes = _of_data(read_yaml(path), path)
    else:
        classes = _of_lines(path)
    # LabelMe lists this first, for the id -1.
    return _table([each for each in classes if each.name != "__ignore__"], path)


def _table(classes: list[_Class], path: str) -> ClassTable:
    by_id: dict[int, _Class] = {}
    for position, each in enumerate(classes):
        if not each.name or (each.number is None) != (classes[0].number is None):
            raise Unreadable(
                each.place, f"the class has no {'id' if each.name else 'name'}. Add it."
            )
        if (each.colour is None) != (classes[0].colour is None):
            raise Unreadable(each.place, "only some classes have a colour. Give each one.")
        number = position if each.number is None else each.number
        if number > _HIGHEST_ID and number != 65_535:
            raise Unreadable(each.place, f"the id is past the limit of {_HIGHEST_ID:,}. Lower it.")
        if by_id.setdefault(number, each)[1:] != each[1:]:
            raise Unreadable(each.place, f"two classes have the id {number}. Change one.")
    void = by_id.pop(255) if 255 in by_id and _VOID.search(by_id[255].name) else None
    by_id = {number: by_id[number] for number in sorted(by_id) if 0 <= number <= _HIGHEST_ID}
    if len({each.name for each in by_id.values()}) < max(len(by_id), 1):
        raise Unreadable(path, "it should name each class once. Correct it.")
    if max(3 * len(by_id), 20) < max(by_id) <= 255:
        # These are shades of grey that were chosen to be seen, and no ids.
        shades = [c._replace(colour=c.colour or (n, n, n)) for n, c in by_id.items()]
        by_id = dict(enumerate(shades))
        void = void and void._replace(colour=void.colour or (255, 255, 255))
    names = {number: each.name for number, each in by_id.items()}
    if not any("background" in name.lower() for name in names.values()):
        names.setdefault(0, "background")
    with_void = by_id | {255: void} if void else by_id
    return ClassTable(
        [names.get(number, str(number)) for number in range(max(names) + 1)],
        {number: each.colour for number, each in with_void.items() if each.colour},
    )


def _of_data(data: Any, path: str) -> list[_Class]:
    if isinstance(data, Mapping):
        keys = ("id2label", "label2id", "classes", "labels", "categories", "names", "class_names")
        if inner := [data[key] for key in keys if isinstance(data.get(key), Mapping | list)]:
            data = inner[0]
    if not isinstance(data, Mapping | list):
        raise Unreadable(path, "it should be a list of classes, or map ids to names. Correct it.")
    found: list[_Class] = []
    for key, value in data.items() if isinstance(data, Mapping) else ((None, v) for v in data):
        place = f"{path}, class {len(found) + 1}"
        is_id = key is not None and bool(re.fullmatch(_NUMBERS, str(key)))
        if isinstance(value, Mapping):
            own = {} if key is None else {"id" if is_id else "name": key}
            found.append(_of_row({**value, **own}, place))
        elif key is None or is_id:
            found.append(_of_parts(place, value, "" if key is None else key))
        else:
            found.append(_of_parts(place, key, value))
    return found


def _of_lines(path: str) -> list[_Class]:
    lines = [(f"{path}:{n}", line) for n, line in numbered_lines(path, SMALL_FILE)]
    lines = [(place, line) for place, line in lines if line.strip(",;\t| ")]
    for place, line in lines:
        if len(line) > _LONGEST_LINE:
            raise Unreadable(place, f"the line is past the limit of {_LONGEST_LINE} characters.")
    if len(lines) > 2 and _TOTAL.fullmatch(lines[-1][1]):
        del lines[-1]
    if table := [*_under_a_header(lines)]:
        return table
    if lines and path.lower().endswith(".csv") and "name" in _roles([lines[0][1]]):
        del lines[0]
    # CVAT writes "name:r,g,b:parts:actions".
    bare = (re.sub(r"(:\d+,\d+,\d+):.*", r"\1", line).replace('"', "") for _, line in lines)
    parts = [found for line in bare if (found := _LINE.fullmatch(line))]
    names = [each[2] for each in parts]
    # In "zone 1" and "zone 2" the number belongs to the name.
    numbered = sum(bool(re.search("[0-9#]", each[1] + each[3])) for each in parts)
    if len({*names}) < len(names) or 2 * numbered <= len(parts):
        for place, line in lines if path.lower().endswith((".csv", ".tsv")) else ():
            if len([*filter(None, _cells(line, max(",;\t", key=line.count)))]) > 1:
                raise Unreadable(place, 'it needs a header such as "id,name" or "name,r,g,b".')
        return [_Class(place, line.strip(',;"')) for place, line in lines]
    return [
        _of_parts(place, each[2], f"{each[1]} {each[3]}")
        for (place, _), each in zip(lines, parts, strict=True)
    ]


def _under_a_header(lines: list[tuple[str, str]]) -> Iterator[_Class]:
    # A title may stand above the header.
    for start, (_, line) in enumerate(lines[:6]):
        separator = max(",;\t|", key=line.count) if re.search("[,;\t|]", line) else " "
        header = _cells(line, separator)
        if "name" in (roles := _roles(header)) and len(roles) > 1:
            for place, text in lines[start + 1 :]:
                if text != line:
                    yield _of_row(dict(zip(header, _cells(text, separator), strict=False)), place)
            return


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _roles(headings: Sequence[Any]) -> dict[str, Any]:
    plain = {re.sub(r"[\W_]", "", str(each).lower()): each for each in headings}
    roles: dict[str, Any] = {}
    for role, patterns in _HEADINGS.items():
        found = [plain[key] for each in patterns for key in plain if re.fullmatch(each, key)]
        roles |= {role: found[0]} if found else {}
    # In "label,name" and in "class,label", one of the two is the id.
    others = [each for key, each in plain.items() if key in ("class", "label")]
    if others := [each for each in others if each != roles.get("name")]:
        roles.setdefault("id", others[0])
    return roles


def _of_row(row: Mapping[Any, Any], place: str) -> _Class:
    cells = {role: str(row[heading]).strip() for role, heading in _roles([*row]).items()}
    name, number = cells.pop("name", ""), cells.pop("id", "")
    if name.isdecimal() and number and not re.fullmatch(_NUMBERS, number):
        name, number = number, name
    colour = " ".join(cells.get(role, "") for role in ("red", "green", "blue")).strip()
    own, painted = (
        _of_parts(place, name, each) for each in (number, colour or cells.get("colour", ""))
    )
    return own._replace(colour=painted.colour)


def _of_parts(place: str, name: Any, numbers: Any) -> _Class:
    """`numbers` has an id, a colour, or an id and then a colour."""
    text = re.sub(r"#([0-9a-fA-F]{6})", lambda m: str([*bytes.fromhex(m[1])]), str(numbers))
    words = re.findall(r"[^\s,;:=|()\[\]]+", text)
    found = [int(float(word)) for word in words if re.fullmatch(r"-?[0-9]{1,9}(\.0*)?", word)]
    colour = found[-3:] if len(found) > 2 else []
    is_sound = len(words) == len(found) in (0, 1, 3, 4) and all(0 <= n < 256 for n in colour)
    if not is_sound or not isinstance(name, str | int):
        raise Unreadable(
            place,
            f"{brief(name)} with {brief(str(numbers).strip())} is not a name with an id, or with "
            "red, green and blue from 0 to 255. Correct it.",
        )
    number = found[0] if len(found) in (1, 4) else None
    return _Class(
        place, str(name).strip(), number, (colour[0], colour[1], colour[2]) if colour else None
    )
