"""What was wrong with the data, where, and what was done about it."""

import dataclasses
from typing import Literal

from kerasrec.core import origins

Action = Literal["example left out", "box left out", "repaired", "kept"]
# Files that gave no example: the size and time of one whose content was at fault, or else None.
LeftOut = dict[str, tuple[int, int] | None]


@dataclasses.dataclass(frozen=True)
class Problem:
    """One case in `info.problems`.

    Attributes:
        where: The file, with its line or record where it has one.
        kind: A short name that cases of the same fault share, such as "zero-area box".
        message: The cause and the remedy.
        action: "example left out", "box left out", "repaired", or "kept" for a mere notice.
        split: The split that it was found in.
        label: The class of what was left out, where that is known.
    """

    where: str
    kind: str
    message: str
    action: Action = "example left out"
    split: str = ""
    label: str | int | None = None

    def __str__(self) -> str:
        return f"{self.where}: {self.message} ({self.action})"


def for_user(problem: Problem) -> Problem:
    """With an archive's member, or an address, in place of each path of our copy."""
    where, message = origins.as_given(problem.where), origins.as_given(problem.message)
    is_same = (where, message) == (problem.where, problem.message)
    return problem if is_same else dataclasses.replace(problem, where=where, message=message)


class Unusable(Exception):
    """Raised by a check to leave out one example; it becomes a `Problem`.

    Attributes:
        files: The file at fault, if there is one.
    """

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.files: LeftOut = {}
