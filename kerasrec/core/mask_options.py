"""The source options of segmentation."""

from typing import Annotated

import pydantic

_Level = Annotated[int, pydantic.Field(ge=0, le=255)]
Colours = dict[int | str, tuple[_Level, _Level, _Level]]


class MaskOptions:
    ignore_id: Annotated[int, pydantic.Field(ge=-32_768, le=65_535)] = 255
