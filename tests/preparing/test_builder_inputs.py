"""A builder is never served a store that other state made, and harmless state rebuilds nothing."""

import collections
import concurrent.futures
import dataclasses
import functools
import io
import logging
import os
import queue
import random
import sqlite3
import sys
import threading
from pathlib import Path
from random import choice

import numpy as np
import pyarrow as pa
import pytest

import kerasrec
from kerasrec.preparing import data_folder
from kerasrec.preparing.builder_inputs import UNKNOWN, inputs_of
from tests.fresh_process import result_of

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """One entry for each preparation."""
    done, build = [], data_folder.build
    monkeypatch.setattr(data_folder, "build", lambda *given: done.append(1) or build(*given))
    monkeypatch.setenv("KERASREC_DATA_DIR", str(tmp_path / "stores"))
    return done


def texts(builder):
    return [example["text"] for example in builder.examples()]


class Holding(kerasrec.TextClassificationBuilder):
    def __init__(self, state, read):
        super().__init__()
        self.__state, self._read = state, read

    def generate(self, split):
        yield self._read(self.__state), "a"


class Slotted:
    __slots__ = ("word",)

    def __init__(self, word):
        self.word = word

    def get(self):
        return self.word

    def __getstate__(self):
        return {}


class Titled(list):
    def __init__(self, title):
        self.title = title


@dataclasses.dataclass
class Row:
    word: str


def buried(word):
    return functools.reduce(lambda inner, _: [inner], range(40), word)


def dug_up(value):
    return value if isinstance(value, str) else dug_up(value[0])


STATES = {
    "list": (lambda word: [word], lambda state: state[0]),
    "set": (lambda word: {word, 1}, lambda state: (state - {1}).pop()),
    "deque": (lambda word: collections.deque([word]), lambda state: state[0]),
    "slots": (Slotted, lambda state: state.word),
    "bound method": (lambda word: Slotted(word).get, lambda state: state()),
    "built-in method": (lambda word: {0: word}.get, lambda state: state(0)),
    "subclass of list": (Titled, lambda state: state.title),
    "dataclass": (Row, lambda state: state.word),
    "column name": (lambda word: pa.table({word: [1]}), lambda state: state.column_names[0]),
    "array": (lambda word: np.array([[word] * 2] * 2).T, lambda state: str(state[0, 0])),
    "text in memory": (io.StringIO, lambda state: state.read()),
    "closure late in a list": (lambda word: [*range(300), lambda: word], lambda state: state[-1]()),
    "deep nest": (buried, dug_up),
    "reader": (lambda word: kerasrec.readers.creator.np_array([word]), lambda r: str(next(r()))),
    "emptied list": (lambda word: [word], lambda state: state.pop()),
    "iterator": (lambda word: iter([word]), next),
    "beside a cache": (lambda word: {0: word}, lambda state: state.setdefault(1, state[0])),
    "beside a lock": (lambda word: (threading.Lock(), word), lambda state: state[1]),
}


@pytest.mark.parametrize("kind", STATES)
def test_private_state_decides_the_store(builds, kind):
    make, read = STATES[kind]
    for word in ("one", "two", "one"):
        assert texts(Holding(make(word), read)) == [word]
    assert len(builds) == 2


def database(word):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table words as select ?", [word])
    return connection


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda word: (each for each in [word]), next),
        (database, lambda state: state.execute("select * from words").fetchone()[0]),
    ],
)
def test_state_that_cannot_be_seen_is_read_each_time_and_stored_once(builds, make, read):
    builders = [Holding(make(word), read) for word in ("one", "two", "one")]
    assert [texts(each) for each in builders] == [["one"], ["two"], ["one"]]
    assert len(builds) == 3
    assert builders[0].info.path == builders[2].info.path


def test_unseen_rows_that_differ_only_in_their_classes_get_stores_of_their_own(builds):
    class Streamed(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            return self._rows

    for name in ("cat", "dog"):
        builder = Streamed()
        builder._rows = (("text", name) for name in [name])
        assert builder.info.class_names == [name]


def test_an_attribute_that_an_earlier_instance_lacked_counts(builds):
    class Optional(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            yield getattr(self, "_word", "none"), "a"

    later = Optional()
    later._word = "some"
    assert [texts(Optional()), texts(later)] == [["none"], ["some"]]


def test_an_attribute_that_generate_advances_counts_as_it_was_given(builds):
    class Paging(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            self._page += 1
            yield f"page {self._page}", "a"

    for start in (0, 1, 0):
        builder = Paging()
        builder._page = start
        assert texts(builder) == [f"page {start + 1}"]
    assert len(builds) == 2


def test_outside_rows_that_generate_reorders_are_still_watched(builds):
    rows = ["b", "a"]

    class Sorting(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            rows.sort()
            return ((text, "x") for text in rows)

    class Reading(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            return ((text, "x") for text in rows)

    assert texts(Reading()) == ["b", "a"]
    assert texts(Sorting()) == texts(Sorting()) == ["a", "b"]
    assert len(builds) == 2
    assert texts(Reading()) == ["a", "b"]
    rows[0] = "c"
    assert texts(Sorting()) == ["b", "c"]


@pytest.mark.parametrize("kind", ["path", "key", "map"])
def test_a_file_that_private_state_names_is_watched(builds, tmp_path, kind):
    path = tmp_path / "word.txt"
    make, read = {
        "path": (lambda: path, Path.read_text),
        "key": (lambda: {str(path): 0}, lambda state: Path(*state).read_text()),
        "map": (lambda: np.memmap(path, mode="r"), lambda state: state.tobytes().decode()),
    }[kind]
    for number, word in enumerate(("one", "two")):
        path.write_text(word)
        os.utime(path, (number, number))
        assert texts(Holding(make(), read)) == texts(Holding(make(), read)) == [word]
    assert len(builds) == 2


SHARED_CACHE, LOCK, CALLS, MODEL = {}, threading.Lock(), 0, None


class Busy(kerasrec.TextClassificationBuilder):
    runs = 0

    def __init__(self, spy, **options):
        super().__init__(**options)
        self._spy, self._cache, self._count = spy, {}, 0
        self._lock, self._done, self._jobs = threading.RLock(), threading.Event(), queue.Queue()
        self._log, self._out = logging.getLogger("busy"), sys.stderr
        self._pool = concurrent.futures.ThreadPoolExecutor(1)
        self._rng, self._words = random.Random(0), {"a", "set", "of", "some", "words"}
        self._helper = Slotted(self)

    @functools.cached_property
    def _table(self):
        return database("word")

    @functools.cache  # noqa: B019
    def _word(self):
        return choice(["word"])

    def generate(self, split):
        global CALLS, MODEL
        with self._lock, LOCK:
            CALLS, MODEL = CALLS + 1, MODEL or self._table
            type(self).runs += 1
            self._count += self._rng.randrange(9)
            self._spy.append(split)
            self._cache[split] = SHARED_CACHE[split] = Row(self._word())
        yield self._cache[split].word, "a"


def busy_stores(data_dir):
    spy = []
    paths = [Busy(spy, data_dir=data_dir, max_length=n).info.path for n in (4, 4, 4)]
    return [paths, len(spy)]


def test_locks_loggers_counters_and_caches_rebuild_nothing_in_this_process_or_the_next(tmp_path):
    paths, runs = busy_stores(str(tmp_path))
    assert (len(set(paths)), runs) == (1, 1)
    assert result_of(busy_stores, tmp_path) == [paths, 0]


def test_a_counter_that_two_stores_share_rebuilds_neither(builds):
    runs = []

    class Counting(kerasrec.TextClassificationBuilder):
        def generate(self, split):
            runs.append(split)
            yield "text", "a"

    for length in (4, 5, 4, 5):
        Counting(max_length=length).prepare()
    assert len(runs) == 2


def test_a_list_that_holds_itself_and_endless_code_are_unknown():
    loop = []
    loop += [loop, loop]
    closures = [*map(lambda n: lambda: n, range(6000))]
    for state in (loop, closures):
        assert UNKNOWN in {each.digest for each in inputs_of(Holding(state, len)).values()}


def test_a_new_version_of_a_built_in_source_rebuilds_its_stores(builds, tmp_path, monkeypatch):
    table = tmp_path / "rows.csv"
    table.write_text("text,label\ngood film,a\nbad film,b\n")
    first = kerasrec.builder(table)
    assert kerasrec.builder(table).info.path == first.info.path
    source = type(first._kerasrec.source)
    monkeypatch.setattr(source, "version", f"after {source.version}")
    assert kerasrec.builder(table).info.path != first.info.path
    assert len(builds) == 2
