"""Digests of code, so that a stored result is never taken for that of an edited method.

A function's digest covers all that it reaches: its code, defaults, closure and globals, and in turn the helpers
among those. Installed libraries count by name and version. Files that the code opens are not seen.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

import rca_fab_bench
from rca_fab_bench.federation.captured import instructions

_ATOMS = (type(None), bool, int, float, complex, str)
_ELSEWHERE = ("baselines", "cli", "reports", "loading_script")


@functools.cache
def package_digest() -> str:
    """This package's version, with the code and data that a score depends on."""
    root, digest = Path(rca_fab_bench.__file__).parent, hashlib.sha256(rca_fab_bench.__version__.encode())
    baselines = Path(rca_fab_bench.__path__[-1], "baselines")
    scored = [path for path in root.rglob("*") if path.relative_to(root).parts[0] not in _ELSEWHERE]
    for path in [*sorted(scored), *sorted(baselines.iterdir())]:
        if path.suffix in (".py", ".toml", ".txt", ".parquet"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def digest_of(value: Any) -> str:
    """A digest of a function or any other value, the same in every process."""
    own = str(getattr(value, "__module__", "")).partition(".")[0]
    digest, stack = hashlib.sha256(), [value]
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused
    while stack:
        item = stack.pop()
        if type(item) in _ATOMS:
            digest.update(f"{item!a},".encode())
        elif isinstance(item, bytes):
            digest.update(hashlib.sha256(item).digest())
        elif id(item) in seen and not isinstance(item, tuple | frozenset):
            digest.update(f"@{seen[id(item)][0]},".encode())
        else:
            if not isinstance(item, tuple | frozenset):
                seen[id(item)] = len(seen), item
            parts = _parts(item, own)
            digest.update(f"{type(item).__name__}({len(parts)},".encode())
            stack += parts
    return digest.hexdigest()


def _parts(item: Any, own: str) -> list[Any]:
    """The values that `item` consists of. `own` is the method's package, which is never taken for a library."""
    if type(item) in (list, tuple):
        return list(item)
    if type(item) is dict:
        return list(item.items())
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, torch.Tensor):
        return [str(item.dtype), item.detach().cpu().to_dense().double().numpy()]
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return [str(item.dtype), item.shape, item.tobytes()]
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_exceptiontable]
    if isinstance(item, ModuleType):
        if _is_library(item.__name__, own):
            return _library(item.__name__)
        return [_source(item.__name__), _members(item)]
    if isinstance(item, FunctionType):
        return _function_parts(item, own)
    if isinstance(item, type):
        if _is_library(item.__module__, own):
            return [*_library(item.__module__), item.__qualname__]
        return [item.__qualname__, item.__bases__, _members(item)]
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, functools.cached_property):
        return [item.func]
    if hasattr(type(item), "__get__") and hasattr(item, "__wrapped__"):  # static, class and cached functions
        return [item.__wrapped__]
    try:
        reduce = copyreg.dispatch_table.get(type(item))
        reduced = reduce(item) if reduce else item.__reduce_ex__(4)
    except Exception:  # a lock or an open file, whose state is no part of a method
        return [type(item)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _function_parts(function: FunctionType, own: str) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            cells.append(cell.cell_contents)
    module = function.__globals__.get("__name__", "")
    if _is_library(module, own):
        # A library's decorator holds the user's function in its closure.
        return [*_library(module), function.__qualname__, [cell for cell in cells if callable(cell)]]
    reached = []
    for step in instructions(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            reached.append(function.__globals__.get(step.argval))
        elif step.opname == "IMPORT_NAME":
            with contextlib.suppress(Exception):  # The method will meet that error itself, if it gets there.
                reached.append(importlib.import_module(step.argval))
    defaults = function.__defaults__, function.__kwdefaults__
    return [_source(module), function.__code__, defaults, vars(function), cells, reached]


def _members(owner: ModuleType | type) -> dict[str, Any]:
    """What a module or class defines, without the interpreter's own notes, such as its file and line."""
    return {
        name: value for name, value in vars(owner).items() if callable(value) or not name.startswith("__")
    }


def _source(module: str) -> bytes:
    """An imported module's file, which a worker would load afresh. A script's grid is no part of its method."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return Path(spec.origin).read_bytes() if module != "__main__" and spec and spec.has_location else b""


def _is_library(module: str, own: str) -> bool:
    package = module.partition(".")[0]
    if package == "rca_fab_bench":
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    if package == own or package == "__main__":
        return False
    if package in sys.stdlib_module_names:
        return file is None or Path(file).is_relative_to(Path(dis.__file__).parent)
    return file is not None and file.startswith((*site.getsitepackages(), site.getusersitepackages()))


def _library(module: str) -> list[Any]:
    package = sys.modules.get(module.partition(".")[0])
    return [module, str(getattr(package, "__dict__", {}).get("__version__"))]
