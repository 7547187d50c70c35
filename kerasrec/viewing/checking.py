"""Every problem of a source and every fault of its store."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from kerasrec.builders import Builder, state_of
from kerasrec.core.errors import DataError, StoreError
from kerasrec.core.problems import Problem
from kerasrec.loading import Source, builder_and_options
from kerasrec.preparing.building import problems_before_stopping


@dataclasses.dataclass
class Findings:
    """The result of a check.

    Attributes:
        num_examples: The usable examples whose checksums were read.
        store_faults: One message for each damaged file of the store.
        refusal: Why `load` would stop with these options, if it would.
    """

    num_examples: int = 0
    problems: list[Problem] = dataclasses.field(default_factory=list)
    store_faults: list[str] = dataclasses.field(default_factory=list)
    refusal: str | None = None

    @property
    def is_clean(self) -> bool:
        return not (self.problems or self.store_faults or self.refusal)


def check(source: Source, options: Mapping[str, Any]) -> Findings:
    """Where `on_error` would stop a load, the source is read again with "skip" to find the rest."""
    builder = builder_and_options(source, options)[0]
    try:
        return _read_all(builder)
    except DataError as error:
        refusal = str(error)
    lenient = {**options, "on_error": "skip"}
    try:
        return dataclasses.replace(
            _read_all(builder_and_options(source, lenient)[0]), refusal=refusal
        )
    except DataError as error:
        refusal = str(error)
    problems = problems_before_stopping(state_of(builder_and_options(source, lenient)[0]).source)
    return Findings(problems=problems, refusal=refusal)


def _read_all(builder: Builder) -> Findings:
    try:
        reader = state_of(builder).reader
    except StoreError as fault:
        return Findings(store_faults=[str(fault)])
    faults = [*reader.store.faults()]
    # Only sound shards can say where their images lie.
    faults = faults or reader.link_faults()
    findings = Findings(int(reader.store.first_numbers[-1]), store_faults=[*map(str, faults)])
    # A damaged list of problems is among the faults.
    with contextlib.suppress(StoreError):
        findings.problems = builder.info.problems
    return findings


def read_first(builder: Builder) -> None:
    """Raises what `load` would about the layout and the options, without storing anything."""
    for split in list(state_of(builder).source.plan.splits)[:1]:
        next(iter(builder.generate(split)), None)
