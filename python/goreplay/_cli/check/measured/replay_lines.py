"""Decides which lines are replay: those that store steps, draw them, and make the batch."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from .. import flow, words
from ..code import Code, Function, last_name, position
from .jobs import Line, Site
from .project import Files

_MEMORY_CLASS = re.compile(r"(batch|buffer|memory|pool|queue|replay|storage|tree)(_\w+|\d*)$", re.I)
# What a batch is made with, record classes included. Another call, as of a network, is not replay.
_JOINING = re.compile(
    "append|array|as_tensor|asarray|astype|bool|cat|concatenate|contiguous|copy|cpu|cuda|dict|"
    "double|enumerate|expand_dims|extend|flatten|float|float32|from_numpy|get|hstack|int|int64|"
    "items|iter|keys|len|list|long|map|next|permute|range|reshape|squeeze|stack|swapaxes|tensor|to|"
    "transpose|tuple|type|unsqueeze|values|view|vstack|zip|.*Tensor|[A-Z][a-z]{4}.*"
)
_SIMPLE = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return | ast.Delete


def reads(code: Code, use: ast.expr) -> bool:
    """Whether this use of the storage takes steps out of it."""
    parent, call = code.parent[use], code.call_of(use)
    if isinstance(parent, ast.Subscript) and parent.value is use:
        return isinstance(parent.ctx, ast.Load) and not flow.written(code, use)
    if call:
        return last_name(call.func) not in ("hasattr", "id", "isinstance", "len", "type")
    if call := code.method_call(use):
        return last_name(call.func) in ("copy", "get", "index_select", "items", "take", "values")
    return isinstance(parent, ast.For | ast.comprehension | ast.Starred)


class ReplayLines:
    def __init__(self, files: Files, callers: Mapping[Line, set[Line]], uses: list[Site]) -> None:
        self.files, self.callers = files, callers
        self.timed = set[Line]()
        self._readers: dict[Line, tuple[ast.stmt, tuple[str, ...]]] = {}
        self._edited = set[str]()  # the names of functions
        self._classes = set[ast.ClassDef]()
        for site in uses:
            self._add(site.path, files.node(site))

    def add_edited(self, path: Path, first: int, last: int) -> None:
        code = self.files[path].code
        for scope in (code.tree, *(x for x in code.nodes if isinstance(x, Function))):
            for statement in _statements(scope):
                if statement.lineno <= last and first <= (statement.end_lineno or 0):
                    self._add(path, statement)
                    self._edited.add(getattr(scope, "name", ""))

    def shown(self) -> dict[Line, tuple[str, ...]]:
        """The variables of the batch, by each line of other code that reads them."""
        # A function that is edited too is given the batch in another form.
        return {
            line: names
            for line, (statement, names) in self._readers.items()
            if line not in self.timed and not self._edited & ({*_calls(statement)} - {""})
        }

    def _add(self, path: Path, node: ast.AST) -> None:
        code = self.files[path].code
        owner, statement = code.owner(node), code.statement(node)
        if owner and _MEMORY_CLASS.search(owner.name):
            self._add_class(path, owner)
        elif isinstance(statement, _SIMPLE) or _is_loop_that_joins(statement):
            loops = [x for x in code.loops(statement) if _is_loop_that_joins(x)]
            self._follow(path, min([statement, *loops], key=position))

    def _add_class(self, path: Path, cls: ast.ClassDef) -> None:
        if cls not in self._classes:
            self._classes.add(cls)
            for method in cls.body:
                if isinstance(method, Function) and method.name != "__init__":
                    self.timed.add((path, method.lineno))
                    self._add_callers(path, method)

    def _add_callers(self, path: Path, function: Function) -> None:
        for other, call in self.files.calls(self.callers.get((path, function.lineno), ())):
            code = self.files[other].code
            owner, statement = code.owner(call), code.statement(call)
            if owner and _MEMORY_CLASS.search(owner.name):
                self._add_class(other, owner)
            elif last_name(call.func) == function.name and _takes(statement, function):
                self._follow(other, statement)

    def _follow(self, path: Path, first: ast.stmt) -> None:
        """Add a statement, the draw that it uses, and those that go on to join what it gives."""
        if (path, first.lineno) in self.timed:
            return
        code = self.files[path].code
        function, batch = code.function(first), set[str]()
        for statement in _statements(function or code.tree):
            line = path, statement.lineno
            if position(statement) < position(first):
                if _draws(statement) and _targets(statement) & _names(first) and _targets(first):
                    self.timed.add(line)
            elif statement is first or (batch & _names(statement) and _joins(statement)):
                self.timed.add(line)
                batch |= _targets(statement)
                if function and isinstance(statement, ast.Return):
                    self._add_callers(path, function)
            else:
                if names := batch & _names(statement):
                    self._readers[line] = statement, tuple(sorted(names))
                batch -= _targets(statement)


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    pending = [*ast.iter_child_nodes(scope)][::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, _SIMPLE) or _is_loop_that_joins(node):
            yield node  # type: ignore[misc]
        elif not isinstance(node, Function | ast.ClassDef | ast.expr):
            pending += [*ast.iter_child_nodes(node)][::-1]


def _calls(node: ast.AST) -> list[str]:
    return [last_name(x.func) for x in ast.walk(node) if isinstance(x, ast.Call)]


def _joins(node: ast.AST, *others: str) -> bool:
    calls = _calls(node)
    if not calls and any(isinstance(x, ast.BinOp) for x in ast.walk(node)):
        return False  # arithmetic on a batch is part of the loss
    return all(_JOINING.fullmatch(x) or x in others for x in calls)


def _is_loop_that_joins(node: ast.AST) -> bool:
    return isinstance(node, ast.For) and (_joins(node) or _draws(node))


def _draws(statement: ast.stmt) -> bool:
    draws = [x for x in _calls(statement) if words.is_random(x)]
    return bool(draws) and _joins(statement, *draws, "min")


def _takes(statement: ast.stmt, function: Function) -> bool:
    """Whether it takes what the function returns, and does nothing else but join."""
    returns = any(isinstance(x, ast.Return) and x.value for x in ast.walk(function))
    return returns and isinstance(statement, _SIMPLE) and _joins(statement, function.name)


def _names(node: ast.AST) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}


def _targets(statement: ast.stmt) -> set[str]:
    """The variables that it assigns or appends to, apart from a comprehension's own."""
    found, own = set(), set()
    for node in ast.walk(statement):
        match node:
            case ast.comprehension(target):
                own |= set(ast.walk(target))
            case ast.Name(name, ast.Store()) if node not in own:
                found.add(name)
            case ast.Call(ast.Attribute(ast.Name(name), "append")):
                found |= {name} if isinstance(statement, ast.For) else set()
    return found
