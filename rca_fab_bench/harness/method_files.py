"""A method's file and those beside it that it imports: finding them, and running them from their bytes alone."""

import builtins
import contextlib
import functools
import hashlib
import importlib.util
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from rca_fab_bench.errors import BenchError
from rca_fab_bench.federation.blame import LocatedError
from rca_fab_bench.federation.own_code import MODULE_PREFIX, is_library, needs
from rca_fab_bench.guard import running_a_method


@dataclass(frozen=True)
class MethodFiles:
    """`filename` is what errors call the `main` file. `helpers` has (path from its folder, content) for the others.

    For a file that was put together from a notebook or a script, `origins` has where each FILE:LINE came from.
    """

    main: bytes
    filename: str = field(compare=False)
    helpers: tuple[tuple[str, bytes], ...] = ()
    origins: dict[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def read(cls, path: Path, main: bytes = b"") -> Self:
        """A file, or `main` in its place, and all that it imports from its folder."""
        main, helpers = main or path.read_bytes(), {}
        waiting = [(main, "")]
        for content, package in waiting:
            for file in (file for name in _imports(content, package) for file in _files_of(name)):
                is_itself = content is main and file == path.name  # Then it means the library of its name.
                if file not in helpers and not is_itself and (path.parent / file).is_file():
                    helpers[file] = (path.parent / file).read_bytes()
                    waiting.append((helpers[file], ".".join(file.split("/")[:-1])))
        return cls(main, str(path), tuple(sorted(helpers.items())))

    def check_imports(self) -> None:
        """Refuse files that import a module which is here, but which others would not have."""
        for file, content in [("", self.main), *self.helpers]:
            for name in _imports(content, ".".join(file.split("/")[:-1])):
                if "." in name or self.holds(name):
                    continue
                if (name in sys.modules or importlib.util.find_spec(name)) and not is_installed(name):
                    raise BenchError(
                        f"{self.filename} needs {name}, which is neither an installed package nor beside it, "
                        "and so cannot be kept with the entry. Move it beside the method's file."
                    )

    def holds(self, module: str) -> bool:
        path = module.replace(".", "/")
        return any(file == f"{path}.py" or file.startswith(f"{path}/") for file, _ in self.helpers)

    def load(self) -> ModuleType:
        """Run the files afresh. The helpers are known to each other alone, so no two methods' can be mixed up."""
        name = MODULE_PREFIX + hashlib.sha256(repr((self.main, self.helpers)).encode()).hexdigest()[:16]
        with running_a_method():
            return _Importer(name, self).execute("", "", self.main, self.filename)

    @contextlib.contextmanager
    def errors_located(self) -> Iterator[None]:
        """Make errors point at the lines that the user wrote, and not at their copies."""
        try:
            yield
        except BenchError as error:
            error.args = (re.sub(r"<[^<>]+>:\d+", lambda at: self.origins.get(at[0], at[0]), str(error)),)
            raise


@functools.cache
def is_installed(module: str) -> bool:
    """Whether others can have a module too: a library, or a package that is installed from its own folder."""
    top = module.partition(".")[0]
    return (top in sys.modules and is_library(top)) or top in metadata.packages_distributions()


def _imports(content: bytes, package: str) -> Iterator[str]:
    """The full names of the modules that a file may import, parents included."""
    with contextlib.suppress(SyntaxError, ValueError):  # Loading the file will say what is wrong.
        for name, level, members in needs(compile(content, "", "exec"))[1]:
            outer = package.rsplit(".", level - 1)[0] if level else ""
            for member in members or [""]:
                parts = ".".join(filter(None, (outer, name, member))).split(".")
                if parts[0] != "rca_fab_bench" and parts[0] not in sys.stdlib_module_names:
                    yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _files_of(module: str) -> tuple[str, str]:
    path = module.replace(".", "/")
    return f"{path}/__init__.py", f"{path}.py"


class _LocatedImportError(LocatedError, ImportError):
    """A method may catch this, to do without a helper that needs a missing package."""


@dataclass
class _Importer:
    """`__import__` for one loading of a method's files."""

    prefix: str
    files: MethodFiles
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level and globals["__package__"]:
            name, level = importlib.util.resolve_name("." * level + name, globals["__package__"]), 0
        if level or not self.files.holds(name.partition(".")[0]):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = self._helper(name)
        for member in filter(self.files.holds, (f"{name}.{each}" for each in fromlist or ())):
            self._helper(member)
        return module if fromlist else self.modules[name.partition(".")[0]]

    def execute(self, name: str, package: str, source: bytes, filename: str) -> ModuleType:
        module = self.modules[name] = ModuleType(f"{self.prefix}.{name}".rstrip("."))
        sys.modules[module.__name__] = module  # dataclasses look their module up there
        own_builtins = {**vars(builtins), "__import__": self}
        vars(module).update(__file__=filename, __package__=package, __builtins__=own_builtins)
        lines = source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[filename] = (len(source), None, lines, filename)
        try:
            exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del self.modules[name]
            if isinstance(error, LocatedError):
                raise
            if isinstance(error, SyntaxError):
                raise LocatedError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from error
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
            place = f"{filename}:{frames[-1].lineno}" if frames else filename
            what = error if isinstance(error, BenchError) else f"{type(error).__name__}: {error}"
            kind = _LocatedImportError if isinstance(error, ImportError) else LocatedError
            raise kind(f"{place}: {what}".replace(f"{self.prefix}.", "")) from error
        return module

    def _helper(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        holder = self._helper(parent) if parent else None
        if not self.files.holds(name):
            raise ModuleNotFoundError(f"No module named {name!r}")
        if name not in self.modules:
            helpers, (package_file, plain_file) = dict(self.files.helpers), _files_of(name)
            is_package = package_file in helpers or plain_file not in helpers
            file, package = (package_file, name) if is_package else (plain_file, parent)
            self.execute(name, package, helpers.get(file, b""), str(Path(self.files.filename).parent / file))
            if holder:
                setattr(holder, last, self.modules[name])
        return self.modules[name]
