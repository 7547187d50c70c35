"""When problems stop a preparation, and what users are told of them."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from kerasrec.core.errors import DataError, listed
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.splits import TRAIN
from kerasrec.features.checking import Checker
from kerasrec.features.feature import Fitted
from kerasrec.features.labels import Label
from kerasrec.preparing.chunks import Chunk
from kerasrec.preparing.source import Source

_GO_ON = 'Mend them, or pass on_error="skip" to go on without them.'


def stop_at_first(problems: Sequence[Problem]) -> None:
    for problem in problems:
        if problem.action != "kept":
            raise DataError(
                f'{problem.where}: {problem.message} Stopped here because on_error="raise"; with '
                f'"warn" the outcome would be: {problem.action}.'
            )


def stop_if_too_many(
    chunks: Sequence[Chunk], problems: Sequence[Problem], checker: Checker
) -> None:
    """Stops if over a tenth of a split, or all of a class, is unusable."""
    splits = dict.fromkeys(chunk.split for chunk in chunks)
    boxes = next((f.name for f in checker.features if f.lies_on_image and f.has_sizes), None)
    for split in splits:
        own = [chunk for chunk in chunks if chunk.split == split]
        for action, things, kept in (
            ("example left out", "examples", sum(chunk.count for chunk in own)),
            ("box left out", "boxes", sum(int(chunk.sizes_of(boxes).sum()) for chunk in own)),
        ):
            lost = [each for each in problems if (each.split, each.action) == (split, action)]
            if len(lost) > max(3, (kept + len(lost)) / 10):
                raise DataError(
                    f"{len(lost):,} of the {kept + len(lost):,} {things} of {split} are unusable, "
                    f"which is over a tenth: {summary(lost)}\n{_GO_ON}"
                )

    if checker.leader is None:
        return
    rule, leader = checker.leader.rule, checker.leader.name
    anywhere = {label for chunk in chunks for label in chunk.labels[leader].distinct}
    in_train = {
        n for chunk in chunks if chunk.split == TRAIN for n in chunk.labels[leader].distinct
    }
    by_class: dict[Label, list[Problem]] = {}
    for problem in problems:
        if problem.label is not None and problem.action.endswith("left out"):
            with contextlib.suppress(Unusable):
                label = rule.clean(problem.label)
                if label not in (in_train if problem.split == TRAIN else anywhere):
                    by_class.setdefault(label, []).append(problem)
    for label, lost in by_class.items():
        name = rule.declared[label] if rule.declared and isinstance(label, int) else label
        raise DataError(
            f"Nothing of the class {name!r} is usable in {lost[0].split}: {summary(lost)}\n{_GO_ON}"
        )


def nothing_usable(source: Source, problems: Sequence[Problem]) -> DataError:
    cause = f": {summary(problems)}" if problems else ". Check the source."
    return DataError(f"{source!r} gave no usable example{cause}")


def class_notices(feature: Fitted) -> list[Problem]:
    """Notices of classes that one split has and another lacks."""
    notices = []
    counts = {split: each["class_counts"] for split, each in feature.statistics.items()}
    in_train = counts.get(TRAIN, ())
    for split, own in counts.items():
        pairs = list(zip(feature.class_names, own, in_train, strict=False))
        if unseen := [name for name, here, there in pairs if here and not there]:
            message = (
                f"{feature.lead}it has classes that train lacks, so a model cannot learn them: "
                f"{listed(unseen)}. Check their spelling, or add train examples."
            )
            notices.append(Problem(f"split {split}", "class not in train", message, "kept", split))
    return notices


def summary(problems: Sequence[Problem]) -> str:
    """Counts by kind, then the first cases, one of each kind before a second of any."""
    counts = Counter((each.kind, each.action) for each in problems)
    kinds = "; ".join(f"{n:,} x {kind} ({action})" for (kind, action), n in counts.most_common())
    firsts = list({each.kind: each for each in reversed(problems)}.values())[::-1]
    shown = list(dict.fromkeys([*firsts, *problems[:3]]))[: max(3, min(len(firsts), 6))]
    return "\n  ".join([f"{kinds}.", *(f"{each.where}: {each.message}" for each in shown)])
