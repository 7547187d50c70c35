"""Digests that change whenever a store would come out differently."""

import argparse
import dataclasses
import datetime
import dis
import enum
import functools
import itertools
import numbers
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pydantic
import xxhash

from kerasrec.preparing.named_files import named_files

_DEEPEST_VALUE = 24
# Of a long list, only the first items are searched for code and for names of files.
_MOST_SEARCHED = 200
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_WRAPPERS = (
    *(staticmethod, classmethod, property, functools.cached_property),
    *(types.MethodType, type(functools.cache(id))),
)


def digest(*values: Any) -> str:
    """A digest of plain data, arrays and code that is the same in every process."""
    hasher = xxhash.xxh3_64()
    for part in _parts(values, 0, {}):
        hasher.update(part)
    return hasher.hexdigest()


class Inputs(NamedTuple):
    """The pieces of a user's own builder, by name.

    Attributes:
        code: Digests of its class, and of the functions and classes that it uses.
        values: Digests of its attributes, and of the values that the code takes from outside.
        files: The files that the strings in each of those name.
    """

    code: dict[str, str]
    values: dict[str, str]
    files: dict[str, list[str]]


def users_inputs(builder: object) -> Inputs:
    inputs = Inputs({}, {}, {})
    classes = [c for c in type(builder).__mro__[:-1] if not c.__module__.startswith("kerasrec.")]
    classes = [each for each in classes if each.__module__ not in ("abc", "builtins", "typing")]
    if not classes:
        return inputs
    found: dict[str, Any] = {}
    for name, value in vars(builder).items():
        # The store's key covers `path`, and `data_dir` is no input.
        if not name.startswith("_") and name not in ("path", "data_dir"):
            _collect(f"self.{name}", value, found)
    for each in classes:
        _collect_members(each.__name__, each, found)
    for name, value in found.items():
        is_in_class = "/" not in name and not name.startswith("self.")
        is_code = is_in_class or isinstance(value, types.FunctionType | type)
        (inputs.code if is_code else inputs.values)[name] = digest(value)
        if isinstance(value, types.FunctionType):
            constants = [code.co_consts for code in _codes(value.__code__)]
            texts = _paths_in([constants, value.__defaults__, value.__kwdefaults__])
        else:
            texts = _paths_in([*itertools.islice(_leaves(value), _MOST_SEARCHED)])
            texts = _paths_in(value) if any(map(named_files, texts)) else iter(())
        # Also where there is none now, so that one which appears is noticed.
        inputs.files[name] = [path for text in texts for path in named_files(text)]
    return inputs


def _collect_members(name: str, owner: type, found: dict[str, Any]) -> None:
    for member, value in vars(owner).items():
        is_method = isinstance(value, types.FunctionType)
        if is_method or not member.startswith(("__", "_abc_")):
            _collect(f"{name}.{member}", value, found)


def _collect(name: str, value: Any, found: dict[str, Any]) -> None:
    """Adds a value, and the user's code that can be reached from it."""
    for wrapper in ("__func__", "fget", "func", "__wrapped__"):
        if isinstance(value, _WRAPPERS):
            value = getattr(value, wrapper, value)
    is_code = isinstance(value, types.FunctionType | type)
    if is_code and any(value is seen for seen in found.values()):
        return
    found[name] = value
    if isinstance(value, types.FunctionType):
        _collect_used(name, value, found)
    elif isinstance(value, type):
        for each in value.__mro__:
            if _is_users(each.__module__):
                _collect_members(f"{name}/{each.__name__}", each, found)
    else:
        for number, leaf in enumerate(itertools.islice(_leaves(value), _MOST_SEARCHED)):
            if isinstance(leaf, types.FunctionType | type):
                _collect(f"{name}[{number}]", leaf, found)
            elif _is_open_to_view(leaf):
                _collect(f"{name}[{number}]", type(leaf), found)


def _collect_used(name: str, function: types.FunctionType, found: dict[str, Any]) -> None:
    names = [each for code in _codes(function.__code__) for each in code.co_names]
    # `row.text` says nothing about a global called `text`.
    used = {
        step.argval: function.__globals__[step.argval]
        for code in _codes(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__
    }
    for each, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[each] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    for each, module in list(used.items()):
        if isinstance(module, types.ModuleType) and _is_users(module.__name__, module):
            used |= {f"{each}.{n}": vars(module)[n] for n in names if n in vars(module)}
    for each, target in used.items():
        is_foreign = isinstance(target, types.FunctionType) and (
            target.__globals__ is not function.__globals__
            and target.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
            and not target.__closure__
        )
        if not is_foreign:
            _collect(f"{name}/{each}", target, found)


def _is_users(module_name: str, module: object = None) -> bool:
    # A notebook, debugger or profiler runs the user's code as `__main__` from a library's file.
    if module_name == "__main__":
        return True
    file = getattr(module or sys.modules.get(module_name), "__file__", None)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)


def _is_open_to_view(value: Any) -> bool:
    """Whether an object is no more than its attributes, as a user's settings or records are."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return True
    modules = {each.__module__ for each in type(value).__mro__} - {"builtins", "abc", "typing"}
    is_users = all(map(_is_users, modules))
    return bool(modules) and is_users and hasattr(value, "__dict__")


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """A value, or what it holds a few levels down."""
    if not isinstance(value, dict | list | tuple):
        yield value
        if isinstance(value, functools.partial):
            value = [value.func, *value.args, *value.keywords.values()]
        elif _is_open_to_view(value):
            value = vars(value)
        else:
            return
    if depth < 4:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, depth + 1)


def _paths_in(value: Any) -> Iterator[str]:
    return (str(leaf) for leaf in _leaves(value) if isinstance(leaf, str | os.PathLike))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _parts(value: Any, depth: int, met: dict[int, int]) -> Iterator[Any]:
    if value is None or isinstance(value, str | int | float | range | enum.Enum | np.generic):
        yield f"{value!a},".encode()
    elif isinstance(value, bytes | bytearray):
        yield from (b"%d:" % len(value), value)
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif type(value) in (list, tuple) and _is_simple(value):
        yield ascii(value).encode()
    elif isinstance(value, list | tuple) and depth < _DEEPEST_VALUE:
        yield b"[%d" % len(value)
        for item in value:
            yield from _parts(item, depth + 1, met)
    elif depth < _DEEPEST_VALUE and (plain := _as_plain(value)) is not value:
        yield from _parts(plain, depth + 1, met)
    elif depth < _DEEPEST_VALUE and _is_open_to_view(value):
        # Objects may point at each other.
        is_new = id(value) not in met
        yield b"<%d" % met.setdefault(id(value), len(met))
        yield from _parts([type(value), vars(value)] if is_new else None, depth + 1, met)
    else:
        # An open file, a connection or a module: its content is out of sight.
        yield type(value).__qualname__.encode()


def _is_simple(items: Any) -> bool:
    """Whether `ascii` spells out these values, or rows of them, which is far quicker."""
    kinds = set(map(type, items))
    if kinds <= {list, tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(items)))
    return kinds <= {str, int, float}


def _as_plain(value: Any) -> Any:
    if isinstance(value, type | types.ModuleType):
        return value.__name__
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, datetime.date | datetime.timedelta | numbers.Number):
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return getattr(value, "__dict__", value)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if hasattr(type(value), "__array__"):
        try:
            return np.asarray(value)
        except (TypeError, ValueError, NotImplementedError):
            return value
    return value
