"""For each kind of target: how a model's outputs are checked, answered and scored."""

import numbers
from collections.abc import Sequence

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.evaluation.targets.boxes import BoxesTarget
from kerasrec.evaluation.targets.class_label import ClassLabelTarget
from kerasrec.evaluation.targets.mask import MaskTarget
from kerasrec.evaluation.targets.multi_label import MultiLabelTarget
from kerasrec.evaluation.targets.target import Target
from kerasrec.evaluation.targets.values import ValuesTarget
from kerasrec.features.feature import Fitted
from kerasrec.interop.warning_place import warn

__all__ = ["Target", "targets_of"]

# By the name that manifests give each kind of feature.
_KINDS: dict[str, type[Target]] = {
    "Boxes": BoxesTarget,
    "ClassLabel": ClassLabelTarget,
    "Mask": MaskTarget,
    "MultiLabel": MultiLabelTarget,
    "Tensor": ValuesTarget,
    "Values": ValuesTarget,
}


def targets_of(
    features: Sequence[Fitted], options: PipelineOptions, threshold: float = 0.5
) -> list[Target]:
    """The targets among these features that a model can be asked for."""
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (is_number and 0 <= threshold <= 1):
        raise OptionError(f"`threshold` is a number from 0 to 1. Received: {brief(threshold)}.")
    declared = {each.name: each for each in features if each.entry.is_target}
    targets = [
        _KINDS[each.entry.kind](each, options, float(threshold), [*declared])
        for each in declared.values()
        if each.entry.kind in _KINDS
    ]
    others = [name for name, each in declared.items() if each.entry.kind not in _KINDS]
    rule = "Only classes, numbers, boxes and masks can be answered and scored"
    if not targets:
        found = f"only the targets {listed(others)}" if others else "no targets"
        raise OptionError(f"{rule}, and this dataset has {found}. Use `model.predict`.")
    if others:
        warn(f"{rule}, so {listed(others)} is left out.")
    return targets
