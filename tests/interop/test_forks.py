import json
import multiprocessing
import signal

import pytest

import kerasrec
from tests.fresh_process import complaint, forked, result_of


def in_a_child(function, *arguments):
    ours, theirs = multiprocessing.Pipe()

    def answer():
        signal.alarm(60)
        theirs.send(json.dumps(complaint(function, *arguments)))

    child = forked(answer)
    child.join()
    return json.loads(ours.recv()) if ours.poll() else f"it ended with {child.exitcode}"


def children():
    import tensorflow as tf

    found = {"before TensorFlow starts": in_a_child(lambda: list(kerasrec.load("topics")))}
    builder = kerasrec.builder("topics")
    dataset = builder.as_dataset()
    found["a dataset"] = in_a_child(list, dataset)
    half_read = iter(dataset)
    next(half_read)
    return found | {
        "a dataset that was read": in_a_child(list, dataset),
        "a mapped dataset": in_a_child(lambda: list(dataset.map(lambda x, y: x).take(2))),
        "an iterator": in_a_child(list, half_read),
        "load": in_a_child(kerasrec.load, "topics"),
        "examples": in_a_child(lambda: list(builder.examples())),
        "preparing": in_a_child(lambda: kerasrec.builder("topics", max_tokens=99).prepare()),
        "another's dataset": in_a_child(lambda: list(tf.data.Dataset.range(3))),
        "the parent": complaint(list, half_read),
    }


@pytest.fixture(scope="module")
def found():
    return result_of(children)


@pytest.mark.parametrize(
    "use",
    ["a dataset", "a dataset that was read", "a mapped dataset", "an iterator", "load", "examples"],
)
def test_a_forked_child_is_told_why_it_cannot_read(found, use):
    assert found[use].startswith("KerasrecError: This process was forked")
    assert "spawn" in found[use]


@pytest.mark.parametrize(
    "use", ["before TensorFlow starts", "preparing", "another's dataset", "the parent"]
)
def test_what_can_work_still_does(found, use):
    assert found[use] == ""
