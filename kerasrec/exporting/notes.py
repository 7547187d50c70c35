"""What a format could not hold, or held only with a change."""

from collections import Counter
from typing import SupportsInt


class Notes:
    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()
        self._remarks: dict[str, None] = {}

    def count(self, count: SupportsInt, thing: str, outcome: str) -> None:
        """Adds to the number of things, such as "box", that had this outcome."""
        if count:
            self._counts[thing, outcome] += int(count)

    def say(self, remark: str) -> None:
        self._remarks[remark] = None

    def lines(self) -> list[str]:
        lines = []
        for (thing, outcome), count in self._counts.items():
            ending = "" if count == 1 else "es" if thing.endswith(("x", "s")) else "s"
            lines.append(f"{count:,} {thing}{ending}: {outcome}")
        return [*lines, *self._remarks]
