"""Turns replacements of nodes, which may lie inside each other, into edits of the text."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..code import Code, Function, last_name
from ..source import Edit, Located, Source
from .project import CannotRewriteError, Project

# A node among the parts stands for its text, with whatever is rewritten in it.
Parts = tuple[str | Located, ...]
# A statement with no parts is removed.
Rewrites = dict[Located, Parts]

_OUR_NAMES = re.compile(r"(?<![\w.\"'])(?:iter|len|list|range|tuple|zip)\b")


def placeholder() -> ast.expr:
    """A node that is in no file, for a part whose text is chosen later."""
    return ast.Constant(...)


def separated(items: Iterable[Parts], separator: str = ", ") -> Parts:
    return tuple(part for item in items for part in (separator, *item))[1:]


def unused_name(code: Code, place: ast.AST, wanted: str) -> str:
    """A name that hides no other in the function around `place`."""
    scope = code.function(place) or code.tree
    taken = {last_name(x) for x in ast.walk(scope) if isinstance(x, ast.Name | ast.arg)}
    while wanted in taken:
        wanted += "_"
    return wanted


def indent_of(source: Source, statement: ast.stmt) -> str:
    """What starts a new line at the level of this statement."""
    indent = source.text[source.line_start(statement.lineno) : source.start(statement)]
    if indent.strip():
        raise CannotRewriteError
    return source.newline(statement.lineno) + indent


def with_copy(source: Source, code: Code, function: Function, name: str) -> Parts:
    """The function as it is, and after it a copy by this name, which gets the rewrites."""
    start, new_line = source.start(function), source.newline(function.lineno)
    head = source.text[start : source.start(function.body[0])].replace(function.name, name, 1)
    gap = new_line * (2 if code.parent[function] is code.tree else 1) + indent_of(source, function)
    body = separated(((x,) for x in function.body), indent_of(source, function.body[0]))
    return source.segment(function), gap, head, *body


def bound_names(code: Code, place: ast.AST) -> set[str]:
    """The variables that hide a built-in or an import at this place."""
    scopes = set(code.scopes(place))
    return {
        last_name(x)
        for x in code.nodes
        if type(x) is ast.arg or (type(x) is ast.Name and type(x.ctx) is ast.Store)
        if next(code.scopes(x)) in scopes
    }


def to_edits(project: Project, rewrites: Rewrites) -> dict[Path, list[Edit]]:
    edits = defaultdict[Path, list[Edit]](list)
    for path, (source, code) in project.files.items():
        for node in rewrites:
            if node in code.parent and not any(x in rewrites for x in code.ancestors(node)):
                edits[path].append(_Writer(source, code, rewrites, node).edit())
    return dict(edits)


def _assigned(statement: ast.stmt) -> str:
    """The `name` of `name = ...`, or ""."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
    return ""


class _Writer:
    def __init__(self, source: Source, code: Code, rewrites: Rewrites, root: Located) -> None:
        self._source, self._code, self._rewrites, self._root = source, code, rewrites, root
        self._hidden = bound_names(code, root)

    def edit(self) -> Edit:
        source, root = self._source, self._root
        if not self._rewrites[root]:
            return self._removal(root) or source.replace(root, source.segment(root))
        text, statement = self._text(root), self._code.statement(root)
        is_needless = getattr(statement, "value", None) is root and _assigned(statement) == text
        if is_needless and not self._may_empty_its_block(statement):  # `states = states`
            return self._removal(statement) or source.replace(root, text)
        return source.replace(root, text)

    def _removal(self, node: Located) -> Edit | None:
        """Of its lines, if it has them to itself."""
        source = self._source
        start, end = source.line_start(node.lineno), source.line_start((node.end_lineno or 0) + 1)
        around = source.text[start : source.start(node)] + source.text[source.end(node) : end]
        return None if around.strip() else Edit(start, end, "")

    def _may_empty_its_block(self, statement: ast.stmt) -> bool:
        fields = ast.iter_fields(self._code.parent[statement])
        block = next(x for _, x in fields if isinstance(x, list) and statement in x)
        return all(_assigned(x) and x.value in self._rewrites for x in block)

    def _text(self, node: Located) -> str:
        if node not in self._rewrites:
            return self._as_written(node)
        parts = self._rewrites[node]
        ours = _OUR_NAMES.findall(" ".join(x for x in parts if isinstance(x, str)))
        # Before Python 3.12, the positions inside an f-string cannot be trusted.
        in_string = any(isinstance(x, ast.JoinedStr) for x in self._code.ancestors(node))
        if in_string or self._hidden.intersection(ours):
            raise CannotRewriteError
        text = "".join(
            x if isinstance(x, str) else self._as_written(x) if x is node else self._text(x)
            for x in parts
        )
        return f"({text})" if self._has_the_calls_brackets(node) else text

    def _has_the_calls_brackets(self, node: Located) -> bool:
        call = self._code.parent.get(node)
        return (
            isinstance(node, ast.GeneratorExp)
            and isinstance(call, ast.Call)
            and self._source.end(call) == self._source.end(node)
        )

    def _as_written(self, node: Located) -> str:
        source = self._source
        text, done = "", source.start(node)
        for inner in sorted(self._rewritten_in(node), key=source.start):
            text += source.text[done : source.start(inner)] + self._text(inner)
            done = source.end(inner)
        return text + source.text[done : source.end(node)]

    def _rewritten_in(self, node: ast.AST) -> Iterator[Located]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Located) and child in self._rewrites:
                yield child
            else:
                yield from self._rewritten_in(child)
