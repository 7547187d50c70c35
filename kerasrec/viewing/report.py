"""One self-contained HTML page about a dataset."""

import functools
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.combining import parts_of
from kerasrec.core.errors import listed
from kerasrec.core.origins import as_given
from kerasrec.core.problems import Problem
from kerasrec.features.feature import Fitted
from kerasrec.features.reading import StoreReader
from kerasrec.interop.tracebacks import public_entry
from kerasrec.loading import Source, builder_and_options
from kerasrec.viewing import drawing, page, plots, samples, titles
from kerasrec.viewing.duplicates import Duplicates
from kerasrec.viewing.outputs import output_path
from kerasrec.viewing.overview import ClassTable, Overview, labels_whole_examples, revealing_options
from kerasrec.viewing.wording import counted, share

_FEWEST_SAMPLES, _MOST_SAMPLES_A_SPLIT = 12, 100
# The most that a page adds to those, for classes that no split has shown yet.
_MOST_FURTHER_SAMPLES = 1000
_SAMPLE_SIDE = 176
_PLAIN_SAMPLES: dict[str, Any] = {
    "training": False,
    "seed": 0,
    "cache": False,
    "drop_remainder": False,
}
_MOST_MEASURED_RECORDS = 1000
_MOST_PROBLEMS_A_KIND = 200
_LEAKS, _CONFLICTS = ("leak", "near leak"), ("conflicting labels", "near conflict")


@public_entry
def report(
    source: Source, output: str | os.PathLike[str] = "kerasrec-report.html", **options: Any
) -> Path:
    """Writes one self-contained page of a dataset's samples, plots, duplicates and problems.

    Args:
        source: Anything that `load` takes.
        output: The page to write, which ends in .html or .htm.
        **options: As for `load`. `split` chooses the splits whose samples are shown.

    Returns:
        The path of the page.

    Example:
        ```python
        kerasrec.report("shapes", "shapes.html")
        ```
    """
    return write_report(source, options, output)


def write_report(
    source: Source, options: Mapping[str, Any], output: str | os.PathLike[str]
) -> Path:
    path = output_path(output, *page.SUFFIXES)
    builder, serving = builder_and_options(source, options)
    overview, lettering = Overview(builder), drawing.Lettering()
    cards, unshown = _samples(builder, serving, lettering)
    duplicates = Duplicates(overview.reader, lettering)
    lettering.warn_of_lacking_fonts()
    problems: dict[str, list[Problem]] = defaultdict(list)
    for problem in builder.info.problems:
        problems[problem.kind].append(problem)
    leaks, conflicts = (
        [each for kind in kinds for each in problems.pop(kind, ())] if found.count else []
        for kinds, found in ((_LEAKS, duplicates.leaks), (_CONFLICTS, duplicates.conflicts))
    )
    repeats = {"identical repeats": duplicates.identical, "near repeats": duplicates.near}
    repeats |= {"leaked examples": duplicates.leaked} if duplicates.leaks.count else {}
    return page.write_page(
        path,
        "viewing/report.html",
        title=_title(builder),
        subject=overview.headline,
        places=_places(builder),
        is_combined=bool(parts_of(builder)),
        findings=_findings(overview, duplicates, sum(map(len, problems.values()))),
        splits=overview.split_table()
        + [[title, *map("{:,}".format, counts)] for title, counts in repeats.items()],
        class_tables=_with_totals(overview),
        share=share,
        plots=_plots(overview.reader),
        duplicates=duplicates,
        leak_problems=leaks,
        conflict_problems=conflicts,
        problems=problems,
        most_problems=_MOST_PROBLEMS_A_KIND,
        samples=cards,
        unshown=unshown,
    )


def _paths(builder: Builder) -> list[str]:
    groups = state_of(builder).source.paths_by_split.values()
    return [as_given(path) for group in groups for path in group]


def _places(builder: Builder) -> list[str]:
    of_parts = [place for part in parts_of(builder).values() for place in _places(part)]
    return of_parts or _paths(builder) or [builder.info.path]


def _title(builder: Builder) -> str:
    """The names of the dataset's files or folders, or else that of its builder."""
    parts, paths = parts_of(builder), [] if isinstance(builder, StoredBuilder) else _paths(builder)
    names = [*map(_title, parts.values())] or [*map(titles.name_of, paths)]
    return titles.joined(names) or builder.info.name


def _findings(overview: Overview, duplicates: Duplicates, problems: int) -> dict[str, str]:
    """A sentence for each section that has something to act on, by its anchor."""
    found, splits = {}, overview.info.splits.items()
    if count := duplicates.leaks.count:
        shares = ", and ".join(
            f"{leaked:,} of {counted(split.num_examples, 'example')} in {name}"
            for (name, split), leaked in zip(splits, duplicates.leaked, strict=True)
            if leaked
        )
        verb = "leaks" if count == 1 else "leak"
        found["leaks"] = f"{_groups(count)} {verb} between splits, which affects {shares}."
    if count := duplicates.conflicts.count:
        found["conflicts"] = f"The labels conflict in {_groups(count)}."
    repeats = {"identical repeat": duplicates.identical.sum(), "near repeat": duplicates.near.sum()}
    if told := [counted(count, thing) for thing, count in repeats.items() if count]:
        found["repeats"] = f"The data has {' and '.join(told)} within a split."
    if problems:
        found["problems"] = f"Reading the data found {counted(problems, 'problem')}."
    return found


def _groups(count: int) -> str:
    return f"{counted(count, 'group')} of duplicates"


def _with_totals(overview: Overview) -> list[tuple[ClassTable, list[int]]]:
    """Each table of classes, and for each split what a class has its share of."""
    features = [each for each in overview.reader.features if each.class_names]
    # An example may have several labels, or none.
    examples = [split.num_examples for split in overview.info.splits.values()]
    return [
        (table, examples if labels_whole_examples(feature) else np.sum(table.counts, 0).tolist())
        for feature, table in zip(features, overview.class_tables(), strict=True)
    ]


def _plots(reader: StoreReader) -> dict[str, dict[str, str]]:
    """The SVG of each plot, by subject and split."""
    drawn: dict[str, dict[str, str]] = defaultdict(dict)
    for feature in reader.features:
        for split, statistics in feature.statistics.items():
            own = reader.store.numbers(split)
            sizes = reader.store.index["size"][own.start : own.stop]
            some = np.array(own[:: len(own) // _MOST_MEASURED_RECORDS + 1])
            for plot in (
                *feature.plots(statistics, sizes if feature.name == reader.sized else None),
                *feature.plots_of_records(functools.partial(samples.parsed_blocks, reader, some)),
            ):
                if svg := plots.drawn(plot):
                    drawn[feature.lead + plot.title][split] = svg
    return drawn


def _samples(
    builder: Builder, options: dict[str, Any], lettering: drawing.Lettering
) -> tuple[dict[str, list[page.Card]], str]:
    """The cards of each split, and the classes for which the page has no room."""
    from kerasrec.pipeline.datasets import pipeline_of

    reader, splits = state_of(builder).reader, options.pop("split", None) or [*builder.info.splits]
    options = _PLAIN_SAMPLES | revealing_options(reader) | options
    shown: dict[Fitted, set[int]] = {each: set() for each in reader.features if each.class_names}
    unshown: dict[Fitted, set[int]] = {}
    cards, room = {}, _MOST_FURTHER_SAMPLES
    for split in splits if isinstance(splits, list | tuple) else [splits]:
        dataset = builder.as_dataset(split, **options)
        pipeline = pipeline_of(dataset)
        assert pipeline is not None
        present = {each: _present(each, reader, pipeline.numbers) for each in shown}
        wanted = {
            each: set(ids) if len(ids) <= _MOST_SAMPLES_A_SPLIT else ids - shown[each]
            for each, ids in present.items()
        }
        positions = samples.covering(
            pipeline, wanted, _FEWEST_SAMPLES, _MOST_SAMPLES_A_SPLIT + room
        )
        room -= max(len(positions) - _MOST_SAMPLES_A_SPLIT, 0)
        for each in shown:
            shown[each] |= present[each] - wanted[each]
        if not room:
            unshown |= {each: unshown.get(each, set()) | wanted[each] for each in shown}
        is_few = len(positions) <= _MOST_SAMPLES_A_SPLIT
        cards[split] = sorted(
            (
                page.card_of(sample, lettering, _SAMPLE_SIDE, is_few, is_small=not is_few)
                for sample in samples.samples_at(pipeline, positions)
            ),
            key=lambda card: card.label,
        )
    names = [
        each.class_names[n] for each, ids in unshown.items() for n in sorted(ids - shown[each])
    ]
    return cards, listed(names, 5) if names else ""


def _present(feature: Fitted, reader: StoreReader, numbers: np.ndarray) -> set[int]:
    """The classes of the splits that these records come from."""
    found: set[int] = set()
    for split, statistics in feature.statistics.items():
        own = reader.store.numbers(split)
        if ((own.start <= numbers) & (numbers < own.stop)).any():
            found.update(np.flatnonzero(statistics["class_counts"]).tolist())
    return found
