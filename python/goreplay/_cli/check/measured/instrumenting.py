"""Adds calls of the probes to the user's code, in its syntax tree. Line numbers stay the same."""

import ast
from pathlib import Path
from typing import Any

from .. import words
from ..code import Function, last_name
from . import probes
from .jobs import Job, Site

_PROBES = "__goreplay__"  # Python does not mangle such a name in a class
_MAKERS = ast.Call | ast.List | ast.ListComp | ast.Dict | ast.DictComp
_PLACES = ast.Name | ast.Attribute | ast.Subscript
_UNEVALUATED = {"annotation", "returns", "type_params", "pattern"}


def instrumented(tree: ast.Module, path: Path, job: Job) -> ast.Module:
    _Instrumenter(path, job).visit(tree, None)
    opening = 0
    for statement in tree.body:
        is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
        if not (is_future or _is_docstring(statement)):
            break
        opening += 1
    tree.body.insert(opening, ast.Import([ast.alias(probes.__name__, _PROBES)]))
    return ast.fix_missing_locations(tree)


def span(node: Any) -> tuple[int, int, int, int]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def is_factory(node: ast.AST, parent: ast.AST | None) -> bool:
    """The `list` of `defaultdict(list)` or `field(default_factory=list)`."""
    if isinstance(parent, ast.keyword):
        return parent.arg == "default_factory" and last_name(node) in ("list", "deque")
    in_call = isinstance(parent, ast.Call) and last_name(parent.func) == "defaultdict"
    return in_call and last_name(node) in ("list", "deque")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _probe(name: str, *arguments: Any) -> ast.Call:
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(ast.Name(_PROBES, ast.Load()), name, ast.Load()), nodes, [])


def _pauses(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Yield | ast.YieldFrom | ast.Await) for x in ast.walk(node))


def _has_length(node: ast.AST) -> bool:
    return any(isinstance(x, ast.Call) and last_name(x.func) == "len" for x in ast.walk(node))


def _limit_tests(statement: ast.If | ast.While | ast.Return) -> list[ast.AST]:
    """The comparisons in it that may ask whether a memory is full."""
    if isinstance(statement, ast.Return):
        return [statement.value] if statement.value and _has_length(statement) else []
    branches = [x for x in statement.body + statement.orelse if not hasattr(x, "body")]
    nodes = [y for x in branches for y in ast.walk(x)]
    calls = {last_name(x.func) for x in nodes if isinstance(x, ast.Call)}
    removes = calls & {"pop", "popleft", "remove"} or any(isinstance(x, ast.Del) for x in nodes)
    changes = calls & {"append", "extend"} or any(isinstance(x, ast.Slice) for x in nodes)
    is_limit = removes or (changes and _has_length(statement.test))
    return [*ast.walk(statement.test)] if is_limit else []


class _Instrumenter:
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self.job, self.searching = path, job, job.searching
        self.scope, self.names = "", set[str]()
        self.limits = set[ast.AST]()

    def visit(self, node: Any, parent: ast.AST | None) -> Any:
        """Return what takes the node's place."""
        if isinstance(node, Function) and "jit" in "".join(map(ast.dump, node.decorator_list)):
            return node  # a compiler such as Numba cannot call the probes
        scope, names = self.scope, self.names
        self.scope = node.name if isinstance(node, ast.ClassDef) else scope
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
            self.names = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
        elif isinstance(node, ast.stmt):
            self.names = set()
        if self.searching and isinstance(node, ast.If | ast.While | ast.Return):
            self.limits.update(_limit_tests(node))
        bounds = self._bounds(node, parent) if self.searching else []
        for name, field in ast.iter_fields(node):
            if name not in _UNEVALUATED:
                children = field if isinstance(field, list) else [field]
                visited = [self._child(x, node, bounds) for x in children]
                flat = [y for x in visited for y in (x if isinstance(x, list) else [x])]
                setattr(node, name, flat if isinstance(field, list) else visited[0])
        if isinstance(node, ast.stmt):
            node = self._statement(node)
        elif isinstance(node, ast.expr):
            node = self._expression(node, parent)
        self.scope, self.names = scope, names
        return node

    def _child(self, child: Any, parent: ast.AST, bounds: list[ast.expr]) -> Any:
        if not isinstance(child, ast.AST):
            return child
        visited = self.visit(child, parent)
        if child in bounds:
            return ast.copy_location(_probe("bound", self._site(child), visited), child)
        return visited

    def _site(self, node: ast.AST) -> int:
        probes.sites.append(Site(self.path, span(node), self.scope))
        return len(probes.sites) - 1

    def _bounds(self, node: ast.AST, parent: ast.AST | None) -> list[ast.expr]:
        match node:
            case ast.Compare(left, _, [right]) if node in self.limits:
                return [left, right]
            case ast.BinOp(_, ast.Mod(), right) if not isinstance(parent, ast.Compare):
                return [right]
            case ast.UnaryOp(ast.USub(), operand) if isinstance(parent, ast.Slice):
                return [operand]
        return []

    def _expression(self, node: ast.expr, parent: ast.AST | None) -> ast.expr:
        if not (self.searching or (self.path, node.lineno) in self.job.watched):
            return node
        makes = isinstance(node, _MAKERS) or (
            isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Add)
        )
        is_called = isinstance(parent, ast.Call) and parent.func is node
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        is_used = isinstance(node, _PLACES) and not is_called and self.searching
        if not (is_read and (makes or is_used)):
            return node
        site = self._site(node)
        if isinstance(parent, ast.Subscript) and parent.value is node:
            probes.indexed[site] = isinstance(parent.ctx, ast.Store)
        if makes:
            probes.variables_at[site] = self.names
        if isinstance(node, ast.Call) and words.is_random(last_name(node.func)):
            probes.draws.add(site)
        return ast.copy_location(
            _probe("noting" if is_factory(node, parent) else "note", site, node), node
        )

    def _statement(self, node: ast.stmt) -> ast.stmt | list[ast.stmt]:
        line = self.path, node.lineno
        if isinstance(node, Function):
            at = int(_is_docstring(node.body[0]))
            if self.searching:
                node.body.insert(at, ast.Expr(_probe("called", self._site(node))))
            elif line in self.job.timed and node.body[at:] and not _pauses(node):
                node.body[at:] = self._timed(node.body[at:], node)
            return node
        timed = line in self.job.timed and not isinstance(node, ast.ClassDef) and not _pauses(node)
        statements = self._timed([node], node) if timed else [node]
        if names := self.job.shown.get(line):
            key = f"{self.path.name}: {' '.join(names)}"
            statements.insert(0, ast.Expr(_probe("show_variables", key, names)))
        return [ast.copy_location(x, node) for x in statements]

    def _timed(self, body: list[ast.stmt], node: ast.stmt) -> list[ast.stmt]:
        probes.result.lines.append((self.path, node.lineno))
        return [ast.With([ast.withitem(_probe("Timer", len(probes.result.lines) - 1))], body)]
