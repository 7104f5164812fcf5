"""Turns replacements of nodes, which may lie inside each other, into edits of the text."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..code import Code, last_name
from ..source import Edit, Source
from .project import CannotRewriteError, Project

Located = ast.expr | ast.stmt | ast.keyword | ast.arg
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


class _Writer:
    def __init__(self, source: Source, code: Code, rewrites: Rewrites, root: Located) -> None:
        self._source, self._code, self._rewrites, self._root = source, code, rewrites, root
        self._hidden = bound_names(code, root)

    def edit(self) -> Edit:
        source, root = self._source, self._root
        if self._rewrites[root]:
            return source.replace(root, self._text(root))
        last = root.end_lineno or 0
        start, end = source.line_start(root.lineno), source.line_start(last + 1)
        around = source.text[start : source.start(root)] + source.text[source.end(root) : end]
        # It has only become needless, so it can stay if it shares its line.
        return Edit(start, start, "") if around.strip() else Edit(start, end, "")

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
