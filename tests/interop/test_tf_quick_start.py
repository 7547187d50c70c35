import tensorflow as tf
from tensorflow.core.framework import graph_pb2

from kerasrec.interop import tf_quick_start
from kerasrec.interop.tf_quick_start import flat_mapped, mapped


def squares_counted():
    offset = tf.constant(1, tf.int64)
    pairs = mapped(tf.data.Dataset.range(3), lambda n: (n * n, {"more": n + offset}), 2)
    return flat_mapped(pairs, lambda square, rest: tf.data.Dataset.range(square, rest["more"] + 2))


def test_the_functions_are_marked_as_needing_no_optimiser():
    assert tf_quick_start.is_available()
    graph = graph_pb2.GraphDef.FromString(squares_counted()._as_serialized_graph().numpy())
    marks = [each.attr["experimental_ints_on_device"].b for each in graph.library.function]
    assert marks == [True, True]


def test_the_elements_are_those_of_the_public_methods(monkeypatch):
    quick = squares_counted()
    monkeypatch.setattr(tf_quick_start, "is_available", lambda: False)
    public = squares_counted()
    assert [*quick.as_numpy_iterator()] == [*public.as_numpy_iterator()] == [0, 1, 2, 1, 2, 3, 4]
    assert quick.element_spec == public.element_spec
