"""The option `task=`: its values, and whether data can give the one that is asked for."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from kerasrec.core.errors import OptionError, unknown
from kerasrec.features.schema import TASKS
from kerasrec.records.manifest import FeatureEntry

# The value of `task=` that each kind of target stands for.
_OF_TARGET = {
    "ClassLabel": "classification",
    "MultiLabel": "multilabel",
    "Values": "regression",
    "Tensor": "regression",
    "Boxes": "detection",
    "Mask": "segmentation",
}
TaskName = Literal["classification", "multilabel", "regression", "detection", "segmentation"]
NAMES = get_args(TaskName)


def short_name(task: str) -> str:
    """The value of `task=` for a task of `info.task`, which also tells the kind of input."""
    return task.rpartition("_")[2]


def full_name(task: str, is_text: bool) -> str:
    """The reverse of `short_name`."""
    return task if task in TASKS else f"{'text' if is_text else 'image'}_{task}"


def checked(asked: Any) -> str | None:
    """A value of `info.task` is taken too."""
    if asked is not None and asked not in (*NAMES, *TASKS):
        raise unknown("task", asked, NAMES)
    return None if asked is None else str(asked)


def is_among(asked: str, tasks: Iterable[str]) -> bool:
    return any(asked in (task, short_name(task)) for task in tasks)


def of_features(task: str, entries: Sequence[FeatureEntry]) -> list[str]:
    """A builder that declares its own features holds a task for each of its targets."""
    targets = (entry.kind for entry in entries if entry.is_target)
    return [task] if task in TASKS else [_OF_TARGET[kind] for kind in targets if kind in _OF_TARGET]


def described(tasks: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(map(short_name, tasks))) or "no such task"


def require(asked: Any, tasks: Sequence[str], subject: str) -> None:
    """Raises unless `asked` is None or one of the tasks that `subject` holds."""
    if (task := checked(asked)) and not is_among(task, tasks):
        is_other_input = is_among(short_name(task), tasks)
        raise OptionError(
            f"task={task!r} does not fit {subject}, which is for "
            f"{' or '.join(tasks) if is_other_input else described(tasks)}. Leave `task` out, or "
            "load other data."
        )
