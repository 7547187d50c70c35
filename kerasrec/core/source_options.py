"""The options that decide what is stored. Builders and formats inherit them by group."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from kerasrec.core import files, paths, text_files
from kerasrec.core.validation import MODEL_CONFIG, Positive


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


def as_written(label: Any) -> str:
    """Spells a label as a table would, so that 1, 1.0 and "1" are the same."""
    if hasattr(label, "__array__") and np.size(label) == 1:
        label = np.asarray(label).item()
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return "" if label is None else str(label).strip()


def _a_class_map(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError('should map labels to classes or None, as in {"kitten": "cat", 3: None}')
    result: dict[str, str | None] = {}
    for key, given in value.items():
        if not all(each is None or np.isscalar(each) for each in (key, given)):
            raise ValueError("should have one label in each key, and one class or None for it")
        target = None if given is None else as_written(given)
        if target == "" or result.setdefault(as_written(key), target) != target:
            raise ValueError(f"should give {key!r} one class that has a name, or None")
    return result


class ClassOptions(pydantic.BaseModel):
    """`classes` and `class_map`, which every source takes.

    They are no attributes of a builder, since users' builders have their own of those names.
    """

    model_config = MODEL_CONFIG

    classes: ClassNames | None = None
    class_map: Annotated[dict[str, str | None], pydantic.BeforeValidator(_a_class_map)] | None = (
        None
    )

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value}


# Where a source finds the given `ClassOptions` among its options.
CLASS_OPTIONS = "_class_options"
# The value of `group_by` that names neither a column nor a pattern.
DUPLICATES = "duplicates"
# The key under which a format hands over an example's value for `group_by`.
GROUP = "_group"
# The key for a row's cell in a column named "id", which `exclude` and a pattern may use too.
OWN_ID = "_own_id"


def _a_grouping(value: Any) -> str | int | re.Pattern[str]:
    if isinstance(value, re.Pattern) and isinstance(value.pattern, str) and value.groups == 1:
        return value
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise ValueError(
        'should be a column\'s name, a regular expression with one group, or "duplicates"'
    )


def _ids_or_file(value: Any) -> list[str] | str:
    """A file is only named here. It is read with the source, and watched as the source's are."""
    if isinstance(value, str | os.PathLike):
        path = paths.absolute(value)
        if not files.exists(path) or files.is_folder(path):
            raise ValueError(
                'should be a list of ids, such as ["cat/1.jpg"], or an existing file of one a line'
            )
        return path
    # A data frame would give the names of its columns.
    is_flat = getattr(value, "ndim", 1) == 1 and not isinstance(value, Mapping | bytes)
    if isinstance(value, Iterable) and is_flat:
        ids = [*value]
        if any(isinstance(each, bool | np.bool_) for each in ids):
            raise ValueError("should be a list of ids, and not a mask of True and False")
        if all(isinstance(each, os.PathLike) or np.isscalar(each) for each in ids):
            return sorted(set(map(as_written, ids)) - {""})
    raise ValueError("should be a list of ids, or a file of one id a line")


class SplitOptions(pydantic.BaseModel):
    """Which examples are stored, and on which side. Like `ClassOptions`, they are no attributes."""

    model_config = MODEL_CONFIG

    group_by: (
        Annotated[str | int | re.Pattern[str], pydantic.PlainValidator(_a_grouping)] | None
    ) = None
    stable_split: bool | None = None
    exclude: Annotated[list[str] | str, pydantic.PlainValidator(_ids_or_file)] | None = None
    drop_duplicates: bool | None = None

    @property
    def given(self) -> dict[str, Any]:
        # The first column is 0, which is no `False`.
        return {name: value for name, value in self if value or type(value) is int}

    @property
    def exclude_file(self) -> str | None:
        return self.exclude if isinstance(self.exclude, str) else None

    @property
    def group_column(self) -> str | int | None:
        """`group_by`, if it could name a column."""
        is_other = isinstance(self.group_by, re.Pattern) or self.group_by == DUPLICATES
        return None if is_other else self.group_by  # type: ignore[return-value]

    @property
    def group_pattern(self) -> re.Pattern[str] | None:
        """`group_by`, if it could be a pattern. A column of that very name comes first."""
        if not isinstance(self.group_by, str | re.Pattern):
            return None
        try:
            pattern = re.compile(self.group_by)
        except (re.error, RecursionError, OverflowError):
            return None
        return pattern if pattern.groups == 1 else None


# Where a source finds the given `SplitOptions` among its options.
SPLIT_OPTIONS = "_split_options"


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
