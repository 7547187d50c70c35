"""The options that decide how a store is served. docs/options.md explains each."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from kerasrec.core.boxes import BoxFormat
from kerasrec.core.validation import LARGEST_SIDE, MODEL_CONFIG, Positive, Whole


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


def dtype_name(value: Any) -> Any:
    return np.dtype(value).name if isinstance(value, type) else getattr(value, "name", value)


def _a_shard(value: tuple[int, int]) -> tuple[int, int]:
    if value[0] >= value[1]:
        raise ValueError("should be (index, count) with the index below the count")
    return value


Side = Annotated[Positive, pydantic.Field(le=LARGEST_SIDE)]
Flag = pydantic.StrictBool
InputFormat = Literal["array", "dict", "dict_without_segments"]


class PipelineOptions(pydantic.BaseModel):
    """None stands for a default that depends on the data or the split."""

    model_config = MODEL_CONFIG

    training: Flag | None = None
    shuffle: Flag | None = None
    balance: Flag = False
    batch_size: Positive = 32
    drop_remainder: Flag | Literal["auto"] = "auto"
    seed: int | None = None
    repeat: Positive | None = 1
    initial_epoch: Whole = 0
    augment: Any = None
    preprocess: Any = None
    cache: Flag | Literal["auto", "disk", "persistent"] | Positive = "auto"
    parallelism: Positive | None = None
    prefetch: Whole | None = None
    device: str | None = None
    shard: Annotated[tuple[Whole, Positive], pydantic.AfterValidator(_a_shard)] | None = None
    streaming: Flag | None = None
    num_readers: Positive | None = None
    shuffle_buffer_size: Positive | None = None
    service: str | None = None

    # Those below belong to some tasks only.
    label_mode: Literal["int", "categorical", "binary"] = "int"
    input_format: InputFormat = "array"
    length_buckets: Flag | list[Positive] = False
    image_size: Annotated[tuple[Side, Side], pydantic.BeforeValidator(_as_pair)] | None = None
    resize: Literal["stretch", "pad", "crop"] | None = None
    channels: Literal[1, 3] | None = None
    dtype: Annotated[Literal["float32", "uint8"], pydantic.BeforeValidator(dtype_name)] = "float32"
    data_format: Literal["channels_last", "channels_first"] | None = None
    bounding_box_format: BoxFormat = "yxyx"
    target_format: Literal["dict", "array"] = "dict"
    max_boxes: Positive | None = None
    extra_fields: Annotated[list[str], pydantic.BeforeValidator(_as_list)] = []


# Builders could have options of these names before the pipeline had them.
LATER_OPTIONS = frozenset({"input_format", "balance"})


def pipeline_names(declared: Collection[str]) -> list[str]:
    """The keywords that are pipeline options, for a builder that declares these options."""
    own = LATER_OPTIONS.intersection(declared)
    return [name for name in PipelineOptions.model_fields if name not in own]


@dataclasses.dataclass(frozen=True)
class Preset:
    """Pipeline options that a config or a source sets, and that keywords override."""

    shared: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    per_split: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    split: Any = None

    def for_split(self, name: str) -> dict[str, Any]:
        return {**self.shared, **self.per_split.get(name, {})}

    def over(self, weaker: "Preset") -> "Preset":
        names = {*self.per_split, *weaker.per_split}
        per_split = {name: weaker.for_split(name) | self.for_split(name) for name in names}
        return Preset({**weaker.shared, **self.shared}, per_split, self.split or weaker.split)
