"""What the names of features say: the split that they carry, and whether they hold answers."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from kerasrec.core.errors import listed
from kerasrec.core.splits import VALIDATION, usual_split
from kerasrec.records.features import Features

_SPLIT = r"(train(?:ing)?|val(?:id(?:ation)?)?|dev|eval|test(?:ing)?)"
_CARRIER = re.compile(rf"{_SPLIT}[/_.-](.+)|(.+)[/_.-]{_SPLIT}", re.I)
_ANSWERS = {
    "masks": r"(?<!attention )(?<!input )(?<!padding )masks?|seg|segmentations?",
    "boxes": r"b?box(es)?|xmins?|ground truth",
    "labels": r"labels?|class(es)?|categor(y|ies)|targets?|tags",
}
# These describe the labels or the input, and are no answers themselves.
_DESCRIPTION = re.compile(r"\b(num|count|format|shape|height|width|len|length|path|weights?)\b")


# The names of two texts that make a pair, in their order.
_PAIR = re.compile(
    r"(.+?)[_ ]?(1 \1[_ ]?2|_a \1_b|A \1B)|premise hypothesis|text text_pair|"
    r"(question|query) (sentence|passage|answer|context|document)"
)


def pair_among(keys: Sequence[str]) -> list[str]:
    """The one pair of texts that these names of features make, in order, or none."""
    found = [[a, b] for a, b in itertools.permutations(keys[:50], 2) if _PAIR.fullmatch(f"{a} {b}")]
    return found[0] if len(found) == 1 else []


@functools.lru_cache(4096)
def carried_split(key: str) -> tuple[str | None, str]:
    """Parts a name such as "train/image" or "image_val" into its split and the rest."""
    if found := _CARRIER.fullmatch(key):
        return usual_split(found[1] or found[4]) or VALIDATION, found[2] or found[3]
    return None, key


def split_carried_by(keys: Iterable[str]) -> str | None:
    """The split that at least two of a record's features carry, if they agree."""
    splits = [split for split, _ in map(carried_split, keys) if split]
    return splits[0] if len(splits) > 1 and len(set(splits)) == 1 else None


class Spellings:
    """Gives a feature one name in all splits: the one that it has first in the sample."""

    def __init__(self, sample: Sequence[Features]) -> None:
        self._first: dict[str, str] = {}
        for key in dict.fromkeys(key for features in sample for key in features):
            self._first.setdefault(carried_split(key)[1], key)
        # "label" and "val_label" in one record are two features.
        for features in sample:
            rests = [carried_split(key)[1] for key in features]
            for rest in {rest for rest in rests if rests.count(rest) > 1}:
                self._first.pop(rest, None)
        self._usual = set(self._first.values())

    def of(self, key: str) -> str:
        return self._first.get(carried_split(key)[1], key)

    def unify(self, features: Features) -> None:
        for key in features.keys() - self._usual:
            if self.of(key) not in features:
                features[self.of(key)] = features.pop(key)


def answer_in(key: str) -> str | None:
    """Whether a feature is named as "labels", "boxes" or "masks" are."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", key).lower()
    kinds = (kind for kind, names in _ANSWERS.items() if re.search(rf"\b({names})\b", words))
    return None if _DESCRIPTION.search(words) else next(kinds, None)


def unread_answers(keys: Sequence[str]) -> str:
    """The message of the notice about features that `answer_in` knows and that were not read."""
    kinds = sorted({answer_in(key) or "labels" for key in keys})
    message = f"{listed(keys)} may hold {' or '.join(kinds)}, and went unread."
    if "masks" in kinds:
        message += ' Pass task="segmentation" to read the masks.'
    return f"{message} Name the label with `feature_keys` to confirm it or to choose another."


def account_of(roles: dict[str, str], unread: Sequence[str]) -> list[str]:
    """The sentences of `how_read` about features."""
    used = ", ".join(f"{key!r} as the {role.replace('_', ' ')}" for role, key in roles.items())
    rest = [f"These features were not read: {listed(unread)}."] if unread else []
    return [f"It read the features {used}.", *rest]
