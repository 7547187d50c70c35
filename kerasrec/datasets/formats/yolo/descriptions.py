"""The files that describe a YOLO dataset: data.yaml, Darknet's .data, names and image lists."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from kerasrec.core import files, paths
from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.paths import Listing, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.core.yaml_files import read_yaml
from kerasrec.datasets.annotation_files import Unreadable, numbered_lines, preview
from kerasrec.features.labels import MOST_CLASSES

NAMES_FILES = ("classes.txt", "_darknet.labels", "_classes.txt", "labels.txt", "names.txt")
_USUAL_STEMS = ("data", "dataset", "obj")
_YAML = (".yaml", ".yml")
_DEEPEST_DESCRIPTION = 2


class Description(NamedTuple):
    """What data.yaml or obj.data says. `folders` are those that its paths may start from."""

    sources: list[str]
    splits: dict[str, list[str]]
    folders: list[str]
    names: list[str] | None = None
    has_keypoints: bool = False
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
        bool(settings.get("kpt_shape")),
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
    return names or [f"class_{number}" for number in range(count)] or None


def read_names(path: str) -> list[str]:
    lines = numbered_lines(path, comments=False)
    if lines and lines[-1][0] - lines[0][0] >= len(lines):
        cause = "a blank line lies between the names, so their ids are unclear. Remove or fill it."
        raise Unreadable(path, cause)
    return [line for _, line in lines]


def names_files(folders: Iterable[str]) -> list[str]:
    """Returns the files of class names in these folders."""
    return [
        os.path.join(folder, name)
        for folder in dict.fromkeys(folders)
        for name in files.children(folder)
        if name.lower() in NAMES_FILES or (name.endswith(".names") and not paths.is_hidden(name))
    ]


def one_list_of_names(found: Mapping[str, Sequence[str]]) -> list[str] | None:
    """Returns the longest list, if the rest agree with it: labelImg adds names as they are met."""
    longest = max(found, key=lambda path: len(found[path]), default=None)
    if longest is None:
        return None
    for path, names in found.items():
        if list(names) != list(found[longest][: len(names)]):
            raise OptionError(
                f"{path} and {longest} give different class names. Pass the right ones as "
                "class_names=, or load the datasets one at a time."
            )
    return list(found[longest]) or None


def is_image_list(path: str) -> bool:
    first = preview(path).splitlines()[:1]
    return bool(first) and has_image_suffix(first[0].strip())


def listed_images(path: str, folders: Sequence[str]) -> Iterator[tuple[int, str, str | None]]:
    """Yields each line's number and text, and its image if that is found."""
    own = os.path.dirname(path)
    folders = list(dict.fromkeys([own, *folders, os.path.dirname(own)]))
    for number, line in numbered_lines(path):
        yield number, line, locate(line, folders) if has_image_suffix(line) else None


def locate(given: str, folders: Sequence[str]) -> str | None:
    """Finds a path that may have been written on another machine, by the longest end of it."""
    for ending in _endings(given.replace("\\", "/")) if given else ():
        for folder in folders:
            if files.exists(path := paths.absolute(_joined(folder, ending))):
                return path
    return None


def _endings(path: str) -> Iterator[str]:
    yield path
    own = steps(path)
    # Without its split's name, "valid/images" could be taken for another split's folder.
    last = max(
        (i for i, step in enumerate(own) if split_of(step, whole=True)), default=len(own) - 1
    )
    yield from ("/".join(own[first:]) for first in range(last + 1))


def _joined(folder: str, path: str) -> str:
    if files.is_remote(path) and not files.is_remote(folder):
        # A local dataset's files never make kerasrec reach for an address.
        return os.path.join(folder, *steps(path))
    return folder if path == "." else os.path.join(folder, path.removeprefix("./"))
