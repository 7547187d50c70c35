"""The keypoints of COCO files, in which each category names its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from kerasrec.core import slashed
from kerasrec.core.errors import brief
from kerasrec.datasets.annotation_files import as_number
from kerasrec.features import keypoints

_Entry = dict[str, Any]


class Keypoints:
    """Gives each name one place, so that categories with other keypoints share one array.

    Attributes:
        names: Those of all the categories, in the order in which they are first listed.
        tell_pairs: Whether the names of each category with objects tell left from right.
    """

    def __init__(self, files: Mapping[str, _Entry], key_of: Callable[[Any], str]) -> None:
        self._key_of = key_of
        own = {
            (path, key_of(each.get("id"))): _numbered(each["keypoints"])
            for path, content in files.items()
            for each in content["categories"]
            if isinstance(each.get("keypoints"), list) and each["keypoints"]
        }
        counts, used = defaultdict(list), set()
        for path, content in files.items():
            for entry in content["annotations"]:
                if entry.get("keypoints"):
                    category = path, key_of(entry.get("category_id"))
                    used.add(category)
                    if category not in own and (numbers := _flat(entry["keypoints"])).any():
                        counts[category].append(len(numbers) // 3)
        # Exporters often name the keypoints only in the first file, or for the first category.
        lists = {tuple(names) for names in own.values()}
        for category, each in counts.items():
            count = keypoints.commonest(each)
            alike = [names for names in lists if len(names) == count]
            own[category] = [*alike[0]] if len(alike) == 1 else keypoints.placeholders(count)
        self.names = [*dict.fromkeys(name for names in own.values() for name in names)]
        in_use = {tuple(names) for category, names in own.items() if category in used}
        self.tell_pairs = all(map(keypoints.mirror_order, in_use))
        places = {name: place for place, name in enumerate(self.names)}
        self._places = {key: [places[name] for name in names] for key, names in own.items()}

    def of(self, path: str, entry: _Entry) -> np.ndarray | None:
        """An annotation's `[K, 3]`, if it has any. Raises `ValueError` with cause and remedy."""
        given = entry.get("keypoints")
        if not given or not (numbers := _flat(given)).any():
            return None
        places = self._places[path, self._key_of(entry.get("category_id"))]
        if not places or len(numbers) != 3 * len(places):
            raise ValueError(
                f"its keypoints are {brief(given)}, and its category's {len(places)} take "
                f"{3 * len(places)} numbers. Give x, y and visibility for each."
            )
        points = np.zeros((len(self.names), 3))
        points[places] = numbers.reshape(-1, 3)
        return points


def file_beside(path: str) -> str:
    """Where the official download keeps the keypoints of an instances file's people."""
    folder, name = os.path.split(path)
    return slashed.join(folder, name.replace("instances", "person_keypoints", 1))


def copy_keypoints(source: _Entry, target: _Entry, key_of: Callable[[Any], str]) -> int:
    """Gives keypoints to the target's objects of the same image, class and box.

    Ids are no evidence, since each file may number its own. Returns how many found no object.
    """

    def identities(content: _Entry) -> Iterable[tuple[tuple[Any, ...], _Entry]]:
        images = {key_of(e.get("id")): str(e.get("file_name")) for e in content["images"]}
        names = {key_of(e.get("id")): str(e.get("name")) for e in content["categories"]}
        for entry in content["annotations"]:
            name = names.get(key_of(entry.get("category_id")))
            if name in named:
                box = _flat(entry.get("bbox")).round(1).tolist()
                yield (images.get(key_of(entry.get("image_id"))), name, *box), entry

    named = {str(each.get("name")): each.get("keypoints") for each in source["categories"]}
    for category in target["categories"]:
        category["keypoints"] = category.get("keypoints") or named.get(str(category.get("name")))
    waiting = defaultdict(list)
    for identity, entry in identities(source):
        waiting[identity].append(entry.get("keypoints"))
    for identity, entry in identities(target):
        if waiting.get(identity):
            points = waiting[identity].pop(0)
            entry["keypoints"] = entry.get("keypoints") or points
    return sum(bool(each and _flat(each).any()) for left in waiting.values() for each in left)


def _flat(values: Any) -> np.ndarray:
    """What is no number becomes NaN, which the checks then report."""
    try:
        return np.array(values, float).ravel()
    except (TypeError, ValueError, OverflowError):
        return np.array([*map(as_number, values if isinstance(values, list) else [None])])


def _numbered(given: list[Any]) -> list[str]:
    """The names, with a number after any that is repeated."""
    names, seen = [], Counter[str]()
    for name in (str(each).strip() for each in given):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
