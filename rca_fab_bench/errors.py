"""The errors that a user can cause and mend. The command line prints them without a traceback."""

import importlib
import numbers
from types import ModuleType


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
            f"This needs the '{extra}' extra ({error}). In a checkout: pip install -e '.[{extra}]'"
        ) from error


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """`value` as an int, if it is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise BenchError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r}.")
    return int(value)
