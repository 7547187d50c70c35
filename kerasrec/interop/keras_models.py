"""What a Keras model shows of its outputs, and the quirks of calling one a batch at a time."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from kerasrec.interop import torch_state

# KerasHub's detectors drop the boxes under the first. RetinaNet's paper scores with the second.
_HUBS_CONFIDENCE, _LOWEST_CONFIDENCE = 0.5, 0.05
_PROBABILITIES = (keras.activations.softmax, keras.activations.sigmoid)
_KEEPING_THE_SCALE = (
    *(keras.layers.Activation, keras.layers.Dropout, keras.layers.Flatten, keras.layers.Identity),
    *(keras.layers.Reshape, keras.layers.Resizing, keras.layers.UpSampling2D),
)


def output_names(model: keras.Model) -> list[str]:
    return list(getattr(model, "output_names", None) or ())


def gives_logits(model: keras.Model, key: str | int | None, name: str) -> bool | None:
    """Whether an output holds logits, or None if neither its last layer nor its loss tells.

    `key` is the output's place in a dict or a list of them, and `name` is that of its target.
    """
    if type(model).predict_step is not keras.Model.predict_step:
        return None
    outputs = getattr(_graph(model), "_outputs_struct", None)
    shown = _ends_in_logits(_part(outputs, key, name))
    if shown is not None:
        return shown
    loss = _part(getattr(model, "loss", None), key, name)
    # That a loss takes probabilities is its default, and so proves nothing.
    return True if getattr(loss, "from_logits", False) else None


def _graph(model: Any) -> Any:
    return getattr(model, "_functional", model)


def _part(structure: Any, key: str | int | None, name: str) -> Any:
    if isinstance(structure, Mapping):
        return structure.get(name)
    if isinstance(structure, list | tuple):
        return structure[key] if isinstance(key, int) and key < len(structure) else None
    return structure


def _ends_in_logits(tensor: Any) -> bool | None:
    if not hasattr(tensor, "_keras_history"):
        return None
    layer, node, position = tensor._keras_history
    if inner := getattr(_graph(layer), "_outputs", None):
        return _ends_in_logits(inner[position])
    activation = getattr(layer, "activation", keras.activations.linear)
    if isinstance(layer, keras.layers.Softmax) or any(activation is f for f in _PROBABILITIES):
        return False
    if activation is not keras.activations.linear or not type(layer).__module__.startswith(
        "keras."
    ):
        return None
    if isinstance(layer, _KEEPING_THE_SCALE):
        return _ends_in_logits(layer._inbound_nodes[node].input_tensors[0])
    return True if hasattr(layer, "kernel") else None


def wanted_inputs(model: keras.Model, inputs: Any) -> Any:
    """Drops the keys that a model does not take. Keras 3.15 would feed them in place of others."""
    wanted = getattr(model, "_inputs_struct", None)
    if isinstance(wanted, dict) and isinstance(inputs, dict) and wanted.keys() < inputs.keys():
        return {key: inputs[key] for key in wanted}
    return inputs


def without_copy(rows: Any) -> Any:
    """A large array as a tensor in the same memory. TensorFlow would copy it twice."""
    is_whole = rows.flags.c_contiguous and rows.flags.writeable and not rows.ctypes.data % 64
    is_worth_it = rows.nbytes > 1 << 20 and rows.dtype.name in ("float32", "uint8")
    if not (is_whole and is_worth_it and keras.backend.backend() == "tensorflow"):
        return rows
    import tensorflow as tf

    return tf.experimental.dlpack.from_dlpack(rows.__dlpack__())


def copies_of_outputs(model: keras.Model) -> int:
    """Under `tf.distribute`, each replica answers the whole of a batch that is no dataset's."""
    strategy = getattr(model, "distribute_strategy", None)
    return int(strategy.num_replicas_in_sync) if strategy else 1


def cause_of(error: Exception) -> str:
    """The point of an error in a model, without the frames and arguments that surround it."""
    text = str(error)
    # Keras prints the innermost message in bold, and TensorFlow ends with that of the op.
    bold = re.findall(r"\x1b\[1m([^\x1b]*)", text)
    last = text.partition("\n\t [[")[0].rpartition("\n")[2] if "\n\t [[" in text else text
    return " ".join((bold[-1] if bold else last).split())[:500]


@contextlib.contextmanager
def keeping_seeds(model: keras.Model) -> Iterator[None]:
    """Puts back the state of layers that draw random numbers even outside training."""
    weights = set(map(id, model.weights))
    seeds = [each for each in model.variables if id(each) not in weights]
    before = [keras.ops.convert_to_numpy(each).copy() for each in seeds]
    generators = torch_state.generator_states()
    try:
        yield
    finally:
        torch_state.set_generator_states(generators)
        for variable, value in zip(seeds, before, strict=True):
            variable.assign(value)


class HubDetector:
    """A KerasHub detector, called so that it keeps its unsure boxes. The model stays as it is.

    It is traced apart from the model's own `predict`, which holds the old confidence as a constant
    and fails once it has seen batches of two sizes.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model, self._function = model, None

    @classmethod
    def of(cls, model: keras.Model) -> "HubDetector | None":
        return cls(model) if hasattr(model, "prediction_decoder") else None

    @property
    def num_classes(self) -> int | None:
        return getattr(self._model, "num_classes", None)

    @property
    def box_format(self) -> str | None:
        return getattr(self._model, "bounding_box_format", None)

    @property
    def decoded_format(self) -> str | None:
        """The format that it gives whatever it was told, if there is one."""
        kinds = (kind.__name__ for kind in type(self._model).__mro__)
        return "yxyx" if "DFineObjectDetector" in kinds else None

    @property
    def resizes_to(self) -> tuple[int, ...] | None:
        """The size that its own preprocessor gives an image, if that resizes."""
        converter = getattr(getattr(self._model, "preprocessor", None), "image_converter", None)
        return tuple(getattr(converter, "image_size", None) or ()) or None

    def __call__(self, inputs: Any) -> Any:
        model, decoder = self._model, self._model.prediction_decoder
        is_default = getattr(decoder, "confidence_threshold", None) == _HUBS_CONFIDENCE
        own_function, model.predict_function = model.predict_function, self._function
        if is_default:
            decoder.confidence_threshold = _LOWEST_CONFIDENCE
        # `predict_on_batch` gives the step `(inputs,)`, where these detectors take no 1-tuple.
        step = model.predict_step
        vars(model)["predict_step"] = lambda *given: step(*given[:-1], given[-1][0])
        try:
            return model.predict_on_batch(inputs)
        finally:
            del vars(model)["predict_step"]
            self._function, model.predict_function = model.predict_function, own_function
            if is_default:
                decoder.confidence_threshold = _HUBS_CONFIDENCE
