"""Turns lists of samples into dicts of tensors, for training loops written by hand."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, OptionError, brief, listed, unknown
from kerasrec.readers.base import Reader, check_readers, checked_count, opened
from kerasrec.readers.decorators import batch
from kerasrec.readers.fields import TEXT, Array, Field, columns, numpy_dtype

_ADVICE = (
    "Correct the sample or the feed list. In a `tf.TensorSpec` a leading None is the batch axis, "
    "so sequences of varying length are [None, None]."
)


class DataFeeder:
    """Converts batches of samples to tensors with the declared names, dtypes and shapes.

    Args:
        feed_list: For each field of a sample, a `keras.Input`, a `tf.TensorSpec`, or the name of
            an input of `program`. A spec's leading None is the batch axis; a spec without one
            describes a single sample.
        place: A device such as "cpu" or "gpu:1", or None for the first accelerator if there is
            one, else the CPU.
        program: The Keras model in which names are looked up.

    Example:
        ```python
        feeder = kerasrec.readers.DataFeeder([keras.Input((1, 28, 28), name="image")], "cpu")
        assert feeder.feed([([0.0] * 784,)])["image"].shape == (1, 1, 28, 28)
        ```
    """

    def __init__(self, feed_list: Sequence[Any], place: Any, program: Any = None) -> None:
        if isinstance(feed_list, Mapping):
            raise OptionError("`feed_list` must be a list, in the order of a sample's fields.")
        entries = feed_list if isinstance(feed_list, list | tuple) else [feed_list]
        self._fields: dict[str, Field] = {}
        for position, entry in enumerate(entries):
            name, field = _named_field(entry, position, program)
            if name in self._fields:
                raise OptionError(f"`feed_list` has {name!r} twice. Give each field its own name.")
            self._fields[name] = field
        if not self._fields:
            raise OptionError("`feed_list` is empty. Give one entry for each field of a sample.")
        self._device, self._peers = _find_devices(place)

    def feed(self, iterable: Iterable[Any]) -> dict[str, Any]:
        """Converts one batch.

        Args:
            iterable: Its samples: tuples in the feed list's order, or dicts by name.

        Returns:
            A tensor on `place` for each name of the feed list.
        """
        return self._feed(iterable, self._device)

    def feed_parallel(
        self, iterable: Iterable[Iterable[Any]], num_places: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """Converts one batch for each device, and puts it there.

        Args:
            iterable: Exactly as many batches as there are devices.
            num_places: How many devices to use. By default, all of `place`'s kind.

        Returns:
            What `feed` gives, for each device in turn.
        """
        devices, batches = self._places(num_places), list(iterable)
        if len(batches) != len(devices):
            raise DataError(
                f"feed_parallel takes one batch for each of {len(devices)} devices, but got "
                f"{len(batches)}. Pass that many lists of samples, or set `num_places`."
            )
        return map(self._feed, batches, devices)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """Converts every batch of a reader.

        Args:
            reader: A reader of batches.
            multi_devices: Whether to deal the batches out among devices.
            num_places: How many devices to use. By default, all of `place`'s kind.
            drop_last: Whether to leave out last batches that are too few for all devices. If not,
                they are an error.

        Returns:
            A reader of what `feed` gives or, with `multi_devices`, of lists of one for each device.
        """
        check_readers(reader)
        count = len(self._places(num_places)) if multi_devices else 1

        def fed() -> Iterator[Any]:
            with opened(batch(reader, count, drop_last)) as groups:
                for group in groups:
                    if len(group) < count:
                        raise DataError(
                            f"The last {len(group)} of the reader's batches cannot fill {count} "
                            "devices. Pass `drop_last=True` to leave them out."
                        )
                    if multi_devices:
                        yield list(self.feed_parallel(group, count))
                    else:
                        yield self.feed(group[0])

        return fed

    def _places(self, num_places: int | None) -> list["_Device"]:
        if num_places is None:
            return self._peers
        count = checked_count("num_places", num_places, 1)
        if count > len(self._peers) and self._device.kind != "cpu":
            raise OptionError(
                f"`num_places` is {count}, but there are only {len(self._peers)} devices of the "
                f"kind {self._device.kind}."
            )
        return [self._peers[index % len(self._peers)] for index in range(count)]

    def _feed(self, iterable: Iterable[Any], device: "_Device") -> dict[str, Any]:
        samples = [self._as_row(sample, index) for index, sample in enumerate(iterable)]
        if not samples:
            raise DataError("The batch is empty. Pass a list of at least one sample.")
        where = f"the feed list is {listed(self._fields)}"
        parts = columns(samples, tuple(self._fields), where, 0)
        return {
            name: device.put(field.stack(values, 0, _ADVICE))
            for (name, field), values in zip(self._fields.items(), parts, strict=True)
        }

    def _as_row(self, sample: Any, index: int) -> Any:
        if isinstance(sample, Mapping):
            if missing := [name for name in self._fields if name not in sample]:
                raise DataError(
                    f"Sample {index:,} lacks the field {listed(missing)}; it has {listed(sample)}."
                )
            return [sample[name] for name in self._fields]
        is_row = isinstance(sample, tuple) or (isinstance(sample, list) and len(sample) == 1)
        return (sample,) if len(self._fields) == 1 and not is_row else sample


def _named_field(entry: Any, position: int, program: Any) -> tuple[str, Field]:
    import keras
    import tensorflow as tf

    if isinstance(entry, str):
        name, entry = entry, _model_input(entry, program)
    else:
        name = getattr(entry, "name", None) or f"input_{position}"
    if isinstance(entry, keras.KerasTensor):
        shape = entry.shape[1:]
    elif isinstance(entry, tf.TensorSpec) and entry.shape.rank is not None:
        shape = entry.shape[1:] if entry.shape[:1].as_list() == [None] else entry.shape
    else:
        raise OptionError(
            f"Entry {position} of `feed_list` must be a `keras.Input`, a `tf.TensorSpec` of known "
            f"rank or the name of an input of `program`, not {brief(entry)}."
        )
    return name, Field(repr(name), _held_dtype(numpy_dtype(entry.dtype)), tuple(shape))


def _model_input(name: str, program: Any) -> Any:
    inputs = {tensor.name: tensor for tensor in getattr(program, "inputs", None) or ()}
    if not inputs:
        raise OptionError(
            f"To look up the name {name!r}, `program` must be a Keras model that begins with "
            f"`keras.Input`s, not {brief(program)}."
        )
    if isinstance(by_key := getattr(program, "input", None), Mapping):
        inputs.update(by_key)
    if name not in inputs:
        raise unknown("model input", name, inputs)
    return inputs[name]


class _Device(NamedTuple):
    kind: str
    put: Callable[[Array], Any]


def _find_devices(place: Any) -> tuple[_Device, list[_Device]]:
    """The device that `place` names, and all devices of its kind."""
    known = {"jax": _jax_devices, "torch": _torch_devices}.get(_backend(), _tensorflow_devices)()
    if place is None:
        place = next((name for name, device in known.items() if device.kind != "cpu"), "cpu")
    name = _short(str(getattr(place, "name", place)))
    if name not in known:
        raise unknown("device", place, known)
    return known[name], [peer for peer in known.values() if peer.kind == known[name].kind]


def _held_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """JAX narrows 64-bit numbers unless told not to; values must be checked against that."""
    if dtype == TEXT or _backend() != "jax":
        return dtype
    import jax

    return jax.dtypes.canonicalize_dtype(dtype)


def _backend() -> str:
    import keras

    return str(keras.config.backend())


def _short(name: str) -> str:
    name = name.lower().rpartition("device:")[2].lstrip("/")
    name = re.sub("^(cuda|mps|xpu)", "gpu", name)
    return name if ":" in name else f"{name}:0"


def _tensorflow_devices() -> dict[str, _Device]:
    import tensorflow as tf

    def put(device: Any, array: Array) -> tf.Tensor:
        is_text = array.dtype == TEXT
        # Accelerators hold no strings.
        with tf.device("CPU:0" if is_text and device.device_type != "CPU" else device.name):
            return tf.identity(tf.constant(array, tf.string if is_text else None))

    return {
        _short(device.name): _Device(device.device_type.lower(), functools.partial(put, device))
        for device in tf.config.list_logical_devices()
    }


def _jax_devices() -> dict[str, _Device]:
    import jax

    def put(device: Any, array: Array) -> Any:
        return array if array.dtype == TEXT else jax.device_put(array, device)

    return {
        f"{device.platform}:{index}": _Device(device.platform, functools.partial(put, device))
        for backend in (None, "cpu")
        for index, device in enumerate(jax.local_devices(backend=backend))
    }


def _torch_devices() -> dict[str, _Device]:
    import torch

    def put(device: str, array: Array) -> Any:
        return array if array.dtype == TEXT else torch.tensor(array, device=device)

    known = {"cpu:0": _Device("cpu", functools.partial(put, "cpu"))}
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            own_name = f"{accelerator.type}:{index}"
            known[f"gpu:{index}"] = _Device("gpu", functools.partial(put, own_name))
    return known
