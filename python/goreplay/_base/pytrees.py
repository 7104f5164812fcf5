"""Teaches torch's `tree_map`, and so `vmap` and `compile`, to look inside our classes."""

import contextlib
import functools
import sys
from typing import Any

known = False  # whether torch has been taught


def register(fields: dict[type, list[str]], sequence: type) -> None:
    """Register dataclasses, and a kind of tuple. It does nothing until torch has been imported."""
    global known
    pytree = sys.modules.get("torch.utils._pytree")
    # Before torch 2.2 the function has only its private name.
    add = getattr(pytree, "register_pytree_node", getattr(pytree, "_register_pytree_node", None))
    if known or not add:
        return
    known = True
    ways: dict[type, Any] = {sequence: (lambda items: ([*items], None), lambda x, _: sequence(x))}
    for kind, names in fields.items():
        ways[kind] = functools.partial(_flatten, names), functools.partial(_unflatten, kind)
    for kind, functions in ways.items():
        with contextlib.suppress(ValueError):  # the program may have registered it itself
            add(kind, *functions)


def _flatten(names: list[str], value: Any) -> tuple[list[Any], tuple[str, ...]]:
    """Fields that are None are left out, since torch would take each for a leaf."""
    present = tuple(name for name in names if getattr(value, name) is not None)
    return [getattr(value, name) for name in present], present


def _unflatten(kind: Any, leaves: Any, present: tuple[str, ...]) -> Any:
    return kind(
        **dict.fromkeys(kind.__dataclass_fields__) | dict(zip(present, leaves, strict=True))
    )
