"""What a model says of one example, and of many."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa

from kerasrec.core.errors import brief, listed
from kerasrec.core.problems import Problem
from kerasrec.evaluation import saving
from kerasrec.evaluation.frames import Frame
from kerasrec.interop.tracebacks import public_entry


class PackedMask:
    """A mask of ids that stays compressed until an `Answer` is asked for it.

    With a `frame`, the ids cover a batch's image, and are only then brought to the original's
    size. What the model never saw is `unseen`.
    """

    __slots__ = ("_data", "_dtype", "_frame", "_shape", "_unseen")

    def __init__(self, ids: np.ndarray, frame: Frame | None = None, unseen: int = 0) -> None:
        ids = np.ascontiguousarray(ids)
        self._data = pa.compress(ids.reshape(-1).view(np.uint8), "zstd", asbytes=True)
        self._shape, self._dtype, self._frame, self._unseen = ids.shape, ids.dtype, frame, unseen

    @property
    def nbytes(self) -> int:
        return len(self._data)

    def unpacked(self) -> np.ndarray:
        size = self._shape[0] * self._shape[1] * self._dtype.itemsize
        ids = np.frombuffer(pa.decompress(self._data, size, "zstd"), self._dtype)
        ids = ids.reshape(self._shape)
        return self._frame.mask_back(ids, self._unseen) if self._frame else ids.copy()

    def __repr__(self) -> str:
        height, width = self._frame.original if self._frame else self._shape
        return f"<{height} x {width} ids>"


class Answer(Mapping[str, Any]):
    """One example's `id` and the fields of its task, as `answer.label` or `answer["label"]`.

    With several targets, each one's fields are an `Answer` under the target's name.
    """

    __slots__ = ("_fields",)

    def __init__(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        # Another answer's masks stay packed.
        self._fields: dict[str, Any] = {**getattr(fields, "_fields", fields or {}), **more}

    def __getitem__(self, name: str) -> Any:
        value = self._fields[name]
        return value.unpacked() if isinstance(value, PackedMask) else value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._fields:
            raise AttributeError(f"This answer has no {name!r}, only {listed(self._fields)}.")
        return self[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mapping)
            and self.keys() == other.keys()
            and all(_are_equal(self[name], other[name]) for name in self)
        )

    def __repr__(self) -> str:
        shown = (f"{name}={_shown(value)}" for name, value in self._fields.items())
        return f"Answer({', '.join(shown)})"


def _are_equal(one: Any, other: Any) -> bool:
    has_arrays = isinstance(one, np.ndarray) or isinstance(other, np.ndarray)
    return bool(np.array_equal(one, other) if has_arrays else one == other)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = value.astype(np.float64).round(4).tolist() if value.dtype.kind == "f" else value
    if isinstance(value, float):
        return f"{value:.6g}"
    return repr(value) if isinstance(value, Answer) else brief(value, 200)


class Answers(Sequence[Answer]):
    """Answers in the order of their examples.

    Attributes:
        problems: Which inputs have no answer and why, and whatever else was noticed.
    """

    def __init__(
        self,
        answers: Iterable[Answer],
        problems: Iterable[Problem] = (),
        origin: saving.Origin | None = None,
    ) -> None:
        self._answers, self.problems = list(answers), list(problems)
        fields = self._answers[0] if self._answers else {}
        self._origin = origin or saving.Origin([saving.Part.of_fields(fields)])

    @public_entry
    def save(self, output: str | os.PathLike[str]) -> Path:
        """Writes the answers in the format that the path names. A failure leaves no part behind.

        Args:
            output: A `.csv` file, a `.jsonl` file, a `.json` file for COCO results, or a folder
                for one PNG of class ids for each mask.

        Returns:
            The path that was written.
        """
        return saving.save(self._answers, self._origin, output)

    @overload
    def __getitem__(self, index: int) -> Answer: ...

    @overload
    def __getitem__(self, index: slice) -> "Answers": ...

    def __getitem__(self, index: int | slice) -> "Answer | Answers":
        if isinstance(index, slice):
            origin = self._origin._replace(image_ids=self._origin.image_ids[index])
            return Answers(self._answers[index], self.problems, origin)
        return self._answers[index]

    def __len__(self) -> int:
        return len(self._answers)

    def __repr__(self) -> str:
        lines = [f"{len(self):,} answer{'s' * (len(self) != 1)}", *map(repr, self._answers[:5])]
        return "\n  ".join([*lines, *["..."] * (len(self) > 5)])
