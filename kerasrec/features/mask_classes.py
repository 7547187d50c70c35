"""Decides, over all the masks of a dataset, which class each pixel value stands for."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.features.labels import Label, Labels, Refused, sorted_names
from kerasrec.features.mask_pixels import BLEND, UNPAINTED, Kind

Key = tuple[Kind, Label | None]
# None is ignored.
Meaning = Label | Refused | None

BACKGROUND = "background"
_GREY = 0x010101
# With more values than this that never fill a patch, the masks have blended edges.
_MOST_THIN_VALUES = 12
_MOST_UNNAMED = 200
# How far lossy compression moves a level in a flat patch.
_NOISE = 8
# A larger value was chosen to be seen, since no dataset has so many classes.
_MOST_IDS = 4096


def _voc_colour(number: int) -> int:
    """The bits of an id are dealt to red, green and blue in turn, from their top bits down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


_VOC_IDS = {_voc_colour(number): number for number in range(256)}


def _channel_of_numbers(colours: Collection[int]) -> int | None:
    """The shift to a channel that tells all that these colours do, or None if they have hues."""
    channels = np.array([c for c in colours if c != BLEND], int)[:, None] >> [16, 8, 0] & 255
    tint = np.ptp(channels, axis=1).max(initial=0)
    # Lossy compression leaves black and white a little tinted.
    if not tint or (tint <= _NOISE and len(channels) > 4 and channels.max() > 127):
        return 8
    # Simulators write ids in one channel. They are too dark to have been chosen as colours.
    used = np.flatnonzero(channels.any(axis=0))
    return 16 - 8 * int(used[0]) if len(used) == 1 and tint < 64 else None


class Tally(NamedTuple):
    """The values in a chunk of masks, end to end.

    Attributes:
        places: The file of each mask.
        keys: The values of each mask.
        pixels: How many pixels of its mask each value has.
        inner: How many of those have only neighbours of the same value.
    """

    places: list[str]
    keys: Labels
    pixels: np.ndarray
    inner: np.ndarray

    def by_mask(self) -> Iterator[tuple[str, list[Key]]]:
        distinct: list[Any] = self.keys.distinct
        parts = np.split(self.keys.ids, np.cumsum(self.keys.lengths)[:-1])
        for place, part in zip(self.places, parts, strict=False):
            yield place, [distinct[n] for n in part.tolist()]

    def totals(self, counts: np.ndarray) -> dict[Any, int]:
        """The sum of `counts` for each distinct value."""
        sums = np.bincount(self.keys.ids, counts, len(self.keys.distinct)).astype(np.int64)
        return dict(zip(self.keys.distinct, sums.tolist(), strict=True))


class Census:
    """What the values of a dataset's masks mean.

    Args:
        tallies: All the values.
        declared: The class names, or none.
        table: The label of each colour, or none.
        ignore_id: A value that is no class.
        mapped: The keys of `class_map`. A value that it names is not void.

    Attributes:
        meanings: The meaning of each value.
        names: The classes in order, if the masks themselves tell them.
        blends: The values that arose between two classes, and were mended.
        how_read: Sentences for `info`.
        doubts: The kind and message of each notice.
    """

    def __init__(
        self,
        tallies: Sequence[Tally],
        declared: Sequence[str],
        table: Mapping[int, Label | None],
        ignore_id: int,
        mapped: Collection[str],
    ) -> None:
        self._tallies, self._declared = tallies, declared
        self._table, self._ignore_id, self._mapped = table, ignore_id, mapped
        self._pixels: Counter[Key] = Counter()
        self._inner: Counter[Key] = Counter()
        for tally in tallies:
            self._pixels.update(tally.totals(tally.pixels))
            self._inner.update(tally.totals(tally.inner))
        self.meanings: dict[Key, Meaning] = {key: None for key in self._pixels if key[1] is None}
        named = [label for label in table.values() if isinstance(label, str)]
        self.names: list[str] | None = None if declared else named or None
        self.blends: set[Key] = set()
        self.how_read: list[str] = []
        self.doubts: list[tuple[str, str]] = []
        self._read_pixels()
        self._read_objects([key for key in self._pixels if key[0] == "object"])

    def _of_kind(self, kind: Kind) -> dict[Key, int]:
        return {key: key[1] for key in self._pixels if key[0] == kind and isinstance(key[1], int)}

    def _read_pixels(self) -> None:
        """Parts the values into colours and numbers, since any file may hold either."""
        table, colours = self._table, self._of_kind("colour")
        greys, palette = self._of_kind("grey") | self._of_kind("bit"), self._of_kind("palette")
        as_colours = {k: v * _GREY * (255 if k[0] == "bit" else 1) for k, v in greys.items()}
        # A program that packs files tightly saves a mask of few colours as grey or with a palette.
        if palette and (
            _channel_of_numbers(colours.values()) is None
            or self._palettes_count({*as_colours.values(), *colours.values()})
        ):
            colours, palette = colours | {key: value >> 8 for key, value in palette.items()}, {}
        shift = _channel_of_numbers(colours.values())
        greys_fit = table.keys() >= {*as_colours.values()} if table else shift is None
        is_listed = table and table.keys() >= {*colours.values()}
        if shift is None or (is_listed and greys_fit):
            colours |= as_colours if greys_fit else {}
        else:
            greys, colours = greys | {k: v >> shift & 255 for k, v in colours.items()}, {}
        if colours:
            self._read_colours(colours)
        numbers = greys | {key: value & 255 for key, value in palette.items()}
        if numbers := {key: value for key, value in numbers.items() if key not in colours}:
            self._read_numbers(numbers, are_ids=bool(palette))

    def _masks(self) -> Iterator[tuple[str, list[Key]]]:
        return itertools.chain.from_iterable(tally.by_mask() for tally in self._tallies)

    def _palettes_count(self, in_other_masks: set[int]) -> bool:
        """Whether the colours of the palettes are the classes, and their indices mean nothing."""
        places: dict[tuple[int, int], str] = {}
        are_packed = True
        for place, keys in self._masks():
            entries = [divmod(int(value or 0), 256) for kind, value in keys if kind == "palette"]
            if len(dict(entries)) < len(entries):
                # A palette that repeats a colour says nothing of the classes.
                return False
            are_packed &= all(index < len(entries) for _, index in entries)
            for entry in entries:
                places.setdefault(entry, place)
        colours, indices = (Counter(each) for each in zip(*places, strict=True))
        ids = {name: number for number, name in enumerate(self.names or self._declared)}
        in_table = [(self._table[c], index) for c, index in places if c in self._table]
        if 2 * len(in_table) > len(places):
            return any(ids.get(str(label), label) not in (n, None) for label, n in in_table)
        if all(colour == index * _GREY for colour, index in places):
            return True
        differ = [at for (c, index), at in places.items() if colours[c] > 1 or indices[index] > 1]
        # Each file numbers the colours that it happens to have, as a GIF does.
        are_grey = not any(colour % _GREY for colour in colours)
        if are_packed and are_grey and (differ or colours.keys() == in_other_masks):
            return True
        if are_packed and len(colours) < len(places):
            return True
        if differ:
            message = (
                f"the palettes of {listed(sorted({*differ}), 3)} number the colours differently, "
                "and the indices are read as the classes. If the colours are the classes, save "
                "the masks as RGB, or give a table of the colours."
            )
            self.doubts.append(("differing palettes", message))
        return False

    def _read_objects(self, keys: list[Key]) -> None:
        names = {label for _, label in keys if isinstance(label, str) and label != UNPAINTED}
        ground = 0 if self._ignore_id else None
        self.meanings |= {key: ground if key[1] == UNPAINTED else key[1] for key in keys}
        if names and not self._declared:
            self.names = [BACKGROUND, *sorted_names(names - {BACKGROUND})]
        elif names and self._declared[0] in names and BACKGROUND not in self._declared[0].lower():
            raise DataError(
                f"Objects are painted over class 0, and that is {self._declared[0]!r}, which is "
                f"also an object's label. Put {BACKGROUND!r} first in the class names."
            )

    def _read_colours(self, colours: dict[Key, int]) -> None:
        inner = self._by_value(colours)
        blends = self._thin(colours) - self._table.keys()
        found = sorted(inner.keys() - blends)
        ids = [_VOC_IDS.get(colour, math.inf) for colour in found]
        most_ids = len(self._declared) or max(21, 2 * len(found))
        table: Mapping[int, Meaning] = self._table
        if not table and ids and all(number < most_ids or number == 255 for number in ids):
            table = {c: None if _VOC_IDS[c] == 255 else _VOC_IDS[c] for c in found}
            self.how_read.append("The masks have Pascal VOC's colours, which give the ids.")
        elif not table:
            table = self._in_order(found, [f"#{colour:06x}" for colour in found], "colours")
            if len(self._declared) > 2:
                message = (
                    "colours have no order of their own, so `class_names` was laid over them "
                    "from dark to light red, then green, then blue. Check `info.how_read`, or name "
                    f'each instead, as in class_map={{"#{found[-1]:06x}": "road"}}.'
                )
                self.doubts.append(("colours named by order", message))
        for key, colour in colours.items():
            if colour in blends:
                self.blends.add(key)
            rgb = (colour >> 16, colour >> 8 & 255, colour & 255)
            message = (
                f"the mask has the colour {rgb}, which is not in the table of colours. Add it "
                "there, or correct the mask."
            )
            unknown = None if colour in blends else Refused("unknown colour", message)
            self.meanings[key] = table.get(colour, unknown)

    def _read_numbers(self, numbers: dict[Key, int], are_ids: bool) -> None:
        count = len(self._declared)
        others = {value for key, value in numbers.items() if key[0] != "bit"}
        if 255 in others and 1 not in others:
            numbers |= {key: 255 * value for key, value in numbers.items() if key[0] == "bit"}
        inner = self._by_value(numbers)
        mended = {} if self._are_named(inner) else self._mended(inner, self._thin(numbers))
        self.blends |= {key for key, value in numbers.items() if value in mended}
        found = {mended.get(value, value) for value in inner}
        values = sorted(value for value in found if value is not None and value >= 0)
        # Past 255 ids, that is one of them.
        top = max([count - 1, *(value for value in values if value != 65535)])
        voids = {self._ignore_id, 65535, *([255] if top <= 255 else [])}
        voids = {value for value in voids if str(value) not in self._mapped}
        ids = [value for value in values if value not in voids]
        levels = self._levels(values, ids, are_ids)
        if levels:
            table = self._in_order(levels, [*map(str, levels)], "values")
            if 255 in values and 255 not in levels:
                message = (
                    f"the masks hold {listed(values)}, which is more values than class names, so "
                    "255 is ignored. If it is a class, name each value with `class_map` instead."
                )
                self.doubts.append(("more shades than names", message))
        else:
            self._check_count(ids if top <= 255 else [], "values")
            if 255 in values and 255 in voids and top > 255:
                raise DataError(
                    f"The masks have ids up to {top:,}, so 255 may be a class, and it is also "
                    "`ignore_id`. Pass ignore_id=-1 to keep it as a class."
                )
            table = {value: value for value in ids}
            if ignored := sorted(found - {*ids, None}):  # type: ignore[type-var]
                self.how_read.append(f"Mask pixels of {listed(ignored)} are ignored.")
            if not count and ids and ids[-1] > 4 * len(ids) + 20:
                self.how_read.append(
                    f"The masks' values are kept as ids up to {ids[-1]:,}, though only {len(ids)} "
                    f"occur. classes={brief(ids, 200)} would number them from 0."
                )
            self._doubt_two_conventions(numbers, values)
        for key, value in numbers.items():
            meant = mended.get(value, value)
            self.meanings[key] = None if meant is None else table.get(meant)
        self._refuse_if_names_lack_background(numbers)

    def _refuse_if_names_lack_background(self, keys: Collection[Key]) -> None:
        """Says how to mend the commonest cause of an id with no name."""
        names, count = self._declared, len(self._declared)
        last = [key for key in keys if self.meanings[key] == count]
        may_lack_it = 0 in self.meanings.values() and BACKGROUND not in "".join(names).lower()
        if names and may_lack_it and not self._mapped:
            message = (
                f"the class id is {count}, and only 0 to {count - 1} have a class name. Name each "
                "id from 0. If the names leave out the background, pass "
                f"class_names={brief([BACKGROUND, *names], 300)}."
            )
            self.meanings |= dict.fromkeys(last, Refused("class id out of range", message))

    def _are_named(self, values: Iterable[int]) -> bool:
        return bool(self._declared) and all(
            value < len(self._declared) or value in (255, self._ignore_id) for value in values
        )

    def _thin(self, values: Mapping[Key, int]) -> set[int]:
        """The values that never fill a patch, if they are many and cover little, as blends do."""
        thin = {v for v, count in self._by_value(values).items() if not count or v == BLEND}
        covered = sum(self._pixels[key] for key, value in values.items() if value in thin)
        is_little = 3 * covered < sum(self._pixels[key] for key in values)
        return thin if len(thin) > _MOST_THIN_VALUES and is_little else set()

    def _mended(self, inner: Mapping[int, int], thin: set[int]) -> dict[int, int | None]:
        """What becomes of each value that smoothing has put between the true ones."""
        if not (thin or self._strays_from_black_and_white(inner)):
            return {}
        top, solid = max(inner), sorted(inner.keys() - thin)
        # Where white was compressed into several levels, so was black.
        whites = {value for value in inner if 255 - _NOISE <= value <= 255}
        black = _NOISE if len(whites) > 2 and whites & {*solid} - {255} else 0
        middle = sum(count for value, count in inner.items() if black < value < 240)
        if 127 < top <= 255 and middle <= sum(n for value, n in inner.items() if value) / 10:
            return {v: 255 * (v > 127) for v in inner if v not in (0, 255)}
        if len(thin) < len(solid):
            return {}
        if len(solid) == 2:
            return {value: solid[2 * value > sum(solid)] for value in thin}
        return dict.fromkeys(thin)

    def _strays_from_black_and_white(self, inner: Mapping[int, int]) -> bool:
        """Whether a few values beside 0 and 255 are nearly white, or are greys on edges alone."""
        others = inner.keys() - {0, 255}
        if not (inner.get(0) and inner.get(255)) or len(self._declared) > 2:
            return False
        if not others.isdisjoint([self._ignore_id, *map(int, filter(str.isdecimal, self._mapped))]):
            return False
        are_edges = len(others) > 2 and all(v >= 16 and not inner[v] for v in others)
        return are_edges or any(255 - _NOISE <= value < 255 for value in others)

    def _levels(self, values: list[int], ids: list[int], are_ids: bool) -> list[int]:
        """The values that are classes, if they are shades that were chosen to be seen, not ids."""
        count = len(self._declared)
        if values in ([0, 255], [255], [0, 65535]) and count <= 2 and self._ignore_id:
            return [0, values[-1]]
        if are_ids or not ids or ids[-1] < count:
            return []
        # White beside other shades is one more shade.
        whites = {255, 65535} - ({self._ignore_id} - {255})
        with_white = [value for value in values if value in ids or value in whites]
        is_sparse = ids[-1] >= max(32, 8 * len(ids)) or (len(ids) > 2 and math.gcd(*ids) >= 10)
        are_shades = is_sparse and ids[-1] < 255 and np.diff(values).min(initial=255) >= 5
        if not (are_shades or ids[-1] >= _MOST_IDS):
            return []
        return next((each for each in (with_white, ids) if count in (0, len(each))), [])

    def _in_order(self, values: list[int], names: list[str], things: str) -> dict[int, Meaning]:
        """Makes a class of each value. It is named by the value, unless names are declared."""
        self._check_count(values, things)
        if things == "colours" and len(self._declared) not in (0, len(values)):
            raise DataError(
                f"The masks have {len(values)} colours ({listed(names)}), and there are "
                f"{len(self._declared)} class names. Name each colour instead of `class_names`, as "
                f'in class_map={{"{names[-1]}": "road"}}.'
            )
        self.how_read.append(f"The masks' {things} {', '.join(names)} are the classes.")
        if self._declared:
            return {value: number for number, value in enumerate(values)}
        self.names = names
        return dict(zip(values, names, strict=True))

    def _check_count(self, values: Collection[int], things: str) -> None:
        if not self._declared and len(values) > _MOST_UNNAMED:
            raise DataError(
                f"The masks have {len(values):,} different {things}, so they look like photos, "
                "depth maps or smoothed masks. Save them with one value for each class or, if "
                "these are all classes, name them with `class_names`."
            )

    def _doubt_two_conventions(self, numbers: dict[Key, int], values: list[int]) -> None:
        in_masks = ({*map(numbers.get, keys)} for _, keys in self._masks())
        if (
            values == [0, 1, 255]
            and "255" not in self._mapped
            and not any(each >= {1, 255} for each in in_masks)
        ):
            message = (
                "some masks hold 1 and others 255, and none holds both. The pixels of 255 are "
                "ignored. If they mean the same class as 1, pass class_map={255: 1}."
            )
            self.doubts.append(("two kinds of mask", message))

    def _by_value(self, values: Mapping[Key, int]) -> Counter[int]:
        inner: Counter[int] = Counter()
        for key, value in values.items():
            inner[value] += self._inner[key]
        return inner
