"""Errors that point into the method's own file."""

import functools
import inspect
import linecache
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from rca_fab_bench.errors import BenchError, MethodError


class LocatedError(MethodError):
    """A method's error whose message already says where it arose."""


def _locate(error: BaseException, function: Callable[..., Any], hint: str) -> LocatedError:
    """`error`, placed at the last line it passed in `function`'s file, or else at `function` itself."""
    what = str(error) if isinstance(error, BenchError) else f"{type(error).__name__}: {error}"
    what += hint
    code = _code(function)
    if code is None:
        return LocatedError(f"in {function!r}: {what}")
    line, name = code.co_firstlineno, code.co_name
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename == code.co_filename:
            line, name = number, frame.f_code.co_name
    source = linecache.getline(code.co_filename, line).strip()
    return LocatedError(
        f"{code.co_filename}:{line}, in {name}: {what}" + (f"\n    {source}" if source else "")
    )


@contextmanager
def blaming(function: Callable[..., Any], hint: Callable[[], str] = str) -> Iterator[None]:
    """Turn whatever the block raises into an error that points into `function`'s file, and ends in `hint()`."""
    try:
        yield
    except LocatedError:
        raise
    except (Exception, SystemExit) as error:
        raise _locate(error, function, hint()) from error


def _code(function: Any) -> CodeType | None:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
