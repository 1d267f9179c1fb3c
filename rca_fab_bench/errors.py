"""The errors that a user can cause and mend. The command line prints them without a traceback."""

import contextlib
import importlib
import operator
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any


class BenchError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


class MethodError(BenchError):
    """A method raised, or broke the rules of the federation."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BenchError(
            f"This needs the '{extra}' extra ({error}). Install the package again with it: "
            f'pip install "PATH[{extra}]", where PATH is its wheel or its clone.'
        ) from error


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int, if it is an integer of Python, NumPy or torch from `low` to `high`."""
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and low <= operator.index(value) <= high:
            return operator.index(value)
    raise BenchError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r}.")


def real_number(name: str, value: Any) -> float:
    """`value` as a float, if it is one number of Python, NumPy or torch."""
    if type(value) is float:
        return value
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not isinstance(value, str | bytes):
            return float(value)
    raise BenchError(f"{name} must be a number, not {value!r}.")


def text_list(taker: str, texts: Iterable[str]) -> list[str]:
    """`texts` as a list, if they are all strings."""
    if isinstance(texts, str):
        raise BenchError(f"{taker} takes a list of texts. Put a single text in a list.")
    texts = list(texts)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise BenchError(f"{taker} takes strings, but text {position} is a {type(text).__name__}.")
    return texts


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse `what`, which needs at least `size` bytes, if this machine or its container has fewer.

    Waiting for a MemoryError is not enough: most systems grant the memory, and kill the process when it is used.
    """
    import psutil

    limit = psutil.virtual_memory().total
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = min(limit, int(Path("/sys/fs/cgroup", file).read_text()))
    if size > limit:
        raise BenchError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and there is {limit / 1e9:,.1f} GB. {advice}"
        )
