"""Cuts a file down to the statements that some of its classes need, so that no training runs."""

import ast
import builtins
import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .code import Code, Function, Group, is_main_block, last_name

_BLOCKS = ast.If | ast.Try | ast.With
_PARTS = ("body", "orelse", "finalbody")
# Calls that change how later imports or the classes themselves behave.
_SETTINGS = ("sys.path.", "site.addsitedir", "sys.setrecursionlimit", "torch.set_default_")


def module(code: Code, classes: list[ast.ClassDef]) -> ast.Module:
    """The classes, the settings, and whatever defines or changes a global name that they read."""
    # Under each name are the statements that it needs. Under "" are those that are always needed.
    providers, imports = defaultdict[object, Group[Any]](Group), dict[ast.AST, Group[ast.stmt]]()
    statements = list(_flattened(code.tree.body))
    defined = {name for statement in statements for name in _defined(statement)}
    known = defined | {"", "*", "__file__", *dir(builtins)}
    for statement in statements:
        for name in _defined(statement) | _changed(code, statement):
            providers[name].append(statement)
        block = code.parent[statement]
        if isinstance(block, ast.Try) and isinstance(statement, ast.Import | ast.ImportFrom):
            imports.setdefault(block, Group()).append(statement)

    def needs(each: Any) -> Iterator[Any]:
        if isinstance(each, str):
            yield from (providers[each], None if each in known else "*")
            return
        # Whether `try: import x` succeeds often sets a flag, so keep such imports together with it.
        yield from (code.parent.get(each), imports.get(each))
        for node in _own_code(each):
            names = (x for x in ast.walk(node) if isinstance(x, ast.Name))
            yield from (name.id for name in names if code.is_global(name))

    return _pruned(code, set(code.search(["", *(cls.name for cls in classes)], needs)))


def _flattened(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run once on import. Loops and `if __name__ == "__main__"` are not."""
    pending = list(block)
    for statement in pending:
        if isinstance(statement, ast.If) and is_main_block(statement):
            pending += statement.orelse
        elif isinstance(statement, _BLOCKS):
            for part in [statement, *getattr(statement, "handlers", [])]:
                pending += [x for name in _PARTS for x in getattr(part, name, [])]
        elif not isinstance(statement, ast.For | ast.While):
            yield statement


def _own_code(node: ast.AST) -> list[Any]:
    """A statement, or the part of a block that decides whether its statements run."""
    match node:
        case ast.If():
            return [node.test]
        case ast.With():
            return node.items
        case ast.Try():
            return [handler.type for handler in node.handlers if handler.type]
    return [] if isinstance(node, ast.Module | ast.ExceptHandler) else [node]


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return set(map(_bound, statement.names))
    if isinstance(statement, Function | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    loops = (x.target for x in ast.walk(statement) if isinstance(x, ast.comprehension))
    inner = {x for target in loops for x in ast.walk(target)}
    return {name.id for name in names if isinstance(name.ctx, ast.Store) and name not in inner}


def _changed(code: Code, statement: ast.stmt) -> set[str]:
    """The names whose values it changes, and "" if it changes a setting."""
    changed: list[ast.expr] = []
    match statement:
        case ast.ImportFrom(module="__future__"):
            return {""}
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
                return {""}
    setting = {"" for x in changed if code.qualified(x) == "sys.path"}
    return set(filter(None, map(_root, changed))) | setting


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return last_name(node)


def _pruned(code: Code, kept: set[Any]) -> ast.Module:
    """A copy of the tree with only the statements and imported names that are kept."""
    module = copy.copy(code.tree)
    pending: list[Any] = [module]
    for node in pending:
        if isinstance(node, ast.Import):  # `import gym, random` need not import gym
            node.names = [alias for alias in node.names if _bound(alias) in kept] or node.names
        elif isinstance(node, _BLOCKS | ast.Module | ast.ExceptHandler):
            for name in (x for x in (*_PARTS, "handlers") if getattr(node, x, [])):
                block = getattr(node, name)
                copies = [copy.copy(x) for x in block if x in kept or name == "handlers"]
                setattr(node, name, copies or [ast.copy_location(ast.Pass(), block[0])])
                pending += copies
    return module
