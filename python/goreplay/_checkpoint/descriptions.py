"""Checks a checkpoint's description before anything is built from it.

Checksums stop damage, not forgery. A false shape could take memory without bound, and an object
dtype would turn the file's bytes into pointers. Settings are left to the constructors' own checks.
"""

from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Shape
from .._schema.arrays import FLOAT32, NUMERIC_KINDS
from .._schema.dtype_names import stored_dtype
from .._schema.fields import MAX_FRAMES, inline_field, varying_field
from .._schema.skeletons import GRAPH, MAX_DEPTH, STORED_GRAPH

_Leaf = tuple[Shape, np.dtype[Any], bool]  # the last is whether it varies
_VARYING = ("ragged", "str", "bytes", "ragged str", "ragged bytes")
_MAX_AXES, _MAX_KEYS = 64, 1 << 16


def check_buffer(description: dict[str, Any]) -> None:
    """Check the description of a ReplayBuffer."""
    settings, layout = description["settings"], description["layout"]
    _items("keys", description["keys"], _MAX_KEYS)
    for part in settings["spaces"].values():
        _leaves(part)
    if layout is None:
        return
    parts = {name: _leaves(part) for name, part in layout["parts"].items()}
    if {leaf[1:] for leaf in parts["reward"]} != {(FLOAT32, False)}:
        raise ValueError("a reward is made of arrays of float32")
    if "agents" in parts and len(parts["agents"]) != len(
        layout["parts"]["agents"]["skeleton"].keys()
    ):
        raise ValueError("each agent has one flag")
    history = settings["history_length"]
    stack = () if history is None else _shape([history])
    for (shape, dtype, varies), field in zip(parts["obs"], layout["obs_fields"], strict=True):
        if not varies:
            check_field(field, stack + shape, dtype)
        elif field != varying_field(history or 1):
            raise ValueError("a varying leaf has a field of another kind")
        if stack and field["size"] and (field["frames"], field["interleaved"]) != (history, False):
            raise ValueError(f"a history of {history} has as many frames")


def check_tensors(description: dict[str, Any]) -> None:
    """Check the description of the large tensors of a storage for TorchRL."""
    columns = [column for *_, column in description["tensors"]]
    columns += [column for _, parts, _ in description["forms"] for _, column in parts]
    for kind, shape, _, device in columns:
        if (kind, device) != ("tensor", "cpu") or description["objects"]:
            raise ValueError("a storage has only tensors")
        _shape(shape)


def check_memory(description: dict[str, Any]) -> None:
    """Check that of a drop-in class. Its fields are checked later, once its columns are built."""
    for column in _items("columns", description["columns"], 8):
        check_column(column)


def check_column(column: Any) -> None:
    kind, *details = _items("a column", column, 4)
    if kind in ("tensor", "array"):
        _shape(details[0])
    if kind in ("array", "numpy scalar"):
        numeric_dtype(details[-1])


def check_variants(forms: Any, columns: int) -> None:
    """Each form of a replacement's records is a tuple, with a value or None for each column."""
    for _, parts, _ in _items("variants", forms, _MAX_KEYS):
        *members, whole = _items("a variant", parts, columns + 1)
        if whole != ("tuple", columns) or len(members) != columns:
            raise ValueError(f"a variant is a tuple of {columns} values")
        if not {kind for kind, *_ in members} <= {"value", "none"}:
            raise ValueError("a variant has only numbers, arrays and tensors")


def check_field(field: dict[str, Any], shape: Shape, dtype: np.dtype[Any]) -> None:
    """Any cut into frames will do, so that later releases may choose other ones."""
    checks.integer("frames", field["frames"], 0, MAX_FRAMES)
    checks.integer("groups", field.get("groups", 1), 1, MAX_FRAMES)
    uncut = {"frames": 0, "interleaved": False, "groups": 1, "chained": False}
    if field | uncut != {**inline_field(shape, dtype), **uncut}:
        raise ValueError(f"a field does not hold {dtype} of shape {shape}")


def numeric_dtype(name: Any) -> np.dtype[Any]:
    if type(name) is not str or stored_dtype(name).kind not in NUMERIC_KINDS:
        raise ValueError(f"an array cannot have the dtype {name!r:.40}")
    return stored_dtype(name)


def _items(name: str, value: Any, most: int) -> Any:
    if type(value) not in (list, tuple) or len(value) > most:
        raise ValueError(f"{name} must be a list of up to {most} items")
    return value


def _shape(value: Any) -> Shape:
    lengths = _items("a shape", value, _MAX_AXES)
    return tuple(checks.integer("a length", x, 0, checks.MAX_CAPACITY) for x in lengths)


def _leaves(part: dict[str, Any]) -> list[_Leaf]:
    leaves = _items("leaves", part["leaves"], checks.MAX_ARRAYS)
    if _count_leaves(part["skeleton"], 0) != len(leaves):
        raise ValueError(f"a skeleton does not have {len(leaves)} leaves")
    return [*map(_leaf, leaves)]


def _leaf(leaf: Any) -> _Leaf:
    shape, dtype, *kind = _items("a leaf", leaf, 3)
    if kind and (kind[0] not in _VARYING or 0 in _shape(shape)):
        raise ValueError("a varying leaf is text, or ragged with entries of a size above 0")
    return _shape(shape), numeric_dtype(dtype), bool(kind)


def _count_leaves(skeleton: Any, depth: int) -> int:
    if skeleton is None:
        return 1
    if type(skeleton) is str and skeleton == STORED_GRAPH:
        return len(GRAPH)
    if type(skeleton) not in (dict, list, tuple) or depth > MAX_DEPTH:
        raise ValueError(f"a skeleton is dicts, lists and tuples, up to {MAX_DEPTH} deep")
    items = skeleton.values() if type(skeleton) is dict else skeleton
    return sum(_count_leaves(item, depth + 1) for item in items)
