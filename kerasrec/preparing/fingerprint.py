"""Digests of options and data, for the keys of stores. Checkpoints hold them: never change one."""

import argparse
import dataclasses
import datetime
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
from typing import Any

import numpy as np
import pydantic
import xxhash

_DEEPEST_VALUE = 24
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


def digest(*values: Any) -> str:
    """A digest of plain data, arrays and code that is the same in every process."""
    hasher = xxhash.xxh3_64()
    for part in _parts(values, 0, {}):
        hasher.update(part)
    return hasher.hexdigest()


def is_users_module(module_name: str) -> bool:
    # A notebook, debugger or profiler runs the user's code as `__main__` from a library's file.
    if module_name == "__main__":
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return file is not None and not file.startswith(_LIBRARY_FOLDERS)


def _is_open_to_view(value: Any) -> bool:
    """Whether an object is no more than its attributes, as a user's settings or records are."""
    if isinstance(value, types.SimpleNamespace | argparse.Namespace):
        return True
    modules = {each.__module__ for each in type(value).__mro__} - {"builtins", "abc", "typing"}
    is_users = all(map(is_users_module, modules))
    return bool(modules) and is_users and hasattr(value, "__dict__")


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
