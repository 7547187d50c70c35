"""The files that describe a YOLO dataset: data.yaml and Darknet's .data."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from kerasrec.core import files, paths
from kerasrec.core.errors import brief, listed
from kerasrec.core.paths import Listing, stem
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.yaml_files import read_yaml
from kerasrec.datasets.annotation_files import Unreadable, numbered_lines, preview
from kerasrec.datasets.formats.yolo.locating import locate
from kerasrec.datasets.formats.yolo.names import placeholders, read_names
from kerasrec.datasets.formats.yolo.pose import Pose, described_pose
from kerasrec.features.labels import MOST_CLASSES

_USUAL_STEMS = ("data", "dataset", "obj")
_YAML = (".yaml", ".yml")
_DEEPEST_DESCRIPTION = 2


class Description(NamedTuple):
    """What data.yaml or obj.data says. `folders` are those that its paths may start from."""

    sources: list[str]
    splits: dict[str, list[str]]
    folders: list[str]
    names: list[str] | None = None
    pose: Pose | None = None
    has_download: bool = False


def nearest(listing: Listing) -> list[str]:
    """Returns the description files that are nearest the top."""
    near = [n for n in listing.with_suffix(*_YAML, ".data") if n.count("/") <= _DEEPEST_DESCRIPTION]
    found = [name for name in near[:100] if is_description(listing.full(name))]
    ranks = {
        name: (name.count("/"), not name.lower().endswith(_YAML), stem(name) not in _USUAL_STEMS)
        for name in found
    }
    return [listing.full(name) for name in found if ranks[name] == min(ranks.values())]


def is_description(path: str) -> bool:
    text = preview(path, 1 << 15).lower()
    if not path.lower().endswith(_YAML):
        return bool(re.search(r"(?m)^\s*train\s*=", text) and re.search(r"names\s*=", text))
    keys = set(re.findall(r"""(?:^|[\r\n{,])[ \t]*["']?(\w+)["']?[ \t]*:""", text))
    # A model's definition has `nc` too, and a kerasrec config may name splits.
    return bool(keys & {"names", "nc"}) and not keys & {"backbone", "builder", "dataset_info"}


def describe(path: str) -> Description:
    folder = os.path.dirname(path)
    if not path.lower().endswith(_YAML):
        pairs = (line.partition("=") for _, line in numbered_lines(path))
        settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
        folders = [folder, os.path.dirname(folder)]
        names = locate(settings.get("names", ""), folders)
        if names is None:
            cause = f"`names` is {brief(settings.get('names'))}, which was not found. Correct it."
            raise Unreadable(path, cause)
        checked = _counted(path, read_names(names), settings.get("classes"))
        return Description([path, names], _splits(path, settings), folders, checked)

    content = read_yaml(path)
    if not isinstance(content, Mapping):
        raise Unreadable(path, "it is not lines of `key: value`. Give `train`, `val` and `names`.")
    settings = {str(key).strip().lower(): value for key, value in content.items()}
    root = str(settings.get("path") or ".")
    folders = [*filter(None, [locate(root, [folder])]), folder]
    splits = _splits(path, settings)
    if "roboflow" in settings:
        # Its "../train" means the folder beside the file, whatever lies above.
        splits = {name: [e.removeprefix("../") for e in group] for name, group in splits.items()}
    # Only then, lest a split that is missing be taken from a neighbouring dataset.
    if not all(locate(entry, folders) for entry in splits.get(TRAIN, ())):
        folders += [os.path.dirname(folder), paths.absolute(root)]
    return Description(
        [path],
        splits,
        list(dict.fromkeys(folders)),
        _counted(path, _names(path, content), settings.get("nc")),
        described_pose(settings) if settings.get("kpt_shape") else None,
        bool(settings.get("download")),
    )


def _splits(path: str, settings: Mapping[str, Any]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for key, value in settings.items():
        if (split := usual_split(key)) and value:
            group = value if isinstance(value, list) else [value]
            if not all(isinstance(each, str | int) for each in group):
                raise Unreadable(path, f"`{key}` is {brief(value)}. Give a path or a list of them.")
            splits.setdefault(split, []).extend(str(each).strip() for each in group)
    return splits


def _names(path: str, content: Mapping[Any, Any]) -> list[str] | None:
    key = next((key for key in content if str(key).strip().lower() == "names"), None)
    if content.get(key) is None:
        return None
    # As they are spelt: road signs 1.1 and 1.10 are two classes, and `null` is a name.
    value = yaml.load(files.read_bytes(path), yaml.BaseLoader).get(key, content[key])
    if isinstance(value, Mapping):
        by_id = {str(key): name for key, name in value.items()}
        if by_id.keys() != set(map(str, range(len(by_id)))):
            cause = f"the ids in `names` are {listed(value)}. Number them from 0 with no gap."
            raise Unreadable(path, cause)
        value = [by_id[str(number)] for number in range(len(by_id))]
    if not isinstance(value, list) or not all(name and isinstance(name, str) for name in value):
        raise Unreadable(path, f"`names` is {brief(value)}. Give a list of names in quotes.")
    return value


def _counted(path: str, names: list[str] | None, given: Any) -> list[str] | None:
    if given is None:
        return names or None
    if not re.fullmatch(r"[0-9]{1,7}(\.0)?", str(given)) or float(given) > MOST_CLASSES:
        cause = f"the class count is {brief(given)}. Give a number up to {MOST_CLASSES:,}."
        raise Unreadable(path, cause)
    count = int(float(given))
    if names and len(names) != count:
        cause = f"it gives {count} classes and {len(names)} names. Make them agree."
        raise Unreadable(path, cause)
    return names or placeholders(count) or None
