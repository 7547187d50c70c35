"""What a model on PyTorch keeps outside Keras's variables. On other back ends there is nothing.

A `Dropout` with no seed draws from PyTorch's global generator, and a wrapped `torch.nn.Module`
keeps its running statistics in buffers.
"""

import sys
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np


def is_on_torch() -> bool:
    return bool(keras.config.backend() == "torch")


class Buffer:
    """A module's buffer, which can be read and assigned as a Keras variable can."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.shape = tensor, tuple(tensor.shape)
        self.dtype = keras.backend.standardize_dtype(tensor.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(keras.ops.convert_to_numpy(self._tensor), dtype)

    def assign(self, value: np.ndarray) -> None:
        self._tensor.copy_(keras.ops.convert_to_tensor(value, self.dtype))


def variables_and_buffers(model: keras.Model) -> list[Any]:
    """Unlike `weights`, this has the state of random layers."""
    layers = model._flatten_layers()
    modules = (each.module for each in layers if isinstance(each, keras.layers.TorchModuleWrapper))
    return [*model.variables, *(Buffer(each) for module in modules for each in module.buffers())]


def generator_states() -> dict[str, bytes]:
    """The state of the global generator of each kind of device in use."""
    return {kind: own.get_rng_state().numpy().tobytes() for kind, own in _generators().items()}


def set_generator_states(states: Mapping[str, bytes]) -> None:
    for kind, own in _generators().items():
        if kind in states:
            state = np.frombuffer(states[kind], np.uint8)
            own.set_rng_state(sys.modules["torch"].tensor(state, device="cpu"))


def drop_gradients(model: keras.Model) -> None:
    """Each weight keeps its gradient until the next step, which takes as much memory again."""
    if is_on_torch():
        model.zero_grad()


def _generators() -> dict[str, Any]:
    if not is_on_torch():
        return {}
    torch, kind = sys.modules["torch"], keras.ops.convert_to_tensor(0).device.type
    return {"cpu": torch} | ({} if kind == "cpu" else {kind: torch.get_device_module(kind)})
