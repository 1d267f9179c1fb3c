"""Finding a method by name, file or module, and checking its parameters."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.guard import running_a_method
from rca_fab_bench.harness.method_files import MethodFiles

ENTRY_POINT_GROUP = "rca_fab_bench.methods"
SERVER_PARAMETER_NAMES = ("fed", "federation")


@dataclass(frozen=True)
class Method:
    """A function `(federation, **params) -> model`. `spec` is how the command line would name it.

    A method loaded from `files`, where it is called `entry`, travels to other processes as those.
    """

    name: str
    function: Callable[..., Any]
    spec: str
    files: MethodFiles | None = None
    entry: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        if self.files is None:
            return Method, (self.name, self.function, self.spec)
        return from_files, (self.files, self.entry)

    @property
    def home(self) -> str:
        """The package that it comes from, which counts as its own code even if it is installed."""
        package = str(getattr(self.function, "__module__", "")).partition(".")[0]
        return "" if package in ("rca_fab_bench", "functools") else package

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The parameters after the federation."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def features(self, otherwise: str) -> str:
        """The features of a run that names none."""
        return getattr(self.function, "features", otherwise)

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
        elif parameter.annotation in (int, int | None):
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
        return from_files(MethodFiles.read(Path(spec)))
    if place.lower().endswith(".py"):
        return from_files(MethodFiles.read(Path(place)), entry)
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


def from_files(files: MethodFiles, entry: str | None = None) -> Method:
    """Run a method's files, and take the function `entry` from them, or else their only method."""
    module = files.load()
    entry = entry or _only_method(module, files.filename)
    return Method(entry, _entry(module, entry, files.filename), f"{files.filename}:{entry}", files, entry)


def _import(name: str) -> ModuleType:
    path = sys.path
    sys.path = [os.getcwd(), *path]  # An installed command does not look in the working directory by itself.
    try:
        with running_a_method():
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
