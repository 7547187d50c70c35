"""Which columns hold the texts, the images, the boxes and the labels."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from kerasrec.core.errors import OptionError, brief, suggestion
from kerasrec.datasets.formats.tables import cells, decimals, label_lists, split_column
from kerasrec.datasets.formats.tables.table import Column, Table
from kerasrec.features.labels import is_blank
from kerasrec.preparing import plausibility

_LEFT, _TOP = "xmin minx x1 left", "ymin miny y1 top"
_WIDTH, _HEIGHT = "w width", "h height"
# In order of preference: beside corners, `width` and `height` are the image's.
_BOX_LAYOUTS = (
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", (f"{_LEFT} xtl", f"{_TOP} ytl", "xmax maxx x2 right xbr", "ymax maxy y2 bottom ybr")),
    ("center_xywh", ("cx xc xcenter centerx", "cy yc ycenter centery", _WIDTH, _HEIGHT)),
    ("xywh", (f"{_LEFT} x", f"{_TOP} y", _WIDTH, _HEIGHT)),
)
_RATING = re.compile(r".*(rating|stars|score)|overall|grade")
# Words in names such as `fine_label`, `label2` and `airlineSentiment`.
_LABEL_WORD = re.compile(r".*(labels?|class|category|sentiment)\d*|labels?(?!l?e[rd]).+")
# Numbers that lie beside a label and are seldom a target themselves.
_ASIDE = re.compile(r".*(conf|confidence|prob|probability|time|timestamp)|(lat|long?)(itude)?")
_BBOX = re.compile(r"^(bbox|box|bndbox)")
_OF_EXPORT = {"annotator", "annotationid", "createdat", "updatedat", "leadtime"}


def given(table: Table, option: str, column: int | str | list[Any]) -> int:
    """Returns the position of a column that the user named or numbered."""
    if isinstance(column, list):
        raise OptionError(f"`{option}` must be one column here. Received: {brief(column)}.")
    if isinstance(column, int):
        own = table.numbered.get(column, column)
        if own != column and column < table.width:
            raise OptionError(
                f"{option}={column} could be a name or a position in {table.path}. Pass "
                f"{str(column)!r} for the name, or {str(table.title(column))!r} for the position."
            )
        if own != column:
            return own
        if -table.width <= column < table.width:
            return column % table.width
        raise OptionError(
            f"{option}={column}, but {table.path} has {table.width} columns, counted from 0: "
            f"{described(table)}."
        )
    if table.names is None:
        raise OptionError(
            f"{option}={column!r}, but {table.path} seems to have no header. Give a position, or "
            f"pass header=True. Its columns are {described(table)}."
        )
    exact = [position for position, name in enumerate(table.names) if name == column]
    found = exact or named(table, {cells.plain(column)})
    if len(found) == 1:
        return found[0]
    if found:
        raise OptionError(f"{table.path} has several columns {column!r}. Give one of {found}.")
    raise OptionError(
        f"{option}={column!r}, but {table.path} has no such column."
        f"{suggestion(column, table.names)} Its columns are {described(table)}."
    )


def named(table: Table, *names: Collection[str]) -> list[int]:
    """Returns the columns whose names, as `cells.plain` spells them, are in any of these sets."""
    wanted = set().union(*names)
    return [n for n, name in enumerate(table.plain_names) if name in wanted]


def of_images(table: Table, share: float = 0.8) -> list[int]:
    return [n for n in range(table.width) if cells.mostly(cells.is_image, table.values(n), share)]


def described(table: Table, positions: Sequence[int] | None = None) -> str:
    """Lists columns with their first values, for a message."""
    chosen = range(table.width) if positions is None else positions
    shown = [
        f"{brief(table.title(n))} ({brief([*table.values(n), ''][0], 30)})" for n in chosen[:12]
    ]
    return ", ".join(shown) + (f" and {len(chosen) - 12:,} more" if len(chosen) > 12 else "")


def several(table: Table, role: str, candidates: Sequence[int]) -> str:
    shown = described(table, candidates)
    return f"{table.path} has several columns that could be the {role}: {shown}."


def spelt(table: Table, column: Column) -> Any:
    """Returns the value of an option that names this column and no other."""
    if not isinstance(column, int):
        return [spelt(table, position) for position in column]
    title = table.title(column)
    return title if (table.names or []).count(str(title)) == 1 else column


def text_candidates(table: Table, taken: Collection[int] = ()) -> list[int]:
    free = [position for position in range(table.width) if position not in taken]
    if surest := [n for n in named(table, cells.TEXT_NAMES[0]) if n in free]:
        return surest
    excluded = named(table, *cells.LABEL_NAMES[:2], cells.SPLIT_NAMES) + of_images(table)
    excluded += split_column.sure_ones(table)
    free = [n for n in free if n not in excluded and not _is_id(table, n)]
    free = [n for n in free if cells.mostly(cells.word_count, table.values(n), 0.5)]
    if len(free) > 1:
        free = [n for n in free if not _holds_label_lists(table, n)] or free
    lengths = {n: sum(len(value) for value in table.values(n)) for n in free}
    longest = max(lengths.values(), default=0)
    varied = [n for n in free if not cells.repeats(table.values(n)) or lengths[n] == longest]
    prose = [n for n in varied if cells.mostly(_has_words, table.values(n), 0.5)]
    by_name = [n for n in named(table, cells.TEXT_NAMES[1]) if n in varied]
    if len(by_name) == 1 and lengths[by_name[0]] == longest:
        return by_name
    if table.width == 2 and len(prose) == 2:
        # Labels of several words, in a table too short for them to repeat.
        return [n for n in prose if lengths[n] * 2 > longest]
    unique = [n for n in free if not cells.repeats(table.values(n))]
    return sorted({*by_name, *prose}) or unique or free


def image_candidates(table: Table) -> list[int]:
    by_name = named(table, cells.IMAGE_NAMES)
    if found := of_images(table, 0.5):
        return [n for n in found if n in by_name] or found
    # Competitions leave off the suffix.
    ids = [n for n, name in enumerate(table.names or ()) if name and cells.is_id_name(name)]
    return by_name or [n for n in ids if n != table.hidden][:1]


def stem_candidates(table: Table) -> list[int]:
    """Returns the column that may name images without their suffix, whatever it is called."""
    every = range(min(table.width, 50))
    if any(cells.mostly(cells.is_sentence, table.values(n), 0.5) for n in every):
        return []
    found = [n for n in every if table.values(n) and not cells.repeats(table.values(n))]
    # Epochs and row numbers would match images called 1.jpg and 2.jpg.
    takes_numbers = table.names is None and table.width == 2
    return [
        n for n in found if takes_numbers or not cells.mostly(cells.is_number, table.values(n))
    ][:1]


def label_candidates(table: Table, taken: Collection[int]) -> list[int]:
    free = [position for position in range(table.width) if position not in taken]
    for names in cells.LABEL_NAMES:
        if found := [n for n in named(table, names) if n in free]:
            return found
    free = [n for n in free if table.values(n) and not _is_id(table, n)]
    splits = named(table, cells.SPLIT_NAMES) + split_column.sure_ones(table)
    # Label Studio adds these to each flat row of an export.
    is_export = len(named(table, {"annotationid", "leadtime"})) == 2
    splits += named(table, _OF_EXPORT) if is_export else []
    free = [n for n in free if n not in splits]
    repeating = [n for n in free if cells.repeats(table.values(n))]
    varying = [n for n in repeating if len(set(map(str, table.values(n)))) > 1]
    # In a short table a label may well come only once, and in a sorted one it may never change.
    if len(table.sample) < 10:
        return free
    if varying and len(table.sample) < 100:
        return varying
    return repeating or [n for n in free if _has_a_repeat(table, n)]


def plain_labels(table: Table, taken: Collection[int]) -> list[int]:
    """Returns the columns that anyone would take for labels, in a file that may be anything."""
    found = [n for n in label_candidates(table, taken) if table.values(n)]
    if by_name := [n for n in found if n in named(table, *cells.LABEL_NAMES)]:
        return by_name
    found = [
        n for n in found if n not in named(table, cells.DETAIL_NAMES) and is_class_like(table, n)
    ]
    # Among several columns of numbers, one that repeats is a measure like the others.
    is_narrow = table.width - len(taken) < 3
    return [n for n in found if is_narrow or not cells.mostly(cells.is_number, table.values(n))]


def is_class_like(table: Table, position: int) -> bool:
    """Whether a column holds a few short values that come again and again."""
    values = table.values(position)
    is_short = cells.mostly(lambda cell: isinstance(cell, str) and len(cell) <= 40, values)
    return is_short and cells.repeats(values) and len(set(map(str, values))) > 1


def are_scores(table: Table, position: int) -> bool:
    """Whether a column holds many different numbers, and not only whole ones."""
    values = table.values(position)
    fractions = {value for value in map(str, values) if re.search(r"[.,]\d*[1-9]", value)}
    # Among many whole numbers, "4,27" is two classes.
    are_lists = "," in "".join(fractions) and cells.mostly(str.isdigit, [*map(str, values)], 0.6)
    return len(fractions) > 5 and not are_lists and holds_numbers(table, position)


def holds_numbers(table: Table, position: int) -> bool:
    values = [value for value in table.values(position)[:200] if not is_blank(str(value)[:20])]
    return cells.mostly(decimals.is_number, values)


def of_numbers(table: Table, taken: Collection[int]) -> list[int]:
    """Returns the columns that could be the values of a regression."""
    return [n for n in _open_columns(table, taken) if holds_numbers(table, n)]


def of_label_lists(table: Table, taken: Collection[int]) -> list[int]:
    return [n for n in _open_columns(table, taken) if _holds_label_lists(table, n)]


def _open_columns(table: Table, taken: Collection[int]) -> list[int]:
    closed = {*taken, *named(table, cells.SPLIT_NAMES), *split_column.sure_ones(table)}
    return [n for n in range(table.width) if n not in closed and not _is_id(table, n)]


def _holds_label_lists(table: Table, position: int) -> bool:
    counts = label_lists.respelt(Counter(str(value)[:300] for value in table.values(position)))
    # Sentences are joined by spaces too.
    signs = "|;, " if position in named(table, cells.TAG_NAMES) else "|;,"
    has_signs = cells.mostly(re.compile(rf"^\[|[{signs}]").search, [*counts.elements()], 0.05)
    look = plausibility.other_task(counts, signs) if has_signs else None
    return bool(look and look.is_plain and look.tasks == ("multilabel",))


def tagged_tokens(table: Table, label: int) -> str | int | None:
    """Returns the title of the column of words, if these labels are one tag for each word."""
    rows = [row for row in table.sample if isinstance(row[label], list)]

    def is_aligned(position: int, row: list[Any]) -> bool:
        words, tags = row[position], row[label]
        is_alike = isinstance(words, list) and len(words) == len(tags)
        # The names of a list's ids repeat where the ids do, and words do not.
        return is_alike and len({*map(str, words)}) > len({*map(str, tags)})

    for position in range(table.width):
        if cells.mostly(functools.partial(is_aligned, position), rows, 0.5):
            return table.title(position)
    return None


def ratings(table: Table) -> list[int]:
    found = [n for n, name in enumerate(table.plain_names) if _RATING.fullmatch(name)]
    return [n for n in found if cells.mostly(cells.is_number, table.values(n))]


def other_labels(table: Table, label: int, unused: Sequence[int]) -> list[int]:
    """Returns the unused columns that look like labels too, and do not just spell these anew."""

    def decides(one: int, other: int) -> bool:
        pairs = set(map(str, table.values((one, other))))
        return len(pairs) == len(set(map(str, table.values((one,)))))

    if not table.names:
        return []
    names, targets = table.plain_names, []
    if label not in named(table, *cells.LABEL_NAMES) and is_class_like(table, label):
        others = [n for n in unused if not (_is_id(table, n) or _ASIDE.fullmatch(names[n]))]
        targets = [n for n in others if _holds_label_lists(table, n) or are_scores(table, n)]
        if not named(table, *cells.TEXT_NAMES) and image_candidates(table):
            targets += [n for n in named(table, cells.MEASURE_NAMES) if n in others]
    unused = [n for n in unused if is_class_like(table, n)]
    flags = [n for n in unused if cells.mostly(cells.is_flag, table.values(n))]
    by_name = named(table, *cells.LABEL_NAMES)
    by_name += [n for n in unused if _LABEL_WORD.fullmatch(names[n])]
    found = [n for n in by_name if not (decides(label, n) and (n in flags or decides(n, label)))]
    if label not in named(table, cells.LABEL_NAMES[0]):
        found += [n for n in ratings(table) if not decides(n, label)]
        is_named = label in named(table, *cells.LABEL_NAMES)
        if not is_named and cells.mostly(cells.is_flag, table.values(label)):
            # It may be one of many classes that a row can have at once.
            flags = [n for n in flags if not names[n].startswith(("is", "has"))]
            found += flags if len(flags) > 1 else ()
    return sorted({*targets, *(n for n in unused if n in found)})


def find_box(table: Table) -> tuple[str, list[int]] | None:
    """Returns the format and the four positions of a box, if the table shows them."""
    if table.names is None:
        return _box_without_header(table)
    names = [*map(cells.plain, table.names)]
    # Of `width` and `bbox_width`, the second is the box's.
    positions = {name: n for n, name in enumerate(names)}
    positions |= {_BBOX.sub("", name): n for n, name in enumerate(names) if _BBOX.match(name)}
    for box_format, layout in _BOX_LAYOUTS:
        found = [[positions[n] for n in each.split() if n in positions] for each in layout]
        if all(found):
            return box_format, [each[0] for each in found]
    return None


def packed_box(table: Table) -> list[int]:
    """Returns the column that is named as one with all four numbers of a box, or none."""
    return named(table, {"bbox", "box"})[:1]


def has_boxes(table: Table) -> bool:
    packed = [table.values(position) for position in packed_box(table)]
    return bool(find_box(table)) or any(cells.mostly(cells.is_box, each, 0.5) for each in packed)


def find_size(table: Table, taken: list[int]) -> list[int]:
    """Returns the columns of the image's width and height, or none."""
    found = [
        [n for n in named(table, {side, f"image{side}", f"img{side}"}) if n not in taken]
        for side in ("width", "height")
    ]
    return [each[0] for each in found] if all(found) else []


def _box_without_header(table: Table) -> tuple[str, list[int]] | None:
    """Knows keras-retinanet's `path,x1,y1,x2,y2,class`, and the usual eight columns."""
    positions = {6: [1, 2, 3, 4], 8: [4, 5, 6, 7]}.get(table.width)
    if not positions or not cells.mostly(cells.is_image, table.values(0)):
        return None
    boxes = [[row[n] for n in positions] for row in table.sample if row[positions[0]]]
    return ("xyxy", positions) if cells.mostly(_are_corners, boxes, 0.95) else None


def _are_corners(box: list[str]) -> bool:
    try:
        left, top, right, bottom = (float(cell.replace(",", ".")) for cell in box)
    except (AttributeError, ValueError):
        return False
    return left <= right and top <= bottom


def _is_id(table: Table, position: int) -> bool:
    if table.names and table.names[position] and cells.is_id_name(table.names[position]):
        return True
    values = table.values(position)
    counts_up = any(values == [*map(str, range(n, n + len(values)))] for n in (0, 1))
    return counts_up and len(values) > (1 if table.width > 2 else 9)


def _has_words(cell: object) -> bool:
    return cells.word_count(cell) > 1 and (" " in str(cell) or not str(cell).isascii())


def _has_a_repeat(table: Table, position: int) -> bool:
    values = table.values(position)
    return len(set(map(str, values))) < len(values)
