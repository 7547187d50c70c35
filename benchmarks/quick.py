"""The headline rows, each beside its best peers, held against the figures that the manual gives."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path

from benchmarks import harness
from benchmarks.data import Places
from benchmarks.harness import Row

MANUAL = Path(__file__).parent.parent / "docs/performance.md"
# On a shared machine a ratio of few rounds wanders by a fifth. Further down, it is no accident.
LOWEST_SHARE = 0.7
ROUNDS = 3


def published(manual: str) -> dict[str, float]:
    """The ratio in each line of the manual's tables that ends in one, by its first cell."""
    lines = re.findall(r"^\| (.+?) \|.*\| ([0-9.]+)x \|$", manual, re.MULTILINE)
    return {title: float(ratio) for title, ratio in lines}


def headlines(row: Row) -> Row:
    """The row without the comparisons that are no headline, and the peers that are never best."""
    comparisons = [
        each._replace(peers=[peer for peer in each.peers if peer not in row.never_best])
        for each in row.comparisons
        if each.is_headline
    ]
    names = {name for each in comparisons for name in (each.ours, *each.peers)}
    contenders = {name: each for name, each in row.contenders.items() if name in names}
    return dataclasses.replace(row, contenders=contenders, comparisons=comparisons)


def run(rows: Iterable[Row], places: Places, rounds: int) -> bool:
    """Prints a table, and returns whether every ratio holds."""
    figures, holds = published(MANUAL.read_text()), True
    print("| Work | Best peer | Now | Published | |\n|---|---|--:|--:|---|")
    for row in map(headlines, rows):
        results = harness.measure(row, places, rounds, is_quick=True)
        for comparison in row.comparisons:
            peer, ratio, _ = harness.compare(comparison, results)
            figure = figures[comparison.title]
            is_slower = ratio < LOWEST_SHARE * figure
            holds &= not is_slower
            verdict = "SLOWER" if is_slower else "holds"
            print(
                f"| {comparison.title} | {peer} | {ratio:.2f}x | {figure}x | {verdict} |",
                flush=True,
            )
    return holds
