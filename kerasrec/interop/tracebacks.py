"""Cuts the traceback of a user's mistake down to the user's own lines."""

import functools
import os
import site
import sysconfig
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from kerasrec.core.errors import KerasrecError

Function = TypeVar("Function", bound=Callable[..., Any])

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NOT_THE_USERS = (_OURS, "<frozen ", *(folder + os.sep for folder in _LIBRARIES))


class CodeError(KerasrecError):
    """Code failed, whether the user's or ours, so the cause is always shown."""


def is_debugging() -> bool:
    return os.environ.get("KERASREC_DEBUG", "0") not in ("", "0")


def public_entry(function: Function) -> Function:
    """Shortens a user's mistake as it leaves this function, or the generator that it returns."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, KerasrecError) or _arose_in_generate(error):
                shorten(error)
            # A bare `raise` does not add this frame again.
            raise
        return _iterated(result) if isinstance(result, types.GeneratorType) else result

    return cast(Function, entry)


def _iterated(items: Generator[Any, None, None]) -> Generator[Any, None, None]:
    try:
        yield from items
    except KerasrecError as error:
        shorten(error)
        raise


def shorten(error: BaseException) -> None:
    """Keeps only the user's frames, and a cause only if it passed through the user's code."""
    if is_debugging():
        return
    kept = None
    for each in reversed(list(filter(_is_users, _entries(error)))):
        kept = types.TracebackType(kept, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = kept
    cause = error.__cause__ or error.__context__
    if cause and not isinstance(error, CodeError) and not any(map(_is_users, _entries(cause))):
        # This hides `__context__` too, but leaves it for a debugger.
        error.__cause__ = None


def arose_in_users_code(error: BaseException) -> bool:
    """Whether the user's code, or a library that it called, raised this."""
    ours_or_users = [e for e in _entries(error) if _is_users(e) or _file(e).startswith(_OURS)]
    return bool(ours_or_users) and _is_users(ours_or_users[-1])


def _arose_in_generate(error: BaseException) -> bool:
    names = (each.tb_frame.f_code.co_name for each in _entries(error) if _is_users(each))
    return "generate" in names and arose_in_users_code(error)


def _entries(error: BaseException) -> Generator[types.TracebackType, None, None]:
    each = error.__traceback__
    while each:
        yield each
        each = each.tb_next


def _file(entry: types.TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _is_users(entry: types.TracebackType) -> bool:
    # A compiled library's frames have only a relative name, such as "pyarrow/error.pxi".
    is_compiled = _file(entry).endswith((".pyx", ".pxi", ".pxd"))
    return not (is_compiled or _file(entry).startswith(_NOT_THE_USERS))
