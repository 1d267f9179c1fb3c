"""The arrays that a client function reaches without being passed them.

Weights read through a closure or a global would still have to be sent, so they count as broadcast.
"""

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from rca_fab_bench.federation.networks import Architecture

# How many references are followed from the function.
DEPTH = 8


def captured_bytes(function: Callable[..., Any]) -> int:
    """Their size, each counted once. Helpers and objects are followed if they are from the function's module."""
    plain = function
    while isinstance(plain, functools.partial):
        plain = plain.func
    home = getattr(plain, "__module__", None)
    seen: dict[int, Any] = {}
    level: Iterable[Any] = [function]
    for _ in range(DEPTH):
        fresh = {id(value): value for value in level if id(value) not in seen}
        seen |= fresh
        level = [part for value in fresh.values() for part in _references(value, home)]
    return sum(value.nbytes for value in seen.values() if isinstance(value, Tensor | np.ndarray))


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of `code`, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> set[str]:
    return {step.argval for step in instructions(code) if step.opname == "LOAD_GLOBAL"}


def _references(value: Any, home: str | None) -> Iterable[Any]:
    if isinstance(value, tuple | list | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, nn.Module):
        return Architecture(value).tensors
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, getattr(value.__self__, "__dict__", None)
    if inspect.isfunction(value) and value.__module__ == home:
        found = [value.__defaults__, value.__kwdefaults__]
        found += map(value.__globals__.get, _global_names(value.__code__))
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                found.append(cell.cell_contents)
        return found
    if isinstance(value, SimpleNamespace) or type(value).__module__ == home:
        return getattr(value, "__dict__", {}).values()
    return ()
