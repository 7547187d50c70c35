"""The options of `load` as flags, and as `--set key=value`."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from kerasrec.core import slashed
from kerasrec.core.errors import OptionError, brief

Flags = dict[str, Any]


def _flag(kind: Any, metavar: str, help: str, *names: str) -> Any:
    return Annotated[kind | None, typer.Option(*names, metavar=metavar, help=help)]


DataDir = Annotated[str | None, typer.Option(metavar="FOLDER", help="Where stores are kept.")]
STORING: Flags = {
    "path": _flag(str, "PATH", "The files, where SOURCE names a format."),
    "sha256": _flag(str, "DIGITS", "The checksum of the file that is downloaded or named."),
    "task": _flag(str, "TASK", "classification, multilabel, regression, detection, segmentation."),
    "validation_split": _flag(float, "SHARE", "Hold out this share of train."),
    "group_by": _flag(str, "GROUP", "Keep together: a column, a regex over ids, or duplicates."),
    "stable_split": _flag(bool, "", "Adding data moves no example.", "--stable-split"),
    "exclude": _flag(str, "IDS", "Leave out: a file of ids, or a list such as '[a.jpg, b.jpg]'."),
    "drop_duplicates": _flag(bool, "", "Keep one of each group of copies.", "--drop-duplicates"),
    "class_names": _flag(str, "NAMES", "A list such as '[cat, dog]', or a file of names."),
    "classes": _flag(str, "NAMES", "Keep only these, as in cat,dog, or a file of names."),
    "class_map": _flag(str, "MAP", "Rename, merge or drop, as in '{kitten: cat, misc: null}'."),
    "like": _flag(str, "FILE", "A saved Preprocessor, whose ids and preprocessing to use."),
    "on_error": _flag(str, "warn|raise|skip", "What unusable examples lead to."),
    "tokenizer": _flag(str, "NAME", "word, char, hf:NAME or null."),
    "max_length": _flag(int, "N", "The most tokens of a text."),
    "max_side": _flag(int, "N", "Shrink larger images when storing."),
    "data_dir": DataDir,
}
SERVING: Flags = {
    "split": _flag(str, "SPLIT", "A name, or a slice such as 'train[:10%]'."),
    "balance": _flag(bool, "", "Draw the classes equally often in training.", "--balance"),
    "batch_size": _flag(int, "N", "Examples in a batch."),
    "image_size": _flag(str, "SIZE", "One number, or '[height, width]'."),
    "augment": _flag(str, "STEPS", "As in a config, such as '[RandomFlip, ColorJitter]'."),
    "extra_fields": _flag(str, "NAMES", "Further keys of the target, such as masks."),
    "seed": _flag(int, "N", "Fixes the order and the augmentation."),
}
_SETTINGS = _flag(list[str], "KEY=VALUE", "Any option of load, as YAML. Repeatable.", "--set")
_NEVER_YAML = ("path", "data_dir", "like", "sha256")
# Anything else is text as it stands, such as `,` or `*.csv` or `a #1`, which YAML would not keep.
_YAML = re.compile(r"""[\[{"'].*|[-+.]?\w[\w.+-]*""", re.DOTALL)


def taking(flags: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command these flags and `--set`, and passes them all to it as `options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(settings: list[str] | None, **arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in flags}
            command(**arguments, options=_options(given, settings or []))

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in {**flags, "settings": _SETTINGS}.items()
        ]
        with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return with_options

    return decorate


def _options(flags: dict[str, Any], settings: list[str]) -> dict[str, Any]:
    options = {
        key: _value(key, value) if isinstance(value, str) and key not in _NEVER_YAML else value
        for key, value in flags.items()
        if value is not None
    }
    for setting in settings:
        key, equals, text = setting.partition("=")
        key = key.strip().replace("-", "_")
        if not (key and equals):
            shown = brief("storage_options" if key.startswith("storage_options") else setting)
            raise OptionError(f"--set takes KEY=VALUE, as in seed=1. Received: {shown}.")
        if key in options:
            raise OptionError(f"The option {key!r} is given twice. Give it once.")
        options[key] = _value(key, text)
    return options


def _value(key: str, text: str) -> Any:
    from kerasrec.core.yaml_options import parse_option

    is_list = text.startswith(("[", '"', "'")) or text in ("null", "None")
    if key == "classes" and not (
        is_list or "://" in text or os.path.isfile(slashed.expanduser(text))
    ):
        return [name.strip() for name in text.split(",")]
    # A pattern may well begin with a bracket.
    if not _YAML.fullmatch(text) or (key == "group_by" and text.startswith("[")):
        return text
    if text == "None":
        return None
    shown = "" if key == "storage_options" else f" {brief(text)}"
    return parse_option(key, text, f"The value{shown} of {key!r} is not plain YAML")
