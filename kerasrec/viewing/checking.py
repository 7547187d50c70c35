"""Every problem of a source and every fault of its store."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.combining import entries_with_problems, parts_of
from kerasrec.core import slashed
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import DataError, OptionError, StoreError
from kerasrec.core.problems import Problem
from kerasrec.loading import Source, builder_and_options
from kerasrec.preparing import exclusion
from kerasrec.preparing.building import problems_before_stopping
from kerasrec.viewing.outputs import output_path, writing

_MOST_READINGS = 10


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
    return Findings(
        problems=_found_so_far(builder_and_options(source, lenient)[0]), refusal=refusal
    )


def _found_so_far(builder: Builder) -> list[Problem]:
    if parts := parts_of(builder):
        return [problem for part in parts.values() for problem in _found_so_far(part)]
    if isinstance(builder, StoredBuilder):
        return builder.info.problems
    return problems_before_stopping(state_of(builder).source)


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


def write_exclusions(source: Source, options: Mapping[str, Any], output: str) -> int:
    """Adds the examples that have problems to a file for `exclude`, and counts the new lines."""
    path = output_path(output, ".txt").absolute()
    given = state_of(builder_and_options(source, options)[0]).source
    if "exclude" in options_model(type(given.users_builder or given)).model_fields:
        raise OptionError(f"{given!r} has an `exclude` of its own, so no file is written for it.")
    # A finished store refuses this.
    lenient = {**options, "on_error": "skip", "exclude": None}
    builder_and_options(source, lenient)
    if (
        path.exists()
        and given.split_options.exclude_file != slashed.of(path)
        and slashed.of(path) in given.watched_files()
    ):
        raise OptionError(
            f"{path} is read as part of the dataset, and is left as it is. Choose another file or, "
            "if this one lists ids, give it as `--exclude` too."
        )
    text = exclusion.read_text(str(path)) if path.exists() else ""
    lines, added = {line.strip() for line in text.splitlines()}, 0
    # The file takes the place of whatever `exclude` was given.
    new = [*exclusion.entries_of(given.split_options)]
    for attempt in range(_MOST_READINGS + 1):
        new = [line for line in map(exclusion.as_line, new) if line not in lines]
        lines, added = lines.union(new), added + len(new)
        if new or not path.exists():
            text += "\n" * (text[-1:] not in "\r\n") + "".join(f"{line}\n" for line in new)
            with writing(path):
                (draft := path.with_name(f".{path.name}.new")).write_bytes(text.encode())
                draft.replace(path)
        # A hold-out shifts when examples go, and may then part other duplicates.
        if attempt == _MOST_READINGS or (attempt and not (new and given.validation_split)):
            break
        builder = builder_and_options(source, {**lenient, "exclude": path})[0]
        new = entries_with_problems(builder)
    return added


def read_first(builder: Builder) -> None:
    """Raises what `load` would about the layout and the options, without storing anything."""
    for split in list(state_of(builder).source.plan.splits)[:1]:
        next(iter(builder.generate(split)), None)
