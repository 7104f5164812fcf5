"""Copies the values of a Gymnasium space, and says how a buffer should store them."""

from collections.abc import Iterator
from copy import deepcopy
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from gymnasium.utils.env_checker import data_equivalence

from .. import _api as api
from .._api import Array, Shape, to_array

_Space: TypeAlias = "Space[Any]"
# Asking for a space's type is many times quicker than `isinstance`, since Dict and Tuple are ABCs.
_ARRAY_SPACES = {spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete}
_ARRAY = np.ndarray
_USUAL_VALUES = {_ARRAY, np.int64, int}


def _walk(name: str, space: _Space, value: Any) -> Iterator[tuple[str, _Space, Any]]:
    """The path, the space and the value of each leaf. Keys that the space lacks are skipped."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            try:
                item = value[key]
            except (LookupError, TypeError):
                raise ValueError(f"{name}: it lacks the entry {key!r} of its space") from None
            yield from _walk(f"{name}[{key!r}]", part, item)
    else:
        yield name, space, value


def _build(space: _Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _build(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return api.Nested(_build(part, leaves) for part in space.spaces)
    return next(leaves)


def _varies(space: _Space) -> bool:
    is_text = space.dtype is not None and space.dtype.kind in "US"
    return is_text or isinstance(space, spaces.Sequence | spaces.Graph)


def copy(name: str, space: _Space, value: Any, batched: bool = False) -> Any:
    """Copy a value or a batch, since environments and callers may overwrite their arrays."""
    if type(space) in _ARRAY_SPACES and type(value) in _USUAL_VALUES:
        array = value.copy() if type(value) is _ARRAY else np.array(value)
        if array.dtype.kind in api.NUMERIC_KINDS:
            return array
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        return _build(space, (copy(*found, batched) for found in _walk(name, space, value)))
    elif _varies(space):
        return api.objects(deepcopy([*value]), (len(value),)) if batched else deepcopy(value)
    try:
        return to_array(name, value).copy()
    except api.UnevenError:
        api.part_of_space(name, space)  # if the space is at fault, this says so
        raise


def put_row(name: str, space: _Space, batch: Any, row: int, value: Any) -> None:
    """Write one value into a copied batch."""
    pairs = zip(_walk(name, space, batch), _walk(name, space, value), strict=True)
    for (path, part, column), (*_, leaf) in pairs:
        wanted = column.shape[1:], column.dtype
        column[row] = deepcopy(leaf) if _varies(part) else api.conform(path, leaf, *wanted)


def rows_that_differ(space: _Space, before: Any, after: Any) -> Array:
    differ = []
    pairs = zip(_walk("", space, before), _walk("", space, after), strict=True)
    for (_, part, old), (*_, new) in pairs:
        rows = zip(old, new, strict=True)
        if _varies(part):
            differ.append([not data_equivalence(a, b, exact=True) for a, b in rows])
        else:
            differ.append([a.tobytes() != b.tobytes() for a, b in rows])
    return np.asarray(np.any(differ, axis=0))


def have_dtypes(name: str, space: _Space, value: Any) -> list[bool]:
    """For each leaf, whether it has a dtype of its own. Python's numbers and lists have none."""
    plain = (bool, int, float, list, tuple)
    return [type(leaf) not in plain for *_, leaf in _walk(name, space, value)]


def part_to_store(
    name: str, space: _Space, copies: list[Any], typed: list[list[bool]], leading: Shape
) -> api.Part:
    """How to store a part, given the first step's copies of it and `have_dtypes` of each.

    A leaf keeps the dtype that it came in. The space decides only if it had none, or several.
    """
    declared = []
    walks = zip(*(_walk(name, space, value) for value in copies), strict=True)
    for found, own in zip(walks, zip(*typed, strict=True), strict=True):
        part, arrays = found[0][1], [array for *_, array in found]
        if _varies(part):
            declared.append(part)
            continue
        dtype = np.result_type(*arrays)
        consistent = all(own) and all(array.dtype == dtype for array in arrays)
        if not consistent and _can_hold(part.dtype, arrays):
            dtype = np.dtype(part.dtype)
        declared.append(SimpleNamespace(shape=arrays[0].shape[len(leading) :], dtype=dtype))
    return api.part_of_space(name, _build(space, iter(declared)))


def _can_hold(dtype: Any, arrays: list[Array]) -> bool:
    """False for a space that is wrong about its own values."""
    if dtype is None or dtype.kind not in api.NUMERIC_KINDS:
        return False
    try:
        for array in arrays:
            api.cast("", array, dtype)
    except ValueError:
        return False
    return True
