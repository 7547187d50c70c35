"""The target of regression: one number or a row of them, whose length is found from the data."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example
from kerasrec.core.errors import brief
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Fault,
    Feature,
    Field,
    Getters,
    Layout,
    Statistics,
)
from kerasrec.features.labels import Labels, Refused, is_blank
from kerasrec.features.sample import Bars, Caption, Plot, Sample
from kerasrec.features.tensor import FittedTensor, TensorBatcher
from kerasrec.records import writing

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST = float(np.finfo(np.float32).max)
_BARS = 24
_MOST_SHOWN = 8
_MOST_DESCRIBED = 100
# On a scale of no more steps, -1 is likely to be the lowest.
_MOST_GRADES = 12
# The width of a bare number, as against a list of one.
_BARE = 0


def _number(value: Any, column: str | None) -> float:
    if type(value) is float and abs(value) <= _LARGEST:
        return value
    name = "the value" if column is None else f"the value of {column!r}"
    if isinstance(value, Refused):
        raise Unusable(value.kind, value.message)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(value)
    is_number = isinstance(value, float | int | Real | Decimal | np.bool_)
    if value != value if is_number else value is None or is_blank(str(value)):
        message = f"{name} is missing ({brief(value)}). Fill it in, or remove the example."
        raise Unusable("no value", message)
    if not is_number:
        raise Unusable("bad value", f"{name} is {brief(value)}, which is no number. Correct it.")
    if abs(value) > _LARGEST:
        raise Unusable("bad value", f"{name} is {brief(value)}, too large for float32. Correct it.")
    return float(value)


class _Rows(NamedTuple):
    """The values of a chunk, end to end, and how many each example has."""

    numbers: np.ndarray
    widths: np.ndarray

    def table(self, width: int) -> np.ndarray:
        """A row for each example. One of another width is left out later, and has zeros."""
        fits = self.widths == width
        table = np.zeros((len(fits), max(width, 1)), np.float32)
        own = self.numbers[np.repeat(fits, np.maximum(self.widths, 1))]
        table[fits] = own.reshape(-1, table.shape[1])
        return table


class FittedValues(FittedTensor):
    @property
    def value_names(self) -> list[str]:
        return list(self.layout["value_names"])

    @property
    def field(self) -> Field:
        # A task's features share one layout, in which "shape" is the image's.
        return Field(tuple(self.layout["value_shape"]), np.dtype(np.float32))

    @property
    def _width(self) -> int:
        return self.field.shape[0] if self.field.shape else _BARE

    def to_records(self, content: Any, labels: Labels | None) -> dict[str, pa.Array]:
        table = content.table(self._width)
        offsets = np.arange(len(table) + 1) * table.shape[1]
        return {self.name: pa.LargeListArray.from_arrays(offsets, table.ravel())}

    def tfds_features(self) -> dict[str, Any]:
        return {self.name: writing.tfds_tensor([*self.field.shape], "float32")}

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        table = np.concatenate([rows.table(self._width)[chosen] for rows, chosen in facts])
        columns = zip(self.value_names[:_MOST_DESCRIBED], table.T, strict=False)
        return {"values": {name: _described(column) for name, column in columns}}

    def spec(self) -> dict[str, Any]:
        import tensorflow as tf

        return {self.name: tf.io.FixedLenFeature(self.field.shape, tf.float32)}

    def getters(self, parsed: Arrays) -> Getters:
        return {self.name: parsed[self.name].copy().__getitem__}

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        return _ValuesBatcher(self, options)

    def remark(self, statistics: Statistics) -> list[str]:
        return [
            f"{name} from {each['least']:,.6g} to {each['most']:,.6g} "
            f"(mean {each['mean']:,.6g}, spread {each['spread']:,.6g})"
            for name, each in [*statistics["values"].items()][:_MOST_SHOWN]
        ]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        return {
            f"{name}: {title}": f"{each[title]:,.6g}"
            for name, each in [*statistics["values"].items()][:_MOST_SHOWN]
            for title in ("least", "mean", "most", "spread")
        }

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> list[Plot]:
        return [
            Bars(f"Histogram of {name}", each["histogram"], each["least"], each["most"])
            for name, each in [*split["values"].items()][:_MOST_SHOWN]
        ]


def _described(column: np.ndarray) -> dict[str, Any]:
    # Through the shortest text, so that a float32 1.2 is not 1.2000000476837158.
    least, most = float(str(column.min())), float(str(column.max()))
    exact = column.astype(np.float64)
    bars = ((exact - exact.min()) * (_BARS / (np.ptp(exact) or 1))).astype(int)
    return {
        "least": least,
        "mean": float(exact.mean()),
        "most": most,
        "spread": float(exact.std()),
        "histogram": np.bincount(np.minimum(bars, _BARS - 1)).tolist(),
    }


def _distinct(names: list[str]) -> list[str]:
    if not names or len(set(names)) < len(names):
        raise ValueError("should have a different name for each value")
    return names


class Values(Feature):
    """What a regression task has in place of a `Tensor`, whose shape would have to be declared."""

    value_names: Annotated[list[str], pydantic.AfterValidator(_distinct)] | None = None

    fitted_class = FittedValues

    def check(
        self, example: Example, values: Example, problems: list[Problem]
    ) -> float | list[float]:
        value, names = example[self.name], self.value_names
        if hasattr(value, "__array__"):
            value = np.ma.asarray(value).tolist()
        is_row = isinstance(value, list | tuple)
        row = value if is_row else [value]
        fits = len(row) == len(names) if names else bool(row)
        numbers = [*map(_number, row, names if names and fits else itertools.repeat(None))]
        if not fits:
            raise Unusable(*_wrong_shape(len(row), len(names) if names else _BARE))
        return numbers if is_row else numbers[0]

    def collect(self, values: list[Any]) -> Column:
        widths = np.array([len(each) if type(each) is list else _BARE for each in values], np.int32)
        if widths.any():
            values = [n for each in values for n in (each if type(each) is list else (each,))]
        rows = _Rows(np.array(values, np.float32), widths)
        return Column(rows, rows)

    def digests(self, values: list[Any]) -> Iterable[int]:
        return (xxhash.xxh3_64_intdigest(repr(value).encode()) for value in values)

    def misfits(self, facts: list[_Rows]) -> list[dict[int, Fault]]:
        usual = _usual_width(facts)
        others = [np.flatnonzero(rows.widths != usual).tolist() for rows in facts]
        return [
            {n: _wrong_shape(int(rows.widths[n]) or 1, usual) for n in own}
            for rows, own in zip(facts, others, strict=True)
        ]

    def magnitudes(self, facts: _Rows) -> np.ndarray:
        lengths = np.maximum(facts.widths, 1)
        return np.asarray(facts.numbers[np.cumsum(lengths) - lengths])

    def doubts(self, facts: list[_Rows]) -> list[tuple[str, str]]:
        width = _usual_width(facts)
        table = np.concatenate([rows.table(width)[rows.widths == width] for rows in facts])
        names = self.value_names or itertools.repeat(self.name)
        return [
            (
                "doubtful value",
                f"{name!r} is {mark:.0f} in {np.sum(column == mark):,} of the examples, apart from "
                "all its other values. If that marks a missing value, leave those cells empty.",
            )
            for name, column in zip(names, table.T[:_MOST_DESCRIBED], strict=False)
            for mark in _marks_of_missing(column)
        ]

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        width = _usual_width(facts)
        numbered = [f"{self.name} {n}" for n in range(width)] or [self.name]
        shape, names = [width] if width else [], self.value_names or numbered
        return Layout({"value_shape": shape, "value_names": names})


def _marks_of_missing(column: np.ndarray) -> Iterable[float]:
    """A -999 or 9999 far from the other values, or a -1 below many that are never negative."""
    values = np.unique(column).astype(np.float64)
    for mark, others in (
        ((values[0], values[1:]), (values[-1], values[:-1])) if len(values) > 3 else ()
    ):
        is_far = np.abs(others - mark).min() > 3 * np.ptp(others)
        is_lone_negative = mark == -1 and others.min() >= 0 and len(others) > _MOST_GRADES
        if is_lone_negative or (is_far and re.fullmatch(r"-?9{2,}\.0", str(mark))):
            yield mark


def _usual_width(facts: list[_Rows]) -> int:
    return int(np.bincount(np.concatenate([rows.widths for rows in facts]), minlength=1).argmax())


def _wrong_shape(count: int, width: int) -> Fault:
    wanted = f"a list of {width}" if width else "one bare number"
    return "wrong shape", f"the value has {count} number{'s' * (count != 1)}. Give {wanted}."


class _ValuesBatcher(TensorBatcher):
    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        return {self.name: parsed[self.name]}

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        names = self.feature.value_names[:_MOST_SHOWN]
        for value, sample in zip(values, samples, strict=True):
            for name, number in zip(names, np.ravel(value).tolist(), strict=False):
                words = f"{number:.6g}"
                sample.captions.append(Caption("", f"{name}: {words}", words))
