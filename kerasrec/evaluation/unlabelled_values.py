"""What a model takes, and its inputs from values in memory or from files of arrays."""

import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.problems import Problem
from kerasrec.core.splits import split_of
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.formats.arrays import npz
from kerasrec.features.boxes import own_image_id
from kerasrec.features.feature import Fitted, own_copy


class Wanted(NamedTuple):
    """What a model takes.

    Attributes:
        features: The feature behind each key of an input. A pair of texts has two keys.
        columns: The columns that the training table had for each role.
        as_many: Tells one input in memory from several.
    """

    features: Mapping[str, Fitted]
    columns: Mapping[str, Any]
    as_many: Callable[[Any], Iterable[Any]]

    @property
    def lone(self) -> Fitted | None:
        """The feature, if there is only one."""
        first, *others = self.features.values()
        return first if all(each is first for each in others) else None

    @property
    def is_image(self) -> bool:
        return bool(self.lone and self.lone.is_image)

    @property
    def is_text(self) -> bool:
        """Whether an input is one text, and no pair."""
        return len(self.features) == 1 and bool(self.lone and self.lone.is_text)


class Input(NamedTuple):
    """One input, or the `Problem` that stands in its place.

    Attributes:
        where: Its file or row, if that says more than its id.
        own_id: The id that an annotation file gives its image.
    """

    id: str
    value: Any
    where: str = ""
    own_id: int | str | None = None


@dataclasses.dataclass
class Inputs:
    """What there is to predict.

    Attributes:
        read: Gives the inputs in order, anew at each call.
        count: How many there are, if that is cheap to know.
        notices: Gives what else the user should know, once all has been read.
        category_ids: The ids that an annotation file gives the classes, by name.
        files: The tables and annotation files that were read, which no output may replace.
    """

    read: Callable[[], Iterator[Input]]
    count: int | None = None
    notices: Callable[[], Iterable[Problem]] = tuple
    category_ids: Mapping[str, int | str] = dataclasses.field(default_factory=dict)
    files: Sequence[str] = ()


def of_values(source: Any, wanted: Wanted) -> Inputs:
    if isinstance(source, Mapping) and (missing := [k for k in wanted.features if k not in source]):
        raise OptionError(f"The dict lacks {listed(missing)}, which the model takes.")
    if source is None:
        raise OptionError(
            "A source is a path, a list of inputs, or a dataset from `load`. Received: None."
        )
    source = wanted.as_many(source)
    if isinstance(source, Iterator):
        return Inputs(_Remembered(source, wanted).read)
    named = functools.partial(_named, wanted)
    count = len(source) if isinstance(source, Sized) else None
    return Inputs(lambda: itertools.starmap(named, enumerate(source)), count)


def of_npz(path: str, split: str | None, wanted: Wanted) -> Inputs | None:
    """None unless the arrays' names tell which holds the inputs."""
    arrays = npz.load_arrays(path)
    keys = [key for key in arrays if npz.INPUT_KEY.fullmatch(npz.role_of(key))] or [*arrays]
    keys = [key for key in keys if split in (None, split_of(key))]
    if len(keys) != 1:
        return None
    rows, name = of_values(arrays[keys[0]], wanted), f"{os.path.basename(path)}:{keys[0]}"
    return Inputs(lambda: (e._replace(id=f"{name}[{e.id}]") for e in rows.read()), rows.count)


def texts_in(path: str) -> list[Any]:
    """The items of a JSON file that is a plain list of texts, and so no table."""
    if not re.match(r'[\s\ufeff]*\[\s*"', preview(path, 256)):
        return []
    try:
        return list(json.loads(files.read_bytes(path)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}. Export it again.") from None


def array_in(path: str) -> np.ndarray:
    try:
        return np.asarray(np.load(path, "r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path} cannot be read as an array of numbers: {error}") from None


def _named(wanted: Wanted, position: int, value: Any) -> Input:
    if isinstance(value, Mapping) and value.get("id") is not None:
        return Input(str(value["id"]), value, own_id=own_image_id(value))
    if wanted.is_image and isinstance(value, str | os.PathLike):
        return Input(str(os.fspath(value)), slashed.expanduser(value))
    return Input(str(position), value, f"input {position}")


class _Remembered:
    """The inputs of an iterator. Texts and paths are kept, in case they must be read again."""

    def __init__(self, values: Iterator[Any], wanted: Wanted) -> None:
        self._values, self._wanted, self._count = values, wanted, 0
        self._kept: list[Input] = []

    def read(self) -> Iterator[Input]:
        if len(self._kept) < self._count:
            raise OptionError(
                "The model's first outputs looked like probabilities and later ones like logits, "
                "and an iterator of images cannot be read again. Pass a list, or end the model "
                "with a softmax or a sigmoid."
            )
        yield from [*self._kept]
        for value in self._values:
            each = _named(self._wanted, self._count, copied(value))
            self._count += 1
            is_path = isinstance(value, str | os.PathLike)
            if not any(f.is_image for f in self._wanted.features.values()) or is_path:
                self._kept.append(each)
            yield each


def copied(value: Any) -> Any:
    """A copy, since an iterator may fill one array or dict again and again."""
    if isinstance(value, Mapping):
        return {key: copied(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return (
            value._make(map(copied, value)) if hasattr(value, "_make") else (*map(copied, value),)
        )
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return value.copy() if hasattr(value, "getexif") else own_copy(value)
