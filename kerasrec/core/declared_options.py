"""A builder's options are its annotated class attributes."""

import typing
from typing import Any, ClassVar

import pydantic

from kerasrec.core.errors import OptionError
from kerasrec.core.validation import MODEL_CONFIG

# These describe the class, even where a subclass annotates them.
_NOT_OPTIONS = {"name", "version", "splits", "bounding_box_format"}


def options_model(builder_class: type) -> type[pydantic.BaseModel]:
    """A model with a field for each option. One with no value in the class is required."""
    try:
        hints = typing.get_type_hints(builder_class, include_extras=True)
    except NameError as error:
        raise OptionError(
            f"An annotation of {builder_class.__name__} cannot be resolved: {error}. Import that "
            "name at the top of the module."
        ) from error
    fields: dict[str, Any] = {
        name: (hint, pydantic.Field(getattr(builder_class, name, ...), validate_default=True))
        for name, hint in hints.items()
        if not name.startswith("_")
        and name not in _NOT_OPTIONS
        and ClassVar not in (hint, typing.get_origin(hint))
    }
    return pydantic.create_model(builder_class.__name__, __config__=MODEL_CONFIG, **fields)
