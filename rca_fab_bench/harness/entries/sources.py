"""The code that is kept with an entry, and from which the entry is scored."""

import functools
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.method_files import MethodFiles, imports
from rca_fab_bench.harness.methods import Method, MethodLike, find_method, from_files, installed_methods
from rca_fab_bench.results.board import Addition, source_record
from rca_fab_bench.results.model import Result, Source

PACKAGE = "rca_fab_bench"


@dataclass(frozen=True)
class KeptSource:
    """A method's files, and the name of its function there.

    In a file that was put together from a notebook or a script, `origins` has the place that each line came from.
    """

    files: MethodFiles
    entry: str
    built_in: str | None = None
    origins: tuple[str | None, ...] = field(default=(), compare=False)

    @property
    def record(self) -> Source:
        return source_record(
            self.files.main, ".py", predictions=False, entry=self.entry, helpers=self.files.helpers
        )

    def with_result(self, result: Result) -> Addition:
        return Addition(
            msgspec.structs.replace(result, source=self.record), self.files.main, ".py", self.files.helpers
        )

    def load(self) -> Method:
        """The method, from these bytes alone. Its `spec` is how a reader names it, from the leaderboard's folder."""
        with self.errors_located():
            method = from_files(self.files, self.entry)
        spec = self.built_in or f"{self.record.file}:{self.entry}"
        return replace(method, name=self.built_in or self.entry, spec=spec)

    @contextmanager
    def errors_located(self) -> Iterator[None]:
        """Make errors point at the lines that the user wrote, and not at their copies."""
        try:
            yield
        except BenchError as error:
            before, found, after = str(error).partition(f"{self.files.filename}:")
            rest = after.lstrip("0123456789")
            line = int(after.removesuffix(rest) or 0)
            if found and 0 < line <= len(self.origins) and self.origins[line - 1]:
                error.args = (f"{before}{self.origins[line - 1]}{rest}",)
            raise


def keep(method: MethodLike) -> KeptSource:
    """The source of a built-in name, a file, a module's function, or a function of a notebook or a script."""
    found = find_method(method)
    if found.files:
        kept = KeptSource(found.files, found.entry)
    elif name := _built_in_name(found.function):
        return built_in(name)
    elif callable(method) and not _is_published(found.function):
        from rca_fab_bench.harness.entries.extraction import extract

        kept = extract(found.function)
    else:
        kept = _module_file(found)
    helpers = dict(kept.files.helpers)
    own = {path.removesuffix(".py").partition("/")[0] for path in helpers}
    for module in (name for content in (kept.files.main, *helpers.values()) for name in imports(content)):
        if "." not in module and module not in own and _origin(module) and not is_installed(module):
            raise BenchError(
                f"{kept.files.filename} needs {module}, which is neither an installed package nor beside it, "
                "and so cannot be kept with the entry. Move it beside the method's file."
            )
    return kept


def built_ins() -> dict[str, metadata.EntryPoint]:
    """The methods that come with this package, and so the ones that every reader has."""
    return {
        name: point for name, point in installed_methods().items() if point.module.startswith(f"{PACKAGE}.")
    }


@functools.cache
def built_in(name: str) -> KeptSource:
    """The file of a built-in method."""
    if name not in built_ins():
        raise BenchError(f"{name!r} is not a built-in method.")
    point = built_ins()[name]
    path = Path(inspect.getfile(importlib.import_module(point.module)))
    return KeptSource(MethodFiles(path.read_bytes(), str(path)), point.attr, name)


@functools.cache
def is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package, as opposed to the user's own files."""
    top = module.partition(".")[0]
    if top == PACKAGE or top in sys.stdlib_module_names:
        return True
    origin = _origin(top)
    folders = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return origin is not None and (origin.startswith(folders) or top in _distributed_modules())


def _origin(top: str) -> str | None:
    """Where a top-level module lies, or None if it cannot be imported."""
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # It exists in memory alone, as __main__ does.
        return None
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None


@functools.cache
def _distributed_modules() -> set[str]:
    return set(metadata.packages_distributions())


def _built_in_name(function: Callable[..., Any]) -> str | None:
    place = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    return next((name for name, point in built_ins().items() if (point.module, point.attr) == place), None)


def _is_published(function: Callable[..., Any]) -> bool:
    """Whether a function stands at the top level of an installed module."""
    module = inspect.getmodule(function)
    exposed = getattr(module, getattr(function, "__name__", ""), None) is function
    return module is not None and exposed and is_installed(module.__name__)


def _module_file(method: Method) -> KeptSource:
    point = installed_methods().get(method.spec)
    module, entry = (point.module, point.attr) if point else method.spec.rsplit(":", 1)
    path = Path(getattr(sys.modules[module], "__file__", None) or "")
    if path.suffix != ".py":
        raise BenchError(f"Cannot keep {method.spec}: the module {module} is not a Python file.")
    if is_installed(module):
        return KeptSource(MethodFiles(path.read_bytes(), str(path)), entry)
    return KeptSource(
        MethodFiles.read(str(path), path.parents[module.count(".") + (path.stem == "__init__")]), entry
    )
