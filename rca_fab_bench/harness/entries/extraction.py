"""One file that holds a function of a notebook or a script, and everything that it uses.

Functions and classes are copied, and what an installed package provides is imported. Numbers and text keep the
value that they have now. Any other value is made again by its assignment, so that nothing an earlier run left in
it, such as records, gets into the file.
"""

import __future__

import ast
import contextlib
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import fingerprint
from rca_fab_bench.harness.entries import definitions
from rca_fab_bench.harness.entries.definitions import Definition, Namespace
from rca_fab_bench.harness.entries.sources import KeptSource, is_installed
from rca_fab_bench.harness.method_files import MethodFiles


def extract(function: Callable[..., Any]) -> KeptSource:
    """The file for `function`, or an error that names what cannot be kept."""
    if not inspect.isfunction(function):
        raise BenchError(
            f"Cannot keep the source of a {type(function).__name__}. Submit a function, with its settings in params."
        )
    name = _undecorated(function).__name__
    name = name if name.isidentifier() else "method"
    file = _File()
    file.add(name, function, function.__globals__)
    lines = file.lines()
    content = "".join(f"{text}\n" for text, _ in lines).encode()
    files = MethodFiles(content, f"<the kept source of {name}>")
    kept = KeptSource(files, name, origins=tuple(origin for _, origin in lines))
    with kept.errors_located():
        file.check(vars(files.load()))
    return kept


class _ByName(OwnCode):
    """Functions and classes count by their names, as those of the kept file are other objects."""

    def is_shared(self, value: Any) -> bool:
        return inspect.isfunction(value) or inspect.isclass(value) or super().is_shared(value)


class _File:
    """The imports, constants and definitions of the file, each definition after those it needs."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._assigned: list[str] = []
        self._imports: set[str] = set()
        self._constants: list[str] = []
        self._blocks: list[tuple[str, Definition | None]] = []

    def add(self, name: str, value: Any, namespace: Namespace) -> None:
        """Make `name` stand for `value`, as it does in `namespace`."""
        if name in self._values:
            if self._values[name] is not value and not (_is_constant(value) and self._values[name] == value):
                raise _refusal(
                    name, "the method uses two different things of that name. Rename or redefine one"
                )
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            self._add_module(name, value)
        elif _is_constant(value):
            self._constants.append(f"{name} = {value!r}")
        elif statement := _import_statement(name, value):
            self._imports.add(statement)
        elif inspect.isfunction(inspect.unwrap(value)):
            self._add_function(name, value)
        elif inspect.isclass(value):
            home = vars(sys.modules[value.__module__]) if value.__module__ in sys.modules else namespace
            definition = definitions.of_class(value, home)
            scope = ChainMap(definition.enclosing() if definition else {}, dict(home))
            self._add_named(name, value, value.__name__, definition, scope)
        else:
            self._add_value(name, value, namespace)

    def lines(self) -> list[tuple[str, str | None]]:
        """Each line, with the place that it was copied from."""
        order = sorted(
            self._imports, key=lambda line: ("__future__" not in line, line.startswith("from"), line)
        )
        lines: list[tuple[str, str | None]] = [(line, None) for line in order]
        if self._constants:
            lines += [(line, None) for line in ["", *self._constants]]
        for text, origin in self._blocks:
            lines += [("", None)] * (2 if lines else 0)
            for offset, line in enumerate(text.split("\n")):
                lines.append((line, f"{origin.filename}:{origin.first_line + offset}" if origin else None))
        return lines

    def check(self, loaded: Namespace) -> None:
        """Refuse a value that its assignment does not give again."""
        for name in self._assigned:
            if fingerprint(loaded[name], _ByName()) != fingerprint(self._values[name], _ByName()):
                raise _refusal(
                    name,
                    "its assignment does not give the value that it has now. It is random, or was changed "
                    "afterwards, perhaps by an earlier run. Assign it in one statement, or make it inside the method",
                )

    def _add_module(self, name: str, module: ModuleType) -> None:
        if not is_installed(module.__name__):
            raise _refusal(
                name,
                f"it is no installed package. Import what you use by name: from {module.__name__} import ...",
            )
        self._imports.add(f"import {module.__name__}" + (f" as {name}" if name != module.__name__ else ""))

    def _add_function(self, name: str, value: FunctionType) -> None:
        inner = _undecorated(value)
        definition = definitions.of_code(inner.__code__)
        if definition is None:
            raise _refusal(
                name, "its source cannot be found. Define it with `def`, in a file or a notebook's cell"
            )
        decorated = bool(getattr(definition.node, "decorator_list", None))
        if inner is not value and not decorated:
            raise _refusal(name, "a call wrapped it. Write the wrapper as a decorator, with @")
        if inner.__code__.co_flags & __future__.annotations.compiler_flag:
            self._imports.add("from __future__ import annotations")
        namespace = ChainMap(
            _defaults(inner, definition), _closure(inner), definition.enclosing(), inner.__globals__
        )
        own_name = name if isinstance(definition.node, ast.Lambda) else inner.__name__
        self._add_named(name, value, own_name, definition, namespace)
        mark = (f"{own_name}.batched = True", None)
        if getattr(value, "batched", False) and not decorated and mark not in self._blocks:
            self._blocks.append(mark)

    def _add_named(
        self, name: str, value: Any, own_name: str, definition: Definition | None, namespace: Namespace
    ) -> None:
        if definition is None:
            raise _refusal(name, "its source cannot be found. Define it at the top level of a file or a cell")
        if name == own_name:
            self._copy(name, definition, namespace)
        else:
            self.add(own_name, value, namespace)
            self._blocks.append((f"{name} = {own_name}", None))

    def _add_value(self, name: str, value: Any, namespace: Namespace) -> None:
        home = namespace.maps[-1] if isinstance(namespace, ChainMap) else namespace
        if home.get(name) is value and (definition := definitions.of_name(name, home)):
            self._assigned.append(name)
            self._copy(name, definition, home)
        elif _is_literal(value):
            self._constants.append(f"{name} = {value!r}")
        else:
            raise _refusal(
                name,
                f"no assignment of this {type(value).__name__} was found. "
                "Assign it at the top level, or make it inside the method",
            )

    def _copy(self, name: str, definition: Definition, namespace: Namespace) -> None:
        try:
            now, later = definition.names()
        except SyntaxError as error:
            raise _refusal(name, f"it cannot stand alone in a file ({error.msg})") from None
        self._add_all(now, namespace)
        is_lambda = isinstance(definition.node, ast.Lambda)
        block = (f"{name} = {definition.text}" if is_lambda else definition.text, definition)
        if block[0] not in dict(self._blocks):
            self._blocks.append(block)
        self._add_all(later, namespace)
        # `import sklearn` alone would not load the submodule in `sklearn.svm.SVC`.
        for node in ast.walk(definition.node):
            if isinstance(node, ast.Attribute) and (path := ast.unparse(node)) in sys.modules:
                top = path.partition(".")[0]
                if self._values.get(top) is sys.modules.get(top):
                    self._imports.add(f"import {path}")

    def _add_all(self, names: list[str], namespace: Namespace) -> None:
        for name in names:
            if name in namespace and not name.startswith("__"):
                self.add(name, namespace[name], namespace)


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
    return {
        node.id: value for node, value in zip(written, values, strict=False) if isinstance(node, ast.Name)
    }


def _import_statement(name: str, value: Any) -> str | None:
    """The shortest import that gives `value`, if an installed package provides it."""
    module, own_name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(own_name, str) and is_installed(module)):
        return None
    parts = module.split(".")
    for path in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        if getattr(sys.modules.get(path), own_name, None) is value:
            return f"from {path} import {own_name}" + (f" as {name}" if name != own_name else "")
    return None


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return type(value) in (type(None), bool, int, float, str, bytes) and _is_literal(value)


def _is_literal(value: Any) -> bool:
    try:
        return fingerprint(ast.literal_eval(repr(value))) == fingerprint(value)
    except (ValueError, SyntaxError):
        return False
