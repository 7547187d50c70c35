"""The types of the steps' arguments. A constructor under `@checked_arguments` is held to them."""

from collections.abc import Sequence
from typing import Annotated, Any

import pydantic

from kerasrec.core.validation import LARGEST_SIDE, must_be

Size = tuple[int, int]
Numbers = float | Sequence[float]


def number(low: float = -1e30, high: float = 1e30, kind: type = float) -> Any:
    return Annotated[kind, pydantic.Field(ge=low, le=high)]


def several(item: Any, count: int) -> Any:
    return Annotated[tuple[item, ...], pydantic.Field(min_length=count, max_length=count)]


def in_order(values: tuple[float, ...]) -> tuple[float, ...]:
    """Checks that the last two values are a minimum and a maximum."""
    if values[-2] > values[-1]:
        raise ValueError("the minimum is above the maximum")
    return values


def a_range(low: float, high: float, reach: float | None = None) -> Any:
    """Allows (min, max) within bounds and, where `reach` is given, one number up to that."""
    wanted = f"(min, max), in that order, from {low:g} to {high:g}"
    pair: Any = Annotated[several(number(low, high), 2), pydantic.AfterValidator(in_order)]
    if reach is None:
        return must_be(wanted, pair)
    return must_be(f"a number from 0 to {reach:g}, or {wanted}", number(0, reach) | pair)


def one_or(count: int, item: Any, wanted: str) -> Any:
    return must_be(wanted, item | several(item, count))


_SIDES = f"a whole number or (height, width), from 1 to {LARGEST_SIDE:,}"
SizeLike = Annotated[int | Sequence[int], one_or(2, number(1, LARGEST_SIDE, int), _SIDES)]
Color = Annotated[Numbers, one_or(3, number(), "a number, or three for red, green and blue")]
Fraction = Annotated[float, must_be("a number from 0 to 1", number(0, 1))]


def repeated(value: Any, count: int) -> Any:
    """Returns a tuple as it is, and one number as a tuple of `count`."""
    return value if isinstance(value, tuple) else (value,) * count


def spread(value: Any, around: float = 0) -> tuple[float, float]:
    """Returns a range as it is, and one number as that far on either side of `around`."""
    if isinstance(value, tuple):
        return value
    # A range around 1 holds factors, which stop at 0.
    return max(around - value, 0.0) if around else 0 - value, around + value
