"""Cuts a file down to the statements that some of its classes need, so that no training runs."""

import ast
import builtins
import copy
from collections.abc import Iterator
from typing import TypeVar

from .code import Code, Function, last_name

_BLOCKS = ast.If | ast.Try | ast.With
_Block = TypeVar("_Block", bound=ast.AST)
# Calls that change how later imports or the classes themselves behave.
_SETTINGS = ("sys.path.", "site.addsitedir", "sys.setrecursionlimit", "torch.set_default_")


def module(code: Code, classes: list[ast.ClassDef]) -> ast.Module:
    """The classes, the settings, and whatever defines or changes a global name that they read."""
    statements = list(_flattened(code.tree.body))
    names, kept = {cls.name for cls in classes}, set[ast.stmt]()
    defined = {name for statement in statements for name in _defined(statement)}
    while True:
        undefined = names - defined - set(dir(builtins)) - {"__file__"}
        wanted = names | ({"*"} if undefined else set())
        new = [x for x in statements if x not in kept and _is_needed(code, x, wanted)]
        if not new:
            return ast.Module(_pruned(code.tree.body, kept, wanted), [])
        kept.update(new)
        for statement in new:
            for node in [statement, *_conditions(code, statement)]:
                names.update(_globals_read(code, node))


def _flattened(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run once on import. Loops and `if __name__ == "__main__"` are not."""
    for statement in block:
        if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
            yield from _flattened(statement.orelse)
        elif isinstance(statement, _BLOCKS):
            for part in [statement, *getattr(statement, "handlers", [])]:
                for name in ("body", "orelse", "finalbody"):
                    yield from _flattened(getattr(part, name, []))
        elif not isinstance(statement, ast.For | ast.While):
            yield statement


def _conditions(code: Code, statement: ast.stmt) -> Iterator[ast.AST]:
    for block in code.ancestors(statement):
        if isinstance(block, ast.If):
            yield block.test
        elif isinstance(block, ast.With):
            yield from block.items
        elif isinstance(block, ast.Try):
            yield from (handler.type for handler in block.handlers if handler.type)


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_bound, statement.names))
    if isinstance(statement, Function | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    inner = {
        x for y in ast.walk(statement) if isinstance(y, ast.comprehension) for x in ast.walk(y)
    }
    return {name.id for name in names if isinstance(name.ctx, ast.Store) and name not in inner}


def _is_needed(code: Code, statement: ast.stmt, names: set[str]) -> bool:
    if _is_future(statement) or names & _defined(statement):
        return True
    # Whether `try: import x` succeeds often sets a flag, so keep such imports together with it.
    block = code.parent[statement]
    if isinstance(block, ast.Try) and isinstance(statement, ast.Import | ast.ImportFrom):
        return any(names & _defined(other) for other in _flattened([block]))
    changed: list[ast.expr] = []
    match statement:
        case ast.Assign():
            changed = statement.targets
        case ast.AugAssign():
            changed = [statement.target]
        case ast.Expr(value=ast.Call(func=function, args=arguments)):
            if last_name(function) == "setattr":
                changed = arguments[:1]
            elif isinstance(function, ast.Attribute) and not code.qualified(function):
                changed = [function]  # such as parser.add_argument(...)
            elif code.qualified(function).startswith(_SETTINGS):
                return True
    return any(_root(x) in names or code.qualified(x) == "sys.path" for x in changed)


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return last_name(node)


def _globals_read(code: Code, top: ast.AST) -> Iterator[str]:
    for node in ast.walk(top):
        if isinstance(node, ast.Name) and code.is_global(node):
            yield node.id


def _pruned(block: list[ast.stmt], kept: set[ast.stmt], names: set[str]) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for statement in block:
        if isinstance(statement, _BLOCKS) and kept.intersection(_flattened([statement])):
            result.append(_pruned_block(statement, kept, names))
        elif statement in kept:
            statement = copy.copy(statement)
            if isinstance(statement, ast.Import):  # `import gym, random` need not import gym
                wanted = [alias for alias in statement.names if _bound(alias) in names]
                statement.names = wanted or statement.names
            result.append(statement)
    return result


def _pruned_block(statement: _Block, kept: set[ast.stmt], names: set[str]) -> _Block:
    result = copy.copy(statement)
    for name in ("body", "orelse", "finalbody"):
        if block := getattr(statement, name, []):
            nothing = [ast.copy_location(ast.Pass(), block[0])]
            setattr(result, name, _pruned(block, kept, names) or nothing)
    if isinstance(result, ast.Try):
        result.handlers = [_pruned_block(handler, kept, names) for handler in result.handlers]
    return result
