"""Checks the description of a container's table before anything is built from it."""

from collections.abc import Iterator
from typing import Any

from .._base import checks
from .._checkpoint import descriptions
from .._native import records
from .._native.constants import MAX_LIST_LENGTH
from . import classes, recipes

_MOST_FRAMES = 2**26


def check_table(table: dict[str, Any]) -> None:
    """Check all but its classes, which may still be names."""
    checks.integer("frames", table["options"]["frames"], 0, _MOST_FRAMES)
    if table["capacity"] is not None:
        checks.integer("capacity", table["capacity"], 0, MAX_LIST_LENGTH * 2**16)
    for _, parts, _ in table["forms"]:
        if type(parts) is not list or len(parts) > records.MAX_STEPS:
            raise ValueError(f"a form is a list of up to {records.MAX_STEPS} parts")
        depth = 0
        for part in parts:
            depth += 1 - checks.integer("members", member_count(part), 0, depth)
        if depth != 1:
            raise ValueError("the parts of a form make one item")


def member_count(part: Any) -> Any:
    """How many of the values before it a described part is made of."""
    kind, *details = part
    if kind == "value":
        descriptions.check_column(details[0])
    if kind in ("value", "none", "object"):
        return 0
    if kind in ("dict", "dataclass", "transposed"):
        if type(details[0]) is not tuple or not {*map(type, details[0])} <= {str, int}:
            raise ValueError("keys are strings or integers")
        return 1 if kind == "transposed" else len(details[0])
    if kind == "recipe" and [*recipes.nodes_of(details[1])].count(recipes.MEMBER) != details[0]:
        raise ValueError("a recipe uses each of its members")
    return details[0]


def check_classes(table: dict[str, Any]) -> Iterator[Any]:
    """Check that each class is of the kind that its form takes it for, and yield those of recipes.

    No code of a named tuple or a dataclass runs when one is built.
    """
    for _, parts, _ in table["forms"]:
        for kind, *details in parts:
            if kind == "named tuple" and not issubclass(details[1], tuple):
                raise ValueError(f"{details[1]} is no named tuple")
            if kind == "dataclass" and not classes.is_dataclass(details[1]):
                raise ValueError(f"{details[1]} is no dataclass")
            for node in recipes.nodes_of(details[1]) if kind == "recipe" else ():
                if node[0] == "dtype":
                    descriptions.numeric_dtype(node[1])
                elif node[0] == "object" or (node[0] == "constant" and not _is_key(node[1])):
                    yield node[1]


def _is_key(value: Any) -> bool:
    return value is None or type(value) in (str, int)
