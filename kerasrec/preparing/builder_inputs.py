"""All that a user's own builder may read: its code, its state, and the files that these name.

Each input is digested as `pickle` sees it, which reaches inside other libraries' objects. One that
`pickle` refuses, such as a generator or a connection, is `UNKNOWN`, and no store matches it.
"""

import dis
import functools
import glob
import io
import itertools
import mmap
import os
import pickle
import re
import sys
import tempfile
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash

from kerasrec.core import slashed
from kerasrec.core.paths import is_hidden
from kerasrec.preparing.fingerprint import digest, is_users_module
from kerasrec.records.manifest import MARKER_NAME

UNKNOWN = "unknown"

_MOST_INPUTS = 5000
_SMALL_BYTES = 1 << 20
# Unless one of a value's first strings names a file, the others are not tried.
_MOST_TRIED = 200
_LONGEST_PATH = 1024
# This runs on every open. `path` is the way to have a larger folder watched whole.
_MOST_FILES = 50_000
_PLACEHOLDER = re.compile(r"\{\w*\}|%[sd]")
_ATOMS = {str, int, float, bool, bytes, type(None)}
_METHODS = (types.MethodType, types.BuiltinMethodType)
# No example can come out of an object of these classes.
_HOLD_NO_DATA = {
    *("_thread.lock", "_thread.RLock", "threading.Condition", "filelock._api.BaseFileLock"),
    *("multiprocessing.synchronize.SemLock", "multiprocessing.pool.Pool"),
    *("concurrent.futures._base.Executor", "rich.console.Console"),
    *("logging.Logger", "logging.Handler", "loguru._logger.Logger"),
}


class Input(NamedTuple):
    """An attribute, a function, a member of a class, or a value that a function takes from outside.

    Attributes:
        texts: Its strings that may name files.
        is_code: False for a value, by which one class may give several datasets.
        size: About how many bytes it holds.
    """

    value: Any
    digest: str
    texts: list[str]
    is_code: bool
    size: int


def inputs_of(builder: object) -> dict[str, Input]:
    """The inputs by name. Those of the instance begin with "self."."""
    classes = [
        each
        for each in type(builder).__mro__
        if each.__module__.partition(".")[0] not in ("kerasrec", "abc", "builtins", "typing")
    ]
    if not classes:
        return {}
    search = _Search(builder, {each.__module__ for each in classes})
    for each in classes:
        search.add_class(each, is_code=True)
    for name, value in _attributes(builder).items():
        # The store's key covers `path`, and `data_dir` is no input.
        if name not in ("path", "data_dir"):
            search.add(f"self.{name}", value)
    search.follow_code()
    return search.inputs


class _Search:
    """Digests values, and then the functions and classes that it met inside them."""

    def __init__(self, builder: object, builders_modules: set[str]) -> None:
        self.builder, self._builders_modules = builder, builders_modules
        self.inputs: dict[str, Input] = {}
        self._code: list[Any] = []
        self._code_ids: set[int] = set()
        self._names: dict[str, int] = {}

    def add(self, name: str, value: Any, is_code: bool = False) -> None:
        pickler = _Digester(self, output := _Hash())
        try:
            pickler.dump(value)
            found = output.hasher.hexdigest()
        except Exception:  # An object may refuse with any error.
            found = UNKNOWN
        is_function = isinstance(value, types.FunctionType)
        texts = [*itertools.islice(pickler.texts(), None if is_function else _MOST_TRIED)]
        if len(texts) == _MOST_TRIED and any(map(named_files, set(texts))):
            texts = [*pickler.texts()]
        self.inputs[name] = Input(value, found, [*dict.fromkeys(texts)], is_code, output.size)

    def add_class(self, owner: type, is_code: bool = False) -> None:
        self._code_ids.add(id(owner))
        name = self._new_name(owner)
        for member, value in vars(owner).items():
            is_method = isinstance(value, types.FunctionType | classmethod | staticmethod)
            if is_method or not member.startswith(("__", "_abc_", "_kerasrec")):
                self.add(f"{name}/{member}", value, is_code or is_method)

    def meet(self, code: Any) -> None:
        if id(code) not in self._code_ids:
            self._code_ids.add(id(code))
            self._code.append(code)

    def follow_code(self) -> None:
        # The list grows meanwhile.
        for code in self._code:
            if len(self.inputs) > _MOST_INPUTS:
                self.inputs["the rest"] = Input(None, UNKNOWN, [], True, 0)
                return
            if isinstance(code, type):
                self.add_class(code)
                continue
            name = self._new_name(code)
            for each, value in self._used_by(code).items():
                self.add(f"{name}/{each}", value, isinstance(value, types.FunctionType | type))

    def is_users(self, module_name: Any) -> bool:
        """A plugin's builder lies among the libraries, and is still the user's."""
        return module_name in self._builders_modules or is_users_module(module_name)

    def _new_name(self, code: Any) -> str:
        count = self._names[code.__qualname__] = self._names.get(code.__qualname__, 0) + 1
        return str(code.__qualname__) + (f"#{count}" if count > 1 else "")

    def _used_by(self, function: types.FunctionType) -> dict[str, Any]:
        codes, outside, used = list(_codes(function.__code__)), function.__globals__, {}
        # Code from `exec` may belong to no module that can be looked up.
        if self.is_users(outside.get("__name__")) or outside.get("__name__") not in sys.modules:
            # `row.text` says nothing about a global called `text`.
            used = {
                step.argval: outside[step.argval]
                for step in itertools.chain(*map(dis.get_instructions, codes))
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in outside
            }
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            try:
                used[name] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        # Of a user's module, only the names that the function mentions.
        mentioned = dict.fromkeys(name for code in codes for name in code.co_names)
        waiting, opened = list(used.items()), set()
        for name, value in waiting:
            is_module = isinstance(value, types.ModuleType)
            used[name] = (value.__name__.encode(),) if is_module else value
            if is_module and value not in opened and self.is_users(value.__name__):
                opened.add(value)
                waiting += [(f"{name}.{n}", vars(value)[n]) for n in mentioned if n in vars(value)]
        return used


class _Hash:
    """A file that keeps only the digest and the size of what is written to it."""

    def __init__(self) -> None:
        self.hasher, self.size = xxhash.xxh3_64(), 0

    def write(self, data: Any) -> None:
        raw = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.hasher.update(raw)
        self.size += len(raw)


class _Digester(pickle.Pickler):
    """Writes the same bytes for equal values in every process. Nothing ever loads them."""

    def __init__(self, search: _Search, output: _Hash) -> None:
        super().__init__(output, protocol=5)
        # Or the bytes would depend on which equal strings are one object.
        self.fast = True
        self._search = search
        self._collections: list[Any] = []
        self._met: dict[int, tuple[int, Any]] = {}

    def dump(self, value: Any) -> None:
        super().dump([value])

    def texts(self) -> Iterator[str]:
        for each in self._collections:
            yield from (
                x for x in (each.values() if type(each) is dict else each) if type(x) is str
            )
            if type(each) is dict:
                # A key such as "data" is a field's name, even if there is such a folder.
                yield from (
                    x for x in each if type(x) is str and ("." in x or "/" in slashed.of(x))
                )

    def persistent_id(self, value: Any) -> Any:
        """What to write in place of a value, or None to write it as `pickle` does."""
        kind = type(value)
        if kind in _ATOMS:
            return None
        if kind in (list, tuple, dict):
            self._collections.append(value)
            return None
        # Rows may hold a great many of these, and `pickle` is slow with them.
        if isinstance(value, np.number):
            return value.dtype.str, value.tobytes()
        if kind is np.ndarray and value.dtype.kind in "biufSU" and value.nbytes <= _SMALL_BYTES:
            return f"{value.dtype.str}{value.shape}", value.tobytes()
        if value is self._search.builder:
            return "self"
        # Objects may point at each other. Each is held, so that no other takes its id.
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        if callable(value) or isinstance(value, types.ModuleType):
            return self._code(value) or self._data(value)
        return self._data(value)

    def _code(self, value: Any) -> Any:
        search = self._search
        if isinstance(value, type):
            for each in (each for each in value.__mro__ if search.is_users(each.__module__)):
                search.meet(each)
            return value.__qualname__
        if isinstance(value, types.ModuleType):
            own = vars(value) if search.is_users(value.__name__) else {}
            return value.__name__, {n: v for n, v in own.items() if not n.startswith("__")}
        # A library's own function goes by its name, even one that is a method, as `random.choice`.
        owner = value.__self__ if isinstance(value, _METHODS) else value
        homes = [getattr(value, "__module__", None), type(owner).__module__]
        name = str(getattr(value, "__name__", ""))
        for home in (each for each in homes if each in sys.modules and not search.is_users(each)):
            if vars(sys.modules[home]).get(name) is value:
                return f"{home}.{name}"
        if isinstance(value, types.FunctionType):
            search.meet(value)
            return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        # Such as what `functools.cache` and `tf.function` make.
        if "__wrapped__" in getattr(value, "__dict__", ()) and not search.is_users(homes[1]):
            return (value.__wrapped__,)
        return None

    def _data(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, " ".join(value.co_names)
        if kind in (set, frozenset):
            return "set", sorted(value, key=lambda x: x if type(x) is str else digest(x))
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, property | functools.cached_property):
            return (value.fget if isinstance(value, property) else value.func,)
        if "_kerasrec" in getattr(value, "__dict__", ()) or self._is_all_users(kind):
            # Not by its `__getstate__`, which may leave out the very data.
            return kind, _attributes(value)
        if isinstance(value, os.PathLike | np.str_):
            return ([str(os.fspath(value))],)
        if isinstance(value, Mapping):
            is_users = self._search.is_users(kind.__module__)
            return kind, dict(value), _attributes(value) if is_users else None
        if isinstance(value, type({}.keys()) | type({}.values()) | type({}.items())):
            return (list(value),)
        if isinstance(value, threading.local):
            return (vars(value),)
        if isinstance(value, np.memmap) and value.mode == "r" and type(value.base) is mmap.mmap:
            # It may be far larger than memory, so its file is watched instead.
            return [value.filename], value.offset, value.shape, value.strides, value.dtype
        return "no data" if _holds_no_data(value) else None

    def _is_all_users(self, kind: type) -> bool:
        modules = {each.__module__ for each in kind.__mro__[:-1]} - {"abc", "typing"}
        return bool(modules) and all(map(self._search.is_users, modules))


def _holds_no_data(value: Any) -> bool:
    if value is sys.stdout or value is sys.stderr:
        return True
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return any(f"{c.__module__}.{c.__qualname__}" in _HOLD_NO_DATA for c in type(value).__mro__)


def _attributes(value: object) -> dict[str, Any]:
    """Those in `__dict__` and those in `__slots__`, but for kerasrec's own."""
    state: Any = object.__getstate__(value)
    parts = filter(None, state if isinstance(state, tuple) else [state])
    return {n: v for part in parts for n, v in part.items() if not n.startswith("_kerasrec")}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def named_files(text: str) -> list[str]:
    """The local files that a string may stand for: one, a folder's, or those of a pattern."""
    if len(text) >= _LONGEST_PATH or not text.isprintable():
        return []
    return list(itertools.islice(_files(slashed.expanduser(text)), _MOST_FILES))


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        yield from _under(path)
    elif re.fullmatch(r"\.(csv|tsv|txt|jsonl?|parquet|npz)", path):
        # What is left of f"{split}.csv".
        usual = (split + path for split in ("train", "validation", "val", "dev", "test"))
        yield from filter(os.path.isfile, usual)
    elif "*" in path:
        yield from _under(os.path.dirname(path.partition("*")[0]))
    elif (start := _PLACEHOLDER.split(path)[0]) != path or re.search(r"\w[_.-]$", path):
        # What is left of f"data/reviews_{split}.csv".
        if start.endswith("/"):
            yield from _under(start)
        elif start:
            yield from filter(os.path.isfile, sorted(glob.glob(glob.escape(start) + "*")))


def _under(folder: str) -> Iterator[str]:
    # Folders such as "." and "/" hold far more than data, and change all the time.
    top = slashed.join(slashed.realpath(folder), "")
    broad = (slashed.getcwd(), slashed.expanduser("~"), tempfile.gettempdir())
    if any(slashed.join(slashed.realpath(each), "").startswith(top) for each in broad):
        return
    for parent, folders, names in os.walk(folder):
        is_of_stores = MARKER_NAME in names
        folders[:] = [] if is_of_stores else sorted(n for n in folders if not is_hidden(n))
        if not is_of_stores:
            yield from (slashed.join(parent, n) for n in sorted(names) if not is_hidden(n))
