"""Tables with a target in each row: which columns hold it, which task it is, and when to ask."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import pydantic

from kerasrec.core.errors import DataError, OptionError, ambiguous, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, columns, decimals, label_lists, one_hot
from kerasrec.datasets.formats.tables.source import Roles, TableSource
from kerasrec.datasets.formats.tables.table import (
    MOST_READINGS,
    Column,
    Table,
    ignore,
    positions_of,
)
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.datasets.tasks import short_name
from kerasrec.features.labels import Refused, folded
from kerasrec.features.schema import TASKS
from kerasrec.preparing import plausibility
from kerasrec.preparing.class_choice import LIKE

CLASSES, MULTILABEL, REGRESSION = "classification", "multilabel", "regression"
# Of each table, so that telling the task takes bounded time and memory.
_MOST_JUDGED = 200_000


class LabelledTable(TableSource):
    """What the tables of labelled texts and of labelled images share.

    Attributes:
        input_kind: The first word of its tasks' names.
    """

    version = 6
    input_kind: ClassVar[str]

    task: (
        Annotated[
            Literal["classification", "multilabel", "regression"],
            # A value of `info.task` is taken too.
            pydantic.BeforeValidator(lambda task: short_name(str(task))),
        ]
        | None
    ) = None
    label_separator: Annotated[str, pydantic.Field(min_length=1)] | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._given_task = self.task or (MULTILABEL if self.label_separator else None)
        if self.label_separator and self._given_task != MULTILABEL:
            raise OptionError(
                f"`label_separator` cuts a cell into several labels, which task={self.task!r} "
                "does not have. Leave out one of the two."
            )

    @property
    def task_is_guessed(self) -> bool:
        return self._given_task is None

    def task_name(self) -> str:
        if self._task == REGRESSION and self.class_names:
            raise OptionError("`class_names` names classes, and regression has none. Leave it out.")
        return f"{self.input_kind}_{self._task}"

    def settings(self) -> dict[str, Any]:
        table, label = self._main_table, self._main_roles["label"]
        if self._task != REGRESSION or (isinstance(label, int) and self._has_lists):
            return {}
        titles = (columns.spelt(table, position) for position in positions_of(label))
        return {"value_names": [f"column {t}" if isinstance(t, int) else t for t in titles]}

    def declared_classes(self) -> Sequence[str] | None:
        if self._task != MULTILABEL or not (width := self._vector_width):
            return super().declared_classes()
        if self.class_names:
            return None
        # The schema may name the places of a vector, or only its 0 and 1.
        parts = (part for part in self.all_parts if part not in self._unlabelled)
        first, *others = {self._class_names(self._table(part)) for part in parts} - {()} or {()}
        if others:
            raise DataError(
                "The files name different classes, and their labels are vectors. Load them apart."
            )
        return [*first] if len(first) == width else [*map(str, range(width))]

    @property
    def _has_vectors(self) -> bool:
        return self._task == MULTILABEL and bool(self._vector_width)

    def _class_names(self, table: Table) -> tuple[str, ...]:
        are_cells = not (isinstance(self._main_roles["label"], int) or self._has_class_columns)
        # A frame's categories are whole cells, which in other tasks are no classes.
        is_other = not (table.has_class_ids or self._has_class_columns or self._task == CLASSES)
        if are_cells or is_other or self._task == REGRESSION:
            return ()
        return super()._class_names(table)

    def how_read(self) -> list[str]:
        first, *others = super().how_read()
        if self._task == CLASSES or not self.task_is_guessed:
            return [first, *others]
        return [first, f"The labels were found to be for task={self._task!r}.", *others]

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        yield from super()._doubts(table, roles)
        flags = roles["label"]
        if self.options.get(LIKE) and not isinstance(flags, int) and self._task != REGRESSION:
            unused = self._unused(table)
            if others := [n for n in one_hot.flags(table) if n in unused]:
                message = (
                    f"{listed(map(table.title, others))} may be classes, but `like` does not know "
                    "them, so they were not read. To learn them, leave out `like`."
                )
                yield "unknown class column", message
        if isinstance(flags, int) or self.label_column is not None or self._given_task:
            return
        taken = {*range(table.width)} - {*self._unused(table)}
        numbers = columns.of_numbers(table, {*taken, *columns.named(table, cells.DETAIL_NAMES)})
        if numbers and self._task == MULTILABEL:
            message = (
                f"the labels were read from {listed(map(table.title, flags), 4)}, but "
                f"{columns.described(table, numbers)} could be the target. Pass "
                'task="multilabel" to confirm, or task="regression".'
            )
            yield "unused label column", message

    # Which columns hold the target.

    def _label(self, table: Table, taken: Collection[int]) -> Column:
        if isinstance(self.label_column, list):
            return self._listed(table, self.label_column)
        if self.label_column is not None:
            return self._column(table, "label")
        if flags := self._flags(table, taken):
            others = [n for n in columns.label_candidates(table, taken) if n not in flags]
            return self._flags_or_ask(table, flags, others)
        return self._column(table, "label", self._candidates_for_label(table, taken))

    def _listed(self, table: Table, given: list[int | str]) -> Column:
        found = tuple(columns.given(table, "label_column", each) for each in given)
        if len(found) > 1 or self._given_task == REGRESSION:
            return found
        if self._given_task == MULTILABEL:
            return found if one_hot.are_flags(table, found) else found[0]
        return found if self.task is None and columns.are_scores(table, found[0]) else found[0]

    def _flags(self, table: Table, taken: Collection[int]) -> list[int]:
        if self._given_task == REGRESSION:
            return []
        if self._given_task == MULTILABEL and not columns.of_label_lists(table, taken):
            flags = [position for position in one_hot.flags(table, 2) if position not in taken]
            if len(flags) > 1:
                return flags
        return class_flags(table, taken)

    def _candidates_for_label(self, table: Table, taken: Collection[int]) -> list[int]:
        found = columns.label_candidates(table, taken)
        by_name = [n for n in columns.named(table, *cells.LABEL_NAMES) if n in found]
        if self._given_task == MULTILABEL:
            lists = columns.of_label_lists(table, taken)
            tags = [n for n in columns.named(table, cells.TAG_NAMES) if n not in taken]
            return [n for n in lists if n in by_name] or lists or by_name or tags or found
        if by_name and self._given_task != REGRESSION:
            return found
        numbers = columns.of_numbers(table, taken)
        scores = [n for n in numbers if columns.are_scores(table, n)]
        ratings = [n for n in columns.ratings(table) if n not in taken]
        if self._given_task == REGRESSION:
            by_name = [n for n in by_name if n in numbers]
            if set(by_name) & set(scores):
                return by_name
            if by_name:
                return sorted({*by_name, *scores, *ratings})
            return [n for n in numbers if not one_hot.are_flags(table, [n])] or numbers or found
        changing = [n for n in found if _ever_changes(table, n)]
        if not changing or set(found) & set(scores):
            changing += [*scores, *columns.of_label_lists(table, taken)]
        elif len(changing) > 1:
            changing += columns.of_label_lists(table, taken)
        return sorted({*changing, *ratings}) or found or numbers

    def _flags_or_ask(self, table: Table, flags: list[int], others: list[int]) -> Column:
        details = columns.named(table, cells.DETAIL_NAMES)
        others = [n for n in others if columns.is_class_like(table, n) and n not in details]
        is_one_label = one_hot.is_one_label(table, flags)
        fewer = [] if is_one_label else one_hot.without_stranger(table, flags)
        if self._given_task == MULTILABEL or not (others or fewer):
            return tuple(flags)
        others += [n for n in flags if fewer and n not in fewer]
        seen = (
            f"{table.path} has several columns that could be the label: "
            f"{columns.described(table, others)}, or {listed(map(table.title, flags), 6)} together."
        )
        readings = self._together(table, fewer) | self._together(table, flags)
        raise ambiguous(seen, readings | self._readings(table, "label", others))

    def _together(self, table: Table, positions: Sequence[int], **known: Any) -> dict[str, str]:
        """Returns the line that reads these columns as one target, if they could be one."""
        titles = [columns.spelt(table, position) for position in positions]
        if len(titles) < 2:
            return {}
        if self._given_task != REGRESSION and one_hot.are_flags(table, positions):
            is_one = one_hot.is_one_label(table, positions) and self._given_task != MULTILABEL
            what = "the classes" if is_one else "labels, of which a row may have any"
            if one_hot.have_unknowns(table, positions):
                what, known = "labels, with -1 as 0", {**known, **self._unknown_as_absent}
        elif self._given_task == REGRESSION or (
            self._given_task is None and all(columns.are_scores(table, n) for n in positions)
        ):
            what, known = "the values of a regression", {**known, "task": REGRESSION}
        else:
            return {}
        line = self.load_line(**known, label_column=titles)
        return {f"To take {listed(titles, 3)} as {what}": line}

    @property
    def _unknown_as_absent(self) -> dict[str, Any]:
        return {"task": MULTILABEL, "class_map": {-1: None} | (self.class_options.class_map or {})}

    def _several_columns(self, table: Table, role: str, candidates: Sequence[int]) -> OptionError:
        readings = self._together(table, candidates) if role == "label" else {}
        readings |= self._readings(table, role, candidates)
        return ambiguous(columns.several(table, role, candidates), readings)

    def _readings(
        self, table: Table, role: str, candidates: Sequence[Column], **known: Any
    ) -> dict[str, str]:
        """Also settles the label, so that a pasted line does not lead to a second question."""
        labels: list[int] = []
        taken = [position for column in candidates for position in positions_of(column)]
        if role != "label" and self.label_column is None and not self._flags(table, taken):
            labels = self._candidates_for_label(table, taken)
        readings = {}
        for column in candidates[:MOST_READINGS]:
            title = columns.spelt(table, column)
            purpose, options = f"To use {title!r}", {**known, f"{role}_column": title}
            if len(labels) > 1:
                some = labels[: max(1, MOST_READINGS // len(candidates))]
                for why, line in self._readings(table, "label", some, **options).items():
                    readings[f"{purpose} and the label {why.removeprefix('To use ')}"] = line
                continue
            is_open = role == "label" and self._given_task is None and isinstance(column, int)
            if is_open and columns.are_scores(table, positions_of(column)[0]):
                purpose, options["task"] = f"{purpose} for regression", REGRESSION
            readings[purpose] = self.load_line(**options)
        return readings

    def _roles(self, table: Table) -> Roles | None:
        roles = super()._roles(table)
        for role, column in (roles or {}).items():
            usual = self._main_roles.get(role, column)
            may_differ = role == "pixels" or (role == "label" and self._has_class_columns)
            is_alike = may_differ or len(positions_of(column)) == len(positions_of(usual))
            if role != "pixels" and not (is_alike and type(column) is type(usual)):
                main = self._main_table
                raise DataError(
                    f"{main.path} has the {role} in {columns.spelt(main, usual)!r}, and "
                    f"{table.path} in {columns.spelt(table, column)!r}. Give them the same columns."
                )
        return roles

    @functools.cached_property
    def _has_class_columns(self) -> bool:
        label = self._main_roles["label"]
        if isinstance(label, int) or self._given_task == REGRESSION:
            return False
        return self.task == CLASSES or one_hot.are_flags(self._main_table, label)

    # Which task it is.

    @property
    def label_title(self) -> str:
        label = self._main_roles["label"]
        return str(self._main_table.title(label)) if isinstance(label, int) else ""

    @functools.cached_property
    def _task(self) -> str:
        if self._given_task:
            return self._given_task
        label = self._main_roles["label"]
        return (
            self._task_of_cells(label) if isinstance(label, int) else self._task_of_columns(label)
        )

    def _task_of_cells(self, label: int) -> str:
        sample = Counter(map(str, self._main_table.values(label)))
        are_typed_lists = cells.mostly(
            lambda cell: isinstance(cell, list),
            [row[label] for row in self._main_table.sample],
            0.1,
        )
        if are_typed_lists and (tokens := columns.tagged_tokens(self._main_table, label)):
            raise ambiguous(
                f"In {self._main_table.path}, {self.label_title!r} has a tag for each item of "
                f"{tokens!r}, and no task tags single words.",
                {"To learn only which tags occur": self.load_line(task=MULTILABEL)},
            )
        is_tags = label in columns.named(self._main_table, {"tags", "genres"})
        if is_tags and not self.named_classes and any("|" in cell for cell in sample):
            return MULTILABEL
        # Plain classes are not read twice. Their checks ask if the later rows prove otherwise.
        if not (are_typed_lists or plausibility.other_task(label_lists.respelt(sample))):
            return CLASSES
        named = set(map(folded, label_lists.respelt(Counter(self.named_classes))))
        look = plausibility.other_task(label_lists.respelt(self._counts), title=self.label_title)
        if look and look.is_plain and named.isdisjoint(map(folded, look.labels)):
            # Who names classes has some in mind.
            return CLASSES if named and look.tasks == (REGRESSION,) else look.tasks[0]
        are_ids = self._main_table.has_class_ids and label in self._main_table.class_names
        if are_typed_lists and not are_ids and look and REGRESSION in look.tasks:
            raise plausibility.question(self, look.seen, look.tasks)
        return MULTILABEL if are_typed_lists else CLASSES

    def _task_of_columns(self, label: tuple[int, ...]) -> str:
        table = self._main_table
        if self._has_class_columns and one_hot.have_unknowns(table, label):
            if self._maps_unknown:
                return MULTILABEL
            readings = {
                "To read them as labels, with -1 as 0": self.load_line(**self._unknown_as_absent)
            }
            if not any("" in row for row in table.values(label)):
                titles = columns.spelt(table, label)
                line = self.load_line(task=REGRESSION, label_column=titles)
                readings["To read them as numbers, for regression"] = line
            seen = f"In {table.path}, {columns.described(table, label)} hold -1 beside 0 and 1."
            raise ambiguous(seen, readings)
        if self._has_class_columns:
            rows = Counter(tuple(map(str, row)) for row in self._labels(_MOST_JUDGED))
            faults = sum(n for row, n in rows.items() if one_hot.count_set(row) != 1)
            return CLASSES if one_hot.are_rare(faults, rows.total()) else MULTILABEL
        if all(columns.holds_numbers(table, position) for position in label):
            return REGRESSION
        seen = f"{columns.described(table, label)} hold neither just 0 and 1 nor plain scores."
        raise plausibility.question(self, seen, [MULTILABEL])

    @property
    def _maps_unknown(self) -> bool:
        return one_hot.UNKNOWN in map(folded, self.class_options.class_map or ())

    def _labels(self, most: int | None = None) -> Iterator[Any]:
        """Streams the label cells of the tables that have any."""
        parts = (part for part in self.all_parts if part not in self._unlabelled)
        for table in map(self._table, parts):
            if roles := table.sample and self._roles(table):
                rows = itertools.islice(table.rows([roles["label"]], ignore), most)
                yield from (label for _, label in rows)

    def _label_cells(self, most: int | None = None) -> Iterator[Any]:
        for label in self._labels(most):
            yield from label if isinstance(label, tuple) else (label,)

    @functools.cached_property
    def _counts(self) -> Counter[str]:
        return Counter(filter(None, map(str.strip, map(str, self._label_cells(_MOST_JUDGED)))))

    @functools.cached_property
    def _has_lists(self) -> bool:
        firsts = (str(cell).strip() for cell in self._label_cells(_MOST_JUDGED))
        return cells.mostly(
            label_lists.is_list, [*itertools.islice(filter(None, firsts), 100)], 0.5
        )

    @functools.cached_property
    def _vector_width(self) -> int:
        width = label_lists.vector_width(self._counts) if self._has_lists else 0
        # Among more than two named classes, [0, 1] is two ids.
        return 0 if width == 2 and len(self._class_names(self._main_table)) > 2 else width

    # How its cells are read.

    @functools.cached_property
    def _target_key(self) -> str:
        return next(iter(TASKS[self.task_name()][1]))

    def _labelled_rows(self, part: TableFile, roles: Roles) -> Iterator[tuple[Any, ...]]:
        """Streams each row's number, its text or image, and its target."""
        table, rows = self._table(part), self._rows(part, roles)
        if self._has_class_columns:
            is_one = self._task == CLASSES
            are_signs = one_hot.are_signs(self._main_table, positions_of(self._main_roles["label"]))
            names, maps_unknown = self._class_names(table), self._maps_unknown and not is_one
            decoder = one_hot.Decoder(names, is_one, are_signs, maps_unknown)
            return self._decoded(table, rows, decoder)
        return rows if self._task == CLASSES else self._decoded(table, rows, self._cell_reader)

    @functools.cached_property
    def _cell_reader(self) -> Callable[[Any], Any]:
        table = self._main_table
        if self._task == REGRESSION:
            return decimals.Reader(
                self._label_cells, table.separator_for(self._main_roles["label"])
            )
        label = self._main_roles["label"]
        is_one_column = isinstance(label, int)
        if not is_one_column and one_hot.are_shares(table, positions_of(label)):
            seen = f"{columns.described(table, positions_of(label))} hold scores, and no classes."
            raise plausibility.question(self, seen, [REGRESSION])
        found = self.label_separator or (
            label_lists.find_separator(self._counts) if is_one_column else "\n"
        )
        if found is None:
            spaced = listed((cell for cell in self._counts if " " in cell), 3)
            raise ambiguous(
                f"The labels of {table.path} have spaces and no other separator, as in {spaced}.",
                {
                    "To take each word as a label": self.load_line(label_separator=" "),
                    "To keep each cell whole": self.load_line(label_separator=","),
                },
            )
        return label_lists.Splitter(found, self._has_lists, bool(self._vector_width))

    def _decoded(
        self, table: Table, rows: Iterator[tuple[Any, ...]], decode: Callable[[Any], Any]
    ) -> Iterator[tuple[Any, ...]]:
        value = None
        for number, value, label in rows:
            try:
                yield number, value, decode(label)
            except Unusable as fault:
                yield number, value, Refused(fault.kind, fault.message)
        if self._task == REGRESSION and cells.plain(value) in cells.SUM_NAMES:
            message = f"the last row, {value!r}, was read as an example. Remove it if it is a sum."
            self.report(table.place(number), "row of totals", message, "kept")


def _ever_changes(table: Table, position: int) -> bool:
    """Looks past the sample, since a long table may be sorted by its labels."""
    if len(set(map(str, table.values(position)))) > 1:
        return True
    rows = itertools.islice(table.rows([position], ignore), _MOST_JUDGED)
    filled = filter(None, (str(cell).strip() for _, cell in rows))
    first = next(filled, "")
    return any(cell != first for cell in filled)


def class_flags(table: Table, taken: Collection[int]) -> list[int]:
    """Returns the columns of 0 and 1 that hold the labels between them, if any do."""
    found = columns.label_candidates(table, taken)
    if set(found) & set(columns.named(table, cells.LABEL_NAMES[0])):
        return []
    flags = [position for position in one_hot.flags(table) if position not in taken]
    if len(flags) < 2 or (found and not set(found) & set(flags)):
        return []
    if one_hot.is_one_among_constants(table, flags):
        return []
    if set(found) & set(columns.named(table, *cells.LABEL_NAMES)):
        # A class may be called "y" or "target".
        return flags if len(flags) > 2 and not any(one_hot.tally(table, flags)) else []
    return flags
