"""Naming a method and its client functions, so that a site runs its own copy of them and no code crosses."""

import hashlib
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.harness.methods import Method, installed_methods
from rca_fab_bench.privacy.accounting import Unit


def method_name(method: Method) -> str:
    """An installed method's name, or the digest of a method's files."""
    if method.files:
        return (
            "sha256:" + hashlib.sha256(repr((method.files.main, method.files.helpers)).encode()).hexdigest()
        )
    if method.spec not in installed_methods():
        raise BenchError(
            "Sites run only installed methods and files that they approve. Give a name or file.py."
        )
    return method.spec


def function_name(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', repr(function))}"


def client_functions(method: Method) -> dict[str, FunctionType]:
    """By name, those at the top level of the method's module and of its own modules that that imports."""
    code, found = OwnCode(method.home), {}
    spaces: list[dict[str, Any]] = [inspect.unwrap(method.function).__globals__]
    for space in spaces:
        for value in space.values():
            if isinstance(value, ModuleType) and code.includes(value.__name__):
                inner = vars(value)
            elif isinstance(value, FunctionType) and code.includes(value.__module__):
                inner = value.__globals__
                if unit_of(value) and value.__qualname__.isidentifier():
                    found[function_name(value)] = value
            else:
                continue
            if not any(inner is each for each in spaces):
                spaces.append(inner)
    return found


def unit_of(function: Callable[..., Any]) -> Unit | None:
    """What its first parameter takes, by annotation or else by name.

    A site holds a function to that, since one that returns a record's features would return all of a client's.
    """
    for first in list(inspect.signature(function).parameters.values())[:1]:
        annotation = getattr(first.annotation, "__name__", str(first.annotation)).rpartition(".")[2]
        for word in (annotation.lower(), first.name):
            if word in ("client", "record"):
                return "client" if word == "client" else "record"
    return None
