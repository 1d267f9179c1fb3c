"""The code that is kept with an entry, and from which the entry is scored."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from rca_fab_bench.errors import BenchError
from rca_fab_bench.harness.entries.extraction import extract, import_statement
from rca_fab_bench.harness.method_files import MethodFiles, is_installed
from rca_fab_bench.harness.methods import Method, MethodLike, find_method, from_files, installed_methods
from rca_fab_bench.results.board import Addition, source_record
from rca_fab_bench.results.model import Result

# The methods that come with this package, and so the ones that every reader has, by `module:Name`.
BUILT_IN = {p.value: name for name, p in installed_methods().items() if p.module.startswith("rca_fab_bench.")}


def keep(method: MethodLike) -> Method:
    """A built-in name, a file, a module's function, or a function of a notebook or a script, as it is kept."""
    found = find_method(method)
    point = installed_methods().get(found.spec)
    spec = point.value if point else found.spec
    if found.files:
        files, entry = found.files, found.entry
    elif callable(method) and not import_statement(found.name, method):
        files, entry = extract(method)
    else:
        module, entry = spec.rsplit(":", 1)
        files = _module_files(module, entry)
    files.check_imports()
    return from_kept(files, entry, BUILT_IN.get(spec))


def from_kept(files: MethodFiles, entry: str, built_in: str | None = None) -> Method:
    """The method, from these bytes alone. Its `spec` is how a reader names it, from the leaderboard's folder."""
    file = source_record(files.main, ".py", predictions=False, helpers=files.helpers).file
    return replace(from_files(files, entry), name=built_in or entry, spec=built_in or f"{file}:{entry}")


def with_source(result: Result, method: Method) -> Addition:
    """A kept method's result, ready for `Board.add_all`."""
    assert method.files
    main, helpers = method.files.main, method.files.helpers
    source = source_record(main, ".py", predictions=False, entry=method.entry, helpers=helpers)
    return Addition(msgspec.structs.replace(result, source=source), main, ".py", helpers)


def built_in_additions(results: Iterable[Result]) -> list[Addition]:
    """Results of built-in methods with their sources. Nothing is replayed."""
    return [with_source(result, keep(result.method)) for result in results]


def _module_files(name: str, entry: str) -> MethodFiles:
    path = Path(getattr(sys.modules[name], "__file__", None) or "")
    if path.suffix != ".py":
        raise BenchError(f"Cannot keep {name}:{entry}: the module {name} is not a Python file.")
    if is_installed(name):
        return MethodFiles(path.read_bytes(), str(path))
    if not sys.modules[name].__package__:
        return MethodFiles.read(path)
    # A module stays inside its package, where its relative imports work.
    folder = path.parents[name.count(".") + (path.stem == "__init__")]
    return MethodFiles.read(folder / f"<{name}>", f"from {name} import {entry}\n".encode())
