"""Numbers of one fixed shape."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example, Scene
from kerasrec.core.errors import brief
from kerasrec.core.pipeline_options import PipelineOptions, dtype_name
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.validation import Positive
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Feature,
    Field,
    Fitted,
    Getters,
    Layout,
    Statistics,
    strings,
)
from kerasrec.features.labels import Labels
from kerasrec.features.sample import Caption, Sample
from kerasrec.records import writing

MOST_NUMBERS = 16_000_000
_MOST_SHOWN = 6
# Those that `tf.io.decode_raw` reads.
_Dtype = Literal[
    "float32", "float64", "float16", "int32", "int64", "int16", "int8", "uint8", "uint16", "bool"
]


def _not_too_large(shape: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(shape) > MOST_NUMBERS or len(shape) > 8:
        raise ValueError(f"should have at most 8 sides and {MOST_NUMBERS:,} numbers")
    return shape


def _checked_numbers(value: Any, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """The value in this dtype. Only a float's last digits may change on the way."""
    if value is None or np.ma.is_masked(value):
        raise Unusable("no value", "the value is empty. Fill it in, or remove the example.")
    try:
        given = np.asarray(value)
        # A row of a table whose columns differ in type holds its numbers as objects.
        if given.dtype == object and all(isinstance(n, Real | Decimal) for n in given.flat):
            plain = [n if isinstance(n, Integral) else float(n) for n in given.flat]
            given = np.array(plain).reshape(given.shape)
    except (ValueError, TypeError):
        message = f"the rows of {brief(value)} differ in length. Give the shape {shape}."
        raise Unusable("wrong shape", message) from None
    if given.dtype.kind not in "biuf":
        message = f"the value {brief(value)} is not made of numbers. Give ints or floats."
        raise Unusable("bad value", message)
    if given.shape != shape:
        message = f"the value {brief(value)} has the shape {given.shape}. Give the shape {shape}."
        raise Unusable("wrong shape", message)
    if not np.isfinite(given).all():
        message = f"the value {brief(value)} holds NaN or infinity. Fill it in, or remove it."
        raise Unusable("not a number", message)
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = given.astype(dtype)
    if not (np.isfinite(numbers) if numbers.dtype.kind == "f" else numbers == given).all():
        message = f"{dtype} cannot hold {brief(value)}. Correct it, or choose another `dtype`."
        raise Unusable("bad value", message)
    return numbers


class FittedTensor(Fitted):
    @property
    def field(self) -> Field:
        return Field(tuple(self.layout["shape"]), np.dtype(self.layout["dtype"]))

    def to_records(self, content: list[bytes], labels: Labels | None) -> dict[str, pa.Array]:
        # Raw bytes keep every dtype exact, and parse in one op.
        return {self.name: pa.array(content, pa.large_binary())}

    def tfds_features(self) -> dict[str, Any]:
        return {self.name: writing.tfds_tensor(self.layout["shape"], self.layout["dtype"], "bytes")}

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        least, mean, most = np.concatenate([each[chosen] for each, chosen in facts]).T
        return {"least": float(least.min()), "mean": float(mean.mean()), "most": float(most.max())}

    def spec(self) -> dict[str, Any]:
        return strings(self.name)

    def getters(self, parsed: Arrays) -> Getters:
        shape, dtype = self.field
        values = np.frombuffer(bytearray().join(parsed[self.name]), dtype).reshape(-1, *shape)
        return {self.name: values.__getitem__}

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        return TensorBatcher(self, options)

    def follows(self, mixing: str) -> bool:
        return mixing == "blend" and self.field.dtype.kind == "f"

    def blend(self, scene: Scene, other: Scene, weight: float) -> None:
        own, others = scene.example[self.name], other.example[self.name]
        scene.example[self.name] = weight * own + (1 - weight) * others

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        try:
            numbers = _checked_numbers(
                after[self.name], self.field.shape, np.dtype(self.field.dtype).name
            )
        except Unusable as fault:
            raise ValueError(f"{self.name!r}: {fault.message}") from None
        after[self.name] = numbers[()]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        return {title: f"{statistics[title]:,.6g}" for title in ("least", "mean", "most")}


class Tensor(Feature):
    """Numbers of one fixed shape, such as a price or a vector of measurements.

    A batch holds `[B, *shape]`. A value of another shape, one with NaN or infinity, and one that
    the dtype cannot hold are problems. `MixUp` and `CutMix` mix floats as they mix the images.

    Args:
        shape: The shape of one example's value, which is `()` for a single number.
        dtype: "float32", "float64", "float16", "int32", "int64", "int16", "int8", "uint8",
            "uint16" or "bool".

    Example:
        ```python
        price, rooms = kerasrec.features.Tensor(()), kerasrec.features.Tensor((2,), dtype="int32")
        ```
    """

    shape: Annotated[tuple[Positive, ...], pydantic.AfterValidator(_not_too_large)]
    dtype: Annotated[_Dtype, pydantic.BeforeValidator(dtype_name)] = "float32"

    fitted_class = FittedTensor

    def __init__(self, shape: Sequence[int] | int, dtype: Any = "float32") -> None:
        super().__init__(shape=(shape,) if isinstance(shape, Integral) else shape, dtype=dtype)

    def snapshot(self, example: Example) -> int:
        super().snapshot(example)
        return 8 * math.prod(self.shape)

    def check(self, example: Example, values: Example, problems: list[Problem]) -> np.ndarray:
        return _checked_numbers(example[self.name], self.shape, self.dtype)

    def collect(self, values: list[np.ndarray]) -> Column:
        flat = np.array(values, np.float64).reshape(len(values), math.prod(self.shape))
        facts = np.column_stack([flat.min(axis=1), flat.mean(axis=1), flat.max(axis=1)])
        return Column([value.tobytes() for value in values], facts)

    def digests(self, values: list[np.ndarray]) -> Iterable[int]:
        return (xxhash.xxh3_64_intdigest(value.tobytes()) for value in values)

    def magnitudes(self, facts: np.ndarray) -> np.ndarray:
        return facts[:, 1]

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        return Layout({"shape": list(self.shape), "dtype": self.dtype})


class TensorBatcher(Batcher):
    is_as_stored = True

    def __init__(self, feature: FittedTensor, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        self.fields = {self.name: feature.field}

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        shape, dtype = self.fields[self.name]
        return {self.name: tf.reshape(tf.io.decode_raw(parsed[self.name], dtype), [-1, *shape])}

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        for value, sample in zip(values, samples, strict=True):
            first = np.ravel(value)[:_MOST_SHOWN].tolist()
            words = ", ".join(f"{n:.6g}" if isinstance(n, float) else str(n) for n in first)
            words += ", ..." * (np.size(value) > _MOST_SHOWN)
            sample.captions.append(Caption(self.feature.lead, words, words))
