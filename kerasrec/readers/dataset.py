"""Streams a reader into `tf.data`, crossing from Python once a batch."""

import contextlib
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any

from kerasrec.core.errors import DataError, OptionError, unknown
from kerasrec.interop.tf_options import leave_gpus_to_keras, without_tuning_thread
from kerasrec.readers.base import Reader, opened
from kerasrec.readers.decorators import batch
from kerasrec.readers.fields import (
    TEXT,
    Field,
    Layout,
    declared_layout,
    inferred_layout,
    map_fields,
)
from kerasrec.readers.stopping import Stopped, stop_first_at_exit

if TYPE_CHECKING:
    import tensorflow as tf

_PREFETCHED_BATCHES = 2
_INFERRED = (
    "The dtype and shape were inferred from the first samples. To declare them, pass "
    "`signature=` with a `tf.TensorSpec` for each field and None for a length that varies."
)
_DECLARED = "Correct the sample or the `signature`."


def to_dataset(
    reader: Reader,
    batch_size: int = 32,
    *,
    drop_last: bool = False,
    label_key: str | None = None,
    signature: Any = None,
) -> "tf.data.Dataset":
    """Streams a reader to `model.fit`. Each epoch is a new pass over the reader.

    A sample is a value, or tuples and dicts of values: numbers, strings, lists or arrays. Lengths
    that vary are padded with 0 or "" to the longest in the batch.

    Args:
        reader: A reader of single samples.
        batch_size: The samples in a batch.
        drop_last: Whether to leave out a shorter last batch.
        label_key: For dict samples, the key of the target. Batches become `(the rest, target)`.
        signature: `tf.TensorSpec`s for one sample, nested like it. By default it is inferred from
            the first 1,000 samples, which are read at once for that purpose.

    Returns:
        A `tf.data.Dataset` of batches that are nested as the samples are.

    Example:
        ```python
        dataset = kerasrec.readers.to_dataset(lambda: (([0.5, n], n % 2) for n in range(100)))
        assert dataset.element_spec[0].shape.as_list() == [None, 2]
        ```
    """
    import tensorflow as tf

    from kerasrec.interop.tf_datasets import generated_dataset

    leave_gpus_to_keras()
    groups = batch(reader, batch_size, drop_last)
    layout = inferred_layout(reader) if signature is None else declared_layout(signature)
    advice = _INFERRED if signature is None else _DECLARED

    def spec(field: Field, *_: Any) -> tf.TensorSpec:
        dtype = tf.string if field.dtype == TEXT else field.dtype
        return tf.TensorSpec((batch_size if drop_last else None, *field.shape), dtype)

    def checked_batches() -> Generator[Any, None, None]:
        count, devices = 0, _devices_sharing(batches)
        with opened(groups) as lists:
            for samples in lists:
                if len(samples) % devices:
                    raise _indivisible(len(samples), batch_size, devices)
                yield _split_label(_stacked(layout, samples, count, advice), label_key)
                count += len(samples)
        if not count:
            raise DataError(
                "The reader gave no batch in this pass. It must start afresh on each call and, "
                "with `drop_last`, yield at least `batch_size` samples."
            )

    def batches() -> Generator[Any, None, None]:
        with contextlib.suppress(Stopped):
            yield from checked_batches()

    specs = _split_label(map_fields(spec, layout, ()), label_key)
    dataset = generated_dataset(batches, specs).prefetch(_PREFETCHED_BATCHES)
    dataset = dataset.with_options(without_tuning_thread())
    stop_first_at_exit()
    dataset._kerasrec_batches = batches
    return dataset


def _devices_sharing(batches: object) -> int:
    """Among how many devices JAX is about to divide these batches, if it gets them as they are."""
    from kerasrec.interop.keras_fit import awaited_on_jax, replicas_in_use
    from kerasrec.interop.tf_datasets import maker_of_batches

    is_awaited = getattr(maker_of_batches(awaited_on_jax()), "_kerasrec_batches", None) is batches
    return replicas_in_use(training=False).number if is_awaited else 1


def _indivisible(size: int, batch_size: int, devices: int) -> OptionError:
    if batch_size % devices:
        return OptionError(
            f"batch_size={batch_size} cannot be divided among {devices} devices. Use a multiple "
            f"of {devices}."
        )
    return OptionError(
        f"The last batch of {size} cannot be divided among {devices} devices. Pass drop_last=True "
        "to leave it out, or evaluate on one device."
    )


def _stacked(layout: Layout, samples: list[Any], first_index: int, advice: str) -> Any:
    return map_fields(
        lambda field, values, _: field.stack(values, first_index, advice),
        layout,
        samples,
        first_index,
    )


def _split_label(element: Any, label_key: str | None) -> Any:
    if label_key is None:
        return element
    if not isinstance(element, Mapping) or len(element) < 2:
        raise OptionError("`label_key` needs samples that are dicts of a target and other fields.")
    if label_key not in element:
        raise unknown("label_key", label_key, map(str, element))
    inputs = {key: value for key, value in element.items() if key != label_key}
    return (inputs if len(inputs) > 1 else next(iter(inputs.values())), element[label_key])
