"""Runs the contenders of a row in turn, each in a process of its own."""

import dataclasses
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from benchmarks.data import Places

# Set-up returns a function that gives one epoch's batches. Only going through those is timed.
Epoch = Callable[[], Iterable[Any]]
Contender = Callable[[Places], Epoch]

# An epoch that is over in a blink is repeated, so that each figure covers at least this long.
_SHORTEST_ROUND = 1.0


class Comparison(NamedTuple):
    """One contender against the best of some peers. `title` names its line in the manual."""

    title: str
    ours: str
    peers: list[str]
    is_headline: bool = False


@dataclasses.dataclass(frozen=True)
class Row:
    """One piece of work.

    Attributes:
        examples: How many an epoch must have.
        never_best: Peers that full runs show to be well behind another, which a quick run skips.
        first_passes: Contenders that get a new process in each round, for one timed pass.
    """

    title: str
    examples: int
    contenders: dict[str, Contender]
    comparisons: list[Comparison]
    never_best: Collection[str] = ()
    most_rounds: int = 100
    first_passes: Collection[str] = ()


@dataclasses.dataclass
class Result:
    """Rates are examples a second."""

    batch: str = ""
    first_rate: float = 0
    rates: list[float] = dataclasses.field(default_factory=list)
    cpu_seconds: list[float] = dataclasses.field(default_factory=list)
    peak_bytes: int = 0


def measure(row: Row, places: Places, rounds: int, is_quick: bool = False) -> dict[str, Result]:
    """A quick run imports once for all, and so gives neither first passes nor true memory."""
    context = multiprocessing.get_context("forkserver" if is_quick else "spawn")
    context.set_forkserver_preload(["tensorflow", "keras", "kerasrec.pipeline.datasets"])
    results, pipes, workers = {}, {}, []

    def start(name: str, serve: Callable[..., None], *arguments: Any) -> Connection:
        ours, theirs = context.Pipe()
        arguments = (row.contenders[name], places, row.examples, *arguments, theirs)
        workers.append(context.Process(target=serve, args=arguments, daemon=True))
        workers[-1].start()
        theirs.close()
        return ours

    def first_pass(name: str, so_far: Result) -> Result:
        result: Result = start(name, _serve_once, so_far).recv()
        workers[-1].join()
        return result

    for name in row.contenders:
        if name in row.first_passes:
            results[name] = first_pass(name, Result())
        else:
            pipes[name] = start(name, _serve, is_quick)
            results[name] = pipes[name].recv()
    if len({result.batch for result in results.values()}) > 1:
        raise RuntimeError(f"The batches differ: { {n: r.batch for n, r in results.items()} }")
    for _ in range(min(rounds, row.most_rounds)):
        for name in row.contenders:
            if name in row.first_passes:
                results[name] = first_pass(name, results[name])
            else:
                pipes[name].send(True)
                results[name] = pipes[name].recv()
    for pipe in pipes.values():
        pipe.send(False)
    for worker in workers:
        worker.join()
    return results


def compare(comparison: Comparison, results: dict[str, Result]) -> tuple[str, float, list[float]]:
    """The best peer, the median ratio to it, and the ratio of each round."""
    best = max(comparison.peers, key=lambda peer: statistics.median(results[peer].rates))
    pairs = zip(results[comparison.ours].rates, results[best].rates, strict=True)
    ratios = [ours / theirs for ours, theirs in pairs]
    return best, statistics.median(ratios), ratios


def report(row: Row, results: dict[str, Result]) -> str:
    lines = [
        f"### {row.title}\n",
        "| Contender | First pass | Later, median | Spread | CPU us each | Peak MiB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name, result in results.items():
        median = statistics.median(result.rates)
        spread = (max(result.rates) - min(result.rates)) / median
        cpu = statistics.median(result.cpu_seconds) * 1e6
        lines.append(
            f"| {name} | {result.first_rate:,.0f} | {median:,.0f} | {spread:.0%} | {cpu:,.1f} "
            f"| {result.peak_bytes >> 20:,} |"
        )
    lines.append("")
    for comparison in row.comparisons:
        best, ratio, ratios = compare(comparison, results)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        lines.append(f"- {comparison.title}: **{ratio:.2f}x** ({spread}) of {best}")
    return "\n".join(lines) + "\n"


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _serve(
    contender: Contender, places: Places, examples: int, is_quick: bool, pipe: Connection
) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The standard output is for the tables alone.
    sys.stdout = sys.stderr
    epoch, result = contender(places), Result()
    if not is_quick:
        result.first_rate = examples / _timed(epoch)[0]
    result.batch = _checked_form(epoch, examples)
    pipe.send(result)
    while pipe.recv():
        passes, seconds, cpu = 0, 0.0, 0.0
        while seconds < _SHORTEST_ROUND:
            wall, busy = _timed(epoch)
            passes, seconds, cpu = passes + 1, seconds + wall, cpu + busy
        result.rates.append(passes * examples / seconds)
        result.cpu_seconds.append(cpu / (passes * examples))
        result.peak_bytes = peak_bytes()
        # A peer that prefetches into its next epoch must be still before another is timed.
        while psutil.Process().cpu_percent(0.1) > 30:
            pass
        pipe.send(result)


def _serve_once(
    contender: Contender, places: Places, examples: int, result: Result, pipe: Connection
) -> None:
    """Adds this process's first pass to the result of those before it."""
    sys.stdout = sys.stderr
    epoch = contender(places)
    wall, cpu = _timed(epoch)
    if result.batch:
        result.rates.append(examples / wall)
        result.cpu_seconds.append(cpu / examples)
    else:
        result.first_rate, result.batch = examples / wall, _checked_form(epoch, examples)
    result.peak_bytes = peak_bytes()
    pipe.send(result)


def _timed(epoch: Epoch) -> tuple[float, float]:
    dataset = epoch()
    wall, cpu = time.perf_counter(), time.process_time()
    # Held until the clock has stopped: dropping an autotuned iterator can stall, which hurts peers.
    batches = iter(dataset)
    for _ in batches:
        pass
    return time.perf_counter() - wall, time.process_time() - cpu


def _checked_form(epoch: Epoch, examples: int) -> str:
    """The shapes and dtypes of a batch, from an untimed pass that also counts the examples."""
    import numpy as np

    form, count, batch_size = "", 0, 1
    for inputs, targets in epoch():
        if not form:
            others = (
                [targets[key] for key in sorted(targets)]
                if isinstance(targets, dict)
                else [targets]
            )
            form = str([(a.shape, a.dtype.name) for a in map(np.asarray, [inputs, *others])])
            batch_size = len(inputs)
        count += len(inputs)
    # DALI fills its last batch.
    if not examples <= count < examples + batch_size:
        raise RuntimeError(f"An epoch had {count} examples, not {examples}.")
    return form
