"""Writes a commented config for the layout found at a path."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from kerasrec import config, loading
from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.core import files, paths, registry, slashed
from kerasrec.core.credentials import public_part
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import OptionError
from kerasrec.core.file_systems import noted
from kerasrec.core.origins import as_unpacked
from kerasrec.features.schema import pipeline_options_of
from kerasrec.preparing.copies import COPY_OPTIONS
from kerasrec.viewing.checking import read_first
from kerasrec.viewing.outputs import output_path, writing
from kerasrec.viewing.wording import one_line

# For each option, a value worth trying and what it does.
_STORING = {
    "validation_split": (0.2, "holds out this share of train, class by class"),
    "class_names": (None, "a list, or a file of one name a line; fixes their order"),
    "on_error": ("warn", "warn leaves out what is unusable; raise stops; skip never stops"),
    "max_side": (1024, "shrinks larger images once, when storing"),
    "tokenizer": ("word", "word, char, hf:NAME, or null for raw strings"),
    "max_tokens": (20000, "the size of the vocabulary"),
    "max_length": (128, "by default, enough for 99% of the train texts"),
}
_SERVING = {
    "batch_size": (32, "examples in a batch"),
    "seed": (0, "fixes the order and the augmentation"),
    "image_size": (224, "one number, or [height, width]"),
    "resize": ("pad", "stretch, pad or crop"),
    "input_format": ("array", "array, or dict for KerasHub's backbones"),
    "label_mode": ("int", "int, categorical or binary"),
    "bounding_box_format": ("yxyx", "any of Keras's names"),
    "augment": ([{"RandomFlip": {"horizontal": 0.5}}, "ColorJitter"], "training only"),
    "per_split": ({"validation": {"batch_size": 64}}, "what differs for one split"),
}


def write_config(source: str | list[str], options: Mapping[str, Any], output: str | None) -> Path:
    """Writes `output`, by default NAME.yaml in the working folder. It never overwrites."""
    if config.python_file(source):
        raise OptionError(
            f"A config runs no code, so it cannot name {source}, and none was written. Give the "
            "builder a `name`, and write `builder: NAME` in a config that your own script loads "
            "once it has imported the builder."
        )
    if isinstance(source, str) and config.is_config(_config_or_path(source)):
        raise OptionError(f"{source} is a config already. Name the data itself.")
    builder = loading.builder_and_options(source, options)[0]
    path = output_path(output or f"{_short_name(builder)}.yaml", *config.SUFFIXES)
    if os.path.lexists(path):
        raise OptionError(f"{path} exists already, and is left as it is. Choose another with -o.")
    if not isinstance(builder, StoredBuilder):
        read_first(builder)
    text = "\n".join(_lines(builder, source, options, path)) + "\n"
    with writing(path), open(path, "x", encoding="utf-8") as file:
        file.write(text)
    try:
        loading.builder(path, **{key: options[key] for key in options.keys() & {"storage_options"}})
    except BaseException:
        path.unlink()
        raise
    return path


def _config_or_path(source: str) -> str:
    is_nearer = registry.find(source) or os.path.exists(source)
    return source if is_nearer else config.find_config(source) or source


def _short_name(builder: Builder) -> str:
    found = [path for group in state_of(builder).source.paths_by_split.values() for path in group]
    if not found or isinstance(builder, StoredBuilder):
        return builder.info.name if found else state_of(builder).source.name
    common_name = slashed.commonpath([slashed.abspath(as_unpacked(path)) for path in found])
    return re.sub(r"[^\w-]+", "_", Path(common_name).stem) or state_of(builder).source.name


def _lines(builder: Builder, source: Any, options: Mapping[str, Any], path: Path) -> list[str]:
    is_store = isinstance(builder, StoredBuilder)
    state = state_of(builder)
    task = builder.info.task if is_store else state.source.schema.task
    entries = (
        [f.entry for f in state.reader.features] if is_store else state.source.schema.entries()
    )
    splits = list(builder.info.splits if is_store else state_of(builder).source.plan.splits)
    if is_store:
        given = {"path": source, **options}
    else:
        # Unless the source is a builder's name, it became one of these options.
        plain = source.removeprefix("tfds:") if isinstance(source, str) else source
        keys = () if source == builder.name else ("path", "pipeline_config", "dataset")
        plain = noted({"path": plain})["path"]
        named = {key: plain for key in keys if state_of(builder).source.options.get(key) == plain}
        given = {"builder": builder.name, **named, **options}
    if options_to_keep := public_part(given.pop("storage_options", None) or {}):
        given["storage_options"] = options_to_keep
    for key, value in given.items():
        if key == "path" or (key in config.FILE_OPTIONS and isinstance(value, str)):
            given[key] = _seen_from(slashed.abspath(path.parent), value)

    own = {} if is_store else options_model(type(builder)).model_fields
    storing = {key: hint for key, hint in _STORING.items() if key in own}
    if "validation" in splits or "train" not in splits:
        storing.pop("validation_split", None)
    further = {
        key: (field.default, field.description or "")
        for key, field in own.items()
        if key not in (*_STORING, *COPY_OPTIONS, "path", "data_dir")
        and isinstance(field.default, str | int | float | None)
    }
    of_task = pipeline_options_of(entries)
    general = {"batch_size", "seed", "per_split", *(["augment"] if "resize" in of_task else [])}
    serving = {key: hint for key, hint in _SERVING.items() if key in of_task | general}
    return [
        one_line(f"# {task.replace('_', ' ').capitalize()}, in these splits: {', '.join(splits)}."),
        one_line(f"# Load it with kerasrec.load({str(path)!r}). Keywords override these lines."),
        "# Paths are relative to this file.",
        *(f"{_flow(key)}: {_flow(value)}" for key, value in given.items()),
        *_offered("What is stored. A change here makes a new store.", storing, given),
        *_offered("This source's own options, at their defaults.", further, given),
        *_offered("How it is served.", serving, given),
    ]


def _offered(
    title: str, hints: Mapping[str, tuple[Any, str]], given: Mapping[str, Any]
) -> list[str]:
    lines = [
        one_line(f"# {f'{key}: {_flow(value)}':<28}  # {meaning}".rstrip(" #"))
        for key, (value, meaning) in hints.items()
        if key not in given
    ]
    return ["", f"# {title}", *lines] if lines else []


def _seen_from(folder: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _seen_from(folder, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_seen_from(folder, item) for item in value]
    if files.is_remote(value):
        return files.without_secrets(value)
    path = paths.absolute(value)
    if "," in value and not os.path.exists(path):
        return _seen_from(folder, [part.strip() for part in value.split(",")])
    # A way that leads through the root is no more portable than the full path.
    if slashed.commonpath([folder, path]) == "/":
        return path
    relative = slashed.relpath(path, folder)
    return slashed.join(os.curdir, relative) if relative.startswith("~") else relative


def _flow(value: Any) -> str:
    """One line of YAML, with every string quoted that could be taken for something else."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    is_plain = not isinstance(value, str) or re.fullmatch(r"(\.\./|[^\W\d]|/)[\w./-]*", value)
    style = None if is_plain and value != "None" else '"'
    line = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=1 << 20)
    return line.splitlines()[0]
