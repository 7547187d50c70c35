"""Checks examples against a schema."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError
from kerasrec.core.problems import LeftOut, Problem, Unusable
from kerasrec.core.source_options import GROUP
from kerasrec.features.feature import Column, Feature, missing_key, naming
from kerasrec.features.schema import Schema, sized_name


class Checked(NamedTuple):
    """The usable examples of one chunk of a source, in order.

    Attributes:
        groups: The name of each example's group, if `group_by` gives them one.
        digests: A hash of each example's inputs, which identical examples share.
        columns: The values of each feature, by its name.
        left_out: The `Unusable.files` of the other examples.
        sketches: What each likeness of each input keeps of the examples.
    """

    ids: list[str]
    groups: list[str]
    digests: np.ndarray
    columns: dict[str, Column]
    left_out: LeftOut
    sketches: list[np.ndarray]


class Checker:
    """It holds no state, and can be pickled.

    Attributes:
        features: The inputs and then the targets.
        leader: The first target with classes. `class_names`, if given, are its own.
        sized: See `sized_name`.
        keys: The keys of an example, in the order in which a tuple gives them.
    """

    def __init__(
        self, schema: Schema, class_names: Sequence[str] | None, has_groups: bool = False
    ) -> None:
        self.has_groups = has_groups
        self.features = [
            schema.features[entry.name].named(entry, class_names if entry.leads else None)
            for entry in schema.entries()
        ]
        for feature in self.features:
            feature.join(self.features)
        self.leader = next((each for each in self.features if each.entry.leads), None)
        if class_names and not self.leader:
            raise OptionError("`class_names` names the classes of a target, and none has any.")
        self.sized = sized_name(schema.entries())
        self.keys = [key for each in self.features for key in each.keys()]  # noqa: SIM118
        self._image = next((each for each in self.features if each.is_image), None)
        # An image is checked last: it costs most, and needs the values that lie on it.
        self._in_order = sorted(
            self.features, key=lambda f: (f.is_image, not (f.is_image or f.entry.is_target))
        )

    def check(self, examples: Sequence[Example], problems: list[Problem]) -> Checked:
        """Checks and repairs examples, adding to `problems`."""
        ids, groups, kept = [], [], []
        left_out: LeftOut = {}
        names = {feature.name for feature in self.features}
        for example in examples:
            values: Example = {}
            known, feature = len(problems), None
            try:
                if not names <= example.keys():
                    absent = next(each for each in self.features if each.name not in example)
                    raise missing_key(example, absent.name, self.keys)
                for feature in self._in_order:
                    values[feature.name] = feature.check(example, values, problems)
            except Unusable as fault:
                # What was repaired in an example that is left out no longer matters.
                problems[known:] = [self._problem(example, values, feature, fault)]
                left_out |= fault.files
            else:
                ids.append(example["id"])
                kept.append(values)
                if self.has_groups:
                    groups.append(example[GROUP])
        columns, digests, sketches = {}, [], []
        for each in self.features:
            own = [values[each.name] for values in kept]
            with naming(each.entry):
                columns[each.name] = each.collect(own)
            if not each.entry.is_target:
                digests.append(np.fromiter(each.digests(own), np.uint64, len(own)))
                seen = *columns[each.name][:2], digests[-1]
                sketches += [likeness.sketch(*seen) for likeness in each.fitted_class.likenesses]
        return Checked(ids, groups, _joined(digests), columns, left_out, sketches)

    def _problem(
        self, example: Example, values: Example, culprit: Feature | None, fault: Unusable
    ) -> Problem:
        # An image's file is the best place to send the user to.
        guide = culprit if culprit and culprit.is_image else self._image or self.features[0]
        message = culprit.explain(example, fault) if culprit else fault.message
        label = self.leader.label_of(example, values) if self.leader else None
        return Problem(guide.place_of(example), fault.kind, message, label=label)


def _joined(digests: list[np.ndarray]) -> np.ndarray:
    if len(digests) == 1:
        return digests[0]
    rows = np.column_stack(digests)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(rows))
