"""Makes a whole epoch of the blocks that a service sends, late, out of order or never."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kerasrec.features.feature import Arrays
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline.batching import Pipeline

_MOST_EARLY_BYTES = 256 << 20


class ServedEpoch:
    """`add` and `close` give the keys of the blocks that are due, and `take` gives each once.

    A block is what a worker sent, or else the positions that this process must load itself.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        epoch: int,
        positions: np.ndarray,
        block_size: int,
        is_served: bool,
    ) -> None:
        self.epoch = epoch
        self._pipeline, self._positions, self._size = pipeline, positions, block_size
        self._is_served = is_served
        self._keys = itertools.count()
        self._due: dict[int, Arrays | np.ndarray] = {}
        # By record number.
        self._has_come = np.zeros(pipeline.store.first_numbers[-1] if is_served else 0, bool)
        # An unshuffled epoch keeps early blocks, under their lowest number, until their turn.
        self._early: dict[int, Arrays] = {}
        self._passed = 0

    def keys_as_due(self, blocks: Iterable[Arrays]) -> Iterator[int]:
        for block in blocks:
            yield from self.add(block)
        yield from self.close()

    def add(self, block: Arrays) -> list[int]:
        numbers = block["_numbers"]
        is_new = not self._has_come[numbers[0]]
        self._has_come[numbers] = True
        if self._pipeline.sampler.shuffle:
            return self._keys_for([block])
        if is_new:
            self._early[int(numbers[0])] = block
        return self._keys_for(self._in_turn(is_closing=False))

    def close(self) -> list[int]:
        positions = self._positions
        if not self._is_served:
            return self._keys_for([positions])
        lost = positions[~self._has_come[self._pipeline.numbers[positions]]]
        if len(lost):
            warn(
                f"The service at {self._pipeline.options.service} did not deliver {len(lost):,} "
                "examples of this epoch, as happens when a worker is lost. They are read here."
            )
        if self._pipeline.sampler.shuffle:
            blocks = [lost[at : at + self._size] for at in range(0, len(lost), self._size)]
        else:
            blocks = self._in_turn(is_closing=True)
        self._positions = self._has_come = np.empty(0)
        return self._keys_for(blocks)

    def take(self, key: int) -> Arrays | np.ndarray:
        return self._due.pop(key)

    def _in_turn(self, is_closing: bool) -> list[Any]:
        blocks = []
        while len(positions := self._positions[self._passed : self._passed + self._size]):
            numbers = self._pipeline.numbers[positions]
            block = self._early.pop(int(numbers.min()), None)
            if block is None and not is_closing and self._early_bytes() <= _MOST_EARLY_BYTES:
                break
            # A worker sends records in the store's order, which "test+train" departs from.
            is_usable = block is not None and np.array_equal(block["_numbers"], numbers)
            blocks.append(block if is_usable else positions)
            self._has_come[numbers] = True
            self._passed += self._size
        return blocks

    def _early_bytes(self) -> int:
        """Roughly: `nbytes` leaves out the contents of strings, which a record's size covers."""
        return sum(
            len(block["_numbers"]) * len(block["_first_record"][0])
            + sum(array.nbytes for array in block.values())
            for block in self._early.values()
        )

    def _keys_for(self, blocks: list[Any]) -> list[int]:
        keyed = {next(self._keys): block for block in blocks}
        self._due.update(keyed)
        return list(keyed)
