"""Finds the priority trees that a file uses, and which of goreplay's could replace each.

goreplay's trees sum in float64, from the children. A tree that sums float32 priorities, or adds
differences to its sums, rounds otherwise, and the syntax tree does not show which a caller passes.
So a tree is suggested in the report, and never changed by the patch.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import flow
from .code import Code, Group, last_name, remembered

# Each method with the numbers of arguments that it takes. None marks an attribute.
_Interface = dict[str, tuple[int, ...] | None]
_SEGMENTS: _Interface = {"[]": None, "reduce": (0, 1, 2)}
_INTERFACES: list[tuple[str, str, _Interface]] = [
    (
        "SumSegmentTree",
        "OpenAI baselines",
        {**_SEGMENTS, "sum": (0, 1, 2), "find_prefixsum_idx": (1,)},
    ),
    ("MinSegmentTree", "OpenAI baselines", {**_SEGMENTS, "min": (0, 1, 2)}),
    (
        "SumTree",
        "rlcode/per",
        {"add": (2,), "update": (2,), "get": (1,), "total": (0,)}
        | dict.fromkeys(["n_entries", "write", "capacity", "tree", "data"]),
    ),
    (
        "SumTree",
        "the original replay_memory.py",
        {"push": (2,), "update": (2,), "get_leaf": (1,), "get_total_priority": (0,)}
        | dict.fromkeys(["capacity", "treeArr"]),
    ),
]
_DRAWS = {"find_prefixsum_idx", "min", "get", "get_leaf"}


class Tree(NamedTuple):
    name: str
    owner: str  # the class that uses it
    module: str  # that it is imported from, or "" if the file defines it
    replacement: str  # the name in goreplay.compat.trees, or "" if none fits
    model: str  # whose tree that replacement behaves like


def find(code: Code) -> Iterator[Tree]:
    for node in code.nodes:
        value = code.assigned(node) if isinstance(node, ast.Attribute) else None
        if not (isinstance(node, ast.Attribute) and isinstance(value, ast.Call)):
            continue
        name, imported = last_name(value.func), code.qualified(value.func)
        if not re.search(r"(sum|min|seg|segment|priority)_?tree", name, re.I):
            continue
        if not imported.startswith("goreplay."):
            single = len(value.args) + len(value.keywords) == 1
            fits = _fitting(code, code.loads(code.same_attribute(node))) if single else []
            replacement, model, _ = fits[0] if fits else ("", "", None)
            owner = code.owner(node)
            module = imported.rpartition(".")[0]
            yield Tree(name, owner.name if owner else "", module, replacement, model)


@remembered
def _fitting(code: Code, uses: Group[ast.Attribute]) -> list[tuple[str, str, _Interface]]:
    return [x for x in _INTERFACES if _fits(code, uses, x[2])]


def _fits(code: Code, uses: list[ast.Attribute], interface: _Interface) -> bool:
    used = set()
    for use in uses:
        parent, call = code.parent[use], code.method_call(use)
        name = "[]" if isinstance(parent, ast.Subscript) else last_name(parent)
        used.add(name)
        if name not in interface:
            return False
        if (counts := interface[name]) is not None:
            if call is None or call.keywords or len(call.args) not in counts:
                return False
            if name in ("get", "get_leaf") and not _gives_three(code, call):
                return False
        elif isinstance(parent, ast.Attribute) and (
            call or not isinstance(parent.ctx, ast.Load) or flow.changes(code, parent)
        ):
            return False
    return bool(used & _DRAWS)


def _gives_three(code: Code, call: ast.Call) -> bool:
    parent = code.parent[call]
    target = parent.targets[0] if isinstance(parent, ast.Assign) else None
    return not isinstance(target, ast.Tuple) or len(target.elts) == 3


def file_of(tree: Tree, beside: Path) -> Path | None:
    """The project's file that an imported tree is in, if it can be found without importing."""
    relative = tree.module.lstrip(".")
    level, folders = len(tree.module) - len(relative), list(beside.absolute().parents)
    if level:
        folders = folders[level - 1 : level]
    else:
        folders = [x for x in folders if x == folders[0] or x.is_relative_to(Path.cwd())]
    candidates = (folder / f"{relative.replace('.', '/')}.py" for folder in folders)
    return next((path for path in candidates if relative and path.is_file()), None)
