"""A method's file and those beside it that it imports: finding them, and running them from their bytes alone."""

import ast
import builtins
import contextlib
import hashlib
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from rca_fab_bench.errors import BenchError, MethodError
from rca_fab_bench.federation.own_code import MODULE_PREFIX
from rca_fab_bench.guard import running_a_method


@dataclass(frozen=True)
class MethodFiles:
    """`filename` is what errors call the `main` file. `helpers` has (path from its folder, content) for the others."""

    main: bytes
    filename: str = field(compare=False)
    helpers: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def read(cls, filename: str, folder: Path | None = None) -> Self:
        """A file, and all that it imports from `folder`, which is by default its own."""
        path = Path(filename)
        folder, main = folder or path.parent, path.read_bytes()
        helpers: dict[str, bytes] = {}
        waiting = [(main, "")]
        while waiting:
            content, package = waiting.pop()
            for file in (file for name in imports(content, package) for file in _files_of(name)):
                if file not in helpers and (folder / file).is_file() and (package or folder / file != path):
                    helpers[file] = (folder / file).read_bytes()
                    waiting.append((helpers[file], ".".join(file.split("/")[:-1])))
        return cls(main, filename, tuple(sorted(helpers.items())))

    def load(self) -> ModuleType:
        """Run the files afresh. The helpers are known to each other alone, so no two methods' can be mixed up."""
        name = MODULE_PREFIX + hashlib.sha256(repr((self.main, self.helpers)).encode()).hexdigest()[:16]
        importer = _Importer(name, Path(self.filename).parent, dict(self.helpers))
        with running_a_method():
            return importer.execute(importer.module(name, ""), self.main, self.filename)


def imports(content: bytes, package: str = "") -> Iterator[str]:
    """The full names of the modules that a file may import, parents included."""
    with contextlib.suppress(
        SyntaxError, ValueError, ImportError
    ):  # Loading the file will say what is wrong.
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = ""
                if isinstance(node, ast.ImportFrom):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package) + "."
                for parts in ((base + alias.name).split(".") for alias in node.names):
                    if parts[0] != "rca_fab_bench" and parts[0] not in sys.stdlib_module_names:
                        yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _files_of(module: str) -> tuple[str, str]:
    path = module.replace(".", "/")
    return f"{path}/__init__.py", f"{path}.py"


@dataclass
class _Importer:
    """`__import__` for one loading of a method's files."""

    prefix: str
    folder: Path
    files: dict[str, bytes]
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        if not self._has(name):
            return builtins.__import__(name, globals, locals, fromlist)
        module = self._helper(name)
        for member in filter(self._has, (f"{name}.{each}" for each in fromlist or ())):
            self._helper(member)
        return module if fromlist else self.modules[name.partition(".")[0]]

    def module(self, name: str, package: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up there
        vars(module).update(__package__=package, __builtins__={**vars(builtins), "__import__": self})
        return module

    def execute(self, module: ModuleType, source: bytes, filename: str) -> ModuleType:
        module.__file__ = filename
        lines = source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[filename] = (len(source), None, lines, filename)
        try:
            exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
        except SyntaxError as error:
            raise MethodError(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from error
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
            place = f"{filename}:{frames[-1].lineno}" if frames else filename
            kind = "" if isinstance(error, BenchError) else f"{type(error).__name__}: "
            raise MethodError(f"{place}: {kind}{error}") from error
        return module

    def _has(self, name: str) -> bool:
        path = name.replace(".", "/")
        return any(file == f"{path}.py" or file.startswith(f"{path}/") for file in self.files)

    def _helper(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        holder = self._helper(parent) if parent else None
        if name not in self.modules:
            file = next((file for file in _files_of(name) if file in self.files), "")
            is_package = file != _files_of(name)[1]
            module = self.modules[name] = self.module(f"{self.prefix}.{name}", name if is_package else parent)
            self.execute(module, self.files.get(file, b""), str(self.folder / file))
            if holder:
                setattr(holder, last, module)
        return self.modules[name]
