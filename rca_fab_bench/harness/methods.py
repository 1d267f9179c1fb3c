"""Finding a method by name, file or module, and checking its parameters."""

import functools
import hashlib
import importlib
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from rca_fab_bench.errors import BenchError, MethodError

ENTRY_POINT_GROUP = "rca_fab_bench.methods"
MODULE_PREFIX = "rca_fab_bench_method_"
SERVER_PARAMETER_NAMES = ("fed", "federation")


@dataclass(frozen=True)
class Method:
    """A function `(federation, **params) -> model`. `spec` is how the command line would name it.

    A method loaded from a file keeps that `source`, and travels to other processes as source.
    """

    name: str
    function: Callable[..., Any]
    spec: str
    source: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source is None:
            return Method, (self.name, self.function, self.spec)
        filename, _, entry = self.spec.rpartition(":")
        return from_source, (self.source, filename, entry)

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters after the federation."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def accepts(self, name: str) -> bool:
        return name in self.parameters or any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())

    def bind(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`params`, checked against the function's signature. A whole number given for a float becomes one."""
        for name in params:
            if not self.accepts(name):
                known = ", ".join(self.parameters) or "none"
                raise BenchError(f"{self.name} has no parameter {name!r}. Its parameters: {known}.")
        for name, p in self.parameters.items():
            if (
                p.default is p.empty
                and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
                and name not in params
            ):
                raise BenchError(f"{self.name} needs a value for {name!r} (--set {name}=VALUE).")
        return {name: self._typed(name, value) for name, value in params.items()}

    def _typed(self, name: str, value: Any) -> Any:
        parameter = self.parameters.get(name)
        value = value.item() if getattr(value, "shape", None) == () else value
        if parameter is None or value is None:
            return value
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if isinstance(parameter.default, float) or parameter.annotation in (float, float | None):
            expected, fits = "a finite number", is_number and abs(value) < float("inf")
            value = float(value) if fits else value
        elif isinstance(parameter.default, bool):
            expected, fits = "true or false", isinstance(value, bool)
        elif parameter.annotation is int:
            expected, fits = "a whole number", is_number and isinstance(value, int)
        else:
            expected, fits = "a number", is_number or not isinstance(parameter.default, int)
        if not fits:
            raise BenchError(f"{self.name}'s parameter {name!r} takes {expected}, not {value!r}.")
        return value


MethodLike = Method | str | os.PathLike[str] | Callable[..., Any]


def find_method(method: MethodLike) -> Method:
    """The method that a function, an installed name, `file.py[:Name]` or `module:Name` stands for."""
    if isinstance(method, Method):
        return method
    if callable(method):
        name = getattr(method, "__name__", type(method).__name__)
        return Method(name, method, f"{getattr(method, '__module__', '')}:{name}")
    spec = os.fspath(method)
    place, colon, entry = spec.rpartition(":")
    if spec.lower().endswith(".py"):
        return from_source(Path(spec).read_bytes(), spec)
    if place.lower().endswith(".py"):
        return from_source(Path(place).read_bytes(), place, entry)
    if colon:
        return Method(entry, _entry(_import(place), entry, place), spec)
    if spec.lower() not in installed_methods():
        raise BenchError(
            f"Unknown method {spec!r}. Give file.py[:Name], module:Name or one of: {', '.join(installed_methods())}."
        )
    return _installed(spec.lower())


@functools.cache
def installed_methods() -> dict[str, metadata.EntryPoint]:
    """The methods that this package and any others register, by name."""
    return {
        point.name.lower(): point for point in sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=str)
    }


@functools.cache
def _installed(name: str) -> Method:
    return Method(name, installed_methods()[name].load(), name)


def module_name(source: bytes) -> str:
    """The name under which `from_source` runs a file."""
    return MODULE_PREFIX + hashlib.sha256(source).hexdigest()[:16]


def from_source(source: bytes, filename: str, entry: str | None = None) -> Method:
    """Execute a method's file afresh, so that nothing is left over from an earlier run of it."""
    module = ModuleType(module_name(source))
    module.__file__ = filename
    sys.modules[module.__name__] = module  # dataclasses and pickle look classes up there
    lines = source.decode(errors="replace").splitlines(keepends=True)
    linecache.cache[filename] = (len(source), None, lines, filename)
    try:
        exec(compile(source, filename, "exec"), vars(module))
    except SyntaxError as error:
        raise MethodError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from error
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
        place = f"{filename}:{frames[-1].lineno}" if frames else filename
        raise MethodError(f"{place}: {type(error).__name__}: {error}") from error
    entry = entry or _only_method(module, filename)
    return Method(entry, _entry(module, entry, filename), f"{filename}:{entry}", source)


def _import(name: str) -> ModuleType:
    path = sys.path
    sys.path = [*path, os.getcwd()]  # An installed command does not look in the working directory by itself.
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise BenchError(f"Cannot import {name!r}: {type(error).__name__}: {error}") from error
    finally:
        sys.path = path


def _entry(module: ModuleType, entry: str, place: str) -> Callable[..., Any]:
    function = getattr(module, entry, None)
    if not callable(function):
        raise BenchError(f"{place} has no function {entry!r}.")
    return function


def _only_method(module: ModuleType, filename: str) -> str:
    found = [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value)
        and value.__module__ == module.__name__
        and not name.startswith("_")
        and next(iter(inspect.signature(value).parameters), None) in SERVER_PARAMETER_NAMES
    ]
    if Path(filename).stem in found:
        return Path(filename).stem
    if len(found) != 1:
        held = (
            f"several methods ({', '.join(found)})" if found else "no function whose first parameter is 'fed'"
        )
        raise BenchError(f"{filename} has {held}. Name one as {filename}:NAME.")
    return found[0]
