"""Turns what people write between brackets into the rows of a container."""

import math
import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from .._records.comparing import is_tensor

_INT64 = np.dtype(np.int64)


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

    rows: range | Array
    local: tuple[Any, ...]
    whole_rows: bool  # whether `local` takes all of the block
    grid: Shape  # the axes along which `local` expects the block's rows
    is_view: bool  # whether the block is a view of the real array
    shape: Shape | None  # if the result is just the block's rows in order, the axes that they take


def row_numbers(rows: range | Array) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_tuple(key: Any, for_torch: bool) -> tuple[Any, ...]:
    """The parts of a key. torch also takes a short list that has more than numbers for a tuple."""
    if isinstance(key, tuple):
        return key
    if for_torch and isinstance(key, list) and len(key) < 32 and not all(map(np.isscalar, key)):
        return tuple(key)
    return (key,)


def on_host(key: Any) -> Any:
    """A key whose tensors are on the CPU. If they all are, it is the key itself."""
    if type(key) is tuple:
        parts = tuple(map(on_host, key))
        return key if all(map(operator.is_, parts, key)) else parts
    return key.cpu() if is_tensor(key) and not key.is_cpu else key


def plain_rows(key: Any, shape: Shape, length: int, for_torch: bool) -> tuple[Array, Shape] | None:
    """The rows and the result's shape, if arrays of signed integers pick whole rows, and no more.

    The array has `length` rows. A lone index's bounds are left to the engine.
    """
    if type(key) is np.ndarray and key.dtype is _INT64 and key.ndim and shape[0] == length:
        return np.ascontiguousarray(key), key.shape + shape[1:]
    parts = as_tuple(key, for_torch)
    if len(parts) > len(shape):
        return None
    while parts and type(last := parts[-1]) is slice and last == slice(None):
        parts = parts[:-1]
    arrays = []
    for part in parts:
        if type(part) is not np.ndarray:
            if not (type(part) is list or (is_tensor(part) and part.numel() > 1)):
                return None
            part = as_index_array(part)
        if part.dtype.kind != "i" or not part.ndim:
            return None
        arrays.append(part)
    if len(arrays) == 1 and shape[0] == length:
        return np.ascontiguousarray(arrays[0], np.int64), arrays[0].shape + shape[1:]
    if not arrays or not 0 < (places := math.prod(shape[: len(arrays)])) <= length:
        return None
    try:
        picked = rows = np.ravel_multi_index(arrays, shape[: len(arrays)])
    except ValueError:  # one counts from the end, or is at fault
        return None
    if (each := length // places) > 1:
        rows = picked[..., None] * each + np.arange(each)
    return np.ascontiguousarray(rows, np.int64), picked.shape + shape[len(arrays) :]


def picks_a_copy(part: Any) -> bool:
    """Whether this part of a key is sure to give a copy, and not a view."""
    return isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def split(key: Any, length: int, for_torch: bool) -> Split:
    """The first part of a key chooses the rows, and NumPy or torch is left to apply the rest."""
    parts = as_tuple(key, for_torch)
    first, *rest = parts or (...,)
    if type(first) is int or is_integer(first, for_torch):
        if not -length <= (row := operator.index(first)) < length:
            raise IndexError(f"index {row} is out of bounds for axis 0 with size {length}")
        span = range(row % length, row % length + 1)
        return Split(span, (0, *rest), not rest, (1,), True, None if rest else ())
    if isinstance(first, slice):
        if for_torch and first.step is not None and first.step <= 0:
            raise ValueError("step must be greater than zero")
        grid = (len(span := range(*first.indices(length))),)
        return Split(span, (slice(None), *rest), not rest, grid, True, None if rest else grid)
    index = None if first is None or first is ... else as_index_array(first)
    if index is not None and for_torch and index.dtype == np.uint8:  # torch takes these for masks
        index = index.astype(bool)
    if index is None or (index.dtype == bool and index.ndim != 1):
        return Split(range(length), parts, False, (length,), True, None)
    rows = rows_of(index, length)
    found, places = rows.reshape(-1), np.arange(rows.size)
    if index.dtype == bool:  # it stays a mask, as torch casts differently through one
        places = np.ones(len(rows), bool)
    elif rest:  # two copies of one row would each get only some of the writes to it
        found, places = np.unique(rows, return_inverse=True)
    local = as_index(places.reshape(rows.shape), for_torch), *rest
    return Split(found, local, not rest, found.shape, False, None if rest else rows.shape)


def is_integer(part: Any, for_torch: bool) -> bool:
    if not for_torch and is_tensor(part):  # NumPy takes any tensor of one integer for that integer
        return bool(part.numel() == 1) and as_index_array(part).dtype.kind in "iub"
    if isinstance(part, np.ndarray) or is_tensor(part):
        if part.ndim or (isinstance(part, np.ndarray) and not for_torch):  # NumPy copies for these
            return False
        dtype = as_index_array(part).dtype
        return dtype.kind in "iu" and not (for_torch and dtype == np.uint8)
    return hasattr(part, "__index__") and not isinstance(part, bool | np.bool_)
