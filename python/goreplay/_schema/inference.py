"""Works out the structure, shapes and dtypes of an undeclared part, from its first value."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.types import Shape
from ..ragged import RaggedArray
from . import skeletons
from .arrays import ListedTextError, UnevenError, to_array
from .leaves import Leaf, RaggedLeaf, RaggedTextLeaf, TextLeaf
from .messages import AmbiguousError, either_error, space_option
from .parts import Part
from .splitting import is_rows


def part_of_value(name: str, value: Any, leading: Shape) -> Part:
    """The `leading` axes count steps: () for one step, and (n,) for n."""
    leaves: list[Leaf] = []
    return Part(_read(name, value, leading, leaves, 0), leaves, declared=False)


def _read(name: str, value: Any, leading: Shape, leaves: list[Leaf], depth: int) -> Any:
    """Return the skeleton of a value, and append its leaves."""
    skeletons.check_depth(name, depth)

    def child(key: Any, item: Any) -> Any:
        return _read(f"{name}[{key!r}]", item, leading, leaves, depth + 1)

    if isinstance(value, Mapping):
        return {key: child(key, item) for key, item in value.items()}
    if leading and _holds_nested_steps(name, value, leading):
        return _read_steps(name, value, leading, leaves, depth)
    if _is_nested(name, value, leading):
        items = [child(at, item) for at, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    leaves.append(_leaf(name, value, leading))
    return None


def _read_steps(name: str, steps: Any, leading: Shape, leaves: list[Leaf], depth: int) -> Any:
    """The first step gives the structure, and all together give each dtype, as in a column."""
    first = steps[0]

    def child(key: Any) -> Any:
        column = []
        for step in steps:
            # A step that lacks the key is refused later, unless the key is an agent that has left.
            if (isinstance(step, Mapping) and key in step) or (
                isinstance(step, list | tuple)
                and len(step) == len(first)
                and key in range(len(step))
            ):
                column.append(step[key])
        path = f"{name}[{key!r}]"
        if _is_nested(path, column[0], ()) or isinstance(column[0], Mapping):
            return _read_steps(path, column, leading, leaves, depth + 1)
        leaves.append(_leaf(path, column, (len(column),)))
        return None

    skeletons.check_depth(name, depth)
    if isinstance(first, Mapping):
        return {key: child(key) for key in first}
    items = [*map(child, range(len(first)))]
    return items if isinstance(first, list) else tuple(items)


def _is_nested(name: str, value: Any, leading: Shape) -> bool:
    """Whether the items of a list or tuple are parts of a nested value, and not of one array."""
    if not isinstance(value, list | tuple) or all(map(_is_number, value)):
        return False
    if not is_rows(value) or (hasattr(value, "_fields") and not all(map(np.isscalar, value))):
        return True
    if (len(value),) == leading:
        return _are_unlike_columns(name, value, leading)
    return isinstance(value, tuple) or not _is_array(value)


def _is_number(value: Any) -> bool:
    return np.isscalar(value) and not isinstance(value, str | bytes)


def _is_array(value: Any) -> bool:
    try:
        to_array("", value)
    except (UnevenError, TypeError):
        return False
    return True


def _column_shapes(name: str, value: Any, leading: Shape) -> Any:
    """The skeleton and shapes of a value that is read as columns, or None if it cannot be."""
    try:
        part = part_of_value(name, value, leading)
        part.columns(name, value, leading)
    except AmbiguousError:
        return "either"
    except (TypeError, ValueError):
        return None
    return [part.skeleton, [leaf.shape for leaf in part.leaves]]


def _are_unlike_columns(name: str, value: Any, leading: Shape) -> bool:
    """For as many items as steps: whether each is a column. Raises if each could be a step too."""
    if isinstance(value, list) and _is_array(value):
        return False
    shapes = []
    for item in value:
        if (found := _column_shapes(name, item, leading)) is None:
            return False
        shapes.append(found)
    unlike = "either" not in shapes and any(found != shapes[0] for found in shapes)
    if unlike and isinstance(value, tuple):
        return True
    if unlike or isinstance(value, tuple):
        raise either_error(name, value)
    return False


def _holds_nested_steps(name: str, value: Any, leading: Shape) -> bool:
    if not is_rows(value) or (len(value),) != leading or not len(value):
        return False
    first = value[0]
    if not isinstance(first, Mapping) and not _is_nested(name, first, ()):
        return False
    # Steps that are tuples of like arrays make one array, as a list of lists does.
    return not _is_nested(name, value, leading) and not _is_array(value)


def _leaf(name: str, value: Any, leading: Shape) -> Leaf:
    if isinstance(value, RaggedArray):
        if value.values.dtype == object:
            has_bytes = any(isinstance(x, bytes) for x in value.values[:1])
            return RaggedTextLeaf(TextLeaf(bytes if has_bytes else str))
        entries = to_array(name, value.values)
        return RaggedLeaf(entries.shape[1:], entries.dtype)
    first = value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU" and value.size:
        first = value.flat[0] if value.size == math.prod(leading) else None
    elif leading and isinstance(value, list | tuple | deque) and value:
        first = value[0]
    if isinstance(first, str | bytes):
        return TextLeaf(str if isinstance(first, str) else bytes)
    try:
        array = to_array(name, value)
    except ListedTextError as error:
        raise error.advised(name) from None
    except UnevenError as error:
        steps = [to_array(name, step) for step in value] if leading else []
        if len({step.squeeze().shape for step in steps}) != 1:
            raise ValueError(f"{error}, or declare it as Ragged in {space_option(name)}") from None
        return Leaf(steps[0].shape, np.result_type(*{step.dtype for step in steps}))
    return Leaf(array.shape[len(leading) :], array.dtype, came_as_tuple=isinstance(first, tuple))
