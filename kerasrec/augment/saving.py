"""Writes steps as the data that `specs.parse_steps` reads, so that loading them runs no code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec import augment
from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment.albumentations_bridge import AlbumentationsStep
from kerasrec.augment.keras_bridge import SCALING_LAYERS, KerasStep, layers_for_configs
from kerasrec.augment.preset import ImageAugmentor
from kerasrec.augment.specs import albumentations_transforms, parameter_names
from kerasrec.augment.step import Step
from kerasrec.core.errors import OptionError, brief


def spec_of(step: Step) -> dict[str, Any]:
    """Raises `OptionError` for a step that is code."""
    kind = type(step)
    if isinstance(step, AlbumentationsStep):
        spec = _transform_spec(step.transform)
        if not step.limits:
            return spec
        limits = {"format": "albumentations", **step.limits}
        return {"albumentations.Compose": {"transforms": [spec], "bbox_params": limits}}
    if isinstance(step, KerasStep):
        return _layer_spec(step.layer)
    if kind is ImageAugmentor:
        return {step.name: _plain(vars(step)["config"], step.name)}
    if getattr(augment, kind.__name__, None) is not kind:
        raise not_data(step.name)
    arguments = {name: getattr(step, name) for name in parameter_names(kind)}
    return {step.name: _plain(arguments, step.name)}


def same_steps(first: Sequence[Step], second: Sequence[Step]) -> bool:
    return [*map(_identity, first)] == [*map(_identity, second)]


def _identity(step: Step) -> Any:
    try:
        return spec_of(step)
    except OptionError:
        held = vars(step).get("function") or vars(step).get("layer")
        return held or (repr(step) if isinstance(step, AlbumentationsStep) else step)


def not_data(name: str, cause: str = "it is Python code") -> OptionError:
    return OptionError(
        f"The step {name} in `preprocess` cannot be saved, since {cause}, and the file holds only "
        "data. Use a built-in, albumentations or Keras step in its place, or move its work into "
        "the model. If only training needs it, move it to `augment`."
    )


def _transform_spec(transform: Any) -> dict[str, Any]:
    name = f"albumentations.{type(transform).__name__}"
    if albumentations_transforms().get(name) is not type(transform):
        raise not_data(name)
    known = parameter_names(type(transform))
    if not facts.holds_others(transform):
        given = transform.to_dict_private()
        return {name: _plain({key: given[key] for key in known if key in given}, name)}
    # Their box settings do not count inside another transform.
    own = {
        key: getattr(transform, key) for key in ("p", "n", "replace", "channels") if key in known
    }
    return {
        name: {"transforms": [*map(_transform_spec, transform.transforms)], **_plain(own, name)}
    }


def _layer_spec(layer: Any) -> dict[str, Any]:
    kind, name = type(layer), f"keras.{type(layer).__name__}"
    if layers_for_configs().get(kind.__name__) is not kind:
        raise not_data(name)
    config = layer.get_config()
    arguments = {
        key: config[key] if key in config else getattr(layer, key)
        for key in parameter_names(kind)
        if key != "name" and (key in config or hasattr(layer, key))
    }
    if kind.__name__ in SCALING_LAYERS:
        # Or it would follow the mixed precision of the process that loads it.
        arguments["dtype"] = layer.dtype_policy.name
    if kind.__name__ == "Normalization" and layer.built:
        import keras

        # What `adapt` found is in no config.
        for key in ("mean", "variance"):
            arguments[key] = keras.ops.convert_to_numpy(getattr(layer, key)).squeeze()
    return {name: _plain(arguments, name)}


def _plain(value: Any, step: str) -> Any:
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(each, step) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, step) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    raise not_data(step, f"it was given {brief(value)}")
