"""Checks options and arguments with pydantic, with errors in kerasrec's voice."""

import codecs
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar, cast

import numpy as np
import pydantic

from kerasrec.core.errors import OptionError, brief, suggestion, unknown

Model = TypeVar("Model", bound=pydantic.BaseModel)
Method = TypeVar("Method", bound=Callable[..., Any])

LARGEST_SIDE = 16_384

MODEL_CONFIG = pydantic.ConfigDict(
    extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True
)


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _an_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError('should name a text encoding, such as "utf-8" or "cp1252"') from None
    return codecs.lookup(name).name


Encoding = Annotated[str, pydantic.AfterValidator(_an_encoding)]
Whole = Annotated[int, pydantic.Field(ge=0), pydantic.BeforeValidator(_not_a_flag)]
Positive = Annotated[int, pydantic.Field(gt=0), pydantic.BeforeValidator(_not_a_flag)]


def validated(model: type[Model], options: Mapping[str, Any]) -> Model:
    """Builds `model`, or raises an `OptionError` about the first option that does not fit."""
    for name in options:
        if name not in model.model_fields:
            raise unknown("option", name, model.model_fields)
    try:
        return model(**options)
    except pydantic.ValidationError as error:
        faults = error.errors()
        name = str(faults[0]["loc"][0])
        if name not in options:
            raise OptionError(f"The option `{name}` is required.") from None
        # A union gives one fault for each of its members.
        needs = ", or ".join(
            dict.fromkeys(
                fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
                for fault in faults
                if fault["loc"][0] == name
            )
        )
        value = options[name]
        hint = suggestion(value, re.findall(r"'(\w+)'", needs)) if isinstance(value, str) else ""
        raise OptionError(f"`{name}` {needs}. Received: {name}={brief(value)}.{hint}") from None


def checked_arguments(method: Method) -> Method:
    """Makes a method check and convert its arguments by their annotations."""
    signature = inspect.signature(method)
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in method.__annotations__.items()}
    del fields["return"]
    model = pydantic.create_model(method.__qualname__, __config__=MODEL_CONFIG, **fields)

    @functools.wraps(method)
    def checking(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(self, *args, **kwargs)
        call.apply_defaults()
        given = {name: _without_numpy(call.arguments[name]) for name in fields}
        return method(self, **dict(validated(model, given)))

    return cast(Method, checking)


def must_be(wanted: str, hint: Any) -> Any:
    """An annotation that holds numbers strictly to `hint`, and words any fault as `wanted`."""
    adapter = pydantic.TypeAdapter(hint)

    def check(value: Any) -> Any:
        value = _without_numpy(value)
        if isinstance(value, list | tuple):
            items = tuple(map(_without_numpy, value))
            value = items[0] if len(items) == 1 else items
        try:
            return adapter.validate_python(value, strict=True)
        except pydantic.ValidationError:
            raise ValueError(f"must be {wanted}") from None

    return pydantic.PlainValidator(check)


def _without_numpy(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
