"""Turns what users write for `augment` and `preprocess`, in Python or YAML, into steps.

A name in YAML is looked up in a table of steps and nowhere else, so a config cannot run code.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pydantic

from kerasrec import augment
from kerasrec.augment import preset
from kerasrec.augment.albumentations_bridge import albumentations_steps, library
from kerasrec.augment.arguments import Fraction
from kerasrec.augment.functions import FunctionStep
from kerasrec.augment.keras_bridge import SCALING_LAYERS, keras_steps, layers_for_configs
from kerasrec.augment.step import Step
from kerasrec.core.errors import OptionError, brief, unknown
from kerasrec.core.validation import validated

MOST_ENTRIES = 500
DEEPEST_NESTING = 16
# These take code or a font file, record into the example, or are only base classes.
_NOT_FOR_CONFIGS = {
    *("Lambda", "TextImage", "ReplayCompose"),
    *("BaseCompose", "BasicTransform", "DualTransform", "ImageOnlyTransform", "Transform3D"),
}


def parse_steps(value: Any, where: str) -> list[Any]:
    """Returns a flat list of steps. `where` opens each error, as in "bccd.yaml: augment"."""
    return [] if value is None else _Parser(where).steps(value, where, 0)


def implied_options(steps: list[Any]) -> dict[str, Any]:
    """The defaults that these steps set for the dataset's options."""
    options: dict[str, Any] = {}
    extent = None
    for step in steps:
        extent = step.extent_after(extent)
        if isinstance(step, preset.ImageAugmentor):
            options |= step.options
    if extent and extent.exact:
        options["image_size"] = (extent.height, extent.width)
    return options


class _Probability(pydantic.BaseModel):
    p: Fraction


class _Parser:
    def __init__(self, where: str) -> None:
        self.where = where
        self.entries = 0

    def steps(self, value: Any, where: str, depth: int) -> list[Step]:
        self._count(depth)
        if isinstance(value, list | tuple):
            return [
                step
                for index, item in enumerate(value)
                for step in self.steps(item, f"{where}[{index}]", depth + 1)
            ]
        if isinstance(value, str | Mapping):
            value = self._build(value, where, depth)
        with _located(where):
            return _as_steps(value)

    def _build(self, spec: Any, where: str, depth: int) -> Any:
        with _located(where):
            name, given = _name_and_arguments(spec)
            maker = _find(name)
        where = f"{where}: {name}"
        with _located(where):
            self._check_plain(given, depth)
            _check_arguments(maker, given)
            if "p" in given:
                # The transforms that hold others do not check it.
                validated(_Probability, {"p": given["p"]})
        if name.startswith("albumentations."):
            for key in given.keys() & {"transforms", "first", "second"}:
                given[key] = self._children(given[key], f"{where}: {key}", depth + 1)
            if maker.__init__.__name__ == "custom_init":
                # Otherwise some bad values only warn, and all arguments fall back to defaults.
                given["strict"] = True
        with _located(where):
            return maker(**given)

    def _children(self, value: Any, where: str, depth: int) -> Any:
        if isinstance(value, list | tuple):
            return [
                self._children(item, f"{where}[{index}]", depth + 1)
                for index, item in enumerate(value)
            ]
        if isinstance(value, str | Mapping):
            value = self._build(value, where, depth)
        if not _comes_from(value, "albumentations"):
            raise OptionError(f"{where}: only albumentations transforms can go here.")
        return value

    def _check_plain(self, value: Any, depth: int) -> None:
        """Walks arguments before any library does: YAML aliases can make them endless."""
        if isinstance(value, Mapping | list | tuple):
            self._count(depth, located=False)
            for item in value.values() if isinstance(value, Mapping) else value:
                self._check_plain(item, depth + 1)

    def _count(self, depth: int, located: bool = True) -> None:
        self.entries += 1
        if depth > DEEPEST_NESTING or self.entries > MOST_ENTRIES:
            raise OptionError(
                (f"{self.where}: " if located else "") + f"Steps can have at most {MOST_ENTRIES} "
                f"entries, nested {DEEPEST_NESTING} deep."
            )


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{where}: {error}") from None
    except Exception as error:
        # Libraries refuse bad arguments with all kinds of exception.
        raise OptionError(f"{where}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """The gist of an error. albumentations wraps pydantic's, which are many lines each."""
    problems = getattr(error.__cause__, "errors", None)
    if not callable(problems):
        return str(error)
    return "; ".join(
        f"`{problem['loc'][0]}`: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in problems()[:3]
    )


def _name_and_arguments(spec: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(spec, str):
        return spec, {}
    if len(spec) != 1:
        hint = " Put these keys under image_augmentor." if "output_shape" in spec else ""
        raise OptionError(
            "A step is one name with its arguments under it, such as "
            f"`- RandomFlip: {{horizontal: 0.5}}`. Received the keys {brief(list(spec))}."
            + (hint or " Check the indentation.")
        )
    ((name, given),) = spec.items()
    if given is not None and not isinstance(given, Mapping):
        raise OptionError(
            f"The arguments of {brief(name)} must be given by name, such as "
            f"`Resize: {{size: 224}}`. Received a {type(given).__name__}."
        )
    return str(name), dict(given or {})


def _find(name: str) -> Callable[..., Any]:
    makers = {key: getattr(augment, key) for key in augment.__all__}
    if name in makers:
        return makers[name]
    if name.startswith("keras"):
        makers = {f"keras.{key}": layer for key, layer in layers_for_configs().items()}
        name = name.replace("keras.layers.", "keras.", 1)
    else:
        transforms = albumentations_transforms()
        bare = f"albumentations.{name.rpartition('.')[2]}"
        if bare != name and bare in transforms:
            raise OptionError(f"Unknown step {brief(name)}. Did you mean {bare!r}?")
        makers = transforms if "." in name else makers
    if name not in makers:
        raise unknown("step", name, makers)
    return makers[name]


def albumentations_transforms() -> dict[str, Any]:
    module = library()
    return {
        f"albumentations.{name}": value
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, module.BasicTransform | module.BaseCompose)
        and name not in _NOT_FOR_CONFIGS
    }


def _parameters(maker: Any) -> list[inspect.Parameter]:
    return [
        parameter
        for parameter in list(inspect.signature(maker.__init__).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def parameter_names(maker: Any) -> list[str]:
    return [parameter.name for parameter in _parameters(maker)]


def _check_arguments(maker: Any, given: Mapping[str, Any]) -> None:
    if maker is preset.image_augmentor:
        return
    names = parameter_names(maker)
    # Only by name: from a dict, Keras would look up any class.
    if maker.__name__ in SCALING_LAYERS and isinstance(given.get("dtype"), str):
        names.append("dtype")
    for key in given:
        if key not in names:
            raise unknown("argument", key, names)
    for parameter in _parameters(maker):
        if parameter.default is parameter.empty and parameter.name not in given:
            raise OptionError(f"The argument `{parameter.name}` is required.")


def _as_steps(value: Any) -> list[Step]:
    if isinstance(value, Step):
        return [value]
    if isinstance(value, type) or value is preset.image_augmentor:
        raise OptionError(f"{value.__name__} must be called to make a step: {value.__name__}(...).")
    if _comes_from(value, "albumentations"):
        return list(albumentations_steps(value))
    if _comes_from(value, "keras"):
        return list(keras_steps(value))
    if callable(value):
        return [FunctionStep(value)]
    raise OptionError(
        "A step is a built-in step, an albumentations transform, a Keras layer or a function "
        f"of (example, rng). Received: {brief(value)}."
    )


def _comes_from(value: Any, package: str) -> bool:
    """Tells a library's objects without importing the library."""
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)
