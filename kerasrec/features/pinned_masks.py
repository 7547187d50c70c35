"""Gives the pixel values of new masks the classes that they had in earlier ones."""

from collections.abc import Collection, Iterator
from typing import Any

from kerasrec.features.labels import Refused
from kerasrec.features.mask_classes import Census, Key, Meaning
from kerasrec.features.pins import Pin

_GREY = 0x010101


class FinalName(str):
    """The name of a class of `like`, to which no renaming applies any more."""


def pixel_meanings(pin: Pin, census: Census, mapped: Collection[str]) -> dict[Key, Meaning]:
    """The new masks may hold only some of the values, so their own census cannot tell."""
    earlier: dict[Any, Meaning] = dict.fromkeys(map(tuple, pin.settings.get("ignored", ())))
    earlier |= {(k, v): FinalName(pin.class_names[n]) for k, v, n in pin.layout["values"]}
    earlier = {key: meaning for key, meaning in earlier.items() if key[0] != "object"}
    known = {alias: meaning for key, meaning in earlier.items() for alias in _aliases(key)}
    known |= earlier
    # Then an id that no earlier mask happened to hold is an id too.
    named = pin.settings.get("labels", {})
    were_ids = all(
        meaning is None
        or key[0] == "colour"
        or meaning == named.get(_written(key), _at(pin.class_names, _written(key)))
        for key, meaning in earlier.items()
    )
    meanings: dict[Key, Meaning] = {}
    for key, own in census.meanings.items():
        if key[0] == "object" or key[1] is None:
            continue
        found = [known[alias] for alias in _aliases(key) if alias in known]
        if _written(key) in mapped:
            meanings[key] = _written(key)
        elif found:
            meanings[key] = found[0]
        elif key in census.blends:
            continue
        elif own is None or (were_ids and type(own) is int and _is_id(key, own, earlier)):
            meanings[key] = own
        else:
            meanings[key] = Refused(
                "unknown class",
                f"the mask holds the value {_written(key)}, which is no class of `like`. Correct "
                "it, or give it a class with `class_map`.",
            )
    # A blend goes with the value that it was mended to.
    by_own = {census.meanings[key]: meaning for key, meaning in meanings.items()} | {None: None}
    return {key: by_own.get(census.meanings[key]) for key in census.blends} | meanings


def _is_id(key: Key, own: int, earlier: Collection[Key]) -> bool:
    """Colours are ids only as Pascal VOC's are, which the census has then found."""
    has_colours = any(kind == "colour" for kind, _ in earlier)
    return _written(key) == str(own) or (key[0] == "colour" and not has_colours)


def _at(names: list[str], number: str) -> str | None:
    return names[int(number)] if int(number) < len(names) else None


def _aliases(key: Any) -> Iterator[Key]:
    """The key, and then what the same pixel is when it is saved in another kind of file."""
    kind, value = key
    yield key
    if kind == "bit":
        yield from (("grey", value), ("grey", 255 * value))
    elif kind == "grey" and value < 256:
        yield "colour", value * _GREY
    elif kind == "palette":
        yield from (("grey", value & 255), ("colour", value >> 8))
    elif kind == "colour" and not value % _GREY:
        yield "grey", value & 255


def _written(key: Any) -> str:
    """As a key of `class_map` spells the value."""
    kind, value = key
    if kind == "colour" and value % _GREY:
        return f"#{value:06x}"
    return str(value & 255 if kind in ("colour", "palette") else value)
