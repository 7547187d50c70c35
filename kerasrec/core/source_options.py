"""The options that decide what is stored. Builders and formats inherit them by group."""

import os
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from kerasrec.core import files, paths, text_files
from kerasrec.core.validation import Positive


def _names_from(value: Any) -> Any:
    """Reads a file of one name a line."""
    if isinstance(value, set | frozenset):
        # Its own order differs from process to process, and the class ids would with it.
        return sorted(value, key=lambda name: (isinstance(name, str), name))
    if not isinstance(value, str | os.PathLike):
        return value.tolist() if isinstance(value, np.ndarray) else value
    path = paths.absolute(value)
    try:
        lines = text_files.decode(files.read_bytes(path), path).splitlines()
    except (OSError, text_files.Undecodable) as error:
        raise ValueError(
            f"should be a list, or a UTF-8 file of one name a line ({error})"
        ) from None
    return [line.strip() for line in lines if line.strip()]


def _a_tokenizer(value: str) -> str:
    if value not in ("word", "char") and not (value.startswith("hf:") and value[3:]):
        raise ValueError('should be "word", "char", "hf:NAME" or None')
    return value


ClassNames = Annotated[
    list[str], pydantic.Field(min_length=1), pydantic.BeforeValidator(_names_from)
]


class SourceOptions:
    path: Any = None
    class_names: ClassNames | None = None
    validation_split: Annotated[float, pydantic.Field(ge=0, lt=1)] | None = None
    on_error: Literal["warn", "raise", "skip"] = "warn"
    data_dir: Any = None


class TextOptions:
    tokenizer: Annotated[str, pydantic.AfterValidator(_a_tokenizer)] | None = "word"
    max_tokens: Annotated[Positive, pydantic.Field(gt=2)] = 20_000
    max_length: Annotated[Positive, pydantic.Field(le=1_000_000)] | None = None


class ImageOptions:
    max_side: Positive | None = None
    exif: Literal["auto", "upright", "stored"] = "auto"
