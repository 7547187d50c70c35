"""What the synthetic datasets have in common."""

from typing import Any, ClassVar

from kerasrec.preparing.source import Plan, Source


class SyntheticSource(Source[str]):
    """Each split is one part, drawn from a seed."""

    counts: ClassVar[dict[str, int]]
    splits: ClassVar[tuple[str, ...]] = ("train", "validation", "test")

    def scan(self) -> Plan[str]:
        parts = {split: [split] for split in self.splits}
        return Plan(self.tasks[0], parts, count=sum(self.counts.values()))

    def details(self) -> dict[str, Any]:
        return {"synthetic": True}
