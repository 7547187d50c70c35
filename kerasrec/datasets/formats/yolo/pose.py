"""What data.yaml says of the keypoints in pose rows."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import pydantic

from kerasrec.core.errors import brief
from kerasrec.core.keypoint_options import MOST_KEYPOINTS, FlipIndices
from kerasrec.core.validation import Positive

Shape = tuple[Annotated[Positive, pydantic.Field(le=MOST_KEYPOINTS)], Literal[2, 3]]


class Pose(NamedTuple):
    """`fault` tells of a key that cannot be used. The boxes are read all the same."""

    shape: Shape | None = None
    names: list[str] | None = None
    flip_idx: list[int] | None = None
    fault: str = ""


def described_pose(settings: Mapping[str, Any]) -> Pose:
    shape = _valid(Shape, settings["kpt_shape"])
    if shape is None:
        return Pose(
            fault=f"`kpt_shape` is {brief(settings['kpt_shape'])}, so no keypoints were read. Give "
            f"[K, 2] or [K, 3], with K up to {MOST_KEYPOINTS:,}."
        )
    # Ultralytics lists the names for each class, and Roboflow may write an empty `flip_idx`.
    given = settings.get("kpt_names")
    lists = [*given.values()] if isinstance(given, Mapping) else [given]
    agree = lists and all(each == lists[0] for each in lists)
    names = _valid(list[str | int], lists[0]) if agree else None
    names = [*map(str, names)] if names and len(names) == shape[0] else None
    order = _valid(FlipIndices, settings.get("flip_idx"))
    if settings.get("flip_idx") and len(order or ()) != shape[0]:
        fault = (
            f"`flip_idx` is {brief(settings['flip_idx'])}, and was not used. Give each index from "
            f"0 to {shape[0] - 1} once."
        )
        return Pose(shape, names, fault=fault)
    return Pose(shape, names, order)


def _valid(kind: Any, value: Any) -> Any:
    try:
        return pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError:
        return None
