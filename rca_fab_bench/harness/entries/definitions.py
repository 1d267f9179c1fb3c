"""Finding the statements of a notebook or a script that define a name, and the names that they use."""

import ast
import contextlib
import inspect
import linecache
import symtable
import sys
import textwrap
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

Namespace = Mapping[str, Any]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Definition:
    """A statement or a lambda, with the file or cell that it stands in."""

    node: ast.stmt | ast.Lambda
    filename: str
    source: str

    @property
    def first_line(self) -> int:
        return min(each.lineno for each in [self.node, *getattr(self.node, "decorator_list", [])])

    @property
    def text(self) -> str:
        """The code without indentation: as it was written, where that can stand alone."""
        lines = self.source.split("\n")[self.first_line - 1 : self.node.end_lineno]
        text = textwrap.dedent("\n".join(lines))
        with contextlib.suppress(SyntaxError):
            if [ast.dump(each) for each in ast.parse(text).body] == [ast.dump(self.node)]:
                return text
        return ast.unparse(self.node)

    def enclosing(self) -> dict[str, Any]:
        """The variables of a function that it stands in, such as a script's `main`, if that is still running."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            code = frame.f_code
            if code.co_filename == self.filename and code.co_flags & inspect.CO_NEWLOCALS:
                last_line = max(line or 0 for _, _, line in code.co_lines())
                if code.co_firstlineno < self.first_line <= last_line:
                    return dict(frame.f_locals)
        return {}

    def names(self) -> tuple[list[str], list[str]]:
        """The outer names that it needs when it runs, and those that its functions need once called."""
        now: list[str] = []
        later: list[str] = []

        def visit(scope: symtable.SymbolTable, found: list[str]) -> None:
            found += [s.get_name() for s in scope.get_symbols() if s.is_referenced() and s.is_global()]
            for inner in scope.get_children():
                is_def = inner.get_type() == "function" and "genexpr" not in inner.get_name()
                visit(inner, later if is_def and isinstance(self.node, _SCOPES) else found)

        text = ast.unparse(_AsGenerators().visit(ast.parse(self.text)))
        visit(symtable.symtable(text, self.filename, "exec"), now)
        return now, later


class _AsGenerators(ast.NodeTransformer):
    """From Python 3.12, symtable merges a comprehension's variables with those around it, but not a generator's."""

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.DictComp):
            return ast.GeneratorExp(ast.Tuple([node.key, node.value]), node.generators)
        if isinstance(node, ast.ListComp | ast.SetComp):
            return ast.GeneratorExp(node.elt, node.generators)
        return node


def of_code(code: CodeType) -> Definition | None:
    """The `def` or the lambda that a code object was compiled from."""
    found = [
        each
        for each in _all(code.co_filename, (ast.FunctionDef, ast.Lambda))
        if each.first_line == code.co_firstlineno and getattr(each.node, "name", "<lambda>") == code.co_name
    ]
    return found[0] if len(found) == 1 else None


def of_class(cls: type, namespace: Namespace) -> Definition | None:
    """The statement around one of the class's own functions or, without any, the latest of its name."""
    codes = [inspect.unwrap(each).__code__ for each in vars(cls).values() if inspect.isfunction(each)]
    for code in codes:
        for each in _all(code.co_filename, (ast.ClassDef,)):
            around = each.first_line <= code.co_firstlineno <= (each.node.end_lineno or 0)
            if around and getattr(each.node, "name", None) == cls.__name__:
                return each
    return of_name(cls.__name__, namespace)


def of_name(name: str, namespace: Namespace) -> Definition | None:
    """The latest assignment or class statement for a global name, of those that have run."""
    filename = namespace.get("__file__")
    if "_ih" in namespace:  # IPython's cells so far
        cells = [(f"In [{number}]", cell) for number, cell in enumerate(namespace["_ih"])]
    else:
        cells = [(filename, "".join(linecache.getlines(filename)))] if filename else []
    running = [
        line
        for frame, line in traceback.walk_stack(sys._getframe())
        if (frame.f_code.co_filename, frame.f_code.co_name) == (filename, "<module>")
    ]
    for place, source in reversed(cells):
        for node in reversed(list(_top_level(_parse(source)))):
            if name in _bound(node) and not (running and node.lineno > running[0]):
                return Definition(node, place, source)
    return None


def _all(filename: str, kinds: tuple[type[ast.stmt | ast.Lambda], ...]) -> list[Definition]:
    source = "".join(linecache.getlines(filename))
    return [
        Definition(node, filename, source) for node in ast.walk(_parse(source)) if isinstance(node, kinds)
    ]


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # a cell that never ran
        return ast.Module([], [])


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, _SCOPES):
            yield from _top_level(child)


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.ClassDef):
        return {node.name}
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return set()
    own = {n for each in ast.walk(node) if isinstance(each, ast.comprehension) for n in ast.walk(each.target)}
    return {
        n.id for n in set(ast.walk(node)) - own if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
