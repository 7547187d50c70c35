"""Which files of a folder hold which config and which split."""

import glob
import json
import os
import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from kerasrec.core import files, text_files, yaml_files
from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TEST, TRAIN, split_of, usual_split
from kerasrec.datasets.formats.tables import table_files

DEFAULT = "default"
_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)", re.I)
_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}[^/]*")
_EVAL = re.compile(r"(?<![a-z])eval(uation)?(?![a-z])", re.I)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\n---", re.S)
_TEXTS = (".csv", ".tsv", ".json", ".jsonl")
_DATA_SUFFIXES = (*_TEXTS, *(f"{suffix}.gz" for suffix in _TEXTS), ".parquet", ".arrow")
_COMPANION = re.compile(r"(.*/)?(state|dataset_(infos?|dict)|id2label|label2id)\.json")

# The names of each split's files.
Splits = dict[str, list[str]]


class Layout(NamedTuple):
    """What a folder holds.

    Attributes:
        default: The config that the card marks so, or the only one.
        features: By config, the features that the card lists.
        is_stated: Whether a card or a `state.json` lists the files.
    """

    configs: dict[str, Splits]
    default: str | None
    features: dict[str, Any]
    is_stated: bool


def is_metadata(name: str) -> bool:
    return bool(_METADATA.fullmatch(name))


def is_companion(name: str) -> bool:
    return bool(_COMPANION.fullmatch(name))


def layout_of(listing: Listing) -> Layout:
    if not listing.is_folder:
        return Layout({DEFAULT: {TRAIN: listing.names}}, DEFAULT, {}, False)
    card = card_of(listing)
    entries = [each for each in _as_list(card.get("configs")) if isinstance(each, dict)]
    names = data_names(listing)
    stated = _saved(listing) or {
        str(each.get("config_name", DEFAULT)): found
        for each in entries
        if (found := _of_entry(each, names))
    }
    configs = stated or _by_names(names)
    marked = [str(each.get("config_name")) for each in entries if each.get("default") is True]
    defaults = [*configs] if len(configs) == 1 else [*marked, DEFAULT]
    features = {
        str(each.get("config_name", DEFAULT)): each.get("features")
        for each in _as_list(card.get("dataset_info"))
        if isinstance(each, dict)
    }
    return Layout(
        configs, next((n for n in defaults if n in configs), None), features, bool(stated)
    )


def data_names(listing: Listing) -> list[str]:
    """The tables. With images or metadata beside them, only the metadata."""
    names = [
        name
        for name in listing.with_suffix(*_DATA_SUFFIXES)
        if not table_files.is_not_data(name) and not is_companion(name)
    ]
    packed = [n for n in names if n.lower().endswith((".parquet", ".arrow")) and not is_metadata(n)]
    metadata = [*filter(is_metadata, names)]
    is_sharded = any(_SHARD.fullmatch(posixpath.basename(name)) for name in packed)
    return names if "README.md" in listing.names and is_sharded else metadata or packed or names


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def card_of(listing: Listing) -> dict[str, Any]:
    if "README.md" not in listing.names:
        return {}
    path = listing.full("README.md")
    with files.open_binary(path) as file:
        found = _FRONT_MATTER.match(text_files.preview(file.read(yaml_files.LARGEST_FILE)))
    if not found or not re.search(r"^(configs|dataset_info):", found[1], re.M):
        return {}
    card = yaml_files.parse_yaml(f"\n{found[1]}", path)
    return card if isinstance(card, dict) else {}


def _of_entry(entry: dict[str, Any], names: list[str]) -> Splits:
    """The files of one config of a card. A copy of a repository may have only some configs."""
    folder = posixpath.normpath(str(entry.get("data_dir") or "."))
    given = entry.get("data_files")
    if not given:
        return _by_split(n for n in names if folder == "." or n.startswith(f"{folder}/"))
    if isinstance(given, dict):
        given = [{"split": split, "path": path} for split, path in given.items()]
    found: Splits = {}
    for each in _as_list(given):
        split, own = (each.get("split"), each.get("path")) if type(each) is dict else (TRAIN, each)
        patterns = [_pattern(posixpath.join(folder, str(path))) for path in _as_list(own)]
        matches = [name for name in names if any(p.fullmatch(name) for p in patterns)]
        found.setdefault(_split_name(str(split)), []).extend(matches)
    return found if any(found.values()) else {}


def _pattern(path: str) -> re.Pattern[str]:
    """Only `**` crosses folders."""
    signs = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.split(
        r"(\*\*/?|\*|\?|\[\w-?\w*\])", re.sub(r"\*{3,}", "**", posixpath.normpath(path))
    )
    if sum(map(glob.has_magic, pieces)) > 8:
        raise DataError(f"The card's pattern {path!r} is past the limit of 8 wildcards.")
    spelt = (signs.get(each, each) if n % 2 else re.escape(each) for n, each in enumerate(pieces))
    try:
        return re.compile("".join(spelt))
    except re.error as error:
        raise DataError(f"The card's pattern {path!r} is faulty: {error}. Correct it.") from None


def _saved(listing: Listing) -> dict[str, Splits]:
    """The folders of `save_to_disk`, whose `state.json` tells the shards from cached results."""
    with_arrow = {posixpath.dirname(name) for name in listing.with_suffix(".arrow")}
    present, configs = {*listing.names}, dict[str, Splits]()
    for state in listing.with_suffix("state.json"):
        folder, base = posixpath.split(state)
        is_saved = folder in with_arrow or posixpath.join(folder, "dataset_info.json") in present
        if base != "state.json" or not is_saved:
            continue
        shards = _listed(listing.full(state), "_data_files", "filename")
        shards = [posixpath.join(folder, name) for name in shards]
        if missing := [name for name in shards if name not in present]:
            raise DataError(f"{listing.full(state)} lists {listed(missing, 3)}. Restore them.")
        above, own = posixpath.split(folder)
        is_split = posixpath.join(above, "dataset_dict.json") in present or usual_split(own)
        config, split = (above, _split_name(own)) if own and is_split else (folder, TRAIN)
        configs.setdefault(config or DEFAULT, {}).setdefault(split, []).extend(shards)
    for name in listing.with_suffix("dataset_dict.json"):
        found = configs.get(posixpath.dirname(name) or DEFAULT, {})
        for split in _listed(listing.full(name), "splits"):
            # A split with no files is then reported.
            found.setdefault(_split_name(split), [])
    return configs


def _listed(path: str, key: str, inner: str | None = None) -> list[str]:
    try:
        items = json.loads(files.read_bytes(path))[key]
        return [str(each[inner] if inner else each) for each in items]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise DataError(f"{path} does not list {key!r}. Save the dataset again.") from None


def _by_names(names: list[str]) -> dict[str, Splits]:
    """Folders that each have their own splits are configs, as in `en/train-00000-of-00001`."""
    configs: dict[str, list[str]] = {}
    for name in names:
        *folders, base = name.split("/")
        own = []
        for folder in folders:
            if _named_split(folder):
                break
            own.append(folder)
        has_split = len(own) < len(folders) or _named_split(base) or _SHARD.fullmatch(base)
        config = "/".join(each for each in own if each != "data") if has_split else ""
        configs.setdefault(config or DEFAULT, []).append(name)
    return {config: _by_split(own) for config, own in configs.items()}


def _by_split(names: Iterable[str]) -> Splits:
    found: dict[str | None, list[str]] = {}
    for name in names:
        *folders, base = name.split("/")
        shard = _SHARD.fullmatch(base)
        in_folder = next(filter(None, map(_named_split, folders)), None)
        is_named = shard and shard[1] != "data" and not in_folder
        split = _split_name(shard[1]) if shard and is_named else in_folder or _named_split(base)
        found.setdefault(split, []).append(name)
    # Beside files that are named for splits, the others are left for the accounting to report.
    named = {split: own for split, own in found.items() if split}
    if len(found) == 1:
        return {TRAIN: found.popitem()[1]}
    return named if TRAIN in named or None not in found else {TRAIN: found[None], **named}


def _named_split(name: str) -> str | None:
    return split_of(os.path.splitext(name)[0]) or (TEST if _EVAL.search(name) else None)


def _split_name(name: str) -> str:
    return usual_split(name) or re.sub(r"\W+", "_", name, flags=re.ASCII)[:64] or TRAIN
