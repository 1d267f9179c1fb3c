"""Finding the statement of a notebook or a script that defines a name."""

import ast
import contextlib
import inspect
import linecache
import sys
import textwrap
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from rca_fab_bench.federation.own_code import needs


@dataclass(frozen=True)
class Definition:
    """A statement or a lambda, with the file or cell that it stands in."""

    node: ast.stmt | ast.Lambda
    filename: str
    source: str

    @property
    def lines(self) -> range:
        first = min(each.lineno for each in [self.node, *getattr(self.node, "decorator_list", [])])
        return range(first, (self.node.end_lineno or first) + 1)

    @property
    def text(self) -> str:
        """The code without indentation: as it was written, where that can stand alone."""
        text = textwrap.dedent("\n".join(self.source.split("\n")[self.lines[0] - 1 : self.lines[-1]]))
        stands_alone = [ast.dump(each) for each in _parse(text).body] == [ast.dump(self.node)]
        return text if stands_alone else ast.unparse(self.node)

    def enclosing(self) -> dict[str, Any]:
        """The variables of a function that it stands in, such as a script's `main`, if that is still running."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            code = frame.f_code
            if code.co_filename == self.filename and code.co_flags & inspect.CO_NEWLOCALS:
                last_line = max(line or 0 for _, _, line in code.co_lines())
                if code.co_firstlineno < self.lines[0] <= last_line:
                    return dict(frame.f_locals)
        return {}

    def names(self) -> tuple[list[str], list[str]]:
        """The outer names that it needs when it runs, and those that its functions need once called."""
        nodes = list(ast.walk(self.node))
        bodies = [line for each in nodes if isinstance(each, ast.FunctionDef) for line in each.body]
        called = {each for line in bodies for each in ast.walk(line) if isinstance(each, ast.Name)}
        now = {each.id for each in nodes if isinstance(each, ast.Name) and each not in called}
        if isinstance(self.node, ast.ClassDef):  # Its own members hide the globals of their names.
            now -= {name for line in self.node.body for name in _bound(line)}
        needed = needs(compile(self.text, self.filename, "exec"))[0]
        return sorted(now.intersection(needed)), sorted({each.id for each in called}.intersection(needed))


def around(code: CodeType, name: str) -> Definition | None:
    """The function, lambda or class of this name that holds `code`."""
    source = "".join(linecache.getlines(code.co_filename))
    kinds = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
    nodes = [node for node in ast.walk(_parse(source)) if isinstance(node, kinds)]
    named = [Definition(n, code.co_filename, source) for n in nodes if getattr(n, "name", "<lambda>") == name]
    found = [each for each in named if code.co_firstlineno in each.lines]
    return found[0] if len(found) == 1 else None


def latest(name: str, namespace: Mapping[str, Any]) -> Definition | None:
    """The latest assignment or class statement for a global name, of those that have run."""
    filename = namespace.get("__file__", "")
    cells = [(f"In [{number}]", cell) for number, cell in enumerate(namespace.get("_ih", ()))]  # IPython's
    running = [
        line
        for frame, line in traceback.walk_stack(sys._getframe())
        if (frame.f_code.co_filename, frame.f_code.co_name) == (filename, "<module>")
    ]
    for place, source in reversed(cells or [(filename, "".join(linecache.getlines(filename)))]):
        for node in reversed(list(_top_level(_parse(source)))):
            if name in _bound(node) and not (running and node.lineno > running[0]):
                return Definition(node, place, source)
    return None


def _parse(source: str) -> ast.Module:
    with contextlib.suppress(SyntaxError):  # a cell that never ran
        return ast.parse(source)
    return ast.Module([], [])


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AnnAssign | ast.ClassDef):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _top_level(child)


def _bound(node: Any) -> set[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}
