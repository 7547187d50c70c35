"""Decides, over all the masks of a dataset, which class each pixel value stands for."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, listed
from kerasrec.features.labels import Label, Refused, sorted_names
from kerasrec.features.mask_pixels import BLEND, UNPAINTED, Kind

Key = tuple[Kind, Label | None]
# None is ignored.
Meaning = Label | Refused | None

BACKGROUND = "background"
_GREY = 0x010101
# With more values than this that never fill a patch, the masks have blended edges.
_MOST_THIN_VALUES = 12
_MOST_UNNAMED = 200


def _voc_colour(number: int) -> int:
    """The bits of an id are dealt to red, green and blue in turn, from their top bits down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


_VOC_IDS = {_voc_colour(number): number for number in range(256)}


class Share(NamedTuple):
    """One value in one mask. `inner` are those of its pixels whose neighbours all have it too."""

    key: Key
    pixels: int
    inner: int


@dataclasses.dataclass
class Reading:
    """What the values mean.

    Attributes:
        names: The classes in order, if the masks themselves tell them.
        blends: The values that arose between two classes, and were mended.
        how_read: Sentences for `info`.
        doubts: The kind and message of each notice.
    """

    meanings: dict[Key, Meaning] = dataclasses.field(default_factory=dict)
    names: list[str] | None = None
    blends: set[Key] = dataclasses.field(default_factory=set)
    how_read: list[str] = dataclasses.field(default_factory=list)
    doubts: list[tuple[str, str]] = dataclasses.field(default_factory=list)


def hex_of(colour: int) -> str:
    return f"#{colour:06x}"


class Census:
    """All the values of a dataset's masks.

    Args:
        masks: The values of each mask.
        declared: The class names, or none.
        table: The label of each colour, or none.
        ignore_id: A value that is no class.
    """

    def __init__(
        self,
        masks: Sequence[Sequence[Share]],
        declared: Sequence[str],
        table: Mapping[int, Label | None],
        ignore_id: int,
    ) -> None:
        self._masks, self._declared, self._table, self._ignore_id = (
            masks,
            declared,
            table,
            ignore_id,
        )
        self._inner: Counter[Key] = Counter()
        for shares in masks:
            for key, _, inner in shares:
                self._inner[key] += inner
        self._reading = Reading()

    def reading(self) -> Reading:
        values = {key: key[1] for key in self._inner if key[0] != "object"}
        numbers = {key: value for key, value in values.items() if isinstance(value, int)}
        colours = {key: value for key, value in numbers.items() if key[0] == "colour"}
        greys = {key: value for key, value in numbers.items() if key[0] == "grey"}
        in_table = all(value * _GREY in self._table for value in greys.values())
        if any(value % _GREY for value in colours.values()) or (
            self._table and in_table and self._table.keys() >= {*colours.values()}
        ):
            # A mask that has only grey colours may have been saved as grey.
            if in_table or not self._table:
                colours |= {key: value * _GREY for key, value in greys.items() if 0 <= value < 256}
            self._read_colours(colours)
            numbers = {key: value for key, value in numbers.items() if key not in colours}
        else:
            numbers |= {key: value // _GREY for key, value in colours.items()}
        if numbers:
            self._read_numbers(numbers)
        self._read_objects([key for key in self._inner if key[0] == "object"])
        self._reading.meanings |= {key: None for key in self._inner if key[1] is None}
        if not self._declared and any(isinstance(label, str) for label in self._table.values()):
            self._reading.names = [name for name in self._table.values() if isinstance(name, str)]
        return self._reading

    def _read_objects(self, keys: list[Key]) -> None:
        names = {label for _, label in keys if isinstance(label, str) and label != UNPAINTED}
        self._reading.meanings |= {key: 0 if key[1] == UNPAINTED else key[1] for key in keys}
        if names and not self._declared:
            self._reading.names = [BACKGROUND, *sorted_names(names - {BACKGROUND})]
        elif names and self._declared[0] in names and BACKGROUND not in self._declared[0].lower():
            raise DataError(
                f"Objects are painted over class 0, and that is {self._declared[0]!r}, which is "
                f"also an object's label. Put {BACKGROUND!r} first in the class names."
            )

    def _read_colours(self, colours: dict[Key, int]) -> None:
        reading, inner = self._reading, self._by_value(colours)
        thin = {colour for colour, count in inner.items() if not count or colour == BLEND}
        blends = thin - self._table.keys()
        blends = blends if len(blends) > _MOST_THIN_VALUES else set()
        found = sorted(inner.keys() - blends)
        ids = [_VOC_IDS.get(colour, math.inf) for colour in found]
        most_ids = len(self._declared) or max(21, 2 * len(found))
        table: Mapping[int, Meaning] = self._table
        if not table and ids and all(number < most_ids or number == 255 for number in ids):
            table = {c: None if _VOC_IDS[c] == 255 else _VOC_IDS[c] for c in found}
            reading.how_read.append("The masks have Pascal VOC's colours, which give the ids.")
        elif not table:
            table = self._in_order(found, [*map(hex_of, found)], "colours")
            if len(self._declared) > 2:
                message = (
                    "colours have no order of their own, so `class_names` was laid over them "
                    "from dark to light red, then green, then blue. Check `info.how_read`, or name "
                    f'each instead, as in class_map={{"{hex_of(found[-1])}": "road"}}.'
                )
                reading.doubts.append(("colours named by order", message))
        for key, colour in colours.items():
            if colour in blends:
                reading.blends.add(key)
            rgb = (colour >> 16, colour >> 8 & 255, colour & 255)
            message = (
                f"the mask has the colour {rgb}, which is not in the table of colours. Add it "
                "there, or correct the mask."
            )
            unknown = None if colour in blends else Refused("unknown colour", message)
            reading.meanings[key] = table.get(colour, unknown)

    def _read_numbers(self, numbers: dict[Key, int]) -> None:
        reading, count = self._reading, len(self._declared)
        others = {value for key, value in numbers.items() if key[0] != "bit"}
        if 255 in others and 1 not in others:
            numbers |= {key: 255 * value for key, value in numbers.items() if key[0] == "bit"}
        inner = self._by_value(numbers)
        mended = {} if self._are_named(inner) else self._blends(inner)
        reading.blends |= {key for key, value in numbers.items() if value in mended}
        found = {mended.get(value, value) for value in inner}
        values = sorted(value for value in found if value is not None and value >= 0)
        # Past 255 ids, that is one of them.
        top = max((value for value in values if value != 65535), default=0)
        voids = {self._ignore_id, 65535, *([255] if max(top, count - 1) <= 255 else [])}
        ids = [value for value in values if value not in voids]
        levels = self._levels(values, ids, has_palette=any(k[0] == "palette" for k in numbers))
        if levels:
            table = self._in_order(levels, [*map(str, levels)], "values")
        else:
            self._check_count(ids if top <= 255 else [], "values")
            if 255 in values and top > 255 and self._ignore_id == 255:
                raise DataError(
                    f"The masks have ids up to {top:,}, so 255 may be a class, and it is also "
                    "`ignore_id`. Pass ignore_id=-1 to keep it as a class."
                )
            table = {value: value for value in ids}
            if ignored := [value for value in values if value in voids]:
                reading.how_read.append(f"Mask pixels of {listed(ignored)} are ignored.")
            self._doubt_two_conventions(numbers, values)
        for key, value in numbers.items():
            meant = mended.get(value, value)
            reading.meanings[key] = None if meant is None else table.get(meant)

    def _are_named(self, values: Iterable[int]) -> bool:
        return bool(self._declared) and all(
            value < len(self._declared) or value in (255, self._ignore_id) for value in values
        )

    def _blends(self, inner: Mapping[int, int]) -> dict[int, int | None]:
        """What becomes of each value that smoothing has put between the true ones."""
        thin = [value for value, count in inner.items() if not count]
        if len(thin) <= _MOST_THIN_VALUES:
            return {}
        top, solid = max(inner), sorted(inner.keys() - thin)
        middle = sum(count for value, count in inner.items() if 0 < value < 240)
        if 127 < top <= 255 and middle <= sum(n for value, n in inner.items() if value) / 10:
            return {v: 255 * (v > 127) for v in inner if v not in (0, 255)}
        if len(thin) < len(solid):
            return {}
        if len(solid) == 2:
            return {value: solid[2 * value > sum(solid)] for value in thin}
        return dict.fromkeys(thin)

    def _levels(self, values: list[int], ids: list[int], has_palette: bool) -> list[int]:
        """The values that are classes, if they are shades that were chosen to be seen, not ids."""
        count = len(self._declared)
        if values in ([0, 255], [255], [0, 65535]) and count <= 2 and self._ignore_id:
            return [0, values[-1]]
        if has_palette or not ids or ids[-1] < count:
            return []
        gaps = np.diff(values)
        is_sparse = ids[-1] >= max(32, 8 * len(ids)) or (len(ids) > 2 and math.gcd(*ids) >= 5)
        if not is_sparse:
            return []
        # White beside other shades is one more shade, and beside small numbers it is no class.
        with_white = [value for value in values if value in (*ids, 255, 65535)]
        if count:
            fitting = [each for each in (with_white, ids) if len(each) == count]
            return fitting[0] if fitting and gaps.min(initial=255) >= 5 else []
        return with_white if gaps.min(initial=255) >= 5 else ids

    def _in_order(self, values: list[int], names: list[str], things: str) -> dict[int, Meaning]:
        """Makes a class of each value. It is named by the value, unless names are declared."""
        self._check_count(values, things)
        if things == "colours" and len(self._declared) not in (0, len(values)):
            raise DataError(
                f"The masks have {len(values)} colours ({listed(names)}), and there are "
                f"{len(self._declared)} class names. Name each colour instead of `class_names`, as "
                f'in class_map={{"{names[-1]}": "road"}}.'
            )
        self._reading.how_read.append(f"The masks' {things} {', '.join(names)} are the classes.")
        if self._declared:
            return {value: number for number, value in enumerate(values)}
        self._reading.names = names
        return dict(zip(values, names, strict=True))

    def _check_count(self, values: Collection[int], things: str) -> None:
        if not self._declared and len(values) > _MOST_UNNAMED:
            raise DataError(
                f"The masks have {len(values):,} different {things}, so they look like photos, "
                "depth maps or smoothed masks. Save them with one value for each class or, if "
                "these are all classes, name them with `class_names`."
            )

    def _doubt_two_conventions(self, numbers: dict[Key, int], values: list[int]) -> None:
        in_masks = ({numbers.get(share.key) for share in shares} for shares in self._masks)
        if values == [0, 1, 255] and not any(each >= {1, 255} for each in in_masks):
            message = (
                "some masks hold 1 and others 255, and none holds both. The pixels of 255 are "
                "ignored. If they mean the same class as 1, save all the masks in one way."
            )
            self._reading.doubts.append(("two kinds of mask", message))

    def _by_value(self, values: Mapping[Key, int]) -> Counter[int]:
        inner: Counter[int] = Counter()
        for key, value in values.items():
            inner[value] += self._inner[key]
        return inner
