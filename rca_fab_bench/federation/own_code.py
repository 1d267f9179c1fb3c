"""A method's own functions, classes and modules, taken apart so that each party can have a copy of them.

A recipe is what `object.__reduce__` returns. Installed libraries get none, and so are shared.
"""

import builtins
import contextlib
import dis
import enum
import functools
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

# A method's file is loaded as a module of this name, followed by its digest.
MODULE_PREFIX = "rca_fab_bench_method_"

Recipe = tuple[Any, ...]

_MADE_WITH_A_CLASS = (
    "__dict__",
    "__weakref__",
    "__slots__",
    "__doc__",
    "__annotations__",
    "_abc_impl",
    "__firstlineno__",
)
_NUMBERS: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Variables(dict[str, Any]):
    """Named values that code reaches: globals, defaults or attributes."""


class _StandIn(ModuleType):
    """An empty module, which the copies of a module's functions fill with what they reach."""


class OwnCode:
    """Which code is a method's own: all that is not installed, and the package `home`.

    `classes` lists those that the server has sent, so that an instance comes back as one of the server's class.
    If `named` is a list, it collects the value of every global and closure variable that is met.
    """

    def __init__(self, home: str = "") -> None:
        self.home = home
        self.classes: list[type] = []
        self.named: list[Any] | None = None
        # By its code: a client function's `parts_of` when it was last sent, and its form in that parcel.
        self.callees: dict[CodeType, tuple[list[Any], list[tuple[Any, ...]]]] = {}

    def includes(self, module: str) -> bool:
        return not is_library(module) or bool(self.home and module.partition(".")[0] == self.home)

    def is_shared(self, value: Any) -> bool:
        """Whether it is a library's function, class or module, or an enumeration."""
        if value is _new_function or value is ModuleType:  # These two are in every call.
            return True
        if isinstance(value, ModuleType):
            return type(value) is not _StandIn and not self.includes(value.__name__)
        if not callable(value):
            return False
        # `random.random` is a method that has no module.
        module = getattr(value, "__module__", None) or type(getattr(value, "__self__", None)).__module__
        if self.includes(module):
            return isinstance(value, enum.EnumType)
        return (
            isinstance(value, type)
            or getattr(sys.modules.get(module), getattr(value, "__name__", ""), None) is value
        )

    def original(self, cls: type) -> type | None:
        """The server's class of which a site's `cls` is a copy."""
        if cls in self.classes:
            return cls
        return self.classes[_NUMBERS[cls]] if cls in _NUMBERS else None

    def recipe(self, value: Any, namespaces: dict[int, ModuleType], sending: bool) -> Recipe:
        """`namespaces` has the stand-in of each module so far. `sending` is for what goes to the sites."""
        if isinstance(value, CellType):
            return CellType, (), self._variables(value) or None, None, None, _set_attributes
        if type(value) is _StandIn:
            return ModuleType, (value.__name__,)
        if isinstance(value, type):
            if sending and value not in self.classes:
                self.classes.append(value)
            return _class_recipe(value, self.classes.index(value) if sending else _NUMBERS.get(value))
        namespace = vars(value) if isinstance(value, ModuleType) else value.__globals__
        name = namespace.get("__name__", "")
        if isinstance(value, FunctionType) and not self.includes(name):  # made by a library's decorator, say
            return _function_recipe(value, sys.modules[name], Variables())
        stand_in = namespaces.setdefault(id(namespace), _StandIn(name))
        if isinstance(value, ModuleType):
            members = Variables({key: item for key, item in namespace.items() if not key.startswith("__")})
            return _same, (stand_in,), members, None, None, _set_attributes
        return _function_recipe(value, stand_in, self._reached(value))

    def _variables(self, holder: FunctionType | CellType) -> Variables:
        """The globals that a function names, or the content of a closure's cell."""
        variables = Variables()
        if isinstance(holder, FunctionType):
            namespace = holder.__globals__
            variables.update(
                {name: namespace[name] for name in needs(holder.__code__)[0] if name in namespace}
            )
        else:
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                variables["cell_contents"] = holder.cell_contents
        if self.named is not None:
            self.named += variables.values()
        return variables

    def _reached(self, function: Any) -> Variables:
        reached = self._variables(function)
        for name, level, fromlist in needs(function.__code__)[1]:
            with contextlib.suppress(Exception):  # The method will meet that error itself, if it gets there.
                load = function.__builtins__["__import__"]
                module = load(name, function.__globals__, None, fromlist, level)
                if self.includes(module.__name__):
                    reached[f"import {name, level, fromlist}"] = module
        return reached


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package. The baselines are methods like any other."""
    top = module.partition(".")[0]
    if top == "rca_fab_bench":
        return not module.startswith("rca_fab_bench.baselines.")
    loaded = sys.modules.get(top)
    if loaded is None or top == "__main__" or top.startswith(MODULE_PREFIX):
        return False
    file = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    if file is None:
        return top in sys.stdlib_module_names
    installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return installed or Path(file).suffix in (".so", ".pyd") or file.startswith(sysconfig.get_path("stdlib"))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=4096)
def needs(code: CodeType) -> tuple[list[str], list[tuple[str, int, Any]]]:
    """The globals that code names, and its imports as (name, level, fromlist)."""
    steps = list(_instructions(code))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}), [
        (step.argval, level.argval, fromlist.argval)
        for level, fromlist, step in zip(steps, steps[1:], steps[2:], strict=False)
        if step.opname == "IMPORT_NAME"
    ]


def parts_of(function: FunctionType) -> list[Any] | None:
    """The names and values in its recipe, or None if it has a closure, defaults or imports too."""
    (names, imports), namespace, attributes = needs(function.__code__), function.__globals__, vars(function)
    if imports or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return None
    defined = [name for name in ("__name__", *names) if name in namespace]
    return [function.__code__, *defined, *map(namespace.get, defined), *attributes, *attributes.values()]


def _function_recipe(function: FunctionType, module: ModuleType, reached: Variables) -> Recipe:
    attributes = Variables(vars(function))
    for name in ("__defaults__", "__kwdefaults__"):
        if value := getattr(function, name):
            attributes[name] = value
    arguments = function.__code__, module, function.__closure__
    return _new_function, arguments, (attributes, reached), None, None, _fill_function


def _new_function(code: CodeType, module: ModuleType, closure: Any) -> FunctionType:
    namespace = vars(module)
    namespace.setdefault("__builtins__", vars(builtins))
    if needs(code)[1] and module.__spec__ is None:
        namespace["__builtins__"] = {**vars(builtins), "__import__": _import}
    return FunctionType(code, namespace, closure=closure)


def _fill_function(function: FunctionType, state: tuple[Variables, Variables]) -> None:
    _set_attributes(function, state[0])
    function.__globals__.update(state[1])


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    """An import inside a copied function gives the copy of a module that is the method's own."""
    copied = (globals or {}).get(f"import {name, level, fromlist}")
    return copied or __import__(name, globals, locals, fromlist, level)


def _class_recipe(cls: type, number: int | None) -> Recipe:
    members = Variables(
        (name, member)
        for name, member in vars(cls).items()
        if name not in _MADE_WITH_A_CLASS and not isinstance(member, types.MemberDescriptorType)
    )
    body = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    body |= {name: vars(cls)[name] for name in ("__slots__", "__orig_bases__") if name in vars(cls)}
    arguments = type(cls), cls.__name__, cls.__bases__, body, number
    return _new_class, arguments, members, None, None, _set_attributes


def _new_class(metaclass: type, name: str, bases: Any, body: dict[str, Any], number: int | None) -> type:
    cls = types.new_class(name, bases, {"metaclass": metaclass}, lambda namespace: namespace.update(body))
    if number is not None:
        _NUMBERS[cls] = number
    return cls


def _set_attributes(owner: Any, attributes: Variables) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _same(value: Any) -> Any:
    return value
