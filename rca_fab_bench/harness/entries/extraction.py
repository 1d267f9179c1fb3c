"""One file that holds a function of a notebook or a script, and everything that it uses.

Functions and classes are copied. Modules, and what an installed package provides, are imported. Numbers and text
keep the value that they have now. Any other value is made again by its assignment, so that nothing an earlier run
left in it, such as records, gets into the file.
"""

import __future__

import ast
import contextlib
import inspect
import logging
import sys
from collections import ChainMap
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.own_code import OwnCode, needs
from rca_fab_bench.federation.parcels import fingerprint
from rca_fab_bench.harness.entries.definitions import Definition, around, latest
from rca_fab_bench.harness.method_files import MethodFiles, is_installed

# What names mean at some place. The last map has the globals.
Scope = ChainMap[str, Any]


def extract(function: Callable[..., Any]) -> tuple[MethodFiles, str]:
    """The file for `function` and its name there, or an error that names what cannot be kept."""
    if not inspect.isfunction(function):
        raise BenchError(
            f"Cannot keep the source of a {type(function).__name__}. Submit a function, with its settings in params."
        )
    name = _undecorated(function).__name__
    name = name if name.isidentifier() else "method"
    file = _File()
    file.add(name, function, ChainMap(function.__globals__))
    beside = Path(_undecorated(function).__globals__.get("__file__", "")).parent
    files = file.written(f"<the kept source of {name}>", beside)
    files.check_imports()
    with files.errors_located():
        loaded = vars(files.load())
    for variable, value in file.remade.items():
        if _state(loaded[variable]) != _state(value):
            raise _refusal(
                variable,
                "its source does not give the value that it has now. It is random, or was changed "
                "afterwards. Assign it in one statement, or make it inside the method",
            )
    return files, name


class _ByName(OwnCode):
    """Code counts by its name, as the kept file's functions, classes and modules are other objects."""

    def is_shared(self, value: Any) -> bool:
        return isinstance(value, FunctionType | type | ModuleType) or super().is_shared(value)


def _state(value: Any) -> str:
    if isinstance(value, ModuleType):
        incidental = ModuleType | logging.Logger  # These depend on how the module was imported.
        value = {
            k: v for k, v in vars(value).items() if not (k.startswith("__") or isinstance(v, incidental))
        }
    return fingerprint(value, _ByName())


class _File:
    """The imports, constants and definitions of the file, each definition after those it needs."""

    def __init__(self) -> None:
        self.remade: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._constants: list[str] = []
        self._blocks: dict[str, Definition | None] = {}

    def add(self, name: str, value: Any, scope: Scope) -> None:
        """Make `name` stand for `value`, as it does in `scope`."""
        if name in self._values:
            if self._values[name] is value or (_is_constant(value) and self._values[name] == value):
                return
            raise _refusal(name, "the method uses two different things of that name. Rename or redefine one")
        self._values[name], home = value, scope.maps[-1]
        if statement := import_statement(name, value):
            self._imports.add(statement)
            if isinstance(value, ModuleType) and not is_installed(value.__name__):
                self.remade[name] = value
        elif inspect.isclass(value):
            self._add_class(name, value, getattr(sys.modules.get(value.__module__), "__dict__", home))
        elif inspect.isfunction(inspect.unwrap(value)):
            self._add_function(name, value)
        elif not _is_constant(value) and home.get(name) is value and (definition := latest(name, home)):
            self.remade[name] = value
            self._copy(name, definition, ChainMap(home))
        elif _is_literal(value):
            self._constants.append(f"{name} = {value!r}")
        else:
            advice = "Assign it at the top level, or make it inside the method"
            raise _refusal(name, f"no assignment of this {type(value).__name__} was found. {advice}")

    def written(self, filename: str, folder: Path) -> MethodFiles:
        lines = sorted(self._imports, key=lambda line: ("__future__" not in line, line[0] == "f", line))
        lines += ["", *self._constants] if self._constants else []
        origins = {}
        for text, origin in self._blocks.items():
            lines += ["", ""] if lines else []
            for place, line in enumerate(origin.lines if origin else (), len(lines) + 1):
                origins[f"{filename}:{place}"] = f"{origin and origin.filename}:{line}"
            lines += text.split("\n")
        files = MethodFiles.read(folder / filename, "\n".join([*lines, ""]).encode())
        return replace(files, filename=filename, origins=origins)

    def _add_class(self, name: str, cls: type, home: Any) -> None:
        """Its statement is the one around one of its own functions or, without any, the latest of its name."""
        codes = [inspect.unwrap(each).__code__ for each in vars(cls).values() if inspect.isfunction(each)]
        definition = next(filter(None, (around(code, cls.__name__) for code in codes)), None)
        if not (definition := definition or latest(cls.__name__, home)):
            raise _refusal(name, "its source cannot be found. Define it at the top level of a file or a cell")
        self._copy_as(name, cls.__name__, definition, ChainMap(definition.enclosing(), home))

    def _add_function(self, name: str, value: FunctionType) -> None:
        inner = _undecorated(value)
        if any(
            level for _, level, _ in needs(inner.__code__)[1]
        ):  # A relative import works only in its package.
            return self._imports.add(f"from {inner.__module__} import {inner.__name__} as {name}")
        if not (definition := around(inner.__code__, inner.__code__.co_name)):
            raise _refusal(name, "its source cannot be found. Define it with `def`, in a file or a cell")
        decorated = bool(getattr(definition.node, "decorator_list", None))
        if inner is not value and not decorated:
            raise _refusal(name, "a call wrapped it. Write the wrapper as a decorator, with @")
        if inner.__code__.co_flags & __future__.annotations.compiler_flag:
            self._imports.add("from __future__ import annotations")
        scope = _defaults(inner, definition), _closure(inner), definition.enclosing(), inner.__globals__
        own_name = name if isinstance(definition.node, ast.Lambda) else inner.__name__
        self._copy_as(name, own_name, definition, ChainMap(*scope))
        if getattr(value, "batched", False) and not decorated:
            self._blocks[f"{own_name}.batched = True"] = None

    def _copy_as(self, name: str, own_name: str, definition: Definition, scope: Scope) -> None:
        if name == own_name:
            return self._copy(name, definition, scope)
        self.add(own_name, self._values[name], scope)
        self._blocks[f"{name} = {own_name}"] = None

    def _copy(self, name: str, definition: Definition, scope: Scope) -> None:
        try:
            now, later = definition.names()
        except SyntaxError as error:
            raise _refusal(name, f"it cannot stand alone in a file ({error.msg})") from None
        self._add_all(now, scope)
        is_lambda = isinstance(definition.node, ast.Lambda)
        self._blocks[f"{name} = {definition.text}" if is_lambda else definition.text] = definition
        self._add_all(later, scope)
        # `import sklearn` alone would not load the submodule in `sklearn.svm.SVC`.
        for node in ast.walk(definition.node):
            if isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
                top = path.partition(".")[0]
                if self._values.get(top) is sys.modules.get(top):
                    self._imports.add(f"import {path}")

    def _add_all(self, names: list[str], scope: Scope) -> None:
        for name in names:
            if name in scope and not name.startswith("__"):
                self.add(name, scope[name], scope)


def import_statement(name: str, value: Any) -> str | None:
    """The shortest import that gives `value` as `name`, if it is a module or an installed package provides it."""
    own_name = str(getattr(value, "__name__", ""))
    alias = own_name if name == own_name else f"{own_name} as {name}"
    if isinstance(value, ModuleType):
        return f"import {alias}"
    parts = str(getattr(value, "__module__", "")).split(".")
    for path in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if own_name and getattr(sys.modules.get(path), own_name, None) is value and is_installed(path):
            return f"from {path} import {alias}"
    return None


def _refusal(name: str, reason: str) -> BenchError:
    return BenchError(
        f"Cannot keep {name!r} with the entry: {reason}. Or save the method as a file, and submit that."
    )


def _undecorated(function: FunctionType) -> FunctionType:
    """The function that was written under the decorators, whether or not they use `functools.wraps`."""
    inner = inspect.unwrap(function)
    if not inspect.isfunction(inner):
        return function
    for held in _closure(inner).values():
        if inspect.isfunction(held) and held is not inner and held.__globals__.get(held.__name__) is function:
            return held
    return inner


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            values[name] = cell.cell_contents
    return values


def _defaults(function: FunctionType, definition: Definition) -> dict[str, Any]:
    """The names given as default arguments, with the values that they had when the function was defined."""
    arguments: ast.arguments = definition.node.args  # type: ignore[union-attr]
    written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return {n.id: value for n, value in zip(written, values, strict=False) if isinstance(n, ast.Name)}


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in (type(None), bool, int, float, str, bytes) and _is_literal(value)


def _is_literal(value: Any) -> bool:
    with contextlib.suppress(ValueError, SyntaxError):
        return fingerprint(ast.literal_eval(repr(value))) == fingerprint(value)
    return False
