"""A builder's options are its annotated class attributes."""

import typing
import weakref
from typing import Any, ClassVar

import pydantic

from kerasrec.core.errors import OptionError
from kerasrec.core.validation import MODEL_CONFIG

# These describe the class, even where a subclass annotates them.
_NOT_OPTIONS = {"name", "version", "splits", "bounding_box_format"}

_Model = type[pydantic.BaseModel]
# Each class's model, and the defaults that it was made from. One load asks for it many times.
_made: weakref.WeakKeyDictionary[type, tuple[_Model, dict[str, Any]]] = weakref.WeakKeyDictionary()


def options_model(builder_class: type) -> _Model:
    """A model with a field for each option. One with no value in the class is required."""
    model, defaults = _made.get(builder_class, (None, {}))
    if model is None or any(getattr(builder_class, n, ...) is not v for n, v in defaults.items()):
        model = _new_model(builder_class)
        _made[builder_class] = (
            model,
            {n: getattr(builder_class, n, ...) for n in model.model_fields},
        )
    return model


def _new_model(builder_class: type) -> _Model:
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
