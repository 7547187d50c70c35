"""The names of class ids: in a schema, in a dataset's card, or in `id2label.json`."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from kerasrec.core import files
from kerasrec.core.errors import DataError
from kerasrec.features.labels import MOST_CLASSES

ID_FILE = "id2label.json"
# The names of a column's ids under the key None, and those of each field of its structs.
Names = dict[tuple[str, str | None], list[str]]

# What wraps the feature of a list's items, in a schema and in a card.
_WRAPPERS = ("feature", "sequence", "list", "large_list", "struct", "dtype", "class_label")
_DEEPEST = 8


def in_schema(metadata: Mapping[bytes, bytes] | None) -> Names:
    with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
        return in_features(json.loads((metadata or {})[b"huggingface"])["info"]["features"])
    return {}


def in_features(features: Any) -> Names:
    found: Names = {}
    for column, feature in _fields(features).items():
        inner = _unwrapped(feature)
        own = {None: inner} | {key: _unwrapped(each) for key, each in _fields(inner).items()}
        for key, each in own.items():
            if isinstance(each, dict) and (names := in_order(each.get("names"))):
                found[column, key] = names
    return found


def in_id_file(path: str) -> list[str]:
    try:
        names = in_order(json.loads(files.read_bytes(path)))
    except (ValueError, RecursionError):
        names = []
    if not names:
        raise DataError(f'{path} is not as {{"0": "road", "1": "car"}}. Correct or remove it.')
    return names


def _fields(feature: Any) -> dict[Any, Any]:
    """A schema has a dict of fields, and a card has a list of them."""
    if isinstance(feature, list):
        return {str(each.get("name")): each for each in feature if isinstance(each, dict)}
    return feature if isinstance(feature, dict) else {}


def _unwrapped(feature: Any) -> Any:
    for _ in range(_DEEPEST):
        if isinstance(feature, list) and len(feature) == 1:
            # A list of one feature, unless that is a card's only field.
            is_field = isinstance(feature[0], dict) and isinstance(feature[0].get("name"), str)
            feature = feature if is_field else feature[0]
        elif isinstance(feature, dict):
            inner = (feature[key] for key in _WRAPPERS if isinstance(feature.get(key), dict | list))
            feature = next(inner, feature)
    return feature


def in_order(names: Any) -> list[str]:
    if isinstance(names, dict) and all(str(key).isdecimal() for key in names):
        by_id = {int(key): name for key, name in names.items() if int(key) < MOST_CLASSES}
        names = [by_id.get(number, number) for number in range(max(by_id, default=-1) + 1)]
    if not isinstance(names, list) or any(isinstance(name, dict | list) for name in names):
        return []
    # ImageNet has two classes called "crane".
    seen: Counter[str] = Counter()
    found = []
    for number, name in enumerate(map(str, names)):
        found.append(f"{name} ({number})" if seen[name] else name)
        seen[name] += 1
    return found
