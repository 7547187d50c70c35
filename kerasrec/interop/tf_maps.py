"""The functions that `Dataset.map` has applied to a dataset, to be called on other batches."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_MAPS = {"_MapDataset", "_ParallelMapDataset"}
# These change only when, where and how often a batch comes.
_KEEPING_BATCHES = {
    *("_PrefetchDataset", "_OptionsDataset", "Placed"),
    *("CacheDataset", "_RepeatDataset", "_ShuffleDataset"),
}


class Map:
    """One `map`, as it was traced."""

    def __init__(self, dataset: Any) -> None:
        self._function, self._spec = dataset._map_func.function, dataset.element_spec

    @property
    def is_random(self) -> bool:
        graph = self._function.graph.as_graph_def()
        nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
        return any("Random" in node.op for node in nodes)

    def __call__(self, element: Any) -> Any:
        """From a nest of arrays to a nest of tensors."""
        with tf.device("/CPU:0"):
            flat = self._function(*map(tf.convert_to_tensor, tf.nest.flatten(element)))
        return tf.nest.pack_sequence_as(self._spec, flat)


def maps_since(dataset: Any, is_origin: Callable[[Any], Any]) -> tuple[Any, list[Map]]:
    """The origin and the maps that followed it, or the first dataset that is neither of these."""
    maps: list[Map] = []
    while not is_origin(dataset) and type(dataset).__name__ in _MAPS | _KEEPING_BATCHES:
        if type(dataset).__name__ in _MAPS:
            maps.insert(0, Map(dataset))
        (dataset,) = dataset._inputs()
    return dataset, maps
