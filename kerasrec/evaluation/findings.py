"""All that an evaluation found, which its result and its report show."""

import dataclasses
from collections.abc import Callable
from typing import Any

from kerasrec.evaluation.targets import Target
from kerasrec.evaluation.targets.scores import Scores
from kerasrec.features.reading import StoreReader


@dataclasses.dataclass(frozen=True)
class Findings:
    """`scores` has an entry for each of the `targets`."""

    reader: StoreReader
    split: str
    num_examples: int
    threshold: float
    targets: list[Target]
    scores: list[Scores]

    def by_target(self, part: Callable[[Scores], Any]) -> Any:
        """A part of the one target's scores, or a dict of those of several."""
        pairs = zip(self.targets, self.scores, strict=True)
        parts = {target.name: part(scores) for target, scores in pairs}
        return parts if len(self.targets[0].declared) > 1 else parts[self.targets[0].name]

    def flat_metrics(self) -> dict[str, float]:
        return {
            target.logged_name(name): value
            for target, scores in zip(self.targets, self.scores, strict=True)
            for name, value in scores.metrics.items()
        }
