"""Turns what people write between brackets into the rows of a container."""

import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array
from .._records.comparing import is_tensor


def as_index_array(index: Any) -> Array:
    array: Array = index.numpy(force=True) if is_tensor(index) else np.asarray(index)
    # NumPy gives an empty list the dtype float64.
    return array.astype(np.int64) if not array.size and not hasattr(index, "dtype") else array


def rows_of(index: Any, length: int) -> Array:
    """The rows that integers of any shape, or a mask, name: as int64, counting from the start."""
    array = as_index_array(index)
    if array.dtype == bool:
        if array.shape != (length,):
            raise IndexError(f"a mask of shape {array.shape} does not match a length of {length}")
        return np.flatnonzero(array)
    if array.dtype.kind not in "iu":
        raise IndexError(f"arrays used as indices must be of integers or bools, not {array.dtype}")
    if array.size:
        low, high = int(array.min()), int(array.max())
        if low < -length or high >= length:
            bad = low if low < -length else high
            raise IndexError(f"index {bad} is out of bounds for axis 0 with size {length}")
        if low < 0:
            return np.where(array < 0, array.astype(np.int64) + length, array).astype(np.int64)
    return np.asarray(array, np.int64, order="C")


def as_index(places: Array, for_torch: bool) -> Any:
    return sys.modules["torch"].from_numpy(places) if for_torch else places


class Split(NamedTuple):
    """A key of an array, in two steps: take some rows as a block, then index that block."""

    rows: range | Array  # a range if the block is a view of the real array
    local: tuple[Any, ...]
    whole_rows: bool  # whether `local` takes all of the block, in order


def row_numbers(rows: range | Array) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_tuple(key: Any, for_torch: bool) -> tuple[Any, ...]:
    """The parts of a key. torch also takes a short list that has more than numbers for a tuple."""
    if isinstance(key, tuple):
        return key
    if for_torch and isinstance(key, list) and len(key) < 32 and not all(map(np.isscalar, key)):
        return tuple(key)
    return (key,)


def picks_a_copy(part: Any) -> bool:
    """Whether this part of a key is sure to give a copy, and not a view."""
    return isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def split(key: Any, length: int, for_torch: bool) -> Split:
    """The first part of a key chooses the rows, and NumPy or torch is left to apply the rest."""
    parts = as_tuple(key, for_torch)
    first, *rest = parts or (...,)
    if type(first) is int or _is_integer(first, for_torch):
        if not -length <= (row := operator.index(first)) < length:
            raise IndexError(f"index {row} is out of bounds for axis 0 with size {length}")
        return Split(range(row % length, row % length + 1), (0, *rest), not rest)
    if isinstance(first, slice):
        if for_torch and first.step is not None and first.step <= 0:
            raise ValueError("step must be greater than zero")
        return Split(range(*first.indices(length)), (slice(None), *rest), not rest)
    index = None if first is None or first is ... else as_index_array(first)
    if index is not None and for_torch and index.dtype == np.uint8:  # torch takes these for masks
        index = index.astype(bool)
    if index is None or (index.dtype == bool and index.ndim != 1):
        return Split(range(length), parts, False)
    rows = rows_of(index, length)
    found, places = rows.reshape(-1), np.arange(rows.size)
    if index.dtype == bool:  # it stays a mask, as torch casts differently through one
        places = np.ones(len(rows), bool)
    elif rest:  # two copies of one row would each get only some of the writes to it
        found, places = np.unique(rows, return_inverse=True)
    return Split(found, (as_index(places.reshape(rows.shape), for_torch), *rest), not rest)


def _is_integer(part: Any, for_torch: bool) -> bool:
    if isinstance(part, np.ndarray) or is_tensor(part):
        if part.ndim or (isinstance(part, np.ndarray) and not for_torch):  # NumPy copies for these
            return False
        dtype = as_index_array(part).dtype
        return dtype.kind in "iu" and not (for_torch and dtype == np.uint8)
    return hasattr(part, "__index__") and not isinstance(part, bool | np.bool_)
