"""YAML configs: the keywords of `load`, as data."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import pydantic

from kerasrec.augment.specs import parse_steps
from kerasrec.core import files, paths, registry, slashed
from kerasrec.core.config_origin import ConfigOrigin
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.pipeline_options import PipelineOptions, Preset, pipeline_names
from kerasrec.core.splits import split_name
from kerasrec.core.validation import validated
from kerasrec.core.yaml_files import read_yaml
from kerasrec.core.yaml_options import OF_NAMES, Blank, read_options
from kerasrec.interop.warning_place import once_for, warn

SUFFIXES = (".yaml", ".yml")
# Source options that may name a file.
FILE_OPTIONS = (
    "data_dir",
    "class_names",
    "classes",
    "exclude",
    "images",
    "label_map",
    "like",
    "pipeline_config",
)
MOST_PARTS, DEEPEST_COMBINATION = 256, 8
_FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}


@dataclasses.dataclass(frozen=True)
class Config:
    """A config, or one entry of its `combine`, whose own entries are then `parts`."""

    builder: str | None
    source_options: dict[str, Any]
    preset: Preset
    origin: ConfigOrigin
    parts: "Sequence[Config]" = ()


def find_config(name: str) -> str | None:
    """NAME.yaml in ./configs or in a folder on KERASREC_CONFIG_PATH."""
    candidates = (slashed.join(f, name + suffix) for f in config_folders() for suffix in SUFFIXES)
    return next(filter(os.path.isfile, candidates), None)


def config_names() -> list[str]:
    found = [name for folder in config_folders() for name in files.children(folder)]
    return [os.path.splitext(name)[0] for name in found if name.endswith(SUFFIXES)]


def config_folders() -> list[str]:
    return ["configs", *filter(None, os.environ.get("KERASREC_CONFIG_PATH", "").split(os.pathsep))]


def is_config(path: str) -> bool:
    """Whether this is a YAML file other than the data.yaml of a YOLO dataset."""
    if not path.lower().endswith(SUFFIXES) or not os.path.isfile(path):
        return False
    content = read_yaml(path)
    keys = {str(key).lower() for key in content} if isinstance(content, Mapping) else set()
    return "builder" in keys or not keys & {"names", "nc"}


def read_config(path: str) -> Config:
    return _read_file(path, (), itertools.count(1))


def _read_file(path: str, within: tuple[str, ...], counter: Iterator[int]) -> Config:
    # A user's builder may have a `classes` of its own, which means what it likes.
    content = read_options(path, OF_NAMES - declared_options(path).keys())
    return _config_of(content, path, path, (*within, slashed.realpath(path)), counter)


def _config_of(
    content: Any, path: str, place: str, within: tuple[str, ...], counter: Iterator[int]
) -> Config:
    """`within` has the file of each config or entry around this one. `counter` counts all parts."""
    declared = _declared_by(content)
    with naming(place):
        options = _mapping(content, "A config")
        options |= {key: None for key, value in options.items() if value == "None"}
        for key in options.keys() & {"builder", "path", "split", "per_split"}:
            options[key] = None if isinstance(options[key], Blank) else options[key]
        for key in sorted(options.keys() & {"builder", "path"}):
            with naming(key):
                refuse_python_file(options[key])
        values = {key: value for key, value in options.items() if key != "builder"}
        builder, split = options.pop("builder", None), options.pop("split", None)
        parts = []
        if "combine" in options and "combine" not in declared:
            if builder is not None or "path" in options:
                raise OptionError(
                    "`combine` lists the sources, so `builder` and `path` go in its entries."
                )
            entries = options.pop("combine")
            parts = _parts([] if isinstance(entries, Blank) else entries, path, within, counter)
            del values["combine"]
        elif not isinstance(builder, str) and (builder is not None or "path" not in options):
            raise OptionError(
                "A config needs `builder`, a builder's name, or a `path` whose layout can be "
                f"recognised, or `combine`. Its keys are {brief(list(content), 200)}."
            )
        if not all(
            isinstance(n, str) for n in (split if isinstance(split, list) else [split or ""])
        ):
            raise OptionError(f"`split` is a name, a slice or a list. Received: {brief(split)}.")
        per_split = {}
        for name, own in _mapping(options.pop("per_split", None) or {}, "`per_split`").items():
            with naming(f"per_split.{name}"):
                own = _mapping({} if own is None else own, "It")
                per_split[split_name(name)] = _pipeline_options(own)
            values |= {f"per_split.{name}.{key}": value for key, value in own.items()}
        values.pop("per_split", None)
        shared = {key: options.pop(key) for key in pipeline_names(declared) if key in options}
        preset = Preset(_pipeline_options(shared), per_split, split)

    folder = os.path.dirname(slashed.abspath(path))
    file_options = {*FILE_OPTIONS} - ({*OF_NAMES, "like"} & declared.keys())
    file_options |= {n for n, hint in declared.items() if Path in (hint, *get_args(hint))}
    lists_too = {"path", "split_lists"}
    lists_too |= {"images", "masks"} if builder in (None, "image_masks") else set()
    for key, value in options.items():
        if key in lists_too or (key in file_options and isinstance(value, str)):
            options[key] = _relative_to(folder, value)
    local_tokenizer = slashed.join(folder, str(options.get("tokenizer")).removeprefix("hf:"))
    if str(options.get("tokenizer")).startswith("hf:") and os.path.exists(local_tokenizer):
        options["tokenizer"] = f"hf:{local_tokenizer}"
    return Config(builder, options, preset, ConfigOrigin(place, values | options), parts)


def _parts(
    entries: Any, path: str, within: tuple[str, ...], counter: Iterator[int]
) -> list[Config]:
    if not isinstance(entries, list) or not entries:
        raise OptionError(
            "`combine` must be a list, each entry a path, a name, another config, or lines of "
            f"`key: value`. Received: {brief(entries)}."
        )
    parts, folder = [], os.path.dirname(slashed.abspath(path))
    for number, entry in enumerate(entries, 1):
        if next(counter) > MOST_PARTS or len(within) > DEEPEST_COMBINATION:
            raise OptionError(
                f"A combination may have {MOST_PARTS:,} parts and nest {DEEPEST_COMBINATION} deep, "
                "and this goes past that. Combine fewer."
            )
        place = f"combine, entry {number}"
        if not isinstance(entry, Mapping):
            with naming(place):
                entry = _entry_named(entry, folder)
        if isinstance(entry, str) and slashed.realpath(entry) in within:
            raise OptionError(f"{place}: {entry} would be a part of itself. Remove this entry.")
        if isinstance(entry, str):
            parts.append(_read_file(entry, within, counter))
            continue
        part = _config_of(entry, path, place, (*within, within[-1]), counter)
        if part.preset != Preset():
            raise OptionError(
                f"{place}: a part takes source options only. Move its pipeline options and `split` "
                "up beside `combine`."
            )
        parts.append(part)
    return parts


def _entry_named(entry: Any, folder: str) -> str | dict[str, Any]:
    """The path of another config, or the lines that a bare path or name stands for."""
    if isinstance(entry, bool) or not isinstance(entry, str | int | list):
        raise OptionError(f"{brief(entry)} names no source. Give a path or a name.")
    if isinstance(entry, str) and not files.is_remote(entry):
        path = paths.absolute(entry, folder)
        if not files.exists(path) and (registry.find(entry) or entry.startswith("tfds:")):
            return {"builder": entry}
        found = path if files.exists(path) else find_config(entry)
        if found and is_config(found):
            return found
    return {"path": entry}


def python_file(source: object) -> tuple[str, str] | None:
    """The file and the name in "reviews.py:Reviews". The name is "" if none is given."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    found = re.fullmatch(r"(.+\.py)(?::([^/]*))?", text)
    is_data = found and (os.path.isdir(found[1]) or (found[2] and os.path.exists(text)))
    return (found[1], found[2] or "") if found and not is_data else None


def refuse_python_file(source: object) -> None:
    if found := python_file(source):
        module, name = Path(found[0]).stem, found[1] if found[1].isidentifier() else "YourBuilder"
        raise OptionError(
            f"{source} is Python code, which neither `load` nor a config runs. Import the builder "
            f"yourself: `from {module} import {name}`, and then `kerasrec.load({name})`. Once it "
            "is imported, a config can give its `name` as `builder`. On the command line, "
            f"`kerasrec info {source}` reads it."
        )


def without_blanks(options: Mapping[str, Any], model: type[pydantic.BaseModel]) -> dict[str, Any]:
    """A blank is null, as YAML has it, for an option that takes null. Otherwise it is left out."""
    filled = dict(options)
    for key, value in options.items():
        if not isinstance(value, Blank):
            continue
        filled[key], field = None, model.model_fields.get(key)
        if field and not _takes_null(model, key):
            del filled[key]
        elif field and isinstance(field.default, str | int | float):
            with once_for(value.path):
                warn(
                    f"{value.path}: `{key}` is blank, which means null and not the default, "
                    f"{field.default!r}. Write `{key}: null` if that is meant, or remove the line."
                )
    return filled


def _takes_null(model: type[pydantic.BaseModel], key: str) -> bool:
    try:
        model(**{key: None})
    except pydantic.ValidationError as error:
        return all(fault["loc"][0] != key for fault in error.errors())
    return True


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts a file or key in front of the message of an error."""
    try:
        yield
    except (OptionError, DataError) as error:
        raise type(error)(f"{place}: {error}") from None


def declared_options(path: str) -> dict[str, Any]:
    """The type of each option of the builder that a config names."""
    return _declared_by(read_yaml(path))


def _declared_by(content: Any) -> dict[str, Any]:
    name = content.get("builder") if isinstance(content, Mapping) else None
    found = registry.find(name) if isinstance(name, str) else None
    fields = options_model(found).model_fields if found else {}
    return {key: field.annotation for key, field in fields.items()}


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise OptionError(f"{what} must be lines of `key: value`. Received: {brief(value)}.")
    return {str(key): item for key, item in value.items()}


def _pipeline_options(options: dict[str, Any]) -> dict[str, Any]:
    # No pipeline option takes these words as text, as a class name may.
    options = {k: _FLAG_WORDS.get(str(value).lower(), value) for k, value in options.items()}
    options = without_blanks(options, PipelineOptions)
    validated(PipelineOptions, options)
    steps = {
        key: parse_steps(options[key], key) for key in options.keys() & {"augment", "preprocess"}
    }
    return options | steps


def _relative_to(folder: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _relative_to(folder, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_relative_to(folder, item) for item in value]
    if value is None or value == "" or isinstance(value, Blank):
        return value
    path = paths.absolute(str(value), folder)
    is_one = files.is_remote(path) or "{" in str(value)
    if "," in str(value) and not (is_one or files.exists(path)):
        return ",".join(paths.absolute(part.strip(), folder) for part in str(value).split(","))
    return path
