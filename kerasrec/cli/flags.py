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
    "path": _flag(str, "PATH", "The data's path, if SOURCE is the name of a format."),
    "sha256": _flag(str, "DIGITS", "The expected SHA-256 of the source file or download."),
    "task": _flag(str, "TASK", "classification, multilabel, regression, detection, segmentation."),
    "validation_split": _flag(float, "SHARE", "The fraction of train to hold out as validation."),
    "group_by": _flag(
        str,
        "GROUP",
        "Keep related examples in one split, by a column, a regex over ids, or 'duplicates'.",
    ),
    "stable_split": _flag(
        bool, "", "Keep each example in its split when data is added.", "--stable-split"
    ),
    "exclude": _flag(
        str, "IDS", "Examples to leave out, as a file of ids or a list such as '[a.jpg, b.jpg]'."
    ),
    "drop_duplicates": _flag(
        bool, "", "Keep one example of each group of duplicates.", "--drop-duplicates"
    ),
    "class_names": _flag(
        str,
        "NAMES",
        "The classes in the order of their ids, as in '[cat, dog]', or a file of names.",
    ),
    "classes": _flag(str, "NAMES", "The only classes to keep, as in cat,dog, or a file of names."),
    "class_map": _flag(
        str, "MAP", "Rename, merge or drop classes, as in '{kitten: cat, misc: null}'."
    ),
    "like": _flag(str, "FILE", "Use the class ids and preprocessing of this saved Preprocessor."),
    "on_error": _flag(
        str,
        "warn|raise|skip",
        "Stop if many examples are unusable (warn), if any is (raise), or only if all are (skip).",
    ),
    "tokenizer": _flag(str, "NAME", "word, char, hf:NAME or null."),
    "max_length": _flag(int, "N", "Cut longer texts to this many tokens."),
    "max_side": _flag(int, "N", "Shrink images to this longest side when storing."),
    "data_dir": DataDir,
}
SERVING: Flags = {
    "split": _flag(str, "SPLIT", "A name, or a slice such as 'train[:10%]'."),
    "balance": _flag(bool, "", "Draw the classes equally often in training.", "--balance"),
    "batch_size": _flag(int, "N", "Examples in a batch."),
    "image_size": _flag(str, "SIZE", "The images' size: one number, or '[height, width]'."),
    "augment": _flag(str, "STEPS", "Augmentation steps, such as '[RandomFlip, ColorJitter]'."),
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
