"""Splits the keys of an array whose rows lie along several axes, such as environments and time."""

import math
import operator
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from ._indexing import Split, as_index, as_index_array, as_tuple, is_integer, rows_of

_ALL = slice(None)


def split_grid(key: Any, leading: Shape, for_torch: bool) -> Split:
    """As `split`. The block keeps an axis for each leading one, and `local` the kind of each part.

    So NumPy or torch orders the axes of the result, and casts, as it would for the real array.
    """
    parts = list(as_tuple(key, for_torch))
    if parts and parts[-1] is ... and sum(part is ... for part in parts) == 1:
        parts.pop()
    ranges = [range(length) for length in leading]
    local: list[Any] = []
    arrays: dict[int, Array] = {}  # by axis
    mask_axes = 0
    while parts and (axis := len(local)) < len(leading):
        part, length = parts[0], leading[axis]
        if type(part) is int or is_integer(part, for_torch):
            if not -length <= (at := operator.index(part)) < length:
                raise IndexError(f"index {at} is out of bounds for axis {axis} with size {length}")
            ranges[axis] = range(at % length, at % length + 1)
            local.append(0)
        elif isinstance(part, slice):
            if for_torch and part.step is not None and part.step <= 0:
                raise ValueError("step must be greater than zero")
            ranges[axis] = range(*part.indices(length))
            local.append(_ALL)
        elif part is None or part is ...:
            break
        else:
            index = as_index_array(part)
            if index.dtype == bool or (for_torch and index.dtype == np.uint8):
                if not index.ndim or index.shape != leading[axis : axis + index.ndim]:
                    break
                found, mask_axes = index.nonzero(), index.ndim
            else:
                found = (rows_of(index, length),)
            arrays.update(enumerate(found, axis))
            local += [None] * len(found)
        del parts[0]

    kinds = [*local, *[_ALL] * (len(leading) - len(local))]
    sliced = tuple([len(span) for span, kind in zip(ranges, kinds, strict=True) if kind is _ALL])
    if not arrays and len(sliced) < 2:
        line, grid = _line(ranges, leading), tuple(map(len, ranges))
        return Split(line, (*local, *parts), not parts, grid, True, None if parts else sliced)

    steps = [math.prod(leading[axis + 1 :]) for axis in range(len(leading))]
    offsets = [
        np.arange(span.start * step, span.stop * step, span.step * step)
        for axis, (span, step) in enumerate(zip(ranges, steps, strict=True))
        if axis not in arrays
    ]
    shape: Shape | None = sliced
    if arrays:
        first, picked = min(arrays), _combined(arrays, steps)
        rows, places = picked.reshape(-1), np.arange(picked.size)
        if parts:  # two copies of one row would each get only some of the writes to it
            rows, places = np.unique(rows, return_inverse=True)
        # The first array's axis has all the rows that the arrays pick, and the others' have one.
        for axis in arrays:
            offsets.insert(axis, rows if axis == first else np.zeros(1, np.int64))
            chosen = places if axis == first else np.zeros_like(places)
            local[axis] = as_index(chosen.reshape(picked.shape), for_torch)
        if mask_axes == len(arrays):  # it stays a mask, as torch casts differently through one
            mask = np.ones((len(rows), *[1] * (mask_axes - 1)), bool)
            local[first : first + mask_axes] = [as_index(mask, for_torch)]
        shape = _shape_with(picked.shape, sliced, kinds)
    numbers = offsets[0]
    for more in offsets[1:]:
        numbers = numbers[..., None] + more
    shape = None if parts else shape
    return Split(numbers.reshape(-1), (*local, *parts), not parts, numbers.shape, not arrays, shape)


def _line(ranges: list[range], leading: Shape) -> range:
    """The rows of a grid in which all ranges but one have a single place."""
    first, step, count = 0, 1, 1
    for span, length in zip(ranges, leading, strict=True):
        first, step = first * length + span.start, step * length
        if len(span) != 1:
            step, count = span.step, len(span)
    step = step if count > 1 else 1
    return range(first, first + count * step, step)


def _combined(arrays: dict[int, Array], steps: list[int]) -> Array:
    try:
        return np.asarray(sum(index * steps[axis] for axis, index in arrays.items()))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in arrays.values())
        raise IndexError(f"indexing arrays of shapes {shapes} cannot be broadcast") from None


def _shape_with(picked: Shape, sliced: Shape, kinds: list[Any]) -> Shape | None:
    """The result's leading axes, unless a slice parts the arrays and integers, which moves them."""
    others = [axis for axis, kind in enumerate(kinds) if kind is not _ALL]
    if others[-1] - others[0] >= len(others):
        return None
    return *sliced[: others[0]], *picked, *sliced[others[0] :]
