"""The source options of segmentation."""

from typing import Annotated

import pydantic


class MaskOptions:
    ignore_id: Annotated[int, pydantic.Field(ge=-32_768, le=65_535)] = 255
