"""Boxes that an annotation turns by an angle. What is stored is the upright box around them."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kerasrec.core.boxes import enclosing


class Angle(NamedTuple):
    value: float
    in_radians: bool = False

    @property
    def degrees(self) -> float:
        return math.degrees(self.value) if self.in_radians else self.value

    @property
    def turns(self) -> bool:
        """Half a turn leaves a box as it was, and a word such as "left" is no angle."""
        return math.isfinite(self.value) and abs(math.remainder(self.degrees, 180)) > 0.01

    def enclose(self, corners: Sequence[float]) -> list[float]:
        return list(enclosing(corners, self.degrees).tolist())

    def __str__(self) -> str:
        return (
            f"its rotation is {self.value:g} {'radians' if self.in_radians else 'degrees'} about "
            "its centre, so the upright box around it was taken."
        )


def are_radians(angles: Iterable[float]) -> bool:
    """For angles of no stated unit: radians stay within one turn, and are seldom round numbers."""
    known = [*filter(math.isfinite, angles)]
    return all(abs(each) < math.tau + 0.01 for each in known) and any(each % 0.5 for each in known)


def is_same_box(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether two boxes in pixels differ by no more than rounding."""
    return all(abs(a - b) <= 1.5 for a, b in zip(one, other, strict=True))
