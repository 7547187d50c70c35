"""Datasets whose input is the example's number, and models that look their outputs up by it."""

from typing import Any

import numpy as np

import kerasrec
from kerasrec import features


def rows_of(targets, values, **options):
    """A builder with these target features, and a list of values for each."""

    class Rows(kerasrec.Builder):
        inputs = {"number": features.Tensor((), "int32")}
        columns: Any

        def generate(self, split):
            for number, row in enumerate(zip(*self.columns.values(), strict=True)):
                yield {
                    "id": str(number),
                    "number": number,
                    **dict(zip(self.columns, row, strict=True)),
                }

    Rows.targets = targets
    return Rows(columns=values, **options)


def looking_up(outputs):
    return lambda numbers: np.asarray(outputs)[numbers]


def in_turn(outputs, batch_size):
    """A model for inputs that tell nothing. `outputs` has a row for each example, or is a dict."""
    starts = iter(range(0, 10**9, batch_size))

    def model(_):
        part = slice(start := next(starts), start + batch_size)
        is_dict = isinstance(outputs, dict)
        return {key: rows[part] for key, rows in outputs.items()} if is_dict else outputs[part]

    return model
